"""Ridge regression on every column, averaged over penalties by cross-validation.

This is the kernel of the ``Ridge`` learner, whose solver calls it. It needs only products with the
design matrix, so tens of thousands of columns are no obstacle.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from bayesstack.compute.arrays import Array
from bayesstack.core.losses import Loss, Quadratic, noise_of
from bayesstack.core.numbers import ratio

# The path starts at the penalty that gives the index (the linear predictor) this prior variance,
# which is tiny.
_FIRST_VARIANCE = 0.003
# Each penalty is this fraction of the one before. Raising it makes the path finer and longer.
_SHRINK = 0.45
# The path ends once the held-out loss has failed to fall for this many penalties in a row.
_PATIENCE = 2
# It first takes at least this many penalties, so that the prior variance has become sizeable.
_LEAST_PENALTIES = 8
# It ends after this many penalties even if the held-out loss is still falling.
_MOST_PENALTIES = 24
# The held-out log likelihood must gain this much for the loss to count as falling.
_LEAST_GAIN = 0.05
# Conjugate gradients stop after this many iterations, or once the squared residual is this
# fraction of the squared gradient.
_MOST_ITERATIONS = 30
_TOLERANCE = 1e-5


class _Descent(NamedTuple):
    """The state of conjugate gradients, after ``number`` iterations."""

    number: Array
    step: Array
    residual: Array
    direction: Array


def penalised_step(
    design: Float[Array, "column subject"],
    information: Float[Array, "*#batch subject"],
    gradient: Float[Array, "*#batch column"],
    penalty: Float[Array, "*#batch"],
    free: Bool[Array, "*#batch column"] | bool = True,
) -> Float[Array, "*#batch column"]:
    """Solve ``(X'HX + penalty) step = gradient`` by conjugate gradients. Batch axes broadcast.

    X is the design, and the diagonal matrix H holds the subjects' information. X is centred with
    the weights H, which profiles out an intercept. Columns that are not ``free`` stay at zero.

    JAX's own ``cg`` gives the same step. Mapped over a batch, it makes the ridge path's program
    half as large again, and a first call of ``vim`` waits for that program.
    """

    def hessian_times(direction: Array) -> Array:
        image = information * (direction @ design)
        image -= information * ratio(image.sum(-1), information.sum(-1))[..., None]
        return free * (image @ design.T + penalty[..., None] * direction)

    def squared_norm(vector: Array) -> Array:
        return (vector**2).sum(-1, keepdims=True)

    gradient = free * gradient
    tolerance = _TOLERANCE * squared_norm(gradient)

    def improve(state: _Descent) -> _Descent:
        image, error = hessian_times(state.direction), squared_norm(state.residual)
        curvature = (state.direction * image).sum(-1, keepdims=True)
        length = (error > tolerance) * ratio(error, curvature)
        residual = state.residual - length * image
        direction = residual + ratio(squared_norm(residual), error) * state.direction
        step = state.step + length * state.direction
        return _Descent(state.number + 1, step, residual, direction)

    def unsolved(state: _Descent) -> Array:
        return (state.number < _MOST_ITERATIONS) & (squared_norm(state.residual) > tolerance).any()

    start = _Descent(jnp.array(0), jnp.zeros_like(gradient), gradient, gradient)
    return lax.while_loop(unsolved, improve, start).step


class DenseSolution(NamedTuple):
    """A ridge regression under each row of weights, averaged over each output's penalties.

    Attributes:
        coefficients: The coefficient of each column.
        baseline: The part of the fit that does not depend on the features: see ``core.losses``.
        fitted: Each subject's index, which is the coefficients times the design, plus a constant.
        penalty: The weighted geometric mean of the penalties that were averaged.
    """

    coefficients: Float[Array, "*batch fit output column"]
    baseline: Float[Array, "*batch fit basis"]
    fitted: Float[Array, "*batch fit output subject"]
    penalty: Float[Array, "*batch output"]


class _Path(NamedTuple):
    """The state of the ridge path.

    Attributes:
        number: How many penalties have been taken.
        now: The fits at the latest penalty.
        average: The weighted average of the fits before it.
        evidence: The sum of the weights in that average, for each output.
        least: The least held-out loss so far, for each output.
        stalled: For how many penalties in a row no output's held-out loss has fallen.
    """

    number: Array
    now: DenseSolution
    average: DenseSolution
    evidence: Array
    least: Array
    stalled: Array


@jax.jit
def fit_dense(
    loss: Loss,
    weights: Float[Array, "fit subject"],
    validation: Float[Array, "fit subject"],
    design: Float[Array, "column subject"],
    free: Bool[Array, " column"],
) -> DenseSolution:
    """Follow the ridge path under each row of weights, with one Newton step for each penalty.

    The fits along the path are averaged, each weighted by its held-out likelihood and by a prior
    that is flat in the effects' standard deviation. In a small cohort that is steadier than taking
    the best.

    Args:
        loss: The loss, which holds the outcomes.
        weights: Each fit's training weights. The first fit has the most subjects.
        validation: The weights of each fit's validation set, which are all zero if it has none.
        design: The standardised columns.
        free: A mask of the columns that may be used.
    """

    def quadratics(index: Array, baseline: Array) -> Quadratic:
        # One fit's stacked rows stay in a CPU's cache, where all the fits' would not.
        return lax.map(lambda fit: loss.near(*fit), (index, baseline, weights))

    def lower_penalty(path: _Path) -> _Path:
        """Add the current fits to the average, and step to the next lower penalty."""
        now = path.now
        quadratic = quadratics(path.now.fitted, path.now.baseline)
        noise = noise_of(loss, jax.tree.map(lambda a: a[0], quadratic), weights[0])
        # At first the baseline is still settling, so the losses cannot be compared.
        held_out = jnp.where(
            path.number > 1, loss.held_out(now.fitted, quadratic.baseline, validation), jnp.inf
        )
        least = jnp.minimum(held_out, path.least)
        old_weight = path.evidence * jnp.exp((least - path.least) / noise) * _SHRINK**0.5
        old_weight = jnp.where(path.number > 2, old_weight, 0)
        new_weight = jnp.where(path.number > 1, jnp.exp((least - held_out) / noise), 1)
        share = new_weight / (new_weight + old_weight)
        average = path.average
        average = DenseSolution(
            average.coefficients + share[:, None] * (now.coefficients - average.coefficients),
            average.baseline + share * (quadratic.baseline - average.baseline),
            average.fitted + share[:, None] * (now.fitted - average.fitted),
            average.penalty ** (1 - share) * now.penalty**share,
        )
        penalty = _SHRINK * now.penalty
        information = quadratic.information[:, None]
        score = (
            quadratic.score
            - information * ratio(quadratic.score.sum(2), information.sum(2))[..., None]
        )
        gradient = score @ design.T - penalty[:, None] * now.coefficients
        step = penalised_step(design, information, gradient, penalty, free)
        change = step @ design
        change -= ratio((information * change).sum(2), information.sum(2))[..., None]
        now = DenseSolution(
            now.coefficients + step, quadratic.baseline, now.fitted + change, penalty
        )
        falling = (held_out < path.least - _LEAST_GAIN * noise).any()
        stalled = jnp.where(falling, 0, path.stalled + 1)
        return _Path(path.number + 1, now, average, new_weight + old_weight, least, stalled)

    def unfinished(path: _Path) -> Array:
        falling = (path.number <= _MOST_PENALTIES) & (path.stalled < _PATIENCE)
        return falling | (path.number <= _LEAST_PENALTIES)

    index, baseline = (jnp.stack([a] * len(weights)) for a in loss.start())
    first_penalty = jnp.full(
        index.shape[1], jnp.maximum(free.sum(), 1) / _FIRST_VARIANCE, design.dtype
    )
    null_fit = DenseSolution(
        jnp.zeros((*index.shape[:2], len(design))), baseline, index, first_penalty
    )
    start = _Path(
        jnp.array(0), null_fit, null_fit, 0 * first_penalty, jnp.inf * first_penalty, jnp.array(0)
    )
    return lax.while_loop(unfinished, lower_penalty, start).average
