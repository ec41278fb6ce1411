"""Calibration, model comparisons, and the paths of a penalised Cox model."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack import metrics
from bayesstack.data.outcome import read_survival
from bayesstack.errors import InputError
from bayesstack.metrics.subjects import for_cause
from bayesstack.plots.style import INK, interval_rows, legend, line, panel, panels, plain


def calibration(
    y: Any, survival: Any, time: float, groups: int = 5, *, ax: Axes | None = None, **options: Any
) -> Figure:
    """Kaplan-Meier survival, with 95% limits, against the mean prediction in quantile groups.

    With competing causes it is one cause's incidence. ``options`` go to ``metrics.calibration``.
    """
    table = metrics.calibration(y, survival, time, groups, **options)
    predicted, observed, top = "survival", "survival (Kaplan-Meier)", 1.0
    if table.columns.name == "incidence":
        cause = for_cause(read_survival(y), options.get("cause")).causes[0]
        predicted, observed = f"incidence of {plain(cause)}", "incidence (Aalen-Johansen)"
        top = min(1.1 * table.drop(columns="subjects").max().max(), 1) or 1.0
    if options.get("start") is not None:
        predicted += f" from time {options['start']:g},"
    figure, ax = panel(ax, f"Predicted {predicted} at time {time:g}", f"Observed {observed}")
    ax.axline((0, 0), slope=1, color="0.45", linestyle="--", linewidth=1)
    ax.vlines(table["predicted"], table["ci_low"], table["ci_high"], color=INK)
    ax.plot(table["predicted"], table["observed"], "o-", color=INK)
    ax.set(xlim=(0, 1.02 * top), ylim=(0, 1.02 * top))
    return figure


def null_concordance(result: metrics.NullConcordance, *, ax: Axes | None = None) -> Figure:
    """A concordance beside those of random scores, from ``metrics.concordance_null``."""
    figure, ax = panel(ax, "Concordance", "Random orderings")
    ax.hist(result.null, bins=30, color="0.7", label="random scores")
    ax.axvline(
        result.estimate, color=INK, linewidth=2, label=f"the model, p = {result.p_value:.2g}"
    )
    ax.margins(y=0.25)
    ax.legend(frameon=False, loc="upper left")
    return figure


def comparison(table: pd.DataFrame) -> Figure:
    """The scores of ``compare_models`` with 95% intervals. The best in each panel is filled."""
    parts = list(table.groupby(["score", "time"], sort=False))
    size = (2.2 + 3.1 * len(parts), 1.2 + 0.3 * len(parts[0][1]))
    figure, axes = panels(1, len(parts), size, sharey=True)
    for ax, ((name, time), rows) in zip(axes[0], parts, strict=True):
        estimate, half = rows["estimate"], 1.96 * rows["se"]
        interval_rows(
            ax, rows["model"], estimate, estimate - half, estimate + half, rows["difference"] == 0
        )
        ax.set_xlabel(f"{str(name).replace('_', ' ')} (time {time:.4g})")
    axes[0, 0].set_ylabel("Model")
    if "cause" in table:
        figure.suptitle(f"Scores for {plain(table['cause'].iloc[0])}", fontsize="medium")
    return figure


def _penalty_axes(model: Any, needs: str, ax: Axes | None, ylabel: str) -> tuple[Figure, Axes]:
    if not hasattr(model, needs):
        raise InputError(f"This {type(model).__name__} has no {needs}. Give a fitted CoxNetCV.")
    figure, ax = panel(ax, "Penalty", ylabel)
    penalties = model.path_.index
    if penalties.min() > 0:
        ax.set_xscale("log")
        narrow = penalties.max() < 200 * penalties.min()
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if narrow else (1,)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    return figure, ax


def cox_path(model: Any, *, named: int = 6, ax: Axes | None = None) -> Figure:
    """Standardised coefficients along the path, naming those that are largest in the fit."""
    figure, ax = _penalty_axes(model, "path_", ax, "Log hazard ratio per standard deviation")
    path, size = model.path_ * model.scale_, (model.coef_ * model.scale_).abs().to_numpy()
    order = np.lexsort((-path.abs().sum().to_numpy(), -size))
    order = order[(path != 0).any().to_numpy()[order]]
    ax.plot(path.index, path.iloc[:, order[named:]].to_numpy(), color="0.8", linewidth=0.7)
    for number, j in enumerate(order[:named]):
        ax.plot(path.index, path.iloc[:, j], label=plain(path.columns[j]), **line(number))
    if hasattr(model, "penalty_"):
        ax.axvline(model.penalty_, color="black", linewidth=0.8, label="chosen penalty")
    legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def cox_cross_validation(model: Any, *, ax: Axes | None = None) -> Figure:
    """The cross-validated deviance of a ``CoxNetCV``, with one standard error on each side."""
    figure, ax = _penalty_axes(model, "cv_results_", ax, "Partial likelihood deviance per subject")
    results = model.cv_results_
    deviance, se = results["deviance"], results["se"]
    ax.fill_between(results.index, deviance - se, deviance + se, color=INK, alpha=0.15, linewidth=0)
    ax.plot(results.index, deviance, color=INK)
    marked = {"best": (model.penalty_best_, "--"), "one standard error": (model.penalty_1se_, ":")}
    for name, (penalty, dashes) in marked.items():
        label = f"{name}: {results['nonzero'][penalty]} features"
        ax.axvline(penalty, color="black", linestyle=dashes, linewidth=1.2, label=label)
    # With many features the smallest penalties overfit wildly, which would flatten the minimum.
    least, first = (deviance - se).min(), (deviance + se).iloc[0]
    if (deviance + se).max() > (ceiling := least + 3 * (first - least)):
        ax.set_ylim(least - 0.1 * (first - least), ceiling)
    ax.legend(framealpha=1, edgecolor="none")
    return figure
