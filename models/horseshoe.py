"""A regularised horseshoe, for many features of which few matter (Piironen and Vehtari, 2017).

Its posterior is far from normal, so ``method="laplace"`` shrinks the noise too little.
"""

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import distributions

from bayesstack.bayes import Design

EXPECTED_FEATURES = 5
SLAB = 1.5  # no effect is much larger than this, in log odds per standard deviation


def model(design: Design) -> Array:
    """Linear effects, most of them shrunk almost to zero and a few left alone."""
    columns = len(design.labels)
    typical = 0.1 * EXPECTED_FEATURES / max(columns - EXPECTED_FEATURES, 1)
    overall = numpyro.sample("overall_scale", distributions.HalfCauchy(min(typical, 0.1)))
    local = numpyro.sample("local_scale", distributions.HalfCauchy(1.0).expand([columns]))
    scale = overall * local / jnp.hypot(1, overall * local / SLAB)
    return design.features @ numpyro.sample("effect", distributions.Normal(0.0, scale))
