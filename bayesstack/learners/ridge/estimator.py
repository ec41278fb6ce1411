"""``Ridge``, as users pass it to other models.

The rest of this folder does the fitting. It does not import this module, because a default ``vim``
needs no scikit-learn, which is slow to import.
"""

from bayesstack.data.folds import inner_folds
from bayesstack.hints import Folds
from bayesstack.learners.base import Learner
from bayesstack.learners.ridge.solver import RidgeSolver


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
