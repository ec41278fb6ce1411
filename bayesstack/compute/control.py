"""Loops and branches that are JAX's on traced arrays, and Python's on any others.

The learners and the stages of importance use them wherever control flow depends on the data. The
same code then runs step by step in ``vim``, and under ``jit`` in ``core.importance``.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, is_traced, pad, stack
from bayesstack.compute.threads import in_threads
from bayesstack.progress import steps

# A function is taken to hold about this many numbers for each one that it is given. Raising it
# makes an accelerator take fewer items at once.
_WORKING_COPIES = 16
# A mean takes up to this many items under one ``vmap``, so that posterior draws share their design.
_AVERAGED_AT_ONCE = 20


def cond[T](condition: Any, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """Return the result of ``then`` if a condition holds, and that of ``otherwise`` if not."""
    if is_traced(condition):
        return lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()


def switch[T](number: Any, branches: Sequence[Callable[[], T]]) -> T:
    """Run the branch with a given number. A number beyond the last branch takes the last."""
    if is_traced(number):
        return lax.switch(number, branches)
    return branches[min(int(number), len(branches) - 1)]()


def while_loop[T](unfinished: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """Apply ``step`` to a state for as long as it is ``unfinished``, and return the last state."""
    if is_traced(state):
        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def indices(count: int, like: Tree) -> Array:
    """Return 0, 1, 2, ..., traced if ``like`` is, so that ``over`` does not unroll its loop."""
    return jnp.arange(count) if is_traced(like) else np.arange(count)


def numbers_in(*trees: Tree) -> int:
    """Estimate how many numbers a function of these arrays holds while it works."""
    return _WORKING_COPIES * sum(int(np.size(leaf)) for leaf in jax.tree.leaves(trees))


def over[T](function: Callable[[Any], T], items: Tree, numbers: int | None = None) -> T:
    """Apply a function to each item along a tree's leading axis, and stack the results.

    When it is traced on an accelerator, it takes as many items at once as there is memory for.
    ``numbers`` is how many numbers the function holds for one item.
    """
    count = len(jax.tree.leaves(items)[0])
    if not is_traced(items):
        leaves, tree = jax.tree.flatten(items)
        return stack(
            [function(jax.tree.unflatten(tree, item)) for item in zip(*leaves, strict=True)]
        )
    lanes = runtime.lanes(count, numbers or numbers_in(items) // count)
    if lanes == 1:
        return lax.map(function, items)
    if lanes == count:
        return jax.vmap(function)(items)
    # lax.map's own batch_size fails on results that are empty.
    batches = -(-count // lanes)
    batched = jax.tree.map(
        lambda a: pad(a, batches * lanes, mode="edge").reshape(batches, lanes, *a.shape[1:]), items
    )
    results = lax.map(jax.vmap(function), batched)
    return jax.tree.map(lambda a: a.reshape(batches * lanes, *a.shape[2:])[:count], results)


def over_some[T](function: Callable[[Any], T], wanted: Array) -> T:
    """Apply a function to each position that a mask marks, and stack with zeros for the others.

    Unless the mask is traced, it must mark at least one position.
    """
    if not is_traced(wanted):
        return with_zeros([function(k) for k in np.flatnonzero(wanted).tolist()], wanted)
    # Under vmap a branch would always run, while a loop runs only as long as some item needs it.
    order = jnp.argsort(~wanted, stable=True)
    jitted = jax.jit(function)

    def add(k: Array, results: T) -> T:
        return jax.tree.map(lambda a, new: a.at[order[k]].set(new), results, jitted(order[k]))

    shapes = jax.eval_shape(jitted, order[0])
    zeros = jax.tree.map(lambda a: jnp.zeros((len(wanted), *a.shape), a.dtype), shapes)
    return lax.fori_loop(0, wanted.sum(), add, zeros)


def over_indices(
    function: Callable[..., Tree],
    item_of: Callable[..., Tree],
    shape: tuple[int, ...],
    /,
    *shared: Tree,
    wanted: Array | None = None,
    threads: int = 1,
    **static: Any,
) -> Tree:
    """Run ``function(item, *shared, **static)`` at each index of a shape, and stack the results.

    Nothing is compiled, so this is for array code. ``mapping.each`` does the same for a kernel.

    Args:
        function: Takes an item, the shared arrays and the static settings.
        item_of: Makes the item at an index. The index may be traced, so this should use ``take``.
        shape: The leading axes of the results.
        *shared: Arrays that every item needs.
        wanted: A mask, in that shape, of the only items to run. The others' results are zeros.
            Unless it is traced, it must mark at least one.
        threads: How many items to work on at once, unless they are traced.
        **static: Hashable settings.
    """
    first_item = item_of(*[0] * len(shape))
    if not is_traced(first_item, shared, wanted):
        mask = np.ones(shape, bool) if wanted is None else wanted

        def run(*index: int) -> Tree:
            return function(item_of(*index), *shared, **static)

        jobs = [functools.partial(run, *index) for index in np.argwhere(mask).tolist()]
        results = in_threads(jobs, threads) if threads > 1 else (job() for job in steps(jobs))
        return with_zeros(results, mask)
    shared = jax.tree.map(jnp.asarray, shared)

    def run_item(number: Array) -> Tree:
        item = jax.tree.map(jnp.asarray, item_of(*jnp.unravel_index(number, shape)))
        return function(item, *shared, **static)

    if wanted is None:
        results = over(run_item, jnp.arange(math.prod(shape)), numbers_in(first_item, shared))
    else:
        results = over_some(run_item, jnp.ravel(wanted))
    return jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), results)


def with_zeros[T](results: Iterable[T], wanted: np.ndarray) -> T:
    """Stack the results for the positions that a mask marks, in its shape, with zeros elsewhere.

    Each result is put in its place as it comes, so that they are not all held twice.
    """
    stacked: Tree = None
    for index, result in zip(map(tuple, np.argwhere(wanted).tolist()), results, strict=True):
        if stacked is None:
            stacked = jax.tree.map(lambda a: np.zeros((*wanted.shape, *a.shape), a.dtype), result)
        for array, part in zip(*map(jax.tree.leaves, (stacked, result)), strict=True):
            array[index] = part
    return stacked


def mean_over(function: Callable[[Array], jax.Array], items: Array) -> jax.Array:
    """Average a traced function over items, holding at most half a chunk of results at once."""
    shape = jax.eval_shape(function, items[0])
    zero = jnp.zeros(shape.shape, shape.dtype)
    most = min(_AVERAGED_AT_ONCE, runtime.chunk_numbers() // (2 * max(zero.size, 1)))
    batch_size = max((k for k in range(1, most + 1) if len(items) % k == 0), default=1)
    batches = items.reshape(-1, batch_size)

    def add(total: jax.Array, batch: Array) -> tuple[jax.Array, None]:
        return total + jax.vmap(function)(batch).sum(0), None

    return lax.scan(add, zero, batches)[0] / len(items)
