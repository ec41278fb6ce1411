"""Fitting boosted trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.trees import Trees, fit_trees, predict_trees
from bayesstack.data.features import Features
from bayesstack.learners.binning import Binned, bins_of
from bayesstack.learners.indices import (
    by_inner_fold,
    loss_of,
    outcomes_of,
    padded,
    sets_of,
    shifts,
)
from bayesstack.learners.layout import Layout
from bayesstack.learners.problems import Fit, PooledProblem, Problem
from bayesstack.learners.solver import Solver
from bayesstack.learners.terms import subject_scores
from bayesstack.runtime import map_each, take

LEARNING_RATE = 0.4


@dataclass(frozen=True)
class TreesFit:
    """Sums of trees.

    Attributes:
        cuts: Column x cut: where each encoded column's bins end.
        trees: Fit x set. A pooled fit has one output for all its knots.
        shift: Fit x output: the constant, or the effect of time.
    """

    cuts: np.ndarray
    trees: Trees
    shift: np.ndarray

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_trees_at, bins_of(self.cuts, features.values), self.trees, self.shift)


def _trees_at(bins: Array, trees: Trees, shift: Array, fit: Array) -> Array:
    index = jax.lax.map(lambda own: predict_trees(own, bins), take(trees, fit))
    return (index.reshape(-1, bins.shape[1]) + shift[fit, :, None])[None]


def _fit(item: Any, learning_rate: Array, most: Array, n_bins: int) -> Any:
    outcomes, weight, search, columns = item
    trees, baseline, index = fit_trees(
        loss_of(outcomes), weight, search, learning_rate, most, n_bins=n_bins
    )
    return trees._replace(column=columns[trees.column]), baseline, index


def boost[Key](
    binned: Binned,
    task_of: Callable[[Key], tuple[Any, np.ndarray, np.ndarray, np.ndarray]],
    keys: Sequence[Key],
    most: int,
    learning_rate: float = LEARNING_RATE,
) -> tuple[Trees, np.ndarray, np.ndarray]:
    """For each key: trees, their baseline, and each padded subject's index.

    ``task_of(key)`` gives the outcomes for ``loss_of``, the weights, the visible columns, and the
    subjects' scores by which columns are screened.
    """

    def item_of(key: Key) -> Any:
        outcomes, weight, visible, scores = task_of(key)
        return outcomes, padded(weight), *binned.search(visible, scores)

    return map_each(
        _fit, item_of, keys, np.float64(learning_rate), np.int32(most), n_bins=binned.n_bins
    )


class TreeSolver(Solver):
    """Boosted trees. Each inner fold's fit screens the columns afresh."""

    def __init__(
        self,
        learning_rate: float = LEARNING_RATE,
        most_trees: int | None = None,
        name: str = "BoostedTrees()",
    ) -> None:
        self.learning_rate, self.most_trees, self.name = learning_rate, most_trees, name

    def __repr__(self) -> str:
        return self.name

    def _fit(self, problem: Problem, training: np.ndarray) -> tuple[TreesFit, Any, np.ndarray]:
        """The fit to the first training set. Then indices and shifts, by fit, set and training."""
        binned, masks = problem.sample.once(Binned.of, self.most_trees), sets_of(problem)
        weights = problem.fit_weights
        if isinstance(problem, PooledProblem):
            residual, information = subject_scores(problem, np.arange(len(problem.sample)))
        else:
            residual, information = problem.targets, weights

        def task_of(which: tuple[int, ...]) -> Any:
            fit, chosen, inner = which
            scores = residual[fit] * information[fit] * training[inner]
            return outcomes_of(problem, fit), weights[fit] * training[inner], masks[chosen], scores

        shape = len(weights), len(masks), len(training)
        found = boost(
            binned, task_of, list(np.ndindex(shape)), len(binned.roots), self.learning_rate
        )
        trees, baseline, index = jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), found)
        shift = shifts(problem, baseline)
        whole = TreesFit(
            binned.cuts, take(trees, np.s_[:, :, 0]), shift[:, :, 0].reshape(shape[0], -1)
        )
        return whole, index, shift

    def fit_batch(self, problem: Problem) -> Fit:
        """See ``Solver``."""
        return self._fit(problem, np.ones((1, len(problem.sample))))[0]

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[TreesFit, np.ndarray]:
        """See ``Solver``."""
        training, predictor = layout.training_sets(len(problem.sample))
        fit, index, shift = self._fit(problem, training)
        held_out = index.swapaxes(2, 3)[..., predictor[:, None], layout.rows[0]]
        return fit, by_inner_fold(held_out, shift, predictor)
