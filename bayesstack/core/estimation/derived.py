"""Columns that a feature set can compute for itself, such as BMI from height and weight.

A set that lacks such a column loses nothing, but its oracle would have to learn the formula and its
effect at once, and its error would pass for importance. So the formula is learned first, from the
features alone, and the set gets the result as one more column.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesstack.core.arrays import (
    Array,
    Picked,
    Tree,
    is_traced,
    kept,
    namespace,
    strongest,
    take,
)
from bayesstack.core.control import over_some
from bayesstack.core.estimation.cohort import Cohort, Sets
from bayesstack.core.fitting.binning import FEWEST_TREES, Binned
from bayesstack.core.fitting.boosting import Task, boost
from bayesstack.core.fitting.indices import real_outcomes
from bayesstack.core.fitting.mixture import Mixture
from bayesstack.core.fitting.problems import RealProblem
from bayesstack.core.fitting.ridge import standardised
from bayesstack.core.fitting.solver import solve
from bayesstack.core.mapping import compiled, each
from bayesstack.core.numbers import by_precision, has_two_values, ratio, standardisation
from bayesstack.core.sample import Features, Sample

_EXPLAINED = 0.8  # the share of a column's variance from which it counts as derived
_WIDEST_GROUP, _MOST_COLUMNS = 32, 24
_LINEAR_ROWS, _LINEAR_COLUMNS = 4000, 48


def _questions(sets: Sets) -> tuple[Array, Array, Array]:
    """Each small set with a column that it lacks, and which of those pairs are not padding."""
    added, (count, width) = sets.added, sets.masks.shape
    narrow = added & (added.sum(1, keepdims=True) <= _WIDEST_GROUP)
    at = kept(narrow.ravel(), len(added) * _WIDEST_GROUP)
    pairs = sets.small[at.positions // width] * width + at.positions % width
    positions, real = kept(Picked(pairs, at.real).mask(count * width), len(at.real))
    return positions // width, positions % width, real


@compiled
def _unit_rows(design: Array, weight: Array) -> Array:
    centre, scale = standardisation(design.T, weight)
    return (design - centre[:, None]) / scale[:, None]


def _explained_linearly(item: Tree, design: Array) -> Array:
    """The R squared of one row of the design on the visible rows that go most with it."""
    xp, (visible, column) = namespace(design), item
    target = design[column]
    strength = abs(design @ target) * visible
    count = min(_LINEAR_COLUMNS, design.shape[1] // 10)
    rows = strongest(xp.where(strength > 0, strength, -np.inf), count).of(design)
    gram, moment = rows @ rows.T, rows @ target
    ridge = 1e-6 + by_precision(gram, 0, 1e-5) * xp.diagonal(gram)
    return ratio(moment @ xp.linalg.solve(gram + xp.diag(ridge), moment), target @ target)


@compiled
def _explained_by(fitted: Array, targets: Array, weight: Array) -> Array:
    error = targets - fitted[:, : len(weight)]
    return 1 - (error - (error @ weight / weight.sum())[:, None]) ** 2 @ weight / weight.sum()


def _likely(sample: Sample, masks: Array, questions: tuple[Array, ...], outputs: int) -> Picked:
    """The questions that deserve the whole library: a quick look by trees and by a linear fit."""
    xp, weight, (chosen, columns, real) = namespace(sample.values), sample.weight, questions
    design = _unit_rows(sample.once(standardised)[1][: masks.shape[1]], weight)
    some = (design * np.sqrt(weight))[:, :: -(-len(sample) // _LINEAR_ROWS)]
    visible, wanted = take(masks, chosen), real if is_traced(real) else None

    def task_of(question: Array) -> Task:
        # Repeating the target lets the oracles' compiled program serve here too.
        target = take(design, take(columns, question))[None]
        outcomes = real_outcomes(xp.tile(target, (outputs, 1)))
        return Task(outcomes, weight, take(visible, question), target * weight)

    trees = boost(sample.once(Binned.of, None), task_of, real.shape, FEWEST_TREES, wanted=wanted)
    item_of = partial(take, (visible, columns))
    linear = each(_explained_linearly, item_of, real.shape, some, wanted=wanted, light=True)
    explained = xp.maximum(linear, _explained_by(trees.fitted[:, 0], design[columns], weight))
    is_likely = real & design.any(1)[columns] & (explained > _EXPLAINED)
    best = strongest(xp.where(is_likely, explained.round(6), -np.inf), _MOST_COLUMNS)
    return kept(best.mask(len(real)), _MOST_COLUMNS)


def _stand_in(cohort: Cohort, visible: Array, column: Array) -> tuple[Array, Array]:
    """Everybody's fitted values of a column from the visible ones, and whether they explain it."""
    training = cohort.training
    features = cohort.sample.features
    xp = namespace(cohort.sample.values)
    inputs, target = replace(features, values=features.values * visible), training.values[:, column]
    own = replace(training, features=inputs[cohort.trained])
    formula = solve(Mixture(), RealProblem.on_all(own, target[None, None], own.weight[None]))
    values, low, high = formula.predict(inputs)[0, 0], target.min(), target.max()
    rounded = xp.where(values > (low + high) / 2, high, low)
    values = xp.where(has_two_values(target, 1 + own.weight), rounded, values.clip(low, high))
    return values, formula.losses.min() <= (1 - _EXPLAINED) * formula.scale[0, 0] ** 2


def with_derived_columns(cohort: Cohort, sets: Sets, outputs: int) -> tuple[Features, Array]:
    """Everybody's features with each derived column's stand-in, and the sets' masks to match.

    ``outputs`` is the number of targets that the oracles have. When traced, there is a column for
    each that might be derived, with zeros if it is not.
    """
    features, masks, questions = cohort.sample.features, sets.masks, _questions(sets)
    if not len(questions[0]) or masks.shape[1] < 2:
        return features, masks
    likely = _likely(cohort.training, masks, questions, outputs)
    if not len(likely.real):
        return features, masks
    visible, columns = take(masks, likely.of(questions[0])), likely.of(questions[1])
    values, explained = over_some(lambda k: _stand_in(cohort, visible[k], columns[k]), likely.real)
    if not len((found := kept(explained)).real):
        return features, masks
    xp, lacks = namespace(masks, found), ~take(masks.T, columns)
    seen_by = found.of((masks >= visible[:, None]).all(2) & lacks)
    extended = namespace(values).hstack([features.values, found.of(values).T])
    return Features.of(extended), xp.hstack([masks, seen_by.T])
