"""Each group's gain in predictiveness and its variance, for any measure.

``Scoring`` calls ``compare`` for each repeat and measure. ``Pooled`` averages the repeats, and
``intervals`` makes the limits and p-values from that.
"""

from collections.abc import Sequence
from typing import NamedTuple

from bayesstack.compute.arrays import Array, namespace, stack
from bayesstack.compute.control import over
from bayesstack.core.clusters import Clusters, independent
from bayesstack.core.numbers import ratio
from bayesstack.importance.predictiveness.evaluation import Contrasts, Predictiveness

GUARD = 0.3
"""The share of sample splitting's standard error that is added to the paired one, in quadrature.

The paired standard error vanishes at zero importance, and this guard does not. The guarded test of
the gain serves wherever the covariance test cannot. Raising the guard makes it more conservative.
"""

GUARD_VARIANCE = 2 * GUARD**2
"""What the guard adds, as a multiple of the sum of the two sets' variances on all subjects.

Splitting would score each set on half of the subjects, which doubles its variance.
"""

# Groups are compared in batches, sized as if each held this many numbers for each time and subject.
# Raising it makes the batches smaller.
_NUMBERS_PER_VALUE = 8


class Comparison(NamedTuple):
    """One repeat's comparisons under one measure. Each array is time x group.

    Attributes:
        large: The predictiveness of the set with the group.
        small: The predictiveness of the set without the group.
        variance: The variance of their difference.
        guard: What the guard adds to that variance.
        largest_share: The largest share of the variance and guard that comes from one subject, or
            one cluster.
        allowance: The part of the difference that allows for the learners' error.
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
        """Return a comparison that makes no allowance for the learners' error."""
        zero = namespace(variance).zeros_like(variance)
        return cls(large, small, variance, guard, share, zero, zero, zero)


def compare(
    found: Predictiveness, contrasts: Contrasts, clusters: Clusters | None, *, guarded: bool
) -> Comparison:
    """Compare each group's two cells, with the variance of the difference in influence values.

    Under sample splitting the two cells have different subjects, so their variances add.
    """
    influence = independent(found.influence, clusters)

    def of_group(row: Contrasts) -> tuple[Array, Array, Array]:
        parts = row.coefficients[:, None] * influence[:, row.cells]
        squares = parts.sum(1) ** 2
        guard = GUARD_VARIANCE * guarded * (parts**2).sum(1)
        return squares.sum(1), guard.sum(1), (squares + guard).max(1)

    variance, guard, largest = (
        a.T for a in over(of_group, contrasts, _NUMBERS_PER_VALUE * influence[:, 0].size)
    )
    large, small = (found.values[:, cells] for cells in contrasts.cells.T)
    return Comparison.plain(large, small, variance, guard, ratio(largest, variance + guard))


class Pooled(NamedTuple):
    """The comparisons, averaged over repeats.

    Attributes:
        mean: The mean of the repeats' comparisons.
        se: The standard error of the mean gain, without the guard.
        spread: The standard deviation of the gain across repeats.
    """

    mean: Comparison
    se: Array
    spread: Array

    @classmethod
    def from_repeats(cls, repeats: Sequence[Comparison]) -> "Pooled":
        """Average the repeats. Their variance, over their number, is added to that of the gain."""
        stacked = stack(repeats)
        count = len(repeats)
        spread = (stacked.large - stacked.small).std(0, ddof=int(count > 1))
        mean = Comparison._make(values.mean(0) for values in stacked)
        return cls(mean, (mean.variance + spread**2 / count) ** 0.5, spread)

    @property
    def estimate(self) -> Array:
        """The gain, with the allowance for the learners' error."""
        return self.mean.large - self.mean.small

    @property
    def achieved(self) -> Array:
        """The gain that the held-out predictions achieved, without the allowance."""
        return self.estimate - self.mean.allowance

    @property
    def guarded_se(self) -> Array:
        """The standard error of the gain, with the guard if there is one."""
        return (self.se**2 + self.mean.guard) ** 0.5
