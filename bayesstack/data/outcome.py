"""Outcomes: censored times in any of their usual forms, and uncensored values."""

from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.sample import Survival
from bayesstack.data.values import (
    align,
    as_series,
    finite_numbers,
    index_of,
    non_negative,
    refuse_rows,
)
from bayesstack.errors import InputError, listing
from bayesstack.limits import check_shape


def level_label(value: Any) -> str:
    """A category as text, so that 2, 2.0 and "2" are one level."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def _event_codes(values: Any, name: str) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the distinct values, and those values as text."""
    column = as_series(values, name)
    codes, distinct = pd.factorize(column)
    labels = [_event_label(value) for value in distinct]
    unusable = np.array([label in ("", "inf", "-inf", "nan") for label in labels] + [True])
    refuse_rows(unusable[codes], column, f"{name} is missing or infinite", "Fill in or drop those.")
    return codes, labels


def _event_label(value: Any) -> str:
    text = level_label(value)
    try:
        return level_label(float(text))
    except ValueError:
        return {"true": "1", "false": "0"}.get(text.casefold(), text)


def read_event(values: Any, name: str = "event", event_value: Any = None) -> np.ndarray:
    """An event indicator. Any coding but 0/1 or false/true needs ``event_value``."""
    codes, labels = _event_codes(values, name)
    found = sorted(set(labels))
    if event_value is None:
        if not set(found) <= {"0", "1"}:
            raise InputError(
                f"{name} has the values {listing(found, 8)}, not 0/1 or false/true. Say which "
                "means an event with bs.surv(..., event_value=...) or --event-value; the others "
                "then count as censored."
            )
        event_value = 1
    wanted = {_event_label(value) for value in np.atleast_1d(np.asarray(event_value, object))}
    if wanted != {"1"} and not wanted <= set(found):
        raise InputError(
            f"event_value is {event_value!r}, but {name} has only the values {listing(found, 8)}."
        )
    # " dead" is trimmed to "dead", but whether "Dead" is the same is for the user to say.
    folded = {label.casefold() for label in wanted}
    if alike := [v for v in found if v not in wanted and v.casefold() in folded]:
        raise InputError(
            f"{name} has both {listing(sorted(wanted))} and {listing(alike)}. Spell them alike, "
            "or give each as an event_value."
        )
    return np.array([label in wanted for label in labels], bool)[codes]


def _title(values: Any, default: str) -> str:
    return f"Column {getattr(values, 'name', None) or default!r}"


def _validated(time: Any, event: Any, entry: Any, event_value: Any = None) -> Survival:
    times = non_negative(time, _title(time, "time"))
    check_shape(len(times))
    if not len(times):
        raise InputError("The outcome has no rows.")
    event = align(event, len(times), index_of(time), "event", "time")
    if entry is not None:
        entry = align(entry, len(times), index_of(time), "entry", "time")
        entry = non_negative(entry, _title(entry, "entry"))
    return Survival(times, read_event(event, _title(event, "event"), event_value), entry)


def surv(time: Any, event: Any, entry: Any = None, event_value: Any = None) -> Any:
    """Put a censored outcome together.

    Args:
        time: Follow-up times, zero or more. Time differences are read as days.
        event: Whether follow-up ended in the event: 0/1, booleans, or the text of either.
        entry: When each subject came under observation, if that was after time 0.
        event_value: The value of ``event``, or list of values, that means an event. Every other
            value then counts as censored.

    Returns:
        A DataFrame with the index of ``time`` if that is a Series, so that it is paired with X
        by label. Otherwise a structured array, which is paired by position.

    >>> surv([5, 8], ["dead", "alive"], event_value="dead")["event"].tolist()
    [True, False]
    """
    array = _validated(time, event, entry, event_value).to_array()
    if not isinstance(time, pd.Series):
        return array
    frame = pd.DataFrame(array, index=time.index)
    return frame[["time", *frame.columns.drop("time")]]


def is_censored(y: Any) -> bool:
    """Whether ``y`` is in one of the forms of a censored outcome."""
    if isinstance(y, pd.DataFrame):
        return y.shape[1] != 1
    return isinstance(y, np.ndarray) and y.dtype.names is not None


def survival_columns(y: Any) -> tuple[Any, Any, Any]:
    """The time, event and entry columns of a censored outcome, unchecked."""
    if not is_censored(y):
        raise InputError(
            "y must be a censored outcome: a DataFrame with columns 'time' and 'event', "
            "a scikit-survival array, or bs.surv(time, event)."
        )
    names = list(y.columns if isinstance(y, pd.DataFrame) else y.dtype.names)
    time = "time" if "time" in names else "duration"
    if time in names and "event" in names and len(set(names)) == len(names):
        if unused := [name for name in names if name not in (time, "event", "entry")]:
            raise InputError(
                f"y has the column(s) {listing(unused)}, which would be ignored. Keep only "
                "'time', 'event' and 'entry'; weights go in sample_weight."
            )
        return y[time], y["event"], y["entry"] if "entry" in names else None
    if isinstance(y, np.ndarray) and len(names) == 2 and y.dtype[0].kind == "b":
        return y[names[1]], y[names[0]], None
    raise InputError(
        f"y has the columns {listing(names)}, but needs 'time' (or 'duration') and 'event'. "
        "Rename them, or use bs.surv(time, event)."
    )


def read_survival(y: Any, *, no_entry: str | None = None, retrospective: bool = False) -> Survival:
    """Validate a censored outcome. ``no_entry`` names a caller that cannot use entry times."""
    time, event, entry = survival_columns(y)
    outcome = _validated(time, event, entry)
    if outcome.entry is None:
        if retrospective:
            raise InputError(
                "A retrospective fit needs an 'entry' column: the latest time at which each "
                "subject's event would have been seen."
            )
        return outcome
    if no_entry is not None:
        raise InputError(
            f"y has an 'entry' column, but {no_entry} cannot allow for truncation, and ignoring "
            "it would bias the result. Use subjects followed from time 0, with no 'entry' column."
        )
    column = as_series(entry, "entry")
    if retrospective:
        problem, advice = "'entry' is before 'time'", "A retrospective fit needs time <= entry."
        refuse_rows(outcome.entry < outcome.time, column, problem, advice)
        problem, advice = "'event' marks a censoring", "A retrospective fit takes events only."
        refuse_rows(~outcome.event, as_series(event, "event"), problem, advice)
    else:
        advice = "Drop those rows or, for right truncation, use direction='retrospective'."
        refuse_rows(outcome.entry >= outcome.time, column, "'entry' is at or after 'time'", advice)
    return outcome


def read_causes(y: Any) -> tuple[Survival, np.ndarray]:
    """An outcome whose event column is 0 for censoring and 1, 2, ... for competing causes."""
    time, event, entry = survival_columns(y)
    codes, labels = _event_codes(event, _title(event, "event"))
    if not all(label.isdecimal() for label in labels):
        raise InputError(
            f"'event' has the values {listing(labels, 8)}. Code censoring as 0 and the causes as "
            "1, 2, ..., or name a single cause with event_value."
        )
    causes = np.array([int(label) for label in labels], int)[codes]
    if len(causes) and causes.min() > 0 and causes.max() == 2:
        raise InputError(
            "'event' has the values 1 and 2 and no 0, which is also R's coding of censoring and "
            "an event. If 2 means the event, use bs.surv(..., event_value=2). If both are causes "
            "and nobody is censored, code them as 1 and 3."
        )
    return read_survival(surv(time, causes > 0, entry), no_entry="DeepHit"), causes


def read_uncensored(y: Any) -> np.ndarray:
    """A continuous or binary outcome, as floats."""
    column = as_series(y, "y")
    name = _title(column, "y")
    if column.dtype.kind not in "biufm" and column.nunique() <= 2:
        try:
            return read_event(column, name).astype(float)
        except InputError:
            if pd.to_numeric(column.dropna(), errors="coerce").isna().any():
                raise InputError(
                    f"{name} has the values {listing(column.unique())}. Code it as 0/1, as in "
                    "y == 'yes', or give --event-value."
                ) from None
    return finite_numbers(column, name)


def require_events(outcome: Survival, weight: np.ndarray, folds: int = 1) -> None:
    """Refuse an outcome with no event, or with too few to put one in each fold."""
    count = int((outcome.event & (weight > 0)).sum())
    if count == 0:
        raise InputError(
            f"There are 0 events among {len(outcome):,} subjects. Check the event column and "
            "event_value."
        )
    if count < folds:
        raise InputError(f"There are only {count} events for {folds} folds. Lower folds.")


def _usable_range(outcome: Survival, weight: np.ndarray) -> tuple[float, float]:
    first, last = outcome.time[outcome.event & (weight > 0)].min(), outcome.time[weight > 0].max()
    if first == last:
        raise InputError(
            f"Nobody is followed beyond the first event, at {first:g}: no time is usable."
        )
    return first, last


def check_landmarks(times: np.ndarray, outcome: Survival, weight: np.ndarray) -> None:
    """Refuse a time with no event up to it, or with nobody followed beyond it."""
    first, last = _usable_range(outcome, weight)
    if (unusable := (times < first) | (times >= last)).any():
        raise InputError(
            f"The time {listing(times[unusable])} is before the first event, or has nobody "
            f"followed beyond it. Usable times run from {first:g} to just under {last:g}."
        )


def default_landmarks(
    outcome: Survival, weight: np.ndarray, levels: Any = (0.25, 0.5, 0.75)
) -> np.ndarray:
    """The usable quantiles of the event times."""
    first, last = _usable_range(outcome, weight)
    events = outcome.time[outcome.event & (weight > 0)]
    quantiles = np.unique(np.quantile(events, levels))
    return quantiles[quantiles < last] if quantiles[0] < last else np.array([first])
