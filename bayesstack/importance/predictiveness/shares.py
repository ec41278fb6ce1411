"""Shapley's average over feature sets: of all of them, or of those along sampled orders."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesstack.compute.arrays import Array
from bayesstack.core.numbers import ratio


class ShapleyTerms(NamedTuple):
    """Each group's share, as a weighted mean of its gains over several sets.

    Attributes:
        large: Group x term: a set that has the group.
        small: The same set without it.
        weight: Each term's.
        sampled: Whether the terms are random orders, each followed by its reverse.
        alone: 2 x group: the set with no other group, and that set without this one.
    """

    large: np.ndarray
    small: np.ndarray
    weight: np.ndarray
    sampled: bool
    alone: np.ndarray | None = None

    @classmethod
    def exact(cls, groups: int) -> tuple["ShapleyTerms", np.ndarray]:
        """Over every set. They come too, as set x group."""
        members = (np.arange(2**groups)[:, None] >> np.arange(groups)) % 2 == 1
        small = np.array([np.flatnonzero(~column) for column in members.T])
        weight = 1 / (groups * special.comb(groups - 1, members[small[0]].sum(1)))
        return cls(small + 2 ** np.arange(groups)[:, None], small, weight, False), members

    @classmethod
    def along_orders(
        cls, groups: int, pairs: int, rng: np.random.Generator
    ) -> tuple["ShapleyTerms", np.ndarray]:
        """Groups are added one by one, so the shares still sum to the gain from all of them.

        With an order's reverse, each of two groups comes first as often as the other.
        """
        places = rng.permuted(np.tile(np.arange(groups), (pairs, 1)), axis=1)
        places = np.stack([places, groups - 1 - places], 1).reshape(-1, groups)
        members = places[:, None] < np.arange(groups + 1)[:, None]
        small = places.T + (groups + 1) * np.arange(2 * pairs)
        weight = np.full(2 * pairs, 0.5 / pairs)
        return cls(small + 1, small, weight, True), members.reshape(-1, groups)

    def matrix(self, sets: int) -> np.ndarray:
        """Each group's mean over its large sets, and then each one's over its small sets."""
        return np.array([np.bincount(row, self.weight, sets) for row in [*self.large, *self.small]])

    @staticmethod
    def rebalanced(estimates: np.ndarray, least: np.ndarray, total: np.ndarray) -> np.ndarray:
        """Time x group shares that sum to each time's total again, after some were raised.

        Each gives up the same part of what it has above its least value.
        """
        spare = estimates - least
        kept = ratio(total - least.sum(1), spare.sum(1)).clip(0, 1)
        return least + kept[:, None] * spare

    def sampling_variance(self, values: Array) -> Array | float:
        """Time x group, from time x set. It widens normal 95% limits to Student's."""
        if not self.sampled:
            return 0.0
        gains, pairs = values[:, self.large] - values[:, self.small], len(self.weight) // 2
        student = special.stdtrit(pairs - 1, 0.975) / special.ndtri(0.975)
        by_pair = (gains[..., ::2] + gains[..., 1::2]) / 2
        return float(student**2 / pairs) * by_pair.var(-1, ddof=1)
