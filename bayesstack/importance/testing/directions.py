"""The ways in which a group might change the risk, each made unrelated to the kept features."""

from dataclasses import dataclass

import numpy as np

from bayesstack.importance.testing.dictionary import Dictionary, standardise, strongest
from bayesstack.importance.testing.remainder import Explainer, Remainder, Span
from bayesstack.runtime import take

# The share of a direction's variance that must be its own: less if the rest is linear in the kept
# columns, because that part is taken out exactly.
_LEAST_OWN, _LEAST_OWN_IF_LINEAR, _NEARLY_LINEAR = 0.25, 0.1, 0.25
_MOST_PAIRS, _MOST_NUMBERS, _CROSSED = 300, 10_000_000, 8


@dataclass(frozen=True)
class Directions:
    """A group's own variation.

    Attributes:
        trends: One for each column that is not nearly a function of the kept features.
        bends: Their squares.
        curves: Their wavier functions.
        pairs: Products within the group.
        span: The functions of the kept features that have been taken out of them.
        freedom: Its ``freedom``, which every time shares.
    """

    trends: Remainder
    bends: Remainder
    curves: Remainder
    pairs: Remainder
    span: Span
    freedom: np.ndarray

    @classmethod
    def of(
        cls, words: Dictionary, large: np.ndarray, small: np.ndarray
    ) -> tuple["Directions | None", float]:
        """From the two sets' masks on the encoded columns; no outcome is seen.

        Gives none if every column is nearly a function of the kept ones, and the largest share of a
        column's variance that is its own.
        """
        added, weight = large & ~small, words.weight
        trends = words.trends(added)
        if not len(trends):
            return None, 0.0
        explainer = Explainer(words, small)
        found = explainer.explain(words.rows[trends])
        own_share = min(float(explainer.unexplained(found.own).max()), 1.0)
        free = _has_own_variation(found, explainer)
        if not free.any():
            return None, own_share
        trends = trends[free]
        others = np.flatnonzero(np.isin(words.source, words.source[trends]) & ~words.is_trend)
        few = len(trends) * (len(trends) - 1) / 2 <= min(_MOST_PAIRS, _MOST_NUMBERS / len(weight))
        first, second = (trends[k] for k in np.triu_indices(len(trends) * few, 1))
        apart = words.owner[first] != words.owner[second]  # a factor's levels do not interact
        pairs = standardise(words.rows[first[apart]] * words.rows[second[apart]], weight)
        rest = explainer.explain(np.vstack([words.rows[others], pairs]), cuts=False)
        kind = np.append(np.where(words.is_bend[others], "bend", "curve"), ["pair"] * len(pairs))
        usable = _has_own_variation(rest, explainer)
        bends, curves, paired = (
            take(rest, usable & (kind == k)) for k in ("bend", "curve", "pair")
        )
        span = explainer.span
        return cls(take(found, free), bends, curves, paired, span, span.freedom()), own_share

    def products(self, partners: np.ndarray, residual: np.ndarray) -> tuple[Remainder, int]:
        """The pairs, and the trends' products with partners; and how many there are in all.

        Only the largest covariance with the weighted residual counts, so few need to be made.
        """
        covariances = np.abs((self.trends.own * residual) @ partners.T)
        covariances /= np.linalg.norm(self.trends.own, axis=1, keepdims=True)
        best = strongest(covariances.ravel(), _CROSSED)
        trend, partner = np.unravel_index(best, covariances.shape)
        made = Remainder._make(
            np.vstack([pairs, trends[trend] * partners[partner]])
            for pairs, trends in zip(self.pairs, self.trends, strict=True)
        )
        return made, len(self.pairs.own) + covariances.size


def _has_own_variation(found: Remainder, explainer: Explainer) -> np.ndarray:
    own, formula = explainer.unexplained(found.own), found.formula**2 @ explainer.words.weight
    return own >= np.where(formula < _NEARLY_LINEAR * own, _LEAST_OWN_IF_LINEAR, _LEAST_OWN)
