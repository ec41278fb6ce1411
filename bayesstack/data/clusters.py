"""Clusters of dependent rows, from the user's labels or from rows that are copies.

The importance functions, curve estimators and scores read their ``cluster`` argument here, before
any folds are made. The rule for copies is under "Clusters" in docs/methods.md.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.clusters import design_effect, renumbered
from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Survival
from bayesstack.data.episodes import refuse_faulty_episodes
from bayesstack.data.values import read_labels
from bayesstack.errors import InputError

# Copies must agree this many times as often as chance would have it. Raising it finds fewer.
_FAR = 10
# The agreement must also have a chance below one in a million. This is on the log scale.
_EVIDENCE = np.log(1e6)
# At least this fraction of the events, or of an uncensored outcome's rows, must be copied. Fewer
# may be a batch that failed together, and they matter little.
_LEAST_COPIED = 0.05
# An uncensored outcome needs this many different rows that are copied. With fewer, the features may
# simply determine the outcome.
_FEWEST_ALIKE = 30
# Agreement by chance is worked out from this many columns. Raising it makes chance agreement seem
# rarer, so more rows are taken for copies.
_FINEST_COLUMNS = 3


def read_clusters(
    cluster: Any,
    rows: int,
    index: pd.Index | None,
    outcome: Survival | np.ndarray | None,
    other: str = "X",
) -> np.ndarray | None:
    """Return each row's cluster number, or ``None`` if no two rows share a label.

    If the outcome has entry times, each cluster's (start, stop] intervals are checked too.
    """
    if cluster is None or cluster is False:
        return None
    if isinstance(cluster, str):
        raise InputError(
            f"cluster is {cluster!r}. Give the column itself, as in cluster=table[{cluster!r}], "
            "and leave it out of the features."
        )
    numbers, labels = read_labels(cluster, "cluster", rows, index, other)
    if len(labels) == 1 < rows:
        raise InputError("cluster has one label only, so no two rows are independent.")
    refuse_faulty_episodes(outcome, numbers, labels)
    # Clusters are numbered in order of appearance, so that labels such as 2 and 10 give the same
    # folds whether they are numbers or text.
    return pd.factorize(numbers)[0] if len(labels) < rows else None


def clusters_of(
    cluster: Any, values: np.ndarray, outcome: Survival | np.ndarray, index: pd.Index | None
) -> np.ndarray | None:
    """Return the user's clusters or, by default, those of copied rows. ``False`` means none."""
    if cluster is None:
        return copies(values, outcome)
    return read_clusters(cluster, len(values), index, outcome)


def _patterns(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """Return a number for each row, which two rows share only if they agree in every column."""
    alike, pattern = np.arange(rows), np.zeros(rows, int)
    for column in columns:
        pattern = pd.factorize(pattern * rows + pd.factorize(column[alike])[0])[0]
        shared = np.bincount(pattern)[pattern] > 1
        alike, pattern = alike[shared], pattern[shared]
        if not len(alike):
            break
    numbers = rows + np.arange(rows)
    numbers[alike] = pattern
    return numbers


def _pairs(patterns: np.ndarray) -> int:
    """Return the number of pairs of rows that share a pattern."""
    counts = np.bincount(patterns)
    return int(counts @ (counts - 1)) // 2


def _expected_pairs(columns: Iterable[np.ndarray], rows: int) -> float:
    """Return how many pairs of different rows would agree by chance in their finest columns."""
    chances, pairs = [], rows * (rows - 1) / 2
    for column in columns:
        distinct, counts = np.unique(column, return_counts=True)
        # A column with no ties may still lie on a grid, as whole years do.
        step = np.diff(distinct).min() / np.ptp(distinct) if len(distinct) > 1 else 1
        chances.append(max(counts @ (counts - 1) / 2 / pairs, min(step, 1 / len(distinct))))
    return float(pairs * np.prod(np.sort(chances)[:_FINEST_COLUMNS]))


def copies(values: np.ndarray, outcome: Survival | np.ndarray) -> np.ndarray | None:
    """Return clusters of rows that agree in features and outcome far beyond chance, or ``None``.

    Agreement is beyond chance if rows with the same features share an outcome ten times as often as
    any two rows do, or differ in it a tenth as often.

    Rows are compared with others that entered at the same time, because a year of birth can fix the
    entry time. Censored rows are no evidence, because a date of enrolment can fix the time of
    censoring. Coarse features can also fix a coarse outcome, so agreement in one is evidence only
    if the rows are too finely measured to agree by chance.
    """
    n = len(values)
    censored = isinstance(outcome, Survival)
    outcome_parts = outcome.columns() if isinstance(outcome, Survival) else [outcome]
    is_evidence = outcome.event if isinstance(outcome, Survival) else np.ones(n, bool)
    entry = [outcome.entry] if isinstance(outcome, Survival) and outcome.entry is not None else []
    by_features = _patterns([*entry, *values.T], n)
    if not values.shape[1] or not _pairs(by_features):
        return None
    by_outcome = _patterns(outcome_parts, n)
    by_both = _patterns([by_features, by_outcome], n)
    if not (agreeing := _pairs(by_both[is_evidence])):
        return None
    agreement = agreeing / _pairs(by_features[is_evidence])
    counts = np.bincount(by_both[is_evidence])
    copied_patterns = (counts > 1).sum()
    if counts[counts > 1].sum() < _LEAST_COPIED * is_evidence.sum():
        return None
    first_rows = np.flatnonzero(is_evidence)[np.unique(by_both[is_evidence], return_index=True)[1]]
    # Where entry times mostly differ, they say nothing of the chance.
    by_entry = _patterns(entry, n)
    peers = by_entry * (2 * len(np.unique(by_entry)) < len(np.unique(by_both)))
    chance = _pairs(by_outcome[is_evidence]) / _pairs(peers[is_evidence])
    is_far = agreement > _FAR * chance or _FAR * (1 - agreement) < 1 - chance
    if not is_far or copied_patterns * np.log(agreement / chance) <= _EVIDENCE:
        return None
    if not (censored and agreement > _FAR * chance):
        distinct = (column[first_rows] for column in [*values.T, *outcome_parts])
        fine = copied_patterns > _FAR * _expected_pairs(distinct, len(first_rows))
        if not fine or (not censored and copied_patterns < _FEWEST_ALIKE):
            return None
    # Many subjects may be censored together by design, so no cluster outgrows those of events.
    rank_in_pattern = pd.Series(by_both).groupby(by_both).cumcount().to_numpy()
    return renumbered(by_both * n + rank_in_pattern // counts.max())


def information_share(
    values: np.ndarray, outcome: Survival | np.ndarray, weight: np.ndarray, cluster: np.ndarray
) -> float:
    """Return one over the design effect of clustering, which is at most 1.

    Weights are multiplied by it, so that a learner does not trust dependent rows as if they were
    independent. A censored outcome's design effect comes from its martingale residuals.
    """
    if not isinstance(outcome, Survival):
        residual = outcome - np.average(outcome, weights=weight)
        return 1 / design_effect(values, residual, weight, cluster)
    table = RiskTable.count(outcome.cause_specific(), weight)
    expected = np.append(0, table.hazards[0].cumsum())
    residual = outcome.wanted - expected[table.passed(outcome.time)]
    if outcome.entry is not None:
        residual += expected[table.passed(outcome.entry)]
    return 1 / design_effect(values, residual, weight, cluster)


def refuse_split_clusters(folds: np.ndarray, cluster: np.ndarray | None) -> None:
    """Refuse folds that divide a cluster's rows between them."""
    if cluster is None:
        return
    split = pd.Series(folds).groupby(cluster).nunique() > 1
    if split.any():
        raise InputError(
            f"The folds divide {split.sum():,} cluster(s), counting any rows that are copies. "
            "Give each cluster one fold, or give a count of folds and refit."
        )
