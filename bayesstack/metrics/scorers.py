"""Scores of a fitted model, for scikit-learn's cross-validation and for ours.

scikit-learn calls a ``Scorer`` as a function, and gets one number. ``compare_models`` and
``permutation_importance`` use its separate steps, so that they keep the influence values. ``KINDS``
lists the scores that can be named.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesstack.data.outcome import default_landmarks
from bayesstack.data.values import align, index_of, read_times
from bayesstack.errors import InputError, choose, warn
from bayesstack.hints import Times
from bayesstack.metrics.landmark import auc_of, brier_of, integrated_brier_of
from bayesstack.metrics.predictions import has_curves, incidence_at, risk_of
from bayesstack.metrics.ranks import ranked
from bayesstack.metrics.score import Score
from bayesstack.metrics.subjects import Subjects


def _risks(model: Any, X: Any, times: np.ndarray, cause: Any) -> np.ndarray:
    """Return the model's risk scores. ``times`` is there only to match ``Kind.predict``."""
    return risk_of(model, X, cause)


def _landmark_risks(model: Any, X: Any, times: np.ndarray, cause: Any) -> np.ndarray:
    """Return the risk by each time or, if the model has no curves, its one risk score."""
    return incidence_at(model, X, times, cause) if has_curves(model) else risk_of(model, X, cause)


def _concordance(subjects: Subjects, risk: np.ndarray, times: np.ndarray, uno: bool) -> Score:
    return ranked(subjects, risk, times.max(), uno)


class Kind(NamedTuple):
    """The definition of one named score.

    Attributes:
        predict: Takes a model, X, the times and the cause, and gives the predictions to score.
        judge: Takes the subjects, those predictions and the times, and gives the score.
        levels: The quantiles of the event times that are the default times. With ``None`` the
            default is the end of follow-up.
        no_entry: The score's name in the error that refuses entry times, or ``None`` if it allows
            for them.
        is_loss: Whether lower is better.
        at_each_time: Whether it has an estimate for each time, as opposed to one in all.
    """

    predict: Callable[[Any, Any, np.ndarray, Any], np.ndarray]
    judge: Callable[[Subjects, np.ndarray, np.ndarray], Score]
    levels: Any
    no_entry: str | None
    is_loss: bool = False
    at_each_time: bool = False


# The default times are these quantiles of the event times.
_QUARTILES = (0.25, 0.5, 0.75)  # the landmarks of the AUC and of the Brier score
_MIDDLE = np.linspace(0.1, 0.9, 33)  # the grid over which the Brier score is integrated
_TAU_LEVEL = 0.9  # Uno's tau; a later one counts more events, with larger censoring weights
_BRIER = "the Brier score"
KINDS = {
    "concordance": Kind(_risks, partial(_concordance, uno=True), [_TAU_LEVEL], "Uno's concordance"),
    "harrell": Kind(_risks, partial(_concordance, uno=False), None, None),
    "auc": Kind(_landmark_risks, auc_of, _QUARTILES, "the AUC", at_each_time=True),
    "brier": Kind(incidence_at, brier_of, _QUARTILES, _BRIER, is_loss=True, at_each_time=True),
    "integrated_brier": Kind(incidence_at, integrated_brier_of, _MIDDLE, _BRIER, is_loss=True),
}


@dataclass(frozen=True)
class Scorer:
    """A named score of a fitted model, as ``scorer`` makes it.

    Attributes:
        name: A key of ``KINDS``.
        times: The user's times, or ``None`` for the default ones.
        cause: The cause to score, or ``None`` for the event of interest.
        weight_request: The request for ``sample_weight`` in scikit-learn's metadata routing.
    """

    name: str
    times: Any = None
    cause: Any = None
    weight_request: bool | str | None = True

    @property
    def kind(self) -> Kind:
        """The definition of this score."""
        return choose("score", self.name, KINDS)

    def read(self, X: Any, y: Any, sample_weight: Any, cluster: Any = None) -> Subjects:
        """Read the outcome, the weights and the clusters, in the order of the rows of X."""

        def paired(values: Any, name: str) -> Any:
            is_column = index_of(values) is not None or (name == "y")
            return align(values, len(X), index_of(X), name) if is_column else values

        weight, labels = paired(sample_weight, "sample_weight"), paired(cluster, "cluster")
        return Subjects.read(paired(y, "y"), weight, self.cause, labels, self.kind.no_entry)

    def times_for(self, subjects: Subjects) -> np.ndarray:
        """Return the given times, or the default ones for these subjects."""
        if self.times is not None:
            return read_times(self.times)
        outcome = subjects.outcome
        if self.kind.levels is None:
            return np.array([outcome.time.max()])
        return default_landmarks(outcome, np.ones(len(outcome)), self.kind.levels)

    def require_enough(self, subjects: Subjects, times: np.ndarray) -> None:
        """Refuse weights or landmarks that leave too few subjects for a standard error."""
        subjects.require_enough(times if self.kind.at_each_time else None)

    def warn_of_shortage(self, score: Score, times: np.ndarray) -> None:
        """Warn, with the reason, if a score has no standard error at some time."""
        if shortage := replace(score, times=self.reported(times)).shortage:
            warn(f"The score {self.name!r} is given with no standard error. {shortage}")

    def set_score_request(self, *, sample_weight: bool | str | None = True) -> "Scorer":
        """Return a copy with this request for routed weights, which are used by default.

        scikit-learn's own scorers have the same method.
        """
        return replace(self, weight_request=sample_weight)

    def _accept_sample_weight(self) -> bool:
        """Accept weights. scikit-learn asks each of several scorers, when routing is off."""
        return True

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's metadata routing whether to pass ``sample_weight``."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def reported(self, times: np.ndarray) -> np.ndarray:
        """Return the time to show beside each estimate: each landmark, or the last time counted."""
        return times if self.kind.at_each_time else np.array([times.max()])

    def predict(self, model: Any, X: Any, times: np.ndarray, subjects: Subjects) -> np.ndarray:
        """Return the model's predictions in the form that ``judge`` takes."""
        values = self.kind.predict(model, X, times, subjects.cause)
        if not np.isfinite(values).all():
            raise InputError(f"{type(model).__name__} predicted a value that is not finite.")
        return values

    def judge(self, subjects: Subjects, predictions: np.ndarray, times: np.ndarray) -> Score:
        """Score predictions, with an entry for each reported time. A loss is not negated here."""
        score = self.kind.judge(subjects, predictions, times)
        return score if self.kind.at_each_time else score.mapped(lambda part: np.array([part]))

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the model's mean score over the times, negated if it is a loss."""
        subjects = self.read(X, y, sample_weight)
        times = self.times_for(subjects)
        score = self.judge(subjects, self.predict(estimator, X, times, subjects), times)
        return float(score.estimate.mean()) * (-1 if self.kind.is_loss else 1)


def scorer(
    name: str = "concordance", times: Times | None = None, *, cause: Hashable | None = None
) -> Scorer:
    """Make a ``scoring`` argument for scikit-learn. Higher is better, so Brier scores are negated.

    Args:
        name: ``"concordance"`` (Uno's), ``"harrell"``, ``"auc"``, ``"brier"`` or
            ``"integrated_brier"``.
        times: The landmarks to average or integrate over. For a concordance, the latest is tau. By
            default they come from the event times being scored: the quartiles for the AUC and the
            Brier score, the range from the 10th to the 90th percentile for the integrated score,
            and the 90th for Uno's tau. Harrell's counts every event. Give the times so that every
            fold is scored at the same ones.
        cause: The cause to score, as its status value. By default it is the event of interest.

    Returns:
        A callable that takes a fitted model, X, y and optionally ``sample_weight``, and returns a
        number.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> negated_brier = bs.metrics.scorer("brier", times=[1000])
        >>> bool(-1 < negated_brier(bs.KaplanMeier().fit(X, y), X, y) < 0)
        True
    """
    if not isinstance(name, str):
        raise InputError(f"score is {name!r}. Give the name of a score, such as 'concordance'.")
    choose("score", name, KINDS)
    return Scorer(name, times, cause)
