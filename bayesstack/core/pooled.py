"""Pooled logistic regression, without the stacked rows.

Subject i has a binary outcome at each knot j of a time grid, with the log odds ::

    offset[j] + baseline[j] . a + u[i] + sum_r trend[j, r] (side[i] . g[r])

``u = terms . b`` is the subject's index. ``side`` holds the features whose effect may change with
time, u itself, and an even function of u that bends the link. The gradient and the Gauss-Newton
matrix come from knot x subject weights and two small design matrices.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from bayesstack.compute.arrays import Array, listed, namespace
from bayesstack.core.gram import Prior, damping, forward_select, ridge, solve_positive

TRENDS = 3
"""A side column's effect is constant, linear or quadratic in the rank of time."""

LINK_COLUMNS = 2
"""The last side columns: the index, and its even function."""


_MOST_HALVINGS = 30


class Rows(IntEnum):
    """How one subject's stacked rows relate to each other."""

    INDEPENDENT = 0
    """They multiply to a likelihood: one binary outcome, or a run of hazards."""
    CUMULATIVE = 1
    """They are 1{time <= knot}, so the fitted values should rise with the knot."""
    DEPENDENT = 2
    """They are correlated, and have no likelihood."""


class Spans(NamedTuple):
    """Each subject's stacked rows, as two stretches of the knot axis.

    Knot j covers [j, j + 1). A subject has a success at the knots in one stretch and a failure at
    those in the other, and a fraction of one where a stretch ends inside a knot.
    """

    weight: Float[Array, "*batch subject"]
    success_start: Float[Array, "*batch subject"]
    success_stop: Float[Array, "*batch subject"]
    failure_start: Float[Array, "*batch subject"]
    failure_stop: Float[Array, "*batch subject"]


class Knots(NamedTuple):
    """The time grid of a pooled regression.

    Attributes:
        offset: The log odds at each knot, with no features.
        exposure: How many trials a whole failure at the knot stands for.
        baseline: The time basis.
        trend: The shapes in time of a feature's effect. The first is constant.
    """

    offset: Float[Array, "*batch knot"]
    exposure: Float[Array, "*batch knot"]
    baseline: Float[Array, "*batch knot basis"]
    trend: Float[Array, "*batch knot 3"]


class Terms(NamedTuple):
    """Rows of a matrix of basis columns: term k is ``columns[left[k]] * columns[right[k]]``."""

    left: Int[Array, "*batch term"]
    right: Int[Array, "*batch term"]
    varying: Int[Array, "*batch varying"]

    def design(self, columns: Array) -> Array:
        """From ... x column x subject to ... x term x subject."""
        return columns[..., self.left, :] * columns[..., self.right, :]


class PooledSolution(NamedTuple):
    """A fitted pooled regression.

    Attributes:
        coefficients: Those of the terms, of the side columns by trend, and of the time basis.
        held_out: The deviations of the first chunk's subjects, each from the fit without its fold.
        converged: Whether the steps became small before they ran out.
    """

    coefficients: Float[Array, "*batch coefficient"]
    held_out: Float[Array, "*batch fold knot subject"] | None
    converged: Bool[Array, "*batch"]


def stacked_counts(spans: Spans, exposure: Any) -> tuple[Any, Any]:
    """Weighted successes and failures, as knot x subject. Takes NumPy or JAX arrays."""
    xp = namespace(spans, exposure)
    knot = xp.arange(exposure.shape[-1], dtype=spans.weight.dtype)[:, None]

    def overlap(start: Array, stop: Array) -> Array:
        length = xp.minimum(stop[..., None, :], knot + 1) - xp.maximum(start[..., None, :], knot)
        return spans.weight[..., None, :] * xp.maximum(length, 0)

    failures = overlap(spans.failure_start, spans.failure_stop) * exposure[..., None]
    return overlap(spans.success_start, spans.success_stop), failures


def _linearise(
    coefficients: Array, design: Array, varying: Array, knots: Knots
) -> tuple[Array, Array, Array]:
    """The deviation from the offset, its slope in the index, and the side columns."""
    n_terms, n_side = design.shape[0], varying.shape[0] + LINK_COLUMNS
    main, by_trend, baseline = jnp.split(coefficients, [n_terms, n_terms + TRENDS * n_side])
    by_knot = knots.trend @ by_trend.reshape(TRENDS, n_side)
    index = main @ design
    root = jnp.sqrt(1 + index**2)
    side = jnp.concatenate([varying, index[None], root[None] - 1])
    deviation = index + by_knot @ side + (knots.baseline @ baseline)[:, None]
    return deviation, 1 + by_knot[:, -2:-1] + by_knot[:, -1:] * (index / root), side


@jax.jit
def pooled_deviation(
    coefficients: Float[Array, " coefficient"],
    columns: Float[Array, "column subject"],
    terms: Terms,
    knots: Knots,
) -> Float[Array, "knot subject"]:
    """Fitted log odds, less the offset."""
    return _linearise(coefficients, terms.design(columns), columns[terms.varying], knots)[0]


def _moments(
    coefficients: Array, columns: Array, spans: Spans, terms: Terms, knots: Knots
) -> tuple[Array, Array]:
    """One block's Gauss-Newton matrix, with the gradient as a last column; and sums for the rest.

    The sums are the loss, then each trend's squared subject scores, then its information.
    """
    design = terms.design(columns)
    deviation, slope, side = _linearise(coefficients, design, columns[terms.varying], knots)
    successes, failures = stacked_counts(spans, knots.exposure)
    logit, trials = knots.offset[:, None] + deviation, successes + failures
    small = jnp.exp(-jnp.abs(logit))
    loss = trials * (jnp.maximum(logit, 0) + jnp.log1p(small)) - successes * logit
    residual = successes - trials * jnp.where(logit > 0, 1, small) / (1 + small)
    weight = trials * small / (1 + small) ** 2

    # Each row of the matrix is a design column times subject-level sums over the knots. They are
    # found for the index and for each trend at once, as four "channels".
    n_subjects, shapes = columns.shape[1], jnp.concatenate([knots.trend, knots.baseline], axis=1).T
    by_index = shapes @ (weight * slope)
    crossed = (knots.trend.T[:, None] * shapes).reshape(-1, shapes.shape[1])
    by_trend = (crossed @ weight).reshape(TRENDS, -1, n_subjects)
    score = knots.trend.T @ residual

    def partners(sums: Array, gradient: Array) -> Array:
        with_side = (sums[:TRENDS, None] * side).reshape(-1, n_subjects)
        return jnp.concatenate([with_side, sums[TRENDS:], gradient[None]])

    weighted = design * (weight * slope**2).sum(0)
    main = design @ jnp.concatenate([weighted, partners(by_index, (residual * slope).sum(0))]).T
    main_rest = main[:, len(design) :]
    side_rest = jnp.einsum("sn,rkn->rsk", side, jax.vmap(partners)(by_trend, score))
    side_rest = side_rest.reshape(-1, main_rest.shape[1])
    time_rest = knots.baseline.T @ jnp.concatenate(
        [knots.baseline * weight.sum(1, keepdims=True), residual.sum(1, keepdims=True)], axis=1
    )
    rest = jnp.block([[side_rest], [side_rest[:, side_rest.shape[0] : -1].T, time_rest]])
    matrix = jnp.block([[main], [main_rest[:, :-1].T, rest]])
    squares = (score**2 / jnp.where(spans.weight > 0, spans.weight, 1)).sum(1)
    return matrix, jnp.concatenate([loss.sum()[None], squares, jnp.diagonal(by_trend).sum(0)])


def _newton_step(
    matrix: Array, start: Array, prior: Prior, dispersion: Array, steps: int | None
) -> Array:
    """The best coefficients under the quadratic model at ``start``. Time is profiled out."""
    n_free = prior.cost.size
    gram = matrix[:, :-1]
    damped = damping(jnp.diagonal(gram))
    moment = matrix[:, -1] + gram @ start
    system = jnp.concatenate([gram[:, :n_free], moment[:, None]], axis=1)
    time = gram[n_free:, n_free:] + jnp.diag(damped[n_free:])
    profile = solve_positive(time, system[n_free:].at[:, -1].add((damped * start)[n_free:]))
    reduced = system[:n_free] - gram[:n_free, n_free:] @ profile
    prior = Prior(prior.precision * dispersion, prior.cost)
    if steps is None:
        # Damping the step, not the coefficients, leaves the fixed point exact.
        pull = damping(jnp.diagonal(reduced)) * start[:n_free]
        free = ridge(reduced[:, :-1], reduced[:, -1] + pull, prior)
    else:
        free = forward_select(reduced[:, :-1], reduced[:, -1], prior, dispersion, steps=steps)
    return jnp.concatenate([free, profile[:, -1] - profile[:, :-1] @ free])


class _Descent(NamedTuple):
    """``loss`` is that of the accepted coefficients, and ``trial`` is to be judged next."""

    number: Array
    finished: Array
    accepted: Array
    loss: Array
    trial: Array
    solutions: Array
    converged: Array


class _Solving(NamedTuple):
    number: Array
    solutions: Array
    converged: Array


@jax.jit(static_argnames="steps")
def fit_pooled(
    columns: Float[Array, "chunk fold column subject"],
    spans: Spans,
    terms: Terms,
    knots: Knots,
    prior: Prior,
    *,
    steps: int | None = None,
) -> PooledSolution:
    """Fit a pooled logistic regression by Gauss-Newton steps with step halving.

    Subjects are laid out as chunk x fold x subject, here and in ``spans``, padded with zero
    weights. Chunks bound the memory. With more than one fold, each is also predicted from one
    Newton step on the others, which selects its own terms.

    A subject's rows are dependent, so the evidence for a term and its penalty are scaled by the
    variance of the subjects' scores over their information.

    Args:
        columns: Basis columns.
        spans: The outcomes.
        terms: Which products of columns form the index, and which columns vary with time.
        knots: The time grid.
        prior: One entry for each term, then for each trend and side column.
        steps: The most terms to select. ``None`` fits every unmasked term by ridge.
    """
    n_folds, n_terms = columns.shape[1], terms.left.size
    size = prior.cost.size + knots.baseline.shape[1]
    dtype = columns.dtype
    exact = 1e-14 if dtype == jnp.float64 else 1e-5
    tolerance, most = (exact, 60) if steps is None else (0.5, 12)
    channel = jnp.maximum(jnp.arange(prior.cost.size) - n_terms, 0) // (
        terms.varying.size + LINK_COLUMNS
    )
    n_solves = 1 if n_folds == 1 else n_folds + 1

    with_weight: Array = jnp.arange(n_folds)
    n_blocks: Array | int = n_folds
    if len(columns) > 1:  # blocks in which nobody has weight are skipped
        used = listed(spans.weight.any(2).ravel(), len(columns) * n_folds)
        with_weight, n_blocks = used.positions, used.number

    def moments(coefficients: Array) -> tuple[Array, Array]:
        def add(k: Array, total: tuple[Array, Array]) -> tuple[Array, Array]:
            k = with_weight[k]
            block, own = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[k], (columns, spans))
            matrix, sums = _moments(coefficients, block, own, terms, knots)
            matrix += total[0][k % n_folds]
            blocks = lax.dynamic_update_index_in_dim(total[0], matrix, k % n_folds, 0)
            return blocks, total[1] + sums

        zero = jnp.zeros((n_folds, size, size + 1), dtype), jnp.zeros(1 + 2 * TRENDS, dtype)
        return lax.fori_loop(0, n_blocks, add, zero)

    def iterate(state: _Descent) -> _Descent:
        blocks, sums = moments(state.trial)
        total, loss, is_last = blocks.sum(0), sums[0], state.number >= most
        dispersion = jnp.maximum(sums[1 : 1 + TRENDS] / (sums[1 + TRENDS :] + 1e-12), 1)
        # Dropping a term raises the loss a little, so only a clear rise is an overshoot.
        sound = loss < state.loss + 5 * dispersion[0] + 0.01 * state.loss

        def solve(inner: _Solving) -> _Solving:
            k = inner.number
            matrix = total - jnp.where(k > 0, blocks[k - 1], 0)
            solution = _newton_step(matrix, state.trial, prior, dispersion[channel], steps)
            solutions = lax.dynamic_update_index_in_dim(inner.solutions, solution, k, 0)
            change = solutions[0] - state.trial
            converged = change @ total[:, :-1] @ change < tolerance * dispersion[0]
            return _Solving(k + 1, solutions, converged)

        def unsolved(inner: _Solving) -> Array:
            """Every step solves for all subjects, and the last also without each fold."""
            folds_wait = (inner.converged | is_last) & (inner.number < n_solves)
            return sound & ((inner.number == 0) | folds_wait)

        first = _Solving(jnp.array(0), state.solutions, jnp.array(False))
        _, solutions, converged = lax.while_loop(unsolved, solve, first)
        return _Descent(
            number=state.number + 1,
            finished=sound & (converged | is_last) | (state.number >= most + _MOST_HALVINGS),
            accepted=jnp.where(sound, state.trial, state.accepted),
            loss=jnp.where(sound, loss, state.loss),
            trial=jnp.where(sound, solutions[0], (state.accepted + state.trial) / 2),
            solutions=solutions,
            converged=converged,
        )

    zero = jnp.zeros(size, dtype)
    no = jnp.array(False)
    solutions = jnp.zeros((n_solves, size), dtype)
    unfitted = _Descent(jnp.array(1), no, zero, jnp.array(jnp.inf, dtype), zero, solutions, no)
    found = lax.while_loop(lambda state: ~state.finished, iterate, unfitted)
    held_out = None
    if n_folds > 1:
        predict = jax.vmap(pooled_deviation, (0, 0, None, None))
        held_out = predict(found.solutions[1:], columns[0], terms, knots)
    best = jnp.where(found.converged, found.solutions[0], found.accepted)
    return PooledSolution(best, held_out, found.converged)
