"""The default model of files saved before format version 4.

Such a file holds draws of this model's sites, so ``io.migrations`` gives it this model to predict
with.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import Normal

from bayesstack.bayes.design import Design

# This is the prior standard deviation of the linear effects' common trend in time. Saved draws were
# made under it, so it must not change.
_FADING_SD = 0.3


@dataclass(frozen=True, eq=False)
class FirstModel:
    """Linear effects, curves and trends in time. The model is never fitted, and must never change.

    Attributes:
        linear: The prior of each linear effect.
        curve_scale: The prior of the standard deviation of the curves' coefficients.
        varying_scale: The prior of the standard deviation of the effects' trends in time.
    """

    linear: Any
    curve_scale: Any
    varying_scale: Any

    def __call__(self, design: Design) -> Array:
        """Return the features' effect on the log odds, as subject x knot."""
        columns = len(design.labels)
        linear = numpyro.sample("linear", self.linear.expand([columns]))
        curve = numpyro.sample("curve", Normal().expand([len(design.curve_columns)]))
        curve = curve * numpyro.sample("curve_scale", self.curve_scale)
        varying = numpyro.sample("varying", Normal().expand([columns, 2]))
        varying = varying * numpyro.sample("varying_scale", self.varying_scale)
        fading = numpyro.sample("fading", Normal(0.0, _FADING_SD))
        # The quadratic trend has half the scale of the linear one, and only the linear one fades.
        varying = varying * jnp.array([1.0, 0.5]) + linear[:, None] * fading * jnp.array([1.0, 0.0])
        constant = design.features @ linear + design.curves @ curve
        return constant[:, None] + (design.features @ varying) @ design.trend[:, 1:].T
