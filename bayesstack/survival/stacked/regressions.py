"""What global and local stacking have in common: pooled regressions, read off on a finer grid."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, Picked, listed, namespace, running_total
from bayesstack.core.numbers import weighted_quantiles
from bayesstack.core.pooled import Spans
from bayesstack.core.risk_table import from_the_end


class PooledRegression(NamedTuple):
    """One pooled regression on one training set, with a time, offset and exposure a knot.

    Knots that are padding have an infinite time, and no offset or exposure.
    """

    spans: Spans
    times: Array
    offset: Array
    exposure: Array

    @classmethod
    def padded(
        cls, spans: Spans, times: Array, offset: Array, exposure: Array
    ) -> "PooledRegression":
        """From values that may be anything at the padding. With no knots, nobody has weight."""
        xp, real = namespace(spans, times), times < np.inf
        spans = spans._replace(weight=spans.weight * real.any())
        spans = Spans._make(xp.broadcast_to(a, spans.weight.shape).astype(float) for a in spans)
        return cls(spans, times, xp.where(real, offset, 0), xp.where(real, exposure, 0.0))


def stratum_names(count: int, last: str) -> list[str]:
    """What the strata are called in the names of regressions."""
    competing_causes = (
        ["competing"] if count == 3 else [f"competing_{k}" for k in range(1, count - 1)]
    )
    return ["event", *competing_causes, last]


def knot_times(times: Array, ends: Picked) -> Array:
    """The picked times, padded with infinity."""
    return namespace(times, ends).where(ends.real, times[ends.positions], np.inf)


@dataclass(frozen=True)
class Bins:
    """Where knots go: at quantiles ``size`` apart, at given ``times``, or at every time."""

    size: float | None
    times: tuple[float, ...] | None = None

    def most(self, times: int) -> int:
        """How many bins there can be, with so many distinct times."""
        if self.times is not None:
            return min(len(self.times) + 1, times)
        return times if self.size is None else min(int(np.ceil(1 / self.size - 1e-9)), times)

    def ends(self, counts: Array, times: Array) -> Array:
        """Which times are the last with a count in their bin, the last bin included."""
        xp, seen = namespace(counts, times), counts > 0
        if self.times is not None:
            inside = running_total(1 * seen)[xp.searchsorted(times, np.array(self.times), "right")]
            ends = Picked(listed(seen, len(seen)).positions[inside - 1], inside > 0)
        elif self.size is not None:
            levels = self.size * np.arange(1, np.ceil(1 / self.size - 1e-9))
            ends = Picked(weighted_quantiles(xp.arange(len(seen)), counts, levels), levels > 0)
        else:
            return seen
        return seen & (ends.mask(len(seen)) | (from_the_end(1 * seen) == 1))


class Reading(NamedTuple):
    """How to read a regression on a grid: marginal log odds, plus the deviation between knots."""

    offset: Array
    lower: Array
    upper: Array
    fraction: Array

    @classmethod
    def between_knots(cls, offset: Array, position: Array, knots: Array, real: Array) -> "Reading":
        """Interpolate on any increasing scale, holding the deviation beyond the outer knots."""
        xp = namespace(position, knots, real)
        number = xp.minimum(xp.arange(len(knots)), real.sum() - 1).clip(0)
        at = xp.interp(position, xp.where(real, knots, 0.0)[number], number)
        return cls(offset, xp.floor(at).astype(int), xp.ceil(at).astype(int), at % 1)

    def log_odds(self, deviation: Array) -> Array:
        """From knot x subject to subject x time."""
        lower, upper = deviation[self.lower], deviation[self.upper]
        return (self.offset[:, None] + lower + self.fraction[:, None] * (upper - lower)).T
