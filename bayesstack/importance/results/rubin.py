"""Rubin's rules for multiple imputation, on arrays of imputation x row and on tables.

``pooling.pool`` calls these functions, both for importance results and for plain tables of
estimates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.errors import InputError

_LIMITS = ["ci_low", "ci_high"]
# Any of these columns shows that a table was taken out of an importance result.
_OF_A_RESULT = {"lower_bound", "p_adjusted", "p_overall", "achieved", "large", "small"}
# The shares of information that are missing and observed are held above this, which keeps the
# formula for the degrees of freedom from dividing by zero.
_LEAST_SHARE = 1e-6
# Limits are one multiple of the standard error if their multiples differ by less than this.
_SAME_MULTIPLE = 1e-9


def complete_freedom(settings: dict[str, Any]) -> float:
    """Return the degrees of freedom that an importance analysis would have with complete data."""
    return float(settings.get("clusters", settings["subjects"]) - 1)


def rubin(
    estimates: np.ndarray, ses: np.ndarray, complete: Any = np.inf, own: Any = np.inf
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pooled estimate, its standard error, and its degrees of freedom.

    The degrees of freedom are Barnard and Rubin's (1999).

    Args:
        estimates: The estimates, as imputation x row.
        ses: Their standard errors.
        complete: The degrees of freedom that complete data would have.
        own: The degrees of freedom that each imputation's analysis used. They are returned for a
            row whose estimate is the same in every imputation.
    """
    count = len(estimates)
    within = (ses**2).mean(0)
    between = (1 + 1 / count) * estimates.var(0, ddof=1)
    missing_share = between / np.maximum(within + between, 1e-300)
    observed_df = (1 - 2 / (complete + 3)) * complete * np.maximum(1 - missing_share, _LEAST_SHARE)
    freedom = 1 / (np.maximum(missing_share, _LEAST_SHARE) ** 2 / (count - 1) + 1 / observed_df)
    agree = np.ptp(estimates, axis=0) == 0
    return estimates.mean(0), np.sqrt(within + between), np.where(agree, own, freedom)


def pooled_limit(
    estimates: np.ndarray,
    limits: np.ndarray,
    level: float,
    complete: Any = np.inf,
    own: Any = np.inf,
) -> np.ndarray:
    """Pool one side of an interval, by the standard error that each imputation's limit implies.

    ``level`` is the limit's quantile level. ``complete`` and ``own`` are as in ``rubin``.
    """
    implied_ses = (limits - estimates) / special.stdtrit(own, level)
    centre, se, freedom = rubin(estimates, implied_ses, complete, own)
    return centre + special.stdtrit(freedom, level) * se


def _labels(tables: Sequence[pd.DataFrame]) -> pd.Index:
    """Return the columns that identify a row. Refuse tables that cannot be pooled."""
    first = tables[0]
    if "se" not in first or not {"coef", "estimate"} & set(first):
        raise InputError("A table to pool needs the columns 'se' and either 'estimate' or 'coef'.")
    if _OF_A_RESULT & set(first) or ({"group", "p_value"} <= set(first) and "versus" not in first):
        raise InputError(
            "These are the tables of importance results, whose limits and p-values do not follow "
            "from se. Give bs.pool the results themselves, and not their .table."
        )
    labels = first.select_dtypes(exclude="number").columns.union(
        first.columns.intersection(["time", "group", "versus"])
    )
    for table in tables:
        alike = set(table) == set(first) and table.index.equals(first.index)
        if not (alike and table[labels].equals(first[labels])):
            raise InputError(
                "The tables have different rows or columns, or compare different groups. Make the "
                "same call on each data set."
            )
    return labels


def _differences(stacked: dict[str, np.ndarray], complete_df: float) -> dict[str, np.ndarray]:
    """Pool the limits and p-values of tables from ``ImportanceResult.compare``.

    Those intervals cover two estimates of a difference. One is the table's ``estimate``, so the
    shorter side of an interval is Wald's half-width, which shows the confidence level.
    """
    low, high, ses = stacked["ci_low"], stacked["ci_high"], stacked["se"]
    half_width = np.minimum(stacked["estimate"] - low, high - stacked["estimate"])
    level = special.ndtr(half_width.sum(0) / np.maximum(ses.sum(0), 1e-300))
    limits, tails = {}, []
    for name, edges, side in (("ci_low", low + half_width, -1), ("ci_high", high - half_width, 1)):
        centre, se, freedom = rubin(edges, ses, complete_df)
        limits[name] = centre + side * special.stdtrit(freedom, level) * se
        tails.append(special.stdtr(freedom, side * centre / np.maximum(se, 1e-300)))
    return limits | {"p_value": np.minimum(2 * np.min(tails, 0), 1)}


def _has_other_limits(stacked: dict[str, np.ndarray]) -> bool:
    """Say whether the limits are anything but the estimate plus or minus one multiple of ``se``."""
    if "coef" in stacked or not stacked.keys() >= set(_LIMITS):
        return False
    with np.errstate(all="ignore"):
        multiples = (
            abs(np.array([stacked[name] for name in _LIMITS]) - stacked["estimate"]) / stacked["se"]
        )
        return not np.ptp(multiples) < _SAME_MULTIPLE


def pooled_table(tables: Sequence[pd.DataFrame], alpha: float) -> pd.DataFrame:
    """Pool the imputations' tables into one, which keeps only the columns that can be pooled."""
    first = tables[0]
    labels = _labels(tables)
    stacked = {c: np.array([t[c] for t in tables], float) for c in first if c not in labels}
    name = "coef" if "coef" in stacked else "estimate"
    analysis_df = stacked["df"].mean(0) if "df" in stacked else np.inf
    complete_df = analysis_df if "df" in stacked else first.attrs.get("df", np.inf)
    centre, se, freedom = rubin(stacked[name], stacked["se"], complete_df, analysis_df)
    half_width = special.stdtrit(freedom, 1 - alpha / 2) * se
    pooled = {
        name: centre,
        "se": se,
        "df": freedom,
        "ci_low": centre - half_width,
        "ci_high": centre + half_width,
    }
    pooled["p_value"] = 2 * special.stdtr(freedom, -abs(centre) / np.maximum(se, 1e-300))
    if "versus" in first and stacked.keys() >= set(_LIMITS):
        pooled |= _differences(stacked, complete_df)
    elif _has_other_limits(stacked):
        for side, level in zip(_LIMITS, (alpha / 2, 1 - alpha / 2), strict=True):
            pooled[side] = pooled_limit(
                stacked[name], stacked[side], level, complete_df, analysis_df
            )
    if "hazard_ratio" in stacked:
        pooled |= {"hazard_ratio": np.exp(centre)} | {c: np.exp(pooled[c]) for c in _LIMITS}
    if "p_value" in stacked:  # A row that lacks a p-value in any imputation gets none.
        pooled["p_value"] = np.where(np.isnan(stacked["p_value"]).any(0), np.nan, pooled["p_value"])
    bounds = [first.attrs.get("bounds", {}).get(row, (-np.inf, np.inf)) for row in first.index]
    pooled |= {side: pooled[side].clip(*np.transpose(bounds)) for side in _LIMITS}
    return first.assign(**pooled)[[c for c in first if c in labels or c in pooled]]
