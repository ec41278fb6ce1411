"""A linear map from standard normal numbers to a posterior, learned from draws and gradients.

For a normal posterior, the geometric mean of the draws' covariance and the inverse of the
gradients' is the posterior's covariance, however little of it the draws have seen (Seyboldt,
Carlson and Carpenter use this in nutpie). It is taken for each entry, and then in the few
directions in which the draws or the gradients vary most.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_DIRECTIONS = 32  # from the draws, and as many from the gradients
_RIDGE = 0.1


class Metric(NamedTuple):
    """Each entry's standard deviation; some orthonormal directions, and the stretch along each."""

    scale: Array
    directions: Array
    stretch: Array

    @staticmethod
    def width(size: int) -> int:
        """The number of directions, for so many entries."""
        return min(2 * _DIRECTIONS, size)

    @classmethod
    def diagonal(cls, scale: Array) -> "Metric":
        """With no correlations."""
        count = cls.width(len(scale))
        return cls(scale, jnp.zeros((len(scale), count), scale.dtype), jnp.ones_like(scale[:count]))

    def stretched(self, z: Array, power: float) -> Array:
        """Rows times a power of the symmetric part of the map."""
        return z + (z @ self.directions * (self.stretch**power - 1)) @ self.directions.T

    def push(self, z: Array) -> Array:
        """From standard normal rows to deviations from the posterior's centre."""
        return self.scale * self.stretched(z, 1)


def _power(matrix: Array, power: float) -> Array:
    values, vectors = jnp.linalg.eigh(matrix)
    return vectors * jnp.maximum(values, 1e-8) ** power @ vectors.T


def learn(previous: Metric, both: Array, weight: Array, noise: Array) -> Metric:
    """A metric from weighted points and their gradients, which come as 2 x row x entry.

    ``noise`` is standard normal, in the shape of the directions.
    """
    share = (weight / weight.sum())[:, None]
    both = jnp.sqrt(share) * (both - (share * both).sum(1, keepdims=True))
    spreads = jnp.sqrt((both**2).sum(1))
    scale = jnp.sqrt(spreads[0] / spreads[1])
    scale = jnp.where(spreads.min(0) > 0, scale, previous.scale)
    both = both * jnp.stack([1 / scale, scale])[:, None]

    # Each is multiplied twice by its covariance, which leaves mostly its widest directions.
    half = -(-noise.shape[1] // 2)
    found = jnp.stack([noise[:, :half], noise[:, -half:]])
    for _ in range(2):
        found = both.mT @ (both @ found) + _RIDGE * found
    basis = jnp.linalg.qr(jnp.hstack(list(found))[:, : noise.shape[1]])[0]
    inside = both @ basis
    of_points, of_gradients = inside.mT @ inside + _RIDGE * jnp.eye(basis.shape[1])
    lower = jnp.linalg.cholesky(of_gradients)
    inverse = jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(lower)), lower=True)
    values, vectors = jnp.linalg.eigh(
        inverse.T @ _power(lower.T @ of_points @ lower, 0.5) @ inverse
    )
    learned = Metric(scale, basis @ vectors, jnp.sqrt(values))
    usable = jnp.isfinite(sum(part.sum() for part in learned))
    return jax.tree.map(lambda new, old: jnp.where(usable, new, old), learned, previous)
