"""Boosted trees for a hazard, with an effect that may grow or fade during follow-up.

Trees alone move the log odds equally at every knot, which is nearly proportional hazards. Here
their sum is then multiplied by a quadratic in time, as the index of the smooth learners is.
Short-stacking fits its trees this way, and the "trees" trial of benchmarks/ablation.py measures the
gain.
"""

from dataclasses import dataclass

import jax
import numpy as np

from bayesstack.compute.arrays import Array, Tree, namespace, take
from bayesstack.compute.control import over_indices
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.numbers import special
from bayesstack.core.pooled import stacked_counts
from bayesstack.core.sample import Features
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import PooledProblem, Problem
from bayesstack.learners.batches.solver import Fit
from bayesstack.learners.trees.boosting import TreesFit, TreeSolver

# The regression on time takes this fixed number of Newton steps, starting from the plain trees.
_NEWTON_STEPS = 3
_PRECISION = 25.0  # A trend's prior standard deviation is a fifth of the trees' effect.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TreesInTime:
    """Fitted trees whose log odds, less the offset, are ``slope * trees + shift`` at each knot.

    Attributes:
        trees: The sums of trees, with no shift of their own.
        slope: What multiplies the trees' sum, as fit x knot.
        shift: The effect of time, as fit x knot.
    """

    trees: TreesFit
    slope: Array
    shift: Array

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes. It may also take a mask of columns."""
        return TreesInTimePredictor(self.trees.at(features), self.slope, self.shift)


@predictor
class TreesInTimePredictor:
    """Trees whose effect is multiplied by a slope at each knot."""

    trees: Predictor
    slope: Array
    shift: Array

    def __call__(self, fit: Array, *visible: Array) -> Array:
        return self.slope[fit, :, None] * self.trees(fit, *visible) + self.shift[fit, :, None]


def _slope_and_shift(item: Tree) -> tuple[Array, Array]:
    """Return one fit's slope and shift at each knot.

    They come from a penalised pooled logistic regression on the time basis, and on the trees' index
    times a linear and a quadratic trend in time.
    """
    index, shift, spans, knots = item
    xp = namespace(item)
    trends = knots.trend[:, 1:]
    baseline = knots.baseline
    successes, failures = stacked_counts(spans, knots.exposure)
    trials = successes + failures
    n_trends = trends.shape[1]
    precision = np.r_[np.full(n_trends, _PRECISION), np.ones(baseline.shape[1])].astype(index.dtype)

    def curves(coefficients: Array) -> tuple[Array, Array]:
        return 1 + trends @ coefficients[:n_trends], shift + baseline @ coefficients[n_trends:]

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
        penalised_score = score - precision * coefficients
        coefficients = coefficients + xp.linalg.solve(
            information + xp.diag(precision), penalised_score
        )
    return curves(coefficients)


def trees_in_time(problem: Problem) -> Fit:
    """Fit the trees and, if there is more than one knot, how their effect changes in time."""
    trees, fitted, _ = TreeSolver().fit_each(problem, np.ones((1, len(problem.sample))))
    if not isinstance(problem, PooledProblem) or problem.knots.offset.shape[1] == 1:
        return trees
    # There are so few coefficients that the first chunk, which also weighs the learners, is enough.
    validation = Layout.by_inner_fold(problem).first()
    n_fits = len(problem.fit_weights)
    rows = validation.rows.ravel()
    weights = validation.weights(problem.fit_weights).reshape(n_fits, -1)
    spans = take(problem.spans, np.s_[:, rows])._replace(weight=weights)
    by_fit = take(fitted[:, 0, 0, 0], np.s_[:, rows]), trees.shift, spans, problem.knots
    slope, shift = over_indices(_slope_and_shift, lambda fit: take(by_fit, fit), (n_fits,))
    return TreesInTime(TreesFit(trees.cuts, trees.trees, 0 * trees.shift[:, :1]), slope, shift)
