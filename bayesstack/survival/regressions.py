"""What global and local stacking have in common: pooled regressions, read off on a finer grid."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayesstack.core.pooled import Rows, Spans
from bayesstack.data.folds import weighted_quantiles


@dataclass(frozen=True)
class Regression:
    """One pooled regression on one training set, with a time, offset and exposure a knot."""

    spans: Spans
    times: np.ndarray
    offset: np.ndarray
    exposure: np.ndarray
    rows: Rows


@dataclass(frozen=True)
class Bins:
    """Where knots go: at quantiles ``size`` apart, at given ``times``, or at every time."""

    size: float | None
    times: np.ndarray | None

    def ends(self, counts: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The position of the last time with a count in each bin, the last bin included."""
        seen = np.flatnonzero(counts > 0)
        if not seen.size or (self.size is None and self.times is None):
            return seen
        if self.times is not None:
            inside = np.searchsorted(times[seen], self.times, "right")
            return np.union1d(seen[inside[inside > 0] - 1], seen[-1:])
        assert self.size is not None
        levels = self.size * np.arange(1, np.ceil(1 / self.size - 1e-9))
        return np.union1d(weighted_quantiles(seen, counts[seen], levels), seen[-1:])


class Reading(NamedTuple):
    """How to read a regression on a grid: marginal log odds, plus the deviation between knots."""

    offset: Any
    lower: Any
    upper: Any
    fraction: Any

    @classmethod
    def of(cls, offset: np.ndarray, position: np.ndarray, knots: np.ndarray) -> "Reading":
        """Interpolate on any increasing scale, holding the deviation beyond the outer knots."""
        at = (
            np.interp(position, knots, np.arange(len(knots)))
            if len(knots)
            else 0 * offset.clip(0, 0)
        )
        return cls(offset, np.floor(at).astype(int), np.ceil(at).astype(int), at % 1)

    def log_odds(self, deviation: Array) -> Array:
        """From knot x subject to subject x time."""
        lower, upper = deviation[self.lower], deviation[self.upper]
        return (self.offset[:, None] + lower + self.fraction[:, None] * (upper - lower)).T
