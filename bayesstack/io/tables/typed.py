"""Files whose columns have types: Parquet, and those of Stata, SPSS and SAS with their labels."""

import io
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pyreadstat

from bayesstack.data.status import level_label
from bayesstack.io.tables.missing import is_missing_word
from bayesstack.io.tables.sheet import Sheet, column_name, find_header
from bayesstack.limits import check_memory, check_shape

PACKAGES: dict[str, Callable[..., Any]] = {
    ".dta": pyreadstat.read_dta,
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".por": pyreadstat.read_por,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}


def _check_size(rows: int, columns: int) -> None:
    check_shape(rows, columns)
    check_memory(8 * rows * columns, "Reading this file", "Drop rows or columns.")


def _sheet(table: pd.DataFrame, required: Sequence[Any]) -> Sheet:
    names, (rows, width) = find_header([list(table.columns)], required)[1], table.shape
    numbers, levels = np.full((rows, width), np.nan), {}
    plain = np.array([dtype.kind in "iuf" for dtype in table.dtypes], bool)
    numbers[:, plain] = table.loc[:, plain].to_numpy(float, na_value=np.nan)
    # A long identifier would lose digits as a float.
    plain &= ~((np.abs(numbers) >= 2**53).any(0) & [d.kind in "iu" for d in table.dtypes])
    numbers[:, ~plain] = np.nan
    source = np.zeros((rows, width), np.int32)
    words: list[str | None] = [None]
    for j in np.flatnonzero(~plain).tolist():
        column = table.iloc[:, j]
        if column.dtype.kind == "m":
            numbers[:, j] = column / pd.Timedelta(days=1)
            continue
        if column.dtype == object:
            if pd.api.types.infer_dtype(column) == "decimal":
                numbers[:, j] = column.astype(float)
                continue
            column = column.map(level_label, na_action="ignore")  # a list, for one, has no hash
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels[names[j]] = [level_label(level) for level in column.cat.categories]
        codes, distinct = pd.factorize(column)
        source[:, j] = np.where(codes < 0, 0, len(words) + codes)
        words += [level_label(value) for value in distinct]
    text = pyarrow.array(words, pyarrow.large_string()).take(source.ravel())
    return Sheet(names, pd.RangeIndex(1, rows + 1, name="row"), text, numbers, levels=levels)


def read_parquet(content: bytes, required: Sequence[Any]) -> Sheet:
    """A named index becomes a column."""
    metadata = pyarrow.parquet.read_metadata(io.BytesIO(content))
    _check_size(metadata.num_rows, metadata.num_columns)
    table = pd.read_parquet(io.BytesIO(content))
    return _sheet(table.reset_index(drop=not any(table.index.names)), required)


def _labelled(column: pd.Series, labels: dict[Any, str]) -> pd.Series:
    """A factor if every value has a label. Otherwise the labels mark only what is missing."""
    if column.dropna().isin(labels).all() and len(set(labels.values())) == len(labels):
        order = sorted(labels, key=lambda code: (isinstance(code, str), code))
        return column.map(labels).astype(pd.CategoricalDtype([labels[code] for code in order]))
    return column.mask(column.isin([code for code in labels if is_missing_word(labels[code])]))


def read_package(
    content: bytes, suffix: str, folder: Path, stem: str, required: Sequence[Any], encoding: Any
) -> Sheet:
    """SAS keeps value labels apart, in a catalogue of the same name or in ``formats.sas7bcat``."""
    read, settings = PACKAGES[suffix], {"encoding": encoding} if encoding else {}
    catalogues = [c for name in (stem, "formats") if (c := folder / f"{name}.sas7bcat").is_file()]
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch) / "cohort").write_bytes(content)
        about = read(file, metadataonly=True, **settings)[1]
        _check_size(about.number_rows or 0, about.number_columns)
        table, about = read(file, **settings)
    labels = about.variable_value_labels
    if catalogues and suffix in (".sas7bdat", ".xpt"):
        formats = pyreadstat.read_sas7bcat(catalogues[0], **settings)[1].value_labels
        named = about.variable_to_label.items()
        labels = {name: formats[key] for name, key in named if key in formats}
    for name, own in labels.items():
        table[name] = _labelled(table[name], own)
    codes = {
        column_name(name): {label.strip(): code for code, label in own.items()}
        for name, own in labels.items()
        if isinstance(table[name].dtype, pd.CategoricalDtype)
    }
    return replace(_sheet(table, required), codes=codes)
