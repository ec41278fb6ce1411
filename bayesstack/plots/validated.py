"""Draw the calibration curve and the decision curve of a validation, for ``Validation.plot``."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesstack.errors import InputError
from bayesstack.metrics.validation import Validation
from bayesstack.plots.style import INK, panel, panels, plain


def validation(result: Validation, *, time_unit: str | None = None, ax: Any = None) -> Figure:
    """Draw the calibration curve beside the decision curve, each with pointwise limits.

    Args:
        result: The result of ``metrics.validate``.
        time_unit: The unit of time for the labels, such as ``"days"``.
        ax: A pair of axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> survival = cohort.true_survival(cohort.X, [0.5, 1])
        >>> figure = bs.plots.validation(bs.metrics.validate(cohort.y, survival, time=1))
        >>> [ax.get_ylabel() for ax in figure.axes]
        ['Observed risk', 'Net benefit']
    """
    if len(axes := np.ravel(panels(1, 2, (9, 4.2))[1] if ax is None else ax)) != 2:
        raise InputError("ax must be a pair of axes, one for each curve.")
    time_label = (
        f"time {result.time:g}" if time_unit is None else f"{result.time:g} {plain(time_unit)}"
    )
    figure, left = panel(axes[0], f"Predicted risk by {time_label}", "Observed risk")
    right = panel(axes[1], f"Threshold of risk by {time_label}", "Net benefit")[1]
    curve, decision = result.calibration, result.decision
    drawn = (left, curve, "predicted", "observed"), (right, decision, "threshold", "net_benefit")
    for side, table, x, y in drawn:
        limits = f"{100 * (1 - result.alpha):g}% limits"
        side.fill_between(table[x], table["ci_low"], table["ci_high"], color="0.85", label=limits)
        side.plot(table[x], table[y], "-" if len(table) > 1 else "o", color=INK, label="the model")
    top = min(1.05 * max(curve["predicted"].max(), curve["ci_high"].max()), 1)
    left.axline((0, 0), slope=1, color="0.3", linestyle="--", linewidth=1, label="perfect")
    left.set(xlim=(0, top), ylim=(0, top))
    right.plot(decision["threshold"], decision["treat_all"], "--", color="0.3", label="treat all")
    right.axhline(0, color="0.3", linestyle=":", label="treat none")
    greatest_benefit = max(decision[["ci_high", "treat_all"]].max(axis=None), 0.01)
    right.set_ylim(-0.2 * greatest_benefit, 1.05 * greatest_benefit)
    left.legend(frameon=False, loc="upper left")
    right.legend(frameon=False, loc="upper right")
    return figure
