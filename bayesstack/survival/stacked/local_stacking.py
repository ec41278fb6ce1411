"""Local stacking: discrete hazards, with one regression row for each interval at risk.

Within an interval a subject's hazard odds are the marginal odds at each time, times one factor.
Summing the rows of those times gives a success for an event, and a failure weighted by the share of
the interval's marginal odds that the subject lived through. So partial exposure is exact, and with
no features the curve is Kaplan-Meier's however coarse the intervals are.

``Stacker`` calls ``regressions`` before the fit. ``StackedCurves`` and ``Hazards`` call
``readings`` and ``hazards`` after it. The package's docstring defines the terms.
"""

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, apart, listed, namespace, running_total, stack, sums_by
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

# In double and in single precision, a position this close to the end of an interval is put on it,
# so that rounding error leaves no exposure in the next interval.
_WHOLE_DOUBLE = 1e-9
_WHOLE_SINGLE = 1e-5
# Log odds are capped here so that their exponential is finite. Beyond it they equal their softplus.
_MOST_LOG_ODDS = 80

type Readings = tuple[Reading, Array]
"""Each regression's reading, and the number of its exit times in each cell of the grid."""


def kinds_of_rows(strata: int) -> dict[str, Rows]:
    """Map the name of each stratum's hazard regression to how a subject's rows in it relate."""
    return {f"{name}_hazard": Rows.INDEPENDENT for name in stratum_names(strata, "censoring")}


def _odds(hazard: Array) -> Array:
    """Return hazard odds, or 0 where the hazard is 1: such a time says nothing about features."""
    return ratio(hazard, 1 - hazard)


def _log(values: Array) -> Array:
    """Return the log, which is minus infinity at 0, without taking the log of 0."""
    xp = namespace(values)
    return xp.where(values > 0, xp.log(xp.where(values > 0, values, 1)), -np.inf)


def regressions(outcome: Survival, weight: Array, table: RiskTable, bins: Bins) -> PooledRegression:
    """Lay out one training set's regressions, stacked in the order of ``kinds_of_rows``."""
    xp = namespace(outcome, weight)
    length = bins.most(len(table.times))
    before = xp.searchsorted(table.times, outcome.time)
    exit_index = before.clip(max=len(table.times) - 1)
    entered = 0 if outcome.entry is None else table.passed(outcome.entry)
    left_by = xp.stack(outcome.strata).argmax(0)
    by_stratum = []
    for stratum, odds in enumerate(_odds(table.hazards)):
        ends = bins.ends(table.exits[stratum] * (odds > 0), table.times)
        interval = running_total(1 * ends)[:-1]
        total, count = (sums_by(interval, values, length + 1) for values in (odds, odds > 0))
        # Interval j covers the positions [j, j + 1), which its times share as they share its odds.
        position = running_total(ratio(odds, total[interval]))
        is_whole = abs(position - position.round()) < by_precision(
            position, _WHOLE_DOUBLE, _WHOLE_SINGLE
        )
        position = xp.where(is_whole, position.round(), position)
        # Someone who left at a time outlived that time's exits in the earlier strata.
        survived = before + (left_by > stratum)
        success = (left_by == stratum) & (odds[exit_index] > 0)
        exposed = position[entered], position[survived.clip(max=len(odds))]
        spans = Spans(weight, interval[exit_index], interval[exit_index] + success, *exposed)
        times = knot_times(table.times, listed(ends, length))
        by_stratum.append(
            PooledRegression.padded(spans, times, _log(ratio(total, count))[:-1], count[:-1])
        )
    return stack(by_stratum)


def readings(table: RiskTable, knots: Array, grid: Array) -> Readings:
    """Prepare what ``hazards`` needs to evaluate one training set's regressions on a grid."""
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
    """Return hazards as stratum x subject x time.

    ``deviations`` holds the subjects' log-odds offsets, as regression x knot x subject.
    """
    by_time = cumulative_hazards(deviations, readings).swapaxes(1, 2)
    return apart(-jnp.expm1(-by_time)).swapaxes(1, 2)


def cumulative_hazards(deviations: Array, readings: Readings) -> Array:
    """Return ``-log(1 - hazard)`` for each of the hazards that ``hazards`` gives."""
    parts, count = readings
    # With the subjects last, each time's work is on whole vectors, which is five times as quick.
    log_odds = apart(jax.vmap(Reading.log_odds)(parts, deviations).swapaxes(1, 2))
    # The log1p of an exponential is a softplus, and is several times quicker than JAX's.
    softplus = jnp.log1p(jnp.exp(jnp.minimum(log_odds, _MOST_LOG_ODDS)))
    by_time = count[..., None] * jnp.where(log_odds > _MOST_LOG_ODDS, log_odds, softplus)
    return by_time.swapaxes(1, 2)
