"""Predictiveness of every feature set at every time, with influence values or resampled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayesstack.core.measures import influence, predictiveness
from bayesstack.data.folds import side_by_side
from bayesstack.errors import InputError
from bayesstack.importance.comparisons import Comparisons
from bayesstack.importance.measures import Measure
from bayesstack.progress import steps
from bayesstack.runtime import BRIEF_ROWS, bucket, map_each, map_over, row_chunks, take


class Cells(NamedTuple):
    """Evaluations to make: a feature set, at a time, on some of the folds (cell x fold)."""

    feature_set: Any
    time: Any
    folds: Any


@dataclass(frozen=True)
class Plan:
    """The evaluations behind a table, and the subjects laid out by fold.

    Attributes:
        cells: The distinct evaluations.
        large: Each comparison's cell for its large set, as time x group.
        small: Likewise for its small set.
        folds: Each subject's fold.
        rows: Fold x position: subject numbers.
        real: Which of those are not padding.
    """

    cells: Cells
    large: np.ndarray
    small: np.ndarray
    folds: np.ndarray
    rows: np.ndarray
    real: np.ndarray

    @classmethod
    def of(cls, comparisons: Comparisons, times: int, folds: np.ndarray, split: bool) -> "Plan":
        """With ``split``, the lower half of the folds evaluate large sets, and the others small."""
        count, n_sets = int(folds.max()) + 1, len(comparisons.sets)
        if split and count < 2:
            raise InputError("inference='split' needs at least 2 folds, and folds has one label.")
        keys = np.stack([comparisons.large, comparisons.small + split * n_sets])
        distinct, position = np.unique(keys, return_inverse=True)
        upper, feature_set = np.divmod(distinct, n_sets)
        used = ((np.arange(count) >= count // 2) == upper[:, None]) | (not split)
        time, cell = np.indices((times, len(distinct))).reshape(2, -1)
        large, small = position.reshape(2, 1, -1) + len(distinct) * np.arange(times)[:, None]
        layout = side_by_side(folds, bucket(np.bincount(folds).max(), 16))
        return cls(Cells(feature_set[cell], time, used[cell]), large, small, folds, *layout)

    def weights(self, weight: np.ndarray) -> np.ndarray:
        """From ... x subject to ... x fold x position, with zeros as padding."""
        return weight[..., self.rows] * self.real


def _with_influence(
    item: Any, weights: Array, observed: Array, function: Callable[..., Any]
) -> Any:
    cell, prediction = item
    return influence(function, weights * cell.folds[:, None], prediction, observed[cell.time])


def values_of(
    function: Callable[..., Any], cells: Cells, weights: Array, predictions: Array, observed: Array
) -> Array:
    """Each cell's predictiveness, traceably. Predictions are set x time x fold x position."""

    def one(cell: Cells) -> Array:
        prediction = predictions[cell.feature_set, cell.time]
        return predictiveness(
            function, weights * cell.folds[:, None], prediction, observed[cell.time]
        )

    return jax.lax.map(one, cells)


def _resampled(
    weights: Array, cells: Cells, predictions: Array, observed: Array, function: Any
) -> Array:
    return values_of(function, cells, weights, predictions, observed)


def _value(item: Any, weights: Array, observed: Array, function: Callable[..., Any]) -> Array:
    cell, prediction = item
    return predictiveness(function, weights * cell.folds[:, None], prediction, observed[cell.time])


def _each_cell(
    function: Callable[..., Any],
    measure: Measure,
    plan: Plan,
    weight: np.ndarray,
    predictions: np.ndarray,
    observed: np.ndarray,
) -> Iterator[tuple[range, Any]]:
    """Yield a batch of cells' numbers and their results, with memory for a batch at a time."""
    shared, n_cells = (plan.weights(weight), observed[:, plan.rows]), len(plan.cells.time)
    size, brief = max(2 * (4_000_000 // len(weight)), jax.device_count(), 2), _is_brief(observed)

    def item_of(number: int) -> Any:
        cell = take(plan.cells, number)
        return cell, predictions[cell.feature_set, cell.time][plan.rows]

    for start in steps(range(0, n_cells, size)):
        batch = range(start, min(start + size, n_cells))
        yield (
            batch,
            map_each(function, item_of, batch, *shared, brief=brief, function=measure.function),
        )


def _is_brief(observed: np.ndarray) -> bool:
    return observed[0].size <= BRIEF_ROWS


def evaluate(
    measure: Measure, plan: Plan, weight: np.ndarray, predictions: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's predictiveness, and its influence values as cell x subject."""
    n_cells = len(plan.cells.time)
    values, influences = np.empty(n_cells), np.empty((n_cells, len(weight)))
    for batch, found in _each_cell(_with_influence, measure, plan, weight, predictions, observed):
        values[batch], laid_out = found
        influences[np.ix_(batch, plan.rows[plan.real])] = laid_out[:, plan.real]
    if not (np.isfinite(values).all() and np.isfinite(influences).all()):
        raise InputError(
            f"The measure {measure.name!r} is undefined here: its value or its gradient is not "
            "finite, as when no fold has both cases and controls. Lower folds, or choose a time "
            "with more events before it and more subjects beyond it."
        )
    return values, influences


def evaluate_values(
    measure: Measure, plan: Plan, weight: np.ndarray, predictions: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """Each cell's predictiveness alone."""
    inputs = measure, plan, weight, predictions, observed
    if _is_brief(observed):  # another program would cost more to compile than it saves
        return evaluate(*inputs)[0]
    return np.concatenate([values for _, values in _each_cell(_value, *inputs)])


def bootstrap(
    measure: Measure,
    plan: Plan,
    weight: np.ndarray,
    predictions: np.ndarray,
    observed: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Predictiveness as resample x cell, resampling subjects within folds. Fits are held fixed."""
    weights = plan.weights(weight)
    present = weights > 0
    chance = present / present.sum(1, keepdims=True)
    shared = plan.cells, predictions[..., plan.rows], observed[:, plan.rows]
    parts = []
    for numbers, real in steps(row_chunks(count, weights.size)):
        copies = rng.multinomial(present.sum(1), chance, (len(numbers), len(chance)))
        parts.append(
            map_over(_resampled, weights * copies, *shared, function=measure.function)[:real]
        )
    return np.concatenate(parts)
