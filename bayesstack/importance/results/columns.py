"""How uncertainty is reported: repeats, resampling and corrections around the core's limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayesstack.compute.arrays import Array
from bayesstack.data.counts import read_count
from bayesstack.data.values import number_in
from bayesstack.errors import choose, warn
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.intervals import MODES, IntervalInputs, conclude
from bayesstack.importance.predictiveness.comparison import Pooled
from bayesstack.importance.predictiveness.shares import ShapleyTerms
from bayesstack.importance.results.multiplicity import CORRECTIONS, at_any_time

_ROUNDING = 1e-9


@dataclass(frozen=True)
class InferenceSettings:
    """How uncertainty is reported."""

    mode: str
    alpha: float
    clip: bool
    bootstrap: int
    correction: str = "fwer"

    @classmethod
    def read(
        cls, mode: Any, alpha: Any, clip: Any, bootstrap: Any, correction: Any = "fwer"
    ) -> "InferenceSettings":
        """Validate the settings."""
        return cls(
            choose("inference", mode, {name: name for name in MODES}),
            number_in(alpha, "alpha", 0, 1, "()"),
            choose("clip", clip, {False: False, True: True}),
            0 if bootstrap is None else read_count(bootstrap, "bootstrap", 20),
            choose("correction", correction, {name: name for name in CORRECTIONS}),
        )

    @property
    def split(self) -> bool:
        """Whether the two sets are evaluated on different subjects."""
        return self.mode == "split"

    def set_limits(
        self,
        name: str,
        value: Array,
        held_out: Array,
        se: Array,
        bounds: tuple[float, float] = (-np.inf, np.inf),
    ) -> dict[str, Array]:
        """Limits for a set's predictiveness, which reach round its value with no allowance too."""
        half = ndtri(1 - self.alpha / 2) * se
        return {
            f"{name}_low": (np.minimum(value, held_out) - half).clip(*bounds),
            f"{name}_high": (np.maximum(value, held_out) + half).clip(*bounds),
        }

    def columns(self, found: IntervalInputs, is_shared: bool = False) -> dict[str, Array]:
        """The numeric columns of the table, each as time x group.

        ``is_shared`` marks Shapley shares, which must sum to the gain from all of the groups.
        """
        pooled, evidence = Pooled.from_repeats(found.repeats), found.evidence
        estimate, se, limits = conclude(found, self.mode, self.alpha)
        if is_shared and evidence is not None:
            estimate = ShapleyTerms.rebalanced(estimate, limits.lower_bound, pooled.estimate.sum(1))
        large, small, p_value = pooled.mean.large, pooled.mean.small, limits.p_value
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
            "se": se,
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
        } | ({"spread": pooled.spread} if len(found.repeats) > 1 else {})

    def bands(
        self, levels: np.ndarray, columns: dict[str, Array], found: IntervalInputs
    ) -> dict[str, Array]:
        """The limits at each group's level for all times at once."""
        low, high = columns["ci_low"].copy(), columns["ci_high"].copy()
        for group in np.flatnonzero(levels < self.alpha).tolist():
            limits = conclude(found.of_group(group), self.mode, levels[group]).limits
            low[:, group] = np.minimum(low[:, group], limits.ci_low[:, 0])
            high[:, group] = np.maximum(high[:, group], limits.ci_high[:, 0])
        if (tests := found.evidence) is not None:  # their dependence over time is their own
            at_landmarks = at_any_time(columns["p_value"], tests.null, tests.used)[0]
            low = np.where(at_landmarks < self.alpha / 2, low, 0)
        return {"band_low": low.clip(0 if self.clip else -np.inf), "band_high": high}

    def _corrected(self, p_value: np.ndarray, evidence: Evidence | None) -> list[np.ndarray]:
        """P-values that allow for the groups, for the times, and for both."""
        if self.mode == "paired":
            return [p_value] * 3
        evidence = evidence or Evidence.none(*p_value.shape)
        correct, drawn = CORRECTIONS[self.correction], evidence.used
        adjusted = [correct(*one, drawn) for one in zip(p_value, evidence.null, strict=True)]
        overall, null = at_any_time(p_value, evidence.null, drawn)
        if (whole := evidence.overall) is not None:  # only a covariance test has this further one
            both = np.vstack([p_value, whole.p_value()]), np.vstack([evidence.null, whole.null])
            with_whole, null = at_any_time(*both, drawn)
            overall = np.where(drawn, with_whole, overall)
        return list(np.broadcast_arrays(adjusted, overall, correct(overall, null, drawn)))
