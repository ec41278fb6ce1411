"""Rubin's rules, for results from several imputations of one data set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.core.estimation.measures import known_measure
from bayesstack.data.values import number_in
from bayesstack.errors import InputError, listing
from bayesstack.importance.diagnostics import Diagnostics
from bayesstack.importance.result import ImportanceResult

_KEYS = ["group", "measure", "time"]
_LIMITS = {
    "estimate": ["ci_low", "ci_high", "lower_bound", "band_low", "band_high"],
    "large": ["large_low", "large_high"],
    "small": ["small_low", "small_high"],
}
_MAY_DIFFER = {"random_state", "subjects", "version"}


def _rubin(estimates: np.ndarray, ses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The estimate, its standard error and the degrees of freedom, from imputation x row."""
    count, within = len(estimates), (ses**2).mean(0)
    between = (1 + 1 / count) * estimates.var(0, ddof=1)
    share = between / np.maximum(within + between, 1e-300)
    return estimates.mean(0), np.sqrt(within + between), (count - 1) / np.maximum(share, 1e-6) ** 2


def _limit(estimates: np.ndarray, limits: np.ndarray, level: float) -> np.ndarray:
    """Each side of an interval is pooled by the standard error that it implies."""
    centre, se, freedom = _rubin(estimates, (limits - estimates) / special.ndtri(level))
    return centre + special.stdtrit(freedom, level) * se


def _p_value(p_values: np.ndarray) -> np.ndarray:
    """One-sided p-values as normal scores, whose variance is one (Licht and Rubin)."""
    scores = special.ndtri(p_values.clip(1e-300, 0.999))
    centre, se, freedom = _rubin(scores, np.ones_like(scores))
    return special.stdtr(freedom, centre / se)


def _results(results: Sequence[ImportanceResult]) -> ImportanceResult:
    first = results[0]
    settings, table = first.settings, first.table.copy()
    for other in results:
        differing = [
            k for k in settings.keys() - _MAY_DIFFER if other.settings.get(k) != settings[k]
        ]
        differing += [key for key in _KEYS if not other.table[key].equals(table[key])]
        if differing:
            raise InputError(
                f"The results differ in {listing(differing)}. Make the same call on each."
            )

    def every(name: str) -> np.ndarray:
        return np.array([result.table[name] for result in results])

    alpha = settings["alpha"]
    for name in table.columns.drop(_KEYS):
        table[name] = _p_value(every(name)) if name.startswith("p_") else every(name).mean(0)
    table["se"] = _rubin(every("estimate"), every("se"))[1]
    for centre, names in _LIMITS.items():
        for name in table.columns.intersection(names):
            level = alpha if name == "lower_bound" else alpha / 2
            table[name] = _limit(every(centre), every(name), 1 - level if "high" in name else level)
    _keep_in_step(table, settings, every)
    _keep_in_range(table, bool(settings.get("root_limits")))
    # Checks of follow-up and of single subjects hold for the pool if they hold for any imputation.
    diagnostics = Diagnostics(first.diagnostics)
    for name, worst in (("landmarks", "floored_share"), ("influence", "largest_share")):
        if name in diagnostics:
            values = np.max([result.diagnostics[name][worst] for result in results], 0)
            diagnostics[name] = diagnostics[name].assign(**{worst: values})
    return ImportanceResult(table, diagnostics, settings | {"imputations": len(results)})


def _keep_in_step(table: pd.DataFrame, settings: dict[str, Any], every: Any) -> None:
    """Keep the order that one result's p-values and limits have."""
    for name, least in (("p_adjusted", "p_value"), ("p_overall_adjusted", "p_overall")):
        if name in table:
            table[name] = np.maximum(table[name], table[least])
    if settings.get("inverts_test") or settings.get("clip"):
        for name in table.columns.intersection(["ci_low", "lower_bound", "band_low"]):
            table[name] = table[name].clip(lower=0)
    if settings.get("inverts_test"):
        # The test may see an effect that is smaller than the estimates' spread.
        for name, level in (("ci_low", settings["alpha"] / 2), ("lower_bound", settings["alpha"])):
            limits = every(name)
            least = np.where(limits > 0, limits, np.inf).min(0)
            shown = table[name].where(table[name] > 0, np.where(least < np.inf, least, 0))
            table[name] = shown.where(table["p_value"] < level, 0).clip(upper=table["estimate"])


def _keep_in_range(table: pd.DataFrame, gains_too: bool) -> None:
    """Hold the limits of our own measures within the values that those can take."""
    for name, rows in table.groupby("measure").groups.items():
        if (measure := known_measure(str(name))) is None:
            continue
        sets = table.columns.intersection(_LIMITS["large"] + _LIMITS["small"])
        table.loc[rows, sets] = table.loc[rows, sets].clip(*measure.bounds)
        gains = table.columns.intersection(_LIMITS["estimate"] if gains_too else [])
        table.loc[rows, gains] = table.loc[rows, gains].clip(upper=measure.largest_gain)


def _tables(tables: Sequence[pd.DataFrame], alpha: float) -> pd.DataFrame:
    table = tables[0].copy()
    name = "coef" if "coef" in table else "estimate"
    if not {name, "se"} <= set(table):
        raise InputError("A table to pool needs the columns 'se' and either 'estimate' or 'coef'.")
    labels = table.select_dtypes(exclude="number").columns.union(
        table.columns.intersection(["time"])
    )
    if not all(t.index.equals(table.index) and t[labels].equals(table[labels]) for t in tables):
        raise InputError("The tables have different rows. Make the same call on each data set.")
    centre, se, freedom = _rubin(*(np.array([t[c] for t in tables]) for c in (name, "se")))
    half = special.stdtrit(freedom, 1 - alpha / 2) * se
    found = {name: centre, "se": se, "ci_low": centre - half, "ci_high": centre + half}
    if "hazard_ratio" in table:
        found |= {"hazard_ratio": np.exp(centre)} | {
            c: np.exp(found[c]) for c in ("ci_low", "ci_high")
        }
    if "p_value" in table:
        found["p_value"] = 2 * special.stdtr(freedom, -abs(centre) / se)
    return table.assign(**found)[[c for c in table if c in labels or c in found]]


def pool(results: Sequence[Any], alpha: float = 0.05) -> Any:
    """Pool the same analysis of several imputed data sets, by Rubin's rules.

    Args:
        results: Results of ``vim`` or ``shapley``; or tables with ``se`` and ``estimate`` or
            ``coef``, such as those of ``CoxNet(0).summary()`` and ``result.compare``.
        alpha: For tables. Results keep their own.

    Returns:
        One of the same kind. A pooled result has no fits or influence values.
    """
    results = list(results)
    if len(results) < 2:
        raise InputError(f"There are {len(results)} results to pool. Give at least two.")
    if all(isinstance(result, ImportanceResult) for result in results):
        return _results(results)
    if all(isinstance(result, pd.DataFrame) for result in results):
        return _tables(results, number_in(alpha, "alpha", 0, 1, "()"))
    raise InputError("pool takes results of importance, or tables, and all of one kind.")
