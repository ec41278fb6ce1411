"""Fitting the learners that select terms from a basis. Candidates share one compiled program."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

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
    to_host,
)
from bayesstack.compute.mapping import by_size, compiled, each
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
    term_masks,
)
from bayesstack.learners.smooth.separation import warn_of_separation
from bayesstack.limits import check_memory

_SETS_A_CALL = 15


def _basis_of(sample: Sample, curves: int, scores: bool) -> Basis:
    """``Basis.fit``, for ``Sample.once``."""
    return Basis.fit(sample.values, sample.weight, curves, scores=scores)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PooledTermsFit:
    """Pooled regressions, with coefficients as fit x candidate x coefficient."""

    basis: Basis
    terms: Terms
    knots: Knots
    coefficients: Array

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        basis = self.basis.padded()
        columns = basis.columns(features.values)
        return Partial(_pooled_at, basis, columns, (self.coefficients, self.terms, self.knots))


def _pooled_at(
    basis: Basis, columns: Array, fits: Tree, fit: Array, visible: Array | None = None
) -> Array:
    coefficients, terms, knots = take(fits, fit)
    if visible is not None:
        changing = jnp.append(basis.is_seen(visible)[terms.varying], np.ones(LINK_COLUMNS, bool))
        kept = jnp.append(term_masks(basis, terms, visible[None])[0], jnp.tile(changing, TRENDS))
        coefficients *= pad(kept, coefficients.shape[1], constant_values=True)
    return jax.vmap(pooled_deviation, (0, None, None, None))(coefficients, columns, terms, knots)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RealTermsFit:
    """Least-squares fits to standardised targets.

    The models are fit x candidate x output, and their links bend at the hinges.
    """

    basis: Basis
    terms: Terms
    models: LinearModel
    hinges: Array

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        basis = self.basis.padded()
        columns = basis.columns(features.values)
        return Partial(_real_at, basis, columns, (self.models, self.terms), self.hinges)


def _real_at(
    basis: Basis,
    columns: Array,
    fits: Tree,
    hinges: Array,
    fit: Array,
    visible: Array | None = None,
) -> Array:
    models, terms = take(fits, fit)
    if visible is not None:
        kept = term_masks(basis, terms, visible[None])[0]
        models = models._replace(coefficients=models.coefficients * kept)
    return predict_linear(models, terms.design(columns), hinges)


class _Prepared(NamedTuple):
    """The basis, its columns laid out, each fit's terms and priors, and the selection's length."""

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
    terms = screen(basis, columns, item[0], item[1], budget, slots)
    return terms, stack([term_prior(basis, terms, shape, pooled) for shape in shapes])


def _prepare(shapes: tuple[AllowedTerms, ...], problem: Problem, layout: Layout) -> _Prepared:
    sample, rows = problem.sample, row_count(problem.sample.weight)
    curves = curves_per_feature(rows, sample.width) * any(shape.curves for shape in shapes)
    basis = sample.once(_basis_of, curves, any(shape.curves or shape.scores for shape in shapes))
    knots = problem.knots.offset.shape[1] if isinstance(problem, PooledProblem) else 0
    budget, slots = plan_terms(basis, shapes, rows, knots)
    check_memory(
        3 * len(basis.source) * layout.rows.size + 8 * (layout.rows.shape[1] + 1) * slots.plain**2,
        f"A regression on {len(sample):,} rows and {sample.width:,} columns",
        "Use fewer rows or features, or a learner with penalty=None.",
    )
    columns, some = basis.padded().columns(sample.values), layout.sample(SCREENING_ROWS)
    scores, shared = problem.scores(some), (basis, columns[:, some], budget)
    terms, priors = each(
        _screen,
        partial(take, scores),
        scores[1].shape[:1],
        *shared,
        light=True,
        shapes=shapes,
        slots=slots,
        pooled=knots > 0,
    )
    supported = min(max(np.sqrt(rows), 32), 48 + 2 * sample.width)
    longest = min(8 * int(np.ceil(supported / 8)), priors.cost.shape[-1])
    steps = longest if shapes[0].penalty is None else None
    return _Prepared(basis, layout.columns(columns), terms, priors, steps)


def _fit_pooled(item: Tree, columns: Array, steps: int | None, width: int) -> Tree:
    """The fit is given only the terms that its prior allows, if there are at most ``width``."""
    spans, terms, knots, prior = item
    if width == (size := len(terms.left)):
        return fit_pooled(columns, *item, steps=steps)
    used = listed(jnp.isfinite(prior.cost[:size]), width)
    terms = Terms(used.gather(terms.left), used.gather(terms.right), terms.varying)
    cost = jnp.append(jnp.where(used.real, used.gather(prior.cost), np.inf), prior.cost[size:])
    precision = jnp.append(prior.precision[used.positions], prior.precision[size:])
    found = fit_pooled(columns, spans, terms, knots, Prior(precision, cost), steps=steps)
    own, rest = found.coefficients[:width], found.coefficients[width:]
    return found._replace(coefficients=jnp.append(sums_by(used.positions, own, size), rest))


def _pooled_terms(ready: _Prepared, problem: PooledProblem, layout: Layout) -> tuple[Fit, Array]:
    by_fit = jax.tree.map(layout.weights, problem.spans), ready.terms, problem.knots

    def item_of(fit: Array, candidate: Array) -> Tree:
        return *take(by_fit, fit), take(ready.priors, (fit, candidate))

    size, shape = ready.terms.left.shape[1], ready.priors.cost.shape[:2]
    fit_some = partial(each, _fit_pooled, item_of, shape, ready.columns, steps=ready.steps)
    if not is_traced(ready.columns, ready.priors) and len(layout.rows) > 1:
        # In a large cohort, candidates with few terms are worth a program of their own.
        counts = np.isfinite(to_host(ready.priors.cost))[..., :size].sum(2)
        widths = np.where(counts <= size // 3, size // 3, size)
        found = by_size(lambda width, wanted: fit_some(wanted=wanted, width=width), widths)
    else:
        found = fit_some(width=size)
    fit = PooledTermsFit(ready.basis, ready.terms, problem.knots, found.coefficients)
    return fit, jax.tree.map(lambda values: values.swapaxes(2, 3), found.held_out)


def _fit_real(item: Tree, columns: Array, linked: Array, steps: int | None) -> Tree:
    targets, weight, terms, priors, masks = item
    return fit_least_squares(columns, targets, weight, terms, priors, linked, masks, steps=steps)


@compiled
def _batches_of_sets(basis: Basis, terms: Terms, masks: Array) -> Array:
    """Fit x batch x set x term. A batch has a fixed size, so any number of sets shares a program.

    It is led, and padded, by the union of the sets.
    """
    own, size = term_masks(basis, terms, masks), _SETS_A_CALL
    with_union = namespace(own).concatenate([own, own.any(0, keepdims=True)]).swapaxes(0, 1)
    numbers = np.arange(-(-len(masks) // size) * size).reshape(-1, size).clip(max=len(masks))
    return with_union[:, np.insert(numbers, 0, len(masks), axis=1)]


@compiled
def _by_output(found: Tree, *, sets: int) -> Tree:
    """From fit x batch x set x candidate x target to fit x candidate x output."""

    def arranged(a: Array) -> Array:
        whole = a[:, :, 1:].reshape(len(a), -1, *a.shape[3:])[:, :sets].swapaxes(1, 2)
        return whole.reshape(*whole.shape[:2], -1, *whole.shape[4:])

    return jax.tree.map(arranged, found)


def _real_terms(
    ready: _Prepared, problem: RealProblem, layout: Layout, linked: bool
) -> tuple[Fit, Array]:
    masks = _batches_of_sets(ready.basis, ready.terms, problem.masks)
    laid_out = layout.columns(problem.targets), layout.weights(problem.fit_weights)

    def item_of(fit: Array, batch: Array) -> Tree:
        return *take((*laid_out, ready.terms, ready.priors), fit), take(masks, (fit, batch))

    shared = ready.columns, np.bool_(linked)
    found = each(_fit_real, item_of, masks.shape[:2], *shared, steps=ready.steps)
    models, held_out = _by_output(found, sets=len(problem.masks))
    return RealTermsFit(ready.basis, ready.terms, models, np.array(HINGES)), held_out


@dataclass(frozen=True)
class TermSolver(Solver):
    """Candidates that select terms from one basis. Only the last may have a link."""

    shapes: tuple[AllowedTerms, ...]
    name: str

    def fit(self, problem: Problem) -> Fit:
        """See ``Solver``."""
        return self._fit_with_folds(problem, Layout.by_inner_fold(problem))[0]

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        """See ``Solver``.

        Screening reads every inner fold's outcomes. Selection makes a term pay for that search, but
        a ridge penalty keeps whatever passed, so such a fit is screened again without each fold.
        """
        shape = self.shapes[-1]
        is_screened = shape.products or (shape.curves and isinstance(problem, PooledProblem))
        if shape.penalty is not None and is_screened:
            return super().cross_validate(problem, layout)
        return self._fit_with_folds(problem, layout)

    def _fit_with_folds(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        ready, last = _prepare(self.shapes, problem, layout), self.shapes[-1]
        if isinstance(problem, PooledProblem):
            fit, held_out = _pooled_terms(ready, problem, layout)
            if last.penalty == 0 and not is_traced(held_out):
                warn_of_separation(self.name, problem, fit)
            return fit, held_out
        return _real_terms(ready, problem, layout, last.products and last.penalty is None)


def sharing_programs(members: tuple[Solver, ...]) -> dict[tuple[int, ...], Solver]:
    """Solvers by their members' positions, with those that select terms joined in the first."""
    shapes = {k: m.shapes[0] for k, m in enumerate(members) if isinstance(m, TermSolver)}
    sparse = [k for k, shape in shapes.items() if shape.penalty is None]
    shared = [k for k in sparse if not shapes[k].products]
    shared += [k for k in sparse if shapes[k].products][:1]
    joined = {tuple(shared): TermSolver(tuple(shapes[k] for k in shared), "")} if shared else {}
    return joined | {(k,): member for k, member in enumerate(members) if k not in shared}
