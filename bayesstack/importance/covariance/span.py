"""Weighted least squares on a growing set of variables, and forward selection into it.

A ``Span`` holds the terms that ``Residualiser`` has selected. ``groups`` also uses a small one to
model the variance of a prediction's error.
"""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, appended, kept, namespace, strongest, widened
from bayesstack.compute.control import cond, while_loop
from bayesstack.core.numbers import by_precision, chi_squared_critical, ratio
from bayesstack.importance.covariance.dictionary import standardise

# At most this many terms are selected from one batch. Raising it lets a batch explain more, and
# makes the padded arrays larger.
MOST_A_STEP = 16
# Forward selection looks only at a shortlist of the best candidates, whose length lies between
# these two. A longer one misses fewer terms, and takes longer.
SHORTLIST = 32
_FEWEST = 10
# Between those lengths, a candidate is shortlisted if it has this share of the gain that is needed,
# before its overlap with the span is allowed for. Raising it shortens the list.
_PROMISING = 0.6
# The threshold for selection lets this many useless terms be expected from each batch. Raising it
# selects more terms.
_FALSE_TERMS = 0.05
# One minus a leverage is at least this, which limits how far dividing by it can inflate a residual.
_LEAST_FREEDOM = 0.05
# A ridge keeps the Cholesky factor finite when new variables repeat others. Float32 adds the second
# amount, relative to the diagonal.
_RIDGE = 1e-9
_RIDGE_SINGLE = 1e-4
# A candidate with no more than this share of its square left is taken to lie in the span already,
# in float64 and in float32.
_COLLINEAR_DOUBLE = 1e-6
_COLLINEAR_SINGLE = 1e-3


class Span(NamedTuple):
    """The linear span of a constant and some variables.

    Attributes:
        weight: The subjects' weights, which sum to one.
        rows: A basis as term x subject, orthonormal under those weights, followed by any padding.
        size: How many of the rows are not padding.
    """

    weight: Array
    rows: Array
    size: Array

    @classmethod
    def from_variables(
        cls, weight: Array, values: Array, count: Array | int, more: int = 0
    ) -> "Span":
        """Return the span of a constant and ``count`` variables, with room for ``more`` of them."""
        xp = namespace(weight, values)
        constant = widened(xp.ones((1, len(weight))), 1 + len(values) + more)
        return cls(weight / weight.sum(), constant, xp.array(1)).extended(values, count)

    def residuals(self, values: Array) -> Array:
        """Return each row of values less its least-squares fit on the span."""
        return values - ((values * self.weight) @ self.rows.T) @ self.rows

    def freedom(self, size: Array) -> Array:
        """Return one minus each subject's leverage: the share of variance that a residual keeps.

        ``size`` is the effective number of subjects. Where clusters make it smaller, the other
        members of a subject's cluster add to its leverage.
        """
        leverage = namespace(self).einsum("kn,kn,n->n", self.rows, self.rows, self.weight)
        return (1 - leverage / (size * self.weight @ self.weight)).clip(_LEAST_FREEDOM)

    def extended(self, values: Array, count: Array | int) -> "Span":
        """Return the span with ``count`` more variables, which may repeat others.

        ``values`` has those variables as rows of about unit scale, followed by any padding.
        """
        xp = namespace(self, values)
        new = self.residuals(values)
        gram = (new * self.weight) @ new.T
        ridge = _RIDGE + by_precision(gram, 0, _RIDGE_SINGLE) * (1 + xp.diagonal(gram))
        new = xp.linalg.inv(xp.linalg.cholesky(gram + xp.diag(ridge))) @ new
        return Span(self.weight, appended(self.rows, self.size, new), self.size + count)

    def with_best(
        self, candidates: Array, candidate_count: Array, left: Array, noise: Array
    ) -> "Span":
        """Return the span with the candidates that forward selection finds significant, if any.

        Args:
            candidates: The terms as candidate x subject, with rows of zeros as padding.
            candidate_count: How many candidates there were before any screening.
            left: The residuals that they should explain, as rows that are padded in the same way.
            noise: The share of variance that one useless term is expected to explain, summed over
                those residuals.
        """
        xp = namespace(self, candidates)
        weight = self.weight
        targets = standardise(left, weight)
        df = _independent_rows(targets * xp.sqrt(weight))
        least_gain = noise * chi_squared_critical(df, _FALSE_TERMS / candidate_count) / df
        moments = candidates @ (targets * weight).T
        norms = xp.einsum("kn,kn,n->k", candidates, candidates, weight)
        gains = ratio((moments**2).sum(1), norms)
        shortlisted = (gains > _PROMISING * least_gain).sum().clip(_FEWEST)
        best = strongest(xp.where(norms > 0, gains, -np.inf), SHORTLIST, shortlisted)
        scale = ratio(1, xp.sqrt(best.gather(norms)))[:, None]
        candidates = best.gather(candidates)
        candidates *= scale
        weighted = candidates * weight
        overlap = weighted @ self.rows.T
        gram = weighted @ candidates.T - overlap @ overlap.T
        chosen = kept(
            _forward_selection(gram, best.gather(moments) * scale, least_gain), MOST_A_STEP
        )
        return cond(
            chosen.number > 0,
            lambda: self.extended(chosen.gather(candidates), chosen.number),
            lambda: self,
        )


def _independent_rows(rows: Array) -> Array:
    """Return Satterthwaite's effective number of independent rows, each of norm 1 or 0."""
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return ratio(gram.trace() ** 2, (gram**2).sum()).clip(1)


class _SelectionOfTerms(NamedTuple):
    """The state of forward selection, with the chosen terms swept out of the matrices."""

    gram: Array
    moments: Array
    chosen: Array


def _forward_selection(gram: Array, moments: Array, least_gain: Array) -> Array:
    """Return a mask of the selected terms.

    The best remaining term is added while it explains more than ``least_gain``, summed over
    targets.
    """
    xp = namespace(gram)

    def gains(state: _SelectionOfTerms) -> Array:
        remaining_square = xp.diagonal(state.gram)
        return (state.moments**2).sum(1) / xp.where(
            remaining_square > by_precision(remaining_square, _COLLINEAR_DOUBLE, _COLLINEAR_SINGLE),
            remaining_square,
            np.inf,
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
        return (state.chosen.sum() < MOST_A_STEP) & (gains(state) > least_gain).any()

    return while_loop(
        unfinished, add, _SelectionOfTerms(gram, moments, xp.zeros(len(gram), bool))
    ).chosen
