"""Reading the outcome y: censored times in any of their usual forms, or uncensored values.

``surv`` is the public way to put a censored outcome together. Estimators, scores and importance
functions call ``read_survival`` or ``read_uncensored`` to validate y before they use it. The module
also chooses and checks landmark times, which must lie within follow-up.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.sample import Survival
from bayesstack.data.frames import to_pandas
from bayesstack.data.status import (
    numbered_causes,
    read_status,
    says_no_event,
    status_codes,
)
from bayesstack.data.values import (
    align,
    as_series,
    finite_numbers,
    index_of,
    non_negative,
    refuse_rows,
)
from bayesstack.errors import InputError, listing
from bayesstack.hints import Column, Names
from bayesstack.limits import check_shape

# Times are tied if they differ by no more than this fraction of a typical time. See ``tied``.
_SAME_TIME = np.sqrt(np.finfo(float).eps)


def _title(values: Any, default: str) -> str:
    """Return what an error calls a column: its own name if it has one, or else the default."""
    return f"Column {getattr(values, 'name', None) or default!r}"


def tied(times: np.ndarray) -> np.ndarray:
    """Replace times that differ only by rounding, as 0.1 + 0.2 and 0.3 do, by the earliest.

    This is the rule of ``timefix`` in R's survival package, but relative to the median of the
    distinct times and not to their mean, which one outlier can move.
    """
    distinct = np.unique(times)
    typical = np.quantile(np.abs(distinct), 0.5, method="lower")
    apart = np.diff(distinct, prepend=-np.inf) > _SAME_TIME * typical
    if apart.all():
        return times
    return distinct[apart][np.searchsorted(distinct[apart], times, "right") - 1]


def _validated(time: Any, event: Any, entry: Any, *roles: Any, ended_by: Any = None) -> Survival:
    """Check an outcome's columns and return them as a ``Survival``.

    ``roles`` are ``surv``'s ``event_value``, ``competing`` and ``censored``. ``ended_by`` is the
    column of causes in an outcome that ``surv`` has made already.
    """
    times = non_negative(time, _title(time, "time"))
    check_shape(len(times))
    if not len(times):
        raise InputError("The outcome has no rows.")
    event = align(event, len(times), index_of(time), "event", "time")
    if entry is not None:
        entry = align(entry, len(times), index_of(time), "entry", "time")
        entry = non_negative(entry, _title(entry, "entry"))
        times, entry = tied(np.stack([times, entry]))
    else:
        times = tied(times)
    wanted, by_role = read_status(event, _title(event, "event"), *roles)
    if all(role is None for role in roles) and says_no_event(getattr(event, "name", "")):
        raise InputError(
            f"{_title(event, 'event')} is named for those with no event, so 1 may mean censored, "
            "as in CDISC's CNSR. Give event_value=0 if 0 means the event, and event_value=1 if 1 "
            "does (--event-value)."
        )
    if ended_by is None and by_role is None:
        return Survival(times, wanted, entry)
    cause, causes = numbered_causes(wanted, by_role if ended_by is None else ended_by)
    return Survival(times, cause > 0, entry, cause if len(causes) > 1 else None, causes)


def surv(
    time: Column,
    event: Column,
    entry: Column | None = None,
    event_value: Names | None = None,
    competing: Names | None = None,
    censored: Names | None = None,
) -> pd.DataFrame | np.ndarray:
    """Put a censored outcome together, to pass as ``y``.

    If ``event`` has more than two values, each must be given one of three roles: the event, a
    competing cause, or censoring.

    Args:
        time: Follow-up times, zero or more. Time differences are read as days.
        event: Whether follow-up ended in the event: 0/1, booleans, or the text of either. Any other
            status values need the roles below.
        entry: When each subject came under observation, if that was after time 0.
        event_value: The value of ``event``, or list of values, that means the event. Several count
            as one cause, which is known by the first of them.
        competing: The values that mean another cause, which prevents the event. Each value is a
            cause of its own.
        censored: The values that mean that follow-up ended with no event. ``""`` stands for a
            missing value.

    Returns:
        A DataFrame with the index of ``time`` if that is a Series, so that it is paired with X by
        label. Otherwise it is a structured array, which is paired by position. Either has ``time``,
        ``event`` and any ``entry``. ``event`` marks only the event of interest. With competing
        causes, ``ended_by`` has the code of the cause that ended each subject's follow-up.

    Example:
        >>> import bayesstack as bs
        >>> bs.surv([5, 8], ["dead", "alive"], event_value="dead")["event"].tolist()
        [True, False]
    """
    array = _validated(time, event, entry, event_value, competing, censored).to_array()
    if not isinstance(time, pd.Series):
        return array
    frame = pd.DataFrame(array, index=time.index)
    return frame[["time", *frame.columns.drop("time")]]


def is_censored(y: Any) -> bool:
    """Return whether ``y`` is in one of the forms of a censored outcome."""
    if isinstance(y := to_pandas(y), pd.DataFrame):
        return y.shape[1] != 1
    return isinstance(y, np.ndarray) and y.dtype.names is not None


def survival_columns(y: Any) -> tuple[Any, Any, Any]:
    """Return a censored outcome's time, event and entry columns, with their values unchecked."""
    if not is_censored(y := to_pandas(y)):
        raise InputError(
            "y must be a censored outcome: a DataFrame with columns 'time' and 'event', "
            "a scikit-survival array, or bs.surv(time, event)."
        )
    names = list(y.columns if isinstance(y, pd.DataFrame) else y.dtype.names)
    time = "time" if "time" in names else "duration"
    if time in names and "event" in names and len(set(names)) == len(names):
        if unused := [name for name in names if name not in (time, "event", "entry", "ended_by")]:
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


def has_roles(y: Any) -> bool:
    """Return whether ``surv`` made this outcome with competing causes."""
    y = to_pandas(y)
    return is_censored(y) and "ended_by" in (y.columns if hasattr(y, "columns") else y.dtype.names)


def read_survival(
    y: Any,
    *,
    no_entry: str | None = None,
    no_causes: str | None = None,
    retrospective: bool = False,
) -> Survival:
    """Validate a censored outcome, and return it as a ``Survival``.

    Args:
        y: The user's outcome.
        no_entry: The caller's name, for the error, if it cannot use entry times.
        no_causes: The caller's name, for the error, if it cannot use competing causes.
        retrospective: Whether the data are right-truncated. Every row must then be an event, and
            ``entry`` is the latest time at which that event would have been seen.
    """
    time, event, entry = survival_columns(y := to_pandas(y))
    outcome = _validated(time, event, entry, ended_by=y["ended_by"] if has_roles(y) else None)
    if outcome.cause is not None and (no_causes is not None or retrospective):
        raise InputError(
            f"y has competing causes, which {no_causes or 'a retrospective fit'} cannot allow for."
        )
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


def read_causes(y: Any) -> Survival:
    """Read DeepHit's outcome, which may have competing causes.

    Unless ``surv`` gave the status values roles, 0 means censoring and 1, 2, ... are the causes.
    """
    if has_roles(y):
        return read_survival(y, no_entry="DeepHit")
    time, event, entry = survival_columns(y)
    codes, labels = status_codes(event, _title(event, "event"))
    if not all(label.isdecimal() for label in labels):
        raise InputError(
            f"'event' has the values {listing(labels, 8)}. Code censoring as 0 and the causes as "
            "1, 2, ..., or give the values roles with bs.surv."
        )
    causes = np.array([int(label) for label in labels], int)[codes]
    if len(causes) and causes.min() > 0 and causes.max() == 2:
        raise InputError(
            "'event' has the values 1 and 2 and no 0, which is also R's coding of censoring and "
            "an event. If 2 means the event, use bs.surv(..., event_value=2). If both are causes "
            "and nobody is censored, code them as 1 and 3."
        )
    outcome = read_survival(surv(time, causes > 0, entry), no_entry="DeepHit")
    codes = np.unique(causes[causes > 0])
    number = np.searchsorted(codes, causes, "right") if len(codes) > 1 else None
    return replace(outcome, cause=number, causes=tuple(codes.tolist()) or (1,))


def read_uncensored(y: Any) -> np.ndarray:
    """Return a continuous or binary outcome as floats."""
    column = as_series(y, "y")
    name = _title(column, "y")
    if column.dtype.kind not in "biufm" and column.nunique() <= 2:
        try:
            return read_status(column, name)[0].astype(float)
        except InputError:
            if pd.to_numeric(column.dropna(), errors="coerce").isna().any():
                raise InputError(
                    f"{name} has the values {listing(column.unique())}. Code it as 0/1, as in "
                    "y == 'yes', or give --event-value."
                ) from None
    return finite_numbers(column, name)


def require_events(outcome: Survival, weight: np.ndarray, folds: int = 1) -> None:
    """Refuse an outcome with no event, or with too few to put one in each fold."""
    count = int((outcome.wanted & (weight > 0)).sum())
    if count == 0:
        raise InputError(
            f"There are 0 events among {len(outcome):,} subjects. Check the event column and "
            "event_value."
        )
    if count < folds:
        raise InputError(f"There are only {count} events for {folds} folds. Lower folds.")


def _usable_range(outcome: Survival, weight: np.ndarray) -> tuple[float, float]:
    """Return the first event time and the last follow-up time, among rows that have weight."""
    first, last = outcome.time[outcome.wanted & (weight > 0)].min(), outcome.time[weight > 0].max()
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
    """Return the quantiles of the event times at ``levels`` that have follow-up beyond them.

    If none has, the time of the first event is returned.
    """
    first, last = _usable_range(outcome, weight)
    events = outcome.time[outcome.wanted & (weight > 0)]
    quantiles = np.unique(np.quantile(events, levels))
    return quantiles[quantiles < last] if quantiles[0] < last else np.array([first])
