"""Short chains of Hamiltonian Monte Carlo, which run side by side and learn from each other.

They share a metric, a step size and a number of steps, so that one batch of gradients serves them
all. That makes a draw several times cheaper than NUTS's, and the program quicker to compile.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayesstack.bayes.metric import Metric, learn

STATISTICS = "diverging", "energy", "lp", "acceptance_rate", "step_size", "n_steps"
"""Under ArviZ's names."""

WARMUP = 90
_LEARN_AFTER = np.array([8, 16, 28, 45, 72])
_FORGOTTEN = 0.3  # the share of the warm-up so far that a new metric ignores
_DIVERGENCE = 1000.0  # an error in energy, as NumPyro and Stan have it


class Effort(NamedTuple):
    """A path's mean length in posterior standard deviations, its most steps, and the acceptance."""

    length: float
    most_steps: int
    acceptance: float


class Noise(NamedTuple):
    """A run's random numbers. Drawing them beforehand keeps a generator out of the program."""

    start: Any
    momenta: Any
    thresholds: Any
    directions: Any

    @classmethod
    def draw(cls, rng: np.random.Generator, chains: int, draws: int, size: int) -> "Noise":
        """For chains that go on for so many draws after their warm-up."""
        shape = WARMUP + draws, chains
        return cls(
            rng.standard_normal((chains, size)),
            rng.standard_normal((*shape, size), np.float32),
            rng.exponential(size=shape),
            rng.standard_normal((size, Metric.width(size))),
        )


class _Point(NamedTuple):
    position: Array
    gradient: Array
    potential: Array
    record: Array


class _State(NamedTuple):
    point: _Point
    log_step: Array
    metric: Metric
    history: Array


def sample(
    evaluate: Callable[[Array, Array], tuple[Array, Array]],
    start: Array,
    spread: Array,
    noise: Noise,
    effort: Effort,
    width: int,
) -> tuple[Array, Array, Array, Metric]:
    """Run the chains.

    Args:
        evaluate: Gives a point's potential, if its second argument is true, and a record of it.
        start: The point near which they start.
        spread: A guess at each entry's posterior standard deviation.
        noise: Its shapes give the numbers of chains and of draws.
        effort: See ``Effort``.
        width: The length of a record.

    Returns:
        The records and the ``STATISTICS``, each as chain x draw x ...; each chain's last point;
        and the metric.
    """
    at = jax.vmap(jax.value_and_grad(evaluate, has_aux=True), (0, None))
    chains, total = len(noise.start), len(noise.momenta)

    def leap(point: _Point, z: Array, metric: Metric, size: Array, steps: Array) -> tuple:
        def step(number: Array, state: tuple[_Point, Array]) -> tuple[_Point, Array]:
            point, momentum = state
            momentum -= size / 2 * metric.scale * point.gradient
            position = point.position + size * metric.scale * metric.stretched(momentum, 2)
            (potential, record), gradient = at(position, number == steps - 1)
            momentum -= size / 2 * metric.scale * gradient
            return _Point(position, gradient, potential, record), momentum

        point, momentum = lax.fori_loop(0, steps, step, (point, metric.stretched(z, -1)))
        return point, (momentum * metric.stretched(momentum, 2)).sum(1) / 2

    def relearn(state: _State, number: Array) -> Metric:
        when = np.arange(state.history.shape[1]).repeat(chains)
        recent = (when >= _FORGOTTEN * number) & (when <= number)
        rows = state.history.reshape(2, -1, len(start))
        return learn(state.metric, rows, jnp.asarray(recent, start.dtype), noise.directions)

    def iterate(state: _State, item: tuple) -> tuple[_State, tuple]:
        number, is_due, jitter, gain, z, threshold = item
        z, size = z.astype(start.dtype), jnp.exp(state.log_step)
        steps = jnp.ceil(jitter * jnp.minimum(effort.length / size, effort.most_steps)).astype(int)
        # The first path goes nowhere, and so finds the start's potential and gradient.
        proposal, kinetic = leap(state.point, z, state.metric, size * (number > 0), steps)
        before, after = state.point.potential + (z**2).sum(1) / 2, proposal.potential + kinetic
        error = jnp.where(jnp.isfinite(after), after - before, jnp.inf)
        accepted, chance = error < threshold, jnp.exp(-jnp.maximum(error, 0))
        point = jax.tree.map(lambda a, b: jnp.where(accepted, a.T, b.T).T, proposal, state.point)
        # A chain that is stuck counts for more than its share.
        rate = (chance.mean() + chance.min()) / 2
        log_step = jnp.minimum(state.log_step + gain * (rate - effort.acceptance), 0)
        history = state.history.at[:, number].set(jnp.stack(point[:2]), mode="drop")
        state = _State(point, log_step, state.metric, history)
        metric = lax.cond(is_due, relearn, lambda state, _: state.metric, state, number)
        energy = jnp.where(accepted, after, before)
        statistics = error > _DIVERGENCE, energy, -point.potential, chance, size, steps
        outputs = point.record, jnp.stack(jnp.broadcast_arrays(*statistics), axis=1)
        return state._replace(metric=metric), outputs

    number = np.arange(total)
    jitter = 0.6 + 0.8 * (number * 0.618034 % 1)  # no period of the posterior can resonate with it
    gain = np.interp(number, [0, int(_LEARN_AFTER[-1]), WARMUP], [1.2, 0.4, 0.1]) * (
        number < WARMUP
    )
    position = start + jnp.minimum(spread, 0.1) * noise.start
    unknown = jnp.full(chains, jnp.inf, start.dtype), jnp.zeros((chains, width), start.dtype)
    first = _State(
        _Point(position, jnp.zeros_like(position), *unknown),
        jnp.array(np.log(0.1), start.dtype),
        Metric.diagonal(spread),
        jnp.zeros((2, _LEARN_AFTER[-1] + 1, *position.shape), start.dtype),
    )
    items = number, np.isin(number, _LEARN_AFTER), jitter, gain, noise.momenta, noise.thresholds
    last, outputs = lax.scan(iterate, first, items)
    records, statistics = (a[WARMUP:].swapaxes(0, 1) for a in outputs)
    return records, statistics, last.point.position, last.metric
