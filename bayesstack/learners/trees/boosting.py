"""Fitting boosted trees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, Tree, namespace, pad, take
from bayesstack.compute.mapping import each
from bayesstack.core.sample import Features
from bayesstack.core.trees import Trees, fit_trees, predict_trees, without_columns
from bayesstack.learners.batches.indices import by_inner_fold, loss_of, outcomes_of, padded, shifts
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import Problem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.trees.binning import Binned, bins_of

LEARNING_RATE = 0.4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TreesFit:
    """Sums of trees.

    Attributes:
        cuts: Column x cut: where each encoded column's bins end.
        trees: Fit x set. A pooled fit has one output for all its knots.
        shift: Fit x output: the constant, or the effect of time.
    """

    cuts: Array
    trees: Trees
    shift: Array

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_trees_at, bins_of(self.cuts, features.values), self.trees, self.shift)


def _trees_at(
    bins: Array, trees: Trees, shift: Array, fit: Array, visible: Array | None = None
) -> Array:
    trees = take(trees, fit)
    if visible is not None:  # with no features, splits name one column
        visible = pad(visible, len(bins))
        trees = trees._replace(effect=without_columns(trees.column, trees.effect, visible))
    index = jax.lax.map(lambda own: predict_trees(own, bins), trees)
    return (index.reshape(-1, bins.shape[1]) + shift[fit, :, None])[None]


class Task(NamedTuple):
    """One sum of trees to fit.

    Attributes:
        outcomes: For ``loss_of``.
        weight: Each subject's.
        visible: The columns that may be split.
        scores: Output x subject: what the columns are screened against.
    """

    outcomes: Tree
    weight: Array
    visible: Array
    scores: Array


class Boosted(NamedTuple):
    """Its trees, the loss's baseline, and each padded subject's index."""

    trees: Trees
    baseline: Array
    fitted: Array


def _fit_trees(item: Tree, learning_rate: Array, most: Array, n_bins: int) -> Boosted:
    outcomes, weight, search, columns = item
    trees, baseline, fitted = fit_trees(
        loss_of(outcomes), weight, search, learning_rate, most, n_bins=n_bins
    )
    return Boosted(trees._replace(column=columns[trees.column]), baseline, fitted)


def boost(
    binned: Binned,
    task_of: Callable[..., Task],
    shape: tuple[int, ...],
    most: int,
    learning_rate: float = LEARNING_RATE,
    wanted: Array | None = None,
) -> Boosted:
    """Fit the task at each index of a shape. See ``mapping.each``."""

    def item_of(*index: Array) -> Tree:
        task = task_of(*index)
        return task.outcomes, padded(task.weight), *binned.search(task.visible, task.scores)

    settings = np.float64(learning_rate), np.int32(most)
    return each(_fit_trees, item_of, shape, *settings, wanted=wanted, n_bins=binned.n_bins)


@dataclass(frozen=True)
class TreeSolver(Solver):
    """Boosted trees. Each inner fold's fit screens the columns afresh."""

    learning_rate: float = LEARNING_RATE
    most_trees: int | None = None
    name: str = "BoostedTrees()"

    def fit_each(self, problem: Problem, training: np.ndarray) -> tuple[TreesFit, Array, Array]:
        """The fit to the first training set. Then indices and shifts, by fit, set and training."""
        binned = problem.sample.once(Binned.from_sample, self.most_trees)
        residual, information = problem.scores(np.arange(len(problem.sample)))
        by_fit = problem.fit_weights, residual * information[:, None]

        def task_of(fit: Array, chosen: Array, inner: Array) -> Task:
            (weight, scores), trains = take(by_fit, fit), take(training, inner)
            visible = take(problem.masks, chosen)
            return Task(outcomes_of(problem, fit), weight * trains, visible, scores * trains)

        shape = len(problem.fit_weights), len(problem.masks), len(training)
        found = boost(binned, task_of, shape, len(binned.roots), self.learning_rate)
        shift, trees = shifts(problem, found.baseline), take(found.trees, np.s_[:, :, 0])
        whole = TreesFit(binned.cuts, trees, shift[:, :, 0].reshape(shape[0], -1))
        return whole, found.fitted, shift

    def fit(self, problem: Problem) -> Fit:
        """See ``Solver``."""
        return self.fit_each(problem, np.ones((1, len(problem.sample))))[0]

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        """See ``Solver``."""
        training, predictor = layout.training_sets(len(problem.sample))
        fit, fitted, shift = self.fit_each(problem, training)
        held_out = fitted[:, :, predictor[:, None], :, layout.rows[0]]
        held_out = namespace(fitted).moveaxis(held_out, (0, 1), (3, 4))
        return fit, by_inner_fold(held_out, shift, predictor)
