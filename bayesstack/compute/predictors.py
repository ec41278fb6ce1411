"""Fitted models in a form that compiled code can take as an argument.

A fit's ``at(features)`` returns a *predictor*: a pytree that holds the fit's arrays with those of
some subjects, and that is called with a fold's number to predict for them. Predictors nest as the
models do, so printing a curve shows the regressions that it is made of. Since the arrays are
fields and not constants, one compiled program serves every fit of the same shape.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol, dataclass_transform

import jax

from bayesstack.compute.arrays import Array, Tree


class Predictor(Protocol):
    """A pytree that can be called inside ``jit``."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Predict. Each class says what it takes, which usually ends in a fold's number."""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def predictor[T](cls: type[T]) -> type[T]:
    """Make a class with a ``__call__`` a frozen dataclass and a pytree."""
    return jax.tree_util.register_dataclass(dataclass(frozen=True, eq=False)(cls))


@predictor
class Lookup:
    """Predictions that were made beforehand, as by a model that is not a JAX function."""

    table: Array

    def __call__(self, fit: Array) -> Array:
        """Return one fit's row of the table."""
        return self.table[fit]


def call(item: Tree, predict: Predictor) -> Tree:
    """Return ``predict(item)``, so that a predictor can be mapped over its argument."""
    return predict(item)
