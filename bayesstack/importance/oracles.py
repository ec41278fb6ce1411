"""Cross-fitted predictions from each feature set."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.data.features import Features
from bayesstack.errors import InputError, listing
from bayesstack.importance.cohort import Training
from bayesstack.importance.comparisons import Comparisons
from bayesstack.learners.problems import RealProblem, Sample, binary_problem
from bayesstack.learners.solver import Ensemble, Solver, call
from bayesstack.progress import steps
from bayesstack.runtime import BRIEF_ROWS, double_precision, map_over, row_chunks


@dataclass(frozen=True)
class OracleFit:
    """One repeat's held-out predictions, by target, as set x time x subject; and its learners."""

    predictions: dict[str, np.ndarray]
    learners: pd.DataFrame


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
        known = {row.tobytes(): k for k, row in enumerate(self.comparisons.sets)}
        sets = [known.get(row.tobytes(), -1) for row in wanted.sets]
        columns = pd.Index(self.times).get_indexer(pd.Index(times))
        if min(sets) < 0 or columns.min() < 0 or not targets <= set(fit.predictions):
            raise InputError(
                f"The earlier oracles cover {self.comparisons.description} for "
                f"{listing(self.comparisons.labels)} at {listing(self.times)}, predicting "
                f"{listing(fit.predictions)}. This analysis needs others: leave oracle out."
            )
        chosen = {target: fit.predictions[target][np.ix_(sets, columns)] for target in targets}
        return OracleFit(chosen, fit.learners)


def fit_oracles(
    learner: Solver,
    sample: Sample,
    training: Training,
    targets: np.ndarray,
    sets: np.ndarray,
    binary: bool = False,
) -> tuple[Ensemble, pd.DataFrame]:
    """Regress the targets on all features, and then those fitted values on each set.

    The second step treats every set alike, the full one too, so a useless feature changes nothing.
    """
    sample = sample[training.rows]
    features, n_targets = sample.features, targets.shape[1]
    if binary:
        problem = binary_problem(sample, targets[0, 0], training.weights)
        first = learner.solve(problem)
        fitted = special.expit(problem.knots.offset[..., None] + first.predict(features, 1))
    else:
        everything = np.ones((1, len(features.owner)), bool)
        first = learner.solve(RealProblem(sample, targets, training.weights, everything))
        fitted = first.predict(features, n_targets)
    second = learner.solve(RealProblem(sample, fitted, training.weights, sets[:, features.owner]))
    tables = {"outcome": first.summary(), "feature_sets": second.summary()}
    return second, pd.concat(tables, names=["regression"]).reset_index(0).reset_index(drop=True)


def predict_held_out(ensemble: Ensemble, features: Features, folds: np.ndarray) -> np.ndarray:
    """Each subject's predictions from the fit without its fold, as output x subject."""
    count, outputs = ensemble.centre.shape
    result = np.empty((outputs, len(folds)))
    for rows, real in steps(row_chunks(len(folds), count * outputs + 8 * features.values.shape[1])):
        values = map_over(
            call,
            np.arange(count),
            ensemble.at(features[rows]),
            brief=count * len(rows) <= BRIEF_ROWS,
        )
        result[:, rows[:real]] = values[folds[rows[:real]], :, np.arange(real)].T
    return result


def tidy(predictions: np.ndarray) -> None:
    """Round off the last digits in place, so that subjects with the same features tie exactly."""
    for values in predictions:
        size = np.abs(values).max(-1, keepdims=True)
        unit = 2.0 ** (np.frexp(size)[1] - (40 if double_precision() else 20))
        values[:] = np.round(values / unit) * unit
