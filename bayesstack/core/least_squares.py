"""Least squares for many feature sets and targets, from one Gram matrix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from bayesstack.compute.arrays import Array
from bayesstack.core.gram import Prior, forward_select, ridge, solve_positive
from bayesstack.core.pooled import Terms

HINGES = (-1.0, 0.0, 1.0, 2.0)
"""Where a link bends, in standard deviations of the index."""

_LINK_VARIANCE = 0.15
_AXES = ("inner_fit", "candidate", "target")


class LinearModel(NamedTuple):
    """An index, with a smooth correction that is a function of the standardised index."""

    coefficients: Float[Array, "*batch term"]
    intercept: Float[Array, "*batch"]
    spread: Float[Array, "*batch"]
    link: Float[Array, "*batch link"]


def _link_basis(index: Array, spread: Array, hinges: Any) -> Array:
    """A constant, the standardised index and smooth hinges of it, as link x subject."""
    z = (index / spread[..., None])[..., None, :]
    row = jnp.arange(len(hinges) + 2)[:, None]
    hinge = jnp.sqrt((z - jnp.pad(jnp.asarray(hinges), (2, 0))[:, None]) ** 2 + 0.5)
    return jnp.where(row == 0, 1, jnp.where(row == 1, z, hinge))


def _through_link(model: LinearModel, product: Array, hinges: Any) -> Array:
    index = product + model.intercept[..., None]
    return index + (model.link[..., None] * _link_basis(index, model.spread, hinges)).sum(-2)


@jax.jit
def predict_linear(
    model: LinearModel, design: Float[Array, "term subject"], hinges: Any = HINGES
) -> Float[Array, "*batch subject"]:
    """Predictions of any batch of models."""
    return _through_link(model, model.coefficients @ design, hinges)


@jax.jit(static_argnames="steps")
def fit_least_squares(
    columns: Float[Array, "chunk fold column subject"],
    targets: Float[Array, "chunk fold target subject"],
    weight: Float[Array, "chunk fold subject"],
    terms: Terms,
    prior: Prior,
    linked: Bool[Array, ""],
    masks: Bool[Array, "set term"],
    *,
    steps: int | None = None,
) -> tuple[LinearModel, Float[Array, "set candidate target fold subject"]]:
    """Regress each target on each set of terms, under each candidate prior.

    Subjects are laid out as chunk x fold x subject, padded with zero weights. The rows are read
    once; after that a set is a mask on the Gram matrix, and a fold is a subtraction from it.

    Args:
        columns: Basis columns.
        targets: Outcomes, with mean 0 and variance 1.
        weight: Observation weights.
        terms: Which products of columns are the regressors.
        prior: A row for each candidate.
        linked: Whether the last candidate's index goes through a fitted link.
        masks: The terms that each set may use. A subset of the first costs nothing if it
            keeps every term that the first selected.
        steps: The most terms to select. ``None`` fits every unmasked term by ridge.

    Returns:
        The models, as set x candidate x target; and predictions for the first chunk, each from
        the fit without its fold.
    """
    n_folds, n_terms, dtype = columns.shape[1], terms.left.size, columns.dtype

    def add(total: jax.Array, chunk: tuple[Array, ...]) -> tuple[jax.Array, None]:
        columns, targets, weight = chunk
        rows = jnp.concatenate([terms.design(columns), targets, jnp.ones_like(targets[:, :1])], 1)
        return total + jnp.einsum("fan,fbn->fab", rows * weight[:, None], rows), None

    size = n_terms + targets.shape[2] + 1
    blocks, _ = lax.scan(add, jnp.zeros((n_folds, size, size), dtype), (columns, targets, weight))
    # Fit 0 uses every fold, and fit k all but fold k - 1.
    trains = 1 - jnp.eye(n_folds + 1 if n_folds > 1 else 1, n_folds, -1, dtype=dtype)
    grams = jnp.einsum("kf,fab->kab", trains, blocks)
    rows = jnp.maximum(grams[:, -1, -1], 1e-12)
    means = grams[:, -1] / rows[:, None]
    grams = grams - grams[:, -1, :, None] * means[:, None]
    gram, moments = grams[:, :n_terms, :n_terms], grams[:, n_terms:-1, :n_terms]
    variances = jnp.maximum(jnp.diagonal(grams, 0, 1, 2)[:, n_terms:-1] / rows[:, None], 1e-12)
    design = terms.design(columns[0])

    def solve(gram: Array, moment: Array, prior: Prior, variance: Array, rows: Array) -> Array:
        if steps is None:
            return ridge(gram, moment, prior)
        return forward_select(gram, moment, prior, variance, rows, steps=steps, axes=_AXES)

    by_target = jax.vmap(solve, (None, 0, None, 0, None), axis_name=_AXES[2])
    by_candidate = jax.vmap(by_target, (None, None, 0, None, None), axis_name=_AXES[1])
    by_fit = jax.vmap(by_candidate, (0, 0, None, 0, 0), axis_name=_AXES[0])
    link_weight = trains[:, :, None] * weight[0]
    observed = targets[0].swapaxes(0, 1)
    n_candidates = prior.cost.shape[0]
    has_link = (linked & (jnp.arange(n_candidates) == n_candidates - 1))[:, None, None]

    def fit_set(mask: Array) -> tuple[LinearModel, Array, Array]:
        masked = Prior(prior.precision, jnp.where(mask, prior.cost, jnp.inf))
        coefficients = by_fit(gram, moments, masked, variances, rows)  # fit, candidate, target
        intercept = means[:, None, n_terms:-1] - (
            coefficients * means[:, None, None, :n_terms]
        ).sum(-1)
        explained = jnp.abs((coefficients * moments[:, None]).sum(-1)) / rows[:, None, None]
        spread = jnp.sqrt(explained + 1e-6)
        product = jnp.einsum("kctd,fdn->kctfn", coefficients, design)
        index = product + intercept[..., None, None]
        flat = (*index.shape[::2][:2], -1)
        basis = _link_basis(index[:, -1].reshape(flat), spread[:, -1], HINGES)
        both = jnp.concatenate([basis, (observed - index[:, -1]).reshape(flat)[:, :, None]], 2)
        system = jnp.einsum("ktan,ktbn->ktab", both * link_weight.reshape(flat[0], 1, 1, -1), both)
        noise = jnp.maximum(variances - explained[:, -1], 1e-3 * variances)
        penalty = noise / (_LINK_VARIANCE * spread[:, -1] ** 2) + 1e-5 * system[..., 0, 0] + 1e-9
        matrix = system[..., :-1, :-1] + penalty[..., None, None] * jnp.eye(basis.shape[2])
        # A constant index makes the basis collinear, and a GPU's float32 sums may then leave the
        # matrix indefinite. Such an index needs no link.
        solved = solve_positive(matrix, system[..., :-1, -1:])[:, None, ..., 0]
        link = jnp.where(has_link & jnp.isfinite(solved).all(-1, keepdims=True), solved, 0)
        models = LinearModel(coefficients, intercept, spread, link)
        inner = jax.tree.map(lambda a: jnp.moveaxis(a[-n_folds:], 0, 2), models)
        own = jnp.moveaxis(jnp.diagonal(product[-n_folds:], 0, 0, 3), -1, 2)
        used = (coefficients != 0).any((0, 1, 2))
        return jax.tree.map(lambda a: a[0], models), _through_link(inner, own, HINGES), used

    def next_set(first: Any, item: tuple[Array, Array]) -> tuple[Any, Any]:
        mask, is_first = item
        # A search that never picked the terms that this set lacks would go the same way again.
        differs = is_first | ((first[2] & ~mask) | (mask & ~masks[0])).any()
        fitted = lax.cond(differs, fit_set, lambda _: first, mask)
        return jax.tree.map(lambda a, b: jnp.where(is_first, a, b), fitted, first), fitted[:2]

    shape = (n_candidates, targets.shape[2])
    zero, link = jnp.zeros(shape, dtype), jnp.zeros((*shape, len(HINGES) + 2), dtype)
    model = LinearModel(jnp.zeros((*shape, n_terms), dtype), zero, zero, link)
    unfitted = model, jnp.zeros((*shape, *weight.shape[1:]), dtype), masks[0]
    return lax.scan(next_set, unfitted, (masks, jnp.arange(len(masks)) == 0))[1]
