"""``Design``, the features and time basis that a NumPyro model is given.

``learners.posterior_fit.design_of`` builds one design for a whole batch of regressions. In sampling
and in prediction, ``Design.for_fit`` then adapts it to each regression's ``View``.
"""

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
"""With more columns, each has fewer curves, and the default model learns the slopes' scale."""


class View(NamedTuple):
    """What sets one regression apart from the others that share a design.

    Attributes:
        knots: Its time grid.
        mask: Which columns it may use.
        leading: The columns most associated with its outcome, from which products are made.
    """

    knots: Knots
    mask: Bool[Array, " column"]
    leading: Int[Array, " leading"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """The inputs of one regression, as a NumPyro model receives them.

    A model is a function of a ``Design`` that samples its parameters with ``numpyro.sample`` and
    returns the features' effect on the log odds. It returns one value a subject, or subject x knot
    if the effect changes with time, where a knot is a point of the time grid. The effect of time
    itself and the likelihood are added for it. It must not have a parameter for each subject, since
    it is also run on new ones.

    The learner builds the design. A factor has a column for each level but its first, which is the
    reference.

    Attributes:
        features: Each encoded column, standardised. A skewed one is replaced by its normal score.
        curves: A few curved functions of each numeric column.
        products: Products of two and of three leading columns.
        values: The encoded columns on their own scale.
        trend: A constant, a linear and a quadratic shape in the rank of time.
        baseline: The basis functions for the effect of time itself.
        leading: The positions of the columns most associated with the outcome, strongest first.
            There are at most 14.
        labels: The name of each encoded column, such as ``grade=2``.
        owners: The feature behind each encoded column, such as ``grade``.
        curve_columns: The position of the encoded column behind each curve.
        references: Pairs of a factor and its reference level, which has no column.

    Example:
        >>> import bayesstack as bs, numpyro
        >>> def linear(design):
        ...     prior = numpyro.distributions.Normal().expand([len(design.labels)])
        ...     return design.features @ numpyro.sample("slope", prior)
        >>> X, y = bs.datasets.load_gbsg()
        >>> model = bs.LocalStacking(bs.learners.Bayesian(linear)).fit(X, y)
        >>> model.sample_survival(X[:2], times=[1000]).shape  # chain, draw, subject, time
        (4, 250, 2, 1)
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
        """Each curve's position among the curves of its column, from 0 for the coarsest."""
        columns = np.array(self.curve_columns, int)
        return np.arange(len(columns)) - np.searchsorted(columns, columns)

    def _owned_by(self, name: Hashable) -> np.ndarray:
        """Return a mask of the columns that encode a feature."""
        if name not in self.owners:
            known = listing(dict.fromkeys(self.owners), 10)
            raise InputError(f"The model asks for the feature {name!r}, but X has {known}.")
        return np.array([owner == name for owner in self.owners])

    def _level_columns(self, name: Hashable) -> np.ndarray:
        """Return the positions of the columns for a factor's levels."""
        columns = self._owned_by(name) & [label.startswith(f"{name}=") for label in self.labels]
        if not columns.any():
            raise InputError(f"The model needs {name!r} to be a factor. Make it categorical.")
        return np.flatnonzero(columns)

    def levels(self, name: Hashable) -> tuple[str, ...]:
        """List a factor's levels.

        Args:
            name: The factor's name in ``X``.

        Returns:
            The levels' labels, in the order of the columns of ``indicators``.
        """
        with_columns = [self.labels[j].removeprefix(f"{name}=") for j in self._level_columns(name)]
        return (*(level for owner, level in self.references if owner == name), *with_columns)

    def indicators(self, name: Hashable) -> Float[Array, "subject level"]:
        """Give a 0/1 column for each level of a factor, the reference included.

        Args:
            name: The factor's name in ``X``.

        Returns:
            The indicators, as subject x level. A row that is ``unseen`` has only zeros.
        """
        columns = self.values[:, self._level_columns(name)]
        if name in dict(self.references):
            columns = jnp.concatenate([1 - columns.sum(1, keepdims=True), columns], axis=1)
        return columns * (1 - self._is_unseen(name))[:, None]

    def _is_unseen(self, name: Hashable) -> Array:
        """Find the rows with a new level. They hold the levels' training shares, not 0s and 1s."""
        columns = self.values[:, self._level_columns(name)]
        return 1.0 * ((columns > 0) & (columns < 1)).any(1)

    def unseen(self, name: Hashable) -> Float[Array, " subject"]:
        """Mark the subjects whose level of a factor was not in the training data.

        Prediction refuses such levels unless the model calls this method. In ``features``, they are
        encoded as the average of the known levels.

        Args:
            name: The factor's name in ``X``.

        Returns:
            1 for each subject with a new level, and 0 for the others.
        """
        current_notes().open_factors.add(name)
        return self._is_unseen(name)

    def without(self, name: Hashable) -> "Design":
        """Remove one feature, so that a model can treat it separately.

        Args:
            name: The feature's name in ``X``.

        Returns:
            A design without that feature's columns and curves, and with no products at all.
        """
        kept = ~self._owned_by(name)
        curve_columns = np.array(self.curve_columns, int)
        return replace(
            self,
            features=self.features[:, kept],
            curves=self.curves[:, kept[curve_columns]],
            products=self.products[:, :0],
            values=self.values[:, kept],
            leading=self.leading[:0],
            labels=tuple(self.labels[j] for j in np.flatnonzero(kept)),
            owners=tuple(self.owners[j] for j in np.flatnonzero(kept)),
            curve_columns=tuple((np.cumsum(kept) - 1)[curve_columns[kept[curve_columns]]].tolist()),
        )

    def rows(self, which: slice | Array) -> "Design":
        """Select some of the subjects.

        Args:
            which: A slice, row numbers or a mask.

        Returns:
            The design of those subjects.
        """
        subject_fields = "features", "curves", "products", "values"
        return replace(self, **{name: getattr(self, name)[which] for name in subject_fields})

    def for_fit(self, view: View) -> "Design":
        """Adapt the design to one regression. A model receives a design that is adapted already.

        Args:
            view: The regression's time grid, the columns that it may use, and its leading columns.

        Returns:
            The design on that grid, with the leading columns' products, and with zeros in the
            columns that the regression may not use.
        """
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
    """A model and the prior of time's effect. Compiled code is cached under this pair.

    Attributes:
        model: The NumPyro model, or ``None`` for ``SmoothModel()``.
        baseline_prior: The prior of each coefficient of time, or ``None`` for the default.
    """

    model: Callable[[Design], Array] | None
    baseline_prior: Any
