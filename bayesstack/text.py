"""Formatting of results for a terminal, a web page and a spreadsheet.

The printouts, plots, report and command line share these functions. Column names and levels come
from users' data, so they are escaped: none may act as a control character, as HTML or as a
spreadsheet's formula.
"""

import html
from typing import Any

import numpy as np
import pandas as pd

# Estimates are shown to at most this many decimals.
_MOST_DECIMALS = 12
# They are shown to this many if no standard error is positive.
_DEFAULT_DECIMALS = 3
# These measures are shown under another name than the one that users pass.
_MEASURES = {
    "auc": "AUC",
    "brier": "Brier score",
    "r_squared": "R²",
    "survival_time_mse": "restricted-time MSE",
    "c_index": "C-index",
    "mse": "MSE",
    "anova": "ANOVA R²",
}


def printable(value: Any) -> str:
    """Return a value as text, with any control character spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def p_text(p: float) -> str:
    """Format a p-value to three decimals, or as "<0.001"."""
    return f"{p:.3f}" if p >= 0.001 else "<0.001"


def measure_name(name: str) -> str:
    """Return the name that a paper would give a measure."""
    return _MEASURES.get(name, name)


def decimals(se: pd.Series) -> int:
    """Choose how many decimals to show: enough for two digits of the largest standard error."""
    largest = se.max()
    return (
        int(np.clip(1 - np.floor(np.log10(largest)), 0, _MOST_DECIMALS))
        if largest > 0
        else _DEFAULT_DECIMALS
    )


def limit_text(low: float, digits: int) -> str:
    """Format a lower limit. One just above zero gets an exponent, so that it does not read as 0."""
    return format(low, ".0e" if 0 < low < 0.5 * 10.0**-digits else f"z.{digits}f")


def interval_text(estimate: float, low: float, high: float, digits: int) -> str:
    """Format an estimate, with its limits in brackets."""
    return f"{estimate:z.{digits}f} ({limit_text(low, digits)}, {high:z.{digits}f})"


def _text_mapped(table: pd.DataFrame, convert: Any) -> pd.DataFrame:
    """Apply a function to every string among a table's column names and cells."""

    def cell(value: Any) -> Any:
        return convert(value) if isinstance(value, str) else value

    table = table.rename(columns=cell)
    for name, dtype in table.dtypes.items():
        if dtype.kind not in "biufMm":
            table[name] = table[name].astype(object).map(cell)
    return table


def table_text(table: pd.DataFrame, left: bool = False) -> str:
    """Format a table for a terminal. ``left`` aligns one made only of text to the left."""
    shown = _text_mapped(table, printable)
    if left:
        rows = [list(shown.columns), *shown.to_numpy().tolist()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return shown.to_string(index=False, float_format="{:.4g}".format, na_rep="")


def sections_text(sections: list[str | pd.DataFrame]) -> str:
    """Format paragraphs and tables for a terminal."""
    return "\n\n".join(printable(s) if isinstance(s, str) else table_text(s) for s in sections)


def sections_html(sections: list[str | pd.DataFrame]) -> str:
    """Format paragraphs and tables for a notebook. The classes stop MathJax from reading ``$``."""
    parts = [
        f"<p>{html.escape(s)}</p>"
        if isinstance(s, str)
        else s.to_html(index=False, float_format="{:.4g}".format, na_rep="", border=0)
        for s in sections
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def table_csv(table: pd.DataFrame) -> str:
    """Format a table as CSV, with an apostrophe before text that a spreadsheet would run."""

    def inert(text: str) -> str:
        return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text

    return _text_mapped(table, inert).to_csv(index=False, lineterminator="\n")


class Report:
    """A base class for results that show themselves as paragraphs and tables.

    A subclass defines ``_sections``, and so gets its printout for a terminal and for a notebook.
    """

    def _sections(self) -> list[str | pd.DataFrame]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return sections_text(self._sections())

    def _repr_html_(self) -> str:
        return sections_html(self._sections())
