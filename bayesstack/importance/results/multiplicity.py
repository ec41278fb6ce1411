"""P-values that allow for the number of groups, or of times.

``columns`` calls these to make ``p_adjusted`` and ``p_overall``. Where tests come with joint draws
under the null hypothesis, the chance that any of them passes a threshold is counted from the draws.
Tests without draws each add their whole chance, as in Bonferroni's and Holm's corrections.
"""

from collections.abc import Callable

import numpy as np


def _ranks(null: np.ndarray) -> np.ndarray:
    """Rank the null draws within each test, from 0 for the smallest p-value."""
    order = np.argsort(null, -1, kind="stable")
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(null.shape[-1]), -1)
    return ranks


def _chance_of_any(p_value: np.ndarray, least_rank: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return the null chance that any of ``count`` tests has so small a p-value.

    ``least_rank`` is each draw's least rank among those tests. Bonferroni's bound caps the result.
    """
    draws = least_rank.shape[-1]
    draws_per_test = np.maximum(np.floor(p_value * draws), 1)
    effective_tests = (least_rank < draws_per_test[..., None]).sum(-1) / draws_per_test
    return np.minimum(effective_tests * np.maximum(p_value, 1 / draws), count * p_value)


def step_down(p_values: np.ndarray, null: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Apply Westfall and Young's adjustment, which bounds the chance of any false finding.

    Args:
        p_values: The p-value of each test.
        null: Test x draw: p-values drawn jointly under the null hypothesis.
        drawn: Which tests have such draws. If none has, this is Holm's adjustment.
    """
    # Each p-value is adjusted for its own test and for the tests with larger p-values.
    order = np.argsort(-p_values, kind="stable")
    p, drawn = p_values[order], drawn[order]
    ranks = np.where(drawn[:, None], _ranks(null[order]), null.shape[1])
    chance = _chance_of_any(p, np.minimum.accumulate(ranks), drawn.cumsum()) + p * (~drawn).cumsum()
    adjusted = np.empty_like(p)
    adjusted[order[::-1]] = np.minimum(np.maximum.accumulate(chance[::-1]), 1)
    return adjusted


def false_discovery(p_values: np.ndarray, *_: np.ndarray) -> np.ndarray:
    """Apply Benjamini and Hochberg's adjustment, which bounds the false discovery rate."""
    from scipy.stats import false_discovery_control  # scipy.stats is slow to import.

    return false_discovery_control(p_values)


def at_any_time(
    p_values: np.ndarray, null: np.ndarray, drawn: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's least p-value over the times, adjusted for their number.

    Args:
        p_values: The p-values, as time x group.
        null: Time x group x draw: p-values drawn jointly under the null hypothesis.
        drawn: Which groups have such draws. The others get Bonferroni's correction.

    Returns:
        The adjusted p-values, and each draw's least rank over the times as group x draw. Those
        ranks serve as null draws when the groups are corrected for in turn.
    """
    least_p = p_values.min(0)
    count = np.array(len(p_values))
    least_rank = _ranks(null).min(0)
    return np.minimum(
        np.where(drawn, _chance_of_any(least_p, least_rank, count), count * least_p), 1
    ), least_rank


CORRECTIONS: dict[str, Callable[..., np.ndarray]] = {"fwer": step_down, "fdr": false_discovery}
