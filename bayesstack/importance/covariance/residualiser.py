"""What is left of some variables once a set of features has explained all that it can.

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

_ROUNDS = 3
_MOST_SPENT = 0.6  # of the degrees of freedom
_PAIRED = 16  # columns whose trends are multiplied
_CROSSED = (0, 1), (0, 2), (1, 2)  # those, by rank, whose every curve is
# Selected terms, and targets that get trees and links of their own: fewer in a very large cohort.
_TERMS, _TERMS_NUMBERS, _LEADERS, _LEADERS_NUMBERS = (48, 128), 6_400_000, (8, 32), 1_600_000


class Residuals(NamedTuple):
    """Some variables, each as a row, taken apart.

    Attributes:
        own: What the kept features leave unexplained.
        formula: What they explain in other ways than by their trends.
        real: Which rows are not padding.
    """

    own: Array
    formula: Array
    real: Array

    def only(self, rows: Picked) -> "Residuals":
        """Some of them."""
        return Residuals._make(map(rows.gather, self))


class _Search(NamedTuple):
    number: Array
    span: Span
    left: Array
    relevance: Array
    growing: Array


class _Trying(NamedTuple):
    number: Array
    span: Span
    left: Array


class Residualiser(NamedTuple):
    """Regresses variables on the kept columns: their trends, and then selected terms of many kinds.

    Attributes:
        dictionary: The functions of all columns.
        kept: A mask of those that may explain.
        span: The terms so far. Those selected for some variables stay for later ones.
        linear: How many of them are the constant and the trends.
        relevance: How much each column has gone with the variables.
        earlier: The fits of the last variables.
    """

    dictionary: Dictionary
    kept: Array
    span: Span
    linear: Array
    relevance: Array
    earlier: Array

    @classmethod
    def from_trends(cls, dictionary: Dictionary, kept: Array) -> "Residualiser":
        """With only the trends."""
        xp, n = namespace(dictionary, kept), len(dictionary.weight)
        span = Span.from_variables(
            dictionary.weight, *dictionary.linear_part(kept), _most_terms(n) + MOST_A_STEP
        )
        return cls(dictionary, kept, span, span.size, xp.zeros(len(kept)), xp.zeros((0, n)))

    def unexplained(self, left: Array) -> Array:
        """The variances of the latest residuals, adjusted for the number of terms."""
        return left**2 @ self.dictionary.weight * self.dictionary.size / self._freedom(self.span)

    def _freedom(self, span: Span) -> Array:
        return (self.dictionary.size - span.size).clip(1)

    def _leaders(self, left: Array, real: Array) -> Picked:
        """The targets that have been explained best."""
        most = int(np.clip(_LEADERS_NUMBERS // left.shape[1], *_LEADERS))
        return strongest(
            namespace(left).where(real, -(left**2 @ self.dictionary.weight), -np.inf), most
        )

    def explain(
        self, targets: Array, real: Array, cuts: bool = True
    ) -> tuple["Residualiser", Residuals]:
        """Select terms for the real targets, with or without searching for cut-offs."""
        xp, possible = (
            namespace(self, targets),
            self.dictionary.trends_of(self.kept).any() & real.any(),
        )
        found = _Search(
            xp.array(0), self.span, self.span.residuals(targets), self.relevance, possible
        )
        if len(targets) and len(self.dictionary.trends):
            found = while_loop(
                lambda search: search.growing & (search.number < _ROUNDS),
                lambda search: self._round(search, targets, real, cuts),
                found,
            )
        span, left = found.span, found.left
        is_selected = xp.arange(len(span.rows)) >= self.linear
        selected = (targets * span.weight) @ span.rows.T * is_selected
        earlier = self._leaders(left, real).gather(targets - left)
        after = self._replace(span=span, relevance=found.relevance, earlier=earlier)
        return after, Residuals(left, selected @ span.rows, real)

    def _round(self, search: _Search, targets: Array, real: Array, cuts: bool) -> _Search:
        """Try each batch of terms. The costly ones wait until a first round has found something."""
        dictionary, left, first = self.dictionary, search.left, search.number == 0
        xp = namespace(dictionary, left)
        clues = strength = dictionary.strength(left).sum(0)
        if cuts:  # a trend has left no trace in the residuals; a product shows only in their size
            others = xp.vstack([targets, abs(left)])

            def with_others() -> Array:
                further = dictionary.strength(others).sum(0)
                return strength + further

            clues = cond(first, with_others, lambda: strength)
        relevance = search.relevance + sums_by(dictionary.source.clip(0), clues, len(self.kept))
        by_trend = xp.where(
            dictionary.trends_of(self.kept),
            relevance[dictionary.source[dictionary.trends]],
            -np.inf,
        )
        trends, leaders = strongest(by_trend, _PAIRED), self._leaders(left, real)
        most = max(len(leaders.real), len(self.earlier))
        fitted = cond(
            first,
            lambda: widened(self.earlier, most),
            lambda: widened(leaders.gather(targets - left), most),
        )
        leading = standardise(leaders.gather(left), dictionary.weight)
        found = [candidates.shapes(dictionary, self.kept, strength)]
        found += [candidates.boxes(dictionary, trends, leading)] if cuts else []
        found += [candidates.links(standardise(fitted, dictionary.weight))]
        ready = candidates.joined(found), candidates.likely_products(dictionary, trends, leading)
        count = xp.where(first, len(ready), len(ready) + len(_CROSSED))

        def next_batch(state: _Trying) -> _Trying:
            return self._try(state, _batch(dictionary, trends, ready, state.number), real.sum())

        start = _Trying(xp.array(0), search.span, left)
        _, span, left = while_loop(lambda state: state.number < count, next_batch, start)
        return _Search(search.number + 1, span, left, relevance, span.size > search.span.size)

    def _try(self, state: _Trying, batch: CandidateTerms, targets: Array) -> _Trying:
        """Take what is significant in a batch for so many targets, if there is room."""
        number, span, left = state
        has_room = span.size <= _MOST_SPENT * self.dictionary.size + 1e-3
        has_room &= span.size - self.linear <= _most_terms(left.shape[1])
        wider = cond(
            has_room & (batch.candidate_count > 0),
            lambda: span.with_best(*batch, left, targets / self._freedom(span)),
            lambda: span,
        )
        still_left = cond(wider.size > span.size, lambda: wider.residuals(left), lambda: left)
        return _Trying(number + 1, wider, still_left)


def _batch(
    dictionary: Dictionary, trends: Picked, ready: tuple[CandidateTerms, ...], number: Array
) -> CandidateTerms:
    """One that is ready or, after those, two leading columns crossed; all of one traced length."""
    length = max(dictionary.each**2, *(len(batch.rows) for batch in ready))
    columns = pad(trends.gather(dictionary.source[dictionary.trends] + 1), _PAIRED) - 1

    def as_long(batch: CandidateTerms) -> CandidateTerms:
        return CandidateTerms(widened(batch.rows, length), batch.candidate_count)

    def crossed() -> CandidateTerms:
        pair = take(np.array(_CROSSED), number - len(ready))
        return as_long(candidates.crossed(dictionary, columns[pair]))

    branches: list[Callable[[], CandidateTerms]] = [partial(as_long, batch) for batch in ready]
    return switch(number, [*branches, crossed])


def _most_terms(subjects: int) -> int:
    return int(np.clip(_TERMS_NUMBERS // subjects, *_TERMS))
