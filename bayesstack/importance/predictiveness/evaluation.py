"""The predictiveness of every feature set at every time, with its influence values.

A *cell* is one feature set evaluated on some of the folds: all of them or, under sample splitting,
half. ``Scoring`` plans the cells once, as an ``Evaluation``, and then evaluates them under each
measure. Measures are computed within folds, so the subjects are laid out as fold x position.
"""

from typing import NamedTuple

import jax
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, distinct, namespace, pad, put, room, take
from bayesstack.compute.mapping import Function, each
from bayesstack.compute.sizes import padded_rows
from bayesstack.core.folds import fold_sizes, side_by_side
from bayesstack.core.measures import influence, predictiveness
from bayesstack.importance.cohort import FeatureSets
from bayesstack.importance.predictiveness.shares import ShapleyTerms


class Contrasts(NamedTuple):
    """A sparse matrix of group x cell: each row sums some cells, with these coefficients.

    For a group's importance, the cells are its large set's and then its small set's, and the
    coefficients are 1 and -1.
    """

    cells: Array
    coefficients: Array

    @classmethod
    def between(cls, large: Array, small: Array) -> "Contrasts":
        """Return the contrasts that take each ``small`` cell from its ``large`` one."""
        cells = namespace(large, small).stack([large, small], axis=1)
        return cls(cells, np.tile([1.0, -1.0], (len(cells), 1)))


class Predictiveness(NamedTuple):
    """The predictiveness as time x cell, and its influence values as time x cell x subject."""

    values: Array
    influence: Array


class Evaluation(NamedTuple):
    """The cells that an analysis needs, and the layout of its subjects by fold.

    Attributes:
        sets: Each cell's feature set.
        folds: A mask, as cell x fold, of the folds that each cell is evaluated on.
        contrasts: The two cells that each group compares.
        rows: The subjects' row numbers, as fold x position.
        real: A mask of the entries of ``rows`` that are not padding.
        places: Each subject's place in the flattened ``rows``.
        shares: For Shapley importance, the weighted means of cells that it needs. The contrasts
            then compare those means, and not the cells themselves.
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
        """List the distinct cells that the groups need, and lay out the subjects by fold.

        With ``split``, the lower half of the folds evaluate the large sets, and the upper half the
        small sets.
        """
        xp = namespace(sets)
        n_sets = len(sets.masks)
        large, small = (sets.large, sets.small) if sets.shares is None else sets.shares[:2]
        keys, cells = distinct(xp.stack([large, small + split * n_sets]).ravel())
        cells = cells.reshape(2, *large.shape)
        shares = sets.shares
        if shares is not None:
            shares = shares._replace(large=cells[0], small=cells[1])
            cells = np.arange(2 * len(large)).reshape(2, -1)
        is_upper_half, feature_set = xp.divmod(keys, n_sets)
        used = ((np.arange(count) >= count // 2) == is_upper_half[:, None]) | (not split)
        width = padded_rows(room(fold_sizes(folds, count).max(), len(folds)), folds)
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
        """Each group's cell for its small set."""
        return self.contrasts.cells[:, 1]

    def averaged(self, values: Array, axis: int = -1) -> Array:
        """Take Shapley's means of the cells along an axis. Other importance needs no averaging."""
        if self.shares is None:
            return values
        xp = namespace(values)
        return xp.moveaxis(
            xp.moveaxis(values, axis, -1) @ self.shares.matrix(len(self.sets)).T, -1, axis
        )

    def weights(self, weight: Array) -> Array:
        """Lay out weights of ... x subject as ... x fold x position, with zeros as padding."""
        return take(weight, np.s_[..., self.rows]) * self.real

    def _each_cell(
        self,
        kernel: Function,
        function: Function,
        weight: Array,
        predictions: Array,
        observed: Array,
    ) -> Tree:
        """Run a kernel for every time and cell. Its results lead with those two axes."""
        # In NumPy, padding lets similar cohorts share a program, and costs nothing to slice off.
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
        """Return each cell's predictiveness under a measure's function, with its influence values.

        The predictions are set x time x subject, and ``observed`` is time x subject x ...
        """
        values, influences = self._each_cell(_influence, function, weight, predictions, observed)
        return Predictiveness(values, influences[..., : len(weight)])

    def values(
        self, function: Function, weight: Array, predictions: Array, observed: Array
    ) -> Array:
        """Return the predictiveness as ``evaluate`` does, without the influence values."""
        if _is_brief(observed):  # Another program would cost more to compile than it saves.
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
    weights: Tree, cells: tuple[Array, Array], predictions: Tree, observed: Tree, function: Function
) -> Array:
    """Return predictiveness as time x cell, for use inside another compiled function.

    The bootstrap and the posterior draws call this with each of their weightings. ``cells`` holds
    each cell's set and folds. Subjects are laid out by fold, so the predictions are set x time x
    fold x position.
    """

    def at_time(time: Array) -> Array:
        return jax.lax.map(
            lambda cell: _value(
                (time, cell[1], predictions[cell[0], time]), weights, observed, cell, function
            ),
            cells,
        )

    return jax.lax.map(at_time, np.arange(len(observed)))
