"""Predictiveness of every feature set at every time, with its influence values."""

from typing import NamedTuple

import jax
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, bucket, distinct, namespace, pad, put, room, take
from bayesstack.compute.mapping import Function, each
from bayesstack.core.folds import fold_sizes, side_by_side
from bayesstack.core.measures import influence, predictiveness
from bayesstack.importance.cohort import FeatureSets
from bayesstack.importance.predictiveness.shares import ShapleyTerms


class Contrasts(NamedTuple):
    """A sparse matrix of group x cell: each row sums some cells, with these coefficients.

    A group's importance has its large set's cell and then its small set's, with 1 and -1.
    """

    cells: Array
    coefficients: Array

    @classmethod
    def between(cls, large: Array, small: Array) -> "Contrasts":
        """Differences of two cells."""
        cells = namespace(large, small).stack([large, small], axis=1)
        return cls(cells, np.tile([1.0, -1.0], (len(cells), 1)))


class Predictiveness(NamedTuple):
    """The values as time x cell, and their influence values as time x cell x subject."""

    values: Array
    influence: Array


class Evaluation(NamedTuple):
    """The cells that a table needs, each a feature set on some folds; and the subjects by fold.

    Attributes:
        sets: Each cell's feature set.
        folds: Cell x fold: those that it is evaluated on.
        contrasts: The groups.
        rows: Fold x position: subject numbers.
        real: Which of those are not padding.
        places: Each subject's place among them.
        shares: If there are any, the contrasts are of these means of cells.
    """

    sets: Array
    folds: Array
    contrasts: Contrasts
    rows: Array
    real: Array
    places: Array
    shares: ShapleyTerms | None = None

    @classmethod
    def plan(cls, sets: FeatureSets, folds: Array, count: int, split: bool) -> "Evaluation":
        """With ``split``, the lower half of the folds evaluate large sets, and the others small."""
        xp, n_sets = namespace(sets), len(sets.masks)
        large, small = (sets.large, sets.small) if sets.shares is None else sets.shares[:2]
        keys, cells = distinct(xp.stack([large, small + split * n_sets]).ravel())
        cells, shares = cells.reshape(2, *large.shape), sets.shares
        if shares is not None:
            shares = shares._replace(large=cells[0], small=cells[1])
            cells = np.arange(2 * len(large)).reshape(2, -1)
        upper, feature_set = xp.divmod(keys, n_sets)
        used = ((np.arange(count) >= count // 2) == upper[:, None]) | (not split)
        width = bucket(room(fold_sizes(folds, count).max(), len(folds)), 16)
        rows, real = side_by_side(folds, count, width)
        subjects = namespace(rows).where(real, rows, len(folds)).ravel()
        places = put(np.zeros(len(folds) + 1, int), subjects, np.arange(rows.size))[:-1]
        return cls(feature_set, used, Contrasts.between(*cells), rows, real, places, shares)

    @property
    def large(self) -> Array:
        """Each group's cell for its large set."""
        return self.contrasts.cells[:, 0]

    @property
    def small(self) -> Array:
        """Likewise for its small set."""
        return self.contrasts.cells[:, 1]

    def averaged(self, values: Array, axis: int = -1) -> Array:
        """From the cells that are evaluated to those that are contrasted, along an axis."""
        if self.shares is None:
            return values
        xp = namespace(values)
        return xp.moveaxis(
            xp.moveaxis(values, axis, -1) @ self.shares.matrix(len(self.sets)).T, -1, axis
        )

    def weights(self, weight: Array) -> Array:
        """From ... x subject to ... x fold x position, with zeros as padding."""
        return take(weight, np.s_[..., self.rows]) * self.real

    def _each_cell(
        self,
        kernel: Function,
        function: Function,
        weight: Array,
        predictions: Array,
        observed: Array,
    ) -> Tree:
        # On the host, padding lets similar cohorts share a program, and is sliced off for nothing.
        places = pad(self.places, self.rows.size) if namespace(predictions) is np else self.places

        def item_of(time: Array, cell: Array) -> Tree:
            prediction = take(predictions, (take(self.sets, cell), time))
            return time, take(self.folds, cell), take(prediction, self.rows)

        shared = (
            self.weights(weight),
            take(observed, np.s_[:, self.rows]),
            places,
        )
        shape = len(observed), len(self.sets)
        return each(kernel, item_of, shape, *shared, brief=_is_brief(observed), function=function)

    def evaluate(
        self, function: Function, weight: Array, predictions: Array, observed: Array
    ) -> Predictiveness:
        """Each cell under a measure, from set x time x subject and time x subject x ..."""
        values, influences = self._each_cell(_influence, function, weight, predictions, observed)
        return Predictiveness(values, influences[..., : len(weight)])

    def values(
        self, function: Function, weight: Array, predictions: Array, observed: Array
    ) -> Array:
        """The same without the influence values."""
        if _is_brief(observed):  # another program would cost more to compile than it saves
            return self.evaluate(function, weight, predictions, observed).values
        return self._each_cell(_value, function, weight, predictions, observed)


def _is_brief(observed: Array) -> bool:
    return observed.size <= len(observed) * runtime.BRIEF_ROWS


def _influence(
    item: Tree, weights: Tree, observed: Tree, places: Array, function: Function
) -> Tree:
    time, folds, prediction = item
    value, laid_out = influence(function, weights * folds[:, None], prediction, observed[time])
    return value, laid_out.ravel()[places]


def _value(item: Tree, weights: Tree, observed: Tree, _: Array, function: Function) -> Array:
    time, folds, prediction = item
    return predictiveness(function, weights * folds[:, None], prediction, observed[time])


def values_of(
    function: Function, cells: tuple[Array, Array], weights: Tree, predictions: Tree, observed: Tree
) -> Array:
    """Time x cell predictiveness within one program, from cells' sets and folds.

    Subjects are laid out by fold, and the predictions are set x time x fold x position.
    """

    def at_time(time: Array) -> Array:
        return jax.lax.map(
            lambda c: _value((time, c[1], predictions[c[0], time]), weights, observed, c, function),
            cells,
        )

    return jax.lax.map(at_time, np.arange(len(observed)))
