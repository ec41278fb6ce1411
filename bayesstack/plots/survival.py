"""Draw predicted curves, alone or against the true ones.

Users call these plots on the tables that ``predict_survival_function`` gives. True curves come from
the simulated cohorts in ``datasets``.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack.errors import InputError
from bayesstack.plots.style import INK, legend, line, panel, plain

# Up to this many curves get a style and a legend entry each. ``style.line`` has six styles.
_MOST_NAMED = 6


def _check_frames(fitted: Any, true: Any) -> None:
    """Refuse anything but one subjects x times table, and true curves that do not match it."""
    if not isinstance(fitted, pd.DataFrame):
        raise InputError("Give a subjects x times DataFrame, as from predict_survival_function.")
    if fitted.columns.nlevels > 1:
        raise InputError("Give one cause's curves, as from predict_cumulative_incidence(cause=).")
    if true is not None and not (
        isinstance(true, pd.DataFrame)
        and true.index.equals(fitted.index)
        and true.columns.equals(fitted.columns)
    ):
        raise InputError(
            "The true curves must have the same subjects and times as the fitted ones."
        )


def curves(
    fitted: pd.DataFrame,
    true: pd.DataFrame | None = None,
    *,
    ylabel: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a step curve for each row of a subjects x times table, with any true curves in grey.

    Args:
        fitted: Predicted survival, or one cause's incidence. Up to six rows are named in a legend.
        true: The true curves, for the same subjects and times.
        ylabel: The label of the vertical axis. By default it names cumulative incidence if the
            curves rise, and otherwise survival.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> survival = cohort.true_survival(cohort.X, [0.5, 1])
        >>> bs.plots.curves(survival[:3]).axes[0].get_ylabel()
        'Survival probability'
    """
    _check_frames(fitted, true)
    fitted = fitted.sort_index(axis=1)
    if ylabel is None:
        rises = fitted.diff(axis=1).sum().sum() > 0
        ylabel = "Cumulative incidence" if rises else "Survival probability"
    figure, ax = panel(ax, "Time", plain(ylabel, 70))
    if true is not None:
        drawn = ax.plot(true.sort_index(axis=1).T, color="0.8", linewidth=3.5)
        drawn[0].set_label("truth")
    for number, (label, values) in enumerate(fitted.iterrows()):
        style: dict[str, Any] = {"color": INK, "alpha": 0.3, "linewidth": 0.8}
        if len(fitted) <= _MOST_NAMED:
            style = line(number) | {
                "label": plain(label if isinstance(label, str) else f"subject {label}")
            }
        ax.step(fitted.columns, values, where="post", **style)
    ax.set_ylim(-0.02, 1.02)
    legend(ax)
    return figure


def fitted_against_true(
    fitted: pd.DataFrame, true: pd.DataFrame, *, ax: Axes | None = None
) -> Figure:
    """Plot every fitted probability against the true one, and show their mean squared error.

    Args:
        fitted: Predicted probabilities, as subjects x times.
        true: The true probabilities, for the same subjects and times. Pairs with a NaN are left
            out.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> fitted = bs.KaplanMeier().fit(*cohort).predict_survival_function(cohort.X, [0.5, 1])
        >>> true = cohort.true_survival(cohort.X, [0.5, 1])
        >>> bs.plots.fitted_against_true(fitted, true).axes[0].get_xlabel()
        'True probability'
    """
    _check_frames(fitted, true)
    figure, ax = panel(ax, "True probability", "Fitted probability")
    x, y = true.to_numpy().ravel(), fitted.to_numpy().ravel()
    x, y = x[known := ~np.isnan(x + y)], y[known]
    if not known.any():
        raise InputError("Every fitted or true probability is NaN. Give times within follow-up.")
    ax.scatter(
        x, y, s=6, color=INK, alpha=min(0.8, 0.05 + 300 / x.size), linewidths=0, rasterized=True
    )
    ax.axline((0, 0), slope=1, color="black", linestyle="--", linewidth=1)
    ax.text(
        0.02,
        0.97,
        f"mean squared error {np.mean((x - y) ** 2):.2g}",
        transform=ax.transAxes,
        va="top",
    )
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.08))
    return figure
