"""When subjects were under observation: on a grid's cells and, with late entry, in expectation."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, Tree, namespace, running_total, sums_by
from bayesstack.core.curves import FollowUp, just_before
from bayesstack.core.numbers import ratio
from bayesstack.core.risk_table import RiskTable, share_of
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.learners.ensembles.super_learner import ADDITIVE
from bayesstack.survival.stacked.stacked_curves import StackedCurves
from bayesstack.survival.stacked.stacker import Stacker

_NO_WEIGHT = 1e6  # the value of K where nobody survives

type RowsCurves = Callable[[Features], Partial]
"""For some rows, a traceable function from a fold, perhaps after a draw, to their curves."""


def follow_up(outcome: Survival, weight: np.ndarray, grid: Array) -> FollowUp:
    """Each subject's stretch of the grid.

    With late entry the risk set can change much within a cell, so a time's place in its cell is the
    share of the cell's marginal hazard that has passed by then.
    """
    plain = FollowUp.on(grid, outcome.time, outcome.event)._replace(wanted=outcome.wanted)
    if outcome.entry is None:
        return plain
    xp, table = namespace(outcome, grid), RiskTable.count(outcome, weight)
    clock, ends = running_total(table.any_hazard), xp.append(0, grid)

    def place(time: Array) -> Array:
        cell = xp.searchsorted(grid, time)
        low, high = ends[cell], ends[(cell + 1).clip(max=len(grid))]
        first, last, reached = (clock[table.passed(t)] for t in (low, high, time))
        by_time = share_of(time - low, high - low)
        return cell - 1 + xp.where(last > first, share_of(reached - first, last - first), by_time)

    stop = xp.where(outcome.event, plain.stop, place(outcome.time))
    return plain._replace(start=place(outcome.entry), stop=stop)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """What turns a censoring curve into K: the chance of being at risk, over that of surviving.

    Attributes:
        curves: Each fold's P(entry > t | x), among the enrolled.
        outcome: The subjects' outcomes, which show where in a cell entries and censorings fall.
        weight: Their weights.
    """

    curves: StackedCurves
    outcome: Survival
    weight: np.ndarray

    @classmethod
    def fit(cls, model: object, sample: Sample, outcome: Survival, weights: Array) -> "Entries":
        """By local stacking: with the event model's learner if that suits, or else one of ours."""
        assert outcome.entry is not None
        suits = isinstance(model, Stacker) and model.solver.is_jax and model.solver.takes_weights
        stacker = Stacker(model.solver if suits else ADDITIVE, "local")  # type: ignore[attr-defined]
        entering = Survival(outcome.entry, np.ones(len(outcome), bool))
        return cls(stacker.fit(sample, entering, weights), outcome, sample.weight)

    def _later_shares(self, grid: Array) -> Array:
        """2 x time: the mean share of a cell that comes after an entry in it, or a censoring."""
        xp, own = namespace(self.outcome, grid), self.outcome
        follow, shares = follow_up(own, self.weight, grid), []
        both = (own.entry, follow.start, True), (own.time, follow.stop, ~own.event)
        for time, place, counts in both:
            cell, weight = xp.searchsorted(grid, time), self.weight * counts
            later, total = (sums_by(cell, v, len(grid)) for v in (weight * (cell - place), weight))
            shares.append(share_of(later, total, 0.5))
        return xp.stack(shares)

    def applied_to(self, curves: RowsCurves, grid: Array) -> RowsCurves:
        """The same curves, with K's mean over each cell in place of the censoring curve."""
        waiting, shares = self.curves.on(grid), self._later_shares(grid)
        return lambda features: Partial(_observed, curves(features), waiting(features), shares)


def _observed(curves: Partial, waiting: Partial, shares: Array, *which: Array) -> Array:
    """The risk set gains those who enter, and loses by both hazards. ``which`` ends in a fold."""
    found = curves(*which)
    both = jnp.concatenate([found[:2], waiting(which[-1])[:1]])
    before = just_before(both)
    kept, entering = ratio(both[:2], before[:2]), before[2] - both[2]

    def step(at_risk: jax.Array, cell: Tree) -> tuple[jax.Array, jax.Array]:
        spared, uncensored, new, (after_entry, after_censoring) = cell
        exposed = at_risk + after_entry * new
        left = exposed * spared * uncensored + (1 - after_entry) * new
        return left, exposed * (1 - after_censoring * (1 - uncensored))

    by_time = kept[0].T, kept[1].T, entering.T, shares.T
    exposure = lax.scan(step, jnp.zeros_like(entering[:, 0]), by_time)[1].T
    return found.at[1].set(jnp.where(before[0] > 0, ratio(exposure, before[0]), _NO_WEIGHT))
