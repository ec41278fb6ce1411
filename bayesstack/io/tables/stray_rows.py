"""Finding rows of a table that are not subjects: units below the header, and totals.

``read_table`` blanks the first kind, with a warning, and refuses a file that has the second.
"""

import numpy as np

from bayesstack.errors import InputError
from bayesstack.io.tables.cells import Cells
from bayesstack.io.tables.missing import MARKS

_SUMMARY = r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|median|n ?= ?\d+)( ?[:(].*)?"
# Of the rows with a label such as "Total", only this many last ones are examined.
_LAST_ROWS = 5
# At most this many rows below the header can be left out as headings or units.
_MOST_HEADING_ROWS = 3
# This many first rows are used to tell which columns are numeric.
_SAMPLED_ROWS = 1000
# A column is numeric there if it has more than this many numbers for each word.
_NUMBERS_PER_WORD = 5
# A cell counts as a sum only if at least this many cells above it are not zero.
_LEAST_TERMS = 5
# It must equal their sum to within this relative error.
_SUM_TOLERANCE = 1e-6
# A labelled row is a summary if it is unlike the subjects in one of every three columns after the
# label. A narrower table counts as having four, so that one odd cell is never enough.
_COLUMNS_PER_ODDITY, _LEAST_COLUMNS = 3, 4


def blank_heading_rows(cells: Cells) -> None:
    """Blank any first rows that hold only headings or units.

    Such a row has no number and no word that recurs further down as a level. It also has a word
    above a numeric column, other than a mark for a missing value.
    """
    is_number = cells.is_number(np.s_[:_SAMPLED_ROWS])
    for row in range(min(_MOST_HEADING_ROWS, len(is_number) - 1)):
        numeric = is_number[row + 1 :].sum(0) > _NUMBERS_PER_WORD * (
            cells.word[row + 1 : _SAMPLED_ROWS] >= 0
        ).sum(0)
        worded = cells.word[row] >= 0
        has_level = (
            cells.word[row + _MOST_HEADING_ROWS :, worded] == cells.word[row, worded]
        ).any()
        above = cells.words[cells.word[row, worded & numeric]]
        if is_number[row].any() or has_level or above.str.lower().isin(MARKS).all():
            return
        cells.sheet.tell(f"Left out {cells.sheet.place(row)}, which has only headings or units.")
        cells.blank(row)


def _is_sum(values: np.ndarray, row: int) -> bool:
    """Return whether at least half of a row's numbers are the sums of the cells above them."""
    above, totals = values[:row], values[row]
    summed = (totals != 0) & np.isclose(np.nansum(above, 0), totals, rtol=_SUM_TOLERANCE)
    summed[summed] = (np.nan_to_num(above[:, summed]) != 0).sum(0) >= _LEAST_TERMS
    return bool(summed.sum() >= max(1, (~np.isnan(totals)).sum() / 2))


def refuse_totals(cells: Cells, values: np.ndarray) -> None:
    """Refuse a last row that sums the others, or one labelled as a summary and like no subject.

    A label alone is no proof, since "Total" can be a level, as of a gastrectomy. The row must also
    have cells above the others' maximum, fractions among whole numbers, or unusual blanks.
    """
    filled = cells.is_filled()
    is_label = cells.where_word(cells.words.str.fullmatch(_SUMMARY))
    labelled = is_label[np.arange(len(filled)), filled.argmax(1)]
    last = int(np.flatnonzero(filled.any(1))[-1])
    summary_rows = [last] * _is_sum(values, last)
    if labelled.any() and (others := filled.any(1) & ~labelled).any():
        rows = np.flatnonzero(labelled)[-_LAST_ROWS:]
        usual = values[others]
        beyond = values[rows] > np.fmax.reduce(usual)
        fraction = (values[rows] % 1 > 0) & ~(usual % 1 > 0).any(0)
        odd = beyond | fraction | (~filled[rows] & filled[others].all(0))
        summary_rows += list(
            rows[_COLUMNS_PER_ODDITY * odd.sum(1) >= max(filled.any(0).sum() - 1, _LEAST_COLUMNS)]
        )
    for row in summary_rows:
        shown = ", ".join(cells.text(j)[row] for j in np.flatnonzero(filled[row])[:4].tolist())
        raise InputError(
            f"{cells.sheet.place(row).capitalize()} ({shown!r}) is a row of totals or averages, "
            "not a subject. Remove it."
        )
