"""Parsing dates as people type them, without deciding which number is the day.

Each cell is read under every order of day, month and year. ``data.kinds`` uses the readings to
recognise a column of dates, and ``io.tables.date_columns`` chooses among them for a file.
"""

import numpy as np
import pandas as pd

ORDERS = ("dmy", "mdy", "ymd")
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d\S*)?"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH = f"(?P<month>{'|'.join(_MONTHS)})[a-z]*"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_GAP = "[-/., ]"
_CLOCK = r"(?:[ t:,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))? ?(?P<half>[ap]m)?)?"
# Each pattern for a date is mapped to the orders under which it is read.
_FORMS = {
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)": ORDERS,
    rf"{_DAY}{_GAP}*{_MONTH}{_GAP}*{_YEAR}": ORDERS,
    rf"{_MONTH}{_GAP}+{_DAY}{_GAP}+{_YEAR}": ORDERS,
    rf"(?P<day>\d\d?)[-/.] ?(?P<month>\d\d?)[-/.] ?{_YEAR}": ("dmy",),
    rf"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/]{_YEAR}": ("mdy",),
    r"(?P<year>\d\d)[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)": ("ymd",),
}
# Every date passes this quick test, and most other text fails it.
_ROUGHLY = r"(?i)(?:\d+[-/.] ?\d+[-/.] ?|\d\w*\W*[a-z]{3,9}\W*|[a-z]{3,9}\W+\d\w*\W+)\d.*"


def _assembled(parts: pd.DataFrame) -> pd.Series:
    """Return dates from the parts that a pattern matched, with NaT for an impossible one."""
    month = parts["month"].replace({name: str(k + 1) for k, name in enumerate(_MONTHS)})
    numbers = parts.drop(columns="half").assign(month=month).astype(float).fillna(0)
    # A year of two digits is the latest one that is not beyond next year.
    next_year = pd.Timestamp.now().year + 1
    numbers["year"] = numbers["year"].where(
        parts["year"].str.len() == 4, next_year - (next_year - numbers["year"]) % 100
    )
    hour_of_day = numbers["hour"] % 12 + 12 * (parts["half"] == "pm")
    numbers["hour"] = numbers["hour"].where(parts["half"].isna(), hour_of_day)
    return pd.to_datetime(numbers, errors="coerce")


def date_readings(text: pd.Series) -> np.ndarray:
    """Return cells as dates under each of ``ORDERS``, as cell x order, with NaT for no date."""
    readings = np.full((len(text), len(ORDERS)), np.datetime64("NaT", "us"))
    text = text.reset_index(drop=True)[lambda cells: cells.str.fullmatch(_ROUGHLY)]
    if text.empty:
        return readings
    iso = text.str.fullmatch(_ISO_DATE)
    dates = pd.to_datetime(text[iso], format="ISO8601", errors="coerce", utc=True)
    readings[dates.index] = dates.dt.tz_localize(None).to_numpy()[:, None]
    others = text[~iso].str.lower()
    for form, orders in _FORMS.items():
        parts = others.str.extract(f"^{form}{_CLOCK}$").dropna(subset="day")
        if len(parts):
            columns = [ORDERS.index(order) for order in orders]
            readings[np.ix_(parts.index, columns)] = _assembled(parts).to_numpy()[:, None]
    return readings
