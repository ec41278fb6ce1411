"""Reading files whose columns have types into a ``Sheet``: Parquet, Stata, SPSS and SAS.

``files.read_sheet`` calls this for those extensions. The statistical packages' files also have
value labels, and display formats that show which numbers are dates or durations.
"""

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pyreadstat

from bayesstack.data.frames import to_pandas
from bayesstack.data.status import level_label
from bayesstack.io.tables.sheet import Sheet, column_name, find_header
from bayesstack.limits import check_memory, check_shape

# These map a pattern of display formats to its unit, and to the date that it counts from. A
# duration has no such date.
_STATA = {
    r"t?d.*": ("D", "1960"),
    r"tc(hh|HH|Hh|hH|MM|mm|SS|ss|am|AM|s|[:._+])+": ("ms", None),
    r"t[cC].*": ("ms", "1960"),
    **{f"t{code}.*": (unit, "1960") for code, unit in {"m": "M", "q": "3M", "h": "6M"}.items()},
}
_SPSS = {"[AEJS]?DATE|DATETIME|YMDHMS|(MO|Q|WK)YR": ("s", "1582-10-14"), "[DM]?TIME": ("s", None)}
_SAS = {
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|YEAR)|NLDATM\w*|(E|B|IS)8601D[TNZX]": ("s", "1960"),
    r"DATE|(DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQ)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN"
    r"|YEAR|NLDATE\w*|(E|B|IS)8601DA": ("D", "1960"),
    r"TIME(AMPM)?|TOD|HHMM|MMSS|HOUR|(E|B|IS)8601TM": ("s", None),
}
# Each extension has its reader and its package's display formats.
PACKAGES: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    ".dta": (pyreadstat.read_dta, _STATA),
    ".sav": (pyreadstat.read_sav, _SPSS),
    ".zsav": (pyreadstat.read_sav, _SPSS),
    ".por": (pyreadstat.read_por, _SPSS),
    ".sas7bdat": (pyreadstat.read_sas7bdat, _SAS),
    ".xpt": (pyreadstat.read_xport, _SAS),
}


def _check_size(rows: int, columns: int) -> None:
    check_shape(rows, columns)
    check_memory(8 * rows * columns, "Reading this file", "Drop rows or columns.")


def _sheet(table: pd.DataFrame, required: Sequence[Any], labels: dict[str, dict]) -> Sheet:
    """Return a typed table as a ``Sheet``. ``labels`` has each column's value labels by code."""
    names, (rows, width) = find_header([list(table.columns)], required)[1], table.shape
    numbers = np.full((rows, width), np.nan)
    plain = np.array([dtype.kind in "iuf" for dtype in table.dtypes], bool)
    numbers[:, plain] = table.loc[:, plain].to_numpy(float, na_value=np.nan)
    # Single precision goes through its shortest text, since 999.9 was meant and not 999.900024.
    if (is_float32 := (table.dtypes == np.float32).to_numpy()).any():
        shortest = pyarrow.array(numbers[:, is_float32].ravel(), "float32").cast("string")
        numbers[:, is_float32] = shortest.cast("float64").to_numpy().reshape(rows, is_float32.sum())
    # A long identifier would lose digits as a float.
    plain &= ~((np.abs(numbers) >= 2**53).any(0) & [d.kind in "iu" for d in table.dtypes])
    numbers[:, ~plain] = np.nan
    word_positions = np.zeros((rows, width), np.int32)
    factors = {}
    words: list[str | None] = [None]
    for j in np.flatnonzero(~plain).tolist():
        if (column := table.iloc[:, j]).dtype.kind == "m":
            numbers[:, j] = column / pd.Timedelta(days=1)
            continue
        if column.dtype == object:
            if pd.api.types.infer_dtype(column) == "decimal":
                numbers[:, j] = column.astype(float)
                continue
            column = column.map(level_label, na_action="ignore")  # a list cannot be hashed
        if isinstance(column.dtype, pd.CategoricalDtype):
            factors[names[j]] = {level: level for level in column.cat.categories}
        codes, distinct = pd.factorize(column)
        word_positions[:, j] = np.where(codes < 0, 0, len(words) + codes)
        words += [level_label(value) for value in distinct]
    text = pyarrow.array(words, pyarrow.large_string()).take(word_positions.ravel())
    labels = {
        column_name(name): {
            level_label(code): level_label(label) for code, label in value_labels.items()
        }
        for name, value_labels in (labels | factors).items()
    }
    return Sheet(names, pd.RangeIndex(1, rows + 1, name="row"), text, numbers, ".", labels, factors)


def read_parquet(content: bytes, required: Sequence[Any]) -> Sheet:
    """Return the cells of a Parquet file. A named index becomes a column."""
    file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    _check_size(file.metadata.num_rows, file.metadata.num_columns)
    table = to_pandas(file.read())
    return _sheet(table.reset_index(drop=not any(table.index.names)), required, {})


def _format_name(form: Any) -> str:
    """Return a display format's name, without its width or alignment."""
    return re.sub(r"^%-?\d*|\d*\.?\d*$", "", str(form))


def _as_times(column: pd.Series, unit: str, epoch: str | None) -> pd.Series:
    """Convert counts of a unit to dates since an epoch or, with no epoch, to durations."""
    counts = column.to_numpy(float)
    counts, unit = (1000 * counts, "ms") if unit == "s" else (counts, unit)
    elapsed = counts.round().astype(f"timedelta64[{unit}]")
    return pd.Series(elapsed if epoch is None else np.datetime64(epoch) + elapsed)


def _check_whole(content: bytes, metadata: Any) -> None:
    """Refuse a SAS transport file that is cut short.

    A whole one has records of 80 bytes, and only blanks follow its last row.
    """
    # The rows start after this header record, of whose 80 bytes the search has consumed 23.
    rows = content.partition(b"HEADER RECORD*******OBS")[2][80 - 23 :]
    extra = len(rows) % sum(metadata.variable_storage_width.values())
    if len(content) % 80 or rows[len(rows) - extra :].strip(b" \0"):
        raise EOFError("it ends in the middle of a row")


def read_package(
    content: bytes, name: Path, folder: Path, required: Sequence[Any], encoding: Any
) -> Sheet:
    """Return the cells and value labels of a Stata, SPSS or SAS file.

    SAS keeps value labels apart, in a catalogue of the same name or in ``formats.sas7bcat``. Both
    are looked for in ``folder``.
    """
    read, families = PACKAGES[suffix := name.suffix.lower()]
    settings = {"encoding": encoding} if encoding else {}
    metadata = read(io.BytesIO(content), metadataonly=True, **settings)[1]
    _check_size(metadata.number_rows or 0, metadata.number_columns)
    table, metadata = read(io.BytesIO(content), disable_datetime_conversion=True, **settings)
    if suffix == ".xpt":
        _check_whole(content, metadata)
    labels = metadata.variable_value_labels
    catalogued: dict[str, dict] = {}
    for stem in ("formats", name.stem) if families is _SAS else ():
        if (catalogue := folder / f"{stem}.sas7bcat").is_file():
            by_format = pyreadstat.read_sas7bcat(catalogue, **settings)[1].value_labels
            catalogued |= {
                _format_name(form).upper(): by_code for form, by_code in by_format.items()
            }
    for column, form in metadata.original_variable_types.items():
        form = _format_name(form).upper() if families is _SAS else _format_name(form)
        if form in catalogued:
            labels[column] = catalogued[form]
        elif metadata.readstat_variable_types[column] == "float":
            table[column] = table[column].astype(np.float32)
        family = next((timing for key, timing in families.items() if re.fullmatch(key, form)), None)
        if family and column not in labels:
            table[column] = _as_times(table[column], *family)
    return _sheet(table, required, labels)
