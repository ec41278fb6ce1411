"""Each subject's log-likelihood, given the log odds at the knots."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from scipy import special

from bayesstack.compute.arrays import Array, take
from bayesstack.core.pooled import Knots, Rows, Spans, stacked_counts


class PooledData(NamedTuple):
    """Pooled outcomes, whether they are those of a CDF, and their likelihood's power."""

    spans: Spans
    cumulative: Array
    power: Array


class RealData(NamedTuple):
    """A real outcome, and its weights."""

    target: Array
    weight: Array


def pooled_data(spans: Spans, knots: Knots, rows: np.ndarray) -> PooledData:
    """Choose each regression's likelihood.

    Rows with no likelihood are tempered by the sandwich: the information in them over the
    variance of the subjects' scores.
    """
    power = np.ones(len(rows))
    for fit in np.flatnonzero(rows == Rows.DEPENDENT):
        own, risk = take(spans, fit), special.expit(knots.offset[fit])
        successes, failures = stacked_counts(own, knots.exposure[fit])
        score = (1 - risk) @ successes - risk @ failures
        variance = (score**2 / np.where(own.weight > 0, own.weight, 1)).sum()
        information = (risk * (1 - risk)) @ (successes + failures).sum(1)
        power[fit] = min(information / max(variance, 1e-12), 1)
    return PooledData(spans, rows == Rows.CUMULATIVE, power)


def monotone_steps(deviation: Array, knots: Knots) -> Array:
    """The rises in log odds between knots, kept positive. A constant deviation changes none."""
    real = (knots.exposure[1:] > 0)[:, None]
    marginal = jnp.where(real, jnp.diff(knots.offset)[:, None], 1)
    rise = 0.99 * marginal + jnp.diff(deviation, axis=0)
    root = jnp.sqrt(rise**2 + 0.04 * marginal**2)
    # This is (rise + root) / 2, in a form that does not cancel when the rise is negative.
    return real * (jnp.maximum(rise, 0) + 0.02 * marginal**2 / (root + abs(rise)))


def _over_knots(values: Array) -> Array:
    """A sum. As a product it is vectorised, with what feeds it, and several times quicker."""
    return jnp.ones(len(values), values.dtype) @ values


class _Rows:
    """Rows that multiply to a likelihood."""

    def __init__(self, spans: Spans, knots: Knots) -> None:
        self.successes, failures = stacked_counts(spans, knots.exposure)
        self.trials, self.offset = self.successes + failures, knots.offset[:, None]

    def value(self, deviation: Array) -> Array:
        logit = self.offset + deviation
        return _over_knots(self.successes * logit - self.trials * jax.nn.softplus(logit))

    def slope(self, deviation: Array) -> Array:
        return self.successes - self.trials / (1 + jnp.exp(-self.offset - deviation))


class _Interval:
    """The probability F(t[j]) - F(t[j-1]) of the interval that holds the subject's time."""

    def __init__(self, spans: Spans, knots: Knots) -> None:
        self.spans, self.knots = spans, knots
        step = jnp.arange(1, len(knots.offset), dtype=spans.weight.dtype)[:, None]
        self.below, self.own = (
            marked.astype(step.dtype)
            for marked in (step <= spans.success_start, step == spans.success_start)
        )

    def _ends(self, deviation: Array) -> tuple[Array, Array]:
        """The log odds at the interval's upper end, and their rise over it."""
        steps = monotone_steps(deviation, self.knots)
        upper = self.knots.offset[0] + deviation[0] + _over_knots(self.below * steps)
        return upper, _over_knots(self.own * steps)

    def _of_ends(self, upper: Array, width: Array) -> Array:
        interval = self.spans.success_start
        has_lower, has_upper = interval > 0, interval < self.spans.success_stop
        return self.spans.weight * (
            has_upper * jax.nn.log_sigmoid(upper)
            + has_lower * jax.nn.log_sigmoid(width - upper)
            + jnp.log(-jnp.expm1(-jnp.where(has_lower & has_upper, width, 50)))
        )

    def value(self, deviation: Array) -> Array:
        return self._of_ends(*self._ends(deviation))

    def slope(self, deviation: Array) -> Array:
        """By hand, since XLA fuses the automatic gradient into a loop that is ten times slower."""
        ends = self._ends(deviation)
        of_upper, of_width = jax.grad(lambda ends: self._of_ends(*ends).sum())(ends)
        marginal = jnp.diff(self.knots.offset)[:, None]
        rise = 0.99 * marginal + jnp.diff(deviation, axis=0)
        steepness = (1 + rise * lax.rsqrt(rise**2 + 0.04 * marginal**2 + 1e-30)) / 2
        real = (self.knots.exposure[1:] > 0)[:, None]
        of_changes = real * steepness * (self.below * of_upper + self.own * of_width)
        padded = jnp.vstack([of_upper, of_changes, 0 * of_upper])
        return -jnp.diff(lax.optimization_barrier(padded), axis=0)


def pooled_log_likelihood(deviation: Array, data: PooledData, knots: Knots) -> Array:
    """One regression's log-likelihood for each subject."""
    kinds = _Interval(data.spans, knots), _Rows(data.spans, knots)
    return data.power * lax.cond(data.cumulative, *(kind.value for kind in kinds), deviation)


def subject_log_likelihood(draw: Array, predict: Partial, data: PooledData, knots: Knots) -> Array:
    """One draw's log-likelihood for each subject, summed over the regressions."""

    def one(item: tuple[Array, PooledData, Knots]) -> Array:
        fit, data, knots = item
        return pooled_log_likelihood(predict(draw, fit), data, knots)

    return lax.map(one, (jnp.arange(len(data.power)), data, knots)).sum(0)


@jax.custom_jvp
def _with_slope(value: Array, at: Array, slope: Array) -> Array:
    return value


def _change(change: Array, value: Array, _: Array, __: Array, slope: Array) -> Array:
    return (slope * change).sum().astype(value.dtype)


_with_slope.defjvps(None, _change, None)


def total_log_likelihood(data: PooledData, knots: Knots) -> Callable[[Array, Array | bool], Array]:
    """The sum of ``pooled_log_likelihood``, for a sampler, which mostly needs only its gradient.

    The function takes the deviation, and whether the value is wanted too.
    """
    spans = data.spans._replace(weight=data.power * data.spans.weight)
    rows, interval = _Rows(spans, knots), _Interval(spans, knots)

    def total(deviation: Array, wanted: Array | bool) -> Array:
        fixed = lax.stop_gradient(deviation)
        slope = lax.cond(data.cumulative, interval.slope, rows.slope, fixed)
        branches = (lambda d: jnp.zeros_like(d[0]), rows.value, interval.value)
        value = lax.switch(wanted * (1 + data.cumulative), branches, fixed)
        return _with_slope(value.sum(dtype=float), deviation, slope)

    return total


def real_log_likelihood(mean: Array, data: RealData, noise: Array) -> Array:
    """A normal log-likelihood for each subject."""
    return data.weight * jax.scipy.stats.norm.logpdf(data.target, mean[0], noise)


def information(data: PooledData | RealData, knots: Knots) -> Array:
    """Roughly, the Fisher information about the coefficient of a standardised column."""
    if isinstance(data, RealData):
        return 2 * data.weight.sum()
    risk = jax.nn.sigmoid(knots.offset)
    in_rows = (risk * (1 - risk)) @ _Rows(data.spans, knots).trials.sum(1)
    return data.power * jnp.where(data.cumulative, data.spans.weight.sum() / 3, in_rows)
