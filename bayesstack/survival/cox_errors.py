"""Standard errors of an unpenalised Cox fit, and its table of hazard ratios.

``CoxNet`` calls ``standard_errors`` when it is fitted with no penalty, and the other public
functions from ``summary``. All of the work is in NumPy.
"""

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesstack.core.clusters import Clusters
from bayesstack.core.cox import RiskSets
from bayesstack.core.numbers import ratio
from bayesstack.core.sample import Sample, Survival
from bayesstack.data.sufficiency import effective_size
from bayesstack.errors import InputError, listing, warn
from bayesstack.survival.cox_path import risk_spans

# A coefficient has no corrected error if a cluster's leverage on it reaches the first of these, or
# if its effective number of clusters is below the second. It then rests on one or two clusters.
_MOST_LEVERAGE = 0.9
_FEWEST_CLUSTERS = 2
# A coefficient has converged if the Newton step that remains is shorter than this, for a feature
# that is scaled by its standard deviation.
_SETTLED = 1e-2
# Eigenvalues are raised to this share of their scale, so that a singular matrix can be inverted.
_EIGENVALUE_FLOOR = 1e-14
# A cluster's leverage is ignored if it adds less than this share of the mean cluster's part to a
# coefficient's variance. Raising it ignores more clusters.
_NEGLIGIBLE_SHARE = 1e-3


def _before(values: np.ndarray) -> np.ndarray:
    """Return cumulative sums along the first axis, starting with a zero."""
    return np.cumulative_sum(values, axis=0, include_initial=True)


def _sums(group: np.ndarray, values: np.ndarray, length: int) -> np.ndarray:
    """Sum the rows of ``values`` within each of ``length`` groups."""
    rows = np.arange(len(group))
    return sparse.csr_array((np.ones(len(rows)), (group, rows)), (length, len(rows))) @ values


def _information_and_residuals(
    x: np.ndarray, log_risk: np.ndarray, outcome: Survival, weight: np.ndarray, sets: RiskSets
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the information matrix, and each row's score residual and expected events.

    The information is minus the Hessian of the log partial likelihood. The residuals are not
    weighted. ``sets`` gives the rule for ties. The sums are made here, in double precision always.
    """
    event_rows = np.flatnonzero(outcome.event)
    times, tie, tie_size = np.unique(
        outcome.time[event_rows], return_inverse=True, return_counts=True
    )
    first, last = risk_spans(outcome)
    risk = np.exp(log_risk - log_risk.max())
    moments = (weight * risk)[:, None] * np.c_[np.ones(len(x)), x]
    leaving = _sums(last, moments, len(times) + 1) - _sums(first, moments, len(times) + 1)
    at_risk = leaving[::-1].cumsum(0)[::-1][1:]

    # Under Efron's rule, each event of a tie sees a share of the tied rows gone.
    share_gone = np.zeros(len(tie)) if sets.tied_share is None else sets.tied_share[event_rows]
    totals = at_risk[tie] - share_gone[:, None] * _sums(tie, moments[event_rows], len(times))[tie]
    event_weight = (np.bincount(tie, weight[event_rows]) / tie_size)[tie]
    means = totals[:, 1:] / totals[:, :1]
    increments = (event_weight / totals[:, 0])[:, None] * np.c_[np.ones(len(tie)), means]
    accumulated = _before(_sums(tie, increments, len(times)))
    exposure = accumulated[last] - accumulated[first]
    exposure[event_rows] -= _sums(tie, share_gone[:, None] * increments, len(times))[tie]

    residuals = risk[:, None] * (exposure[:, 1:] - exposure[:, :1] * x)
    residuals[event_rows] += (
        x[event_rows] - (_sums(tie, means, len(times)) / tie_size[:, None])[tie]
    )
    expected = weight * risk * exposure[:, 0]
    return (x.T * expected) @ x - (means.T * event_weight) @ means, residuals, expected


def _for_few_clusters(
    dfbeta: np.ndarray, x: np.ndarray, expected: np.ndarray, weight: np.ndarray, clusters: Clusters
) -> tuple[np.ndarray, np.ndarray]:
    """Return each coefficient's corrected standard error and degrees of freedom, or NaN for none.

    ``dfbeta`` is each cluster's influence on each coefficient, as coefficient x cluster.

    A fit follows each cluster by a share h, its leverage, so the cluster's residual is too small.
    Dividing by 1 - h approximates the jackknife (Mancl and DeRouen, Biometrics 2001). The degrees
    of freedom are one less than the effective number of clusters (Carter, Schnepel and Steigerwald,
    Review of Economics and Statistics 2017). Both come from the Poisson regression that has the
    same expected events. Nothing can be corrected where a cluster alone sets a coefficient.
    """
    design = np.c_[np.ones(len(x)), x].T
    eigenvalues, eigenvectors = np.linalg.eigh((design * expected) @ design.T)
    root = eigenvectors / np.sqrt(eigenvalues.clip(_EIGENVALUE_FLOOR * eigenvalues.max()))
    whitened = root.T @ design
    errors = np.full((2, len(dfbeta)), np.nan)
    # ``pull`` is how far each row's residual moves coefficient j.
    for j, pull in enumerate(root[1:] @ whitened):
        variance = clusters.sums(expected * pull**2)
        leverage = ratio((clusters.sums(whitened * (expected * pull)) ** 2).sum(0), variance)
        # A cluster that sets some other coefficient has no bearing on this one.
        leverage = np.where(variance > _NEGLIGIBLE_SHARE * variance.mean(), leverage, 0)
        effective_clusters = effective_size(clusters.sums(weight * expected * pull**2))
        if leverage.max() < _MOST_LEVERAGE and effective_clusters >= _FEWEST_CLUSTERS:
            errors[:, j] = np.linalg.norm(dfbeta[j] / (1 - leverage)), effective_clusters - 1
    return errors[0], errors[1]


def standard_errors(
    sample: Sample, outcome: Survival, coefficients: np.ndarray, fitted: np.ndarray, sets: RiskSets
) -> pd.DataFrame:
    """Return a table of standard errors, with a row for each encoded column.

    ``model`` is the model-based error, ``robust`` the sandwich error, and ``df`` the degrees of
    freedom. With clusters, ``corrected`` is the robust error that allows for their number. A row is
    NaN if its column was not fitted, or if its coefficient has not converged.
    """
    values = sample.values[:, fitted]
    centre = np.average(values, 0, sample.weight)
    x = values - centre
    scale, weight = x.std(0), sample.weight
    information, residuals, expected = _information_and_residuals(
        x / scale, x @ coefficients[fitted], outcome, weight, sets
    )
    values, vectors = np.linalg.eigh(information)
    inverse = (vectors / values.clip(_EIGENVALUE_FLOOR * weight.sum())) @ vectors.T
    dfbeta = inverse @ residuals.T * weight
    if (clusters := sample.clusters()) is not None:
        dfbeta = clusters.sums(dfbeta)
    columns = {
        "model": np.sqrt(inverse.diagonal()) / scale,
        "robust": np.linalg.norm(dfbeta, axis=1) / scale,
        "df": max(outcome.event.sum() - len(scale), 1),
    }
    if clusters is not None:
        se, columns["df"] = _for_few_clusters(dfbeta, x / scale, expected, weight, clusters)
        columns["corrected"] = se / scale
    errors = pd.DataFrame(columns, np.flatnonzero(fitted), dtype=float)
    # The influences on a coefficient sum to the Newton step that remains.
    errors = errors[abs(dfbeta.sum(1)) < _SETTLED].reindex(range(len(fitted)))
    return errors.set_axis(pd.Index(sample.features.labels, name="feature"))


def check_clusters_suffice(errors: pd.DataFrame) -> None:
    """Warn of the coefficients that the clusters cannot test, or refuse if that is all of them."""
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
    """Tabulate hazard ratios with Wald's limits and two-sided tests.

    They use Student's distribution if degrees of freedom are given, and otherwise the normal.
    """
    df = np.inf if freedom is None else freedom
    half_width = special.stdtrit(df, 1 - alpha / 2) * se
    log_ratios = {
        "hazard_ratio": coefficients,
        "ci_low": coefficients - half_width,
        "ci_high": coefficients + half_width,
    }
    with np.errstate(over="ignore"):
        table = {"coef": coefficients, "se": se} | {k: np.exp(v) for k, v in log_ratios.items()}
    table["p_value"] = 2 * special.stdtr(df, -abs(coefficients) / se)
    return pd.DataFrame(table if freedom is None else table | {"df": freedom})
