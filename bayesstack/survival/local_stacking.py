"""Local stacking: discrete hazards, with one regression row for each interval at risk.

Within an interval a subject's hazard odds are the marginal odds at each time, times one factor.
Summing the rows of those times gives a success for an event, and a failure weighted by the share of
the interval's marginal odds that the subject lived through. So partial exposure is exact, and with
no features the curve is Kaplan-Meier's however coarse the intervals are.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesstack.core.pooled import Rows, Spans
from bayesstack.data.outcome import Survival
from bayesstack.data.risk_table import RiskTable, running_total
from bayesstack.runtime import stack
from bayesstack.survival.regressions import Bins, Reading, Regression

NAMES = ("event_hazard", "censoring_hazard")


def _odds(hazard: np.ndarray) -> np.ndarray:
    """Hazard odds; 0 where the hazard is 1, since such a time says nothing about features."""
    return np.where(hazard < 1, hazard / np.where(hazard < 1, 1 - hazard, 1), 0)


def regressions(
    outcome: Survival, weight: np.ndarray, table: RiskTable, bins: Bins
) -> list[Regression]:
    """The regressions of ``NAMES``."""
    before = np.searchsorted(table.times, outcome.time)
    own = before.clip(max=len(table.times) - 1)
    entered = np.zeros(len(outcome), int) if outcome.entry is None else table.passed(outcome.entry)
    result = []
    for stratum, odds in enumerate(_odds(table.hazards)):
        ends = bins.ends(table.exits[stratum] * (odds > 0), table.times)
        interval = np.searchsorted(ends, np.arange(len(odds)))
        total, count = (np.bincount(interval, v, len(ends) + 1) for v in (odds, odds > 0))
        position = running_total(odds / np.maximum(total, 1e-300)[interval])
        position = np.where(np.abs(position - position.round()) < 1e-9, position.round(), position)
        # Someone censored at a time outlived that time's events.
        survived = before + (~outcome.event & (stratum == 0))
        success = (outcome.event == (stratum == 0)) & (odds[own] > 0)
        exposed = position[entered], position[survived.clip(max=len(odds))]
        spans: Any = weight * bool(ends.size), interval[own], interval[own] + success, *exposed
        offset = np.log(total[:-1] / count[:-1])
        result.append(
            Regression(Spans(*spans), table.times[ends], offset, count[:-1], Rows.INDEPENDENT)
        )
    return result


def readings(table: RiskTable, knots: list[np.ndarray], grid: np.ndarray) -> Any:
    """What ``hazards`` needs to read one training set's regressions on a grid."""
    odds = _odds(table.hazards)
    count = table.by_cell(odds > 0, grid).clip(1)
    with np.errstate(divide="ignore"):
        offset = np.log(np.expm1(table.by_cell(np.log1p(odds), grid) / count))
    offset[table.by_cell(table.hazards == 1, grid) > 0] = np.inf
    parts = [
        Reading.of(offset[stratum], np.searchsorted(ends, grid), np.arange(len(ends)))
        for stratum, ends in enumerate(knots)
    ]
    return stack(parts), count


def hazards(deviations: Array, readings: Any) -> Array:
    """Event and censoring hazards as 2 x subject x time, from regression x knot x subject."""
    parts, count = readings
    log_odds = jax.vmap(Reading.log_odds)(parts, deviations)
    return -jnp.expm1(-count[:, None] * jax.nn.softplus(log_odds))
