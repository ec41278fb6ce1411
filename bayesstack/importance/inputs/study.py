"""The user's data, read once: the subjects that are analysed, their labels, and their folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.clusters import renumbered
from bayesstack.core.sample import Sample, Survival
from bayesstack.core.streams import Stream
from bayesstack.data.clusters import copies, read_clusters
from bayesstack.data.features import Encoder, as_frame
from bayesstack.data.folds import fold_numbers, read_folds
from bayesstack.data.leaks import refuse_leaks
from bayesstack.data.values import align, index_of, read_weights, whole_number
from bayesstack.errors import InputError
from bayesstack.importance.cohort import Outcome, effective_weights
from bayesstack.importance.inputs.arguments import (
    check_folds,
    digest,
    outcome_columns,
    read_outcome,
    strata_of,
)
from bayesstack.importance.inputs.design import StudyDesign, weights_from_start
from bayesstack.importance.inputs.origin import refuse_entry_in
from bayesstack.importance.inputs.two_phase import FirstPhase, TwoPhase, is_complete

_USUAL_FOLDS = 5


@dataclass(frozen=True)
class Study:
    """Validated data.

    Attributes:
        sample: The features and weights of the subjects that are analysed.
        outcome: Theirs.
        encoder: How the features were encoded.
        labels: Those of all the user's rows, if they have any.
        first_phase: If only a subsample of those is analysed.
        design: What a result records of causes, the start and clusters.
    """

    sample: Sample
    outcome: Outcome
    encoder: Encoder
    labels: pd.Index | None
    first_phase: FirstPhase | None
    design: dict[str, Any]

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any,
        two_phase: TwoPhase | None,
        cluster: Any,
        start: Any,
        seed: int,
        earlier: Encoder | None,
    ) -> "Study":
        """If X has the columns of an earlier encoder, they are taken in its order."""
        frame, index, first_phase = as_frame(X), index_of(X), None
        y = align(y, len(frame), index, "y")
        labels = index = index_of(y) if index is None else index
        weight = read_weights(sample_weight, len(frame), index)
        outcome = read_outcome(y) if two_phase is None or is_complete(y) else None
        weight, origin = weights_from_start(outcome, weight, start)
        numbers = read_clusters(cluster, len(frame), index, outcome)
        if two_phase is not None:
            first_phase = FirstPhase.read(
                two_phase, X, outcome, effective_weights(weight), seed, numbers
            )
            kept = first_phase.sampled
            frame, y, index = frame[kept], (y if hasattr(y, "shape") else np.asarray(y))[kept], None
            outcome, weight = read_outcome(y), (weight / first_phase.probability)[kept]
            numbers = None if numbers is None else renumbered(numbers[kept])
        assert outcome is not None
        if earlier is not None and set(frame.columns) == set(earlier.names):
            frame = earlier.select(frame)
        encoder, features = Encoder.fit(frame)
        if isinstance(outcome, Survival):
            refuse_entry_in(features, outcome)
        refuse_leaks(features, outcome)
        numbers = copies(features.values, outcome) if cluster is None else numbers
        if cluster is None and numbers is not None and first_phase is not None:
            raise InputError(
                "Rows of the subsample are copies, but two_phase cannot tell which other rows go "
                "with them. Give cluster, or cluster=False if they are different subjects."
            )
        design = StudyDesign.apply(features.values, outcome, weight, numbers, origin)
        notes = design.notes | ({} if numbers is None else {"copies": cluster is None})
        notes |= {"weighted": sample_weight is not None, "two_phase": two_phase is not None}
        sample = Sample.whole(features, design.weight, index, seed, numbers)
        return cls(sample, design.outcome, encoder, labels, first_phase, notes)

    @cached_property
    def digests(self) -> tuple[str, str]:
        """Checksums of the features, and of the outcome and the weights."""
        sample, columns = self.sample, outcome_columns(self.outcome)
        return digest(sample.features.labels, sample.values), digest(*columns, sample.weight)

    def check_same_data(self, earlier: Any) -> None:
        """Refuse reused fits that were made on other data."""
        if (earlier.features_digest, earlier.outcome_digest) != self.digests:
            same_features = earlier.features_digest == self.digests[0]
            raise InputError(
                f"{earlier!r} was fitted to other data: the "
                f"{'outcomes or weights' if same_features else 'features'} differ. Give the same "
                "rows, columns, cluster and start, or leave it out to refit."
            )

    def labelled_folds(self, labels: Any) -> np.ndarray:
        """The user's labels as 1 x subject."""
        kept = (
            np.ones(len(self.sample), bool)
            if self.first_phase is None
            else self.first_phase.sampled
        )
        return np.unique(fold_numbers(labels, len(kept), self.labels)[kept], return_inverse=True)[
            1
        ][None]

    def folds(self, folds: Any, repeats: Any, split: bool, fixed: list[np.ndarray]) -> np.ndarray:
        """Fold numbers as repeat x subject: those that reused fits fix, the user's, or random."""
        repeats = whole_number(repeats, "repeats")
        strata = strata_of(self.outcome, self.sample.weight)
        if np.ndim(folds):
            fixed, folds = [*fixed, self.labelled_folds(folds)], None
        if fixed:
            assigned = _agreed(fixed, folds, repeats)
        else:
            count = whole_number(_USUAL_FOLDS if folds is None else folds, "folds", 2 - split)
            rngs = (Stream.FOLDS.generator(self.sample.seed, k) for k in range(repeats))
            assigned = np.array(
                [
                    read_folds(count * (1 + split), strata, None, r, self.sample.cluster)
                    for r in rngs
                ]
            )
        check_folds(self.outcome, self.sample.weight, assigned[0], self.sample.cluster)
        return assigned


def _agreed(fixed: list[np.ndarray], folds: Any, repeats: int) -> np.ndarray:
    if not all(np.array_equal(other, fixed[0]) for other in fixed):
        raise InputError("The reused fits and folds disagree on the folds. Leave folds out.")
    if repeats not in (1, len(fixed[0])):
        raise InputError(
            f"repeats is {repeats}, but the folds are fixed, by labels or by reused fits, at "
            f"{len(fixed[0])} assignment(s). Leave repeats out, or refit."
        )
    if (count := int(fixed[0].max()) + 1) == 1:
        raise InputError("folds has one label only. Give at least two, or a count.")
    if folds is not None and count not in (folds, 2 * folds):
        raise InputError(f"folds is {folds!r}, but the reused fits have {count}. Leave folds out.")
    return fixed[0]
