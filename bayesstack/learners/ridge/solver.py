"""The fitting behind ``Ridge``: a regression on every column, with a cross-validated penalty.

``RidgeSolver`` tunes the penalty on inner folds. Short-stacking calls ``ridge_across_folds``
instead, which tunes it on the outer folds. Both prepare arrays for ``core.dense.fit_dense``.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from bayesstack.compute.arrays import Array, Tree, bucket, namespace, pad, take
from bayesstack.compute.mapping import each
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.dense import fit_dense
from bayesstack.core.folds import InnerFolds
from bayesstack.core.numbers import extremes, has_two_values, standardisation
from bayesstack.core.sample import Features, Sample
from bayesstack.learners.batches.indices import by_inner_fold, loss_of, outcomes_of, shifts
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import Problem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.smooth.basis import RARE_SCALE
from bayesstack.limits import check_memory

# Values are held within this many standard deviations of the mean, which limits outliers' leverage.
_FARTHEST = 4.0
# A design is padded to at least this many columns, so that narrow tables share compiled code. Saved
# coefficients have that width, so a change needs a migration.
_FEWEST_COLUMNS = 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scaling:
    """A standardisation of the columns, which holds values within ``limit`` standard deviations."""

    centre: Array
    scale: Array
    limit: float = field(metadata={"static": True})

    def design(self, values: Array) -> Array:
        """Return the standardised values as padded column x subject. A constant column is zero."""
        standard = ((values - self.centre) / self.scale).clip(-self.limit, self.limit)
        return pad(standard.T, bucket(len(self.centre), _FEWEST_COLUMNS))


def _scaling(values: Array, weight: Array) -> Scaling:
    centre, scale = standardisation(values, weight)
    low, high = extremes(values, weight)
    # The levels of a factor should be shrunk alike, however rare some are.
    least_scale = has_two_values(values, weight) * RARE_SCALE * (high - low)
    return Scaling(centre, namespace(values).maximum(scale, least_scale), _FARTHEST)


def standardised(sample: Sample) -> tuple[Scaling, Array]:
    """Return a sample's scaling and its standardised design. ``Sample.once`` caches the pair."""
    scaling = _scaling(sample.values, sample.weight)
    return scaling, scaling.design(sample.values)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RidgeFit:
    """Fitted ridge regressions, which are linear functions of the standardised columns.

    Attributes:
        scaling: The standardisation of the columns.
        coefficients: The slopes, as fit x output x column. A pooled fit has one row for all of its
            knots.
        shift: The constant or the effect of time, as fit x output.
        penalty: The chosen penalty of each row of coefficients.
    """

    scaling: Scaling
    coefficients: Array
    shift: Array
    penalty: Array

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes. It may also take a mask of columns."""
        design = self.scaling.design(features.values)
        return RidgePredictor(design, self.coefficients, self.shift)


@predictor
class RidgePredictor:
    """Ridge coefficients, with some subjects' standardised design."""

    design: Array
    coefficients: Array
    shift: Array

    def __call__(self, fit: Array, visible: Array | None = None) -> Array:
        kept = 1 if visible is None else pad(visible, len(self.design))
        return ((self.coefficients[fit] * kept) @ self.design + self.shift[fit, :, None])[None]


def _standardised_within_memory(sample: Sample) -> tuple[Scaling, Array]:
    n, width = sample.values.shape
    check_memory(
        n * (4 * width + 200),
        f"Ridge regression on {n:,} rows and {width:,} columns",
        "Use fewer rows or features.",
    )
    return sample.once(standardised)


def _fit_across_folds(item: Tree, design: Array) -> Tree:
    outcomes, weights, validation = item
    solution = fit_dense(loss_of(outcomes), weights, validation, design, design.any(1))
    constant = solution.fitted[..., 0] - solution.coefficients @ design[:, 0]
    return solution.coefficients, constant, solution.baseline, solution.penalty


def ridge_across_folds(problem: Problem) -> RidgeFit:
    """Fit the same outcomes on each training set of a cross-fitting, with one shared penalty.

    Each fit's validation set is the subjects that it leaves out, so no inner folds are needed.
    """
    scaling, design = _standardised_within_memory(problem.sample)
    weights = problem.fit_weights
    validation = (problem.sample.weight - weights) * weights.any()
    padded = problem.sample.padded
    item = outcomes_of(problem, 0), padded(weights), padded(validation)
    results = each(_fit_across_folds, lambda _: item, (1,), padded(design))
    coefficients, constant, baseline, penalty = take(results, 0)
    penalties = namespace(penalty).tile(penalty, (len(weights), 1))
    return RidgeFit(scaling, coefficients, shifts(problem, baseline) + constant, penalties)


def _fit_ridge(item: Tree, design: Array, training: Array, predictor: Array, rows: Array) -> Tree:
    """Fit one feature set on every inner training set.

    The coefficients are those of the first training set. Each of ``rows`` is predicted from the
    training set that ``predictor`` names for its fold.
    """
    outcomes, weight, free = item
    solution = fit_dense(
        loss_of(outcomes), weight * training, weight * (1 - training), design, free
    )
    coefficients = solution.coefficients[0]
    constant = solution.fitted[0, :, 0] - coefficients @ design[:, 0]
    held_out = jnp.moveaxis(solution.fitted[predictor[:, None], :, rows], 2, 0)
    return coefficients, constant, solution.baseline, solution.penalty, held_out


@dataclass(frozen=True)
class RidgeSolver(Solver):
    """The solver for ridge regression, tuned on a Super Learner's inner folds or on its own."""

    folds: InnerFolds = 5
    name: str = "Ridge()"

    def fit(self, problem: Problem) -> Fit:
        """Fit the regressions, and choose their penalties on this solver's own folds."""
        return self.cross_validate(problem, Layout.by_inner_fold(problem, self.folds))[0]

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        """Return the fit and its held-out predictions, as ``Solver.cross_validate`` describes.

        The same inner fits choose the penalty and give the held-out predictions.
        """
        scaling, design = _standardised_within_memory(problem.sample)
        free = pad(problem.masks, len(design), axis=1) & design.any(1)
        training, predictor = layout.training_sets(len(problem.sample))
        padded = problem.sample.padded

        def item_of(fit: Array, feature_set: Array) -> Tree:
            weight = padded(take(problem.fit_weights, fit))
            return outcomes_of(problem, fit), weight, take(free, feature_set)

        n_fits = len(problem.fit_weights)
        shared = padded(design), padded(training), predictor
        coefficients, constant, baseline, penalty, held_out = each(
            _fit_ridge, item_of, (n_fits, len(free)), *shared, layout.rows[0]
        )
        shift = shifts(problem, baseline)
        fit = RidgeFit(
            scaling,
            coefficients.reshape(n_fits, -1, len(design)),
            (shift[:, :, 0] + constant).reshape(n_fits, -1),
            penalty.reshape(n_fits, -1),
        )
        return fit, by_inner_fold(held_out, shift, predictor)
