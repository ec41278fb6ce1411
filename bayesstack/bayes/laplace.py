"""A Laplace approximation that integrates over the coefficients to place the scales.

The joint mode of a hierarchical model is a poor centre: its scales run to zero or to infinity.
Here the scales go to the mode of their marginal posterior, and the coefficients are normal about
their own mode given the scales. One batch of gradients, along the axes of the current
approximation, gives both the Hessian and the scales' marginal gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_STEP = 0.3  # of the differences, in posterior standard deviations
_MOST_ITERATIONS = 80


class Gaussian(NamedTuple):
    """The distribution of ``mode + root @ z``. The scales' rows and columns of ``root`` are 0."""

    mode: Array
    root: Array
    converged: Array


def laplace(
    potential: Callable[[Array], Array], start: Array, spread: Array, is_scale: Array
) -> Gaussian:
    """Approximate the density ``exp(-potential)``, from a guess at its centre and spread."""
    size = len(start)
    idle = jnp.diag(is_scale.astype(start.dtype))
    lengths = jnp.array([1.0, 0.5, 0.2, 0.05, 0.01, 0.0])

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, _, point, axes, stride, last_sign = state
        probes = point + _STEP * jnp.concatenate([jnp.zeros_like(point)[None], axes, -axes])
        gradients = lax.map(jax.grad(potential), probes)
        centre, up, down = jnp.split(gradients, [1, 1 + size])
        change = (up - down) / (2 * _STEP)
        values, vectors = jnp.linalg.eigh(change @ axes.T + idle)
        values = jnp.maximum(jnp.abs(values), 1e-2)
        whiten = vectors / jnp.sqrt(values) @ vectors.T  # symmetric, so a scale's axis stays 0
        score = whiten.T @ (axes @ centre[0])
        newton = -whiten @ score
        energies = lax.map(lambda length: potential(point + length * newton @ axes), lengths)
        length = lengths[jnp.argmin(jnp.where(jnp.isnan(energies), jnp.inf, energies))]

        # The mean gradient over the approximation, at the coefficients' mode.
        marginal = centre[0] + newton @ change + (up + down - 2 * centre).sum(0) / (2 * _STEP**2)
        settled = (jnp.abs(jnp.log(values)).max() < 1.5) & ((length >= 0.5) | (score @ score < 0.1))
        sign = jnp.where(is_scale & settled, jnp.sign(marginal), 0)
        agreement = sign * last_sign
        stride = stride * jnp.where(agreement < 0, 0.45, jnp.where(agreement > 0, 1.15, 1))
        stride = jnp.minimum(stride, 0.5)
        still = jnp.where(is_scale, (stride < 0.06) | (jnp.abs(marginal) < 0.05), True).all()
        done = still & (score @ score < 0.5) & (jnp.abs(jnp.log(values)).max() < 0.5)
        point = point + length * newton @ axes - jnp.where(done, 0, stride * sign)
        return count + 1, done, point, whiten.T @ axes, stride, jnp.where(settled, sign, last_sign)

    axes = jnp.diag(spread * ~is_scale)
    first: tuple[Array, ...] = (
        jnp.array(0),
        jnp.array(False),
        start,
        axes,
        jnp.full_like(start, 0.4),
        0 * start,
    )
    _, done, mode, axes, _, _ = lax.while_loop(
        lambda s: ~s[1] & (s[0] < _MOST_ITERATIONS), iterate, first
    )
    # The axes' rotation is arbitrary, and a Cholesky factor's is not.
    lower = jnp.linalg.cholesky(axes.T @ axes + idle)
    return Gaussian(mode, lower * ~is_scale, done)
