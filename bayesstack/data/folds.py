"""The ``folds`` argument, which is a number of folds or a fold's label for each row.

The importance functions, ``compare_models`` and ``CoxNetCV`` read their folds here before fitting.
Learners use ``inner_folds`` for their own cross-validation.
"""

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
    """Return the user's fold labels as 0, 1, 2, ..., numbered in their sorted order."""
    return read_labels(labels, "folds", rows, index, other)[0]


def read_folds(
    folds: Any,
    strata: np.ndarray,
    index: pd.Index | None,
    rng: np.random.Generator,
    cluster: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's fold number, from a number of folds or from a label for each row.

    Random folds are balanced over ``strata``. A cluster always lies within one fold.
    """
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
    """Looks up the user's fold labels for whichever subjects a learner is fitted to."""

    labels: Any

    def __call__(self, sample: Sample) -> np.ndarray:
        rng = np.random.default_rng(sample.seed)
        folds = read_folds(self.labels, np.zeros(sample.height), sample.index, rng)[sample.subjects]
        refuse_split_clusters(folds, sample.cluster)
        return folds


def inner_folds(folds: Any) -> InnerFolds:
    """Return a learner's inner folds, from a count or from a label for each of the user's rows."""
    return _InnerLabels(folds) if np.ndim(folds) else whole_number(folds, "folds", 2)
