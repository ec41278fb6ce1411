"""The colours, line styles, labels and axes that the other modules of ``plots`` share."""

import io
import re
from typing import Any

import matplotlib
import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesstack.text import printable

# This dark blue is the main colour of the figures.
INK = "#1b4f72"
# Several lines on one panel take these colours and dashes in turn.
_COLOURS = (INK, "#d55e00", "#009e73", "#7b3294", "#333333", "#b8860b")
_DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))


class _ShownOnce(Figure):
    """A figure that a notebook shows once, not as a cell's value and again as an open figure."""

    def _ipython_display_(self) -> None:
        from IPython.display import display

        picture = io.BytesIO()
        self.savefig(picture, format="png")
        display({"image/png": picture.getvalue(), "text/plain": repr(self)}, raw=True)
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)


def line(number: int) -> dict[str, Any]:
    """Return the style of one of several lines. Its dashes tell it apart without colour."""
    return {"color": _COLOURS[number % len(_COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


def plain(label: Any, longest: int = 40) -> str:
    """Shorten a user's text to a label, and stop Matplotlib from reading it as mathematics."""
    text = printable(label)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def legend(ax: Axes, **options: Any) -> None:
    """Add a legend of any labelled lines. Matplotlib's own hides a label that starts with ``_``."""
    named = [
        artist for artist in ax.lines if not re.fullmatch(r"_child\d+", str(artist.get_label()))
    ]
    if named:
        ax.legend(named, [str(artist.get_label()) for artist in named], frameon=False, **options)


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, Any]:
    """Make a figure of ``size`` inches, and return it with its rows x columns array of axes."""
    figure, axes = pyplot.subplots(
        rows,
        columns,
        figsize=size,
        squeeze=False,
        layout="constrained",
        FigureClass=_ShownOnce,
        **options,
    )
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def panel(ax: Axes | None, xlabel: str, ylabel: str) -> tuple[Any, Axes]:
    """Label the given axes, or those of a new figure, and return the figure and the axes."""
    ax = panels(1, 1, (6.4, 4.2))[1][0, 0] if ax is None else ax
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax.figure, ax


def interval_rows(ax: Axes, labels: Any, estimate: Any, low: Any, high: Any, filled: Any) -> None:
    """Draw an estimate and its interval on each row, from the top down."""
    rows = np.arange(len(labels))
    ax.hlines(rows, low, high, color=INK, linewidth=1.6)
    ax.scatter(estimate, rows, facecolors=np.where(filled, INK, "white"), edgecolors=INK, zorder=3)
    ax.set_yticks(rows, [plain(label) for label in labels])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
