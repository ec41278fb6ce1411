"""Assigning subjects to folds, and laying the folds side by side in one array.

``data.folds`` and ``core.importance`` draw the cross-fitting folds with these functions, and the
learners draw their inner folds. The learners and the scoring stage lay the folds side by side, so
that the fold is an axis that their kernels can map over.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, namespace, put, sums_by
from bayesstack.core.clusters import renumbered
from bayesstack.core.sample import Sample

type InnerFolds = int | Callable[[Sample], np.ndarray]
"""A learner's inner folds: their number, or a function that gives each subject's fold."""


def balanced_folds(strata: Array, count: int, shuffled: Array) -> Array:
    """Deal fold numbers to subjects in a shuffled order, one stratum after another."""
    xp, n = namespace(strata, shuffled), len(strata)
    order = shuffled[xp.argsort(strata[shuffled], stable=True)]
    return put(np.zeros(n, int), order, np.arange(n) % count)


def whole_cluster_folds(
    cluster: np.ndarray, events: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Deal fold numbers to whole clusters, so that events, and then sizes, are spread evenly."""
    number = renumbered(cluster)
    strata = np.bincount(number, events) * (len(number) + 1) + np.bincount(number)
    return np.asarray(balanced_folds(-strata, count, rng.permutation(len(strata))))[number]


def random_folds(key: jax.Array, event: Array, count: int = 5) -> jax.Array:
    """Draw the folds that ``importance`` uses for a key, with the events spread evenly.

    Args:
        key: A JAX random key.
        event: Each subject's event indicator or cause, on which the folds are stratified.
        count: The number of folds.

    Returns:
        Each subject's fold, from 0 to ``count - 1``.

    Example:
        >>> import bayesstack as bs
        >>> import jax
        >>> event = jax.numpy.arange(20) < 10
        >>> folds = bs.core.random_folds(jax.random.key(0), event)
        >>> jax.numpy.bincount(folds[event]).tolist()
        [2, 2, 2, 2, 2]
    """
    shuffled = jax.random.permutation(key, len(event))
    return jnp.asarray(balanced_folds(jnp.asarray(event, int), count, shuffled))


def fold_sizes(folds: Array, count: int) -> Array:
    """Count the subjects in each fold."""
    return sums_by(folds, np.ones(len(folds)), count).astype(int)


def side_by_side(folds: Array, count: int, width: int) -> tuple[Array, Array]:
    """Return row numbers as fold x width, and a mask of those that are not padding."""
    xp = namespace(folds)
    sizes = fold_sizes(folds, count)
    real = xp.arange(width) < sizes[:, None]
    place = xp.where(real, (xp.cumsum(sizes) - sizes)[:, None] + xp.arange(width), 0)
    return xp.where(real, xp.argsort(folds, stable=True)[place], 0), real
