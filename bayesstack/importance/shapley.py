"""Shapley importance: the credit for prediction, shared among groups."""

from typing import Any

from bayesstack.data.counts import read_count
from bayesstack.importance.inputs.comparisons import Sharing
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.importance.vim import vim


def shapley(
    X: Any, y: Any, *, groups: Any = None, sets: int = 512, **options: Any
) -> ImportanceResult:
    """Each group's gain, averaged over the orders in which the groups could be added.

    The shares sum to the importance of all the groups together, and two copies of a feature each
    get half of its credit. Features that are in no group, or in ``baseline``, are in every set.
    A share is positive if the group adds to any set, so its p-value is from the covariance tests
    of the group alone and beside all the others.

    Args:
        X: Features.
        y: A censored, binary or continuous outcome.
        groups: As in ``vim``.
        sets: About the most feature sets to fit. If that covers them all, as the default does for
            up to nine groups, the average is exact. Otherwise at least eight orders are sampled,
            and ``se`` includes their noise.
        **options: Any other argument of ``vim``.

    Returns:
        A result like ``vim``'s, where ``large`` and ``small`` are the mean predictiveness of the
        sets with the group and without it.
    """
    return vim(X, y, groups=Sharing(groups, read_count(sets, "sets", 2)), **options)
