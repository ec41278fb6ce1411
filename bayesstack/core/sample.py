"""The subjects that models are fitted to: encoded features, weights and a censored outcome.

The readers in ``data`` validate what the user passed and make these containers. The learners, the
curve estimators and every stage of importance then work on them.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import jax
import numpy as np

from bayesstack.compute.arrays import Array, pad, take
from bayesstack.compute.sizes import padded_rows
from bayesstack.core.clusters import Clusters


@dataclass(frozen=True)
class Features:
    """A matrix of encoded features, in which a factor may take several columns.

    Attributes:
        values: The matrix, as subject x encoded column.
        owner: The feature that each column comes from, as a position in ``names``.
        names: The names of the user's features.
        labels: A label for each encoded column.
        redundant: A mask that marks a factor's first level where its other columns determine it.
        evaluated: The columns of each basis that has been evaluated at these subjects.
    """

    values: Array
    owner: np.ndarray
    names: tuple[Hashable, ...]
    labels: tuple[str, ...]
    redundant: np.ndarray
    evaluated: list[tuple[Any, Array]] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def unnamed(cls, values: Array, owner: np.ndarray | None = None) -> Self:
        """Wrap columns that have no names. By default each column is a feature of its own."""
        width = values.shape[1]
        owner = np.arange(width) if owner is None else owner
        names = tuple(range(owner.max(initial=-1) + 1))
        labels = tuple(map(str, range(width)))
        return cls(values, owner, names, labels, np.zeros(width, bool))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, values=take(self.values, rows))


@dataclass(frozen=True)
class Sample:
    """The subjects that a batch of fits shares. Only the features' values may be traced by JAX.

    This is the one type for subjects that are fitted to. An importance analysis extends it: its
    ``Study`` adds the user's labels, and each repeat's ``Cohort`` adds the folds.

    Attributes:
        features: The subjects' encoded features.
        weight: The subjects' sample weights, which are the same for every fit. The shapes of the
            fits' arrays are planned from their sum.
        subjects: The subjects' positions in the user's data.
        height: The number of rows in the user's data.
        width: The number of encoded columns in the user's data. ``features`` may have gained others
            since.
        index: The row labels of the user's data, if it has any.
        seed: The seed for anything that is random.
        cluster: The number of each subject's cluster, if some subjects are not independent.
    """

    features: Features
    weight: np.ndarray
    subjects: np.ndarray
    height: int
    width: int
    index: Any
    seed: int
    cluster: np.ndarray | None = None
    _computed: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def whole(
        features: Features,
        weight: np.ndarray,
        index: Any,
        seed: int,
        cluster: np.ndarray | None = None,
    ) -> "Sample":
        """Make the sample that holds all of the user's rows."""
        rows, width = features.values.shape
        return Sample(features, weight, np.arange(rows), rows, width, index, seed, cluster)

    def contents(self) -> dict[str, Any]:
        """Return the attributes of a plain sample, as keywords for a class that extends it."""
        return {f.name: getattr(self, f.name) for f in fields(Sample) if f.init}

    @property
    def values(self) -> Array:
        """The encoded features, as subject x encoded column."""
        return self.features.values

    def padded(self, values: Array) -> Array:
        """Pad the last axis, the subjects, with zeros so that similar cohorts share programs."""
        return pad(values, padded_rows(len(self), self.values), axis=-1)

    def clusters(self, means: int = 1) -> Clusters | None:
        """Return the clusters, or ``None`` if subjects are independent.

        ``means`` is the number of means on which the influence values were centred.
        """
        return (
            None if self.cluster is None else Clusters.from_labels(self.cluster, self.weight, means)
        )

    def once[T](self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """Return ``compute(self, *arguments)``, cached for all fits that share these subjects."""
        if (compute, arguments) not in self._computed:
            self._computed[compute, arguments] = compute(self, *arguments)
        return self._computed[compute, arguments]

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: np.ndarray | slice) -> "Sample":
        """Return some of the subjects, as a plain sample."""
        features, weight, subjects = self.features[rows], self.weight[rows], self.subjects[rows]
        cluster = None if self.cluster is None else self.cluster[rows]
        return Sample(
            features, weight, subjects, self.height, self.width, self.index, self.seed, cluster
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Survival:
    """A validated censored outcome.

    Attributes:
        time: The end of each subject's follow-up.
        event: Whether follow-up ended in an event of any cause.
        entry: The start of follow-up, if that may be after time 0.
        cause: If causes compete, how follow-up ended: 0 for censoring, 1 for the event of interest,
            and 2, 3, ... for competing causes.
        causes: The user's codes for the causes 1, 2, ...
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
        """Return the time, the entry if there is one, and the event indicator or the cause."""
        entry = [] if self.entry is None else [self.entry]
        return [self.time, *entry, self.event if self.cause is None else self.cause]

    def any_cause(self) -> "Survival":
        """Return the outcome in which every cause counts as the event."""
        return Survival(self.time, self.event, self.entry)

    def cause_specific(self, number: int = 0) -> "Survival":
        """Return the outcome in which one cause is the event, and the others count as censoring.

        That is right for the cause's hazard, but not for its incidence. ``number`` counts from 0,
        which is the event of interest.
        """
        return Survival(self.time, self.strata[number], self.entry)

    def with_one_competing_cause(self) -> "Survival":
        """Merge all competing causes into one, and recode the causes as 1 and 2."""
        if self.cause is None:
            return self
        return replace(self, cause=self.cause.clip(max=2), causes=(1, 2))

    def to_array(self) -> np.ndarray:
        """Return a structured array as ``surv`` makes, with fields in scikit-survival's order."""
        fields = {"event": self.wanted, "time": self.time, "entry": self.entry}
        if self.cause is not None:
            fields["ended_by"] = np.array([None, *self.causes], object)[self.cause]
        present = {name: values for name, values in fields.items() if values is not None}
        return np.asarray(np.rec.fromarrays(list(present.values()), names=list(present)))

    def reflected(self) -> "Survival":
        """Reverse the time of a right-truncated outcome, which makes it left-truncated."""
        assert self.entry is not None
        # A subject whose entry equals its time is seen, so it enters just before.
        return Survival(-self.time, self.event, np.nextafter(-self.entry, -np.inf))
