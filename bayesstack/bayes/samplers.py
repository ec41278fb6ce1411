"""The samplers, each as a function that draws from one regression's posterior.

``inference`` compiles them and maps them over a batch with ``map_over``. The first argument,
``item``, holds what differs between calls, and starts with the regression's ``View`` and data.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax import Array, lax
from numpyro.distributions import ImproperUniform, constraints
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoMultivariateNormal
from numpyro.infer.hmc import hmc

from bayesstack.bayes import hmc as short
from bayesstack.bayes.density import PROBES, Density, Target
from bayesstack.bayes.design import Design
from bayesstack.bayes.laplace import laplace
from bayesstack.compute import arrays
from bayesstack.compute.arrays import take

# NUTS starts to adapt from this step size, where the posterior is about standard normal.
_FIRST_NUTS_STEP_SIZE = 0.2

# Stochastic variational inference (SVI) takes this many steps, and averages this many draws in
# each. Raising either fits the guide more precisely, and takes longer.
_SVI_STEPS = 1500
_SVI_PARTICLES = 4
# SVI's first learning rate is this over the square root of the number of parameters.
_SVI_RATE = 0.1
# The guide starts at this multiple of the spread of Laplace's approximation.
_SVI_FIRST_SPREAD = 0.8
# That approximation fixes the priors' scales, so for SVI they are given this standard deviation.
_SVI_SCALE_SPREAD = 0.5


class Run(NamedTuple):
    """What a sampler gives for each draw.

    Attributes:
        records: A few fitted values and then the sites' values, as ``Density.evaluate`` gives them.
        statistics: The ``hmc.STATISTICS``. For a normal approximation, the last axis is empty.
    """

    records: arrays.Array
    statistics: arrays.Array


def short_chains(item: Any, design: Design, target: Target) -> tuple[Run, Any]:
    """Run short Hamiltonian chains side by side.

    Their last positions and their metric are returned with the draws, so that NUTS can go on from
    there.
    """
    (view, data), noise, effort = item
    density = Density(target, design, view, data, quick=True)
    records, statistics, *ends = short.sample(
        density.evaluate, density.start, density.spread, noise, effort, target.width
    )
    return Run(records, statistics), ends


def nuts_chain(item: Any, design: Design, target: Target, warmup: int, draws: int) -> Run:
    """Run one chain of NumPyro's NUTS, in coordinates that make the posterior about N(0, I)."""
    regression, start, metric, target_accept, seed = item
    density = Density(target, design, *regression)
    initialise, advance = hmc(lambda z: density.potential(start + metric.push(z)), algo="NUTS")
    state = initialise(
        0 * start,
        warmup,
        step_size=_FIRST_NUTS_STEP_SIZE,
        target_accept_prob=target_accept,
        rng_key=jax.random.key(seed),
    )

    def step(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        state = advance(state)
        statistics = [
            *(state.diverging, state.energy, -state.potential_energy),
            *(state.accept_prob, state.adapt_state.step_size, state.num_steps),
        ]
        return state, (state.z, jnp.stack(statistics))

    z, statistics = take(lax.scan(step, state, length=warmup + draws)[1], slice(warmup, None))
    return Run(density.records(start + metric.push(z)), statistics)


def _refined(potential: Callable[[Array], Array], noise: Array, seed: Array) -> Array:
    """Fit NumPyro's full-rank normal guide to a potential, and map standard normal rows to it."""
    size = noise.shape[1]

    def model() -> None:
        z = numpyro.sample("z", ImproperUniform(constraints.real, (), (size,)))
        numpyro.factor("density", -potential(z))

    start = init_to_value(values={"z": 0 * noise[0]})
    guide = AutoMultivariateNormal(model, init_loc_fn=start, init_scale=_SVI_FIRST_SPREAD)
    # Each of the guide's many correlations wanders by about the learning rate, so the rate must
    # fall as their number grows.
    rate = optax.cosine_decay_schedule(_SVI_RATE / size**0.5, _SVI_STEPS)
    optimiser = optax.chain(optax.zero_nans(), optax.adam(rate))
    svi = SVI(model, guide, optimiser, Trace_ELBO(num_particles=_SVI_PARTICLES))
    fitted = svi.run(jax.random.key(seed), _SVI_STEPS, progress_bar=False)
    return guide.get_transform(fitted.params)(noise)


def normal_draws(item: Any, design: Design, target: Target, refine: bool) -> tuple[Run, Array]:
    """Draw from Laplace's approximation or, with ``refine``, from SVI that starts there.

    The second result says whether the search for Laplace's approximation converged.
    """
    regression, noise, seed = item
    density = Density(target, design, *regression)
    potential = jax.jit(density.potential)
    # A positive parameter may be a prior's scale or a coefficient. At the start the other
    # coefficients are zero, so a scale has no effect on the fitted values, while a positive
    # coefficient has one. The cosines only mix those values into one number to differentiate.
    slopes = jax.grad(lambda flat: density.evaluate(flat)[1][:PROBES] @ np.cos(np.arange(PROBES)))
    is_scale = target.is_positive & (slopes(density.start) == 0)
    # The search starts off zero, which is a saddle point of any model that multiplies parameters.
    start = density.start + density.spread * noise[0] * ~is_scale
    gaussian = laplace(potential, start, density.spread, is_scale)
    root = gaussian.root + jnp.diag(_SVI_SCALE_SPREAD * refine * is_scale)
    if refine:
        noise = _refined(lambda z: potential(gaussian.mode + root @ z), noise, seed)
    return Run(density.records(gaussian.mode + noise @ root.T), noise[:, :0]), gaussian.converged
