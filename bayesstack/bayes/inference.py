"""Posterior draws by Laplace's method, NUTS or SVI, mapped over regressions and chains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from numpyro.infer.hmc import hmc

from bayesstack.bayes.density import Density
from bayesstack.bayes.design import Design, Program
from bayesstack.bayes.laplace import Gaussian, laplace
from bayesstack.core.arrays import take
from bayesstack.core.mapping import map_over
from bayesstack.errors import InputError, warn

type Potential = Callable[[Array], Array]


@dataclass(frozen=True)
class Settings:
    """How to draw."""

    method: str
    chains: int
    draws: int
    warmup: int
    target_accept: float


# Each method draws in coordinates where the Laplace approximation is standard normal.


def _normal(_: Potential, noise: Array, key: Array, settings: Settings) -> tuple[Array, Array]:
    return noise, jnp.zeros(len(noise), bool)


def _nuts(
    potential: Potential, noise: Array, key: Array, settings: Settings
) -> tuple[Array, Array]:
    initialise, advance = hmc(potential, algo="NUTS")
    state = initialise(
        noise[0],
        settings.warmup,
        step_size=0.3,
        target_accept_prob=settings.target_accept,
        rng_key=key,
    )

    def step(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        state = advance(state)
        return state, (state.z, state.diverging)

    chain = lax.scan(step, state, length=settings.warmup + settings.draws)[1]
    return take(chain, slice(settings.warmup, None))


def _svi(potential: Potential, noise: Array, key: Array, settings: Settings) -> tuple[Array, Array]:
    """A full-rank normal guide, fitted by Adam on the evidence lower bound."""
    size, steps = noise.shape[1], 600
    optimiser = optax.chain(optax.zero_nans(), optax.adam(optax.cosine_decay_schedule(0.03, steps)))

    def push(guide: tuple[Array, ...], z: Array) -> Array:
        shift, log_scale, below = guide
        return shift + jnp.exp(log_scale) * (z + z @ jnp.triu(below, 1) / jnp.sqrt(size))

    def loss(guide: tuple[Array, ...], key: Array) -> Array:
        z = jax.random.normal(key, (2, size), noise.dtype)
        return lax.map(potential, push(guide, jnp.concatenate([z, -z]))).mean() - guide[1].sum()

    def step(state: Any, key: Array) -> tuple[Any, None]:
        guide, moments = state
        updates, moments = optimiser.update(jax.grad(loss)(guide, key), moments)
        return (optax.apply_updates(guide, updates), moments), None

    guide = (0 * noise[0], 0 * noise[0], jnp.zeros((size, size), noise.dtype))
    (guide, _), _ = lax.scan(step, (guide, optimiser.init(guide)), jax.random.split(key, steps))
    return push(guide, noise), jnp.zeros(len(noise), bool)


METHODS = {"laplace": _normal, "nuts": _nuts, "svi": _svi}


def _approximate(regression: Any, design: Design, program: Program) -> Gaussian:
    density = Density(program, design, regression)
    return laplace(density.potential, density.start, density.is_scale)


def _draw(item: Any, design: Design, program: Program, settings: Settings) -> Any:
    regression, gaussian, noise, seed = item
    density = Density(program, design, regression)
    spread = 0.0 if settings.method == "laplace" else 0.5
    root = gaussian.root + jnp.diag(spread * density.is_scale.astype(noise.dtype))

    def potential(z: Array) -> Array:
        return density.potential(gaussian.mode + root @ z)

    z, diverging = METHODS[settings.method](potential, noise, jax.random.key(seed), settings)
    return jax.vmap(density.sites)(gaussian.mode + z @ root.T), diverging


def infer(
    program: Program, design: Design, regressions: Any, settings: Settings, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each site's draws as regression x chain x draw x ..., and which of them diverged."""
    gaussians = map_over(_approximate, regressions, design, program=program)
    if not np.isfinite(gaussians.root).all():
        raise InputError("The model's log density is not finite. Check its priors and its result.")
    count, size = gaussians.mode.shape
    shape = (count, settings.chains, settings.draws)
    runs = settings.chains if settings.method == "nuts" else 1
    length = settings.chains * settings.draws // runs
    # Antithetic pairs make a posterior mean from few draws precise.
    half = rng.standard_normal((count * runs, -(-length // 2), 1, size))
    noise = np.concatenate([half, -half], axis=2).reshape(count * runs, -1, size)[:, :length]
    # Chain-major, so that each thread gets its share of the slower regressions.
    which = np.tile(np.arange(count), runs)
    items = *take((regressions, gaussians), which), noise, rng.integers(2**31, size=len(which))
    draws, diverging = jax.tree.map(
        lambda a: a.reshape(runs, count, *a.shape[1:]).swapaxes(0, 1).reshape(*shape, *a.shape[2:]),
        map_over(_draw, items, design, program=program, settings=settings),
    )
    if settings.method == "nuts":
        check_chains(draws, diverging)
    elif settings.method == "laplace" and not gaussians.converged.all():
        warn("The Laplace approximation did not converge. Try method='nuts', or tighter priors.")
    return draws, diverging


def check_chains(draws: dict[str, np.ndarray], diverging: np.ndarray) -> None:
    """Warn of divergences, chains that disagree, or too few effective draws."""
    from arviz_stats.base import array_stats

    count, chains, length = diverging.shape
    if diverging.any():
        warn(
            f"NUTS diverged in {diverging.sum()} of {diverging.size} draws, so the posterior may "
            "be biased. Try target_accept=0.99, tighter priors, or a non-centred model."
        )
    sites = [v.reshape(count, chains, length, v[0, 0, 0].size) for v in draws.values()]
    values = np.moveaxis(np.concatenate(sites, axis=3), 3, 1)
    values = values[np.ptp(values, axis=(2, 3)) > 0]
    if not len(values):
        return
    if chains > 1 and (r_hat := np.max(array_stats.rhat(values))) > 1.01:
        warn(
            f"The chains disagree: R-hat is up to {r_hat:.3f}, above 1.01. Raise warmup and draws."
        )
    if (ess := np.min(array_stats.ess(values, method="bulk"))) < 100 * chains:
        warn(f"The effective sample size is as low as {ess:.0f}, under 100 a chain. Raise draws.")
