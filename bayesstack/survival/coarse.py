"""When curves are computed on a coarse grid, and which grid that is.

A curve may have a thousand steps, but the features' effect on the hazard changes at only a few
dozen. So where the steps would be costly, the regressions are evaluated on a coarse grid, and
``between_steps`` fills in the rest. ``stacking`` does that for predictions, and ``curve_draws`` for
posterior draws.
"""

from collections.abc import Callable

import numpy as np

from bayesstack.compute.arrays import take
from bayesstack.compute.predictors import Predictor
from bayesstack.core.risk_table import MOST_STEPS, thinned_times
from bayesstack.core.sample import Features
from bayesstack.survival import drawn
from bayesstack.survival.between_steps import CurvesBetweenSteps, between_steps
from bayesstack.survival.stacked.stacked_curves import StackedCurves

# Up to this many subjects x steps, a posterior's curves are computed at every step.
_EXACT_CELLS = 40_000
# The coarse grid gains this many quantiles of the steps: for global stacking's posterior, and for a
# point estimate. More are slower and closer.
_POSTERIOR_QUANTILES = 21
_POINT_QUANTILES = 64
# A point estimate also keeps these first steps, over which a high risk changes fastest.
_FIRST_STEPS = [1, 2, 3, 5, 7, 11, 23]


def is_worthwhile(curves: StackedCurves, steps: np.ndarray, subjects: int) -> bool:
    """Tell whether a coarse grid is worth its error.

    A posterior has every curve a thousand times over, so it needs one for all but a few subjects. A
    point estimate needs one only if its cohort had more distinct times than it has steps.
    """
    if curves.posterior is not None:
        return subjects * len(steps) > _EXACT_CELLS
    return bool(np.isfinite(curves.tables.times[0]).sum() > MOST_STEPS)


def grid_for(curves: StackedCurves, steps: np.ndarray, censoring: bool, after: float) -> np.ndarray:
    """Return the coarse grid for one kind of curve, among those who are event-free at ``after``."""
    parts = [drawn.coarse_grid(curves, censoring), steps[steps <= after][-1:]]
    if curves.posterior is None:
        parts += [thinned_times(steps, _POINT_QUANTILES), steps[_FIRST_STEPS]]
    elif curves.method == "global":  # Its hazards change with every kind of exit.
        parts.append(thinned_times(steps, _POSTERIOR_QUANTILES))
    return np.unique(np.concatenate(parts))


def interpolated(
    curves: StackedCurves, steps: np.ndarray, times: np.ndarray, after: float
) -> Callable[[Features], Predictor]:
    """Return what ``curves.on(times, after)`` does, by way of the coarse grid."""
    table = take(curves.tables, 0)
    grid = np.union1d(*(grid_for(curves, steps, censoring, after) for censoring in (False, True)))
    # Each kind of curve may add steps, and both must then be read from the same grid.
    for censoring in (False, True):
        grid = np.unique(between_steps(table, grid, steps, censoring)[0])
    by_kind = [between_steps(table, grid, times, censoring)[1] for censoring in (False, True)]
    on_grid = curves.on(drawn.padded(grid), after)
    return lambda features: CurvesBetweenSteps(on_grid(features), by_kind)
