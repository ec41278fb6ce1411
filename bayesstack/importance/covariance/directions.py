"""The ways in which a group might change the risk, each made unrelated to the kept features.

A direction is a function of the group's columns, less its regression on the kept features. What is
left is called the group's *own* variation. ``groups`` first finds that of the columns' trends, as
``Trends``. If there is enough, it adds squares, cosines and products, as ``Directions``.
``oracles.derived`` uses the first step too, to find columns with too little variation of their own.
"""

from typing import NamedTuple

import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Picked, kept, namespace, strongest
from bayesstack.core.numbers import ratio
from bayesstack.core.sample import Sample
from bayesstack.importance.covariance.dictionary import Dictionary, standardise
from bayesstack.importance.covariance.residualiser import Residualiser, Residuals
from bayesstack.importance.covariance.span import Span

# A direction is tested only if this share of its variance is its own. A group with no such column
# gets the guarded test of its gain instead, and benchmarks/ablation.py measures what that switch
# buys.
_LEAST_OWN = 0.25
# Less is needed if the rest is linear in the kept columns, because that part is taken out exactly.
_LEAST_OWN_IF_LINEAR = 0.1
# The rest counts as linear if the nonlinear terms explain less than this share of what is left.
_NEARLY_LINEAR = 0.25
# Products within a group are tested only if there are at most this many, holding at most this many
# numbers. Raising the limits tests them in wider groups, with more time and memory.
_MOST_PAIRS = 300
_MOST_NUMBERS = 10_000_000
# This many of the products with kept columns are made in full. Only the largest covariance counts,
# so a few of the likeliest are enough.
_CROSSED = 8


class Trends(NamedTuple):
    """A group's trends, each less what the kept features explain. No outcome is read.

    Attributes:
        residualiser: The regression on the kept features, with the terms that it selected.
        functions: The trends' positions in the dictionary.
        found: The trends' residuals.
        free: A mask of the trends that are not nearly a function of the kept features.
    """

    residualiser: Residualiser
    functions: Array
    found: Residuals
    free: Array

    @classmethod
    def residualise(
        cls, dictionary: Dictionary, large: Array, small: Array, widest: int
    ) -> "Trends":
        """Regress a group's trends on the kept features.

        ``large`` and ``small`` mask the encoded columns with and without the group. They differ in
        at most ``widest`` columns.
        """
        added = kept(dictionary.trends_of(large & ~small), widest)
        functions = added.gather(dictionary.trends)
        residualiser, residuals = Residualiser.from_trends(dictionary, small).explain(
            dictionary.rows[functions], added.real
        )
        return cls(residualiser, functions, residuals, _has_own_variation(residuals, residualiser))

    @property
    def own_share(self) -> Array:
        """The largest share of any column's variance that the kept features leave unexplained."""
        return self.residualiser.unexplained(self.found.own).max(initial=0).clip(max=1)


class VariationSearch(NamedTuple):
    """The search for each group's own variation, which the oracles and the test both need.

    Attributes:
        dictionary: The functions of the features that the search tries.
        done: A cache of its results, by the pair of sets. Only a small cohort has one.
    """

    dictionary: Dictionary
    done: dict[bytes, Trends] | None

    @classmethod
    def for_sample(cls, sample: Sample) -> "VariationSearch":
        """Return a sample's search. A small cohort in NumPy gets the same one each time."""
        values = sample.values
        if namespace(values) is np and values.size * values.shape[1] <= runtime.SMALL_JOB:
            return sample.once(_remembering)
        return cls(Dictionary.fit(sample), None)

    def trends(self, large: Array, small: Array, widest: int) -> Trends:
        """Return the result of ``Trends.residualise``, from the cache if it is there."""
        if self.done is None or namespace(large, small) is not np:
            return Trends.residualise(self.dictionary, large, small, widest)
        key = large.tobytes() + small.tobytes()
        if key not in self.done:
            self.done[key] = Trends.residualise(self.dictionary, large, small, widest)
        return self.done[key]


def _remembering(sample: Sample) -> VariationSearch:
    return VariationSearch(Dictionary.fit(sample), {})


class Directions(NamedTuple):
    """The families of directions in which one group is tested, all residualised.

    Attributes:
        trends: The trend of each column that is not nearly a function of the kept features.
        bends: The squares of those trends.
        curves: The other functions of those columns, which are mostly cosines.
        pairs: The products of two trends within the group.
        span: The functions of the kept features that were selected to residualise them.
        freedom: One minus each subject's leverage in that span, which is the same at every time.
    """

    trends: Residuals
    bends: Residuals
    curves: Residuals
    pairs: Residuals
    span: Span
    freedom: Array

    @classmethod
    def from_trends(cls, group: Trends) -> "Directions":
        """Add the other families to the trends of a group that has at least one free column."""
        dictionary = group.residualiser.dictionary
        free = kept(group.free)
        xp = namespace(dictionary)
        trends = free.gather(group.functions)
        width = len(free.real)
        columns = Picked(dictionary.source[trends].clip(0), free.real).mask(
            len(group.residualiser.kept)
        )
        is_trend = Picked(trends, free.real).mask(len(dictionary.source))
        others = kept(dictionary.functions_of(columns) & ~is_trend, width * (dictionary.each - 1))
        pairs, is_pair = _pairs(dictionary, trends, free.real)
        targets = xp.vstack([others.gather(dictionary.rows), pairs])
        real = xp.append(others.real, is_pair)
        residualiser, residuals = group.residualiser.explain(targets, real, cuts=False)
        usable = _has_own_variation(residuals, residualiser)
        single_count = len(others.real)
        is_bend = xp.append(others.gather(dictionary.is_bend), xp.zeros(len(pairs), bool))
        is_single = xp.arange(len(targets)) < single_count
        families = (is_bend, width), (is_single & ~is_bend, single_count), (~is_single, len(pairs))
        bends, curves, paired = (
            residuals.only(kept(usable & in_family, most)) for in_family, most in families
        )
        span = residualiser.span
        return cls(
            group.found.only(free), bends, curves, paired, span, span.freedom(dictionary.size)
        )

    def products(self, partners: Array, real: Array, residual: Array) -> tuple[Residuals, Array]:
        """Return the family of products, and how many products it was chosen from.

        The family has the pairs within the group, and products of the group's trends with
        ``partners``, which are trends of kept columns. ``real`` marks the partners that are not
        padding. Only the largest covariance with the weighted residual counts, so few of the
        products need to be made.
        """
        xp = namespace(self)
        trend_residuals = self.trends.own
        allowed = self.trends.real[:, None] & real
        norms = xp.linalg.norm(trend_residuals, axis=1, keepdims=True)
        covariances = ratio(abs((trend_residuals * residual) @ partners.T), norms)
        best = strongest(xp.where(allowed, covariances, -np.inf).ravel(), _CROSSED)
        trend, partner = xp.divmod(best.positions, max(len(partners), 1))
        chosen = self.trends.only(Picked(trend, best.real))
        factors = partners[partner]
        with_partners = Residuals(chosen.own * factors, chosen.formula * factors, best.real)
        fields = (xp.concatenate(parts) for parts in zip(self.pairs, with_partners, strict=True))
        return Residuals._make(fields), self.pairs.real.sum() + allowed.sum()


def _pairs(dictionary: Dictionary, trends: Array, real: Array) -> tuple[Array, Array]:
    """Return the products of two of a group's trends, and a mask of those that are not padding.

    A group that would have too many products gets none.
    """
    most_pairs = min(_MOST_PAIRS, _MOST_NUMBERS / len(dictionary.weight))
    # This is the width of the widest group that has no more pairs than that.
    width = int((1 + np.sqrt(1 + 8 * most_pairs)) / 2)
    first, second = np.triu_indices(min(len(trends), width), 1)
    # Two levels of one category cannot interact.
    different_features = dictionary.owner[trends[first]] != dictionary.owner[trends[second]]
    pairs = kept(different_features & real[first] & real[second] & (real.sum() <= width))
    first_rows, second_rows = (
        dictionary.rows[pairs.gather(trends[side])] for side in (first, second)
    )
    return standardise(first_rows * second_rows, dictionary.weight), pairs.real


def _has_own_variation(residuals: Residuals, residualiser: Residualiser) -> Array:
    """Return a mask of the variables that have enough unexplained variance to be tested."""
    unexplained = residualiser.unexplained(residuals.own)
    nonlinear_variance = residuals.formula**2 @ residualiser.dictionary.weight
    least = namespace(unexplained).where(
        nonlinear_variance < _NEARLY_LINEAR * unexplained, _LEAST_OWN_IF_LINEAR, _LEAST_OWN
    )
    return unexplained >= least
