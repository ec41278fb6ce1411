"""Survival curves: predicted, against the truth, and Kaplan-Meier's by group."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack.core.stacking.risk_table import RiskTable
from bayesstack.data.outcome import read_survival
from bayesstack.data.values import index_of, read_labels
from bayesstack.errors import InputError
from bayesstack.metrics.groups import logrank
from bayesstack.metrics.life_table import life_table
from bayesstack.plots.style import INK, from_zero, line, panel, panels, plain

_MOST_NAMED = 6


def _check_frames(fitted: Any, true: Any) -> None:
    if not isinstance(fitted, pd.DataFrame):
        raise InputError("Give a subjects x times DataFrame, as from predict_survival_function.")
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
    ylabel: str = "Survival probability",
    ax: Axes | None = None,
) -> Figure:
    """A step curve for each row of a subjects x times table, with any true curves in grey."""
    _check_frames(fitted, true)
    figure, ax = panel(ax, "Time", ylabel)
    fitted = fitted.sort_index(axis=1)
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
    if true is not None or len(fitted) <= _MOST_NAMED:
        ax.legend(frameon=False)
    return figure


def fitted_against_true(
    fitted: pd.DataFrame, true: pd.DataFrame, *, ax: Axes | None = None
) -> Figure:
    """Every fitted probability against the true one, with their mean squared distance."""
    _check_frames(fitted, true)
    figure, ax = panel(ax, "True probability", "Fitted probability")
    x, y = true.to_numpy().ravel(), fitted.to_numpy().ravel()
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


def kaplan_meier(y: Any, groups: Any = None, *, alpha: float = 0.05) -> Figure:
    """Kaplan-Meier curves with confidence bands, numbers at risk and the log-rank p-value."""
    outcome = read_survival(y)
    codes, labels = np.zeros(len(outcome), int), pd.Index(["all"])
    if groups is not None:
        codes, labels = read_labels(groups, "groups", len(outcome), index_of(y), "y")
    if len(labels) > 12:
        raise InputError(
            f"groups has {len(labels)} values, and at most 12 can be drawn. See risk_groups."
        )
    heights = [3.8, 0.25 + 0.22 * len(labels)]
    figure, axes = panels(2, 1, (6.8, 0.8 + sum(heights)), height_ratios=heights)
    ax, counts = axes[:, 0]
    panel(ax, "Time", "Survival probability")
    for number, label in enumerate(labels):
        life = life_table(RiskTable.of(outcome, 1.0 * (codes == number)), alpha)
        times, survival, low, high = from_zero(
            life.index, life["survival"], life["ci_low"], life["ci_high"]
        )
        ax.step(times, survival, where="post", label=plain(label), **line(number))
        ax.fill_between(
            times, low, high, step="post", color=line(number)["color"], alpha=0.13, linewidth=0
        )
    end = float(outcome.time.max()) or 1.0
    ax.set(xlim=(-0.04 * end, 1.04 * end), ylim=(0, 1.02))
    ax.legend(
        ax.lines,
        [plain(label) for label in labels],
        frameon=False,
        title=f"{100 * (1 - alpha):g}% bands",
        loc="upper right",
    )
    if len(labels) > 1:
        ax.set_title(f"log-rank p = {logrank(y, groups).p_value:.2g}", fontsize="medium")
    for tick in (t for t in ax.get_xticks() if 0 <= t <= end):
        entered = True if outcome.entry is None else (outcome.entry < tick) | (outcome.entry == 0)
        present = np.bincount(codes[(outcome.time >= tick) & entered], minlength=len(labels))
        for row, count in enumerate(present):
            counts.text(tick, row, f"{count:,}", ha="center", va="center")
    counts.set(xlim=ax.get_xlim(), ylim=(len(labels) - 0.5, -0.5), xticks=[])
    counts.set_yticks(range(len(labels)), [plain(label, 20) for label in labels])
    counts.set_title("Number at risk", loc="left", fontsize="medium")
    counts.tick_params(length=0, pad=8)
    counts.spines[:].set_visible(False)
    return figure
