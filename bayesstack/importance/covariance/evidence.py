"""The results of the covariance test: its statistics, its p-value, and the limits that invert it.

A group's test has several *parts*. Each is one statistic, with its own share of the significance
level, and the test rejects if any part does. ``scores`` makes the parts, ``groups`` gathers them
into an ``Evidence`` for each measure, and ``intervals`` reads the p-values and lower limits.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, namespace, take
from bayesstack.core.numbers import chi_squared_critical, chi_squared_tail, special


class Part(NamedTuple):
    """One statistic of a test: a sum of squared standardised covariances.

    If the group has no effect, it is distributed about as ``shift + scale * chi2(df)``.

    Attributes:
        size: The value of the statistic.
        shift: The constant that is added to the scaled chi-squared variable.
        scale: The multiplier of the chi-squared variable.
        df: The degrees of freedom of the chi-squared variable.
        factor: The Bonferroni multiplier of the tail probability, which gives this part its share
            of the level.
        unit: For each measure, the least importance that could make the true size one.
    """

    size: Any
    shift: Any
    scale: Any
    df: Any
    factor: Any
    unit: Any

    @classmethod
    def none(cls, unit: Array) -> "Part":
        """Return a part that never rejects."""
        return cls(0, 0, 1, 1, 1, 0 * unit).as_arrays()

    def as_arrays(self) -> "Part":
        """Return the part with every field an array of floats, so that parts can be stacked."""
        return Part._make(namespace(self).asarray(value, float) for value in self)

    def _chi_squared(self, size: Array) -> Array:
        return (size - self.shift).clip(0) / self.scale

    def p_value(self) -> Array:
        """Return the least level at which this part makes the whole test reject."""
        return self.factor * chi_squared_tail(self.df, self._chi_squared(self.size))

    def rough_p_values(self, sizes: Array) -> Array:
        """Return ``p_value`` for other sizes, by Wilson and Hilferty's quick approximation."""
        root = namespace(sizes).cbrt(self._chi_squared(sizes) / self.df)
        variance = 2 / (9 * self.df)
        return self.factor * special(root).ndtr((1 - variance - root) / variance**0.5)

    def lower_limit(self, level: Any) -> Array:
        """Return the importance up to which this part rejects at a level.

        Noise adds at most its own norm to that of the covariances, so the root of the critical
        value is taken from the root of the size.
        """
        critical = chi_squared_critical(self.df, (level / self.factor).clip(max=1))
        critical = (self.shift + self.scale * critical).clip(0)
        return self.unit * (self.size**0.5 - critical**0.5).clip(0) ** 2


class Evidence(NamedTuple):
    """The tests of every group at every time, for one measure.

    Attributes:
        parts: The statistics, with every field as time x group x part.
        used: A mask of the groups that have a test. The others are too nearly a function of the
            kept features.
        own_share: The share of each group's variance that the kept features leave unexplained, by
            which that was decided.
        null: The p-values of cohorts with no effect, as time x group x draw. They are simulated
            jointly, for the corrections for many groups and times.
        overall: For a censored outcome, the test of the mean risk over follow-up, held as if it
            were a single time.
    """

    parts: Part
    used: Array
    own_share: Array
    null: Array
    overall: "Evidence | None" = None

    @classmethod
    def none(cls, times: int, groups: int) -> "Evidence":
        """Return evidence in which no group has a test."""
        parts = Part._make(np.full((times, groups, 1), value) for value in Part.none(np.array(0)))
        return cls(parts, np.zeros(groups, bool), np.full(groups, np.nan), parts.factor)

    def with_last_as_overall(self) -> "Evidence":
        """Move the last time, which holds the test of all of follow-up, into ``overall``."""
        (parts, null), last = (take((self.parts, self.null), s) for s in (np.s_[:-1], np.s_[-1:]))
        overall = self._replace(parts=last[0], null=last[1])
        return self._replace(parts=parts, null=null, overall=overall)

    def of_shares(self) -> "Evidence":
        """Return the tests of Shapley shares, by combining two tests of each group.

        The first half of the groups here are tested beside all the others, and the second half are
        the same groups tested alone. A share is a mean of gains that are never negative, in which
        those two gains each have the weight of one over the number of groups. So it is positive if
        either is, and the two tests divide the level.
        """
        xp = namespace(self)
        group_count = len(self.used) // 2
        parts = Part._make(
            xp.concatenate([a[:, :group_count], a[:, group_count:]], -1) for a in self.parts
        )
        test_count = self.used.reshape(2, group_count).sum(0)
        parts = parts._replace(
            factor=parts.factor * test_count.clip(1)[:, None], unit=parts.unit / group_count
        )
        null = xp.minimum(self.null[:, :group_count], self.null[:, group_count:])
        return Evidence(parts, test_count > 0, self.own_share[group_count:], null)

    def p_value(self) -> Array:
        """Return the p-values as time x group. Each is the least of its parts' p-values."""
        return self.parts.p_value().min(-1).clip(max=1)

    def lower_limits(self, levels: tuple[float, ...]) -> Array:
        """Return one-sided lower limits for the importance, as level x time x group.

        A limit is positive exactly where the p-value is below the level.
        """
        return self.parts.lower_limit(np.reshape(levels, (-1, 1, 1, 1))).max(-1)
