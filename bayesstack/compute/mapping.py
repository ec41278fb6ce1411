"""Running a kernel: the one place where array code ends and compiled code begins.

A *kernel* is a plain JAX function for one fit or one score. ``map_over`` runs it on a stack of
small items, and ``each`` on sizeable ones that are made as they are needed. Both compile it, share
the items among the cores or devices, and return NumPy's arrays. So between kernels every array is
NumPy's, whatever the size of the cohort.

Inside a user's ``jit``, as in ``core.importance``, nothing is compiled here. The kernel is traced
into the user's program, as the array code around it is.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from bayesstack.compute import programs, runtime
from bayesstack.compute.arrays import (
    Array,
    Tree,
    is_traced,
    pad,
    stack,
    take,
    to_host,
)
from bayesstack.compute.control import numbers_in, over, over_indices, with_zeros
from bayesstack.compute.threads import in_threads
from bayesstack.progress import steps

type Function = Callable[..., Any]

# A CPU takes up to this many items, such as folds, one by one, which wastes no work on padding.
# More go in one batch for each thread: one by one, posterior draws take a fifth longer.
_FEW_ITEMS = 10
# An accelerator takes small items in batches of this size, so that any number share a program.
# Raising it makes fewer calls, and wastes more work on padding.
_SMALL_BATCH = 32
# An array is either divided among the devices along its leading axis, or whole on each.
_DIVIDED = PartitionSpec("item")
_WHOLE = PartitionSpec()


def _mesh() -> Mesh:
    """Arrange all the devices along one axis, which is named "item"."""
    return jax.make_mesh((jax.device_count(),), ("item",), axis_types=(AxisType.Auto,))


def _to_device(tree: Tree, spec_of: Callable[[Array], PartitionSpec] = lambda _: _WHOLE) -> Tree:
    """Put arrays on the device. Several devices each get a copy, or a part as ``spec_of`` says."""
    if jax.device_count() == 1:
        return jax.device_put(tree)

    def place(leaf: Any) -> jax.Array:
        # Every process holds the whole array, and hands its own devices their parts.
        array = np.asarray(leaf)
        sharding = NamedSharding(_mesh(), spec_of(array))
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    return jax.tree.map(place, tree)


def _divided_by_row(tree: Tree, rows: int) -> Tree:
    """Divide among the devices each array's last axis of this length, and copy the other arrays.

    The compiler gives the same result however arrays are divided, so a chance match is harmless.
    """

    def spec_of(array: Array) -> PartitionSpec:
        axes = [k for k, length in enumerate(array.shape) if length == rows]
        return PartitionSpec(*[None] * axes[-1], "item") if axes else _WHOLE

    return _to_device(tree, spec_of)


def _program(
    function: Function,
    identity: tuple,
    arguments: tuple,
    brief: bool,
    variant: str = "",
    one_core: bool = False,
    **settings: Any,
) -> Function:
    """Compile a function for arguments like these, or find it in the cache of programs.

    ``identity`` is the module-level function that ``function`` is made from, followed by whatever
    else sets it apart.
    """
    options = runtime.compiler_options(brief, one_core)
    key = identity, variant, tuple(options.items()), runtime.is_accelerator()
    return programs.compiled(
        function, identity[0].__name__, key, arguments, compiler_options=options, **settings
    )


def map_over(
    function: Function,
    items: Tree,
    /,
    *shared: Tree,
    brief: bool = False,
    rows: int = 0,
    **static: Any,
) -> Tree:
    """Run ``function(item, *shared, **static)`` in JAX for many small items, and stack the results.

    The leading axis of ``items`` is divided among the devices or, on one CPU, among threads. If
    ``shared`` holds a chunk of so many ``rows`` of subjects, devices divide those instead.

    ``function`` must be defined at module level, so that its compiled code is found again.
    ``brief`` marks work that takes milliseconds, and so is not worth optimising: see
    ``runtime.compiler_options``.
    """

    def mapped(items: Tree, shared: tuple) -> Tree:
        return over(lambda item: function(item, *shared, **static), items, numbers)

    count = _count(items)
    numbers = numbers_in(items) // count + numbers_in(shared)
    if is_traced(items, shared):
        return jax.jit(mapped, inline=True)(items, shared)
    program_for = functools.partial(
        _program, identity=(function, "mapped", *static.items()), brief=brief
    )
    with runtime.numerics():
        if jax.device_count() == 1:
            parts = _among_threads(mapped, program_for, items, shared)
        else:
            parts = [_among_devices(mapped, program_for, items, shared, rows)]
    return jax.tree.map(lambda *a: (np.concatenate(a) if a[1:] else a[0])[:count], *to_host(parts))


def _count(items: Tree) -> int:
    return len(jax.tree.leaves(items)[0])


def _in_parts(items: Tree, parts: int) -> tuple[Tree, int]:
    """Pad items so that they divide evenly into parts, and return them with a part's size."""
    part_size = -(-_count(items) // parts)
    return jax.tree.map(lambda a: pad(a, parts * part_size, mode="edge"), items), part_size


def _among_threads(
    mapped: Function, program_for: Function, items: Tree, shared: tuple
) -> list[Tree]:
    """Run batches of the items on one device, in threads, and return each batch's results."""
    # For one item, copying to the device beforehand and starting a thread would gain nothing.
    if (count := _count(items)) == 1:
        return [program_for(mapped, arguments=(items, shared))(items, shared)]
    shared = _to_device(shared)
    singly = count <= _FEW_ITEMS and not runtime.is_accelerator()
    items, part_size = _in_parts(items, count if singly else runtime.threads(count))
    batches = [take(items, slice(start, start + part_size)) for start in range(0, count, part_size)]
    one_core = len(batches) >= runtime.cores()
    program = program_for(mapped, arguments=(batches[0], shared), one_core=one_core)
    jobs = [lambda batch=batch: jax.block_until_ready(program(batch, shared)) for batch in batches]
    return list(in_threads(jobs, runtime.threads(len(jobs))))


def _among_devices(
    mapped: Function, program_for: Function, items: Tree, shared: tuple, rows: int
) -> Tree:
    """Run the items on several devices, which divide the rows if they can and else the items."""
    replicated, devices = NamedSharding(_mesh(), _WHOLE), jax.device_count()
    if rows and rows % devices == 0:
        arguments, variant = (_to_device(items), _divided_by_row(shared, rows)), "by row"
    else:
        parts = _to_device(_in_parts(items, devices)[0], lambda _: _DIVIDED)
        arguments, variant = (parts, _to_device(shared)), "by item"
        specs: dict[str, Any] = {"in_specs": (_DIVIDED, _WHOLE), "out_specs": _DIVIDED}
        mapped = jax.shard_map(mapped, mesh=replicated.mesh, check_vma=False, **specs)
    program = program_for(mapped, arguments=arguments, out_shardings=replicated, variant=variant)
    return program(*arguments)


def _lanes(per_device: int, numbers: int) -> int:
    """Choose how many items a device takes at once.

    Each size is another program to compile. So the size does not depend on how many items are
    wanted or, if they are small, on how many there are.
    """
    if per_device > 1 and numbers <= runtime.SMALL_JOB:
        per_device = _SMALL_BATCH
    return runtime.lanes(per_device, numbers)


def _in_batches(
    run: Callable[..., Tree], items: Sequence[Callable[[], Tree]], shared: tuple, size: int
) -> Iterator[Tree]:
    """Make and run the items in padded batches of one size, and yield each item's result."""
    for start in steps(range(0, len(items), size)):
        batch = [make() for make in items[start : start + size]]
        results = run(stack(batch + batch[-1:] * (size - len(batch))), *shared)
        yield from (take(results, k) for k in range(len(batch)))


def each(
    function: Function,
    item_of: Callable[..., Tree],
    shape: tuple[int, ...],
    /,
    *shared: Tree,
    wanted: Array | None = None,
    brief: bool = False,
    **static: Any,
) -> Tree:
    """Work as ``map_over`` does, for sizeable items such as fits, making each only when needed.

    The other arguments are those of ``control.over_indices``.
    """
    first_item = item_of(*[0] * len(shape))
    if is_traced(first_item, shared, wanted):
        return over_indices(function, item_of, shape, *shared, wanted=wanted, **static)
    mask = np.ones(shape, bool) if wanted is None else wanted
    items = [functools.partial(item_of, *index) for index in np.argwhere(mask).tolist()]
    devices = jax.device_count()
    with runtime.numerics():
        if devices > 1 or runtime.is_accelerator():
            lanes = _lanes(-(-mask.size // devices), numbers_in(first_item, shared))
            run = functools.partial(map_over, function, brief=brief, **static)
            return with_zeros(_in_batches(run, items, shared, devices * lanes), mask)
        # On one CPU, threads call a program for a single item.
        shared = _to_device(shared)
        bound = functools.partial(function, **static)
        identity, arguments = (function, *static.items()), (first_item, *shared)
        one_core = mask.size >= runtime.cores()
        program = _program(bound, identity, arguments, brief, one_core=one_core)
        jobs = [lambda make=make: to_host(program(make(), *shared)) for make in items]
        return with_zeros(in_threads(jobs, runtime.threads(len(items))), mask)


def by_size(function: Callable[[int, np.ndarray], Tree], sizes: np.ndarray) -> Tree:
    """Join the results of ``each`` for items that are padded to different sizes.

    The function takes a size and the mask of the items that have it. It must give zeros for the
    other items, as ``each`` does, because the results are added.
    """
    parts = [function(size, sizes == size) for size in np.unique(sizes).tolist()]
    return jax.tree.map(lambda *a: sum(a[1:], a[0]), *parts)
