"""The default library, fitted once to each training set and mixed by the outer folds.

A Super Learner refits every member on inner folds to learn its weights. When the fits are already
those of a cross-fitting, the other folds' held-out predictions serve instead. This is
short-stacking (Ahrens, Hansen, Schaffer and Wiemann, "Model averaging and double machine
learning"). A fold's outcomes then reach its own predictions slightly, through the weights and
ridge's penalty.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesstack.compute.arrays import Array, namespace, take
from bayesstack.compute.chunks import by_own_fold
from bayesstack.compute.mapping import at_once
from bayesstack.core.numbers import standardisation
from bayesstack.core.sample import Sample
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import Problem, RealProblem
from bayesstack.learners.batches.solver import Candidates, Ensemble, predict_some
from bayesstack.learners.ensembles.super_learner import ADDITIVE, INTERACTIONS, LINEAR, weigh
from bayesstack.learners.ensembles.weights import EqualWeightsPreference
from bayesstack.learners.ridge import RidgeSolver, ridge_across_folds
from bayesstack.learners.smooth.solver import TermSolver
from bayesstack.learners.trees.boosting import TreeSolver
from bayesstack.learners.trees.in_time import trees_in_time

SMOOTH = LINEAR, ADDITIVE, INTERACTIONS
NAMES = *(member.name for member in SMOOTH), RidgeSolver().name, TreeSolver().name
DEFAULT_NAME = "the default library"
WAVES = True
"""Importance suffers more from a wave that is missed than from the noise of looking for one."""

EVENNESS = 4.0
"""This times the sum of the squared weights is added to minus their log likelihood. Without it,
they follow luck wherever the members are nearly as good as each other."""


def short_stack(problem: Problem, folds: Array) -> Ensemble:
    """Fit and mix the library. Its first part holds the smooth terms.

    Args:
        problem: Fit k lacks the subjects of fold k. All fits have the same outcomes.
        folds: Each subject's fold.
    """
    sample, count = problem.sample, len(problem.fit_weights)
    smooth = TermSolver(tuple(replace(member.shapes[0], waves=WAVES) for member in SMOOTH), "")
    jobs = [partial(fit, problem) for fit in (smooth.fit, ridge_across_folds, trees_in_time)]
    parts = tuple(at_once(jobs, sample.values))

    validation = Layout.by_inner_fold(problem).first()
    rows = validation.rows.ravel()
    of_chunk = partial(predict_some, Candidates(parts), sample.features[rows])
    width = 32 * len(NAMES) + 8 * sample.values.shape[1]
    # Rows that are padding are spread over the folds, so that those keep their usual sizes.
    own = namespace(folds).where(
        validation.real.ravel(), take(folds, rows), np.arange(len(rows)) % count
    )
    held_out = by_own_fold(of_chunk, own, count, width, sample.values)
    # Each fit's weights are judged on its own training subjects, so not on the fold it predicts.
    for_each_fit = namespace(held_out).broadcast_to(held_out, (count, *held_out.shape))
    weights, losses = weigh(
        problem, validation, [for_each_fit], EqualWeightsPreference(np.full(count, EVENNESS))
    )[:2]
    one = np.ones((count, 1))
    return Ensemble(parts, NAMES, weights, losses, {}, 0 * one, one)


def short_stack_real(sample: Sample, targets: Array, fit_weights: Array, folds: Array) -> Ensemble:
    """The same for real targets, given as target x subject, on their own scale."""
    xp, (centre, scale) = namespace(targets), standardisation(targets.T, sample.weight)
    standard = ((targets.T - centre) / scale).T
    repeated = xp.broadcast_to(standard, (len(fit_weights), *standard.shape))
    ensemble = short_stack(RealProblem.on_all(sample, repeated, fit_weights), folds)
    scale = xp.where(xp.isfinite(scale), scale, 0)
    centre, scale = (xp.tile(values, (len(fit_weights), 1)) for values in (centre, scale))
    return replace(
        ensemble, centre=centre, scale=scale, losses=ensemble.losses * scale[:, None] ** 2
    )
