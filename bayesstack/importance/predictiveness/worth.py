"""The least that each measure gains, for each unit of mean squared change in the best prediction.

The covariance test gives a lower limit for a group's gain in squared error, and these functions
turn it into one for the measure. Each is the ``worth`` of a built-in ``Measure``, and
``covariance.groups`` calls it with the predictions without the group, the outcomes or
pseudo-outcomes, and weights that sum to one.
"""

from bayesstack.compute.arrays import Array, sums_by
from bayesstack.core.numbers import special

# The density of the predicted risks is a histogram with this many equal bins on [0, 1]. More bins
# would follow it more closely, with more noise.
_BINS = 10
_LEAST_RISK = 1e-6  # The mean risk is kept this far from 0 and 1, so that no divisor is zero.


def _risk(observed: Array, weights: Array) -> Array:
    return (observed @ weights).clip(_LEAST_RISK, 1 - _LEAST_RISK)


def squared_error(prediction: Array, observed: Array, weights: Array) -> float:
    """Return one, since a squared error gains exactly the mean squared change."""
    return 1.0


def r_squared(prediction: Array, observed: Array, weights: Array) -> Array:
    """Return one over the outcome's variance."""
    return 1 / ((observed - observed @ weights) ** 2 @ weights)


def scaled_brier(prediction: Array, observed: Array, weights: Array) -> Array:
    """Return one over the variance of an event with the mean risk.

    The pseudo-outcomes' own variance would overstate that of the event.
    """
    risk = _risk(observed, weights)
    return 1 / (risk * (1 - risk))


def deviance(prediction: Array, observed: Array, weights: Array) -> Array:
    """Return two over the outcome's entropy. The two comes from Pinsker's inequality."""
    risk = _risk(observed, weights)
    return 2 / (special(risk).entr(risk) + special(risk).entr(1 - risk))


def auc(prediction: Array, observed: Array, weights: Array) -> Array:
    """Return f / (2 p (1 - p)) for each subject, with p the mean risk and f the density of risks.

    A small change reorders subjects in proportion to the density of the risks around them. Fitted
    risks are less spread than true ones, so the density is capped at one.
    """
    bins = (prediction * _BINS).clip(0, _BINS - 1).astype(int)
    density = (_BINS * sums_by(bins, weights, _BINS)[bins]).clip(max=1)
    return density * scaled_brier(prediction, observed, weights) / 2
