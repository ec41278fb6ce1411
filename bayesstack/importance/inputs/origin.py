"""The time from which an analysis follows its subjects: 0, or the user's ``start``."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Features, Survival
from bayesstack.data.values import number_in
from bayesstack.errors import InputError, warn

_ENOUGH = 10  # subjects under observation


def read_start(start: Any, outcome: Survival, weight: np.ndarray) -> float | None:
    """The user's start; or by default none, unless hardly anybody is observed from near time 0."""
    used = outcome[weight > 0]
    if start is not None:
        last = used.time[used.wanted].max(initial=0)
        return number_in(start, "start", 0, float(last), "[)")
    if used.entry is None or not used.wanted.any():
        return None
    entries = np.sort(used.entry)
    present = np.arange(1, len(used) + 1) - np.searchsorted(np.sort(used.time), entries, "right")
    filled = float(entries[np.argmax(present >= present.max().clip(max=_ENOUGH))])
    # A first entry just after 0 is to be expected, if the next ones come as slowly.
    if 2 * entries[0] <= filled <= np.quantile(used.time[used.wanted], 0.25) / 4:
        return None
    warn(
        f"Fewer than {_ENOUGH} subjects are under observation before time {filled:g}, so "
        "importance is for those who are event-free then. Choose that time yourself with start= "
        "or --start: a later one, with more at risk, gives steadier results."
    )
    return filled


def from_start(outcome: Survival, start: float | None) -> Survival:
    """With entry no earlier than the start, and with none if everybody has entered by then."""
    origin = start or 0.0
    if outcome.entry is None or outcome.entry.max() <= origin:
        return replace(outcome, entry=None)
    # Those who left by the start have no weight, but still enter before they leave.
    return replace(outcome, entry=np.maximum(outcome.entry, origin * (outcome.time > origin)))


def refuse_entry_in(features: Features, outcome: Survival) -> None:
    """Refuse a feature that fixes the time of entry."""
    if outcome.entry is None or len(np.unique(outcome.entry)) < 5:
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
