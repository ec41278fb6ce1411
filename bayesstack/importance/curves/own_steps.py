"""Fitted curves at a user's times, whose values do not depend on which times those are.

Stacking gives each cell of a grid one effect of the features, which is wrong for a wide cell. So
the curves are made on the cohort's own times, and only then looked up.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.compute.arrays import bucket, pad, to_host
from bayesstack.core.numbers import ratio
from bayesstack.core.risk_table import MOST_STEPS, RiskTable, thinned_times
from bayesstack.importance.curves.late_entry import Entries, RowsCurves


def _looked_up(curves: Partial, passed: Array, within: tuple | None, *which: Array) -> Array:
    found = curves(*which)
    values = jnp.where(passed > 0, found[..., passed - 1], 1)
    if within is None:
        return values
    holding, cell, share, is_empty = within
    means = jnp.zeros_like(values[1]).at[:, cell].add(found[1] * share, mode="drop")
    return values.at[1].set(jnp.where(is_empty, found[1][:, holding], means))


def _cell_means(entries: Entries, steps: np.ndarray, times: np.ndarray) -> tuple:
    """How to average the chance of observation up to each time, weighted by the marginal hazard."""
    table = RiskTable.count(*to_host((entries.outcome, entries.weight)))
    cell, hazard = np.searchsorted(times, steps), table.by_cell(table.any_hazard, steps)
    total = np.bincount(cell, hazard, len(times) + 1)
    holding = np.searchsorted(steps, times).clip(max=len(steps) - 1)
    return holding, cell, ratio(hazard, total[cell]), total[:-1] == 0


def on_own_steps(
    curves_on: Callable[[np.ndarray], RowsCurves],
    observed: np.ndarray,
    times: np.ndarray,
    entries: Entries | None,
) -> RowsCurves:
    """The curves at some times.

    Args:
        curves_on: The curves on any grid.
        observed: The times of exit and of entry that they were fitted to.
        times: Those that are wanted, in order.
        entries: With late entry, what makes the second curve a mean over each step.
    """
    steps = thinned_times(observed, MOST_STEPS)
    steps = steps[: np.searchsorted(steps, times[-1]) + 1]
    passed = np.searchsorted(steps, times, "right")
    steps = pad(steps, bucket(len(steps), 32), mode="edge")
    curves = curves_on(steps)
    within = None if entries is None else _cell_means(entries, steps, times)
    return lambda features: Partial(_looked_up, curves(features), passed, within)
