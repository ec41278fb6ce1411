"""From hazards to survival curves, and from survival curves to debiased ones."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import ArrayLike, Float, Shaped

from bayesstack.core.arrays import Array
from bayesstack.core.numbers import ratio


def accumulate(
    combine: Callable[[Array, Array], Array], values: Float[Array, "*batch time"]
) -> Float[Array, "*batch time"]:
    """Running product or minimum along time, from 1. A scan compiles faster than `cumprod`."""

    def step(total: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = jnp.asarray(combine(total, value))
        return total, total

    by_time = jnp.moveaxis(values, -1, 0)
    return jnp.moveaxis(lax.scan(step, jnp.ones_like(by_time[0]), by_time)[1], 0, -1)


def just_before(curve: Float[Array, "*batch time"]) -> Float[Array, "*batch time"]:
    """The left limits of a curve that starts at 1."""
    return jnp.concatenate([jnp.ones_like(curve[..., :1]), curve[..., :-1]], axis=-1)


@jax.jit(static_argnames="form")
def product_integral(
    hazard: Float[ArrayLike, "*batch time"], form: str = "product"
) -> Float[Array, "*batch time"]:
    """Survival from discrete hazards: ``prod(1 - hazard)``, or ``exp(-sum(hazard))``.

    >>> product_integral(jnp.array([0.5, 0.5])).tolist()
    [0.5, 0.25]
    """
    hazard = jnp.asarray(hazard)
    if form not in ("product", "exp"):
        raise ValueError(f"form is {form!r}; use 'product' or 'exp'.")
    return accumulate(jnp.multiply, 1 - hazard if form == "product" else jnp.exp(-hazard))


def chance_at_risk(
    remaining: Float[Array, "2 *batch time"],
    share: Float[Array, "2 *batch"],
    entered: Float[Array, "2 *batch time"] | None = None,
) -> Float[Array, "*batch time"]:
    """P(W < t <= Y | x), from the arguments of ``stacked_hazards``."""
    return (share[..., None] * just_before(remaining) * (1 if entered is None else entered)).sum(0)


@jax.jit
def stacked_hazards(
    remaining: Float[Array, "2 *batch time"],
    share: Float[Array, "2 *batch"],
    entered: Float[Array, "2 *batch time"] | None = None,
    censored_first: Float[ArrayLike, "*#time"] = 0.0,
) -> Float[Array, "2 *batch time"]:
    """Event and censoring hazards by global stacking (Wolock and others, JCGS 2024).

    The leading axis is the stratum: subjects with an event, then censored subjects.

    Args:
        remaining: P(Y > t | stratum, x), non-increasing.
        share: P(stratum | x).
        entered: P(W < t | Y >= t, stratum, x), under left truncation.
        censored_first: The chance that a censoring in a cell of the grid precedes an event in
            it. It is 0 where the cell holds one time, since events come first in a tie.
    """
    leaving = share[..., None] * (just_before(remaining) - remaining)
    at_risk = chance_at_risk(remaining, share, entered)
    event = ratio(leaving[0], at_risk - censored_first * leaving[1])
    censoring = ratio(leaving[1] * (1 - censored_first * event), at_risk * (1 - event))
    # With late entry the two regressions can disagree, and put more events than subjects in a cell.
    return jnp.clip(jnp.stack([jnp.where(leaving[0] > at_risk, 1, event), censoring]), 0, 1)


@jax.jit
def debiased_curves(
    time: Shaped[ArrayLike, " subject"],
    event: Shaped[ArrayLike, " subject"],
    grid: Shaped[ArrayLike, " time"],
    event_survival: Float[ArrayLike, "subject time"],
    censoring_survival: Float[ArrayLike, "subject time"],
    floor: Float[ArrayLike, ""] = 0.01,
) -> Float[Array, "subject time"]:
    """A doubly robust stand-in for ``1{T > t}`` at each time of the grid.

    ``pi[j] = (1 - hazard[j]) pi[j-1] - (N[j] - A[j] hazard[j]) / G[j-1]``, where N marks an
    event in the cell, and A is 1 for those at risk throughout, and 1/2 for those censored inside
    it. Its mean given x is right if either curve is. It may leave [0, 1], and must not be clipped.
    ``floor`` bounds the censoring curve from below.
    """
    time, event, grid = jnp.asarray(time), jnp.asarray(event, bool), jnp.asarray(grid)
    survival, censoring = jnp.asarray(event_survival), jnp.asarray(censoring_survival)

    def step(before: tuple[Array, ...], now: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
        debiased, survival_before, censoring_before, followed = before
        t, survival, censoring = now
        hazard = ratio(survival_before - survival, survival_before)
        died = followed & event & (time <= t)
        exposed = jnp.where(died | (time >= t), 1, 0.5 * followed)
        weight = 1 / jnp.maximum(censoring_before, floor)
        # In this order every term is exact when nobody is censored.
        debiased = debiased - hazard * (debiased - exposed * weight) - died * weight
        return (debiased, survival, censoring, time > t), debiased

    one = jnp.ones_like(survival[:, 0])
    start: tuple[Array, ...] = (one, one, jnp.ones_like(censoring[:, 0]), jnp.ones_like(event))
    by_time: tuple[Array, ...] = (grid, survival.T, censoring.T)
    return lax.scan(step, start, by_time)[1].T
