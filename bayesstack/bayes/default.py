"""The default Bayesian model."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import distributions

from bayesstack.bayes.design import Design


@dataclass(frozen=True, eq=False)
class SmoothModel:
    """Linear effects, with curves and changes over time that shrink to zero unless needed.

    Each prior is a NumPyro distribution, on the scale of log odds per standard deviation.

    Attributes:
        linear: The prior of each linear effect.
        curve_scale: The prior of the standard deviation of the curves' coefficients.
        varying_scale: The prior of the standard deviation of the effects' trends in time.
    """

    linear: Any = field(default_factory=lambda: distributions.Normal(0.0, 0.7))
    curve_scale: Any = field(default_factory=lambda: distributions.HalfNormal(0.1))
    varying_scale: Any = field(default_factory=lambda: distributions.HalfNormal(0.1))

    def __call__(self, design: Design) -> Array:
        """The features' effect, as subject x knot."""
        unit, columns = distributions.Normal(0.0, 1.0), len(design.labels)
        linear = numpyro.sample("linear", self.linear.expand([columns]))
        curve = numpyro.sample("curve", unit.expand([len(design.curve_columns)]))
        curve = curve * numpyro.sample("curve_scale", self.curve_scale)
        varying = numpyro.sample("varying", unit.expand([columns, 2]))
        varying = varying * numpyro.sample("varying_scale", self.varying_scale)
        # Hazard ratios tend to fade together, so the linear effects share a trend as well.
        fading = numpyro.sample("fading", distributions.Normal(0.0, 0.3))
        varying = varying * jnp.array([1.0, 0.5]) + linear[:, None] * fading * jnp.array([1.0, 0.0])
        constant = design.features @ linear + design.curves @ curve
        return constant[:, None] + (design.features @ varying) @ design.trend[:, 1:].T

    def __deepcopy__(self, memo: Any) -> Self:
        # It is immutable, and a clone that keeps its identity reuses its compiled code.
        return self
