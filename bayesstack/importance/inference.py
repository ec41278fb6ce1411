"""How uncertainty is reported: repeats, resampling and corrections around the core's limits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from bayesstack.core.arrays import Array, take
from bayesstack.core.estimation.inference import (
    MODES,
    Comparison,
    Limits,
    Pooled,
    levels,
    one_sided,
)
from bayesstack.core.estimation.testing.evidence import Evidence
from bayesstack.data.values import number_in, whole_number
from bayesstack.errors import choose, warn
from bayesstack.importance.multiplicity import CORRECTIONS, at_any_time

_ROUNDING = 1e-9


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
            choose("inference", mode, {name: name for name in MODES}),
            number_in(alpha, "alpha", 0, 1, "()"),
            choose("clip", clip, {False: False, True: True}),
            0 if bootstrap is None else whole_number(bootstrap, "bootstrap", 20),
            choose("correction", correction, {name: name for name in CORRECTIONS}),
        )

    @property
    def split(self) -> bool:
        """Whether the two sets are evaluated on different subjects."""
        return self.mode == "split"

    def set_limits(self, name: str, value: Array, held_out: Array, se: Array) -> dict[str, Array]:
        """Limits for a set's predictiveness, which reach round its value with no allowance too."""
        half = ndtri(1 - self.alpha / 2) * se
        return {
            f"{name}_low": np.minimum(value, held_out) - half,
            f"{name}_high": np.maximum(value, held_out) + half,
        }

    def _limits(
        self, pooled: Pooled, repeats: list[Comparison], resampled: list[np.ndarray], tested: bool
    ) -> Limits:
        """Wald's, unless there are several splits to combine, or resamples."""
        limits, alpha = pooled.wald(self.alpha), self.alpha
        estimates = np.array([r.large - r.small for r in repeats])
        if self.split and len(repeats) > 1:
            ses = np.sqrt([r.variance for r in repeats])
            limits = Limits(
                _lower_limits(estimates, ses, alpha / 2),
                -_lower_limits(-estimates, ses, alpha / 2),
                _lower_limits(estimates, ses, alpha),
                combine_p_values(one_sided(estimates, ses)),
            )
        if not resampled:
            return limits
        shifts, centres = (estimates - pooled.estimate) / np.sqrt(len(repeats)), pooled.centres()
        draws = np.concatenate([own + shift for own, shift in zip(resampled, shifts, strict=True)])
        p_value = limits.p_value
        if tested:
            p_value = np.maximum(p_value, _percentile_of_zero(centres[0] + draws))
        return Limits._make([*centres + np.quantile(draws, levels(alpha), axis=0), p_value])

    def columns(
        self,
        repeats: list[Comparison],
        evidence: Evidence | None = None,
        added: bool = False,
        resampled: list[np.ndarray] | None = None,
    ) -> dict[str, Array]:
        """The numeric columns of the table, each as time x group.

        Args:
            repeats: Each repeat's comparisons.
            evidence: The covariance tests. If given, even for no group, limits follow the p-value
                and nothing is negative.
            added: Whether the groups are added to one baseline, rather than left out of one set.
            resampled: Each repeat's bootstrap deviations, as resample x time x group.
        """
        pooled = Pooled.of(repeats)
        limits = self._limits(pooled, repeats, resampled or [], evidence is not None)
        estimate, limits = pooled.concluded(limits, evidence, self.alpha)
        large, small, p_value = pooled.mean.large, pooled.mean.small, limits.p_value
        if evidence is not None:  # the set that the groups share keeps its value
            large, small = (small + estimate, small) if added else (large, large - estimate)
        if self.mode == "paired":
            p_value = np.full_like(p_value, np.nan)
        p_adjusted, p_overall, p_overall_adjusted = self._corrected(p_value, evidence)
        if below := int((limits[1] < -_ROUNDING * np.abs(large)).sum()):
            warn(
                f"{below} interval(s) lie wholly below zero: prediction is better without those "
                "groups. That is no importance. Suspect an overfitted model, or too few subjects."
            )
        least = 0 if self.clip else -np.inf
        ci_low, ci_high, lower_bound = np.maximum(limits[:3], least)
        return {
            "estimate": np.maximum(estimate, least),
            "se": pooled.se,
            "ci_low": ci_low,
            "ci_high": ci_high,
            "lower_bound": lower_bound,
            "p_value": p_value,
            "p_adjusted": p_adjusted,
            "large": large,
            "small": small,
            "achieved": np.maximum(pooled.achieved, least),
            "p_overall": p_overall,
            "p_overall_adjusted": p_overall_adjusted,
        } | ({"spread": pooled.spread} if len(repeats) > 1 else {})

    def bands(
        self,
        levels: np.ndarray,
        columns: dict[str, Array],
        repeats: list[Comparison],
        evidence: Evidence | None,
        resampled: list[np.ndarray],
    ) -> dict[str, Array]:
        """The limits at each group's level for all times at once. See ``columns`` for the rest."""
        low, high = columns["ci_low"].copy(), columns["ci_high"].copy()
        for group in np.flatnonzero(levels < self.alpha):
            one, level = np.s_[group : group + 1], float(levels[group])
            own, tests = take(repeats, np.s_[:, one]), None
            if evidence is not None:
                parts = take(evidence.parts, np.s_[:, one])
                tests = evidence._replace(parts=parts, used=evidence.used[one])
            pooled, draws = Pooled.of(own), [values[..., one] for values in resampled]
            limits = replace(self, alpha=level)._limits(pooled, own, draws, tests is not None)
            limits = pooled.concluded(limits, tests, level)[1]
            low[:, one] = np.minimum(low[:, one], limits.ci_low)
            high[:, one] = np.maximum(high[:, one], limits.ci_high)
        if evidence is not None:  # the tests at different times have a dependence of their own
            low = np.where(columns["p_overall"] < self.alpha / 2, low, 0)
        return {"band_low": low.clip(0 if self.clip else -np.inf), "band_high": high}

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
