"""Curves at any times, from their values on a grid that does not depend on those times.

Inside a step of the grid, a subject's hazard is taken to be the marginal hazard times a factor.
``coarse`` says when curves are computed on such a grid, and chooses it.
"""

import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, apart, namespace, running_total
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.numbers import ratio
from bayesstack.core.risk_table import RiskTable, share_of
from bayesstack.survival.drawn import padded

CERTAIN = 30.0
"""This finite value replaces the infinite cumulative hazard of a time that nobody at risk outlived.

Survival across such a time is then exp(-30), or about 1e-13.
"""


def cumulative(hazards: Array) -> Array:
    """Return ``-log(1 - hazard)``, which each discrete hazard adds to the cumulative hazard."""
    return -namespace(hazards).log1p(-hazards.clip(0, -np.expm1(-CERTAIN)))


@predictor
class BetweenSteps:
    """Reads curves between the steps of a coarse grid."""

    step: Array
    share_ahead: Array

    def __call__(self, curves: Array, draw: Array | None = None) -> Array:
        """Interpolate curves to subject x time, and append the chance of no exit by the grid's end.

        ``step`` is the step that holds each time, counted from 1, or 0 before the first time.
        ``share_ahead`` is the share of that step's marginal cumulative hazard that comes after the
        time. ``curves`` is the wanted curve as subject x step, or a stack of survival and then that
        curve.
        """
        curves = curves.reshape(-1, *curves.shape[-2:])
        return jnp.concatenate([self.at_times(curves[-1]), curves[0, :, -1:]], axis=1)

    def times_before(self, places: np.ndarray) -> np.ndarray:
        """Count the times that come before each of the places that ``PlaceOfFall`` gives."""
        step, ahead = places[..., 0], places[..., 1]
        count = np.searchsorted(self.step - self.share_ahead, step - ahead)
        # A time at the very end of the step before is earlier too.
        first_in_step = np.searchsorted(self.step, np.arange(int(step.max()) + 1))
        return np.maximum(count, first_in_step[step.astype(int)])

    def at_times(self, curve: Array) -> Array:
        """Turn one kind of curve, as subject x step, into subject x time."""
        tiny = jnp.finfo(curve.dtype).tiny
        logs = apart(
            jnp.log(jnp.maximum(jnp.pad(curve, ((0, 0), (1, 0)), constant_values=1), tiny))
        )
        start, end = logs[:, (self.step - 1).clip(0)], logs[:, self.step]
        values = jnp.exp(jnp.minimum(end + self.share_ahead * (start - end), start))
        return apart(jnp.where(values > 2 * tiny, values, 0))


@predictor
class PlaceOfFall:
    """Finds where on a coarse grid each curve falls to a fraction of an earlier value.

    Attributes:
        origin: For each subject, where the time of that earlier value lies on the grid.
        fractions: The fractions, as draw x subject.
    """

    origin: BetweenSteps
    fractions: Array

    def __call__(self, curves: Array, draw: Array) -> Array:
        """Return subject x 2: the step of the fall, and the share of its hazard that lies ahead."""
        xp = namespace(curves)
        curves = xp.pad(curves, ((0, 0), (1, 0)), constant_values=1)

        def log_at(step: Array) -> Array:
            values = curves[xp.arange(len(curves)), step.clip(0, curves.shape[1] - 1)]
            return xp.log(values.clip(xp.finfo(curves.dtype).tiny))

        step, ahead = self.origin.step, self.origin.share_ahead
        level = xp.log(self.fractions[draw]) + ahead * log_at(step - 1) + (1 - ahead) * log_at(step)
        crossing = (curves > xp.exp(level)[:, None]).sum(1)
        start, end = log_at(crossing - 1), log_at(crossing)
        return xp.column_stack([crossing, ratio(level - end, start - end).clip(0, 1)])


@predictor
class AreaBetweenSteps:
    """Integrates curves over time, as a weighted sum of their values at two points a step."""

    points: BetweenSteps
    widths: Array

    def __call__(self, curves: Array, draw: Array) -> Array:
        """Return subject x 2: the area, and the chance of no exit by the grid's end."""
        values = self.points(curves)
        return jnp.column_stack([values[:, :-1] @ self.widths, values[:, -1]])


def area_between_steps(times: BetweenSteps, widths: np.ndarray, steps: int) -> AreaBetweenSteps:
    """Replace a sum over many times, with these widths, by one over two points in each step.

    Within a step, a curve is a smooth function of the share of the hazard that lies ahead. This is
    Gauss's rule: the two points have the mean, variance and skewness of that share in the step.
    """
    total = np.bincount(times.step, widths, steps + 1)

    def mean_by_step(values: Array) -> np.ndarray:
        return ratio(np.bincount(times.step, widths * values, steps + 1), total)

    mean = mean_by_step(times.share_ahead)
    centred = times.share_ahead - mean[times.step]
    variance = mean_by_step(centred**2)
    middle = ratio(mean_by_step(centred**3), 2 * variance)
    half_gap = np.sqrt(variance + middle**2)
    shares = mean + middle + np.array([[-1], [1]]) * half_gap
    lower_weight = (1 + ratio(middle, half_gap)) / 2
    points = BetweenSteps(np.tile(np.arange(steps + 1), 2), shares.ravel().clip(0, 1))
    return AreaBetweenSteps(points, np.append(total * lower_weight, total * (1 - lower_weight)))


@predictor
class CurvesBetweenSteps:
    """The curves of the event and of censoring at many times, from those on a coarse grid."""

    coarse: Predictor
    by_kind: list[BetweenSteps]

    def __call__(self, fold: Array) -> Array:
        """Return one fold's curves, as kind x subject x time."""
        pairs = zip(self.by_kind, self.coarse(fold), strict=True)
        return jnp.stack([read.at_times(curves) for read, curves in pairs])


def between_steps(
    table: RiskTable, grid: np.ndarray, times: np.ndarray, censoring: bool
) -> tuple[np.ndarray, BetweenSteps]:
    """Return the grid and the summary with which ``over_draws`` gives a curve at these times."""
    hazard = table.hazards[-1] if censoring else table.any_hazard
    # A hazard of 1 cannot be scaled by a subject's factor, so its time gets a step to itself.
    certain = np.flatnonzero(hazard == 1)
    grid = np.union1d(grid, table.times[np.append(certain, (certain - 1).clip(0))])
    ends = np.append(-np.inf, grid)
    marginal = running_total(cumulative(hazard))
    step = np.searchsorted(ends, times)
    at_start, at_time, at_end = (
        marginal[table.passed(t)] for t in (ends[(step - 1).clip(0)], times, ends[step])
    )
    summary = BetweenSteps(step, share_of(at_end - at_time, at_end - at_start))
    return padded(grid[: max(step.max(), 1)]), summary
