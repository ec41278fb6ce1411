"""A validation's calibration curve and decision curve."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesstack.errors import InputError
from bayesstack.metrics.validation import Validation
from bayesstack.plots.style import INK, panel, panels, plain


def validation(result: Validation, *, time_unit: str | None = None, ax: Any = None) -> Figure:
    """Both curves of ``metrics.validate``, with pointwise limits. ``ax`` is a pair of axes."""
    if len(axes := np.ravel(panels(1, 2, (9, 4.2))[1] if ax is None else ax)) != 2:
        raise InputError("ax must be a pair of axes, one for each curve.")
    by = f"time {result.time:g}" if time_unit is None else f"{result.time:g} {plain(time_unit)}"
    figure, left = panel(axes[0], f"Predicted risk by {by}", "Observed risk")
    right = panel(axes[1], f"Threshold of risk by {by}", "Net benefit")[1]
    curve, decision = result.calibration, result.decision
    drawn = (left, curve, "predicted", "observed"), (right, decision, "threshold", "net_benefit")
    for own, table, x, y in drawn:
        limits = f"{100 * (1 - result.alpha):g}% limits"
        own.fill_between(table[x], table["ci_low"], table["ci_high"], color="0.85", label=limits)
        own.plot(table[x], table[y], "-" if len(table) > 1 else "o", color=INK, label="the model")
    top = min(1.05 * max(curve["predicted"].max(), curve["ci_high"].max()), 1)
    left.axline((0, 0), slope=1, color="0.3", linestyle="--", linewidth=1, label="perfect")
    left.set(xlim=(0, top), ylim=(0, top))
    right.plot(decision["threshold"], decision["treat_all"], "--", color="0.3", label="treat all")
    right.axhline(0, color="0.3", linestyle=":", label="treat none")
    most = max(decision[["ci_high", "treat_all"]].max(axis=None), 0.01)
    right.set_ylim(-0.2 * most, 1.05 * most)
    left.legend(frameon=False, loc="upper left")
    right.legend(frameon=False, loc="upper right")
    return figure
