"""Standard errors of an unpenalised Cox fit, and its table of hazard ratios."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesstack.core.clusters import Clusters
from bayesstack.core.numbers import ratio
from bayesstack.core.sample import Sample, Survival
from bayesstack.data.sufficiency import effective_size
from bayesstack.errors import InputError, listing, warn
from bayesstack.survival.cox_path import risk_spans

_MOST_LEVERAGE = 0.9
_FEWEST_CLUSTERS = 2
_SETTLED = 1e-2  # the longest Newton step that may remain, in standard deviations of a feature


def _before(values: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(values, axis=0, include_initial=True)


def _sums(group: np.ndarray, values: np.ndarray, length: int) -> np.ndarray:
    rows = np.arange(len(group))
    return sparse.csr_array((np.ones(len(rows)), (group, rows)), (length, len(rows))) @ values


def _information_and_residuals(
    x: np.ndarray, log_risk: np.ndarray, outcome: Survival, weight: np.ndarray, efron: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Minus the log partial likelihood's Hessian; each row's score residual and expected events.

    The residuals are not weighted.
    """
    ended = np.flatnonzero(outcome.event)
    times, tie, tied = np.unique(outcome.time[ended], return_inverse=True, return_counts=True)
    first, last = risk_spans(outcome)
    risk = np.exp(log_risk - log_risk.max())
    moments = (weight * risk)[:, None] * np.c_[np.ones(len(x)), x]
    leaving = _sums(last, moments, len(times) + 1) - _sums(first, moments, len(times) + 1)
    at_risk = leaving[::-1].cumsum(0)[::-1][1:]

    # Under Efron's rule, each event of a tie sees a share of the tied rows gone.
    gone = efron * pd.Series(tie).groupby(tie).cumcount().to_numpy() / tied[tie]
    totals = at_risk[tie] - gone[:, None] * _sums(tie, moments[ended], len(times))[tie]
    mass, means = (np.bincount(tie, weight[ended]) / tied)[tie], totals[:, 1:] / totals[:, :1]
    steps = (mass / totals[:, 0])[:, None] * np.c_[np.ones(len(tie)), means]
    passed = _before(_sums(tie, steps, len(times)))
    exposure = passed[last] - passed[first]
    exposure[ended] -= _sums(tie, gone[:, None] * steps, len(times))[tie]

    residuals = risk[:, None] * (exposure[:, 1:] - exposure[:, :1] * x)
    residuals[ended] += x[ended] - (_sums(tie, means, len(times)) / tied[:, None])[tie]
    expected = weight * risk * exposure[:, 0]
    return (x.T * expected) @ x - (means.T * mass) @ means, residuals, expected


def _for_few_clusters(
    changes: np.ndarray, x: np.ndarray, expected: np.ndarray, weight: np.ndarray, clusters: Clusters
) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's corrected standard error and degrees of freedom; NaN where it has none.

    A fit follows each cluster by a share h, its leverage, so the cluster's residual is too small.
    Dividing by 1 - h approximates the jackknife (Mancl and DeRouen, Biometrics 2001). The degrees
    of freedom are one less than the effective number of clusters (Carter, Schnepel and Steigerwald,
    Review of Economics and Statistics 2017). Both come from the Poisson regression that has the
    same expected events. Nothing can be corrected where a cluster alone sets a coefficient.
    """
    design = np.c_[np.ones(len(x)), x].T
    values, vectors = np.linalg.eigh((design * expected) @ design.T)
    root = vectors / np.sqrt(values.clip(1e-14 * values.max()))
    whitened, errors = root.T @ design, np.full((2, len(changes)), np.nan)
    for j, pull in enumerate(root[1:] @ whitened):  # of each row's residual on coefficient j
        own = clusters.sums(expected * pull**2)
        leverage = ratio((clusters.sums(whitened * (expected * pull)) ** 2).sum(0), own)
        # A cluster that sets some other coefficient has no bearing on this one.
        leverage = np.where(own > 1e-3 * own.mean(), leverage, 0)
        count = effective_size(clusters.sums(weight * expected * pull**2))
        if leverage.max() < _MOST_LEVERAGE and count >= _FEWEST_CLUSTERS:
            errors[:, j] = np.linalg.norm(changes[j] / (1 - leverage)), count - 1
    return errors[0], errors[1]


def standard_errors(
    sample: Sample, outcome: Survival, coefficients: np.ndarray, fitted: np.ndarray, efron: bool
) -> pd.DataFrame:
    """By column: the ``model``'s errors, the ``robust`` ones and the degrees of freedom, ``df``.

    With clusters, ``corrected`` is the robust error that allows for their number. A column has NaN
    if it was not fitted, or if its coefficient has not converged.
    """
    values = sample.values[:, fitted]
    centre = np.average(values, 0, sample.weight)
    x = values - centre
    scale, weight = x.std(0), sample.weight
    information, residuals, expected = _information_and_residuals(
        x / scale, x @ coefficients[fitted], outcome, weight, efron
    )
    values, vectors = np.linalg.eigh(information)
    inverse = (vectors / values.clip(1e-14 * weight.sum())) @ vectors.T
    changes = inverse @ residuals.T * weight
    if (clusters := sample.clusters()) is not None:
        changes = clusters.sums(changes)
    found = {
        "model": np.sqrt(inverse.diagonal()) / scale,
        "robust": np.linalg.norm(changes, axis=1) / scale,
        "df": max(outcome.event.sum() - len(scale), 1),
    }
    if clusters is not None:
        se, found["df"] = _for_few_clusters(changes, x / scale, expected, weight, clusters)
        found["corrected"] = se / scale
    errors = pd.DataFrame(found, np.flatnonzero(fitted), dtype=float)
    errors = errors[abs(changes.sum(1)) < _SETTLED].reindex(range(len(fitted)))
    return errors.set_axis(pd.Index(sample.features.labels, name="feature"))


def check_clusters_suffice(errors: pd.DataFrame) -> None:
    """Warn of the coefficients that the clusters cannot test; or refuse, if that is all of them."""
    untested = errors.index[errors["robust"].notna() & errors["corrected"].isna()]
    if len(untested):
        message = (
            f"The coefficient(s) of {listing(untested)} rest on one or two clusters, which cannot "
            "show how clusters vary, so they have no standard error or test. To compare these "
            "particular clusters, with independent subjects in each, fit without cluster."
        )
        if errors["corrected"].isna().all():
            raise InputError(message)
        warn(message)


def hazard_ratios(
    coefficients: pd.Series, se: pd.Series, alpha: float, freedom: pd.Series | None = None
) -> pd.DataFrame:
    """Wald's limits and two-sided tests: Student's, if there are degrees of freedom."""
    df = np.inf if freedom is None else freedom
    half = special.stdtrit(df, 1 - alpha / 2) * se
    ratios = {
        "hazard_ratio": coefficients,
        "ci_low": coefficients - half,
        "ci_high": coefficients + half,
    }
    with np.errstate(over="ignore"):
        table = {"coef": coefficients, "se": se} | {k: np.exp(v) for k, v in ratios.items()}
    table["p_value"] = 2 * special.stdtr(df, -abs(coefficients) / se)
    return pd.DataFrame(table if freedom is None else table | {"df": freedom})
