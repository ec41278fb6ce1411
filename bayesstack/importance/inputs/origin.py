"""The time from which an analysis follows its subjects: 0, or the user's ``start``.

This module also refuses data that late entry leaves without an answer. ``design``, ``study`` and
``arguments`` call it before the pipeline runs.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Features, Survival
from bayesstack.data.values import number_in
from bayesstack.errors import InputError, warn

# With late entry, the default start is when this many subjects are first under observation at once.
# Raising it moves that start later.
_ENOUGH = 10
# Time 0 can stay the origin only if they are there by the first quartile of the event times,
# divided by this number. Raising it makes a later start more common.
_QUARTILE_DIVISOR = 4
# A feature may equal the time of entry if that has fewer distinct values than this.
_LEAST_ENTRY_TIMES = 5


def read_start(start: Any, outcome: Survival, weight: np.ndarray) -> float | None:
    """Return the time from which subjects are followed, or ``None`` for time 0.

    Without a ``start`` from the user, a later time is chosen, with a warning, only if hardly
    anybody is observed from near time 0.
    """
    used = outcome[weight > 0]
    if start is not None:
        last_event = used.time[used.wanted].max(initial=0)
        return number_in(start, "start", 0, float(last_event), "[)")
    if used.entry is None or not used.wanted.any():
        return None
    entries = np.sort(used.entry)
    under_observation = np.arange(1, len(used) + 1) - np.searchsorted(
        np.sort(used.time), entries, "right"
    )
    enough_at = float(
        entries[np.argmax(under_observation >= under_observation.max().clip(max=_ENOUGH))]
    )
    # A first entry just after 0 is to be expected, if the next ones come as slowly.
    if 2 * entries[0] <= enough_at <= np.quantile(used.time[used.wanted], 0.25) / _QUARTILE_DIVISOR:
        return None
    warn(
        f"Fewer than {_ENOUGH} subjects are under observation before time {enough_at:g}, so "
        "importance is for those who are event-free then. Choose that time yourself with start= "
        "or --start: a later one, with more at risk, gives steadier results."
    )
    return enough_at


def from_start(outcome: Survival, start: float | None) -> Survival:
    """Move earlier entries up to the start, and drop entry if everybody has entered by then."""
    origin = start or 0.0
    if outcome.entry is None or outcome.entry.max() <= origin:
        return replace(outcome, entry=None)
    # Those who left by the start have no weight, but still enter before they leave.
    return replace(outcome, entry=np.maximum(outcome.entry, origin * (outcome.time > origin)))


def refuse_entry_in(features: Features, outcome: Survival) -> None:
    """Refuse a feature that equals the time of entry."""
    if outcome.entry is None or len(np.unique(outcome.entry)) < _LEAST_ENTRY_TIMES:
        return
    for j in np.flatnonzero((features.values == outcome.entry[:, None]).all(0)):
        raise InputError(
            f"The feature {features.names[features.owner[j]]!r} is the time of entry. Nobody with "
            "a later value is observed earlier, so its effect cannot be told. Drop it from X."
        )


def refuse_empty_risk_set(outcome: Survival, weight: np.ndarray, end: float) -> None:
    """Refuse a landmark beyond a time at which everybody at risk had an event."""
    table = RiskTable.count(outcome, weight)
    if len(emptied := table.times[(table.any_hazard == 1) & (table.times <= end)]):
        raise InputError(
            f"Everybody at risk at time {emptied[-1]:g} had an event then, so the data say nothing "
            "about survival across it. Give a later start, or earlier times."
        )
