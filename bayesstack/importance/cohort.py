"""The arrays of one analysis: the subjects, their folds, and the feature sets to compare.

``running`` and ``pure`` build a ``Cohort`` for each repeat. The stages of the ``pipeline`` read it,
along with the ``FeatureSets``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, distinct, is_traced, namespace
from bayesstack.core.sample import Sample, Survival
from bayesstack.importance.predictiveness.shares import ShapleyTerms

type Outcome = Survival | np.ndarray
type Kind = Literal["censored", "binary", "continuous"]

# Models are fitted to this many rows times sqrt(n). ``default_training_rows`` gives the reason.
_ROWS_PER_ROOT = 200
# With rare events, n counts as at most this many subjects for each case. Raising it fits models to
# fewer rows.
_SUBJECTS_PER_CASE = 4


def outcome_kind(outcome: Outcome) -> Kind:
    """Say whether an outcome is censored, binary or continuous."""
    if isinstance(outcome, Survival):
        return "censored"
    return "binary" if np.isin(outcome, (0, 1)).all() else "continuous"


def effective_weights(weight: np.ndarray) -> np.ndarray:
    """Scale sampling weights to sum to Kish's effective size, which learners can take as n."""
    relative = weight / weight.max()
    return relative * (relative.sum() / (relative**2).sum())


def default_training_rows(outcome: Outcome, weight: np.ndarray) -> int:
    """Return the default number of rows to fit models to, which may exceed the number there are.

    An error in a fitted model enters the estimate squared, so the bias falls as 1 / m with the
    training size m, while the standard error falls as 1 / sqrt(n). With m = 200 sqrt(n), their
    ratio stays what it is at n = 40,000. Rare events count as a smaller n under the root, and so
    get more rows, unless the outcome is traced and they cannot be counted.
    """
    n = len(weight)
    kind = outcome_kind(outcome)
    rarer_count = n
    if kind != "continuous" and not is_traced(outcome):
        cases = int(
            (outcome.wanted if isinstance(outcome, Survival) else outcome)[weight > 0].sum()
        )
        rarer_count = cases if kind == "censored" else min(cases, n - cases)
    return int(
        n * _ROWS_PER_ROOT / np.sqrt(max(min(_SUBJECTS_PER_CASE * rarer_count, weight.sum()), 1))
    )


@dataclass(frozen=True, kw_only=True)
class Cohort(Sample):
    """A sample with its outcomes, and with the folds and the seed of one repeat of an analysis.

    Attributes:
        outcome: The subjects' outcomes, which may be censored.
        folds: Each subject's fold.
        count: The number of folds.
        trained: The rows that models are fitted to.
    """

    outcome: Outcome
    folds: Array
    count: int
    trained: np.ndarray

    @classmethod
    def with_training_rows(
        cls,
        sample: Sample,
        outcome: Outcome,
        folds: Array,
        count: int,
        training_rows: int | None,
        rng: np.random.Generator,
    ) -> "Cohort":
        """Make a cohort whose models are fitted to all rows or, if it is large, a random sample."""
        n = len(sample)
        most_rows = training_rows or default_training_rows(outcome, sample.weight)
        rows = np.arange(n) if most_rows >= n else np.sort(rng.choice(n, most_rows, replace=False))
        return cls(**sample.contents(), outcome=outcome, folds=folds, count=count, trained=rows)

    @cached_property
    def kind(self) -> Kind:
        """Whether the outcome is censored, binary or continuous."""
        return outcome_kind(self.outcome)

    @cached_property
    def training(self) -> Sample:
        """The subjects that models are fitted to."""
        return self[:] if len(self.trained) == len(self) else self[self.trained]

    def release_training(self) -> None:
        """Let go of ``training``, and so of the design matrices that the fits have cached in it."""
        vars(self).pop("training", None)

    @property
    def fit_weights(self) -> Array:
        """The weights of each fold's fit, as fold x training row. The fold's own rows get zero."""
        outside_fold = self.folds[self.trained] != np.arange(self.count)[:, None]
        return self.weight[self.trained] * outside_fold

    @property
    def trained_share(self) -> float:
        """The weighted share of subjects that models are fitted to."""
        return float(self.weight[self.trained].sum() / self.weight.sum())

    def seen_by(self) -> Array:
        """Return, for each training row, a fold whose model was trained on it: the next fold."""
        return (self.folds[self.trained] + 1) % self.count

    def held_out_and_seen(
        self, predict: Callable[[np.ndarray, Array], Array]
    ) -> tuple[Array, Array]:
        """Return held-out and in-sample predictions, each with subjects as its last axis.

        The first are for every subject, from its own fold. The second are for the training rows,
        from the fold that ``seen_by`` names. ``predict`` takes some row numbers, and the fold that
        is to predict each.
        """
        return predict(np.arange(len(self)), self.folds), predict(self.trained, self.seen_by())


class FeatureSets(NamedTuple):
    """The feature sets whose predictions are compared.

    Attributes:
        masks: Set x encoded column: the columns that each set may use.
        large: For each group, the number of the set with it.
        small: For each group, the number of the set without it.
        shares: For Shapley importance, the pairs of sets to average over. ``large`` is then the set
            of all the groups, and ``small`` the set of all but one.
    """

    masks: Array
    large: Array
    small: Array
    shares: ShapleyTerms | None = None

    @classmethod
    def from_masks(cls, large: Array, small: Array) -> "FeatureSets":
        """Find the distinct sets among two masks of group x column."""
        masks, position = distinct(namespace(large, small).concatenate([large, small]))
        return cls(masks, *position.reshape(2, -1))

    @property
    def added(self) -> Array:
        """Group x encoded column: the columns that each group adds to the set without it."""
        return self.masks[self.large] & ~self.masks[self.small]
