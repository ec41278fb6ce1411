"""The public ``pool``, which combines analyses of several imputations of one data set.

This module pools whole ``ImportanceResult`` objects. ``rubin`` has the rules themselves, and pools
plain tables.
"""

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
# Each of these columns is the centre of the limits that are listed for it.
_LIMITS = {
    "estimate": ["ci_low", "ci_high", "lower_bound", "band_low", "band_high"],
    "large": ["large_low", "large_high"],
    "small": ["small_low", "small_high"],
}
# Results that are pooled must agree in every setting but these.
_MAY_DIFFER = {"random_state", "subjects", "version"}
# P-values are held below this, since a p-value of 1 would have an infinite normal score.
_LARGEST_P = 0.999


def _p_value(p_values: np.ndarray) -> np.ndarray:
    """Pool one-sided p-values as normal scores, whose variance is one (Licht and Rubin)."""
    scores = special.ndtri(p_values.clip(1e-300, _LARGEST_P))
    centre, se, freedom = rubin(scores, np.ones_like(scores))
    return special.stdtr(freedom, centre / se)


def _results(results: Sequence[ImportanceResult]) -> ImportanceResult:
    """Pool importance results, which must come from the same call on each imputed data set."""
    first = results[0]
    tables = [result.unsorted() for result in results]
    settings = first.settings
    table = tables[0].copy()
    for other, rows in zip(results, tables, strict=True):
        differing = [
            k for k in settings.keys() - _MAY_DIFFER if other.settings.get(k) != settings[k]
        ]
        differing += [key for key in _KEYS if not rows[key].equals(table[key])]
        if differing:
            raise InputError(
                f"The results differ in {listing(differing)}. Make the same call on each."
            )

    def stacked(name: str) -> np.ndarray:
        return np.array([rows[name] for rows in tables])

    alpha = settings["alpha"]
    complete_df = complete_freedom(settings)
    # With clusters, each imputation's limits are already Student's, and not normal.
    analysis_df = complete_df if "clusters" in settings else np.inf
    for name in table.columns.drop(_KEYS):
        table[name] = _p_value(stacked(name)) if name.startswith("p_") else stacked(name).mean(0)
    table["se"] = rubin(stacked("estimate"), stacked("se"))[1]
    for centre, names in _LIMITS.items():
        for name in table.columns.intersection(names):
            level = alpha if name == "lower_bound" else alpha / 2
            level = 1 - level if "high" in name else level
            table[name] = pooled_limit(
                stacked(centre), stacked(name), level, complete_df, analysis_df
            )
    _keep_in_step(table, settings, stacked)
    _keep_in_range(table, bool(settings.get("root_limits")))
    # A doubt about follow-up, or about one subject's influence, applies to the pooled result if it
    # applies to any imputation.
    diagnostics = Diagnostics(first.diagnostics)
    for name, share_column in (("landmarks", "floored_share"), ("influence", "largest_share")):
        if name in diagnostics:
            values = np.max([result.diagnostics[name][share_column] for result in results], 0)
            diagnostics[name] = diagnostics[name].assign(**{share_column: values})
    return ImportanceResult(table, diagnostics, settings | {"imputations": len(results)})


def _keep_in_step(table: pd.DataFrame, settings: dict[str, Any], stacked: Any) -> None:
    """Restore, in place, the relations that a single result's p-values and limits have.

    An adjusted p-value is at least the plain one. Where limits invert a test, a lower limit is
    positive only if that test rejects. ``stacked`` gives a column as imputation x row.
    """
    for name, least in (("p_adjusted", "p_value"), ("p_overall_adjusted", "p_overall")):
        if name in table:
            table[name] = np.maximum(table[name], table[least])
    if settings.get("inverts_test") or settings.get("clip"):
        for name in table.columns.intersection(["ci_low", "lower_bound", "band_low"]):
            table[name] = table[name].clip(lower=0)
    if settings.get("inverts_test"):
        # The test may see an effect that is smaller than the estimates' spread. The pooled limit is
        # then zero, so the imputations' least positive limit takes its place.
        for name, level in (("ci_low", settings["alpha"] / 2), ("lower_bound", settings["alpha"])):
            limits = stacked(name)
            least = np.where(limits > 0, limits, np.inf).min(0)
            limit = table[name].where(table[name] > 0, np.where(least < np.inf, least, 0))
            table[name] = limit.where(table["p_value"] < level, 0).clip(upper=table["estimate"])


def _keep_in_range(table: pd.DataFrame, gains_too: bool) -> None:
    """Clip the limits of the built-in measures, in place, to the range of each measure."""
    for name, rows in table.groupby("measure").groups.items():
        if (measure := known_measure(str(name))) is None:
            continue
        sets = table.columns.intersection(_LIMITS["large"] + _LIMITS["small"])
        table.loc[rows, sets] = table.loc[rows, sets].clip(*measure.bounds)
        gains = table.columns.intersection(_LIMITS["estimate"] if gains_too else [])
        table.loc[rows, gains] = table.loc[rows, gains].clip(upper=measure.largest_gain)


def pool(results: Sequence[Any], alpha: float = 0.05) -> Any:
    """Pool the same analysis of several imputed data sets, by Rubin's rules.

    With m imputations,

        estimate = the mean of the m estimates
        se^2     = the mean of their se^2 + (1 + 1 / m) * the variance of the estimates

    The degrees of freedom are Barnard and Rubin's (1999), which depend on those that complete data
    would have. Our results and tables carry that number; a table of your own can give it in a
    column ``df``.

    Args:
        results: Two or more results of ``vim`` or ``shapley``. Or tables with the columns ``se``
            and either ``estimate`` or ``coef``, such as those of ``CoxNet(0).summary()`` and
            ``result.compare``.
        alpha: One minus the confidence level of a table's limits. Results, and the tables of
            ``compare``, keep their own level. For limits that are not Wald's, such as a score's,
            give the level that they already have.

    Returns:
        One result or table, of the kind that was given. A pooled result has no fits or influence
        values.

    References:
        Rubin. Multiple Imputation for Nonresponse in Surveys. Wiley, 1987.

    Example:
        >>> import pandas as pd
        >>> import bayesstack as bs
        >>> tables = [pd.DataFrame({"estimate": [value], "se": [1.0]}) for value in (1.0, 2.0, 3.0)]
        >>> bs.pool(tables).round(3).to_numpy().tolist()  # se is sqrt(1 + 4 / 3)
        [[2.0, 1.528]]
    """
    results = list(results)
    if len(results) < 2:
        raise InputError(f"There are {len(results)} results to pool. Give at least two.")
    if all(isinstance(result, ImportanceResult) for result in results):
        return _results(results)
    if all(isinstance(result, pd.DataFrame) for result in results):
        return pooled_table(results, number_in(alpha, "alpha", 0, 1, "()"))
    raise InputError("pool takes results of importance, or tables, and all of one kind.")
