"""The estimate, its limits and its p-value. Every importance's ``ci_high`` is made here.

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

# benchmarks/ablation.py measures what each of the two constants buys.
MISSED = 2.5
"""What the learners miss of a signal that they find, as a multiple of their instability. Where a
shape is hard for them, they select other terms in each fold, and leave out fainter ones."""

UNNOTICED = 12.0
"""A column goes unnoticed if it explains up to this many n-ths of the unexplained variance."""


class IntervalInputs(NamedTuple):
    """All that one measure's estimates, limits and p-values are made from.

    Attributes:
        repeats: Each repeat's comparisons.
        resampled: Each repeat's bootstrap deviations, if any, as resample x time x group.
        evidence: The covariance tests. If given, even for no group, the default rule applies.
        largest: The most that any group can add.
    """

    repeats: list[Comparison]
    resampled: Sequence[np.ndarray] = ()
    evidence: Evidence | None = None
    largest: float = np.inf

    def of_group(self, group: int) -> "IntervalInputs":
        """Those of one group, as far as its limits need them."""
        one, tests = np.s_[group : group + 1], self.evidence
        if tests is not None:
            tests = tests._replace(parts=take(tests.parts, np.s_[:, one]), used=tests.used[one])
        resampled = [values[..., one] for values in self.resampled]
        return IntervalInputs(take(self.repeats, np.s_[:, one]), resampled, tests, self.largest)


class Limits(NamedTuple):
    """The two-sided limits, the one-sided one, and the p-value against no importance."""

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
    """Apply the default rule. A lower limit is positive exactly where its test rejects.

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


def wald_limits(pooled: Pooled, alpha: float) -> Limits:
    """Return normal limits round the estimate."""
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
    """Vovk and Wang's rule for dependent p-values (Biometrika 2020), along the first axis."""
    geometric = np.exp(np.log(np.maximum(p_values, 1e-300)).mean(0))
    return np.minimum(2 * np.minimum(len(p_values) * p_values.min(0), np.e * geometric), 1)


def _lower_limits(estimates: np.ndarray, ses: np.ndarray, level: float) -> np.ndarray:
    """The null value at which the combined p-value equals the level."""

    def excess(null: float, estimate: np.ndarray, se: np.ndarray) -> float:
        return float(combine_p_values(one_sided(estimate - null, se))) - level

    limits = estimates.min(0)
    for where in np.ndindex(limits.shape):
        estimate, se = estimates[:, *where], ses[:, *where]
        if (reach := 40 * se.max()) > 1e-12 * np.abs(estimate).max():
            bracket = estimate.min() - reach, estimate.max() + reach
            limits[where] = brentq(excess, *bracket, (estimate, se), xtol=1e-14 * reach)
    return limits


def levels(alpha: float) -> np.ndarray:
    """The quantiles that the three limits are."""
    return np.array([alpha / 2, 1 - alpha / 2, alpha])


def one_sided(estimate: Array, se: Array) -> Array:
    """The p-value against importance <= 0. With neither signal nor noise, it is one half."""
    least = by_precision(se, 1e-12, 1e-7) * abs(estimate) + tiny(se)
    return special(estimate, se).ndtr(-estimate / namespace(estimate, se).maximum(se, least))
