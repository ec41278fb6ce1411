"""The scikit-learn base class of the learners and the curve estimators.

It has a module of its own because scikit-learn is slow to import, and a default ``vim`` does not
need it.
"""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from bayesstack.data.features import Encoder
from bayesstack.errors import InputError


class NotFitted(InputError, NotFittedError):
    """An estimator was used before ``fit``."""


class Estimator(BaseEstimator):
    """A scikit-learn estimator that encodes its own features.

    ``fit`` sets ``encoder_`` last, so an estimator that has that attribute is fitted.
    """

    encoder_: Encoder

    def __sklearn_tags__(self) -> Tags:
        """Declare that a fit needs an outcome, and accepts missing values, factors and text."""
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _require_fitted(self) -> None:
        if not hasattr(self, "encoder_"):
            raise NotFitted(f"This {type(self).__name__} is not fitted. Call fit first.")

    @property
    def n_features_in_(self) -> int:
        """The number of features seen in fitting."""
        return len(self.encoder_.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features seen in fitting."""
        return np.array(self.encoder_.names, object)
