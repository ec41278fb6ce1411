"""The text of a printed result: first whether there is an effect, and then how large it is.

``ImportanceResult`` calls ``sections`` whenever it is shown, and ``text.Report`` lays them out.
"""

from typing import Any

import numpy as np
import pandas as pd

from bayesstack.errors import listing
from bayesstack.importance.results.diagnostics import Diagnostics, doubts
from bayesstack.importance.results.missingness import is_informative
from bayesstack.importance.results.rows import in_grid_order
from bayesstack.text import decimals, interval_text, limit_text, p_text

type Sections = list[str | pd.DataFrame]

# The printout shows at most this many groups and times. The result's table has them all.
_MOST_GROUPS = 40
_MOST_TIMES = 4
_SAME_P_TOLERANCE = 1e-6  # Two p-values that differ by less than this share count as the same.
_DEFAULT_DECIMALS = 3  # These are shown where there is no standard error to set the precision.

_SIZES = ["estimate", "achieved", "uncorrected", "se", "ci_low", "ci_high"]
_TESTS = {
    "covariance": "Covariance test",
    "guard": "Guarded test of the gain, which is conservative",
    "split": "Test of the gain, with the two sets scored on different halves",
}
_CORRECTIONS = {"fwer": "the chance of any false finding", "fdr": "the false discovery rate"}
_NOTES = {
    "paired": "Paired intervals are too narrow near zero importance, so there are no p-values.",
    "permutation": "This is what the fitted model relies on, not what the features add.",
}


def sections(table: pd.DataFrame, diagnostics: Diagnostics, settings: dict[str, Any]) -> Sections:
    """Return the paragraphs and tables of the printout, in order."""
    table = in_grid_order(table)
    parts: Sections = [" ".join([f"Importance: {settings['comparison']}.", *_design(settings)])]
    with_tests = table.assign(test="split" if settings["inference"] == "split" else "guard")
    if "tests" in diagnostics:
        with_tests = table.merge(diagnostics["tests"], on=["group", "measure"])
    if settings["inference"] not in _NOTES:
        parts += _effects(with_tests, settings)
    parts += _sizes(table, settings, doubts(diagnostics))
    notes = _notes(with_tests, diagnostics, settings)
    return [*parts, " ".join(notes)] if notes else parts


def _design(settings: dict[str, Any]) -> list[str]:
    """Return sentences on who was analysed, and for which risk."""
    sentences = [f"{settings['subjects']:,} subjects."]
    if "clusters" in settings:
        sentences = [f"{settings['subjects']:,} rows in {settings['clusters']:,} clusters."]
    if settings.get("copies"):
        sentences.append("Rows that are copies in features and outcome count as one cluster.")
    if "cause" in settings:
        competing = listing(settings["competing"])
        sentences.append(
            f"The risk is the incidence of {settings['cause']!r}, with {competing} competing."
        )
    if "start" in settings:
        entry = ", allowing for late entry" if settings["late_entry"] else ""
        sentences.append(f"It is for those event-free at time {settings['start']:g}{entry}.")
    if "imputations" in settings:
        sentences.append(f"It is pooled over {settings['imputations']} imputations.")
    return sentences


def _first_groups(title: str, rows: pd.DataFrame) -> Sections:
    """Return a title and a table, cut to its first groups if there are too many."""
    if len(rows) > _MOST_GROUPS:
        title += f" The first {_MOST_GROUPS} of {len(rows)} groups."
    return [title, rows.head(_MOST_GROUPS)]


def _effects(table: pd.DataFrame, settings: dict[str, Any]) -> Sections:
    """Return a table of p-values for each distinct test. Most measures share one test."""
    by_test: dict[bytes, list[pd.DataFrame]] = {}
    for _, rows in table.groupby("measure", sort=False):
        by_test.setdefault(rows["p_value"].to_numpy().tobytes(), []).append(rows)
    parts: Sections = []
    for measure_tables in by_test.values():
        by_time = [rows for _, rows in measure_tables[0].groupby("time", sort=False, dropna=False)]
        first = by_time[0]
        title = "Is there an effect"
        if len(by_time) == 1 and not pd.isna(time := first["time"].iloc[0]):
            title += f" at time {time:g}"
        if len(by_test) > 1:
            title += f" on {', '.join(str(rows['measure'].iloc[0]) for rows in measure_tables)}"
        shown = pd.DataFrame({"group": first["group"].to_numpy()} | _p_columns(by_time))
        if first["test"].nunique() > 1:
            shown["test"] = first["test"].to_numpy()
        test_name = "Tests as named" if "test" in shown else _TESTS[first["test"].iloc[0]]
        adjusted = "p_adjusted" if len(by_time) == 1 else "the p in brackets"
        title += (
            f"? {test_name}; {adjusted} controls "
            f"{_CORRECTIONS[settings.get('correction', 'fwer')]} among the groups."
        )
        if "p_overall" in shown:
            title += " p_overall is for an effect at any time in follow-up."
        if len(by_time) > _MOST_TIMES:
            title += " The result's table has each time's."
        order = np.argsort(first.get("p_overall", first["p_value"]).to_numpy(), kind="stable")
        parts += _first_groups(title, shown.iloc[order])
    return parts


def _tests_all_follow_up(rows: pd.DataFrame) -> bool:
    """Say whether an analysis at one time has a separate p-value for all of follow-up."""
    return "p_overall" in rows and not np.allclose(
        rows["p_overall"], rows["p_value"], _SAME_P_TOLERANCE, 0
    )


def _p_columns(by_time: list[pd.DataFrame]) -> dict[str, list[str]]:
    """Format the columns of p-values, given the table's rows at each time."""

    def with_adjusted(rows: pd.DataFrame, *names: str) -> list[str]:
        return [f"{p_text(p)} ({p_text(adjusted)})" for p, adjusted in rows[list(names)].to_numpy()]

    first = by_time[0]
    columns = {}
    if len(by_time) == 1:
        names = ["p_value", "p_adjusted"] + ["p_overall"] * _tests_all_follow_up(first)
        return {name: [p_text(p) for p in first[name]] for name in names}
    if "p_overall" in first:  # A result saved by version 0.1.0 lacks this column.
        columns["p at any time"] = with_adjusted(first, "p_overall", "p_overall_adjusted")
    if len(by_time) <= _MOST_TIMES or not columns:
        for rows in by_time:
            columns[f"p at {rows['time'].iloc[0]:.10g}"] = with_adjusted(
                rows, "p_value", "p_adjusted"
            )
    return columns


def _sizes(table: pd.DataFrame, settings: dict[str, Any], doubt: str) -> Sections:
    """Return a table of estimates and intervals for each measure and time, largest first."""
    parts: Sections = [
        f"How large is it? {100 * (1 - settings['alpha']):g}% {settings['inference']} intervals, "
        f"each for one group and time.{doubt}"
    ]
    shown_columns = [name for name in _SIZES if name != "achieved" or _has_allowance(table)]
    if len(times := np.unique(table["time"])) > _MOST_TIMES:
        shown_times = times[np.linspace(0, len(times) - 1, _MOST_TIMES - 1).round().astype(int)]
        parts.append(
            f"Here are {len(shown_times)} of the {len(times)} times. The table and plot have all."
        )
        table = table[table["time"].isin(shown_times)]
    for (measure, time), rows in table.groupby(["measure", "time"], sort=False, dropna=False):
        title = str(measure) + ("" if pd.isna(time) else f" at time {time:g}")
        ranked = rows.sort_values("estimate", ascending=False, kind="stable")
        numbers = _rounded(ranked.filter(["group", *shown_columns]).dropna(axis=1, how="all"))
        for name in ("large", "small"):
            texts = _set_texts(ranked, name)
            if len(set(texts)) == 1:
                title += f"; {name} set {texts[0]}"
            else:
                numbers[f"{name} set"] = texts
        parts += _first_groups(f"{title}.", numbers)
    return parts


def _set_texts(rows: pd.DataFrame, name: str) -> list[str]:
    """Format a feature set's predictiveness, with its limits if the result has them."""
    if f"{name}_low" not in rows:
        return [f"{value:.4g}" for value in rows[name]]
    values = rows[[name, f"{name}_low", f"{name}_high"]]
    # A 95% interval is about four standard errors wide.
    digits = decimals((values.iloc[:, 2] - values.iloc[:, 1]) / 4)
    return [interval_text(value, low, high, digits) for value, low, high in values.to_numpy()]


def _rounded(rows: pd.DataFrame) -> pd.DataFrame:
    """Format the numbers to the precision that the standard errors support."""
    digits = decimals(rows["se"]) if "se" in rows else _DEFAULT_DECIMALS
    for name in rows.columns.drop("group"):
        rows[name] = [
            limit_text(value, digits) if name == "ci_low" else f"{value:z.{digits}f}"
            for value in rows[name]
        ]
    return rows


def _has_allowance(table: pd.DataFrame) -> bool:
    """Say whether any estimate differs from the plain held-out gain, ``achieved``."""
    return "achieved" in table and not table["achieved"].equals(table["estimate"])


def _notes(table: pd.DataFrame, diagnostics: Diagnostics, settings: dict[str, Any]) -> list[str]:
    """Return the closing sentences, on how to read this result."""
    notes = [_NOTES[settings["inference"]]] if settings["inference"] in _NOTES else []
    if settings["comparison"] == "given predictions" and settings["inference"] == "guarded":
        notes.append("Without the features there is no covariance test: this is the plain guard.")
    if (table["test"] == "covariance").any():
        notes.append("A clear effect may add little to prediction, and a large p rules none out.")
    if "own_share" in table:
        derived = table[(table["test"] == "guard") & table["own_share"].notna()]["group"].unique()
        if len(derived):
            notes.append(
                f"The guard tests {listing(derived)}, which the other features nearly determine."
            )
    if len(harmful := table["group"][table["ci_high"] < 0].unique()):
        notes.append(
            f"Prediction is clearly better without {listing(harmful)}: suspect an overfitted model."
        )
    elif (table["estimate"] < 0).any():
        notes.append("A negative estimate is noise around zero.")
    if _has_allowance(table):
        notes.append("The estimate allows for the learners' error, and achieved does not.")
    if (features := diagnostics.get("features")) is not None:
        notes += _missing_value_notes(features)
    return notes


def _missing_value_notes(features: pd.DataFrame) -> list[str]:
    """Return sentences on values that were filled in, and on informative missingness."""
    notes = []
    if filled := int(features["filled_in"].sum()):
        notes.append(f"{filled:,} missing feature values were filled in: see the diagnostics.")
    if "missingness_p" in features:
        informative = features["feature"][is_informative(features["missingness_p"].to_numpy())]
        if len(informative):
            notes.append(
                f"Missingness itself predicts the outcome, for {listing(informative)}. That is not "
                "counted as importance. If the outcome affected what was measured, use two_phase."
            )
    return notes
