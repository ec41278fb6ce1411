"""Fitted curves at a user's times, whose values do not depend on which times those are.

Stacking gives each cell of a grid one effect of the features, which is wrong for a wide cell. So
the curves are made on the cohort's own times, here called steps, and only then looked up.
``CurvePair.joined`` does this for a ``grid`` that the user gave, and for ``out_of_fold``.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, bucket, pad
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.numbers import ratio
from bayesstack.core.risk_table import MOST_STEPS, RiskTable, thinned_times
from bayesstack.importance.curves.late_entry import Entries, RowsCurves

# The steps are padded to at least this many, so that small cohorts share a compiled program.
_LEAST_PADDED_STEPS = 32


@predictor
class CurvesAtTimes:
    """Curves that are made on the cohort's own times, and then looked up at others."""

    curves: Predictor
    passed: Array
    averaging: tuple | None

    def __call__(self, *indices: Array) -> Array:
        """Read curves at the wanted times, given how many steps have passed by each of them.

        With late entry the second curve is K, which is averaged over each cell instead.
        """
        on_steps = self.curves(*indices)
        values = jnp.where(self.passed > 0, on_steps[..., self.passed - 1], 1)
        if self.averaging is None:
            return values
        holding_step, cell, share, is_empty = self.averaging
        means = jnp.zeros_like(values[1]).at[:, cell].add(on_steps[1] * share, mode="drop")
        return values.at[1].set(jnp.where(is_empty, on_steps[1][:, holding_step], means))


def _cell_means(entries: Entries, steps: np.ndarray, times: np.ndarray) -> tuple:
    """Return how to average K over the cell ending at each time, weighted by marginal hazard.

    The four results are the step that holds each time, each step's cell, each step's share of its
    cell's hazard, and which cells have no hazard. Such a cell takes K from the step that holds its
    time.
    """
    table = RiskTable.count(entries.outcome, entries.weight)
    cell = np.searchsorted(times, steps)
    hazard = table.by_cell(table.any_hazard, steps)
    total = np.bincount(cell, hazard, len(times) + 1)
    holding_step = np.searchsorted(steps, times).clip(max=len(steps) - 1)
    return holding_step, cell, ratio(hazard, total[cell]), total[:-1] == 0


def on_own_steps(
    curves_on: Callable[[np.ndarray], RowsCurves],
    observed: np.ndarray,
    times: np.ndarray,
    entries: Entries | None,
) -> RowsCurves:
    """Return the curves at some times, after making them on the cohort's own times.

    Args:
        curves_on: Gives the curves on any grid.
        observed: The times of exit and of entry that the curves were fitted to.
        times: The times that are wanted, in order.
        entries: The model of entry times, if subjects entered late. The second curve is then K's
            mean over each cell.
    """
    steps = thinned_times(observed, MOST_STEPS)
    steps = steps[: np.searchsorted(steps, times[-1]) + 1]
    passed = np.searchsorted(steps, times, "right")
    steps = pad(steps, bucket(len(steps), _LEAST_PADDED_STEPS), mode="edge")
    curves = curves_on(steps)
    averaging = None if entries is None else _cell_means(entries, steps, times)
    return lambda features: CurvesAtTimes(curves(features), passed, averaging)
