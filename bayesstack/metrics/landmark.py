"""Brier scores and the time-dependent AUC, weighted by the inverse probability of censoring.

A landmark is a time at which predictions are scored. The cases are those who have had the event by
then, and everybody else whose state is known then is a control.

The public functions check their arguments, and then call the functions whose names end in ``_of``.
``scorers`` and ``validation`` call the latter directly.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from bayesstack.compute.arrays import running_total
from bayesstack.data.outcome import check_landmarks
from bayesstack.data.values import index_of, read_grid
from bayesstack.errors import InputError
from bayesstack.hints import Column, OutcomeLike, Table, Times
from bayesstack.metrics import intervals
from bayesstack.metrics.probabilities import Predicted
from bayesstack.metrics.score import CensoringWeights, Score
from bayesstack.metrics.subjects import Subjects

type _AtOneTime = Callable[[np.ndarray, float, CensoringWeights], tuple[float, np.ndarray]]


def _brier_at(
    risk: np.ndarray, time: float, censoring: CensoringWeights
) -> tuple[float, np.ndarray]:
    """Return the Brier score at one time, and its influence values."""
    outcome = censoring.outcome
    share = censoring.weight / censoring.weight.sum()
    is_case = outcome.wanted & (outcome.time <= time)
    losses = share * censoring.known_at(time) * (is_case - risk) ** 2
    estimate = float(losses.sum())
    return estimate, losses - share * estimate + censoring.influence_at(losses, time)


def _auc_at(risk: np.ndarray, time: float, censoring: CensoringWeights) -> tuple[float, np.ndarray]:
    """Return the cumulative/dynamic AUC at one time, and its influence values."""
    outcome = censoring.outcome
    rank = np.unique(risk, return_inverse=True)[1]
    known = censoring.weight * censoring.known_at(time)
    is_case = outcome.wanted & (outcome.time <= time)
    cases, controls = known * is_case, known * ~is_case
    cases, controls = cases / cases.sum(), controls / controls.sum()

    def share_below(mass: np.ndarray) -> np.ndarray:
        total = running_total(np.bincount(rank, mass))
        return (total[rank] + total[rank + 1]) / 2

    controls_below = share_below(controls)
    estimate = float(cases @ controls_below)
    direct = cases * (controls_below - estimate) + controls * (1 - share_below(cases) - estimate)
    return estimate, direct + censoring.influence_at(direct, time)


def cases_and_controls(
    subjects: Subjects, censoring: CensoringWeights, time: float, among: Any = True
) -> tuple[float, float]:
    """Return the effective numbers of cases and of controls, among all rows or a mask of them.

    Both the sampling weights and the censoring weights are taken into account.
    """
    known = censoring.known_at(time) * among
    is_case = subjects.outcome.wanted & (subjects.outcome.time <= time)
    return subjects.size_of(known * is_case), subjects.size_of(known * ~is_case)


def _at_each(score: _AtOneTime, subjects: Subjects, risks: np.ndarray, times: np.ndarray) -> Score:
    """Evaluate a score at each time, and gather the results into one ``Score``."""
    check_landmarks(times, subjects.outcome, subjects.weight)
    censoring = CensoringWeights(subjects.outcome, subjects.weight)
    columns = np.broadcast_to(risks.T, (len(times), len(subjects)))
    by_time = [score(risk, time, censoring) for risk, time in zip(columns, times, strict=True)]
    estimate, influence = map(np.array, zip(*by_time, strict=True))
    size = [min(cases_and_controls(subjects, censoring, time)) for time in times]
    return Score.from_influence(estimate, influence, subjects.clusters(), np.array(size))


def auc_of(subjects: Subjects, risks: np.ndarray, times: np.ndarray) -> Score:
    """Return the AUC at each time, from checked scores: one a subject, or subject x time."""
    return _at_each(_auc_at, subjects, risks, times)


def brier_of(subjects: Subjects, risks: np.ndarray, times: np.ndarray) -> Score:
    """Return the Brier score at each time, from checked risks."""
    return _at_each(_brier_at, subjects, risks, times)


def integrated_brier_of(subjects: Subjects, risks: np.ndarray, times: np.ndarray) -> Score:
    """Return the average of ``brier_of`` over the range of the times."""
    if len(read_grid(times, "times")) < 2:
        raise InputError("An integrated Brier score needs at least two times.")
    score = brier_of(subjects, risks, times)
    # An average draws on the cases and controls of all its times, so it takes the largest size.
    size = score.size.max()
    return score.mapped(lambda part: np.trapezoid(part, times, axis=0) / np.ptp(times), size)


def _shaped_as(times: Any, score: Score) -> Score:
    """Drop the score's time axis if the user gave the time as a single number."""
    return score.mapped(lambda part: part[0]) if times is not None and not np.ndim(times) else score


def brier_score(
    y: OutcomeLike,
    survival: Table | Column,
    times: Times | None = None,
    *,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | None = None,
    is_risk: bool = False,
) -> Score:
    """Estimate the mean squared error of predicted probabilities at each time. Lower is better.

    At time t the score is the mean of W (D - F)². Here D is 1 if the event happened by t, and F is
    its predicted probability. With G the censoring curve, the weight W is 1 / G(t) for a subject
    who is followed beyond t, 1 / G(s-) for one with an event at s <= t, and otherwise 0. Censoring
    is taken to be independent of the features, and G is estimated from ``y``.

    Args:
        y: A censored outcome, with no entry times.
        survival: P(T > t | x) as subjects x times, such as ``predict_survival_function`` gives.
            With competing causes, give the scored cause's incidence or one minus it. Curves that
            rise are read as risks. Curves that seem to be of something else are refused.
        times: One time or several. By default they are the columns of ``survival``.
        sample_weight: A sampling weight for each row.
        cause: The cause to score, as its status value. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent.
        is_risk: Whether to take the predictions as risks of the scored event, whatever they look
            like.

    Returns:
        A ``Score`` with an entry for each time, or with plain numbers if ``times`` is a number.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> survival = cohort.true_survival(cohort.X, [0.5, 1])
        >>> bs.metrics.brier_score(cohort.y, survival).estimate.shape
        (2,)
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
    y: OutcomeLike,
    survival: Table | Column,
    times: Times | None = None,
    *,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | None = None,
    is_risk: bool = False,
) -> Score:
    """Average the Brier score from the first time to the last, by the trapezium rule.

    Args:
        y: A censored outcome, with no entry times.
        survival: The predicted probabilities, as for ``brier_score``.
        times: Two or more increasing times. By default they are the columns of ``survival``.
        sample_weight: A sampling weight for each row.
        cause: The cause to score, as its status value. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent.
        is_risk: Whether to take the predictions as risks of the scored event, whatever they look
            like.

    Returns:
        A ``Score`` with one estimate: the integral of the Brier score, divided by the length of the
        range of times.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> survival = cohort.true_survival(cohort.X, [0.5, 1])
        >>> bool(0 < bs.metrics.integrated_brier_score(cohort.y, survival).estimate < 1)
        True
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster, "the Brier score")
    predicted = Predicted.read(survival, times, subjects)
    subjects.require_enough()
    risks = predicted.risks(subjects, index_of(y), is_risk)
    score = integrated_brier_of(subjects, risks, predicted.times)
    grid = predicted.times
    score = score.limited(intervals.of_mean_loss)
    return score.labelled(f"integrated Brier score from {grid[0]:g}", grid[-1], subjects.outcome)


def auc(
    y: OutcomeLike,
    risk: Table | Column,
    times: Times | None = None,
    *,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | None = None,
    is_risk: bool = False,
) -> Score:
    """Estimate the cumulative/dynamic AUC at each time.

    It is the chance that a subject who has had the event by that time has a higher risk score than
    one who has not. Those who had a competing cause first are controls. Subjects are weighted for
    censoring as in ``brier_score``.

    Args:
        y: A censored outcome, with no entry times.
        risk: One score for each subject, or subjects x times. Higher is riskier, and ties count
            half. Survival curves are refused.
        times: One time or several. By default they are the columns of ``risk``.
        sample_weight: A sampling weight for each row.
        cause: The cause to score, as its status value. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent.
        is_risk: Whether to take the predictions as risks of the scored event, whatever they look
            like.

    Returns:
        A ``Score`` with an entry for each time, or with plain numbers if ``times`` is a number.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> bs.metrics.auc(y, X["nodes"], [1000, 2000]).estimate.shape
        (2,)
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster, "the AUC")
    predicted = Predicted.read(risk, times, subjects)
    subjects.require_enough(predicted.times)
    scores = predicted.scores(subjects, index_of(y), is_risk)
    score = _shaped_as(times, auc_of(subjects, scores, predicted.times))
    return score.limited(intervals.of_pairs).labelled("auc", predicted.times, subjects.outcome)
