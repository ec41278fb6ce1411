"""Global stacking: hazards from the distribution of follow-up in each stratum."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from bayesstack.core.curves import accumulate, chance_at_risk, ratio, stacked_hazards
from bayesstack.core.pooled import Rows, Spans
from bayesstack.data.outcome import Survival
from bayesstack.data.risk_table import RiskTable, from_the_end, running_total, share_of
from bayesstack.learners.problems import binary_spans
from bayesstack.runtime import stack
from bayesstack.survival.regressions import Bins, Reading, Regression

NAMES = ("event_share", "event_times", "censored_times", "event_entry", "censored_entry")


def _marginals(table: RiskTable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each stratum's share; its CDF of exit, from before the first time; and its share entered."""
    totals = table.exits.sum(1)
    cdf = share_of(running_total(table.exits), totals[:, None])
    return totals / totals.sum(), cdf, share_of(table.present, from_the_end(table.exits), 1)


def regressions(
    outcome: Survival, weight: np.ndarray, table: RiskTable, bins: Bins
) -> list[Regression]:
    """The regressions of ``NAMES``. A knot at which everyone has one outcome is left out."""
    share, cdf, entered = _marginals(table)

    def regression(spans: Any, at: np.ndarray, marginal: np.ndarray, rows: Rows) -> Regression:
        return Regression(
            Spans(*spans), table.times[at], special.logit(marginal), np.ones(len(at)), rows
        )

    mixed = int(share.min() > 0)
    spans = binary_spans(outcome.event, weight * mixed)
    exits = [regression(spans, np.zeros(mixed, int), share[:mixed], Rows.INDEPENDENT)]
    entries = []
    zero = np.zeros(len(outcome))
    for stratum, member in enumerate([outcome.event, ~outcome.event]):
        ends = bins.ends(table.exits[stratum], table.times)
        at = ends[cdf[stratum, ends + 1] < 1]
        first = np.searchsorted(table.times[at], outcome.time)
        cumulative = weight * member * bool(at.size), first, zero + len(at), zero, first
        exits.append(regression(cumulative, at, cdf[stratum, at + 1], Rows.CUMULATIVE))
        if outcome.entry is not None:
            at = ends[entered[stratum, ends] < 1]
            start, stop = np.searchsorted(table.times[at], [outcome.entry, outcome.time], "right")
            late = weight * member * bool(at.size), start, stop, zero, start
            entries.append(regression(late, at, entered[stratum, at], Rows.DEPENDENT))
    return exits + entries


class Readings(NamedTuple):
    """What ``hazards`` needs to read one training set's regressions on a grid.

    Attributes:
        share_offset: The marginal log odds of an event.
        parts: How to read each of the other regressions.
        censored_first: See ``stacked_hazards``.
        followed: The marginal chance of being at risk.
    """

    share_offset: Any
    parts: Reading
    censored_first: Any
    followed: Any


def readings(table: RiskTable, knots: list[np.ndarray], grid: np.ndarray) -> Readings:
    """See ``Readings``."""
    share, cdf, entered = _marginals(table)
    passed = table.passed(grid)
    parts = []
    for stratum in range(2):
        logit = special.logit(cdf[stratum])
        at = logit[table.passed(knots[1 + stratum])]
        parts.append(Reading.of(logit[passed], logit[passed].clip(-1e3, 1e3), at))
    for stratum, times in enumerate(knots[3:]):
        offset = special.logit(entered[stratum, (passed - 1).clip(0)])
        parts.append(Reading.of(offset, cdf[stratum, passed], cdf[stratum, table.passed(times)]))
    # In a cell with several times, some censorings come before an event. Their share is set so
    # that, with no features, the cell's hazard is Kaplan-Meier's.
    events, censored = table.by_cell(table.exits, grid)
    before = np.append(0, passed[:-1])
    at_risk = np.append(table.at_risk[0], 0)[before]
    hazard = -np.expm1(table.by_cell(np.log1p(-table.hazards[0].clip(max=1 - 1e-15)), grid))
    lost = (at_risk - events / np.maximum(hazard, 1e-300)) * (events > 0) * (passed - before > 1)
    followed = share @ ((1 - cdf[:, before]) * entered[:, (passed - 1).clip(0)])
    return Readings(special.logit(share[0]), stack(parts), share_of(lost, censored), followed)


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
