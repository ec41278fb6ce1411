"""From predictiveness and influence values to estimates, limits and p-values, for every measure."""

from collections.abc import Sequence
from typing import NamedTuple

from bayesstack.compute.arrays import Array, namespace, stack
from bayesstack.compute.control import over
from bayesstack.compute.mapping import compiled
from bayesstack.core.clusters import Clusters, independent
from bayesstack.core.numbers import ratio
from bayesstack.importance.predictiveness.evaluation import Contrasts, Predictiveness

GUARD = 0.3
"""The share of the standard error of sample splitting that a test of the gain adds to the paired
one, in quadrature. That test serves wherever the covariance test cannot."""


class Comparison(NamedTuple):
    """One repeat's comparisons under one measure. Each array is time x group.

    Attributes:
        large: The large set's predictiveness.
        small: The small set's.
        variance: That of their difference.
        guard: What the guard adds to it.
        largest_share: The most that one subject, or cluster, contributes to those two.
        allowance: The part of their difference that allows for the learners' error.
        instability: The gain that is lost because the fits vary with their training sets.
        unnoticed: The gain that the learners could have missed altogether.
    """

    large: Array
    small: Array
    variance: Array
    guard: Array
    largest_share: Array
    allowance: Array
    instability: Array
    unnoticed: Array

    @classmethod
    def plain(
        cls, large: Array, small: Array, variance: Array, guard: Array, share: Array
    ) -> "Comparison":
        """With no allowance for the learners' error."""
        zero = namespace(variance).zeros_like(variance)
        return cls(large, small, variance, guard, share, zero, zero, zero)


@compiled
def compare(
    found: Predictiveness, contrasts: Contrasts, clusters: Clusters | None, *, guarded: bool
) -> Comparison:
    """Each group's two cells. Under splitting their subjects differ, so their variances add."""
    influence = independent(found.influence, clusters)

    def of_group(row: Contrasts) -> tuple[Array, Array, Array]:
        parts = row.coefficients[:, None] * influence[:, row.cells]
        squares, guard = parts.sum(1) ** 2, 2 * GUARD**2 * guarded * (parts**2).sum(1)
        return squares.sum(1), guard.sum(1), (squares + guard).max(1)

    variance, guard, largest = (a.T for a in over(of_group, contrasts, 8 * influence[:, 0].size))
    large, small = (found.values[:, cells] for cells in contrasts.cells.T)
    return Comparison.plain(large, small, variance, guard, ratio(largest, variance + guard))


class Pooled(NamedTuple):
    """The repeats' mean comparison, the standard error of its difference, and their spread."""

    mean: Comparison
    se: Array
    spread: Array

    @classmethod
    def from_repeats(cls, repeats: Sequence[Comparison]) -> "Pooled":
        """Their spread counts towards the standard error, as far as averaging leaves it."""
        every, count = stack(repeats), len(repeats)
        spread = (every.large - every.small).std(0, ddof=int(count > 1))
        mean = Comparison._make(values.mean(0) for values in every)
        return cls(mean, (mean.variance + spread**2 / count) ** 0.5, spread)

    @property
    def estimate(self) -> Array:
        """The difference, with its allowance."""
        return self.mean.large - self.mean.small

    @property
    def achieved(self) -> Array:
        """The difference without it."""
        return self.estimate - self.mean.allowance

    @property
    def guarded_se(self) -> Array:
        """The standard error with any guard."""
        return (self.se**2 + self.mean.guard) ** 0.5
