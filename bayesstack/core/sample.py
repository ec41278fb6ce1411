"""The subjects that models are fitted to: encoded features, weights and a censored outcome."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np

from bayesstack.compute.arrays import Array, take
from bayesstack.core.clusters import Clusters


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
    def unnamed(cls, values: Array, owner: np.ndarray | None = None) -> Self:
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
        cluster: A number for each subject, if some are not independent.
    """

    features: Features
    weight: np.ndarray
    subjects: np.ndarray
    cohort: int
    width: int
    index: Any
    seed: int
    cluster: np.ndarray | None = None
    _computed: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def whole(
        cls,
        features: Features,
        weight: np.ndarray,
        index: Any,
        seed: int,
        cluster: np.ndarray | None = None,
    ) -> Self:
        """All of the user's rows."""
        rows, width = features.values.shape
        return cls(features, weight, np.arange(rows), rows, width, index, seed, cluster)

    @property
    def values(self) -> Array:
        """Subject x encoded column."""
        return self.features.values

    def clusters(self, means: int = 1) -> Clusters | None:
        """See ``Clusters.from_labels``."""
        return (
            None if self.cluster is None else Clusters.from_labels(self.cluster, self.weight, means)
        )

    def once[T](self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """``compute(self, *arguments)``, kept for all the regressions that share these subjects."""
        if (compute, arguments) not in self._computed:
            self._computed[compute, arguments] = compute(self, *arguments)
        return self._computed[compute, arguments]

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: np.ndarray) -> Self:
        features, weight, subjects = self.features[rows], self.weight[rows], self.subjects[rows]
        cluster = None if self.cluster is None else self.cluster[rows]
        return replace(self, features=features, weight=weight, subjects=subjects, cluster=cluster)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Survival:
    """A validated censored outcome.

    Attributes:
        time: The end of follow-up.
        event: Whether it ended in an event of any cause.
        entry: Its start, if that may be after time 0.
        cause: If causes compete: 0 for none, 1 for the event of interest, and 2, 3, ... for others.
        causes: The user's codes for 1, 2, ...
    """

    time: Array
    event: Array
    entry: Array | None = None
    cause: Array | None = None
    causes: tuple[int | str, ...] = field(default=(1,), metadata={"static": True})

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> Self:
        return take(self, rows)

    @property
    def wanted(self) -> Array:
        """Whether follow-up ended in the event of interest."""
        return self.event if self.cause is None else self.cause == 1

    @property
    def strata(self) -> list[Array]:
        """A mask for each cause and then for censoring, which is their order in a tie."""
        competing_causes = [self.cause == k for k in range(2, len(self.causes) + 1)]
        return [self.wanted, *competing_causes, ~self.event]

    def columns(self) -> list[Array]:
        """The time, any entry, and the event or its cause."""
        entry = [] if self.entry is None else [self.entry]
        return [self.time, *entry, self.event if self.cause is None else self.cause]

    def any_cause(self) -> "Survival":
        """With every cause as the event."""
        return Survival(self.time, self.event, self.entry)

    def cause_specific(self, number: int = 0) -> "Survival":
        """With one cause as the event, and the others censored: right for its hazard alone."""
        return Survival(self.time, self.strata[number], self.entry)

    def with_one_competing_cause(self) -> "Survival":
        """With all competing causes as one, and with the codes 1 and 2."""
        if self.cause is None:
            return self
        return replace(self, cause=self.cause.clip(max=2), causes=(1, 2))

    def to_array(self) -> np.ndarray:
        """A structured array as ``surv`` makes, with the fields in scikit-survival's order."""
        fields = {"event": self.wanted, "time": self.time, "entry": self.entry}
        if self.cause is not None:
            fields["ended_by"] = np.array([None, *self.causes], object)[self.cause]
        present = {name: values for name, values in fields.items() if values is not None}
        return np.asarray(np.rec.fromarrays(list(present.values()), names=list(present)))

    def reflected(self) -> "Survival":
        """A right-truncated outcome with time reversed, which makes it left-truncated."""
        assert self.entry is not None
        # A subject whose entry equals its time is seen, so it enters just before.
        return Survival(-self.time, self.event, np.nextafter(-self.entry, -np.inf))
