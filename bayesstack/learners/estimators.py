"""The default library's learners and the Super Learner, as scikit-learn estimators.

Users pass these to a stacking model or to ``vim``. Each checks its settings and builds the solver
that does its work. The solvers are in modules of their own because a default ``vim`` needs only
them, and importing scikit-learn is slow.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from bayesstack.data.counts import read_count
from bayesstack.data.folds import inner_folds
from bayesstack.data.values import number_in
from bayesstack.errors import InputError
from bayesstack.hints import Folds
from bayesstack.learners.base import Learner
from bayesstack.learners.ensembles.super_learner import SuperLearnerSolver
from bayesstack.learners.outside import as_solver
from bayesstack.learners.ridge import RidgeSolver
from bayesstack.learners.smooth.screening import AllowedTerms
from bayesstack.learners.smooth.solver import TermSolver
from bayesstack.learners.trees.boosting import LEARNING_RATE, TreeSolver


class TermLearner(Learner):
    """The base of the learners that differ only in their terms and in how those are penalised.

    A subclass lists in ``_uses`` the fields of ``AllowedTerms`` that it switches on.
    """

    _uses: ClassVar[dict[str, bool]]

    def __init__(self, penalty: float | None = None) -> None:
        self.penalty = penalty

    def shape(self) -> AllowedTerms:
        """Check the penalty, and describe the terms that this learner may use.

        Returns:
            The kinds of term that are allowed, and their penalty.
        """
        if self.penalty is None:
            return AllowedTerms(**self._uses)
        return AllowedTerms(
            **self._uses, penalty=number_in(self.penalty, "penalty", 0, np.inf, "[)")
        )

    def solver(self) -> TermSolver:
        """Check the settings, and build the object that does the fitting.

        Returns:
            The solver that fits the allowed terms.
        """
        return TermSolver((self.shape(),), self._label)


class Mean(TermLearner):
    """A model that ignores the features: the outcome's mean or, in stacking, its mean at each time.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> fitted = bs.learners.Mean().fit(X, y["time"]).predict(X)
        >>> bool(abs(fitted - y["time"].mean()).max() < 1e-4)
        True
    """

    def __init__(self) -> None:
        pass

    def shape(self) -> AllowedTerms:
        """Describe the terms that this learner may use.

        Returns:
            A description that allows no terms.
        """
        return AllowedTerms()

    def __sklearn_tags__(self) -> Tags:
        """Tell scikit-learn to expect a poor score, since the features are ignored."""
        tags = super().__sklearn_tags__()
        for task_tags in filter(None, (tags.regressor_tags, tags.classifier_tags)):
            task_tags.poor_score = True
        return tags


class Linear(TermLearner):
    """A linear or logistic regression, whose effects in stacking are constant in time.

    Args:
        penalty: ``None`` gently shrinks the effects of all columns if there are up to 24, and
            selects among them if there are more. A number is a ridge penalty: ``penalty / 2`` times
            the sum of the squared standardised coefficients is added to the summed loss. 0 gives
            the plain generalised linear model.
        normal_scores: Whether a feature that is skewed or has outliers is replaced by its normal
            score.

    Example:
        >>> import bayesstack as bs
        >>> X, _ = bs.datasets.make_lognormal(200)
        >>> outcome = 1 + 2 * X["x1"]
        >>> bool(bs.learners.Linear(penalty=0).fit(X, outcome).score(X, outcome) > 0.999)
        True
    """

    _uses: ClassVar = {"linear": True, "lenient": True}

    def __init__(self, penalty: float | None = None, normal_scores: bool = False) -> None:
        self.penalty = penalty
        self.normal_scores = normal_scores

    def shape(self) -> AllowedTerms:
        """Check the penalty, and describe the terms that this learner may use.

        Returns:
            A description that allows linear terms, in normal scores if those are wanted.
        """
        return replace(super().shape(), scores=bool(self.normal_scores))


class Additive(TermLearner):
    """An additive model: a smooth effect of each feature, which in stacking may change with time.

    A feature's terms are a linear one, a square and a few cosines. By default terms enter by
    forward selection on their Bayes factors, and the models along the way are averaged.

    Args:
        penalty: ``None`` keeps only the terms that the data support, unshrunk. A number keeps them
            all, with that ridge penalty.

    Example:
        >>> import bayesstack as bs
        >>> X, _ = bs.datasets.make_lognormal(200)
        >>> outcome = X["x1"] ** 2
        >>> bool(bs.learners.Additive().fit(X, outcome).score(X, outcome) > 0.5)
        True
    """

    _uses: ClassVar = {"linear": True, "curves": True}


class Interactions(TermLearner):
    """The ``Additive`` model, extended by products of two features and a fitted link.

    Products are screened, so that hundreds of features are no obstacle. The link is a smooth
    function of the whole linear predictor, which captures many higher-order interactions at once.

    Args:
        penalty: ``None`` keeps only the terms that the data support, unshrunk. A number keeps all
            that pass screening, with that ridge penalty and no link.

    Example:
        >>> import bayesstack as bs
        >>> X, _ = bs.datasets.make_lognormal(200)
        >>> outcome = X["x1"] * X["x2"]
        >>> bool(bs.learners.Interactions().fit(X, outcome).score(X, outcome) > 0.5)
        True
    """

    _uses: ClassVar = {"linear": True, "curves": True, "products": True}


class Ridge(Learner):
    """A ridge regression: linear effects of every column, shrunk by one cross-validated penalty.

    It suits many weak effects, such as those of genes, and takes tens of thousands of columns. The
    columns are standardised, and held within four standard deviations. The fits along the path of
    penalties are averaged by their cross-validated likelihood. In stacking, effects are constant in
    time.

    Args:
        folds: The number of folds that choose the penalty, or a fold label for each row. Within a
            ``SuperLearner``, the Super Learner's folds are used instead.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> bs.learners.Ridge().fit(X, y["event"]).predict(X).shape
        (200,)
    """

    def __init__(self, folds: Folds = 5) -> None:
        self.folds = folds

    def solver(self) -> RidgeSolver:
        """Check the folds, and build the object that does the fitting.

        Returns:
            The solver that fits the ridge regressions.
        """
        return RidgeSolver(inner_folds(self.folds), self._label)


class BoostedTrees(Learner):
    """Boosted trees of depth three, for thresholds and interactions of up to three features.

    Each split is scaled by the probability that it is real, and boosting ends when the trees are
    probably noise, so nothing needs tuning. If there are more than 20 columns, each fit splits only
    the 20 that are most associated with the outcome. In stacking, effects are constant in time.

    Args:
        learning_rate: The share of a split's effect that one tree takes, if the split is certainly
            real.
        max_trees: The most trees in a fit. By default it is about the square root of the number of
            subjects, held between 32 and 64.

    Example:
        >>> import bayesstack as bs
        >>> X, _ = bs.datasets.make_lognormal(200)
        >>> outcome = 2.0 * (X["x1"] > 0)
        >>> bool(bs.learners.BoostedTrees().fit(X, outcome).score(X, outcome) > 0.5)
        True
    """

    def __init__(self, learning_rate: float = LEARNING_RATE, max_trees: int | None = None) -> None:
        self.learning_rate = learning_rate
        self.max_trees = max_trees

    def solver(self) -> TreeSolver:
        """Check the settings, and build the object that does the fitting.

        Returns:
            The solver that boosts the trees.
        """
        most_trees = None if self.max_trees is None else read_count(self.max_trees, "max_trees")
        return TreeSolver(
            number_in(self.learning_rate, "learning_rate", 0, 1, "(]"), most_trees, self._label
        )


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
