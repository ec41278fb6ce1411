"""What ``guarded`` allows for the learners' own error.

A fitted predictor falls short of the best one, so its held-out score is too low, while its score on
its own training subjects is too high. For a well-tuned learner the two errors are about equal.
And a learner finds nothing at all of a signal that is too faint for the cohort's size.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesstack.data.values import generator
from bayesstack.importance.evaluation import Cells, Plan
from bayesstack.importance.inference import Contrast

# The training error over the held-out error. A learner below the second value begins to memorise
# its subjects, which breaks the rule; below the first, its optimism says nothing of its error.
_MEMORISING, _TUNED = 0.45, 0.7
_MOST_HIDDEN = 0.5

type Judge = Callable[[np.ndarray, Cells], np.ndarray]
"""Some cells' predictiveness, from set x time x subject predictions."""


def headroom(shortfall: np.ndarray, gain: np.ndarray, se: np.ndarray) -> np.ndarray:
    """How much importance the learners' error may hide, given half of the group's optimism.

    A dense learner's optimism shows about all of its error. One that selects also misses the finer
    parts of what it finds. In simulations they came to several times its optimism, or a fifth of
    the gain, but to less than two standard errors.
    """
    missed = 7 * shortfall.clip(0) + 0.2 * gain.clip(0)
    return np.maximum(1.25 * shortfall, np.minimum(missed, 1.7 * se))


def hidden_share(columns: np.ndarray, subjects: float, alpha: float) -> np.ndarray:
    """The share of the unexplained variance that so many columns could explain unnoticed.

    Noise explains about ``columns / subjects``. This is how much more it does in a lucky cohort.
    """
    excess = special.chdtri(np.maximum(columns, 1), alpha / 2) - columns
    return np.clip(excess / subjects, 0, _MOST_HIDDEN) * (columns > 0)


def with_hidden_signal(
    prediction: np.ndarray, target: np.ndarray, weight: np.ndarray, share: float
) -> np.ndarray:
    """Time x subject predictions, had they one more feature that explains a share of what is left.

    The feature is a little of the residual and much noise. The two results have opposite noise, so
    the mean of their scores is nearly free of it.
    """
    residual = target - prediction
    residual = residual - np.average(residual, -1, weight, keepdims=True)
    variance = np.average(residual**2, -1, weight, keepdims=True)
    noise = np.sqrt(share * (1 - share) * variance) * generator(0).standard_normal(len(weight))
    return prediction + share * residual + np.stack([noise, -noise])


@dataclass(frozen=True)
class LearnersError:
    """What shows the error of one measure's oracles.

    Attributes:
        held_out: Set x time x subject predictions, from fits without the subject.
        seen: Likewise from fits with the subject, for a share ``trained`` of the subjects.
        trained: That share.
        target: Time x subject: what they predict.
        weight: The subjects' weights.
        widths: How many columns each group adds.
    """

    held_out: np.ndarray
    seen: np.ndarray
    trained: float
    target: np.ndarray
    weight: np.ndarray
    widths: np.ndarray

    def trust(self) -> np.ndarray:
        """How far optimism measures the error at each time, from 0 to 1, for every set alike."""
        outside, inside = (
            np.array([(values - self.target) ** 2 @ self.weight for values in predictions])
            for predictions in (self.held_out, self.seen)
        )
        remaining = 1 - (outside - inside) / (self.trained * outside + 1e-300)
        return ((remaining.min(0) - _MEMORISING) / (_TUNED - _MEMORISING)).clip(0, 1)

    def undetectable(
        self, plan: Plan, values: np.ndarray, judge: Judge, alpha: float
    ) -> np.ndarray:
        """Time x group: the largest gain that could have gone unnoticed.

        It matters only where the two sets predict alike, so it is found for whichever of them more
        groups share.
        """
        count = plan.cells.folds.shape[1]
        subjects = self.weight.sum() * self.trained * (count - 1) / count
        base = min(plan.large, plan.small, key=lambda cells: len(np.unique(cells)))
        opposite, time = np.indices((2, len(base))).reshape(2, -1)
        cells = Cells(opposite, time, np.ones((len(time), count), bool))
        gains = np.empty(base.shape)
        for cell, width in set(zip(base[0].tolist(), self.widths.tolist(), strict=True)):
            prediction = self.held_out[plan.cells.feature_set[cell]]
            share = float(hidden_share(np.array(width), subjects, alpha))
            better = judge(with_hidden_signal(prediction, self.target, self.weight, share), cells)
            groups = (base[0] == cell) & (self.widths == width)
            gains[:, groups] = better.reshape(2, -1, 1).mean(0) - values[base[:, groups]]
        return gains

    def allow(
        self, contrast: Contrast, plan: Plan, values: np.ndarray, judge: Judge, alpha: float
    ) -> Contrast:
        """Add half of each set's optimism, given each cell's held-out predictiveness."""
        shortfall = (judge(self.seen, plan.cells) - values) / (2 * self.trained)
        large, small, trust = shortfall[plan.large], shortfall[plan.small], self.trust()[:, None]
        return replace(
            contrast,
            large=contrast.large + trust * large,
            small=contrast.small + trust * small,
            allowance=trust * (large - small),
            headroom=headroom(
                large - small, contrast.large - contrast.small, np.sqrt(contrast.variance)
            ),
            undetectable=self.undetectable(plan, values, judge, alpha),
        )
