"""The learners that select terms from a basis, from the mean to interactions."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from bayesstack.data.values import number_in
from bayesstack.learners.base import Learner
from bayesstack.learners.screening import Shape
from bayesstack.learners.terms import TermSolver


class TermLearner(Learner):
    """A learner that is a ``Shape``: a choice of terms and of how they are penalised."""

    _uses: ClassVar[dict[str, bool]]

    def __init__(self, penalty: float | None = None) -> None:
        self.penalty = penalty

    def shape(self) -> Shape:
        """What this learner may use."""
        if self.penalty is None:
            return Shape(**self._uses)
        return Shape(**self._uses, penalty=number_in(self.penalty, "penalty", 0, np.inf, "[)"))

    def solver(self) -> TermSolver:
        """See ``Learner``."""
        return TermSolver(self.shape(), repr(self))


class Mean(TermLearner):
    """No features: the mean or, in stacking, the mean at each time."""

    def __init__(self) -> None:
        pass

    def shape(self) -> Shape:
        """No terms."""
        return Shape()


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

    def shape(self) -> Shape:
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
