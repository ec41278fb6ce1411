"""Elastic-net Cox paths for several training sets at once, on working sets of features."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesstack.compute.arrays import take
from bayesstack.compute.mapping import map_over
from bayesstack.compute.runtime import BRIEF_ROWS, double_precision, one_blas_thread
from bayesstack.core.cox import (
    RiskSets,
    centred,
    cox_loss,
    elastic_net_cox,
    newton_cox,
    risk_sets,
    risk_totals,
)
from bayesstack.core.sample import Sample, Survival
from bayesstack.errors import InputError
from bayesstack.progress import steps


def time_ranks(outcome: Survival) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Time, event and entry, with times as ranks so that float32 cannot create a tie."""
    times, rank = np.unique(outcome.time, return_inverse=True)
    entry = (
        None if outcome.entry is None else 2 * np.searchsorted(times, outcome.entry, "right") - 1
    )
    return 2 * rank, outcome.event, entry


def risk_spans(outcome: Survival) -> tuple[np.ndarray, np.ndarray]:
    """How many distinct event times have passed at each row's entry, and at its exit."""
    times = np.unique(outcome.time[outcome.event])
    last = np.searchsorted(times, outcome.time, "right")
    first = 0 * last if outcome.entry is None else np.searchsorted(times, outcome.entry, "right")
    return first, last


def without_idle_outliers(sample: Sample, outcome: Survival) -> Sample:
    """With the mean in place of any extreme value in a row that is in no risk set.

    Such a row adds nothing to the partial likelihood. Its value would still set a column's scale,
    and make every other row's relative risk underflow. A value is extreme if it lies further from
    the range of the rows at risk than that range is wide.
    """
    idle = np.equal(*risk_spans(outcome))
    if not idle.any():
        return sample
    given, used = sample.values, ~idle[:, None]
    low, high = given.min(0, initial=np.inf, where=used), given.max(0, initial=-np.inf, where=used)
    extreme = (given < low - (high - low)) | (given > high + (high - low))
    if not extreme.any():
        return sample
    values = np.where(extreme, given.mean(0, where=used).clip(low, high), given)
    return replace(sample, features=replace(sample.features, values=values))


def _sets(weight: Array, time: Array, event: Array, entry: Array | None, efron: bool) -> RiskSets:
    return risk_sets(time, event, weight, entry, efron=efron)


def fold_risk_sets(outcome: Survival, weights: np.ndarray, efron: bool) -> RiskSets:
    """The risk sets under each row of weights."""
    brief = weights.size <= BRIEF_ROWS
    return map_over(_sets, weights, *time_ranks(outcome), brief=brief, efron=efron)


def _hazard_steps(item: Any) -> tuple[Array, Array]:
    log_risk, sets = item
    relative = centred(log_risk, sets)
    return sets.tied_weight / risk_totals(jnp.exp(relative), sets), (log_risk - relative)[0]


def log_baseline(
    outcome: Survival, weight: np.ndarray, log_risk: np.ndarray, efron: bool
) -> np.ndarray:
    """The log of Breslow's or Efron's cumulative hazard at each distinct time, at log risk 0."""
    sets = fold_risk_sets(outcome, weight[None], efron)
    jumps, top = take(
        map_over(_hazard_steps, (log_risk[None], sets), brief=len(weight) <= BRIEF_ROWS), 0
    )
    with np.errstate(divide="ignore"):
        return np.log(np.cumsum(np.bincount(time_ranks(outcome)[0] // 2, jumps))) - top


def _loss(item: Any) -> tuple[Array, Array]:
    return jax.value_and_grad(cox_loss)(*item)


def _solve(item: Any, lasso: Array, ridge: Array, tolerance: Array) -> Any:
    design, sets, start, curvature = item
    point = elastic_net_cox(design, sets, lasso, ridge, start, curvature, tolerance)
    return point, point.coefficients @ design


def _newton(item: Any) -> Any:
    return newton_cox(*item)


def _aliased(design: np.ndarray) -> np.ndarray:
    """Which standardised columns, given as rows, vary but are determined by earlier ones."""
    gram = design @ design.T
    sizes, aliased = gram.diagonal().copy(), np.zeros(len(gram), bool)
    for j in np.flatnonzero(sizes):
        aliased[j] = gram[j, j] < 1e-11 * sizes[j]
        if not aliased[j]:
            gram[j + 1 :, j + 1 :] -= np.outer(gram[j + 1 :, j], gram[j, j + 1 :] / gram[j, j])
    return aliased


class CoxPaths:
    """The state of a warm-started path in each training set.

    Features are standardised within each training set. Only a working set of them is ever
    gathered, and the optimality conditions of all the others are checked by one product.

    Attributes:
        coefficients: Training set x feature, on each set's standardised scale.
        log_risk: Training set x subject, for every subject.
        converged: Whether the first set's solves have.
        aliased: The features that a last solve with no penalty had to leave out.
    """

    def __init__(
        self,
        values: np.ndarray,
        outcome: Survival,
        weights: np.ndarray,
        l1_ratio: float,
        efron: bool,
    ) -> None:
        share = weights / weights.sum(1, keepdims=True)
        self.columns = np.ascontiguousarray((values - share[0] @ values).T)
        squares = share @ (self.columns**2).T
        variance = squares - (share @ self.columns.T) ** 2
        varies = (variance > 1e-12 * squares) & (np.ptp(values, axis=0) > 0)
        self.inverse_scale = varies / np.sqrt(np.where(varies, variance, 1))
        self.sets, self.l1_ratio = fold_risk_sets(outcome, weights, efron), l1_ratio
        self.coefficients = np.zeros(variance.shape)
        self.log_risk = np.zeros(weights.shape)
        self.converged, self.aliased = True, np.zeros(values.shape[1], bool)
        self._curvature = np.ones(len(weights))
        self._rotation: list[np.ndarray] | None = None
        self._update_gradient()
        self.largest_penalty = float(np.abs(self._gradient[0]).max(initial=1e-12)) / max(
            l1_ratio, 1e-3
        )
        self._last_lasso = self.largest_penalty * l1_ratio
        self._least_scale = 0.15 * self._last_lasso * (values.shape[1] > len(values))

    def _update_gradient(self) -> None:
        residual = map_over(_loss, (self.log_risk, self.sets))[1]
        self._gradient = (residual @ self.columns.T) * self.inverse_scale

    def log_likelihood(self, sets: RiskSets) -> np.ndarray:
        """The log partial likelihood of each fit's log risks, under the given risk sets."""
        return -map_over(_loss, (self.log_risk, sets))[0] * sets.weight.sum(1)

    def _run(
        self, design: np.ndarray, start: np.ndarray, penalty: float, tolerance: float
    ) -> np.ndarray:
        penalties = np.array([penalty * self.l1_ratio, penalty * (1 - self.l1_ratio), tolerance])
        point, self.log_risk = map_over(
            _solve, (design, self.sets, start, self._curvature), *penalties
        )
        self._curvature = point.curvature
        self.converged &= bool(point.converged[0])
        return point.coefficients

    def _unpenalised(self) -> None:
        features, subjects = self.columns.shape
        if features >= subjects:
            raise InputError(
                f"There are {features:,} columns for {subjects:,} subjects, "
                "so penalty must be above 0."
            )
        self.aliased = _aliased(self.columns * self.inverse_scale[0, :, None])
        design = self.columns * (self.inverse_scale * ~self.aliased)[..., None]
        point = map_over(_newton, (design, self.sets))
        self.coefficients, self.converged = point.coefficients, bool(point.converged[0])
        self.log_risk = np.einsum("kp,kpn->kn", self.coefficients, design)

    def _wide_ridge(self, penalty: float, tolerance: float) -> None:
        """A ridge solution lies in the span of the subjects, so it is found in that basis."""
        if self._rotation is None:
            grams = [(self.columns.T * scale**2) @ self.columns for scale in self.inverse_scale]
            values, vectors = np.linalg.eigh(np.array(grams))
            is_positive = values > 1e-10 * values[:, -1:]
            positive = np.where(is_positive, values, 0)
            roots = np.sqrt(positive)[..., None]
            axes = vectors.swapaxes(1, 2)
            self._rotation = [axes * roots, axes / np.where(roots > 0, roots, np.inf), 0 * values]
        design, back, start = self._rotation
        self._rotation[2] = rotated = self._run(design, start, penalty, tolerance)
        self.coefficients = (
            np.einsum("kr,krn->kn", rotated, back) @ self.columns.T * self.inverse_scale
        )

    def move_to(self, penalty: float, precision: float) -> None:
        """Solve at a penalty, until the optimality conditions hold to that share of it."""
        features, subjects = self.columns.shape
        lasso = penalty * self.l1_ratio
        # Far down a wide lasso path the fit interpolates the data, and more digits cost minutes.
        scale = max(lasso, 1e-2 * penalty, self._least_scale)
        tolerance = max(precision * scale, 1e-10 if double_precision() else 2e-6)
        self.aliased = np.zeros(features, bool)
        if features == 0:
            return
        if penalty == 0:
            self._unpenalised()
        elif lasso == 0 and features > subjects:
            self._wide_ridge(penalty, tolerance)
        else:
            threshold, outside = lasso - 0.5 * abs(self._last_lasso - lasso), np.array(True)
            while outside.any():
                priority = np.where(self.coefficients != 0, np.inf, np.abs(self._gradient))
                active = int((self.coefficients != 0).sum(1).max())
                wanted = min(
                    int((priority >= threshold).sum(1).max()), active + max(active // 4, 64)
                )
                size = min(
                    128 if wanted <= 128 else 1 << max(wanted - 1, 511).bit_length(), features
                )
                working = np.sort(np.argpartition(-priority, size - 1, axis=1)[:, :size], axis=1)
                design = self.columns[working]
                design *= np.take_along_axis(self.inverse_scale, working, 1)[..., None]
                start = np.take_along_axis(self.coefficients, working, 1)
                np.put_along_axis(
                    self.coefficients, working, self._run(design, start, penalty, tolerance), 1
                )
                self._update_gradient()
                outside = np.abs(self._gradient) > lasso + tolerance
                np.put_along_axis(outside, working, False, 1)
                threshold = lasso
        self._last_lasso = lasso

    def polish(self, start: np.ndarray, penalty: float) -> np.ndarray:
        """The first set's solution to full precision, from a start; both on the original scale."""
        self.coefficients = start / np.where(self.inverse_scale > 0, self.inverse_scale, np.inf)
        self.converged, self._last_lasso = True, penalty * self.l1_ratio
        self._gradient = np.zeros_like(self._gradient)
        self.move_to(penalty, 1e-6)
        return self.coefficients[0] * self.inverse_scale[0]

    def along(self, penalties: np.ndarray, precision: float) -> Iterator[np.ndarray]:
        """Move along the penalties, yielding the first set's coefficients on the original scale."""
        before = self.coefficients
        for k, penalty in enumerate(steps(list(penalties))):
            last = self.coefficients.copy()
            if k > 1 and penalty > 0:
                # The path is nearly straight in the log of the penalty, so start on its secant.
                logs = np.log(penalties[k - 2 : k + 1])
                gaps = np.diff(logs)
                ahead = last + min(gaps[1] / gaps[0], 1) * (last - before)
                self.coefficients = np.where(ahead * last > 0, ahead, 0)
            with one_blas_thread():
                self.move_to(penalty, precision)
            before = last
            yield self.coefficients[0] * self.inverse_scale[0]
