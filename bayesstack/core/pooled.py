"""Pooled logistic regression over a time grid, without building the stacked rows.

This is the kernel with which ``Linear``, ``Additive`` and ``Interactions`` fit binary outcomes and
the regressions of survival stacking. ``learners.smooth.solver`` calls it. Other learners share its
description of the outcomes (``Spans``) and of the grid (``Knots``).

Subject i has a binary outcome at each knot j of the grid, with the log odds ::

    offset[j] + baseline[j] . a + u[i] + sum_r trend[j, r] (side[i] . g[r])

Here a, b and g are coefficients, and ``u = terms . b`` is the subject's *index*. The *side columns*
are the features whose effect may change with time, u itself, and ``sqrt(1 + u^2) - 1``, which bends
the link. The gradient and the Gauss-Newton matrix come from knot x subject weights and two small
design matrices.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, listed, namespace
from bayesstack.core.gram import Prior, damping, forward_select, ridge, solve_positive

TRENDS = 3
"""How many shapes a side column's effect has: constant, linear and quadratic in time's rank."""

LINK_COLUMNS = 2
"""How many side columns come from the index u. They are the last: u and ``sqrt(1 + u^2) - 1``."""

# A fit has converged when the step's squared length under the Gauss-Newton matrix is below one of
# these multiples of the dispersion. A ridge fit is solved almost to rounding error. A fit that
# selects terms stops sooner, when a step would gain about a quarter of a unit of log likelihood.
_TOLERANCE_FLOAT64 = 1e-14
_TOLERANCE_FLOAT32 = 1e-5
_SELECTION_TOLERANCE = 0.5
# From this many iterations on, the next accepted step ends the fit, converged or not.
_MOST_RIDGE_ITERATIONS = 60
_MOST_SELECTION_ITERATIONS = 12
# This many further iterations may be spent on halving that last step.
_MOST_HALVINGS = 30
# A step is halved if it raises the loss by this multiple of the dispersion plus this fraction of
# the loss. Raising either accepts worse steps.
_ALLOWED_RISE = 5
_ALLOWED_RELATIVE_RISE = 0.01
# This is added to the information, so that a trend with none has a finite dispersion.
_TINY = 1e-12


class Rows(IntEnum):
    """How one subject's stacked rows relate to each other."""

    INDEPENDENT = 0
    """The rows multiply to a likelihood, as one binary outcome or a run of hazards does."""
    CUMULATIVE = 1
    """The rows are 1{time <= knot}, so the fitted values should rise with the knot."""
    DEPENDENT = 2
    """The rows are correlated, and have no likelihood."""


class Spans(NamedTuple):
    """Each subject's stacked rows, as two stretches of the knot axis.

    Knot j covers [j, j + 1). A subject has a success at the knots in one stretch and a failure at
    those in the other, and a fraction of one where a stretch ends inside a knot.

    Attributes:
        weight: Each subject's weight, which all its rows share.
        success_start: Where the stretch of successes starts.
        success_stop: Where the stretch of successes stops. It is empty unless this is beyond its
            start.
        failure_start: Where the stretch of failures starts.
        failure_stop: Where the stretch of failures stops.

    Example:
        In a hazard regression, this subject survives two intervals and has the event in the third.

        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> from bayesstack.core.pooled import stacked_counts
        >>> spans = bs.core.Spans(*jnp.array([[1.0], [2.0], [3.0], [0.0], [2.0]]))
        >>> [counts[:, 0].tolist() for counts in stacked_counts(spans, jnp.ones(4))]
        [[0.0, 0.0, 1.0, 0.0], [1.0, 1.0, 0.0, 0.0]]
    """

    weight: Float[Array, "*batch subject"]
    success_start: Float[Array, "*batch subject"]
    success_stop: Float[Array, "*batch subject"]
    failure_start: Float[Array, "*batch subject"]
    failure_stop: Float[Array, "*batch subject"]


class Knots(NamedTuple):
    """The time grid of a pooled regression, whose points are called knots.

    Attributes:
        offset: The log odds at each knot with no features, which are not fitted.
        exposure: How many trials a whole failure at each knot stands for. It is 0 for padding.
        baseline: The basis for the effect of time, as knot x basis function.
        trend: The three shapes in time that a feature's effect may take, as knot x shape. The first
            is constant.

    Example:
        This grid has an intercept for each of four knots, and polynomial trends.

        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> trend = jnp.vander(jnp.linspace(-1, 1, 4), 3, increasing=True)
        >>> bs.core.Knots(jnp.zeros(4), jnp.ones(4), jnp.eye(4), trend).trend.shape
        (4, 3)
    """

    offset: Float[Array, "*batch knot"]
    exposure: Float[Array, "*batch knot"]
    baseline: Float[Array, "*batch knot basis"]
    trend: Float[Array, "*batch knot 3"]


class Terms(NamedTuple):
    """The regressors of a model, each of which is a product of two basis columns.

    Term k is ``columns[left[k]] * columns[right[k]]``. A main effect is the product of a column
    with a column of ones.

    Attributes:
        left: The number of each term's first column.
        right: The number of each term's second column.
        varying: The numbers of the columns whose effect may change with time. Only a pooled
            regression uses them.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> columns = jnp.array([[1.0, 1.0], [2.0, 3.0]])  # a constant and x, for two subjects
        >>> terms = bs.core.Terms(jnp.array([1, 1]), jnp.array([0, 1]), jnp.zeros(0, int))
        >>> terms.design(columns).tolist()  # x and its square
        [[2.0, 3.0], [4.0, 9.0]]
    """

    left: Int[Array, "*batch term"]
    right: Int[Array, "*batch term"]
    varying: Int[Array, "*batch varying"]

    def design(self, columns: Array) -> Array:
        """Multiply the basis columns into the terms' values.

        Args:
            columns: The basis columns, as ... x column x subject.

        Returns:
            The design matrix, as ... x term x subject.
        """
        return columns[..., self.left, :] * columns[..., self.right, :]


class PooledSolution(NamedTuple):
    """A fitted pooled regression.

    Attributes:
        coefficients: The coefficients of the terms, then of the side columns trend by trend, and
            then of the time basis.
        held_out: The first chunk's log odds less the offset, each from the fit without the
            subject's fold. It is ``None`` if there is only one fold.
        converged: Whether the steps became small before they ran out.
    """

    coefficients: Float[Array, "*batch coefficient"]
    held_out: Float[Array, "*batch fold knot subject"] | None
    converged: Bool[Array, "*batch"]


def stacked_counts(spans: Spans, exposure: Any) -> tuple[Any, Any]:
    """Count weighted successes and failures as knot x subject, from NumPy's or JAX's arrays."""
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
    """Return the log odds less the offset, their slope in the index, and the side columns."""
    n_terms = design.shape[0]
    n_side = varying.shape[0] + LINK_COLUMNS
    of_terms, by_trend, baseline = jnp.split(coefficients, [n_terms, n_terms + TRENDS * n_side])
    by_knot = knots.trend @ by_trend.reshape(TRENDS, n_side)
    index = of_terms @ design
    root = jnp.sqrt(1 + index**2)
    side = jnp.concatenate([varying, index[None], root[None] - 1])
    shift = index + by_knot @ side + (knots.baseline @ baseline)[:, None]
    return shift, 1 + by_knot[:, -2:-1] + by_knot[:, -1:] * (index / root), side


@jax.jit
def pooled_deviation(
    coefficients: Float[Array, " coefficient"],
    columns: Float[Array, "column subject"],
    terms: Terms,
    knots: Knots,
) -> Float[Array, "knot subject"]:
    """Predict how far each subject's log odds lie from ``knots.offset`` at each knot.

    Args:
        coefficients: The coefficients from ``fit_pooled``, which gives the model's equation.
        columns: The subjects' basis columns, as column x subject.
        terms: The terms with which the model was fitted.
        knots: The time grid with which the model was fitted.

    Returns:
        The fitted log odds less the offset, as knot x subject.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> terms = bs.core.Terms(jnp.array([0]), jnp.array([0]), jnp.array([0]))  # x squared
        >>> knots = bs.core.Knots(jnp.zeros(1), jnp.ones(1), jnp.eye(1), jnp.eye(1, 3))
        >>> coefficients, x = jnp.zeros(11).at[0].set(0.5), jnp.array([[1.0, 2.0]])
        >>> bs.core.pooled_deviation(coefficients, x, terms, knots).tolist()
        [[0.5, 2.0]]
    """
    return _linearise(coefficients, terms.design(columns), columns[terms.varying], knots)[0]


def _moments(
    coefficients: Array, columns: Array, spans: Spans, terms: Terms, knots: Knots
) -> tuple[Array, Array]:
    """Compute one block of subjects' Gauss-Newton matrix, and the sums that steer the fit.

    The matrix has the score, which is minus the loss's gradient, as a last column. The sums are the
    loss, then each trend's sum of squared subject scores, and then each trend's information.
    """
    design = terms.design(columns)
    shift, slope, side = _linearise(coefficients, design, columns[terms.varying], knots)
    successes, failures = stacked_counts(spans, knots.exposure)
    logit = knots.offset[:, None] + shift
    trials = successes + failures
    lesser_odds = jnp.exp(-jnp.abs(logit))
    # This is ``numbers.log_loss``, written out to share its exponential with the derivatives.
    loss = trials * (jnp.maximum(logit, 0) + jnp.log1p(lesser_odds)) - successes * logit
    residual = successes - trials * jnp.where(logit > 0, 1, lesser_odds) / (1 + lesser_odds)
    weight = trials * lesser_odds / (1 + lesser_odds) ** 2

    # Each row of the matrix is a design column times sums over each subject's knots. There are
    # four sets of such sums: one for the index, and one for each trend.
    n_subjects = columns.shape[1]
    shapes = jnp.concatenate([knots.trend, knots.baseline], axis=1).T
    by_index = shapes @ (weight * slope)
    crossed = (knots.trend.T[:, None] * shapes).reshape(-1, shapes.shape[1])
    by_trend = (crossed @ weight).reshape(TRENDS, -1, n_subjects)
    score = knots.trend.T @ residual

    def partners(sums: Array, gradient: Array) -> Array:
        """Stack what a row is multiplied by for the side columns, the time basis and the score."""
        with_side = (sums[:TRENDS, None] * side).reshape(-1, n_subjects)
        return jnp.concatenate([with_side, sums[TRENDS:], gradient[None]])

    weighted = design * (weight * slope**2).sum(0)
    term_rows = (
        design @ jnp.concatenate([weighted, partners(by_index, (residual * slope).sum(0))]).T
    )
    term_cross = term_rows[:, len(design) :]
    side_rows = jnp.einsum("sn,rkn->rsk", side, jax.vmap(partners)(by_trend, score))
    side_rows = side_rows.reshape(-1, term_cross.shape[1])
    time_rows = knots.baseline.T @ jnp.concatenate(
        [knots.baseline * weight.sum(1, keepdims=True), residual.sum(1, keepdims=True)], axis=1
    )
    lower_right = jnp.block([[side_rows], [side_rows[:, side_rows.shape[0] : -1].T, time_rows]])
    matrix = jnp.block([[term_rows], [term_cross[:, :-1].T, lower_right]])
    squares = (score**2 / jnp.where(spans.weight > 0, spans.weight, 1)).sum(1)
    return matrix, jnp.concatenate([loss.sum()[None], squares, jnp.diagonal(by_trend).sum(0)])


def _newton_step(
    matrix: Array, start: Array, prior: Prior, dispersion: Array, steps: int | None
) -> Array:
    """Return the best coefficients under the quadratic approximation at ``start``.

    The time basis has no penalty, so it is profiled out before the other terms are fitted.
    """
    n_free = prior.cost.size
    gram = matrix[:, :-1]
    damped = damping(jnp.diagonal(gram))
    moment = matrix[:, -1] + gram @ start
    system = jnp.concatenate([gram[:, :n_free], moment[:, None]], axis=1)
    time_gram = gram[n_free:, n_free:] + jnp.diag(damped[n_free:])
    profile = solve_positive(time_gram, system[n_free:].at[:, -1].add((damped * start)[n_free:]))
    reduced = system[:n_free] - gram[:n_free, n_free:] @ profile
    prior = Prior(prior.precision * dispersion, prior.cost)
    if steps is None:
        # Damping the step, not the coefficients, leaves the fixed point exact.
        pull = damping(jnp.diagonal(reduced)) * start[:n_free]
        coefficients = ridge(reduced[:, :-1], reduced[:, -1] + pull, prior)
    else:
        coefficients = forward_select(
            reduced[:, :-1], reduced[:, -1], prior, dispersion, steps=steps
        )
    return jnp.concatenate([coefficients, profile[:, -1] - profile[:, :-1] @ coefficients])


class _Descent(NamedTuple):
    """The state of the Gauss-Newton iterations.

    Attributes:
        number: The number of the next iteration, counting from 1.
        finished: Whether to stop.
        accepted: The latest coefficients whose loss was acceptable.
        loss: The loss of those coefficients.
        trial: The coefficients whose loss is evaluated next.
        solutions: The result of the Newton step on all subjects, and then without each fold.
        converged: Whether the step on all subjects was small enough to stop.
    """

    number: Array
    finished: Array
    accepted: Array
    loss: Array
    trial: Array
    solutions: Array
    converged: Array


class _Solving(NamedTuple):
    """The Newton steps of one iteration, of which ``number`` have been solved so far."""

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

    With a, b and g the coefficients, and the index ``u = terms . b``, subject i's log odds at knot
    j are

        offset[j] + baseline[j] . a + u[i] + sum_r trend[j, r] (side[i] . g[r])

    The side columns are those in ``terms.varying``, then u, and then ``sqrt(1 + u^2) - 1``.

    Subjects are laid out as chunk x fold x subject, padded with zero weights. Chunks bound the
    memory. With more than one fold, each is also predicted from one Newton step on the others,
    which selects its own terms.

    A subject's rows are dependent, so the evidence for a term and its penalty are scaled by the
    dispersion: the variance of the subjects' scores over their information, and at least 1.

    Args:
        columns: The basis columns, as chunk x fold x column x subject.
        spans: The outcomes and weights, each as chunk x fold x subject.
        terms: Which products of columns form the index, and which columns vary with time.
        knots: The time grid.
        prior: One entry for each term, and then, for each of the three trends, one for each side
            column.
        steps: The most terms that ``forward_select`` may select. ``None`` fits every unmasked term
            by ``ridge``.

    Returns:
        A named tuple. ``coefficients`` holds b, g and a, for ``pooled_deviation``. ``held_out``
        holds the first chunk's held-out log odds less the offset, as fold x knot x subject, or is
        ``None`` with one fold. ``converged`` tells whether the steps became small.

    Example:
        With one knot this is ordinary logistic regression. Here the odds ratio is 2.

        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> x, y = jnp.array([[[[0.0, 0, 1, 1, 1]]]]), jnp.array([[[0.0, 1, 0, 1, 1]]])
        >>> spans = bs.core.Spans(jnp.ones_like(y), 0 * y, y, 0 * y, 1 - y)
        >>> terms = bs.core.Terms(jnp.array([0]), jnp.array([0]), jnp.array([0]))
        >>> knots = bs.core.Knots(jnp.zeros(1), jnp.ones(1), jnp.eye(1), jnp.eye(1, 3))
        >>> prior = bs.core.Prior(jnp.zeros(10), jnp.array([0.0] + 9 * [jnp.inf]))
        >>> fit = bs.core.fit_pooled(x, spans, terms, knots, prior)
        >>> round(float(jnp.exp(fit.coefficients[0])), 1)
        2.0
    """
    n_folds = columns.shape[1]
    n_terms = terms.left.size
    size = prior.cost.size + knots.baseline.shape[1]
    dtype = columns.dtype
    ridge_tolerance = _TOLERANCE_FLOAT64 if dtype == jnp.float64 else _TOLERANCE_FLOAT32
    tolerance, most_iterations = (
        (ridge_tolerance, _MOST_RIDGE_ITERATIONS)
        if steps is None
        else (_SELECTION_TOLERANCE, _MOST_SELECTION_ITERATIONS)
    )
    # Each coefficient takes its trend's dispersion. The index's terms take the constant trend's.
    trend_of = jnp.maximum(jnp.arange(prior.cost.size) - n_terms, 0) // (
        terms.varying.size + LINK_COLUMNS
    )
    n_solves = 1 if n_folds == 1 else n_folds + 1

    # The rows are summed a piece at a time. In a large cohort, pieces with no weight are skipped.
    piece = runtime.rows_at_once(columns.shape[-1])
    pieces_a_block = columns.shape[-1] // piece
    has_weight = spans.weight.reshape(-1, piece).any(1)
    pieces: Array = jnp.arange(len(has_weight))
    n_pieces: Array | int = len(has_weight)
    if len(columns) > 1:
        pieces, n_pieces = listed(has_weight, len(has_weight)).positions, has_weight.sum()

    def moments(coefficients: Array) -> tuple[Array, Array]:
        """Return each fold's Gauss-Newton matrix, and the sums of ``_moments`` over all folds."""

        def add(number: Array, total: tuple[Array, Array]) -> tuple[Array, Array]:
            k, place = jnp.divmod(pieces[number], pieces_a_block)  # A block is a chunk's fold.

            def piece_of(values: Array) -> Array:
                block = values.reshape(-1, *values.shape[2:])[k]
                return lax.dynamic_slice_in_dim(block, place * piece, piece, -1)

            rows, row_spans = jax.tree.map(piece_of, (columns, spans))
            matrix, sums = _moments(coefficients, rows, row_spans, terms, knots)
            matrix += total[0][k % n_folds]
            blocks = lax.dynamic_update_index_in_dim(total[0], matrix, k % n_folds, 0)
            return blocks, total[1] + sums

        zero = jnp.zeros((n_folds, size, size + 1), dtype), jnp.zeros(1 + 2 * TRENDS, dtype)
        return lax.fori_loop(0, n_pieces, add, zero)

    def iterate(state: _Descent) -> _Descent:
        blocks, sums = moments(state.trial)
        total = blocks.sum(0)
        loss = sums[0]
        is_last = state.number >= most_iterations
        dispersion = jnp.maximum(sums[1 : 1 + TRENDS] / (sums[1 + TRENDS :] + _TINY), 1)
        # Dropping a term raises the loss a little, so only a clear rise is an overshoot.
        acceptable = (
            loss < state.loss + _ALLOWED_RISE * dispersion[0] + _ALLOWED_RELATIVE_RISE * state.loss
        )

        def solve(inner: _Solving) -> _Solving:
            k = inner.number
            matrix = total - jnp.where(k > 0, blocks[k - 1], 0)
            solution = _newton_step(matrix, state.trial, prior, dispersion[trend_of], steps)
            solutions = lax.dynamic_update_index_in_dim(inner.solutions, solution, k, 0)
            change = solutions[0] - state.trial
            converged = change @ total[:, :-1] @ change < tolerance * dispersion[0]
            return _Solving(k + 1, solutions, converged)

        def unsolved(inner: _Solving) -> Array:
            """Every step solves for all subjects, and the last also without each fold."""
            folds_wait = (inner.converged | is_last) & (inner.number < n_solves)
            return acceptable & ((inner.number == 0) | folds_wait)

        initial = _Solving(jnp.array(0), state.solutions, jnp.array(False))
        _, solutions, converged = lax.while_loop(unsolved, solve, initial)
        return _Descent(
            number=state.number + 1,
            finished=acceptable & (converged | is_last)
            | (state.number >= most_iterations + _MOST_HALVINGS),
            accepted=jnp.where(acceptable, state.trial, state.accepted),
            loss=jnp.where(acceptable, loss, state.loss),
            trial=jnp.where(acceptable, solutions[0], (state.accepted + state.trial) / 2),
            solutions=solutions,
            converged=converged,
        )

    zero = jnp.zeros(size, dtype)
    false = jnp.array(False)
    solutions = jnp.zeros((n_solves, size), dtype)
    unfitted = _Descent(
        jnp.array(1), false, zero, jnp.array(jnp.inf, dtype), zero, solutions, false
    )
    final = lax.while_loop(lambda state: ~state.finished, iterate, unfitted)
    held_out = None
    if n_folds > 1:
        predict = jax.vmap(pooled_deviation, (0, 0, None, None))
        held_out = predict(final.solutions[1:], columns[0], terms, knots)
    best = jnp.where(final.converged, final.solutions[0], final.accepted)
    return PooledSolution(best, held_out, final.converged)
