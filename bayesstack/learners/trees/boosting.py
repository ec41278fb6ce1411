"""The solver behind ``BoostedTrees``, which is also a member of the default library.

It bins the features once, and then calls ``core.trees.fit_trees`` for each fit, feature set and
inner training set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from bayesstack.compute.arrays import Array, Tree, namespace, pad, resized, take
from bayesstack.compute.mapping import each
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.sample import Features
from bayesstack.core.trees import Trees, fit_trees, predict_trees, without_columns
from bayesstack.learners.batches.indices import by_inner_fold, loss_of, outcomes_of, shifts
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import Problem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.trees.binning import Binned, bins_of

LEARNING_RATE = 0.4
"""The default share of a sure split's effect that one tree takes. A lower one needs more trees."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TreesFit:
    """Fitted sums of trees.

    Attributes:
        cuts: Where each encoded column's bins end, as column x cut.
        trees: The trees, with the leading axes fit x set. A pooled fit has one output for all of
            its knots.
        shift: The constant or the effect of time, as fit x output.
    """

    cuts: Array
    trees: Trees
    shift: Array

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes. It may also take a mask of columns."""
        return TreesPredictor(bins_of(self.cuts, features.values), self.trees, self.shift)


@predictor
class TreesPredictor:
    """Sums of trees, with some subjects' bins."""

    bins: Array
    trees: Trees
    shift: Array

    def __call__(self, fit: Array, visible: Array | None = None) -> Array:
        trees = take(self.trees, fit)
        if visible is not None:
            visible = resized(visible, len(self.bins))
            trees = trees._replace(effect=without_columns(trees.column, trees.effect, visible))
        index = jax.lax.map(lambda set_trees: predict_trees(set_trees, self.bins), trees)
        return (index.reshape(-1, self.bins.shape[1]) + self.shift[fit, :, None])[None]


class Task(NamedTuple):
    """The data for one sum of trees.

    Attributes:
        outcomes: The outcomes, in the form that ``loss_of`` takes.
        weight: Each subject's weight.
        visible: A mask of the columns that may be split.
        scores: The weighted residuals that the columns are screened against, as output x subject.
    """

    outcomes: Tree
    weight: Array
    visible: Array
    scores: Array


class Boosted(NamedTuple):
    """The result of a task: its trees, the loss's baseline, and each padded subject's index."""

    trees: Trees
    baseline: Array
    fitted: Array


def _fit_trees(item: Tree, learning_rate: Array, most_trees: Array, n_bins: int) -> Boosted:
    """Boost one task's trees, and number their splits by encoded column, not by place in search."""
    outcomes, weight, search, columns = item
    trees, baseline, fitted = fit_trees(
        loss_of(outcomes), weight, search, learning_rate, most_trees, n_bins=n_bins
    )
    return Boosted(trees._replace(column=columns[trees.column]), baseline, fitted)


def boost(
    binned: Binned,
    task_of: Callable[..., Task],
    shape: tuple[int, ...],
    most: int,
    learning_rate: float = LEARNING_RATE,
) -> Boosted:
    """Fit the task that ``task_of`` gives at each index of ``shape``, with up to ``most`` trees.

    The results have ``shape`` as their leading axes.
    """

    def item_of(*index: Array) -> Tree:
        task = task_of(*index)
        weight = pad(task.weight, binned.bins.shape[1])
        return task.outcomes, weight, *binned.search(task.visible, task.scores)

    settings = np.float64(learning_rate), np.int32(most)
    return each(_fit_trees, item_of, shape, *settings, n_bins=binned.n_bins)


@dataclass(frozen=True)
class TreeSolver(Solver):
    """The solver for boosted trees. Each inner fold's fit screens the columns afresh."""

    learning_rate: float = LEARNING_RATE
    most_trees: int | None = None
    name: str = "BoostedTrees()"

    def fit_each(self, problem: Problem, training: np.ndarray) -> tuple[TreesFit, Array, Array]:
        """Fit trees to each training set, which is a row of 0/1 weights in ``training``.

        Returns:
            The fit to the first training set; the fitted index, as fit x set x training set x
            output x padded subject; and the shift, as fit x set x training set x output.
        """
        binned = problem.sample.once(Binned.from_sample, self.most_trees)
        residual, information = problem.scores(np.arange(len(problem.sample)))
        by_fit = problem.fit_weights, residual * information[:, None]

        def task_of(fit: Array, feature_set: Array, training_set: Array) -> Task:
            weight, scores = take(by_fit, fit)
            in_training = take(training, training_set)
            visible = take(problem.masks, feature_set)
            return Task(
                outcomes_of(problem, fit), weight * in_training, visible, scores * in_training
            )

        shape = len(problem.fit_weights), len(problem.masks), len(training)
        boosted = boost(binned, task_of, shape, len(binned.roots), self.learning_rate)
        shift = shifts(problem, boosted.baseline)
        trees = take(boosted.trees, np.s_[:, :, 0])
        first_fit = TreesFit(binned.cuts, trees, shift[:, :, 0].reshape(shape[0], -1))
        return first_fit, boosted.fitted, shift

    def fit(self, problem: Problem) -> Fit:
        """Fit the trees to all subjects, with no inner folds."""
        return self.fit_each(problem, np.ones((1, len(problem.sample))))[0]

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        """Return the fit and its held-out predictions, as ``Solver.cross_validate`` describes."""
        training, predictor = layout.training_sets(len(problem.sample))
        fit, fitted, shift = self.fit_each(problem, training)
        held_out = fitted[:, :, predictor[:, None], :, layout.rows[0]]
        held_out = namespace(fitted).moveaxis(held_out, (0, 1), (3, 4))
        return fit, by_inner_fold(held_out, shift, predictor)
