"""The training subjects' log-likelihoods and predictive times, under each posterior draw.

``workflow`` exports both to ArviZ. They are computed from the curves, and so mean the same for
either kind of stacking and for any bins. Inside a step of a coarse grid, a subject's hazard is
taken to be the marginal hazard times a factor.

A *stratum* is a way of leaving follow-up. There is one for each cause, and a last for censoring.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesstack.compute.arrays import Array, running_total, take
from bayesstack.compute.predictors import predictor
from bayesstack.core.curves import in_turn, just_before
from bayesstack.core.numbers import ratio
from bayesstack.core.sample import Features, Survival
from bayesstack.survival.between_steps import CERTAIN, cumulative
from bayesstack.survival.curve_draws import CurveDraws
from bayesstack.survival.drawn import (
    coarse_grid,
    over_draws,
    padded,
    with_fits,
)
from bayesstack.survival.stacked.stacked_curves import StackedCurves

# Predictive times beyond the last follow-up are spread over this share of follow-up after it.
_AFTERWARDS = 0.05
# Other predictive times move earlier by up to this share of follow-up, which breaks their ties.
_JITTER = 1e-9


class OwnLikelihood(Protocol):
    """A stand-in for the outcome, which a loaded file may hold in place of follow-up times."""

    def log_likelihood(
        self, curves: StackedCurves, features: Features, censoring: bool
    ) -> np.ndarray: ...


@dataclass(frozen=True)
class TrainingData:
    """The training subjects that a Bayesian fit keeps.

    Attributes:
        features: The subjects' encoded features.
        outcome: The outcome as it was fitted, so with time reversed for a retrospective fit.
        weight: The subjects' weights.
        labels: The labels of the subjects' rows.
        cluster: Each subject's cluster number, if some subjects are not independent.
    """

    features: Features
    outcome: Survival | OwnLikelihood
    weight: np.ndarray
    labels: pd.Index
    cluster: np.ndarray | None


def _step_hazards(curves: Array) -> Array:
    """Return each stratum's cumulative hazard within each step, as stratum x subject x step.

    ``curves`` holds a single curve, or survival and then one minus each cause's incidence.
    """
    before = just_before(curves)
    if len(curves) == 1:
        return -jnp.log(ratio(curves, before).clip(np.exp(-CERTAIN), 1))
    return cumulative(in_turn(ratio(before[1:] - curves[1:], before[0])))


class _Exposure(NamedTuple):
    """The share of each step's marginal cumulative hazard that a subject outlived, or failed in.

    Both arrays are stratum x subject x step.
    """

    outlived: Array
    failed: Array


def _exposure(
    curves: StackedCurves, outcome: Survival, grid: np.ndarray, wanted: slice
) -> _Exposure:
    """Return these subjects' exposure to the wanted strata's hazards, in each step of a grid."""
    table = take(curves.tables, 0)
    jumps = cumulative(table.hazards)[wanted]
    totals = running_total(jumps)
    edges = np.append(0, table.passed(grid))
    strata = np.arange(len(table.exits))[wanted, None]
    left_by = np.argmax(outcome.strata, 0)
    before = np.searchsorted(table.times, outcome.time)
    entered = 0 * before if outcome.entry is None else table.passed(outcome.entry)

    def share(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        ends = (np.broadcast_to(a, (len(jumps), len(outcome)))[..., None] for a in (first, last))
        rows = np.arange(len(jumps))[:, None, None]
        low, high = (totals[rows, end.clip(edges[:-1], edges[1:])] for end in ends)
        return ratio(high - low, np.diff(totals[:, edges])[:, None])

    # Someone who left at a time outlived that time's exits in the earlier strata.
    return _Exposure(
        share(entered, before + (left_by > strata)), share(before, before + (left_by == strata))
    )


@predictor
class PointwiseLikelihood:
    """Turns curves into some subjects' log-likelihoods."""

    exposure: _Exposure

    def __call__(self, curves: Array, draw: Array) -> Array:
        """Return each subject's log-likelihood under one draw's curves."""
        hazards = _step_hazards(curves.reshape(-1, *curves.shape[-2:]))
        hazard_at_exit = (self.exposure.failed * hazards).sum((0, 2))
        failed = self.exposure.failed.any((0, 2))
        chance = jnp.where(failed, -jnp.expm1(-hazard_at_exit), 1).clip(np.exp(-CERTAIN))
        return jnp.log(chance) - (self.exposure.outlived * hazards).sum((0, 2))


def log_likelihood(curves: StackedCurves, training: TrainingData, censoring: bool) -> np.ndarray:
    """Return the log-likelihood of the events' hazards, or of censoring's, as draw x subject.

    With clusters it is summed within each, and is draw x cluster.
    """
    outcome, weight = training.outcome, training.weight
    if not isinstance(outcome, Survival):
        return outcome.log_likelihood(curves, training.features, censoring)
    grid = padded(coarse_grid(curves, censoring))
    strata = np.s_[-1:] if censoring else np.s_[:-1]
    causes = len(outcome.causes)
    kind = int(censoring) if censoring or causes == 1 else np.append(0, np.arange(-causes, 0))
    # The random wave that ``bayes.detail`` adds to predictions had no part in the fit, and so has
    # none in leaving a subject out of it.
    fitted = with_fits(curves, lambda fit: replace(fit, detail=None))
    chunks = over_draws(
        fitted,
        grid,
        training.features,
        kind,
        lambda rows: PointwiseLikelihood(_exposure(curves, outcome[rows], grid, strata)),
    )
    values = np.concatenate([values for _, values in chunks], axis=1)
    if training.cluster is None:
        return values * weight
    # Clustered rows' weights were scaled down by a factor that depends on the features.
    by_row = pd.DataFrame((values * weight / weight.mean()).T)
    return by_row.groupby(training.cluster).sum().to_numpy().T


def new_times(
    curves: StackedCurves, training: TrainingData, censoring: bool, rng: np.random.Generator
) -> np.ndarray:
    """Draw a time for each subject, after its entry, under each draw. The axes are draw x subject.

    The time is that of an event of any cause, or of censoring.

    ArviZ takes the times as distinct and drops those far beyond follow-up. So each is moved a
    little earlier, and those that are later than the last follow-up are put just after it.
    """
    assert isinstance(training.outcome, Survival)
    times, entry = curves.tables.times[0], training.outcome.entry
    times = times[np.isfinite(times)]
    # The order of competing causes has no bearing on the time of the first.
    draws = CurveDraws(curves, times, has_competing_causes=False, reflected_grid=None)
    outlived = np.full(len(training.features), -np.inf) if entry is None else entry
    chances, spread = rng.uniform(size=(2, draws.count, len(outlived)))
    new = draws.times_of_fall(training.features, int(censoring), outlived, chances)
    spread *= abs(times).max() or 1.0
    return np.where(new < np.inf, new - _JITTER * spread, times[-1] + _AFTERWARDS * spread)
