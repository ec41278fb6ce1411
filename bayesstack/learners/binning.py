"""Features cut into bins, and the choice of the columns that a tree may split."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.core.trees import Search
from bayesstack.data.folds import weighted_quantiles
from bayesstack.data.values import generator
from bayesstack.learners.basis import standardisation
from bayesstack.learners.indices import padded
from bayesstack.learners.problems import Sample
from bayesstack.learners.screening import SCREENING_ROWS, row_count
from bayesstack.runtime import bucket, pad

FEWEST_TREES = 32
"""The limit on the number of trees in a small cohort. A large one has twice as many."""

_MOST_COLUMNS = 20
_FREE_ROOTS, _ROOT_SHARE = 4, 0.4  # after some trees, each starts from a random share of columns


def cut_points(values: np.ndarray, weight: np.ndarray, n_bins: int) -> np.ndarray:
    """Column x cut: midpoints between values, near their quantiles. Infinity pads a row."""
    values, weight = values[weight > 0], weight[weight > 0]
    cuts, levels = np.full((values.shape[1], n_bins - 1), np.inf), np.arange(1, n_bins) / n_bins
    for column, row in zip(values.T, cuts, strict=True):
        distinct, position = np.unique(column, return_inverse=True)
        below = np.arange(len(distinct) - 1)
        if len(distinct) > n_bins:
            at = weighted_quantiles(np.arange(len(distinct)), np.bincount(position, weight), levels)
            below = np.unique(at.clip(max=len(distinct) - 2))
        row[: len(below)] = distinct[below] + (distinct[below + 1] - distinct[below]) / 2
    return cuts


def bins_of(cuts: np.ndarray, values: Any) -> Any:
    """Each subject's bin, as column x subject. There is at least one column."""
    if isinstance(values, jax.Array) and len(cuts):
        return jax.vmap(jnp.searchsorted)(cuts, values.T)
    bins = np.zeros((max(len(cuts), 1), len(values)), np.int32)
    for j, row in enumerate(cuts):
        bins[j] = np.searchsorted(row, values[:, j])
    return bins


@dataclass(frozen=True)
class Binned:
    """A sample in bins, ready for any number of searches.

    Attributes:
        cuts: See ``cut_points``.
        bins: Column x padded subject.
        roots: Tree x place in a search: where each tree may start.
        rows: The subjects on which columns are screened.
        trends: 2 x column x those subjects: standardised bins, and their squares.
    """

    cuts: np.ndarray
    bins: np.ndarray
    roots: np.ndarray
    rows: np.ndarray
    trends: np.ndarray

    @classmethod
    def of(cls, sample: Sample, most_trees: int | None) -> "Binned":
        """More subjects get more bins and, by default, more trees."""
        values, root = sample.features.values, np.sqrt(row_count(sample.weight))
        cuts = cut_points(values, sample.weight, 2 ** int(np.clip(np.log2(2 * root), 5, 8)))
        bins, rng = bins_of(cuts, values), generator(sample.seed, 8)
        trees = most_trees or bucket(int(np.clip(root, FEWEST_TREES, 2 * FEWEST_TREES)))
        chance = rng.uniform(size=(_MOST_COLUMNS, trees))[: len(bins)].T
        roots = (chance < _ROOT_SHARE) | (chance == chance.min(1, keepdims=True))
        roots[:_FREE_ROOTS] = True
        rows = np.sort(rng.permutation(len(values))[:SCREENING_ROWS])

        def standard(columns: np.ndarray) -> np.ndarray:
            centre, scale = standardisation(columns, sample.weight[rows] + 1e-300)
            return (columns - centre) / scale

        linear = standard(bins[:, rows].T)
        return cls(cuts, padded(bins), roots, rows, np.stack([linear.T, standard(linear**2).T]))

    @property
    def n_bins(self) -> int:
        """How many bins a column may have."""
        return self.cuts.shape[1] + 1

    def search(self, visible: np.ndarray, scores: np.ndarray) -> tuple[Search, np.ndarray]:
        """A search among some columns, and the column in each of its places.

        If there are too many, it takes those whose bins go most with the scores (output x subject),
        in a straight line or a U. A split costs the log of the number of columns, as a term does.
        """
        places = self.roots.shape[1]
        columns = np.flatnonzero(visible & np.isfinite(self.cuts[:, 0]))
        rivals = np.log(max(len(columns), 4))
        if len(columns) > places:
            strength = ((self.trends @ scores[:, self.rows].T) ** 2).sum((0, 2))[columns]
            # Rounding keeps the order of copies from depending on the last digits.
            rounded = (strength / (strength.max() + 1e-300)).round(9)
            columns = np.sort(columns[np.argsort(-rounded, kind="stable")[:places]])
        cost = np.full(places, np.inf)
        cost[: len(columns)] = rivals + np.where(np.isfinite(self.cuts[columns, 1]), 0.5, -1)
        columns = pad(columns, places)
        # A tree whose drawn roots are all masked may start anywhere.
        roots = self.roots | ~(self.roots & np.isfinite(cost)).any(1, keepdims=True)
        return Search(self.bins[columns], cost, roots), columns  # type: ignore[arg-type]
