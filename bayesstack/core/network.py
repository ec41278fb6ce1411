"""A small feed-forward network, and its training with optax and early stopping."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from bayesstack.compute.arrays import Array, Tree


class NetworkWeights(NamedTuple):
    """Hidden layers with SiLU activations, beside a linear path from inputs to outputs."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    linear: Array


class Schedule(NamedTuple):
    """How a network is trained. Each round is ten steps of AdamW and one validation."""

    learning_rate: float
    weight_decay: float
    rounds: int
    patience: int


def initial_network(sizes: tuple[int, ...], rng: np.random.Generator) -> NetworkWeights:
    """Random hidden layers and a zero output, so that training starts from the null model."""
    weights = [rng.standard_normal(shape) / np.sqrt(max(shape[0], 1)) for shape in pairwise(sizes)]
    weights[-1] *= 0
    biases = tuple(np.zeros(size) for size in sizes[1:])
    return NetworkWeights(tuple(weights), biases, np.zeros((sizes[0], sizes[-1])))


def forward(
    network: NetworkWeights, x: Float[Array, "subject feature"]
) -> Float[Array, "subject output"]:
    """The network's outputs."""
    hidden = x
    for weight, bias in zip(network.weights[:-1], network.biases[:-1], strict=True):
        hidden = jax.nn.silu(hidden @ weight + bias)
    return hidden @ network.weights[-1] + network.biases[-1] + x @ network.linear


def _hasten(update: Any) -> Any:
    """In a small cohort, linear effects must be learned before the hidden layers overfit."""
    return (
        update._replace(linear=5 * update.linear) if isinstance(update, NetworkWeights) else update
    )


def map_outputs(network: NetworkWeights, matrix: Any) -> NetworkWeights:
    """The network whose outputs are this one's times a matrix."""
    (*weights, weight), (*biases, bias) = network.weights, network.biases
    return NetworkWeights(
        (*weights, weight @ matrix), (*biases, bias @ matrix), network.linear @ matrix
    )


class _Training(NamedTuple):
    """``best`` has the ``least`` loss. ``current`` is the parameters and the optimiser's state."""

    rounds: Array
    best_round: Array
    least: Array
    best: Tree
    current: tuple[Tree, Tree]


def train[P](
    loss: Callable[[P, Array, Array], Array],
    start: P,
    batches: Int[Array, "batch row"],
    training: Float[Array, "batch row"],
    validation: tuple[Int[Array, " held"], Float[Array, " held"]],
    schedule: Schedule,
) -> tuple[P, Int[Array, ""]]:
    """Minimise ``loss(parameters, rows, weights)``, keeping the best parameters on validation.

    Args:
        loss: A weighted mean over the given rows.
        start: Initial parameters.
        batches: Row numbers of the mini-batches, which are used in turn.
        training: Their weights; zero for padding.
        validation: Row numbers and weights on which training is stopped. If every weight is
            zero, it runs to the end.
        schedule: Rates and lengths.

    Returns:
        The parameters, and the number of steps that reached them.
    """
    import optax  # slow to import, and needed only here

    def rate(step: Array) -> Array:
        # The slow start lets validation see the early steps, which are best in a small cohort.
        return schedule.learning_rate * jnp.minimum((step + 1) / 60, 1)

    optimiser = optax.chain(
        optax.clip_by_global_norm(5.0), optax.adamw(rate, weight_decay=schedule.weight_decay)
    )

    def step(k: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        parameters, moments = state
        k = k % len(batches)
        gradient = jax.grad(loss)(parameters, batches[k], training[k])
        updates, moments = optimiser.update(gradient, moments, parameters)
        updates = jax.tree.map(
            _hasten, updates, is_leaf=lambda node: isinstance(node, NetworkWeights)
        )
        return optax.apply_updates(parameters, updates), moments

    def one_round(state: _Training) -> _Training:
        done = state.rounds + 1
        current = lax.fori_loop(10 * state.rounds, 10 * done, step, state.current)
        value = loss(current[0], *validation)
        better = value <= state.least
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), current[0], state.best)
        best_round = jnp.where(better, done, state.best_round)
        return _Training(done, best_round, jnp.fmin(value, state.least), best, current)

    def unfinished(state: _Training) -> Array:
        return (state.rounds < schedule.rounds) & (
            state.rounds - state.best_round < schedule.patience
        )

    least = jnp.array(jnp.inf, training.dtype)
    first = _Training(jnp.array(0), jnp.array(0), least, start, (start, optimiser.init(start)))
    last = lax.while_loop(unfinished, one_round, first)
    return last.best, 10 * last.best_round
