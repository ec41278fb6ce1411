"""Which columns hold dates, and whether the day or the month comes first in them."""

import numpy as np
import pandas as pd

from bayesstack.data.dates import ORDERS, date_readings
from bayesstack.io.tables.cells import Cells

_LONGEST_SPAN = np.timedelta64(90 * 365, "D")


def _looks_swapped(text: pd.Series, dates: np.ndarray) -> bool:
    """A spreadsheet that expects the other order converts only the dates that it can misread."""
    typed, day = text.str.match(r"\d{4}-").to_numpy(bool), pd.DatetimeIndex(dates).day
    return min(typed.sum(), (~typed).sum()) >= 3 and bool(((day <= 12) == typed).all())


def read_dates(
    cells: Cells, order: str | None, free: np.ndarray, judged: np.ndarray
) -> dict[int, np.ndarray]:
    """The free columns that are mostly dates. A judged one that is in doubt gets a complaint.

    A column's own cells settle its order, or else those of the other columns, if they agree.
    """
    by_word = date_readings(pd.Series([*cells.words, ""], dtype="str"))  # the last is for no word
    filled, is_date = cells.is_filled(), cells.where_word(~np.isnat(by_word[:-1]).all(1))
    dated = np.flatnonzero(free & (2 * is_date.sum(0) > filled.sum(0))).tolist()
    is_short = cells.where_word(~cells.words.str.contains(r"\d{4}")).any(0)
    fitting, too_long = {}, {}
    for j in dated:
        own = by_word[cells.word[filled[:, j], j]]
        # An order that takes days for years of two digits spreads them over a century.
        too_long[j] = is_short[j] & (np.fmax.reduce(own) - np.fmin.reduce(own) > _LONGEST_SPAN)
        faults = np.isnat(own).sum(0) + too_long[j] / 2
        fitting[j] = faults == faults.min()
    shared = np.all([np.ones(len(ORDERS), bool), *fitting.values()], axis=0)
    columns = {}
    for j in dated:
        chosen = fitting[j] & shared if shared.any() else fitting[j]
        orders = [ORDERS.index(order)] if order else np.flatnonzero(chosen).tolist()
        own, text = by_word[cells.word[:, j]][:, orders], cells.text(j)
        dates, flags = own[:, 0], " or ".join(f"--date-order {ORDERS[k]}" for k in orders)
        unread = np.isnat(dates) & filled[:, j]
        fault = None
        differs = (own != dates[:, None]).any(1) & filled[:, j]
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
        elif is_short[j] and judged[j]:
            first, last = pd.Series(dates).agg(["min", "max"]).dt.year
            cells.sheet.tell(f"Two-digit years in {text.name!r} were read as {first} to {last}.")
        if judged[j] and fault:
            cells.sheet.complain(j, fault)
        if judged[j] or not fault:
            columns[j] = dates
    return columns
