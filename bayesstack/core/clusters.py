"""Variances for rows that are not independent, such as one patient's or one hospital's.

Importance, the scores in ``metrics`` and Cox's standard errors sum influence values within each
cluster before squaring them. The learners use this module to keep a cluster's rows together.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special

from bayesstack.compute.arrays import Array, namespace
from bayesstack.core.numbers import ratio, standardisation

# The design effect is measured on at most this many evenly spaced columns, which bounds its cost.
_MOST_COLUMNS = 200


def renumbered(labels: np.ndarray) -> np.ndarray:
    """Return the labels as 0, 1, 2, ..., with no number unused."""
    return np.unique(labels, return_inverse=True)[1].ravel()


class Clusters(NamedTuple):
    """The grouping of subjects that turns their influence values into a cluster-robust variance.

    Attributes:
        number: The number of each subject's cluster.
        order: The subjects' positions, sorted by cluster.
        starts: Where each cluster starts in ``order``.
        inflation: The factor on a sum of squares that allows for having few clusters.
    """

    number: Array
    order: Array
    starts: Array
    inflation: Array

    @classmethod
    def from_labels(cls, labels: np.ndarray, weight: np.ndarray, means: int = 1) -> "Clusters":
        """Group subjects by their labels, and work out the allowance for having few clusters.

        ``means`` is the number of means on which the values were centred, such as one in each fold.
        The inflation restores those degrees of freedom to Kish's effective number of clusters, and
        widens normal 95% limits to Student's.
        """
        number = renumbered(labels)
        sizes = np.bincount(number)
        totals = np.bincount(number, weight)
        df = max(totals.sum() ** 2 / (totals @ totals) - means, 1)
        student = special.stdtrit(df, 0.975) / special.ndtri(0.975)
        inflation = np.asarray(student**2 * (df + means) / df)
        return cls(number, np.argsort(number, stable=True), np.cumsum(sizes) - sizes, inflation)

    def sums(self, values: Array) -> Array:
        """Sum values within each cluster, from ... x subject to ... x cluster."""
        if namespace(self, values) is np:
            return np.add.reduceat(values[..., self.order], self.starts, axis=-1)
        zeros = jnp.zeros((*values.shape[:-1], len(self.starts)), values.dtype)
        return zeros.at[..., self.number].add(values)


def independent(values: Array, clusters: Clusters | None) -> Array:
    """Turn subjects' terms of a sum into independent terms, whose squares sum to its variance."""
    return values if clusters is None else clusters.sums(values) * clusters.inflation**0.5


def design_effect(
    values: np.ndarray, residual: np.ndarray, weight: np.ndarray, labels: np.ndarray
) -> float:
    """Estimate how many rows tell as much about a feature's effect as one independent subject.

    This is the variance of the features' marginal scores when they are summed by cluster, over that
    when they are not. It is at least 1.
    """
    columns = values[:, :: -(-values.shape[1] // _MOST_COLUMNS) or 1]
    centre, scale = standardisation(columns, weight)
    scores = ((columns - centre) / scale).T * weight * residual
    clustered_variance = (Clusters.from_labels(labels, weight).sums(scores) ** 2).sum()
    return max(float(ratio(clustered_variance, (scores**2).sum())), 1)


def shuffled_rows(rng: np.random.Generator, rows: int, labels: np.ndarray | None) -> np.ndarray:
    """Return a random order of the rows, in which the rows of each cluster stay together."""
    if labels is None:
        return rng.permutation(rows)
    return np.argsort(rng.permutation(labels.max() + 1)[labels], stable=True)
