"""What the learners that fit an index to one of ``core.losses`` share."""

import jax

from bayesstack.compute.arrays import Array, Tree, bucket, namespace, pad, take
from bayesstack.compute.mapping import compiled
from bayesstack.core.losses import Loss, PooledLogLoss, SquaredError
from bayesstack.learners.batches.problems import PooledProblem, Problem

LEAST_NOISE = 0.03
"""The share of a real target's variance that counts as noise, however well it is fitted."""


def padded(values: Array) -> Array:
    """Subjects, on the last axis, lengthened so that similar cohorts share compiled code."""
    return pad(values, bucket(values.shape[-1], 32), axis=-1)


def real_outcomes(targets: Array) -> SquaredError:
    """The padded loss of standardised targets, given as target x subject."""
    return SquaredError(padded(targets), LEAST_NOISE)


def outcomes_of(problem: Problem, fit: Array) -> Tree:
    """One fit's padded outcomes, from which ``loss_of`` makes the loss."""
    if isinstance(problem, PooledProblem):
        spans, knots = problem.one(fit)
        return jax.tree.map(padded, spans), knots
    return real_outcomes(take(problem.targets, fit))


def loss_of(outcomes: Tree) -> Loss:
    """The loss, traceably."""
    return outcomes if isinstance(outcomes, SquaredError) else PooledLogLoss.from_spans(*outcomes)


def shifts(problem: Problem, baseline: Array) -> Array:
    """What baselines, as fit x ... x basis, add to each output."""
    if isinstance(problem, PooledProblem):
        return namespace(baseline).einsum("fkb,f...b->f...k", problem.knots.baseline, baseline)
    return baseline


@compiled
def by_inner_fold(index: Array, shift: Array, predictor: Array) -> Array:
    """Held-out values as fit x 1 x output x inner fold x row.

    Args:
        index: Fit x set x output x inner fold x row, each from the training set that lacks it.
        shift: Fit x set x training set x output.
        predictor: The training set that predicts each inner fold.
    """
    values = index + shift[:, :, predictor].swapaxes(2, 3)[..., None]
    return values.reshape(len(values), 1, -1, *values.shape[3:])
