"""Assigning subjects to folds, and laying the folds side by side."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, namespace, put, sums_by
from bayesstack.core.clusters import renumbered
from bayesstack.core.sample import Sample

type InnerFolds = int | Callable[[Sample], np.ndarray]
"""A learner's folds: their number, or a function that gives each subject's."""


def balanced_folds(strata: Array, count: int, shuffled: Array) -> Array:
    """Fold numbers, dealt to subjects in a shuffled order, one stratum after another."""
    xp, n = namespace(strata, shuffled), len(strata)
    order = shuffled[xp.argsort(strata[shuffled], stable=True)]
    return put(np.zeros(n, int), order, np.arange(n) % count)


def whole_cluster_folds(
    cluster: np.ndarray, events: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Fold numbers, dealt to clusters so that events, and then sizes, are spread evenly."""
    number = renumbered(cluster)
    kinds = np.bincount(number, events) * (len(number) + 1) + np.bincount(number)
    return np.asarray(balanced_folds(-kinds, count, rng.permutation(len(kinds))))[number]


def random_folds(key: jax.Array, event: Array, count: int = 5) -> jax.Array:
    """The fold of each subject that ``importance`` draws from a key. Events are spread evenly."""
    shuffled = jax.random.permutation(key, len(event))
    return jnp.asarray(balanced_folds(jnp.asarray(event, int), count, shuffled))


def fold_sizes(folds: Array, count: int) -> Array:
    """The number of subjects in each fold."""
    return sums_by(folds, np.ones(len(folds)), count).astype(int)


def side_by_side(folds: Array, count: int, width: int) -> tuple[Array, Array]:
    """Row numbers as fold x width, and which of them are real rather than padding."""
    xp, sizes = namespace(folds), fold_sizes(folds, count)
    real = xp.arange(width) < sizes[:, None]
    place = xp.where(real, (xp.cumsum(sizes) - sizes)[:, None] + xp.arange(width), 0)
    return xp.where(real, xp.argsort(folds, stable=True)[place], 0), real
