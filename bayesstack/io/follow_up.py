"""A file's outcome: follow-up from dates, and status values as a user or a registry writes them."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.data.levels import Spellings, level_key, value_key
from bayesstack.data.status import Roles, status_codes, status_label
from bayesstack.data.values import finite_numbers, non_negative, refuse_rows
from bayesstack.errors import InputError

_CODED = re.compile(r"(\d+) ?[:=] ?(\D.*)")
_NO_EVENT = re.compile(r"alive|living|surviv.*|cens.*|no|no .*|none|.*free")
_ROLE_NAMES = "event", "competing", "censored"


def _compact_dates(column: pd.Series) -> pd.Series:
    """Numbers such as 20200131 as dates. Anything else is missing."""
    if column.dtype.kind in "iuf" and (sized := column.between(18000101, 22001231)).any():
        digits = column.where(sized, 0).astype(int).astype(str)
        return pd.to_datetime(digits, format="%Y%m%d", errors="coerce")
    return pd.Series(pd.NaT, column.index)


def _as_dates(column: pd.Series) -> pd.Series:
    """Compact dates would otherwise be subtracted as numbers."""
    if (dates := _compact_dates(column)).notna().mean() < 0.5:
        return column
    refuse_rows(dates.isna(), column, f"Column {column.name!r} is no date", "Correct them.")
    return dates


def since(origin: pd.Series, column: pd.Series) -> pd.Series:
    """A column less the origin: in days, if both are dates."""
    title, start, end = f"Column {column.name!r}", _as_dates(origin), _as_dates(column)
    if start.dtype.kind == end.dtype.kind == "M":
        elapsed = ((end - start) / pd.Timedelta(days=1)).to_numpy()
    elif "M" in (start.dtype.kind, end.dtype.kind):
        raise InputError(f"{title} and the origin {origin.name!r} must both be dates, or numbers.")
    else:
        elapsed = finite_numbers(end, title) - finite_numbers(start, f"Column {origin.name!r}")
    return pd.Series(elapsed, column.index, name=column.name)


def time_since(origin: pd.Series | None, column: pd.Series) -> pd.Series:
    """Times that are zero or more: as they are, or counted from the origin."""
    title = f"Column {column.name!r}"
    if origin is None:
        if column.dtype.kind == "M" or _compact_dates(column).notna().all():
            raise InputError(f"{title} has dates. Name the date that they count from: --origin.")
        return pd.Series(non_negative(column, title), column.index, name=column.name)
    elapsed = since(origin, column)
    refuse_rows(elapsed < 0, column, f"{title} is before {origin.name!r}", "Correct them.")
    return elapsed


def _coded(found: list[str], codes: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """The code and the word of each value that has both, as a value label or as in 1:DECEASED."""
    if codes:
        return {value: (status_label(codes.get(value, value)), value) for value in found}
    matches = {value: _CODED.fullmatch(value) for value in found}
    return {value: (match[1], match[2]) for value, match in matches.items() if match}


def status_values(column: pd.Series, codes: dict[str, Any], *given: Any) -> list[Any]:
    """Each role's values, as the column spells them. A user may give a code or its word.

    If no role is given and the codes are 0 and 1, then 1 is the event, unless its word denies it.
    """
    found = sorted(set(status_codes(column, f"Column {column.name!r}")[1]))
    coded = _coded(found, codes)
    meaning = {alias: value for value, pair in coded.items() for alias in pair}
    meaning |= {value: value for value in found}
    known = Spellings(meaning, lambda value: value_key(status_label(value)))
    named = [list(dict.fromkeys(meaning.get(v, v) for v in known.each(own))) for own in given]
    by_code = dict(coded.values())
    if (
        not any(named)
        and len(by_code) == len(found)
        and set(by_code) == {"0", "1"}
        and not _NO_EVENT.fullmatch(level_key(by_code["1"]))
    ):
        named[0] = [meaning["1"]]
    return [own or None for own in named]


def status_table(column: pd.Series, *named: Any) -> pd.DataFrame:
    """Each status value, with its count and its role."""
    title = f"Column {column.name!r}"
    position, labels = status_codes(column, title)
    counts = pd.Series(np.bincount(position), labels).groupby(level=0).sum()
    try:
        roles = Roles.read(list(counts.index), title, *named)
    except InputError as error:
        shown = ", ".join(f"{value!r} {count:,}" for value, count in counts.head(12).items())
        raise InputError(f"{error} The counts are {shown}.") from None
    role = {value: name for name, own in zip(_ROLE_NAMES, roles, strict=True) for value in own}
    return pd.DataFrame(
        {"status": counts.index, "rows": counts.to_numpy(), "role": counts.index.map(role)}
    )
