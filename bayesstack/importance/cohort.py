"""The validated data of one analysis, and its landmarks."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesstack.data.outcome import (
    Survival,
    check_landmarks,
    default_landmarks,
    is_censored,
    read_survival,
    read_uncensored,
    require_events,
)
from bayesstack.data.values import read_times
from bayesstack.errors import InputError, listing

type Outcome = Survival | np.ndarray


def read_outcome(y: Any) -> Outcome:
    """A censored outcome without entry times, or an uncensored one."""
    return (
        read_survival(y, no_entry="variable importance") if is_censored(y) else read_uncensored(y)
    )


def outcome_kind(outcome: Outcome) -> str:
    """Censored, binary or continuous."""
    if isinstance(outcome, Survival):
        return "censored"
    return "binary" if np.isin(outcome, (0, 1)).all() else "continuous"


def outcome_columns(outcome: Outcome) -> list[np.ndarray]:
    """The arrays that make up an outcome."""
    return [outcome.time, outcome.event] if isinstance(outcome, Survival) else [outcome]


def strata_of(outcome: Outcome, weight: np.ndarray) -> np.ndarray:
    """What folds are balanced on: the event or a binary outcome, and having any weight."""
    kind = outcome_kind(outcome)
    stratum = outcome_columns(outcome)[-1] * (kind != "continuous")
    return np.where(weight > 0, stratum, -1)


def check_folds(outcome: Outcome, weight: np.ndarray, folds: np.ndarray) -> None:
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


def read_landmarks(times: Any, outcome: Outcome, weight: np.ndarray) -> np.ndarray:
    """The times asked for, by default the quartiles of the event times; NaN if uncensored."""
    if not isinstance(outcome, Survival):
        if times is not None:
            raise InputError("times was given, but y is not a censored outcome. See bs.surv.")
        return np.array([np.nan])
    require_events(outcome, weight)
    if times is None:
        return default_landmarks(outcome, weight)
    landmarks = read_times(times)
    check_landmarks(landmarks, outcome, weight)
    if len(np.unique(landmarks)) < len(landmarks):
        raise InputError(f"times is {listing(landmarks, 8)}. Give each time once.")
    return landmarks


def effective_weights(weight: np.ndarray) -> np.ndarray:
    """Sampling weights scaled to sum to Kish's effective size, which a learner may trust."""
    relative = weight / weight.max()
    return relative * (relative.sum() / (relative**2).sum())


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


@dataclass(frozen=True)
class Training:
    """The rows that models are fitted to, and each fold's weights on them."""

    rows: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        weight: np.ndarray,
        folds: np.ndarray,
        most: int | None,
        rng: np.random.Generator,
    ) -> "Training":
        """All rows or, in a large cohort, a random sample.

        An error in a fitted model enters the estimate squared, so its bias falls as one over the
        training size m, while the standard error falls as one over the root of n. With m = 200
        root n, their ratio stays what it is at n = 40,000. Rare events count as a smaller n.
        """
        n, strata = len(folds), strata_of(outcome, weight)
        if most is None:
            cases = int((strata == 1).sum())
            rare = {"censored": cases, "binary": min(cases, n - cases), "continuous": n}
            most = int(
                n * 200 / np.sqrt(max(min(4 * rare[outcome_kind(outcome)], weight.sum()), 1))
            )
        rows = np.arange(n) if most >= n else np.sort(rng.choice(n, most, replace=False))
        return cls(rows, weight[rows] * (folds[rows] != np.arange(folds.max() + 1)[:, None]))

    def predictors(self, folds: np.ndarray) -> np.ndarray:
        """2 x subject: the fit without each subject, and one with it if there is any."""
        seen = folds.copy()
        seen[self.rows] = (folds[self.rows] + 1) % len(self.weights)
        return np.stack([folds, seen])
