"""The base class of the public learners, which makes each a scikit-learn estimator.

Stacking and ``vim`` use only a learner's ``solver`` method. The other methods let a user fit and
score a learner by itself.
"""

from typing import Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from bayesstack.core.sample import Sample
from bayesstack.data.features import Encoder
from bayesstack.data.outcome import read_uncensored
from bayesstack.data.values import align, index_of, read_weights
from bayesstack.errors import InputError
from bayesstack.estimator import Estimator
from bayesstack.hints import Column, Table
from bayesstack.learners.batches.problems import Problem, RealProblem, binary_problem
from bayesstack.learners.batches.solver import Solver, solve
from bayesstack.learners.ensembles.summary import weight_table


class Learner(Estimator):
    """The base class of the regressions for binary and real outcomes.

    A learner can be given to a stacking model, given to ``vim`` as its oracle, or fitted by itself.
    A subclass stores its settings and defines ``solver``.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> learner = bs.learners.Linear().fit(X, y["event"])
        >>> learner.predict_proba(X).shape
        (686, 2)
    """

    def solver(self) -> Solver:
        """Check the settings, and build the object that does the fitting.

        Returns:
            A ``Solver``, which fits a batch of regressions under these settings.
        """
        raise NotImplementedError

    @property
    def _label(self) -> str:
        """The learner's ``repr`` on one line, which names it in tables and messages."""
        return " ".join(repr(self).split())

    def fit(self, X: Table, y: Column, sample_weight: Column | None = None) -> Self:
        """Regress one outcome on X: by logistic regression if it is 0/1, else by least squares.

        Args:
            X: The features, with a row for each subject.
            y: An uncensored outcome, with a value for each subject.
            sample_weight: Each subject's weight. By default all are 1.

        Returns:
            This learner, fitted.
        """
        encoder, features = Encoder.fit(X)
        n = len(features)
        outcome = read_uncensored(align(y, n, index_of(X), "y"))
        weight = read_weights(sample_weight, n, index_of(X))
        sample = Sample.whole(features, weight, index_of(X), seed=0)
        offset = None
        problem: Problem
        if set(np.unique(outcome[weight > 0])) == {0, 1}:
            problem = binary_problem(sample, outcome, weight[None])
            offset = float(problem.knots.offset[0, 0])
        else:
            problem = RealProblem.on_all(sample, outcome[None, None], weight[None])
        self.ensemble_ = solve(self.solver(), problem)
        self.offset_, self.encoder_ = offset, encoder
        return self

    def predict(self, X: Table) -> np.ndarray:
        """Predict the mean of the outcome, which for a binary outcome is its probability.

        Args:
            X: The features, with the columns that ``fit`` was given.

        Returns:
            One prediction for each subject.
        """
        self._require_fitted()
        values = self.ensemble_.predict(self.encoder_.transform(X))[0, 0]
        return values if self.offset_ is None else special.expit(self.offset_ + values)

    def predict_proba(self, X: Table) -> np.ndarray:
        """Predict the probabilities of 0 and of 1, after a fit to a binary outcome.

        Args:
            X: The features, with the columns that ``fit`` was given.

        Returns:
            An array of subject x 2, whose second column is the probability of 1.
        """
        risk = self.predict(X)
        if self.offset_ is None:
            raise InputError("The outcome was not binary, so there are no classes. Use predict.")
        return np.column_stack([1 - risk, risk])

    def score(self, X: Table, y: Column, sample_weight: Column | None = None) -> float:
        """Compute R squared, the share of the outcome's variance that ``predict`` explains.

        Args:
            X: The features, with the columns that ``fit`` was given.
            y: The observed outcome, which may be binary or real.
            sample_weight: Each subject's weight. By default all are 1.

        Returns:
            One minus the mean squared error over the outcome's variance.
        """
        from sklearn.metrics import r2_score

        fitted = self.predict(X)
        outcome = read_uncensored(align(y, len(fitted), index_of(X), "y"))
        weight = read_weights(sample_weight, len(fitted), index_of(X))
        return float(r2_score(outcome, fitted, sample_weight=weight))

    @property
    def classes_(self) -> np.ndarray:
        """The classes 0 and 1. Only a learner that was fitted to a binary outcome has them."""
        if getattr(self, "offset_", None) is None:
            raise AttributeError("Only a learner that was fitted to a binary outcome has classes_.")
        return np.array([0, 1])

    def __sklearn_tags__(self) -> Tags:
        """Tag the learner as a regressor or, after a fit to a binary outcome, as a classifier.

        Scorers such as ``roc_auc`` need a classifier.
        """
        tags = super().__sklearn_tags__()
        if hasattr(self, "classes_"):
            tags.estimator_type, tags.classifier_tags = (
                "classifier",
                ClassifierTags(multi_class=False),
            )
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    @property
    def summary_(self) -> pd.DataFrame:
        """A table of each candidate's ``learner``, ``weight``, ``cv_loss`` and ``failure``.

        A learner other than a Super Learner has one row, and its cross-validated loss is NaN.
        """
        return weight_table(self.ensemble_)
