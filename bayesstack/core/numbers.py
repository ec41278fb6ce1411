"""Small numerical tools: safe quotients, weighted summaries and the chi-squared distribution.

The kernels and every stage of the estimator use them. Each function takes NumPy's arrays or JAX's,
and computes with the library that its arguments came from.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from bayesstack.compute.arrays import Array, Tree, apart, is_traced, namespace

# Bisection takes this many steps, each of which gains one bit. A float64 has 53.
_HALVINGS = 60


def by_precision(like: Array, double: float, single: float) -> float:
    """Choose a tolerance: ``single`` if the array is float32, and otherwise ``double``."""
    return single if like.dtype == np.float32 else double


def tiny(like: Array) -> float:
    """Return a number that keeps a denominator from being zero, and changes nothing else."""
    return by_precision(like, 1e-300, 1e-30)


def ratio(numerator: Any, denominator: Any) -> Any:
    """Divide, but give 0 with a finite gradient where the denominator is not positive."""
    xp = namespace(numerator, denominator)
    positive = denominator > 0
    return xp.where(positive, numerator / xp.where(positive, denominator, 1), 0)


def inner(few: Array, many: Array) -> Array:
    """Return ``few @ many.T``, where ``few`` has only a row or so for each outcome.

    XLA rearranges the right factor before it multiplies. That takes longer than the product itself,
    unless the right factor is the small one.
    """
    return apart(many @ few.T).T if is_traced(few, many) else few @ many.T


def special(*like: Tree) -> Any:
    """Return JAX's module of special functions if any array is JAX's, and otherwise SciPy's."""
    return jax.scipy.special if namespace(like) is jnp else scipy.special


def log_loss(log_odds: Array, successes: Array, trials: Array) -> Array:
    """Return minus the binomial log likelihood of each entry, less its constant."""
    if namespace(log_odds) is jnp:
        softplus: Array = jax.nn.softplus(log_odds)
    else:  # NumPy's own logaddexp is several times slower.
        softplus = np.log1p(np.exp(-abs(log_odds))) + log_odds.clip(0)
    return trials * softplus - successes * log_odds


def chi_squared_tail(df: Any, value: Any) -> Array:
    """Compute the chance that a chi-squared variable exceeds a value."""
    return special(df, value).gammaincc(df / 2, value / 2)


def chi_squared_critical(df: Any, chance: Any) -> Array:
    """Find the value that a chi-squared variable exceeds with a given chance.

    JAX has no such function, so for its arrays the value is found by bisection.
    """
    if namespace(df, chance) is np:
        return scipy.special.chdtri(df, chance)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        too_low = chi_squared_tail(df, middle**2) > chance
        return jnp.where(too_low, middle, ends[0]), jnp.where(too_low, ends[1], middle)

    # The search is for the critical value's square root, up to Laurent and Massart's bound.
    highest = (jnp.sqrt(df) + jnp.sqrt(-2 * jnp.log(chance))).astype(float)
    return jax.lax.fori_loop(0, _HALVINGS, halve, (0 * highest, highest))[0] ** 2


def standardisation(values: Array, weight: Array) -> tuple[Array, Array]:
    """Return the weighted mean and standard deviation of each column.

    A column that is constant to within rounding gets an infinite scale, so it standardises to zero.
    ``values`` is subject x column. It and ``weight`` may have the same leading axes.
    """
    xp = namespace(values, weight)
    share = (weight / xp.maximum(weight.sum(-1, keepdims=True), tiny(values)))[..., None, :]
    centre = (share @ values)[..., 0, :]
    scale = xp.sqrt(share @ (values - centre[..., None, :]) ** 2)[..., 0, :]
    return centre, xp.where(scale > by_precision(scale, 1e-12, 1e-5) * abs(centre), scale, np.inf)


def extremes(values: Array, weight: Array) -> tuple[Array, Array]:
    """Return each column's least and greatest value among the subjects with positive weight."""
    xp = namespace(values, weight)
    used = weight.reshape(-1, *[1] * (values.ndim - 1)) > 0
    return xp.where(used, values, np.inf).min(0), xp.where(used, values, -np.inf).max(0)


def has_two_values(values: Array, weight: Array) -> Array:
    """Tell whether each column takes at most two values among the subjects with any weight."""
    low, high = extremes(values, weight)
    return (((values == low) | (values == high)).T | (weight == 0)).all(-1)


def in_order(column: Array, weight: Array) -> tuple[Array, Array]:
    """Sort a column, and return it with each subject's share of the total weight.

    Subjects with no weight are given the greatest value, so that they add no distinct one.
    """
    xp = namespace(column, weight)
    column = xp.where(weight > 0, column, extremes(column, weight)[1])
    order = xp.argsort(column)
    return column[order], xp.asarray(weight)[order] / weight.sum()


def weighted_quantiles(values: Array, weight: Array, levels: Array) -> Array:
    """Return the first of the sorted ``values`` at which the weights' share reaches each level."""
    xp = namespace(values, weight)
    cumulative = xp.cumsum(weight)
    # The slack keeps a level that is reached exactly from depending on rounding.
    thresholds = (
        xp.maximum(levels - by_precision(cumulative, 1e-10, 1e-6), tiny(cumulative))
        * cumulative[-1]
    )
    return xp.asarray(values)[xp.minimum(xp.searchsorted(cumulative, thresholds), len(values) - 1)]
