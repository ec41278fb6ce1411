"""Linear effects, and a Gaussian process for whatever is smooth but not linear.

The process has a squared-exponential kernel with a length scale for each column, and is carried by
its values at a few fixed inducing points. It suits up to about ten columns.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro import distributions
from scipy import special
from scipy.stats import qmc

from bayesstack.bayes import Design, label_axes

POINTS = 32


def kernel(left: Array, right: Array) -> Array:
    """The correlation of each row of one with each row of the other."""
    return jnp.exp(left @ right.T - (left**2).sum(1)[:, None] / 2 - (right**2).sum(1) / 2)


def model(design: Design) -> Array:
    """The line plus the process."""
    columns = len(design.labels)
    slope = numpyro.sample("slope", distributions.Normal(0.0, 0.7).expand([columns]))
    height = numpyro.sample("height", distributions.HalfNormal(1.0))
    inverse_length = numpyro.sample(
        "inverse_length", distributions.HalfNormal(0.5).expand([columns])
    )
    unit = numpyro.sample("unit", distributions.Normal(0.0, height).expand([POINTS]))
    for site in ("slope", "inverse_length"):
        label_axes(site, feature=design.labels)
    # The points are spread as standardised features are, and are the same in every run.
    points = special.ndtri(qmc.Halton(columns, rng=0).random(POINTS)) * inverse_length
    root = jnp.linalg.cholesky(kernel(points, points) + 1e-3 * np.eye(POINTS))
    weights = solve_triangular(root.T, unit)
    return design.features @ slope + kernel(design.features * inverse_length, points) @ weights
