"""Finding a file's columns of dates, and whether the day or the month comes first in them.

``read_table`` calls this after missing values are blanked. ``data.dates`` parses each cell.
"""

import numpy as np
import pandas as pd

from bayesstack.data.dates import ORDERS, date_readings
from bayesstack.io.tables.cells import Cells

# Dates with two-digit years that span more than this have the wrong order or a doubtful century.
_LONGEST_SPAN = np.timedelta64(90 * 365, "D")
# A swap of day and month is suspected only with this many converted and unconverted dates each.
_LEAST_SWAPPED = 3


def _looks_swapped(text: pd.Series, dates: np.ndarray) -> bool:
    """Return whether a spreadsheet seems to have swapped the day and month of some dates.

    One that expects the other order converts only the dates that it can misread, which have a day
    of 12 or less, and leaves the others as text.
    """
    converted = text.str.match(r"\d{4}-").to_numpy(bool)
    day = pd.DatetimeIndex(dates).day
    return min(converted.sum(), (~converted).sum()) >= _LEAST_SWAPPED and bool(
        ((day <= 12) == converted).all()
    )


def read_dates(
    cells: Cells, order: str | None, free: np.ndarray, judged: np.ndarray
) -> dict[int, np.ndarray]:
    """Return the columns that are mostly dates, keyed by their positions.

    A column's own cells settle its order, or else those of the other columns, if they agree.

    Args:
        cells: The file's parsed cells.
        order: The order of day, month and year, if the user gave it.
        free: A mask of the columns that may be dates, since nothing declares them to be otherwise.
        judged: A mask of those that are used. If one is in doubt, a problem is recorded on the
            sheet. An unused column that is in doubt is left out of the result.
    """
    # The extra last row is for the position -1, which a cell has if it holds no word.
    by_word = date_readings(pd.Series([*cells.words, ""], dtype="str"))
    filled = cells.is_filled()
    is_date = cells.where_word(~np.isnat(by_word[:-1]).all(1))
    dated = np.flatnonzero(free & (2 * is_date.sum(0) > filled.sum(0))).tolist()
    has_short_year = cells.where_word(~cells.words.str.contains(r"\d{4}")).any(0)
    fitting, too_long = {}, {}
    for j in dated:
        readings = by_word[cells.word[filled[:, j], j]]
        # An order that takes days for years of two digits spreads them over a century.
        too_long[j] = has_short_year[j] & (
            np.fmax.reduce(readings) - np.fmin.reduce(readings) > _LONGEST_SPAN
        )
        faults = np.isnat(readings).sum(0) + too_long[j] / 2
        fitting[j] = faults == faults.min()
    shared = np.all([np.ones(len(ORDERS), bool), *fitting.values()], axis=0)
    columns = {}
    for j in dated:
        chosen = fitting[j] & shared if shared.any() else fitting[j]
        orders = [ORDERS.index(order)] if order else np.flatnonzero(chosen).tolist()
        readings = by_word[cells.word[:, j]][:, orders]
        text = cells.text(j)
        dates = readings[:, 0]
        flags = " or ".join(f"--date-order {ORDERS[k]}" for k in orders)
        unread = np.isnat(dates) & filled[:, j]
        fault = None
        differs = (readings != dates[:, None]).any(1) & filled[:, j]
        if differs.any():
            row = (unread if unread.any() else differs).argmax()
            fault = f"has {text[row]!r} at {cells.sheet.place(row)}, " + (
                f"which is not a date like its others ({flags}). Correct or blank it."
                if unread.any()
                else f"and the file does not settle which number is the day. Give {flags}."
            )
        elif too_long[j][orders[0]]:
            fault = "has years of two digits, whose century is in doubt. Write all four."
        elif _looks_swapped(text.dropna(), dates[filled[:, j]]):
            fault = (
                "is text wherever the day is past 12, so a spreadsheet has probably swapped the "
                "day and the month of its other dates. Import the column again as text."
            )
        elif has_short_year[j] and judged[j]:
            first, last = pd.Series(dates).agg(["min", "max"]).dt.year
            cells.sheet.tell(f"Two-digit years in {text.name!r} were read as {first} to {last}.")
        if judged[j] and fault:
            cells.sheet.complain(j, fault)
        if judged[j] or not fault:
            columns[j] = dates
    return columns
