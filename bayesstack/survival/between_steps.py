"""Drawn curves at any times, from their values on a grid that does not depend on those times.

Inside a step of the grid, a subject's hazard is the marginal one times a factor.
"""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, namespace, running_total
from bayesstack.core.curves import just_before
from bayesstack.core.risk_table import RiskTable, share_of
from bayesstack.survival.drawn import padded

CERTAIN = 30.0
"""Stands for the cumulative hazard of a time that nobody at risk outlived."""


def cumulative(hazards: Array) -> Array:
    """What each discrete hazard adds to minus the log of survival."""
    return -namespace(hazards).log1p(-hazards.clip(0, -np.expm1(-CERTAIN)))


def _at_times(step: Array, ahead: Array, curves: Array) -> Array:
    """Subject x time, and then the chance of no exit by the end of the grid.

    Args:
        step: The step that holds each time, from 1; or 0 before the first time.
        ahead: The share of that step's marginal cumulative hazard that comes after the time.
        curves: The wanted curve as subject x step; or survival, and then the wanted curve.
    """
    curves = curves.reshape(-1, *curves.shape[-2:])
    own = jnp.pad(curves[-1], ((0, 0), (1, 0)), constant_values=1)
    values = just_before(own)[:, step] ** ahead * own[:, step] ** (1 - ahead)
    return jnp.concatenate([values, curves[0, :, -1:]], axis=1)


def between_steps(
    table: RiskTable, grid: np.ndarray, times: np.ndarray, censoring: bool
) -> tuple[np.ndarray, Partial]:
    """The grid and the summary with which ``over_draws`` gives a curve at some times."""
    hazard = table.hazards[-1] if censoring else table.any_hazard
    # No factor applies to a certain exit, so it has a step to itself.
    certain = np.flatnonzero(hazard == 1)
    grid = np.union1d(grid, table.times[np.append(certain, (certain - 1).clip(0))])
    ends, total = np.append(-np.inf, grid), running_total(cumulative(hazard))
    step = np.searchsorted(ends, times)
    first, reached, last = (
        total[table.passed(t)] for t in (ends[(step - 1).clip(0)], times, ends[step])
    )
    summary = Partial(_at_times, step, share_of(last - reached, last - first))
    return padded(grid[: max(step.max(), 1)]), summary
