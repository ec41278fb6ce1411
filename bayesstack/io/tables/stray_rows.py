"""Rows of a table that are not subjects: units below the header, and totals."""

import numpy as np

from bayesstack.errors import InputError
from bayesstack.io.tables.cells import Cells
from bayesstack.io.tables.missing import MARKS

_SUMMARY = r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|median|n ?= ?\d+)( ?[:(].*)?"
_LAST_ROWS = 5


def blank_heading_rows(cells: Cells) -> None:
    """Blank the first rows, if they have no number or level, and a word above numbers."""
    is_number = cells.is_number(np.s_[:1000])
    for row in range(min(3, len(is_number) - 1)):
        numeric = is_number[row + 1 :].sum(0) > 5 * (cells.word[row + 1 : 1000] >= 0).sum(0)
        worded = cells.word[row] >= 0
        has_level = (cells.word[row + 3 :, worded] == cells.word[row, worded]).any()
        above = cells.words[cells.word[row, worded & numeric]]
        if is_number[row].any() or has_level or above.str.lower().isin(MARKS).all():
            return
        cells.sheet.tell(f"Left out {cells.sheet.place(row)}, which has only headings or units.")
        cells.blank(row)


def _is_sum(values: np.ndarray, row: int) -> bool:
    above, own = values[:row], values[row]
    several = (np.nan_to_num(above) != 0).sum(0) >= 5
    summed = several & (own != 0) & np.isclose(np.nansum(above, 0), own, rtol=1e-6)
    return bool(summed.sum() >= max(1, (~np.isnan(own)).sum() / 2))


def refuse_totals(cells: Cells, values: np.ndarray) -> None:
    """Refuse a last row that adds up the others, or one that is labelled so and is like no subject.

    A label alone is no proof, since "Total" can be a level, as of a gastrectomy.
    """
    filled, words = cells.is_filled(), cells.where_word(cells.words.str.fullmatch(_SUMMARY))
    labelled = words[np.arange(len(filled)), filled.argmax(1)]
    last = int(np.flatnonzero(filled.any(1))[-1])
    found = [last] * _is_sum(values, last)
    if labelled.any() and (others := filled.any(1) & ~labelled).any():
        rows, usual = np.flatnonzero(labelled)[-_LAST_ROWS:], values[others]
        beyond = values[rows] > np.fmax.reduce(usual)
        fraction = (values[rows] % 1 > 0) & ~(usual % 1 > 0).any(0)
        odd = beyond | fraction | (~filled[rows] & filled[others].all(0))
        found += list(rows[3 * odd.sum(1) >= max(filled.any(0).sum() - 1, 4)])
    for row in found:
        shown = ", ".join(cells.text(j)[row] for j in np.flatnonzero(filled[row])[:4].tolist())
        raise InputError(
            f"{cells.sheet.place(row).capitalize()} ({shown!r}) is a row of totals or averages, "
            "not a subject. Remove it."
        )
