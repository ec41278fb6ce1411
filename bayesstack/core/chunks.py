"""Passes over a cohort's rows, a chunk at a time, so that memory does not grow with it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack import runtime
from bayesstack.core.arrays import Array, Tree, bucket, is_traced, namespace, take
from bayesstack.core.mapping import compiled
from bayesstack.progress import steps


def row_chunks(rows: int, width: int) -> list[tuple[np.ndarray, int]]:
    """Row numbers in chunks of one padded size, each with its count of real rows.

    A device's part of a chunk holds about ``runtime.chunk_numbers()``, at ``width`` numbers a row.
    """
    devices = jax.device_count()
    most = 1 << max((runtime.chunk_numbers() // max(int(width), 1)).bit_length() - 1, 5)
    size = devices * min(-(-bucket(rows, 32) // devices), most)
    return [
        (np.minimum(np.arange(start, start + size), rows - 1), min(size, rows - start))
        for start in range(0, rows, size)
    ]


def by_chunks[T](function: Callable[[Array], T], rows: int, width: int, like: Tree) -> T:
    """A function of row numbers for all rows, a chunk at a time. They are its results' last axis.

    ``like`` is any array that the function reads, which tells whether it is being traced.
    """
    chunks = row_chunks(rows, width)
    if not is_traced(like):
        parts = [take(function(numbers), np.s_[..., :real]) for numbers, real in steps(chunks)]
        return jax.tree.map(lambda *a: namespace(a).concatenate(a, -1), *parts)
    if len(chunks) == 1:
        return function(jnp.arange(rows))
    numbers = jnp.arange(len(chunks) * len(chunks[0][0])).clip(max=rows - 1)
    found = jax.lax.map(function, numbers.reshape(len(chunks), -1))
    return jax.tree.map(
        lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)[..., :rows], found
    )


@compiled
def _in_places[T](parts: list[T], places: Array) -> T:
    return jax.tree.map(lambda *a: namespace(a).concatenate(a, -1)[..., places], *parts)


def by_own_fold[T](
    function: Callable[[Array, np.ndarray], T], folds: Array, count: int, width: int, like: Tree
) -> T:
    """Like ``by_chunks``, where each row needs only its own fold's results.

    The function takes row numbers and some folds, and its results lead with those folds. A cohort
    of many chunks is gone through fold by fold. Otherwise every fold does every row, as in the
    passes over the training rows, whose compiled program then serves here too.
    """

    def of_all_folds(rows: Array) -> T:
        return own_fold(function(rows, np.arange(count)), take(folds, rows))

    if is_traced(folds, like) or len(row_chunks(len(folds), width)) < count:
        return by_chunks(of_all_folds, len(folds), width, like)
    size, places, parts = len(row_chunks(len(folds), width)[0][0]), np.empty(len(folds), int), []
    members = [np.flatnonzero(folds == fold) for fold in range(count)]
    chunks = [own[k : k + size] for own in members for k in range(0, len(own), size)]
    for number, rows in enumerate(steps(chunks)):
        places[rows] = number * size + np.arange(len(rows))
        parts.append(take(function(np.resize(rows, size), folds[rows[:1]]), 0))
    return _in_places(parts, places)


@compiled
def own_fold[T](values: T, folds: Array) -> T:
    """From fold x ... x row to ... x row, each under its own fold."""
    xp = namespace(values)
    return jax.tree.map(lambda a: xp.moveaxis(a[folds, ..., xp.arange(len(folds))], 0, -1), values)
