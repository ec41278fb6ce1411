"""Cross-fitted predictions from each feature set."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.data.features import Features
from bayesstack.errors import InputError, listing
from bayesstack.importance.cohort import Training
from bayesstack.importance.comparisons import Comparisons
from bayesstack.importance.derived import with_derived_columns
from bayesstack.importance.projection import project
from bayesstack.learners.mixture import LIBRARY, Mixture
from bayesstack.learners.problems import RealProblem, Sample, binary_problem
from bayesstack.learners.solver import Ensemble, Solver, call
from bayesstack.progress import steps
from bayesstack.runtime import BRIEF_ROWS, double_precision, map_over, row_chunks


@dataclass(frozen=True)
class OracleFit:
    """One repeat's predictions, by target, as set x time x subject.

    Attributes:
        predictions: From the fit without the subject's fold.
        learners: The learners' weights.
        seen: From a fit that was trained on the subject, if any was; otherwise the same again.
        trained: The weighted share of subjects on whom fits were trained.
    """

    predictions: dict[str, np.ndarray]
    learners: pd.DataFrame
    seen: dict[str, np.ndarray]
    trained: float


@dataclass(frozen=True)
class FittedOracles:
    """The predictions behind a result. Pass it as ``oracle`` to reuse them, with their folds."""

    folds: np.ndarray
    fits: tuple[OracleFit, ...]
    comparisons: Comparisons
    times: np.ndarray
    features_digest: str
    outcome_digest: str

    def __repr__(self) -> str:
        count = len(self.comparisons.sets)
        return f"<FittedOracles: {count} feature sets, {len(self.fits)} repeat(s)>"

    def select(
        self, repeat: int, wanted: Comparisons, times: np.ndarray, targets: set[str]
    ) -> OracleFit:
        """The predictions that another analysis needs, if they are all here."""
        fit = self.fits[repeat]
        known = {key: k for k, key in enumerate(self.comparisons.identities())}
        sets = [known.get(key, -1) for key in wanted.identities()]
        columns = pd.Index(self.times).get_indexer(pd.Index(times))
        if min(sets) < 0 or columns.min() < 0 or not targets <= set(fit.predictions):
            raise InputError(
                f"The earlier oracles cover {self.comparisons.description} for "
                f"{listing(self.comparisons.labels)} at {listing(self.times)}, predicting "
                f"{listing(fit.predictions)}. This analysis needs others: leave oracle out."
            )
        held_out, seen = (
            {target: values[np.ix_(sets, columns)] for target, values in whole.items()}
            for whole in (fit.predictions, fit.seen)
        )
        return OracleFit(held_out, fit.learners, seen, fit.trained)


@dataclass(frozen=True)
class Oracles:
    """Each training set's regressions on each feature set, and the columns that they read."""

    ensemble: Ensemble
    features: Features
    learners: pd.DataFrame


def fit_oracles(
    learner: Solver,
    sample: Sample,
    training: Training,
    targets: np.ndarray,
    masks: np.ndarray,
    pairs: np.ndarray,
    binary: bool = False,
) -> Oracles:
    """Regress the targets on all features, and then those fitted values on each set.

    The second step treats every set alike, the full one too, so a useless feature changes nothing.
    ``masks`` is set x encoded column, and each row of ``pairs`` is a large and a small set.
    """
    own, n_targets, features = sample[training.rows], targets.shape[1], sample.features
    if binary:
        problem = binary_problem(own, targets[0, 0], training.weights)
        first = learner.solve(problem)
        fitted = special.expit(problem.knots.offset[..., None] + first.predict(own.features, 1))
        share = training.weights / training.weights.sum(1, keepdims=True)
        slope = np.einsum("ftn,fn->ft", fitted * (1 - fitted), share)
    else:
        everything = np.ones((1, len(features.owner)), bool)
        first = learner.solve(RealProblem(own, targets, training.weights, everything))
        fitted, slope = first.predict(own.features, n_targets), first.scale
    if isinstance(learner, Mixture) and learner.members is LIBRARY:
        features, masks = with_derived_columns(
            features, own, training.rows, masks, pairs, n_targets
        )
        if features is not sample.features:
            own = replace(own, features=features[training.rows])
        on_sets = RealProblem(own, fitted, training.weights, masks)
        second, summary = project(first, slope, on_sets, learner.folds)
    else:
        second = learner.solve(RealProblem(own, fitted, training.weights, masks))
        summary = second.summary()
    tables = {"outcome": first.summary(), "feature_sets": summary}
    learners = pd.concat(tables, names=["regression"]).reset_index(0).reset_index(drop=True)
    return Oracles(second, features, learners)


def predict_from(ensemble: Ensemble, features: Features, fits: np.ndarray) -> np.ndarray:
    """Each subject's predictions from given fits: from ... x subject to ... x output x subject."""
    count, outputs = ensemble.centre.shape
    result = np.empty((*fits.shape[:-1], outputs, len(features)))
    for rows, real in steps(
        row_chunks(len(features), count * outputs + 8 * features.values.shape[1])
    ):
        values = map_over(
            call,
            np.arange(count),
            ensemble.at(features[rows]),
            brief=count * len(rows) <= BRIEF_ROWS,
        )
        chosen = values[fits[..., rows[:real]], :, np.arange(real)]
        result[..., rows[:real]] = chosen.swapaxes(-1, -2)
    return result


def tidy(predictions: np.ndarray) -> None:
    """Round off the last digits in place, so that subjects with the same features tie exactly."""
    for values in predictions:
        size = np.abs(values).max(-1, keepdims=True)
        unit = 2.0 ** (np.frexp(size)[1] - (40 if double_precision() else 20))
        values[:] = np.round(values / unit) * unit
