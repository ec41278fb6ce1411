"""From predictiveness and influence values to intervals and p-values, for every measure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import brentq

from bayesstack.data.values import number_in, whole_number
from bayesstack.errors import choose
from bayesstack.importance.testing.evidence import Evidence
from bayesstack.importance.testing.multiplicity import CORRECTIONS, at_any_time

GUARD = 0.3
"""The share of the standard error of sample splitting that ``guarded`` adds, in quadrature."""


@dataclass(frozen=True)
class Contrast:
    """One repeat's comparisons under one measure. Each array is time x group.

    Attributes:
        large: The large set's predictiveness.
        small: The small set's.
        variance: That of their difference, guard included.
        largest_share: The most that one subject contributes to the variance.
        resampled: Resample x time x group: bootstrap deviations from the estimate.
        allowance: The part of their difference that allows for the learners' error.
        headroom: What the upper limit adds to the gain with no allowance, beside its noise.
        undetectable: The least that the upper limit may be.
    """

    large: np.ndarray
    small: np.ndarray
    variance: np.ndarray
    largest_share: np.ndarray
    resampled: np.ndarray | None
    allowance: np.ndarray | float = 0.0
    headroom: np.ndarray | float = 0.0
    undetectable: np.ndarray | float = -np.inf


@dataclass(frozen=True)
class Inference:
    """How uncertainty is reported."""

    mode: str
    alpha: float
    clip: bool
    bootstrap: int
    correction: str = "fwer"

    @classmethod
    def read(
        cls, mode: Any, alpha: Any, clip: Any, bootstrap: Any, correction: Any = "fwer"
    ) -> "Inference":
        """Validate the settings."""
        return cls(
            choose("inference", mode, {name: name for name in ("guarded", "split", "paired")}),
            number_in(alpha, "alpha", 0, 1, "()"),
            choose("clip", clip, {False: False, True: True}),
            0 if bootstrap is None else whole_number(bootstrap, "bootstrap", 20),
            choose("correction", correction, {name: name for name in CORRECTIONS}),
        )

    @property
    def split(self) -> bool:
        """Whether the two sets are evaluated on different subjects."""
        return self.mode == "split"

    def contrast(
        self,
        values: np.ndarray,
        influence: np.ndarray,
        large: np.ndarray,
        small: np.ndarray,
        resampled: np.ndarray | None,
    ) -> Contrast:
        """Compare cells. Under splitting their subjects differ, so the variances simply add."""
        guard = 2 * GUARD**2 * (self.mode == "guarded")
        variance, largest = np.empty((2, *large.shape))
        for where in np.ndindex(large.shape):
            a, b = influence[large[where]], influence[small[where]]
            squares = (a - b) ** 2 + guard * (a**2 + b**2)
            variance[where], largest[where] = squares.sum(), squares.max()
        deviations = None
        if resampled is not None:
            off = resampled[np.isfinite(resampled).all(1)] - values
            # Other resamples stand for the independent halves that splitting would have had.
            apart = np.roll(off, 1, 0)[:, large] - np.roll(off, 2, 0)[:, small]
            deviations = off[:, large] - off[:, small] + np.sqrt(guard) * apart
        share = largest / np.maximum(variance, 1e-300)
        return Contrast(values[large], values[small], variance, share, deviations)

    def columns(
        self, repeats: list[Contrast], evidence: Evidence | None = None, added: bool = False
    ) -> dict[str, np.ndarray]:
        """The numeric columns of the table, each as time x group.

        Args:
            repeats: Each repeat's comparisons.
            evidence: The covariance tests. If given, even for no group, limits follow the p-value
                and nothing is negative.
            added: Whether the groups are added to one baseline, rather than left out of one set.
        """
        count, alpha = len(repeats), self.alpha
        large, small, variances = (
            np.array([getattr(r, name) for r in repeats]) for name in ("large", "small", "variance")
        )
        estimates = large - small
        estimate, large, small = estimates.mean(0), large.mean(0), small.mean(0)
        spread = estimates.std(0, ddof=1) if count > 1 else np.zeros_like(estimate)
        se = np.sqrt(variances.mean(0) + spread**2 / count)
        allowance, headroom, undetectable = (
            np.mean([getattr(r, name) for r in repeats], 0)
            for name in ("allowance", "headroom", "undetectable")
        )
        # An allowance is no evidence of an effect, so it raises only the upper limit.
        achieved = estimate - allowance
        shown = np.minimum(achieved, estimate)
        centres = np.stack([shown, achieved + headroom, shown])
        levels = np.array([alpha / 2, 1 - alpha / 2, alpha])
        limits = centres + special.ndtri(levels)[:, None, None] * se
        p_value = _one_sided(shown, se)
        if self.split and count > 1:
            ses = np.sqrt(variances)
            p_value = combine_p_values(_one_sided(estimates, ses))
            limits = np.array([
                _lower_limits(estimates, ses, alpha / 2),
                -_lower_limits(-estimates, ses, alpha / 2),
                _lower_limits(estimates, ses, alpha),
            ])  # fmt: skip
        if self.bootstrap:
            shifts = (estimates - estimate) / np.sqrt(count)
            draws = np.concatenate([r.resampled + s for r, s in zip(repeats, shifts, strict=True)])
            limits = centres + np.quantile(draws, levels, axis=0)
            if evidence is not None:
                p_value = np.maximum(p_value, _percentile_of_zero(shown + draws))
        limits[1] = np.maximum(limits[1], undetectable)
        if evidence is not None:
            p_value = np.where(evidence.used, evidence.p_value(), p_value)
            raised, limits = evidence.agreeing(estimate, limits, undetectable, p_value, alpha)
            # The set that the groups share keeps its value.
            large, small = (small + raised, small) if added else (large, large - raised)
            estimate = raised
        if self.mode == "paired":
            p_value = np.full_like(p_value, np.nan)
        p_adjusted, p_overall, p_overall_adjusted = self._corrected(p_value, evidence)
        least = 0 if self.clip else -np.inf
        ci_low, ci_high, lower_bound = np.maximum(limits, least)
        return {
            "estimate": np.maximum(estimate, least),
            "se": se,
            "ci_low": ci_low,
            "ci_high": ci_high,
            "lower_bound": lower_bound,
            "p_value": p_value,
            "p_adjusted": p_adjusted,
            "large": large,
            "small": small,
            "achieved": np.maximum(achieved, least),
            "p_overall": p_overall,
            "p_overall_adjusted": p_overall_adjusted,
        } | ({"spread": spread} if count > 1 else {})

    def _corrected(self, p_value: np.ndarray, evidence: Evidence | None) -> list[np.ndarray]:
        """P-values that allow for the groups, for the times, and for both."""
        if self.mode == "paired":
            return [p_value] * 3
        evidence = evidence or Evidence.none(*p_value.shape)
        correct, drawn = CORRECTIONS[self.correction], evidence.used
        adjusted = [correct(*one, drawn) for one in zip(p_value, evidence.null, strict=True)]
        overall, null = at_any_time(p_value, evidence.null, drawn)
        return list(np.broadcast_arrays(adjusted, overall, correct(overall, null, drawn)))


def _percentile_of_zero(draws: np.ndarray) -> np.ndarray:
    """The level at which ``np.quantile`` gives zero, along the first axis."""
    levels = np.linspace(0, 1, len(draws))
    return np.apply_along_axis(lambda values: np.interp(0, np.sort(values), levels), 0, draws)


def _one_sided(estimate: np.ndarray, se: np.ndarray) -> np.ndarray:
    """The p-value against importance <= 0. With neither signal nor noise, it is one half."""
    scale = np.maximum(se, 1e-12 * np.abs(estimate) + 1e-300)
    return special.ndtr(-estimate / scale)


def combine_p_values(p_values: np.ndarray) -> np.ndarray:
    """Vovk and Wang's rule for dependent p-values (Biometrika 2020), along the first axis."""
    geometric = np.exp(np.log(np.maximum(p_values, 1e-300)).mean(0))
    return np.minimum(2 * np.minimum(len(p_values) * p_values.min(0), np.e * geometric), 1)


def _lower_limits(estimates: np.ndarray, ses: np.ndarray, level: float) -> np.ndarray:
    """The null value at which the combined p-value equals the level."""

    def excess(null: float, estimate: np.ndarray, se: np.ndarray) -> float:
        return float(combine_p_values(_one_sided(estimate - null, se))) - level

    limits = estimates.min(0)
    for where in np.ndindex(limits.shape):
        estimate, se = estimates[:, *where], ses[:, *where]
        if (reach := 40 * se.max()) > 1e-12 * np.abs(estimate).max():
            bracket = estimate.min() - reach, estimate.max() + reach
            limits[where] = brentq(excess, *bracket, (estimate, se), xtol=1e-14 * reach)
    return limits
