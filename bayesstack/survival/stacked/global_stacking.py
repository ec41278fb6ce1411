"""Global stacking: hazards from the distribution of follow-up time in each stratum.

Binary regressions estimate the chance of each stratum, the distribution of exit times within it
and, with late entry, the chance of having entered (Wolock and others, JCGS 2024). ``Stacker`` calls
``regressions`` before the fit, and ``StackedCurves`` calls ``readings`` and ``hazards`` after it.
``local_stacking`` has the same three functions. The package's docstring defines the terms.
"""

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

# Log odds are infinite where a distribution function is 0 or 1. They are held within this bound
# when they serve as positions for interpolation.
_MOST_LOG_ODDS = 1e3


def kinds_of_rows(strata: int) -> dict[str, Rows]:
    """Map each regression's name to how one subject's rows in it depend on each other.

    The regressions of entry come last, and are needed only with late entry. A stratum's share is
    its chance among itself and the later strata.
    """
    names = stratum_names(strata, "censored")
    return (
        {f"{name}_share": Rows.INDEPENDENT for name in names[:-1]}
        | {f"{name}_times": Rows.CUMULATIVE for name in names}
        | {f"{name}_entry": Rows.DEPENDENT for name in names}
    )


def _marginals(table: RiskTable) -> tuple[Array, Array, Array]:
    """Return each stratum's share of subjects, distribution of exits, and share who have entered.

    The distribution function starts before the first time. The share who have entered by a time is
    among those who have not left before it.
    """
    totals = table.exits.sum(1)
    return totals / totals.sum(), table.cdf, share_of(table.present, from_the_end(table.exits), 1)


def _shares_in_turn(share: Array) -> Array:
    """Return each stratum's share among itself and the later strata, for all but the last."""
    return share_of(share, from_the_end(share))[:-1]


def regressions(outcome: Survival, weight: Array, table: RiskTable, bins: Bins) -> PooledRegression:
    """Lay out one training set's regressions, stacked in the order of ``kinds_of_rows``.

    A knot at which everyone has the same outcome is left out.
    """
    xp = namespace(outcome, weight)
    share, cdf, entered = _marginals(table)
    length = bins.most(len(table.times))
    logit = special(share).logit
    shares, exits, entries = [], [], []
    is_later = xp.ones(len(outcome), bool)
    for member, chance in zip(outcome.strata, _shares_in_turn(share), strict=False):
        one_knot = xp.where(
            (xp.arange(length) == 0) & (chance > 0) & (chance < 1), table.times[0], np.inf
        )
        shares.append(
            PooledRegression.padded(
                binary_spans(member, weight * is_later), one_knot, logit(chance), 1
            )
        )
        is_later = is_later & ~member
    for stratum, member in enumerate(outcome.strata):
        ends = bins.ends(table.exits[stratum], table.times)
        knots = listed(ends & (cdf[stratum, 1:] < 1), length)
        times = knot_times(table.times, knots)
        first = xp.searchsorted(times, outcome.time)
        spans = Spans(weight * member, first, knots.number, 0, first)
        exits.append(
            PooledRegression.padded(spans, times, logit(cdf[stratum, knots.positions + 1]), 1)
        )
        if outcome.entry is not None:
            knots = listed(ends & (entered[stratum] < 1), length)
            times = knot_times(table.times, knots)
            start, stop = (
                xp.searchsorted(times, t, "right") for t in (outcome.entry, outcome.time)
            )
            spans = Spans(weight * member, start, stop, 0, start)
            entries.append(
                PooledRegression.padded(spans, times, logit(entered[stratum, knots.positions]), 1)
            )
    return stack(shares + exits + entries)


class Readings(NamedTuple):
    """What ``hazards`` needs to evaluate one training set's regressions on a grid.

    Attributes:
        share_offset: The marginal log odds of each stratum's share.
        parts: The reading of each regression of exit times, and then of entry.
        censored_first: The chance that a censoring in a cell of the grid precedes an event in it.
        followed: The marginal chance of being at risk.
        marginal: The marginal hazards, if ``censored_first`` is not enough to reproduce them. That
            is so with competing causes or late entry.
    """

    share_offset: Array
    parts: Reading
    censored_first: Array
    followed: Array
    marginal: Array | None


def readings(table: RiskTable, knots: Array, grid: Array) -> Readings:
    """Prepare to evaluate one training set's regressions on a grid.

    ``knots`` holds the knots' times, as regression x knot.
    """
    xp = namespace(table, grid)
    share, cdf, entered = _marginals(table)
    passed = table.passed(grid)
    logit = special(share).logit
    parts = []
    exit_knots = knots[len(share) - 1 : 2 * len(share) - 1]
    entry_knots = knots[2 * len(share) - 1 :]
    for stratum, times in enumerate(exit_knots):
        offset, at_knots = (logit(cdf[stratum, table.passed(t)]) for t in (grid, times))
        parts.append(
            Reading.between_knots(
                offset, offset.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS), at_knots, times < np.inf
            )
        )
    for stratum, times in enumerate(entry_knots):
        offset, at_knots = logit(entered[stratum, (passed - 1).clip(0)]), table.passed(times)
        parts.append(
            Reading.between_knots(
                offset, cdf[stratum, passed], cdf[stratum, at_knots], times < np.inf
            )
        )
    # In a cell with several times, some censorings come before an event. Their share is set so
    # that, with no features, the cell's hazard is Kaplan-Meier's.
    exits, marginal = table.by_cell(table.exits, grid), table.cell_hazards(grid)
    events, censored = exits[:-1].sum(0), exits[-1]
    before = xp.append(0, passed[:-1])
    at_risk = xp.append(table.at_risk[0], 0)[before]
    hazard = marginal[0] if len(share) == 2 else 1 - (1 - marginal[:-1]).prod(0)
    lost_early = (at_risk - ratio(events, hazard)) * (events > 0) * (passed - before > 1)
    followed = share @ ((1 - cdf[:, before]) * entered[:, (passed - 1).clip(0)])
    is_plain = len(share) == 2 and not len(entry_knots)
    offsets = logit(_shares_in_turn(share))
    censored_first = share_of(lost_early, censored)
    return Readings(offsets, stack(parts), censored_first, followed, None if is_plain else marginal)


def _probabilities(deviations: Array, readings: Readings) -> tuple[Array, Array, Array | None]:
    """Return, by stratum, the chances of remaining, of the stratum itself, and of having entered.

    They are the first three arguments of ``stacked_hazards``.
    """
    causes = len(readings.share_offset)
    shares = []
    later_share = jnp.ones_like(deviations[0, 0])
    for share_log_odds in readings.share_offset[:, None] + deviations[:causes, 0]:
        shares.append(later_share * jax.nn.sigmoid(share_log_odds))
        later_share *= jax.nn.sigmoid(-share_log_odds)
    log_odds = jax.vmap(Reading.log_odds)(readings.parts, deviations[causes:])
    exits, entries = log_odds[: causes + 1], log_odds[causes + 1 :]
    return (
        accumulate(jnp.minimum, jax.nn.sigmoid(-exits)),
        jnp.stack([*shares, later_share]),
        jax.nn.sigmoid(entries) if len(entries) else None,
    )


def _cumulative(hazard: Array) -> Array:
    """Return ``-log(1 - hazard)``, or 0 where the hazard is 1."""
    return -jnp.log1p(-jnp.where(hazard < 1, hazard, 0))


def hazards(deviations: Array, readings: Readings) -> Array:
    """Return hazards as stratum x subject x time.

    ``deviations`` holds the subjects' log-odds offsets, as regression x knot x subject.
    """

    def stacked(deviations: Array) -> Array:
        return stacked_hazards(*_probabilities(deviations, readings), readings.censored_first)

    unscaled = stacked(deviations)
    if readings.marginal is None:
        return unscaled
    # A cell of several times hides the order of its entries and causes. So its hazards are scaled
    # to what they should be with no features.
    no_features = stacked(jnp.zeros_like(deviations[..., :1]))
    marginal = readings.marginal[:, None]
    factor = ratio(_cumulative(marginal), _cumulative(no_features))
    scaled = jnp.where(unscaled < 1, -jnp.expm1(-factor * _cumulative(unscaled)), 1)
    return jnp.where((no_features == 1) | (marginal == 1), marginal, scaled)


def relative_follow_up(deviations: Array, readings: Readings) -> Array:
    """Return each subject's chance of being at risk over the cohort's, as subject x time."""
    followed = chance_at_risk(*_probabilities(deviations, readings))
    return jnp.where(readings.followed > 0, ratio(followed, readings.followed), 1)
