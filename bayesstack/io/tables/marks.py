"""Deciding whether each column's decimal mark is a point or a comma.

``Cells`` holds every number under both marks, and ``read_table`` calls this to choose one.
"""

import numpy as np

from bayesstack.errors import listing
from bayesstack.io.tables.cells import Cells


def settled_numbers(cells: Cells, decimal: str | None, judged: np.ndarray) -> np.ndarray:
    """Return the numbers as row x column, and record a problem where a mark stays in doubt.

    A column's own cells settle its mark, or else those of the other columns, if they agree.

    Args:
        cells: The file's parsed cells.
        decimal: The mark, if the user gave it.
        judged: A mask of the columns that are mostly numbers and are used.
    """
    sheet = cells.sheet
    no_point, no_comma = np.isnan(cells.point), np.isnan(cells.comma)
    # A cell shows a mark if it is a number under that mark alone.
    shows = {".": no_comma & ~no_point, ",": no_point & ~no_comma}
    shows_point, shows_comma = (shows[mark].any(0) & judged for mark in ".,")
    ambiguous = ~no_point & ~no_comma & (cells.point != cells.comma)
    if decimal is not None:
        is_comma = np.full(len(judged), decimal == ",")
        wrong, marked = (shows_point, shows["."]) if decimal == "," else (shows_comma, shows[","])
        fault = f"which does not fit --decimal {decimal!r}. Correct one of them."
    else:
        is_comma = shows_comma | (~shows_point & shows_comma.any() & ~shows_point.any())
        unsettled = ambiguous.any(0) & judged & ~shows_point & ~shows_comma
        presumed = np.zeros(len(judged), bool)
        if sheet.usual_mark == "." and unsettled.any():
            # Where points are usual, 1.125 is presumed to be a decimal, but 1,125 stays in doubt.
            presumed = ~(ambiguous & (np.abs(cells.point) > np.abs(cells.comma))).any(0)
        if shows_point.any() == shows_comma.any():
            unsettled &= ~presumed | shows_comma.any()
        else:
            # In a comma-separated file, 1,5 may as well be a list. That is too little evidence
            # to read 1.125 in another column as 1125.
            unsettled &= presumed & shows_comma.any() & (sheet.numbers is None)
        wrong, marked = (shows_point & shows_comma) | unsettled, ambiguous | shows[","]
        if shows_point.any() and (
            lists := [sheet.names[j] for j in np.flatnonzero(shows_comma & ~shows_point)]
        ):
            advice = "If they are lists, give --categorical."
            sheet.tell(f"Commas in {listing(lists)} were read as decimal marks. {advice}")
        fault = (
            "and the file does not settle which mark is its decimal one. Write the numbers one "
            "way, or give --decimal '.' or --decimal ','."
        )
    for j in np.flatnonzero(wrong).tolist():
        row = marked[:, j].argmax()
        sheet.complain(j, f"has {cells.text(j)[row]!r} at {sheet.place(row)}, {fault}")
    return np.where(is_comma, cells.comma, cells.point)
