"""Arithmetic for NumPy's arrays and JAX's: safe quotients, weighted summaries and chi-squared."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from bayesstack.compute.arrays import Array, Tree, namespace

_HALVINGS = 60


def by_precision(like: Array, double: float, single: float) -> float:
    """One of two tolerances, as an array is float32 or not."""
    return single if like.dtype == np.float32 else double


def tiny(like: Array) -> float:
    """What keeps a denominator from being zero, and changes nothing else."""
    return by_precision(like, 1e-300, 1e-30)


def ratio(numerator: Any, denominator: Any) -> Any:
    """A quotient that is 0, with a finite gradient, where the denominator is not positive."""
    xp, positive = namespace(numerator, denominator), denominator > 0
    return xp.where(positive, numerator / xp.where(positive, denominator, 1), 0)


def special(*like: Tree) -> Any:
    """SciPy's special functions or JAX's, to suit some arrays."""
    return jax.scipy.special if namespace(like) is jnp else scipy.special


def chi_squared_tail(df: Any, value: Any) -> Array:
    """The chance that a chi-squared variable exceeds a value."""
    return special(df, value).gammaincc(df / 2, value / 2)


def chi_squared_critical(df: Any, chance: Any) -> Array:
    """The value that it exceeds with a given chance. JAX has no such function, so it bisects."""
    if namespace(df, chance) is np:
        return scipy.special.chdtri(df, chance)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        too_low = chi_squared_tail(df, middle**2) > chance
        return jnp.where(too_low, middle, ends[0]), jnp.where(too_low, ends[1], middle)

    # Laurent and Massart's bound on its root.
    highest = (jnp.sqrt(df) + jnp.sqrt(-2 * jnp.log(chance))).astype(float)
    return jax.lax.fori_loop(0, _HALVINGS, halve, (0 * highest, highest))[0] ** 2


def standardisation(values: Array, weight: Array) -> tuple[Array, Array]:
    """Weighted means and standard deviations of columns. A constant one's scale is infinite."""
    xp, share = namespace(values, weight), weight / weight.sum()
    centre = share @ values
    scale = xp.sqrt(share @ (values - centre) ** 2)
    return centre, xp.where(scale > by_precision(scale, 1e-12, 1e-5) * abs(centre), scale, np.inf)


def extremes(values: Array, weight: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value among the subjects with any weight."""
    xp, used = namespace(values, weight), weight.reshape(-1, *[1] * (values.ndim - 1)) > 0
    return xp.where(used, values, np.inf).min(0), xp.where(used, values, -np.inf).max(0)


def has_two_values(values: Array, weight: Array) -> Array:
    """Whether each column takes at most two values among those subjects."""
    low, high = extremes(values, weight)
    return (((values == low) | (values == high)).T | (weight == 0)).all(-1)


def in_order(column: Array, weight: Array) -> tuple[Array, Array]:
    """A column sorted, with its shares of the weight. Subjects with none add no distinct value."""
    xp = namespace(column, weight)
    column = xp.where(weight > 0, column, extremes(column, weight)[1])
    order = xp.argsort(column)
    return column[order], xp.asarray(weight)[order] / weight.sum()


def weighted_quantiles(values: Array, weight: Array, levels: Array) -> Array:
    """The first of the sorted ``values`` at which the weights reach each level."""
    xp = namespace(values, weight)
    total = xp.cumsum(weight)
    # The slack keeps a level that is reached exactly from depending on rounding.
    wanted = xp.maximum(levels - by_precision(total, 1e-10, 1e-6), tiny(total)) * total[-1]
    return xp.asarray(values)[xp.minimum(xp.searchsorted(total, wanted), len(values) - 1)]
