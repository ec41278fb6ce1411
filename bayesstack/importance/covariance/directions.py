"""The ways in which a group might change the risk, each made unrelated to the kept features."""

from typing import NamedTuple

import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Picked, kept, namespace, strongest
from bayesstack.core.numbers import ratio
from bayesstack.core.sample import Sample
from bayesstack.importance.covariance.dictionary import Dictionary, standardise
from bayesstack.importance.covariance.residualiser import Residualiser, Residuals
from bayesstack.importance.covariance.span import Span

# The share of a direction's variance that must be its own: less if the rest is linear in the kept
# columns, because that part is taken out exactly.
_LEAST_OWN, _LEAST_OWN_IF_LINEAR, _NEARLY_LINEAR = 0.25, 0.1, 0.25
_MOST_PAIRS, _MOST_NUMBERS, _CROSSED = 300, 10_000_000, 8


class Trends(NamedTuple):
    """A group's columns, each less what the kept features explain. No outcome is seen.

    Attributes:
        residualiser: What explained them.
        functions: Which functions of the dictionary they are.
        found: Their remainders.
        free: Which are not nearly a function of the kept features.
    """

    residualiser: Residualiser
    functions: Array
    found: Residuals
    free: Array

    @classmethod
    def residualise(
        cls, dictionary: Dictionary, large: Array, small: Array, widest: int
    ) -> "Trends":
        """From the two sets' masks on the encoded columns, which differ in at most so many."""
        added = kept(dictionary.trends_of(large & ~small), widest)
        functions = added.gather(dictionary.trends)
        residualiser, found = Residualiser.from_trends(dictionary, small).explain(
            dictionary.rows[functions], added.real
        )
        return cls(residualiser, functions, found, _has_own_variation(found, residualiser))

    @property
    def own_share(self) -> Array:
        """The largest share of a column's variance that is its own."""
        return self.residualiser.unexplained(self.found.own).max(initial=0).clip(max=1)


class VariationSearch(NamedTuple):
    """The search for each group's own variation, which the oracles and the test both need.

    Attributes:
        dictionary: The functions that it tries.
        done: What it has found, by the pair of sets. Only a small cohort's findings are kept.
    """

    dictionary: Dictionary
    done: dict[bytes, Trends] | None

    @classmethod
    def for_sample(cls, sample: Sample) -> "VariationSearch":
        """For a small cohort on the host, the same one each time."""
        values = sample.values
        if namespace(values) is np and values.size * values.shape[1] <= runtime.SMALL_JOB:
            return sample.once(_remembering)
        return cls(Dictionary.fit(sample), None)

    def trends(self, large: Array, small: Array, widest: int) -> Trends:
        """See ``Trends.residualise``."""
        if self.done is None or namespace(large, small) is not np:
            return Trends.residualise(self.dictionary, large, small, widest)
        key = large.tobytes() + small.tobytes()
        if key not in self.done:
            self.done[key] = Trends.residualise(self.dictionary, large, small, widest)
        return self.done[key]


def _remembering(sample: Sample) -> VariationSearch:
    return VariationSearch(Dictionary.fit(sample), {})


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

    trends: Residuals
    bends: Residuals
    curves: Residuals
    pairs: Residuals
    span: Span
    freedom: Array

    @classmethod
    def from_trends(cls, group: Trends) -> "Directions":
        """From a group with at least one free column."""
        dictionary, free = group.residualiser.dictionary, kept(group.free)
        xp, trends, width = namespace(dictionary), free.gather(group.functions), len(free.real)
        columns = Picked(dictionary.source[trends].clip(0), free.real).mask(
            len(group.residualiser.kept)
        )
        is_trend = Picked(trends, free.real).mask(len(dictionary.source))
        others = kept(dictionary.functions_of(columns) & ~is_trend, width * (dictionary.each - 1))
        pairs, is_pair = _pairs(dictionary, trends, free.real)
        targets, real = (
            xp.vstack([others.gather(dictionary.rows), pairs]),
            xp.append(others.real, is_pair),
        )
        residualiser, rest = group.residualiser.explain(targets, real, cuts=False)
        usable, single = _has_own_variation(rest, residualiser), len(others.real)
        is_bend = xp.append(others.gather(dictionary.is_bend), xp.zeros(len(pairs), bool))
        is_single = xp.arange(len(targets)) < single
        kinds = (is_bend, width), (is_single & ~is_bend, single), (~is_single, len(pairs))
        bends, curves, paired = (rest.only(kept(usable & kind, most)) for kind, most in kinds)
        span = residualiser.span
        return cls(
            group.found.only(free), bends, curves, paired, span, span.freedom(dictionary.size)
        )

    def products(self, partners: Array, real: Array, residual: Array) -> tuple[Residuals, Array]:
        """The pairs, and the trends' products with the real partners; and how many in all.

        Only the largest covariance with the weighted residual counts, so few need to be made.
        """
        xp, own, allowed = namespace(self), self.trends.own, self.trends.real[:, None] & real
        norms = xp.linalg.norm(own, axis=1, keepdims=True)
        covariances = ratio(abs((own * residual) @ partners.T), norms)
        best = strongest(xp.where(allowed, covariances, -np.inf).ravel(), _CROSSED)
        trend, partner = xp.divmod(best.positions, max(len(partners), 1))
        chosen, factors = self.trends.only(Picked(trend, best.real)), partners[partner]
        made = Residuals(chosen.own * factors, chosen.formula * factors, best.real)
        both = (xp.concatenate(parts) for parts in zip(self.pairs, made, strict=True))
        return Residuals._make(both), self.pairs.real.sum() + allowed.sum()


def _pairs(dictionary: Dictionary, trends: Array, real: Array) -> tuple[Array, Array]:
    """Products of a group's trends, unless there would be too many; and which are real."""
    most = min(_MOST_PAIRS, _MOST_NUMBERS / len(dictionary.weight))
    width = int((1 + np.sqrt(1 + 8 * most)) / 2)  # of the widest group with no more pairs
    first, second = np.triu_indices(min(len(trends), width), 1)
    apart = (
        dictionary.owner[trends[first]] != dictionary.owner[trends[second]]
    )  # levels do not interact
    pairs = kept(apart & real[first] & real[second] & (real.sum() <= width))
    one, other = (dictionary.rows[pairs.gather(trends[side])] for side in (first, second))
    return standardise(one * other, dictionary.weight), pairs.real


def _has_own_variation(found: Residuals, residualiser: Residualiser) -> Array:
    own, formula = (
        residualiser.unexplained(found.own),
        found.formula**2 @ residualiser.dictionary.weight,
    )
    least = namespace(own).where(formula < _NEARLY_LINEAR * own, _LEAST_OWN_IF_LINEAR, _LEAST_OWN)
    return own >= least
