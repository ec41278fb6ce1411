"""Least squares on a growing set of variables, and forward selection into it."""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, appended, kept, namespace, strongest, widened
from bayesstack.compute.control import cond, while_loop
from bayesstack.core.numbers import by_precision, chi_squared_critical, ratio
from bayesstack.importance.covariance.dictionary import standardise

MOST_A_STEP = 16
SHORTLIST, _FEWEST = 32, 10  # candidates that are looked at closely
_FALSE_TERMS = 0.05  # expected, in each batch of candidates
_PROMISING = 0.6  # of the gain that is needed, before overlap with the span is allowed for


class Span(NamedTuple):
    """A constant and some variables, as orthonormal rows, of which ``size`` are not padding."""

    weight: Array
    rows: Array
    size: Array

    @classmethod
    def from_variables(
        cls, weight: Array, values: Array, count: Array | int, more: int = 0
    ) -> "Span":
        """That of some variables, with room for so many more."""
        xp = namespace(weight, values)
        constant = widened(xp.ones((1, len(weight))), 1 + len(values) + more)
        return cls(weight / weight.sum(), constant, xp.array(1)).extended(values, count)

    def residuals(self, values: Array) -> Array:
        """Each row of values less its fit."""
        return values - ((values * self.weight) @ self.rows.T) @ self.rows

    def freedom(self, size: Array) -> Array:
        """One less each subject's leverage: the share of its variance that a residual keeps.

        Where clusters make the effective size smaller, a subject's fellows add to its leverage.
        """
        leverage = namespace(self).einsum("kn,kn,n->n", self.rows, self.rows, self.weight)
        return (1 - leverage / (size * self.weight @ self.weight)).clip(0.05)

    def extended(self, values: Array, count: Array | int) -> "Span":
        """With so many variables of about unit scale, then any padding. They may repeat others."""
        xp, new = namespace(self, values), self.residuals(values)
        gram = (new * self.weight) @ new.T
        ridge = 1e-9 + by_precision(gram, 0, 1e-4) * (1 + xp.diagonal(gram))
        new = xp.linalg.inv(xp.linalg.cholesky(gram + xp.diag(ridge))) @ new
        return Span(self.weight, appended(self.rows, self.size, new), self.size + count)

    def with_best(
        self, candidates: Array, candidate_count: Array, left: Array, noise: Array
    ) -> "Span":
        """With the candidates that forward selection finds significant, if there are any.

        Args:
            candidates: Rows, with zeros as padding.
            rivals: How many there were before any screening.
            left: The residuals that they should explain, likewise padded.
            noise: How much of those, summed, one useless term is expected to explain.
        """
        xp, weight = namespace(self, candidates), self.weight
        targets = standardise(left, weight)
        df = _independent_rows(targets * xp.sqrt(weight))
        least = noise * chi_squared_critical(df, _FALSE_TERMS / candidate_count) / df
        moments = candidates @ (targets * weight).T
        norms = xp.einsum("kn,kn,n->k", candidates, candidates, weight)
        gains = ratio((moments**2).sum(1), norms)
        count = (gains > _PROMISING * least).sum().clip(_FEWEST)
        best = strongest(xp.where(norms > 0, gains, -np.inf), SHORTLIST, count)
        scale = ratio(1, xp.sqrt(best.gather(norms)))[:, None]
        candidates = best.gather(candidates) * scale
        weighted = candidates * weight
        known = weighted @ self.rows.T
        gram = weighted @ candidates.T - known @ known.T
        chosen = kept(_forward_selection(gram, best.gather(moments) * scale, least), MOST_A_STEP)
        return cond(
            chosen.number > 0,
            lambda: self.extended(chosen.gather(candidates), chosen.number),
            lambda: self,
        )


def _independent_rows(rows: Array) -> Array:
    """Satterthwaite's number of independent rows that these, of unit norm or zero, amount to."""
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return ratio(gram.trace() ** 2, (gram**2).sum()).clip(1)


class _SelectionOfTerms(NamedTuple):
    gram: Array
    moments: Array
    chosen: Array


def _forward_selection(gram: Array, moments: Array, least: Array) -> Array:
    """A mask of terms, taken while the best explains more than ``least``, summed over targets."""
    xp = namespace(gram)

    def gains(state: _SelectionOfTerms) -> Array:
        own = xp.diagonal(state.gram)
        return (state.moments**2).sum(1) / xp.where(
            own > by_precision(own, 1e-6, 1e-3), own, np.inf
        )

    def add(state: _SelectionOfTerms) -> _SelectionOfTerms:
        best = gains(state).argmax()
        slopes = state.gram[best, :, None] / state.gram[best, best]
        chosen = state.chosen | (xp.arange(len(gram)) == best)
        return _SelectionOfTerms(
            state.gram - slopes * state.gram[best],
            state.moments - slopes * state.moments[best],
            chosen,
        )

    def unfinished(state: _SelectionOfTerms) -> Array:
        return (state.chosen.sum() < MOST_A_STEP) & (gains(state) > least).any()

    return while_loop(
        unfinished, add, _SelectionOfTerms(gram, moments, xp.zeros(len(gram), bool))
    ).chosen
