"""Which decimal mark each column has."""

import numpy as np

from bayesstack.errors import listing
from bayesstack.io.tables.cells import Cells


def settled_numbers(cells: Cells, decimal: str | None, judged: np.ndarray) -> np.ndarray:
    """The numbers as row x column. A column whose mark stays in doubt gets a complaint.

    A column's own cells settle its mark, or else those of the other columns, if they agree.

    Args:
        cells: The file's.
        decimal: The mark, if the user gave it.
        judged: The columns that are mostly numbers and are used.
    """
    sheet, no_point, no_comma = cells.sheet, np.isnan(cells.point), np.isnan(cells.comma)
    shows = {".": no_comma & ~no_point, ",": no_point & ~no_comma}
    point, comma = (shows[mark].any(0) & judged for mark in ".,")
    open_cells = ~no_point & ~no_comma & (cells.point != cells.comma)
    if decimal is not None:
        is_comma = np.full(len(judged), decimal == ",")
        wrong, marked = (point, shows["."]) if decimal == "," else (comma, shows[","])
        fault = f"which does not fit --decimal {decimal!r}. Correct one of them."
    else:
        is_comma = comma | (~point & comma.any() & ~point.any())
        unsettled = open_cells.any(0) & judged & ~point & ~comma
        presumed = np.zeros(len(judged), bool)
        if sheet.usual_mark == "." and unsettled.any():  # 1.125 is then what it seems, 1,125 not
            presumed = ~(open_cells & (np.abs(cells.point) > np.abs(cells.comma))).any(0)
        if point.any() == comma.any():
            unsettled &= ~presumed | comma.any()
        else:  # in a file of commas, 1,5 may as well be a list: too little to make 1.125 larger
            unsettled &= presumed & comma.any() & (sheet.numbers is None)
        wrong, marked = (point & comma) | unsettled, open_cells | shows[","]
        if point.any() and (lists := [sheet.names[j] for j in np.flatnonzero(comma & ~point)]):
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
