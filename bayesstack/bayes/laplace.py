"""A Laplace approximation that integrates over the coefficients to estimate their priors' scales.

The joint mode of a hierarchical model is a poor centre, because its scales run to zero or to
infinity. Here the scales go to the mode of their marginal posterior, and the coefficients are
normal about their own mode given the scales. One batch of gradients, along the axes of the current
approximation, gives both the Hessian and the scales' marginal gradient.

``samplers.normal_draws`` calls this for ``method="laplace"``, and to start ``method="svi"``.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# This is the step of the finite differences, in posterior standard deviations.
_STEP = 0.3
# The search stops after this many iterations, and reports that it has not converged.
_MOST_ITERATIONS = 80
# The Hessian's eigenvalues are kept above this, which limits how fast an axis can lengthen.
_LEAST_CURVATURE = 1e-2

# Each scale moves by its own stride, against the sign of its marginal gradient. The stride shrinks
# when that sign flips, and grows while it holds. Larger strides travel faster and overshoot more.
_FIRST_STRIDE = 0.4
_MOST_STRIDE = 0.5
_STRIDE_SHRINK = 0.45
_STRIDE_GROWTH = 1.15

# The scales move only once the coefficients have settled. The Hessian's log eigenvalues must be
# near zero, and either most of Newton's step is taken or the squared score is small. Looser limits
# let the scales move sooner.
_SETTLED_LOG_CURVATURE = 1.5
_SETTLED_LENGTH = 0.5
_SETTLED_SQUARED_SCORE = 0.1

# The search ends when each scale has a small stride or marginal gradient, and the squared score and
# the log eigenvalues are small too. Raising any of these limits ends it sooner.
_FINAL_STRIDE = 0.06
_FINAL_GRADIENT = 0.05
_FINAL_SQUARED_SCORE = 0.5
_FINAL_LOG_CURVATURE = 0.5


class Gaussian(NamedTuple):
    """A normal approximation: the distribution of ``mode + root @ z``, for standard normal z.

    Attributes:
        mode: Its centre.
        root: The Cholesky factor of its covariance. The scales' rows and columns are zero, so the
            scales are fixed.
        converged: Whether the search met its tolerances.
    """

    mode: Array
    root: Array
    converged: Array


def laplace(
    potential: Callable[[Array], Array], start: Array, spread: Array, is_scale: Array
) -> Gaussian:
    """Approximate the density ``exp(-potential)`` by a normal one.

    Args:
        potential: Minus the log density, as a function of a flat vector.
        start: A guess at the mode.
        spread: A guess at each entry's standard deviation.
        is_scale: Which entries are the scales of priors.
    """
    size = len(start)
    # The scales have no axes. Ones on their diagonal keep the matrices below invertible.
    scale_diagonal = jnp.diag(is_scale.astype(start.dtype))
    # The line search tries these fractions of Newton's step.
    lengths = jnp.array([1.0, 0.5, 0.2, 0.05, 0.01, 0.0])

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Take a Newton step in the coefficients, update their axes, and move the scales."""
        count, _, point, axes, stride, last_sign = state
        probes = point + _STEP * jnp.concatenate([jnp.zeros_like(point)[None], axes, -axes])
        gradients = lax.map(jax.grad(potential), probes)
        centre, up, down = jnp.split(gradients, [1, 1 + size])
        change = (up - down) / (2 * _STEP)
        # This is the Hessian in the axes' coordinates, which is the identity at convergence.
        curvatures, vectors = jnp.linalg.eigh(change @ axes.T + scale_diagonal)
        curvatures = jnp.maximum(jnp.abs(curvatures), _LEAST_CURVATURE)
        # This inverse square root is symmetric, so that a scale's axis stays zero.
        whiten = vectors / jnp.sqrt(curvatures) @ vectors.T
        score = whiten.T @ (axes @ centre[0])
        newton = -whiten @ score
        energies = lax.map(lambda length: potential(point + length * newton @ axes), lengths)
        length = lengths[jnp.argmin(jnp.where(jnp.isnan(energies), jnp.inf, energies))]

        # The scales' marginal gradient is the mean gradient over the normal approximation, centred
        # at the coefficients' mode.
        marginal = centre[0] + newton @ change + (up + down - 2 * centre).sum(0) / (2 * _STEP**2)
        settled = (jnp.abs(jnp.log(curvatures)).max() < _SETTLED_LOG_CURVATURE) & (
            (length >= _SETTLED_LENGTH) | (score @ score < _SETTLED_SQUARED_SCORE)
        )
        sign = jnp.where(is_scale & settled, jnp.sign(marginal), 0)
        agreement = sign * last_sign
        stride = stride * jnp.where(
            agreement < 0, _STRIDE_SHRINK, jnp.where(agreement > 0, _STRIDE_GROWTH, 1)
        )
        stride = jnp.minimum(stride, _MOST_STRIDE)
        scales_stopped = jnp.where(
            is_scale, (stride < _FINAL_STRIDE) | (jnp.abs(marginal) < _FINAL_GRADIENT), True
        ).all()
        done = (
            scales_stopped
            & (score @ score < _FINAL_SQUARED_SCORE)
            & (jnp.abs(jnp.log(curvatures)).max() < _FINAL_LOG_CURVATURE)
        )
        point = point + length * newton @ axes - jnp.where(done, 0, stride * sign)
        return count + 1, done, point, whiten.T @ axes, stride, jnp.where(settled, sign, last_sign)

    axes = jnp.diag(spread * ~is_scale)
    initial: tuple[Array, ...] = (
        jnp.array(0),
        jnp.array(False),
        start,
        axes,
        jnp.full_like(start, _FIRST_STRIDE),
        0 * start,
    )
    _, done, mode, axes, _, _ = lax.while_loop(
        lambda s: ~s[1] & (s[0] < _MOST_ITERATIONS), iterate, initial
    )
    # The axes are unique only up to a rotation, so they are replaced by a Cholesky factor.
    lower = jnp.linalg.cholesky(axes.T @ axes + scale_diagonal)
    return Gaussian(mode, lower * ~is_scale, done)
