"""Rows of a table that are not subjects: units below the header, and totals."""

import re

import numpy as np

from bayesstack.errors import InputError
from bayesstack.io.tables.cells import Cells

_SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|median|n ?= ?\d+)( ?[:(].*)?", re.I
)
_LAST_ROWS = 5


def heading_rows(cells: Cells) -> list[int]:
    """The first rows, if they have no number or level, and a word above a column of numbers."""
    is_number, found = cells.is_number(), []
    for row in range(min(3, len(is_number) - 1)):
        below = np.s_[row + 1 : row + 1000]
        numeric = is_number[below].sum(0) > 5 * (cells.word[below] >= 0).sum(0)
        worded = cells.word[row] >= 0
        has_level = (cells.word[row + 3 :, worded] == cells.word[row, worded]).any()
        if is_number[row].any() or has_level or not worded[numeric].any():
            break
        found.append(row)
    return found


def _labelled_total(cells: Cells, filled: np.ndarray, last: np.ndarray) -> int | None:
    labels = cells.where_word([bool(_SUMMARY.fullmatch(word)) for word in cells.words])
    first = filled.argmax(1)
    for row in np.flatnonzero(labels[np.arange(len(first)), first])[-_LAST_ROWS:]:
        words = cells.word[:, first[row]]
        # In a factor, "Total" can be a level, as of a gastrectomy.
        is_factor = 2 * (len(np.unique(words)) + (words < 0).sum()) < len(words)
        if not is_factor or (row in last and (words == words[row]).sum() == 1):
            return int(row)
    return None


def _is_sum(values: np.ndarray, row: int) -> bool:
    above, own = values[:row], values[row]
    several = (np.nan_to_num(above) != 0).sum(0) >= 5
    summed = several & (own != 0) & np.isclose(np.nansum(above, 0), own, rtol=1e-6)
    return bool(summed.sum() >= max(1, (~np.isnan(own)).sum() / 2))


def refuse_totals(cells: Cells, values: np.ndarray) -> None:
    """Refuse a row that is labelled as a summary, or a last one that adds up the others."""
    filled = cells.is_number() | (cells.word >= 0)
    last = np.flatnonzero(filled.any(1))[-_LAST_ROWS:]
    row = _labelled_total(cells, filled, last)
    if row is None and _is_sum(values, int(last[-1])):
        row = int(last[-1])
    if row is not None:
        shown = ", ".join(cells.text(j)[row] for j in np.flatnonzero(filled[row])[:4].tolist())
        raise InputError(
            f"{cells.sheet.place(row).capitalize()} ({shown!r}) is a row of totals or averages, "
            "not a subject. Remove it."
        )
