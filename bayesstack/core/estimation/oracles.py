"""Cross-fitted predictions from each feature set."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesstack import runtime
from bayesstack.core.arrays import Array, namespace
from bayesstack.core.estimation.cohort import Cohort, Sets
from bayesstack.core.estimation.debiasing import RISK, TIME, Debiased, Debiaser
from bayesstack.core.estimation.derived import with_derived_columns
from bayesstack.core.estimation.projection import project
from bayesstack.core.estimation.ranking import refined_rankings
from bayesstack.core.fitting.mixture import LIBRARY, Mixture
from bayesstack.core.fitting.problems import RealProblem, binary_problem
from bayesstack.core.fitting.solver import Ensemble, Solver, solve
from bayesstack.core.mapping import compiled
from bayesstack.core.numbers import special
from bayesstack.core.sample import Features


class Predictions(NamedTuple):
    """The oracles' values by target, each as set x time x subject.

    Attributes:
        held_out: From the fit without the subject's fold.
        seen: From a fit that was trained on the subject, if any was; otherwise the same again.
        trained: The weighted share of subjects on whom fits were trained.
    """

    held_out: dict[str, Array]
    seen: dict[str, Array]
    trained: float


def _first_regression(
    learner: Solver, cohort: Cohort, targets: Array
) -> tuple[Ensemble, Array, Array]:
    """The fit on all features, its values, and how much they rise with its index on average."""
    own, weights = cohort.training, cohort.fit_weights
    if cohort.kind != "binary":
        first = solve(learner, RealProblem.on_all(own, targets, weights))
        return first, first.predict(own.features), first.scale
    problem = binary_problem(own, targets[0, 0], weights)
    first = solve(learner, problem)
    log_odds = problem.knots.offset[..., None] + first.predict(own.features)
    fitted, share = special(log_odds).expit(log_odds), weights / weights.sum(1, keepdims=True)
    return first, fitted, (fitted * (1 - fitted) * share[:, None]).sum(2)


def _regressions(
    learner: Solver, cohort: Cohort, sets: Sets, targets: Array
) -> tuple[Ensemble, Features, dict[str, Ensemble]]:
    """Each set's regression, the columns that it reads, and the ensembles that have weights."""
    first, fitted, slope = _first_regression(learner, cohort, targets)
    problem = RealProblem(cohort.training, fitted, cohort.fit_weights, sets.masks)
    if not (
        isinstance(learner, Mixture) and sorted(learner.names) == sorted(m.name for m in LIBRARY)
    ):
        second = solve(learner, problem)
        return second, cohort.sample.features, {"outcome": first, "feature_sets": second}
    features, masks = with_derived_columns(cohort, sets, targets.shape[1])
    if features is not cohort.sample.features:
        own = replace(problem.sample, features=features[cohort.trained])
        problem = replace(problem, sample=own, masks=masks)
    second, smooth = project(first, slope, problem, learner.folds)
    return second, features, {"outcome": first, "feature_sets": smooth}


@compiled
def _tidy(predictions: Array, *, double: bool) -> Array:
    """Round off the last digits, so that subjects with the same features tie exactly."""
    xp = namespace(predictions)
    size = xp.maximum(predictions.max(-1, keepdims=True), -predictions.min(-1, keepdims=True))
    digits = 40 if double and predictions.dtype == np.float64 else 20
    unit = xp.ldexp(xp.ones_like(size), xp.frexp(size)[1] - digits)
    return xp.round(predictions / unit) * unit


def fit_oracles(
    learner: Solver,
    cohort: Cohort,
    sets: Sets,
    targets: Collection[str],
    debiaser: Debiaser | None = None,
    debiased: Debiased | None = None,
) -> tuple[Predictions, dict[str, Ensemble]]:
    """Regress the outcomes on all features, and then those fitted values on each set.

    The second step treats every set alike, the full one too, so a useless feature changes nothing.
    Both regressions' ensembles come back too, for the learners' weights.
    """
    needed = {"mean": RISK} if "mean" in targets else {}
    if set(targets) - {"mean"}:
        needed["restricted_mean"] = TIME
    if debiased is None or debiased.training is None:
        outcomes = np.asarray(cohort.outcome)[cohort.trained] + np.zeros((cohort.count, 1, 1))
    else:
        outcomes = debiased.training[:, list(needed.values())]
        outcomes = outcomes.reshape(cohort.count, -1, len(cohort.trained))
    second, features, ensembles = _regressions(learner, cohort, sets, outcomes)
    values = second.predict(features, cohort.predictors())
    shape = 2, len(sets.masks), len(needed), -1, len(features)
    both = dict(zip(needed, namespace(values).moveaxis(values.reshape(shape), 2, 0), strict=True))
    del values
    if debiaser is not None and "ranking" in targets:
        both["ranking"] = refined_rankings(
            second, features, both["restricted_mean"], sets.masks, debiaser
        )
    double = runtime.double_precision()
    held_out, seen = (
        {t: _tidy(pair[k], double=double) for t, pair in both.items()} for k in range(2)
    )
    return Predictions(held_out, seen, cohort.trained_share), ensembles
