"""Two-phase samples: inverse probability weights, and their augmentation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.core.sample import Sample, Survival
from bayesstack.data.features import Encoder, as_frame
from bayesstack.data.groups import FeatureNames
from bayesstack.data.outcome import is_censored, survival_columns
from bayesstack.data.status import read_status
from bayesstack.data.values import align, as_series, finite_numbers, index_of, refuse_rows
from bayesstack.errors import InputError
from bayesstack.importance.cohort import Outcome
from bayesstack.importance.inputs.arguments import outcome_columns
from bayesstack.importance.predictiveness.evaluation import Predictiveness
from bayesstack.learners.batches.problems import RealProblem, binary_problem
from bayesstack.learners.batches.solver import solve
from bayesstack.learners.ensembles.super_learner import SMOOTH, SuperLearnerSolver

_LEAST_PROBABILITY = 0.01


@dataclass(frozen=True)
class TwoPhase:
    """A design in which some features, or the outcome, are measured only in a subsample.

    Attributes:
        sampled: Whether each row is in the subsample. Other rows may have missing values anywhere.
        probability: Each row's chance of being sampled. By default it is estimated from what is
            always observed, and held above 0.01.
        always_observed: The features on which sampling may depend. By default, those with no
            missing value outside the subsample. The outcome joins them if it is complete.
    """

    sampled: Any
    probability: Any = None
    always_observed: Any = None


def is_complete(y: Any) -> bool:
    """Whether an outcome is known for every row."""
    columns = survival_columns(y) if is_censored(y) else [y]
    return not any(pd.isna(np.asarray(column)).any() for column in columns if column is not None)


@dataclass(frozen=True)
class FirstPhase:
    """What is known of everybody, and who was sampled with what chance."""

    sample: Sample
    sampled: np.ndarray
    probability: np.ndarray

    @classmethod
    def read(
        cls,
        design: TwoPhase,
        X: Any,
        outcome: Outcome | None,
        weight: np.ndarray,
        seed: int,
        cluster: np.ndarray | None,
    ) -> "FirstPhase":
        """Validate the design, and estimate the sampling probabilities if they are not given."""
        if not isinstance(design, TwoPhase):
            raise InputError(f"two_phase is {design!r}. Give a bs.TwoPhase.")
        frame, index = as_frame(X), index_of(X)
        sampled = read_status(align(design.sampled, len(frame), index, "sampled"), "sampled")[0]
        if sampled.all() or sampled.sum() < 10:
            raise InputError(
                f"{sampled.sum():,} of {len(frame):,} rows are sampled. A two-phase analysis needs "
                "at least 10 that are, and some that are not."
            )
        always = frame[~sampled].notna().all().to_numpy()
        if design.always_observed is not None:
            always = FeatureNames(list(frame.columns)).mask(
                design.always_observed, "always_observed"
            )
        known = frame.loc[:, always].set_axis(range(always.sum()), axis=1)
        if outcome is not None:
            columns = outcome_columns(outcome)
            if isinstance(outcome, Survival):
                columns = [*columns[:-1], *outcome.strata[:-1]]
            known = known.assign(**{f"y{k}": column for k, column in enumerate(columns)})
        sample = Sample.whole(Encoder.fit(known)[1], weight, None, seed, cluster)
        if design.probability is None:
            problem = binary_problem(sample, sampled.astype(float), weight[None])
            deviation = solve(SuperLearnerSolver(), problem).predict(sample.features)[0, 0]
            probability = special.expit(problem.knots.offset[0, 0] + deviation)
            least = min(_LEAST_PROBABILITY, sampled.mean() / 10)
            if (low := probability < least).mean() > 0.05:
                raise InputError(
                    f"{low.mean():.0%} of rows had almost no chance of being sampled, so their "
                    "weights cannot be estimated. Give probability or, if they had no chance at "
                    "all, leave them out."
                )
            return cls(sample, sampled, np.maximum(probability, least))
        given = align(design.probability, len(frame), index, "probability")
        probability = finite_numbers(given, "probability")
        outside = (probability <= 0) | (probability > 1)
        refuse_rows(
            outside,
            as_series(given, "probability"),
            "probability is outside (0, 1]",
            "Correct them.",
        )
        return cls(sample, sampled, probability)

    def augment(
        self, weighted: Predictiveness, used: np.ndarray, sampled_folds: np.ndarray
    ) -> Predictiveness:
        """Add to each cell the cross-fitted regression of its influence on what everybody has.

        Args:
            weighted: The cells, on the sampled subjects.
            used: Cell x fold: the folds that each is evaluated on.
            sampled_folds: Each sampled subject's fold.
        """
        sample, sampled, count = self.sample, self.sampled, used.shape[1]
        folds = np.empty(len(sample), int)
        folds[sampled] = sampled_folds
        others = np.random.default_rng(sample.seed).permutation(np.flatnonzero(~sampled))
        folds[others] = np.resize(
            np.random.default_rng(sample.seed).permutation(sampled_folds), len(others)
        )
        if sample.cluster is not None:  # a cluster takes the fold of a sampled row, if it has one
            order, of_cluster = np.argsort(sampled, stable=True), np.zeros(len(sample), int)
            of_cluster[sample.cluster[order]] = folds[order]
            folds = np.where(sampled, folds, of_cluster[sample.cluster])
        shape, values = weighted.values.shape, weighted.values.flatten()
        full, used = np.zeros((len(values), len(sample))), np.tile(used, (shape[0], 1))
        full[:, sampled] = weighted.influence.reshape(len(values), -1)
        own = full * self.probability / np.where(sample.weight > 0, sample.weight, 1)
        balance = sample.weight * (1 - sampled / self.probability)
        for half in np.unique(used, axis=0):
            cells, members = (used == half).all(1), half[folds]
            # With a single fold in this half, there is no other to learn from.
            apart = (folds != np.arange(count)[:, None]) | (half.sum() == 1)
            weights = (sample.weight * members * apart)[:, sampled]
            targets = np.broadcast_to(own[cells][:, sampled], (count, cells.sum(), sampled.sum()))
            problem = RealProblem.on_all(sample[np.flatnonzero(sampled)], targets, weights)
            expected = solve(SuperLearnerSolver(SMOOTH), problem).predict_by(sample.features, folds)
            correction = expected * balance * members
            values[cells] += correction.sum(1)
            full[cells] += correction
        return Predictiveness(values.reshape(shape), full.reshape(*shape, -1))
