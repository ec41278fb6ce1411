"""``Network``, the learner that wraps a user's own neural network.

This module checks the user's two functions and adds an output layer. The training is that of
``MLP``, by ``mlp.NetworkSolver``.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from bayesstack.compute.arrays import Tree, is_traced, to_host
from bayesstack.compute.programs import UsersCode
from bayesstack.compute.runtime import numerics
from bayesstack.errors import InputError
from bayesstack.learners.base import Learner
from bayesstack.learners.mlp import NetworkSolver
from bayesstack.learners.training import NetworkSettings

# The user's functions are first tried on this many rows, to find and check the shape of the output.
_TRIAL_ROWS = 7


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UsersNetwork:
    """A user's network, followed by a linear layer that gives the outputs a regression needs."""

    parameters: Any
    weight: Any
    bias: Any
    apply: UsersCode = field(metadata={"static": True})

    def __call__(self, x: Array) -> Array:
        """Return the outputs, as subject x output."""
        return self.apply(self.parameters, x).reshape(len(x), -1) @ self.weight + self.bias


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or getattr(getattr(leaf, "dtype", None), "kind", "") == "f"


@dataclass(frozen=True)
class _UsersStart:
    """A ``training.Start`` that initialises a user's network and checks what its functions give."""

    init: Callable[[Array, Array], Any]
    apply: Callable[[Any, Array], Array]

    def __call__(self, x: Any, outputs: int, rng: np.random.Generator) -> UsersNetwork:
        with nullcontext() if is_traced(x) else numerics():
            rows = jax.numpy.asarray(x[:_TRIAL_ROWS])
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
        # The output layer starts at zero, so that training starts from the model with no features.
        weight = np.zeros((int(np.prod(shape[1:])), outputs))
        initial = parameters if isinstance(x, Array) else to_host(parameters)
        return UsersNetwork(initial, weight, np.zeros(outputs), UsersCode(self.apply))


class Network(Learner):
    """A network of your own, such as a Flax module's ``init`` and ``apply``, trained as ``MLP`` is.

    The network sees each encoded column standardised, or as its normal score if it is skewed. Its
    outputs go through one more linear layer, which gives each landmark's risk or a subject's effect
    on three shapes in time. So give it several outputs if effects may change with time. The learner
    holds code, so ``save`` refuses it.

    The arguments from ``learning_rate`` to ``validation_fraction`` are exactly those of ``MLP``.

    Args:
        init: ``init(key, x)`` returns the initial parameters, a tree of floating-point arrays.
        apply: ``apply(parameters, x)`` maps subject x column to one or more values a subject.

    Example:
        >>> import bayesstack as bs
        >>> import jax
        >>> def init(key, x):
        ...     return jax.random.normal(key, (x.shape[1], 4)) / 4
        >>> learner = bs.learners.Network(init, lambda w, x: jax.nn.tanh(x @ w), max_steps=50)
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> learner.fit(X, y["event"]).predict(X).shape
        (200,)
    """

    def __init__(
        self,
        init: Callable[[Array, Array], Tree],
        apply: Callable[[Tree, Array], Array],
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
        """Check the settings, and build the object that does the fitting.

        Returns:
            The solver that trains the user's network.
        """
        if not (callable(self.init) and callable(self.apply)):
            raise InputError("Network needs two functions: init(key, x) and apply(parameters, x).")
        return NetworkSolver(
            NetworkSettings.read(self, _UsersStart(self.init, self.apply)), self._label
        )
