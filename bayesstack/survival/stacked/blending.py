"""Global stacking's hazards, blended with directly regressed ones.

Global stacking divides the chance of leaving at t by that of being at risk at t. Where subjects
like x are not followed both vanish, and the quotient is noise. A hazard regression carries the
effects that it has seen into such places. So it takes over there, and elsewhere it gets the share
that held-out subjects support.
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
"""A subject's chance of being at risk, over the cohort's: global stacking has no say below the
first value, and its whole share above the second."""

_STEPS, _INTERVALS = 100, 10


def both_hazards(
    deviations: tuple[Array, Array], readings: Tree, handover: tuple[float, float]
) -> tuple[Array, Array]:
    """Local stacking's hazards, and what all of global stacking's say would add to them."""
    stacked = global_stacking.hazards(deviations[0], readings[0])
    direct = local_stacking.hazards(deviations[1], readings[1])
    followed = global_stacking.relative_follow_up(deviations[0], readings[0])
    say = ((followed - handover[0]) / (handover[1] - handover[0])).clip(0, 1)
    return direct, say * (stacked - direct)


class ValidationSet(NamedTuple):
    """Held-out subjects' outcomes, in a few intervals for each curve.

    Whole intervals are compared, since a curve can be right while its small steps are rough.

    Attributes:
        intervals: Curve x step x interval: which steps of the grid each interval holds.
        exposure: Curve x subject x interval: the weighted share of it that was spent at risk.
        exits: Likewise: the weight of an event, or of a censoring, in it.
    """

    intervals: Array
    exposure: Array
    exits: Array

    @classmethod
    def count(
        cls, outcome: Survival, weight: Array, table: RiskTable, grid: Array
    ) -> "ValidationSet":
        """Count some subjects on a training set's grid."""
        xp = namespace(outcome, weight)
        exits, marginal = table.by_cell(table.exits, grid), table.by_cell(table.hazards, grid)
        rank = share_of(exits.cumsum(1) - exits / 2, exits.sum(1, keepdims=True))
        number = (_INTERVALS * rank + by_precision(rank, 1e-7, 1e-5)).astype(int)
        intervals = 1.0 * (number.clip(max=_INTERVALS - 1)[..., None] == np.arange(_INTERVALS))
        step, last = np.arange(len(grid)), xp.searchsorted(grid, outcome.time)[:, None]
        at_risk = step <= last
        if outcome.entry is not None:
            at_risk &= grid > outcome.entry[:, None]
        parts = marginal[..., None] * intervals
        exposure = at_risk @ share_of(parts, parts.sum(1, keepdims=True))
        left = xp.stack(outcome.strata)[..., None] * ((step == last) @ intervals)
        return cls(intervals, weight[:, None] * exposure, weight[:, None] * left)


def validation_grid(table: RiskTable) -> Array:
    """Quantiles of a training set's follow-up. One that is repeated is an empty step."""
    return weighted_quantiles(table.times, table.exits.sum(0), np.arange(1, _STEPS + 1) / _STEPS)


def supported_share(item: Tree) -> Array:
    """Global stacking's share of each curve: its posterior mean, given the held-out hazards."""
    deviations, readings, validation = item
    parts = jnp.stack(both_hazards(deviations, readings, HANDOVER)) @ validation.intervals
    own = (parts * (validation.exits > 0)).sum(-1)  # the hazard of the interval in which each left
    expected = (parts[1] * validation.exposure).sum((1, 2))
    shares = jnp.linspace(0, 1, 21)[:, None]
    at_exit = jnp.log(jnp.maximum(own[0] + shares[..., None] * own[1], 1e-8))
    log_likelihood = (validation.exits.sum(-1) * at_exit).sum(-1) - shares * expected
    return (shares * jax.nn.softmax(log_likelihood, axis=0)).sum(0)
