"""Super Learner weights: the mixture of held-out predictions with the least loss."""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, namespace, narrowed
from bayesstack.compute.control import cond, while_loop
from bayesstack.core.numbers import by_precision, ratio, special, tiny

_MOST_PIVOTS, _NEWTON_STEPS = 200, 3


class RidgePreference(NamedTuple):
    """A prior on the weights that favours ridge regression, until another candidate clearly wins.

    With few events, cross-validation is too noisy to tell six candidates apart, and weight that
    goes to selected terms by luck is lost. That is likeliest with many columns.

    Attributes:
        is_ridge: Which candidates are. With none, there is no prior.
        columns_per_subject: The number of columns for each subject.
    """

    is_ridge: Array
    columns_per_subject: Array

    def prior(self, losses: Array) -> Array:
        """A matrix A, where ``w' A w`` is minus the log prior; from minus log likelihoods."""
        xp, others = namespace(self, losses), ~self.is_ridge & self.is_ridge.any()
        behind = xp.where(others, np.inf, losses).min(-1) - losses.min(-1)
        strength = (4 + 8 * xp.minimum(2 * self.columns_per_subject, 1)) * xp.exp(-behind / 8)
        return strength[..., None, None] * xp.outer(others, others)


class EqualWeightsPreference(NamedTuple):
    """A prior of some strength that favours equal weights."""

    strength: Array | float

    def prior(self, losses: Array) -> Array:
        """See ``RidgePreference``."""
        return self.strength * namespace(self, losses).eye(losses.shape[-1])


class _Pivoting(NamedTuple):
    number: Array
    free: Array
    solution: Array
    changed: Array


def simplex_minimum(gram: Array) -> Array:
    """The weights, non-negative and summing to one, that minimise ``w' gram w``; batched.

    They are the non-negative v that minimises ``v' (gram + 1) v - 2 sum(v)``, rescaled. Murty's
    rule finds it: solve for the free candidates, and move the last one that is on the wrong side.
    """
    xp, size = namespace(gram), gram.shape[-1]
    scale, eye = xp.trace(gram, axis1=-2, axis2=-1)[..., None, None] / size, xp.eye(size)
    # The ridge splits the weight evenly between candidates that predict alike.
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
    found = while_loop(lambda state: state.changed & (state.number < _MOST_PIVOTS), pivot, start)
    weights = found.solution.clip(0)
    return weights / weights.sum(-1, keepdims=True)


def squared_error_weights(
    held_out: Array, targets: Array, weight: Array, belief: RidgePreference | EqualWeightsPreference
) -> tuple[Array, Array]:
    """One fit's weights and losses as candidate x output, from candidate x output x row."""
    xp, total = namespace(held_out), weight.sum()
    outputs = xp.tile(targets, (held_out.shape[1] // len(targets), 1))
    residual = (held_out - outputs).swapaxes(0, 1) * xp.sqrt(ratio(weight, total))
    gram = residual @ residual.swapaxes(1, 2)
    losses = xp.diagonal(gram, axis1=1, axis2=2)
    unit = 2 * losses.min(1, keepdims=True) / xp.maximum(total, 1) + tiny(gram)  # of log likelihood
    return simplex_minimum(gram + unit[..., None] * belief.prior(losses / unit)).T, losses.T


class _Newton(NamedTuple):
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
    """One fit's weights and losses as candidate x 1, mixing log odds by Newton's method.

    ``counts`` are weighted successes and failures, and ``weight`` has the subjects' weights.
    """
    xp, slack = namespace(held_out), by_precision(held_out, 1e-12, 1e-7)
    successes, trials = counts[0], counts[0] + counts[1]
    # A subject's rows are dependent, so they carry less evidence than their loss suggests.
    marginal = special(held_out).expit(offset)
    scores = successes.sum(0) - marginal @ trials
    information = (marginal * (1 - marginal)) @ trials.sum(1) + 1e-12
    unit = xp.maximum(ratio(scores**2, weight).sum() / information, 1)
    used, total = narrowed(trials.ravel() > 0), xp.maximum(trials.sum(), tiny(trials))
    logits = (held_out + offset[:, None]).reshape(len(held_out), -1)[:, used]
    successes, trials = successes.ravel()[used], trials.ravel()[used]

    def loss(logit: Array) -> Array:
        softplus = xp.maximum(logit, 0) + xp.log1p(xp.exp(-abs(logit)))
        return (softplus @ trials - logit @ successes) / total

    def judged(weights: Array) -> tuple[Array, Array]:
        return weights, loss(weights @ logits) + weights @ prior @ weights / total

    def improve(state: _Newton) -> _Newton:
        logit = state.weights @ logits
        risk = special(logit).expit(logit)
        root = xp.sqrt(trials * (risk * (1 - risk) + 1e-9))
        residual = (logits - logit) * root - ratio(successes - trials * risk, root)
        whole = judged(simplex_minimum(residual @ residual.T + 2 * prior))
        proposal, value = cond(
            whole[1] > state.least + slack,
            lambda: judged((state.weights + whole[0]) / 2),
            lambda: whole,
        )
        better = value <= state.least + slack
        moving = better & (abs(proposal - state.weights).max() >= 0.05)
        return _Newton(state.number + 1, xp.where(better, proposal, state.weights), value, moving)

    losses = loss(logits)
    prior = unit * belief.prior(losses * total / unit)
    alone = losses + xp.diagonal(prior) / total
    best = alone <= alone.min() + slack
    start = _Newton(xp.array(0), best / best.sum(), alone.min(), xp.array(True))
    found = while_loop(lambda state: state.moving & (state.number < _NEWTON_STEPS), improve, start)
    return found.weights[:, None], losses[:, None]
