"""The default second regression: from the fit on all features to its mean given each feature set.

The first fit is a sum of smooth terms, a dense linear part and trees, and no one learner could
follow all three. So each part is followed in its own form, keeping what needs no hidden column, and
further trees then take up whatever the set can still explain.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from bayesstack.core.curves import ratio
from bayesstack.core.dense import penalised_step
from bayesstack.core.losses import SquaredError
from bayesstack.core.trees import Trees, without_columns
from bayesstack.learners.binning import FEWEST_TREES, Binned
from bayesstack.learners.boosting import TreesFit, boost
from bayesstack.learners.dense import DenseFit, standardised
from bayesstack.learners.indices import LEAST_NOISE, padded
from bayesstack.learners.mixture import SMOOTH, Mixture, NestedFit
from bayesstack.learners.problems import RealProblem
from bayesstack.learners.solver import Ensemble
from bayesstack.runtime import map_each, pad, take

_SETS_A_CALL = 16
_LEAST_GAIN = 5  # no split is believed if all that is left is this many times the noise


def _refit(item: Any, design: Array) -> Array:
    """Ridge coefficients without each set's hidden columns: the others take over what they can."""
    coefficients, penalty, weight, free = item
    lost = (coefficients * ~free[:, None]) @ design
    lost -= ratio(lost @ weight, weight.sum())[..., None]
    step = penalised_step(design, weight, (weight * lost) @ design.T, penalty, free[:, None])
    return coefficients * free[:, None] + step


def _dense_part(first: DenseFit, factor: np.ndarray, problem: RealProblem) -> DenseFit:
    sample, n_sets = problem.sample, len(problem.masks)
    scaling, design = sample.once(standardised)
    coefficients = pad(first.coefficients * factor[..., None], len(design), axis=2)
    free = pad(problem.masks, len(design), axis=1)

    def item_of(which: tuple[int, ...]) -> Any:
        fit, batch = which
        chosen = pad(free[batch * _SETS_A_CALL :][:_SETS_A_CALL], _SETS_A_CALL, mode="edge")
        return coefficients[fit], first.penalty[fit], padded(problem.fit_weights[fit]), chosen

    fits, outputs = factor.shape
    keys = list(np.ndindex(fits, -(-n_sets // _SETS_A_CALL)))
    found = map_each(_refit, item_of, keys, padded(design)).reshape(fits, -1, len(design))
    found = found[:, : n_sets * outputs]
    return DenseFit(scaling, found, 0 * found[..., 0], np.tile(first.penalty, n_sets))


def _kept_trees(first: TreesFit, factor: np.ndarray, masks: np.ndarray) -> Trees:
    """Each set's share of the first fit's trees, as fit x set, with room for more."""
    trees = jax.tree.map(lambda a: np.repeat(a, len(masks), axis=1), first.trees)
    for fit, chosen in np.ndindex(trees.size.shape):
        effect = trees.effect[fit, chosen] * factor[fit]
        visible = np.append(masks[chosen], False)  # with no features, splits name one column
        trees.effect[fit, chosen] = without_columns(trees.column[fit, chosen], effect, visible)
    room, used = trees.column.shape[2] + FEWEST_TREES, trees.effect.any((2, 3, 4))
    return Trees._make([*(pad(a, room, axis=2) for a in trees[:-1]), trees.size * used])


def _add_trees(trees: Trees, binned: Binned, left: np.ndarray, problem: RealProblem) -> np.ndarray:
    """Boost on what is left (fit x set x target x subject), in place. Gives the constants."""
    weights, scale = problem.fit_weights, problem.standardised()[2]
    constant = np.einsum("fstn,fn->fst", left, weights) / weights.sum(1)[:, None, None]
    left -= constant[..., None]
    left /= np.where(scale > 0, scale, np.inf)[:, None, :, None]
    squares = np.einsum("fstn,fstn,fn->fst", left, left, weights).mean(2)
    keys = [k for k in np.ndindex(squares.shape) if squares[k] > _LEAST_GAIN * LEAST_NOISE]
    if not keys:
        return constant

    def task_of(which: tuple[int, ...]) -> Any:
        fit, chosen = which
        loss = SquaredError(padded(left[which]), LEAST_NOISE)  # type: ignore[arg-type]
        return loss, weights[fit], problem.masks[chosen], left[which] * weights[fit]

    found = boost(binned, task_of, keys, FEWEST_TREES)[0]
    for k, which in enumerate(keys):
        more, start = take(found, k), trees.size[which]
        more = more._replace(effect=more.effect * scale[which[0]])
        for whole, part in zip(trees[:-1], more[:-1], strict=True):
            whole[which][start : start + FEWEST_TREES] = part[:FEWEST_TREES]
        trees.size[which] += more.size
    return constant


def project(
    first: Ensemble, slope: np.ndarray, problem: RealProblem, folds: Any
) -> tuple[Ensemble, pd.DataFrame]:
    """Regress the default library's fitted values on each set; and the smooth learners' weights.

    Args:
        first: The library's fit, on the first of the problem's columns.
        slope: Fit x target: how much the fitted values rise with its index, on average.
        problem: Those values as targets, and the sets.
        folds: The inner folds.
    """
    _, dense, trees = first.parts
    assert isinstance(dense, DenseFit) and isinstance(trees, TreesFit)
    sample, (fits, n_targets, _) = problem.sample, problem.targets.shape
    dense_factor, trees_factor = (first.weights[:, -2:] * slope[:, None]).swapaxes(0, 1)
    binned, outputs = sample.once(Binned.of, None), len(problem.masks) * n_targets
    original = sample.features.only(np.arange(len(trees.cuts)))
    is_rough = (np.arange(len(first.names)) >= len(SMOOTH))[:, None]
    rough_part = replace(first, weights=first.weights * is_rough, scale=slope, centre=0 * slope)
    rough = rough_part.predict(original, n_targets)
    smooth = Mixture(SMOOTH, folds).solve(replace(problem, targets=problem.targets - rough))

    one, zero = np.ones((fits, outputs)), np.zeros((fits, outputs))
    kept = TreesFit(binned.cuts, _kept_trees(trees, trees_factor, problem.masks), zero)
    parts = NestedFit(smooth), _dense_part(dense, dense_factor, problem), kept
    weights = np.ones((fits, len(parts), 1))
    second = Ensemble(parts, ("smooth", "dense", "trees"), weights, np.nan * weights, {}, zero, one)
    values = second.predict(sample.features, outputs).reshape(fits, -1, n_targets, len(sample))
    left = np.subtract(problem.targets[:, None], values, out=values)
    constant = _add_trees(kept.trees, binned, left, problem)
    return replace(second, centre=constant.reshape(fits, -1)), smooth.summary()
