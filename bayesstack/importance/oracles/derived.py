"""Columns that a feature set can compute for itself, such as BMI from height and weight.

A set that lacks such a column loses nothing, but any error in learning the column's effect again
would pass for importance. So the default second regression, in ``projection``, evaluates the first
fit at the column as computed from the others. The search for these columns is the one by which the
covariance test finds a group's own variation (``covariance.directions``), and reads no outcome.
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
from bayesstack.compute.control import cond, over, over_indices, while_loop
from bayesstack.core.numbers import extremes, has_two_values, ratio, special
from bayesstack.core.sample import Sample
from bayesstack.importance.cohort import FeatureSets
from bayesstack.importance.covariance.directions import VariationSearch
from bayesstack.importance.covariance.residualiser import Residualiser

# benchmarks/ablation.py measures what derived columns buy, and what their logistic boundary does.
# Raising either of these two limits finds more derived columns, and takes more time and memory.
_WIDEST_GROUP = 32  # A group with more encoded columns than this is not searched.
_MOST_COLUMNS = 32  # Only the first so many derived columns of an analysis are used.
# A cohort with more rows than this is first searched in this many. Only the groups that look
# derived there are searched in all rows.
_FIRST_LOOK = 2048
# The logistic regression of a two-valued column takes this many steps. Each sharpens its boundary.
_NEWTON_STEPS = 12
# This is that regression's ridge penalty, on a scale where one row has a weight of one. Raising it
# softens the boundary.
_RIDGE = 1e-3


class Derived(NamedTuple):
    """Encoded columns that can be computed from the features that remain without their group.

    Attributes:
        columns: Their positions among the encoded columns.
        values: Their computed values, as derived column x subject.
        sets: A mask, as set x derived column, of the sets that lack the column and can compute it.
    """

    columns: Array
    values: Array
    sets: Array


def _by_boundary(residualiser: Residualiser, column: Array) -> Array:
    """Predict a two-valued column by logistic regression, each half of the rows from the other.

    Least squares cannot follow a cut-off on a sum of columns, as in a flag for a high score.
    """
    xp = namespace(residualiser, column)
    span = residualiser.span
    weight = residualiser.dictionary.weight
    is_linear = xp.arange(len(span.rows)) < residualiser.linear
    design = (span.rows * is_linear[:, None])[narrowed(is_linear)]
    low, high = extremes(column, weight)
    ridge = _RIDGE / residualiser.dictionary.size * xp.eye(len(design))

    def fitted_on(half_weight: Array) -> Array:
        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Take a Newton step. The state is the count of steps and the coefficients."""
            chance = special(design).expit(state[1] @ design)
            curvature = (design * (half_weight * chance * (1 - chance))) @ design.T + ridge
            slope = design @ (half_weight * ((column == high) - chance)) - ridge @ state[1]
            return state[0] + 1, state[1] + xp.linalg.solve(curvature, slope)

        start = xp.array(0), 0 * design[:, 0]
        return while_loop(lambda state: state[0] < _NEWTON_STEPS, step, start)[1] @ design

    is_even = np.arange(len(weight)) % 2 == 0
    from_even, from_odd = over(fitted_on, weight * np.stack([is_even, ~is_even]))
    return low + (high - low) * special(design).expit(xp.where(is_even, from_odd, from_even))


def _computed(residualiser: Residualiser, values: Array, item: Tree) -> Array:
    """Return one column as the other columns predict it, on its original scale.

    The residualiser has fitted the column's trend, which is the standardised column or its normal
    score. Interpolation takes that fit back to the column's scale. A two-valued column takes a
    logistic regression instead, if that has the smaller squared error.
    """
    xp = namespace(residualiser, item)
    dictionary = residualiser.dictionary
    function, residual = item
    trend = dictionary.rows[function]
    column = values[:, dictionary.source[function]]
    # Dividing a residual by one minus its leverage gives the fit made without that subject.
    left_out = trend - residual / residualiser.span.freedom(dictionary.size)
    order = xp.argsort(trend)
    least_squares = xp.interp(left_out, trend[order], column[order])

    def better_fit() -> Array:
        logistic = _by_boundary(residualiser, column)
        is_better = (
            (logistic - column) ** 2 @ dictionary.weight
            < (least_squares - column) ** 2 @ dictionary.weight
        )  # fmt: skip
        return xp.where(is_better, logistic, least_squares)

    return cond(has_two_values(column, dictionary.weight), better_fit, lambda: least_squares)


def _search(item: Tree, search: VariationSearch, values: Array | None, widest: int) -> Tree:
    """Return one group's columns, and a mask of those that are derived.

    If the features' ``values`` are given, the columns' computed values come third.
    """
    dictionary = search.dictionary
    large, small = item
    xp = namespace(dictionary, item)
    group = search.trends(large, small, widest)
    is_derived = group.found.real & ~group.free
    columns_and_mask = pad(dictionary.source[group.functions], widest), pad(is_derived, widest)
    if values is None:
        return columns_and_mask
    functions_and_residuals = group.functions, group.found.own

    def computed() -> Array:
        return pad(
            over(partial(_computed, group.residualiser, values), functions_and_residuals), widest
        )

    return *columns_and_mask, cond(
        is_derived.any(), computed, lambda: xp.zeros((widest, len(values)))
    )


def find_derived(sample: Sample, sets: FeatureSets) -> Derived | None:
    """Find the columns of each group that can be computed from the set without the group.

    The result is ``None`` if there are none. Under tracing, some of its columns are padding.
    """
    xp = namespace(sets, sample.values)
    widths = sets.added.sum(1)
    wanted = (widths <= _WIDEST_GROUP) & take(sets.masks, sets.small).any(1)
    widest = room((widths * wanted).max(), min(_WIDEST_GROUP, sets.masks.shape[1]))
    pairs = take(sets.masks, sets.large), take(sets.masks, sets.small)

    def search(rows: Sample, values: Array | None, wanted: Array) -> Tree:
        shared = VariationSearch.for_sample(rows), values
        item_of = partial(take, pairs)
        return over_indices(_search, item_of, wanted.shape, *shared, wanted=wanted, widest=widest)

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
    columns = chosen.gather(columns.ravel())
    needed = take(pairs[1], chosen.positions // widest)
    can_compute = (sets.masks[:, None] >= needed).all(2) & chosen.real
    lacks = ~xp.asarray(sets.masks)[:, columns]
    return Derived(columns, chosen.gather(values.reshape(-1, len(sample))), can_compute & lacks)


def with_derived(values: Array, derived: Derived, chosen: Array) -> tuple[Array, Array]:
    """Return the features with derived columns as the ``chosen`` set computes them.

    A mask of the replaced columns comes second. A column that was derived more than once takes the
    mean of its computed values.
    """
    is_column = derived.columns[:, None] == np.arange(values.shape[1])
    share = is_column * take(derived.sets, chosen)[:, None]
    replaced = share.any(0)
    return values * ~replaced + derived.values.T @ ratio(1.0 * share, share.sum(0)), replaced
