"""The feature sets that Shapley importance averages over, and their weights.

A group's Shapley share is a weighted mean of what it adds to sets of the other groups. The mean is
over all such sets, or over those met along random orders of the groups. ``inputs.comparisons``
chooses the terms before the pipeline runs, and ``Evaluation`` then averages by them.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesstack.compute.arrays import Array
from bayesstack.core.numbers import ratio


class ShapleyTerms(NamedTuple):
    """Each group's share, as a weighted mean of its gains over several sets.

    Attributes:
        large: The number of a set that has the group, as group x term.
        small: The number of the same set without the group, as group x term.
        weight: Each term's weight in the mean.
        sampled: Whether the terms are random orders, each followed by its reverse.
        alone: The sets for testing each group alone, as 2 x group: the set with this group and no
            other, and then that set without it.
    """

    large: np.ndarray
    small: np.ndarray
    weight: np.ndarray
    sampled: bool
    alone: np.ndarray | None = None

    @classmethod
    def exact(cls, groups: int) -> tuple["ShapleyTerms", np.ndarray]:
        """Return the terms over every set of groups, and those sets as a mask of set x group."""
        members = (np.arange(2**groups)[:, None] >> np.arange(groups)) % 2 == 1
        small = np.array([np.flatnonzero(~column) for column in members.T])
        weight = 1 / (groups * special.comb(groups - 1, members[small[0]].sum(1)))
        return cls(small + 2 ** np.arange(groups)[:, None], small, weight, False), members

    @classmethod
    def along_orders(
        cls, groups: int, pairs: int, rng: np.random.Generator
    ) -> tuple["ShapleyTerms", np.ndarray]:
        """Return the terms along random orders of the groups, and their sets as set x group.

        Groups are added one by one, so the shares still sum to the gain from all of them. Each
        order is paired with its reverse, so each of two groups comes first as often as the other.
        """
        places = rng.permuted(np.tile(np.arange(groups), (pairs, 1)), axis=1)
        places = np.stack([places, groups - 1 - places], 1).reshape(-1, groups)
        members = places[:, None] < np.arange(groups + 1)[:, None]
        small = places.T + (groups + 1) * np.arange(2 * pairs)
        weight = np.full(2 * pairs, 0.5 / pairs)
        return cls(small + 1, small, weight, True), members.reshape(-1, groups)

    def matrix(self, sets: int) -> np.ndarray:
        """Return the matrix that averages the sets' values.

        It has a row for each group's mean over its large sets, and then a row for each group's mean
        over its small sets.
        """
        return np.array([np.bincount(row, self.weight, sets) for row in [*self.large, *self.small]])

    @staticmethod
    def rebalanced(estimates: np.ndarray, least: np.ndarray, total: np.ndarray) -> np.ndarray:
        """Make time x group shares sum to each time's total again, after some were raised.

        Each share gives up the same fraction of what it has above its least value.
        """
        spare = estimates - least
        kept_fraction = ratio(total - least.sum(1), spare.sum(1)).clip(0, 1)
        return least + kept_fraction[:, None] * spare

    def sampling_variance(self, values: Array) -> Array | float:
        """Return the variance that comes from sampling the orders, as time x group.

        ``values`` is the predictiveness as time x set. The variance is inflated so that normal 95%
        limits become Student's.
        """
        if not self.sampled:
            return 0.0
        gains = values[:, self.large] - values[:, self.small]
        pairs = len(self.weight) // 2
        student = special.stdtrit(pairs - 1, 0.975) / special.ndtri(0.975)
        by_pair = (gains[..., ::2] + gains[..., 1::2]) / 2
        return float(student**2 / pairs) * by_pair.var(-1, ddof=1)
