"""Which columns hold dates, and whether the day or the month comes first in them."""

import numpy as np
import pandas as pd

from bayesstack.data.dates import ORDERS, date_readings, may_be_date
from bayesstack.io.tables.cells import Cells

_LONGEST_SPAN = np.timedelta64(90 * 365, "D")


def _readings(cells: Cells, judged: np.ndarray) -> dict[int, np.ndarray]:
    """For each column that is mostly dates, its cells as row x order."""
    words = pd.Series(cells.words, dtype="str")
    rough = may_be_date(words).to_numpy(bool)
    if not rough.any():
        return {}
    dates = np.full((len(words) + 1, len(ORDERS)), np.datetime64("NaT", "us"))
    dates[:-1][rough] = date_readings(words[rough])
    is_date = cells.where_word(~np.isnat(dates[:-1]).all(1))
    mostly = 2 * is_date.sum(0) > ((cells.word >= 0) | cells.is_number()).sum(0)
    return {j: dates[cells.word[:, j]] for j in np.flatnonzero(mostly & judged).tolist()}


def _doubt(cells: np.ndarray, dates: np.ndarray) -> str | None:
    """Why dates that were read without a fault may be wrong all the same."""
    text, dates = pd.Series(cells[~np.isnat(dates)], dtype="str"), dates[~np.isnat(dates)]
    short = ~text.str.contains(r"\d{4}").to_numpy(bool)
    if short.any() and np.ptp(dates) > _LONGEST_SPAN:
        return "has years of two digits, and their century is in doubt. Write them with four."
    typed, day = text.str.match(r"\d{4}-").to_numpy(bool), pd.DatetimeIndex(dates).day
    if min(typed.sum(), (~typed).sum()) >= 3 and ((day <= 12) == typed).all():
        return (
            "is text wherever the day is past 12, so a spreadsheet has probably swapped the day "
            "and the month of its other dates. Import the column again as text."
        )
    return None


def read_dates(
    cells: Cells, order: str | None, judged: np.ndarray
) -> tuple[dict[int, np.ndarray], dict[int, str]]:
    """The columns of dates, and a complaint for each that cannot be read.

    A column's own cells settle its order, or else those of the other columns, if they agree.
    """
    readings = _readings(cells, judged)
    texts = {j: cells.text(j) for j in readings}
    faults = {j: np.isnat(own) & pd.notna(texts[j])[:, None] for j, own in readings.items()}
    fitting = {j: own.sum(0) == own.sum(0).min() for j, own in faults.items()}
    shared = np.all([np.ones(len(ORDERS), bool), *fitting.values()], axis=0)
    columns, complaints = {}, {}
    for j, own in readings.items():
        chosen = fitting[j] & shared if shared.any() else fitting[j]
        orders = [ORDERS.index(order)] if order else np.flatnonzero(chosen).tolist()
        dates, unread = own[:, orders[0]], faults[j][:, orders[0]]
        differs = (own[:, orders] != dates[:, None]).any(1) & ~np.isnat(dates)
        if unread.any() or differs.any():
            row = (unread if unread.any() else differs).argmax()
            flags = " or ".join(f"--date-order {ORDERS[k]}" for k in orders)
            complaints[j] = f"has {texts[j][row]!r} at {cells.sheet.place(row)}, " + (
                f"which is not a date like its others ({flags}). Correct or blank it."
                if unread.any()
                else f"and the file does not settle which number is the day. Give {flags}."
            )
        elif doubt := _doubt(texts[j], dates):
            complaints[j] = doubt
        columns[j] = dates
    return columns, complaints
