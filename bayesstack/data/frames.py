"""Converting the tables and columns of other libraries, such as polars and Arrow, to pandas.

The other readers in ``data`` call ``to_pandas`` first, so they need handle only pandas and NumPy.
"""

from typing import Any

import narwhals
import numpy as np
import pandas as pd
import pyarrow

# Without nullable types, one missing value would turn long identifiers into rounded floats.
_NULLABLE = {
    pyarrow.int64(): pd.Int64Dtype(),
    pyarrow.uint64(): pd.UInt64Dtype(),
    pyarrow.bool_(): pd.BooleanDtype(),
}


def _from_arrow(values: Any) -> Any:
    return values.to_pandas(types_mapper=_NULLABLE.get, date_as_object=False)


def _is_arrow_factor(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pyarrow.types.is_dictionary(dtype.pyarrow_dtype)


def to_pandas(values: Any) -> Any:
    """Convert a table or a column, keeping its factors, dates, durations and missing values.

    A masked array gets NaN where it is masked. Anything else is returned as it is.
    """
    if isinstance(values, pd.DataFrame):
        for j in [j for j, dtype in enumerate(values.dtypes) if _is_arrow_factor(dtype)]:
            values = values.copy(deep=False)
            values.isetitem(j, _from_arrow(pyarrow.array(values.iloc[:, j])).array)
        return values
    if np.ma.isMaskedArray(values) and values.dtype.names is not None:
        return pd.DataFrame({name: values[name] for name in values.dtype.names})
    if np.ma.isMaskedArray(values):
        return values.astype(float if values.dtype.kind in "biuf" else object).filled(np.nan)
    if isinstance(values, pd.Series | np.ndarray):
        return values
    if isinstance(values, pyarrow.Array | pyarrow.RecordBatch):
        return _from_arrow(values)
    wrapped = narwhals.from_native(values, pass_through=True, allow_series=True)
    if isinstance(wrapped, narwhals.Series):
        return _from_arrow(wrapped.to_arrow()).rename(wrapped.name or None)
    return _from_arrow(wrapped.to_arrow()) if isinstance(wrapped, narwhals.DataFrame) else values
