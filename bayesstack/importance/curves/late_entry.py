"""When subjects were under observation, as debiasing needs to know it.

``follow_up`` places each subject's entry and exit on the debiasing grid, whose intervals are called
cells. With late entry (left truncation), debiasing divides by K(t | x) = R(t | x) / S(t | x) in
place of the censoring curve, where R is the chance that an enrolled subject is at risk and S is
survival. ``importance.models`` then fits an ``Entries``, from which ``CurvePair`` computes K.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesstack.compute.arrays import Array, Tree, namespace, running_total, sums_by
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.curves import FollowUp, just_before
from bayesstack.core.numbers import ratio
from bayesstack.core.risk_table import RiskTable, share_of
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.learners.batches.solver import Solver
from bayesstack.survival.stacked.stacked_curves import StackedCurves
from bayesstack.survival.stacked.stacker import Stacker

# K takes this value where nobody survives. Debiasing divides by K, so such a cell gets almost no
# weight.
_NO_WEIGHT = 1e6

type RowsCurves = Callable[[Features], Predictor]
"""Takes the features of some rows, and returns a traceable function that gives their curves.

That function takes a fold's number, or a posterior draw's number and then a fold's. It returns
kind x subject x time, with the kinds of curve that ``core.curves.curves_from`` describes.
"""


def follow_up(outcome: Survival, weight: np.ndarray, grid: Array) -> FollowUp:
    """Return where on the grid each subject's observation starts and stops.

    With late entry the risk set can change much within a cell, so a time's place in its cell is the
    share of the cell's marginal hazard that has passed by then.
    """
    without_entry = FollowUp.on(grid, outcome.time, outcome.event)._replace(wanted=outcome.wanted)
    if outcome.entry is None:
        return without_entry
    xp = namespace(outcome, grid)
    table = RiskTable.count(outcome, weight)
    cumulative_hazard = running_total(table.any_hazard)
    cell_edges = xp.append(0, grid)

    def place(time: Array) -> Array:
        cell = xp.searchsorted(grid, time)
        low, high = cell_edges[cell], cell_edges[(cell + 1).clip(max=len(grid))]
        first, last, reached = (cumulative_hazard[table.passed(t)] for t in (low, high, time))
        by_time = share_of(time - low, high - low)
        return cell - 1 + xp.where(last > first, share_of(reached - first, last - first), by_time)

    stop = xp.where(outcome.event, without_entry.stop, place(outcome.time))
    return without_entry._replace(start=place(outcome.entry), stop=stop)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entries:
    """The model of entry times, which turns a censoring curve into K.

    K is the chance of being at risk, divided by the chance of surviving.

    Attributes:
        curves: Each fold's P(entry > t | x), among the enrolled.
        outcome: The subjects' outcomes, which show where in a cell entries and censorings fall.
        weight: The subjects' weights.
    """

    curves: StackedCurves
    outcome: Survival
    weight: np.ndarray

    @classmethod
    def fit(cls, solver: Solver, sample: Sample, outcome: Survival, weights: Array) -> "Entries":
        """Fit the distribution of entry times to each training set, by local stacking."""
        assert outcome.entry is not None
        stacker = Stacker(solver, "local")
        entry_as_event = Survival(outcome.entry, np.ones(len(outcome), bool))
        return cls(stacker.fit(sample, entry_as_event, weights), outcome, sample.weight)

    def _later_shares(self, grid: Array) -> Array:
        """Return the mean share of each cell that is left after an entry, and after a censoring.

        The result is 2 x time. A cell with no entry, or no censoring, gets one half.
        """
        xp = namespace(self.outcome, grid)
        outcome = self.outcome
        follow = follow_up(outcome, self.weight, grid)
        shares = []
        entries_and_censorings = (
            (outcome.entry, follow.start, True),
            (outcome.time, follow.stop, ~outcome.event),
        )
        for time, place, is_counted in entries_and_censorings:
            cell = xp.searchsorted(grid, time)
            weight = self.weight * is_counted
            later, total = (sums_by(cell, v, len(grid)) for v in (weight * (cell - place), weight))
            shares.append(share_of(later, total, 0.5))
        return xp.stack(shares)

    def applied_to(self, curves: RowsCurves, grid: Array) -> RowsCurves:
        """Return the same curves, with K's mean over each cell in place of the censoring curve."""
        not_yet_entered = self.curves.on(grid)
        shares = self._later_shares(grid)
        return lambda features: ObservedCurves(curves(features), not_yet_entered(features), shares)


@predictor
class ObservedCurves:
    """Curves whose second kind is K, the chance of being at risk over that of surviving."""

    curves: Predictor
    not_yet_entered: Predictor
    shares: Array

    def __call__(self, *indices: Array) -> Array:
        """Replace the censoring curve by K, following the risk set from cell to cell.

        The risk set gains those who enter, and loses subjects to both the event and censoring. The
        last of ``indices`` is the fold, which a posterior draw may precede.
        """
        fitted = self.curves(*indices)
        event_censoring_entry = jnp.concatenate([fitted[:2], self.not_yet_entered(indices[-1])[:1]])
        before = just_before(event_censoring_entry)
        staying = ratio(event_censoring_entry[:2], before[:2])
        entering = before[2] - event_censoring_entry[2]

        def step(at_risk: jax.Array, cell: Tree) -> tuple[jax.Array, jax.Array]:
            event_free, uncensored, entered, (after_entry, after_censoring) = cell
            exposed = at_risk + after_entry * entered
            still_at_risk = exposed * event_free * uncensored + (1 - after_entry) * entered
            return still_at_risk, exposed * (1 - after_censoring * (1 - uncensored))

        by_time = staying[0].T, staying[1].T, entering.T, self.shares.T
        exposure = lax.scan(step, jnp.zeros_like(entering[:, 0]), by_time)[1].T
        return fitted.at[1].set(jnp.where(before[0] > 0, ratio(exposure, before[0]), _NO_WEIGHT))
