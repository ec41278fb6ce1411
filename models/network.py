"""Linear effects, and a network with one small hidden layer for the rest.

Each column's weights have a scale of their own, so the network can ignore a column (Neal, 1996).
Hidden units can swap places, so judge the chains by the curves and not by the weights' R-hat.
"""

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import distributions

from bayesstack.bayes import Design, label_axes

HIDDEN = 8


def model(design: Design) -> Array:
    """The line plus the network."""
    columns = len(design.labels)
    slope = numpyro.sample("slope", distributions.Normal(0.0, 0.7).expand([columns]))
    relevance = numpyro.sample("relevance", distributions.HalfNormal(0.7).expand([columns]))
    inner = distributions.Normal(0.0, relevance[:, None]).expand([columns, HIDDEN])
    weights = numpyro.sample("weights", inner)
    bias = numpyro.sample("bias", distributions.Normal().expand([HIDDEN]))
    output = numpyro.sample("output", distributions.Normal(0.0, 1.5 / HIDDEN**0.5).expand([HIDDEN]))
    for site in ("slope", "relevance", "weights"):
        label_axes(site, feature=design.labels)
    hidden = jnp.tanh(design.features @ weights + bias) - jnp.tanh(bias)
    return design.features @ slope + hidden @ output
