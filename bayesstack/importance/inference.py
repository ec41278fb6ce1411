"""From predictiveness and influence values to intervals and p-values, for every measure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import brentq

from bayesstack.data.values import number_in, whole_number
from bayesstack.errors import choose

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

    @classmethod
    def read(cls, mode: Any, alpha: Any, clip: Any, bootstrap: Any) -> "Inference":
        """Validate the settings."""
        return cls(
            choose("inference", mode, {name: name for name in ("guarded", "split", "paired")}),
            number_in(alpha, "alpha", 0, 1, "()"),
            choose("clip", clip, {False: False, True: True}),
            0 if bootstrap is None else whole_number(bootstrap, "bootstrap", 20),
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

    def columns(self, repeats: list[Contrast]) -> dict[str, np.ndarray]:
        """The numeric columns of the table, each as time x group."""
        count, alpha = len(repeats), self.alpha
        large, small, variances = (
            np.array([getattr(r, name) for r in repeats]) for name in ("large", "small", "variance")
        )
        estimates = large - small
        estimate = estimates.mean(0)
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
        limits[1] = np.maximum(limits[1], undetectable)
        if self.mode == "paired":
            p_value = np.full_like(p_value, np.nan)
        least = 0 if self.clip else -np.inf
        columns = {
            "estimate": np.maximum(estimate, least),
            "se": se,
            **dict(
                zip(("ci_low", "ci_high", "lower_bound"), np.maximum(limits, least), strict=True)
            ),
            "p_value": p_value,
            "p_adjusted": holm(p_value),
            "large": large.mean(0),
            "small": small.mean(0),
            "achieved": np.maximum(achieved, least),
        }
        return columns | ({"spread": spread} if count > 1 else {})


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


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment along the last axis."""
    order = np.argsort(p_values, axis=-1)
    scaled = np.take_along_axis(p_values, order, -1) * np.arange(order.shape[-1], 0, -1)
    adjusted = np.minimum(np.maximum.accumulate(scaled, axis=-1), 1)
    return np.take_along_axis(adjusted, np.argsort(order, axis=-1), -1)
