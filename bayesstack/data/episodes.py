"""Counting-process data, in which a subject has a row for each (start, stop] interval.

``read_clusters`` and ``read_cohort`` check such rows for their usual faults. Estimators and scores
call ``are_episodes`` to tell them from other clustered rows.
"""

from typing import Any

import numpy as np

from bayesstack.core.sample import Survival
from bayesstack.errors import InputError, listing

# Overlapping rows are taken for one subject's if this many clusters all have their one event in
# their last row. The chance of that for different subjects is one in a million.
_FEWEST_ENDINGS = 20


def _successive(outcome: Survival, cluster: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row that has a later one in its cluster, and the row that comes next."""
    order = np.lexsort((outcome.time, cluster))
    same = np.diff(cluster[order]) == 0
    return order[:-1][same], order[1:][same]


def are_episodes(outcome: Survival | np.ndarray, cluster: np.ndarray | None) -> bool:
    """Return whether clusters are subjects' intervals: most start where the last one stops."""
    if cluster is None or not isinstance(outcome, Survival) or outcome.entry is None:
        return False
    earlier, later = _successive(outcome, cluster)
    return bool(2 * (outcome.entry[later] == outcome.time[earlier]).sum() > len(later))


def refuse_faulty_episodes(
    outcome: Survival | np.ndarray | None,
    numbers: np.ndarray,
    labels: Any,
    are_subjects: bool = False,
) -> None:
    """Refuse a subject's intervals if they overlap, or go on after the event.

    Args:
        outcome: The rows' outcome. Only one with entry times has intervals.
        numbers: Each row's position among the labels.
        labels: The user's distinct labels.
        are_subjects: Whether each label is known to be one subject. Otherwise the rows must show
            it, since the members of a family may well be followed at the same time.
    """
    if not isinstance(outcome, Survival) or outcome.entry is None:
        return
    earlier, later = _successive(outcome, numbers)
    gap = outcome.entry[later] - outcome.time[earlier]
    ended = outcome.event[earlier]
    overlap = gap < 0
    after_event = ended & (gap >= 0)
    if not are_subjects:
        after_event &= (gap == 0) & are_episodes(outcome, numbers)
        endings = outcome.event[later] & overlap & (outcome.time[later] > outcome.time[earlier])
        overlap &= endings.sum() >= _FEWEST_ENDINGS and not ended.any()
    faults = {
        "overlap. Each must start where the one before it stops, or later. If they are different "
        "subjects, name that column as a cluster and not as an id": overlap,
        "go on after an event. Only a subject's last interval can end in one": after_event,
    }
    for fault, rows in faults.items():
        if rows.any():
            named = listing(labels[np.unique(numbers[earlier[rows]])])
            raise InputError(f"The (start, stop] intervals of the id(s) {named} {fault}.")
