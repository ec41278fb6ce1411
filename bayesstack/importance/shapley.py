"""Shapley importance, which shares the credit for prediction among groups of features.

``shapley`` is a thin wrapper of ``vim``. It marks the groups as a ``Sharing``, from which
``inputs.comparisons`` plans the feature sets to average over.
"""

from typing import Any

from bayesstack.data.counts import read_count
from bayesstack.hints import Groups, OutcomeLike, Table
from bayesstack.importance.inputs.comparisons import Sharing
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.importance.vim import vim


def shapley(
    X: Table, y: OutcomeLike, *, groups: Groups | None = None, sets: int = 512, **options: Any
) -> ImportanceResult:
    """Estimate each group's gain, averaged over the orders in which the groups could be added.

    With G groups, and V(s) the predictiveness of a set s of them, the share of group j is

        sum over the sets s without j of [V(s + j) - V(s)] / [G * choose(G - 1, |s|)]

    The shares sum to the importance of all the groups together, and two copies of a feature each
    get half of its credit. Features that are in no group are in every set; if a ``baseline`` is
    given, its features are instead. A share is positive if the group adds to any set, so its
    p-value combines two covariance tests: of the group alone, and of the group beside all the
    others.

    Args:
        X: The features, as a DataFrame or a 2-D array.
        y: A censored, binary or continuous outcome.
        groups: Column names, or a dict from a label to columns, as in ``vim``.
        sets: Roughly the largest number of feature sets to fit. If that covers every set, as the
            default does for up to nine groups, the average is exact. Otherwise at least eight
            orders are sampled, and ``se`` includes the noise of that sampling.
        **options: Any other argument of ``vim``.

    Returns:
        A result like that of ``vim``, in which ``large`` and ``small`` are the mean predictiveness
        of the sets with the group and without it.

    References:
        Williamson and Feng. Efficient nonparametric statistical inference on population feature
        importance using Shapley values. International Conference on Machine Learning, 2020.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> models = {"nuisance": bs.KaplanMeier(), "oracle": bs.learners.Linear()}
        >>> result = bs.shapley(X, y, groups=["x1", "x2"], times=[1.0], **models)
        >>> result.table["group"].tolist()
        ['x1', 'x2']
    """
    return vim(X, y, groups=Sharing(groups, read_count(sets, "sets", 2)), **options)
