"""One group's importance less another's."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.core.numbers import ratio
from bayesstack.errors import InputError, choose
from bayesstack.importance.results.influence import Influence
from bayesstack.importance.results.rubin import complete_freedom


def difference(
    table: pd.DataFrame, cells: Influence, settings: dict[str, Any], groups: list[Hashable]
) -> pd.DataFrame:
    """See ``ImportanceResult.compare``."""
    known = {label: k for k, label in enumerate(table["group"].unique())}
    first, second = (choose("The group", label, known) for label in groups)
    if first == second:
        raise InputError(f"Both groups are {groups[0]!r}. Give two different ones.")
    mode, measures = settings["inference"], range(len(cells.values))
    rows = {k: table[k :: len(known)].reset_index(drop=True) for k in (first, second)}
    variance = np.concatenate(
        [cells.variance(m, {first: 1, second: -1}, mode != "paired") for m in measures]
    )
    se_has_guard = mode == "guarded" and not settings.get("root_limits")
    for group, own in rows.items():  # the noise of sampled orders, of repeats and of second order
        known_part = np.concatenate([cells.variance(m, {group: 1}, se_has_guard) for m in measures])
        variance += (own["se"].to_numpy() ** 2 - known_part).clip(0)
    gaps = np.array([rows[first][name] - rows[second][name] for name in ("estimate", "achieved")])
    low, high, se = gaps.min(0), gaps.max(0), np.sqrt(variance)
    half, nearest = special.ndtri(1 - settings["alpha"] / 2) * se, np.maximum(low, -high).clip(0)
    p_value = np.nan if mode == "paired" else 2 * special.ndtr(-ratio(nearest, se))
    found = rows[first][["group", "measure", "time"]].assign(
        estimate=gaps[0], se=se, ci_low=low - half, ci_high=high + half, p_value=p_value
    )
    found.insert(1, "versus", rows[second]["group"])
    found.attrs["df"] = complete_freedom(settings)  # for bs.pool
    return found
