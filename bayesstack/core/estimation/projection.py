"""The default second regression: from the fit on all features to its mean given each feature set.

The first fit is a sum of smooth terms, a dense linear part and trees, and no one learner could
follow all three. So each part is followed in its own form, keeping what needs no hidden column, and
further trees then take up whatever the set can still explain.
"""

from dataclasses import replace

import jax
import numpy as np

from bayesstack.core.arrays import Array, Tree, namespace, pad, take
from bayesstack.core.control import cond
from bayesstack.core.dense import penalised_step
from bayesstack.core.fitting.binning import FEWEST_TREES, Binned
from bayesstack.core.fitting.boosting import Task, TreesFit, TreeSolver, boost
from bayesstack.core.fitting.indices import LEAST_NOISE, padded, real_outcomes
from bayesstack.core.fitting.layout import InnerFolds
from bayesstack.core.fitting.mixture import SMOOTH, Mixture
from bayesstack.core.fitting.problems import RealProblem
from bayesstack.core.fitting.ridge import RidgeFit, RidgeSolver, standardised
from bayesstack.core.fitting.solver import Ensemble, NestedFit, solve
from bayesstack.core.mapping import compiled, each
from bayesstack.core.numbers import ratio
from bayesstack.core.trees import Trees, without_columns

_SETS_A_CALL = 16
_LEAST_GAIN = 5  # no split is believed if all that is left is this many times the noise


def _refit(item: Tree, design: jax.Array) -> Array:
    """Ridge coefficients without each set's hidden columns: the others take over what they can."""
    coefficients, penalty, weight, free = item
    lost = (coefficients * ~free[:, None]) @ design
    lost -= ratio(lost @ weight, weight.sum())[..., None]
    step = penalised_step(design, weight, (weight * lost) @ design.T, penalty, free[:, None])
    return coefficients * free[:, None] + step


def _ridge_part(first: RidgeFit, factor: Array, problem: RealProblem) -> RidgeFit:
    (scaling, design), n_sets = problem.sample.once(standardised), len(problem.masks)
    coefficients = pad(first.coefficients * factor[..., None], len(design), axis=2)
    by_fit = (coefficients, first.penalty, padded(problem.fit_weights))
    batches = -(-n_sets // _SETS_A_CALL)
    free = pad(pad(problem.masks, len(design), axis=1), batches * _SETS_A_CALL, mode="edge")

    def item_of(fit: Array, batch: Array) -> Tree:
        return *take(by_fit, fit), take(free.reshape(batches, _SETS_A_CALL, -1), batch)

    fits, outputs = factor.shape
    found = each(_refit, item_of, (fits, batches), padded(design))
    found = found.reshape(fits, -1, len(design))[:, : n_sets * outputs]
    return RidgeFit(scaling, found, 0 * found[..., 0], namespace(found).tile(first.penalty, n_sets))


@compiled
def _kept_trees(first: Trees, factor: Array, masks: Array) -> Trees:
    """Each set's share of the first fit's trees, as fit x set, with room for more."""
    xp, effect = namespace(first, masks), first.effect[:, 0] * factor[:, None, None]
    visible = pad(masks, masks.shape[1] + 1, axis=1)  # with no features, splits name one column
    effect = without_columns(first.column[:, 0], effect, visible).swapaxes(0, 1)
    trees = jax.tree.map(lambda a: xp.repeat(a, len(masks), axis=1), first)._replace(effect=effect)
    length, used = effect.shape[2] + FEWEST_TREES, effect.any((2, 3, 4))
    return Trees._make([*(pad(a, length, axis=2) for a in trees[:-1]), trees.size * used])


@compiled
def _what_is_left(
    fitted: Array, targets: Array, weights: Array, scale: Array
) -> tuple[Array, Array, Array]:
    """Residuals as fit x set x target x subject, on the targets' scale; their means; and where
    they are large enough for trees."""
    xp, share = namespace(fitted), weights / weights.sum(1, keepdims=True)
    left = targets[:, None] - fitted.reshape(len(fitted), -1, *targets.shape[1:])
    constant = xp.einsum("fstn,fn->fst", left, share)
    left -= constant[..., None]
    left /= xp.where(scale > 0, scale, np.inf)[:, None, :, None]
    squares = xp.einsum("fstn,fstn,fn->fst", left, left, weights).mean(2)
    return left, constant, squares > _LEAST_GAIN * LEAST_NOISE


@compiled
def _joined(trees: Trees, more: Trees, scale: Array) -> Trees:
    """Further trees, fitted to standardised targets, after those in use."""
    xp, length = namespace(trees, more), trees.column.shape[2]
    more = more._replace(effect=more.effect * scale[:, None, None, None])
    number, size = xp.arange(length), trees.size[..., None]
    source = xp.where(number < size, number, length + (number - size).clip(max=FEWEST_TREES - 1))
    index = *np.indices((*trees.size.shape, 1), sparse=True)[:2], source
    parts = [xp.concatenate(both, 2)[index] for both in zip(trees[:-1], more[:-1], strict=True)]
    return Trees._make([*parts, trees.size + more.size])


def project(
    first: Ensemble, slope: Array, problem: RealProblem, folds: InnerFolds
) -> tuple[Ensemble, Ensemble]:
    """Regress the default library's fitted values on each set. Also gives the smooth part alone.

    Args:
        first: The library's fit, on the first of the problem's columns.
        slope: Fit x target: how much the fitted values rise with its index, on average.
        problem: Those values as targets, and the sets.
        folds: The inner folds.
    """
    (ridge,), (trees,) = (
        [p for p in first.parts if type(p) is kind] for kind in (RidgeFit, TreesFit)
    )
    assert isinstance(ridge, RidgeFit) and isinstance(trees, TreesFit)
    rough_names, sample = (RidgeSolver().name, TreeSolver().name), problem.sample
    ridge_factor, trees_factor = (
        first.weights[:, first.names.index(n)] * slope for n in rough_names
    )
    is_rough = np.isin(first.names, rough_names)[:, None]
    rough = replace(first, weights=first.weights * is_rough, scale=slope, centre=0 * slope)
    original = replace(sample.features, values=sample.values[:, : sample.width])
    without_rough = replace(problem, targets=problem.targets - rough.predict(original))
    smooth = solve(Mixture(SMOOTH, folds), without_rough)

    binned, weights = sample.once(Binned.of, None), problem.fit_weights
    zero = np.zeros((len(weights), len(problem.masks) * slope.shape[1]))
    kept = TreesFit(binned.cuts, _kept_trees(trees.trees, trees_factor, problem.masks), zero)
    parts = NestedFit(smooth), _ridge_part(ridge, ridge_factor, problem), kept
    second = Ensemble.summed(parts, ("smooth", "ridge", "trees"), len(zero))
    second = replace(second, centre=zero, scale=zero + 1)
    scale = problem.standardised()[2]
    left, constant, wanted = _what_is_left(
        second.predict(sample.features), problem.targets, weights, scale
    )

    def task_of(fit: Array, chosen: Array) -> Task:
        own, weight = take(left, (fit, chosen)), take(weights, fit)
        return Task(real_outcomes(own), weight, take(problem.masks, chosen), own * weight)

    def with_more_trees() -> Trees:
        more = boost(binned, task_of, wanted.shape, FEWEST_TREES, wanted=wanted).trees
        return _joined(kept.trees, more, scale)

    parts = *parts[:2], replace(kept, trees=cond(wanted.any(), with_more_trees, lambda: kept.trees))
    return replace(second, parts=parts, centre=constant.reshape(zero.shape)), smooth
