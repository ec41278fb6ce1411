"""What ``guarded`` allows for the learners' own error.

A fitted predictor falls short of the best one, so its held-out score is too low, while its score on
its own training subjects is too high. For a well-tuned learner the two errors are about equal.
And a learner finds nothing at all of a signal that is too faint for the cohort's size.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesstack.core.arrays import Array, distinct, namespace, take
from bayesstack.core.control import indices, over
from bayesstack.core.estimation.evaluation import Evaluation
from bayesstack.core.estimation.inference import Comparison
from bayesstack.core.mapping import compiled
from bayesstack.core.numbers import chi_squared_critical, tiny
from bayesstack.core.streams import Stream

# The training error over the held-out error. A learner below the second value begins to memorise
# its subjects, which breaks the rule; below the first, its optimism says nothing of its error.
_MEMORISING, _TUNED = 0.45, 0.7
_MOST_HIDDEN = 0.5

type Judge = Callable[[Array, Evaluation], Array]
"""Time x cell predictiveness, from set x time x subject predictions."""


def headroom(shortfall: Array, gain: Array, se: Array) -> Array:
    """How much importance the learners' error may hide, given half of the group's optimism.

    A dense learner's optimism shows about all of its error. One that selects also misses the finer
    parts of what it finds. In simulations they came to several times its optimism, or a fifth of
    the gain, but to less than two standard errors.
    """
    xp = namespace(shortfall, gain, se)
    missed = 7 * shortfall.clip(0) + 0.2 * gain.clip(0)
    return xp.maximum(1.25 * shortfall, xp.minimum(missed, 1.7 * se))


def hidden_share(columns: Array, subjects: float, alpha: float) -> Array:
    """The share of the unexplained variance that so many columns could explain unnoticed.

    Noise explains about ``columns / subjects``. This is how much more it does in a lucky cohort.
    """
    excess = chi_squared_critical(columns.clip(1), alpha / 2) - columns
    return (excess / subjects).clip(0, _MOST_HIDDEN) * (columns > 0)


@compiled
def with_hidden_signal(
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


class LearnersError(NamedTuple):
    """What shows the error of one measure's oracles.

    Attributes:
        held_out: Set x time x subject predictions, from fits without the subject.
        seen: Likewise from fits with the subject, for a share ``trained`` of the subjects.
        trained: That share.
        target: Time x subject: what they predict.
        weight: The subjects' weights.
        widths: How many columns each group adds.
    """

    held_out: Array
    seen: Array
    trained: float
    target: Array
    weight: np.ndarray
    widths: Array

    @compiled
    def trust(self) -> Array:
        """How far optimism measures the error at each time, from 0 to 1, for every set alike."""
        outside, inside = (
            over(lambda values: (values - self.target) ** 2 @ self.weight, predictions)
            for predictions in (self.held_out, self.seen)
        )
        remaining = 1 - (outside - inside) / (self.trained * outside + tiny(outside))
        return ((remaining.min(0) - _MEMORISING) / (_TUNED - _MEMORISING)).clip(0, 1)

    def undetectable(self, plan: Evaluation, values: Array, judge: Judge, alpha: float) -> Array:
        """Time x group: the largest gain that could have gone unnoticed.

        It matters only where the two sets predict alike, so it is found for whichever of them more
        groups share.
        """
        count, xp = plan.folds.shape[1], namespace(plan.contrasts, self.widths)
        subjects = float(self.weight.sum()) * self.trained * (count - 1) / count
        base = xp.where(shares_small_set(plan), plan.small, plan.large)
        cases, case_of = distinct(xp.stack([base, self.widths], axis=1))
        shares = hidden_share(cases[:, 1], subjects, alpha)
        noise = Stream.HIDDEN_SIGNAL.generator(0).standard_normal(len(self.weight))
        opposite = plan._replace(sets=np.arange(2), folds=np.ones((2, count), bool))

        def better(case: Array) -> Array:
            prediction = take(self.held_out, take(plan.sets, take(cases, case)[0]))
            inputs = prediction, self.target, self.weight, noise, take(shares, case)
            return judge(with_hidden_signal(*inputs), opposite).mean(1)

        return over(better, indices(len(cases), values))[case_of].T - values[:, base]

    def allow(
        self, found: Comparison, plan: Evaluation, values: Array, judge: Judge, undetectable: Array
    ) -> Comparison:
        """Add half of each set's optimism, given each cell's held-out predictiveness."""
        shortfall = (judge(self.seen, plan) - values) / (2 * self.trained)
        large, small = shortfall[:, plan.large], shortfall[:, plan.small]
        return _allowed(found, large, small, self.trust()[:, None], undetectable)


def shares_small_set(plan: Evaluation) -> Array:
    """Whether the groups have fewer distinct small sets than large ones."""
    return distinct(plan.small)[1].max() < distinct(plan.large)[1].max()


@compiled
def _allowed(
    found: Comparison, large: Array, small: Array, trust: Array, undetectable: Array
) -> Comparison:
    return found._replace(
        large=found.large + trust * large,
        small=found.small + trust * small,
        allowance=trust * (large - small),
        headroom=headroom(large - small, found.large - found.small, found.variance**0.5),
        undetectable=undetectable,
    )
