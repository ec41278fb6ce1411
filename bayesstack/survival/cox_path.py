"""Elastic-net Cox paths, for several training sets at once.

``CoxNet`` and ``CoxNetCV`` move a ``CoxPaths`` along their penalties. It decides in NumPy which
features to work on, and calls the JAX solvers of ``core.cox`` on those. The functions for risk sets
and the baseline hazard also serve ``cox_errors`` and ``DeepSurv``.
"""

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

# A column is aliased if the earlier columns leave less than this share of its sum of squares.
_ALIASED_SHARE = 1e-11
# A column is constant in a training set if its variance is below this share of its mean square.
_CONSTANT_SHARE = 1e-12
# An eigenvalue of the subjects' Gram matrix counts as zero below this share of the largest.
_LEAST_EIGENVALUE_SHARE = 1e-10

# These floors keep the largest penalty positive with no features, and finite for ridge.
_LEAST_GRADIENT = 1e-12
_LEAST_L1_RATIO = 1e-3

# A solve's tolerance is a share of a scale, which is usually the lasso penalty. The scale is at
# least the first of these shares of the whole penalty, since ridge has no lasso part. With more
# features than subjects it is also at least the second share of the largest lasso penalty. Raising
# either makes a solve quicker and rougher.
_RIDGE_SCALE_SHARE = 1e-2
_WIDE_SCALE_SHARE = 0.15
# The final coefficients meet the optimality conditions to this share of that scale.
_FULL_PRECISION = 1e-6
# No tolerance is smaller than these, in double and in single precision.
_LEAST_TOLERANCE_DOUBLE = 1e-10
_LEAST_TOLERANCE_SINGLE = 2e-6

# A feature is a candidate for the working set if its gradient falls short of the lasso penalty by
# at most this share of the penalty's last change. Raising it gives larger sets and fewer rounds.
_SCREENING_MARGIN = 0.5
# A round wants no more new features than the nonzero ones over this divisor, or the least growth if
# that is more. A larger divisor gives smaller sets and more rounds.
_GROWTH_DIVISOR = 4
_LEAST_GROWTH = 64
# A working set has 128 features, or a power of two above 511, or all of them if they are fewer.
# With so few sizes, few programs are compiled.
_SMALL_SET = 128
_BELOW_NEXT_SET = 511


def time_ranks(outcome: Survival) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return time, event and entry, with times as ranks so that float32 cannot create a tie.

    Exits get even numbers and entries odd ones, so an entry comes just after an exit at its time.
    """
    times, rank = np.unique(outcome.time, return_inverse=True)
    entry = (
        None if outcome.entry is None else 2 * np.searchsorted(times, outcome.entry, "right") - 1
    )
    return 2 * rank, outcome.event, entry


def risk_spans(outcome: Survival) -> tuple[np.ndarray, np.ndarray]:
    """Count the distinct event times that have passed at each row's entry, and at its exit."""
    times = np.unique(outcome.time[outcome.event])
    last = np.searchsorted(times, outcome.time, "right")
    first = 0 * last if outcome.entry is None else np.searchsorted(times, outcome.entry, "right")
    return first, last


def without_idle_outliers(sample: Sample, outcome: Survival) -> Sample:
    """Replace any extreme value by the mean, in the rows that are in no risk set.

    Such a row adds nothing to the partial likelihood. Its value would still set a column's scale,
    and make every other row's relative risk underflow. A value is extreme if it lies further from
    the range of the rows at risk than that range is wide.
    """
    idle = np.equal(*risk_spans(outcome))
    if not idle.any():
        return sample
    given = sample.values
    at_risk = ~idle[:, None]
    low = given.min(0, initial=np.inf, where=at_risk)
    high = given.max(0, initial=-np.inf, where=at_risk)
    extreme = (given < low - (high - low)) | (given > high + (high - low))
    if not extreme.any():
        return sample
    values = np.where(extreme, given.mean(0, where=at_risk).clip(low, high), given)
    return replace(sample, features=replace(sample.features, values=values))


def _sets(weight: Array, time: Array, event: Array, entry: Array | None, efron: bool) -> RiskSets:
    return risk_sets(time, event, weight, entry, efron=efron)


def fold_risk_sets(outcome: Survival, weights: np.ndarray, efron: bool) -> RiskSets:
    """Return the risk sets of each training set, which is a row of weights."""
    brief = weights.size <= BRIEF_ROWS
    return map_over(_sets, weights, *time_ranks(outcome), brief=brief, efron=efron)


def _hazard_steps(item: Any) -> tuple[Array, Array]:
    """Return each row's jump in the baseline hazard, and the log risk at which that applies."""
    log_risk, sets = item
    relative = centred(log_risk, sets)
    return sets.tied_weight / risk_totals(jnp.exp(relative), sets), (log_risk - relative)[0]


def log_baseline(
    outcome: Survival, weight: np.ndarray, log_risk: np.ndarray, efron: bool
) -> np.ndarray:
    """Return the log cumulative hazard at each distinct time, for a log relative hazard of 0.

    The estimator is Breslow's or Efron's.
    """
    sets = fold_risk_sets(outcome, weight[None], efron)
    jumps, reference = take(
        map_over(_hazard_steps, (log_risk[None], sets), brief=len(weight) <= BRIEF_ROWS), 0
    )
    with np.errstate(divide="ignore"):
        return np.log(np.cumsum(np.bincount(time_ranks(outcome)[0] // 2, jumps))) - reference


def _loss(item: Any) -> tuple[Array, Array]:
    """Return the Cox loss, and its gradient with respect to each subject's log risk."""
    return jax.value_and_grad(cox_loss)(*item)


def _solve(item: Any, lasso: Array, ridge: Array, tolerance: Array) -> Any:
    """Solve one training set's penalised problem, and return its log risks as well."""
    design, sets, start, curvature = item
    point = elastic_net_cox(design, sets, lasso, ridge, start, curvature, tolerance)
    return point, point.coefficients @ design


def _newton(item: Any) -> Any:
    return newton_cox(*item)


def _aliased(design: np.ndarray) -> np.ndarray:
    """Mark the standardised columns, given as rows, that vary but follow from earlier ones."""
    gram = design @ design.T
    sizes, aliased = gram.diagonal().copy(), np.zeros(len(gram), bool)
    for j in np.flatnonzero(sizes):
        aliased[j] = gram[j, j] < _ALIASED_SHARE * sizes[j]
        if not aliased[j]:
            gram[j + 1 :, j + 1 :] -= np.outer(gram[j + 1 :, j], gram[j, j + 1 :] / gram[j, j])
    return aliased


class CoxPaths:
    """The current state of a warm-started penalty path in each training set.

    Features are standardised within each training set. Only a working set of them is ever gathered
    into a design matrix, and one matrix product checks the optimality conditions of all the others.
    The first training set is the one whose coefficients are reported.

    Attributes:
        coefficients: The coefficients as training set x feature, on each set's standardised scale.
        log_risk: The log relative hazards as training set x subject, held-out subjects included.
        converged: Whether the first training set's solves have converged.
        aliased: The features that the last solve had to leave out, if it had no penalty.
        largest_penalty: The penalty at which a path starts. With enough lasso in it, this is the
            least that leaves no feature in the first set's fit.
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
        varies = (variance > _CONSTANT_SHARE * squares) & (np.ptp(values, axis=0) > 0)
        self.inverse_scale = varies / np.sqrt(np.where(varies, variance, 1))
        self.sets = fold_risk_sets(outcome, weights, efron)
        self.l1_ratio = l1_ratio
        self.coefficients = np.zeros(variance.shape)
        self.log_risk = np.zeros(weights.shape)
        self.converged = True
        self.aliased = np.zeros(values.shape[1], bool)
        self._curvature = np.ones(len(weights))
        self._rotation: list[np.ndarray] | None = None
        self._update_gradient()
        self.largest_penalty = float(np.abs(self._gradient[0]).max(initial=_LEAST_GRADIENT)) / max(
            l1_ratio, _LEAST_L1_RATIO
        )
        self._last_lasso = self.largest_penalty * l1_ratio
        self._least_scale = _WIDE_SCALE_SHARE * self._last_lasso * (values.shape[1] > len(values))

    def _update_gradient(self) -> None:
        residual = map_over(_loss, (self.log_risk, self.sets))[1]
        self._gradient = (residual @ self.columns.T) * self.inverse_scale

    def log_likelihood(self, sets: RiskSets) -> np.ndarray:
        """Return the log partial likelihood of each fit's log risks, under the given risk sets."""
        return -map_over(_loss, (self.log_risk, sets))[0] * sets.weight.sum(1)

    def _run(
        self, design: np.ndarray, start: np.ndarray, penalty: float, tolerance: float
    ) -> np.ndarray:
        """Solve on a design of training set x feature x subject, and return the coefficients."""
        settings = np.array([penalty * self.l1_ratio, penalty * (1 - self.l1_ratio), tolerance])
        point, self.log_risk = map_over(
            _solve, (design, self.sets, start, self._curvature), *settings
        )
        self._curvature = point.curvature
        self.converged &= bool(point.converged[0])
        return point.coefficients

    def _unpenalised(self) -> None:
        """Fit the plain Cox model by Newton's method, leaving out any aliased columns."""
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
        """Solve ridge with more features than subjects.

        The solution lies in the span of the subjects' rows, so it is found in a basis of that span.
        """
        if self._rotation is None:
            grams = [(self.columns.T * scale**2) @ self.columns for scale in self.inverse_scale]
            eigenvalues, eigenvectors = np.linalg.eigh(np.array(grams))
            is_positive = eigenvalues > _LEAST_EIGENVALUE_SHARE * eigenvalues[:, -1:]
            positive = np.where(is_positive, eigenvalues, 0)
            roots = np.sqrt(positive)[..., None]
            axes = eigenvectors.swapaxes(1, 2)
            self._rotation = [
                axes * roots,
                axes / np.where(roots > 0, roots, np.inf),
                0 * eigenvalues,
            ]
        design, to_subjects, start = self._rotation
        self._rotation[2] = rotated = self._run(design, start, penalty, tolerance)
        self.coefficients = (
            np.einsum("kr,krn->kn", rotated, to_subjects) @ self.columns.T * self.inverse_scale
        )

    def move_to(self, penalty: float, precision: float) -> None:
        """Solve at a penalty, until the optimality conditions hold to ``precision`` times it."""
        features, subjects = self.columns.shape
        lasso = penalty * self.l1_ratio
        # Far down a wide lasso path the fit interpolates the data, and more digits cost minutes.
        scale = max(lasso, _RIDGE_SCALE_SHARE * penalty, self._least_scale)
        tolerance = max(
            precision * scale,
            _LEAST_TOLERANCE_DOUBLE if double_precision() else _LEAST_TOLERANCE_SINGLE,
        )
        self.aliased = np.zeros(features, bool)
        if features == 0:
            return
        if penalty == 0:
            self._unpenalised()
        elif lasso == 0 and features > subjects:
            self._wide_ridge(penalty, tolerance)
        else:
            # Solve on the features that are nonzero or have the largest gradients, and repeat until
            # no feature outside that working set violates the optimality conditions.
            threshold = lasso - _SCREENING_MARGIN * abs(self._last_lasso - lasso)
            violated = np.array(True)
            while violated.any():
                priority = np.where(self.coefficients != 0, np.inf, np.abs(self._gradient))
                active = int((self.coefficients != 0).sum(1).max())
                wanted = min(
                    int((priority >= threshold).sum(1).max()),
                    active + max(active // _GROWTH_DIVISOR, _LEAST_GROWTH),
                )
                size = min(
                    _SMALL_SET
                    if wanted <= _SMALL_SET
                    else 1 << max(wanted - 1, _BELOW_NEXT_SET).bit_length(),
                    features,
                )
                working = np.sort(np.argpartition(-priority, size - 1, axis=1)[:, :size], axis=1)
                design = self.columns[working]
                design *= np.take_along_axis(self.inverse_scale, working, 1)[..., None]
                start = np.take_along_axis(self.coefficients, working, 1)
                np.put_along_axis(
                    self.coefficients, working, self._run(design, start, penalty, tolerance), 1
                )
                self._update_gradient()
                violated = np.abs(self._gradient) > lasso + tolerance
                np.put_along_axis(violated, working, False, 1)
                threshold = lasso
        self._last_lasso = lasso

    def polish(self, start: np.ndarray, penalty: float) -> np.ndarray:
        """Return the first training set's solution to full precision.

        Both ``start`` and the solution are on the features' original scale.
        """
        self.coefficients = start / np.where(self.inverse_scale > 0, self.inverse_scale, np.inf)
        self.converged, self._last_lasso = True, penalty * self.l1_ratio
        self._gradient = np.zeros_like(self._gradient)
        self.move_to(penalty, _FULL_PRECISION)
        return self.coefficients[0] * self.inverse_scale[0]

    def along(self, penalties: np.ndarray, precision: float) -> Iterator[np.ndarray]:
        """Move along the penalties, yielding the first set's coefficients on the original scale."""
        previous = self.coefficients
        for k, penalty in enumerate(steps(list(penalties))):
            current = self.coefficients.copy()
            if k > 1 and penalty > 0:
                # The path is nearly straight in the log of the penalty, so start on its secant.
                logs = np.log(penalties[k - 2 : k + 1])
                gaps = np.diff(logs)
                extrapolated = current + min(gaps[1] / gaps[0], 1) * (current - previous)
                self.coefficients = np.where(extrapolated * current > 0, extrapolated, 0)
            with one_blas_thread():
                self.move_to(penalty, precision)
            previous = current
            yield self.coefficients[0] * self.inverse_scale[0]
