"""What a NumPyro model is given."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from bayesstack.core.arrays import Array
from bayesstack.core.pooled import Knots
from bayesstack.errors import InputError, listing


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """The inputs of one regression.

    A model is a function of a ``Design`` that samples its parameters with ``numpyro.sample`` and
    returns the features' effect on the log odds: one value a subject, or subject x knot if it
    changes with time. The effect of time itself and the likelihood are added for it. It must not
    have a parameter for each subject, since it is also run on new ones.

    Attributes:
        features: Each encoded column, standardised; a skewed one as its normal score.
        curves: Up to three curved functions of each numeric column.
        values: The encoded columns on their own scale.
        trend: A constant, a linear and a quadratic shape in the rank of time.
        baseline: The time basis.
        labels: The name of each encoded column, such as ``grade=2``.
        owners: The feature behind each encoded column, such as ``grade``.
        curve_columns: The encoded column behind each curve.
    """

    features: Float[Array, "subject column"]
    curves: Float[Array, "subject curve"]
    values: Float[Array, "subject column"]
    trend: Float[Array, "knot 3"]
    baseline: Float[Array, "knot basis"]
    labels: tuple[str, ...] = field(metadata={"static": True})
    owners: tuple[Hashable, ...] = field(metadata={"static": True})
    curve_columns: tuple[int, ...] = field(metadata={"static": True})

    @property
    def rank(self) -> Float[Array, " knot"]:
        """Each knot's place in the time grid, between 0 and 1."""
        return (self.trend[:, 1] / np.sqrt(3) + 1) / 2

    def _owned_by(self, name: Hashable) -> np.ndarray:
        if name not in self.owners:
            known = listing(dict.fromkeys(self.owners), 10)
            raise InputError(f"The model asks for the feature {name!r}, but X has {known}.")
        return np.array([owner == name for owner in self.owners])

    def indicators(self, name: Hashable) -> Float[Array, "subject level"]:
        """A 0/1 column for each level of a factor."""
        own = self._owned_by(name)
        levels = own & [label.startswith(f"{name}=") for label in self.labels]
        if not levels.any():
            raise InputError(f"The model needs {name!r} to be a factor. Make it categorical.")
        columns = self.values[:, levels]
        return columns if levels.sum() > 1 else jnp.concatenate([1 - columns, columns], axis=1)

    def without(self, name: Hashable) -> "Design":
        """The design with one feature's columns removed."""
        kept = ~self._owned_by(name)
        source = np.array(self.curve_columns, int)
        return replace(
            self,
            features=self.features[:, kept],
            curves=self.curves[:, kept[source]],
            values=self.values[:, kept],
            labels=tuple(self.labels[j] for j in np.flatnonzero(kept)),
            owners=tuple(self.owners[j] for j in np.flatnonzero(kept)),
            curve_columns=tuple((np.cumsum(kept) - 1)[source[kept[source]]].tolist()),
        )

    def for_fit(self, knots: Knots, mask: Bool[Array, " column"]) -> "Design":
        """The design on one regression's time grid, with zeros for columns it may not see."""
        return replace(
            self,
            features=self.features * mask,
            curves=self.curves * mask[np.array(self.curve_columns, int)],
            values=self.values * mask,
            trend=knots.trend,
            baseline=knots.baseline,
        )


@dataclass(frozen=True)
class Program:
    """A model and its baseline's prior, or ``None`` for the defaults: the key of compiled code."""

    model: Callable[[Design], Array] | None
    baseline_prior: Any
