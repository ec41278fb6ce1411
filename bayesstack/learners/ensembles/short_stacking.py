"""The default library, fitted once to each training set and mixed by the outer folds.

By default ``vim`` fits each cause's hazard this way. The oracles' first regression is also fitted
this way when those hazards do not supply it.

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
from bayesstack.compute.threads import at_once
from bayesstack.core.numbers import standardisation
from bayesstack.core.sample import Sample
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import Problem, RealProblem
from bayesstack.learners.batches.solver import Candidates, Ensemble, predict_some
from bayesstack.learners.ensembles.super_learner import ADDITIVE, INTERACTIONS, LINEAR, weigh
from bayesstack.learners.ensembles.weights import EqualWeightsPreference
from bayesstack.learners.ridge.solver import RidgeSolver, ridge_across_folds
from bayesstack.learners.smooth.solver import TermSolver
from bayesstack.learners.trees.boosting import TreeSolver
from bayesstack.learners.trees.in_time import trees_in_time

SMOOTH = LINEAR, ADDITIVE, INTERACTIONS
NAMES = *(member.name for member in SMOOTH), RidgeSolver().name, TreeSolver().name
DEFAULT_NAME = "the default library"
WAVES = True
"""Whether products of cosines are sought in pooled regressions too.

Importance suffers more from missing such an effect than from the noise of looking for one. The
"no waves" run of benchmarks/ablation.py measures this.
"""

EVENNESS = 4.0
"""The strength of the prior that favours equal weights.

This times the sum of the squared weights is added to minus their log likelihood. Without it, the
weights follow luck wherever the members are nearly as good as each other. The "no prior on the
weights" run of benchmarks/ablation.py measures this.
"""

# Predicting one row is taken to need about this many numbers for each member, and for each encoded
# column. Raising them makes the chunks of rows smaller.
_NUMBERS_A_MEMBER = 32
_NUMBERS_A_COLUMN = 8


def short_stack(problem: Problem, folds: Array) -> Ensemble:
    """Fit the default library to each training set, and mix its members.

    Args:
        problem: The regressions. Fit k leaves out the subjects of fold k, and all fits have the
            same outcomes.
        folds: Each subject's fold.

    Returns:
        The ensemble. Its first part holds the three learners that select smooth terms.
    """
    sample = problem.sample
    n_folds = len(problem.fit_weights)
    smooth = TermSolver(tuple(replace(member.shapes[0], waves=WAVES) for member in SMOOTH), "")
    jobs = [partial(fit, problem) for fit in (smooth.fit, ridge_across_folds, trees_in_time)]
    parts = tuple(at_once(jobs, sample.values))

    validation = Layout.by_inner_fold(problem).first()
    rows = validation.rows.ravel()
    of_chunk = partial(predict_some, Candidates(parts), sample.features[rows])
    width = _NUMBERS_A_MEMBER * len(NAMES) + _NUMBERS_A_COLUMN * sample.values.shape[1]
    # Rows that are padding are spread over the folds, so that the folds keep their usual sizes.
    row_folds = namespace(folds).where(
        validation.real.ravel(), take(folds, rows), np.arange(len(rows)) % n_folds
    )
    held_out = by_own_fold(of_chunk, row_folds, n_folds, width, sample.values)
    # Each fit's weights are judged on its own training subjects, so not on the fold it predicts.
    for_each_fit = namespace(held_out).broadcast_to(held_out, (n_folds, *held_out.shape))
    weights, losses = weigh(
        problem, validation, [for_each_fit], EqualWeightsPreference(np.full(n_folds, EVENNESS))
    )[:2]
    ones = np.ones((n_folds, 1))
    return Ensemble(parts, NAMES, weights, losses, {}, 0 * ones, ones)


def short_stack_real(sample: Sample, targets: Array, fit_weights: Array, folds: Array) -> Ensemble:
    """Short-stack real targets (target x subject). The ensemble predicts on their own scale."""
    xp = namespace(targets)
    centre, scale = standardisation(targets.T, sample.weight)
    standard = ((targets.T - centre) / scale).T
    repeated = xp.broadcast_to(standard, (len(fit_weights), *standard.shape))
    ensemble = short_stack(RealProblem.on_all(sample, repeated, fit_weights), folds)
    scale = xp.where(xp.isfinite(scale), scale, 0)
    centre, scale = (xp.tile(values, (len(fit_weights), 1)) for values in (centre, scale))
    return replace(
        ensemble, centre=centre, scale=scale, losses=ensemble.losses * scale[:, None] ** 2
    )
