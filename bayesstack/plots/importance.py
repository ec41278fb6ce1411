"""The forest plot of an importance result."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack.data.values import whole_number
from bayesstack.errors import choose
from bayesstack.plots.style import interval_rows, panels, plain
from bayesstack.text import p_text

if TYPE_CHECKING:
    from bayesstack.importance.result import ImportanceResult

_NAMES = {
    "auc": "AUC",
    "brier": "Brier score",
    "r_squared": "R²",
    "survival_time_mse": "restricted-time MSE",
    "c_index": "C-index",
    "mse": "MSE",
    "anova": "ANOVA R²",
}
_MOST_COLUMNS = 4


def _p_column(ax: Axes, p_values: pd.Series) -> None:
    """Adjusted p-values in a column to the right of a panel."""
    style: dict[str, Any] = {"textcoords": "offset points", "ha": "right", "fontsize": "small"}
    ax.annotate("Adj. p", (1, 1), (38, 4), "axes fraction", color="0.25", **style)
    for row, p in enumerate(p_values):
        ax.annotate(p_text(p), (1, row), (38, 0), ("axes fraction", "data"), va="center", **style)


def forest(
    result: "ImportanceResult", measure: str | None = None, *, top: int | None = 30
) -> Figure:
    """Estimates and intervals, with a panel for each measure and time.

    A marker is filled where the adjusted p-value is below ``alpha`` or, with no p-values, where the
    interval is above zero.

    Args:
        result: From ``vim`` or ``permutation_importance``.
        measure: Show only this measure.
        top: Show this many groups, those with the largest estimates; ``None`` shows all.
    """
    by_measure = dict(list(result.table.groupby("measure", sort=False)))
    if measure is not None:
        by_measure = {measure: choose("measure", measure, by_measure)}
    first = next(iter(by_measure.values()))
    labels = first["group"].unique()
    means = first["estimate"].to_numpy().reshape(-1, len(labels)).mean(0)
    order = np.argsort(-means, kind="stable")[: None if top is None else whole_number(top, "top")]
    times = len(first) // len(labels)
    columns = min(times, _MOST_COLUMNS)
    lines = -(-times // columns)
    alpha, has_test = result.settings["alpha"], result.table["p_adjusted"].notna().any()
    size = (
        2.2 + (3.1 + 0.7 * has_test) * columns,
        0.6 + (1.0 + 0.28 * len(order)) * lines * len(by_measure),
    )
    figure, axes = panels(lines * len(by_measure), columns, size, sharey=True)
    for block, (name, table) in zip(
        axes.reshape(len(by_measure), -1), by_measure.items(), strict=True
    ):
        for k, ax in enumerate(block[:times]):
            rows = table.iloc[k * len(labels) + order]
            ax.axvline(0, color="0.45", linewidth=0.9, linestyle="--")
            filled = rows["p_adjusted"] < alpha if has_test else rows["ci_low"] > 0
            interval_rows(
                ax, rows["group"], rows["estimate"], rows["ci_low"], rows["ci_high"], filled
            )
            if has_test:
                _p_column(ax, rows["p_adjusted"])
            ax.set_xlabel(f"Importance ({plain(_NAMES.get(name, name))})")
            if not pd.isna(time := rows["time"].iloc[0]):
                ax.set_title(f"Time {time:g}")
            ax.tick_params(left=k % columns == 0)
            if k:
                ax.sharex(block[0])
        block[0].autoscale(axis="x")
        for ax in block[times:]:
            ax.set_visible(False)
    for ax in axes[:, 0]:
        ax.set_ylabel("Feature group")
    note = f"Size: {100 * (1 - alpha):g}% {result.settings['inference']} intervals"
    note += f"; top {len(order)} of {len(labels)}" * (len(order) < len(labels))
    rule = f"\nEffect: filled if the adjusted p is below {alpha:g}"
    if result.settings.get("correction") == "fdr":
        rule += " (false discovery rate)"
    note += rule if has_test else "; filled if above zero"
    figure.supxlabel(note, fontsize="small", color="0.25")
    return figure
