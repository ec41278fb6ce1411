"""The Cox partial likelihood, and its elastic-net minimiser on a working set of features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import ArrayLike, Float, Int, Shaped

from bayesstack.compute.arrays import Array
from bayesstack.core.numbers import ratio


class RiskSets(NamedTuple):
    """Who is at risk at each subject's time. Positions count subjects from the latest exit.

    Attributes:
        order: Subjects from the latest exit to the earliest.
        first: The number who leave after each subject's time.
        last: The number who leave at it or after.
        entry_order: Subjects from the latest entry to the earliest, if there are entry times.
        absent: The number who enter at each subject's time or after.
        event: The event indicator.
        weight: Case weights.
        tied_weight: For an event, the mean weight of the events at its time.
        tied_share: For an event, its place among those, over their number; ``None`` for Breslow.
    """

    order: Int[Array, " subject"]
    first: Int[Array, " subject"]
    last: Int[Array, " subject"]
    entry_order: Int[Array, " subject"] | None
    absent: Int[Array, " subject"] | None
    event: Float[Array, " subject"]
    weight: Float[Array, " subject"]
    tied_weight: Float[Array, " subject"]
    tied_share: Float[Array, " subject"] | None


def _totals(values: Array, order: Array) -> Array:
    return jnp.concatenate([jnp.zeros_like(values[:1]), jnp.cumsum(values[order])])


@jax.jit(static_argnames="efron")
def risk_sets(
    time: Shaped[ArrayLike, " subject"],
    event: Shaped[ArrayLike, " subject"],
    weight: Float[ArrayLike, " subject"],
    entry: Shaped[ArrayLike, " subject"] | None = None,
    *,
    efron: bool = False,
) -> RiskSets:
    """Sort a cohort once, for any number of likelihood evaluations. A zero weight drops a row."""
    time, weight = jnp.asarray(time), jnp.asarray(weight)
    event = jnp.asarray(event, weight.dtype) * (weight > 0)
    order = jnp.argsort(-time)
    first, last = (jnp.searchsorted(-time[order], -time, side) for side in ("left", "right"))
    entry_order = absent = share = None
    if entry is not None:
        entry_order = jnp.argsort(-jnp.asarray(entry))
        absent = jnp.searchsorted(-jnp.asarray(entry)[entry_order], -time, "right")
    tied_weight = event * weight
    if efron:
        counts, weights = _totals(event, order), _totals(tied_weight, order)
        count = counts[last] - counts[first]
        share = event * ratio(counts[jnp.argsort(order)] - counts[first], count)
        tied_weight = event * ratio(weights[last] - weights[first], count)
    return RiskSets(order, first, last, entry_order, absent, event, weight, tied_weight, share)


def risk_totals(relative: Float[Array, " subject"], sets: RiskSets) -> Float[Array, " subject"]:
    """The weighted relative risks that each event is compared with; 1 for other subjects."""
    mass = sets.weight * relative
    total = _totals(mass, sets.order)[sets.last]
    if sets.entry_order is not None:
        total -= _totals(mass, sets.entry_order)[sets.absent]
    if sets.tied_share is not None:
        dying = _totals(mass * sets.event, sets.order)
        tied = dying[sets.last] - dying[sets.first]
        excluded = sets.tied_share * tied
        total = total - excluded
    return jnp.where(sets.event > 0, jnp.maximum(total, jnp.finfo(total.dtype).tiny ** 0.4), 1)


def centred(log_risk: Array, sets: RiskSets) -> Array:
    """Log risks whose largest is 0, so that their exponentials cannot overflow."""
    used = sets.weight > 0
    top = lax.stop_gradient(jnp.max(log_risk, where=used, initial=-1e30))
    return jnp.where(used, log_risk - top, 0)


@jax.jit
def cox_loss(log_risk: Float[Array, " subject"], sets: RiskSets) -> Float[Array, ""]:
    """Minus the log partial likelihood, over the total weight. It is 0 if there is no event."""
    log_risk = centred(log_risk, sets)
    totals = risk_totals(jnp.exp(log_risk), sets)
    loss = sets.tied_weight @ jnp.log(totals) - (sets.event * sets.weight) @ log_risk
    return ratio(loss, sets.weight.sum())


class PathPoint(NamedTuple):
    """An elastic-net solution, the curvature bound found on the way, and whether it converged."""

    coefficients: Float[Array, " feature"]
    curvature: Float[Array, ""]
    converged: Array


@jax.jit
def elastic_net_cox(
    design: Float[Array, "feature subject"],
    sets: RiskSets,
    lasso: Float[ArrayLike, ""],
    ridge: Float[ArrayLike, ""],
    start: Float[Array, " feature"],
    curvature: Float[ArrayLike, ""],
    tolerance: Float[ArrayLike, ""],
) -> PathPoint:
    """Minimise ``cox_loss + lasso |b| + ridge |b|^2 / 2`` by accelerated proximal gradient steps.

    The momentum restarts when it opposes the step, and the step size adapts. It stops when no
    optimality condition is off by more than the tolerance.
    """
    slack = 100 * jnp.finfo(design.dtype).eps

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, _, current, fitted, ahead, fitted_ahead, momentum, bound = state
        value, residual = jax.value_and_grad(cox_loss)(fitted_ahead, sets)
        gradient = design @ residual
        pulled = bound * ahead - gradient
        new = jnp.sign(pulled) * jnp.maximum(jnp.abs(pulled) - lasso, 0) / (bound + ridge)
        change, fitted_new = new - ahead, new @ design
        excess = cox_loss(fitted_new, sets) - value - gradient @ change
        sound = excess <= bound / 2 * (change @ change) + slack * jnp.abs(value)
        restart = change @ (new - current) < 0
        faster = (1 + jnp.sqrt(1 + 4 * momentum**2)) / 2
        push = jnp.where(restart, 0, (momentum - 1) / faster)
        moved = (
            new,
            fitted_new,
            new + push * (new - current),
            fitted_new + push * (fitted_new - fitted),
            jnp.where(restart, 1, faster),
            0.97 * bound,
        )
        stayed = (current, fitted, ahead, fitted_ahead, momentum, 2 * bound)
        done = sound & ((bound + ridge) * jnp.abs(change).max() < tolerance)
        return (
            count + 1,
            done,
            *(jnp.where(sound, a, b) for a, b in zip(moved, stayed, strict=True)),
        )

    fitted, one = start @ design, jnp.ones((), design.dtype)
    first: tuple[Array, ...] = (
        jnp.array(0),
        jnp.array(False),
        start,
        fitted,
        start,
        fitted,
        one,
        one * curvature,
    )
    last = lax.while_loop(lambda s: ~s[1] & (s[0] < 5000), step, first)
    return PathPoint(last[2], last[-1], last[1])


@jax.jit
def newton_cox(design: Float[Array, "feature subject"], sets: RiskSets) -> PathPoint:
    """The unpenalised maximum of the partial likelihood, by Newton steps with halving."""
    lengths = 0.5 ** jnp.arange(12, dtype=design.dtype)
    precise = design.dtype == jnp.float64
    slack = 10 * jnp.finfo(design.dtype).eps

    def loss(coefficients: Array) -> Array:
        return cox_loss(coefficients @ design, sets)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, _, current = state
        residual, curvature = jax.linearize(lambda f: jax.grad(cox_loss)(f, sets), current @ design)
        hessian = design @ jax.vmap(curvature)(design).T
        damped = hessian + (1e-10 if precise else 1e-5) * jnp.eye(len(design), dtype=design.dtype)
        change = -jnp.linalg.solve(damped, design @ residual)
        values = lax.map(lambda length: loss(current + length * change), lengths)
        sound = values <= loss(current) * (1 + slack)
        new = jnp.where(sound.any(), current + lengths[jnp.argmax(sound)] * change, current)
        return count + 1, jnp.abs(change).max() < (1e-6 if precise else 1e-3), new

    first: tuple[Array, ...] = (jnp.array(0), jnp.array(False), jnp.zeros_like(design[:, 0]))
    _, done, coefficients = lax.while_loop(lambda s: ~s[1] & (s[0] < 25), step, first)
    return PathPoint(coefficients, jnp.ones((), design.dtype), done)
