"""Standard errors of an unpenalised Cox fit, and its table of hazard ratios."""

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesstack.core.sample import Sample, Survival


def _before(values: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(values, axis=0, include_initial=True)


def _sums(group: np.ndarray, values: np.ndarray, length: int) -> np.ndarray:
    rows = np.arange(len(group))
    return sparse.csr_array((np.ones(len(rows)), (group, rows)), (length, len(rows))) @ values


def _information_and_residuals(
    x: np.ndarray, log_risk: np.ndarray, outcome: Survival, weight: np.ndarray, efron: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Minus the log partial likelihood's Hessian, and each row's unweighted score residual."""
    ended = np.flatnonzero(outcome.event)
    times, tie, tied = np.unique(outcome.time[ended], return_inverse=True, return_counts=True)
    last = np.searchsorted(times, outcome.time, "right")
    first = 0 * last if outcome.entry is None else np.searchsorted(times, outcome.entry, "right")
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
    return (x.T * weight * risk * exposure[:, 0]) @ x - (means.T * mass) @ means, residuals


def standard_errors(
    sample: Sample, outcome: Survival, coefficients: np.ndarray, fitted: np.ndarray, efron: bool
) -> pd.DataFrame:
    """The ``model``'s errors and the ``robust`` ones; NaN for a column that was not fitted."""
    x = sample.values[:, fitted] - np.average(sample.values[:, fitted], 0, sample.weight)
    scale, errors = x.std(0), np.full((len(fitted), 2), np.nan)
    information, residuals = _information_and_residuals(
        x / scale, x @ coefficients[fitted], outcome, sample.weight, efron
    )
    values, vectors = np.linalg.eigh(information)
    inverse = (vectors / values.clip(1e-14 * sample.weight.sum())) @ vectors.T
    changes = inverse @ residuals.T * sample.weight
    if (clusters := sample.clusters()) is not None:
        changes = clusters.sums(changes)
    errors[fitted] = np.sqrt([inverse.diagonal(), (changes**2).sum(1)]).T / scale[:, None]
    return pd.DataFrame(
        errors, pd.Index(sample.features.labels, name="feature"), ["model", "robust"]
    )


def hazard_ratios(coefficients: pd.Series, se: pd.Series, alpha: float) -> pd.DataFrame:
    """Wald's limits and two-sided tests."""
    half = special.ndtri(1 - alpha / 2) * se
    ratios = {
        "hazard_ratio": coefficients,
        "ci_low": coefficients - half,
        "ci_high": coefficients + half,
    }
    with np.errstate(over="ignore"):
        table = {"coef": coefficients, "se": se} | {k: np.exp(v) for k, v in ratios.items()}
    return pd.DataFrame(table | {"p_value": 2 * special.ndtr(-abs(coefficients) / se)})
