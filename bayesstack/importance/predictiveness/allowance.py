"""How much importance the learners may have missed, for the default limits in ``intervals``.

``Scoring.estimate`` measures two amounts under guarded inference: the *instability* of the fits
from one training set to another, and the gain from a signal so faint that it would go *unnoticed*.
Both are first found as squared errors. A simulated marker, which is an extra feature of known
strength, then shows what a squared error is worth under the measure. So no measure needs a formula
of its own.
"""

from collections.abc import Callable

import numpy as np

from bayesstack.compute.arrays import Array, distinct, namespace, take
from bayesstack.compute.control import indices, over
from bayesstack.core.streams import Stream
from bayesstack.importance.cohort import FeatureSets
from bayesstack.importance.intervals import unnoticed_share
from bayesstack.importance.predictiveness.evaluation import Evaluation

# A learner is taken to memorise if its training error is below its held-out error by more than one
# part in this many. Raising it withholds the allowance from more learners.
_MEMORISING_PARTS = 10

type Judge = Callable[[Array, Evaluation], Array]
"""Scores predictions, given as set x time x subject, and returns predictiveness as time x cell."""


def _with_marker(
    prediction: Array, target: Array, weight: Array, noise: Array, share: Array
) -> tuple[Array, Array]:
    """Return predictions as if one more feature explained a share of the residual variance.

    The feature is a little of the residual and much noise. There are two versions of the time x
    subject predictions, with opposite noise, so that the mean of their scores is nearly free of it.
    The second result is the variance that the feature explains at each time.
    """
    xp = namespace(prediction, target)
    residual = target - prediction
    weight = weight / weight.sum()
    residual = residual - (residual @ weight)[:, None]
    explained = share * residual**2 @ weight
    noise = xp.sqrt((1 - share) * explained[:, None]) * noise
    return prediction + share * residual + xp.stack([noise, -noise]), explained


def memorises(held_out: Array, seen: Array, target: Array, weight: Array, trained: Array) -> Array:
    """Return, for each time, whether any set fits its training subjects a tenth better than others.

    Optimism, the gap between those two scores, measures the error of least squares. But a forest's
    optimism is many times its error, so it must not be used as an allowance.
    """
    held_out_error, training_error = (
        over(lambda prediction: (prediction - target) ** 2 @ weight, a) for a in (held_out, seen)
    )
    return (held_out_error - training_error > trained * held_out_error / _MEMORISING_PARTS).any(0)


def instability(
    sets: FeatureSets, held_out: Array, seen: Array, weight: np.ndarray, folds: int
) -> Array:
    """Return how much each group's change in prediction varies from one training set to another.

    The result is a variance, as time x group. Each subject is predicted by two folds' fits, which
    differ in one part in ``folds - 1`` of their training subjects. So half of their squared
    difference is that part of the variance. The predictions are set x time x subject, and the
    weights sum to one over the training subjects.
    """
    shares = sets.shares
    if shares is None:
        pairs = sets.large[:, None], sets.small[:, None]
        term_weight = np.ones(1)
    else:
        pairs = shares.large, shares.small
        term_weight = shares.weight

    def of_group(group: Array) -> Array:
        large, small = (
            take(seen, numbers) - take(held_out, numbers) for numbers in take(pairs, group)
        )
        return term_weight @ ((large - small) ** 2 @ weight)

    return (folds - 1) / 2 * over(of_group, indices(len(sets.large), seen)).T


def marker_gain(
    plan: Evaluation,
    judge: Judge,
    held_out: Array,
    target: Array,
    weight: np.ndarray,
    widths: Array,
    least_share: float = 0.0,
) -> tuple[Array, Array]:
    """Return what a marker would add if it were just too faint for the learners to find.

    The marker is added to whichever of a group's two sets more groups share, since it matters most
    where the two predict alike.

    Args:
        plan: The cells that each group compares.
        judge: Scores predictions under the measure.
        held_out: The predictions, as set x time x subject.
        target: What they predict, as time x subject.
        weight: The subjects' weights, which sum to the effective number that were trained on.
        widths: How many columns each group adds.
        least_share: Makes the marker explain at least this share of the unexplained variance.

    Returns:
        The gain under the measure, and the gain in squared error, each as time x group.
    """
    xp = namespace(plan.contrasts, widths)
    fold_count = plan.folds.shape[1]
    shares_small_set = distinct(plan.small)[1].max() < distinct(plan.large)[1].max()
    base = xp.where(shares_small_set, plan.small, plan.large)
    # Groups with the same base set and the same number of columns share one simulation.
    cases, case_of = distinct(xp.stack([base, widths], axis=1))
    shares = unnoticed_share(cases[:, 1], float(weight.sum())).clip(least_share)
    noise = Stream.MARKER.generator(0).standard_normal(len(weight))
    three_sets = plan._replace(sets=np.arange(3), folds=np.ones((3, fold_count), bool))

    def gains(case: Array) -> tuple[Array, Array]:
        unmarked = take(held_out, take(plan.sets, take(cases, case)[0]))
        marked, explained = _with_marker(unmarked, target, weight, noise, take(shares, case))
        values = judge(namespace(marked).concatenate([unmarked[None], marked]), three_sets)
        return (values[:, 1:].mean(1) - values[:, 0]).clip(0), explained

    gain, explained = over(gains, indices(len(cases), held_out))
    return gain[case_of].T, explained[case_of].T
