"""Short chains of Hamiltonian Monte Carlo, which run side by side and adapt together.

The chains share a metric, a step size and a number of steps, so that one batch of gradients serves
them all. That makes a draw several times cheaper than with NUTS, and the program quicker to
compile. ``samplers.short_chains`` runs them, as the default sampler and to give NUTS its start.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayesstack.bayes.metric import Metric, learn

STATISTICS = "diverging", "energy", "lp", "acceptance_rate", "step_size", "n_steps"
"""The statistics that are recorded for each draw, in order, under ArviZ's names."""

WARMUP = 90
"""The number of iterations that adapt the step size and the metric, and are then discarded."""

# The metric is learned again after each of these warm-up iterations.
_LEARN_AFTER = np.array([8, 16, 28, 45, 72])
# A new metric ignores this first share of the warm-up so far. Raising it leaves fewer draws to
# learn from, but later ones.
_FORGOTTEN = 0.3
# A path has diverged if its error in energy exceeds this, as in NumPyro and Stan.
_DIVERGENCE = 1000.0

# Each path's length is multiplied by a jitter between 0.6 and 1.4. The jitter follows the golden
# ratio's sequence, with which no period of the posterior can resonate.
_LEAST_JITTER = 0.6
_JITTER_RANGE = 0.8
_GOLDEN_FRACTION = 0.618034

# In warm-up, the log step size moves by a gain times the excess of the acceptance rate over its
# target. These are the gains at the start, at the last update of the metric, and at the end. Higher
# gains adapt faster, and leave a noisier step size.
_FIRST_GAIN = 1.2
_MIDDLE_GAIN = 0.4
_LAST_GAIN = 0.1
# Adaptation starts from this step size. Raising it makes the first paths less often accepted.
_FIRST_STEP_SIZE = 0.1
# The chains' starting points have at most this standard deviation in each entry. Raising it starts
# them further apart.
_MOST_START_SPREAD = 0.1


class Effort(NamedTuple):
    """How much work the sampler puts into each draw.

    Attributes:
        length: A path's mean length, in posterior standard deviations.
        most_steps: The most leapfrog steps in a path, before its length is jittered.
        acceptance: The acceptance rate at which the step size is aimed.
    """

    length: float
    most_steps: int
    acceptance: float


class Noise(NamedTuple):
    """A run's random numbers. Drawing them beforehand keeps a generator out of the program.

    Attributes:
        start: Normal numbers that scatter the starting points, as chain x entry.
        momenta: Normal numbers for the momenta, as iteration x chain x entry.
        thresholds: Exponential numbers, as iteration x chain. A path is accepted if its error in
            energy is below its threshold, which is Metropolis's rule.
        directions: Normal numbers from which the metric's directions are found, as entry x
            direction.
    """

    start: Any
    momenta: Any
    thresholds: Any
    directions: Any

    @classmethod
    def draw(cls, rng: np.random.Generator, chains: int, draws: int, size: int) -> "Noise":
        """Draw numbers for the warm-up and ``draws`` more iterations, in ``size`` dimensions."""
        shape = WARMUP + draws, chains
        return cls(
            rng.standard_normal((chains, size)),
            rng.standard_normal((*shape, size), np.float32),
            rng.exponential(size=shape),
            rng.standard_normal((size, Metric.width(size))),
        )


class _Point(NamedTuple):
    """Each chain's position, and what was evaluated there."""

    position: Array
    gradient: Array
    potential: Array
    record: Array


class _State(NamedTuple):
    """What passes from one iteration to the next.

    ``history`` holds the warm-up's positions and gradients, as 2 x iteration x chain x entry.
    """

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
    """Warm the chains up, and draw from them.

    Args:
        evaluate: Gives the potential (minus the log density) at a point, and a record to keep of
            the point. If its second argument is false, only the potential's gradient need be right.
        start: The point near which the chains start.
        spread: A guess at each entry's posterior standard deviation.
        noise: The random numbers, whose shapes give the numbers of chains and of draws.
        effort: The paths' length, their most steps and the target acceptance rate.
        width: The length of a record.

    Returns:
        The records and the ``STATISTICS``, each as chain x draw x ...; each chain's last position;
        and the learned metric.
    """
    evaluate_chains = jax.vmap(jax.value_and_grad(evaluate, has_aux=True), (0, None))
    chains = len(noise.start)
    iterations = len(noise.momenta)

    def leapfrog(point: _Point, z: Array, metric: Metric, size: Array, steps: Array) -> tuple:
        """Follow one path in each chain, and return its end and the kinetic energy there."""

        def step(number: Array, state: tuple[_Point, Array]) -> tuple[_Point, Array]:
            point, momentum = state
            momentum -= size / 2 * metric.scale * point.gradient
            position = point.position + size * metric.scale * metric.stretched(momentum, 2)
            # Only the last step needs the potential's value.
            (potential, record), gradient = evaluate_chains(position, number == steps - 1)
            momentum -= size / 2 * metric.scale * gradient
            return _Point(position, gradient, potential, record), momentum

        point, momentum = lax.fori_loop(0, steps, step, (point, metric.stretched(z, -1)))
        return point, (momentum * metric.stretched(momentum, 2)).sum(1) / 2

    def relearn(state: _State, number: Array) -> Metric:
        """Learn a metric from all chains' recent positions and gradients."""
        row_iteration = np.arange(state.history.shape[1]).repeat(chains)
        recent = (row_iteration >= _FORGOTTEN * number) & (row_iteration <= number)
        rows = state.history.reshape(2, -1, len(start))
        return learn(state.metric, rows, jnp.asarray(recent, start.dtype), noise.directions)

    def iterate(state: _State, item: tuple) -> tuple[_State, tuple]:
        """Propose a path, accept or reject it, and adapt if this is the warm-up."""
        number, is_due, jitter, gain, z, threshold = item
        z = z.astype(start.dtype)
        size = jnp.exp(state.log_step)
        steps = jnp.ceil(jitter * jnp.minimum(effort.length / size, effort.most_steps)).astype(int)
        # The first path has a step size of zero, so it only finds the potential and the gradient at
        # the start.
        proposal, kinetic = leapfrog(state.point, z, state.metric, size * (number > 0), steps)
        energy_before = state.point.potential + (z**2).sum(1) / 2
        energy_after = proposal.potential + kinetic
        error = jnp.where(jnp.isfinite(energy_after), energy_after - energy_before, jnp.inf)
        accepted = error < threshold
        chance = jnp.exp(-jnp.maximum(error, 0))
        point = jax.tree.map(lambda a, b: jnp.where(accepted, a.T, b.T).T, proposal, state.point)
        # The worst chain gets extra weight, so that one that is stuck lowers the step size.
        rate = (chance.mean() + chance.min()) / 2
        log_step = jnp.minimum(state.log_step + gain * (rate - effort.acceptance), 0)
        history = state.history.at[:, number].set(jnp.stack(point[:2]), mode="drop")
        state = _State(point, log_step, state.metric, history)
        metric = lax.cond(is_due, relearn, lambda state, _: state.metric, state, number)
        energy = jnp.where(accepted, energy_after, energy_before)
        statistics = error > _DIVERGENCE, energy, -point.potential, chance, size, steps
        outputs = point.record, jnp.stack(jnp.broadcast_arrays(*statistics), axis=1)
        return state._replace(metric=metric), outputs

    number = np.arange(iterations)
    jitter = _LEAST_JITTER + _JITTER_RANGE * (number * _GOLDEN_FRACTION % 1)
    gain = np.interp(
        number, [0, int(_LEARN_AFTER[-1]), WARMUP], [_FIRST_GAIN, _MIDDLE_GAIN, _LAST_GAIN]
    ) * (number < WARMUP)
    position = start + jnp.minimum(spread, _MOST_START_SPREAD) * noise.start
    unevaluated = jnp.full(chains, jnp.inf, start.dtype), jnp.zeros((chains, width), start.dtype)
    initial = _State(
        _Point(position, jnp.zeros_like(position), *unevaluated),
        jnp.array(np.log(_FIRST_STEP_SIZE), start.dtype),
        Metric.diagonal(spread),
        jnp.zeros((2, _LEARN_AFTER[-1] + 1, *position.shape), start.dtype),
    )
    schedule = number, np.isin(number, _LEARN_AFTER), jitter, gain, noise.momenta, noise.thresholds
    final, outputs = lax.scan(iterate, initial, schedule)
    records, statistics = (a[WARMUP:].swapaxes(0, 1) for a in outputs)
    return records, statistics, final.point.position, final.metric
