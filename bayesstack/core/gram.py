"""Regression from a Gram matrix ``X'WX``: sparse by forward selection, or dense by ridge.

Neither solver reads the subjects' rows, so one Gram matrix serves many sets of terms.
``core.least_squares`` calls them for real outcomes, and ``core.pooled`` calls them at each Newton
step of a logistic regression.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import ArrayLike, Float

from bayesstack.compute.arrays import Array

# A term's log odds are capped at this value, beyond which it is certainly in the model.
_CERTAIN = 30.0
# The search ends when the model's log odds against the best model so far fall to this value.
_HOPELESS = -4.0
# Recorded log odds are floored at this value, since minus infinity would make their sums NaN.
_LEAST_LOG_ODDS = -1e3
# The noise variance may fall to this fraction of its first value. Without a floor, a target with
# no noise, such as fitted values, would be chased through every term. A term that the floor leaves
# out explains a share of the variance of order 1 / n.
_LEAST_NOISE = 0.1
# Damping adds these fractions to a Gram matrix's diagonal. They must outweigh rounding error, and
# raising them shrinks the coefficients more.
_DAMPING_FLOAT64 = 1e-11
_DAMPING_FLOAT32 = 2e-5


class Prior(NamedTuple):
    """The prior on each term of a regression: whether it is in the model, and how large it is.

    Attributes:
        precision: The ridge penalty on the term. It is the noise variance over the prior variance
            of the term's coefficient.
        cost: The prior log odds against the term being in the model. Infinity masks the term, so
            that its coefficient is exactly zero.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> prior = bs.core.Prior(precision=jnp.ones(2), cost=jnp.array([0.0, jnp.inf]))
        >>> (bs.core.ridge(jnp.eye(2), jnp.ones(2), prior) != 0).tolist()
        [True, False]
    """

    precision: Float[Array, "*batch term"]
    cost: Float[Array, "*batch term"]


def damping(diagonal: Array) -> Array:
    """Return what to add to a Gram matrix's diagonal, so that collinear columns factorise."""
    relative = _DAMPING_FLOAT64 if diagonal.dtype == jnp.float64 else _DAMPING_FLOAT32
    return relative * (diagonal + 1)


def solve_positive(matrix: Array, right: Array) -> Array:
    """Solve ``matrix @ x = right`` for a positive definite matrix, by its Cholesky factor."""
    return cho_solve(cho_factor(matrix, lower=True), right)


@jax.jit
def ridge(
    gram: Float[Array, "term term"], moment: Float[Array, " term"], prior: Prior
) -> Float[Array, " term"]:
    """Compute the ridge coefficients ``(X'WX + diag(precision))^-1 X'Wy``.

    X is the design matrix, W holds the weights and y is the outcome. The diagonal is damped
    slightly, so that terms may be collinear.

    Args:
        gram: ``X'WX``.
        moment: ``X'Wy``.
        prior: Each term's penalty. Its cost matters only if it is infinite, which masks the term.

    Returns:
        The coefficients. Masked terms get exactly zero.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> prior = bs.core.Prior(precision=jnp.ones(1), cost=jnp.zeros(1))
        >>> round(float(bs.core.ridge(jnp.array([[3.0]]), jnp.array([2.0]), prior)[0]), 3)
        0.5
    """
    free = jnp.isfinite(prior.cost)
    penalty = jnp.where(free, prior.precision + damping(jnp.diagonal(gram)), 1)
    matrix = jnp.where(free[:, None] & free, gram, 0) + jnp.diag(penalty)
    return solve_positive(matrix, jnp.where(free, moment, 0)[:, None])[:, 0]


class _Selection(NamedTuple):
    """The state of a forward selection.

    Attributes:
        number: How many steps have been taken.
        factor: The Cholesky factor so far, as step x term.
        diagonal: The part of each term's diagonal entry that the model does not explain, or -1 if
            the term is in the model.
        residual: The part of each term's moment that the model does not explain.
        path: The term that each step picked, its score and its log odds, as 3 x step.
        explained: The sum of squares that the model explains.
        deficit: The model's log odds against the best model so far, which are at most 0.
    """

    number: Array
    factor: Array
    diagonal: Array
    residual: Array
    path: Array
    explained: Array
    deficit: Array


@jax.jit(static_argnames=("steps", "axes"))
def forward_select(
    gram: Float[Array, "term term"],
    moment: Float[Array, " term"],
    prior: Prior,
    noise: Float[ArrayLike, "*#term"],
    rows: Float[ArrayLike, ""] = jnp.inf,
    *,
    steps: int,
    axes: tuple[str, ...] = (),
) -> Float[Array, " term"]:
    """Fit a sparse regression: add terms by their posterior odds, and average the models visited.

    A term with residual moment r and residual diagonal d has the log Bayes factor
    ``r^2 / (2 d noise) - log(d / precision) / 2``. Each step adds the term for which that, less its
    cost, is largest, and is one column of a pivoted Cholesky factor.

    Args:
        gram: ``X'WX``, where X is the design matrix and W holds the weights.
        moment: ``X'Wy``, where y is the outcome.
        prior: The penalty and cost of each term.
        noise: The noise variance with no term in the model: one value, or one for each term.
        rows: The sum of the weights, if the noise variance should fall as terms explain it. By
            default it stays fixed.
        steps: The most terms that a model may hold.
        axes: The names of enclosing ``vmap`` axes. Their searches then end together, which is
            faster than tracking each one's end, and changes no result.

    Returns:
        The averaged coefficients. Clear terms come out almost unshrunk, doubtful ones shrunk, and
        the rest exactly zero.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> gram, moment = 100 * jnp.eye(2), jnp.array([100.0, 1.0])
        >>> prior = bs.core.Prior(precision=jnp.ones(2), cost=5 * jnp.ones(2))
        >>> (bs.core.forward_select(gram, moment, prior, 1.0, steps=2) != 0).tolist()
        [True, False]
    """
    terms = jnp.arange(moment.size)
    step_numbers = jnp.arange(steps)
    penalty = prior.precision + damping(jnp.diagonal(gram))

    def add(state: _Selection) -> _Selection:
        diagonal, residual = state.diagonal, state.residual
        variance = jnp.maximum(noise - state.explained / rows, _LEAST_NOISE * noise)
        log_odds = (
            0.5 * (residual**2 / (diagonal * variance) - jnp.log(diagonal / penalty)) - prior.cost
        )
        log_odds = jnp.where(diagonal > 0, log_odds, -jnp.inf)
        best = jnp.argmax(log_odds)
        evidence = jnp.minimum(log_odds[best], _CERTAIN)
        deficit = jnp.minimum(state.deficit + evidence, 0)
        pivot = jnp.where(deficit > _HOPELESS, lax.rsqrt(diagonal[best]), 0)
        chosen = terms == best
        column = (gram[best] + chosen * penalty - state.factor[:, best] @ state.factor) * pivot
        score = residual[best] * pivot
        entry = jnp.stack(
            [jnp.where(pivot > 0, best, -1), score, jnp.maximum(evidence, _LEAST_LOG_ODDS)]
        )
        return _Selection(
            number=state.number + 1,
            factor=lax.dynamic_update_index_in_dim(state.factor, column, state.number, 0),
            diagonal=jnp.where(
                chosen | (diagonal < 0), -1, jnp.maximum(diagonal - column**2, penalty)
            ),
            residual=residual - score * column,
            path=jnp.where(step_numbers == state.number, entry[:, None], state.path),
            explained=state.explained + score**2,
            deficit=jnp.where(pivot > 0, deficit, -jnp.inf),
        )

    def unfinished(state: _Selection) -> Array:
        return (state.number < steps) & (lax.pmax(state.deficit, axes) > _HOPELESS)

    zero = jnp.zeros((), moment.dtype)
    empty = jnp.zeros((steps, moment.size), moment.dtype)
    no_path = jnp.full((3, steps), -1, moment.dtype)
    start = _Selection(
        jnp.array(0), empty, jnp.diagonal(gram) + penalty, moment, no_path, zero, zero
    )
    final = lax.while_loop(unfinished, add, start)

    # The models along the path are nested. Averaging them scales each step's score by the
    # posterior probability that the model includes that step.
    picked, score, evidence = final.path
    used = picked >= 0
    later = (step_numbers[:, None] <= step_numbers).astype(moment.dtype)
    log_odds = jnp.where(used, evidence @ later, -jnp.inf)
    top = jnp.maximum(log_odds.max(), 0)
    odds = jnp.exp(log_odds - top)
    inclusion = (later @ odds) / (odds.sum() + jnp.exp(-top))
    selector = (picked[:, None] == terms).astype(moment.dtype)
    upper = final.factor @ selector.T + jnp.diag(~used)
    weighted = jnp.where(used, score * inclusion, 0)[:, None]
    return lax.linalg.triangular_solve(upper, weighted, left_side=True)[:, 0] @ selector
