"""``Score``, an estimate with its standard error, and the censoring weights that scores share.

The AUC, the Brier scores and the concordance each compute an estimate and its influence values, and
wrap them in a ``Score``. The score then gives the limits, paired differences and the printed table.
``CensoringWeights`` gives the weights, and their own part of the influence values.
"""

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
from bayesstack.hints import Times
from bayesstack.metrics import intervals
from bayesstack.text import Report, measure_name


def _standard_error(influence: np.ndarray, clusters: Clusters | None) -> np.ndarray:
    return np.sqrt((independent(influence, clusters) ** 2).sum(-1))


def _plain(values: np.ndarray) -> Any:
    """Return a copy of an array, or a float if it has no axes."""
    return values.copy() if values.ndim else float(values)


@dataclass(frozen=True, repr=False)
class Score(Report):
    """An estimate and its standard error, as numbers or as arrays with an entry for each time.

    The standard error is that of sampling the scored subjects, with the predictions held fixed. It
    is the root of the sum of the squared influence values. It is NaN where there are effectively
    fewer than 10 cases, or fewer than 10 controls.

    One score minus another, of the same subjects, is their paired difference.

    Attributes:
        estimate: The value of the score.
        se: Its standard error.
        influence: Each row's influence value, on the last axis.
        clusters: The rows whose values are summed before they are squared, if there are any.
        name: The name under which the score is printed.
        times: The time of each entry: a landmark, or the last time that is counted.
        outcome: A checksum of the scored subjects' outcomes, which must match in a difference.
        size: The effective number of cases or of controls at each time, whichever is smaller.
        rule: The function in ``metrics.intervals`` that makes its limits.
        bounds: The least and the greatest value that it can take.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> difference = bs.metrics.auc(y, X["nodes"], 1000) - bs.metrics.auc(y, X["size"], 1000)
        >>> list(difference.table)
        ['time', 'estimate', 'se', 'ci_low', 'ci_high']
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
        """Make a score from an estimate and its influence values.

        Args:
            estimate: A number, or an array with an entry for each time.
            influence: Each row's influence value, on the last axis. The values are scaled so that
                their squares add up to the variance.
            clusters: The clusters of rows, if some rows are not independent.
            size: The effective number of cases or of controls, whichever is smaller.

        Returns:
            A score with Student's limits, and with no bounds.
        """
        se = np.where(has_standard_error(size), _standard_error(influence, clusters), np.nan)
        estimate, se, size = map(_plain, np.broadcast_arrays(estimate, se, size))
        return cls(estimate, se, influence, clusters, size=size)

    def limited(self, rule: intervals.Rule, low: float = 0.0, high: float = 1.0) -> "Score":
        """Set how the confidence limits are made.

        Args:
            rule: One of the functions in ``metrics.intervals``.
            low: The least value that a limit may take.
            high: The greatest value that a limit may take.

        Returns:
            A copy of the score with that rule and those bounds.
        """
        return replace(self, rule=rule, bounds=(low, high))

    def labelled(self, name: str, times: Times, outcome: Survival) -> "Score":
        """Attach what is needed to print the score, and to pair it with another.

        Args:
            name: The name under which it is printed.
            times: The time of each entry.
            outcome: The scored subjects' outcome, of which only a checksum is kept.

        Returns:
            A labelled copy of the score.
        """
        checksum = zlib.crc32(np.array([outcome.time, outcome.wanted]).tobytes())
        return replace(self, name=name, times=np.atleast_1d(times), outcome=checksum)

    def mapped(self, linear: Callable[[Any], Any], size: Any = None) -> "Score":
        """Apply a linear function, such as an average over the times, to the score.

        Args:
            linear: A function that is linear along the first axis. It is applied both to the
                estimate and to the influence values.
            size: The effective size of the result. By default it is the least of this score's.

        Returns:
            A new score, which keeps the clusters but not the labels, the rule or the bounds.
        """
        size = np.min(self.size) if size is None else size
        return Score.from_influence(
            linear(self.estimate), linear(self.influence), self.clusters, size
        )

    def __sub__(self, other: "Score") -> "Score":
        """Return the paired difference from another score of the same subjects."""
        if not isinstance(other, Score):
            return NotImplemented
        clusters, other_clusters = (getattr(score.clusters, "number", 0) for score in (self, other))
        times: Any = self.times, other.times
        alike = self.influence.shape == other.influence.shape and self.outcome == other.outcome
        if not (alike and np.array_equal(clusters, other_clusters) and np.array_equal(*times)):
            raise InputError("Two scores must share their subjects, clusters and times.")
        influence = self.influence - other.influence
        size = np.minimum(self.size, other.size)
        difference = Score.from_influence(
            self.estimate - other.estimate, influence, self.clusters, size
        )
        difference = difference.limited(
            intervals.student, *np.subtract(self.bounds, other.bounds[::-1])
        )
        names = " and ".join(dict.fromkeys(measure_name(score.name) for score in (self, other)))
        return replace(
            difference, name=f"difference in {names}", times=self.times, outcome=self.outcome
        )

    def limits(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """Return the confidence limits of ``interval``, with NaN where that method would refuse.

        Args:
            alpha: One minus the confidence level.

        Returns:
            The lower and the upper limit, each shaped like ``estimate``.
        """
        alpha = number_in(alpha, "alpha", 0, 1, "()")
        se = _standard_error(self.influence, self.clusters)
        low, high = np.clip(self.rule(self.estimate, se, self.size, alpha), *self.bounds)
        return _plain(low), _plain(high)

    def interval(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """Return confidence limits, which stay within the score's range.

        An AUC or a concordance has limits with any number of cases. Other scores, and differences,
        have none where they have no standard error.

        Args:
            alpha: One minus the confidence level.

        Returns:
            The lower and the upper limit, each shaped like ``estimate``.

        Raises:
            InputError: If there are too few cases or controls for limits.
        """
        low, high = self.limits(alpha)
        if np.isnan(low).any() and self.shortage:
            raise InputError(f"This {measure_name(self.name)} has no limits. {self.shortage}")
        return low, high

    @property
    def shortage(self) -> str:
        """A sentence on why a standard error is missing, or "" if cases and controls suffice."""
        if has_standard_error(self.size).all():
            return ""
        return too_few(self.size, np.inf if self.times is None else self.times)

    @property
    def table(self) -> pd.DataFrame:
        """A table with a row for each time: the estimate, its standard error and 95% limits."""
        columns = ["estimate", "se", "ci_low", "ci_high"]
        table = pd.DataFrame(np.c_[self.estimate, self.se, *self.limits()], columns=columns)
        if self.times is not None and np.isfinite(self.times).all():
            table.insert(0, "time", self.times)
        table.attrs["bounds"] = dict.fromkeys(table.index, self.bounds)  # bs.pool reads these
        return table

    def _sections(self) -> list[str | pd.DataFrame]:
        name, table = measure_name(self.name), self.table
        if "time" in table:
            table["time"] = [f"{time:.10g}" for time in table["time"]]
        return [f"{name[0].upper()}{name[1:]}, with 95% limits. {self.shortage}".strip(), table]

    def __float__(self) -> float:
        return float(self.estimate)


class CensoringWeights:
    """Inverse probabilities of staying uncensored, from the reverse Kaplan-Meier curve G.

    Attributes:
        outcome: The outcome from which G is estimated.
        weight: The sampling weights.
        table: The weighted counts at each distinct time.
        curve: G at those times.
        at_exit: Each subject's 1 / G just before its exit.
    """

    def __init__(self, outcome: Survival, weight: np.ndarray) -> None:
        self.outcome, self.weight = outcome, weight
        self.table = table = RiskTable.count(outcome, weight)
        self.curve = table.curves[1]
        # This is the position of each subject's exit among the table's times.
        self._own = np.searchsorted(table.times, outcome.time).clip(max=len(table.times) - 1)
        # These are the weight that is left after each time's censoring, and that time's hazard.
        self._left = table.at_risk[-1] - table.exits[-1]
        self._hazard = table.hazards[-1]
        self.at_exit = self._inverse(
            step_values(table.times, self.curve, outcome.time, before=True)
        )

    @staticmethod
    def _inverse(value: np.ndarray) -> np.ndarray:
        return np.where(value > 0, 1 / np.where(value > 0, value, 1), 0)

    def known_at(self, time: float) -> np.ndarray:
        """Return one over each subject's chance of a known state at a time, or 0 if unknown."""
        followed = self._inverse(step_values(self.table.times, self.curve, np.array(time)))
        return np.where(self.outcome.time > time, followed, self.outcome.event * self.at_exit)

    def influence_at(self, terms: np.ndarray, time: float) -> np.ndarray:
        """Return ``influence`` for a score at one time, whose weights come from ``known_at``.

        ``terms`` is the score's derivative in the log of each subject's weight.
        """
        is_followed = self.outcome.time > time
        return self.influence(terms * ~is_followed, time, terms @ is_followed)

    def influence(self, at_exit: np.ndarray, time: float = 0.0, at_time: float = 0.0) -> np.ndarray:
        """Return the part of each subject's influence that comes through the estimate of G.

        Args:
            at_exit: The score's derivative in the log of each subject's 1 / G(exit-).
            time: A landmark.
            at_time: The score's derivative in the log of 1 / G at that landmark.
        """
        totals = np.bincount(self._own, at_exit, len(self.curve))
        # Censoring at a time changes G for later exits, and at the landmark unless that is earlier.
        affected = from_the_end(totals) - totals + at_time * (self.table.times <= time)
        per_exit = affected * self._inverse(self._left)
        expected = per_exit * self._hazard
        cumulative = np.cumsum(expected)[self._own]
        at_own_time = np.where(self.outcome.event, expected[self._own], per_exit[self._own])
        return self.weight * (at_own_time - cumulative)
