"""The default library's learners and the Super Learner, as scikit-learn estimators.

Each checks its settings and names the solver that does its work. The solvers are in modules of
their own because a default ``vim`` needs only them, and importing scikit-learn is slow.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from bayesstack.data.counts import read_count
from bayesstack.data.folds import inner_folds
from bayesstack.data.values import number_in
from bayesstack.errors import InputError
from bayesstack.learners.base import Learner
from bayesstack.learners.ensembles.super_learner import SuperLearnerSolver
from bayesstack.learners.outside import as_solver
from bayesstack.learners.ridge import RidgeSolver
from bayesstack.learners.smooth.screening import AllowedTerms
from bayesstack.learners.smooth.solver import TermSolver
from bayesstack.learners.trees.boosting import LEARNING_RATE, TreeSolver


class TermLearner(Learner):
    """A learner that is a ``AllowedTerms``: a choice of terms and of how they are penalised."""

    _uses: ClassVar[dict[str, bool]]

    def __init__(self, penalty: float | None = None) -> None:
        self.penalty = penalty

    def shape(self) -> AllowedTerms:
        """What this learner may use."""
        if self.penalty is None:
            return AllowedTerms(**self._uses)
        return AllowedTerms(
            **self._uses, penalty=number_in(self.penalty, "penalty", 0, np.inf, "[)")
        )

    def solver(self) -> TermSolver:
        """See ``Learner``."""
        return TermSolver((self.shape(),), self._label)


class Mean(TermLearner):
    """No features: the mean or, in stacking, the mean at each time."""

    def __init__(self) -> None:
        pass

    def shape(self) -> AllowedTerms:
        """No terms."""
        return AllowedTerms()

    def __sklearn_tags__(self) -> Tags:
        """It ignores the features, so scikit-learn should expect no good score of it."""
        tags = super().__sklearn_tags__()
        for own in filter(None, (tags.regressor_tags, tags.classifier_tags)):
            own.poor_score = True
        return tags


class Linear(TermLearner):
    """Linear effects that are constant in time.

    Args:
        penalty: ``None`` shrinks all of up to 24 columns gently, and selects among more. A number
            is a ridge penalty, ``penalty / 2`` times the squared standardised coefficients against
            the summed loss. 0 is the plain generalised linear model.
        normal_scores: Replace a skewed feature, or one with outliers, by its normal score.
    """

    _uses: ClassVar = {"linear": True, "lenient": True}

    def __init__(self, penalty: float | None = None, normal_scores: bool = False) -> None:
        self.penalty = penalty
        self.normal_scores = normal_scores

    def shape(self) -> AllowedTerms:
        """The features, or their carriers."""
        return replace(super().shape(), scores=bool(self.normal_scores))


class Additive(TermLearner):
    """A smooth effect of each feature, which in stacking may also change with time.

    Args:
        penalty: ``None`` keeps only the terms that the data support, unshrunk. A number keeps
            them all, with that ridge penalty.
    """

    _uses: ClassVar = {"linear": True, "curves": True}


class Interactions(TermLearner):
    """``Additive``, with products of two features and a fitted link.

    Products are screened, so that hundreds of features are no obstacle. The link is a smooth
    function of the whole linear predictor, which captures many higher-order interactions at once.

    Args:
        penalty: ``None`` keeps only the terms that the data support, unshrunk. A number keeps all
            that pass screening, with that ridge penalty and no link.
    """

    _uses: ClassVar = {"linear": True, "curves": True, "products": True}


class Ridge(Learner):
    """Linear effects of every column, all shrunk by one cross-validated penalty.

    It suits many weak effects, such as those of genes, and takes tens of thousands of columns.
    They are standardised, and held within four standard deviations. In stacking, effects are
    constant in time.

    Args:
        folds: The number of folds that choose the penalty, or a fold label for each row. Within a
            ``SuperLearner``, its folds are used instead.
    """

    def __init__(self, folds: Any = 5) -> None:
        self.folds = folds

    def solver(self) -> RidgeSolver:
        """See ``Learner``."""
        return RidgeSolver(inner_folds(self.folds), self._label)


class BoostedTrees(Learner):
    """Boosted trees of depth three, for thresholds and interactions of up to three features.

    Each split is scaled by the probability that it is real, and boosting ends when the trees are
    probably noise, so nothing needs tuning. Of more than 20 columns, each fit splits the 20 that
    go most with the outcome. In stacking, effects are constant in time.

    Args:
        learning_rate: The share of a certain split's effect that one tree takes.
        max_trees: By default about the root of the number of subjects, from 32 to 64.
    """

    def __init__(self, learning_rate: float = LEARNING_RATE, max_trees: int | None = None) -> None:
        self.learning_rate = learning_rate
        self.max_trees = max_trees

    def solver(self) -> TreeSolver:
        """See ``Learner``."""
        most = None if self.max_trees is None else read_count(self.max_trees, "max_trees")
        return TreeSolver(
            number_in(self.learning_rate, "learning_rate", 0, 1, "(]"), most, self._label
        )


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

    def solver(self) -> SuperLearnerSolver:
        """See ``Learner``."""
        if self.learners is None:
            return SuperLearnerSolver(folds=inner_folds(self.folds))
        if not isinstance(self.learners, list | tuple) or not self.learners:
            raise InputError(f"learners is {self.learners!r}. Give a list of at least one learner.")
        return SuperLearnerSolver(tuple(map(as_solver, self.learners)), inner_folds(self.folds))
