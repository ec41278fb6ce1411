"""Passes over a cohort's rows, a chunk at a time, so that memory does not grow with it."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, bucket, is_traced, namespace, on_device, take
from bayesstack.compute.mapping import compiled, in_threads
from bayesstack.progress import steps

_CHUNKS_AT_A_TIME = 2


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


@jax.jit(donate_argnums=0)
def _written(whole: jax.Array, rows: Array, part: Array) -> jax.Array:
    return whole.at[..., rows].set(part)


def _assembled[T](function: Callable[[np.ndarray], T], chunks: list[np.ndarray], rows: int) -> T:
    """Each chunk's results are written into their places as they come, and not all held."""
    first, rest = function(chunks[0]), [partial(function, numbers) for numbers in chunks[1:]]
    # A user's model may not be safe in a thread, and several devices need one order of programs.
    if on_device(first) and jax.device_count() == 1:
        others = in_threads(rest, runtime.threads(_CHUNKS_AT_A_TIME))
    else:
        others = (job() for job in steps(rest))
    parts, tree = jax.tree.flatten(first)
    wholes = [namespace(a).empty((*a.shape[:-1], rows), a.dtype) for a in parts]
    for numbers, result in zip(chunks, chain([first], others), strict=True):
        for k, part in enumerate(jax.tree.leaves(result)):
            if isinstance(part, jax.Array):
                wholes[k] = _written(wholes[k], numbers, part)
            else:
                wholes[k][..., numbers] = part
    return jax.tree.unflatten(tree, wholes)


def by_chunks[T](function: Callable[[Array], T], rows: int, width: int, like: Tree) -> T:
    """A function of row numbers for all rows, a chunk at a time. They are its results' last axis.

    ``like`` is any array that the function reads, which tells whether it is being traced.
    """
    chunks = row_chunks(rows, width)
    if not is_traced(like):
        return _assembled(function, [numbers for numbers, _ in chunks], rows)
    if len(chunks) == 1:
        return function(jnp.arange(rows))
    numbers = jnp.arange(len(chunks) * len(chunks[0][0])).clip(max=rows - 1)
    found = jax.lax.map(function, numbers.reshape(len(chunks), -1))
    return jax.tree.map(
        lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)[..., :rows], found
    )


def by_own_fold[T](
    function: Callable[[Array, np.ndarray], T], folds: Array, count: int, width: int, like: Tree
) -> T:
    """Like ``by_chunks``, where each row needs only its own fold's results.

    The function takes row numbers and some folds, and its results lead with those folds. The rows
    are gone through fold by fold, unless they are traced. Then every fold does every row.
    """

    def of_all_folds(rows: Array) -> T:
        return own_fold(function(rows, np.arange(count)), take(folds, rows))

    if is_traced(folds, like):
        return by_chunks(of_all_folds, len(folds), width, like)
    size = len(row_chunks(int(np.bincount(folds).max()), width)[0][0])
    members = [np.flatnonzero(folds == fold) for fold in range(count)]
    chunks = [
        np.resize(own[k : k + size], size) for own in members for k in range(0, len(own), size)
    ]
    return _assembled(lambda rows: take(function(rows, folds[rows[:1]]), 0), chunks, len(folds))


@compiled
def own_fold[T](values: T, folds: Array) -> T:
    """From fold x ... x row to ... x row, each under its own fold."""
    xp = namespace(values)
    return jax.tree.map(lambda a: xp.moveaxis(a[folds, ..., xp.arange(len(folds))], 0, -1), values)
