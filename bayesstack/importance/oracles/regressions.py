"""Cross-fitted predictions from each feature set. The pipeline calls ``fit_oracles``.

There are two regressions. The first gives each subject's risk from all features, and the second
gives the mean of that risk from each set's features alone. A learner that the user named makes
both. Otherwise the second is the one in ``projection``.
"""

from collections.abc import Callable, Collection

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
    outcomes = observed.reshape(-1, len(cohort.sample))[:, cohort.trained]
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
    """Round off the last digits, so that subjects with the same features tie exactly."""
    xp = namespace(predictions)
    size = xp.maximum(predictions.max(-1, keepdims=True), -predictions.min(-1, keepdims=True))
    digits = _DIGITS_DOUBLE if double and predictions.dtype == np.float64 else _DIGITS_SINGLE
    unit = xp.ldexp(xp.ones_like(size), xp.frexp(size)[1] - digits)
    return xp.round(predictions / unit) * unit


def fit_oracles(
    learner: Solver | None,
    cohort: Cohort,
    sets: FeatureSets,
    targets: Collection[str],
    landmarks: Array,
    debiased: Debiased | None = None,
    hazards: Hazards | None = None,
) -> OracleFit:
    """Fit each feature set's predictions.

    Args:
        learner: The user's learner, which makes both regressions, or ``None`` for the default.
        cohort: The subjects and their folds.
        sets: The feature sets.
        targets: What the measures need predicted. A ranking is the negated restricted mean.
        landmarks: The times at which outcomes are predicted.
        debiased: A censored outcome's pseudo-outcomes.
        hazards: The default curve model, if it was used. It learns from all of follow-up, so by
            default its risks are the first regression. Any other curves may be crude, so with those
            the pseudo-outcomes are regressed instead.
    """
    names = ("mean",) * ("mean" in targets) + ("restricted_mean",) * bool(set(targets) - {"mean"})
    summaries = np.array([_SUMMARIES[name] for name in names])
    from_hazards = learner is None and hazards is not None
    if learner is not None:
        ensembles = _named_regressions(learner, cohort, sets, summaries, debiased)
        second = ensembles["feature_sets"]
        features = cohort.sample.features
        held_out_and_seen = cohort.held_out_and_seen(
            lambda rows, folds: second.predict_by(features[rows], folds)
        )
    elif hazards is not None:
        first = _first_fit(hazards.ensembles[0], hazards.risks(landmarks, names), is_risk=True)
        held_out_and_seen = project(first, cohort, sets)
        ensembles = {}
    else:
        first, ensemble = _default_regression(cohort, summaries, debiased)
        held_out_and_seen = project(first, cohort, sets)
        ensembles = {"outcome": ensemble}

    def by_target(values: Array) -> dict[str, Array]:
        values = _tidy(values, double=runtime.double_precision())
        values = values.reshape(len(sets.masks), len(names), -1, values.shape[-1])
        predictions = {name: values[:, k] for k, name in enumerate(names)}
        if from_hazards and "restricted_mean" in predictions:
            # The hazards predict the share of the time until the landmark that is lost.
            predictions["restricted_mean"] = landmarks[:, None] * (
                1 - predictions["restricted_mean"]
            )
        return predictions | (
            {"ranking": -predictions["restricted_mean"]} if "ranking" in targets else {}
        )

    held_out, seen = map(by_target, held_out_and_seen)
    may_memorise = learner is not None and learner.may_memorise
    tables = {name: weight_table(e) for name, e in ensembles.items() if not is_traced(e)}
    learners = one_table(tables, "regression")
    return OracleFit(held_out, learners, seen, cohort.trained_share, may_memorise)
