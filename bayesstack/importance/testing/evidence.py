"""The parts of a covariance test, its p-value, and the limits that invert it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special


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

    def _chi_squared(self, size: np.ndarray) -> np.ndarray:
        return np.maximum(size - self.shift, 0) / self.scale

    def p_value(self) -> np.ndarray:
        """The least level at which this part makes the whole test reject."""
        return self.factor * special.chdtrc(self.df, self._chi_squared(self.size))

    def rough_p_values(self, sizes: np.ndarray) -> np.ndarray:
        """The same for other sizes, by Wilson and Hilferty's quick approximation."""
        root, variance = np.cbrt(self._chi_squared(sizes) / self.df), 2 / (9 * self.df)
        return self.factor * special.ndtr((1 - variance - root) / variance**0.5)

    def lower_limit(self, level: float) -> np.ndarray:
        """The importance up to which this part rejects. Noise adds at most its own norm."""
        chance = np.minimum(level / self.factor, 1)
        critical = np.maximum(self.shift + self.scale * special.chdtri(self.df, chance), 0)
        return self.unit * np.maximum(np.sqrt(self.size) - np.sqrt(critical), 0) ** 2


NO_PART = 0.0, 0.0, 1.0, 1.0, 1.0
"""All but the unit of a part that never rejects."""


@dataclass(frozen=True)
class Evidence:
    """The tests of every group at every time, for one measure.

    Attributes:
        parts: Arrays of time x group x part.
        used: Which groups have a test. The others have too little variation of their own.
        own_share: The share of each group's variance by which that was decided.
        null: Time x group x draw: the p-values of cohorts with no effect, simulated jointly.
    """

    parts: Part
    used: np.ndarray
    own_share: np.ndarray
    null: np.ndarray

    @classmethod
    def none(cls, times: int, groups: int) -> "Evidence":
        """No group has a test."""
        parts = Part(*(np.full((times, groups, 1), value) for value in (*NO_PART, 0)))
        return cls(parts, np.zeros(groups, bool), np.full(groups, np.nan), parts.factor)

    def p_value(self) -> np.ndarray:
        """Time x group."""
        return np.minimum(self.parts.p_value().min(-1), 1)

    def lower_limit(self, level: float) -> np.ndarray:
        """Time x group: positive exactly where the p-value is below the level."""
        return self.parts.lower_limit(level).max(-1)

    def agreeing(
        self,
        estimate: np.ndarray,
        limits: np.ndarray,
        undetectable: np.ndarray,
        p_value: np.ndarray,
        alpha: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """An estimate, and its low, high and one-sided limits, from the guard's and a p-value.

        A positive importance is rejected if zero is, and either test rejects it. The covariance
        test sees effects that are too faint for the learners, so it may raise the rest too.
        """
        low, bound = (
            np.where(p_value < level, np.maximum(limit, self.lower_limit(level)), 0)
            for limit, level in ((limits[0], alpha / 2), (limits[2], alpha))
        )
        likely = self.lower_limit(0.5)
        estimate = np.max([estimate, likely, bound], 0)
        reach = (np.sqrt(likely) + np.sqrt(np.maximum(undetectable, 0))) ** 2
        return estimate, np.array([low, np.max([limits[1], reach, estimate], 0), bound])
