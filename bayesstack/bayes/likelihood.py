"""Each subject's log-likelihood, given the log odds at the knots."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from scipy import special

from bayesstack.core.arrays import Array, take
from bayesstack.core.pooled import Knots, Rows, Spans, stacked_counts


class PooledData(NamedTuple):
    """Pooled outcomes, which of ``_LIKELIHOODS`` they have, and the power it is raised to."""

    spans: Spans
    likelihood: Array
    power: Array


class RealData(NamedTuple):
    """A real outcome, and its weights."""

    target: Array
    weight: Array


def _binary(deviation: Array, spans: Spans, knots: Knots) -> Array:
    logit = knots.offset[0] + deviation[0]
    return spans.weight * (spans.success_stop * logit - jax.nn.softplus(logit))


def _rows(deviation: Array, spans: Spans, knots: Knots) -> Array:
    successes, failures = stacked_counts(spans, knots.exposure)
    logit = knots.offset[:, None] + deviation
    return (successes * logit - (successes + failures) * jax.nn.softplus(logit)).sum(0)


def monotone_steps(deviation: Array, knots: Knots) -> Array:
    """The rises in log odds between knots, kept positive. A constant deviation changes none."""
    real = (knots.exposure[1:] > 0)[:, None]
    marginal = jnp.where(real, jnp.diff(knots.offset)[:, None], 1)
    rise = 0.99 * marginal + jnp.diff(deviation, axis=0)
    return jnp.where(real, (rise + jnp.sqrt(rise**2 + 0.04 * marginal**2)) / 2, 0)


def _interval(deviation: Array, spans: Spans, knots: Knots) -> Array:
    """The probability F(t[j]) - F(t[j-1]) of the interval that holds the subject's time."""
    steps = monotone_steps(deviation, knots)
    step, interval = jnp.arange(1, len(knots.offset))[:, None], spans.success_start
    upper = knots.offset[0] + deviation[0] + jnp.where(step <= interval, steps, 0).sum(0)
    width = jnp.where(step == interval, steps, 0).sum(0)
    has_lower, has_upper = interval > 0, interval < spans.success_stop
    value = (
        has_upper * jax.nn.log_sigmoid(upper)
        + has_lower * jax.nn.log_sigmoid(width - upper)
        + jnp.log(-jnp.expm1(-jnp.where(has_lower & has_upper, width, 50)))
    )
    return spans.weight * value


_LIKELIHOODS = (_binary, _rows, _interval)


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
    whole = (spans.success_start == 0) & (spans.success_stop + spans.failure_stop == 1)
    binary = whole.all(1) & (knots.exposure.sum(1) == 1) & (spans.failure_start == 0).all(1)
    likelihood = np.where(rows == Rows.CUMULATIVE, 2, np.where(binary, 0, 1))
    return PooledData(spans, likelihood, power)


def pooled_log_likelihood(deviation: Array, data: PooledData, knots: Knots) -> Array:
    """One regression's log-likelihood for each subject."""
    return data.power * lax.switch(data.likelihood, _LIKELIHOODS, deviation, data.spans, knots)


def real_log_likelihood(mean: Array, data: RealData, noise: Array) -> Array:
    """A normal log-likelihood for each subject."""
    return data.weight * jax.scipy.stats.norm.logpdf(data.target, mean[0], noise)


def subject_log_likelihood(draw: Array, predict: Partial, data: PooledData, knots: Knots) -> Array:
    """One draw's log-likelihood for each subject, summed over the regressions."""

    def one(item: Any) -> Array:
        fit, data, knots = item
        return pooled_log_likelihood(predict(draw, fit), data, knots)

    return lax.map(one, (jnp.arange(len(data.power)), data, knots)).sum(0)
