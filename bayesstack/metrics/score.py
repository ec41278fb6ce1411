"""A score with its standard error, and the censoring weights that scores share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from bayesstack.core.clusters import Clusters, independent
from bayesstack.core.sample import Survival
from bayesstack.core.stacking.risk_table import RiskTable, from_the_end, step_values
from bayesstack.data.values import number_in
from bayesstack.errors import InputError


@dataclass(frozen=True)
class Score:
    """An estimate and its standard error: numbers, or arrays with an entry for each time.

    The standard error is that of sampling the scored subjects, with the predictions held fixed.

    Attributes:
        influence: Each row's influence value, on the last axis.
        clusters: The rows whose values are summed before they are squared, if there are any.
    """

    estimate: Any
    se: Any
    influence: np.ndarray = field(repr=False, compare=False)
    clusters: Clusters | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, estimate: Any, influence: np.ndarray, clusters: Clusters | None = None) -> "Score":
        """From an estimate and its influence values."""
        se = np.sqrt((independent(influence, clusters) ** 2).sum(-1))
        estimate, se = (v if np.ndim(v) else float(v) for v in (estimate, se))
        return cls(estimate, se, influence, clusters)

    def mapped(self, linear: Callable[[Any], Any]) -> "Score":
        """The score of a linear function, which acts on the axis of time."""
        return Score.of(linear(self.estimate), linear(self.influence), self.clusters)

    def __sub__(self, other: "Score") -> "Score":
        """The paired difference from a score of the same subjects."""
        if not isinstance(other, Score):
            return NotImplemented
        own, others = (getattr(score.clusters, "number", 0) for score in (self, other))
        if self.influence.shape != other.influence.shape or not np.array_equal(own, others):
            raise InputError("Two scores must share their subjects, clusters and times.")
        influence = self.influence - other.influence
        return Score.of(self.estimate - other.estimate, influence, self.clusters)

    def interval(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """Wald limits."""
        z = special.ndtri(1 - number_in(alpha, "alpha", 0, 1, "()") / 2)
        return self.estimate - z * self.se, self.estimate + z * self.se

    def __float__(self) -> float:
        return float(self.estimate)


class CensoringWeights:
    """Inverse probabilities of staying uncensored, from the reverse Kaplan-Meier curve."""

    def __init__(self, outcome: Survival, weight: np.ndarray) -> None:
        self.outcome, self.weight = outcome, weight
        self.table = table = RiskTable.of(outcome, weight)
        self.curve = table.curves[1]
        self._own = np.searchsorted(table.times, outcome.time).clip(max=len(table.times) - 1)
        self._left = table.at_risk[-1] - table.exits[-1]
        self._hazard = table.hazards[-1]
        self.at_exit = self._inverse(
            step_values(table.times, self.curve, outcome.time, before=True)
        )

    @staticmethod
    def _inverse(value: np.ndarray) -> np.ndarray:
        return np.where(value > 0, 1 / np.where(value > 0, value, 1), 0)

    def known_at(self, time: float) -> np.ndarray:
        """One over each subject's chance of a known state at a time; 0 if it is not known."""
        followed = self._inverse(step_values(self.table.times, self.curve, np.array(time)))
        return np.where(self.outcome.time > time, followed, self.outcome.event * self.at_exit)

    def influence_at(self, terms: np.ndarray, time: float) -> np.ndarray:
        """``influence``, from a score's derivative in the log of each subject's ``known_at``."""
        is_followed = self.outcome.time > time
        return self.influence(terms * ~is_followed, time, terms @ is_followed)

    def influence(self, at_exit: np.ndarray, time: float = 0.0, at_time: float = 0.0) -> np.ndarray:
        """The part of each subject's influence that comes through the estimate of G.

        Args:
            at_exit: The score's derivative in the log of each subject's 1 / G(exit-).
            time: A landmark.
            at_time: The score's derivative in the log of 1 / G there.
        """
        totals = np.bincount(self._own, at_exit, len(self.curve))
        affected = from_the_end(totals) - totals + at_time * (self.table.times <= time)
        per_exit = affected * self._inverse(self._left)
        expected = per_exit * self._hazard
        through = np.cumsum(expected)[self._own]
        own = np.where(self.outcome.event, expected[self._own], per_exit[self._own])
        return self.weight * (own - through)
