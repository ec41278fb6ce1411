"""The settings, inputs and mini-batches that every neural model shares.

The learners ``MLP`` and ``Network`` use them, and so do the curve estimators in
``survival.neural``. A model reads its ``NetworkSettings``, makes a ``Plan`` of batches from them,
and passes the plan and its loss to ``run_plan``, which calls ``core.network.train``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesstack.compute.arrays import Array, bucket, pad
from bayesstack.core.clusters import shuffled_rows
from bayesstack.core.network import (
    STEPS_PER_ROUND,
    NetworkWeights,
    Schedule,
    initial_network,
    train,
)
from bayesstack.data.counts import read_count
from bayesstack.data.values import number_in, whole_number
from bayesstack.learners.smooth.basis import Basis

# The validation set has about this many rows at most. Raising it makes early stopping less noisy
# and each round slower.
_MOST_VALIDATION_ROWS = 4096
# A small cohort is reshuffled until it gives at least this many batches, so that its batches vary.
_FEWEST_BATCHES = 32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NetworkInputs:
    """The inputs of a network: each column standardised, or its normal score if it is skewed."""

    basis: Basis

    @classmethod
    def fit(cls, values: Array, weight: Array) -> "NetworkInputs":
        """Learn each column's transformation from the subjects' values and weights."""
        return cls(Basis.fit(values, weight, curves=0))

    @property
    def source(self) -> Array:
        """The encoded column behind each input."""
        return self.basis.source[self.basis.transformed_columns]

    def __call__(self, values: Array) -> Array:
        """Return the transformed values, as subject x input."""
        return self.basis.columns(values)[self.basis.transformed_columns].T * (
            self.basis.transformed_columns > 0
        )


class Plan(NamedTuple):
    """Everything that training needs besides the loss and the subjects' weights.

    Attributes:
        batches: The row numbers of the mini-batches, as batch x row.
        in_batch: Whether each of those is a real row, rather than padding.
        held: The row numbers of the validation set.
        is_held: Whether each of those is a real row, rather than padding.
        start: The network's initial parameters.
        schedule: The optimiser's rates, and when it stops.
    """

    batches: np.ndarray
    in_batch: np.ndarray
    held: np.ndarray
    is_held: np.ndarray
    start: Any
    schedule: Schedule


type Start = Callable[[Array, int, np.random.Generator], Any]
"""A function that draws a network's initial parameters, given its inputs and number of outputs."""


@dataclass(frozen=True)
class Layers:
    """The widths of the hidden layers of one of our own networks. An instance is a ``Start``."""

    hidden: tuple[int, ...]

    @classmethod
    def read(cls, hidden: Any) -> "Layers":
        """Check the user's ``hidden``, which is one width or several."""
        return cls(tuple(read_count(h, "hidden") for h in np.atleast_1d(hidden).tolist()))

    def __call__(self, x: Array, outputs: int, rng: np.random.Generator) -> NetworkWeights:
        """Draw initial weights for a network with these inputs and this number of outputs."""
        return initial_network((x.shape[1], *self.hidden, outputs), rng)


@dataclass(frozen=True)
class NetworkSettings:
    """A neural model's validated settings."""

    start: Start
    schedule: Schedule
    batch_size: int
    validation_fraction: float

    @classmethod
    def read(cls, model: Any, start: Start | None = None) -> "NetworkSettings":
        """Check an estimator's settings. Without ``start``, its ``hidden`` gives the layers."""
        schedule = Schedule(
            number_in(model.learning_rate, "learning_rate", 0, np.inf, "()"),
            number_in(model.weight_decay, "weight_decay", 0, np.inf, "[)"),
            -(-read_count(model.max_steps, "max_steps") // STEPS_PER_ROUND),
            -(-whole_number(model.patience, "patience") // STEPS_PER_ROUND),
        )
        return cls(
            start or Layers.read(model.hidden),
            schedule,
            whole_number(model.batch_size, "batch_size"),
            number_in(model.validation_fraction, "validation_fraction", 0, 1, "[)"),
        )

    def plan(
        self, x: Array, outputs: int, rng: np.random.Generator, cluster: np.ndarray | None
    ) -> Plan:
        """Divide the rows into mini-batches and a validation set, which takes whole clusters."""
        rows = len(x)
        order = shuffled_rows(rng, rows, cluster)
        cut = min(int(self.validation_fraction * rows), _MOST_VALIDATION_ROWS)
        if cluster is not None and cut:
            starts = np.flatnonzero(np.diff(cluster[order])) + 1
            cut = int(starts[abs(starts - cut).argmin()]) if len(starts) else cut
        validation, training = np.split(order, [cut])
        n_batches = -(-len(training) // self.batch_size)
        size = -(-len(training) // n_batches)
        passes = -(-_FEWEST_BATCHES // n_batches)
        # Row numbers are raised by one while they are padded, so that zero marks the padding.
        order = np.concatenate(
            [pad(rng.permutation(training) + 1, n_batches * size) for _ in range(passes)]
        )
        batches = order.reshape(-1, size)
        validation = pad(validation + 1, bucket(len(validation)))
        masked = (batches - 1).clip(0), batches > 0, (validation - 1).clip(0), validation > 0
        return Plan(*masked, self.start(x, outputs, rng), self.schedule)


def run_plan(
    loss: Callable[..., Array], start: Any, weight: Array, plan: Plan
) -> tuple[Any, Array]:
    """Train a network under the subjects' weights. This may be called under ``jit``.

    Returns:
        The parameters that did best on the validation set, and the step that reached them.
    """
    validation: Any = plan.held, weight[plan.held] * plan.is_held
    batches: Any = plan.batches, weight[plan.batches] * plan.in_batch
    return train(loss, start, batches[0], batches[1], validation, plan.schedule)
