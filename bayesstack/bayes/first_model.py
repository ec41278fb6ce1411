"""The default model of files before format version 4, whose draws are of these sites."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import Normal

from bayesstack.bayes.design import Design


@dataclass(frozen=True, eq=False)
class FirstModel:
    """Linear effects, curves and trends in time. It is never fitted, and must never change."""

    linear: Any
    curve_scale: Any
    varying_scale: Any

    def __call__(self, design: Design) -> Array:
        """The features' effect, as subject x knot."""
        columns = len(design.labels)
        linear = numpyro.sample("linear", self.linear.expand([columns]))
        curve = numpyro.sample("curve", Normal().expand([len(design.curve_columns)]))
        curve = curve * numpyro.sample("curve_scale", self.curve_scale)
        varying = numpyro.sample("varying", Normal().expand([columns, 2]))
        varying = varying * numpyro.sample("varying_scale", self.varying_scale)
        fading = numpyro.sample("fading", Normal(0.0, 0.3))
        varying = varying * jnp.array([1.0, 0.5]) + linear[:, None] * fading * jnp.array([1.0, 0.0])
        constant = design.features @ linear + design.curves @ curve
        return constant[:, None] + (design.features @ varying) @ design.trend[:, 1:].T
