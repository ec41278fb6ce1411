"""Boosted trees for a hazard, with an effect that may grow or fade during follow-up.

Trees alone move the log odds equally at every knot, which is nearly proportional hazards. Here
their sum is then multiplied by a smooth function of time, as the index of the smooth learners is.
"""

from dataclasses import dataclass

import jax
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, Tree, namespace, take
from bayesstack.compute.mapping import each
from bayesstack.core.numbers import special
from bayesstack.core.pooled import stacked_counts
from bayesstack.core.sample import Features
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import PooledProblem, Problem
from bayesstack.learners.batches.solver import Fit
from bayesstack.learners.trees.boosting import TreesFit, TreeSolver

_NEWTON_STEPS = 3
_PRECISION = 25.0  # A trend's prior standard deviation is a fifth of the trees' effect.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TreesInTime:
    """Log odds of ``slope * trees + shift``.

    Attributes:
        trees: With no shift of their own.
        slope: Fit x knot.
        shift: Fit x knot.
    """

    trees: TreesFit
    slope: Array
    shift: Array

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_sloped, self.trees.at(features), self.slope, self.shift)


def _sloped(trees: Partial, slope: Array, shift: Array, fit: Array, *visible: Array) -> Array:
    return slope[fit, :, None] * trees(fit, *visible) + shift[fit, :, None]


def _slope_and_shift(item: Tree) -> tuple[Array, Array]:
    """One fit's pooled logistic regression on time, and on the trees' index times its trends."""
    index, shift, spans, knots = item
    xp, trends, baseline = namespace(item), knots.trend[:, 1:], knots.baseline
    successes, failures = stacked_counts(spans, knots.exposure)
    trials, count = successes + failures, trends.shape[1]
    precision = np.r_[np.full(count, _PRECISION), np.ones(baseline.shape[1])].astype(index.dtype)

    def curves(coefficients: Array) -> tuple[Array, Array]:
        return 1 + trends @ coefficients[:count], shift + baseline @ coefficients[count:]

    coefficients = xp.zeros_like(precision)
    for _ in range(_NEWTON_STEPS):
        slope, level = curves(coefficients)
        risk = special(item).expit(slope[:, None] * index + (knots.offset + level)[:, None])
        residual, weight = successes - trials * risk, trials * risk * (1 - risk)
        score = xp.concatenate([residual @ index @ trends, residual.sum(1) @ baseline])
        crossed = (trends.T * (weight @ index)) @ baseline
        information = xp.block([
            [(trends.T * (weight @ index**2)) @ trends, crossed],
            [crossed.T, (baseline.T * weight.sum(1)) @ baseline],
        ])  # fmt: skip
        pull = score - precision * coefficients
        coefficients = coefficients + xp.linalg.solve(information + xp.diag(precision), pull)
    return curves(coefficients)


def trees_in_time(problem: Problem) -> Fit:
    """Fit the trees and, if the outcome has more than one knot, the course of their effect."""
    trees, fitted, _ = TreeSolver().fit_each(problem, np.ones((1, len(problem.sample))))
    if not isinstance(problem, PooledProblem) or problem.knots.offset.shape[1] == 1:
        return trees
    # So few coefficients need only the rows that also judge the mixture.
    validation, count = Layout.by_inner_fold(problem).first(), len(problem.fit_weights)
    rows, weights = (
        validation.rows.ravel(),
        validation.weights(problem.fit_weights).reshape(count, -1),
    )
    spans = take(problem.spans, np.s_[:, rows])._replace(weight=weights)
    by_fit = take(fitted[:, 0, 0, 0], np.s_[:, rows]), trees.shift, spans, problem.knots
    slope, shift = each(_slope_and_shift, lambda fit: take(by_fit, fit), (count,), light=True)
    return TreesInTime(TreesFit(trees.cuts, trees.trees, 0 * trees.shift[:, :1]), slope, shift)
