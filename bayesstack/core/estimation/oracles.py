"""Cross-fitted predictions from each feature set."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesstack import runtime
from bayesstack.core.arrays import Array, namespace, put
from bayesstack.core.chunks import own_fold
from bayesstack.core.estimation.anchors import MOST_FITTED, Anchors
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


def _held_out_and_seen(second: Ensemble, features: Features, cohort: Cohort) -> tuple[Array, Array]:
    rows, seen_by = cohort.trained, cohort.seen_by()
    if len(rows) == len(features):
        every = second.predict(features)
        return own_fold(every, cohort.folds), own_fold(every, seen_by)
    held_out = second.predict_by(features, cohort.folds)
    return held_out, put(held_out, np.s_[:, rows], second.predict_by(features[rows], seen_by[rows]))


def _by_target(values: Array, sets: int, targets: tuple[str, ...]) -> dict[str, Array]:
    """From output x subject, where a set's outputs are each target at each time."""
    by_set = values.reshape(sets, -1, values.shape[-1])
    parts = [by_set] if len(targets) == 1 else namespace(values).split(by_set, len(targets), axis=1)
    return dict(zip(targets, parts, strict=True))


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
    anchors = None
    needed = {"mean": RISK} if "mean" in targets else {}
    if set(targets) - {"mean"}:
        needed["restricted_mean"] = TIME
    if debiased is None or debiased.training is None:
        outcomes = np.asarray(cohort.outcome)[cohort.trained] + np.zeros((cohort.count, 1, 1))
    else:
        outcomes = debiased.training[:, list(needed.values())]
        if debiaser is not None and outcomes.shape[2] > MOST_FITTED and "ranking" not in targets:
            anchors = Anchors.of(debiaser.grid.last, outcomes, cohort.fit_weights)
            outcomes = outcomes[:, :, anchors.chosen]
        outcomes = outcomes.reshape(cohort.count, -1, len(cohort.trained))
    second, features, ensembles = _regressions(learner, cohort, sets, outcomes)
    tidy = partial(_tidy, double=runtime.double_precision())
    both: Iterable[Array] = _held_out_and_seen(second, features, cohort)
    if anchors is not None:
        both = map(anchors.filled, both, (cohort.folds, cohort.seen_by()))
    both = map(tidy, both)
    held_out, seen = (_by_target(values, len(sets.masks), tuple(needed)) for values in both)
    if debiaser is not None and "ranking" in targets:
        means = [held_out["restricted_mean"], seen["restricted_mean"]]
        scores = refined_rankings(second, features, means, sets.masks, debiaser)
        held_out["ranking"], seen["ranking"] = map(tidy, scores)
    return Predictions(held_out, seen, cohort.trained_share), ensembles
