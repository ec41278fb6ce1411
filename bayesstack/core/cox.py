"""The Cox partial likelihood, and the solvers that maximise it with or without a penalty.

``risk_sets`` sorts a cohort once, after which ``cox_loss`` needs only cumulative sums.
``survival.cox_path`` calls the solvers for ``CoxNet``, giving the elastic net a working set of
features. ``survival.neural`` trains ``DeepSurv`` on the same loss.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import ArrayLike, Float, Int, Shaped

from bayesstack.compute.arrays import Array
from bayesstack.core.numbers import ratio

# A risk set's total is at least the smallest normal float to this power. A power below 1/2 keeps
# the square of the total from underflowing.
_FLOOR_POWER = 0.4
# The two solvers let a step exceed its bound on the loss by this many machine epsilons, relative
# to the loss, so that rounding does not reject it.
_PROXIMAL_SLACK = 100
_NEWTON_SLACK = 10
# An accepted proximal step multiplies the curvature bound by this. A lower value lengthens the
# steps sooner, and has more of them rejected.
_CURVATURE_DECAY = 0.97
# After this many steps, each solver stops and reports that it has not converged.
_MOST_PROXIMAL_STEPS = 5000
_MOST_NEWTON_STEPS = 25
# A Newton step is tried at this many lengths: 1, 1/2, 1/4, ...
_STEP_LENGTHS = 12
# These are added to the Hessian's diagonal, so that collinear features leave it invertible.
_DAMPING_FLOAT64 = 1e-10
_DAMPING_FLOAT32 = 1e-5
# Newton's method has converged when its full step changes no coefficient by this much.
_TOLERANCE_FLOAT64 = 1e-6
_TOLERANCE_FLOAT32 = 1e-3


class RiskSets(NamedTuple):
    """Who is at risk at each subject's time, as ``risk_sets`` prepares it for ``cox_loss``.

    Subjects are sorted from the latest exit to the earliest, so that a sum over a risk set is a
    cumulative sum. All fields but the two orders follow the subjects' original order.

    Attributes:
        order: The subjects' positions, from the latest exit to the earliest.
        first: The number of subjects who leave after each subject's time.
        last: The number of subjects who leave at or after each subject's time.
        entry_order: The subjects' positions, from the latest entry to the earliest, or ``None`` if
            there are no entry times.
        absent: The number of subjects who enter at or after each subject's time, and so are not yet
            at risk; or ``None`` if there are no entry times.
        event: The event indicator, which is 0 for a subject with no weight.
        weight: The case weights.
        tied_weight: An event's own weight under Breslow's rule, or the mean weight of the events at
            its time under Efron's. It is 0 for other subjects.
        tied_share: Under Efron's rule, k / d for the k-th of d tied events, counting from 0. It is
            ``None`` under Breslow's rule.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> sets = bs.core.risk_sets(jnp.array([1.0, 3.0, 2.0]), jnp.ones(3), jnp.ones(3))
        >>> sets.order.tolist()
        [1, 2, 0]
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
    """Return the cumulative sums of the values in a given order, starting with a zero."""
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
    """Sort a cohort once, for any number of evaluations of the partial likelihood.

    A subject is at risk at t if ``entry < t <= time``.

    Args:
        time: The end of each subject's follow-up.
        event: Whether follow-up ended in the event.
        weight: Case weights. A zero weight drops a row.
        entry: The start of each subject's follow-up, under left truncation.
        efron: Whether tied events follow Efron's rule. By default they follow Breslow's.

    Returns:
        The risk sets, to be given to ``cox_loss``.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> sets = bs.core.risk_sets(jnp.array([1.0, 2.0, 3.0]), jnp.ones(3), jnp.ones(3))
        >>> sets.last.tolist()  # the number at risk at each subject's time
        [3, 2, 1]
    """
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
    """Sum the weighted relative risks over each event's risk set. Other subjects get 1."""
    mass = sets.weight * relative
    total = _totals(mass, sets.order)[sets.last]
    if sets.entry_order is not None:
        total -= _totals(mass, sets.entry_order)[sets.absent]
    if sets.tied_share is not None:
        event_totals = _totals(mass * sets.event, sets.order)
        tied = event_totals[sets.last] - event_totals[sets.first]
        excluded = sets.tied_share * tied
        total = total - excluded
    return jnp.where(
        sets.event > 0, jnp.maximum(total, jnp.finfo(total.dtype).tiny ** _FLOOR_POWER), 1
    )


def centred(log_risk: Array, sets: RiskSets) -> Array:
    """Shift log risks so that the largest is 0, and their exponentials cannot overflow."""
    used = sets.weight > 0
    top = lax.stop_gradient(jnp.max(log_risk, where=used, initial=-1e30))
    return jnp.where(used, log_risk - top, 0)


@jax.jit
def cox_loss(log_risk: Float[Array, " subject"], sets: RiskSets) -> Float[Array, ""]:
    """Compute minus the log partial likelihood, divided by the total weight.

    With weights w, log risks f and Breslow's rule for ties, the loss is

        -sum(w[i] (f[i] - log sum(w[k] exp(f[k])))) / sum(w)

    where i runs over the events, and k over those at risk at the time of event i.

    Args:
        log_risk: Each subject's log relative hazard.
        sets: The cohort, from ``risk_sets``, which also sets the rule for ties.

    Returns:
        The loss, which is 0 if there is no event.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> sets = bs.core.risk_sets(jnp.array([1.0, 2.0]), jnp.ones(2), jnp.ones(2))
        >>> round(float(bs.core.cox_loss(jnp.zeros(2), sets)), 3)  # log(2) / 2
        0.347
    """
    log_risk = centred(log_risk, sets)
    totals = risk_totals(jnp.exp(log_risk), sets)
    loss = sets.tied_weight @ jnp.log(totals) - (sets.event * sets.weight) @ log_risk
    return ratio(loss, sets.weight.sum())


class PathPoint(NamedTuple):
    """The solution of a Cox regression at one penalty.

    Attributes:
        coefficients: The log hazard ratios.
        curvature: The bound on the loss's curvature that the elastic net found on the way. Newton's
            method needs none, and gives 1.
        converged: Whether the solver met its tolerance before its steps ran out.
    """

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

    The search begins at the coefficients ``start``, with a step size of ``1 / curvature`` that then
    adapts. The momentum restarts when it opposes the step. The search stops when no optimality
    condition is off by more than ``tolerance``.
    """
    slack = _PROXIMAL_SLACK * jnp.finfo(design.dtype).eps

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        # The gradient is taken at ``ahead``, where the momentum carries the current coefficients.
        # The log risks at both points are kept, and ``bound`` is the inverse of the step size.
        count, _, current, fitted, ahead, fitted_ahead, momentum, bound = state
        value, residual = jax.value_and_grad(cox_loss)(fitted_ahead, sets)
        gradient = design @ residual
        unthresholded = bound * ahead - gradient
        new = (
            jnp.sign(unthresholded)
            * jnp.maximum(jnp.abs(unthresholded) - lasso, 0)
            / (bound + ridge)
        )
        change = new - ahead
        fitted_new = new @ design
        excess = cox_loss(fitted_new, sets) - value - gradient @ change
        accepted = excess <= bound / 2 * (change @ change) + slack * jnp.abs(value)
        restart = change @ (new - current) < 0
        next_momentum = (1 + jnp.sqrt(1 + 4 * momentum**2)) / 2
        extrapolation = jnp.where(restart, 0, (momentum - 1) / next_momentum)
        moved = (
            new,
            fitted_new,
            new + extrapolation * (new - current),
            fitted_new + extrapolation * (fitted_new - fitted),
            jnp.where(restart, 1, next_momentum),
            _CURVATURE_DECAY * bound,
        )
        stayed = (current, fitted, ahead, fitted_ahead, momentum, 2 * bound)
        done = accepted & ((bound + ridge) * jnp.abs(change).max() < tolerance)
        return (
            count + 1,
            done,
            *(jnp.where(accepted, a, b) for a, b in zip(moved, stayed, strict=True)),
        )

    fitted = start @ design
    one = jnp.ones((), design.dtype)
    initial: tuple[Array, ...] = (
        jnp.array(0),
        jnp.array(False),
        start,
        fitted,
        start,
        fitted,
        one,
        one * curvature,
    )
    final = lax.while_loop(
        lambda state: ~state[1] & (state[0] < _MOST_PROXIMAL_STEPS), step, initial
    )
    return PathPoint(final[2], final[-1], final[1])


@jax.jit
def newton_cox(design: Float[Array, "feature subject"], sets: RiskSets) -> PathPoint:
    """Maximise the unpenalised partial likelihood by Newton steps with step halving."""
    lengths = 0.5 ** jnp.arange(_STEP_LENGTHS, dtype=design.dtype)
    is_float64 = design.dtype == jnp.float64
    slack = _NEWTON_SLACK * jnp.finfo(design.dtype).eps

    def loss(coefficients: Array) -> Array:
        return cox_loss(coefficients @ design, sets)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, _, current = state
        residual, curvature = jax.linearize(
            lambda log_risk: jax.grad(cox_loss)(log_risk, sets), current @ design
        )
        hessian = design @ jax.vmap(curvature)(design).T
        damped = hessian + (_DAMPING_FLOAT64 if is_float64 else _DAMPING_FLOAT32) * jnp.eye(
            len(design), dtype=design.dtype
        )
        change = -jnp.linalg.solve(damped, design @ residual)
        losses = lax.map(lambda length: loss(current + length * change), lengths)
        accepted = losses <= loss(current) * (1 + slack)
        new = jnp.where(accepted.any(), current + lengths[jnp.argmax(accepted)] * change, current)
        return (
            count + 1,
            jnp.abs(change).max() < (_TOLERANCE_FLOAT64 if is_float64 else _TOLERANCE_FLOAT32),
            new,
        )

    initial: tuple[Array, ...] = (jnp.array(0), jnp.array(False), jnp.zeros_like(design[:, 0]))
    _, done, coefficients = lax.while_loop(
        lambda state: ~state[1] & (state[0] < _MOST_NEWTON_STEPS), step, initial
    )
    return PathPoint(coefficients, jnp.ones((), design.dtype), done)
