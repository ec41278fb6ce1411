"""Weighted counts of exits and of those at risk, from which every marginal curve follows.

``KaplanMeier`` is read straight from a ``RiskTable``. Survival stacking fits each subject's
departure from the table's curves, and the scores in ``metrics`` take censoring weights from it.
"""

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
    """Sum each entry and all later ones, along the last axis."""
    return counts[..., ::-1].cumsum(-1)[..., ::-1]


def share_of(part: Array, whole: Array, otherwise: float = 0.0) -> Array:
    """Divide a part by its whole, within [0, 1], or give ``otherwise`` if the whole is empty.

    A quotient within rounding of 1 becomes 1, so that a survival curve can reach exactly 0.
    """
    xp = namespace(part, whole)
    share = xp.where(whole > 0, part / xp.where(whole > 0, whole, 1), otherwise)
    return xp.where(share > 1 - by_precision(share, 1e-12, 1e-6), 1, share.clip(0))


def step_values(
    grid: np.ndarray, curves: np.ndarray, times: np.ndarray, *, before: bool = False
) -> np.ndarray:
    """Evaluate right-continuous step curves that start at 1. ``before`` gives left limits."""
    position = np.searchsorted(grid, times, "left" if before else "right")
    return np.where(position > 0, curves[..., position - 1], 1.0)


def distinct_times(times: Array, length: int | None = None) -> Array:
    """Return the distinct finite times in order.

    Infinity pads them to ``length``. With no length, only traced times are padded, to their
    original number.
    """
    xp = namespace(times)
    ranked = xp.sort(times)
    is_new = xp.isfinite(ranked) & (ranked != xp.append(np.nan, ranked[:-1]))
    positions, real = listed(is_new, room(is_new.sum(), len(times)) if length is None else length)
    return xp.where(real, ranked[positions], np.inf)


def thinned_times(times: Array, most: int) -> Array:
    """Return the distinct finite times or, if there are more than ``most``, that many quantiles.

    Infinity pads the result as in ``distinct_times``.
    """
    xp = namespace(times)
    earliest = distinct_times(times, most + 1)
    rank = -(-np.arange(most) * xp.isfinite(times).sum() // max(most - 1, 1))
    quantiles = xp.sort(times)[(rank - 1).clip(0)]
    return distinct_times(xp.where(xp.isfinite(earliest[-1]), quantiles, earliest[:-1]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RiskTable:
    """Counts as stratum x time, with a stratum for each cause and a last one for censoring.

    A subject's stratum is the way in which its follow-up ends.

    Attributes:
        times: The distinct times of exit. Infinity pads them, with no counts.
        exits: The weight of the stratum's subjects who leave at each time.
        present: The weight of the stratum's subjects who are at risk: entry < time <= exit.
    """

    times: Array
    exits: Array
    present: Array

    @classmethod
    def count(cls, outcome: Survival, weight: Array, length: int | None = None) -> "RiskTable":
        """Count the subjects with positive weight. ``length`` pads as in ``distinct_times``."""
        xp = namespace(outcome, weight)
        used = weight > 0
        times = distinct_times(xp.where(used, outcome.time, np.inf), length)
        exit_position = xp.searchsorted(times, outcome.time)

        def count(position: Array, weight: Array) -> Array:
            strata = outcome.strata
            return xp.stack([sums_by(position, weight * member, len(times)) for member in strata])

        exits = count(exit_position, weight)
        present = from_the_end(exits)
        if outcome.entry is not None:
            entry_position = xp.searchsorted(times, outcome.entry, "right")

            def at_risk(weight: Array) -> Array:
                entries = count(entry_position, weight)
                return from_the_end(count(exit_position, weight) - entries) + entries

            # Where all who are at risk leave, the two weights must agree despite rounding.
            # Unweighted counts are exact, so they tell where that is.
            present = xp.where(at_risk(used) == count(exit_position, used), exits, at_risk(weight))
        return cls(times, exits, present)

    @property
    def at_risk(self) -> Array:
        """The weight at risk of each kind of exit. In a tie, exits come in the strata's order."""
        # The strata are few, and a running sum across them would go through the times one by one.
        staying = self.present - self.exits
        by_stratum = [staying[:k].sum(0) + self.present[k:].sum(0) for k in range(len(staying))]
        return namespace(self).stack(by_stratum)

    @property
    def hazards(self) -> Array:
        """Each stratum's hazard, among those whom the earlier strata's exits left."""
        return share_of(self.exits, self.at_risk)

    @property
    def any_hazard(self) -> Array:
        """The hazard of an event of any cause."""
        return share_of(self.exits[:-1].sum(0), self.at_risk[0])

    @property
    def curves(self) -> Array:
        """The marginal curves, as kind x time.

        The first is Kaplan-Meier's curve, and the second the reverse Kaplan-Meier curve of
        censoring. If causes compete, one minus Aalen and Johansen's incidence of each cause
        follows.
        """
        xp = namespace(self)
        kaplan_meier = (1 - xp.stack([self.any_hazard, self.hazards[-1]])).cumprod(1)
        if len(self.exits) == 2:
            return kaplan_meier
        jumps = xp.append(1, kaplan_meier[0, :-1]) * share_of(self.exits[:-1], self.at_risk[0])
        return xp.concatenate([kaplan_meier, (1 - jumps.cumsum(1)).clip(0)])

    def after(self, start: float) -> "RiskTable":
        """Drop the exits up to a time, so that the curves are conditional on surviving to it."""
        return RiskTable(self.times, self.exits * (self.times > start), self.present)

    def cell_hazards(self, grid: Array) -> Array:
        """Return hazards for a grid's cells (previous, this] that give the same curves on it."""
        xp = namespace(self, grid)
        steps = xp.stack([self.any_hazard, self.hazards[-1]])
        log_steps = xp.log1p(-steps.clip(max=1 - by_precision(steps, 1e-15, 1e-7)))
        cell_hazard = -xp.expm1(self.by_cell(log_steps, grid))
        cell_hazard = xp.where(self.by_cell(steps == 1, grid) > 0, 1, cell_hazard)
        if len(self.exits) == 2:
            return cell_hazard
        # The causes divide a cell's events as their incidences do.
        log_survival = running_total(log_steps[0])
        cell_start = xp.append(0, self.passed(grid))
        reached = xp.exp(
            log_survival[:-1] - log_survival[cell_start[xp.searchsorted(grid, self.times)]]
        )
        incidences = self.by_cell(reached * share_of(self.exits[:-1], self.at_risk[0]), grid)
        by_cause = in_turn(cell_hazard[0] * share_of(incidences, incidences.sum(0)))
        return xp.concatenate([share_of(by_cause, 1), cell_hazard[1:]])

    @property
    def cdf(self) -> Array:
        """Each stratum's distribution function of exit times, with a 0 before the first time."""
        return share_of(running_total(self.exits), self.exits.sum(1, keepdims=True))

    def passed(self, times: Array) -> Array:
        """Count the table's times that are at or before each given time."""
        return namespace(self, times).searchsorted(self.times, times, "right")

    def by_cell(self, values: Array, grid: Array) -> Array:
        """Sum values at the table's times over each cell (previous, this] of a grid."""
        xp = namespace(self, values, grid)
        cell = xp.searchsorted(grid, self.times)
        sums = [sums_by(cell, row, len(grid)) for row in xp.atleast_2d(values)]
        return xp.stack(sums).reshape(*values.shape[:-1], len(grid))
