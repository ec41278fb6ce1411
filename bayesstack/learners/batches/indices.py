"""Helpers for the learners that fit an index, which is one number for each subject and output.

Ridge regression, boosted trees and ``Custom`` all fit an index under one of ``core.losses``. These
functions turn a ``Problem`` into that loss, and add the loss's baseline (a constant, or the effect
of time) back to the fitted index.
"""

from collections.abc import Callable

import jax

from bayesstack.compute.arrays import Array, Tree, namespace, take
from bayesstack.core.losses import Loss, PooledLogLoss, SquaredError
from bayesstack.core.numbers import ratio
from bayesstack.learners.batches.problems import PooledProblem, Problem

LEAST_NOISE = 0.03
"""The share of a real target's variance that counts as noise, however well it is fitted."""


def outcomes_of(problem: Problem, fit: Array) -> Tree:
    """Return one fit's padded outcomes, from which ``loss_of`` makes the loss."""
    if isinstance(problem, PooledProblem):
        spans, knots = problem.one(fit)
        return jax.tree.map(problem.sample.padded, spans), knots
    return SquaredError(problem.sample.padded(take(problem.targets, fit)), LEAST_NOISE)


def loss_of(outcomes: Tree) -> Loss:
    """Turn the result of ``outcomes_of`` into a loss. This may be called under ``jit``."""
    return outcomes if isinstance(outcomes, SquaredError) else PooledLogLoss.from_spans(*outcomes)


def local_scoring(
    regress: Callable[[Array, Array], tuple[Tree, Array]], loss: Loss, weight: Array, steps: int
) -> tuple[Tree, Array]:
    """Fit a pooled log loss with any least-squares regression, by iterative reweighting.

    Each step approximates the loss by a quadratic, and regresses that Newton step's working
    response. ``regress(response, weight)`` returns its parameters and its fitted values.

    Returns:
        The last step's parameters, with a leading axis of one output; and the loss's baseline.
    """

    def step(state: tuple[Array, Array], _: None) -> Tree:
        index, baseline = state
        quadratic = loss.near(index, baseline, weight)
        response = index[0] + ratio(quadratic.score[0], quadratic.information)
        parameters, fitted = regress(response, quadratic.information)
        return (fitted[None], quadratic.baseline), parameters

    (index, baseline), by_step = jax.lax.scan(step, loss.start(), length=steps)
    return take(by_step, slice(-1, None)), loss.near(index, baseline, weight).baseline


def shifts(problem: Problem, baseline: Array) -> Array:
    """Return what the baselines add to each output, from coefficients as fit x ... x basis."""
    if isinstance(problem, PooledProblem):
        return namespace(baseline).einsum("fkb,f...b->f...k", problem.knots.baseline, baseline)
    return baseline


def by_inner_fold(index: Array, shift: Array, predictor: Array) -> Array:
    """Return the held-out predictions, as fit x 1 x output x inner fold x row.

    Args:
        index: The fitted index as fit x set x output x inner fold x row. Each value comes from the
            training set that leaves its row out.
        shift: What the baseline adds, as fit x set x training set x output.
        predictor: For each inner fold, the number of the training set that predicts it.
    """
    values = index + shift[:, :, predictor].swapaxes(2, 3)[..., None]
    return values.reshape(len(values), 1, -1, *values.shape[3:])
