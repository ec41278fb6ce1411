"""The regression on the kept features, which removes from some variables all that it can explain.

``directions`` uses it on the functions of a group's columns, and ``groups`` on the subjects'
weights. The variables that are being explained are called targets.

No outcome is involved, so the fit is made in the sample itself, and can be generous: a needless
term costs one degree of freedom, while a missing one lets the oracles' error pass for an effect.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import (
    Array,
    Picked,
    namespace,
    pad,
    strongest,
    sums_by,
    take,
    widened,
)
from bayesstack.compute.control import cond, switch, while_loop
from bayesstack.importance.covariance import candidates
from bayesstack.importance.covariance.candidates import CandidateTerms
from bayesstack.importance.covariance.dictionary import Dictionary, standardise
from bayesstack.importance.covariance.span import MOST_A_STEP, Span

# Selection stops after this many rounds, or after one that adds nothing. benchmarks/ablation.py
# measures the false positives with no rounds at all.
_ROUNDS = 3
# Selection also stops once the terms have used this share of the degrees of freedom. Raising it
# explains more in a small cohort, and leaves less for the test.
_MOST_SPENT = 0.6
_ROUNDING = 1e-3  # This keeps rounding in the effective size from deciding that comparison.
# Products of trends, and trees, are sought among this many of the most relevant columns. Raising it
# widens the search and slows it.
_PAIRED = 16
# For these pairs of columns, by rank of relevance, every product of their functions is a candidate.
_CROSSED = (0, 1), (0, 2), (1, 2)
# The limit on selected terms is a budget of numbers divided by the subjects, held within a range.
# So a very large cohort gets fewer terms.
_TERMS = 48, 128
_TERMS_NUMBERS = 6_400_000
# The same rule limits the leaders, which are the targets that get trees and links of their own.
_LEADERS = 8, 32
_LEADERS_NUMBERS = 1_600_000


class Residuals(NamedTuple):
    """Some variables after their regression on the kept features, each as a row.

    Attributes:
        own: The residuals, which the kept features leave unexplained.
        formula: The nonlinear part of the fit, which the selected terms explain beyond the trends.
        real: A mask of the rows that are not padding.
    """

    own: Array
    formula: Array
    real: Array

    def only(self, rows: Picked) -> "Residuals":
        """Return the picked variables."""
        return Residuals._make(map(rows.gather, self))


class _Search(NamedTuple):
    """The state of the loop over rounds. ``left`` holds the targets' current residuals."""

    number: Array
    span: Span
    left: Array
    relevance: Array
    growing: Array


class _Trying(NamedTuple):
    """The state of the loop over one round's batches of candidates."""

    number: Array
    span: Span
    left: Array


class Residualiser(NamedTuple):
    """Regresses variables on the kept columns: their trends, and then selected terms of many kinds.

    Attributes:
        dictionary: The functions of all columns.
        kept: A mask of the columns that may be regressed on.
        span: The terms so far. Those selected for some variables stay for later ones.
        linear: How many of the terms are the constant and the trends, which come first.
        relevance: Each column's squared correlations with the variables so far, summed. It ranks
            the columns for trees and products.
        earlier: The fitted values of the best explained variables in the last call of ``explain``.
            The next call tries functions of them.
    """

    dictionary: Dictionary
    kept: Array
    span: Span
    linear: Array
    relevance: Array
    earlier: Array

    @classmethod
    def from_trends(cls, dictionary: Dictionary, kept: Array) -> "Residualiser":
        """Return a residualiser whose only terms are the constant and the kept columns' trends."""
        xp = namespace(dictionary, kept)
        n = len(dictionary.weight)
        span = Span.from_variables(
            dictionary.weight, *dictionary.linear_part(kept), _most_terms(n) + MOST_A_STEP
        )
        return cls(dictionary, kept, span, span.size, xp.zeros(len(kept)), xp.zeros((0, n)))

    def unexplained(self, left: Array) -> Array:
        """Return the variances of the latest residuals, adjusted for the number of terms."""
        return left**2 @ self.dictionary.weight * self.dictionary.size / self._freedom(self.span)

    def _freedom(self, span: Span) -> Array:
        return (self.dictionary.size - span.size).clip(1)

    def _leaders(self, residuals: Array, real: Array) -> Picked:
        """Pick the targets that have been explained best."""
        most = int(np.clip(_LEADERS_NUMBERS // residuals.shape[1], *_LEADERS))
        return strongest(
            namespace(residuals).where(real, -(residuals**2 @ self.dictionary.weight), -np.inf),
            most,
        )

    def explain(
        self, targets: Array, real: Array, cuts: bool = True
    ) -> tuple["Residualiser", Residuals]:
        """Select terms for some targets, and return the extended residualiser and the residuals.

        Args:
            targets: The variables to explain, as target x subject.
            real: A mask of the targets that are not padding.
            cuts: Whether to search for cut-offs too, by growing trees.
        """
        xp = namespace(self, targets)
        can_select = self.dictionary.trends_of(self.kept).any() & real.any()
        state = _Search(
            xp.array(0), self.span, self.span.residuals(targets), self.relevance, can_select
        )
        if len(targets) and len(self.dictionary.trends):
            state = while_loop(
                lambda search: search.growing & (search.number < _ROUNDS),
                lambda search: self._round(search, targets, real, cuts),
                state,
            )
        span = state.span
        residuals = state.left
        is_selected = xp.arange(len(span.rows)) >= self.linear
        selected = (targets * span.weight) @ span.rows.T * is_selected
        earlier = self._leaders(residuals, real).gather(targets - residuals)
        extended = self._replace(span=span, relevance=state.relevance, earlier=earlier)
        return extended, Residuals(residuals, selected @ span.rows, real)

    def _round(self, search: _Search, targets: Array, real: Array, cuts: bool) -> _Search:
        """Rank the kept columns, and try each batch of candidate terms in turn.

        The costly batches, which cross two columns' functions, wait until a first round has found
        something.
        """
        dictionary = self.dictionary
        residuals = search.left
        is_first = search.number == 0
        xp = namespace(dictionary, residuals)
        new_relevance = strength = dictionary.strength(residuals).sum(0)
        if cuts:
            # A column's trend has left no trace in the residuals, and a product shows only in their
            # size. So the first round also ranks columns by the targets and the absolute residuals.
            targets_and_sizes = xp.vstack([targets, abs(residuals)])

            def with_further() -> Array:
                further = dictionary.strength(targets_and_sizes).sum(0)
                return strength + further

            new_relevance = cond(is_first, with_further, lambda: strength)
        relevance = search.relevance + sums_by(
            dictionary.source.clip(0), new_relevance, len(self.kept)
        )
        by_trend = xp.where(
            dictionary.trends_of(self.kept),
            relevance[dictionary.source[dictionary.trends]],
            -np.inf,
        )
        trends = strongest(by_trend, _PAIRED)
        leaders = self._leaders(residuals, real)
        most = max(len(leaders.real), len(self.earlier))
        fitted = cond(
            is_first,
            lambda: widened(self.earlier, most),
            lambda: widened(leaders.gather(targets - residuals), most),
        )
        leading = standardise(leaders.gather(residuals), dictionary.weight)
        batches = [candidates.shapes(dictionary, self.kept, strength)]
        batches += [candidates.boxes(dictionary, trends, leading)] if cuts else []
        batches += [candidates.links(standardise(fitted, dictionary.weight))]
        singles = candidates.joined(batches)
        del batches  # In a large cohort these copies are worth freeing.
        ready = singles, candidates.likely_products(dictionary, trends, leading)
        batch_count = xp.where(is_first, len(ready), len(ready) + len(_CROSSED))

        def next_batch(state: _Trying) -> _Trying:
            return self._try(state, _batch(dictionary, trends, ready, state.number), real.sum())

        start = _Trying(xp.array(0), search.span, residuals)
        _, span, residuals = while_loop(lambda state: state.number < batch_count, next_batch, start)
        return _Search(search.number + 1, span, residuals, relevance, span.size > search.span.size)

    def _try(self, state: _Trying, batch: CandidateTerms, target_count: Array) -> _Trying:
        """Add the terms of a batch that are significant for this many targets, if there is room."""
        number, span, residuals = state
        has_room = span.size <= _MOST_SPENT * self.dictionary.size + _ROUNDING
        has_room &= span.size - self.linear <= _most_terms(residuals.shape[1])
        wider = cond(
            has_room & (batch.candidate_count > 0),
            lambda: span.with_best(*batch, residuals, target_count / self._freedom(span)),
            lambda: span,
        )
        new_residuals = cond(
            wider.size > span.size, lambda: wider.residuals(residuals), lambda: residuals
        )
        return _Trying(number + 1, wider, new_residuals)


def _batch(
    dictionary: Dictionary, trends: Picked, ready: tuple[CandidateTerms, ...], number: Array
) -> CandidateTerms:
    """Return the batch with this number: one that is ready or, after those, two columns crossed.

    Under tracing, all batches are padded to one length.
    """
    length = max(dictionary.each**2, *(len(batch.rows) for batch in ready))
    columns = pad(trends.gather(dictionary.source[dictionary.trends] + 1), _PAIRED) - 1

    def padded(batch: CandidateTerms) -> CandidateTerms:
        return CandidateTerms(widened(batch.rows, length), batch.candidate_count)

    def crossed() -> CandidateTerms:
        pair = take(np.array(_CROSSED), number - len(ready))
        return padded(candidates.crossed(dictionary, columns[pair]))

    branches: list[Callable[[], CandidateTerms]] = [partial(padded, batch) for batch in ready]
    return switch(number, [*branches, crossed])


def _most_terms(subjects: int) -> int:
    return int(np.clip(_TERMS_NUMBERS // subjects, *_TERMS))
