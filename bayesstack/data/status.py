"""Status values and their roles: the event, a competing cause, or censoring."""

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
    """Whether a column is named for those with no event, as CDISC's ``CNSR`` and ``alive`` are."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()
    # "Recurrence-free survival" names an endpoint, whose status is 1 for an event.
    return bool(_SAYS_NO_EVENT.search(re.sub(r"free.?(surv|status|event)", "", words)))


def level_label(value: Any) -> str:
    """A category as text, so that 2, 2.0 and "2" are one level."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def status_label(value: Any) -> str:
    """A status as text, so that 1, "1.0" and true are one value."""
    text = "" if pd.isna(value) is True else level_label(value)
    try:
        return level_label(float(text))
    except ValueError:
        return {"true": "1", "false": "0"}.get(text.casefold(), text)


def code_of(label: str) -> int | str:
    """A status as results show it: a whole number if it is one."""
    return int(label) if label.removeprefix("-").isdecimal() else label


def status_codes(values: Any, name: str, censored: Any = None) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the distinct values, and those values as text.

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
    """The status values, as text, that have each role."""

    event_value: list[str]
    competing: list[str]
    censored: list[str]

    @classmethod
    def read(cls, found: list[str], name: str, *given: Any) -> "Roles":
        """From each role's value, list or ``None``. Of two values, one may go unnamed."""
        event, competing, censored = map(_labels, given)
        named = [*event, *competing, *censored]
        if twice := sorted({label for label in named if named.count(label) > 1}):
            raise InputError(f"{name} has {listing(twice)} in two roles. Give each value one.")
        rest = [label for label in found if label not in named]
        if event and event != ["1"] and not set(event) <= set(found):
            raise InputError(
                f"event_value is {given[0]!r}, but {name} has only the values {listing(found, 8)}."
            )
        _refuse_other_case(named, rest, name)
        if not named and set(found) <= {"0", "1"}:
            return cls(["1"], [], ["0"])
        if len(found) <= 2 and not competing:
            if event and not censored and (len(rest) < 2):
                return cls(event, [], rest)
            if censored and not event and len(rest) == 1 and len(found) == 2:
                return cls(rest, [], censored)
        if not named and len(found) <= 2:
            raise InputError(
                f"{name} has the values {listing(found, 8)}, not 0/1 or false/true. Say which "
                "means an event with bs.surv(..., event_value=...) or --event-value."
            )
        if rest or not event:
            lacking = f"{listing(rest, 8)} without a role" if rest else "no event_value"
            raise InputError(f"{name} has the values {listing(found, 8)}, and {lacking}. {_ROLES}")
        return cls(event, competing, censored)


def _labels(values: Any) -> list[str]:
    listed: Any = [] if values is None else np.atleast_1d(np.asarray(values, object))
    return list(dict.fromkeys(map(status_label, listed)))


def _refuse_other_case(named: list[str], rest: list[str], name: str) -> None:
    """Padding is trimmed, but whether "Dead" is "dead" is for the user to say."""
    folded = {label.casefold(): label for label in named}
    if alike := [label for label in rest if label.casefold() in folded]:
        raise InputError(
            f"{name} has both {folded[alike[0].casefold()]!r} and {listing(alike)}. Spell them "
            "alike, or give each as an event_value or in another role."
        )


def read_status(
    values: Any, name: str, event_value: Any = None, competing: Any = None, censored: Any = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Who had the event; and, with competing causes, each row's cause or ``None`` if censored.

    Several event values are one cause, which is known by the first of them.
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
    """Each row's cause as 0 for none, 1 for the event and 2, 3, ... for others; and their codes."""
    position, distinct = pd.factorize(as_series(ended_by, "ended_by"))
    codes = [code_of(status_label(value)) for value in distinct]
    own, others = (np.unique(position[rows]).tolist() for rows in (event, ~event))
    if len(own) > 1 or -1 in own or set(own) & set(others):
        raise InputError("y's columns 'event' and 'ended_by' disagree. Make y with bs.surv.")
    competing_causes = sorted(
        {codes[k] for k in others if k >= 0}, key=lambda c: (isinstance(c, str), c)
    )
    causes = (codes[own[0]] if own else "event", *competing_causes)
    return np.array([*(causes.index(code) + 1 for code in codes), 0])[position], causes
