"""Fitting ridge regressions on every column, with a cross-validated penalty."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.dense import fit_dense
from bayesstack.data.features import Features
from bayesstack.learners.basis import standardisation
from bayesstack.learners.indices import (
    by_inner_fold,
    loss_of,
    outcomes_of,
    padded,
    sets_of,
    shifts,
)
from bayesstack.learners.layout import Layout, inner_folds
from bayesstack.learners.problems import Fit, Problem, Sample
from bayesstack.learners.solver import Solver
from bayesstack.limits import check_memory
from bayesstack.runtime import bucket, map_each, pad

_FARTHEST = 4.0  # in standard deviations


@dataclass(frozen=True)
class Scaling:
    """Standardises columns, and holds outliers within ``limit`` of the mean."""

    centre: np.ndarray
    scale: np.ndarray
    limit: float

    def design(self, values: np.ndarray) -> np.ndarray:
        """Padded column x subject. A constant column has zeros."""
        standard = ((values - self.centre) / self.scale).clip(-self.limit, self.limit)
        return pad(standard.T.copy(), bucket(len(self.centre), 16))


def standardised(sample: Sample) -> tuple[Scaling, np.ndarray]:
    """A sample's scaling and its design, for ``Sample.once``."""
    used = sample.weight > 0
    values = sample.features.values[used]
    centre, scale = standardisation(values, sample.weight[used])
    # The levels of a factor should be shrunk alike, however rare some are.
    low, high = values.min(0), values.max(0)
    two_valued = ((values == low) | (values == high)).all(0)
    scaling = Scaling(centre, np.maximum(scale, two_valued * (high - low) / 4), _FARTHEST)
    return scaling, scaling.design(sample.features.values)


@dataclass(frozen=True)
class DenseFit:
    """Linear functions of the standardised columns.

    Attributes:
        scaling: Standardises them.
        coefficients: Fit x output x column. A pooled fit has one row for all its knots.
        shift: Fit x output: the constant, or the effect of time.
        penalty: The chosen penalty of each row of coefficients.
    """

    scaling: Scaling
    coefficients: np.ndarray
    shift: np.ndarray
    penalty: np.ndarray

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        design = self.scaling.design(features.values)
        return Partial(_dense_at, design, self.coefficients, self.shift)


def _dense_at(design: Array, coefficients: Array, shift: Array, fit: Array) -> Array:
    return (coefficients[fit] @ design + shift[fit, :, None])[None]


def _fit(item: Any, design: Array, training: Array, predictor: Array, rows: Array) -> Any:
    outcomes, weight, free = item
    found = fit_dense(loss_of(outcomes), weight * training, weight * (1 - training), design, free)
    coefficients = found.coefficients[0]
    constant = found.fitted[0, :, 0] - coefficients @ design[:, 0]
    held_out = jnp.moveaxis(found.fitted[predictor[:, None], :, rows], 2, 0)
    return coefficients, constant, found.baseline, found.penalty, held_out


class DenseSolver(Solver):
    """Ridge regression, tuned on a Super Learner's inner folds or else on its own."""

    def __init__(self, folds: Any = 5, name: str = "Ridge()") -> None:
        self.folds, self.name = folds, name

    def __repr__(self) -> str:
        return self.name

    def fit_batch(self, problem: Problem) -> Fit:
        """See ``Solver``."""
        return self.cross_validate(problem, inner_folds(problem, self.folds))[0]

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[DenseFit, np.ndarray]:
        """See ``Solver``."""
        sample, masks = problem.sample, sets_of(problem)
        values = sample.features.values
        check_memory(
            4 * values.size + 200 * len(values),
            f"Ridge regression on {len(values):,} rows and {values.shape[1]:,} columns",
            "Use fewer rows or features.",
        )
        scaling, design = sample.once(standardised)
        free = pad(masks, len(design), axis=1) & design.any(1)
        training, predictor = layout.training_sets(len(sample))

        def item_of(which: tuple[int, ...]) -> Any:
            fit, chosen = which
            return outcomes_of(problem, fit), padded(problem.fit_weights[fit]), free[chosen]

        shape = len(problem.fit_weights), len(masks)
        shared = padded(design), padded(training), predictor, layout.rows[0]
        found = map_each(_fit, item_of, list(np.ndindex(shape)), *shared)
        coefficients, constant, baseline, penalty, held_out = (
            a.reshape(*shape, *a.shape[1:]) for a in found
        )
        shift = shifts(problem, baseline)
        fit = DenseFit(
            scaling,
            coefficients.reshape(shape[0], -1, len(design)),
            (shift[:, :, 0] + constant).reshape(shape[0], -1),
            penalty.reshape(shape[0], -1),
        )
        return fit, by_inner_fold(held_out, shift, predictor)
