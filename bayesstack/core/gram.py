"""Regression from a Gram matrix: sparse by forward selection, or dense by ridge."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import ArrayLike, Float

from bayesstack.compute.arrays import Array

# Log odds beyond which a term is certainly in; and those against the best model so far at which
# the search ends.
_CERTAIN, _HOPELESS = 30.0, -4.0
# A target with no noise, such as fitted values, would otherwise be chased through every term. A
# term that this leaves out explains a share of the variance of order 1 / n.
_LEAST_NOISE = 0.1


class Prior(NamedTuple):
    """What is believed about each term of a regression.

    Attributes:
        precision: The ridge penalty on the term, in units of the noise variance.
        cost: The prior log odds against the term being in the model. Infinity masks it.
    """

    precision: Float[Array, "*batch term"]
    cost: Float[Array, "*batch term"]


def damping(diagonal: Array) -> Array:
    """What to add to a Gram matrix's diagonal so that collinear columns can be factorised."""
    relative = 1e-11 if diagonal.dtype == jnp.float64 else 2e-5
    return relative * (diagonal + 1)


def solve_positive(matrix: Array, right: Array) -> Array:
    """Solve a positive definite system."""
    lower = lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False)
    half = lax.linalg.triangular_solve(lower, right, left_side=True, lower=True)
    return lax.linalg.triangular_solve(lower, half, left_side=True, lower=True, transpose_a=True)


@jax.jit
def ridge(
    gram: Float[Array, "term term"], moment: Float[Array, " term"], prior: Prior
) -> Float[Array, " term"]:
    """Ridge coefficients from ``X'WX`` and ``X'Wy``. Masked terms get exactly zero."""
    free = jnp.isfinite(prior.cost)
    penalty = jnp.where(free, prior.precision + damping(jnp.diagonal(gram)), 1)
    matrix = jnp.where(free[:, None] & free, gram, 0) + jnp.diag(penalty)
    return solve_positive(matrix, jnp.where(free, moment, 0)[:, None])[:, 0]


class _Selection(NamedTuple):
    """A search, after so many steps.

    Attributes:
        number: Of those steps.
        factor: Step x term: the Cholesky factor so far.
        diagonal: What is left of each term's own; -1 if it is in the model.
        residual: What is left of its moment.
        path: 3 x step: the term that was picked, its score and its log odds.
        explained: The sum of squares that the model explains.
        deficit: Its log odds against the best model so far.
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
    """Sparse coefficients: add terms by their posterior odds, and average the models on the way.

    A term with residual moment r and residual diagonal d has the log Bayes factor
    ``r^2 / (2 d noise) - log(d / precision) / 2``. Each step is one column of a pivoted Cholesky
    factor. Clear terms come out unshrunk, doubtful ones shrunk, and the rest exactly zero.

    Args:
        gram: ``X'WX``.
        moment: ``X'Wy``.
        prior: Penalty and cost of each term.
        noise: The noise variance with no term in the model.
        rows: The sum of the weights, if the noise should fall as terms explain it.
        steps: The most terms that a model may hold.
        axes: The names of enclosing ``vmap`` axes. Their searches then end together, which is
            faster than tracking each one's end, and changes no result.
    """
    terms, order = jnp.arange(moment.size), jnp.arange(steps)
    least = prior.precision + damping(jnp.diagonal(gram))

    def add(state: _Selection) -> _Selection:
        diagonal, residual = state.diagonal, state.residual
        variance = jnp.maximum(noise - state.explained / rows, _LEAST_NOISE * noise)
        odds = 0.5 * (residual**2 / (diagonal * variance) - jnp.log(diagonal / least)) - prior.cost
        odds = jnp.where(diagonal > 0, odds, -jnp.inf)
        best = jnp.argmax(odds)
        evidence = jnp.minimum(odds[best], _CERTAIN)
        deficit = jnp.minimum(state.deficit + evidence, 0)
        pivot = jnp.where(deficit > _HOPELESS, lax.rsqrt(diagonal[best]), 0)
        chosen = terms == best
        column = (gram[best] + chosen * least - state.factor[:, best] @ state.factor) * pivot
        score = residual[best] * pivot
        entry = jnp.stack([jnp.where(pivot > 0, best, -1), score, jnp.maximum(evidence, -1e3)])
        return _Selection(
            number=state.number + 1,
            factor=lax.dynamic_update_index_in_dim(state.factor, column, state.number, 0),
            diagonal=jnp.where(
                chosen | (diagonal < 0), -1, jnp.maximum(diagonal - column**2, least)
            ),
            residual=residual - score * column,
            path=jnp.where(order == state.number, entry[:, None], state.path),
            explained=state.explained + score**2,
            deficit=jnp.where(pivot > 0, deficit, -jnp.inf),
        )

    def unfinished(state: _Selection) -> Array:
        return (state.number < steps) & (lax.pmax(state.deficit, axes) > _HOPELESS)

    zero, empty = jnp.zeros((), moment.dtype), jnp.zeros((steps, moment.size), moment.dtype)
    no_path = jnp.full((3, steps), -1, moment.dtype)
    start = _Selection(jnp.array(0), empty, jnp.diagonal(gram) + least, moment, no_path, zero, zero)
    last = lax.while_loop(unfinished, add, start)
    picked, score, evidence = last.path
    used = picked >= 0
    later = (order[:, None] <= order).astype(moment.dtype)
    log_odds = jnp.where(used, evidence @ later, -jnp.inf)
    top = jnp.maximum(log_odds.max(), 0)
    odds = jnp.exp(log_odds - top)
    inclusion = (later @ odds) / (odds.sum() + jnp.exp(-top))
    selector = (picked[:, None] == terms).astype(moment.dtype)
    upper = last.factor @ selector.T + jnp.diag(~used)
    weighted = jnp.where(used, score * inclusion, 0)[:, None]
    return lax.linalg.triangular_solve(upper, weighted, left_side=True)[:, 0] @ selector
