"""The Super Learner: a cross-validated convex combination of learners."""

from collections.abc import Sequence
from typing import Any

from bayesstack.core.fitting.mixture import Mixture
from bayesstack.data.folds import inner_folds
from bayesstack.errors import InputError
from bayesstack.learners.base import Learner
from bayesstack.learners.outside import as_solver


class SuperLearner(Learner):
    """Non-negative weights that sum to one and minimise the cross-validated loss.

    Real outcomes are mixed under squared error, and binary ones on the log-odds scale under log
    loss. All of a subject's stacked rows share a fold. A learner that raises is left out, with a
    warning, and its message is kept in the summary. If ``Ridge()`` is a member, a weak prior
    favours it until another is clearly better, which steadies the weights in small cohorts.

    Args:
        learners: Ours or scikit-learn's. By default ``Mean()``, ``Linear(normal_scores=True)``,
            ``Additive()``, ``Interactions()``, ``Ridge()`` and ``BoostedTrees()``.
        folds: The number of inner folds, or a fold label for each row.
    """

    def __init__(self, learners: Sequence[Any] | None = None, folds: Any = 5) -> None:
        self.learners = learners
        self.folds = folds

    def solver(self) -> Mixture:
        """See ``Learner``."""
        if self.learners is None:
            return Mixture(folds=inner_folds(self.folds))
        if not isinstance(self.learners, list | tuple) or not self.learners:
            raise InputError(f"learners is {self.learners!r}. Give a list of at least one learner.")
        return Mixture(tuple(map(as_solver, self.learners)), inner_folds(self.folds))
