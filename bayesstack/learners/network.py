"""A user's own network as a learner."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from bayesstack.compute.arrays import is_traced, to_host
from bayesstack.compute.programs import UsersCode
from bayesstack.compute.runtime import numerics
from bayesstack.errors import InputError
from bayesstack.learners.base import Learner
from bayesstack.learners.mlp import NetworkSolver
from bayesstack.learners.training import NetworkSettings


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UsersNetwork:
    """A user's network, under a linear layer that gives the outputs which a regression needs."""

    parameters: Any
    weight: Any
    bias: Any
    apply: UsersCode = field(metadata={"static": True})

    def __call__(self, x: Array) -> Array:
        """Subject x output."""
        return self.apply(self.parameters, x).reshape(len(x), -1) @ self.weight + self.bias


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or getattr(getattr(leaf, "dtype", None), "kind", "") == "f"


@dataclass(frozen=True)
class _UsersStart:
    init: Callable[[Array, Array], Any]
    apply: Callable[[Any, Array], Array]

    def __call__(self, x: Any, outputs: int, rng: np.random.Generator) -> UsersNetwork:
        with nullcontext() if is_traced(x) else numerics():
            rows = jax.numpy.asarray(x[:7])
            parameters = self.init(jax.random.key(rng.integers(2**31)), rows)
            if not all(map(_is_float, jax.tree.leaves(parameters))):
                raise InputError(
                    "init gave something other than floating-point arrays. Keep the rest inside "
                    "apply; with Equinox, use eqx.partition and eqx.combine."
                )
            parameters = jax.tree.map(lambda a: jax.numpy.asarray(a, float), parameters)
            shape = np.shape(self.apply(parameters, rows))
        if shape[:1] != (len(rows),):
            raise InputError(
                f"apply gave shape {shape} for {len(rows)} subjects. It must give a row for each; "
                "map a network of one subject with jax.vmap."
            )
        # A zero layer starts training from the null model.
        weight = np.zeros((int(np.prod(shape[1:])), outputs))
        own = parameters if isinstance(x, Array) else to_host(parameters)
        return UsersNetwork(own, weight, np.zeros(outputs), UsersCode(self.apply))


class Network(Learner):
    """A network of your own, such as a Flax module's ``init`` and ``apply``, trained as ``MLP`` is.

    It sees each encoded column standardised, or as its normal score if it is skewed. Its outputs go
    through one more linear layer, to each landmark's risk or to three shapes in time, so give it
    several if effects may change with time. It holds code, so ``save`` refuses it.

    Args:
        init: ``init(key, x)`` gives the parameters, a tree of floating-point arrays.
        apply: ``apply(parameters, x)`` maps subject x column to one or more values a subject.

    The other arguments are those of ``MLP``.
    """

    def __init__(
        self,
        init: Callable[[Array, Array], Any],
        apply: Callable[[Any, Array], Array],
        learning_rate: float = 0.005,
        weight_decay: float = 0.3,
        batch_size: int = 128,
        max_steps: int = 3000,
        patience: int = 200,
        validation_fraction: float = 0.2,
    ) -> None:
        self.init = init
        self.apply = apply
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.patience = patience
        self.validation_fraction = validation_fraction

    def solver(self) -> NetworkSolver:
        """See ``Learner``."""
        if not (callable(self.init) and callable(self.apply)):
            raise InputError("Network needs two functions: init(key, x) and apply(parameters, x).")
        return NetworkSolver(
            NetworkSettings.read(self, _UsersStart(self.init, self.apply)), self._label
        )
