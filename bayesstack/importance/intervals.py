"""The estimate, its limits and its p-value. The ``ci_high`` of ``vim`` is made here.

``conclude`` is the step after the pipeline. It chooses among three rules:

- ``default_rule``, for guarded inference with fitted oracles. docs/methods.md derives it.
- ``wald_limits``, for the published modes and for predictions that the user gave.
- ``_repeated_split_limits``, for sample splitting that was repeated.

Importance is quadratic in an effect, so its standard error vanishes at zero. The default rule
therefore sets its limits on the scale of the square root, where the standard error does not.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from bayesstack.compute.arrays import Array, namespace, take
from bayesstack.core.numbers import by_precision, ratio, special, tiny
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.predictiveness.comparison import Comparison, Pooled

MODES = "guarded", "split", "paired"

# benchmarks/ablation.py measures how MISSED and UNNOTICED change coverage and width.
MISSED = 2.5
"""How much of a signal the learners miss even when they find it, as a multiple of their instability
from fold to fold. Where a shape is hard for them, they select different terms in each fold, and
leave out fainter ones."""

UNNOTICED = 12.0
"""Among n subjects, a column can go unnoticed by the learners if it explains up to UNNOTICED / n of
the unexplained variance."""

# Any cohort reveals a group that explains more than this share of the unexplained variance.
_MOST_UNNOTICED_SHARE = 0.5

# The search for a limit of repeated splits starts this many standard errors beyond the estimates.
_BRACKET_ERRORS = 40
# The search stops within this share of that distance.
_ROOT_TOLERANCE = 1e-14
# A spread below this share of the estimate is taken for rounding error, in float64 and in float32.
_ROUNDING_DOUBLE = 1e-12
_ROUNDING_SINGLE = 1e-7


class IntervalInputs(NamedTuple):
    """Everything that one measure's estimates, limits and p-values are made from.

    Attributes:
        repeats: Each repeat's comparison of the sets with and without each group.
        resampled: For each repeat, how far each bootstrap resample moves the gain, as resample x
            time x group. It is empty if there is no bootstrap.
        evidence: The covariance tests. If it is given, the default rule applies, even when no group
            has such a test.
        largest: The most that any group can add under the measure.
    """

    repeats: list[Comparison]
    resampled: Sequence[np.ndarray] = ()
    evidence: Evidence | None = None
    largest: float = np.inf

    def of_group(self, group: int) -> "IntervalInputs":
        """Select one group. Only the arrays that its limits need are cut down."""
        column = np.s_[group : group + 1]
        tests = self.evidence
        if tests is not None:
            tests = tests._replace(
                parts=take(tests.parts, np.s_[:, column]), used=tests.used[column]
            )
        resampled = [values[..., column] for values in self.resampled]
        return IntervalInputs(take(self.repeats, np.s_[:, column]), resampled, tests, self.largest)


class Limits(NamedTuple):
    """The two-sided limits, the one-sided lower limit, and the p-value against no importance."""

    ci_low: Array
    ci_high: Array
    lower_bound: Array
    p_value: Array


class Conclusion(NamedTuple):
    """The estimate, its standard error and its limits, as time x group."""

    estimate: Array
    se: Array
    limits: Limits


def conclude(findings: IntervalInputs, mode: str, alpha: float) -> Conclusion:
    """Return one measure's estimates, standard errors, limits and p-values.

    Args:
        findings: The groups' gains, with any tests and resamples.
        mode: One of ``MODES``.
        alpha: One minus the confidence level.
    """
    pooled = Pooled.from_repeats(findings.repeats)
    quantiles = _resampled_quantiles(findings, pooled, alpha) if findings.resampled else None
    if findings.evidence is not None:
        return default_rule(pooled, findings.evidence, alpha, findings.largest, quantiles)
    if mode == "split" and len(findings.repeats) > 1:
        limits = _repeated_split_limits(findings.repeats, alpha)
    else:
        limits = wald_limits(pooled, alpha)
    if quantiles is not None:
        limits = Limits._make([*pooled.estimate + quantiles, limits.p_value])
    if mode == "paired":  # its standard error vanishes for a useless group, so it gives no test
        limits = limits._replace(p_value=limits.p_value * np.nan)
    return Conclusion(pooled.estimate, pooled.guarded_se, limits)


def default_rule(
    pooled: Pooled, evidence: Evidence, alpha: float, largest: float, quantiles: Array | None = None
) -> Conclusion:
    """Return the estimates, limits and p-values of guarded inference.

    A lower limit is positive exactly where its test rejects. Only the estimate and the upper limit
    include the allowance for the learners' error.

    Args:
        pooled: The groups' gains, averaged over the repeats.
        evidence: The covariance tests. A group that has none is tested by its gain, against a
            standard error that the guard keeps from vanishing.
        alpha: One minus the confidence level.
        largest: The most that any group can add under this measure.
        quantiles: The bootstrap's quantiles of the gain's noise at ``levels(alpha)``, if any.
    """
    xp = namespace(pooled)
    se = standard_error(pooled)
    gain = pooled.achieved
    z = special().ndtri(levels(alpha))[:, None, None]
    # Resampling holds the fits fixed, so it replaces only the paired part of the error.
    low_noise, high_noise, bound_noise = z * se + (
        0 if quantiles is None else quantiles - z * pooled.se
    )

    # The allowance for the learners' error must not count as evidence, since a useless group gets
    # one too. So the guard tests the smaller of the gains with and without it.
    tested_gain = xp.minimum(gain, pooled.estimate)
    guarded_se = pooled.guarded_se
    p_value = xp.where(evidence.used, evidence.p_value(), one_sided(tested_gain, guarded_se))
    guard_limits = (
        tested_gain + special().ndtri([alpha / 2, alpha, 0.5])[:, None, None] * guarded_se
    )
    test_limits = xp.where(
        evidence.used, evidence.lower_limits((alpha / 2, alpha, 0.5)), guard_limits
    )

    # Half of what the learners miss may be a loss in the set without the group. That looks like a
    # gain, so it widens the lower limits.
    missed = MISSED * pooled.mean.instability

    def lower_limit(noise: Array, test_limit: Array, level: float) -> Array:
        limit = xp.maximum(_on_root_scale(gain, -xp.hypot(noise, missed / 2)), test_limit)
        return xp.where(p_value < level, limit.clip(max=largest), 0)

    low = lower_limit(low_noise, test_limits[0], alpha / 2)
    bound = lower_limit(bound_noise, test_limits[1], alpha)
    # The test may see an effect that the learners missed, so its limit at a level of one half can
    # raise the estimate.
    estimate = xp.maximum(xp.maximum(pooled.estimate, test_limits[2]), bound).clip(0, largest)
    upper_centre = xp.hypot(xp.maximum(pooled.estimate + missed, estimate), pooled.mean.unnoticed)
    high = xp.maximum(_on_root_scale(upper_centre, high_noise), estimate).clip(max=largest)
    return Conclusion(estimate, se, Limits(low, high, bound, p_value))


def unnoticed_share(columns: Array, subjects: float) -> Array:
    """Return the share of the unexplained variance that so many columns could explain unnoticed.

    Each column after the first adds a chi-squared variable to the noise in what the columns
    explain. Two standard deviations of that noise can hide a signal too.
    """
    extra_noise = 2 * (2 * (columns - 1).clip(0)) ** 0.5
    return ((UNNOTICED + extra_noise) * (columns > 0) / subjects).clip(max=_MOST_UNNOTICED_SHARE)


def standard_error(pooled: Pooled) -> Array:
    """Return the paired standard error with its second-order term, which remains at zero gain."""
    return (pooled.se**2 + 2 * (pooled.mean.unnoticed / UNNOTICED) ** 2) ** 0.5


def _on_root_scale(centre: Array, margin: Array) -> Array:
    """Return the limit ``centre + margin``, taken on the square-root scale by the delta method."""
    root = centre.clip(0) ** 0.5
    return (root + ratio(margin, 2 * root)).clip(0) ** 2


def wald_limits(pooled: Pooled, alpha: float) -> Limits:
    """Return normal limits round the estimate, and the one-sided p-value."""
    z, se = special().ndtri(levels(alpha))[:, None, None], pooled.guarded_se
    low, high, bound = pooled.estimate + z * se
    return Limits(low, high, bound, one_sided(pooled.estimate, se))


def _repeated_split_limits(repeats: list[Comparison], alpha: float) -> Limits:
    """Return the limits that invert the combined test of several splits."""
    estimates = np.array([repeat.large - repeat.small for repeat in repeats])
    ses = np.sqrt([repeat.variance for repeat in repeats])
    return Limits(
        _lower_limits(estimates, ses, alpha / 2),
        -_lower_limits(-estimates, ses, alpha / 2),
        _lower_limits(estimates, ses, alpha),
        combine_p_values(one_sided(estimates, ses)),
    )


def _resampled_quantiles(findings: IntervalInputs, pooled: Pooled, alpha: float) -> np.ndarray:
    """Return the bootstrap's quantiles of the gain's noise, with the spread between repeats."""
    estimates = np.array([repeat.large - repeat.small for repeat in findings.repeats])
    shifts = (estimates - pooled.estimate) / np.sqrt(len(estimates))
    draws = [noise + shift for noise, shift in zip(findings.resampled, shifts, strict=True)]
    return np.quantile(np.concatenate(draws), levels(alpha), axis=0)


def combine_p_values(p_values: np.ndarray) -> np.ndarray:
    """Combine dependent p-values along the first axis (Vovk and Wang, Biometrika 2020)."""
    geometric = np.exp(np.log(np.maximum(p_values, 1e-300)).mean(0))
    return np.minimum(2 * np.minimum(len(p_values) * p_values.min(0), np.e * geometric), 1)


def _lower_limits(estimates: np.ndarray, ses: np.ndarray, level: float) -> np.ndarray:
    """Find the null importance at which the splits' combined p-value equals the level."""

    def excess(null: float, estimate: np.ndarray, se: np.ndarray) -> float:
        return float(combine_p_values(one_sided(estimate - null, se))) - level

    limits = estimates.min(0)
    for position in np.ndindex(limits.shape):
        estimate, se = estimates[:, *position], ses[:, *position]
        if (margin := _BRACKET_ERRORS * se.max()) > _ROUNDING_DOUBLE * np.abs(estimate).max():
            bracket = estimate.min() - margin, estimate.max() + margin
            limits[position] = brentq(
                excess, *bracket, (estimate, se), xtol=_ROOT_TOLERANCE * margin
            )
    return limits


def levels(alpha: float) -> np.ndarray:
    """Return the quantile levels of the lower, the upper and the one-sided limit."""
    return np.array([alpha / 2, 1 - alpha / 2, alpha])


def one_sided(estimate: Array, se: Array) -> Array:
    """Return the p-value against importance <= 0. With neither signal nor noise, it is one half."""
    least_se = by_precision(se, _ROUNDING_DOUBLE, _ROUNDING_SINGLE) * abs(estimate) + tiny(se)
    return special(estimate, se).ndtr(-estimate / namespace(estimate, se).maximum(se, least_se))
