"""Cross-fitted predictions from each feature set.

There are two regressions. The first gives each subject's risk from all features, and the second
gives the mean of that risk from each set's features alone.
"""

from collections.abc import Callable, Collection

import jax
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, is_traced, namespace, take
from bayesstack.compute.mapping import compiled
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

_SUMMARIES = {"mean": RISK, "restricted_mean": TIME}


def _first_fit(ensemble: Ensemble, at: Callable[[Features], Partial], is_risk: bool) -> FirstFit:
    smooth = ensemble.parts[0]
    assert isinstance(smooth, PooledTermsFit | RealTermsFit)
    return FirstFit(at, smooth.basis.padded(), is_risk)


def _binary_risk(predict: Partial, offset: Array, fold: Array, visible: Array) -> Array:
    return jax.nn.sigmoid(offset[fold, :, None] + predict(fold, visible))


def _default_regression(
    cohort: Cohort, summaries: np.ndarray, debiased: Debiased | None
) -> tuple[FirstFit, Ensemble]:
    """The default library's regression of the outcome, or of its held-out pseudo-outcomes."""
    own, weights, folds = cohort.training, cohort.fit_weights, take(cohort.folds, cohort.trained)
    observed = np.asarray(cohort.outcome) if debiased is None else debiased.held_out[summaries]
    outcomes = observed.reshape(-1, len(cohort.sample))[:, cohort.trained]
    if cohort.kind != "binary":
        ensemble = short_stack_real(own, outcomes, weights, folds)
        return _first_fit(ensemble, ensemble.at, is_risk=False), ensemble
    problem = binary_problem(own, outcomes[0], own.weight[None]).for_folds(0, weights)
    ensemble = short_stack(problem, folds)

    def risks(features: Features) -> Partial:
        return Partial(_binary_risk, ensemble.at(features), problem.knots.offset)

    return _first_fit(ensemble, risks, is_risk=True), ensemble


def _named_regressions(
    learner: Solver,
    cohort: Cohort,
    sets: FeatureSets,
    summaries: np.ndarray,
    debiased: Debiased | None,
) -> dict[str, Ensemble]:
    """Both regressions by the user's learner. Each fold has its own curves' pseudo-outcomes.

    The second treats every set alike, the full one too, so a constant column changes nothing.
    """
    own, weights = cohort.training, cohort.fit_weights
    if debiased is None or debiased.training is None:
        outcomes = np.asarray(cohort.outcome)[cohort.trained] + np.zeros((cohort.count, 1, 1))
    else:
        outcomes = debiased.training[:, summaries].reshape(cohort.count, -1, len(own))
    if cohort.kind == "binary":
        problem = binary_problem(own, outcomes[0, 0], weights)
        first = solve(learner, problem)
        log_odds = problem.knots.offset[..., None] + first.predict(own.features)
        fitted = special(log_odds).expit(log_odds)
    else:
        first = solve(learner, RealProblem.on_all(own, outcomes, weights))
        fitted = first.predict(own.features)
    second = solve(learner, RealProblem(own, fitted, weights, sets.masks))
    return {"outcome": first, "feature_sets": second}


@compiled
def _tidy(predictions: Array, *, double: bool) -> Array:
    """Round off the last digits, so that subjects with the same features tie exactly."""
    xp = namespace(predictions)
    size = xp.maximum(predictions.max(-1, keepdims=True), -predictions.min(-1, keepdims=True))
    digits = 40 if double and predictions.dtype == np.float64 else 20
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
        learner: The user's, which makes both regressions; or ``None`` for the default.
        cohort: The subjects.
        sets: The feature sets.
        targets: What the measures need predicted. A ranking is the negated restricted mean.
        landmarks: The times.
        debiased: A censored outcome's pseudo-outcomes.
        hazards: The default curves. They use all of follow-up, so by default their risks are the
            first regression. Any other curves may be crude, so the pseudo-outcomes are regressed.
    """
    names = ("mean",) * ("mean" in targets) + ("restricted_mean",) * bool(set(targets) - {"mean"})
    summaries = np.array([_SUMMARIES[name] for name in names])
    from_hazards = learner is None and hazards is not None
    if learner is not None:
        ensembles = _named_regressions(learner, cohort, sets, summaries, debiased)
        second, features = ensembles["feature_sets"], cohort.sample.features
        both = cohort.held_out_and_seen(
            lambda rows, folds: second.predict_by(features[rows], folds)
        )
    elif hazards is not None:
        first = _first_fit(hazards.ensembles[0], hazards.risks(landmarks, names), is_risk=True)
        both, ensembles = project(first, cohort, sets), {}
    else:
        first, ensemble = _default_regression(cohort, summaries, debiased)
        both, ensembles = project(first, cohort, sets), {"outcome": ensemble}

    def by_target(values: Array) -> dict[str, Array]:
        values = _tidy(values, double=runtime.double_precision())
        values = values.reshape(len(sets.masks), len(names), -1, values.shape[-1])
        found = {name: values[:, k] for k, name in enumerate(names)}
        if from_hazards and "restricted_mean" in found:  # it was the share of the time that is lost
            found["restricted_mean"] = landmarks[:, None] * (1 - found["restricted_mean"])
        return found | ({"ranking": -found["restricted_mean"]} if "ranking" in targets else {})

    held_out, seen = map(by_target, both)
    may_memorise = learner is not None and learner.may_memorise
    tables = {name: weight_table(e) for name, e in ensembles.items() if not is_traced(e)}
    learners = one_table(tables, "regression")
    return OracleFit(held_out, learners, seen, cohort.trained_share, may_memorise)
