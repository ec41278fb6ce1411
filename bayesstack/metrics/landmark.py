"""Brier scores and time-dependent AUC, weighted by the inverse probability of censoring."""

from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.arrays import running_total
from bayesstack.core.sample import Survival
from bayesstack.data.outcome import check_landmarks
from bayesstack.data.values import index_of, read_grid, read_matrix, read_times
from bayesstack.errors import InputError, listing
from bayesstack.metrics.score import CensoringWeights, Score, read_scored


def _read_columns(values: Any, times: Any) -> tuple[Any, np.ndarray]:
    """The predictions and their times. A frame labelled by time has its columns picked by label."""
    labelled = isinstance(values, pd.DataFrame) and values.columns.name == "time"
    if times is None:
        if not labelled:
            raise InputError("times is needed, unless the predictions' columns are named 'time'.")
        return values, read_times(values.columns)
    at = read_times(times)
    if labelled:
        if absent := [t for t in at if t not in values.columns]:
            raise InputError(f"The predictions have no column for the time {listing(absent)}.")
        values = values[at]
    return values, at


def _at_each(scores: list[tuple[float, np.ndarray]], times: Any) -> Score:
    if times is not None and np.ndim(times) == 0:
        return Score.of(*scores[0])
    return Score.of(*(np.array(part) for part in zip(*scores, strict=True)))


def brier_at(
    survival: np.ndarray, time: float, censoring: CensoringWeights
) -> tuple[float, np.ndarray]:
    """One Brier score and its influence values."""
    outcome, share = censoring.outcome, censoring.weight / censoring.weight.sum()
    cases = share * (outcome.event & (outcome.time <= time)) * censoring.at_exit * survival**2
    controls = share * (outcome.time > time) * censoring.at(time) * (1 - survival) ** 2
    estimate = float(cases.sum() + controls.sum())
    through_weights = censoring.influence(cases, time, controls.sum())
    return estimate, cases + controls - share * estimate + through_weights


def auc_at(risk: np.ndarray, time: float, censoring: CensoringWeights) -> tuple[float, np.ndarray]:
    """One cumulative/dynamic AUC and its influence values."""
    outcome, rank = censoring.outcome, np.unique(risk, return_inverse=True)[1]
    cases = censoring.weight * (outcome.event & (outcome.time <= time)) * censoring.at_exit
    controls = censoring.weight * (outcome.time > time)
    cases, controls = cases / cases.sum(), controls / controls.sum()

    def share_below(mass: np.ndarray) -> np.ndarray:
        total = running_total(np.bincount(rank, mass))
        return (total[rank] + total[rank + 1]) / 2

    beaten = share_below(controls)
    estimate = float(cases @ beaten)
    as_case = cases * (beaten - estimate)
    as_control = controls * (1 - share_below(cases) - estimate)
    return estimate, as_case + as_control + censoring.influence(as_case)


def _read(
    y: Any, times: np.ndarray, sample_weight: Any, name: str
) -> tuple[Survival, CensoringWeights]:
    outcome, weight = read_scored(y, sample_weight, name)
    check_landmarks(times, outcome, weight)
    return outcome, CensoringWeights(outcome, weight)


def brier_score(y: Any, survival: Any, times: Any = None, *, sample_weight: Any = None) -> Score:
    """The mean squared error of predicted survival at each time. Lower is better.

    Censoring is taken to be independent of the features, and is estimated from ``y``.

    Args:
        y: A censored outcome.
        survival: P(T > t | x) as subjects x times, such as ``predict_survival_function`` gives.
        times: One time or several. By default, the columns of ``survival``.
        sample_weight: Sampling weights.
    """
    survival, at = _read_columns(survival, times)
    outcome, censoring = _read(y, at, sample_weight, "the Brier score")
    values = read_matrix(survival, "survival", len(outcome), index_of(y), len(at))
    if (bad := np.flatnonzero((np.abs(values - 0.5) > 0.5 + 1e-6).any(1))).size:
        raise InputError(f"survival is outside [0, 1] in rows {listing(bad)}. Give probabilities.")
    return _at_each([brier_at(v, t, censoring) for v, t in zip(values.T, at, strict=True)], times)


def integrated_brier_score(
    y: Any, survival: Any, times: Any = None, *, sample_weight: Any = None
) -> Score:
    """The average of ``brier_score`` from the first time to the last, by the trapezium rule."""
    survival, at = _read_columns(survival, times)
    if len(read_grid(at, "times")) < 2:
        raise InputError("An integrated Brier score needs at least two times.")
    score = brier_score(y, survival, at, sample_weight=sample_weight)
    parts = (score.estimate, score.influence)
    return Score.of(*(np.trapezoid(part, at, axis=0) / np.ptp(at) for part in parts))


def auc(y: Any, risk: Any, times: Any = None, *, sample_weight: Any = None) -> Score:
    """The chance that a subject with an event by each time has a higher risk than a survivor.

    Args:
        y: A censored outcome.
        risk: One score a subject, or subjects x times. Higher is riskier, and ties count half.
        times: One time or several. By default, the columns of ``risk``.
        sample_weight: Sampling weights.
    """
    risk, at = _read_columns(risk, times)
    outcome, censoring = _read(y, at, sample_weight, "the AUC")
    columns = len(at) if np.ndim(risk) == 2 and np.shape(risk)[1] > 1 else 1
    values = read_matrix(risk, "risk", len(outcome), index_of(y), columns)
    return _at_each([auc_at(values[:, k % columns], t, censoring) for k, t in enumerate(at)], times)
