"""Groups of subjects: by quantiles of risk, compared by the log-rank test, and calibrated."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.compute.arrays import running_total
from bayesstack.core.clusters import independent
from bayesstack.core.risk_table import from_the_end
from bayesstack.data.counts import read_count
from bayesstack.data.episodes import are_episodes
from bayesstack.data.outcome import require_events
from bayesstack.data.sufficiency import has_standard_error
from bayesstack.data.values import finite_numbers, index_of, number_in, read_labels
from bayesstack.errors import InputError, listing
from bayesstack.limits import MAX_LEVELS
from bayesstack.metrics.life_table import marginal_curve
from bayesstack.metrics.probabilities import Predicted
from bayesstack.metrics.subjects import Subjects


@dataclass(frozen=True)
class LogRank:
    """A log-rank test. ``table`` has each group's subjects, and observed and expected events.

    ``method`` names the test, and any cause whose hazard it compares.
    """

    statistic: float
    degrees_of_freedom: int
    p_value: float
    table: pd.DataFrame = field(repr=False, compare=False)
    method: str = "log-rank"


def _refuse_lone_clusters(subjects: Subjects, codes: np.ndarray, labels: pd.Index) -> None:
    """Refuse a group that lies within one cluster, since its variance cannot be estimated."""
    if subjects.cluster is None:
        return
    used = subjects.weight > 0
    counts = pd.Series(subjects.cluster[used]).groupby(codes[used]).nunique()
    if len(lone := labels[counts.index[counts == 1]]):
        raise InputError(
            f"The group(s) {listing(lone)} have one cluster each, which cannot show how clusters "
            "vary. To compare these particular clusters, leave out cluster."
        )


def logrank_of(subjects: Subjects, codes: np.ndarray, labels: pd.Index) -> LogRank:
    """The test of validated groups."""
    outcome, weight, count = subjects.outcome, subjects.weight, len(labels)
    ended = outcome.wanted & (weight > 0)
    times, position = np.unique(outcome.time[ended], return_inverse=True)
    last = np.searchsorted(times, outcome.time, "right")
    first = 0 * last if outcome.entry is None else np.searchsorted(times, outcome.entry, "right")

    def followed_to(ends: np.ndarray) -> np.ndarray:
        counts = np.bincount(codes * (len(times) + 1) + ends, weight, count * (len(times) + 1))
        return from_the_end(counts.reshape(count, -1))[:, 1:]

    at_risk = followed_to(last) - followed_to(first)
    events, total = np.bincount(position, weight[ended]), at_risk.sum(0)
    share = at_risk / total
    observed, expected = np.bincount(codes, ended * weight, count), share @ events
    if (clusters := subjects.sampled()) is None:
        spread = events * (total - events) / np.maximum(total - 1, 1)
        covariance = np.diag(share @ spread) - (share * spread) @ share.T
    else:  # from each row's score residual
        _refuse_lone_clusters(subjects, codes, labels)
        member, hazard = codes == np.arange(count)[:, None], events / total
        everyone, by_group = running_total(hazard), running_total(share * hazard)
        residual = ended * (member - share[:, last - 1]) + by_group[:, last] - by_group[:, first]
        residual -= member * (everyone[last] - everyone[first])
        terms = independent(weight * residual, clusters)
        covariance = terms @ terms.T
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-10 * max(values.max(), weight.max() ** 2)
    if not kept.any():
        raise InputError(
            "No event happened while two groups were at risk, so none can be compared."
        )
    statistic = float((((observed - expected) @ vectors[:, kept]) ** 2 / values[kept]).sum())
    is_split = are_episodes(outcome, subjects.cluster)
    who = pd.Series(subjects.cluster if is_split else np.arange(len(codes))).where(weight > 0)
    table = pd.DataFrame(
        {"subjects": who.groupby(codes).nunique(), "observed": observed, "expected": expected}
    ).set_axis(labels.rename("group"))
    method = "log-rank" if outcome.cause is None else f"cause-specific log-rank ({subjects.cause})"
    method = method if clusters is None else f"robust {method}"
    freedom = int(kept.sum())
    return LogRank(statistic, freedom, float(special.chdtrc(freedom, statistic)), table, method)


def logrank(
    y: Any, groups: Any, *, sample_weight: Any = None, cause: Any = None, cluster: Any = None
) -> LogRank:
    """Test whether two or more groups share one hazard. Entry times are allowed for.

    With competing causes the test is cause-specific: it compares the rate of the event among those
    still at risk. Incidences can differ although those rates agree. With ``cluster`` or sampling
    weights, its variance is the robust one.
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster)
    subjects.require_enough()
    codes, labels = read_labels(groups, "groups", len(subjects), index_of(y), "y")
    if not 2 <= len(labels) <= MAX_LEVELS or len(labels) == len(codes) > 2:
        raise InputError(
            f"groups has {len(labels)} different value(s) in {len(codes)} rows. Give from 2 to "
            f"{MAX_LEVELS} groups; bs.metrics.risk_groups makes them from a score."
        )
    return logrank_of(subjects, codes, labels)


def _quantile_codes(scores: np.ndarray, reference: np.ndarray, count: int) -> np.ndarray:
    return np.searchsorted(np.quantile(reference, np.arange(1, count) / count), scores)


def risk_groups(risk: Any, groups: int = 3, *, reference: Any = None) -> Any:
    """Split a risk score at its quantiles, into ordered groups. Tied scores stay together.

    Args:
        risk: A score for each subject. A Series gives a Series, and anything else a Categorical.
        groups: The number of groups.
        reference: Scores whose quantiles are used instead, such as those of the training data.

    >>> risk_groups([0.3, 0.1, 0.9, 0.7], 2).tolist()
    ['low', 'low', 'high', 'high']
    """
    scores, count = finite_numbers(risk, "risk"), read_count(groups, "groups", 2)
    cuts = scores if reference is None else finite_numbers(reference, "reference")
    if not cuts.size:
        raise InputError("There are no risk scores to split.")
    names = {2: ["low", "high"], 3: ["low", "middle", "high"]}.get(
        count, [f"Q{k + 1}" for k in range(count)]
    )
    labels = pd.Categorical.from_codes(
        _quantile_codes(scores, cuts, count), pd.Index(names), ordered=True
    )
    return (
        labels if index_of(risk) is None else pd.Series(labels, index_of(risk), name="risk_group")
    )


def _widened(observed: np.ndarray, subjects: Subjects, time: float, alpha: float) -> np.ndarray:
    """A curve's value and limits, which take in Clopper and Pearson's where counts are small.

    Greenwood's limits have no width in a group with no events, and too little with a few.
    """
    outcome, estimate = subjects.outcome, observed[0]
    is_case, is_known = (
        outcome.wanted & (outcome.time <= time),
        outcome.event | (outcome.time > time),
    )
    if has_standard_error(min(map(subjects.size_of, (is_case, is_known & ~is_case)))):
        return observed
    counts = subjects.size_of(is_known) * np.array([estimate, 1 - estimate])
    low, not_high = np.nan_to_num(special.betaincinv(counts, counts[::-1] + 1, alpha / 2))
    high = 1 - not_high
    lower = np.fmin(observed[1], low)
    upper = np.fmax(observed[2], high)
    return np.array([estimate, lower, upper])


def calibration(
    y: Any,
    survival: Any,
    time: float,
    groups: int = 5,
    alpha: float = 0.05,
    *,
    sample_weight: Any = None,
    cause: Any = None,
    cluster: Any = None,
    start: float | None = None,
    is_risk: bool = False,
) -> pd.DataFrame:
    """Predicted survival at one time against Kaplan-Meier's, in quantile groups of the prediction.

    With competing causes it is the predicted incidence against Aalen-Johansen's, and the name of
    the table's columns says so. ``survival`` and the keywords are as for ``brier_score``. Give
    ``start`` if the predictions are for those who are event-free at that time.

    A group with nobody followed as far as the time, and a curve still above 0, has no estimate.
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster).after(start)
    require_events(subjects.outcome, subjects.weight)
    subjects.require_enough()
    subjects.refuse_episodes("calibration")
    at = number_in(time, "time", 0, np.inf)
    risk = Predicted.read(survival, at, subjects).risks(subjects, index_of(y), is_risk)[:, 0]
    kind = "survival" if subjects.outcome.cause is None else "incidence"
    used = subjects.weight > 0
    subjects, predicted = (
        subjects[used],
        (1 - risk if kind == "survival" else risk)[used].clip(0, 1),
    )
    codes = _quantile_codes(predicted, predicted, read_count(groups, "groups"))
    rows = []
    for code in np.unique(codes):
        member = codes == code
        curve = marginal_curve(subjects[member], alpha, kind)
        found = curve.loc[:at, ["estimate", "ci_low", "ci_high"]].to_numpy()
        observed = found[-1] if len(found) else np.full(3, float(kind == "survival"))
        observed = _widened(observed, subjects[member], at, alpha)
        if curve.index[-1] < at and curve["free"].iloc[-1] > 0:
            observed = np.full(3, np.nan)
        mean = np.average(predicted[member], weights=subjects.weight[member])
        rows.append((member.sum(), mean, *observed))
    columns = pd.Index(["subjects", "predicted", "observed", "ci_low", "ci_high"], name=kind)
    return pd.DataFrame(rows, columns=columns)
