"""Kernels that turn hazards into survival curves, and survival curves into pseudo-outcomes.

The curve estimators in ``survival`` use ``stacked_hazards`` and ``curves_from`` to turn their
fitted regressions into curves. ``importance.debiasing`` then uses ``debiased_steps`` to make each
subject's doubly robust pseudo-outcomes. Time is always the last axis.
"""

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
    """Take a running product, minimum or difference along time, starting from 1.

    It is written as a scan, which compiles quickly.
    """

    def step(total: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = jnp.asarray(combine(total, value))
        return total, total

    by_time = jnp.moveaxis(values, -1, 0)
    return jnp.moveaxis(lax.scan(step, jnp.ones_like(by_time[0]), by_time)[1], 0, -1)


def just_before(curve: Float[Array, "*batch time"]) -> Float[Array, "*batch time"]:
    """Return the left limits of a step curve that starts at 1."""
    return jnp.concatenate([jnp.ones_like(curve[..., :1]), curve[..., :-1]], axis=-1)


@jax.jit(static_argnames="form")
def product_integral(
    hazard: Float[ArrayLike, "*batch time"], form: str = "product"
) -> Float[Array, "*batch time"]:
    """Turn discrete hazards into a survival curve.

    Args:
        hazard: The hazard at each time, with time as the last axis.
        form: ``"product"`` for ``prod(1 - hazard)``, or ``"exp"`` for ``exp(-sum(hazard))``.

    Returns:
        The chance of surviving beyond each time, in the shape of ``hazard``.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> bs.core.product_integral(jnp.array([0.5, 0.5])).tolist()
        [0.5, 0.25]
    """
    hazard = jnp.asarray(hazard)
    if form not in ("product", "exp"):
        raise ValueError(f"form is {form!r}; use 'product' or 'exp'.")
    return accumulate(jnp.multiply, 1 - hazard if form == "product" else jnp.exp(-hazard))


def in_turn(hazards: Array) -> Array:
    """Convert each cause's hazard among all at risk to that among those whom earlier causes left.

    The causes are the leading axis.
    """
    return ratio(hazards, 1 - (hazards.cumsum(0) - hazards))


def curves_from(hazards: Float[Array, "stratum *batch time"], form: str) -> Array:
    """Turn hazards, as ``stacked_hazards`` gives them, into every kind of curve.

    The result's leading axis is the *kind*: survival, then the survival curve of censoring and
    then, if causes compete, one minus each cause's cumulative incidence.
    """
    if len(hazards) == 2:
        return product_integral(hazards, form)
    steps = hazards if form == "product" else -jnp.expm1(-hazards)
    event_free, by_cause = jnp.ones_like(steps[0]), []
    for step in steps[:-1]:
        by_cause.append(event_free * step)
        event_free *= 1 - step
    survival_and_censoring = product_integral(jnp.stack([1 - event_free, steps[-1]]))
    free_of = accumulate(jnp.subtract, just_before(survival_and_censoring[0]) * jnp.stack(by_cause))
    return jnp.concatenate([survival_and_censoring, free_of.clip(0)])


def chance_at_risk(
    remaining: Float[Array, "stratum *batch time"],
    share: Float[Array, "stratum *batch"],
    entered: Float[Array, "stratum *batch time"] | None = None,
) -> Float[Array, "*batch time"]:
    """Compute the chance of being at risk, P(W < t <= Y | x). See ``stacked_hazards``."""
    return (share[..., None] * just_before(remaining) * (1 if entered is None else entered)).sum(0)


@jax.jit
def stacked_hazards(
    remaining: Float[Array, "stratum *batch time"],
    share: Float[Array, "stratum *batch"],
    entered: Float[Array, "stratum *batch time"] | None = None,
    censored_first: Float[ArrayLike, "*#time"] = 0.0,
) -> Float[Array, "stratum *batch time"]:
    """Compute the hazards of the event and of censoring by global survival stacking.

    Let Y be the end of follow-up, W the entry time and x the features. With one cause,

        R(t) = q E1(t) (1 - F1(t-)) + (1 - q) E0(t) (1 - F0(t-))
        event hazard = q dF1 / R
        censoring hazard = (1 - q) dF0 / (R - q dF1)

    where q is the chance that the event is seen, F1 and F0 are the distributions of Y among events
    and censorings, and E1 and E0 are their chances of having entered. See Wolock, Gilbert, Simon
    and Carone (JCGS 2024).

    The leading axis is the stratum: subjects with the event, those with any competing causes, and
    then censored subjects.

    Args:
        remaining: P(Y > t | stratum, x), which must not increase with t.
        share: P(stratum | x).
        entered: P(W < t | Y >= t, stratum, x), under left truncation.
        censored_first: The chance that a censoring in a cell of the grid precedes an event in it.
            It is 0 where the cell holds one time, since events come first in a tie.

    Returns:
        Each stratum's hazard among those whom the earlier strata left, in the shape of
        ``remaining``.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> remaining = jnp.array([[0.5, 0.0], [0.5, 0.0]])
        >>> bs.core.stacked_hazards(remaining, jnp.array([0.5, 0.5]))[0].tolist()
        [0.25, 0.5]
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
    """Subjects' outcomes as positions on a time grid, whose cell j covers (j - 1, j].

    Rounding to float32 could tie two distinct times, but cannot tie these positions.

    Attributes:
        start: The position at which observation began, or ``None`` if nobody enters late.
        stop: The position at which it ended. After an event, that is the end of the event's cell.
        event: Whether observation ended in an event of any cause.
        wanted: Whether it ended in the event of interest.
    """

    start: Array | None
    stop: Array
    event: Array
    wanted: Array

    @classmethod
    def on(cls, grid: Array, time: Array, event: Array) -> "FollowUp":
        """Place outcomes with one cause and no late entry on a grid.

        A censoring inside a cell is placed at the middle of the cell.
        """
        cell = namespace(grid, time).searchsorted(grid, time)
        censored_inside = ~event & (grid[cell.clip(max=len(grid) - 1)] != time)
        return cls(None, cell - 0.5 * censored_inside, event, event)


def debiased_steps(
    follow: FollowUp,
    survival: Float[Array, "subject time"],
    observed: Float[Array, "subject time"],
    free_of: Float[Array, "subject time"] | None = None,
) -> Float[Array, "subject time"]:
    """Compute the pseudo-outcome for having had no event of interest by each time.

    This is the recursion of ``debiased_curves``, extended to late entry and competing causes.

    Args:
        follow: The subjects' outcomes on the grid.
        survival: The chance of having had no event of any cause.
        observed: In each cell, the chance of being at risk over that of having survived. Without
            late entry, this is the chance of being uncensored.
        free_of: One minus the incidence of the event of interest, if causes compete.
    """
    before = just_before(survival)
    hazards = ratio(before - survival, before)[None]
    ended = follow.event[None]
    if free_of is not None:
        cause_hazard = ratio(just_before(free_of) - free_of, before).clip(0, hazards[0])
        # Row 0 then follows events of any cause, and row 1 the event of interest.
        hazards = jnp.stack([hazards[0], cause_hazard])
        ended = jnp.stack([follow.event, follow.wanted])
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
    """Compute a doubly robust pseudo-outcome for ``1{T > t}`` at each time of a grid.

    With S the event's curve, G that of censoring, and ``pi`` equal to 1 before the grid starts,

        hazard[j] = 1 - S[j] / S[j-1]
        pi[j] = (1 - hazard[j]) pi[j-1] - (N[j] - A[j] hazard[j]) / G[j-1]

    N marks an event in cell j. A is 1 for those who have an event in the cell or are at risk
    throughout it, 1/2 for those censored inside it, and otherwise 0. The mean of ``pi`` given the
    features is right if either curve is. For its use in variable importance, see Wolock, Gilbert,
    Simon and Carone (Biometrika 2025).

    Args:
        time: The end of each subject's follow-up.
        event: Whether follow-up ended in the event.
        grid: Increasing times, each of which ends a cell.
        event_survival: S, each subject's fitted P(T > t | x) on the grid.
        censoring_survival: G, each subject's fitted P(C > t | x) on the grid.
        floor: The least value that G may take, which bounds the weights 1 / G.

    Returns:
        The pseudo-outcomes, as subject x time. They may leave [0, 1], and must not be clipped.

    Example:
        With no censoring, the pseudo-outcome is the indicator itself, whatever S is.

        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> time, event, grid = jnp.array([2.0]), jnp.array([True]), jnp.array([1.0, 2.0])
        >>> survival, uncensored = jnp.array([[0.5, 0.25]]), jnp.ones((1, 2))
        >>> bs.core.debiased_curves(time, event, grid, survival, uncensored).tolist()
        [[1.0, 0.0]]
    """
    follow = FollowUp.on(jnp.asarray(grid), jnp.asarray(time), jnp.asarray(event, bool))
    observed = jnp.maximum(just_before(jnp.asarray(censoring_survival)), floor)
    return debiased_steps(follow, jnp.asarray(event_survival), observed)
