"""The Kaplan-Meier curve."""

from typing import Any, Self

import numpy as np
import pandas as pd

from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.episodes import are_episodes
from bayesstack.data.features import as_frame
from bayesstack.data.outcome import read_survival
from bayesstack.errors import InputError
from bayesstack.metrics.life_table import life_table, robust_variance
from bayesstack.survival.base import CurveEstimator, warn_if_risk_set_empties


def _no_features(X: Any, rows: int = 1) -> Any:
    if X is None:
        return np.empty((rows, 0))
    frame = as_frame(X)
    return frame.iloc[:, :0] if hasattr(X, "index") else np.empty((len(frame), 0))


def _continued(outcome: Survival, cluster: np.ndarray) -> np.ndarray:
    """The (start, stop] rows that end with no event where their subject's next one starts."""
    starts = pd.MultiIndex.from_arrays([cluster, outcome.entry])
    return pd.MultiIndex.from_arrays([cluster, outcome.time]).isin(starts) & ~outcome.event


class KaplanMeier(CurveEstimator):
    """One curve for everybody, allowing for late entry. X is ignored, and may be ``None``.

    With competing causes, their incidences are Aalen and Johansen's.

    Args:
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    >>> from bayesstack import surv
    >>> model = KaplanMeier().fit(None, surv([1, 2, 3, 4], [1, 0, 1, 0]))
    >>> model.predict_survival_function(None, [2, 3]).to_numpy().tolist()
    [[0.75, 0.375]]
    """

    variance_: np.ndarray | None = None  # of each curve at each time, if there are clusters
    continued_: np.ndarray | None = None  # the (start, stop] rows that go on, at each time

    def __init__(self, tail: str | None = None) -> None:
        self.tail = tail

    def fit(self, X: Any, y: Any, sample_weight: Any = None, cluster: Any = None) -> Self:
        """Count the events and those at risk. Weights are frequencies."""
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

    def predict_censoring_function(self, X: Any, times: Any = None) -> pd.DataFrame:
        """The reverse Kaplan-Meier curve, with events first in a tie."""
        if self.continued_ is not None:
            raise InputError("Rows that are (start, stop] intervals give no censoring curve.")
        return self._functions(X, times, [1])[0]

    def summary(self, alpha: float = 0.05) -> pd.DataFrame:
        """The life table, with Greenwood's standard error and limits on the log scale.

        After a fit with ``cluster``, the errors are robust. With competing causes, each has its
        own ``events``, ``incidence``, ``se`` and limits, in columns that end with its code.
        """
        self._require_fitted()
        table = life_table(self.table_, alpha, self.causes_.tolist(), self.variance_)
        if self.continued_ is not None:
            table["censored"] -= self.continued_
        estimates = table.columns.str.match("survival|incidence|se|ci_")
        table.loc[self.times_ >= self._tail().gap, estimates] = np.nan
        return table
