"""A small feed-forward network, and its training with optax and early stopping.

The ``MLP`` learner, ``DeepSurv`` and ``DeepHit`` use this network. ``train`` takes any parameters
and loss, and ``learners.training`` plans its mini-batches and validation set.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from bayesstack.compute.arrays import Array, Tree

# A round takes this many steps of the optimiser before it validates. Raising it makes early
# stopping cheaper and coarser.
STEPS_PER_ROUND = 10
# The learning rate rises linearly over this many steps. The slow start lets validation see the
# early steps, which are best in a small cohort.
_WARM_UP_STEPS = 60
# The linear path's updates are multiplied by this. In a small cohort, linear effects must be
# learned before the hidden layers overfit.
_LINEAR_SPEED_UP = 5
# Gradients are clipped to this norm. Raising it lets an unusual mini-batch count for more.
_LARGEST_GRADIENT = 5.0


class NetworkWeights(NamedTuple):
    """The parameters of a network with SiLU activations and a linear path around its layers.

    Attributes:
        weights: Each layer's matrix as input x output, with the output layer last.
        biases: Each layer's constants.
        linear: The matrix that goes straight from the features to the outputs.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    linear: Array


class Schedule(NamedTuple):
    """How a network is trained. Each round is ten steps of AdamW and one validation.

    Attributes:
        learning_rate: AdamW's learning rate after the warm-up.
        weight_decay: AdamW's weight decay.
        rounds: The most rounds to run.
        patience: Training stops when this many rounds have passed since the best one.
    """

    learning_rate: float
    weight_decay: float
    rounds: int
    patience: int


def initial_network(sizes: tuple[int, ...], rng: np.random.Generator) -> NetworkWeights:
    """Draw random hidden layers and a zero output layer, so training starts at the null model."""
    weights = [rng.standard_normal(shape) / np.sqrt(max(shape[0], 1)) for shape in pairwise(sizes)]
    weights[-1] *= 0
    biases = tuple(np.zeros(size) for size in sizes[1:])
    return NetworkWeights(tuple(weights), biases, np.zeros((sizes[0], sizes[-1])))


def forward(
    network: NetworkWeights, x: Float[Array, "subject feature"]
) -> Float[Array, "subject output"]:
    """Compute the network's outputs for each subject."""
    hidden = x
    for weight, bias in zip(network.weights[:-1], network.biases[:-1], strict=True):
        hidden = jax.nn.silu(hidden @ weight + bias)
    return hidden @ network.weights[-1] + network.biases[-1] + x @ network.linear


def _hasten(update: Any) -> Any:
    """Scale up the update of a network's linear path, and leave any other update alone."""
    return (
        update._replace(linear=_LINEAR_SPEED_UP * update.linear)
        if isinstance(update, NetworkWeights)
        else update
    )


def map_outputs(network: NetworkWeights, matrix: Any) -> NetworkWeights:
    """Return the network whose outputs are this network's outputs times a matrix."""
    (*weights, weight), (*biases, bias) = network.weights, network.biases
    return NetworkWeights(
        (*weights, weight @ matrix), (*biases, bias @ matrix), network.linear @ matrix
    )


class _Training(NamedTuple):
    """The state of training.

    Attributes:
        rounds: How many rounds have been run.
        best_round: The round with the least validation loss.
        least: That loss.
        best: The parameters after that round.
        current: The latest parameters, and the optimiser's state.
    """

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
        loss: A function that gives the weighted mean loss over some rows.
        start: The initial parameters.
        batches: The row numbers of the mini-batches, which are used in turn.
        training: The weights of those rows, which are zero for padding.
        validation: The row numbers and weights of the validation set, by which training is stopped.
            If every weight is zero, training runs to the end.
        schedule: The optimiser's rates, and how long to train.

    Returns:
        The best parameters, and the number of steps that reached them.
    """
    import optax  # It is slow to import, and is needed only here.

    def rate(step: Array) -> Array:
        return schedule.learning_rate * jnp.minimum((step + 1) / _WARM_UP_STEPS, 1)

    optimiser = optax.chain(
        optax.clip_by_global_norm(_LARGEST_GRADIENT),
        optax.adamw(rate, weight_decay=schedule.weight_decay),
    )

    def step(k: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        parameters, optimiser_state = state
        k = k % len(batches)
        gradient = jax.grad(loss)(parameters, batches[k], training[k])
        updates, optimiser_state = optimiser.update(gradient, optimiser_state, parameters)
        updates = jax.tree.map(
            _hasten, updates, is_leaf=lambda node: isinstance(node, NetworkWeights)
        )
        return optax.apply_updates(parameters, updates), optimiser_state

    def one_round(state: _Training) -> _Training:
        done = state.rounds + 1
        current = lax.fori_loop(
            STEPS_PER_ROUND * state.rounds, STEPS_PER_ROUND * done, step, state.current
        )
        validation_loss = loss(current[0], *validation)
        better = validation_loss <= state.least
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), current[0], state.best)
        best_round = jnp.where(better, done, state.best_round)
        return _Training(done, best_round, jnp.fmin(validation_loss, state.least), best, current)

    def unfinished(state: _Training) -> Array:
        return (state.rounds < schedule.rounds) & (
            state.rounds - state.best_round < schedule.patience
        )

    least = jnp.array(jnp.inf, training.dtype)
    initial = _Training(jnp.array(0), jnp.array(0), least, start, (start, optimiser.init(start)))
    final = lax.while_loop(unfinished, one_round, initial)
    return final.best, STEPS_PER_ROUND * final.best_round
