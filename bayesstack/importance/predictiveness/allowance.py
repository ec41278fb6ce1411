"""Measuring what the learners may have missed, for the rule in ``intervals``.

Both amounts are first found as squared errors. A simulated marker then shows what a squared error
is worth under the measure, so no measure needs a formula of its own.
"""

from collections.abc import Callable

import numpy as np

from bayesstack.compute.arrays import Array, distinct, namespace, take
from bayesstack.compute.control import indices, over
from bayesstack.compute.mapping import compiled
from bayesstack.core.streams import Stream
from bayesstack.importance.cohort import FeatureSets
from bayesstack.importance.intervals import unnoticed_share
from bayesstack.importance.predictiveness.evaluation import Evaluation

type Judge = Callable[[Array, Evaluation], Array]
"""Time x cell predictiveness, from set x time x subject predictions."""


@compiled
def _with_marker(
    prediction: Array, target: Array, weight: Array, noise: Array, share: Array
) -> tuple[Array, Array]:
    """Time x subject predictions, had they one more feature that explains a share of what is left.

    The feature is a little of the residual and much noise. The two results have opposite noise, so
    the mean of their scores is nearly free of it. The variance that it explains comes with them.
    """
    xp, residual, weight = namespace(prediction, target), target - prediction, weight / weight.sum()
    residual = residual - (residual @ weight)[:, None]
    explained = share * residual**2 @ weight
    noise = xp.sqrt((1 - share) * explained[:, None]) * noise
    return prediction + share * residual + xp.stack([noise, -noise]), explained


@compiled
def memorises(held_out: Array, seen: Array, target: Array, weight: Array, trained: Array) -> Array:
    """At each time, whether any set fits its training subjects a tenth better than others.

    Optimism measures the error of least squares, but a forest's is many times its error.
    """
    outside, inside = (over(lambda own: (own - target) ** 2 @ weight, a) for a in (held_out, seen))
    return (outside - inside > trained * outside / 10).any(0)


def instability(
    sets: FeatureSets, held_out: Array, seen: Array, weight: np.ndarray, folds: int
) -> Array:
    """Time x group: the variance, from one training set to another, of the change in prediction.

    Each subject is predicted by two folds' fits, which differ in one part in ``folds - 1`` of their
    training subjects. So half of their squared difference is that part of the variance. The
    predictions are set x time x subject, and the weights sum to one over the training subjects.
    """
    moved, shares = seen - held_out, sets.shares
    if shares is None:
        pairs, of_term = (sets.large[:, None], sets.small[:, None]), np.ones(1)
    else:
        pairs, of_term = (shares.large, shares.small), shares.weight

    def of_group(group: Array) -> Array:
        large, small = (take(moved, own) for own in take(pairs, group))
        return of_term @ ((large - small) ** 2 @ weight)

    return (folds - 1) / 2 * over(of_group, indices(len(sets.large), moved)).T


def marker_gain(
    plan: Evaluation,
    judge: Judge,
    held_out: Array,
    target: Array,
    weight: np.ndarray,
    widths: Array,
    least_share: float = 0.0,
) -> tuple[Array, Array]:
    """What a marker that is just too faint to be found would add, each as time x group.

    The first is under the measure, and the second in squared error. The marker is added to
    whichever of the two sets more groups share, since it matters most where they predict alike.

    Args:
        plan: The groups' cells.
        judge: Scores predictions under the measure.
        held_out: The predictions, as set x time x subject.
        target: What they predict, as time x subject.
        weight: The subjects' weights, which sum to the effective number that were trained on.
        widths: How many columns each group adds.
        least_share: Makes the marker explain at least this share of the unexplained variance.
    """
    xp, count = namespace(plan.contrasts, widths), plan.folds.shape[1]
    shares_small_set = distinct(plan.small)[1].max() < distinct(plan.large)[1].max()
    base = xp.where(shares_small_set, plan.small, plan.large)
    cases, case_of = distinct(xp.stack([base, widths], axis=1))
    shares = unnoticed_share(cases[:, 1], float(weight.sum())).clip(least_share)
    noise = Stream.MARKER.generator(0).standard_normal(len(weight))
    three_sets = plan._replace(sets=np.arange(3), folds=np.ones((3, count), bool))

    def gains(case: Array) -> tuple[Array, Array]:
        plain = take(held_out, take(plan.sets, take(cases, case)[0]))
        both, explained = _with_marker(plain, target, weight, noise, take(shares, case))
        values = judge(namespace(both).concatenate([plain[None], both]), three_sets)
        return (values[:, 1:].mean(1) - values[:, 0]).clip(0), explained

    gain, explained = over(gains, indices(len(cases), held_out))
    return gain[case_of].T, explained[case_of].T
