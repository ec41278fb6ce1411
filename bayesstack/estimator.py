"""The base of every estimator. scikit-learn is slow to import, and a default ``vim`` needs none."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from bayesstack.data.features import Encoder
from bayesstack.errors import InputError


class NotFitted(InputError, NotFittedError):
    """An estimator was used before ``fit``."""


class Estimator(BaseEstimator):
    """A scikit-learn estimator that encodes its own features. Fitting sets ``encoder_`` last."""

    encoder_: Encoder

    def __sklearn_tags__(self) -> Tags:
        """Every fit needs an outcome, and its features may have gaps, factors and text."""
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
        """The names of those features."""
        return np.array(self.encoder_.names, object)
