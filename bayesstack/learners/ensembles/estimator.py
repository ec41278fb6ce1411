"""``SuperLearner``, as users pass it to other models.

The rest of this folder does the fitting. It does not import this module, because a default ``vim``
needs no scikit-learn, which is slow to import.
"""

from collections.abc import Sequence

from sklearn.base import BaseEstimator

from bayesstack.data.folds import inner_folds
from bayesstack.errors import InputError
from bayesstack.hints import Folds
from bayesstack.learners.base import Learner
from bayesstack.learners.ensembles.super_learner import SuperLearnerSolver
from bayesstack.learners.outside import as_solver


class SuperLearner(Learner):
    """A weighted average of learners, with the weights that minimise the cross-validated loss.

    The prediction is ``sum_k w[k] f_k(x)``, where the weights ``w`` are non-negative and sum to
    one. Real outcomes are mixed under squared error, and binary ones on the log-odds scale under
    log loss. All of a subject's stacked rows share a fold.

    A learner that raises is left out, with a warning, and its message is kept in the summary. If
    ``Ridge()`` is a member, a weak prior favours it until another is clearly better, which steadies
    the weights in small cohorts.

    Args:
        learners: The members, from ``bs.learners`` or scikit-learn. By default they are ``Mean()``,
            ``Linear(normal_scores=True)``, ``Additive()``, ``Interactions()``, ``Ridge()`` and
            ``BoostedTrees()``.
        folds: The number of inner folds, or a fold label for each row.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> mixture = bs.learners.SuperLearner([bs.learners.Mean(), bs.learners.Linear()])
        >>> list(mixture.fit(X, y["event"]).summary_["learner"])
        ['Mean()', 'Linear()']
    """

    def __init__(
        self, learners: Sequence[Learner | BaseEstimator] | None = None, folds: Folds = 5
    ) -> None:
        self.learners = learners
        self.folds = folds

    def solver(self) -> SuperLearnerSolver:
        """Check the settings, and build the object that does the fitting.

        Returns:
            The solver that cross-validates and mixes the members.
        """
        if self.learners is None:
            return SuperLearnerSolver(folds=inner_folds(self.folds))
        if not isinstance(self.learners, list | tuple) or not self.learners:
            raise InputError(f"learners is {self.learners!r}. Give a list of at least one learner.")
        return SuperLearnerSolver(tuple(map(as_solver, self.learners)), inner_folds(self.folds))
