"""Rows that are not independent, such as one patient's or one hospital's."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special

from bayesstack.compute.arrays import Array, namespace
from bayesstack.core.numbers import ratio, standardisation

_MOST_COLUMNS = 200  # on which the design effect is measured


def renumbered(labels: np.ndarray) -> np.ndarray:
    """Labels as 0, 1, 2, ..., with none unused."""
    return np.unique(labels, return_inverse=True)[1].ravel()


class Clusters(NamedTuple):
    """What turns subjects' influence values into a variance.

    Attributes:
        number: Each subject's cluster.
        order: The subjects, cluster by cluster.
        starts: Where each cluster starts among them.
        inflation: What a sum of squares is multiplied by, since clusters may be few.
    """

    number: Array
    order: Array
    starts: Array
    inflation: Array

    @classmethod
    def from_labels(cls, labels: np.ndarray, weight: np.ndarray, means: int = 1) -> "Clusters":
        """For values that were centred on so many means, such as one in each fold.

        The inflation restores those degrees of freedom, and widens normal 95% limits to Student's.
        """
        number = renumbered(labels)
        sizes, totals = np.bincount(number), np.bincount(number, weight)
        freedom = max(totals.sum() ** 2 / (totals @ totals) - means, 1)
        student = special.stdtrit(freedom, 0.975) / special.ndtri(0.975)
        inflation = np.asarray(student**2 * (freedom + means) / freedom)
        return cls(number, np.argsort(number, stable=True), np.cumsum(sizes) - sizes, inflation)

    def sums(self, values: Array) -> Array:
        """From ... x subject to ... x cluster."""
        if namespace(self, values) is np:
            return np.add.reduceat(values[..., self.order], self.starts, axis=-1)
        zeros = jnp.zeros((*values.shape[:-1], len(self.starts)), values.dtype)
        return zeros.at[..., self.number].add(values)


def independent(values: Array, clusters: Clusters | None) -> Array:
    """Subjects' terms of a sum as independent terms, whose squares add up to its variance."""
    return values if clusters is None else clusters.sums(values) * clusters.inflation**0.5


def design_effect(
    values: np.ndarray, residual: np.ndarray, weight: np.ndarray, labels: np.ndarray
) -> float:
    """How many rows tell as much about a feature's effect as one independent subject would."""
    columns = values[:, :: -(-values.shape[1] // _MOST_COLUMNS) or 1]
    centre, scale = standardisation(columns, weight)
    scores = ((columns - centre) / scale).T * weight * residual
    together = (Clusters.from_labels(labels, weight).sums(scores) ** 2).sum()
    return max(float(ratio(together, (scores**2).sum())), 1)


def shuffled_rows(rng: np.random.Generator, rows: int, labels: np.ndarray | None) -> np.ndarray:
    """A random order of the rows in which each cluster's stay together."""
    if labels is None:
        return rng.permutation(rows)
    return np.argsort(rng.permutation(labels.max() + 1)[labels], stable=True)
