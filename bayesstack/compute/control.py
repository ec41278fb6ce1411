"""Loops and branches that are JAX's on traced arrays, and Python's on any others.

The learners and the stages of importance use them wherever control flow depends on the data. The
same code then runs step by step in ``vim``, and under ``jit`` in ``core.importance``.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, is_traced, namespace, pad, stack, to_host

# A function is taken to hold about this many numbers for each one that it is given. Raising it
# makes an accelerator take fewer items at once.
_WORKING_COPIES = 16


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
        mask = np.asarray(to_host(wanted))
        return with_zeros([function(k) for k in np.flatnonzero(mask).tolist()], mask)
    # Under vmap a branch would always run, while a loop runs only as long as some item needs it.
    order = jnp.argsort(~wanted, stable=True)
    jitted = jax.jit(function)

    def add(k: Array, results: T) -> T:
        return _with_entry(results, (order[k],), jitted(order[k]))

    shapes = jax.eval_shape(jitted, order[0])
    zeros = jax.tree.map(lambda a: jnp.zeros((len(wanted), *a.shape), a.dtype), shapes)
    return lax.fori_loop(0, wanted.sum(), add, zeros)


@jax.jit(static_argnames="shape")
def _zeros(like: Tree, shape: tuple[int, ...]) -> Tree:
    """Return zeros with the structure of a tree, and with further leading axes."""
    return jax.tree.map(lambda a: jnp.zeros((*shape, *a.shape), a.dtype), like)


@jax.jit(donate_argnums=0)
def _with_entry(whole: Tree, index: tuple[Array, ...], entry: Tree) -> Tree:
    """Write one entry into every array of a tree, reusing the arrays' memory."""
    return jax.tree.map(lambda a, part: a.at[index].set(part), whole, entry)


def with_zeros[T](results: Iterable[T], wanted: np.ndarray) -> T:
    """Stack the results for the positions that a mask marks, in its shape, with zeros elsewhere.

    Each result is put in its place as it comes, so that they are not all held twice.
    """
    stacked: Tree = None
    for index, result in zip(map(tuple, np.argwhere(wanted).tolist()), results, strict=True):
        if namespace(result) is jnp:
            stacked = _zeros(result, wanted.shape) if stacked is None else stacked
            stacked = _with_entry(stacked, index, result)
            continue
        if stacked is None:
            stacked = jax.tree.map(lambda a: np.zeros((*wanted.shape, *a.shape), a.dtype), result)
        for array, part in zip(*map(jax.tree.leaves, (stacked, result)), strict=True):
            array[index] = part
    return stacked


def mean_over(function: Callable[[jax.Array], jax.Array], items: jax.Array) -> jax.Array:
    """Average a traceable function over items, holding one result at a time."""
    shape = jax.eval_shape(function, items[0])
    zero = jnp.zeros(shape.shape, shape.dtype)
    total, _ = lax.scan(lambda total, item: (total + function(item), None), zero, items)
    return total / len(items)
