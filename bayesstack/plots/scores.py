"""Draw calibration, tests and comparisons of scores, and the path of a penalised Cox model.

Users call these plots on predictions, on the results of ``metrics.concordance_null`` and
``compare_models``, or on a fitted Cox model.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack import metrics
from bayesstack.data.outcome import read_survival
from bayesstack.errors import InputError
from bayesstack.hints import Column, OutcomeLike, Table
from bayesstack.metrics.subjects import for_cause
from bayesstack.plots.style import INK, interval_rows, legend, line, panel, panels, plain

if TYPE_CHECKING:
    from bayesstack.survival.cox import CoxNetCV, CoxPath

# If the largest penalty is less than this multiple of the smallest, the axis has ticks at 2 and 5
# times each power of ten as well.
_NARROW_RATIO = 200
# The deviance axis is cut off at this multiple of the fall from the first penalty to the minimum.
_DEVIANCE_HEADROOM = 3


def calibration(
    y: OutcomeLike,
    survival: Table | Column,
    time: float,
    groups: int = 5,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """Draw Kaplan-Meier survival against the mean prediction, in quantile groups of the prediction.

    With competing causes, it draws one cause's Aalen-Johansen incidence. The limits are at 95%,
    unless ``alpha`` is given.

    Args:
        y: A censored outcome.
        survival: The predicted probabilities, as for ``metrics.brier_score``.
        time: The time at which they are compared.
        groups: The number of groups.
        ax: The axes to draw on. By default a new figure is made.
        **options: Further arguments of ``metrics.calibration``, such as ``alpha`` and ``cause``.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> survival = cohort.true_survival(cohort.X, [0.5, 1])
        >>> bs.plots.calibration(cohort.y, survival, time=1).axes[0].get_xlabel()
        'Predicted survival at time 1'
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
    """Draw a concordance against a histogram of the concordances of permuted scores.

    Args:
        result: The result of ``metrics.concordance_null``.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> test = bs.metrics.concordance_null(y, X["nodes"], permutations=19)
        >>> bs.plots.null_concordance(test).axes[0].get_xlabel()
        'Concordance'
    """
    figure, ax = panel(ax, "Concordance", "Random orderings")
    ax.hist(result.null, bins=30, color="0.7", label="random scores")
    ax.axvline(
        result.estimate, color=INK, linewidth=2, label=f"the model, p = {result.p_value:.2g}"
    )
    ax.margins(y=0.25)
    ax.legend(frameon=False, loc="upper left")
    return figure


def comparison(table: pd.DataFrame) -> Figure:
    """Draw the scores of several models, with a panel for each score and time.

    The 95% intervals are the estimate ± 1.96 standard errors. The best model in each panel has a
    filled marker.

    Args:
        table: The result of ``compare_models``.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> table = bs.compare_models({"Kaplan-Meier": bs.KaplanMeier()}, X, y, scores="harrell")
        >>> len(bs.plots.comparison(table).axes)
        1
    """
    parts = list(table.groupby(["score", "time"], sort=False))
    size = (2.2 + 3.1 * len(parts), 1.2 + 0.3 * len(parts[0][1]))
    figure, axes = panels(1, len(parts), size, sharey=True)
    for ax, ((name, time), rows) in zip(axes[0], parts, strict=True):
        estimate, half_width = rows["estimate"], 1.96 * rows["se"]
        interval_rows(
            ax,
            rows["model"],
            estimate,
            estimate - half_width,
            estimate + half_width,
            rows["difference"] == 0,
        )
        ax.set_xlabel(f"{str(name).replace('_', ' ')} (time {time:.4g})")
    axes[0, 0].set_ylabel("Model")
    if "cause" in table:
        figure.suptitle(f"Scores for {plain(table['cause'].iloc[0])}", fontsize="medium")
    return figure


def _penalty_axes(model: Any, needs: str, ax: Axes | None, ylabel: str) -> tuple[Figure, Axes]:
    """Make axes for a model's penalties, and refuse a model without the attribute ``needs``."""
    if not hasattr(model, needs):
        raise InputError(f"This {type(model).__name__} has no {needs}. Give a fitted CoxNetCV.")
    figure, ax = panel(ax, "Penalty", ylabel)
    penalties = model.path_.index
    if penalties.min() > 0:
        ax.set_xscale("log")
        narrow = penalties.max() < _NARROW_RATIO * penalties.min()
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if narrow else (1,)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    return figure, ax


def cox_path(model: "CoxPath", *, named: int = 6, ax: Axes | None = None) -> Figure:
    """Draw a Cox model's standardised coefficients against the penalty.

    Args:
        model: A fitted ``CoxNet`` or ``CoxNetCV``.
        named: How many columns to name in the legend, taking those with the largest standardised
            coefficients in the final fit. The others are drawn in grey.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.CoxNetCV(penalties=10, folds=3).fit(X, y)
        >>> bs.plots.cox_path(model).axes[0].get_ylabel()
        'Log hazard ratio per standard deviation'
    """
    figure, ax = _penalty_axes(model, "path_", ax, "Log hazard ratio per standard deviation")
    path = model.path_ * model.scale_
    size = (model.coef_ * model.scale_).abs().to_numpy()
    order = np.lexsort((-path.abs().sum().to_numpy(), -size))
    order = order[(path != 0).any().to_numpy()[order]]
    ax.plot(path.index, path.iloc[:, order[named:]].to_numpy(), color="0.8", linewidth=0.7)
    for number, j in enumerate(order[:named]):
        ax.plot(path.index, path.iloc[:, j], label=plain(path.columns[j]), **line(number))
    if hasattr(model, "penalty_"):
        ax.axvline(model.penalty_, color="black", linewidth=0.8, label="chosen penalty")
    legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def cox_cross_validation(model: "CoxNetCV", *, ax: Axes | None = None) -> Figure:
    """Draw the cross-validated deviance against the penalty, with one standard error on each side.

    Vertical lines mark the best penalty, and the one that the one-standard-error rule chooses.

    Args:
        model: A fitted ``CoxNetCV``.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.CoxNetCV(penalties=10, folds=3).fit(X, y)
        >>> bs.plots.cox_cross_validation(model).axes[0].get_xlabel()
        'Penalty'
    """
    figure, ax = _penalty_axes(
        model, "cv_results_", ax, "Predictor likelihood deviance per subject"
    )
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
    if (deviance + se).max() > (ceiling := least + _DEVIANCE_HEADROOM * (first - least)):
        ax.set_ylim(least - 0.1 * (first - least), ceiling)
    ax.legend(framealpha=1, edgecolor="none")
    return figure
