"""Array operations that are written once, for NumPy's arrays and for JAX's, traced or not.

The estimator computes with the kind of array that it is given, so one body of code serves ``vim``
and ``core.importance``. An array is *traced* when it stands for unknown values, as it does under
``jit``. No shape may then depend on the data, so a selection is padded to the most that it could
hold. Otherwise a selection has its exact length, which saves work. The padding never changes a
result.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# The two array classes share no base. JAX's follows NumPy's interface, so type checkers use that.
if TYPE_CHECKING:
    type Array = np.ndarray | Any
else:
    Array = jax.Array | np.ndarray

type Tree = Any
"""A JAX pytree: arrays in any nest of tuples, dictionaries and registered classes."""


def _has_leaf(kind: type, trees: Tree) -> bool:
    """Tell whether any leaf is an instance of a JAX class.

    An analysis asks this ten thousand times, and ``isinstance`` is slow to fail on JAX's classes,
    so NumPy's arrays are ruled out first.
    """
    for leaf in jax.tree_util.tree_leaves(trees):
        if type(leaf) is not np.ndarray and isinstance(leaf, kind):
            return True
    return False


def namespace(*trees: Tree) -> Any:
    """Return ``jax.numpy`` if any of the arrays is JAX's, and otherwise ``numpy``."""
    return jnp if _has_leaf(jax.Array, trees) else np


def is_traced(*trees: Tree) -> bool:
    """Tell whether any of the arrays stands for values that are not known yet, as under ``jit``."""
    return _has_leaf(jax.core.Tracer, trees)


def to_host[T](tree: T) -> T:
    """Convert JAX's arrays to NumPy's, with floats as float64. Other leaves are left alone."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return leaf
        array = np.asarray(leaf)
        return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array

    return jax.tree.map(convert, tree)


def room(count: Any, most: int) -> int:
    """Return a length that holds ``count`` entries: that count or, if it is traced, ``most``."""
    return most if is_traced(count) else int(count)


def bucket(size: int | np.integer, least: int = 8) -> int:
    """Round a size up, so that similar jobs share compiled code.

    There are four sizes for each doubling: 8, 10, 12, 14, 16, 20, 24, ...
    """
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


def resized(mask: Array, length: int) -> Array:
    """Give a mask of columns another length, by adding or dropping columns that are padding."""
    return pad(mask[:length], length)


def widened(rows: Array, most: int) -> Array:
    """Pad traced rows to ``most``, a length that the other branches of the computation share."""
    return pad(rows, most) if is_traced(rows) else rows


def take[T](tree: T, index: Any) -> T:
    """Apply the same index to every array in a tree."""
    leaves, structure = jax.tree.flatten(tree)
    if is_traced(index):
        return jax.tree.unflatten(structure, [jnp.asarray(leaf)[index] for leaf in leaves])
    return jax.tree.unflatten(structure, [leaf[index] for leaf in leaves])


def stack[T](trees: Sequence[T], axis: int = 0) -> T:
    """Stack trees of one structure into a single tree, with a new axis in every array."""
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves, axis), *trees)


def put(array: Array, index: Any, values: Any) -> Array:
    """Return a copy of an array in which some entries are replaced."""
    if namespace(array, index, values) is jnp:
        return jnp.asarray(array).at[index].set(values)
    copy = np.array(array)
    copy[index] = values
    return copy


def appended(rows: Array, used: Any, more: Array) -> Array:
    """Add rows after the ``used`` ones. Traced rows must be ``widened`` enough to hold them."""
    if is_traced(rows):
        return jax.lax.dynamic_update_slice_in_dim(rows, more, used, 0)
    return namespace(rows, more).concatenate([rows, more])


def sums_by(group: Array, values: Array, length: int) -> Array:
    """Sum the values in each of ``length`` groups. Groups with higher numbers are dropped."""
    if namespace(group, values) is jnp:
        return jnp.zeros(length).at[group].add(values, mode="drop")
    return np.bincount(group, values, length)[:length]


def maxima_by(group: Array, values: Array, least: Array) -> Array:
    """Return the largest value in each group, or the group's entry of ``least`` if that is more."""
    if namespace(group, values, least) is jnp:
        return jnp.asarray(least).at[group].max(values)
    result = np.array(least)
    np.maximum.at(result, group, values)
    return result


def running_total(counts: Array) -> Array:
    """Take cumulative sums along the last axis, starting with a zero."""
    return namespace(counts).cumulative_sum(counts, axis=-1, include_initial=True)


def distinct(values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct entries of the first axis, and each entry's position among them.

    If the values are traced, the distinct entries are padded to their original number.
    """
    if is_traced(values):
        unique, position = jnp.unique(values, axis=0, return_inverse=True, size=len(values))
    else:
        unique, position = np.unique(values, axis=0, return_inverse=True)
    return unique, position.ravel()


class Picked(NamedTuple):
    """A selection of positions along an axis, which may be padded to a fixed length.

    Attributes:
        positions: The selected positions, followed by any padding.
        real: A mask of the positions that are not padding.
    """

    positions: Array
    real: Array

    @property
    def number(self) -> Array:
        """How many positions are selected, not counting the padding."""
        return self.real.sum()

    def gather(self, values: Array) -> Array:
        """Return the selected entries along the first axis, with zeros as padding."""
        chosen = take(values, self.positions)
        if isinstance(self.real, np.ndarray) and self.real.all():
            return chosen
        xp = namespace(chosen, self)
        real = self.real.reshape(-1, *[1] * (chosen.ndim - 1))
        return xp.where(real, chosen, xp.zeros((), chosen.dtype))

    def mask(self, length: int) -> Array:
        """Return a mask of the selected positions along the whole axis, which has this length."""
        return sums_by(self.positions, self.real, length) > 0


def listed(mask: Array, length: int) -> Picked:
    """Select the first positions at which a mask is true, always cut or padded to ``length``."""
    xp = namespace(mask)
    if xp is jnp:
        positions: Array = jnp.nonzero(mask, size=length)[0]
    else:
        positions = pad(np.flatnonzero(mask)[:length], length)
    return Picked(positions, xp.arange(length) < mask.sum())


def kept(mask: Array, most: int | None = None) -> Picked:
    """Select the positions at which a mask is true, padded only if it is traced.

    The caller promises that there are no more than ``most`` of them.
    """
    if is_traced(mask):
        return listed(mask, len(mask) if most is None else min(most, len(mask)))
    positions = np.flatnonzero(mask)
    return Picked(positions, np.ones(len(positions), bool))


def narrowed(mask: Array) -> Array | slice:
    """Return an index that may skip the entries outside a mask, to save work.

    Only a NumPy mask skips them, so those entries must add nothing to the caller's result.
    """
    return np.flatnonzero(mask) if isinstance(mask, np.ndarray) else slice(None)


def strongest(strength: Array, most: int, count: Any = np.inf) -> Picked:
    """Select the positions of the largest finite values, from the largest down.

    No more than ``count`` and ``most`` are selected. ``count`` may be traced, while ``most`` bounds
    the length of the arrays and must be known.
    """
    xp = namespace(strength, count)
    positions = xp.argsort(-strength, stable=True)[:most]
    real = xp.isfinite(take(strength, positions)) & (xp.arange(len(positions)) < count)
    return Picked(positions, real) if xp is jnp else Picked(positions[real], real[real])


def apart[T](values: T) -> T:
    """Inside a kernel, have values computed and stored before anything uses them.

    XLA otherwise fuses their arithmetic into a later gather or concatenation. On a CPU it then
    repeats it for each use, and without vector instructions, which can take five times as long.
    """
    return jax.lax.optimization_barrier(values)
