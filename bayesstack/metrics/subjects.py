"""The subjects who are scored: their outcome for one cause, their weights and their clusters.

The scores, and the plots of curves by group, begin by turning the user's arguments into
``Subjects``. The code after that point takes them as checked.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesstack.core.clusters import Clusters
from bayesstack.core.sample import Survival
from bayesstack.data.clusters import read_clusters
from bayesstack.data.episodes import are_episodes
from bayesstack.data.outcome import check_landmarks, has_roles, read_survival, require_events
from bayesstack.data.status import code_of, status_label
from bayesstack.data.sufficiency import (
    effective_size,
    refuse_extreme_weights,
    refuse_thin_landmarks,
)
from bayesstack.data.values import index_of, number_in, read_weights
from bayesstack.errors import InputError, choose


def for_cause(outcome: Survival, cause: Any) -> Survival:
    """Return the same outcome, with one of the user's causes as the event of interest."""
    if cause is None:
        return outcome
    places = {code: k for k, code in enumerate(outcome.causes)}
    first = choose("cause", code_of(status_label(cause)), places)
    if outcome.cause is None:
        return outcome
    order = [first, *(k for k in places.values() if k != first)]
    new_number = np.append(0, 1 + np.argsort(order))
    causes = tuple(outcome.causes[k] for k in order)
    return replace(outcome, cause=new_number[outcome.cause], causes=causes)


@dataclass(frozen=True)
class Subjects:
    """Everything that a score needs beside the predictions.

    Attributes:
        outcome: The outcome, with the scored cause as its event of interest.
        weight: Each row's sampling weight.
        cluster: Each row's cluster as a number, or ``None`` if the rows are independent.
        cause: The user's code for the scored cause, if the outcome names its causes.
    """

    outcome: Survival
    weight: np.ndarray
    cluster: np.ndarray | None = None
    cause: int | str | None = None

    @classmethod
    def read(
        cls,
        y: Any,
        sample_weight: Any = None,
        cause: Any = None,
        cluster: Any = None,
        no_entry: str | None = None,
        needs_events: bool = True,
    ) -> "Subjects":
        """Check the user's arguments. ``no_entry`` names a score that cannot use entry times."""
        outcome = for_cause(read_survival(y, no_entry=no_entry), cause)
        weight = read_weights(sample_weight, len(outcome), index_of(y), "y")
        if needs_events:
            require_events(outcome, weight)
        numbers = read_clusters(cluster, len(outcome), index_of(y), outcome, "y")
        return cls(outcome, weight, numbers, outcome.causes[0] if has_roles(y) else None)

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: np.ndarray) -> "Subjects":
        cluster = None if self.cluster is None else self.cluster[rows]
        return Subjects(self.outcome[rows], self.weight[rows], cluster, self.cause)

    def after(self, start: float | None) -> "Subjects":
        """Give zero weight to the subjects whose follow-up had ended by ``start``."""
        if start is None:
            return self
        last = float(self.outcome.time[self.weight > 0].max())
        start = number_in(start, "start", 0, last, "[)")
        return replace(self, weight=self.weight * (self.outcome.time > start))

    def clusters(self, means: int = 1) -> Clusters | None:
        """Return the clusters for a variance, or ``None`` if the rows are independent.

        ``means`` is the number of means on which the influence values were centred, such as one in
        each fold. Each costs a degree of freedom.
        """
        return (
            None if self.cluster is None else Clusters.from_labels(self.cluster, self.weight, means)
        )

    def sampled(self) -> Clusters | None:
        """Return the clusters for a robust variance, or ``None`` if one from counts will do.

        A variance from counts is not valid with sampling weights. So if there are weights and no
        clusters, each row is a cluster of its own.
        """
        if self.cluster is None and not np.isin(self.weight, (0, 1)).all():
            rows = np.arange(len(self))
            return Clusters(rows, rows, rows, np.asarray(1.0))
        return self.clusters()

    def size_of(self, factor: np.ndarray) -> float:
        """Return the effective number of some subjects, given as a mask or as factors of weight.

        Those who share a cluster count for less. The standard errors already allow for the number
        of clusters, so only the extent to which these subjects gather in some of them counts here.
        """
        weight = self.weight * factor
        size = effective_size(weight)
        if self.cluster is None or not size:
            return size
        subset_clusters, all_clusters = (
            effective_size(np.bincount(self.cluster, w)) for w in (weight, self.weight)
        )
        return 1 / max(1 / size, 1 / subset_clusters - 1 / all_clusters)

    def require_enough(self, times: np.ndarray | None = None) -> None:
        """Refuse weights, or landmarks, that leave too few subjects for a standard error."""
        refuse_extreme_weights(self.weight)
        if times is not None:
            check_landmarks(times, self.outcome, self.weight)
            refuse_thin_landmarks(times, self.outcome, self.weight)

    def refuse_episodes(self, name: str) -> None:
        """Refuse (start, stop] rows where a row must be a whole subject."""
        if are_episodes(self.outcome, self.cluster):
            raise InputError(
                f"Each cluster's rows are (start, stop] intervals of one subject, but {name} "
                "needs a row for each subject. Score predictions from one time: see bs.landmark."
            )
