"""Array operations that are written once, for NumPy's arrays and for JAX's, traced or not.

The estimator follows the arrays that it is given. Under ``jit`` no shape may depend on the data, so
a selection is padded to the most that it could hold. Otherwise it is exact, which saves work. The
padding never changes a result.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

if TYPE_CHECKING:  # the two share no base, but JAX's follow NumPy's interface, which is checked
    type Array = np.ndarray | Any
else:
    Array = jax.Array | np.ndarray

type Tree = Any
"""Arrays, in any nest of tuples, dictionaries and registered classes."""


def _has_leaf(kind: type, trees: Tree) -> bool:
    """A call asks this ten thousand times, and JAX's classes are slow to say what they are not."""
    for leaf in jax.tree_util.tree_leaves(trees):
        if type(leaf) is not np.ndarray and isinstance(leaf, kind):
            return True
    return False


def namespace(*trees: Tree) -> Any:
    """``jax.numpy`` if any of the arrays is JAX's, and otherwise ``numpy``."""
    return jnp if _has_leaf(jax.Array, trees) else np


def is_traced(*trees: Tree) -> bool:
    """Whether any of the arrays stands for values that are not known yet."""
    return _has_leaf(jax.core.Tracer, trees)


def on_device(*trees: Tree) -> bool:
    """Whether there are JAX arrays, and all have their values."""
    return namespace(trees) is jnp and not is_traced(trees)


def to_host[T](tree: T) -> T:
    """JAX's arrays as NumPy's, with floats as float64. Traced ones and all else are left alone."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array) or isinstance(leaf, jax.core.Tracer):
            return leaf
        array = np.asarray(leaf)
        return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array

    return jax.tree.map(convert, tree)


def room(count: Any, most: int) -> int:
    """A length for so many things: the count itself or, if that is traced, the most it can be."""
    return most if is_traced(count) else int(count)


def bucket(size: int | np.integer, least: int = 8) -> int:
    """Round a size up to one of four a doubling, so that similar jobs share compiled code."""
    wanted = max(int(size), least)
    step = 1 << max((wanted - 1).bit_length() - 3, 0)
    return -(-wanted // step) * step


def pad(array: Array, size: int, axis: int = 0, mode: str = "constant", **fill: float) -> Array:
    """Lengthen one axis with zeros, or as ``numpy.pad``'s further arguments say."""
    if array.shape[axis] == size:
        return array
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return namespace(array).pad(array, widths, mode=mode, **fill)


def widened(rows: Array, most: int) -> Array:
    """Traced rows, padded to a number that other branches of the computation share."""
    return pad(rows, most) if is_traced(rows) else rows


@jax.jit
def _entries(leaves: list[jax.Array], index: int | tuple[int, ...]) -> list[jax.Array]:
    return [leaf[index] for leaf in leaves]


def take[T](tree: T, index: Any) -> T:
    """The same entry, or entries, of every array in a tree."""
    leaves, structure = jax.tree.flatten(tree)
    if is_traced(index):
        return jax.tree.unflatten(structure, [jnp.asarray(leaf)[index] for leaf in leaves])
    if on_device(leaves) and all(
        type(k) is int for k in (index if type(index) is tuple else [index])
    ):
        # One program for the whole tree, where indexing would run two for each array.
        found = iter(_entries([leaf for leaf in leaves if isinstance(leaf, jax.Array)], index))
        taken = [next(found) if isinstance(leaf, jax.Array) else leaf[index] for leaf in leaves]
        return jax.tree.unflatten(structure, taken)
    return jax.tree.unflatten(structure, [leaf[index] for leaf in leaves])


def stack[T](trees: Sequence[T], axis: int = 0) -> T:
    """Trees of one structure as a single tree, with a new axis in every array."""
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves, axis), *trees)


def put(array: Array, index: Any, values: Any) -> Array:
    """A copy, with some entries replaced."""
    if namespace(array, index, values) is jnp:
        return jnp.asarray(array).at[index].set(values)
    copy = np.array(array)
    copy[index] = values
    return copy


def appended(rows: Array, used: Any, more: Array) -> Array:
    """More rows after those in use. Traced rows must be ``widened`` enough to hold them."""
    if is_traced(rows):
        return jax.lax.dynamic_update_slice_in_dim(rows, more, used, 0)
    return namespace(rows, more).concatenate([rows, more])


def sums_by(group: Array, values: Array, length: int) -> Array:
    """The sum of the values in each group that is numbered below a length."""
    if namespace(group, values) is jnp:
        return jnp.zeros(length).at[group].add(values, mode="drop")
    return np.bincount(group, values, length)[:length]


def maxima_by(group: Array, values: Array, least: Array) -> Array:
    """The largest of the values in each group, or its entry of ``least`` if that is more."""
    if namespace(group, values, least) is jnp:
        return jnp.asarray(least).at[group].max(values)
    result = np.array(least)
    np.maximum.at(result, group, values)
    return result


def running_total(counts: Array) -> Array:
    """Cumulative sums along the last axis, starting with a zero."""
    return namespace(counts).cumulative_sum(counts, axis=-1, include_initial=True)


def distinct(values: Array) -> tuple[Array, Array]:
    """The sorted distinct entries along the first axis, and each entry's position among them."""
    if is_traced(values):
        found, position = jnp.unique(values, axis=0, return_inverse=True, size=len(values))
    else:
        found, position = np.unique(to_host(values), axis=0, return_inverse=True)
    return found, position.ravel()


class Picked(NamedTuple):
    """Some positions along an axis. Those that are not ``real`` are padding, and come last."""

    positions: Array
    real: Array

    @property
    def number(self) -> Array:
        """How many are real."""
        return self.real.sum()

    def gather(self, values: Array) -> Array:
        """The picked entries along the first axis, with zeros as padding."""
        chosen = take(values, self.positions)
        if isinstance(self.real, np.ndarray) and self.real.all():
            return chosen
        xp, real = namespace(chosen, self), self.real.reshape(-1, *[1] * (chosen.ndim - 1))
        return xp.where(real, chosen, xp.zeros((), chosen.dtype))

    def mask(self, length: int) -> Array:
        """Which positions along the whole axis are picked."""
        return sums_by(self.positions, self.real, length) > 0


def listed(mask: Array, length: int) -> Picked:
    """The first positions at which a mask is true, always padded to a length."""
    xp = namespace(mask)
    if xp is jnp:
        positions: Array = jnp.nonzero(mask, size=length)[0]
    else:
        positions = pad(np.flatnonzero(mask)[:length], length)
    return Picked(positions, xp.arange(length) < mask.sum())


def kept(mask: Array, most: int | None = None) -> Picked:
    """The positions at which a mask is true, given that there are at most so many."""
    if is_traced(mask):
        return listed(mask, len(mask) if most is None else min(most, len(mask)))
    positions = np.flatnonzero(to_host(mask))
    return Picked(positions, np.ones(len(positions), bool))


def narrowed(mask: Array) -> Array | slice:
    """An index that may skip the entries outside a mask, where they add nothing to a result."""
    return np.flatnonzero(mask) if isinstance(mask, np.ndarray) else slice(None)


def strongest(strength: Array, most: int, count: Any = np.inf) -> Picked:
    """The largest finite values, from the largest down: ``count`` of them, and at most ``most``."""
    xp = namespace(strength, count)
    positions = xp.argsort(-strength, stable=True)[:most]
    real = xp.isfinite(take(strength, positions)) & (xp.arange(len(positions)) < count)
    return Picked(positions, real) if xp is jnp else Picked(positions[real], real[real])
