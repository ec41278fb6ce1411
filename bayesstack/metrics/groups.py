"""Groups of subjects: by quantiles of risk, compared by the log-rank test, and calibrated."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.core.stacking.risk_table import RiskTable, from_the_end
from bayesstack.data.outcome import check_landmarks
from bayesstack.data.values import (
    finite_numbers,
    index_of,
    number_in,
    read_curves,
    read_labels,
    whole_number,
)
from bayesstack.errors import InputError
from bayesstack.limits import MAX_LEVELS
from bayesstack.metrics.life_table import life_table
from bayesstack.metrics.score import read_scored


@dataclass(frozen=True)
class LogRank:
    """A log-rank test. ``table`` has each group's subjects, and observed and expected events."""

    statistic: float
    degrees_of_freedom: int
    p_value: float
    table: pd.DataFrame = field(repr=False, compare=False)


def logrank(y: Any, groups: Any) -> LogRank:
    """Test whether two or more groups share one survival curve. Entry times are allowed for."""
    outcome, weight = read_scored(y, None, None)
    codes, labels = read_labels(groups, "groups", len(outcome), index_of(y), "y")
    if not 2 <= len(labels) <= MAX_LEVELS or len(labels) == len(codes) > 2:
        raise InputError(
            f"groups has {len(labels)} different value(s) in {len(codes)} rows. Give from 2 to "
            f"{MAX_LEVELS} groups; bs.metrics.risk_groups makes them from a score."
        )
    times, position = np.unique(outcome.time[outcome.event], return_inverse=True)

    def followed_to(ends: np.ndarray) -> np.ndarray:
        cell = codes * (len(times) + 1) + np.searchsorted(times, ends, "right")
        counts = np.bincount(cell, minlength=len(labels) * (len(times) + 1))
        return from_the_end(counts.reshape(len(labels), -1))[:, 1:]

    at_risk = followed_to(outcome.time) - (
        0 if outcome.entry is None else followed_to(outcome.entry)
    )
    events, total = np.bincount(position), at_risk.sum(0)
    share = at_risk / total
    spread = events * (total - events) / np.maximum(total - 1, 1)
    observed, expected = np.bincount(codes, outcome.event * weight), share @ events
    covariance = np.diag(share @ spread) - (share * spread) @ share.T
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-10 * max(values.max(), 1)
    if not kept.any():
        raise InputError(
            "No event happened while two groups were at risk, so none can be compared."
        )
    statistic = float((((observed - expected) @ vectors[:, kept]) ** 2 / values[kept]).sum())
    table = pd.DataFrame(
        {"subjects": np.bincount(codes), "observed": observed, "expected": expected},
        index=labels.rename("group"),
    )
    return LogRank(statistic, int(kept.sum()), float(special.chdtrc(kept.sum(), statistic)), table)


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
    scores, count = finite_numbers(risk, "risk"), whole_number(groups, "groups", 2)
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


def calibration(
    y: Any, survival: Any, time: float, groups: int = 5, alpha: float = 0.05
) -> pd.DataFrame:
    """Predicted survival at one time against Kaplan-Meier's, in quantile groups of the prediction.

    A group with nobody followed as far as the time, and a curve still above 0, has no estimate.
    """
    outcome, weight = read_scored(y, None, None)
    at = np.array([number_in(time, "time", 0, np.inf)])
    check_landmarks(at, outcome, weight)
    if isinstance(survival, pd.DataFrame) and survival.columns.name == "time":
        if time not in survival.columns:
            raise InputError(f"survival has no column for the time {time!r}.")
        survival = survival[time]
    predicted = read_curves(survival, "survival", len(outcome), index_of(y), 1)[:, 0]
    codes = _quantile_codes(predicted, predicted, whole_number(groups, "groups"))
    rows = []
    for code in np.unique(codes):
        member = codes == code
        life = life_table(RiskTable.of(outcome, 1.0 * member), alpha)
        found = life.loc[: at[0], ["survival", "ci_low", "ci_high"]].to_numpy()
        observed = found[-1] if len(found) else np.ones(3)
        if life.index[-1] < at[0] and observed[0] > 0:
            observed = np.full(3, np.nan)
        rows.append((member.sum(), predicted[member].mean(), *observed))
    return pd.DataFrame(rows, columns=["subjects", "predicted", "observed", "ci_low", "ci_high"])
