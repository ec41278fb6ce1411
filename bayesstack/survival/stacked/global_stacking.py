"""Global stacking: hazards from the distribution of follow-up in each stratum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, listed, namespace, stack
from bayesstack.core.curves import accumulate, chance_at_risk, stacked_hazards
from bayesstack.core.numbers import ratio, special
from bayesstack.core.pooled import Rows, Spans
from bayesstack.core.risk_table import RiskTable, from_the_end, share_of
from bayesstack.core.sample import Survival
from bayesstack.learners.batches.problems import binary_spans
from bayesstack.survival.stacked.regressions import (
    Bins,
    PooledRegression,
    Reading,
    knot_times,
    stratum_names,
)


def kinds_of_rows(strata: int) -> dict[str, Rows]:
    """The regressions by name. Those of entry, which come last, are needed only if it is late.

    A stratum's share is that among itself and the later strata.
    """
    names = stratum_names(strata, "censored")
    return (
        {f"{name}_share": Rows.INDEPENDENT for name in names[:-1]}
        | {f"{name}_times": Rows.CUMULATIVE for name in names}
        | {f"{name}_entry": Rows.DEPENDENT for name in names}
    )


def _marginals(table: RiskTable) -> tuple[Array, Array, Array]:
    """Each stratum's share; its CDF of exit, from before the first time; and its share entered."""
    totals = table.exits.sum(1)
    return totals / totals.sum(), table.cdf, share_of(table.present, from_the_end(table.exits), 1)


def _shares_in_turn(share: Array) -> Array:
    return share_of(share, from_the_end(share))[:-1]


def regressions(outcome: Survival, weight: Array, table: RiskTable, bins: Bins) -> PooledRegression:
    """Those of ``kinds_of_rows``, stacked. A knot at which everyone has one outcome is left out."""
    xp, (share, cdf, entered) = namespace(outcome, weight), _marginals(table)
    length, logit = bins.most(len(table.times)), special(share).logit
    shares, exits, entries, is_later = [], [], [], xp.ones(len(outcome), bool)
    for member, own in zip(outcome.strata, _shares_in_turn(share), strict=False):
        one_knot = xp.where(
            (xp.arange(length) == 0) & (own > 0) & (own < 1), table.times[0], np.inf
        )
        shares.append(
            PooledRegression.padded(
                binary_spans(member, weight * is_later), one_knot, logit(own), 1
            )
        )
        is_later = is_later & ~member
    for stratum, member in enumerate(outcome.strata):
        ends = bins.ends(table.exits[stratum], table.times)
        at = listed(ends & (cdf[stratum, 1:] < 1), length)
        times = knot_times(table.times, at)
        first = xp.searchsorted(times, outcome.time)
        spans = Spans(weight * member, first, at.number, 0, first)
        exits.append(
            PooledRegression.padded(spans, times, logit(cdf[stratum, at.positions + 1]), 1)
        )
        if outcome.entry is not None:
            at = listed(ends & (entered[stratum] < 1), length)
            times = knot_times(table.times, at)
            start, stop = (
                xp.searchsorted(times, t, "right") for t in (outcome.entry, outcome.time)
            )
            spans = Spans(weight * member, start, stop, 0, start)
            entries.append(
                PooledRegression.padded(spans, times, logit(entered[stratum, at.positions]), 1)
            )
    return stack(shares + exits + entries)


class Readings(NamedTuple):
    """What ``hazards`` needs to read one training set's regressions on a grid.

    Attributes:
        share_offset: The marginal log odds of each share.
        parts: How to read each of the other regressions.
        censored_first: See ``stacked_hazards``.
        followed: The marginal chance of being at risk.
        marginal: The marginal hazards, if ``censored_first`` is not enough to reproduce them.
    """

    share_offset: Array
    parts: Reading
    censored_first: Array
    followed: Array
    marginal: Array | None


def readings(table: RiskTable, knots: Array, grid: Array) -> Readings:
    """See ``Readings``. The knots' times are regression x knot."""
    xp, (share, cdf, entered) = namespace(table, grid), _marginals(table)
    passed, logit, parts = table.passed(grid), special(share).logit, []
    exit_knots, entry_knots = (
        knots[len(share) - 1 : 2 * len(share) - 1],
        knots[2 * len(share) - 1 :],
    )
    for stratum, times in enumerate(exit_knots):
        offset, at = (logit(cdf[stratum, table.passed(t)]) for t in (grid, times))
        parts.append(Reading.between_knots(offset, offset.clip(-1e3, 1e3), at, times < np.inf))
    for stratum, times in enumerate(entry_knots):
        offset, at = logit(entered[stratum, (passed - 1).clip(0)]), table.passed(times)
        parts.append(
            Reading.between_knots(offset, cdf[stratum, passed], cdf[stratum, at], times < np.inf)
        )
    # In a cell with several times, some censorings come before an event. Their share is set so
    # that, with no features, the cell's hazard is Kaplan-Meier's.
    exits, marginal = table.by_cell(table.exits, grid), table.cell_hazards(grid)
    events, censored = exits[:-1].sum(0), exits[-1]
    before = xp.append(0, passed[:-1])
    at_risk = xp.append(table.at_risk[0], 0)[before]
    hazard = marginal[0] if len(share) == 2 else 1 - (1 - marginal[:-1]).prod(0)
    lost = (at_risk - ratio(events, hazard)) * (events > 0) * (passed - before > 1)
    followed = share @ ((1 - cdf[:, before]) * entered[:, (passed - 1).clip(0)])
    is_plain = len(share) == 2 and not len(entry_knots)
    offsets, first = logit(_shares_in_turn(share)), share_of(lost, censored)
    return Readings(offsets, stack(parts), first, followed, None if is_plain else marginal)


def _probabilities(deviations: Array, readings: Readings) -> tuple[Array, Array, Array | None]:
    """By stratum: the chances of remaining, of the stratum itself, and of having entered."""
    causes, shares, rest = len(readings.share_offset), [], jnp.ones_like(deviations[0, 0])
    for own in readings.share_offset[:, None] + deviations[:causes, 0]:
        shares.append(rest * jax.nn.sigmoid(own))
        rest *= jax.nn.sigmoid(-own)
    log_odds = jax.vmap(Reading.log_odds)(readings.parts, deviations[causes:])
    exits, entries = log_odds[: causes + 1], log_odds[causes + 1 :]
    return (
        accumulate(jnp.minimum, jax.nn.sigmoid(-exits)),
        jnp.stack([*shares, rest]),
        jax.nn.sigmoid(entries) if len(entries) else None,
    )


def _cumulative(hazard: Array) -> Array:
    return -jnp.log1p(-jnp.where(hazard < 1, hazard, 0))


def hazards(deviations: Array, readings: Readings) -> Array:
    """Hazards as stratum x subject x time, from regression x knot x subject."""

    def stacked(deviations: Array) -> Array:
        return stacked_hazards(*_probabilities(deviations, readings), readings.censored_first)

    found = stacked(deviations)
    if readings.marginal is None:
        return found
    # A cell of several times hides the order of its entries and causes. So its hazards are scaled
    # to what they should be with no features.
    plain, marginal = stacked(jnp.zeros_like(deviations[..., :1])), readings.marginal[:, None]
    factor = ratio(_cumulative(marginal), _cumulative(plain))
    scaled = jnp.where(found < 1, -jnp.expm1(-factor * _cumulative(found)), 1)
    return jnp.where((plain == 1) | (marginal == 1), marginal, scaled)


def relative_follow_up(deviations: Array, readings: Readings) -> Array:
    """Each subject's chance of being at risk over the whole cohort's, as subject x time."""
    followed = chance_at_risk(*_probabilities(deviations, readings))
    return jnp.where(readings.followed > 0, ratio(followed, readings.followed), 1)
