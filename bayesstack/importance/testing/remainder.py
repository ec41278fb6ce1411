"""What is left of some variables once a set of features has explained all that it can.

No outcome is involved, so the fit is made in the sample itself, and can be generous: a needless
term costs one degree of freedom, while a missing one lets the oracles' error pass for an effect.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesstack.importance.testing.dictionary import Dictionary, standardise, strongest

_ROUNDS, _MOST_A_STEP = 3, 16
_FEWEST, _SHORTLIST = 10, 32  # candidates that are looked at closely
_FALSE_TERMS = 0.05  # expected, in each batch of candidates
_PROMISING = 0.6  # of the gain that is needed, before overlap with the span is allowed for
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
        return values - ((values * self.weight) @ self.rows.T) @ self.rows

    def freedom(self) -> np.ndarray:
        """One less each subject's leverage: the share of its variance that a residual keeps."""
        return np.maximum(1 - np.einsum("kn,kn,n->n", self.rows, self.rows, self.weight), 0.05)

    def extend(self, values: np.ndarray) -> None:
        """Add variables of about unit scale. They may repeat each other."""
        new = self.residuals(values)
        root = np.linalg.cholesky((new * self.weight) @ new.T + 1e-9 * np.eye(len(new)))
        self.rows = np.vstack([self.rows, np.linalg.inv(root) @ new])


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
            for candidates, rivals in self._candidates(targets, left, cuts, first=number == 0):
                if self._take_best(candidates, rivals, left):
                    left = self.span.residuals(left)
            if len(self.span.rows) == before:
                break
        self._earlier = (targets - left)[strongest(-self.unexplained(left), _MOST_TREES)]
        selected = self.span.rows[self._linear :]
        return Remainder(left, ((targets * self.words.weight) @ selected.T) @ selected)

    def unexplained(self, left: np.ndarray) -> np.ndarray:
        """The variances of the latest residuals, adjusted for the number of terms."""
        return left**2 @ self.words.weight * self.words.size / self._freedom()

    def _freedom(self) -> float:
        return max(self.words.size - len(self.span.rows), 1)

    def _candidates(
        self, targets: np.ndarray, left: np.ndarray, cuts: bool, first: bool
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Batches of terms, and how many more were screened out. Costly ones wait for a find."""
        words, weight = self.words, self.words.weight
        # A trend has left no trace in the residuals, and a product shows only in their size.
        clues = [left, targets, np.abs(left)] if first and cuts else [left]
        strength, kept = words.strength(np.vstack(clues)), np.flatnonzero(self.kept[words.source])
        shapes = words.rows[kept[strongest(strength[: len(left), kept].sum(0), _SHORTLIST)]]
        self._relevance += np.bincount(words.source, strength.sum(0), len(self.kept))
        trends = words.trends(self.kept)
        trends = trends[strongest(self._relevance[words.source[trends]], _PAIRED)]
        best = strongest(-self.unexplained(left), _MOST_TREES)
        boxes = _boxes(words.rows[trends], standardise(left[best], weight), words) if cuts else []
        fitted = standardise(self._earlier if first else targets[best] - left[best], weight)
        links = fitted**2, fitted**2 * fitted, np.tanh(fitted), np.cos(2 * fitted)
        yield np.vstack([shapes, *boxes, *links]), len(kept) - len(shapes)
        yield _likely_products(words.rows[trends], standardise(left[best], weight) * weight)
        if not first:
            for pair in combinations(words.source[trends[:_CROSSED]], 2):
                a, b = (words.rows[words.source == column] for column in pair)
                yield (a[:, None] * b).reshape(-1, len(weight)), 0

    def _take_best(self, candidates: np.ndarray, rivals: int, left: np.ndarray) -> bool:
        """Add the candidates that forward selection finds significant, if there are any."""
        weight = self.words.weight
        if not len(candidates) or len(self.span.rows) > _MOST_SPENT * self.words.size:
            return False
        targets = standardise(left, weight)
        df = _independent_rows(targets * np.sqrt(weight))
        noise = special.chdtri(df, _FALSE_TERMS / (len(candidates) + rivals)) / df
        least, moments = noise * len(left) / self._freedom(), candidates @ (targets * weight).T
        norms = np.einsum("kn,kn,n->k", candidates, candidates, weight) + 1e-300
        gains = (moments**2).sum(1) / norms
        best = strongest(gains, np.clip((gains > _PROMISING * least).sum(), _FEWEST, _SHORTLIST))
        scale = np.sqrt(norms[best, None])
        candidates = candidates[best] / scale
        weighted = candidates * weight
        known = weighted @ self.span.rows.T
        gram = weighted @ candidates.T - known @ known.T
        chosen = _forward_selection(gram, moments[best] / scale, least)
        if chosen:
            self.span.extend(candidates[chosen])
        return bool(chosen)


def _independent_rows(rows: np.ndarray) -> float:
    """Satterthwaite's number of independent rows that these, of unit norm, amount to."""
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return len(rows) ** 2 / max(float(np.vdot(gram, gram)), len(rows))


def _likely_products(trends: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, int]:
    """The products of two trends that go most with some targets, and how many others there are."""
    one, other = np.triu_indices(len(trends), 1)
    strength = sum(((trends * target) @ trends.T)[one, other] ** 2 for target in weighted)
    best = strongest(np.asarray(strength), _MOST_A_STEP)
    return trends[one[best]] * trends[other[best]], len(one) - len(best)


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
    """The nodes of a small regression tree for each standardised target, as centred indicators."""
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
                yield side - words.weight @ side
                if depth > 1:
                    yield from nodes(target, side, depth - 1)

    everybody = np.ones(len(words.weight), bool)
    return [box for target in targets for box in nodes(target, everybody, _DEPTH)]
