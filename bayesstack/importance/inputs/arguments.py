"""Reading the outcome, the measures and the landmarks of an analysis, and checking its folds.

``vim``, ``Study`` and ``vim_from_predictions`` call these functions before anything is fitted.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesstack.core.sample import Survival
from bayesstack.data.clusters import refuse_split_clusters
from bayesstack.data.outcome import (
    check_landmarks,
    default_landmarks,
    is_censored,
    read_survival,
    read_uncensored,
    require_events,
)
from bayesstack.data.sufficiency import refuse_extreme_weights, refuse_thin_landmarks
from bayesstack.data.values import number_in, read_times
from bayesstack.errors import InputError, listing
from bayesstack.importance.cohort import Outcome, outcome_kind
from bayesstack.importance.inputs.origin import refuse_empty_risk_set
from bayesstack.importance.predictiveness.measures import Measure, read_measures
from bayesstack.limits import check_memory

type MeasureLike = str | Measure | Callable[..., Any]
"""The name of a measure, a ``Measure``, or just the function of one."""

# These rough counts estimate the memory that each landmark needs. Raising them lowers the number of
# landmarks that is allowed.
_PER_LANDMARK = 8
_PER_SUBJECT = 10


def read_outcome(y: Any) -> Outcome:
    """Validate an outcome, which may be censored or not."""
    return read_survival(y) if is_censored(y) else read_uncensored(y)


def outcome_columns(outcome: Outcome) -> list[np.ndarray]:
    """Return the arrays that make up an outcome. The last is the event, its cause, or y itself."""
    return outcome.columns() if isinstance(outcome, Survival) else [outcome]


def strata_of(outcome: Outcome, weight: np.ndarray) -> np.ndarray:
    """Return the strata on which folds are balanced.

    They follow the event or a binary outcome. Subjects with no weight form a stratum of their own.
    """
    kind = outcome_kind(outcome)
    stratum = outcome_columns(outcome)[-1] * (kind != "continuous")
    return np.where(weight > 0, stratum, -1)


def check_folds(
    outcome: Outcome, weight: np.ndarray, folds: np.ndarray, cluster: np.ndarray | None
) -> None:
    """Refuse an outcome that does not vary, and folds with too few cases, subjects or clusters."""
    count = int(folds.max()) + 1
    used = weight > 0
    if isinstance(outcome, Survival):
        require_events(outcome, weight, count)
    elif np.ptp(outcome[used]) == 0:
        raise InputError(
            f"y is {outcome[used][0]:g} for everybody, so there is nothing to predict."
        )
    elif outcome_kind(outcome) == "binary":
        rarer = int(min(outcome[used].sum(), (1 - outcome[used]).sum()))
        if rarer < count:
            raise InputError(
                f"y's rarer class has only {rarer} rows for {count} folds. Lower folds."
            )
    if (smallest := int(np.bincount(folds[used], minlength=count).min())) < 2:
        raise InputError(
            f"With {count} folds, one has only {smallest} subject(s), and each needs 2. "
            "Lower folds."
        )
    if cluster is not None:
        refuse_split_clusters(folds[used], cluster[used])
        # Each cluster is counted once, by its first row.
        first = np.unique(cluster[used], return_index=True)[1]
        if np.bincount(folds[used][first], minlength=count).min() < 2:
            raise InputError(
                f"There are {len(first)} clusters for {count} folds, and each fold needs 2. Lower "
                "folds or, with so few, use the cluster's label as a feature instead."
            )


def measures_for(measure: Any, outcome: Outcome) -> list[Measure]:
    """Return the measures that were asked for, if they suit the outcome.

    If they need a 0/1 outcome and it has two other values, such as 1 and 2, the error blames the
    coding and not the measure.
    """
    try:
        return read_measures(measure, kind := outcome_kind(outcome))
    except InputError:
        if kind != "continuous" or len(values := np.unique(np.asarray(outcome))) != 2:
            raise
        read_measures(measure, "binary")
        raise InputError(
            f"The outcome has the values {values[0]:g}, {values[1]:g}, not 0/1. Say which means an "
            f"event, as in y == {values[1]:g}, or with --event-value."
        ) from None


def read_landmarks(times: Any, outcome: Outcome, weight: np.ndarray) -> np.ndarray:
    """Return the validated landmark times, by default the quartiles of the event times.

    An uncensored outcome has a single landmark, which is NaN.
    """
    refuse_extreme_weights(weight)
    if not isinstance(outcome, Survival):
        if times is not None:
            raise InputError("times was given, but y is not a censored outcome. See bs.surv.")
        return np.array([np.nan])
    require_events(outcome, weight)
    if times is None:
        times = default_landmarks(outcome, weight)
    landmarks = read_times(times)
    # Every landmark joins the grid, and each has an integral over the whole grid.
    check_memory(
        len(landmarks) * (_PER_LANDMARK * len(landmarks) + _PER_SUBJECT * len(outcome)),
        f"{len(landmarks):,} times for {len(outcome):,} subjects",
        "Ask for fewer times.",
    )
    check_landmarks(landmarks, outcome, weight)
    if len(np.unique(landmarks)) < len(landmarks):
        raise InputError(f"times is {listing(landmarks, 8)}. Give each time once.")
    if outcome.entry is not None:
        refuse_empty_risk_set(outcome, weight, landmarks.max())
    refuse_thin_landmarks(landmarks, outcome, weight)
    return landmarks


def digest(*parts: Any) -> str:
    """Return a checksum of arrays and plain values."""
    checksum = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            checksum.update(str(part.shape).encode())
            checksum.update(np.ascontiguousarray(part, "<f8").data)
        else:
            checksum.update(repr(part).encode())
    return checksum.hexdigest()


def read_floor(floor: Any) -> float | None:
    """Validate the user's ``censoring_floor``. ``None`` stands for the default."""
    return None if floor is None else number_in(floor, "censoring_floor", 0, 1, "()")
