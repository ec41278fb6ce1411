"""An importance result as labelled arrays, for those who read its file without bayesstack.

``save`` writes these arrays in the root of the netCDF file. ``load`` does not read them.
"""

import numpy as np
import pandas as pd
import xarray

from bayesstack.importance.results.result import ImportanceResult

_AXES = "measure", "time", "group"


def _plain(labels: np.ndarray | pd.Index) -> np.ndarray:
    """Return labels in a form that netCDF can store: as numbers if they are, or else as text."""
    values = np.asarray(labels)
    if values.dtype.kind in "iuf":
        return values
    return np.array(
        [str(label).encode(errors="replace").decode().replace("\0", "") for label in labels], object
    )


def labelled_result(result: ImportanceResult) -> xarray.Dataset:
    """Return the table's numeric columns as arrays over measure, time and group.

    Any influence values and posterior draws are included, and the settings become attributes.
    """
    codes, labels = zip(
        *(pd.factorize(result.table[a], use_na_sentinel=False) for a in _AXES), strict=True
    )
    shape = tuple(map(len, labels))
    dataset = xarray.Dataset(coords=dict(zip(_AXES, map(_plain, labels), strict=True)))
    for name, column in result.table.drop(columns=list(_AXES)).select_dtypes("number").items():
        values = np.full(shape, np.nan)
        values[codes] = column
        dataset[str(name)] = _AXES, values
    for name in ("influence", "posterior"):
        if (array := getattr(result, name)) is not None:
            other_axes = {
                axis: _plain(array[axis].to_numpy()) for axis in array.dims if axis not in _AXES
            }
            dataset[name] = array.dims, array.to_numpy()
            dataset = dataset.assign_coords(other_axes)
            if "cluster" in array.coords:
                dataset = dataset.assign_coords(cluster=array["cluster"].variable)
    return dataset.assign_attrs({name: str(value) for name, value in result.settings.items()})
