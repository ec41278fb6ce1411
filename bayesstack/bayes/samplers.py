"""Each way of drawing from one regression's posterior, as a function to be mapped."""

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

_SVI_STEPS = 1500


class Run(NamedTuple):
    """What a sampler gives for each draw: its record, and its ``STATISTICS`` if it has any."""

    records: arrays.Array
    statistics: arrays.Array


def short_chains(item: Any, design: Design, target: Target) -> tuple[Run, Any]:
    """Chains side by side; and their last points and metric, from which NUTS can go on."""
    (view, data), noise, effort = item
    density = Density(target, design, view, data, quick=True)
    records, statistics, *ends = short.sample(
        density.evaluate, density.start, density.spread, noise, effort, target.width
    )
    return Run(records, statistics), ends


def nuts_chain(item: Any, design: Design, target: Target, warmup: int, draws: int) -> Run:
    """One chain of NumPyro's NUTS, in coordinates where the posterior is about standard normal."""
    regression, start, metric, target_accept, seed = item
    density = Density(target, design, *regression)
    initialise, advance = hmc(lambda z: density.potential(start + metric.push(z)), algo="NUTS")
    state = initialise(
        0 * start,
        warmup,
        step_size=0.2,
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
    """Standard normal rows, moved to NumPyro's full-rank guide as fitted to a potential."""
    size = noise.shape[1]

    def model() -> None:
        z = numpyro.sample("z", ImproperUniform(constraints.real, (), (size,)))
        numpyro.factor("density", -potential(z))

    start = init_to_value(values={"z": 0 * noise[0]})
    guide = AutoMultivariateNormal(model, init_loc_fn=start, init_scale=0.8)
    # Each of the many correlations wanders by about the rate, so it falls with their number.
    rate = optax.cosine_decay_schedule(0.1 / size**0.5, _SVI_STEPS)
    optimiser = optax.chain(optax.zero_nans(), optax.adam(rate))
    svi = SVI(model, guide, optimiser, Trace_ELBO(num_particles=4))
    fitted = svi.run(jax.random.key(seed), _SVI_STEPS, progress_bar=False)
    return guide.get_transform(fitted.params)(noise)


def normal_draws(item: Any, design: Design, target: Target, refine: bool) -> tuple[Run, Array]:
    """Draws from Laplace's approximation, or from SVI begun there; and whether it converged."""
    regression, noise, seed = item
    density = Density(target, design, *regression)
    potential = jax.jit(density.potential)
    # A scale does nothing while the coefficients are zero, as a positive coefficient would.
    slopes = jax.grad(lambda flat: density.evaluate(flat)[1][:PROBES] @ np.cos(np.arange(PROBES)))
    is_scale = target.is_positive & (slopes(density.start) == 0)
    # Zero itself is a saddle of any model that multiplies parameters.
    start = density.start + density.spread * noise[0] * ~is_scale
    gaussian = laplace(potential, start, density.spread, is_scale)
    root = gaussian.root + jnp.diag(0.5 * refine * is_scale)
    if refine:
        noise = _refined(lambda z: potential(gaussian.mode + root @ z), noise, seed)
    return Run(density.records(gaussian.mode + noise @ root.T), noise[:, :0]), gaussian.converged
