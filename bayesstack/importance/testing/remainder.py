"""What is left of some variables once a set of features has explained all that it can.

No outcome is involved, so the fit is made in the sample itself, and can be generous: a needless
term costs one degree of freedom, while a missing one lets the oracles' error pass for an effect.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayesstack.importance.testing.dictionary import Dictionary, standardise, strongest

_ROUNDS, _SHORTLIST, _MOST_A_STEP = 3, 40, 16
_FALSE_TERMS = 0.1  # expected, in each batch of candidates
_MOST_SPENT = 0.6  # of the degrees of freedom
_PAIRED, _CROSSED = 16, 3  # columns whose trends are multiplied, and whose every curve is
_DEPTH, _LEAST_BOX, _LEAST_CUT, _MOST_TREES = 3, 10, 14, 32


class Span:
    """Least squares on a constant and a growing set of variables, which it keeps orthonormal."""

    def __init__(self, weight: np.ndarray) -> None:
        self.weight = weight / weight.sum()
        self.rows = np.ones((1, len(weight)))

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Each row of values less its fit."""
        return values - (values @ (self.rows * self.weight).T) @ self.rows

    def extend(self, values: np.ndarray) -> None:
        """Add variables of about unit scale. They may repeat each other."""
        new = self.residuals(values)
        root = np.linalg.cholesky((new * self.weight) @ new.T + 1e-9 * np.eye(len(new)))
        self.rows = np.vstack([self.rows, linalg.solve_triangular(root, new, lower=True)])


class Remainder(NamedTuple):
    """Some variables, each as a row, taken apart.

    Attributes:
        own: What the kept features leave unexplained.
        formula: What they explain in other ways than by their trends.
    """

    own: np.ndarray
    formula: np.ndarray


class Explainer:
    """Regresses variables on the kept columns: their trends, and then selected terms of many kinds.

    Terms that were selected for some variables stay in ``span`` for later ones.
    """

    def __init__(self, words: Dictionary, kept: np.ndarray) -> None:
        self.words, self.kept, self.span = words, kept, Span(words.weight)
        self.span.extend(words.linear_part(kept))
        self._linear, self._relevance = len(self.span.rows), np.zeros(len(kept))
        self._earlier = np.empty((0, len(words.weight)))  # the fits of the last variables

    def explain(self, targets: np.ndarray, cuts: bool = True) -> Remainder:
        """Select terms for the targets, with or without searching for cut-offs."""
        left, can_select = self.span.residuals(targets), len(self.words.trends(self.kept))
        for number in range(_ROUNDS if can_select and len(targets) else 0):
            before = len(self.span.rows)
            for candidates in self._candidates(targets, left, cuts, first=number == 0):
                if self._take_best(candidates, left):
                    left = self.span.residuals(left)
            if len(self.span.rows) == before:
                break
        self._earlier = (targets - left)[strongest(-self.unexplained(left), _MOST_TREES)]
        selected = self.span.rows[self._linear :]
        return Remainder(left, (targets @ (selected * self.words.weight).T) @ selected)

    def unexplained(self, left: np.ndarray) -> np.ndarray:
        """The variances of the latest residuals, adjusted for the number of terms."""
        return left**2 @ self.words.weight * self.words.size / self._freedom()

    def _freedom(self) -> float:
        return max(self.words.size - len(self.span.rows), 1)

    def _strength(self, values: np.ndarray) -> np.ndarray:
        """Each function's squared correlations with some variables, summed."""
        weight = self.words.weight
        return ((self.words.rows @ (standardise(values, weight) * weight).T) ** 2).sum(1)

    def _candidates(
        self, targets: np.ndarray, left: np.ndarray, cuts: bool, first: bool
    ) -> Iterator[np.ndarray]:
        """Batches of terms. The costlier kinds are tried only once something has been found."""
        words, weight = self.words, self.words.weight
        kept, strength = np.flatnonzero(self.kept[words.source]), self._strength(left)
        shapes = words.rows[kept[strongest(strength[kept], _SHORTLIST)]]
        if first and cuts:  # a trend has left no trace in the residuals; a product, in their size
            strength += self._strength(np.vstack([targets, np.abs(left)]))
        np.add.at(self._relevance, words.source, strength)
        trends = words.trends(self.kept)
        trends = trends[strongest(self._relevance[words.source[trends]], _PAIRED)]
        best = strongest(-self.unexplained(left), _MOST_TREES)
        boxes = _boxes(words.rows[trends], standardise(left[best], weight), words) if cuts else []
        fitted = standardise(self._earlier if first else targets[best] - left[best], weight)
        yield np.vstack([shapes, *boxes, fitted**2, fitted**3, np.tanh(fitted), np.cos(2 * fitted)])
        one, other = np.triu_indices(len(trends), 1)
        yield words.rows[trends[one]] * words.rows[trends[other]]
        if not first:
            for pair in combinations(words.source[trends[:_CROSSED]], 2):
                a, b = (words.rows[words.source == column] for column in pair)
                yield (a[:, None] * b).reshape(-1, len(weight))

    def _take_best(self, candidates: np.ndarray, left: np.ndarray) -> bool:
        """Add the candidates that forward selection finds significant, if there are any."""
        weight = self.words.weight
        if not len(candidates) or len(self.span.rows) > _MOST_SPENT * self.words.size:
            return False
        least = special.chdtri(len(left), _FALSE_TERMS / len(candidates)) / self._freedom()
        candidates, targets = standardise(candidates, weight), standardise(left, weight) * weight
        best = strongest(((candidates @ targets.T) ** 2).sum(1), _SHORTLIST)
        candidates = self.span.residuals(candidates[best])
        gram = (candidates * weight) @ candidates.T
        chosen = _forward_selection(gram, candidates @ targets.T, least)
        if chosen:
            self.span.extend(candidates[chosen])
        return bool(chosen)


def _forward_selection(gram: np.ndarray, moments: np.ndarray, least: float) -> list[int]:
    """Terms, for as long as the best explains more than ``least``, summed over the targets."""
    chosen: list[int] = []
    while len(chosen) < _MOST_A_STEP:
        own = np.diagonal(gram)
        gains = (moments**2).sum(1) / np.where(own > 1e-6, own, np.inf)
        if gains[best := int(gains.argmax())] <= least:
            break
        slopes = gram[best, :, None] / own[best]
        gram, moments = gram - slopes * gram[best], moments - slopes * moments[best]
        chosen.append(best)
    return chosen


def _boxes(values: np.ndarray, targets: np.ndarray, words: Dictionary) -> list[np.ndarray]:
    """The nodes of a small regression tree for each standardised target, as indicators."""
    order = np.argsort(values, axis=1)
    ranked = np.take_along_axis(values, order, 1)
    can_cut, least = np.diff(ranked, append=-np.inf) > 0, _LEAST_BOX / words.size

    def nodes(target: np.ndarray, inside: np.ndarray, depth: int) -> Iterator[np.ndarray]:
        weight = words.weight * inside
        total = weight.sum()
        mass = weight[order].cumsum(1)
        sums = (weight * (target - target @ weight / total))[order].cumsum(1)
        allowed = can_cut & (mass >= least) & (total - mass >= least)
        gains = total * sums**2 / np.where(allowed, mass * (total - mass), np.inf)
        column, place = np.unravel_index(gains.argmax(), gains.shape)
        if gains[column, place] * words.size > _LEAST_CUT:
            below = values[column] <= ranked[column, place]
            for side in (inside & below, inside & ~below):
                yield side
                if depth > 1:
                    yield from nodes(target, side, depth - 1)

    everybody = np.ones(len(words.weight), bool)
    return [box for target in targets for box in nodes(target, everybody, _DEPTH)]
