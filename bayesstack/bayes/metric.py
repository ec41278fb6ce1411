"""The sampler's metric: a linear map from standard normal numbers to a posterior.

``hmc`` learns it from the warm-up's draws and gradients, and NUTS then reuses it.

For a normal posterior, the covariance is the geometric mean of two matrices: the draws' covariance,
and the inverse of the gradients' covariance. That holds however little of the posterior the draws
have seen (Seyboldt, Carlson and Carpenter use this in nutpie). The mean is taken first for each
entry alone, and then in the few directions in which the draws or the gradients vary most.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# This many directions come from the draws, and as many from the gradients. More capture more of the
# posterior's correlations, and make each step cost more.
_DIRECTIONS = 32
# This is added to the diagonals of both covariances. Raising it pulls the stretches towards 1.
_RIDGE = 0.1
# Eigenvalues are kept above this, since rounding can make one negative.
_LEAST_EIGENVALUE = 1e-8


class Metric(NamedTuple):
    """A rescaling of each entry, with further stretches in a few directions.

    Attributes:
        scale: Each entry's standard deviation.
        directions: Orthonormal directions, as entry x direction.
        stretch: The standard deviation along each direction, once the entries are rescaled.
    """

    scale: Array
    directions: Array
    stretch: Array

    @staticmethod
    def width(size: int) -> int:
        """Return the number of directions for a vector of ``size`` entries."""
        return min(2 * _DIRECTIONS, size)

    @classmethod
    def diagonal(cls, scale: Array) -> "Metric":
        """Return a metric with these standard deviations and no correlations."""
        count = cls.width(len(scale))
        return cls(scale, jnp.zeros((len(scale), count), scale.dtype), jnp.ones_like(scale[:count]))

    def stretched(self, z: Array, power: float) -> Array:
        """Multiply rows by a power of the map's symmetric part, which is the stretches alone."""
        return z + (z @ self.directions * (self.stretch**power - 1)) @ self.directions.T

    def push(self, z: Array) -> Array:
        """Map standard normal rows to displacements from the posterior's centre."""
        return self.scale * self.stretched(z, 1)


def _power(matrix: Array, power: float) -> Array:
    """Raise a symmetric positive definite matrix to a power."""
    values, vectors = jnp.linalg.eigh(matrix)
    return vectors * jnp.maximum(values, _LEAST_EIGENVALUE) ** power @ vectors.T


def learn(previous: Metric, both: Array, weight: Array, noise: Array) -> Metric:
    """Estimate a metric from weighted draws and their gradients.

    Args:
        previous: The metric to keep if the new one is not finite. An entry that has not varied also
            keeps its previous scale.
        both: The draws and their gradients, as 2 x row x entry.
        weight: Each row's weight.
        noise: Standard normal numbers, in the shape of the metric's directions.
    """
    share = (weight / weight.sum())[:, None]
    both = jnp.sqrt(share) * (both - (share * both).sum(1, keepdims=True))
    spreads = jnp.sqrt((both**2).sum(1))
    scale = jnp.sqrt(spreads[0] / spreads[1])
    scale = jnp.where(spreads.min(0) > 0, scale, previous.scale)
    both = both * jnp.stack([1 / scale, scale])[:, None]

    # Random directions are multiplied twice by a covariance, half of them by the draws' and half by
    # the gradients'. That leaves mostly the directions of greatest variance.
    half = -(-noise.shape[1] // 2)
    widest = jnp.stack([noise[:, :half], noise[:, -half:]])
    for _ in range(2):
        widest = both.mT @ (both @ widest) + _RIDGE * widest
    basis = jnp.linalg.qr(jnp.hstack(list(widest))[:, : noise.shape[1]])[0]
    projected = both @ basis
    draw_covariance, gradient_covariance = projected.mT @ projected + _RIDGE * jnp.eye(
        basis.shape[1]
    )
    # With the gradients' covariance L L' and the draws' C, the geometric mean is L'^-1 (L' C
    # L)^(1/2) L^-1.
    lower = jnp.linalg.cholesky(gradient_covariance)
    inverse = jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(lower)), lower=True)
    values, vectors = jnp.linalg.eigh(
        inverse.T @ _power(lower.T @ draw_covariance @ lower, 0.5) @ inverse
    )
    learned = Metric(scale, basis @ vectors, jnp.sqrt(values))
    usable = jnp.isfinite(sum(part.sum() for part in learned))
    return jax.tree.map(lambda new, old: jnp.where(usable, new, old), learned, previous)
