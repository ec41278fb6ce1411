"""The arrays of one analysis: the subjects, their folds, and the feature sets to compare."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, distinct, is_traced, namespace, put
from bayesstack.core.sample import Sample, Survival
from bayesstack.importance.predictiveness.shares import ShapleyTerms

type Outcome = Survival | np.ndarray
type Kind = Literal["censored", "binary", "continuous"]

_ROWS_PER_ROOT = 200  # Models train on this many rows times the root of n: see below.


def outcome_kind(outcome: Outcome) -> Kind:
    """What sort of outcome it is."""
    if isinstance(outcome, Survival):
        return "censored"
    return "binary" if np.isin(outcome, (0, 1)).all() else "continuous"


def effective_weights(weight: np.ndarray) -> np.ndarray:
    """Sampling weights scaled to sum to Kish's effective size, which a learner may trust."""
    relative = weight / weight.max()
    return relative * (relative.sum() / (relative**2).sum())


def default_training_rows(outcome: Outcome, weight: np.ndarray) -> int:
    """How many rows to fit models to, by default.

    An error in a fitted model enters the estimate squared, so its bias falls as one over the
    training size m, while the standard error falls as one over the root of n. With m = 200 root n,
    their ratio stays what it is at n = 40,000. Rare events count as a smaller n, unless traced.
    """
    n, kind = len(weight), outcome_kind(outcome)
    rare = n
    if kind != "continuous" and not is_traced(outcome):
        cases = int(
            (outcome.wanted if isinstance(outcome, Survival) else outcome)[weight > 0].sum()
        )
        rare = cases if kind == "censored" else min(cases, n - cases)
    return int(n * _ROWS_PER_ROOT / np.sqrt(max(min(4 * rare, weight.sum()), 1)))


@dataclass(frozen=True)
class Cohort:
    """The subjects of one repeat of an analysis.

    Attributes:
        sample: Their features and weights, and the repeat's seed.
        outcome: Censored or not.
        folds: Each subject's fold.
        count: The number of folds.
        trained: The rows that models are fitted to.
    """

    sample: Sample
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
        """Models are fitted to all rows or, in a large cohort, to a random sample."""
        n, most = len(sample), training_rows or default_training_rows(outcome, sample.weight)
        rows = np.arange(n) if most >= n else np.sort(rng.choice(n, most, replace=False))
        return cls(sample, outcome, folds, count, rows)

    @cached_property
    def kind(self) -> Kind:
        """That of the outcome."""
        return outcome_kind(self.outcome)

    @cached_property
    def training(self) -> Sample:
        """The subjects that models are fitted to."""
        return self.sample if len(self.trained) == len(self.sample) else self.sample[self.trained]

    @property
    def fit_weights(self) -> Array:
        """Fold x training subject: zeros for the fold's own."""
        others = self.folds[self.trained] != np.arange(self.count)[:, None]
        return self.sample.weight[self.trained] * others

    @property
    def trained_share(self) -> float:
        """The weighted share of subjects that models are fitted to."""
        return float(self.sample.weight[self.trained].sum() / self.sample.weight.sum())

    def seen_by(self) -> Array:
        """A fit that was trained on each subject if there is any, or else its own fold's."""
        return put(self.folds, self.trained, (self.folds[self.trained] + 1) % self.count)

    def held_out_and_seen(
        self, predict: Callable[[np.ndarray, Array], Array]
    ) -> tuple[Array, Array]:
        """Output x subject, from each subject's own fold and from the fold that ``seen_by`` names.

        ``predict`` takes some row numbers, and the fold that is to predict each.
        """
        rows = self.trained
        held_out = predict(np.arange(len(self.sample)), self.folds)
        seen = predict(rows, self.seen_by()[rows])
        return held_out, put(held_out, np.s_[:, rows], seen)


class FeatureSets(NamedTuple):
    """The feature sets that groups are judged by.

    Attributes:
        masks: Set x encoded column: what each may see.
        large: Each group's large set.
        small: Its small set.
        shares: For Shapley importance, the sets that it averages over. Those two are then all the
            groups, and all but this one.
    """

    masks: Array
    large: Array
    small: Array
    shares: ShapleyTerms | None = None

    @classmethod
    def from_masks(cls, large: Array, small: Array) -> "FeatureSets":
        """The distinct sets among two masks of group x column."""
        masks, position = distinct(namespace(large, small).concatenate([large, small]))
        return cls(masks, *position.reshape(2, -1))

    @property
    def added(self) -> Array:
        """Group x encoded column: what its large set has and its small set lacks."""
        return self.masks[self.large] & ~self.masks[self.small]
