"""The parts of a covariance test, its p-value, and the limits that invert it."""

from typing import Any, NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, namespace, take
from bayesstack.core.numbers import chi_squared_critical, chi_squared_tail, special


class Part(NamedTuple):
    """A squared norm of standardised covariances, which is ``shift + scale * chi2(df)`` if null.

    Attributes:
        size: Its value.
        shift: See above.
        scale: Likewise.
        df: Likewise.
        factor: What its tail probability is multiplied by, for its share of the level.
        unit: For each measure, the least importance behind a true size of one.
    """

    size: Any
    shift: Any
    scale: Any
    df: Any
    factor: Any
    unit: Any

    @classmethod
    def none(cls, unit: Array) -> "Part":
        """One that never rejects."""
        return cls(0, 0, 1, 1, 1, 0 * unit).as_arrays()

    def as_arrays(self) -> "Part":
        """With every field an array of floats, so that parts stack."""
        return Part._make(namespace(self).asarray(value, float) for value in self)

    def _chi_squared(self, size: Array) -> Array:
        return (size - self.shift).clip(0) / self.scale

    def p_value(self) -> Array:
        """The least level at which this part makes the whole test reject."""
        return self.factor * chi_squared_tail(self.df, self._chi_squared(self.size))

    def rough_p_values(self, sizes: Array) -> Array:
        """The same for other sizes, by Wilson and Hilferty's quick approximation."""
        root = namespace(sizes).cbrt(self._chi_squared(sizes) / self.df)
        variance = 2 / (9 * self.df)
        return self.factor * special(root).ndtr((1 - variance - root) / variance**0.5)

    def lower_limit(self, level: Any) -> Array:
        """The importance up to which this part rejects. Noise adds at most its own norm."""
        critical = chi_squared_critical(self.df, (level / self.factor).clip(max=1))
        critical = (self.shift + self.scale * critical).clip(0)
        return self.unit * (self.size**0.5 - critical**0.5).clip(0) ** 2


class Evidence(NamedTuple):
    """The tests of every group at every time, for one measure.

    Attributes:
        parts: Arrays of time x group x part.
        used: Which groups have a test. The others have too little variation of their own.
        own_share: The share of each group's variance by which that was decided.
        null: Time x group x draw: the p-values of cohorts with no effect, simulated jointly.
        overall: For a censored outcome, the test of the mean risk over follow-up, as one time.
    """

    parts: Part
    used: Array
    own_share: Array
    null: Array
    overall: "Evidence | None" = None

    @classmethod
    def none(cls, times: int, groups: int) -> "Evidence":
        """No group has a test."""
        parts = Part._make(np.full((times, groups, 1), value) for value in Part.none(np.array(0)))
        return cls(parts, np.zeros(groups, bool), np.full(groups, np.nan), parts.factor)

    def with_last_as_overall(self) -> "Evidence":
        """Set the last time apart."""
        (parts, null), last = (take((self.parts, self.null), s) for s in (np.s_[:-1], np.s_[-1:]))
        overall = self._replace(parts=last[0], null=last[1])
        return self._replace(parts=parts, null=null, overall=overall)

    def of_shares(self) -> "Evidence":
        """The tests of Shapley shares, from each group's beside all others and then alone.

        A share is a mean of gains that are never negative, in which those two each have the weight
        of one over the number of groups. So it is positive if either is. They divide the level.
        """
        xp, count = namespace(self), len(self.used) // 2
        parts = Part._make(xp.concatenate([a[:, :count], a[:, count:]], -1) for a in self.parts)
        tests = self.used.reshape(2, count).sum(0)
        parts = parts._replace(
            factor=parts.factor * tests.clip(1)[:, None], unit=parts.unit / count
        )
        null = xp.minimum(self.null[:, :count], self.null[:, count:])
        return Evidence(parts, tests > 0, self.own_share[count:], null)

    def p_value(self) -> Array:
        """Time x group."""
        return self.parts.p_value().min(-1).clip(max=1)

    def lower_limits(self, levels: tuple[float, ...]) -> Array:
        """Level x time x group: positive exactly where the p-value is below the level."""
        return self.parts.lower_limit(np.reshape(levels, (-1, 1, 1, 1))).max(-1)
