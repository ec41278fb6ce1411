"""Making a file's outcome: follow-up times from dates, and the role of each status value.

``read_cohort`` calls this once the file's columns are typed, and passes the results to ``surv``. A
status may be written as a code, as a word, or as both in a registry's ``1:DECEASED``.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.data.levels import Spellings, level_key, value_key
from bayesstack.data.status import Roles, says_no_event, status_codes, status_label
from bayesstack.data.values import finite_numbers, non_negative, refuse_rows
from bayesstack.errors import InputError, listing

# This matches a code and its word, as in "1:DECEASED".
_CODED = re.compile(r"(\d+) ?[:=] ?(\D.*)")
_EVENT = (
    r"(dead|deceased|died|death|event|fail(ed|ure)|relapsed?|recur(red|rence)|progress(ed|ion))"
)
_PLAIN_EVENT = re.compile(rf"{_EVENT}(\W+({_EVENT}|or|with|of|disease|tumou?r|cancer))*")
# Dates of digits alone are read only as YYYYMMDD. These other forms are recognised, and refused.
_OTHER_DIGITS = "%Y%m", "%y%m%d", "%d%m%y", "%m%d%y", "%d%m%Y", "%m%d%Y"
_ROLE_NAMES = "event", "competing", "censored"
_YEAR = np.timedelta64(365, "D")
# A column may hold dates of digits alone only if some number has six to eight digits.
_DIGITS_LOW, _DIGITS_HIGH = 1e5, 1e8
# Digits count as a date only if its year is in this range.
_FIRST_YEAR, _LAST_YEAR = 1800, 2200
# A column is read as YYYYMMDD if at least this fraction of it fits. The rest is then refused.
_LEAST_DATES = 0.5
# A column is refused if more than this fraction of it fits one of the other forms.
_LEAST_OTHER_DATES = 0.9
# A date is taken for a placeholder, such as 9999-12-31, if follow-up is longer than this, or if it
# ends or starts this many years beyond the column's median. Raising them refuses fewer dates.
_MOST_YEARS_FOLLOWED = 120
_MOST_YEARS_LATE = 70
_MOST_YEARS_EARLY = 100


def _digits_as_dates(column: pd.Series, form: str) -> pd.Series:
    """Read numbers such as 20200131 as dates of one form. Anything else becomes missing."""
    if column.dtype.kind not in "iuf" or not column.between(_DIGITS_LOW, _DIGITS_HIGH).any():
        return pd.Series(pd.NaT, column.index)
    digits = (
        column.where(column.between(0, _DIGITS_HIGH) & (column % 1 == 0), 0).astype(int).astype(str)
    )
    width = len(pd.Timestamp(2000, 1, 1).strftime(form))
    dates = pd.to_datetime(digits.str.zfill(width), format=form, errors="coerce")
    return dates.where(dates.dt.year.between(_FIRST_YEAR, _LAST_YEAR))


def _as_dates(column: pd.Series) -> pd.Series:
    """Convert dates that are written as digits, which would otherwise be subtracted as numbers."""
    title = f"Column {column.name!r}"
    if (dates := _digits_as_dates(column, "%Y%m%d")).notna().mean() >= _LEAST_DATES:
        refuse_rows(dates.isna(), column, f"{title} is no date", "Correct them.")
        return dates
    if any(
        _digits_as_dates(column, form).notna().mean() > _LEAST_OTHER_DATES for form in _OTHER_DIGITS
    ):
        shown = listing(column, 1)
        raise InputError(f"{title} seems to hold dates, such as {shown}. Write them as YYYY-MM-DD.")
    return column


def since(origin: pd.Series, column: pd.Series) -> pd.Series:
    """Return a column minus the origin. The difference is in days if both are dates."""
    title = f"Column {column.name!r}"
    start, end = _as_dates(origin), _as_dates(column)
    if start.dtype.kind == end.dtype.kind == "M":
        far = (end - start > _MOST_YEARS_FOLLOWED * _YEAR) | (
            end - end.median() > _MOST_YEARS_LATE * _YEAR
        )
        far |= start.median() - start > _MOST_YEARS_EARLY * _YEAR
        problem = f"{title} or its origin has a date like no other, such as 9999-12-31 for none,"
        refuse_rows(far, column, problem, "Give the real dates, or blank them.")
        elapsed = ((end - start) / pd.Timedelta(days=1)).to_numpy()
    elif "M" in (start.dtype.kind, end.dtype.kind):
        raise InputError(f"{title} and the origin {origin.name!r} must both be dates, or numbers.")
    else:
        elapsed = finite_numbers(end, title) - finite_numbers(start, f"Column {origin.name!r}")
    return pd.Series(elapsed, column.index, name=column.name)


def time_since(origin: pd.Series | None, column: pd.Series) -> pd.Series:
    """Return a column as times that are zero or more, counted from the origin if there is one."""
    title = f"Column {column.name!r}"
    if origin is None:
        if column.dtype.kind == "M" or _digits_as_dates(column, "%Y%m%d").notna().all():
            raise InputError(f"{title} has dates. Name the date that they count from: --origin.")
        return pd.Series(non_negative(column, title), column.index, name=column.name)
    elapsed = since(origin, column)
    refuse_rows(elapsed < 0, column, f"{title} is before {origin.name!r}", "Correct them.")
    return elapsed


def _code_and_word(value: str, labels: dict[str, str], is_labelled: bool) -> tuple[str, str]:
    """Return a status's code and word, from its value label or from text such as 1:DECEASED.

    A bare code has the word ``""``.
    """
    codes = [code for code, label in labels.items() if status_label(label) == value and is_labelled]
    if match := _CODED.fullmatch(value):
        return match[1], match[2]
    return (codes[0], value) if codes and codes != [value] else (value, labels.get(value, ""))


def _is_plain(code: str, word: str, column: Any) -> bool:
    """Return whether a code agrees with its word: 1 plainly means the event, or 0 no event."""
    if (word := level_key(word)) in ("", "yes", "no"):
        return (code, word) in (("0", ""), ("1", "")) or (
            (code, word) in (("0", "no"), ("1", "yes")) and not says_no_event(column)
        )
    if code == "1":
        return bool(_PLAIN_EVENT.fullmatch(word))
    return code == "0" and says_no_event(word) != bool(re.match(r"(no|not|none)\b", word))


def read_roles(
    column: pd.Series, labels: dict[str, str], given: Any, is_censored: bool
) -> tuple[list[Any], pd.DataFrame]:
    """Work out which of a column's status values has each role.

    A user may give a code or its word. If no role is given, 1 is the event only if the words agree.

    Args:
        column: The status values.
        labels: The file's value labels for this column, by code.
        given: The user's ``event_value``, ``competing`` and ``censored``.
        is_censored: Whether the outcome is a censored time. Otherwise it is binary.

    Returns:
        The three roles' values as the column spells them, and a table of each value's count and
        role.
    """
    title = f"Column {column.name!r}"
    position, values = status_codes(column, title, "")
    counts = pd.Series(np.bincount(position), values).groupby(level=0).sum()
    distinct = list(counts.index)
    is_labelled = isinstance(column.dtype, pd.CategoricalDtype)
    coded = {value: _code_and_word(value, labels, is_labelled) for value in distinct}
    meaning = {alias: value for value, pair in coded.items() for alias in pair if alias}
    meaning |= {value: value for value in distinct}
    known = Spellings(meaning, lambda value: value_key(status_label(value)))
    named = [[meaning.get(value, value) for value in known.each(typed)] or None for typed in given]
    if "" in distinct:
        named[2] = [*(named[2] or []), ""]
    if not is_censored:  # in a binary outcome, every value but the event's means 0
        named[2] = [value for value in distinct if value not in (named[0] or ())]
    shown = ", ".join(f"{value!r} {count:,}" for value, count in counts.head(12).items())
    if not any(named) and len(distinct) <= 2 and any(word for _, word in coded.values()):
        if len(dict(coded.values())) < len(distinct) or not all(
            _is_plain(*pair, column.name) for pair in coded.values()
        ):
            pairs = listing(":".join(filter(None, pair)) for pair in coded.values())
            raise InputError(f"{title} has {pairs}. Say which means an event with --event-value.")
        named[0] = [meaning.get("1", "1")]
    try:
        roles = Roles.read(distinct, title, *named)
    except InputError as error:
        raise InputError(f"{error} The counts are {shown}.") from None
    names = _ROLE_NAMES if is_censored else ("1", "", "0")
    role = {value: name for name, members in zip(names, roles, strict=True) for value in members}
    return named, pd.DataFrame(
        {"status": distinct, "rows": counts.array, "role": map(role.get, distinct)}
    )
