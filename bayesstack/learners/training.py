"""The settings, inputs and mini-batches that every neural model shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayesstack.core.network import Network, Schedule, initial_network, train
from bayesstack.data.values import number_in, whole_number
from bayesstack.learners.basis import Basis
from bayesstack.runtime import bucket, pad


@dataclass(frozen=True)
class NetworkInputs:
    """Each feature's carrier: standardised, or its normal score if it is skewed."""

    basis: Basis

    @classmethod
    def fit(cls, values: np.ndarray, weight: np.ndarray) -> "NetworkInputs":
        """Learn the transformation."""
        return cls(Basis.fit(values, weight, curves=0))

    @property
    def source(self) -> np.ndarray:
        """The encoded column behind each input."""
        return self.basis.source[self.basis.carriers]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Subject x input."""
        return self.basis.columns(values)[self.basis.carriers].T


class Plan(NamedTuple):
    """Mini-batches and validation rows, each with a mask of real rows; and where to start."""

    batches: np.ndarray
    in_batch: np.ndarray
    held: np.ndarray
    is_held: np.ndarray
    start: Any
    schedule: Schedule


def random_network(settings: Any, x: np.ndarray, outputs: int, rng: np.random.Generator) -> Network:
    """The start of one of our own networks."""
    hidden = tuple(whole_number(h, "hidden") for h in np.atleast_1d(settings.hidden).tolist())
    return initial_network((x.shape[1], *hidden, outputs), rng)


def plan_training(
    settings: Any,
    x: np.ndarray,
    outputs: int,
    rng: np.random.Generator,
    initial: Callable[..., Any] = random_network,
) -> Plan:
    """Check a neural model's settings, and divide the rows into mini-batches and validation."""
    rows = len(x)
    share = number_in(settings.validation_fraction, "validation_fraction", 0, 1, "[)")
    schedule = Schedule(
        number_in(settings.learning_rate, "learning_rate", 0, np.inf, "()"),
        number_in(settings.weight_decay, "weight_decay", 0, np.inf, "[)"),
        -(-whole_number(settings.max_steps, "max_steps") // 10),
        -(-whole_number(settings.patience, "patience") // 10),
    )
    held, rest = np.split(rng.permutation(rows), [min(int(share * rows), 4096)])
    count = -(-len(rest) // whole_number(settings.batch_size, "batch_size"))
    size = -(-len(rest) // count)
    passes = -(-32 // count)  # small cohorts are reshuffled, so that their batches vary
    order = np.concatenate([pad(rng.permutation(rest) + 1, count * size) for _ in range(passes)])
    batches, held = order.reshape(-1, size), pad(held + 1, bucket(len(held)))
    start = initial(settings, x, outputs, rng)
    return Plan((batches - 1).clip(0), batches > 0, (held - 1).clip(0), held > 0, start, schedule)


def run_plan(
    loss: Callable[..., Array], start: Any, weight: Array, plan: Plan
) -> tuple[Any, Array]:
    """Train traceably under some subjects' weights. Gives the parameters and the best step."""
    validation: Any = plan.held, weight[plan.held] * plan.is_held
    batches: Any = plan.batches, weight[plan.batches] * plan.in_batch
    return train(loss, start, batches[0], batches[1], validation, plan.schedule)
