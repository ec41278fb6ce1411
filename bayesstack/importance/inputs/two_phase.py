"""Two-phase samples: inverse probability weights, and their augmentation.

``Study.read`` turns the user's ``TwoPhase`` into a ``FirstPhase``, and keeps only the sampled rows,
weighted by their inverse probabilities. At the scoring stage, ``FirstPhase.augment`` brings in what
is known of the other rows.
"""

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
from bayesstack.hints import Column, Names
from bayesstack.importance.cohort import Outcome
from bayesstack.importance.inputs.arguments import outcome_columns
from bayesstack.importance.models import AUGMENTATION_LEARNER, SAMPLING_LEARNER
from bayesstack.importance.predictiveness.evaluation import Predictiveness
from bayesstack.learners.batches.problems import RealProblem, binary_problem
from bayesstack.learners.batches.solver import solve

# An estimated sampling probability is held above _LEAST_PROBABILITY or, if that is less, above the
# share sampled over _SHARE_DIVISOR. This caps the inverse weights.
_LEAST_PROBABILITY = 0.01
_SHARE_DIVISOR = 10
# The design is refused if more than this share of rows fall below that floor.
_MOST_FLOORED = 0.05
# A smaller subsample than this is refused.
_LEAST_SAMPLED = 10


@dataclass(frozen=True)
class TwoPhase:
    """A design in which some features, or the outcome, are measured only in a subsample.

    Give it to ``vim`` as ``two_phase``. Sampled rows are weighted by the inverse of their sampling
    probabilities. The estimate is then augmented by a cross-fitted regression of the influence
    values on what is always observed.

    Args:
        sampled: Whether each row is in the subsample. Other rows may have missing values anywhere.
        probability: Each row's chance of being sampled. By default it is estimated from what is
            always observed, and held above 0.01, or a tenth of the share sampled if that is less.
        always_observed: The features on which sampling may depend. By default they are those with
            no missing value outside the subsample. The outcome joins them if it is complete.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> models = {"nuisance": bs.KaplanMeier(), "oracle": bs.learners.Linear()}
        >>> sampled = X.index % 4 > 0
        >>> X["x1"] = X["x1"].where(sampled)  # x1 was measured in three quarters of the cohort
        >>> design = bs.TwoPhase(sampled, probability=[0.75] * 200)
        >>> result = bs.vim(X, y, times=[1.0], groups=["x1"], two_phase=design, **models)
        >>> result.settings["subjects"]
        150
    """

    sampled: Column
    probability: Column | None = None
    always_observed: Names | None = None


def is_complete(y: Any) -> bool:
    """Say whether an outcome is known for every row."""
    columns = survival_columns(y) if is_censored(y) else [y]
    return not any(pd.isna(np.asarray(column)).any() for column in columns if column is not None)


@dataclass(frozen=True)
class FirstPhase:
    """The whole cohort from which the subsample was drawn.

    Attributes:
        sample: Every row's weight and always-observed features, with the outcome if it is complete.
        sampled: Whether each row is in the subsample.
        probability: Each row's chance of being sampled.
    """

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
        if sampled.all() or sampled.sum() < _LEAST_SAMPLED:
            raise InputError(
                f"{sampled.sum():,} of {len(frame):,} rows are sampled. A two-phase analysis needs "
                "at least 10 that are, and some that are not."
            )
        is_always_observed = frame[~sampled].notna().all().to_numpy()
        if design.always_observed is not None:
            is_always_observed = FeatureNames(list(frame.columns)).mask(
                design.always_observed, "always_observed"
            )
        predictors = frame.loc[:, is_always_observed].set_axis(
            range(is_always_observed.sum()), axis=1
        )
        if outcome is not None:
            columns = outcome_columns(outcome)
            if isinstance(outcome, Survival):
                columns = [*columns[:-1], *outcome.strata[:-1]]
            predictors = predictors.assign(**{f"y{k}": column for k, column in enumerate(columns)})
        sample = Sample.whole(Encoder.fit(predictors)[1], weight, None, seed, cluster)
        if design.probability is None:
            problem = binary_problem(sample, sampled.astype(float), weight[None])
            log_odds_offset = solve(SAMPLING_LEARNER, problem).predict(sample.features)[0, 0]
            probability = special.expit(problem.knots.offset[0, 0] + log_odds_offset)
            floor = min(_LEAST_PROBABILITY, sampled.mean() / _SHARE_DIVISOR)
            if (floored := probability < floor).mean() > _MOST_FLOORED:
                raise InputError(
                    f"{floored.mean():.0%} of rows had almost no chance of being sampled, so their "
                    "weights cannot be estimated. Give probability or, if they had no chance at "
                    "all, leave them out."
                )
            return cls(sample, sampled, np.maximum(probability, floor))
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
        """Augment the inverse-probability-weighted predictiveness with the whole cohort's data.

        Each cell's influence values are regressed, with cross-fitting, on what is always observed.
        The prediction times ``weight * (1 - sampled / probability)`` is added to each row's
        influence value, and its sum to the cell's value. A cell is a feature set on the folds that
        evaluate it.

        Args:
            weighted: The cells' values and influence values, from the sampled subjects alone.
            used: Cell x fold: the folds that each cell is evaluated on.
            sampled_folds: Each sampled subject's fold.

        Returns:
            The augmented values, with an influence value for every row of the whole cohort.
        """
        sample, sampled = self.sample, self.sampled
        fold_count = used.shape[1]
        folds = np.empty(len(sample), int)
        folds[sampled] = sampled_folds
        # The rows outside the subsample are dealt to the folds in the same proportions.
        unsampled = np.random.default_rng(sample.seed).permutation(np.flatnonzero(~sampled))
        folds[unsampled] = np.resize(
            np.random.default_rng(sample.seed).permutation(sampled_folds), len(unsampled)
        )
        if sample.cluster is not None:  # A cluster takes the fold of a sampled row, if it has one.
            order = np.argsort(sampled, stable=True)
            cluster_fold = np.zeros(len(sample), int)
            cluster_fold[sample.cluster[order]] = folds[order]
            folds = np.where(sampled, folds, cluster_fold[sample.cluster])
        shape, values = weighted.values.shape, weighted.values.flatten()
        influence = np.zeros((len(values), len(sample)))
        used = np.tile(used, (shape[0], 1))
        influence[:, sampled] = weighted.influence.reshape(len(values), -1)
        unweighted = influence * self.probability / np.where(sample.weight > 0, sample.weight, 1)
        balance = sample.weight * (1 - sampled / self.probability)
        # Under sample splitting a cell uses one half of the folds. Otherwise `half` is all of them.
        for half in np.unique(used, axis=0):
            cells = (used == half).all(1)
            members = half[folds]
            # With a single fold in this half, there is no other to learn from.
            trains_on = (folds != np.arange(fold_count)[:, None]) | (half.sum() == 1)
            weights = (sample.weight * members * trains_on)[:, sampled]
            targets = np.broadcast_to(
                unweighted[cells][:, sampled], (fold_count, cells.sum(), sampled.sum())
            )
            problem = RealProblem.on_all(sample[np.flatnonzero(sampled)], targets, weights)
            expected = solve(AUGMENTATION_LEARNER, problem).predict_by(sample.features, folds)
            correction = expected * balance * members
            values[cells] += correction.sum(1)
            influence[cells] += correction
        return Predictiveness(values.reshape(shape), influence.reshape(*shape, -1))
