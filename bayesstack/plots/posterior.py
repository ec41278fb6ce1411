"""Draw credible bands, and the posterior predictive check.

Users call these plots after they have fitted a stacking model with a ``Bayesian`` learner. The
draws come from the model's ``sample_`` methods, which are in ``survival.posterior``.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Survival
from bayesstack.data.counts import read_count
from bayesstack.data.outcome import read_survival
from bayesstack.data.values import align, index_of, number_in
from bayesstack.errors import InputError
from bayesstack.hints import OutcomeLike, Seed
from bayesstack.plots.style import legend, line, panel, plain

# ``credible_bands`` refuses more curves than this, and its error message repeats the number.
_MOST_CURVES = 8


def credible_bands(draws: Any, level: float = 0.9, *, ax: Axes | None = None) -> Figure:
    """Draw posterior mean curves, with pointwise equal-tailed credible bands.

    Args:
        draws: A ``DataArray`` from any of a model's ``sample_`` methods that give curves. It has
            the dimensions chain, draw and time, and may have one more with up to 8 curves.
        level: The posterior probability within each band.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.LocalStacking(bs.learners.Bayesian(draws=20)).fit(X, y)
        >>> bs.plots.credible_bands(model.sample_survival(X[:2])).axes[0].get_ylabel()
        'Survival probability'
    """
    if not {"chain", "draw", "time"} <= set(getattr(draws, "dims", ())):
        raise InputError("Give draws over chain, draw and time, as from sample_survival.")
    tail = (1 - number_in(level, "level", 0, 1, "()")) / 2
    ylabel = {
        "difference": "Difference in survival",
        "incidence": "Cumulative incidence",
        "censoring": "Probability of staying uncensored",
    }
    figure, ax = panel(ax, "Time", ylabel.get(draws.name, "Survival probability"))
    draws = draws.sortby("time")
    curve_dims = [dim for dim in draws.dims if dim not in ("chain", "draw", "time")]
    count = draws.sizes[curve_dims[0]] if curve_dims else 1
    if count > _MOST_CURVES:
        raise InputError(f"There are {count} curves, and at most 8 can be drawn. Select some.")
    for number in range(count):
        curve_draws = draws.isel({curve_dims[0]: number}) if curve_dims else draws
        label = curve_draws[curve_dims[0]].item() if curve_dims else "posterior mean"
        if curve_dims and ("long_name" in draws[curve_dims[0]].attrs or not isinstance(label, str)):
            label = f"{draws[curve_dims[0]].attrs.get('long_name', curve_dims[0])} {label}"
        low, high = curve_draws.quantile([tail, 1 - tail], ("chain", "draw"), skipna=False)
        ax.fill_between(
            curve_draws["time"],
            low,
            high,
            step="post",
            color=line(number)["color"],
            alpha=0.18,
            linewidth=0,
        )
        ax.step(
            curve_draws["time"],
            curve_draws.mean(("chain", "draw")),
            where="post",
            label=plain(label),
            **line(number),
        )
    if draws.name == "difference":
        ax.axhline(0, color="0.45", linewidth=0.9, linestyle=":")
    else:
        ax.set_ylim(-0.02, 1.02)
    legend(ax, title=f"{100 * level:g}% credible bands")
    return figure


def predictive_check(
    model: Any,
    X: Any,
    y: OutcomeLike,
    *,
    replicates: int = 60,
    random_state: Seed = 0,
    ax: Axes | None = None,
) -> Figure:
    """Draw the observed Kaplan-Meier curve among those of cohorts simulated from the posterior.

    Each cohort has the subjects of X, with event and censoring times from one draw. With late
    entry, times are drawn given that they come after each subject's entry.

    Args:
        model: A stacking model that was fitted with a ``Bayesian`` learner.
        X: The subjects' features. Give a subgroup's rows to check the model there.
        y: Their censored outcome. An event of any cause counts.
        replicates: The number of simulated cohorts.
        random_state: The seed of the simulated times.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.LocalStacking(bs.learners.Bayesian(draws=20)).fit(X, y)
        >>> len(bs.plots.predictive_check(model, X, y, replicates=3).axes[0].lines)
        4
    """
    outcome = read_survival(align(y, len(X), index_of(X), "y")).any_cause()
    start = 0.0 if outcome.entry is None else float(outcome.entry.min())
    figure, ax = panel(ax, "Time", "Survival probability")
    event, censored = (
        model.sample_times(X, curve=curve, after=outcome.entry, random_state=random_state)
        .to_numpy()
        .reshape(-1, len(X))
        for curve in ("event", "censoring")
    )

    def draw(outcome: Survival, **style: Any) -> None:
        table = RiskTable.count(outcome, np.ones(len(outcome)))
        ax.step(np.append(start, table.times), np.append(1, table.curves[0]), where="post", **style)

    for k in np.linspace(0, len(event) - 1, read_count(replicates, "replicates")).astype(int):
        end = np.minimum(censored[k], model.times_[-1])
        simulated = Survival(np.minimum(event[k], end), event[k] <= end, outcome.entry)
        if outcome.entry is not None:
            simulated = simulated[simulated.time > outcome.entry]
        draw(
            simulated,
            color="0.7",
            linewidth=0.6,
            label=None if k else "simulated from the posterior",
        )
    draw(outcome, color="black", linewidth=2, label="observed")
    ax.set_ylim(0, 1.02)
    ax.legend(frameon=False)
    return figure
