"""Measuring what the learners may have missed, for the rule in ``intervals``.

A fitted predictor falls short of the best one, so its held-out score is too low, while its score on
its own training subjects is too high. For a well-tuned learner the two errors are about equal.
And a learner finds nothing at all of a signal that is too faint for the cohort's size.
"""

from collections.abc import Callable

import numpy as np

from bayesstack.core.arrays import Array, distinct, namespace, take
from bayesstack.core.control import indices, over
from bayesstack.core.estimation.evaluation import Evaluation
from bayesstack.core.estimation.intervals import unnoticed_share
from bayesstack.core.mapping import compiled
from bayesstack.core.streams import Stream

type Judge = Callable[[Array, Evaluation], Array]
"""Time x cell predictiveness, from set x time x subject predictions."""


@compiled
def _with_marker(
    prediction: Array, target: Array, weight: Array, noise: Array, share: Array
) -> Array:
    """Time x subject predictions, had they one more feature that explains a share of what is left.

    The feature is a little of the residual and much noise. The two results have opposite noise, so
    the mean of their scores is nearly free of it.
    """
    xp, residual, weight = namespace(prediction, target), target - prediction, weight / weight.sum()
    residual = residual - (residual @ weight)[:, None]
    noise = xp.sqrt(share * (1 - share) * (residual**2 @ weight)[:, None]) * noise
    return prediction + share * residual + xp.stack([noise, -noise])


def unnoticed_gain(
    plan: Evaluation,
    judge: Judge,
    held_out: Array,
    target: Array,
    weight: np.ndarray,
    widths: Array,
) -> Array:
    """Time x group: the gain from a simulated marker that is just too faint to be found.

    It matters only where the two sets predict alike, so it is found for whichever of them more
    groups share.

    Args:
        plan: The groups' cells.
        judge: Scores predictions under the measure.
        held_out: The predictions, as set x time x subject.
        target: What they predict, as time x subject.
        weight: The subjects' weights, which sum to their effective number.
        widths: How many columns each group adds.
    """
    xp, count = namespace(plan.contrasts, widths), plan.folds.shape[1]
    shares_small_set = distinct(plan.small)[1].max() < distinct(plan.large)[1].max()
    base = xp.where(shares_small_set, plan.small, plan.large)
    cases, case_of = distinct(xp.stack([base, widths], axis=1))
    shares = unnoticed_share(cases[:, 1], float(weight.sum()))
    noise = Stream.MARKER.generator(0).standard_normal(len(weight))
    three_sets = plan._replace(sets=np.arange(3), folds=np.ones((3, count), bool))

    def gain(case: Array) -> Array:
        plain = take(held_out, take(plan.sets, take(cases, case)[0]))
        better = _with_marker(plain, target, weight, noise, take(shares, case))
        values = judge(namespace(better).concatenate([plain[None], better]), three_sets)
        return values[:, 1:].mean(1) - values[:, 0]

    return over(gain, indices(len(cases), held_out))[case_of].T.clip(0)
