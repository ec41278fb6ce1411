"""The default estimate and its limits: one rule, which docs/methods.md derives.

It takes the held-out gain and its standard error, the allowance for the learners' error, their
instability, and the gain that could go unnoticed. Importance is quadratic in an effect, so limits
are set on the scale of its square root, where the standard error does not vanish at zero.
"""

from typing import NamedTuple

from bayesstack.compute.arrays import Array, namespace
from bayesstack.core.numbers import ratio, special
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.predictiveness.comparison import Limits, Pooled, levels, one_sided

# benchmarks/ablation.py measures what each of the two constants buys.
MISSED = 2.5
"""What the learners miss of a signal that they find, as a multiple of their instability. Where a
shape is hard for them, they select other terms in each fold, and leave out fainter ones."""

UNNOTICED = 12.0
"""A column goes unnoticed if it explains up to this many n-ths of the unexplained variance."""


def unnoticed_share(columns: Array, subjects: float) -> Array:
    """The share of the unexplained variance that so many columns could explain unnoticed.

    Each further column adds a chi-squared to the noise in what they explain. Two standard
    deviations of that hide a signal too. Any cohort shows a group that explains more than half.
    """
    further = 2 * (2 * (columns - 1).clip(0)) ** 0.5
    return ((UNNOTICED + further) * (columns > 0) / subjects).clip(max=0.5)


def standard_error(pooled: Pooled) -> Array:
    """The paired standard error with its second-order term, which is what remains at zero."""
    return (pooled.se**2 + 2 * (pooled.mean.unnoticed / UNNOTICED) ** 2) ** 0.5


def _on_root_scale(centre: Array, deviation: Array) -> Array:
    """The limit that lies a deviation from a centre, taken by the delta method for the root."""
    root = centre.clip(0) ** 0.5
    return (root + ratio(deviation, 2 * root)).clip(0) ** 2


class Conclusion(NamedTuple):
    """The estimate, its standard error and its limits, as time x group."""

    estimate: Array
    se: Array
    limits: Limits


def conclude(
    pooled: Pooled, evidence: Evidence, alpha: float, largest: float, quantiles: Array | None = None
) -> Conclusion:
    """Apply the rule. A lower limit is positive exactly where the test rejects at its level.

    Args:
        pooled: The comparisons.
        evidence: The covariance tests. A group that has none is tested by its guarded gain.
        alpha: One minus the confidence level.
        largest: The most that any group can add under this measure.
        quantiles: Those of the gain's noise at ``levels(alpha)``, if it was resampled.
    """
    xp, se, gain = namespace(pooled), standard_error(pooled), pooled.achieved
    z = special().ndtri(levels(alpha))[:, None, None]
    # Resampling holds the fits fixed, so it stands in only for the paired part of the error.
    below, above, one_side = z * se + (0 if quantiles is None else quantiles - z * pooled.se)

    # An allowance is no evidence, since a useless group gets one too.
    shown, guarded_se = xp.minimum(gain, pooled.estimate), pooled.guarded_se
    p_value = xp.where(evidence.used, evidence.p_value(), one_sided(shown, guarded_se))
    by_guard = shown + special().ndtri([alpha / 2, alpha, 0.5])[:, None, None] * guarded_se
    tested = xp.where(evidence.used, evidence.lower_limits((alpha / 2, alpha, 0.5)), by_guard)

    # Half of what the learners miss may be the small set's loss, which passes for a gain.
    missed = MISSED * pooled.mean.instability

    def lower_limit(noise: Array, by_test: Array, level: float) -> Array:
        limit = xp.maximum(_on_root_scale(gain, -xp.hypot(noise, missed / 2)), by_test)
        return xp.where(p_value < level, limit.clip(max=largest), 0)

    low, bound = lower_limit(below, tested[0], alpha / 2), lower_limit(one_side, tested[1], alpha)
    # The test may see an effect that the learners missed.
    estimate = xp.maximum(xp.maximum(pooled.estimate, tested[2]), bound).clip(0, largest)
    reach = xp.hypot(xp.maximum(pooled.estimate + missed, estimate), pooled.mean.unnoticed)
    high = xp.maximum(_on_root_scale(reach, above), estimate).clip(max=largest)
    return Conclusion(estimate, se, Limits(low, high, bound, p_value))
