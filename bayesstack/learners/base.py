"""The base of the public learners."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from bayesstack.core.fitting.problems import Problem, RealProblem, binary_problem
from bayesstack.core.fitting.solver import Solver, solve
from bayesstack.core.sample import Sample
from bayesstack.data.features import Encoder
from bayesstack.data.outcome import read_uncensored
from bayesstack.data.values import align, index_of, read_weights
from bayesstack.errors import InputError
from bayesstack.estimator import Estimator
from bayesstack.learners.summary import weight_table


class Learner(Estimator):
    """A regression for binary and real outcomes: in stacking, as an oracle, or by itself."""

    def solver(self) -> Solver:
        """What does the fitting, under these settings."""
        raise NotImplementedError

    @property
    def _label(self) -> str:
        return " ".join(repr(self).split())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Regress one outcome on X: by logistic regression if it is 0/1, else by least squares."""
        encoder, features = Encoder.fit(X)
        n = len(features)
        outcome = read_uncensored(align(y, n, index_of(X), "y"))
        weight = read_weights(sample_weight, n, index_of(X))
        sample = Sample.of(features, weight, index_of(X), seed=0)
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

    def predict(self, X: Any) -> np.ndarray:
        """The fitted mean of the outcome: for a binary one, its probability."""
        self._require_fitted()
        values = self.ensemble_.predict(self.encoder_.transform(X))[0, 0]
        return values if self.offset_ is None else special.expit(self.offset_ + values)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of 0 and of 1, for a binary outcome."""
        risk = self.predict(X)
        if self.offset_ is None:
            raise InputError("The outcome was not binary, so there are no classes. Use predict.")
        return np.column_stack([1 - risk, risk])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the outcome's variance that ``predict`` explains."""
        from sklearn.metrics import r2_score

        fitted = self.predict(X)
        outcome = read_uncensored(align(y, len(fitted), index_of(X), "y"))
        weight = read_weights(sample_weight, len(fitted), index_of(X))
        return float(r2_score(outcome, fitted, sample_weight=weight))

    @property
    def classes_(self) -> np.ndarray:
        """0 and 1, after a fit to a binary outcome."""
        if getattr(self, "offset_", None) is None:
            raise AttributeError("Only a learner that was fitted to a binary outcome has classes_.")
        return np.array([0, 1])

    def __sklearn_tags__(self) -> Tags:
        """A regressor, until a binary outcome gives it classes for scorers such as ``roc_auc``."""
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
        """Each candidate's weight and cross-validated loss."""
        return weight_table(self.ensemble_)
