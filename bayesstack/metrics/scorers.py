"""Scores of a fitted model, for scikit-learn's cross-validation and for ours."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesstack.core.sample import Survival
from bayesstack.data.outcome import default_landmarks, read_survival, require_events
from bayesstack.data.values import align, index_of, read_times
from bayesstack.errors import InputError, choose
from bayesstack.metrics.landmark import auc, brier_score, integrated_brier_score
from bayesstack.metrics.predictions import has_curves, risk_of, survival_at
from bayesstack.metrics.ranks import concordance
from bayesstack.metrics.score import Score


def _risks(model: Any, X: Any, times: np.ndarray) -> np.ndarray:
    return risk_of(model, X)


def _landmark_risks(model: Any, X: Any, times: np.ndarray) -> np.ndarray:
    return 1 - survival_at(model, X, times) if has_curves(model) else risk_of(model, X)


class Kind(NamedTuple):
    """A score: its predictions, how they are judged, and its default quantiles of event time."""

    predict: Callable[[Any, Any, np.ndarray], np.ndarray]
    judge: Callable[..., Score]
    levels: Any
    is_loss: bool = False
    at_each_time: bool = False


_QUARTILES = (0.25, 0.5, 0.75)
KINDS = {
    "concordance": Kind(_risks, lambda y, r, t, **k: concordance(y, r, t.max(), **k), [0.9]),
    "harrell": Kind(_risks, lambda y, r, t, **k: concordance(y, r, t.max(), "harrell", **k), None),
    "auc": Kind(_landmark_risks, auc, _QUARTILES, at_each_time=True),
    "brier": Kind(survival_at, brier_score, _QUARTILES, is_loss=True, at_each_time=True),
    "integrated_brier": Kind(
        survival_at, integrated_brier_score, np.linspace(0.1, 0.9, 33), is_loss=True
    ),
}


@dataclass(frozen=True)
class Scorer:
    """A named score at some times. See ``scorer``."""

    name: str
    times: Any = None

    @property
    def kind(self) -> Kind:
        """How the score is computed."""
        return choose("score", self.name, KINDS)

    def times_for(self, outcome: Survival) -> np.ndarray:
        """The given times, or the default ones for these subjects."""
        if self.times is not None:
            return read_times(self.times)
        require_events(outcome, np.ones(len(outcome)))
        if self.kind.levels is None:
            return np.array([outcome.time.max()])
        return default_landmarks(outcome, np.ones(len(outcome)), self.kind.levels)

    def reported(self, times: np.ndarray) -> np.ndarray:
        """The time to show beside each estimate: each landmark, or the last time counted."""
        return times if self.kind.at_each_time else np.array([times.max()])

    def judge(
        self, outcome: Survival, predictions: np.ndarray, times: np.ndarray, weight: Any
    ) -> Score:
        """The score in its own direction, with an entry for each reported time."""
        score = self.kind.judge(outcome.to_array(), predictions, times, sample_weight=weight)
        return Score.of(np.atleast_1d(score.estimate), np.atleast_2d(score.influence))

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean over the times, negated if it is a loss."""
        outcome = read_survival(align(y, len(X), index_of(X), "y"))
        times = self.times_for(outcome)
        weight = (
            None
            if sample_weight is None
            else align(sample_weight, len(X), index_of(X), "sample_weight")
        )
        score = self.judge(outcome, self.kind.predict(estimator, X, times), times, weight)
        return float(score.estimate.mean()) * (-1 if self.kind.is_loss else 1)


def scorer(name: str = "concordance", times: Any = None) -> Scorer:
    """A ``scoring`` argument for scikit-learn. Higher is better, so Brier scores are negated.

    Args:
        name: ``"concordance"`` (Uno's), ``"harrell"``, ``"auc"``, ``"brier"`` or
            ``"integrated_brier"``.
        times: The landmarks to average or integrate over; for a concordance, the last is tau. By
            default they come from the event times being scored: the quartiles, the range from the
            10th to the 90th percentile, or for Uno's tau the 90th. Give them to make folds alike.
    """
    if not isinstance(name, str):
        raise InputError(f"score is {name!r}. Give the name of a score, such as 'concordance'.")
    choose("score", name, KINDS)
    return Scorer(name, times)
