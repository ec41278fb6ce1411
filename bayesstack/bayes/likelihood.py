"""The likelihoods of the Bayesian regressions.

``density`` uses their totals in sampling, and ``learners.posterior_fit`` uses each subject's value
for ArviZ. A pooled regression has a binary row for each subject at each knot of a time grid. Its
likelihood depends on how one subject's rows are related (``core.pooled.Rows``):

- Independent rows, such as local stacking's hazards, multiply to a binomial likelihood.
- Cumulative rows, as in global stacking, are 1{time <= knot}. Treating them as independent would
make credible bands far too narrow, so a subject contributes the probability of its interval.
- Other dependent rows have no likelihood. Their binomial one is raised to a power of at most 1.

Throughout, ``deviation`` holds the log-odds offsets, as knot x subject: each subject's log odds
less the marginal log odds, which are in ``knots.offset``.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

from bayesstack.compute.arrays import Array, take
from bayesstack.core.pooled import Knots, Rows, Spans, stacked_counts

# ``monotone_steps`` makes a rise r positive as (r + sqrt(r^2 + c m^2)) / 2, where m is the marginal
# curve's rise and c is this constant. Raising it rounds the corner at r = 0 more.
_SMOOTHING = 0.04
_HALF_SMOOTHING = 0.02
# r starts from this share of m. It is 1 - c / 4, so that a constant offset gives exactly m.
_MARGINAL_SHARE = 0.99
# An interval that is open at one end gets this width in log odds, so log(1 - exp(-width)) vanishes.
_OPEN_WIDTH = 50


class PooledData(NamedTuple):
    """The outcomes of a pooled regression, and the choice of its likelihood.

    Attributes:
        spans: The knots at which each subject has a success or a failure, and its weight.
        cumulative: Whether the rows are those of a distribution function, and so take the interval
            likelihood.
        power: The power to which the likelihood is raised.
    """

    spans: Spans
    cumulative: Array
    power: Array


class RealData(NamedTuple):
    """A real-valued outcome, and each subject's weight."""

    target: Array
    weight: Array


def pooled_data(spans: Spans, knots: Knots, rows: np.ndarray) -> PooledData:
    """Choose each regression's likelihood from its kind of ``Rows``.

    Dependent rows are tempered as in a sandwich estimator. The power is the information in the rows
    over the variance of the subjects' scores, both under the marginal curve, and is at most 1.
    """
    power = np.ones(len(rows))
    for fit in np.flatnonzero(rows == Rows.DEPENDENT):
        fit_spans = take(spans, fit)
        risk = special.expit(knots.offset[fit])
        successes, failures = stacked_counts(fit_spans, knots.exposure[fit])
        score = (1 - risk) @ successes - risk @ failures
        variance = (score**2 / np.where(fit_spans.weight > 0, fit_spans.weight, 1)).sum()
        information = (risk * (1 - risk)) @ (successes + failures).sum(1)
        power[fit] = min(information / max(variance, 1e-12), 1)
    return PooledData(spans, rows == Rows.CUMULATIVE, power)


def monotone_steps(deviation: Array, knots: Knots) -> Array:
    """Return the rises in log odds between knots, kept positive, as step x subject.

    A log-odds offset that is constant in time leaves the marginal curve's rises unchanged. Knots
    that are only padding have no rise.
    """
    is_real_knot = (knots.exposure[1:] > 0)[:, None]
    marginal = jnp.where(is_real_knot, jnp.diff(knots.offset)[:, None], 1)
    rise = _MARGINAL_SHARE * marginal + jnp.diff(deviation, axis=0)
    root = jnp.sqrt(rise**2 + _SMOOTHING * marginal**2)
    # This is (rise + root) / 2, in a form that does not cancel when the rise is negative.
    return is_real_knot * (
        jnp.maximum(rise, 0) + _HALF_SMOOTHING * marginal**2 / (root + abs(rise))
    )


def _over_knots(values: Array) -> Array:
    """Sum over the first axis.

    XLA vectorises a matrix product together with what feeds it, so this is several times quicker
    than ``sum``.
    """
    return jnp.ones(len(values), values.dtype) @ values


class _Rows:
    """The binomial likelihood of rows that are treated as independent."""

    def __init__(self, spans: Spans, knots: Knots) -> None:
        self.successes, failures = stacked_counts(spans, knots.exposure)
        self.trials = self.successes + failures
        self.offset = knots.offset[:, None]

    def value(self, deviation: Array) -> Array:
        """Return each subject's log-likelihood."""
        logit = self.offset + deviation
        # ``numbers.log_loss`` rounds differently, which would send a seeded chain elsewhere.
        return _over_knots(self.successes * logit - self.trials * jax.nn.softplus(logit))

    def slope(self, deviation: Array) -> Array:
        """Return the log-likelihood's gradient in the log-odds offsets."""
        return self.successes - self.trials / (1 + jnp.exp(-self.offset - deviation))


class _Interval:
    """The likelihood F(t[j]) - F(t[j-1]) of the interval that holds each subject's time."""

    def __init__(self, spans: Spans, knots: Knots) -> None:
        self.spans, self.knots = spans, knots
        step = jnp.arange(1, len(knots.offset), dtype=spans.weight.dtype)[:, None]
        # Both masks are step x subject. ``below`` marks the steps up to the upper end of the
        # subject's interval, and ``own`` marks the step across that interval.
        self.below, self.own = (
            marked.astype(step.dtype)
            for marked in (step <= spans.success_start, step == spans.success_start)
        )

    def _ends(self, deviation: Array) -> tuple[Array, Array]:
        """Return the log odds at the interval's upper end, and their rise over the interval."""
        steps = monotone_steps(deviation, self.knots)
        upper = self.knots.offset[0] + deviation[0] + _over_knots(self.below * steps)
        return upper, _over_knots(self.own * steps)

    def _of_ends(self, upper: Array, width: Array) -> Array:
        """Return the weighted log probability of each subject's interval.

        It uses expit(u) - expit(u - w) = expit(u) expit(w - u) (1 - exp(-w)). The first interval
        has no lower end, and the last has no upper end.
        """
        interval = self.spans.success_start
        has_lower, has_upper = interval > 0, interval < self.spans.success_stop
        return self.spans.weight * (
            has_upper * jax.nn.log_sigmoid(upper)
            + has_lower * jax.nn.log_sigmoid(width - upper)
            + jnp.log(-jnp.expm1(-jnp.where(has_lower & has_upper, width, _OPEN_WIDTH)))
        )

    def value(self, deviation: Array) -> Array:
        """Return each subject's log-likelihood."""
        return self._of_ends(*self._ends(deviation))

    def slope(self, deviation: Array) -> Array:
        """Return the log-likelihood's gradient in the log-odds offsets.

        The chain rule through ``monotone_steps`` is written out, since XLA fuses the automatic
        gradient into a loop that is ten times slower.
        """
        ends = self._ends(deviation)
        upper_gradient, width_gradient = jax.grad(lambda ends: self._of_ends(*ends).sum())(ends)
        marginal = jnp.diff(self.knots.offset)[:, None]
        rise = _MARGINAL_SHARE * marginal + jnp.diff(deviation, axis=0)
        steepness = (1 + rise * lax.rsqrt(rise**2 + _SMOOTHING * marginal**2 + 1e-30)) / 2
        is_real_knot = (self.knots.exposure[1:] > 0)[:, None]
        rise_gradient = (
            is_real_knot * steepness * (self.below * upper_gradient + self.own * width_gradient)
        )
        padded = jnp.vstack([upper_gradient, rise_gradient, 0 * upper_gradient])
        return -jnp.diff(lax.optimization_barrier(padded), axis=0)


def pooled_log_likelihood(deviation: Array, data: PooledData, knots: Knots) -> Array:
    """Return each subject's log-likelihood in one regression."""
    kinds = _Interval(data.spans, knots), _Rows(data.spans, knots)
    return data.power * lax.cond(data.cumulative, *(kind.value for kind in kinds), deviation)


@jax.custom_jvp
def _with_slope(value: Array, point: Array, slope: Array) -> Array:
    """Return ``value``, and have JAX take ``slope`` as its gradient with respect to ``point``."""
    return value


def _change(change: Array, value: Array, _: Array, __: Array, slope: Array) -> Array:
    """Return the derivative of ``_with_slope`` along a change in its point."""
    return (slope * change).sum().astype(value.dtype)


_with_slope.defjvps(None, _change, None)


def total_log_likelihood(data: PooledData, knots: Knots) -> Callable[[Array, Array | bool], Array]:
    """Return a function for the sum of ``pooled_log_likelihood`` over subjects.

    The function takes the log-odds offsets, and whether the value is wanted. A sampler mostly needs
    only the gradient, so an unwanted value is left at zero. The gradient is right in either case.
    """
    spans = data.spans._replace(weight=data.power * data.spans.weight)
    rows, interval = _Rows(spans, knots), _Interval(spans, knots)

    def total(deviation: Array, wanted: Array | bool) -> Array:
        fixed = lax.stop_gradient(deviation)
        slope = lax.cond(data.cumulative, interval.slope, rows.slope, fixed)
        # The branches are for no value, the binomial likelihood and the interval likelihood.
        branches = (lambda d: jnp.zeros_like(d[0]), rows.value, interval.value)
        value = lax.switch(wanted * (1 + data.cumulative), branches, fixed)
        return _with_slope(value.sum(dtype=float), deviation, slope)

    return total


def real_log_likelihood(mean: Array, data: RealData, noise: Array) -> Array:
    """Return each subject's weighted normal log-likelihood, with standard deviation ``noise``."""
    return data.weight * jax.scipy.stats.norm.logpdf(data.target, mean[0], noise)


def information(data: PooledData | RealData, knots: Knots) -> Array:
    """Approximate the Fisher information about the coefficient of a standardised column."""
    if isinstance(data, RealData):
        # This takes the residual variance to be a half.
        return 2 * data.weight.sum()
    risk = jax.nn.sigmoid(knots.offset)
    row_information = (risk * (1 - risk)) @ _Rows(data.spans, knots).trials.sum(1)
    # An observation of a logistic variable has information 1 / 3 about its location.
    return data.power * jnp.where(data.cumulative, data.spans.weight.sum() / 3, row_information)
