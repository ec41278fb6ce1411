"""What global and local stacking share: pooled regressions, and their evaluation on a finer grid.

Before a fit, ``global_stacking`` and ``local_stacking`` place knots with ``Bins`` and describe each
regression as a ``PooledRegression``. After it, they interpolate between the knots with a
``Reading``. The package's docstring defines the terms.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, Picked, listed, namespace, running_total
from bayesstack.core.numbers import weighted_quantiles
from bayesstack.core.pooled import Spans
from bayesstack.core.risk_table import from_the_end

# This is taken off 1 / size before it is rounded up, so that rounding error cannot add a bin.
_ROUNDING = 1e-9


class PooledRegression(NamedTuple):
    """The data of one pooled regression on one training set.

    Knots that are padding have an infinite time, and no offset or exposure.

    Attributes:
        spans: Each subject's weight, and the knots at which it has a success or a failure.
        times: Each knot's time.
        offset: The marginal log odds at each knot.
        exposure: How many trials a whole failure at each knot stands for.
    """

    spans: Spans
    times: Array
    offset: Array
    exposure: Array

    @classmethod
    def padded(
        cls, spans: Spans, times: Array, offset: Array, exposure: Array
    ) -> "PooledRegression":
        """Build one from values that may be anything at the padding, which is set to zero.

        If the regression has no knots, no subject has any weight in it.
        """
        xp, real = namespace(spans, times), times < np.inf
        spans = spans._replace(weight=spans.weight * real.any())
        spans = Spans._make(xp.broadcast_to(a, spans.weight.shape).astype(float) for a in spans)
        return cls(spans, times, xp.where(real, offset, 0), xp.where(real, exposure, 0.0))


def stratum_names(count: int, last: str) -> list[str]:
    """Return the strata's names as they appear in the regressions'. ``last`` names censoring."""
    competing_causes = (
        ["competing"] if count == 3 else [f"competing_{k}" for k in range(1, count - 1)]
    )
    return ["event", *competing_causes, last]


def knot_times(times: Array, ends: Picked) -> Array:
    """Return the times that ``ends`` picks, padded with infinity."""
    return namespace(times, ends).where(ends.real, times[ends.positions], np.inf)


@dataclass(frozen=True)
class Bins:
    """The rule that places knots: at quantiles ``size`` apart, at ``times``, or at every time."""

    size: float | None
    times: tuple[float, ...] | None = None

    def most(self, times: int) -> int:
        """Return the largest number of bins that there can be, with so many distinct times."""
        if self.times is not None:
            return min(len(self.times) + 1, times)
        return times if self.size is None else min(int(np.ceil(1 / self.size - _ROUNDING)), times)

    def ends(self, counts: Array, times: Array) -> Array:
        """Mark the last time in each bin that has a positive count. The last bin is included."""
        xp, seen = namespace(counts, times), counts > 0
        if self.times is not None:
            inside = running_total(1 * seen)[xp.searchsorted(times, np.array(self.times), "right")]
            ends = Picked(listed(seen, len(seen)).positions[inside - 1], inside > 0)
        elif self.size is not None:
            levels = self.size * np.arange(1, np.ceil(1 / self.size - _ROUNDING))
            ends = Picked(weighted_quantiles(xp.arange(len(seen)), counts, levels), levels > 0)
        else:
            return seen
        return seen & (ends.mask(len(seen)) | (from_the_end(1 * seen) == 1))


class Reading(NamedTuple):
    """How to evaluate a regression on a grid, as marginal log odds plus a subject's own offset.

    The marginal log odds are kept at the grid's full resolution. Only the subject's log-odds offset
    is interpolated between knots.

    Attributes:
        offset: The marginal log odds at each time of the grid.
        lower: The number of the knot at or below each time.
        upper: The number of the knot at or above it.
        fraction: How far the time lies from the lower knot to the upper.
    """

    offset: Array
    lower: Array
    upper: Array
    fraction: Array

    @classmethod
    def between_knots(cls, offset: Array, position: Array, knots: Array, real: Array) -> "Reading":
        """Locate the grid's times among the knots, for linear interpolation.

        ``position`` and ``knots`` place both on any one increasing scale, and ``real`` marks the
        knots that are not padding. Beyond the outer knots, a subject's offset is held constant.
        """
        xp = namespace(position, knots, real)
        number = xp.minimum(xp.arange(len(knots)), real.sum() - 1).clip(0)
        place = xp.interp(position, xp.where(real, knots, 0.0)[number], number)
        return cls(offset, xp.floor(place).astype(int), xp.ceil(place).astype(int), place % 1)

    def log_odds(self, deviation: Array) -> Array:
        """Turn log-odds offsets, as knot x subject, into log odds as subject x time."""
        lower, upper = deviation[self.lower], deviation[self.upper]
        return (self.offset[:, None] + lower + self.fraction[:, None] * (upper - lower)).T
