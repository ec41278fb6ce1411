"""A study's design: its outcome, causes, start and clusters, and the weights that they imply.

``vim``, ``vim_from_predictions`` and ``core.importance`` all apply a design through this module,
before anything is fitted or scored.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesstack.core.sample import Survival
from bayesstack.data.clusters import information_share
from bayesstack.data.episodes import are_episodes
from bayesstack.errors import InputError
from bayesstack.importance.cohort import Outcome, effective_weights
from bayesstack.importance.inputs.origin import from_start, read_start


def weights_from_start(
    outcome: Outcome | None, weight: np.ndarray, start: Any
) -> tuple[np.ndarray, float | None]:
    """Give zero weight to subjects who had left by the start. Return the weights and any start."""
    if isinstance(outcome, Survival) and (start := read_start(start, outcome, weight)) is not None:
        return weight * (outcome.time > start), start
    if start is not None:
        raise InputError("start needs a censored outcome that is known for every row.")
    return weight, None


@dataclass(frozen=True)
class StudyDesign:
    """What the estimator is given about the subjects, apart from their features.

    Attributes:
        outcome: The outcome from the start on, with all competing causes merged into one.
        weight: The subjects' weights, scaled to sum to their effective number.
        cluster: Each subject's cluster, if there are clusters.
        notes: What the result's settings record of the causes, the start and the clusters.
    """

    outcome: Outcome
    weight: np.ndarray
    cluster: np.ndarray | None
    notes: dict[str, Any]

    @classmethod
    def apply(
        cls,
        values: np.ndarray,
        outcome: Outcome,
        weight: np.ndarray,
        cluster: np.ndarray | None,
        start: float | None,
    ) -> "StudyDesign":
        """Combine the validated parts of a design.

        With clusters, the weights are divided by a design effect, which is measured on the encoded
        features in ``values``.
        """
        if are_episodes(outcome, cluster):
            raise InputError(
                "Each cluster's rows are (start, stop] intervals of one subject, whose features "
                "change. Importance needs features that are known at one time: see bs.landmark."
            )
        weight = effective_weights(weight)
        notes = dict[str, Any]()
        if isinstance(outcome, Survival):
            if outcome.cause is not None:
                notes |= {"cause": outcome.causes[0], "competing": list(outcome.causes[1:])}
            outcome = from_start(outcome.with_one_competing_cause(), start)
            if start is not None or outcome.entry is not None:
                notes |= {"start": start or 0.0, "late_entry": outcome.entry is not None}
        if cluster is not None:
            weight = weight * information_share(values, outcome, weight, cluster)
            notes["clusters"] = len(np.unique(cluster[weight > 0]))
        return cls(outcome, weight, cluster, notes)
