"""Assigning subjects to folds, and laying the folds side by side."""

from typing import Any

import numpy as np
import pandas as pd

from bayesstack.data.values import read_labels, whole_number
from bayesstack.errors import InputError


def balanced_folds(strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random fold numbers, with sizes that differ by at most one within each stratum."""
    shuffled = rng.permutation(len(strata))
    labels = np.empty(len(strata), int)
    labels[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % count
    return labels


def fold_numbers(labels: Any, rows: int, index: pd.Index | None, other: str = "X") -> np.ndarray:
    """The user's fold labels as 0, 1, 2, ... in their sorted order."""
    return read_labels(labels, "folds", rows, index, other)[0]


def read_folds(
    folds: Any, strata: np.ndarray, index: pd.Index | None, rng: np.random.Generator
) -> np.ndarray:
    """Fold numbers from a count, or from a label per row."""
    if np.ndim(folds) == 0:
        count = whole_number(folds, "folds", 2)
        if count > len(strata):
            raise InputError(f"There are only {len(strata)} rows for {count} folds. Lower folds.")
        return balanced_folds(strata, count, rng)
    numbers = fold_numbers(folds, len(strata), index)
    if numbers.max() == 0:
        raise InputError("folds has one label only. Give at least two, or a count.")
    return numbers


def side_by_side(folds: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers as fold x width, and which of them are real rather than padding."""
    sizes = np.bincount(folds)
    real = np.arange(width) < sizes[:, None]
    rows = np.zeros(real.shape, int)
    rows[real] = np.argsort(folds, kind="stable")
    return rows, real


def weighted_quantiles(values: np.ndarray, weight: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The first of the sorted ``values`` at which the weights reach each level."""
    total = np.cumsum(weight)
    # The slack keeps a level that is reached exactly from depending on rounding.
    reached = np.searchsorted(total, np.maximum(levels - 1e-10, 1e-300) * total[-1])
    return values[np.minimum(reached, len(values) - 1)]
