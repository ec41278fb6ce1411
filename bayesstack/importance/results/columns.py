"""The numeric columns of a result's table.

``intervals.conclude`` gives the estimates, limits and p-values. This module adds clipping, the
corrections for many groups and times, the simultaneous bands, and the limits of each feature set's
predictiveness. ``tables`` and ``permutation_importance`` call it.
"""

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

# An upper limit is negative only if it is below zero by more than this share of the predictiveness.
# Anything less is rounding error.
_ROUNDING = 1e-9
_LEAST_RESAMPLES = 20  # A bootstrap with fewer resamples than this is refused.


@dataclass(frozen=True)
class InferenceSettings:
    """The user's choices of how uncertainty is reported.

    Attributes:
        mode: ``"guarded"``, ``"split"`` or ``"paired"``.
        alpha: One minus the confidence level.
        clip: Whether negative values are shown as zero.
        bootstrap: The number of resamples, or 0 for no bootstrap.
        correction: The correction for the number of groups, ``"fwer"`` or ``"fdr"``.
    """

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
            0 if bootstrap is None else read_count(bootstrap, "bootstrap", _LEAST_RESAMPLES),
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
        """Return Wald limits for a feature set's predictiveness.

        They cover both ``value``, which may allow for the learners' error, and ``held_out``, which
        does not.
        """
        half_width = ndtri(1 - self.alpha / 2) * se
        return {
            f"{name}_low": (np.minimum(value, held_out) - half_width).clip(*bounds),
            f"{name}_high": (np.maximum(value, held_out) + half_width).clip(*bounds),
        }

    def columns(self, found: IntervalInputs, is_shared: bool = False) -> dict[str, Array]:
        """Return the estimates, limits and p-values of the table, each as time x group.

        ``is_shared`` marks Shapley shares, which must sum to the gain from all of the groups.
        """
        pooled = Pooled.from_repeats(found.repeats)
        evidence = found.evidence
        estimate, se, limits = conclude(found, self.mode, self.alpha)
        if is_shared and evidence is not None:
            estimate = ShapleyTerms.rebalanced(estimate, limits.lower_bound, pooled.estimate.sum(1))
        large, small = pooled.mean.large, pooled.mean.small
        p_value = limits.p_value
        p_adjusted, p_overall, p_overall_adjusted = self._corrected(p_value, evidence)
        if negative := int((limits[1] < -_ROUNDING * np.abs(large)).sum()):
            warn(
                f"{negative} interval(s) lie wholly below zero: prediction is better without those "
                "groups. That is no importance. Suspect an overfitted model, or too few subjects."
            )
        floor = 0 if self.clip else -np.inf
        ci_low, ci_high, lower_bound = np.maximum(limits[:3], floor)
        return {
            "estimate": np.maximum(estimate, floor),
            "se": se,
            "ci_low": ci_low,
            "ci_high": ci_high,
            "lower_bound": lower_bound,
            "p_value": p_value,
            "p_adjusted": p_adjusted,
            "large": large,
            "small": small,
            "achieved": np.maximum(pooled.achieved, floor),
            "p_overall": p_overall,
            "p_overall_adjusted": p_overall_adjusted,
        } | ({"spread": pooled.spread} if len(found.repeats) > 1 else {})

    def bands(
        self, levels: np.ndarray, columns: dict[str, Array], found: IntervalInputs
    ) -> dict[str, Array]:
        """Return limits that hold at all times at once.

        They are each group's pointwise limits at its stricter level, which
        ``Influence.band_levels`` gives.
        """
        low, high = columns["ci_low"].copy(), columns["ci_high"].copy()
        for group in np.flatnonzero(levels < self.alpha).tolist():
            limits = conclude(found.of_group(group), self.mode, levels[group]).limits
            low[:, group] = np.minimum(low[:, group], limits.ci_low[:, 0])
            high[:, group] = np.maximum(high[:, group], limits.ci_high[:, 0])
        # The covariance tests have their own dependence over time, which their null draws show. The
        # lower edge stays at zero unless they reject after allowing for the number of times.
        if (tests := found.evidence) is not None:
            p_any_landmark = at_any_time(columns["p_value"], tests.null, tests.used)[0]
            low = np.where(p_any_landmark < self.alpha / 2, low, 0)
        return {"band_low": low.clip(0 if self.clip else -np.inf), "band_high": high}

    def _corrected(self, p_value: np.ndarray, evidence: Evidence | None) -> list[np.ndarray]:
        """Return p-values that allow for the number of groups, for that of times, and for both."""
        if self.mode == "paired":
            return [p_value] * 3
        evidence = evidence or Evidence.none(*p_value.shape)
        correct = CORRECTIONS[self.correction]
        has_draws = evidence.used
        adjusted = [
            correct(*at_time, has_draws) for at_time in zip(p_value, evidence.null, strict=True)
        ]
        overall, null = at_any_time(p_value, evidence.null, has_draws)
        # A group with a covariance test also has a test of the mean risk over follow-up, which
        # counts as one more time.
        if (follow_up := evidence.overall) is not None:
            all_tests = (
                np.vstack([p_value, follow_up.p_value()]),
                np.vstack([evidence.null, follow_up.null]),
            )
            with_follow_up, null = at_any_time(*all_tests, has_draws)
            overall = np.where(has_draws, with_follow_up, overall)
        return list(np.broadcast_arrays(adjusted, overall, correct(overall, null, has_draws)))
