"""The least that each measure gains, for each unit of mean squared change in the best prediction.

These turn a covariance test's limit into one for the measure. Each takes the small set's
predictions, the debiased outcomes and weights that sum to one.
"""

from bayesstack.compute.arrays import Array, sums_by
from bayesstack.core.numbers import special

_BINS = 10


def _risk(observed: Array, weights: Array) -> Array:
    return (observed @ weights).clip(1e-6, 1 - 1e-6)


def squared_error(prediction: Array, observed: Array, weights: Array) -> float:
    """The change itself."""
    return 1.0


def r_squared(prediction: Array, observed: Array, weights: Array) -> Array:
    """The change, as a share of the outcome's variance."""
    return 1 / ((observed - observed @ weights) ** 2 @ weights)


def scaled_brier(prediction: Array, observed: Array, weights: Array) -> Array:
    """Likewise for an event, whose variance the debiased outcome's would overstate."""
    risk = _risk(observed, weights)
    return 1 / (risk * (1 - risk))


def deviance(prediction: Array, observed: Array, weights: Array) -> Array:
    """Pinsker's inequality, over the entropy of the outcome."""
    risk = _risk(observed, weights)
    return 2 / (special(risk).entr(risk) + special(risk).entr(1 - risk))


def auc(prediction: Array, observed: Array, weights: Array) -> Array:
    """A small change reorders subjects in proportion to the density of the risks around them.

    Fitted risks are less spread than true ones, so a density above one is not believed.
    """
    bins = (prediction * _BINS).clip(0, _BINS - 1).astype(int)
    density = (_BINS * sums_by(bins, weights, _BINS)[bins]).clip(max=1)
    return density * scaled_brier(prediction, observed, weights) / 2
