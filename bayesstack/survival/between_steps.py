"""Drawn curves at any times, from their values on a grid that does not depend on those times.

Inside a step of the grid, a subject's hazard is the marginal one times a factor.
"""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.core.arrays import Array, namespace, running_total
from bayesstack.core.curves import just_before
from bayesstack.core.numbers import ratio
from bayesstack.core.stacking.risk_table import RiskTable, share_of
from bayesstack.survival.drawn import padded

CERTAIN = 30.0
"""Stands for the cumulative hazard of a time that nobody at risk outlived."""

_FROM_ONE = (0, 0), (0, 0), (1, 0)


def cumulative(hazards: Array) -> Array:
    """What each discrete hazard adds to minus the log of survival."""
    return -namespace(hazards).log1p(-hazards.clip(0, -np.expm1(-CERTAIN)))


def _at_times(step: Array, ahead: Array, kind: Array, curves: Array) -> Array:
    """Subject x time, and then the chance of no exit by the end of the grid.

    Args:
        step: The step that holds each time, from 1; or 0 before the first time.
        ahead: Cause x time: the share of that step's marginal cumulative hazard that is to come.
        kind: Which of the curves is wanted.
        curves: Subject x step; or, if causes compete, survival and then one minus each incidence.
    """
    curves = jnp.pad(curves.reshape(-1, *curves.shape[-2:]), _FROM_ONE, constant_values=1)
    before, ahead = just_before(curves), ahead[:, None]
    hazard = -jnp.log(ratio(curves[0], before[0]).clip(np.exp(-CERTAIN), 1))[:, step]
    share = jnp.where(hazard > 0, ratio(jnp.expm1(hazard * ahead), jnp.expm1(hazard)), ahead)
    to_fall = (before - curves)[-len(ahead) :, :, step] * share
    to_fall = jnp.where(kind == 0, to_fall.sum(0), to_fall[kind])
    values = (curves[kind][:, step] + to_fall).clip(max=1)
    return jnp.concatenate([values, curves[0, :, -1:]], axis=1)


def between_steps(
    table: RiskTable, grid: np.ndarray, times: np.ndarray, kind: int
) -> tuple[int | np.ndarray, np.ndarray, Partial]:
    """The kinds of curve, the grid and the summary with which ``over_draws`` gives one kind."""
    hazards = table.hazards[-1:] if kind == 1 else table.hazards[:-1]
    # No factor applies to a certain exit, so it has a step to itself.
    certain = np.flatnonzero((hazards == 1).any(0))
    grid = np.union1d(grid, table.times[np.append(certain, (certain - 1).clip(0))])
    ends = np.append(-np.inf, grid)
    step, total = np.searchsorted(ends, times), running_total(cumulative(hazards))
    first, reached, last = (
        total[:, table.passed(t)] for t in (ends[(step - 1).clip(0)], times, ends[step])
    )
    ahead = share_of(last - reached, last - first)
    kinds = kind if len(hazards) == 1 else np.append(0, np.arange(-len(hazards), 0))
    summary = Partial(_at_times, step, ahead, np.array(min(kind, 0)))
    return kinds, padded(grid[: max(step.max(), 1)]), summary
