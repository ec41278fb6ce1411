"""The Kaplan-Meier curve, as a curve estimator that ignores the features.

Users and the command line fit it for a cohort's marginal curve. The counts come from
``core.risk_table``, and the standard errors from ``metrics.life_table``.
"""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.episodes import are_episodes
from bayesstack.data.features import as_frame
from bayesstack.data.outcome import read_survival
from bayesstack.errors import InputError
from bayesstack.hints import Column, OutcomeLike, Table, Times
from bayesstack.metrics.life_table import life_table, robust_variance
from bayesstack.survival.base import CurveEstimator, warn_if_risk_set_empties


def _no_features(X: Any, rows: int = 1) -> Any:
    """Return a table with the rows of X and no columns, or with ``rows`` rows if X is ``None``."""
    if X is None:
        return np.empty((rows, 0))
    frame = as_frame(X)
    return frame.iloc[:, :0] if hasattr(X, "index") else np.empty((len(frame), 0))


def _continued(outcome: Survival, cluster: np.ndarray) -> np.ndarray:
    """Mark the (start, stop] rows that end with no event where their subject's next row starts."""
    starts = pd.MultiIndex.from_arrays([cluster, outcome.entry])
    return pd.MultiIndex.from_arrays([cluster, outcome.time]).isin(starts) & ~outcome.event


class KaplanMeier(CurveEstimator):
    """The Kaplan-Meier estimator: one curve for everybody, allowing for late entry.

    The curve is ``S(t) = prod(1 - events / at_risk)``, over the times up to t. With competing
    causes, the incidences are Aalen and Johansen's. X is ignored, and may be ``None``.

    Args:
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    Example:
        >>> import bayesstack as bs
        >>> model = bs.KaplanMeier().fit(None, bs.surv([1, 2, 3, 4], [1, 0, 1, 0]))
        >>> model.predict_survival_function(None, [2, 3]).to_numpy().tolist()
        [[0.75, 0.375]]
    """

    # With clusters, this is the robust variance of each curve at each time.
    variance_: np.ndarray | None = None
    # With (start, stop] rows, this is the weight that goes on into a next row at each time.
    continued_: np.ndarray | None = None

    def __init__(self, tail: str | None = None) -> None:
        self.tail = tail

    def fit(
        self,
        X: Table | None,
        y: OutcomeLike,
        sample_weight: Column | None = None,
        cluster: Column | Literal[False] | None = None,
    ) -> Self:
        """Count the events and the subjects at risk.

        Args:
            X: Any table with a row for each subject, or ``None``. Its columns are ignored.
            y: A censored outcome; see ``surv``.
            sample_weight: Frequency weights.
            cluster: A label for each row, as in ``CurveEstimator.fit``. With clusters, the standard
                errors are robust.

        Returns:
            This estimator, fitted.
        """
        return super().fit(_no_features(X, len(read_survival(y))), y, sample_weight, cluster)

    def _fit(self, sample: Sample, outcome: Survival) -> None:
        self.table_ = RiskTable.count(outcome, sample.weight)
        self.times_ = self.table_.times
        self.variance_ = self.continued_ = None
        if (clusters := sample.clusters()) is not None:
            self.variance_ = robust_variance(outcome, sample.weight, clusters)
            if are_episodes(outcome, sample.cluster):
                going_on = sample.weight * _continued(outcome, np.asarray(clusters.number))
                self.continued_ = np.bincount(self.table_.passed(outcome.time) - 1, going_on)
        warn_if_risk_set_empties(self.table_)

    def _counts(self) -> RiskTable:
        return self.table_

    def _features(self, X: Any) -> tuple[Features, pd.Index]:
        return super()._features(_no_features(X))

    def _curves(self, features: Features) -> np.ndarray:
        return self._curves_after(features, -np.inf)

    def _curves_after(self, features: Features, start: float) -> np.ndarray:
        curves = self.table_.after(start).curves
        return np.broadcast_to(curves[:, None], (len(curves), len(features), len(self.times_)))

    def predict_censoring_function(
        self, X: Table | None, times: Times | None = None
    ) -> pd.DataFrame:
        """Return the reverse Kaplan-Meier curve, ``P(C > t)``. Events come first in a tie.

        Args:
            X: A table with a row for each subject, or ``None`` for a single row.
            times: The times at which to give the curve. By default they are ``times_``.

        Returns:
            A table of subjects x times, whose rows are all the same.
        """
        if self.continued_ is not None:
            raise InputError("Rows that are (start, stop] intervals give no censoring curve.")
        return self._functions(X, times, [1])[0]

    def summary(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the life table, with Greenwood's standard error and limits on the log scale.

        After a fit with ``cluster``, the standard errors are robust.

        Args:
            alpha: One minus the confidence level of the limits.

        Returns:
            A row for each time, with ``at_risk``, ``events``, ``censored``, ``survival``, ``se``,
            ``ci_low`` and ``ci_high``. With competing causes, each cause has its own ``events``,
            ``incidence``, ``se`` and limits, in columns that end with its code.
        """
        self._require_fitted()
        table = life_table(self.table_, alpha, self.causes_.tolist(), self.variance_)
        if self.continued_ is not None:
            table["censored"] -= self.continued_
        is_estimate = table.columns.str.match("survival|incidence|se|ci_")
        table.loc[self.times_ >= self._tail().gap, is_estimate] = np.nan
        return table
