"""The least that each measure gains, for each unit of mean squared change in the best prediction.

These turn a covariance test's limit into one for the measure. Each takes the small set's
predictions, the debiased outcomes and weights that sum to one.
"""

import numpy as np
from scipy import special

_BINS = 10


def _risk(observed: np.ndarray, weights: np.ndarray) -> float:
    return float(np.clip(observed @ weights, 1e-6, 1 - 1e-6))


def squared_error(prediction: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> float:
    """The change itself."""
    return 1.0


def r_squared(prediction: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> float:
    """The change, as a share of the outcome's variance."""
    return 1 / float((observed - observed @ weights) ** 2 @ weights)


def scaled_brier(prediction: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> float:
    """Likewise for an event, whose variance the debiased outcome's would overstate."""
    risk = _risk(observed, weights)
    return 1 / (risk * (1 - risk))


def deviance(prediction: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> float:
    """Pinsker's inequality, over the entropy of the outcome."""
    risk = _risk(observed, weights)
    return 2 / float(special.entr([risk, 1 - risk]).sum())


def auc(prediction: np.ndarray, observed: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A small change reorders subjects in proportion to the density of the risks around them.

    Fitted risks are less spread than true ones, so a density above one is not believed.
    """
    bins = np.clip(prediction * _BINS, 0, _BINS - 1).astype(int)
    density = np.minimum(_BINS * np.bincount(bins, weights)[bins], 1)
    return density * scaled_brier(prediction, observed, weights) / 2
