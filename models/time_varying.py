"""Effects that drift over time, each as a random walk along the time grid."""

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import distributions

from bayesstack.bayes import Design

STEPS = 6


def model(design: Design) -> Array:
    """Each feature's effect takes a few random steps, spread evenly over the ranks of time."""
    columns = len(design.labels)
    average = numpyro.sample("average", distributions.Normal(0.0, 0.7).expand([columns]))
    drift = numpyro.sample("drift", distributions.HalfNormal(0.4).expand([columns]))
    steps = numpyro.sample("steps", distributions.Normal().expand([columns, STEPS]))
    # How much of each step has been taken at each knot, less its average over time.
    taken = jnp.clip(STEPS * design.rank[:, None] - jnp.arange(STEPS), 0, 1)
    taken -= 1 - (jnp.arange(STEPS) + 0.5) / STEPS
    walk = drift[:, None] * steps @ taken.T / STEPS**0.5
    return design.features @ numpyro.deterministic("effect", average[:, None] + walk)
