"""The training subjects under each draw: their log-likelihoods, and new times for them.

Both come from the curves, and so mean the same for either kind of stacking and for any bins. Inside
a step of a coarse grid, a subject's hazard is the marginal one times a factor.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, running_total, take
from bayesstack.core.curves import in_turn, just_before
from bayesstack.core.numbers import ratio
from bayesstack.core.pooled import Spans
from bayesstack.core.sample import Features, Survival
from bayesstack.survival.between_steps import CERTAIN, cumulative
from bayesstack.survival.drawn import (
    after_steps,
    coarse_grid,
    fit_of,
    over_draws,
    padded,
    with_fits,
)
from bayesstack.survival.stacked.stacked_curves import StackedCurves

_AFTERWARDS = 0.05  # the share of follow-up over which times beyond its end are spread


@dataclass(frozen=True)
class TrainingData:
    """The subjects of a Bayesian fit.

    Attributes:
        features: Their encoded features.
        outcome: As it was fitted. Files before format version 4 have only the regressions' rows.
        weight: Their weights.
        labels: Their labels.
        cluster: A number for each, if some are not independent.
    """

    features: Features
    outcome: Survival | Spans
    weight: np.ndarray
    labels: pd.Index
    cluster: np.ndarray | None


def _step_hazards(curves: Array) -> Array:
    """Each stratum's cumulative hazard in each step, from one curve or survival and incidences."""
    before = just_before(curves)
    if len(curves) == 1:
        return -jnp.log(ratio(curves, before).clip(np.exp(-CERTAIN), 1))
    return cumulative(in_turn(ratio(before[1:] - curves[1:], before[0])))


class _Exposure(NamedTuple):
    """Each as stratum x subject x step, in shares of the step's marginal cumulative hazard."""

    outlived: Array
    failed: Array


def _exposure(curves: StackedCurves, outcome: Survival, grid: np.ndarray, own: slice) -> _Exposure:
    table = take(curves.tables, 0)
    jumps = cumulative(table.hazards)[own]
    totals, edges = running_total(jumps), np.append(0, table.passed(grid))
    strata = np.arange(len(table.exits))[own, None]
    left_by, before = np.argmax(outcome.strata, 0), np.searchsorted(table.times, outcome.time)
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


def _pointwise(exposure: _Exposure, curves: Array) -> Array:
    hazards = _step_hazards(curves.reshape(-1, *curves.shape[-2:]))
    own, failed = (exposure.failed * hazards).sum((0, 2)), exposure.failed.any((0, 2))
    chance = jnp.where(failed, -jnp.expm1(-own), 1).clip(np.exp(-CERTAIN))
    return jnp.log(chance) - (exposure.outlived * hazards).sum((0, 2))


def log_likelihood(curves: StackedCurves, training: TrainingData, censoring: bool) -> np.ndarray:
    """Draw x subject, or draw x cluster: that of the events' hazards, or of censoring's."""
    outcome, weight = training.outcome, training.weight
    if isinstance(outcome, Spans):
        names = np.array([name.startswith("censoring") == censoring for name in curves.names])
        return fit_of(curves).log_likelihood(training.features, outcome, names)
    grid = padded(coarse_grid(curves, censoring))
    own, causes = np.s_[-1:] if censoring else np.s_[:-1], len(outcome.causes)
    kind = int(censoring) if censoring or causes == 1 else np.append(0, np.arange(-causes, 0))
    # The detail had no part in the fit, and so has none in leaving a subject out of it.
    fitted = with_fits(curves, lambda fit: replace(fit, detail=None))
    chunks = over_draws(
        fitted,
        grid,
        training.features,
        kind,
        lambda rows: Partial(_pointwise, _exposure(curves, outcome[rows], grid, own)),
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
    """Draw x subject: a time of an event of any cause, or of censoring, after the subject's entry.

    ArviZ takes the times as distinct and drops those far beyond follow-up. So each is moved a
    little earlier, and those that are later than the last follow-up are put just after it.
    """
    assert isinstance(training.outcome, Survival)
    table, entry = take(curves.tables, 0), training.outcome.entry
    grid, times = padded(coarse_grid(curves, censoring)), table.times[np.isfinite(table.times)]
    total = running_total(cumulative(table.hazards[-1] if censoring else table.any_hazard))
    edges, span = total[np.append(0, table.passed(grid))], abs(times).max() or 1.0
    summary, parts = after_steps(np.arange(len(grid) + 1)), []
    for rows, drawn in over_draws(
        curves, grid, training.features, int(censoring), lambda _: summary
    ):
        own = -np.log(drawn.clip(1e-300))
        level = rng.exponential(size=own.shape[:2])
        if entry is not None:
            level += _between(total[table.passed(entry[rows])], edges, own)
        position = np.searchsorted(total, _between(level, own, edges)).clip(1, len(times))
        earlier = times[position - 1] - 1e-9 * span * rng.uniform(size=level.shape)
        later = times[-1] + _AFTERWARDS * span * rng.uniform(size=level.shape)
        parts.append(np.where(level > own[..., -1], later, earlier))
    return np.concatenate(parts, axis=1)


def _between(x: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Linear interpolation along the last axis, for many curves at once."""
    known, values, x = np.broadcast_arrays(known, values, x[..., None])
    upper = (known < x).sum(-1, keepdims=True).clip(1, known.shape[-1] - 1)
    (x0, x1), (y0, y1) = (
        [np.take_along_axis(a, at, -1)[..., 0] for at in (upper - 1, upper)]
        for a in (known, values)
    )
    return y0 + (y1 - y0) * ratio(x[..., 0] - x0, x1 - x0).clip(0, 1)
