"""Rubin's rules on arrays of imputation x row, and on tables of estimates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.errors import InputError

_LIMITS = ["ci_low", "ci_high"]
_OF_A_RESULT = {"lower_bound", "p_adjusted", "p_overall", "achieved", "large", "small"}


def complete_freedom(settings: dict[str, Any]) -> float:
    """The degrees of freedom of an importance analysis, had no value been missing."""
    return float(settings.get("clusters", settings["subjects"]) - 1)


def rubin(
    estimates: np.ndarray, ses: np.ndarray, complete: Any = np.inf, own: Any = np.inf
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The estimate, its standard error and Barnard and Rubin's degrees of freedom (1999).

    Args:
        estimates: Those from each imputation.
        ses: Their standard errors.
        complete: The degrees of freedom that complete data would have.
        own: Those that each analysis used. They stand where all of the imputations agree.
    """
    count, within = len(estimates), (ses**2).mean(0)
    between = (1 + 1 / count) * estimates.var(0, ddof=1)
    missing = between / np.maximum(within + between, 1e-300)
    observed = (1 - 2 / (complete + 3)) * complete * np.maximum(1 - missing, 1e-6)
    freedom = 1 / (np.maximum(missing, 1e-6) ** 2 / (count - 1) + 1 / observed)
    agree = np.ptp(estimates, axis=0) == 0
    return estimates.mean(0), np.sqrt(within + between), np.where(agree, own, freedom)


def pooled_limit(
    estimates: np.ndarray,
    limits: np.ndarray,
    level: float,
    complete: Any = np.inf,
    own: Any = np.inf,
) -> np.ndarray:
    """One side of an interval, pooled by the standard error that it implies."""
    implied = (limits - estimates) / special.stdtrit(own, level)
    centre, se, freedom = rubin(estimates, implied, complete, own)
    return centre + special.stdtrit(freedom, level) * se


def _labels(tables: Sequence[pd.DataFrame]) -> pd.Index:
    """The columns that say what a row is. Tables that cannot be pooled are refused."""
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


def _differences(every: dict[str, np.ndarray], complete: float) -> dict[str, np.ndarray]:
    """The limits and p-values of ``compare``, which reach round two estimates of a difference.

    One of those is the table's own, so the shorter side of an interval shows its level.
    """
    low, high, ses = every["ci_low"], every["ci_high"], every["se"]
    half = np.minimum(every["estimate"] - low, high - every["estimate"])
    level = special.ndtr(half.sum(0) / np.maximum(ses.sum(0), 1e-300))
    found, tails = {}, []
    for name, edges, side in (("ci_low", low + half, -1), ("ci_high", high - half, 1)):
        centre, se, freedom = rubin(edges, ses, complete)
        found[name] = centre + side * special.stdtrit(freedom, level) * se
        tails.append(special.stdtr(freedom, side * centre / np.maximum(se, 1e-300)))
    return found | {"p_value": np.minimum(2 * np.min(tails, 0), 1)}


def _has_other_limits(every: dict[str, np.ndarray]) -> bool:
    """Whether an estimate's limits are anything but one multiple of its standard error."""
    if "coef" in every or not every.keys() >= set(_LIMITS):
        return False
    with np.errstate(all="ignore"):
        multiples = (
            abs(np.array([every[name] for name in _LIMITS]) - every["estimate"]) / every["se"]
        )
        return not np.ptp(multiples) < 1e-9


def pooled_table(tables: Sequence[pd.DataFrame], alpha: float) -> pd.DataFrame:
    """One table from each imputation's. It keeps the columns that can be pooled."""
    first, labels = tables[0], _labels(tables)
    every = {c: np.array([t[c] for t in tables], float) for c in first if c not in labels}
    name = "coef" if "coef" in every else "estimate"
    own = every["df"].mean(0) if "df" in every else np.inf
    complete = own if "df" in every else first.attrs.get("df", np.inf)
    centre, se, freedom = rubin(every[name], every["se"], complete, own)
    half = special.stdtrit(freedom, 1 - alpha / 2) * se
    found = {
        name: centre,
        "se": se,
        "df": freedom,
        "ci_low": centre - half,
        "ci_high": centre + half,
    }
    found["p_value"] = 2 * special.stdtr(freedom, -abs(centre) / np.maximum(se, 1e-300))
    if "versus" in first and every.keys() >= set(_LIMITS):
        found |= _differences(every, complete)
    elif _has_other_limits(every):
        for side, level in zip(_LIMITS, (alpha / 2, 1 - alpha / 2), strict=True):
            found[side] = pooled_limit(every[name], every[side], level, complete, own)
    if "hazard_ratio" in every:
        found |= {"hazard_ratio": np.exp(centre)} | {c: np.exp(found[c]) for c in _LIMITS}
    if "p_value" in every:  # a row that had no test gets none
        found["p_value"] = np.where(np.isnan(every["p_value"]).any(0), np.nan, found["p_value"])
    bounds = [first.attrs.get("bounds", {}).get(row, (-np.inf, np.inf)) for row in first.index]
    found |= {side: found[side].clip(*np.transpose(bounds)) for side in _LIMITS}
    return first.assign(**found)[[c for c in first if c in labels or c in found]]
