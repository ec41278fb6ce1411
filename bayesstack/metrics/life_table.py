"""The life table: Kaplan-Meier's curve and Aalen-Johansen's incidences, with standard errors.

``KaplanMeier.summary`` shows the whole table. ``metrics.calibration`` and the plots of curves by
group take one curve from it, through ``marginal_curve``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.compute.arrays import running_total
from bayesstack.core.clusters import Clusters
from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Survival
from bayesstack.data.values import number_in
from bayesstack.metrics.subjects import Subjects


class _Steps(NamedTuple):
    """One cause's cumulative incidence F at each time, with the terms that its variance needs.

    The derivative of F(t) in the cause's hazard at time s is S(s-). Its derivative in the hazard of
    any cause at s is -(F(t) - F(s)) / (1 - hazard).

    Attributes:
        incidence: The cumulative incidence F.
        own: The hazard of this cause.
        hazard: The hazard of any cause.
        before: Survival just before the time, S(s-).
        per_present: One over the weight at risk.
        per_survivor: One over the weight that is left after the events, or 0 if none is.
    """

    incidence: np.ndarray
    own: np.ndarray
    hazard: np.ndarray
    before: np.ndarray
    per_present: np.ndarray
    per_survivor: np.ndarray

    @classmethod
    def from_counts(cls, counts: RiskTable, events: np.ndarray) -> "_Steps":
        at_risk, hazard = counts.at_risk[0], counts.any_hazard
        before = np.append(1, (1 - hazard).cumprod()[:-1])
        left = np.where(hazard < 1, at_risk * (1 - hazard), np.inf)
        cause_hazard = events / at_risk
        return cls(
            (before * cause_hazard).cumsum(), cause_hazard, hazard, before, 1 / at_risk, 1 / left
        )


def _counted_variance(steps: _Steps) -> np.ndarray:
    """Return an incidence's variance, by the delta method on each time's multinomial counts."""
    incidence, cause_hazard, hazard, before, per_present, per_survivor = steps
    square, cross = hazard * per_survivor, before * cause_hazard * per_present
    constant = incidence**2 * square + 2 * incidence * cross + before * cross * (1 - cause_hazard)
    linear = incidence * square + cross
    return (
        constant.cumsum() - 2 * incidence * linear.cumsum() + incidence**2 * square.cumsum()
    ).clip(0)


def _summed_squares(
    changes: np.ndarray, place: np.ndarray, cluster: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return, at each time, the sum over clusters of (coefficients @ basis)^2.

    Each row of ``changes`` is added to its cluster's coefficients at the time that ``place``
    indexes. The summed outer product of the coefficients therefore needs one update for each
    change, and no cluster x time array is built.
    """
    order = np.lexsort((place, cluster))
    changes, place = changes[order], place[order]
    after = pd.DataFrame(changes).groupby(cluster[order]).cumsum().to_numpy()
    moments = np.zeros((len(basis), changes.shape[1], changes.shape[1]))
    np.add.at(moments, place, changes[:, :, None] * (2 * after - changes)[:, None])
    return np.einsum("ti,tij,tj->t", basis, moments.cumsum(0), basis).clip(0)


def robust_variance(outcome: Survival, weight: np.ndarray, clusters: Clusters) -> np.ndarray:
    """Return variances by the infinitesimal jackknife, as curve x time.

    The first curve is survival. If causes compete, each cause's incidence follows.
    """
    used = weight > 0
    outcome, weight, cluster = outcome[used], weight[used], clusters.number[used]
    counts = RiskTable.count(outcome, weight)
    last = counts.passed(outcome.time) - 1
    first = np.zeros_like(last) if outcome.entry is None else counts.passed(outcome.entry)

    def variance(ended: np.ndarray) -> np.ndarray:
        steps = _Steps.from_counts(counts, np.bincount(last, weight * ended))
        total = steps.incidence
        direct = steps.before * steps.per_present
        # While at risk, a row's influence is F(t) {b(t) - b(entry)} - {a(t) - a(entry)}.
        b = running_total(steps.hazard * steps.per_survivor)
        a = running_total(direct * steps.own + total * steps.hazard * steps.per_survivor)
        lost = outcome.event * steps.per_survivor[last]
        ones = np.ones(len(weight))
        on_entry = a[first], -b[first], ones
        on_exit = ended * direct[last] + total[last] * lost - a[last + 1], b[last + 1] - lost, -ones
        changes = np.hstack([weight * np.array(on_entry), weight * np.array(on_exit)]).T
        basis = np.column_stack([np.ones_like(total), total, total * b[1:] - a[1:]])
        return _summed_squares(changes, np.append(first, last), np.tile(cluster, 2), basis)

    event_masks = [outcome.event, *([] if outcome.cause is None else outcome.strata[:-1])]
    if np.ptp(cluster) == 0:  # one cluster says nothing of how clusters vary
        return np.full((len(event_masks), len(counts.times)), np.nan)
    return np.array([variance(ended) for ended in event_masks]) * clusters.inflation


def _with_limits(estimate: np.ndarray, variance: np.ndarray, z: float) -> list[np.ndarray]:
    """Return the estimate, its standard error, and its two limits, made on the log scale."""
    se = np.where(estimate > 0, np.sqrt(variance), 0)
    factor = np.exp(z * se / np.where(estimate > 0, estimate, 1))
    return [estimate, se, estimate / factor, np.minimum(estimate * factor, 1)]


def life_table(
    counts: RiskTable, alpha: float, causes: Sequence[Any] = (), variance: np.ndarray | None = None
) -> pd.DataFrame:
    """Tabulate the counts and the curves at each time, with limits on the log scale.

    ``variance`` comes from ``robust_variance``. Without it, survival has Greenwood's variance and
    each incidence has the delta method's.
    """
    z = special.ndtri(1 - number_in(alpha, "alpha", 0, 1, "()") / 2)
    events, survival = counts.exits[:-1].sum(0), counts.curves[0]
    by_cause = [_Steps.from_counts(counts, exits) for exits in counts.exits[:-1] if len(causes) > 1]
    if variance is None:
        steps = _Steps.from_counts(counts, events)
        greenwood = survival**2 * (steps.hazard * steps.per_survivor).cumsum()
        variance = np.array([greenwood, *map(_counted_variance, by_cause)])
    table = {"at_risk": counts.at_risk[0], "events": events, "censored": counts.exits[-1]}
    errors = "se", "ci_low", "ci_high"
    table |= zip(("survival", *errors), _with_limits(survival, variance[0], z), strict=True)
    for k, steps in enumerate(by_cause):
        names = [f"{name}_{causes[k]}" for name in ("events", "incidence", *errors)]
        columns = _with_limits(steps.incidence.clip(max=1), variance[k + 1], z)
        table |= zip(names, [counts.exits[k], *columns], strict=True)
    return pd.DataFrame(table, index=pd.Index(counts.times, name="time"))


def marginal_curve(subjects: Subjects, alpha: float, kind: str) -> pd.DataFrame:
    """Return the ``"survival"`` curve or the scored cause's ``"incidence"``, indexed by time.

    The columns are ``estimate``, ``ci_low``, ``ci_high`` and ``free``, which is the probability of
    being free of every cause.
    """
    outcome, weight, clusters = subjects.outcome, subjects.weight, subjects.sampled()
    outcome = outcome.any_cause() if kind == "survival" else outcome.with_one_competing_cause()
    variance = None if clusters is None else robust_variance(outcome, weight, clusters)
    life = life_table(RiskTable.count(outcome, weight), alpha, outcome.causes, variance)
    if outcome.cause is not None:
        curve = life[["incidence_1", "ci_low_1", "ci_high_1"]]
    elif kind == "incidence":
        curve = 1 - life[["survival", "ci_high", "ci_low"]]
    else:
        curve = life[["survival", "ci_low", "ci_high"]]
    return curve.set_axis(["estimate", "ci_low", "ci_high"], axis=1).assign(free=life["survival"])
