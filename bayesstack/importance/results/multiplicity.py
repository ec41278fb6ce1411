"""P-values that allow for the number of groups, or of times.

Where tests come with joint null draws, the chance that any passes a threshold is counted from the
draws. Tests without them each add their whole chance, as in Bonferroni's and Holm's corrections.
"""

from collections.abc import Callable

import numpy as np


def _ranks(null: np.ndarray) -> np.ndarray:
    """Each draw's place in its test, from 0 for the smallest p-value."""
    order = np.argsort(null, -1, kind="stable")
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(null.shape[-1]), -1)
    return ranks


def _chance_of_any(p_value: np.ndarray, least_rank: np.ndarray, count: np.ndarray) -> np.ndarray:
    """That any of so many tests has so small a p-value, from each draw's least rank among them."""
    draws = least_rank.shape[-1]
    each = np.maximum(np.floor(p_value * draws), 1)
    independent = (least_rank < each[..., None]).sum(-1) / each  # the effective number of tests
    return np.minimum(independent * np.maximum(p_value, 1 / draws), count * p_value)


def step_down(p_values: np.ndarray, null: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Westfall and Young's adjustment, which bounds the chance of any false finding.

    Args:
        p_values: One for each test.
        null: Test x draw: joint null p-values.
        drawn: Which tests have them. With none, this is Holm's adjustment.
    """
    order = np.argsort(-p_values, kind="stable")  # each is judged among those that are larger
    p, drawn = p_values[order], drawn[order]
    ranks = np.where(drawn[:, None], _ranks(null[order]), null.shape[1])
    chance = _chance_of_any(p, np.minimum.accumulate(ranks), drawn.cumsum()) + p * (~drawn).cumsum()
    adjusted = np.empty_like(p)
    adjusted[order[::-1]] = np.minimum(np.maximum.accumulate(chance[::-1]), 1)
    return adjusted


def false_discovery(p_values: np.ndarray, *_: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjustment, which bounds the expected share of false findings."""
    from scipy.stats import false_discovery_control  # slow to import

    return false_discovery_control(p_values)


def at_any_time(
    p_values: np.ndarray, null: np.ndarray, drawn: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's p-value for its best time, and its null draws; from time x group (x draw)."""
    best, count, least = p_values.min(0), np.array(len(p_values)), _ranks(null).min(0)
    return np.minimum(np.where(drawn, _chance_of_any(best, least, count), count * best), 1), least


CORRECTIONS: dict[str, Callable[..., np.ndarray]] = {"fwer": step_down, "fdr": false_discovery}
