"""Draw Kaplan-Meier's and Aalen-Johansen's curves by group, with bands and numbers at risk.

Users call these plots on an outcome, with no fitted model. The curves come from
``metrics.life_table``, and the log-rank test from ``metrics.groups``.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack.data.values import index_of, read_labels
from bayesstack.errors import InputError, warn
from bayesstack.hints import Column, OutcomeLike
from bayesstack.metrics.groups import logrank_of
from bayesstack.metrics.life_table import marginal_curve
from bayesstack.metrics.subjects import Subjects, for_cause
from bayesstack.plots.style import line, panel, panels, plain

# More groups are refused. Each takes a curve, a band and a row of numbers at risk.
_MOST_GROUPS = 12


class _Groups(NamedTuple):
    """The subjects who are drawn, each one's group, and the time from which each is at risk."""

    subjects: Subjects
    codes: np.ndarray
    labels: pd.Index
    origin: np.ndarray

    @classmethod
    def read(cls, y: Any, groups: Any, start: float | None, weight: Any, cluster: Any) -> "_Groups":
        """Check the user's arguments, and drop the rows and groups that have no weight."""
        subjects = Subjects.read(y, weight, None, cluster, needs_events=False).after(start)
        subjects.require_enough()
        codes, labels = np.zeros(len(subjects), int), pd.Index(["all"])
        if groups is not None:
            codes, labels = read_labels(groups, "groups", len(subjects), index_of(y), "y")
        if len(labels) > _MOST_GROUPS:
            raise InputError(
                f"groups has {len(labels)} values, and at most {_MOST_GROUPS} can be drawn. See "
                "risk_groups."
            )
        used = subjects.weight > 0
        subjects, (present, codes) = subjects[used], np.unique(codes[used], return_inverse=True)
        entry = np.zeros(len(codes)) if subjects.outcome.entry is None else subjects.outcome.entry
        return cls(subjects, codes, labels[present], entry.clip(start or 0))

    def of_cause(self, cause: Any) -> "_Groups":
        """Return the groups with this cause as the event or, for ``None``, with any cause."""
        outcome = self.subjects.outcome
        outcome = outcome.any_cause() if cause is None else for_cause(outcome, cause)
        return self._replace(subjects=replace(self.subjects, outcome=outcome, cause=cause))


def _draw_curves(ax: Axes, groups: _Groups, kind: str, alpha: float) -> None:
    """Draw each group's curve and pointwise band, with the log-rank p-value as the title."""
    for number, label in enumerate(groups.labels):
        member = groups.codes == number
        curve = marginal_curve(groups.subjects[member], alpha, kind)
        if len(emptied := curve.index[:-1][curve["free"].iloc[:-1] == 0]):
            warn(
                f"Everyone at risk in the group {label!r} at time {emptied[0]:g} had an event "
                "then, so its curve is unknown from there on. Give a later start."
            )
            curve.loc[emptied[0] :] = np.nan
        times = np.append(groups.origin[member].min(), curve.index)
        estimate, low, high = (
            np.append(float(kind == "survival"), curve[name])
            for name in ("estimate", "ci_low", "ci_high")
        )
        ax.step(times, estimate, where="post", label=plain(label), **line(number))
        colour = line(number)["color"]
        ax.fill_between(times, low, high, step="post", color=colour, alpha=0.13, linewidth=0)
    first, last = groups.origin.min(), groups.subjects.outcome.time.max()
    margin = 0.04 * (last - first or 1.0)
    ax.set_xlim(first - margin, last + margin)
    if len(groups.labels) > 1 and groups.subjects.outcome.wanted.any():
        with suppress(InputError):  # groups that were never at risk together have no test
            test = logrank_of(groups.subjects, groups.codes, groups.labels)
            ax.set_title(f"{plain(test.method, 70)} p = {test.p_value:.2g}", fontsize="medium")


def _draw_counts(counts: Axes, ax: Axes, groups: _Groups) -> None:
    """Write each group's number at risk on ``counts``, below each tick of ``ax``."""
    time, origin, rows = groups.subjects.outcome.time, groups.origin, len(groups.labels)
    for tick in (t for t in ax.get_xticks() if origin.min() <= t <= time.max()):
        at_risk = (time >= tick) & ((origin < tick) | (origin == origin.min()))
        for row, count in enumerate(np.bincount(groups.codes[at_risk], minlength=rows)):
            counts.text(tick, row, f"{count:,}", ha="center", va="center")
    counts.set(xlim=ax.get_xlim(), ylim=(rows - 0.5, -0.5), xticks=[])
    counts.set_yticks(range(rows), [plain(label, 20) for label in groups.labels])
    counts.set_title("Number at risk", loc="left", fontsize="medium")
    counts.tick_params(length=0, pad=8)
    counts.spines[:].set_visible(False)


def _figure(parts: dict[str, _Groups], kind: str, alpha: float) -> Figure:
    """Draw a panel for each part, above its numbers at risk. A part's key labels its y axis."""
    labels = next(iter(parts.values())).labels
    heights = [3.8, 0.25 + 0.22 * len(labels)]
    size = (1.6 + 5.2 * len(parts), 0.8 + sum(heights))
    figure, axes = panels(2, len(parts), size, height_ratios=heights)
    for (ax, counts), (ylabel, groups) in zip(axes.T, parts.items(), strict=True):
        panel(ax, "Time", ylabel)
        _draw_curves(ax, groups, kind, alpha)
        ax.set_ylim(0, 1.02 if kind == "survival" else min(ax.get_ylim()[1], 1.02))
        _draw_counts(counts, ax, groups)
    axes[0, 0].legend(
        axes[0, 0].lines,
        [plain(label) for label in labels],
        frameon=False,
        title=f"{100 * (1 - alpha):g}% bands",
        loc="upper right" if kind == "survival" else "upper left",
    )
    return figure


def kaplan_meier(
    y: OutcomeLike,
    groups: Column | None = None,
    *,
    alpha: float = 0.05,
    start: float | None = None,
    sample_weight: Column | None = None,
    cluster: Column | None = None,
) -> Figure:
    """Draw Kaplan-Meier curves with pointwise bands, numbers at risk and the log-rank p-value.

    With competing causes, the curves and the test are for an event of any cause.

    Args:
        y: A censored outcome. With late entry, each curve starts at its group's first entry.
        groups: A group label for each row. By default all rows make one group.
        alpha: One minus the confidence level.
        start: If given, the curves are for those who are event-free at this time.
        sample_weight: A sampling weight for each row. The numbers at risk still count rows.
        cluster: A label for each row, shared by rows that are not independent.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> bs.plots.kaplan_meier(y, X["hormon"]).axes[0].get_title()
        'log-rank p = 0.0034'
    """
    drawn = _Groups.read(y, groups, start, sample_weight, cluster)
    ylabel = "Survival probability"
    if drawn.subjects.outcome.cause is not None:
        ylabel = "Probability of no event of any cause"
    return _figure({ylabel: drawn.of_cause(None)}, "survival", alpha)


def cumulative_incidence(
    y: OutcomeLike,
    groups: Column | None = None,
    *,
    cause: Hashable | None = None,
    alpha: float = 0.05,
    start: float | None = None,
    sample_weight: Column | None = None,
    cluster: Column | None = None,
) -> Figure:
    """Draw Aalen-Johansen curves of cumulative incidence, with a panel for each cause.

    Each panel has pointwise bands and numbers at risk. Its log-rank p-value compares the groups'
    cause-specific hazards, and not their incidences.

    Args:
        y: A censored outcome. With late entry, each curve starts at its group's first entry.
        groups: A group label for each row. By default all rows make one group.
        cause: The one cause to draw, as its status value. By default all are drawn.
        alpha: One minus the confidence level.
        start: If given, the curves are for those who are event-free at this time.
        sample_weight: A sampling weight for each row. The numbers at risk still count rows.
        cluster: A label for each row, shared by rows that are not independent.

    Returns:
        The figure.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_mgus2()
        >>> bs.plots.cumulative_incidence(y, X["sex"]).axes[0].get_ylabel()
        'Cumulative incidence of progression'
    """
    drawn = _Groups.read(y, groups, start, sample_weight, cluster)
    causes = for_cause(drawn.subjects.outcome, cause).causes[: None if cause is None else 1]
    parts = {f"Cumulative incidence of {plain(code)}": drawn.of_cause(code) for code in causes}
    if drawn.subjects.cause is None:
        parts = {"Cumulative incidence": drawn}
    return _figure(parts, "incidence", alpha)
