"""From a file's cells to columns of numbers, dates and text."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.data.dates import ORDERS
from bayesstack.data.kinds import is_numeric
from bayesstack.data.levels import level_key, usual_spellings
from bayesstack.data.status import level_label
from bayesstack.errors import InputError, choose, listing, warn
from bayesstack.io.tables.cells import Cells
from bayesstack.io.tables.date_columns import read_dates
from bayesstack.io.tables.marks import settled_numbers
from bayesstack.io.tables.missing import Named, blank_missing_words, named_codes, suspected_codes
from bayesstack.io.tables.sheet import FileOptions, Sheet
from bayesstack.io.tables.stray_rows import heading_rows, refuse_totals

_WHOLE = re.compile(r"0|[1-9][0-9]{0,17}")
_PERCENT = re.compile(r"-?\d+(\.\d+|,\d\d?)? ?%")


@dataclass(frozen=True)
class Uses:
    """What the caller knows of some columns.

    Attributes:
        unused: Read as well as may be, and never complained of.
        labels: Identifiers, which stay as they are written.
        factors: Never dates, and never refused for mixing numbers and words.
        times: In these, 999 is not missing just because it is elsewhere.
        kept: Values that are a column's own, even if they look missing.
        unmerged: In these, spellings stay apart, as identifiers and a model's own levels must.
    """

    unused: Collection[str]
    labels: Collection[str]
    factors: Collection[str]
    times: Collection[str]
    kept: dict[str, list[Any]]
    unmerged: Collection[str]


@dataclass(frozen=True)
class Table:
    """A file's columns, what was changed on the way, and what is wrong with any, by name."""

    frame: pd.DataFrame
    notes: list[str]
    complaints: dict[str, str]


def _named_columns(cells: Cells) -> np.ndarray:
    """Columns with no name must be empty, but for a first one of row labels."""
    names = cells.sheet.names
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"More than one column is named {listing(repeated)}. Rename them.")
    earlier = False
    for j, name in enumerate(names):
        if not name and len(text := pd.Series(cells.text(j)).dropna()):
            if earlier or not text.is_unique:
                raise InputError(
                    f"Column number {j + 1} has values but no name. Name or remove it."
                )
            warn("The first column has no name, so it is taken for row labels and left out.")
            cells.blank(np.s_[:, j])
            earlier = True
        earlier |= bool(name)
    return np.array(list(map(bool, names)))


def _worded(text: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """A column with words in it. If they are strays among numbers, those are written plainly."""
    known = ~np.isnan(numbers)
    if known.any():
        plain = text.copy()
        plain[known] = list(map(level_label, numbers[known]))
        if is_numeric(pd.Series(plain, dtype="str").dropna()):
            return plain
    return text


def _shares(text: np.ndarray) -> np.ndarray | None:
    """Percentages as fractions, which is what a spreadsheet holds when it shows them."""
    present = pd.notna(text)
    if not present.any() or not all(_PERCENT.fullmatch(cell) for cell in text[present]):
        return None
    plain = [f"{cell.rstrip(' %').replace(',', '.')}e-2" if cell else "nan" for cell in text]
    return np.array(plain, float)


def _merged(text: np.ndarray, name: str, notes: list[str]) -> np.ndarray:
    codes, distinct = pd.factorize(text)
    counts = dict(zip(distinct, np.bincount(codes[codes >= 0]).tolist(), strict=True))
    usual = usual_spellings(counts)
    if merged := [
        f"{old!r} ({counts[old]}) as {new!r}" for old, new in usual.items() if old != new
    ]:
        more = ", ..." * (len(merged) > 5)
        notes.append(f"Merged spellings in {name!r}: {', '.join(merged[:5])}{more}.")
    return np.array([*usual.values(), None], object)[codes]


def _declared(text: np.ndarray, levels: list[str]) -> pd.Categorical:
    present = set(text) - {None}
    order = dict.fromkeys([*levels, *sorted(present)])
    return pd.Categorical(text, [level for level in order if level in present])


def _flags_or_text(text: np.ndarray) -> object:
    present = set(text) - {None}
    if len(present) > 2 or not set(map(level_key, present)) <= {"true", "false"}:
        return pd.array(text, "str")
    flags = pd.array([cell and level_key(cell) == "true" for cell in text], "boolean")
    return flags if flags.isna().any() else flags.to_numpy(bool)


def _number_frame(values: np.ndarray, columns: np.ndarray) -> list[pd.DataFrame]:
    """Whole numbers with no gaps are integers."""
    whole = ((values == np.round(values)) & (np.abs(values) < 2**53)).all(0)
    return [
        pd.DataFrame(values[:, own].astype(kind, copy=False), columns=np.flatnonzero(own))
        for own, kind in ((columns & whole, np.int64), (columns & ~whole, float))
    ]


def _code_complaint(name: str, code: float, count: int) -> str:
    flag = f"{name}={code:g}" if name.isidentifier() else repr(f"{name}={code:g}")
    return (
        f"has {code:g} in {count:,} row(s), far from its other values. If that is a code for a "
        f"missing value, give --missing {flag}; if it is real, --not-missing {flag}."
    )


def _cleared(cells: Cells, missing: Named, kept: Named, notes: list[str]) -> dict[str, int]:
    """Blank the missing words, whose counts are returned, and any rows of units."""
    found = blank_missing_words(cells, missing, kept)
    for row in heading_rows(cells):
        notes.append(f"Left out {cells.sheet.place(row)}, which has only headings or units.")
        cells.blank(row)
    return found


def _labels(text: np.ndarray, name: str, uses: Uses, notes: list[str]) -> object:
    """Identifiers stay as written, so that 007 is not 7."""
    if all(cell and _WHOLE.fullmatch(cell) for cell in text):
        return text.astype(np.int64)
    return pd.array(text if name in uses.unmerged else _merged(text, name, notes), "str")


def _text_column(
    text: np.ndarray, numbers: np.ndarray, name: str, sheet: Sheet, uses: Uses, notes: list[str]
) -> object:
    if name in uses.labels:
        return _labels(text, name, uses, notes)
    if name in uses.unused:
        return pd.array(text, "str")
    if name in uses.factors or name in sheet.levels:
        text = text if name in uses.unmerged else _merged(text, name, notes)
        return (
            _declared(text, sheet.levels[name]) if name in sheet.levels else pd.array(text, "str")
        )
    if (shares := _shares(text)) is not None:
        return shares
    return _flags_or_text(_merged(_worded(text, numbers), name, notes))


def read_table(sheet: Sheet, options: FileOptions, uses: Uses) -> Table:
    """The columns, indexed by line or row number. Empty rows are left out."""
    choose("--decimal", options.decimal, dict.fromkeys([None, ".", ","]))
    choose("--date-order", options.date_order, dict.fromkeys([None, *ORDERS]))
    cells, names, notes = Cells.of(sheet), pd.Index(sheet.names), list(sheet.notes)
    missing, kept = (Named.read(w, sheet.names) for w in (options.missing, options.not_missing))
    for j, own in Named.read(uses.kept, sheet.names).columns.items():
        kept.columns.setdefault(j, set()).update(own)
    found = _cleared(cells, missing, kept, notes)
    named, is_number, is_word = _named_columns(cells), cells.is_number(), cells.word >= 0
    if not (rows := (is_number | is_word).any(1)).any():
        raise InputError("The file has a header, but no rows.")

    is_label, is_factor = names.isin(uses.labels), names.isin([*uses.factors, *sheet.levels])
    free = named & ~is_label & ~is_factor
    judged = free & ~names.isin(uses.unused)
    numeric = judged & (is_number.sum(0) > is_word.sum(0))
    values, complaints = settled_numbers(cells, options.decimal, numeric)
    refuse_totals(cells, values)
    coded = named_codes(values, missing, is_label | names.isin(uses.times))
    found |= {f"{code:g}": count for code, count in Counter(values[coded].tolist()).items()}
    cells.blank(coded)
    values[coded] = np.nan
    for j, code in suspected_codes(values, numeric, kept).items():
        complaints.setdefault(j, _code_complaint(names[j], code, (values[:, j] == code).sum()))
    dates, undated = read_dates(cells, options.date_order, free)
    complaints |= {j: complaint for j, complaint in undated.items() if judged[j]}

    unread = is_word | (is_number & ~coded & np.isnan(values))  # a number under the other mark
    as_text = named & (unread.any(0) | is_label | names.isin(list(sheet.levels)))
    columns = {
        j: dates[j][rows]
        if j in dates and (judged[j] or j not in undated)
        else _text_column(cells.text(j)[rows], values[rows, j], names[j], sheet, uses, notes)
        for j in np.flatnonzero(as_text).tolist()
    }
    parts = [*_number_frame(values[rows], named & ~as_text), pd.DataFrame(columns)]
    frame = pd.concat(parts, axis=1)[np.flatnonzero(named)]
    if found:
        counted = [f"{word!r} ({count:,})" for word, count in found.items()]
        notes.append(f"Read as missing: {', '.join(counted[:12])}.")
    return Table(
        frame.set_axis(list(names[named]), axis=1).set_axis(sheet.index[rows]),
        notes,
        {names[j]: f"Column {names[j]!r} {complaints[j]}" for j in sorted(complaints)},
    )
