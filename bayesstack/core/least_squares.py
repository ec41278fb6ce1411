"""Least squares for many feature sets and targets, from one Gram matrix.

This is the kernel of the ``Linear``, ``Additive`` and ``Interactions`` learners for real outcomes,
and ``learners.smooth.solver`` calls it. A model's *index* is its linear predictor. Its *link* is a
fitted smooth function of the index, which is added to the index to give the prediction.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import ArrayLike, Bool, Float

from bayesstack.compute.arrays import Array
from bayesstack.core.gram import Prior, forward_select, ridge, solve_positive
from bayesstack.core.pooled import Terms

HINGES = (-1.0, 0.0, 1.0, 2.0)
"""The points at which a link may bend, in standard deviations of the index."""

# A hinge at h is sqrt((z - h)^2 + this). Raising it rounds the corner more.
_HINGE_SMOOTHING = 0.5
# The prior variance of each of a link's coefficients is this multiple of the index's variance.
# Raising it lets links bend more.
_LINK_VARIANCE = 0.15
# A link's penalty takes the noise to be at least this fraction of the target's variance.
_LEAST_LINK_NOISE = 1e-3
# The penalty also gains this fraction of the total weight, and this constant, as damping.
_LINK_DAMPING = 1e-5
_LEAST_LINK_PENALTY = 1e-9
# This is added to the index's variance, so that a constant index can be standardised.
_LEAST_INDEX_VARIANCE = 1e-6
# Total weights and variances are at least this, since they are divided by.
_TINY = 1e-12
# These name the ``vmap`` axes over which forward selections end together.
_AXES = ("inner_fit", "candidate", "target")


class LinearModel(NamedTuple):
    """A linear index, with a link that adds a smooth function of the standardised index.

    Attributes:
        coefficients: The coefficient of each term.
        intercept: The index's constant.
        spread: The index's standard deviation, by which it is divided for the link.
        link: The coefficients of a constant, the standardised index and each hinge. They are all
            zero in a model with no link.
    """

    coefficients: Float[Array, "*batch term"]
    intercept: Float[Array, "*batch"]
    spread: Float[Array, "*batch"]
    link: Float[Array, "*batch link"]


def _link_basis(index: Array, spread: Array, hinges: Any) -> Array:
    """Return a constant, the standardised index and smooth hinges of it, as link x subject."""
    z = (index / spread[..., None])[..., None, :]
    row = jnp.arange(len(hinges) + 2)[:, None]
    hinge = jnp.sqrt((z - jnp.pad(jnp.asarray(hinges), (2, 0))[:, None]) ** 2 + _HINGE_SMOOTHING)
    return jnp.where(row == 0, 1, jnp.where(row == 1, z, hinge))


def _through_link(model: LinearModel, product: Array, hinges: Any) -> Array:
    """Turn the product of coefficients and design into predictions: add the intercept and link."""
    index = product + model.intercept[..., None]
    return index + (model.link[..., None] * _link_basis(index, model.spread, hinges)).sum(-2)


@jax.jit
def predict_linear(
    model: LinearModel,
    design: Float[Array, "term subject"],
    hinges: Sequence[ArrayLike] | Array = HINGES,
) -> Float[Array, "*batch subject"]:
    """Predict from any batch of the models that ``fit_least_squares`` returns.

    The prediction is ``u + link(u / spread)``, with the index
    ``u = intercept + coefficients @ design``.

    Args:
        model: The models, with any leading batch axes.
        design: The terms' values as term x subject, from ``Terms.design``.
        hinges: The points at which the links bend. They must be those with which the models were
            fitted, as the default is for ``fit_least_squares``.

    Returns:
        The predictions, with the batch axes first and the subjects last.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> from bayesstack.core.least_squares import LinearModel
        >>> model = LinearModel(jnp.array([2.0]), jnp.array(1.0), jnp.array(1.0), jnp.zeros(6))
        >>> bs.core.predict_linear(model, jnp.array([[0.0, 1.0]])).tolist()
        [1.0, 3.0]
    """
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
    once to make the Gram matrices. After that a set is a mask on a Gram matrix, and leaving out a
    fold is a subtraction from it. Every model has an unpenalised intercept.

    Args:
        columns: The basis columns, as chunk x fold x column x subject.
        targets: The outcomes with mean 0 and variance 1, as chunk x fold x target x subject.
        weight: The observation weights, as chunk x fold x subject.
        terms: Which products of columns are the regressors.
        prior: The penalties and costs, as candidate x term.
        linked: Whether the last candidate's index goes through a fitted link.
        masks: The terms that each set may use, as set x term. A subset of the first set takes no
            further work if it keeps every term that the first selected.
        steps: The most terms that ``forward_select`` may select. ``None`` fits every unmasked term
            by ``ridge``.

    Returns:
        The models fitted to all folds, as set x candidate x target; and predictions for the first
        chunk, as set x candidate x target x fold x subject. If there are several folds, each is
        predicted by the fit without it.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> x = jnp.array([[[[-1.0, 1.0, -1.0, 1.0], [1.0, 1.0, 1.0, 1.0]]]])  # x and a constant
        >>> terms = bs.core.Terms(jnp.array([0]), jnp.array([1]), jnp.zeros(0, int))
        >>> prior = bs.core.Prior(jnp.zeros((1, 1)), jnp.zeros((1, 1)))
        >>> models, _ = bs.core.fit_least_squares(
        ...     x, -x[:, :, :1], jnp.ones((1, 1, 4)), terms, prior, False, jnp.array([[True]])
        ... )
        >>> round(models.coefficients.item(), 2)
        -1.0
    """
    n_folds = columns.shape[1]
    n_terms = terms.left.size
    dtype = columns.dtype

    def add_chunk(total: jax.Array, chunk: tuple[Array, ...]) -> tuple[jax.Array, None]:
        columns, targets, weight = chunk
        rows = jnp.concatenate([terms.design(columns), targets, jnp.ones_like(targets[:, :1])], 1)
        return total + jnp.einsum("fan,fbn->fab", rows * weight[:, None], rows), None

    # Each fold has one matrix of cross-products of the terms, the targets and a constant.
    size = n_terms + targets.shape[2] + 1
    blocks, _ = lax.scan(
        add_chunk, jnp.zeros((n_folds, size, size), dtype), (columns, targets, weight)
    )
    # Fit 0 uses every fold, and fit k all but fold k - 1.
    trains_on = 1 - jnp.eye(n_folds + 1 if n_folds > 1 else 1, n_folds, -1, dtype=dtype)
    grams = jnp.einsum("kf,fab->kab", trains_on, blocks)
    rows = jnp.maximum(grams[:, -1, -1], _TINY)
    means = grams[:, -1] / rows[:, None]
    grams = grams - grams[:, -1, :, None] * means[:, None]
    gram = grams[:, :n_terms, :n_terms]
    moments = grams[:, n_terms:-1, :n_terms]
    variances = jnp.maximum(jnp.diagonal(grams, 0, 1, 2)[:, n_terms:-1] / rows[:, None], _TINY)
    design = terms.design(columns[0])

    def solve(gram: Array, moment: Array, prior: Prior, variance: Array, rows: Array) -> Array:
        if steps is None:
            return ridge(gram, moment, prior)
        return forward_select(gram, moment, prior, variance, rows, steps=steps, axes=_AXES)

    by_target = jax.vmap(solve, (None, 0, None, 0, None), axis_name=_AXES[2])
    by_candidate = jax.vmap(by_target, (None, None, 0, None, None), axis_name=_AXES[1])
    by_fit = jax.vmap(by_candidate, (0, 0, None, 0, 0), axis_name=_AXES[0])
    link_weight = trains_on[:, :, None] * weight[0]
    observed = targets[0].swapaxes(0, 1)
    n_candidates = prior.cost.shape[0]
    has_link = (linked & (jnp.arange(n_candidates) == n_candidates - 1))[:, None, None]

    def fit_set(mask: Array) -> tuple[LinearModel, Array, Array]:
        """Return one set's models, its held-out predictions, and the terms that any fit used."""
        masked = Prior(prior.precision, jnp.where(mask, prior.cost, jnp.inf))
        coefficients = by_fit(gram, moments, masked, variances, rows)  # fit, candidate, target
        intercept = means[:, None, n_terms:-1] - (
            coefficients * means[:, None, None, :n_terms]
        ).sum(-1)
        explained = jnp.abs((coefficients * moments[:, None]).sum(-1)) / rows[:, None, None]
        spread = jnp.sqrt(explained + _LEAST_INDEX_VARIANCE)
        product = jnp.einsum("kctd,fdn->kctfn", coefficients, design)
        index = product + intercept[..., None, None]
        # The link is a ridge regression of the last candidate's residuals in the first chunk.
        flat_shape = (*index.shape[::2][:2], -1)
        basis = _link_basis(index[:, -1].reshape(flat_shape), spread[:, -1], HINGES)
        basis_and_residual = jnp.concatenate(
            [basis, (observed - index[:, -1]).reshape(flat_shape)[:, :, None]], 2
        )
        system = jnp.einsum(
            "ktan,ktbn->ktab",
            basis_and_residual * link_weight.reshape(flat_shape[0], 1, 1, -1),
            basis_and_residual,
        )
        noise = jnp.maximum(variances - explained[:, -1], _LEAST_LINK_NOISE * variances)
        penalty = (
            noise / (_LINK_VARIANCE * spread[:, -1] ** 2)
            + _LINK_DAMPING * system[..., 0, 0]
            + _LEAST_LINK_PENALTY
        )
        matrix = system[..., :-1, :-1] + penalty[..., None, None] * jnp.eye(basis.shape[2])
        # A constant index makes the basis collinear, and a GPU's float32 sums may then leave the
        # matrix indefinite. Such an index needs no link.
        solved = solve_positive(matrix, system[..., :-1, -1:])[:, None, ..., 0]
        link = jnp.where(has_link & jnp.isfinite(solved).all(-1, keepdims=True), solved, 0)
        models = LinearModel(coefficients, intercept, spread, link)
        fold_models = jax.tree.map(lambda a: jnp.moveaxis(a[-n_folds:], 0, 2), models)
        held_out_product = jnp.moveaxis(jnp.diagonal(product[-n_folds:], 0, 0, 3), -1, 2)
        used = (coefficients != 0).any((0, 1, 2))
        return (
            jax.tree.map(lambda a: a[0], models),
            _through_link(fold_models, held_out_product, HINGES),
            used,
        )

    def next_set(first_fit: Any, item: tuple[Array, Array]) -> tuple[Any, Any]:
        mask, is_first = item
        # A search that never picked the terms that this set lacks would go the same way again.
        differs = is_first | ((first_fit[2] & ~mask) | (mask & ~masks[0])).any()
        fitted = lax.cond(differs, fit_set, lambda _: first_fit, mask)
        return jax.tree.map(lambda a, b: jnp.where(is_first, a, b), fitted, first_fit), fitted[:2]

    shape = (n_candidates, targets.shape[2])
    zero = jnp.zeros(shape, dtype)
    link = jnp.zeros((*shape, len(HINGES) + 2), dtype)
    model = LinearModel(jnp.zeros((*shape, n_terms), dtype), zero, zero, link)
    unfitted = model, jnp.zeros((*shape, *weight.shape[1:]), dtype), masks[0]
    return lax.scan(next_set, unfitted, (masks, jnp.arange(len(masks)) == 0))[1]
