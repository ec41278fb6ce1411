"""Build a report's HTML page, with the cohort, tables, figures, methods and diagnostics.

``ImportanceResult.report`` calls ``write``. Figures and styles are embedded, so the page links to
no other file.
"""

import base64
import io
import os
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib import pyplot

from bayesstack.errors import InputError
from bayesstack.importance.results.diagnostics import Diagnostics
from bayesstack.importance.results.printout import sections
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.io.replacing import replacing
from bayesstack.report.methods import Methods
from bayesstack.text import measure_name, sections_html

# A table in a collapsed section shows at most this many rows.
_MOST_ROWS = 500
# Figures are rendered at this resolution. A higher one gives sharper figures and a larger file.
_DOTS_AN_INCH = 160
# CSS defines an inch as this many pixels, so each figure is shown at its own size.
_CSS_PIXELS_AN_INCH = 96
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; max-width: 60rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h2 { border-bottom: 1px solid #bbb; margin-top: 2.5rem }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 0.875rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.15rem 0.7rem; text-align: right }
th:first-child, td:first-child { text-align: left }
thead { border-top: 2px solid; border-bottom: 1px solid }
tbody { border-bottom: 2px solid }
img { max-width: 100% }
summary { cursor: pointer; margin: 0.5rem 0 }
</style>"""


def _figure(result: ImportanceResult, measure: str, unit: str | None) -> str:
    """Return one measure's plot as HTML, with the image embedded as a PNG."""
    figure = result.plot(measure, time_unit=unit)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=_DOTS_AN_INCH)
    pyplot.close(figure)
    return (
        f'<p><img width="{figure.get_figwidth() * _CSS_PIXELS_AN_INCH:.0f}" '
        f'alt="Importance by {escape(measure_name(measure))}, as in the tables." '
        f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"></p>'
    )


def _folded(name: str, parts: list[str | pd.DataFrame]) -> str:
    """Return text and tables as a collapsed section, in which long tables are cut short."""
    shown: list[str | pd.DataFrame] = []
    for part in parts:
        if isinstance(part, pd.DataFrame) and len(part) > _MOST_ROWS:
            shown += [f"The first {_MOST_ROWS} of {len(part):,} rows.", part.head(_MOST_ROWS)]
        else:
            shown.append(part)
    return f"<details><summary>{escape(name)}</summary>{sections_html(shown)}</details>"


def page(result: ImportanceResult, title: str, unit: str | None) -> str:
    """Return the whole page as HTML. ``unit`` is the unit of time, if the user gave one."""
    summary, *findings = sections(result.table, result.diagnostics, result.settings)
    cohort = [summary]
    checks = Diagnostics(result.diagnostics)
    if (described := checks.pop("cohort", None)) is not None:
        imputation_note = ", in the first imputation" * ("imputations" in result.settings)
        cohort += [f"Median (quartiles) or count (share), unweighted{imputation_note}.", described]
    if unit is not None:
        findings.insert(0, f"Times are in {unit}.")
    methods = Methods(result, unit)
    parts = {
        "Cohort": [sections_html(cohort)],
        "Importance": [
            *(_figure(result, measure, unit) for measure in result.table["measure"].unique()),
            sections_html(findings),
            _folded("The whole table", [result.table]),
        ],
        "Methods": [
            sections_html([methods.paragraph()]),
            f"<ol>{''.join(f'<li>{escape(source)}</li>' for source in methods.cited)}</ol>",
        ],
        "Diagnostics": [_folded(name, checks.section(name)) for name in checks],
    }
    body = "\n".join(
        f"<h2>{name}</h2>{''.join(blocks)}" for name, blocks in parts.items() if blocks
    )
    title = escape(title)
    return f"{_HEAD}<title>{title}</title></head>\n<body><h1>{title}</h1>\n{body}\n</body></html>\n"


def write(
    result: ImportanceResult, path: str | os.PathLike[str], title: str, unit: str | None
) -> None:
    """Write the page to a file atomically, so that a failure leaves no partial page."""
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"{str(target)!r} is a folder, or is in one that does not exist.")
    text = page(result, title, unit)
    with replacing(target) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
