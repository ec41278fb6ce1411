"""Cross-fitted predictions from each feature set. ``importance.models`` chooses how.

There are two regressions. The first gives each subject's risk from all features, and the second
gives the mean of that risk from each set's features alone. A learner that the user named makes
both. Otherwise the second is the one in ``projection``.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import jax
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, is_traced, namespace, take
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.numbers import special
from bayesstack.core.sample import Features
from bayesstack.importance.cohort import Cohort, FeatureSets
from bayesstack.importance.debiasing import RISK, TIME, Debiased
from bayesstack.importance.oracles.fitted import OracleFit
from bayesstack.importance.oracles.projection import FirstFit, project
from bayesstack.learners.batches.problems import RealProblem, binary_problem
from bayesstack.learners.batches.solver import Ensemble, Solver, solve
from bayesstack.learners.ensembles.short_stacking import short_stack, short_stack_real
from bayesstack.learners.ensembles.summary import one_table, weight_table
from bayesstack.learners.smooth.solver import PooledTermsFit, RealTermsFit
from bayesstack.survival.stacked.hazards import Hazards

# Each target is the conditional mean of one of the pseudo-outcomes that debiasing makes.
_SUMMARIES = {"mean": RISK, "restricted_mean": TIME}
# Predictions are rounded to this many binary digits of the largest one, in float64 and in float32.
# Raising them keeps more precision, and leaves more ties broken by rounding error.
_DIGITS_DOUBLE = 40
_DIGITS_SINGLE = 20


def _first_fit(
    ensemble: Ensemble, predictor: Callable[[Features], Predictor], is_risk: bool
) -> FirstFit:
    smooth = ensemble.parts[0]
    assert isinstance(smooth, PooledTermsFit | RealTermsFit)
    return FirstFit(predictor, smooth.basis.padded(), is_risk)


@predictor
class BinaryRisk:
    """A binary outcome's risk, from log odds less their offset."""

    predict: Predictor
    offset: Array

    def __call__(self, fold: Array, visible: Array) -> Array:
        return jax.nn.sigmoid(self.offset[fold, :, None] + self.predict(fold, visible))


def _default_regression(
    cohort: Cohort, summaries: np.ndarray, debiased: Debiased | None
) -> tuple[FirstFit, Ensemble]:
    """Fit the first regression with the default learners.

    It regresses the outcome or, if that is censored, its held-out pseudo-outcomes.
    """
    training = cohort.training
    weights = cohort.fit_weights
    folds = take(cohort.folds, cohort.trained)
    observed = np.asarray(cohort.outcome) if debiased is None else debiased.held_out[summaries]
    outcomes = observed.reshape(-1, len(cohort))[:, cohort.trained]
    if cohort.kind != "binary":
        ensemble = short_stack_real(training, outcomes, weights, folds)
        return _first_fit(ensemble, ensemble.at, is_risk=False), ensemble
    problem = binary_problem(training, outcomes[0], training.weight[None]).for_folds(0, weights)
    ensemble = short_stack(problem, folds)

    def risks(features: Features) -> Predictor:
        return BinaryRisk(ensemble.at(features), problem.knots.offset)

    return _first_fit(ensemble, risks, is_risk=True), ensemble


def _named_regressions(
    learner: Solver,
    cohort: Cohort,
    sets: FeatureSets,
    summaries: np.ndarray,
    debiased: Debiased | None,
) -> dict[str, Ensemble]:
    """Fit both regressions with the user's learner.

    Each fold is trained on the pseudo-outcomes from its own curves. The second regression treats
    every set alike, the full one too, so that a constant column changes nothing.
    """
    training = cohort.training
    weights = cohort.fit_weights
    if debiased is None or debiased.training is None:
        outcomes = np.asarray(cohort.outcome)[cohort.trained] + np.zeros((cohort.count, 1, 1))
    else:
        outcomes = debiased.training[:, summaries].reshape(cohort.count, -1, len(training))
    if cohort.kind == "binary":
        problem = binary_problem(training, outcomes[0, 0], weights)
        first = solve(learner, problem)
        log_odds = problem.knots.offset[..., None] + first.predict(training.features)
        fitted = special(log_odds).expit(log_odds)
    else:
        first = solve(learner, RealProblem.on_all(training, outcomes, weights))
        fitted = first.predict(training.features)
    second = solve(learner, RealProblem(training, fitted, weights, sets.masks))
    return {"outcome": first, "feature_sets": second}


def _tidy(predictions: Array, *, double: bool) -> Array:
    """Round off the last digits, so that subjects with the same features tie exactly.

    A NumPy array is changed in place, since in a large cohort it is among the largest held.
    """
    xp = namespace(predictions)
    size = xp.maximum(predictions.max(-1, keepdims=True), -predictions.min(-1, keepdims=True))
    digits = _DIGITS_DOUBLE if double and predictions.dtype == np.float64 else _DIGITS_SINGLE
    unit = xp.ldexp(xp.ones_like(size), xp.frexp(size)[1] - digits)
    if is_traced(predictions):
        return xp.round(predictions / unit) * unit
    predictions /= unit
    predictions.round(out=predictions)
    predictions *= unit
    return predictions


@dataclass(frozen=True)
class SetRegressions:
    """The regressions that give each feature set's predictions, and three ways to fit them.

    Attributes:
        cohort: The subjects and their folds.
        sets: The feature sets.
        targets: What the measures need predicted. A ranking is the negated restricted mean.
        debiased: A censored outcome's pseudo-outcomes.
    """

    cohort: Cohort
    sets: FeatureSets
    targets: Collection[str]
    debiased: Debiased | None

    def by_hazards(self, hazards: Hazards, landmarks: Array) -> OracleFit:
        """Take the hazard model's risks as the first regression, and project them on each set."""
        risks = hazards.risks(landmarks, self._names)
        first = _first_fit(hazards.ensembles[0], risks, is_risk=True)
        held_out, seen = map(self._by_name, project(first, self.cohort, self.sets))
        if "restricted_mean" in self._names:
            # The hazards predict the share of the time until the landmark that is lost.
            for predictions in (held_out, seen):
                lost = predictions["restricted_mean"]
                predictions["restricted_mean"] = landmarks[:, None] * (1 - lost)
        return self._fit(held_out, seen, {})

    def by_default_library(self) -> OracleFit:
        """Fit the first regression with the default library, and project it on each set."""
        first, ensemble = _default_regression(self.cohort, self._summaries, self.debiased)
        held_out, seen = map(self._by_name, project(first, self.cohort, self.sets))
        return self._fit(held_out, seen, {"outcome": ensemble})

    def by_learner(self, learner: Solver) -> OracleFit:
        """Fit both regressions with one learner."""
        cohort = self.cohort
        ensembles = _named_regressions(learner, cohort, self.sets, self._summaries, self.debiased)
        second = ensembles["feature_sets"]
        predictions = cohort.held_out_and_seen(
            lambda rows, folds: second.predict_by(cohort.features[rows], folds)
        )
        held_out, seen = map(self._by_name, predictions)
        return self._fit(held_out, seen, ensembles, learner.may_memorise)

    @property
    def _names(self) -> tuple[str, ...]:
        """The conditional means that the targets need: the mean, the restricted mean or both."""
        needed = {"mean" if target == "mean" else "restricted_mean" for target in self.targets}
        return tuple(sorted(needed))

    @property
    def _summaries(self) -> np.ndarray:
        """The position of each of those among the pseudo-outcomes."""
        return np.array([_SUMMARIES[name] for name in self._names])

    def _by_name(self, values: Array) -> dict[str, Array]:
        """Split predictions (output x subject) by their names, each as set x time x subject."""
        values = _tidy(values, double=runtime.double_precision())
        values = values.reshape(len(self.sets.masks), len(self._names), -1, values.shape[-1])
        return {name: values[:, k] for k, name in enumerate(self._names)}

    def _fit(
        self,
        held_out: dict[str, Array],
        seen: dict[str, Array],
        ensembles: dict[str, Ensemble],
        may_memorise: bool = False,
    ) -> OracleFit:
        """Put the predictions, and any ranking, together with a table of the learners' weights."""
        if "ranking" in self.targets:
            held_out, seen = (p | {"ranking": -p["restricted_mean"]} for p in (held_out, seen))
        tables = {name: weight_table(e) for name, e in ensembles.items() if not is_traced(e)}
        learners = one_table(tables, "regression")
        cohort = self.cohort
        rows = cohort.trained if len(cohort.trained) < len(cohort) else None
        return OracleFit(held_out, learners, seen, cohort.trained_share, may_memorise, rows)
