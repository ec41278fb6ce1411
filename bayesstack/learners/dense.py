"""Fitting ridge regressions on every column, with a cross-validated penalty."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.dense import fit_dense
from bayesstack.data.features import Features
from bayesstack.learners.basis import Basis
from bayesstack.learners.indices import (
    by_inner_fold,
    loss_of,
    outcomes_of,
    padded,
    sets_of,
    shifts,
)
from bayesstack.learners.layout import Layout, inner_folds
from bayesstack.learners.problems import Fit, Problem
from bayesstack.learners.solver import Solver
from bayesstack.limits import check_memory
from bayesstack.runtime import bucket, map_each, pad


def dense_design(basis: Basis, values: np.ndarray) -> np.ndarray:
    """Each encoded column's carrier, as column x subject. A constant column has zeros."""
    design = np.zeros((bucket(values.shape[1], 16), len(values)))
    design[basis.source[basis.carriers]] = basis.columns(values)[basis.carriers]
    return design


@dataclass(frozen=True)
class DenseFit:
    """Linear functions of the carriers.

    Attributes:
        basis: Gives the carriers.
        coefficients: Fit x output x column. A pooled fit has one row for all its knots.
        shift: Fit x output: the constant, or the effect of time.
        penalty: The chosen penalty of each row of coefficients.
    """

    basis: Basis
    coefficients: np.ndarray
    shift: np.ndarray
    penalty: np.ndarray

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        design = dense_design(self.basis, features.values)
        return Partial(_dense_at, design, self.coefficients, self.shift)


def _dense_at(design: Array, coefficients: Array, shift: Array, fit: Array) -> Array:
    return (coefficients[fit] @ design + shift[fit, :, None])[None]


def _fit(item: Any, design: Array, training: Array, predictor: Array, rows: Array) -> Any:
    outcomes, weight, free = item
    found = fit_dense(loss_of(outcomes), weight * training, weight * (1 - training), design, free)
    coefficients = found.coefficients[0]
    constant = found.index[0, :, 0] - coefficients @ design[:, 0]
    held_out = jnp.moveaxis(found.index[predictor[:, None], :, rows], 2, 0)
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
        basis = sample.basis(curves=0)
        design = padded(dense_design(basis, values))
        free = pad(masks, len(design), axis=1) & design.any(1)
        training, predictor = layout.training_sets(len(sample))

        def item_of(which: tuple[int, ...]) -> Any:
            fit, chosen = which
            return outcomes_of(problem, fit), padded(problem.fit_weights[fit]), free[chosen]

        shape = len(problem.fit_weights), len(masks)
        shared = design, padded(training), predictor, layout.rows[0]
        found = map_each(_fit, item_of, list(np.ndindex(shape)), *shared)
        coefficients, constant, baseline, penalty, held_out = (
            a.reshape(*shape, *a.shape[1:]) for a in found
        )
        shift = shifts(problem, baseline)
        fit = DenseFit(
            basis,
            coefficients.reshape(shape[0], -1, len(design)),
            (shift[:, :, 0] + constant).reshape(shape[0], -1),
            penalty.reshape(shape[0], -1),
        )
        return fit, by_inner_fold(held_out, shift, predictor)
