"""Passes over a cohort's rows, a chunk at a time, so that working memory does not grow with it.

Predicting curves and debiasing them take many numbers for each subject, so the curve estimators,
the learners and the stages of importance go through the subjects with these functions.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, bucket, is_traced, namespace, take
from bayesstack.compute.sizes import padded_rows
from bayesstack.compute.threads import on_all_cores

# However wide the rows are, a device may take 2 to this power of them in a chunk.
_LEAST_CHUNK_LOG2 = 5
# Fewer rows than this are padded to it, so that small jobs share compiled code.
_LEAST_PADDED_ROWS = 32
# Curves with more subjects x times than this are made in blocks of so many subjects.
_CACHED_CELLS = 65_536
_BLOCK_ROWS = 16


def row_chunks(rows: int, width: int) -> list[tuple[np.ndarray, int]]:
    """Split row numbers into chunks of one size, and return each with its count of real rows.

    The last row is repeated as padding. A device's part of a chunk holds about
    ``runtime.chunk_numbers()`` numbers, at ``width`` numbers for each row.
    """
    devices = jax.device_count()
    most = 1 << max(
        (runtime.chunk_numbers() // max(int(width), 1)).bit_length() - 1, _LEAST_CHUNK_LOG2
    )
    size = devices * min(-(-bucket(rows, _LEAST_PADDED_ROWS) // devices), most)
    return [
        (np.minimum(np.arange(start, start + size), rows - 1), min(size, rows - start))
        for start in range(0, rows, size)
    ]


def _assembled[T](function: Callable[[np.ndarray], T], chunks: list[np.ndarray], rows: int) -> T:
    """Run a function on each chunk, writing results into place so that they are not all held."""
    outputs: Tree = None

    def write(numbers: np.ndarray) -> None:
        nonlocal outputs
        result = function(numbers)
        if outputs is None:  # The first chunk runs alone.
            outputs = jax.tree.map(lambda a: np.empty((*a.shape[:-1], rows), a.dtype), result)
        for whole, part in zip(*map(jax.tree.leaves, (outputs, result)), strict=True):
            whole[..., numbers] = part

    on_all_cores([partial(write, numbers) for numbers in chunks])
    return outputs


def by_chunks[T](function: Callable[[Array], T], rows: int, width: int, like: Tree) -> T:
    """Apply a function of row numbers to all rows, a chunk at a time.

    The rows must be the last axis of each of its results. ``width`` is how many numbers it holds
    for each row. ``like`` is any array that it reads, which tells whether it is being traced.
    """
    chunks = row_chunks(rows, width)
    if not is_traced(like):
        return _assembled(function, [numbers for numbers, _ in chunks], rows)
    if len(chunks) == 1:
        return function(jnp.arange(rows))
    numbers = jnp.arange(len(chunks) * len(chunks[0][0])).clip(max=rows - 1)
    by_chunk = jax.lax.map(function, numbers.reshape(len(chunks), -1))
    return jax.tree.map(
        lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)[..., :rows], by_chunk
    )


def by_own_fold[T](
    function: Callable[[Array, np.ndarray], T], folds: Array, count: int, width: int, like: Tree
) -> T:
    """Work as ``by_chunks`` does, where each row needs only the results for its own fold.

    The function takes row numbers and fold numbers, and its results have those folds as their
    leading axis. The rows are taken fold by fold. If they are traced that is impossible, so every
    fold is computed for every row.
    """

    def of_all_folds(rows: Array) -> T:
        return own_fold(function(rows, np.arange(count)), take(folds, rows))

    if is_traced(folds, like):
        return by_chunks(of_all_folds, len(folds), width, like)
    size = len(row_chunks(padded_rows(int(np.bincount(folds).max()), like), width)[0][0])
    members = [np.flatnonzero(folds == fold) for fold in range(count)]
    chunks = [
        np.resize(fold_rows[k : k + size], size)
        for fold_rows in members
        for k in range(0, len(fold_rows), size)
    ]
    return _assembled(lambda rows: take(function(rows, folds[rows[:1]]), 0), chunks, len(folds))


def in_blocks(function: Callable[[Tree], Array], values: Tree, times: int) -> Array:
    """Inside a kernel, turn values of ... x subject into curves of ... x subject x time.

    On a long grid a CPU takes a few subjects at a time, so that their steps stay in its cache. That
    is over twice as quick as taking all at once.
    """
    rows = jax.tree.leaves(values)[0].shape[-1]
    fits_in_cache = rows * times <= _CACHED_CELLS
    if fits_in_cache or rows % _BLOCK_ROWS or runtime.is_accelerator() or jax.device_count() > 1:
        return function(values)
    blocks = jax.tree.map(
        lambda a: jnp.moveaxis(a.reshape(*a.shape[:-1], -1, _BLOCK_ROWS), -2, 0), values
    )
    curves = jnp.moveaxis(jax.lax.map(function, blocks), 0, -3)
    return curves.reshape(*curves.shape[:-3], rows, times)


def own_fold[T](values: T, folds: Array) -> T:
    """Keep each row's values for its own fold, from fold x ... x row to ... x row."""
    xp = namespace(values)
    return jax.tree.map(lambda a: xp.moveaxis(a[folds, ..., xp.arange(len(folds))], 0, -1), values)
