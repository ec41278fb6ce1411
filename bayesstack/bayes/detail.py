"""Doubt about what is too fine for the default model's terms, such as a sharp cut-off.

A finite basis leaves out the tail of the prior that it stands for, and bands from it alone are too
narrow wherever the truth is rough. A sparse Gaussian process mends that by adding the variance of
what was left out to its predictions, and so does this. Each draw gains a random wave in the numeric
columns, as large as its own finest terms. The wave vanishes where those do, and it averages out
over subjects. It has no part in the likelihood.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesstack.bayes.default import curve_members, curve_places, product_members
from bayesstack.bayes.design import Design
from bayesstack.bayes.products import plan

WAVES = 4
_FIRST_FINE_CURVE = 4
_FREQUENCY = 4.0  # in radians per standard deviation, where the finest curve has about 5


def draw_waves(rng: np.random.Generator, shape: tuple[int, ...], leading: int) -> np.ndarray:
    """For each draw, wave x (a frequency for each leading column, then a phase and a height)."""
    shape = (*shape, WAVES)
    phases = rng.uniform(0, 2 * np.pi, (*shape, 1))
    frequencies = _FREQUENCY * rng.standard_normal((*shape, leading))
    return np.concatenate([frequencies, phases, np.full_like(phases, (2 / WAVES) ** 0.5)], axis=-1)


def detail_of(design: Design, values: dict[str, Array], waves: Array) -> Array:
    """What one draw adds to each subject's log odds."""
    of_curves = curve_members(design)
    of_products = product_members(design) * of_curves.any(0)  # their numeric columns
    is_step = plan(len(design.leading))[1] > 0
    by_column = (values["curve"] ** 2 * (curve_places(design) >= _FIRST_FINE_CURVE)) @ of_curves
    by_column += (values["interaction"] ** 2 * is_step / of_products.sum(1).clip(1)) @ of_products
    variance = by_column[design.leading]
    # The wave runs along the columns that have those terms.
    frequencies = waves[:, :-2] * jnp.sqrt(variance / (variance.sum() + 1e-30))
    angles = design.features[:, design.leading] @ frequencies.T + waves[:, -2]
    return jnp.sqrt(variance.sum()) * jnp.cos(angles) @ waves[:, -1]
