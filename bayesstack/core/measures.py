"""Measures of predictiveness, as functions of observation weights.

Each takes weights that sum to one, a prediction and what was observed, and returns a numerator and
a denominator. Higher is better. Their gradients in the weights are the influence values, so no
measure has variance code of its own.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesstack.compute.arrays import Array
from bayesstack.core.curves import just_before

type Vector = Float[Array, " subject"]
type Fraction = tuple[Array, Array]
type MeasureFunction = Callable[[Array, Array, Array], Array | Fraction]


def _ranked_pairs(prediction: Vector, cases: Array, controls: Array) -> Fraction:
    """The mass of case-control pairs that are in order, ties counting half; and of all pairs."""
    rank = jnp.searchsorted(jnp.sort(prediction, stable=False), prediction)
    tied = jnp.zeros_like(controls).at[rank].add(controls)
    below = jnp.cumsum(tied, axis=0) - tied / 2
    return (cases * below[rank]).sum(), (cases.sum(0) * controls.sum(0)).sum()


def auc(weights: Vector, prediction: Vector, observed: Vector) -> Fraction:
    """The chance that a case has a higher prediction than a control.

    ``observed`` is a binary outcome, or one minus the debiased curve at a landmark.
    """
    return _ranked_pairs(prediction, weights * observed, weights * (1 - observed))


def brier(weights: Vector, prediction: Vector, observed: Vector) -> Array:
    """The Brier score, negated. Linear in ``observed``, so a debiased stand-in may replace it."""
    return -weights @ (prediction**2 + observed * (1 - 2 * prediction))


def scaled_brier(weights: Vector, prediction: Vector, observed: Vector) -> Fraction:
    """The share of a binary outcome's variance that is explained."""
    mean = weights @ observed
    variance = mean * (1 - mean)
    return variance + brier(weights, prediction, observed), variance


def accuracy(weights: Vector, prediction: Vector, observed: Vector) -> Array:
    """The share classified correctly, calling a case when the risk is above one half."""
    return weights @ jnp.where(prediction > 0.5, observed, 1 - observed)


def survival_time_mse(
    weights: Vector, prediction: Vector, observed: Float[Array, "subject 2"]
) -> Array:
    """The squared error of the restricted time, negated, from that time and its square."""
    return -weights @ (prediction**2 - 2 * prediction * observed[:, 0] + observed[:, 1])


def c_index(
    weights: Vector, prediction: Vector, observed: Float[Array, "subject time"]
) -> Fraction:
    """Concordance up to the last time of the debiased curves in ``observed``."""
    before = just_before(observed)
    return _ranked_pairs(
        prediction, weights[:, None] * (before - observed), weights[:, None] * before
    )


def mse(weights: Vector, prediction: Vector, observed: Vector) -> Array:
    """The mean squared error of an uncensored outcome, negated."""
    return -weights @ (observed - prediction) ** 2


def r_squared(weights: Vector, prediction: Vector, observed: Vector) -> Fraction:
    """The share of an uncensored outcome's variance that is explained."""
    variance = weights @ (observed - weights @ observed) ** 2
    return variance + mse(weights, prediction, observed), variance


def deviance(weights: Vector, prediction: Vector, observed: Vector) -> Fraction:
    """One minus the cross-entropy of a binary outcome over that of its mean."""

    def entropy(risk: Array) -> Array:
        risk = jnp.clip(risk, 1e-6, 1 - 1e-6)
        return -weights @ (observed * jnp.log(risk) + (1 - observed) * jnp.log1p(-risk))

    null = entropy(weights @ observed)
    return null - entropy(prediction), null


def predictiveness(
    measure: MeasureFunction,
    weights: Float[Array, "fold subject"],
    prediction: Float[Array, "fold subject"],
    observed: Float[Array, "fold subject *detail"],
) -> Float[Array, ""]:
    """The mean of the folds' numerators over the mean of their denominators.

    Weights may have any scale. Zero weights pad a fold, and a fold with only zeros is left out.
    """
    total = weights.sum(1, keepdims=True)
    used = total > 0
    normalised = jnp.where(used, weights / jnp.where(used, total, 1), 1 / weights.shape[1])
    value = jax.vmap(measure)(normalised, prediction, observed)
    numerator, denominator = value if isinstance(value, tuple) else (value, 1.0)
    return (used[:, 0] * numerator).sum() / (used[:, 0] * denominator).sum()


def influence(
    measure: MeasureFunction,
    weights: Float[Array, "fold subject"],
    prediction: Float[Array, "fold subject"],
    observed: Float[Array, "fold subject *detail"],
) -> tuple[Float[Array, ""], Float[Array, "fold subject"]]:
    """Predictiveness V, and each subject's influence ``w dV/dw``. Their squares sum to var(V).

    >>> y = jnp.array([[0.0, 1.0, 1.0, 0.0]])
    >>> value, _ = influence(auc, jnp.ones((1, 4)), jnp.array([[0.1, 0.9, 0.4, 0.4]]), y)
    >>> float(value)
    0.875
    """
    value, gradient = jax.value_and_grad(predictiveness, 1)(measure, weights, prediction, observed)
    return value, weights * gradient
