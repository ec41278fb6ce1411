"""``Mean``, ``Linear``, ``Additive`` and ``Interactions``, as users pass them to other models.

The rest of this folder does the fitting. It does not import this module, because a default ``vim``
needs no scikit-learn, which is slow to import.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from sklearn.utils import Tags

from bayesstack.data.values import number_in
from bayesstack.learners.base import Learner
from bayesstack.learners.smooth.screening import AllowedTerms
from bayesstack.learners.smooth.solver import TermSolver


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
