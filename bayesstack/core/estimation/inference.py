"""From predictiveness and influence values to estimates, limits and p-values, for every measure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesstack.core.arrays import Array, namespace, stack
from bayesstack.core.clusters import Clusters, independent
from bayesstack.core.control import over
from bayesstack.core.estimation.evaluation import Contrasts, Predictiveness
from bayesstack.core.estimation.testing.evidence import Evidence
from bayesstack.core.mapping import compiled
from bayesstack.core.numbers import by_precision, ratio, special, tiny

GUARD = 0.3
"""The share of the standard error of sample splitting that ``guarded`` adds, in quadrature."""

MODES = "guarded", "split", "paired"


class Comparison(NamedTuple):
    """One repeat's comparisons under one measure. Each array is time x group.

    Attributes:
        large: The large set's predictiveness.
        small: The small set's.
        variance: That of their difference, guard included.
        largest_share: The most that one subject, or cluster, contributes to the variance.
        allowance: The part of their difference that allows for the learners' error.
        headroom: What the upper limit adds to the gain with no allowance, beside its noise.
        undetectable: The least that the upper limit may be.
    """

    large: Array
    small: Array
    variance: Array
    largest_share: Array
    allowance: Array
    headroom: Array
    undetectable: Array

    @classmethod
    def plain(cls, large: Array, small: Array, variance: Array, share: Array) -> "Comparison":
        """With no allowance for the learners' error."""
        zero = namespace(variance).zeros_like(variance)
        return cls(large, small, variance, share, zero, zero, zero - np.inf)


@compiled
def compare(
    found: Predictiveness, contrasts: Contrasts, clusters: Clusters | None, *, guarded: bool
) -> Comparison:
    """Each group's two cells. Under splitting their subjects differ, so their variances add."""
    influence = independent(found.influence, clusters)

    def of_group(row: Contrasts) -> tuple[Array, Array]:
        parts = row.coefficients[:, None] * influence[:, row.cells]
        squares = parts.sum(1) ** 2 + 2 * GUARD**2 * guarded * (parts**2).sum(1)
        return squares.sum(1), squares.max(1)

    variance, largest = (a.T for a in over(of_group, contrasts, 8 * influence[:, 0].size))
    large, small = (found.values[:, cells] for cells in contrasts.cells.T)
    return Comparison.plain(large, small, variance, ratio(largest, variance))


class Limits(NamedTuple):
    """The two-sided limits, the one-sided one, and the p-value against no importance."""

    ci_low: Array
    ci_high: Array
    lower_bound: Array
    p_value: Array


class Pooled(NamedTuple):
    """The repeats' mean comparison, the standard error of its difference, and their spread."""

    mean: Comparison
    se: Array
    spread: Array

    @classmethod
    def of(cls, repeats: Sequence[Comparison]) -> "Pooled":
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

    def centres(self) -> Array:
        """Of the three limits. An allowance is no evidence, so it raises only the upper one."""
        xp = namespace(self)
        shown = xp.minimum(self.achieved, self.estimate)
        return xp.stack([shown, self.achieved + self.mean.headroom, shown])

    def wald(self, alpha: float) -> Limits:
        """Normal limits."""
        centres, z = self.centres(), special().ndtri(levels(alpha))[:, None, None]
        low, high, bound = centres + z * self.se
        return Limits(low, high, bound, one_sided(centres[0], self.se))

    def concluded(
        self, limits: Limits, evidence: Evidence | None, alpha: float
    ) -> tuple[Array, Limits]:
        """The estimate and its limits. With covariance tests, even of no group, they agree.

        A positive importance is then rejected if zero is, and either test rejects it. The
        covariance test sees effects too faint for the learners, so it may raise the rest too.
        """
        xp, undetectable = namespace(self), self.mean.undetectable
        high = xp.maximum(limits.ci_high, undetectable)
        if evidence is None:
            return self.estimate, limits._replace(ci_high=high)
        p_value = xp.where(evidence.used, evidence.p_value(), limits.p_value)
        tested, one_sided_limit, likely = evidence.lower_limits((alpha / 2, alpha, 0.5))
        low = xp.where(p_value < alpha / 2, xp.maximum(limits.ci_low, tested), 0)
        bound = xp.where(p_value < alpha, xp.maximum(limits.lower_bound, one_sided_limit), 0)
        estimate = xp.stack([self.estimate, likely, bound]).max(0)
        reach = (likely**0.5 + undetectable.clip(0) ** 0.5) ** 2
        return estimate, Limits(low, xp.stack([high, reach, estimate]).max(0), bound, p_value)


def levels(alpha: float) -> np.ndarray:
    """The quantiles that the three limits are."""
    return np.array([alpha / 2, 1 - alpha / 2, alpha])


def one_sided(estimate: Array, se: Array) -> Array:
    """The p-value against importance <= 0. With neither signal nor noise, it is one half."""
    least = by_precision(se, 1e-12, 1e-7) * abs(estimate) + tiny(se)
    return special(estimate, se).ndtr(-estimate / namespace(estimate, se).maximum(se, least))
