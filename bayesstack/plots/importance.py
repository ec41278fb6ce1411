"""Draw an importance result as a forest plot, or as curves in time.

``ImportanceResult.plot`` chooses between the two by the number of times, and the HTML report embeds
the figure that it chooses.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack.data.values import read_times, whole_number
from bayesstack.errors import InputError, choose, listing
from bayesstack.hints import Times
from bayesstack.plots.style import INK, interval_rows, panels, plain
from bayesstack.text import decimals, interval_text, measure_name, p_text

if TYPE_CHECKING:
    from bayesstack.importance.results.result import ImportanceResult

# ``importance_curves`` puts at most this many panels side by side.
_MOST_COLUMNS = 4
# This is the width of a character, in points, in the small font of the columns of numbers.
_POINTS_A_LETTER = 5.3


def _tables(
    result: "ImportanceResult", measure: str | None, top: int | None
) -> tuple[dict[str, pd.DataFrame], list[Any], str]:
    """Choose what to draw.

    Return each measure's rows, the groups to show in falling order of their mean estimate under the
    first measure, and a note for the caption if any groups are left out.
    """
    tables = {str(name): rows for name, rows in result.table.groupby("measure", sort=False)}
    if measure is not None:
        tables = {measure: choose("measure", measure, tables)}
    first = next(iter(tables.values()))
    labels = list(first["group"].unique())
    means = first["estimate"].groupby(pd.factorize(first["group"])[0]).mean().to_numpy()
    order = np.argsort(-means, kind="stable")[: None if top is None else whole_number(top, "top")]
    top_note = f"; top {len(order)} of {len(labels)}" * (len(order) < len(labels))
    return tables, [labels[k] for k in order], top_note


def _rows_of(table: pd.DataFrame, groups: list[Any]) -> pd.DataFrame:
    """Return the rows of these groups, in the order in which the groups are given."""
    return pd.concat(table[[label == group for label in table["group"]]] for group in groups)


def _axes_for(
    count: int, ax: Any, columns: int, size: tuple[float, float], **shared: Any
) -> tuple[Figure, list[Axes]]:
    """Return the user's axes, or make a figure with ``count`` panels of ``size`` inches each."""
    if ax is not None:
        if len(given := list(np.ravel(ax))) != count:
            raise InputError(
                f"This plot has {count} panels, and ax has {len(given)}. Give one for each, or "
                "choose with measure=, time= or top=."
            )
        return given[0].get_figure(root=True), given
    lines = -(-count // columns)
    figure, axes = panels(
        lines, columns, (1.3 + size[0] * columns, 0.7 + size[1] * lines), **shared
    )
    for spare in axes.flat[count:]:
        spare.set_visible(False)
    return figure, list(axes.flat[:count])


def _caption(figure: Figure, axes: list[Axes], lines: list[str], own_figure: bool) -> None:
    """Write a caption below a figure that we made, or else below the first of the user's axes."""
    style: dict[str, Any] = {"fontsize": "small", "color": "0.25"}
    if own_figure:
        figure.supxlabel("\n".join(lines), **style)
    else:
        place = (0, 0), (0, -4), ("axes fraction", axes[0].xaxis.label), "offset points"
        axes[0].annotate("\n".join(lines), *place, va="top", **style)


def _compared(result: "ImportanceResult") -> str:
    """Return the caption's line on which feature sets were compared, and in how many subjects."""
    settings, text = result.settings, result.settings["comparison"]
    return plain(text[0].upper() + text[1:] + f"; n = {settings['subjects']:,}", 100)


def _number_columns(ax: Axes, columns: dict[str, list[str]]) -> None:
    """Write columns of text to the right of a panel, level with the panel's rows."""
    style: dict[str, Any] = {"textcoords": "offset points", "ha": "right", "fontsize": "small"}
    right = 0.0
    for title, cells in columns.items():
        right += 10 + _POINTS_A_LETTER * max(map(len, [title, *cells]))
        ax.annotate(title, (1, 1), (right, 4), "axes fraction", color="0.25", **style)
        for row, text in enumerate(cells):
            ax.annotate(text, (1, row), (right, 0), ("axes fraction", "data"), va="center", **style)


def _forest_panel(ax: Axes, rows: pd.DataFrame, alpha: float, unit: str | None) -> None:
    """Draw the groups' estimates and intervals for one measure at one time."""
    has_test = rows["p_adjusted"].notna().any()
    digits = decimals(rows["se"])
    estimate, low, high = rows["estimate"], rows["ci_low"], rows["ci_high"]
    ax.axvline(0, color="0.45", linewidth=0.9, linestyle="--")
    filled = rows["p_adjusted"] < alpha if has_test else low > 0
    interval_rows(ax, rows["group"], estimate, low, high, filled)
    texts = [interval_text(*row, digits=digits) for row in zip(estimate, low, high, strict=True)]
    columns = {f"Estimate ({100 * (1 - alpha):g}% CI)": texts}
    _number_columns(
        ax, columns | ({"Adj. p": list(map(p_text, rows["p_adjusted"]))} if has_test else {})
    )
    ax.set_xlabel(f"Importance ({plain(measure_name(rows['measure'].iloc[0]))})")
    if not pd.isna(time := rows["time"].iloc[0]):
        ax.set_title(f"Time {time:g}" if unit is None else f"At {time:g} {plain(unit)}")


def forest(
    result: "ImportanceResult",
    measure: str | None = None,
    *,
    top: int | None = 30,
    time: Times | None = None,
    time_unit: str | None = None,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Figure:
    """Draw estimates and intervals beside their numbers, with a panel for each measure and time.

    A marker is filled where the adjusted p-value is below the result's ``alpha`` or, with no
    p-values, where the interval is above zero.

    Args:
        result: A result of ``vim``, ``shapley`` or ``permutation_importance``.
        measure: The one measure to show. By default all are shown.
        top: How many groups to show, taking those with the largest estimates. ``None`` shows all.
        time: The time or times to show. By default all are shown.
        time_unit: The unit of time for the labels, such as ``"days"``.
        ax: Axes to draw on, one for each panel. Leave room to their right for the numbers.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> models = {"nuisance": bs.KaplanMeier(), "oracle": bs.learners.Linear()}
        >>> result = bs.vim(X, y, times=[0.5, 1], groups=["x1", "x2"], **models)
        >>> [ax.get_title() for ax in bs.plots.forest(result).axes]
        ['Time 0.5', 'Time 1']
    """
    tables, groups, top_note = _tables(result, measure, top)
    known = np.unique(result.table["time"])
    times = known if time is None else read_times(time, "time")
    if time is not None and not np.isin(times, known).all():
        raise InputError(f"time is {time!r}; use some of {listing(known, 12)}.")
    parts = [
        _rows_of(table[table["time"].isin([t])], groups) for table in tables.values() for t in times
    ]
    size = 5.2, 1.0 + 0.26 * len(groups)
    figure, axes = _axes_for(len(parts), ax, 2 - len(times) % 2, size, sharey=True)
    settings, alpha = result.settings, result.settings["alpha"]
    for k, (panel, rows) in enumerate(zip(axes, parts, strict=True)):
        if ax is None and k % len(times):
            panel.sharex(axes[k - 1])
        _forest_panel(panel, rows, alpha, time_unit)
        if ax is not None or panel.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            panel.set_ylabel("Feature group")
    for panel in axes:
        panel.autoscale(axis="x")
    rule = "above zero"
    if result.table["p_adjusted"].notna().any():
        rule = f"the adjusted p is below {alpha:g}"
        rule += " (false discovery rate)" * (settings.get("correction") == "fdr")
    note = f"{100 * (1 - alpha):g}% {settings['inference']} intervals{top_note}; filled if {rule}"
    _caption(figure, axes, [_compared(result), note], ax is None)
    return figure


def importance_curves(
    result: "ImportanceResult",
    measure: str | None = None,
    *,
    top: int | None = 12,
    time_unit: str | None = None,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Figure:
    """Draw importance against time, with a panel for each group and measure.

    The dotted limits are pointwise. The shaded band, if the result has one, holds at all of the
    times at once.

    Args:
        result: An importance result with at least two times.
        measure: The one measure to show. By default all are shown.
        top: How many groups to show, taking those with the largest estimates. ``None`` shows all.
        time_unit: The unit of time for the labels, such as ``"days"``.
        ax: Axes to draw on, one for each panel.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> models = {"nuisance": bs.KaplanMeier(), "oracle": bs.learners.Linear()}
        >>> result = bs.vim(X, y, times=[0.5, 1], groups=["x1", "x2"], **models)
        >>> len(bs.plots.importance_curves(result).axes)
        2
    """
    if result.table["time"].nunique() < 2:
        raise InputError("This result has only one time. Give vim several, or draw a forest plot.")
    tables, groups, top_note = _tables(result, measure, top)
    count = len(tables) * len(groups)
    has_band = "band_low" in result.table
    figure, axes = _axes_for(count, ax, min(len(groups), _MOST_COLUMNS), (2.6, 2.2))
    unused_panels = iter(axes)
    for name, table in tables.items():
        first = None
        for group in groups:
            panel = next(unused_panels)
            rows = _rows_of(table, [group]).sort_values("time")
            if ax is None and first is not None:
                panel.sharey(first)
            first = first or panel
            panel.axhline(0, color="0.45", linewidth=0.9, linestyle="--")
            if has_band:
                panel.fill_between(rows["time"], rows["band_low"], rows["band_high"], color="0.85")
            panel.plot(rows["time"], rows[["ci_low", "ci_high"]], ":", color=INK, linewidth=1)
            panel.plot(rows["time"], rows["estimate"], color=INK, linewidth=1.8)
            panel.set_title(plain(group, 28), fontsize="medium")
            panel.set_xlabel("Time" + ("" if time_unit is None else f" ({plain(time_unit)})"))
            panel.set_ylabel(f"Importance ({plain(measure_name(name))})")
            panel.locator_params(nbins=4)
    note = f"{100 * (1 - result.settings['alpha']):g}% limits: dotted at each time"
    note += ", shaded at all times at once" * has_band + top_note
    _caption(figure, axes, [_compared(result), note], ax is None)
    return figure
