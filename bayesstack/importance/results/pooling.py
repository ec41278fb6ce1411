"""Rubin's rules, for results from several imputations of one data set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.data.values import number_in
from bayesstack.errors import InputError, listing
from bayesstack.importance.predictiveness.measures import known_measure
from bayesstack.importance.results.diagnostics import Diagnostics
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.importance.results.rubin import complete_freedom, pooled_limit, pooled_table, rubin

_KEYS = ["group", "measure", "time"]
_LIMITS = {
    "estimate": ["ci_low", "ci_high", "lower_bound", "band_low", "band_high"],
    "large": ["large_low", "large_high"],
    "small": ["small_low", "small_high"],
}
_MAY_DIFFER = {"random_state", "subjects", "version"}


def _p_value(p_values: np.ndarray) -> np.ndarray:
    """One-sided p-values as normal scores, whose variance is one (Licht and Rubin)."""
    scores = special.ndtri(p_values.clip(1e-300, 0.999))
    centre, se, freedom = rubin(scores, np.ones_like(scores))
    return special.stdtr(freedom, centre / se)


def _results(results: Sequence[ImportanceResult]) -> ImportanceResult:
    first, tables = results[0], [result.unsorted() for result in results]
    settings, table = first.settings, tables[0].copy()
    for other, rows in zip(results, tables, strict=True):
        differing = [
            k for k in settings.keys() - _MAY_DIFFER if other.settings.get(k) != settings[k]
        ]
        differing += [key for key in _KEYS if not rows[key].equals(table[key])]
        if differing:
            raise InputError(
                f"The results differ in {listing(differing)}. Make the same call on each."
            )

    def every(name: str) -> np.ndarray:
        return np.array([rows[name] for rows in tables])

    alpha, complete = settings["alpha"], complete_freedom(settings)
    own = complete if "clusters" in settings else np.inf  # those limits are already Student's
    for name in table.columns.drop(_KEYS):
        table[name] = _p_value(every(name)) if name.startswith("p_") else every(name).mean(0)
    table["se"] = rubin(every("estimate"), every("se"))[1]
    for centre, names in _LIMITS.items():
        for name in table.columns.intersection(names):
            level = alpha if name == "lower_bound" else alpha / 2
            level = 1 - level if "high" in name else level
            table[name] = pooled_limit(every(centre), every(name), level, complete, own)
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


def pool(results: Sequence[Any], alpha: float = 0.05) -> Any:
    """Pool the same analysis of several imputed data sets, by Rubin's rules.

    The degrees of freedom are Barnard and Rubin's. Those of complete data come with our results
    and tables; a table of your own can give them in a column ``df``.

    Args:
        results: Results of ``vim`` or ``shapley``; or tables with ``se`` and ``estimate`` or
            ``coef``, such as those of ``CoxNet(0).summary()`` and ``result.compare``.
        alpha: One minus the level of a table's limits. Results and ``compare``'s tables keep their
            own. For limits that are not Wald's, such as a score's, give the level that they have.

    Returns:
        One of the same kind. A pooled result has no fits or influence values.
    """
    results = list(results)
    if len(results) < 2:
        raise InputError(f"There are {len(results)} results to pool. Give at least two.")
    if all(isinstance(result, ImportanceResult) for result in results):
        return _results(results)
    if all(isinstance(result, pd.DataFrame) for result in results):
        return pooled_table(results, number_in(alpha, "alpha", 0, 1, "()"))
    raise InputError("pool takes results of importance, or tables, and all of one kind.")
