"""Local stacking: discrete hazards, with one regression row for each interval at risk.

Within an interval a subject's hazard odds are the marginal odds at each time, times one factor.
Summing the rows of those times gives a success for an event, and a failure weighted by the share of
the interval's marginal odds that the subject lived through. So partial exposure is exact, and with
no features the curve is Kaplan-Meier's however coarse the intervals are.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, listed, namespace, running_total, stack, sums_by
from bayesstack.core.numbers import by_precision, ratio
from bayesstack.core.pooled import Rows, Spans
from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Survival
from bayesstack.survival.stacked.regressions import (
    Bins,
    PooledRegression,
    Reading,
    knot_times,
    stratum_names,
)

type Readings = tuple[Reading, Array]
"""How to read each regression, and the number of its times in each cell of the grid."""


def kinds_of_rows(strata: int) -> dict[str, Rows]:
    """The regressions by name: a hazard for each stratum."""
    return {f"{name}_hazard": Rows.INDEPENDENT for name in stratum_names(strata, "censoring")}


def _odds(hazard: Array) -> Array:
    """Hazard odds; 0 where the hazard is 1, since such a time says nothing about features."""
    return ratio(hazard, 1 - hazard)


def _log(values: Array) -> Array:
    xp = namespace(values)
    return xp.where(values > 0, xp.log(xp.where(values > 0, values, 1)), -np.inf)


def regressions(outcome: Survival, weight: Array, table: RiskTable, bins: Bins) -> PooledRegression:
    """Those of ``kinds_of_rows``, stacked."""
    xp, length = namespace(outcome, weight), bins.most(len(table.times))
    before = xp.searchsorted(table.times, outcome.time)
    own = before.clip(max=len(table.times) - 1)
    entered = 0 if outcome.entry is None else table.passed(outcome.entry)
    left_by, result = xp.stack(outcome.strata).argmax(0), []
    for stratum, odds in enumerate(_odds(table.hazards)):
        ends = bins.ends(table.exits[stratum] * (odds > 0), table.times)
        interval = running_total(1 * ends)[:-1]
        total, count = (sums_by(interval, values, length + 1) for values in (odds, odds > 0))
        position = running_total(ratio(odds, total[interval]))
        is_whole = abs(position - position.round()) < by_precision(position, 1e-9, 1e-5)
        position = xp.where(is_whole, position.round(), position)
        # Someone who left at a time outlived that time's exits in the earlier strata.
        survived = before + (left_by > stratum)
        success = (left_by == stratum) & (odds[own] > 0)
        exposed = position[entered], position[survived.clip(max=len(odds))]
        spans = Spans(weight, interval[own], interval[own] + success, *exposed)
        times = knot_times(table.times, listed(ends, length))
        result.append(
            PooledRegression.padded(spans, times, _log(ratio(total, count))[:-1], count[:-1])
        )
    return stack(result)


def readings(table: RiskTable, knots: Array, grid: Array) -> Readings:
    """What ``hazards`` needs to read one training set's regressions on a grid."""
    xp, odds = namespace(table, grid), _odds(table.hazards)
    count = table.by_cell(odds > 0, grid).clip(1)
    marginal = table.cell_hazards(grid)
    offset = xp.where(marginal == 1, np.inf, _log(xp.expm1(xp.log1p(_odds(marginal)) / count)))
    parts = [
        Reading.between_knots(
            offset[k], xp.searchsorted(ends, grid), xp.arange(len(ends)), ends < np.inf
        )
        for k, ends in enumerate(knots)
    ]
    return stack(parts), count


def hazards(deviations: Array, readings: Readings) -> Array:
    """Hazards as stratum x subject x time, from regression x knot x subject."""
    parts, count = readings
    log_odds = jax.vmap(Reading.log_odds)(parts, deviations)
    # This is a softplus, several times quicker than JAX's. Beyond 80 the hazard is one anyway.
    return -jnp.expm1(-count[:, None] * jnp.log1p(jnp.exp(jnp.minimum(log_odds, 80))))
