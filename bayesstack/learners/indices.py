"""What the learners that fit an index to one of ``core.losses`` share."""

from typing import Any

import jax
import numpy as np

from bayesstack.core.losses import Loss, PooledLogLoss, SquaredError
from bayesstack.learners.problems import PooledProblem, Problem
from bayesstack.runtime import bucket, pad

LEAST_NOISE = 0.03
"""The share of a real target's variance that counts as noise, however well it is fitted."""


def padded(values: Any) -> np.ndarray:
    """Subjects, on the last axis, lengthened so that similar cohorts share compiled code."""
    return pad(values, bucket(values.shape[-1], 32), axis=-1)


def outcomes_of(problem: Problem, fit: int) -> Any:
    """One fit's padded outcomes, from which ``loss_of`` makes the loss."""
    if isinstance(problem, PooledProblem):
        spans, knots = problem.one(fit)
        return jax.tree.map(padded, spans), knots
    return SquaredError(padded(problem.targets[fit]), LEAST_NOISE)  # type: ignore[arg-type]


def loss_of(outcomes: Any) -> Loss:
    """The loss, traceably."""
    return outcomes if isinstance(outcomes, SquaredError) else PooledLogLoss.of(*outcomes)


def sets_of(problem: Problem) -> np.ndarray:
    """Set x encoded column: what each regression may see."""
    if isinstance(problem, PooledProblem):
        return np.ones((1, problem.sample.features.values.shape[1]), bool)
    return problem.masks


def shifts(problem: Problem, baseline: np.ndarray) -> np.ndarray:
    """What baselines, as fit x ... x basis, add to each output."""
    if isinstance(problem, PooledProblem):
        return np.einsum("fkb,f...b->f...k", problem.knots.baseline, baseline)
    return baseline


def by_inner_fold(index: np.ndarray, shift: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    """Held-out values as fit x 1 x output x inner fold x row.

    Args:
        index: Fit x set x output x inner fold x row, each from the training set that lacks it.
        shift: Fit x set x training set x output.
        predictor: The training set that predicts each inner fold.
    """
    values = index + shift[:, :, predictor].swapaxes(2, 3)[..., None]
    return values.reshape(len(values), 1, -1, *values.shape[3:])
