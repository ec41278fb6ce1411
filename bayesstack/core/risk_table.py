"""Weighted counts at each distinct time, from which every marginal curve follows."""

from dataclasses import dataclass

import jax
import numpy as np

from bayesstack.compute.arrays import Array, listed, namespace, room, running_total, sums_by
from bayesstack.core.curves import in_turn
from bayesstack.core.numbers import by_precision
from bayesstack.core.sample import Survival

MOST_STEPS = 1024
"""A stacked curve steps at each distinct time or, if there are more, at this many quantiles."""


def from_the_end(counts: Array) -> Array:
    """The sum of each entry and all later ones, along the last axis."""
    return counts[..., ::-1].cumsum(-1)[..., ::-1]


def share_of(part: Array, whole: Array, otherwise: float = 0.0) -> Array:
    """A quotient within [0, 1]. One within rounding of 1 is 1, so that a curve can reach 0."""
    xp = namespace(part, whole)
    share = xp.where(whole > 0, part / xp.where(whole > 0, whole, 1), otherwise)
    return xp.where(share > 1 - by_precision(share, 1e-12, 1e-6), 1, share.clip(0))


def step_values(
    grid: np.ndarray, curves: np.ndarray, times: np.ndarray, *, before: bool = False
) -> np.ndarray:
    """Right-continuous curves that start at 1, at any times; or their left limits there."""
    position = np.searchsorted(grid, times, "left" if before else "right")
    return np.where(position > 0, curves[..., position - 1], 1.0)


def distinct_times(times: Array, length: int | None = None) -> Array:
    """The distinct finite times in order. Infinity pads them to a length, or if they are traced."""
    xp = namespace(times)
    ranked = xp.sort(times)
    is_new = xp.isfinite(ranked) & (ranked != xp.append(np.nan, ranked[:-1]))
    at, real = listed(is_new, room(is_new.sum(), len(times)) if length is None else length)
    return xp.where(real, ranked[at], np.inf)


def thinned_times(times: Array, most: int) -> Array:
    """The distinct finite times or, if there are too many, that number of their quantiles."""
    xp, every = namespace(times), distinct_times(times, most + 1)
    rank = -(-np.arange(most) * xp.isfinite(times).sum() // max(most - 1, 1))
    quantiles = xp.sort(times)[(rank - 1).clip(0)]
    return distinct_times(xp.where(xp.isfinite(every[-1]), quantiles, every[:-1]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RiskTable:
    """Counts as stratum x time, with a stratum for each cause and a last one for censoring.

    Attributes:
        times: The distinct times of exit. Infinity pads them, with no counts.
        exits: The weight that leaves at each time.
        present: The weight at risk at each time: entry < time <= exit.
    """

    times: Array
    exits: Array
    present: Array

    @classmethod
    def count(cls, outcome: Survival, weight: Array, length: int | None = None) -> "RiskTable":
        """Count the subjects with positive weight. See ``distinct_times`` for the length."""
        xp, used = namespace(outcome, weight), weight > 0
        times = distinct_times(xp.where(used, outcome.time, np.inf), length)
        last = xp.searchsorted(times, outcome.time)

        def count(position: Array, weight: Array) -> Array:
            strata = outcome.strata
            return xp.stack([sums_by(position, weight * member, len(times)) for member in strata])

        exits = count(last, weight)
        present = from_the_end(exits)
        if outcome.entry is not None:
            first = xp.searchsorted(times, outcome.entry, "right")

            def at_risk(weight: Array) -> Array:
                entries = count(first, weight)
                return from_the_end(count(last, weight) - entries) + entries

            # Whole counts are exact, and tell where the weights differ from the exits by rounding.
            present = xp.where(at_risk(used) == count(last, used), exits, at_risk(weight))
        return cls(times, exits, present)

    @property
    def at_risk(self) -> Array:
        """The weight at risk of each kind of exit. In a tie they come in the strata's order."""
        staying = running_total((self.present - self.exits).T).T[:-1]
        return staying + from_the_end(self.present.T).T

    @property
    def hazards(self) -> Array:
        """Each stratum's hazard, among those whom the earlier ones left."""
        return share_of(self.exits, self.at_risk)

    @property
    def any_hazard(self) -> Array:
        """The hazard of an event of any cause."""
        return share_of(self.exits[:-1].sum(0), self.at_risk[0])

    @property
    def curves(self) -> Array:
        """Kaplan-Meier's curve, the reverse one of censoring, and any further kinds.

        Those are one minus Aalen and Johansen's incidence of each cause, if several compete.
        """
        xp = namespace(self)
        both = (1 - xp.stack([self.any_hazard, self.hazards[-1]])).cumprod(1)
        if len(self.exits) == 2:
            return both
        jumps = xp.append(1, both[0, :-1]) * share_of(self.exits[:-1], self.at_risk[0])
        return xp.concatenate([both, (1 - jumps.cumsum(1)).clip(0)])

    def after(self, start: float) -> "RiskTable":
        """Without the exits up to a time, so that the curves are those of its survivors."""
        return RiskTable(self.times, self.exits * (self.times > start), self.present)

    def cell_hazards(self, grid: Array) -> Array:
        """The hazards in each cell (previous, this] of a grid that give the same curves on it."""
        xp = namespace(self, grid)
        steps = xp.stack([self.any_hazard, self.hazards[-1]])
        logs = xp.log1p(-steps.clip(max=1 - by_precision(steps, 1e-15, 1e-7)))
        whole = -xp.expm1(self.by_cell(logs, grid))
        whole = xp.where(self.by_cell(steps == 1, grid) > 0, 1, whole)
        if len(self.exits) == 2:
            return whole
        # The causes divide a cell's events as their incidences do.
        before, first = running_total(logs[0]), xp.append(0, self.passed(grid))
        reached = xp.exp(before[:-1] - before[first[xp.searchsorted(grid, self.times)]])
        parts = self.by_cell(reached * share_of(self.exits[:-1], self.at_risk[0]), grid)
        by_cause = in_turn(whole[0] * share_of(parts, parts.sum(0)))
        return xp.concatenate([share_of(by_cause, 1), whole[1:]])

    @property
    def cdf(self) -> Array:
        """Each stratum's distribution of exits, from before the first time."""
        return share_of(running_total(self.exits), self.exits.sum(1, keepdims=True))

    def passed(self, times: Array) -> Array:
        """How many of the table's times are at or before each given time."""
        return namespace(self, times).searchsorted(self.times, times, "right")

    def by_cell(self, values: Array, grid: Array) -> Array:
        """Sum values at the table's times over each cell (previous, this] of a grid."""
        xp = namespace(self, values, grid)
        cell = xp.searchsorted(grid, self.times)
        sums = [sums_by(cell, row, len(grid)) for row in xp.atleast_2d(values)]
        return xp.stack(sums).reshape(*values.shape[:-1], len(grid))
