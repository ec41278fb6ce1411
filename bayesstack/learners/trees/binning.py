"""The features cut into bins, and the choice of the columns that a tree may split.

``TreeSolver`` and the oracles' second regression each bin a sample once. They then ask
``Binned.search`` for the columns and costs that ``core.trees.fit_trees`` needs for each fit.
"""

from dataclasses import dataclass

import jax
import numpy as np

from bayesstack.compute.arrays import (
    Array,
    Picked,
    bucket,
    listed,
    namespace,
    pad,
    resized,
    strongest,
)
from bayesstack.compute.control import cond, over
from bayesstack.compute.sizes import padded_features
from bayesstack.core.numbers import in_order, ratio, standardisation, weighted_quantiles
from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.core.trees import SplitSearch
from bayesstack.learners.smooth.screening import SCREENING_ROWS, row_count

FEWEST_TREES = 32
"""The limit on the number of trees in a small cohort. A large one has twice as many."""

# One fit may split at most this many columns. Raising it screens out fewer, and slows each tree.
_MOST_COLUMNS = 20
# The first few trees may start from any column, and each later one from a random share of them.
# That finds interactions whose features do little alone.
_FREE_ROOTS = 4
_ROOT_SHARE = 0.4
# The number of bins is a power of two with an exponent between these, so from 32 to 256.
_FEWEST_BIN_BITS = 5
_MOST_BIN_BITS = 8
# A split's cost, the prior log odds against it, is the log of the number of usable columns, which
# is taken to be at least this. The cost is then adjusted for whether the column has several cut
# points or only one. Raising any of the three makes splits rarer.
_FEWEST_CANDIDATES = 4
_SEVERAL_CUTS_COST = 0.5
_ONE_CUT_COST = -1


def _cut_points(column: Array, weight: Array, n_bins: int) -> Array:
    """Return one column's cut points: midpoints between its values, padded with infinity.

    If there are more distinct values than bins, the cuts are near the quantiles.
    """
    xp = namespace(column)
    ranked, share = in_order(column, weight)
    following = xp.append(ranked[1:], ranked[-1])
    rises = following > ranked

    def near_quantiles() -> Array:
        quantiles = weighted_quantiles(ranked, share, np.arange(1, n_bins) / n_bins)
        ends = xp.searchsorted(ranked, quantiles, "right").clip(max=(ranked < ranked[-1]).sum())
        return Picked((ends - 1).clip(0), ends > 0).mask(len(ranked))

    positions, real = listed(cond(rises.sum() >= n_bins, near_quantiles, lambda: rises), n_bins - 1)
    return xp.where(
        real, ranked[positions] + (following[positions] - ranked[positions]) / 2, np.inf
    )


def bins_of(cuts: Array, values: Array) -> Array:
    """Return each subject's bin, as column x subject.

    Columns of padding are zeros. With no features, there is at least one of those.
    """
    xp = namespace(cuts, values)
    if not values.shape[1]:
        return xp.zeros((max(len(cuts), 1), len(values)), np.int32)
    by_column = cuts[: values.shape[1]], values.T
    return pad(over(lambda item: xp.searchsorted(*item).astype(np.int32), by_column), len(cuts))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Binned:
    """A sample whose features are cut into bins, ready for any number of searches for splits.

    Attributes:
        cuts: Where each column's bins end, as column x cut, padded with infinity.
        bins: Each subject's bin, as column x padded subject.
        roots: Whether a tree may make its first split on each of a search's columns, as tree x
            place in the search.
        rows: The subjects on which columns are screened.
        trends: The standardised bin numbers and their standardised squares, as 2 x column x
            screening subject.
    """

    cuts: Array
    bins: Array
    roots: Array
    rows: Array
    trends: Array

    @classmethod
    def from_sample(cls, sample: Sample, most_trees: int | None) -> "Binned":
        """Bin a sample. More subjects get more bins and, by default, more trees."""
        root_n = np.sqrt(row_count(sample.weight))
        rng = Stream.TREES.generator(sample.seed)
        trees = most_trees or bucket(int(np.clip(root_n, FEWEST_TREES, 2 * FEWEST_TREES)))
        root_draws = rng.uniform(size=(_MOST_COLUMNS, trees)).T
        rows = np.sort(rng.permutation(len(sample))[:SCREENING_ROWS])
        n_bins = 2 ** int(np.clip(np.log2(2 * root_n), _FEWEST_BIN_BITS, _MOST_BIN_BITS))
        return _binned(sample, root_draws, rows, n_bins=n_bins)

    @property
    def n_bins(self) -> int:
        """How many bins a column may have."""
        return self.cuts.shape[1] + 1

    def search(self, visible: Array, scores: Array) -> tuple[SplitSearch, Array]:
        """Return a search for splits among the visible columns, and the column in each place of it.

        If there are too many columns, it takes those whose bins are most associated with the scores
        (output x subject), in a straight line or a U. A split costs the log of the number of
        columns, as a term of the smooth learners does.
        """
        xp = namespace(self, visible, scores)
        places = self.roots.shape[1]
        width = len(self.bins)
        n_cuts = pad(xp.isfinite(self.cuts).sum(1), width)
        usable = resized(visible, width) & (n_cuts > 0)

        def screened() -> Array:
            strength = ((self.trends @ scores[:, self.rows].T) ** 2).sum((0, 2)) * usable
            # Rounding keeps the order of duplicate columns from depending on the last digits.
            rounded = ratio(strength, strength.max()).round(9)
            return strongest(xp.where(usable, rounded, -np.inf), places).mask(width)

        chosen = cond(usable.sum() > places, screened, lambda: usable) if width > places else usable
        columns, real = listed(chosen, places)
        log_candidates = xp.log(xp.maximum(usable.sum(), _FEWEST_CANDIDATES))
        cost = xp.where(
            real,
            log_candidates + xp.where(n_cuts[columns] > 1, _SEVERAL_CUTS_COST, _ONE_CUT_COST),
            np.inf,
        )
        # A tree whose drawn roots are all masked may start anywhere.
        roots = self.roots | ~(self.roots & real).any(1, keepdims=True)
        return SplitSearch(self.bins[columns], cost, roots), columns


def _binned(sample: Sample, root_draws: Array, rows: Array, *, n_bins: int) -> Binned:
    values, weight = sample.values, sample.weight
    xp = namespace(values)
    cuts = xp.zeros((0, n_bins - 1))
    if values.shape[1]:
        cuts = over(lambda column: _cut_points(column, weight, n_bins), values.T)
    cuts = pad(cuts, padded_features(values), constant_values=np.inf)
    bins = bins_of(cuts, values)
    root_draws = root_draws[:, : len(bins)]
    root_draws = xp.where(
        xp.arange(root_draws.shape[1]) < xp.isfinite(cuts[:, 0]).sum(), root_draws, 1
    )
    roots = (root_draws < _ROOT_SHARE) | (root_draws == root_draws.min(1, keepdims=True))

    def standard(columns: Array) -> Array:
        centre, scale = standardisation(columns, weight[rows] + 1e-30)
        return (columns - centre) / scale

    linear = standard(bins[:, rows].T)
    roots |= xp.arange(len(roots))[:, None] < _FREE_ROOTS
    trends = xp.stack([linear.T, standard(linear**2).T])
    return Binned(cuts, sample.padded(bins), roots, rows, trends)
