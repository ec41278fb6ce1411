"""Risk groups, the log-rank test, and calibration within groups.

Users call these through ``bs.metrics``. ``plots.marginal`` shows the log-rank test above its
curves, and ``plots.calibration`` draws the calibration table.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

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
from bayesstack.hints import Column, OutcomeLike, Table
from bayesstack.limits import MAX_LEVELS
from bayesstack.metrics.life_table import marginal_curve
from bayesstack.metrics.probabilities import Predicted
from bayesstack.metrics.subjects import Subjects

# An eigenvalue of the log-rank covariance below this relative size is taken to be zero.
_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class LogRank:
    """The result of ``logrank``.

    Attributes:
        statistic: The chi-squared statistic.
        degrees_of_freedom: The rank of the covariance matrix, usually one less than the number of
            groups.
        p_value: The p-value for the hypothesis that all groups share one hazard.
        table: Each group's number of ``subjects``, and its ``observed`` and ``expected`` events.
        method: The name of the test, with any cause whose hazard it compares.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> list(bs.metrics.logrank(y, X["hormon"]).table)
        ['subjects', 'observed', 'expected']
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
    """Run the log-rank test on checked inputs. ``codes`` has each row's position in ``labels``."""
    outcome, weight = subjects.outcome, subjects.weight
    count = len(labels)
    is_event = outcome.wanted & (weight > 0)
    times, position = np.unique(outcome.time[is_event], return_inverse=True)
    last = np.searchsorted(times, outcome.time, "right")
    first = 0 * last if outcome.entry is None else np.searchsorted(times, outcome.entry, "right")

    def followed_to(ends: np.ndarray) -> np.ndarray:
        counts = np.bincount(codes * (len(times) + 1) + ends, weight, count * (len(times) + 1))
        return from_the_end(counts.reshape(count, -1))[:, 1:]

    at_risk = followed_to(last) - followed_to(first)  # group x event time
    events, total = np.bincount(position, weight[is_event]), at_risk.sum(0)
    share = at_risk / total
    observed, expected = np.bincount(codes, is_event * weight, count), share @ events
    if (clusters := subjects.sampled()) is None:
        spread = events * (total - events) / np.maximum(total - 1, 1)
        covariance = np.diag(share @ spread) - (share * spread) @ share.T
    else:
        # The robust covariance comes from each row's score residual.
        _refuse_lone_clusters(subjects, codes, labels)
        member = codes == np.arange(count)[:, None]
        hazard = events / total
        cumulative, by_group = running_total(hazard), running_total(share * hazard)
        residual = is_event * (member - share[:, last - 1]) + by_group[:, last] - by_group[:, first]
        residual -= member * (cumulative[last] - cumulative[first])
        terms = independent(weight * residual, clusters)
        covariance = terms @ terms.T
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    kept = eigenvalues > _RANK_TOLERANCE * max(eigenvalues.max(), weight.max() ** 2)
    if not kept.any():
        raise InputError(
            "No event happened while two groups were at risk, so none can be compared."
        )
    statistic = float(
        (((observed - expected) @ eigenvectors[:, kept]) ** 2 / eigenvalues[kept]).sum()
    )
    is_split = are_episodes(outcome, subjects.cluster)
    subject_ids = pd.Series(subjects.cluster if is_split else np.arange(len(codes))).where(
        weight > 0
    )
    table = pd.DataFrame(
        {
            "subjects": subject_ids.groupby(codes).nunique(),
            "observed": observed,
            "expected": expected,
        }
    ).set_axis(labels.rename("group"))
    method = "log-rank" if outcome.cause is None else f"cause-specific log-rank ({subjects.cause})"
    method = method if clusters is None else f"robust {method}"
    freedom = int(kept.sum())
    return LogRank(statistic, freedom, float(special.chdtrc(freedom, statistic)), table, method)


def logrank(
    y: OutcomeLike,
    groups: Column,
    *,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | None = None,
) -> LogRank:
    """Test whether two or more groups share one hazard, by the log-rank test.

    The statistic is (O - E)' V⁻ (O - E), where O and E hold each group's observed and expected
    events and V⁻ is a generalised inverse of the covariance of O - E. With clusters or sampling
    weights, that covariance is the robust one.

    With competing causes the test is cause-specific: it compares the rate of the event among those
    still at risk. Incidences can differ although those rates agree.

    Args:
        y: A censored outcome, which may have entry times.
        groups: A group label for each row.
        sample_weight: A sampling weight for each row.
        cause: The cause to score, as its status value. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent.

    Returns:
        The statistic and its p-value, with each group's observed and expected events.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> round(bs.metrics.logrank(y, X["hormon"]).p_value, 4)
        0.0034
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
    """Number each score's group, among ``count`` groups cut at the quantiles of ``reference``."""
    return np.searchsorted(np.quantile(reference, np.arange(1, count) / count), scores)


def risk_groups(
    risk: Column, groups: int = 3, *, reference: Column | None = None
) -> pd.Series | pd.Categorical:
    """Split a risk score at its quantiles, into ordered groups. Tied scores stay together.

    Args:
        risk: A score for each subject.
        groups: The number of groups.
        reference: Scores whose quantiles are used instead, such as those of the training data.

    Returns:
        Each subject's group, as a Series if ``risk`` is a pandas object and otherwise as a
        Categorical. The labels are ``low`` and ``high``, with ``middle`` if there are three groups,
        or ``Q1``, ``Q2`` and so on if there are more.

    Example:
        >>> import bayesstack as bs
        >>> bs.metrics.risk_groups([0.3, 0.1, 0.9, 0.7], 2).tolist()
        ['low', 'low', 'high', 'high']
    """
    scores = finite_numbers(risk, "risk")
    count = read_count(groups, "groups", 2)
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
    """Widen an estimate's limits to include Clopper and Pearson's, where counts are small.

    ``observed`` and the result each hold the estimate, its lower limit and its upper limit.
    Greenwood's limits have no width in a group with no events, and too little with a few.
    """
    outcome, estimate = subjects.outcome, observed[0]
    is_case = outcome.wanted & (outcome.time <= time)
    is_known = outcome.event | (outcome.time > time)
    if has_standard_error(min(map(subjects.size_of, (is_case, is_known & ~is_case)))):
        return observed
    counts = subjects.size_of(is_known) * np.array([estimate, 1 - estimate])
    low, not_high = np.nan_to_num(special.betaincinv(counts, counts[::-1] + 1, alpha / 2))
    high = 1 - not_high
    lower = np.fmin(observed[1], low)
    upper = np.fmax(observed[2], high)
    return np.array([estimate, lower, upper])


def calibration(
    y: OutcomeLike,
    survival: Table | Column,
    time: float,
    groups: int = 5,
    alpha: float = 0.05,
    *,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | None = None,
    start: float | None = None,
    is_risk: bool = False,
) -> pd.DataFrame:
    """Compare predicted survival at one time with Kaplan-Meier's, in groups of similar predictions.

    With competing causes, it compares the predicted incidence with Aalen-Johansen's.

    Args:
        y: A censored outcome, which may have entry times.
        survival: The predicted probabilities, as for ``brier_score``.
        time: The time at which they are compared.
        groups: The number of groups, which are cut at quantiles of the prediction.
        alpha: One minus the confidence level.
        sample_weight: A sampling weight for each row.
        cause: The cause to score, as its status value. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent.
        start: Give this time if the predictions are for those who are event-free then.
        is_risk: Whether to take the predictions as risks of the scored event, whatever they look
            like.

    Returns:
        A row for each group, with its number of ``subjects``, the mean ``predicted`` probability,
        the ``observed`` one, and its limits ``ci_low`` and ``ci_high``. The table's
        ``columns.name`` is ``"survival"`` or ``"incidence"``. The observed value is NaN if nobody
        in the group is followed as far as ``time`` and its survival curve is still above 0.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> survival = cohort.true_survival(cohort.X, [0.5, 1])
        >>> list(bs.metrics.calibration(cohort.y, survival, time=1))
        ['subjects', 'predicted', 'observed', 'ci_low', 'ci_high']
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster).after(start)
    require_events(subjects.outcome, subjects.weight)
    subjects.require_enough()
    subjects.refuse_episodes("calibration")
    landmark = number_in(time, "time", 0, np.inf)
    risk = Predicted.read(survival, landmark, subjects).risks(subjects, index_of(y), is_risk)[:, 0]
    kind = "survival" if subjects.outcome.cause is None else "incidence"
    used = subjects.weight > 0
    subjects = subjects[used]
    predicted = (1 - risk if kind == "survival" else risk)[used].clip(0, 1)
    codes = _quantile_codes(predicted, predicted, read_count(groups, "groups"))
    rows = []
    for code in np.unique(codes):
        member = codes == code
        curve = marginal_curve(subjects[member], alpha, kind)
        steps_so_far = curve.loc[:landmark, ["estimate", "ci_low", "ci_high"]].to_numpy()
        observed = steps_so_far[-1] if len(steps_so_far) else np.full(3, float(kind == "survival"))
        observed = _widened(observed, subjects[member], landmark, alpha)
        if curve.index[-1] < landmark and curve["free"].iloc[-1] > 0:
            observed = np.full(3, np.nan)
        mean = np.average(predicted[member], weights=subjects.weight[member])
        rows.append((member.sum(), mean, *observed))
    columns = pd.Index(["subjects", "predicted", "observed", "ci_low", "ci_high"], name=kind)
    return pd.DataFrame(rows, columns=columns)
