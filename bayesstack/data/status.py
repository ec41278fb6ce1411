"""Status values and their roles: the event, a competing cause, or censoring.

``data.outcome`` uses this to read the event column, as does ``io.follow_up`` for a file. Values are
compared as text, so that a status may be given as a number, a boolean or a word.
"""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesstack.data.values import as_series, refuse_rows
from bayesstack.errors import InputError, listing

_ROLES = (
    "Give each value a role, with bs.surv(..., event_value=, competing=, censored=) or with "
    "--event-value, --competing and --censored. A competing cause, such as death from something "
    "else, prevents the event. Censoring only hides it, so censoring a competing cause overstates "
    "the risk."
)
_SAYS_NO_EVENT = re.compile(
    r"cnsr|censor|alive|living|survi(ved|vor|ving)|vivant|zensiert"
    r"|(^|[^a-z])(cens(?!us)|cen([^a-z]|$)|lost|no.?event)|free([^a-z]|$)"
)


def says_no_event(name: Any) -> bool:
    """Return whether a name describes those with no event, as ``alive`` or CDISC's ``CNSR`` do."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()
    # "Recurrence-free survival" names an endpoint, whose status is 1 for an event.
    return bool(_SAYS_NO_EVENT.search(re.sub(r"free.?(surv|status|event)", "", words)))


def level_label(value: Any) -> str:
    """Return a category as text, so that 2, 2.0 and "2" are one level."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def status_label(value: Any) -> str:
    """Return a status as text, so that 1, "1.0" and true are one value. Missing is ``""``."""
    text = "" if pd.isna(value) is True else level_label(value)
    try:
        return level_label(float(text))
    except ValueError:
        return {"true": "1", "false": "0"}.get(text.casefold(), text)


def code_of(label: str) -> int | str:
    """Return a status as results show it: as an integer if it is one, and otherwise as text."""
    return int(label) if label.removeprefix("-").isdecimal() else label


def status_codes(values: Any, name: str, censored: Any = None) -> tuple[np.ndarray, list[str]]:
    """Return each row's position among the distinct status values, and those values as text.

    A missing value is refused, unless ``censored`` has ``""``.
    """
    column = as_series(values, name)
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    labels = [status_label(value) for value in distinct]
    unusable = {"", "inf", "-inf", "nan"} - set(_labels(censored))
    advice = "If a blank means no event, give censored=''. Otherwise fill in or drop those."
    is_unusable = np.array([label in unusable for label in labels], bool)
    refuse_rows(is_unusable[codes], column, f"{name} is missing or infinite", advice)
    return codes, labels


class Roles(NamedTuple):
    """The status values, as text, that mean the event, a competing cause and censoring."""

    event_value: list[str]
    competing: list[str]
    censored: list[str]

    @classmethod
    def read(cls, found: list[str], name: str, *given: Any) -> "Roles":
        """Give every status value a role, or refuse if that would take a guess.

        A status of 0 and 1 needs no roles. Of any other two values, one may go unnamed.

        Args:
            found: The distinct values in the column, as text.
            name: What an error calls the column.
            *given: The user's ``event_value``, ``competing`` and ``censored``. Each is a value, a
                list or ``None``.
        """
        event, competing, censored = map(_labels, given)
        named = [*event, *competing, *censored]
        if twice := sorted({label for label in named if named.count(label) > 1}):
            raise InputError(f"{name} has {listing(twice)} in two roles. Give each value one.")
        unnamed = [label for label in found if label not in named]
        if event and event != ["1"] and not set(event) <= set(found):
            raise InputError(
                f"event_value is {given[0]!r}, but {name} has only the values {listing(found, 8)}."
            )
        _refuse_other_case(named, unnamed, name)
        if not named and set(found) <= {"0", "1"}:
            return cls(["1"], [], ["0"])
        if len(found) <= 2 and not competing:
            if event and not censored and (len(unnamed) < 2):
                return cls(event, [], unnamed)
            if censored and not event and len(unnamed) == 1 and len(found) == 2:
                return cls(unnamed, [], censored)
        if not named and len(found) <= 2:
            raise InputError(
                f"{name} has the values {listing(found, 8)}, not 0/1 or false/true. Say which "
                "means an event with bs.surv(..., event_value=...) or --event-value."
            )
        if unnamed or not event:
            lacking = f"{listing(unnamed, 8)} without a role" if unnamed else "no event_value"
            raise InputError(f"{name} has the values {listing(found, 8)}, and {lacking}. {_ROLES}")
        return cls(event, competing, censored)


def _labels(values: Any) -> list[str]:
    """Return ``None``, one status value or several as a list of distinct labels."""
    listed: Any = [] if values is None else np.atleast_1d(np.asarray(values, object))
    return list(dict.fromkeys(map(status_label, listed)))


def _refuse_other_case(named: list[str], unnamed: list[str], name: str) -> None:
    """Refuse a value that differs from a named one only in its letter case.

    Padding is trimmed, but whether "Dead" is "dead" is for the user to say.
    """
    folded = {label.casefold(): label for label in named}
    if alike := [label for label in unnamed if label.casefold() in folded]:
        raise InputError(
            f"{name} has both {folded[alike[0].casefold()]!r} and {listing(alike)}. Spell them "
            "alike, or give each as an event_value or in another role."
        )


def read_status(
    values: Any, name: str, event_value: Any = None, competing: Any = None, censored: Any = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a mask of those who had the event, and the code of each row's cause.

    A censored row's code is ``None``. With no competing causes, ``None`` replaces the whole array
    of codes. Several event values count as one cause, which is known by the first of them.
    """
    codes, labels = status_codes(values, name, censored)
    roles = Roles.read(sorted(set(labels)), name, event_value, competing, censored)
    event = np.array([label in roles.event_value for label in labels], bool)[codes]
    if not roles.competing:
        return event, None
    cause = {label: code_of(label) for label in roles.competing}
    cause |= dict.fromkeys(roles.event_value, code_of(roles.event_value[0]))
    return event, np.array([cause.get(label) for label in labels], object)[codes]


def numbered_causes(event: np.ndarray, ended_by: Any) -> tuple[np.ndarray, tuple[int | str, ...]]:
    """Return each row's cause as a number, and the user's codes for the numbers 1, 2, ...

    The number is 0 for censoring, 1 for the event of interest, and 2, 3, ... for competing causes.
    """
    position, distinct = pd.factorize(as_series(ended_by, "ended_by"))
    codes = [code_of(status_label(value)) for value in distinct]
    with_event, without_event = (np.unique(position[rows]).tolist() for rows in (event, ~event))
    if len(with_event) > 1 or -1 in with_event or set(with_event) & set(without_event):
        raise InputError("y's columns 'event' and 'ended_by' disagree. Make y with bs.surv.")
    competing_causes = sorted(
        {codes[k] for k in without_event if k >= 0}, key=lambda c: (isinstance(c, str), c)
    )
    causes = (codes[with_event[0]] if with_event else "event", *competing_causes)
    return np.array([*(causes.index(code) + 1 for code in codes), 0])[position], causes
