"""``BoostedTrees``, as users pass it to other models.

The rest of this folder does the fitting. It does not import this module, because a default ``vim``
needs no scikit-learn, which is slow to import.
"""

from bayesstack.data.counts import read_count
from bayesstack.data.values import number_in
from bayesstack.learners.base import Learner
from bayesstack.learners.trees.boosting import LEARNING_RATE, TreeSolver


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
