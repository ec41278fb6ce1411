"""A test of whether a feature's being missing itself predicts the outcome.

``assembly`` adds its p-values to the diagnostics of the features, and the printout mentions the
small ones.
"""

import numpy as np
from scipy import special

from bayesstack.core.clusters import independent
from bayesstack.core.sample import Sample
from bayesstack.data.features import Encoder

_LEVEL = 0.01  # The printout names a feature whose corrected p-value is below this.


def missingness_p_values(encoder: Encoder, sample: Sample, outcomes: np.ndarray) -> np.ndarray:
    """For each feature, test that the outcome has the same mean whether or not it is missing.

    ``outcomes`` is time x subject, and holds pseudo-outcomes if there is censoring. The score tests
    have Bonferroni's correction for the times and the incomplete features. A complete feature gets
    NaN.
    """
    flags = sample.values[:, encoder.is_flag].T
    weight = sample.weight
    flags, outcomes = (a - np.average(a, 1, weight, keepdims=True) for a in (flags, outcomes))
    covariance = (flags * weight) @ outcomes.T
    # The robust variance is too small if few values are missing, and the pooled one if those
    # subjects' outcomes vary more than the others'. So the larger of the two is used.
    robust = (flags * weight) ** 2 @ outcomes.T**2
    pooled = np.outer(flags**2 @ weight**2, np.average(outcomes**2, 1, weight))
    if (clusters := sample.clusters()) is not None:
        robust = np.stack(
            [(independent(flags * weight * y, clusters) ** 2).sum(1) for y in outcomes], 1
        )
    variance = np.maximum(robust, pooled)
    error = np.sqrt(variance.clip(1e-300))
    z = np.abs(covariance) / error
    p_values = np.full(len(encoder.names), np.nan)
    p_values[encoder.owner[encoder.is_flag]] = np.minimum(2 * z.size * special.ndtr(-z.max(1)), 1)
    return p_values


def is_informative(p_values: np.ndarray) -> np.ndarray:
    """Mark the p-values that are small enough for the printout to mention."""
    return p_values < _LEVEL
