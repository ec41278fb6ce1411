"""Scores of a fitted model, for scikit-learn's cross-validation and for ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesstack.data.outcome import default_landmarks
from bayesstack.data.values import align, index_of, read_times
from bayesstack.errors import InputError, choose, warn
from bayesstack.metrics.landmark import auc_of, brier_of, integrated_brier_of
from bayesstack.metrics.predictions import has_curves, incidence_at, risk_of
from bayesstack.metrics.ranks import ranked
from bayesstack.metrics.score import Score
from bayesstack.metrics.subjects import Subjects


def _risks(model: Any, X: Any, times: np.ndarray, cause: Any) -> np.ndarray:
    return risk_of(model, X, cause)


def _landmark_risks(model: Any, X: Any, times: np.ndarray, cause: Any) -> np.ndarray:
    return incidence_at(model, X, times, cause) if has_curves(model) else risk_of(model, X, cause)


def _concordance(subjects: Subjects, risk: np.ndarray, times: np.ndarray, uno: bool) -> Score:
    return ranked(subjects, risk, times.max(), uno)


class Kind(NamedTuple):
    """A score: its predictions, how they are judged, and its default quantiles of event time.

    ``no_entry`` is its name in a refusal of entry times, if it cannot allow for them.
    """

    predict: Callable[[Any, Any, np.ndarray, Any], np.ndarray]
    judge: Callable[[Subjects, np.ndarray, np.ndarray], Score]
    levels: Any
    no_entry: str | None
    is_loss: bool = False
    at_each_time: bool = False


_QUARTILES, _MIDDLE, _BRIER = (0.25, 0.5, 0.75), np.linspace(0.1, 0.9, 33), "the Brier score"
KINDS = {
    "concordance": Kind(_risks, partial(_concordance, uno=True), [0.9], "Uno's concordance"),
    "harrell": Kind(_risks, partial(_concordance, uno=False), None, None),
    "auc": Kind(_landmark_risks, auc_of, _QUARTILES, "the AUC", at_each_time=True),
    "brier": Kind(incidence_at, brier_of, _QUARTILES, _BRIER, is_loss=True, at_each_time=True),
    "integrated_brier": Kind(incidence_at, integrated_brier_of, _MIDDLE, _BRIER, is_loss=True),
}


@dataclass(frozen=True)
class Scorer:
    """A named score at some times. See ``scorer``."""

    name: str
    times: Any = None
    cause: Any = None
    weight_request: bool | str | None = True

    @property
    def kind(self) -> Kind:
        """How the score is computed."""
        return choose("score", self.name, KINDS)

    def read(self, X: Any, y: Any, sample_weight: Any, cluster: Any = None) -> Subjects:
        """The subjects, in the order of X."""

        def paired(values: Any, name: str) -> Any:
            is_column = index_of(values) is not None or (name == "y")
            return align(values, len(X), index_of(X), name) if is_column else values

        weight, labels = paired(sample_weight, "sample_weight"), paired(cluster, "cluster")
        return Subjects.read(paired(y, "y"), weight, self.cause, labels, self.kind.no_entry)

    def times_for(self, subjects: Subjects) -> np.ndarray:
        """The given times, or the default ones for these subjects."""
        if self.times is not None:
            return read_times(self.times)
        outcome = subjects.outcome
        if self.kind.levels is None:
            return np.array([outcome.time.max()])
        return default_landmarks(outcome, np.ones(len(outcome)), self.kind.levels)

    def require_enough(self, subjects: Subjects, times: np.ndarray) -> None:
        """Refuse what would leave the score with no standard error to trust."""
        subjects.require_enough(times if self.kind.at_each_time else None)

    def warn_of_shortage(self, score: Score, times: np.ndarray) -> None:
        """Say why a table has no standard error at some time."""
        if shortage := replace(score, times=self.reported(times)).shortage:
            warn(f"The score {self.name!r} is given with no standard error. {shortage}")

    def set_score_request(self, *, sample_weight: bool | str | None = True) -> "Scorer":
        """As scikit-learn's scorers have it. By default, routed weights are used."""
        return replace(self, weight_request=sample_weight)

    def _accept_sample_weight(self) -> bool:
        """scikit-learn asks this of each of several scorers, when metadata routing is off."""
        return True

    def get_metadata_routing(self) -> Any:
        """What scikit-learn's metadata routing should pass."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def reported(self, times: np.ndarray) -> np.ndarray:
        """The time to show beside each estimate: each landmark, or the last time counted."""
        return times if self.kind.at_each_time else np.array([times.max()])

    def predict(self, model: Any, X: Any, times: np.ndarray, subjects: Subjects) -> np.ndarray:
        """What ``judge`` takes."""
        values = self.kind.predict(model, X, times, subjects.cause)
        if not np.isfinite(values).all():
            raise InputError(f"{type(model).__name__} predicted a value that is not finite.")
        return values

    def judge(self, subjects: Subjects, predictions: np.ndarray, times: np.ndarray) -> Score:
        """The score in its own direction, with an entry for each reported time."""
        score = self.kind.judge(subjects, predictions, times)
        return score if self.kind.at_each_time else score.mapped(lambda part: np.array([part]))

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean over the times, negated if it is a loss."""
        subjects = self.read(X, y, sample_weight)
        times = self.times_for(subjects)
        score = self.judge(subjects, self.predict(estimator, X, times, subjects), times)
        return float(score.estimate.mean()) * (-1 if self.kind.is_loss else 1)


def scorer(name: str = "concordance", times: Any = None, *, cause: Any = None) -> Scorer:
    """A ``scoring`` argument for scikit-learn. Higher is better, so Brier scores are negated.

    Args:
        name: ``"concordance"`` (Uno's), ``"harrell"``, ``"auc"``, ``"brier"`` or
            ``"integrated_brier"``.
        times: The landmarks to average or integrate over; for a concordance, the last is tau. By
            default they come from the event times being scored: the quartiles, the range from the
            10th to the 90th percentile, or for Uno's tau the 90th. Give them to make folds alike.
        cause: With competing causes, the one to score. By default, the event of interest.
    """
    if not isinstance(name, str):
        raise InputError(f"score is {name!r}. Give the name of a score, such as 'concordance'.")
    choose("score", name, KINDS)
    return Scorer(name, times, cause)
