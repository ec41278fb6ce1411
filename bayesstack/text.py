"""Users' text, kept as text in a terminal, a web page and a spreadsheet."""

import html
from typing import Any

import numpy as np
import pandas as pd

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
    """Text with any control character spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def p_text(p: float) -> str:
    """A p-value to three decimals."""
    return f"{p:.3f}" if p >= 0.001 else "<0.001"


def measure_name(name: str) -> str:
    """A measure as a paper names it."""
    return _MEASURES.get(name, name)


def decimals(se: pd.Series) -> int:
    """How many the standard errors support: two digits of the largest."""
    typical = se.max()
    return int(np.clip(1 - np.floor(np.log10(typical)), 0, 12)) if typical > 0 else 3


def limit_text(low: float, digits: int) -> str:
    """A lower limit. One that excludes zero must not look like zero."""
    return format(low, ".0e" if 0 < low < 0.5 * 10.0**-digits else f"z.{digits}f")


def interval_text(estimate: float, low: float, high: float, digits: int) -> str:
    """An estimate, with its limits in brackets."""
    return f"{estimate:z.{digits}f} ({limit_text(low, digits)}, {high:z.{digits}f})"


def _text_mapped(table: pd.DataFrame, convert: Any) -> pd.DataFrame:
    def cell(value: Any) -> Any:
        return convert(value) if isinstance(value, str) else value

    table = table.rename(columns=cell)
    for name, dtype in table.dtypes.items():
        if dtype.kind not in "biufMm":
            table[name] = table[name].astype(object).map(cell)
    return table


def table_text(table: pd.DataFrame, left: bool = False) -> str:
    """A table for a terminal. One made only of text may be aligned to the left."""
    shown = _text_mapped(table, printable)
    if left:
        rows = [list(shown.columns), *shown.to_numpy().tolist()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return shown.to_string(index=False, float_format="{:.4g}".format, na_rep="")


def sections_text(sections: list[str | pd.DataFrame]) -> str:
    """Paragraphs and tables for a terminal."""
    return "\n\n".join(printable(s) if isinstance(s, str) else table_text(s) for s in sections)


def sections_html(sections: list[str | pd.DataFrame]) -> str:
    """Paragraphs and tables for a notebook. The classes stop MathJax from reading ``$``."""
    parts = [
        f"<p>{html.escape(s)}</p>"
        if isinstance(s, str)
        else s.to_html(index=False, float_format="{:.4g}".format, na_rep="", border=0)
        for s in sections
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def table_csv(table: pd.DataFrame) -> str:
    """A table as CSV, with an apostrophe before text that a spreadsheet would run as a formula."""

    def inert(text: str) -> str:
        return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text

    return _text_mapped(table, inert).to_csv(index=False, lineterminator="\n")


class Report:
    """An object that shows itself as paragraphs and tables."""

    def _sections(self) -> list[str | pd.DataFrame]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return sections_text(self._sections())

    def _repr_html_(self) -> str:
        return sections_html(self._sections())
