"""From hazards to survival curves, and from survival curves to debiased ones."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import ArrayLike, Float, Shaped

from bayesstack.compute.arrays import Array, Tree, namespace
from bayesstack.core.numbers import ratio


def accumulate(
    combine: Callable[[Array, Array], Array], values: Float[Array, "*batch time"]
) -> Float[Array, "*batch time"]:
    """Running product, minimum or difference along time, from 1. A scan compiles quickly."""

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


def in_turn(hazards: Array) -> Array:
    """From each cause's hazard among all at risk, to that among those whom earlier causes left."""
    return ratio(hazards, 1 - (hazards.cumsum(0) - hazards))


def curves_from(hazards: Float[Array, "stratum *batch time"], form: str) -> Array:
    """The *kinds* of curve, from hazards as ``stacked_hazards`` gives them.

    They are survival and censoring and then, if causes compete, one minus each one's incidence.
    """
    if len(hazards) == 2:
        return product_integral(hazards, form)
    steps = hazards if form == "product" else -jnp.expm1(-hazards)
    spared, by_cause = jnp.ones_like(steps[0]), []
    for step in steps[:-1]:
        by_cause.append(spared * step)
        spared *= 1 - step
    both = product_integral(jnp.stack([1 - spared, steps[-1]]))
    free_of = accumulate(jnp.subtract, just_before(both[0]) * jnp.stack(by_cause))
    return jnp.concatenate([both, free_of.clip(0)])


def chance_at_risk(
    remaining: Float[Array, "stratum *batch time"],
    share: Float[Array, "stratum *batch"],
    entered: Float[Array, "stratum *batch time"] | None = None,
) -> Float[Array, "*batch time"]:
    """P(W < t <= Y | x), from the arguments of ``stacked_hazards``."""
    return (share[..., None] * just_before(remaining) * (1 if entered is None else entered)).sum(0)


@jax.jit
def stacked_hazards(
    remaining: Float[Array, "stratum *batch time"],
    share: Float[Array, "stratum *batch"],
    entered: Float[Array, "stratum *batch time"] | None = None,
    censored_first: Float[ArrayLike, "*#time"] = 0.0,
) -> Float[Array, "stratum *batch time"]:
    """Event and censoring hazards by global stacking (Wolock and others, JCGS 2024).

    The leading axis is the stratum: subjects with an event, those of any competing causes, and
    then censored subjects. Each stratum's hazard is among those whom the earlier ones left.

    Args:
        remaining: P(Y > t | stratum, x), non-increasing.
        share: P(stratum | x).
        entered: P(W < t | Y >= t, stratum, x), under left truncation.
        censored_first: The chance that a censoring in a cell of the grid precedes an event in
            it. It is 0 where the cell holds one time, since events come first in a tie.
    """
    leaving = share[..., None] * (just_before(remaining) - remaining)
    at_risk = chance_at_risk(remaining, share, entered)
    events = leaving[:-1].sum(0)
    event = ratio(events, at_risk - censored_first * leaving[-1])
    censoring = ratio(leaving[-1] * (1 - censored_first * event), at_risk * (1 - event))
    # With late entry the two regressions can disagree, and put more events than subjects in a cell.
    by_cause: Array = jnp.where(events > at_risk, 1, event).clip(0, 1)[None]
    if len(leaving) > 2:
        by_cause = in_turn(by_cause * ratio(leaving[:-1], events))
    return jnp.concatenate([by_cause, censoring[None]]).clip(0, 1)


class FollowUp(NamedTuple):
    """Subjects' outcomes on a grid whose cell j covers (j - 1, j]. Float32 cannot tie these places.

    Attributes:
        start: Where observation began, if entry is late.
        stop: Where it ended; after an event, at the end of its cell.
        event: Whether it ended in an event of any cause.
        wanted: Whether that was the event of interest.
    """

    start: Array | None
    stop: Array
    event: Array
    wanted: Array

    @classmethod
    def on(cls, grid: Array, time: Array, event: Array) -> "FollowUp":
        """With no late entry and one cause. A censoring inside a cell is at its middle."""
        cell = namespace(grid, time).searchsorted(grid, time)
        inside = ~event & (grid[cell.clip(max=len(grid) - 1)] != time)
        return cls(None, cell - 0.5 * inside, event, event)


def debiased_steps(
    follow: FollowUp,
    survival: Float[Array, "subject time"],
    observed: Float[Array, "subject time"],
    free_of: Float[Array, "subject time"] | None = None,
) -> Float[Array, "subject time"]:
    """The stand-in for having had no event of interest by each time.

    Args:
        follow: The outcomes.
        survival: The chance of no event of any cause.
        observed: In each cell, the chance of being at risk over that of having survived.
        free_of: One minus the incidence of the event of interest, if causes compete.
    """
    before = just_before(survival)
    hazards = ratio(before - survival, before)[None]
    ended = follow.event[None]
    if free_of is not None:
        own = ratio(just_before(free_of) - free_of, before).clip(0, hazards[0])
        hazards, ended = jnp.stack([hazards[0], own]), jnp.stack([follow.event, follow.wanted])
    start = -1 if follow.start is None else follow.start

    def step(debiased: jax.Array, cell: Tree) -> tuple[jax.Array, jax.Array]:
        j, hazard, weight = cell
        exposed = (jnp.minimum(follow.stop, j) - jnp.maximum(start, j - 1)).clip(0)
        jump = (ended & (follow.stop == j)) * weight
        # In this order every term is exact when nobody is censored.
        debiased = debiased - hazard * (debiased[0] - exposed * weight) - jump
        return debiased, debiased[-1]

    by_time = (
        jnp.arange(survival.shape[1]),
        jnp.moveaxis(hazards, -1, 0),
        1 / observed.T,
    )
    return lax.scan(step, jnp.ones_like(hazards[..., 0]), by_time)[1].T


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
    follow = FollowUp.on(jnp.asarray(grid), jnp.asarray(time), jnp.asarray(event, bool))
    observed = jnp.maximum(just_before(jnp.asarray(censoring_survival)), floor)
    return debiased_steps(follow, jnp.asarray(event_survival), observed)
