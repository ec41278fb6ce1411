"""Loops and branches that are JAX's on traced arrays, and Python's on any others."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, is_traced, namespace, pad, stack, to_host

_WORKING_COPIES = 16  # about how many numbers a function holds, for each that it is given


def cond[T](condition: Any, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """One of two results."""
    if is_traced(condition):
        return lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()


def switch[T](number: Any, branches: Sequence[Callable[[], T]]) -> T:
    """One of several results. A number beyond the last branch takes that one."""
    if is_traced(number):
        return lax.switch(number, branches)
    return branches[min(int(number), len(branches) - 1)]()


def while_loop[T](unfinished: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    """The state after as many steps as it needs."""
    if is_traced(state):
        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def indices(count: int, like: Tree) -> Array:
    """0, 1, 2, ..., traced if some arrays are, so that ``over`` does not unroll a loop on them."""
    return jnp.arange(count) if is_traced(like) else np.arange(count)


def numbers_in(*trees: Tree) -> int:
    """About how many numbers a function of these arrays holds while it works."""
    return _WORKING_COPIES * sum(int(np.size(leaf)) for leaf in jax.tree.leaves(trees))


def over[T](function: Callable[[Any], T], items: Tree, numbers: int | None = None) -> T:
    """A function's results for each item, stacked. The items are a tree's leading axis.

    Traced on an accelerator, it takes as many at once as there is memory for, at ``numbers`` each.
    """
    count = len(jax.tree.leaves(items)[0])
    if not is_traced(items):
        leaves, tree = jax.tree.flatten(items)
        return stack([function(jax.tree.unflatten(tree, one)) for one in zip(*leaves, strict=True)])
    lanes = runtime.lanes(count, numbers or numbers_in(items) // count)
    if lanes == 1:
        return lax.map(function, items)
    if lanes == count:
        return jax.vmap(function)(items)
    # lax.map's own batch_size fails on results that are empty.
    batches = -(-count // lanes)
    whole = jax.tree.map(
        lambda a: pad(a, batches * lanes, mode="edge").reshape(batches, lanes, *a.shape[1:]), items
    )
    found = lax.map(jax.vmap(function), whole)
    return jax.tree.map(lambda a: a.reshape(batches * lanes, *a.shape[2:])[:count], found)


def over_some[T](function: Callable[[Any], T], wanted: Array) -> T:
    """A function's results for the positions in a mask, stacked, with zeros for the others.

    Unless it is traced, the mask must hold at least one.
    """
    if not is_traced(wanted):
        mask = np.asarray(to_host(wanted))
        return with_zeros([function(k) for k in np.flatnonzero(mask).tolist()], mask)
    # Under vmap a branch would always run, while a loop runs only as long as some lane needs it.
    order, one = jnp.argsort(~wanted, stable=True), jax.jit(function)

    def add(k: Array, results: T) -> T:
        return _with_entry(results, (order[k],), one(order[k]))

    shapes = jax.eval_shape(one, order[0])
    zeros = jax.tree.map(lambda a: jnp.zeros((len(wanted), *a.shape), a.dtype), shapes)
    return lax.fori_loop(0, wanted.sum(), add, zeros)


@jax.jit(static_argnames="shape")
def _zeros(like: Tree, shape: tuple[int, ...]) -> Tree:
    return jax.tree.map(lambda a: jnp.zeros((*shape, *a.shape), a.dtype), like)


@jax.jit(donate_argnums=0)
def _with_entry(whole: Tree, index: tuple[Array, ...], entry: Tree) -> Tree:
    return jax.tree.map(lambda a, part: a.at[index].set(part), whole, entry)


def with_zeros[T](results: Iterable[T], wanted: np.ndarray) -> T:
    """The results for the positions in a mask, stacked in its shape with zeros for the others.

    Each is put in its place as it comes, so they are not all held twice.
    """
    whole: Tree = None
    for index, result in zip(map(tuple, np.argwhere(wanted).tolist()), results, strict=True):
        if namespace(result) is jnp:
            whole = _zeros(result, wanted.shape) if whole is None else whole
            whole = _with_entry(whole, index, result)
            continue
        if whole is None:
            whole = jax.tree.map(lambda a: np.zeros((*wanted.shape, *a.shape), a.dtype), result)
        for array, part in zip(*map(jax.tree.leaves, (whole, result)), strict=True):
            array[index] = part
    return whole


def mean_over(function: Callable[[jax.Array], jax.Array], items: jax.Array) -> jax.Array:
    """The mean of a traceable function over items, holding one result at a time."""
    shape = jax.eval_shape(function, items[0])
    zero = jnp.zeros(shape.shape, shape.dtype)
    total, _ = lax.scan(lambda total, item: (total + function(item), None), zero, items)
    return total / len(items)
