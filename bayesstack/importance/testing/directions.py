"""The ways in which a group might change the risk, each made unrelated to the kept features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesstack.importance.testing.dictionary import Dictionary, standardise
from bayesstack.importance.testing.remainder import Remainder, Span
from bayesstack.runtime import take

LEAST_OWN = 0.2
"""A direction is tested if the kept features leave this share of its variance unexplained."""

_MOST_PRODUCTS, _MOST_NUMBERS = 300, 10_000_000


class Family(NamedTuple):
    """Directions of one kind, as direction x subject.

    Attributes:
        own: What the kept features leave unexplained.
        formula: The part that they explain in other ways than by their trends.
    """

    own: np.ndarray
    formula: np.ndarray


@dataclass(frozen=True)
class Directions:
    """A group's own variation.

    Attributes:
        trends: One for each column that is not nearly a function of the kept features.
        bends: Their squares.
        curves: Their wavier functions.
        pairs: Products within the group.
        span: The functions of the kept features that have been taken out of them.
        own_share: The largest share of a column's variance that is its own.
    """

    trends: Family
    bends: Family
    curves: Family
    pairs: Family
    span: Span
    own_share: float

    @classmethod
    def of(cls, words: Dictionary, large: np.ndarray, small: np.ndarray) -> "Directions":
        """From the two sets' masks on the encoded columns. No outcome is seen."""
        added = large & ~small
        trends, weight = words.trends(added), words.weight
        if not len(trends):
            none = Family(words.rows[:0], words.rows[:0])
            return cls(none, none, none, none, Span(weight), 0.0)
        others = np.flatnonzero(added[words.source] & ~words.is_trend)
        few = len(trends) * (len(trends) - 1) / 2 <= _room(len(weight))
        first, second = (trends[k] for k in np.triu_indices(len(trends) * few, 1))
        apart = words.owner[first] != words.owner[second]  # a factor's levels do not interact
        pairs = standardise(words.rows[first[apart]] * words.rows[second[apart]], weight)
        targets = np.vstack([words.rows[trends], words.rows[others], pairs])
        fit = Remainder(words, small, targets, len(trends))
        share = fit.unexplained()
        kind = np.concatenate([0 * trends, 2 - words.is_bend[others], np.full(len(pairs), 3)])
        free = share >= LEAST_OWN
        owners = words.source[trends[free[: len(trends)]]]
        free[len(trends) :][: len(others)] &= np.isin(words.source[others], owners)
        families = (take(Family(fit.left, fit.selected), free & (kind == k)) for k in range(4))
        return cls(*families, fit.span, min(float(share[: len(trends)].max()), 1.0))  # type: ignore[call-arg]

    def products(self, partners: np.ndarray) -> Family:
        """The pairs, and each trend times as many of the first partners as there is room for."""
        count, subjects = self.trends.own.shape
        partners = partners[: _room(subjects) // count]
        return Family._make(
            np.vstack([pairs, (trends[:, None] * partners).reshape(-1, subjects)])
            for pairs, trends in zip(self.pairs, self.trends, strict=True)
        )


def _room(subjects: int) -> int:
    return min(_MOST_PRODUCTS, _MOST_NUMBERS // subjects)
