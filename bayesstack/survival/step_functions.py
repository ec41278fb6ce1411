"""An adapter for scikit-survival's Brier scorer, which needs a function of time for each subject.

Our estimators give a table of subjects x times. The scorer loops over its answer, and a loop over a
table gives the columns, so no one object can serve both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone

from bayesstack.core.risk_table import step_values
from bayesstack.hints import OutcomeLike, Table
from bayesstack.metrics.predictions import final_step, held_level


class StepFunctions(MetaEstimatorMixin, BaseEstimator):
    """One of our curve estimators, in the form that ``as_integrated_brier_score_scorer`` takes.

    Args:
        estimator: A curve estimator, or a pipeline that ends in one.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> curves = bs.StepFunctions(bs.KaplanMeier()).fit(X, y).predict_survival_function(X[:3])
        >>> len(curves), curves[0]([0.0]).tolist()
        (3, [1.0])
    """

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    def fit(self, X: Table, y: OutcomeLike, **options: Any) -> Self:
        """Fit a copy of the estimator, as ``estimator_``, passing on any further arguments."""
        self.estimator_ = clone(self.estimator).fit(X, y, **options)
        return self

    def predict(self, X: Table) -> np.ndarray:
        """Return the estimator's risk score for each row of X."""
        return self.estimator_.predict(X)

    def predict_survival_function(self, X: Table) -> list[Callable[[Any], np.ndarray]]:
        """Return a function of time for each row of X, which is level past the last follow-up."""
        model, features = final_step(self.estimator_, X)
        curves = held_level(model).predict_survival_function(features)
        return [partial(step_values, curves.columns.to_numpy(), row) for row in curves.to_numpy()]
