"""The solver for the learners that select terms from a basis.

``TermSolver`` builds the basis, screens the terms and sets their priors. It then calls
``core.pooled.fit_pooled`` for binary outcomes, or ``core.least_squares.fit_least_squares`` for real
ones. It can fit several candidates at once, which then share one compiled program.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import (
    Array,
    Tree,
    is_traced,
    listed,
    namespace,
    pad,
    stack,
    sums_by,
    take,
)
from bayesstack.compute.control import over_indices
from bayesstack.compute.mapping import by_size, each
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.compute.sizes import is_small, padded_features
from bayesstack.core.gram import Prior
from bayesstack.core.least_squares import HINGES, LinearModel, fit_least_squares, predict_linear
from bayesstack.core.pooled import LINK_COLUMNS, TRENDS, Knots, Terms, fit_pooled, pooled_deviation
from bayesstack.core.sample import Features, Sample
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import PooledProblem, Problem, RealProblem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.smooth.basis import Basis
from bayesstack.learners.smooth.priors import term_prior
from bayesstack.learners.smooth.screening import (
    SCREENING_ROWS,
    AllowedTerms,
    Budget,
    Slots,
    curves_per_feature,
    plan_terms,
    row_count,
    screen,
    shared_slots,
    term_masks,
)
from bayesstack.learners.smooth.separation import warn_of_separation
from bayesstack.limits import check_memory

# Feature sets are fitted in batches of this fixed size, so any number of sets shares one program.
_SETS_A_CALL = 15
# Forward selection takes at most the root of the number of subjects in steps, though it may always
# take the first number here. With few columns it is held to a base plus some steps for each column.
# Raising these allows larger models, and makes each fit slower.
_FEWEST_STEPS = 32
_BASE_STEPS = 48
_STEPS_A_COLUMN = 2
# That limit is rounded up to a multiple of this, so that similar fits share compiled code.
_STEP_MULTIPLE = 8
# In a large cohort, a candidate gets a narrower program if it may use at most one term in so many.
_NARROWING = 3
# With fewer chunks of rows than this, compiling that program would take longer than it saves.
_NARROWED_CHUNKS = 8


def _basis_of(sample: Sample, curves: int, scores: bool) -> Basis:
    """Fit a basis to a sample, in the form that ``Sample.once`` can cache."""
    return Basis.fit(sample.values, sample.weight, curves, scores=scores)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PooledTermsFit:
    """Fitted pooled logistic regressions, with coefficients as fit x candidate x coefficient."""

    basis: Basis
    terms: Terms
    knots: Knots
    coefficients: Array

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes. It may also take a mask of columns."""
        basis = self.basis.padded()
        columns = basis.at(features)
        return PooledTermsPredictor(basis, columns, (self.coefficients, self.terms, self.knots))


@predictor
class PooledTermsPredictor:
    """Pooled regressions on selected terms, with some subjects' basis columns."""

    basis: Basis
    columns: Array
    fits: Tree

    def __call__(self, fit: Array, visible: Array | None = None) -> Array:
        coefficients, terms, knots = take(self.fits, fit)
        if visible is not None:
            changing = jnp.append(
                self.basis.is_seen(visible)[terms.varying], np.ones(LINK_COLUMNS, bool)
            )
            kept = jnp.append(
                term_masks(self.basis, terms, visible[None])[0], jnp.tile(changing, TRENDS)
            )
            coefficients *= pad(kept, coefficients.shape[1], constant_values=True)
        return jax.vmap(pooled_deviation, (0, None, None, None))(
            coefficients, self.columns, terms, knots
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RealTermsFit:
    """Least-squares fits to standardised targets.

    ``models`` has the leading axes fit x candidate x output. Their links bend at ``hinges``, which
    are in standard deviations of the linear predictor.
    """

    basis: Basis
    terms: Terms
    models: LinearModel
    hinges: Array

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes. It may also take a mask of columns."""
        basis = self.basis.padded()
        columns = basis.at(features)
        return RealTermsPredictor(basis, columns, (self.models, self.terms), self.hinges)


@predictor
class RealTermsPredictor:
    """Least-squares fits on selected terms, with some subjects' basis columns."""

    basis: Basis
    columns: Array
    fits: Tree
    hinges: Array

    def __call__(self, fit: Array, visible: Array | None = None) -> Array:
        models, terms = take(self.fits, fit)
        if visible is not None:
            kept = term_masks(self.basis, terms, visible[None])[0]
            models = models._replace(coefficients=models.coefficients * kept)
        return predict_linear(models, terms.design(self.columns), self.hinges)


class _Prepared(NamedTuple):
    """What both kinds of problem need before they are fitted.

    Attributes:
        basis: The basis that was learned from the features.
        columns: Its values, as chunk x inner fold x column x row.
        terms: Each fit's screened terms.
        priors: The priors of those terms, as fit x candidate x term.
        steps: The most terms to select, or ``None`` to keep them all under a ridge penalty.
    """

    basis: Basis
    columns: Array
    terms: Terms
    priors: Prior
    steps: int | None


def _screen(
    item: Tree,
    basis: Basis,
    columns: Array,
    budget: Budget,
    *,
    shapes: tuple[AllowedTerms, ...],
    slots: Slots,
    pooled: bool,
) -> tuple[Terms, Prior]:
    """Return one fit's screened terms, and each candidate's prior for them."""
    terms = screen(basis, columns, item[0], item[1], budget, slots)
    return terms, stack([term_prior(basis, terms, shape, pooled) for shape in shapes])


def _prepare(shapes: tuple[AllowedTerms, ...], problem: Problem, layout: Layout) -> _Prepared:
    """Build the basis, screen each fit's terms, and set the priors and the length of selection."""
    sample = problem.sample
    rows = row_count(problem.sample.weight)
    curves = curves_per_feature(rows, sample.width) * any(shape.curves for shape in shapes)
    basis = sample.once(_basis_of, curves, any(shape.curves or shape.scores for shape in shapes))
    knots = problem.knots.offset.shape[1] if isinstance(problem, PooledProblem) else 0
    budget, slots = plan_terms(basis, shapes, rows, knots)
    check_memory(
        3 * len(basis.source) * layout.rows.size + 8 * (layout.rows.shape[1] + 1) * slots.plain**2,
        f"A regression on {len(sample):,} rows and {sample.width:,} columns",
        "Use fewer rows or features, or a learner with penalty=None.",
    )
    fitted_basis = basis
    if is_small(sample.values) and shapes[0].penalty is None:
        fitted_basis = basis.with_room_for(padded_features(sample.values))
        slots = shared_slots(slots)
    columns = fitted_basis.padded().columns(sample.values)
    screening_rows = layout.sample(SCREENING_ROWS)
    scores = problem.scores(screening_rows)
    shared = basis, columns[:, screening_rows], budget
    terms, priors = over_indices(
        _screen,
        partial(take, scores),
        scores[1].shape[:1],
        *shared,
        shapes=shapes,
        slots=slots,
        pooled=knots > 0,
    )
    supported = min(max(np.sqrt(rows), _FEWEST_STEPS), _BASE_STEPS + _STEPS_A_COLUMN * sample.width)
    longest = min(_STEP_MULTIPLE * int(np.ceil(supported / _STEP_MULTIPLE)), priors.cost.shape[-1])
    steps = longest if shapes[0].penalty is None else None
    return _Prepared(fitted_basis, layout.columns(columns), terms, priors, steps)


def _fit_pooled(item: Tree, columns: Array, steps: int | None, width: int) -> Tree:
    """Fit one candidate to one pooled regression.

    If ``width`` is less than the number of terms, the fit is given only those that its prior
    allows, of which there must be at most ``width``. The others get coefficients of zero.
    """
    spans, terms, knots, prior = item
    if width == (size := len(terms.left)):
        return fit_pooled(columns, *item, steps=steps)
    used = listed(jnp.isfinite(prior.cost[:size]), width)
    terms = Terms(used.gather(terms.left), used.gather(terms.right), terms.varying)
    cost = jnp.append(jnp.where(used.real, used.gather(prior.cost), np.inf), prior.cost[size:])
    precision = jnp.append(prior.precision[used.positions], prior.precision[size:])
    solution = fit_pooled(columns, spans, terms, knots, Prior(precision, cost), steps=steps)
    of_terms, of_side_and_time = solution.coefficients[:width], solution.coefficients[width:]
    return solution._replace(
        coefficients=jnp.append(sums_by(used.positions, of_terms, size), of_side_and_time)
    )


def _pooled_terms(prepared: _Prepared, problem: PooledProblem, layout: Layout) -> tuple[Fit, Array]:
    """Fit every candidate to every pooled regression. Return the fit and its held-out values."""
    by_fit = jax.tree.map(layout.weights, problem.spans), prepared.terms, problem.knots

    def item_of(fit: Array, candidate: Array) -> Tree:
        return *take(by_fit, fit), take(prepared.priors, (fit, candidate))

    n_terms = prepared.terms.left.shape[1]
    shape = prepared.priors.cost.shape[:2]
    fit_some = partial(each, _fit_pooled, item_of, shape, prepared.columns, steps=prepared.steps)
    if not is_traced(prepared.columns, prepared.priors) and len(layout.rows) >= _NARROWED_CHUNKS:
        # In a large cohort, candidates with few terms are worth a program of their own.
        counts = np.isfinite(prepared.priors.cost)[..., :n_terms].sum(2)
        widths = np.where(counts <= n_terms // _NARROWING, n_terms // _NARROWING, n_terms)
        solutions = by_size(lambda width, wanted: fit_some(wanted=wanted, width=width), widths)
    else:
        solutions = fit_some(width=n_terms)
    fit = PooledTermsFit(prepared.basis, prepared.terms, problem.knots, solutions.coefficients)
    return fit, jax.tree.map(lambda values: values.swapaxes(2, 3), solutions.held_out)


def _fit_real(item: Tree, columns: Array, linked: Array, steps: int | None) -> Tree:
    targets, weight, terms, priors, masks = item
    return fit_least_squares(columns, targets, weight, terms, priors, linked, masks, steps=steps)


def _batches_of_sets(basis: Basis, terms: Terms, masks: Array) -> Array:
    """Return the terms that each set may use, as fit x batch x set x term.

    A batch has a fixed size, so that any number of sets shares one program. The union of the sets
    comes first in each batch, and also pads the last.
    """
    by_set = term_masks(basis, terms, masks)
    size = _SETS_A_CALL
    with_union = (
        namespace(by_set).concatenate([by_set, by_set.any(0, keepdims=True)]).swapaxes(0, 1)
    )
    numbers = np.arange(-(-len(masks) // size) * size).reshape(-1, size).clip(max=len(masks))
    return with_union[:, np.insert(numbers, 0, len(masks), axis=1)]


def _by_output(results: Tree, *, sets: int) -> Tree:
    """Rearrange fit x batch x set x candidate x target as fit x candidate x output."""

    def arranged(values: Array) -> Array:
        by_candidate = (
            values[:, :, 1:].reshape(len(values), -1, *values.shape[3:])[:, :sets].swapaxes(1, 2)
        )
        return by_candidate.reshape(*by_candidate.shape[:2], -1, *by_candidate.shape[4:])

    return jax.tree.map(arranged, results)


def _real_terms(
    prepared: _Prepared, problem: RealProblem, layout: Layout, linked: bool
) -> tuple[Fit, Array]:
    """Fit every candidate to every set and target. Return the fit and its held-out values."""
    masks = _batches_of_sets(prepared.basis, prepared.terms, problem.masks)
    laid_out = layout.columns(problem.targets), layout.weights(problem.fit_weights)

    def item_of(fit: Array, batch: Array) -> Tree:
        return *take((*laid_out, prepared.terms, prepared.priors), fit), take(masks, (fit, batch))

    shared = prepared.columns, np.bool_(linked)
    results = each(_fit_real, item_of, masks.shape[:2], *shared, steps=prepared.steps)
    models, held_out = _by_output(results, sets=len(problem.masks))
    return RealTermsFit(prepared.basis, prepared.terms, models, np.array(HINGES)), held_out


@dataclass(frozen=True)
class TermSolver(Solver):
    """The solver for one or more candidates that select their terms from one basis.

    Attributes:
        shapes: The terms that each candidate may use. Only the last candidate may have a link.
        name: The learner's name, as tables show it.
    """

    shapes: tuple[AllowedTerms, ...]
    name: str

    def fit(self, problem: Problem) -> Fit:
        """Fit every candidate to all subjects, with no inner folds."""
        return self._fit_with_folds(problem, Layout.by_inner_fold(problem))[0]

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        """Return the fit and its held-out predictions, as ``Solver.cross_validate`` describes.

        Screening reads every inner fold's outcomes. Selection makes a term pay for that search, but
        a ridge penalty keeps whatever passed, so such a fit is screened again without each fold.
        """
        shape = self.shapes[-1]
        is_screened = shape.products or (shape.curves and isinstance(problem, PooledProblem))
        if shape.penalty is not None and is_screened:
            return super().cross_validate(problem, layout)
        return self._fit_with_folds(problem, layout)

    def _fit_with_folds(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        prepared = _prepare(self.shapes, problem, layout)
        last = self.shapes[-1]
        if isinstance(problem, PooledProblem):
            fit, held_out = _pooled_terms(prepared, problem, layout)
            if last.penalty == 0 and not is_traced(held_out):
                warn_of_separation(self.name, problem, fit)
            return fit, held_out
        return _real_terms(prepared, problem, layout, last.products and last.penalty is None)


def sharing_programs(members: tuple[Solver, ...]) -> dict[tuple[int, ...], Solver]:
    """Group a Super Learner's members so that those which select terms are fitted together.

    Each key holds the positions of the members that its solver fits, and the joint solver comes
    first. It takes only one member with products, because only its last candidate may have a link.
    """
    shapes = {k: m.shapes[0] for k, m in enumerate(members) if isinstance(m, TermSolver)}
    selecting = [k for k, shape in shapes.items() if shape.penalty is None]
    shared = [k for k in selecting if not shapes[k].products]
    shared += [k for k in selecting if shapes[k].products][:1]
    joined = {tuple(shared): TermSolver(tuple(shapes[k] for k in shared), "")} if shared else {}
    return joined | {(k,): member for k, member in enumerate(members) if k not in shared}
