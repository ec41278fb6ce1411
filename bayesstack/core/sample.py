"""The subjects that models are fitted to: encoded features, weights and a censored outcome."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np

from bayesstack.core.arrays import Array, take


@dataclass(frozen=True)
class Features:
    """Encoded features. Column j of ``values`` comes from the feature ``names[owner[j]]``.

    ``redundant`` marks a factor's first level where its other columns determine it.
    """

    values: Array
    owner: np.ndarray
    names: tuple[Hashable, ...]
    labels: tuple[str, ...]
    redundant: np.ndarray

    @classmethod
    def of(cls, values: Array, owner: np.ndarray | None = None) -> Self:
        """Columns that have no names. By default each is a feature of its own."""
        width = values.shape[1]
        owner = np.arange(width) if owner is None else owner
        names, labels = tuple(range(owner.max(initial=-1) + 1)), tuple(map(str, range(width)))
        return cls(values, owner, names, labels, np.zeros(width, bool))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, values=take(self.values, rows))


@dataclass(frozen=True)
class Sample:
    """The subjects that a batch of fits shares. Only the features' values may be traced.

    Attributes:
        features: Their encoded features.
        weight: Their sample weights, whatever the fit. Shapes are planned from their sum.
        subjects: Their positions in the user's data.
        cohort: The number of rows in the user's data.
        width: The number of its encoded columns. The features may have gained others since.
        index: Its rows' labels, if they have any.
        seed: For anything random.
    """

    features: Features
    weight: np.ndarray
    subjects: np.ndarray
    cohort: int
    width: int
    index: Any
    seed: int
    _computed: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, features: Features, weight: np.ndarray, index: Any, seed: int) -> Self:
        """All of the user's rows."""
        rows, width = features.values.shape
        return cls(features, weight, np.arange(rows), rows, width, index, seed)

    @property
    def values(self) -> Array:
        """Subject x encoded column."""
        return self.features.values

    def once[T](self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """``compute(self, *arguments)``, kept for all the regressions that share these subjects."""
        if (compute, arguments) not in self._computed:
            self._computed[compute, arguments] = compute(self, *arguments)
        return self._computed[compute, arguments]

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: np.ndarray) -> Self:
        features, weight, subjects = self.features[rows], self.weight[rows], self.subjects[rows]
        return replace(self, features=features, weight=weight, subjects=subjects)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Survival:
    """A validated censored outcome."""

    time: Array
    event: Array
    entry: Array | None = None

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> Self:
        return take(self, rows)

    def to_array(self) -> np.ndarray:
        """A structured array, with the fields in scikit-survival's order."""
        fields = {"event": self.event, "time": self.time, "entry": self.entry}
        present = {name: values for name, values in fields.items() if values is not None}
        return np.asarray(np.rec.fromarrays(list(present.values()), names=list(present)))

    def reflected(self) -> "Survival":
        """A right-truncated outcome with time reversed, which makes it left-truncated."""
        assert self.entry is not None
        # A subject whose entry equals its time is seen, so it enters just before.
        return Survival(-self.time, self.event, np.nextafter(-self.entry, -np.inf))
