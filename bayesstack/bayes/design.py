"""What a NumPyro model is given."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from bayesstack.bayes.notes import current_notes
from bayesstack.bayes.products import products_of
from bayesstack.compute.arrays import Array
from bayesstack.core.pooled import Knots
from bayesstack.errors import InputError, listing

MANY_COLUMNS = 25
"""With more, each has fewer curves, and the default model learns the scale of their slopes."""


class View(NamedTuple):
    """One regression's time grid, the columns that it may see, and its leading columns."""

    knots: Knots
    mask: Bool[Array, " column"]
    leading: Int[Array, " leading"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """The inputs of one regression.

    A model is a function of a ``Design`` that samples its parameters with ``numpyro.sample`` and
    returns the features' effect on the log odds: one value a subject, or subject x knot if it
    changes with time. The effect of time itself and the likelihood are added for it. It must not
    have a parameter for each subject, since it is also run on new ones.

    A factor has a column for each level but its first, which is the reference.

    Attributes:
        features: Each encoded column, standardised; a skewed one as its normal score.
        curves: A few curved functions of each numeric column.
        products: Products of two and of three leading columns.
        values: The encoded columns on their own scale.
        trend: A constant, a linear and a quadratic shape in the rank of time.
        baseline: The time basis.
        leading: The columns most associated with the outcome, strongest first; at most 14.
        labels: The name of each encoded column, such as ``grade=2``.
        owners: The feature behind each encoded column, such as ``grade``.
        curve_columns: The encoded column behind each curve.
        references: Each factor that has a level with no column, and that level.
    """

    features: Float[Array, "subject column"]
    curves: Float[Array, "subject curve"]
    products: Float[Array, "subject product"]
    values: Float[Array, "subject column"]
    trend: Float[Array, "knot 3"]
    baseline: Float[Array, "knot basis"]
    leading: Int[Array, " leading"]
    labels: tuple[str, ...] = field(metadata={"static": True})
    owners: tuple[Hashable, ...] = field(metadata={"static": True})
    curve_columns: tuple[int, ...] = field(metadata={"static": True})
    references: tuple[tuple[Hashable, str], ...] = field(metadata={"static": True})

    @property
    def rank(self) -> Float[Array, " knot"]:
        """Each knot's place in the time grid, between 0 and 1."""
        return (self.trend[:, 1] / np.sqrt(3) + 1) / 2

    @property
    def curve_places(self) -> Int[np.ndarray, " curve"]:
        """Each curve's place among those of its column, from the coarsest."""
        columns = np.array(self.curve_columns, int)
        return np.arange(len(columns)) - np.searchsorted(columns, columns)

    def _owned_by(self, name: Hashable) -> np.ndarray:
        if name not in self.owners:
            known = listing(dict.fromkeys(self.owners), 10)
            raise InputError(f"The model asks for the feature {name!r}, but X has {known}.")
        return np.array([owner == name for owner in self.owners])

    def _level_columns(self, name: Hashable) -> np.ndarray:
        columns = self._owned_by(name) & [label.startswith(f"{name}=") for label in self.labels]
        if not columns.any():
            raise InputError(f"The model needs {name!r} to be a factor. Make it categorical.")
        return np.flatnonzero(columns)

    def levels(self, name: Hashable) -> tuple[str, ...]:
        """A factor's levels, in the order of ``indicators``."""
        coded = [self.labels[j].removeprefix(f"{name}=") for j in self._level_columns(name)]
        return (*(level for owner, level in self.references if owner == name), *coded)

    def indicators(self, name: Hashable) -> Float[Array, "subject level"]:
        """A 0/1 column for each level of a factor. A row that is ``unseen`` has only zeros."""
        columns = self.values[:, self._level_columns(name)]
        if name in dict(self.references):
            columns = jnp.concatenate([1 - columns.sum(1, keepdims=True), columns], axis=1)
        return columns * (1 - self._is_unseen(name))[:, None]

    def _is_unseen(self, name: Hashable) -> Array:
        """Such a row has the levels' shares in training, where others have zeros and ones."""
        columns = self.values[:, self._level_columns(name)]
        return 1.0 * ((columns > 0) & (columns < 1)).any(1)

    def unseen(self, name: Hashable) -> Float[Array, " subject"]:
        """1 where a factor has a level that fitting never saw, and 0 elsewhere.

        Such levels are refused in prediction unless the model calls this. In ``features`` they
        are the average of the known ones.
        """
        current_notes().open_factors.add(name)
        return self._is_unseen(name)

    def without(self, name: Hashable) -> "Design":
        """The design with one feature's columns removed, and with no products."""
        kept = ~self._owned_by(name)
        source = np.array(self.curve_columns, int)
        return replace(
            self,
            features=self.features[:, kept],
            curves=self.curves[:, kept[source]],
            products=self.products[:, :0],
            values=self.values[:, kept],
            leading=self.leading[:0],
            labels=tuple(self.labels[j] for j in np.flatnonzero(kept)),
            owners=tuple(self.owners[j] for j in np.flatnonzero(kept)),
            curve_columns=tuple((np.cumsum(kept) - 1)[source[kept[source]]].tolist()),
        )

    def rows(self, which: Any) -> "Design":
        """The design of some of the subjects."""
        parts = "features", "curves", "products", "values"
        return replace(self, **{name: getattr(self, name)[which] for name in parts})

    def for_fit(self, view: View) -> "Design":
        """The design on one regression's time grid, with zeros for columns it may not see."""
        features = self.features * view.mask
        return replace(
            self,
            features=features,
            curves=self.curves * view.mask[np.array(self.curve_columns, int)],
            products=products_of(features[:, view.leading]),
            values=self.values * view.mask,
            trend=view.knots.trend,
            baseline=view.knots.baseline,
            leading=view.leading,
        )


@dataclass(frozen=True)
class Program:
    """A model and its baseline's prior, or ``None`` for the defaults: the key of compiled code."""

    model: Callable[[Design], Array] | None
    baseline_prior: Any
