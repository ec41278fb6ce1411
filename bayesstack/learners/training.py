"""The settings, inputs and mini-batches that every neural model shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesstack.compute.arrays import Array, bucket, pad
from bayesstack.core.clusters import shuffled_rows
from bayesstack.core.network import NetworkWeights, Schedule, initial_network, train
from bayesstack.data.counts import read_count
from bayesstack.data.values import number_in, whole_number
from bayesstack.learners.smooth.basis import Basis


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NetworkInputs:
    """Each feature's carrier: standardised, or its normal score if it is skewed."""

    basis: Basis

    @classmethod
    def fit(cls, values: Array, weight: Array) -> "NetworkInputs":
        """Learn the transformation."""
        return cls(Basis.fit(values, weight, curves=0))

    @property
    def source(self) -> Array:
        """The encoded column behind each input."""
        return self.basis.source[self.basis.transformed_columns]

    def __call__(self, values: Array) -> Array:
        """Subject x input."""
        return self.basis.columns(values)[self.basis.transformed_columns].T * (
            self.basis.transformed_columns > 0
        )


class Plan(NamedTuple):
    """Mini-batches and validation rows, each with a mask of real rows; and where to start."""

    batches: np.ndarray
    in_batch: np.ndarray
    held: np.ndarray
    is_held: np.ndarray
    start: Any
    schedule: Schedule


type Start = Callable[[Array, int, np.random.Generator], Any]
"""A network's first parameters, from its inputs and its number of outputs."""


@dataclass(frozen=True)
class Layers:
    """The start of one of our own networks."""

    hidden: tuple[int, ...]

    @classmethod
    def read(cls, hidden: Any) -> "Layers":
        """From one width, or several."""
        return cls(tuple(read_count(h, "hidden") for h in np.atleast_1d(hidden).tolist()))

    def __call__(self, x: Array, outputs: int, rng: np.random.Generator) -> NetworkWeights:
        """See ``Start``."""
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
        """Those of an estimator, which by default has ``hidden`` layers."""
        schedule = Schedule(
            number_in(model.learning_rate, "learning_rate", 0, np.inf, "()"),
            number_in(model.weight_decay, "weight_decay", 0, np.inf, "[)"),
            -(-read_count(model.max_steps, "max_steps") // 10),
            -(-whole_number(model.patience, "patience") // 10),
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
        """Divide the rows into mini-batches and validation, which takes whole clusters."""
        rows = len(x)
        order, cut = (
            shuffled_rows(rng, rows, cluster),
            min(int(self.validation_fraction * rows), 4096),
        )
        if cluster is not None and cut:
            starts = np.flatnonzero(np.diff(cluster[order])) + 1
            cut = int(starts[abs(starts - cut).argmin()]) if len(starts) else cut
        held, rest = np.split(order, [cut])
        count = -(-len(rest) // self.batch_size)
        size = -(-len(rest) // count)
        passes = -(-32 // count)  # small cohorts are reshuffled, so that their batches vary
        order = np.concatenate(
            [pad(rng.permutation(rest) + 1, count * size) for _ in range(passes)]
        )
        batches, held = order.reshape(-1, size), pad(held + 1, bucket(len(held)))
        masked = (batches - 1).clip(0), batches > 0, (held - 1).clip(0), held > 0
        return Plan(*masked, self.start(x, outputs, rng), self.schedule)


def run_plan(
    loss: Callable[..., Array], start: Any, weight: Array, plan: Plan
) -> tuple[Any, Array]:
    """Train traceably under some subjects' weights. Gives the parameters and the best step."""
    validation: Any = plan.held, weight[plan.held] * plan.is_held
    batches: Any = plan.batches, weight[plan.batches] * plan.in_batch
    return train(loss, start, batches[0], batches[1], validation, plan.schedule)
