"""Fitting ridge regressions on every column, with a cross-validated penalty."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, Tree, bucket, namespace, pad, take
from bayesstack.compute.mapping import compiled, each
from bayesstack.core.dense import fit_dense
from bayesstack.core.folds import InnerFolds
from bayesstack.core.numbers import extremes, has_two_values, standardisation
from bayesstack.core.sample import Features, Sample
from bayesstack.learners.batches.indices import by_inner_fold, loss_of, outcomes_of, padded, shifts
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import Problem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.smooth.basis import RARE_SCALE
from bayesstack.limits import check_memory

_FARTHEST = 4.0  # in standard deviations


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scaling:
    """Standardises columns, and holds outliers within ``limit`` of the mean."""

    centre: Array
    scale: Array
    limit: float = field(metadata={"static": True})

    @compiled
    def design(self, values: Array) -> Array:
        """Padded column x subject. A constant column has zeros."""
        standard = ((values - self.centre) / self.scale).clip(-self.limit, self.limit)
        return pad(standard.T, bucket(len(self.centre), 16))


@compiled
def _scaling(values: Array, weight: Array) -> Scaling:
    (centre, scale), (low, high) = standardisation(values, weight), extremes(values, weight)
    # The levels of a factor should be shrunk alike, however rare some are.
    least = has_two_values(values, weight) * RARE_SCALE * (high - low)
    return Scaling(centre, namespace(values).maximum(scale, least), _FARTHEST)


def standardised(sample: Sample) -> tuple[Scaling, Array]:
    """A sample's scaling and its design, for ``Sample.once``."""
    scaling = _scaling(sample.values, sample.weight)
    return scaling, scaling.design(sample.values)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RidgeFit:
    """Linear functions of the standardised columns.

    Attributes:
        scaling: Standardises them.
        coefficients: Fit x output x column. A pooled fit has one row for all its knots.
        shift: Fit x output: the constant, or the effect of time.
        penalty: The chosen penalty of each row of coefficients.
    """

    scaling: Scaling
    coefficients: Array
    shift: Array
    penalty: Array

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        design = self.scaling.design(features.values)
        return Partial(_ridge_at, design, self.coefficients, self.shift)


def _ridge_at(
    design: Array, coefficients: Array, shift: Array, fit: Array, visible: Array | None = None
) -> Array:
    kept = 1 if visible is None else pad(visible, len(design))
    return ((coefficients[fit] * kept) @ design + shift[fit, :, None])[None]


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
    found = fit_dense(loss_of(outcomes), weights, validation, design, design.any(1))
    constant = found.fitted[..., 0] - found.coefficients @ design[:, 0]
    return found.coefficients, constant, found.baseline, found.penalty


def ridge_across_folds(problem: Problem) -> RidgeFit:
    """Fits of the same outcomes, whose shared penalty is judged by the subjects that each lacks."""
    scaling, design = _standardised_within_memory(problem.sample)
    weights = problem.fit_weights
    validation = (problem.sample.weight - weights) * weights.any()
    item = outcomes_of(problem, 0), padded(weights), padded(validation)
    found = each(_fit_across_folds, lambda _: item, (1,), padded(design))
    coefficients, constant, baseline, penalty = take(found, 0)
    penalties = namespace(penalty).tile(penalty, (len(weights), 1))
    return RidgeFit(scaling, coefficients, shifts(problem, baseline) + constant, penalties)


def _fit_ridge(item: Tree, design: Array, training: Array, predictor: Array, rows: Array) -> Tree:
    outcomes, weight, free = item
    found = fit_dense(loss_of(outcomes), weight * training, weight * (1 - training), design, free)
    coefficients = found.coefficients[0]
    constant = found.fitted[0, :, 0] - coefficients @ design[:, 0]
    held_out = jnp.moveaxis(found.fitted[predictor[:, None], :, rows], 2, 0)
    return coefficients, constant, found.baseline, found.penalty, held_out


@dataclass(frozen=True)
class RidgeSolver(Solver):
    """Ridge regression, tuned on a Super Learner's inner folds or else on its own."""

    folds: InnerFolds = 5
    name: str = "Ridge()"

    def fit(self, problem: Problem) -> Fit:
        """See ``Solver``."""
        return self.cross_validate(problem, Layout.by_inner_fold(problem, self.folds))[0]

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        """See ``Solver``."""
        scaling, design = _standardised_within_memory(problem.sample)
        free = pad(problem.masks, len(design), axis=1) & design.any(1)
        training, predictor = layout.training_sets(len(problem.sample))

        def item_of(fit: Array, chosen: Array) -> Tree:
            weight = padded(take(problem.fit_weights, fit))
            return outcomes_of(problem, fit), weight, take(free, chosen)

        fits, shared = len(problem.fit_weights), (padded(design), padded(training), predictor)
        coefficients, constant, baseline, penalty, held_out = each(
            _fit_ridge, item_of, (fits, len(free)), *shared, layout.rows[0]
        )
        shift = shifts(problem, baseline)
        fit = RidgeFit(
            scaling,
            coefficients.reshape(fits, -1, len(design)),
            (shift[:, :, 0] + constant).reshape(fits, -1),
            penalty.reshape(fits, -1),
        )
        return fit, by_inner_fold(held_out, shift, predictor)
