"""A score with its standard error, and the censoring weights that scores share."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.clusters import Clusters, independent
from bayesstack.core.risk_table import RiskTable, from_the_end, step_values
from bayesstack.core.sample import Survival
from bayesstack.data.sufficiency import has_standard_error, too_few
from bayesstack.data.values import number_in
from bayesstack.errors import InputError
from bayesstack.metrics import intervals
from bayesstack.text import Report, measure_name


def _standard_error(influence: np.ndarray, clusters: Clusters | None) -> np.ndarray:
    return np.sqrt((independent(influence, clusters) ** 2).sum(-1))


def _plain(values: np.ndarray) -> Any:
    return values.copy() if values.ndim else float(values)


@dataclass(frozen=True, repr=False)
class Score(Report):
    """An estimate and its standard error: numbers, or arrays with an entry for each time.

    The standard error is that of sampling the scored subjects, with the predictions held fixed. It
    is NaN where there are effectively fewer than 10 cases, or fewer than 10 controls.

    Attributes:
        influence: Each row's influence value, on the last axis.
        clusters: The rows whose values are summed before they are squared, if there are any.
        name: What it is.
        times: The time of each entry: a landmark, or the last that is counted.
        outcome: A checksum of the scored subjects' outcomes.
        size: The effective number of cases or of controls at each time, whichever is smaller.
        rule: How its limits are made.
        bounds: The least and the greatest value that it can take.
    """

    estimate: Any
    se: Any
    influence: np.ndarray = field(repr=False, compare=False)
    clusters: Clusters | None = field(default=None, repr=False, compare=False)
    name: str = field(default="score", compare=False)
    times: np.ndarray | None = field(default=None, compare=False)
    outcome: int = field(default=0, compare=False)
    size: Any = field(default=np.inf, compare=False)
    rule: intervals.Rule = field(default=intervals.student, repr=False, compare=False)
    bounds: tuple[float, float] = field(default=(-np.inf, np.inf), compare=False)

    @classmethod
    def from_influence(
        cls,
        estimate: Any,
        influence: np.ndarray,
        clusters: Clusters | None = None,
        size: Any = np.inf,
    ) -> "Score":
        """From an estimate and its influence values."""
        se = np.where(has_standard_error(size), _standard_error(influence, clusters), np.nan)
        estimate, se, size = map(_plain, np.broadcast_arrays(estimate, se, size))
        return cls(estimate, se, influence, clusters, size=size)

    def limited(self, rule: intervals.Rule, low: float = 0.0, high: float = 1.0) -> "Score":
        """With a rule for its limits, and a range that they cannot leave."""
        return replace(self, rule=rule, bounds=(low, high))

    def labelled(self, name: str, times: Any, outcome: Survival) -> "Score":
        """With what a user needs to read it, and to pair it with another."""
        checksum = zlib.crc32(np.array([outcome.time, outcome.wanted]).tobytes())
        return replace(self, name=name, times=np.atleast_1d(times), outcome=checksum)

    def mapped(self, linear: Callable[[Any], Any], size: Any = None) -> "Score":
        """The score of a linear function of the times. By default it has their least size."""
        size = np.min(self.size) if size is None else size
        return Score.from_influence(
            linear(self.estimate), linear(self.influence), self.clusters, size
        )

    def __sub__(self, other: "Score") -> "Score":
        """The paired difference from a score of the same subjects."""
        if not isinstance(other, Score):
            return NotImplemented
        own, others = (getattr(score.clusters, "number", 0) for score in (self, other))
        times: Any = self.times, other.times
        alike = self.influence.shape == other.influence.shape and self.outcome == other.outcome
        if not (alike and np.array_equal(own, others) and np.array_equal(*times)):
            raise InputError("Two scores must share their subjects, clusters and times.")
        influence = self.influence - other.influence
        size = np.minimum(self.size, other.size)
        gap = Score.from_influence(self.estimate - other.estimate, influence, self.clusters, size)
        gap = gap.limited(intervals.student, *np.subtract(self.bounds, other.bounds[::-1]))
        names = " and ".join(dict.fromkeys(measure_name(score.name) for score in (self, other)))
        return replace(gap, name=f"difference in {names}", times=self.times, outcome=self.outcome)

    def limits(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """The limits of ``interval``, with NaN where it would refuse."""
        alpha, se = (
            number_in(alpha, "alpha", 0, 1, "()"),
            _standard_error(self.influence, self.clusters),
        )
        low, high = np.clip(self.rule(self.estimate, se, self.size, alpha), *self.bounds)
        return _plain(low), _plain(high)

    def interval(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """Confidence limits, which stay within the score's range.

        An AUC or a concordance has them with any number of cases. Other scores, and differences,
        are refused where they have no standard error.
        """
        low, high = self.limits(alpha)
        if np.isnan(low).any() and self.shortage:
            raise InputError(f"This {measure_name(self.name)} has no limits. {self.shortage}")
        return low, high

    @property
    def shortage(self) -> str:
        """Why a standard error is missing; or no text, if there are enough cases and controls."""
        if has_standard_error(self.size).all():
            return ""
        return too_few(self.size, np.inf if self.times is None else self.times)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each time, with 95% limits."""
        columns = ["estimate", "se", "ci_low", "ci_high"]
        table = pd.DataFrame(np.c_[self.estimate, self.se, *self.limits()], columns=columns)
        if self.times is not None and np.isfinite(self.times).all():
            table.insert(0, "time", self.times)
        table.attrs["bounds"] = dict.fromkeys(table.index, self.bounds)  # for bs.pool
        return table

    def _sections(self) -> list[str | pd.DataFrame]:
        name, table = measure_name(self.name), self.table
        if "time" in table:
            table["time"] = [f"{time:.10g}" for time in table["time"]]
        return [f"{name[0].upper()}{name[1:]}, with 95% limits. {self.shortage}".strip(), table]

    def __float__(self) -> float:
        return float(self.estimate)


class CensoringWeights:
    """Inverse probabilities of staying uncensored, from the reverse Kaplan-Meier curve."""

    def __init__(self, outcome: Survival, weight: np.ndarray) -> None:
        self.outcome, self.weight = outcome, weight
        self.table = table = RiskTable.count(outcome, weight)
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
