"""Global stacking: hazards from the distribution of follow-up in each stratum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.core.arrays import Array, listed, namespace, stack
from bayesstack.core.curves import accumulate, chance_at_risk, stacked_hazards
from bayesstack.core.fitting.problems import binary_spans
from bayesstack.core.numbers import by_precision, ratio, special
from bayesstack.core.pooled import Rows, Spans
from bayesstack.core.sample import Survival
from bayesstack.core.stacking.regressions import Bins, Reading, Regression, knot_times
from bayesstack.core.stacking.risk_table import RiskTable, from_the_end, share_of

REGRESSIONS = {
    "event_share": Rows.INDEPENDENT,
    "event_times": Rows.CUMULATIVE,
    "censored_times": Rows.CUMULATIVE,
    "event_entry": Rows.DEPENDENT,
    "censored_entry": Rows.DEPENDENT,
}
"""The last two are needed only with late entry."""


def _marginals(table: RiskTable) -> tuple[Array, Array, Array]:
    """Each stratum's share; its CDF of exit, from before the first time; and its share entered."""
    totals = table.exits.sum(1)
    return totals / totals.sum(), table.cdf, share_of(table.present, from_the_end(table.exits), 1)


def regressions(outcome: Survival, weight: Array, table: RiskTable, bins: Bins) -> Regression:
    """Those of ``REGRESSIONS``, stacked. A knot at which everyone has one outcome is left out."""
    xp, (share, cdf, entered) = namespace(outcome, weight), _marginals(table)
    length, logit = bins.most(len(table.times)), special(share).logit
    one_knot = xp.where((xp.arange(length) == 0) & (share.min() > 0), table.times[0], np.inf)
    exits = [Regression.of(binary_spans(outcome.event, weight), one_knot, logit(share[0]), 1)]
    entries = []
    for stratum, member in enumerate([outcome.event, ~outcome.event]):
        ends = bins.ends(table.exits[stratum], table.times)
        at = listed(ends & (cdf[stratum, 1:] < 1), length)
        times = knot_times(table.times, at)
        first = xp.searchsorted(times, outcome.time)
        spans = Spans(weight * member, first, at.number, 0, first)
        exits.append(Regression.of(spans, times, logit(cdf[stratum, at.positions + 1]), 1))
        if outcome.entry is not None:
            at = listed(ends & (entered[stratum] < 1), length)
            times = knot_times(table.times, at)
            start, stop = (
                xp.searchsorted(times, t, "right") for t in (outcome.entry, outcome.time)
            )
            spans = Spans(weight * member, start, stop, 0, start)
            entries.append(Regression.of(spans, times, logit(entered[stratum, at.positions]), 1))
    return stack(exits + entries)


class Readings(NamedTuple):
    """What ``hazards`` needs to read one training set's regressions on a grid.

    Attributes:
        share_offset: The marginal log odds of an event.
        parts: How to read each of the other regressions.
        censored_first: See ``stacked_hazards``.
        followed: The marginal chance of being at risk.
    """

    share_offset: Array
    parts: Reading
    censored_first: Array
    followed: Array


def readings(table: RiskTable, knots: Array, grid: Array) -> Readings:
    """See ``Readings``. The knots' times are regression x knot."""
    xp, (share, cdf, entered) = namespace(table, grid), _marginals(table)
    passed, logit, parts = table.passed(grid), special(share).logit, []
    for stratum, times in enumerate(knots[1:3]):
        offset, at = (logit(cdf[stratum, table.passed(t)]) for t in (grid, times))
        parts.append(Reading.of(offset, offset.clip(-1e3, 1e3), at, times < np.inf))
    for stratum, times in enumerate(knots[3:]):
        offset, at = logit(entered[stratum, (passed - 1).clip(0)]), table.passed(times)
        parts.append(Reading.of(offset, cdf[stratum, passed], cdf[stratum, at], times < np.inf))
    # In a cell with several times, some censorings come before an event. Their share is set so
    # that, with no features, the cell's hazard is Kaplan-Meier's.
    events, censored = table.by_cell(table.exits, grid)
    before = xp.append(0, passed[:-1])
    at_risk = xp.append(table.at_risk[0], 0)[before]
    steps = table.hazards[0].clip(max=1 - by_precision(cdf, 1e-15, 1e-7))
    hazard = -xp.expm1(table.by_cell(xp.log1p(-steps), grid))
    lost = (at_risk - ratio(events, hazard)) * (events > 0) * (passed - before > 1)
    followed = share @ ((1 - cdf[:, before]) * entered[:, (passed - 1).clip(0)])
    return Readings(logit(share[0]), stack(parts), share_of(lost, censored), followed)


def _probabilities(deviations: Array, readings: Readings) -> tuple[Array, Array, Array | None]:
    """By stratum: the chances of remaining, of the stratum itself, and of having entered."""
    log_odds = jax.vmap(Reading.log_odds)(readings.parts, deviations[1:])
    share = readings.share_offset + deviations[0, 0]
    return (
        accumulate(jnp.minimum, jax.nn.sigmoid(-log_odds[:2])),
        jax.nn.sigmoid(jnp.stack([share, -share])),
        jax.nn.sigmoid(log_odds[2:]) if len(log_odds) > 2 else None,
    )


def hazards(deviations: Array, readings: Readings) -> Array:
    """Event and censoring hazards as 2 x subject x time, from regression x knot x subject."""
    return stacked_hazards(*_probabilities(deviations, readings), readings.censored_first)


def relative_follow_up(deviations: Array, readings: Readings) -> Array:
    """Each subject's chance of being at risk over the whole cohort's, as subject x time."""
    followed = chance_at_risk(*_probabilities(deviations, readings))
    return jnp.where(readings.followed > 0, ratio(followed, readings.followed), 1)
