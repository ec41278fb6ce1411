"""The ways in which a group might change the risk, each made unrelated to the kept features."""

from typing import NamedTuple

import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Picked, kept, namespace, strongest
from bayesstack.core.numbers import ratio
from bayesstack.core.sample import Sample
from bayesstack.importance.covariance.dictionary import Dictionary, standardise
from bayesstack.importance.covariance.residualiser import Explainer, Remainder
from bayesstack.importance.covariance.span import Span

# The share of a direction's variance that must be its own: less if the rest is linear in the kept
# columns, because that part is taken out exactly.
_LEAST_OWN, _LEAST_OWN_IF_LINEAR, _NEARLY_LINEAR = 0.25, 0.1, 0.25
_MOST_PAIRS, _MOST_NUMBERS, _CROSSED = 300, 10_000_000, 8


class Trends(NamedTuple):
    """A group's columns, each less what the kept features explain. No outcome is seen.

    Attributes:
        explainer: What explained them.
        functions: Which functions of the dictionary they are.
        found: Their remainders.
        free: Which are not nearly a function of the kept features.
    """

    explainer: Explainer
    functions: Array
    found: Remainder
    free: Array

    @classmethod
    def of(cls, words: Dictionary, large: Array, small: Array, widest: int) -> "Trends":
        """From the two sets' masks on the encoded columns, which differ in at most so many."""
        added = kept(words.trends_of(large & ~small), widest)
        functions = added.of(words.trends)
        explainer, found = Explainer.of(words, small).explain(words.rows[functions], added.real)
        return cls(explainer, functions, found, _has_own_variation(found, explainer))

    @property
    def own_share(self) -> Array:
        """The largest share of a column's variance that is its own."""
        return self.explainer.unexplained(self.found.own).max(initial=0).clip(max=1)


class Search(NamedTuple):
    """The search for each group's own variation, which the oracles and the test both need.

    Attributes:
        words: The functions that it tries.
        done: What it has found, by the pair of sets. Only a small cohort's findings are kept.
    """

    words: Dictionary
    done: dict[bytes, Trends] | None

    @classmethod
    def of(cls, sample: Sample) -> "Search":
        """For a small cohort on the host, the same one each time."""
        values = sample.values
        if namespace(values) is np and values.size * values.shape[1] <= runtime.SMALL_JOB:
            return sample.once(_remembering)
        return cls(Dictionary.of(sample), None)

    def trends(self, large: Array, small: Array, widest: int) -> Trends:
        """See ``Trends.of``."""
        if self.done is None or namespace(large, small) is not np:
            return Trends.of(self.words, large, small, widest)
        key = large.tobytes() + small.tobytes()
        if key not in self.done:
            self.done[key] = Trends.of(self.words, large, small, widest)
        return self.done[key]


def _remembering(sample: Sample) -> Search:
    return Search(Dictionary.of(sample), {})


class Directions(NamedTuple):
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
    freedom: Array

    @classmethod
    def of(cls, group: Trends) -> "Directions":
        """From a group with at least one free column."""
        words, free = group.explainer.words, kept(group.free)
        xp, trends, width = namespace(words), free.of(group.functions), len(free.real)
        columns = Picked(words.source[trends].clip(0), free.real).mask(len(group.explainer.kept))
        is_trend = Picked(trends, free.real).mask(len(words.source))
        others = kept(words.functions_of(columns) & ~is_trend, width * (words.each - 1))
        pairs, is_pair = _pairs(words, trends, free.real)
        targets, real = xp.vstack([others.of(words.rows), pairs]), xp.append(others.real, is_pair)
        explainer, rest = group.explainer.explain(targets, real, cuts=False)
        usable, single = _has_own_variation(rest, explainer), len(others.real)
        is_bend = xp.append(others.of(words.is_bend), xp.zeros(len(pairs), bool))
        is_single = xp.arange(len(targets)) < single
        kinds = (is_bend, width), (is_single & ~is_bend, single), (~is_single, len(pairs))
        bends, curves, paired = (rest.only(kept(usable & kind, most)) for kind, most in kinds)
        span = explainer.span
        return cls(group.found.only(free), bends, curves, paired, span, span.freedom(words.size))

    def products(self, partners: Array, real: Array, residual: Array) -> tuple[Remainder, Array]:
        """The pairs, and the trends' products with the real partners; and how many in all.

        Only the largest covariance with the weighted residual counts, so few need to be made.
        """
        xp, own, allowed = namespace(self), self.trends.own, self.trends.real[:, None] & real
        norms = xp.linalg.norm(own, axis=1, keepdims=True)
        covariances = ratio(abs((own * residual) @ partners.T), norms)
        best = strongest(xp.where(allowed, covariances, -np.inf).ravel(), _CROSSED)
        trend, partner = xp.divmod(best.positions, max(len(partners), 1))
        chosen, factors = self.trends.only(Picked(trend, best.real)), partners[partner]
        made = Remainder(chosen.own * factors, chosen.formula * factors, best.real)
        both = (xp.concatenate(parts) for parts in zip(self.pairs, made, strict=True))
        return Remainder._make(both), self.pairs.real.sum() + allowed.sum()


def _pairs(words: Dictionary, trends: Array, real: Array) -> tuple[Array, Array]:
    """Products of a group's trends, unless there would be too many; and which are real."""
    most = min(_MOST_PAIRS, _MOST_NUMBERS / len(words.weight))
    width = int((1 + np.sqrt(1 + 8 * most)) / 2)  # of the widest group with no more pairs
    first, second = np.triu_indices(min(len(trends), width), 1)
    apart = words.owner[trends[first]] != words.owner[trends[second]]  # levels do not interact
    pairs = kept(apart & real[first] & real[second] & (real.sum() <= width))
    one, other = (words.rows[pairs.of(trends[side])] for side in (first, second))
    return standardise(one * other, words.weight), pairs.real


def _has_own_variation(found: Remainder, explainer: Explainer) -> Array:
    own, formula = explainer.unexplained(found.own), found.formula**2 @ explainer.words.weight
    least = namespace(own).where(formula < _NEARLY_LINEAR * own, _LEAST_OWN_IF_LINEAR, _LEAST_OWN)
    return own >= least
