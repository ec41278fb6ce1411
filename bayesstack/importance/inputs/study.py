"""The user's data, read once: the subjects that are analysed, their labels, and their folds.

``vim`` calls ``Study.read`` first. The pipeline gets the study's arrays, and ``results`` uses its
labels and its encoder to describe the answer.
"""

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

_USUAL_FOLDS = 5  # The default. More folds give each fit more rows, and take more fits.


@dataclass(frozen=True, kw_only=True)
class Study(Sample):
    """The sample that is analysed, with what is needed to label the answer.

    Attributes:
        outcome: The subjects' outcomes.
        encoder: How the features were encoded.
        labels: The index of all the user's rows, if they have one.
        first_phase: The whole cohort, if only a subsample of it is analysed.
        design: What the result's settings record of causes, the start, clusters and weights.
    """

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
        """Validate and encode the arguments of ``vim`` that describe the subjects.

        In a two-phase design, only the sampled rows are kept. ``earlier`` is the encoder of curves
        that are being reused: if X has the same columns, they are put in its order.
        """
        frame, index = as_frame(X), index_of(X)
        first_phase = None
        y = align(y, len(frame), index, "y")
        labels = index = index_of(y) if index is None else index
        weight = read_weights(sample_weight, len(frame), index)
        outcome = read_outcome(y) if two_phase is None or is_complete(y) else None
        weight, start_time = weights_from_start(outcome, weight, start)
        clusters = read_clusters(cluster, len(frame), index, outcome)
        if two_phase is not None:
            first_phase = FirstPhase.read(
                two_phase, X, outcome, effective_weights(weight), seed, clusters
            )
            kept = first_phase.sampled
            frame = frame[kept]
            y = (y if hasattr(y, "shape") else np.asarray(y))[kept]
            index = None
            outcome = read_outcome(y)
            weight = (weight / first_phase.probability)[kept]
            clusters = None if clusters is None else renumbered(clusters[kept])
        assert outcome is not None
        if earlier is not None and set(frame.columns) == set(earlier.names):
            frame = earlier.select(frame)
        encoder, features = Encoder.fit(frame)
        if isinstance(outcome, Survival):
            refuse_entry_in(features, outcome)
        refuse_leaks(features, outcome)
        clusters = copies(features.values, outcome) if cluster is None else clusters
        if cluster is None and clusters is not None and first_phase is not None:
            raise InputError(
                "Rows of the subsample are copies, but two_phase cannot tell which other rows go "
                "with them. Give cluster, or cluster=False if they are different subjects."
            )
        design = StudyDesign.apply(features.values, outcome, weight, clusters, start_time)
        notes = design.notes | ({} if clusters is None else {"copies": cluster is None})
        notes |= {"weighted": sample_weight is not None, "two_phase": two_phase is not None}
        sample = Sample.whole(features, design.weight, index, seed, clusters)
        return cls(
            **sample.contents(),
            outcome=design.outcome,
            encoder=encoder,
            labels=labels,
            first_phase=first_phase,
            design=notes,
        )

    @cached_property
    def digests(self) -> tuple[str, str]:
        """Two checksums: one of the features, and one of the outcome and the weights."""
        columns = outcome_columns(self.outcome)
        return digest(self.features.labels, self.values), digest(*columns, self.weight)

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
        """Turn the user's fold labels into the analysed subjects' fold numbers, as 1 x subject."""
        kept = np.ones(len(self), bool) if self.first_phase is None else self.first_phase.sampled
        numbers = fold_numbers(labels, len(kept), self.labels)[kept]
        return np.unique(numbers, return_inverse=True)[1][None]

    def folds(self, folds: Any, repeats: Any, split: bool, fixed: list[np.ndarray]) -> np.ndarray:
        """Return the fold numbers, as repeat x subject.

        ``fixed`` holds the folds of any reused fits, which must agree with each other and with any
        labels in ``folds``. If there are neither, the folds are drawn at random.
        """
        repeats = whole_number(repeats, "repeats")
        strata = strata_of(self.outcome, self.weight)
        if np.ndim(folds):
            fixed, folds = [*fixed, self.labelled_folds(folds)], None
        if fixed:
            assigned = _agreed(fixed, folds, repeats)
        else:
            count = whole_number(_USUAL_FOLDS if folds is None else folds, "folds", 2 - split)
            rngs = (Stream.FOLDS.generator(self.seed, repeat) for repeat in range(repeats))
            assigned = np.array(
                [read_folds(count * (1 + split), strata, None, rng, self.cluster) for rng in rngs]
            )
        check_folds(self.outcome, self.weight, assigned[0], self.cluster)
        return assigned


def _agreed(fixed: list[np.ndarray], folds: Any, repeats: int) -> np.ndarray:
    """Return the fixed folds, once they agree with each other and with the user's counts."""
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
