"""Features cut into bins, and the choice of the columns that a tree may split."""

from dataclasses import dataclass

import jax
import numpy as np

from bayesstack.compute.arrays import Array, Picked, bucket, listed, namespace, pad, strongest
from bayesstack.compute.control import cond, over
from bayesstack.compute.mapping import compiled
from bayesstack.core.numbers import in_order, ratio, standardisation, weighted_quantiles
from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.core.trees import SplitSearch
from bayesstack.learners.batches.indices import padded
from bayesstack.learners.smooth.screening import SCREENING_ROWS, row_count

FEWEST_TREES = 32
"""The limit on the number of trees in a small cohort. A large one has twice as many."""

_MOST_COLUMNS = 20
_FREE_ROOTS, _ROOT_SHARE = 4, 0.4  # after some trees, each starts from a random share of columns


def _cut_points(column: Array, weight: Array, n_bins: int) -> Array:
    """Midpoints between values, near their quantiles, padded with infinity."""
    xp, (ranked, share) = namespace(column), in_order(column, weight)
    following = xp.append(ranked[1:], ranked[-1])
    rises = following > ranked

    def near_quantiles() -> Array:
        quantiles = weighted_quantiles(ranked, share, np.arange(1, n_bins) / n_bins)
        ends = xp.searchsorted(ranked, quantiles, "right").clip(max=(ranked < ranked[-1]).sum())
        return Picked((ends - 1).clip(0), ends > 0).mask(len(ranked))

    at, real = listed(cond(rises.sum() >= n_bins, near_quantiles, lambda: rises), n_bins - 1)
    return xp.where(real, ranked[at] + (following[at] - ranked[at]) / 2, np.inf)


@compiled
def bins_of(cuts: Array, values: Array) -> Array:
    """Each subject's bin, as column x subject. There is at least one column."""
    xp = namespace(cuts, values)
    if not len(cuts):
        return xp.zeros((1, len(values)), np.int32)
    return over(lambda one: xp.searchsorted(*one).astype(np.int32), (cuts, values.T))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Binned:
    """A sample in bins, ready for any number of searches.

    Attributes:
        cuts: Column x cut: where its bins end, padded with infinity.
        bins: Column x padded subject.
        roots: Tree x place in a search: where each tree may start.
        rows: The subjects on which columns are screened.
        trends: 2 x column x those subjects: standardised bins, and their squares.
    """

    cuts: Array
    bins: Array
    roots: Array
    rows: Array
    trends: Array

    @classmethod
    def from_sample(cls, sample: Sample, most_trees: int | None) -> "Binned":
        """More subjects get more bins and, by default, more trees."""
        root, rng = np.sqrt(row_count(sample.weight)), Stream.TREES.generator(sample.seed)
        trees = most_trees or bucket(int(np.clip(root, FEWEST_TREES, 2 * FEWEST_TREES)))
        chance = rng.uniform(size=(_MOST_COLUMNS, trees)).T
        rows = np.sort(rng.permutation(len(sample))[:SCREENING_ROWS])
        n_bins = 2 ** int(np.clip(np.log2(2 * root), 5, 8))
        return _binned(sample.values, sample.weight, chance, rows, n_bins=n_bins)

    @property
    def n_bins(self) -> int:
        """How many bins a column may have."""
        return self.cuts.shape[1] + 1

    @compiled
    def search(self, visible: Array, scores: Array) -> tuple[SplitSearch, Array]:
        """A search among some columns, and the column in each of its places.

        If there are too many, it takes those whose bins go most with the scores (output x subject),
        in a straight line or a U. A split costs the log of the number of columns, as a term does.
        """
        xp, places, width = namespace(self, visible, scores), self.roots.shape[1], len(self.bins)
        cuts = pad(xp.isfinite(self.cuts).sum(1), width)
        usable = pad(visible, width) & (cuts > 0)

        def screened() -> Array:
            strength = ((self.trends @ scores[:, self.rows].T) ** 2).sum((0, 2)) * usable
            # Rounding keeps the order of copies from depending on the last digits.
            rounded = ratio(strength, strength.max()).round(9)
            return strongest(xp.where(usable, rounded, -np.inf), places).mask(width)

        chosen = cond(usable.sum() > places, screened, lambda: usable) if width > places else usable
        columns, real = listed(chosen, places)
        log_candidates = xp.log(xp.maximum(usable.sum(), 4))
        cost = xp.where(real, log_candidates + xp.where(cuts[columns] > 1, 0.5, -1), np.inf)
        # A tree whose drawn roots are all masked may start anywhere.
        roots = self.roots | ~(self.roots & real).any(1, keepdims=True)
        return SplitSearch(self.bins[columns], cost, roots), columns


@compiled
def _binned(values: Array, weight: Array, chance: Array, rows: Array, *, n_bins: int) -> Binned:
    xp = namespace(values)
    cuts = xp.zeros((0, n_bins - 1))
    if values.shape[1]:
        cuts = over(lambda column: _cut_points(column, weight, n_bins), values.T)
    bins = bins_of(cuts, values)
    chance = chance[:, : len(bins)]
    chance = xp.where(xp.arange(chance.shape[1]) < xp.isfinite(cuts[:, 0]).sum(), chance, 1)
    roots = (chance < _ROOT_SHARE) | (chance == chance.min(1, keepdims=True))

    def standard(columns: Array) -> Array:
        centre, scale = standardisation(columns, weight[rows] + 1e-30)
        return (columns - centre) / scale

    linear = standard(bins[:, rows].T)
    roots |= xp.arange(len(roots))[:, None] < _FREE_ROOTS
    return Binned(cuts, padded(bins), roots, rows, xp.stack([linear.T, standard(linear**2).T]))
