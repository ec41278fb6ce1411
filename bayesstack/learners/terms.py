"""Fitting the learners that select terms from a basis. Candidates share one compiled program."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import special

from bayesstack.core.gram import Prior
from bayesstack.core.least_squares import LinearModel, fit_least_squares, predict_linear
from bayesstack.core.pooled import Knots, Terms, fit_pooled, pooled_deviation, stacked_counts
from bayesstack.data.features import Features
from bayesstack.learners.basis import Basis
from bayesstack.learners.layout import Layout, layout_for
from bayesstack.learners.problems import Fit, PooledProblem, Problem, RealProblem, Sample
from bayesstack.learners.screening import (
    SCREENING_ROWS,
    Budget,
    Shape,
    curves_per_feature,
    row_count,
    screen,
    term_masks,
    term_prior,
)
from bayesstack.learners.solver import Solver
from bayesstack.limits import check_memory
from bayesstack.progress import steps as progress_steps
from bayesstack.runtime import map_each, map_over, pad, stack, take

_SETS_A_CALL = 15


def _basis_of(sample: Sample, curves: int, scores: bool) -> Basis:
    """``Basis.fit``, for ``Sample.once``."""
    return Basis.fit(sample.features.values, sample.weight, curves, scores=scores)


def _padded_columns(basis: Basis, values: np.ndarray) -> np.ndarray:
    """A resample may have a column more or less, and should still reuse the compiled code."""
    return pad(basis.columns(values), 16 * -(-len(basis.source) // 16))


@dataclass(frozen=True)
class PooledTermsFit:
    """Pooled regressions, with coefficients as fit x candidate x coefficient."""

    basis: Basis
    terms: Terms
    knots: Knots
    coefficients: np.ndarray

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        columns = _padded_columns(self.basis, features.values)
        return Partial(_pooled_at, columns, (self.coefficients, self.terms, self.knots))


def _pooled_at(columns: Array, fits: Any, fit: Array) -> Array:
    coefficients, terms, knots = take(fits, fit)
    return jax.vmap(pooled_deviation, (0, None, None, None))(coefficients, columns, terms, knots)


@dataclass(frozen=True)
class RealTermsFit:
    """Least-squares fits, with models as fit x candidate x output, for standardised targets."""

    basis: Basis
    terms: Terms
    models: LinearModel

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        columns = _padded_columns(self.basis, features.values)
        return Partial(_real_at, columns, (self.models, self.terms))


def _real_at(columns: Array, fits: Any, fit: Array) -> Array:
    models, terms = take(fits, fit)
    return predict_linear(models, terms.design(columns))


def _fit_pooled(item: Any, columns: Array, steps: int | None) -> Any:
    return fit_pooled(columns, *item, steps=steps)


def _fit_real(item: Any, columns: Array, linked: Array, steps: int | None) -> Any:
    targets, weight, terms, priors, masks = item
    return fit_least_squares(columns, targets, weight, terms, priors, linked, masks, steps=steps)


def subject_scores(problem: PooledProblem, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's mean residual with no features, and its information, for screening."""
    scores, information = [], []
    for fit in range(len(problem.size)):
        spans, knots = problem.one(fit)
        successes, failures = stacked_counts(take(spans, rows), knots.exposure)
        risk = special.expit(knots.offset)
        information.append((risk * (1 - risk)) @ (successes + failures))
        scores.append(((1 - risk) @ successes - risk @ failures) / (information[-1] + 1e-300))
    weight = np.array(information)
    count = problem.fit_weights[:, rows].sum(1, keepdims=True)
    return np.array(scores)[:, None], weight * count / (weight.sum(1, keepdims=True) + 1e-300)


def _prepare(
    shapes: list[Shape], problem: Problem, layout: Layout
) -> tuple[Basis, np.ndarray, Terms, Prior, int | None]:
    """The basis, its columns laid out, each fit's terms and priors, and the selection's length."""
    pooled = isinstance(problem, PooledProblem)
    values, rows = problem.sample.features.values, row_count(problem.sample.weight)
    curves = curves_per_feature(rows, values.shape[1]) * any(shape.curves for shape in shapes)
    scores = any(shape.curves or shape.scores for shape in shapes)
    basis = problem.sample.once(_basis_of, curves, scores)
    knots = problem.knots.offset.shape[1] if isinstance(problem, PooledProblem) else 0
    budget = Budget.of(basis, shapes, rows, knots)
    n_terms = budget.total
    check_memory(
        3 * len(basis.source) * layout.rows.size + 8 * (layout.rows.shape[1] + 1) * n_terms**2,
        f"A regression on {len(values):,} rows and {values.shape[1]:,} columns",
        "Use fewer rows or features, or a learner with penalty=None.",
    )
    columns = _padded_columns(basis, values)
    sample = layout.sample(SCREENING_ROWS)
    if isinstance(problem, PooledProblem):
        targets, weights = subject_scores(problem, sample)
    else:
        targets, weights = problem.targets[..., sample], problem.fit_weights[:, sample]
    products = any(shape.products for shape in shapes)
    sampled = columns[: len(basis.source), sample]
    terms = stack(
        [
            screen(basis, sampled, *fit, budget, products)
            for fit in zip(targets, weights, strict=True)
        ]
    )
    priors = stack([term_prior(basis, terms, shape, pooled) for shape in shapes], axis=1)
    supported = min(max(np.sqrt(rows), 32), 48 + 2 * len(basis.carriers))
    longest = min(8 * int(np.ceil(supported / 8)), priors.cost.shape[-1])
    return (
        basis,
        layout.columns(columns),
        terms,
        priors,
        None if shapes[0].penalty is not None else longest,
    )


def fit_pooled_terms(
    shapes: list[Shape], problem: PooledProblem, layout: Layout
) -> tuple[PooledTermsFit, np.ndarray | None]:
    """Fit candidates together. Held-out values are fit x candidate x knot x inner fold x row."""
    basis, columns, terms, priors, steps = _prepare(shapes, problem, layout)
    spans = jax.tree.map(layout.weights, problem.spans)
    shape = priors.cost.shape[:2]

    def item_of(which: tuple[int, ...]) -> Any:
        return *take((spans, terms, problem.knots), which[0]), take(priors, which)

    flat = map_each(_fit_pooled, item_of, list(np.ndindex(shape)), columns, steps=steps)
    solution = jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), flat)
    held_out = None if solution.held_out is None else solution.held_out.swapaxes(2, 3)
    return PooledTermsFit(basis, terms, problem.knots, solution.coefficients), held_out


def fit_real_terms(
    shapes: list[Shape], problem: RealProblem, layout: Layout
) -> tuple[RealTermsFit, np.ndarray]:
    """Fit candidates together. Held-out values are fit x candidate x output x inner fold x row."""
    basis, columns, terms, priors, steps = _prepare(shapes, problem, layout)
    masks = term_masks(basis, terms, problem.masks).swapaxes(0, 1)
    shared = layout.columns(problem.targets), layout.weights(problem.fit_weights), terms, priors
    linked = shapes[-1].products and shapes[-1].penalty is None
    # A fixed number of sets a call, so that any number of groups uses the same program. Each call
    # is led, and padded, by the union of the sets.
    batches = []
    for start in progress_steps(range(0, masks.shape[1], _SETS_A_CALL)):
        chosen = masks[:, start : start + _SETS_A_CALL]
        batch = np.repeat(masks.any(1, keepdims=True), 1 + _SETS_A_CALL, axis=1)
        batch[:, 1 : 1 + chosen.shape[1]] = chosen
        found = map_over(_fit_real, (*shared, batch), columns, np.bool_(linked), steps=steps)
        batches.append(take(found, np.s_[:, 1 : 1 + chosen.shape[1]]))

    def by_output(*parts: np.ndarray) -> np.ndarray:
        whole = np.concatenate(parts, 1).swapaxes(1, 2)
        return whole.reshape(*whole.shape[:2], -1, *whole.shape[4:])

    models, held_out = jax.tree.map(by_output, *batches)
    return RealTermsFit(basis, terms, models), held_out


class TermSolver(Solver):
    """One candidate that selects terms from a basis."""

    def __init__(self, shape: Shape, name: str) -> None:
        self.shape, self.name = shape, name

    def __repr__(self) -> str:
        return self.name

    def fit_pooled(self, problem: PooledProblem) -> Fit:
        """See ``Solver``."""
        return fit_pooled_terms([self.shape], problem, layout_for(problem, None))[0]

    def fit_real(self, problem: RealProblem) -> Fit:
        """See ``Solver``."""
        return fit_real_terms([self.shape], problem, layout_for(problem, None))[0]
