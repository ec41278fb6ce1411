"""What is left of some variables once a set of features has explained all that it can.

No outcome is involved, so the fit is made in the sample itself, and can be generous: a needless
term costs one degree of freedom, while a missing one lets the oracles' error pass for an effect.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import linalg, special

from bayesstack.importance.testing.dictionary import Dictionary, standardise, strongest

_ROUNDS, _SHORTLIST, _MOST_A_STEP = 3, 40, 16
_FALSE_TERMS = 0.25  # expected, in each batch of candidates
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


class Remainder:
    """Regresses targets on the kept columns: their trends, and then selected terms of many kinds.

    Attributes:
        span: The terms.
        left: The targets' residuals, as target x subject.
        selected: The part of their fit that is due to the selected terms.
    """

    def __init__(
        self, dictionary: Dictionary, kept: np.ndarray, targets: np.ndarray, leading: int
    ) -> None:
        """The first ``leading`` targets are the ones that cut-offs are searched for."""
        self.dictionary, self.weight, self.targets = dictionary, dictionary.weight, targets
        self.span = Span(self.weight)
        self.span.extend(dictionary.linear_part(kept))
        self.left = beyond_trends = self.span.residuals(targets)
        self._leading, self._kept = leading, kept
        self._relevance = np.zeros(len(kept))
        for number in range(_ROUNDS if len(dictionary.trends(kept)) else 0):
            taken = [self._take_best(batch) for batch in self._candidates(number)]
            if not any(taken):
                break
        self.selected = beyond_trends - self.left

    def _freedom(self) -> float:
        return max(self.dictionary.size - len(self.span.rows), 1)

    def unexplained(self) -> np.ndarray:
        """Each target's residual variance, adjusted for the number of terms."""
        return self.left**2 @ self.weight * self.dictionary.size / self._freedom()

    def _candidates(self, number: int) -> Iterator[np.ndarray]:
        """Batches of terms, each made in the light of what the earlier ones left."""
        words, kept = self.dictionary, self._kept[self.dictionary.source]
        scores = words.rows @ (standardise(self.left, self.weight) * self.weight).T
        strength = (scores**2).sum(1) * kept
        shapes = words.rows[np.intersect1d(strongest(strength, _SHORTLIST), np.flatnonzero(kept))]
        if number == 0:  # a linear effect has left no trace in the residuals
            strength += ((words.rows @ (self.targets * self.weight).T) ** 2).sum(1)
        np.add.at(self._relevance, words.source, strength)
        trends = words.trends(self._kept)
        trends = trends[strongest(self._relevance[words.source[trends]], _PAIRED)]
        chosen = strongest(-self.unexplained()[: self._leading], _MOST_TREES)
        boxes = _boxes(words.rows[trends], standardise(self.left[chosen], self.weight), words)
        yield np.vstack([shapes, *boxes])
        first, second = np.triu_indices(len(trends), 1)
        yield words.rows[trends[first]] * words.rows[trends[second]]
        if number:
            fitted = standardise(self.targets[chosen] - self.left[chosen], self.weight)
            yield np.vstack([fitted**2, fitted**3, np.tanh(fitted), np.tanh(2 * fitted)])
            for pair in combinations(words.source[trends[:_CROSSED]], 2):
                a, b = (words.rows[words.source == column] for column in pair)
                yield (a[:, None] * b).reshape(-1, len(self.weight))

    def _take_best(self, candidates: np.ndarray) -> bool:
        """Add the candidates that forward selection finds significant, if there are any."""
        if not len(candidates) or len(self.span.rows) > _MOST_SPENT * self.dictionary.size:
            return False
        least = special.chdtri(len(self.left), _FALSE_TERMS / len(candidates)) / self._freedom()
        targets = (standardise(self.left, self.weight) * self.weight).T
        candidates = standardise(candidates, self.weight)
        best = strongest(((candidates @ targets) ** 2).sum(1), _SHORTLIST)
        candidates = self.span.residuals(candidates[best])
        gram, moments = (candidates * self.weight) @ candidates.T, candidates @ targets
        chosen = _forward_selection(gram, moments, least)
        if chosen:
            self.span.extend(candidates[chosen])
            self.left = self.span.residuals(self.left)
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
