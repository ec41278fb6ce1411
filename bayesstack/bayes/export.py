"""Labelling posterior draws as xarray objects, which ArviZ reads.

``survival.workflow`` assembles the DataTree of ``to_arviz`` from these pieces, and the estimators'
``sample_`` methods label their results with ``by_draw``.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray

from bayesstack.errors import InputError

type Axes = dict[str, Sequence[Hashable]]


class RegressionSites(NamedTuple):
    """What is needed to label one regression's sites.

    Attributes:
        name: The regression's name, which is the prefix of its variables.
        axes: For each site, the axes that the model gave to ``label_axes``.
        columns: The labels of the design's columns.
    """

    name: str
    axes: dict[str, Axes]
    columns: tuple[str, ...]

    def _axes_of(self, site: str, shape: tuple[int, ...]) -> Axes:
        """Return the names and labels of a site's first axes, as far as they are known."""
        if site == "baseline":
            return {"time_basis": range(shape[0])}
        if not self.axes:
            # The model labels nothing, so a first axis of the right length is taken as the columns.
            return {"feature": self.columns} if shape[:1] == (len(self.columns),) else {}
        axes = self.axes.get(site, {})
        sizes = tuple(map(len, axes.values()))
        if sizes[: len(shape)] != shape[: len(sizes)]:
            raise InputError(
                f"The site {site!r} has shape {shape}, but label_axes gave it {sizes} labels."
            )
        return dict(list(axes.items())[: len(shape)])

    def variables(self, sites: dict[str, np.ndarray]) -> dict[str, xarray.DataArray]:
        """Label each site's chain x draw x ... array, as a variable named ``regression.site``."""
        labelled = {}
        for site, values in sites.items():
            if values.size:
                axes = self._axes_of(site, values.shape[2:])
                name = site.replace("/", ".")
                unnamed_axes = [f"{name}_dim_{k}" for k in range(len(axes), values.ndim - 2)]
                coords = {axis: list(labels) for axis, labels in axes.items()}
                labelled[f"{self.name}.{name}"] = by_draw(values, [*axes, *unnamed_axes], coords)
        return labelled


def by_draw(values: np.ndarray, dims: list[str], coords: dict) -> xarray.DataArray:
    """Label an array whose axes are chain, draw and ``dims``. Axes with no labels are numbered."""
    dims = ["chain", "draw", *dims]
    numbers = {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=True)}
    return xarray.DataArray(values, numbers | coords, dims)


def joined(variables: dict[str, xarray.DataArray]) -> xarray.Dataset:
    """Join variables into one dataset.

    If an axis has the name of an earlier variable's axis but other labels, it is renamed
    ``variable.axis``, so that xarray does not align the two.
    """
    first_labels: dict[Hashable, np.ndarray] = {}
    renamed = {}
    for name, values in variables.items():
        labels = {dim: values[dim].to_numpy() for dim in values.dims}
        clashes = [
            axis
            for axis, axis_labels in labels.items()
            if not np.array_equal(first_labels.setdefault(axis, axis_labels), axis_labels)
        ]
        renamed[name] = values.rename({dim: f"{name}.{dim}" for dim in clashes})
    return xarray.Dataset(renamed)


def sample_stats(statistics: list[dict[str, np.ndarray]]) -> xarray.Dataset:
    """Combine the regressions' sampler statistics, as if one chain had drawn all parameters.

    A draw diverges if it did in any regression. Acceptance rates are averaged, the smallest step
    size is kept, and the other statistics are summed.
    """
    combine: dict[str, Any] = {"diverging": np.any, "acceptance_rate": np.mean, "step_size": np.min}
    return xarray.Dataset({
        name: by_draw(combine.get(name, np.sum)([fit[name] for fit in statistics], axis=0), [], {})
        for name in statistics[0]
    })  # fmt: skip
