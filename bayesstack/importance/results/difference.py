"""The difference between two groups' importances, for ``ImportanceResult.compare``.

It is computed from the table and the influence values that a result keeps, with no refitting.
"""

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
    """Return the first group's importance less the second's, for each measure and time.

    ``table`` must be in its original order. ``ImportanceResult.compare`` describes the columns.
    """
    positions = {label: k for k, label in enumerate(table["group"].unique())}
    first, second = (choose("The group", label, positions) for label in groups)
    if first == second:
        raise InputError(f"Both groups are {groups[0]!r}. Give two different ones.")
    mode = settings["inference"]
    measures = range(len(cells.values))
    rows = {k: table[k :: len(positions)].reset_index(drop=True) for k in (first, second)}
    variance = np.concatenate(
        [cells.variance(m, {first: 1, second: -1}, mode != "paired") for m in measures]
    )
    se_has_guard = mode == "guarded" and not settings.get("root_limits")
    # A group's se can hold more than its influence values show: the noise of sampled Shapley
    # orders, the spread of repeats, and a second-order term. That part is added as independent
    # noise.
    for group, group_rows in rows.items():
        from_influence = np.concatenate(
            [cells.variance(m, {group: 1}, se_has_guard) for m in measures]
        )
        variance += (group_rows["se"].to_numpy() ** 2 - from_influence).clip(0)
    gaps = np.array([rows[first][name] - rows[second][name] for name in ("estimate", "achieved")])
    low, high = gaps.min(0), gaps.max(0)
    se = np.sqrt(variance)
    half_width = special.ndtri(1 - settings["alpha"] / 2) * se
    distance_from_zero = np.maximum(low, -high).clip(0)
    p_value = np.nan if mode == "paired" else 2 * special.ndtr(-ratio(distance_from_zero, se))
    compared = rows[first][["group", "measure", "time"]].assign(
        estimate=gaps[0], se=se, ci_low=low - half_width, ci_high=high + half_width, p_value=p_value
    )
    compared.insert(1, "versus", rows[second]["group"])
    compared.attrs["df"] = complete_freedom(settings)  # bs.pool reads this.
    return compared
