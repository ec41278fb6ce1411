"""Blending global stacking's hazards with those that local stacking regresses directly.

Global stacking divides the chance of leaving at t by that of being at risk at t. Where subjects
like x are not followed both vanish, and the quotient is noise. A hazard regression carries the
effects that it has seen into such places. So it takes over there, and elsewhere it gets the share
that held-out subjects support:

    hazard = local + share * ramp(t, x) * (global - local)

``Stacker.fit`` chooses the share with ``supported_share``, and ``StackedCurves`` applies it. The
"curves" trial of benchmarks/ablation.py compares that choice with an even blend.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, Tree, namespace
from bayesstack.core.numbers import by_precision, weighted_quantiles
from bayesstack.core.risk_table import RiskTable, share_of
from bayesstack.core.sample import Survival
from bayesstack.survival.stacked import global_stacking, local_stacking

HANDOVER = 0.1, 0.5
"""The range over which global stacking takes over from the local hazards.

It applies to a subject's chance of being at risk, divided by the cohort's. Global stacking has no
weight below the first value, and its whole share above the second. Raising them gives more to the
local hazards.
"""

# Held-out hazards are computed at this many quantiles of follow-up, and summed into this many
# intervals with about equal numbers of exits. More intervals compare finer features of a curve.
_STEPS = 100
_INTERVALS = 10
# These are added before a rank is rounded down to its interval, in double and in single precision,
# so that rounding error cannot move a step that lies on a boundary.
_ROUNDING_DOUBLE = 1e-7
_ROUNDING_SINGLE = 1e-5
# The share's posterior is evaluated at this many evenly spaced values from 0 to 1.
_SHARE_POINTS = 21
# A blended hazard is raised to this floor, so that its log is finite.
_LEAST_HAZARD = 1e-8


def both_hazards(
    deviations: tuple[Array, Array], readings: Tree, handover: tuple[float, float]
) -> tuple[Array, Array]:
    """Return local stacking's hazards, and what a share of 1 for global stacking would add.

    ``deviations`` and ``readings`` each have global stacking's part first. Both results are stratum
    x subject x time.
    """
    global_hazards = global_stacking.hazards(deviations[0], readings[0])
    local_hazards = local_stacking.hazards(deviations[1], readings[1])
    followed = global_stacking.relative_follow_up(deviations[0], readings[0])
    ramp = ((followed - handover[0]) / (handover[1] - handover[0])).clip(0, 1)
    return local_hazards, ramp * (global_hazards - local_hazards)


class ValidationSet(NamedTuple):
    """Held-out subjects' outcomes, counted in a few intervals for each stratum.

    Whole intervals are compared, since a curve can be right while its small steps are rough.

    Attributes:
        intervals: Which steps of the grid each interval holds, as stratum x step x interval.
        exposure: The weighted share of each interval that a subject spent at risk, as stratum x
            subject x interval.
        exits: The weight of a subject's event or censoring in each interval, on the same axes.
    """

    intervals: Array
    exposure: Array
    exits: Array

    @classmethod
    def from_outcomes(
        cls, outcome: Survival, weight: Array, table: RiskTable, grid: Array
    ) -> "ValidationSet":
        """Count held-out subjects' exposure and exits on a training set's grid."""
        xp = namespace(outcome, weight)
        exits, marginal = table.by_cell(table.exits, grid), table.by_cell(table.hazards, grid)
        rank = share_of(exits.cumsum(1) - exits / 2, exits.sum(1, keepdims=True))
        number = (
            _INTERVALS * rank + by_precision(rank, _ROUNDING_DOUBLE, _ROUNDING_SINGLE)
        ).astype(int)
        intervals = 1.0 * (number.clip(max=_INTERVALS - 1)[..., None] == np.arange(_INTERVALS))
        step = np.arange(len(grid))
        exit_step = xp.searchsorted(grid, outcome.time)[:, None]
        at_risk = step <= exit_step
        if outcome.entry is not None:
            at_risk &= grid > outcome.entry[:, None]
        step_hazards = marginal[..., None] * intervals
        exposure = at_risk @ share_of(step_hazards, step_hazards.sum(1, keepdims=True))
        exited = xp.stack(outcome.strata)[..., None] * ((step == exit_step) @ intervals)
        return cls(intervals, weight[:, None] * exposure, weight[:, None] * exited)


def validation_grid(table: RiskTable) -> Array:
    """Return quantiles of a training set's follow-up. A repeated quantile is an empty step."""
    return weighted_quantiles(table.times, table.exits.sum(0), np.arange(1, _STEPS + 1) / _STEPS)


def supported_share(item: Tree) -> Array:
    """Return global stacking's share of each stratum's hazard, in one training set.

    It is the posterior mean under a flat prior, given the Poisson likelihood of the held-out
    subjects. ``item`` holds both methods' held-out log-odds offsets, their readings, and the
    ``ValidationSet``.
    """
    deviations, readings, validation = item
    parts = jnp.stack(both_hazards(deviations, readings, HANDOVER)) @ validation.intervals
    # These are the two parts of the hazard, in the interval in which each subject left.
    exit_parts = (parts * (validation.exits > 0)).sum(-1)
    expected = (parts[1] * validation.exposure).sum((1, 2))
    shares = jnp.linspace(0, 1, _SHARE_POINTS)[:, None]
    log_hazard = jnp.log(
        jnp.maximum(exit_parts[0] + shares[..., None] * exit_parts[1], _LEAST_HAZARD)
    )
    log_likelihood = (validation.exits.sum(-1) * log_hazard).sum(-1) - shares * expected
    return (shares * jax.nn.softmax(log_likelihood, axis=0)).sum(0)
