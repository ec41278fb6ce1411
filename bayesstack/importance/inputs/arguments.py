"""Reading the arguments of an analysis: its outcome and landmarks, and checks of its folds."""

import hashlib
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


def read_outcome(y: Any) -> Outcome:
    """A censored outcome, or an uncensored one."""
    return read_survival(y) if is_censored(y) else read_uncensored(y)


def outcome_columns(outcome: Outcome) -> list[np.ndarray]:
    """The arrays that make up an outcome."""
    return outcome.columns() if isinstance(outcome, Survival) else [outcome]


def strata_of(outcome: Outcome, weight: np.ndarray) -> np.ndarray:
    """What folds are balanced on: the event or a binary outcome, and having any weight."""
    kind = outcome_kind(outcome)
    stratum = outcome_columns(outcome)[-1] * (kind != "continuous")
    return np.where(weight > 0, stratum, -1)


def check_folds(
    outcome: Outcome, weight: np.ndarray, folds: np.ndarray, cluster: np.ndarray | None
) -> None:
    """Refuse an outcome that does not vary, or folds that it is too rare for."""
    count, used = int(folds.max()) + 1, weight > 0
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
        first = np.unique(cluster[used], return_index=True)[1]
        if np.bincount(folds[used][first], minlength=count).min() < 2:
            raise InputError(
                f"There are {len(first)} clusters for {count} folds, and each fold needs 2. Lower "
                "folds or, with so few, use the cluster's label as a feature instead."
            )


def measures_for(measure: Any, outcome: Outcome) -> list[Measure]:
    """The measures asked for. If they are for 0/1, two values such as 1 and 2 are at fault."""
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
    """The times asked for, by default the quartiles of the event times; NaN if uncensored."""
    refuse_extreme_weights(weight)
    if not isinstance(outcome, Survival):
        if times is not None:
            raise InputError("times was given, but y is not a censored outcome. See bs.surv.")
        return np.array([np.nan])
    require_events(outcome, weight)
    if times is None:
        times = default_landmarks(outcome, weight)
    landmarks = read_times(times)
    # Every landmark joins the grid, and each has an integral over all of that.
    check_memory(
        len(landmarks) * (8 * len(landmarks) + 10 * len(outcome)),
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
    """A checksum of arrays and plain values."""
    checksum = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            checksum.update(str(part.shape).encode())
            checksum.update(np.ascontiguousarray(part, "<f8").data)
        else:
            checksum.update(repr(part).encode())
    return checksum.hexdigest()


def read_floor(floor: Any) -> float | None:
    """The least censoring probability that is divided by, if the user said."""
    return None if floor is None else number_in(floor, "censoring_floor", 0, 1, "()")
