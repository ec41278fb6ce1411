"""Columns that a feature set can compute for itself, such as BMI from height and weight.

A set that lacks such a column loses nothing, but any error in learning the column's effect again
would pass for importance. So the set's prediction uses the column as computed from the others. The
search is the one by which the covariance test finds a group's own variation, and reads no outcome.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import (
    Array,
    Tree,
    is_traced,
    kept,
    namespace,
    narrowed,
    pad,
    room,
    take,
)
from bayesstack.compute.control import cond, over, while_loop
from bayesstack.compute.mapping import each
from bayesstack.core.numbers import extremes, has_two_values, ratio, special
from bayesstack.core.sample import Sample
from bayesstack.importance.cohort import FeatureSets
from bayesstack.importance.covariance.directions import VariationSearch
from bayesstack.importance.covariance.residualiser import Residualiser

_WIDEST_GROUP, _MOST_COLUMNS = 32, 32
_FIRST_LOOK = 2048  # rows; of a larger cohort, only groups that look derived in these are searched
_NEWTON_STEPS, _RIDGE = 12, 1e-3  # A boundary sharpens with each step, and the ridge is a row's.


class Derived(NamedTuple):
    """Some encoded columns, each as computed from the columns of one small set.

    Attributes:
        columns: Which they are.
        values: Derived column x subject.
        sets: Set x derived column: the sets that lack it and can compute it.
    """

    columns: Array
    values: Array
    sets: Array


def _by_boundary(residualiser: Residualiser, column: Array) -> Array:
    """A two-valued column by logistic regression, with each half of the rows fitted on the other.

    Least squares cannot follow a cut-off on a sum of columns, as in a flag for a high score.
    """
    xp, span, weight = (
        namespace(residualiser, column),
        residualiser.span,
        residualiser.dictionary.weight,
    )
    is_linear = xp.arange(len(span.rows)) < residualiser.linear
    design, (low, high) = (
        (span.rows * is_linear[:, None])[narrowed(is_linear)],
        extremes(column, weight),
    )
    ridge = _RIDGE / residualiser.dictionary.size * xp.eye(len(design))

    def fitted_on(own: Array) -> Array:
        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            chance = special(design).expit(state[1] @ design)
            curvature = (design * (own * chance * (1 - chance))) @ design.T + ridge
            slope = design @ (own * ((column == high) - chance)) - ridge @ state[1]
            return state[0] + 1, state[1] + xp.linalg.solve(curvature, slope)

        start = xp.array(0), 0 * design[:, 0]
        return while_loop(lambda state: state[0] < _NEWTON_STEPS, step, start)[1] @ design

    is_even = np.arange(len(weight)) % 2 == 0
    from_even, from_odd = over(fitted_on, weight * np.stack([is_even, ~is_even]))
    return low + (high - low) * special(design).expit(xp.where(is_even, from_odd, from_even))


def _computed(residualiser: Residualiser, values: Array, item: Tree) -> Array:
    """One column, on its own scale, from its trend and the trend's own part."""
    xp, dictionary, (function, own) = namespace(residualiser, item), residualiser.dictionary, item
    trend, column = dictionary.rows[function], values[:, dictionary.source[function]]
    left_out = trend - own / residualiser.span.freedom(
        dictionary.size
    )  # as if fitted without the subject
    order = xp.argsort(trend)
    found = xp.interp(left_out, trend[order], column[order])

    def the_better() -> Array:
        other = _by_boundary(residualiser, column)
        is_better = (other - column) ** 2 @ dictionary.weight < (
            found - column
        ) ** 2 @ dictionary.weight
        return xp.where(is_better, other, found)

    return cond(has_two_values(column, dictionary.weight), the_better, lambda: found)


def _search(item: Tree, search: VariationSearch, values: Array | None, widest: int) -> Tree:
    """One group's columns, which of them are derived and, given the features, those as computed."""
    dictionary, (large, small) = search.dictionary, item
    xp, group = namespace(dictionary, item), search.trends(large, small, widest)
    is_derived = group.found.real & ~group.free
    found = pad(dictionary.source[group.functions], widest), pad(is_derived, widest)
    if values is None:
        return found
    both = group.functions, group.found.own

    def computed() -> Array:
        return pad(over(partial(_computed, group.residualiser, values), both), widest)

    return *found, cond(is_derived.any(), computed, lambda: xp.zeros((widest, len(values))))


def find_derived(sample: Sample, sets: FeatureSets) -> Derived | None:
    """The columns of each group that its small set can compute. When traced, some are padding."""
    xp, widths = namespace(sets, sample.values), sets.added.sum(1)
    wanted = (widths <= _WIDEST_GROUP) & take(sets.masks, sets.small).any(1)
    widest = room((widths * wanted).max(), min(_WIDEST_GROUP, sets.masks.shape[1]))
    pairs = take(sets.masks, sets.large), take(sets.masks, sets.small)

    def search(rows: Sample, values: Array | None, wanted: Array) -> Tree:
        shared = VariationSearch.for_sample(rows), values
        item_of = partial(take, pairs)
        return each(
            _search, item_of, wanted.shape, *shared, wanted=wanted, light=True, widest=widest
        )

    def is_none(wanted: Array) -> bool:
        return not (is_traced(wanted) or wanted.any())

    if not is_none(wanted) and len(used := np.flatnonzero(sample.weight)) > _FIRST_LOOK:
        spread_out = used[np.linspace(0, len(used) - 1, _FIRST_LOOK).astype(int)]
        wanted = search(sample[spread_out], None, wanted)[1].any(1)
    if is_none(wanted):
        return None
    columns, is_derived, values = search(sample, sample.values, wanted)
    if is_none(is_derived):
        return None
    chosen = kept(is_derived.ravel() & (is_derived.cumsum() <= _MOST_COLUMNS), _MOST_COLUMNS)
    columns, needed = chosen.gather(columns.ravel()), take(pairs[1], chosen.positions // widest)
    can_compute = (sets.masks[:, None] >= needed).all(2) & chosen.real
    lacks = ~xp.asarray(sets.masks)[:, columns]
    return Derived(columns, chosen.gather(values.reshape(-1, len(sample))), can_compute & lacks)


def with_derived(values: Array, derived: Derived, chosen: Array) -> tuple[Array, Array]:
    """Features with one set's derived columns as computed; and a mask of those columns."""
    is_column = derived.columns[:, None] == np.arange(values.shape[1])
    share = is_column * take(derived.sets, chosen)[:, None]
    replaced = share.any(0)
    return values * ~replaced + derived.values.T @ ratio(1.0 * share, share.sum(0)), replaced
