"""Folds, from a count or from the user's labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.folds import InnerFolds, balanced_folds, whole_cluster_folds
from bayesstack.core.sample import Sample
from bayesstack.data.clusters import refuse_split_clusters
from bayesstack.data.values import read_labels, whole_number
from bayesstack.errors import InputError


def fold_numbers(labels: Any, rows: int, index: pd.Index | None, other: str = "X") -> np.ndarray:
    """The user's fold labels as 0, 1, 2, ... in their sorted order."""
    return read_labels(labels, "folds", rows, index, other)[0]


def read_folds(
    folds: Any,
    strata: np.ndarray,
    index: pd.Index | None,
    rng: np.random.Generator,
    cluster: np.ndarray | None = None,
) -> np.ndarray:
    """Fold numbers from a count, or from a label per row. Each takes whole clusters."""
    if np.ndim(folds) == 0:
        count = whole_number(folds, "folds", 2)
        if count > len(strata):
            raise InputError(f"There are only {len(strata)} rows for {count} folds. Lower folds.")
        if cluster is not None:
            if count > (clusters := len(np.unique(cluster))):
                raise InputError(
                    f"There are only {clusters} clusters for {count} folds. Lower folds."
                )
            return whole_cluster_folds(cluster, strata == 1, count, rng)
        return np.asarray(balanced_folds(strata, count, rng.permutation(len(strata))))
    numbers = fold_numbers(folds, len(strata), index)
    if numbers.max() == 0:
        raise InputError("folds has one label only. Give at least two, or a count.")
    refuse_split_clusters(numbers, cluster)
    return numbers


@dataclass(frozen=True, eq=False)
class _InnerLabels:
    labels: Any

    def __call__(self, sample: Sample) -> np.ndarray:
        rng = np.random.default_rng(sample.seed)
        folds = read_folds(self.labels, np.zeros(sample.cohort), sample.index, rng)[sample.subjects]
        refuse_split_clusters(folds, sample.cluster)
        return folds


def inner_folds(folds: Any) -> InnerFolds:
    """A learner's folds, from a count or from a label on each of the user's rows."""
    return _InnerLabels(folds) if np.ndim(folds) else whole_number(folds, "folds", 2)
