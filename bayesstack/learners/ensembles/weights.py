"""Super Learner weights: the mixture of held-out predictions with the least loss.

``super_learner.weigh`` calls ``squared_error_weights`` or ``log_loss_weights`` for each fit. Both
add a prior on the weights, and minimise a quadratic form over the simplex.
"""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, namespace, narrowed
from bayesstack.compute.control import cond, while_loop
from bayesstack.core.numbers import by_precision, log_loss, ratio, special, tiny

# The search over the simplex stops after this many pivots, even if it has not settled.
_MOST_PIVOTS = 200
# The log loss takes at most this many Newton steps, and stops sooner once no weight moves by as
# much as the tolerance. More steps or a lower tolerance give more exact weights, more slowly.
_NEWTON_STEPS = 3
_WEIGHT_TOLERANCE = 0.05

# The strength of the preference for ridge starts at the first number, and gains up to the second as
# the columns near half the subjects. It falls by a factor of e each time that the best candidate's
# log likelihood is a further _RIDGE_FADING ahead of ridge's. The "no anchor" runs of
# benchmarks/ablation.py measure this prior as a whole.
_RIDGE_STRENGTH = 4
_RIDGE_STRENGTH_IF_WIDE = 8
_RIDGE_FADING = 8


class RidgePreference(NamedTuple):
    """A prior on the weights that favours ridge regression, until another candidate clearly wins.

    With few events, cross-validation is too noisy to tell six candidates apart, and weight that
    goes by luck to the learners that select terms is wasted. That is likeliest with many columns.

    Attributes:
        is_ridge: Whether each candidate is a ridge regression. If none is, the prior is flat.
        columns_per_subject: The number of columns over the number of subjects, p / n.
    """

    is_ridge: Array
    columns_per_subject: Array

    def prior(self, losses: Array) -> Array:
        """Return the matrix A for which ``w' A w`` is minus the log prior of the weights w.

        ``losses`` holds minus each candidate's log likelihood.
        """
        xp = namespace(self, losses)
        not_ridge = ~self.is_ridge & self.is_ridge.any()
        ridge_deficit = xp.where(not_ridge, np.inf, losses).min(-1) - losses.min(-1)
        strength = (
            _RIDGE_STRENGTH + _RIDGE_STRENGTH_IF_WIDE * xp.minimum(2 * self.columns_per_subject, 1)
        ) * xp.exp(-ridge_deficit / _RIDGE_FADING)
        return strength[..., None, None] * xp.outer(not_ridge, not_ridge)


class EqualWeightsPreference(NamedTuple):
    """A prior that favours equal weights, by a penalty of ``strength`` times their squares' sum."""

    strength: Array | float

    def prior(self, losses: Array) -> Array:
        """Return the matrix A for which ``w' A w`` is minus the log prior of the weights w."""
        return self.strength * namespace(self, losses).eye(losses.shape[-1])


class _Pivoting(NamedTuple):
    """The state of the search after ``number`` pivots. Only ``free`` candidates may have weight."""

    number: Array
    free: Array
    solution: Array
    changed: Array


def simplex_minimum(gram: Array) -> Array:
    """Return the weights, non-negative and summing to one, that minimise ``w' gram w``.

    They are the non-negative v that minimises ``v' (gram + 1) v - 2 sum(v)``, rescaled. Murty's
    rule finds it: solve for the free candidates, and then free or fix the last candidate that
    breaks the conditions for a minimum. Any leading axes of ``gram`` are a batch.
    """
    xp = namespace(gram)
    size = gram.shape[-1]
    scale = xp.trace(gram, axis1=-2, axis2=-1)[..., None, None] / size
    eye = xp.eye(size)
    # The small ridge penalty splits the weight evenly between candidates that predict alike.
    matrix = ratio(gram, scale) + by_precision(gram, 1e-7, 1e-5) * eye + 1

    def pivot(state: _Pivoting) -> _Pivoting:
        free = state.free
        system = xp.where(free[..., None] & free[..., None, :], matrix, eye)
        solution = xp.linalg.solve(system, free[..., None].astype(gram.dtype))
        slope, solution = (matrix @ solution)[..., 0] - 1, solution[..., 0]
        wrong = xp.where(free, solution < 0, slope < -by_precision(gram, 1e-13, 1e-6))
        last = xp.where(wrong, xp.arange(size), -1).max(-1, keepdims=True)
        return _Pivoting(state.number + 1, free ^ (xp.arange(size) == last), solution, wrong.any())

    start = _Pivoting(xp.array(0), xp.ones(gram.shape[:-1], bool), gram[..., 0], xp.array(True))
    final_state = while_loop(
        lambda state: state.changed & (state.number < _MOST_PIVOTS), pivot, start
    )
    weights = final_state.solution.clip(0)
    return weights / weights.sum(-1, keepdims=True)


def squared_error_weights(
    held_out: Array, targets: Array, weight: Array, belief: RidgePreference | EqualWeightsPreference
) -> tuple[Array, Array]:
    """Return one fit's weights and mean squared errors, both as candidate x output.

    ``held_out`` is candidate x output x row, and ``weight`` has the subjects' weights.
    """
    xp = namespace(held_out)
    total = weight.sum()
    outputs = xp.tile(targets, (held_out.shape[1] // len(targets), 1))
    residual = (held_out - outputs).swapaxes(0, 1) * xp.sqrt(ratio(weight, total))
    gram = residual @ residual.swapaxes(1, 2)
    losses = xp.diagonal(gram, axis1=1, axis2=2)
    # This much mean squared error is worth one unit of log likelihood.
    unit = 2 * losses.min(1, keepdims=True) / xp.maximum(total, 1) + tiny(gram)
    return simplex_minimum(gram + unit[..., None] * belief.prior(losses / unit)).T, losses.T


class _Newton(NamedTuple):
    """The state after ``number`` Newton steps. ``least`` is the last proposal's penalised loss."""

    number: Array
    weights: Array
    least: Array
    moving: Array


def log_loss_weights(
    held_out: Array,
    offset: Array,
    counts: tuple[Array, Array],
    weight: Array,
    belief: RidgePreference | EqualWeightsPreference,
) -> tuple[Array, Array]:
    """Return one fit's weights and mean log losses, both as candidate x 1.

    The candidates' log odds are mixed, and the weights are found by Newton's method. ``held_out``
    is candidate x knot x row, and lacks each knot's ``offset``. ``counts`` are the weighted
    successes and failures, and ``weight`` has the subjects' weights.
    """
    xp = namespace(held_out)
    slack = by_precision(held_out, 1e-12, 1e-7)
    successes, trials = counts[0], counts[0] + counts[1]
    # A subject's rows are dependent, so they carry less evidence than their loss suggests.
    marginal = special(held_out).expit(offset)
    scores = successes.sum(0) - marginal @ trials
    information = (marginal * (1 - marginal)) @ trials.sum(1) + 1e-12
    dispersion = xp.maximum(ratio(scores**2, weight).sum() / information, 1)
    used = narrowed(trials.ravel() > 0)
    total = xp.maximum(trials.sum(), tiny(trials))
    logits = (held_out + offset[:, None]).reshape(len(held_out), -1)[:, used]
    successes, trials = successes.ravel()[used], trials.ravel()[used]

    def loss(logit: Array) -> Array:
        return log_loss(logit, successes, trials).sum(-1) / total

    def with_objective(weights: Array) -> tuple[Array, Array]:
        return weights, loss(weights @ logits) + weights @ prior @ weights / total

    def improve(state: _Newton) -> _Newton:
        logit = state.weights @ logits
        risk = special(logit).expit(logit)
        root = xp.sqrt(trials * (risk * (1 - risk) + 1e-9))
        residual = (logits - logit) * root - ratio(successes - trials * risk, root)
        full_step = with_objective(simplex_minimum(residual @ residual.T + 2 * prior))
        proposal, value = cond(
            full_step[1] > state.least + slack,
            lambda: with_objective((state.weights + full_step[0]) / 2),
            lambda: full_step,
        )
        better = value <= state.least + slack
        moving = better & (abs(proposal - state.weights).max() >= _WEIGHT_TOLERANCE)
        return _Newton(state.number + 1, xp.where(better, proposal, state.weights), value, moving)

    losses = loss(logits)
    prior = dispersion * belief.prior(losses * total / dispersion)
    objective_alone = losses + xp.diagonal(prior) / total
    best = objective_alone <= objective_alone.min() + slack
    start = _Newton(xp.array(0), best / best.sum(), objective_alone.min(), xp.array(True))
    final_state = while_loop(
        lambda state: state.moving & (state.number < _NEWTON_STEPS), improve, start
    )
    return final_state.weights[:, None], losses[:, None]
