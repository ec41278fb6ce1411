"""Ridge regression on every column, with its penalty chosen by cross-validation.

Only products with the design are needed, so tens of thousands of columns are no obstacle.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from bayesstack.compute.arrays import Array
from bayesstack.core.losses import Loss, Quadratic, noise_of
from bayesstack.core.numbers import ratio

# The path starts where the index has a tiny prior variance, and each penalty is a share of the
# last. Once that variance is sizeable, the path ends when the held-out loss stops falling.
_FIRST_VARIANCE, _SHRINK, _PATIENCE = 0.003, 0.45, 2
_LEAST_PENALTIES, _MOST_PENALTIES = 8, 24
_LEAST_GAIN = 0.05  # in log likelihood
_MOST_ITERATIONS, _TOLERANCE = 30, 1e-5


class _ConjugateGradients(NamedTuple):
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

    X is centred under H, which profiles out a constant. Columns that are not free stay at zero.
    """

    def times(direction: Array) -> Array:
        image = information * (direction @ design)
        image -= information * ratio(image.sum(-1), information.sum(-1))[..., None]
        return free * (image @ design.T + penalty[..., None] * direction)

    def squared(vector: Array) -> Array:
        return (vector**2).sum(-1, keepdims=True)

    gradient = free * gradient
    small = _TOLERANCE * squared(gradient)

    def improve(state: _ConjugateGradients) -> _ConjugateGradients:
        image, size = times(state.direction), squared(state.residual)
        length = (size > small) * ratio(size, (state.direction * image).sum(-1, keepdims=True))
        residual = state.residual - length * image
        direction = residual + ratio(squared(residual), size) * state.direction
        return _ConjugateGradients(
            state.number + 1, state.step + length * state.direction, residual, direction
        )

    def unsolved(state: _ConjugateGradients) -> Array:
        return (state.number < _MOST_ITERATIONS) & (squared(state.residual) > small).any()

    start = _ConjugateGradients(jnp.array(0), jnp.zeros_like(gradient), gradient, gradient)
    return lax.while_loop(unsolved, improve, start).step


class DenseSolution(NamedTuple):
    """A ridge regression under each row of weights, averaged over each output's penalties.

    ``fitted`` is the index: the coefficients times the design, plus a constant.
    """

    coefficients: Float[Array, "*batch fit output column"]
    baseline: Float[Array, "*batch fit basis"]
    fitted: Float[Array, "*batch fit output subject"]
    penalty: Float[Array, "*batch output"]


class _Path(NamedTuple):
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

    The fits along the path are averaged, each weighed by its held-out likelihood and by a prior
    that is flat in the effects' standard deviation. In a small cohort that is steadier than taking
    the best.

    Args:
        loss: The outcomes.
        weights: Each fit's training weights. The first fit has the most subjects.
        validation: The weights of the subjects on which each fit is judged; zeros for none.
        design: Standardised columns.
        free: The columns that may be used.
    """

    def near(index: Array, baseline: Array) -> Quadratic:
        # One fit's stacked rows stay in a CPU's cache, where all the fits' would not.
        return lax.map(lambda fit: loss.near(*fit), (index, baseline, weights))

    def lower(path: _Path) -> _Path:
        now, at = path.now, near(path.now.fitted, path.now.baseline)
        noise = noise_of(loss, jax.tree.map(lambda a: a[0], at), weights[0])
        # At first the baseline is still settling, so the losses do not compare.
        held_out = jnp.where(
            path.number > 1, loss.held_out(now.fitted, at.baseline, validation), jnp.inf
        )
        least = jnp.minimum(held_out, path.least)
        earlier = path.evidence * jnp.exp((least - path.least) / noise) * _SHRINK**0.5
        earlier = jnp.where(path.number > 2, earlier, 0)
        own = jnp.where(path.number > 1, jnp.exp((least - held_out) / noise), 1)
        share, average = own / (own + earlier), path.average
        average = DenseSolution(
            average.coefficients + share[:, None] * (now.coefficients - average.coefficients),
            average.baseline + share * (at.baseline - average.baseline),
            average.fitted + share[:, None] * (now.fitted - average.fitted),
            average.penalty ** (1 - share) * now.penalty**share,
        )
        penalty, information = _SHRINK * now.penalty, at.information[:, None]
        score = at.score - information * ratio(at.score.sum(2), information.sum(2))[..., None]
        gradient = score @ design.T - penalty[:, None] * now.coefficients
        step = penalised_step(design, information, gradient, penalty, free)
        change = step @ design
        change -= ratio((information * change).sum(2), information.sum(2))[..., None]
        now = DenseSolution(now.coefficients + step, at.baseline, now.fitted + change, penalty)
        falling = (held_out < path.least - _LEAST_GAIN * noise).any()
        stalled = jnp.where(falling, 0, path.stalled + 1)
        return _Path(path.number + 1, now, average, own + earlier, least, stalled)

    def unfinished(path: _Path) -> Array:
        falling = (path.number <= _MOST_PENALTIES) & (path.stalled < _PATIENCE)
        return falling | (path.number <= _LEAST_PENALTIES)

    index, baseline = (jnp.stack([a] * len(weights)) for a in loss.start())
    first = jnp.full(index.shape[1], jnp.maximum(free.sum(), 1) / _FIRST_VARIANCE, design.dtype)
    none = DenseSolution(jnp.zeros((*index.shape[:2], len(design))), baseline, index, first)
    start = _Path(jnp.array(0), none, none, 0 * first, jnp.inf * first, jnp.array(0))
    return lax.while_loop(unfinished, lower, start).average
