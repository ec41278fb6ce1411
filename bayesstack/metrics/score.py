"""A score with its standard error, and the censoring weights that scores share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from bayesstack.core.sample import Survival
from bayesstack.core.stacking.risk_table import RiskTable, from_the_end, step_values
from bayesstack.data.outcome import read_survival, require_events
from bayesstack.data.values import index_of, number_in, read_weights


@dataclass(frozen=True)
class Score:
    """An estimate and its standard error: numbers, or arrays with an entry for each time.

    The standard error is that of sampling the scored subjects, with the predictions held fixed.

    Attributes:
        influence: Each subject's influence value, on the last axis. The difference between two
            models' values on the same subjects gives the standard error of their difference.
    """

    estimate: Any
    se: Any
    influence: np.ndarray = field(repr=False, compare=False)

    @classmethod
    def of(cls, estimate: Any, influence: np.ndarray) -> "Score":
        """From an estimate and its influence values."""
        se = np.sqrt((influence**2).sum(-1))
        estimate, se = (v if np.ndim(v) else float(v) for v in (estimate, se))
        return cls(estimate, se, influence)

    def interval(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """Wald limits."""
        z = special.ndtri(1 - number_in(alpha, "alpha", 0, 1, "()") / 2)
        return self.estimate - z * self.se, self.estimate + z * self.se

    def __float__(self) -> float:
        return float(self.estimate)


def read_scored(y: Any, sample_weight: Any, no_entry: str | None) -> tuple[Survival, np.ndarray]:
    """The outcome and the sampling weights of a score."""
    outcome = read_survival(y, no_entry=no_entry)
    weight = read_weights(sample_weight, len(outcome), index_of(y), "y")
    require_events(outcome, weight)
    return outcome, weight


class CensoringWeights:
    """Inverse probabilities of staying uncensored, from the reverse Kaplan-Meier curve."""

    def __init__(self, outcome: Survival, weight: np.ndarray) -> None:
        self.outcome, self.weight = outcome, weight
        self.table = table = RiskTable.of(outcome, weight)
        self.curve = table.curves[1]
        self._own = np.searchsorted(table.times, outcome.time).clip(max=len(table.times) - 1)
        self._left = table.at_risk[1] - table.exits[1]
        self._hazard = table.hazards[1]
        self.at_exit = self._inverse(
            step_values(table.times, self.curve, outcome.time, before=True)
        )

    @staticmethod
    def _inverse(value: np.ndarray) -> np.ndarray:
        return np.where(value > 0, 1 / np.where(value > 0, value, 1), 0)

    def at(self, time: float) -> float:
        """1 / G(time)."""
        return float(self._inverse(step_values(self.table.times, self.curve, np.array(time))))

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
