"""Brier scores and time-dependent AUC, weighted by the inverse probability of censoring."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesstack.compute.arrays import running_total
from bayesstack.data.outcome import check_landmarks
from bayesstack.data.values import index_of, read_grid
from bayesstack.errors import InputError
from bayesstack.metrics import intervals
from bayesstack.metrics.probabilities import Predicted
from bayesstack.metrics.score import CensoringWeights, Score
from bayesstack.metrics.subjects import Subjects

type _AtOneTime = Callable[[np.ndarray, float, CensoringWeights], tuple[float, np.ndarray]]


def _brier_at(
    risk: np.ndarray, time: float, censoring: CensoringWeights
) -> tuple[float, np.ndarray]:
    """One Brier score and its influence values."""
    outcome, share = censoring.outcome, censoring.weight / censoring.weight.sum()
    is_case = outcome.wanted & (outcome.time <= time)
    losses = share * censoring.known_at(time) * (is_case - risk) ** 2
    estimate = float(losses.sum())
    return estimate, losses - share * estimate + censoring.influence_at(losses, time)


def _auc_at(risk: np.ndarray, time: float, censoring: CensoringWeights) -> tuple[float, np.ndarray]:
    """One cumulative/dynamic AUC and its influence values."""
    outcome, rank = censoring.outcome, np.unique(risk, return_inverse=True)[1]
    known = censoring.weight * censoring.known_at(time)
    is_case = outcome.wanted & (outcome.time <= time)
    cases, controls = known * is_case, known * ~is_case
    cases, controls = cases / cases.sum(), controls / controls.sum()

    def share_below(mass: np.ndarray) -> np.ndarray:
        total = running_total(np.bincount(rank, mass))
        return (total[rank] + total[rank + 1]) / 2

    beaten = share_below(controls)
    estimate = float(cases @ beaten)
    direct = cases * (beaten - estimate) + controls * (1 - share_below(cases) - estimate)
    return estimate, direct + censoring.influence_at(direct, time)


def cases_and_controls(
    subjects: Subjects, censoring: CensoringWeights, time: float, among: Any = True
) -> tuple[float, float]:
    """The effective number of each, under the sampling weights and those for censoring."""
    known = censoring.known_at(time) * among
    is_case = subjects.outcome.wanted & (subjects.outcome.time <= time)
    return subjects.size_of(known * is_case), subjects.size_of(known * ~is_case)


def _at_each(score: _AtOneTime, subjects: Subjects, risks: np.ndarray, times: np.ndarray) -> Score:
    check_landmarks(times, subjects.outcome, subjects.weight)
    censoring = CensoringWeights(subjects.outcome, subjects.weight)
    columns = np.broadcast_to(risks.T, (len(times), len(subjects)))
    found = [score(risk, time, censoring) for risk, time in zip(columns, times, strict=True)]
    estimate, influence = map(np.array, zip(*found, strict=True))
    size = [min(cases_and_controls(subjects, censoring, time)) for time in times]
    return Score.from_influence(estimate, influence, subjects.clusters(), np.array(size))


def auc_of(subjects: Subjects, risks: np.ndarray, times: np.ndarray) -> Score:
    """The AUC at each time, of validated scores: one a subject, or subject x time."""
    return _at_each(_auc_at, subjects, risks, times)


def brier_of(subjects: Subjects, risks: np.ndarray, times: np.ndarray) -> Score:
    """The Brier score at each time, of validated risks."""
    return _at_each(_brier_at, subjects, risks, times)


def integrated_brier_of(subjects: Subjects, risks: np.ndarray, times: np.ndarray) -> Score:
    """The average of ``brier_of`` over the times' range."""
    if len(read_grid(times, "times")) < 2:
        raise InputError("An integrated Brier score needs at least two times.")
    score = brier_of(subjects, risks, times)
    # An average draws on the cases and controls of all its times, and so of the best of them.
    size = score.size.max()
    return score.mapped(lambda part: np.trapezoid(part, times, axis=0) / np.ptp(times), size)


def _shaped_as(times: Any, score: Score) -> Score:
    return score.mapped(lambda part: part[0]) if times is not None and not np.ndim(times) else score


def brier_score(
    y: Any,
    survival: Any,
    times: Any = None,
    *,
    sample_weight: Any = None,
    cause: Any = None,
    cluster: Any = None,
    is_risk: bool = False,
) -> Score:
    """The mean squared error of predicted probabilities at each time. Lower is better.

    Censoring is taken to be independent of the features, and is estimated from ``y``.

    Args:
        y: A censored outcome.
        survival: P(T > t | x) as subjects x times, such as ``predict_survival_function`` gives.
            With competing causes, the scored cause's incidence or one minus it. Curves that rise
            are read as risks. Those that seem to be of something else are refused.
        times: One time or several. By default, the columns of ``survival``.
        sample_weight: Sampling weights.
        cause: The cause to score, by your own code. By default, the event of interest.
        cluster: A label for each row, shared by rows that are not independent.
        is_risk: Take the predictions as risks of the scored event, whatever they look like.
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster, "the Brier score")
    predicted = Predicted.read(survival, times, subjects)
    subjects.require_enough(predicted.times)
    risks = predicted.risks(subjects, index_of(y), is_risk)
    score = _shaped_as(times, brier_of(subjects, risks, predicted.times))
    return score.limited(intervals.of_mean_loss).labelled(
        "brier", predicted.times, subjects.outcome
    )


def integrated_brier_score(
    y: Any,
    survival: Any,
    times: Any = None,
    *,
    sample_weight: Any = None,
    cause: Any = None,
    cluster: Any = None,
    is_risk: bool = False,
) -> Score:
    """The average of ``brier_score`` from the first time to the last, by the trapezium rule."""
    subjects = Subjects.read(y, sample_weight, cause, cluster, "the Brier score")
    predicted = Predicted.read(survival, times, subjects)
    subjects.require_enough()
    risks = predicted.risks(subjects, index_of(y), is_risk)
    score, at = integrated_brier_of(subjects, risks, predicted.times), predicted.times
    score = score.limited(intervals.of_mean_loss)
    return score.labelled(f"integrated Brier score from {at[0]:g}", at[-1], subjects.outcome)


def auc(
    y: Any,
    risk: Any,
    times: Any = None,
    *,
    sample_weight: Any = None,
    cause: Any = None,
    cluster: Any = None,
    is_risk: bool = False,
) -> Score:
    """The chance that a subject with the event by each time has a higher risk than one without.

    Those who had a competing cause first are controls. The keywords are ``brier_score``'s.

    Args:
        y: A censored outcome.
        risk: One score a subject, or subjects x times. Higher is riskier, and ties count half.
            Survival curves are refused.
        times: One time or several. By default, the columns of ``risk``.
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster, "the AUC")
    predicted = Predicted.read(risk, times, subjects)
    subjects.require_enough(predicted.times)
    scores = predicted.scores(subjects, index_of(y), is_risk)
    score = _shaped_as(times, auc_of(subjects, scores, predicted.times))
    return score.limited(intervals.of_pairs).labelled("auc", predicted.times, subjects.outcome)
