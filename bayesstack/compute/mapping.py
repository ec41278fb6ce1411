"""How work is run: traced into the caller's program, or compiled and shared by cores and devices.

Results are of the kind that came in. NumPy's arrays give NumPy's, and JAX's stay on the device.
"""

import contextvars
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from bayesstack.compute import programs, runtime
from bayesstack.compute.arrays import (
    Array,
    Tree,
    is_traced,
    namespace,
    on_device,
    pad,
    stack,
    take,
    to_host,
)
from bayesstack.compute.control import numbers_in, over, over_some, with_zeros
from bayesstack.progress import steps

type Function = Callable[..., Any]

_FEW_ITEMS = 10  # so few, such as folds, are taken one by one, which wastes none on padding
_SMALL_BATCH = 32
_DIVIDED, _WHOLE = PartitionSpec("item"), PartitionSpec()


def _mesh() -> Mesh:
    return jax.make_mesh((jax.device_count(),), ("item",), axis_types=(AxisType.Auto,))


def to_device(tree: Tree, spec: PartitionSpec = _WHOLE) -> Tree:
    """Arrays on the device or, if there are several, on all of them."""
    if jax.device_count() == 1:
        return jax.device_put(tree)
    sharding = NamedSharding(_mesh(), spec)

    def place(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and len(leaf.sharding.device_set) > 1:
            return jax.device_put(leaf, sharding)
        array = np.asarray(leaf)  # every process holds it all, and hands its devices their parts
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    return jax.tree.map(place, tree)


def divided(rows: Array) -> Array:
    """A chunk of rows that is on several devices, with a part on each."""
    return to_device(rows, _DIVIDED) if on_device(rows) and jax.device_count() > 1 else rows


def _program(
    function: Function,
    identity: tuple,
    arguments: tuple,
    brief: bool,
    variant: str = "",
    **settings: Any,
) -> Function:
    """``identity`` starts with the module-level function that ``function`` is made from."""
    numbers = sum(np.size(leaf) for leaf in jax.tree.leaves(arguments))
    options = runtime.compiler_options(int(numbers), brief)
    key = identity, variant, tuple(options.items()), runtime.is_accelerator()
    return programs.compiled(
        function, identity[0].__name__, key, arguments, compiler_options=options, **settings
    )


def compiled[F: Function](function: F) -> F:
    """Make a function one program on JAX's arrays, while it runs as it is on NumPy's.

    Its positional arguments are arrays, and its keywords are hashable settings.
    """

    @functools.wraps(function)
    def call(*arrays: Tree, **static: Any) -> Any:
        bound = functools.partial(function, **static)
        if namespace(arrays) is np:
            return bound(*arrays)
        if is_traced(arrays):
            return jax.jit(bound, inline=True)(*arrays)
        return _program(bound, (function, *static.items()), arrays, brief=False)(*arrays)

    return cast(F, call)


def in_threads[T](jobs: Sequence[Callable[[], T]], count: int) -> Iterator[T]:
    """The results of jobs in order, from so many threads that have our settings."""

    def run(job: Callable[[], T]) -> T:
        with runtime.numerics():
            return job()

    with ThreadPoolExecutor(count) as pool:
        running = deque(pool.submit(contextvars.copy_context().run, run, job) for job in jobs)
        try:
            for _ in steps(jobs):
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def at_once[T](jobs: Sequence[Callable[[], T]], values: Array) -> list[T]:
    """The results of jobs on some values.

    Small jobs mostly trace and compile, which leaves cores idle, so they run at the same time.
    Several devices must get their programs in one order, so there they take turns.
    """
    if is_traced(values) or jax.device_count() > 1 or values.size > runtime.SMALL_JOB:
        return [job() for job in jobs]
    return list(in_threads(jobs, len(jobs) if runtime.cores() > 1 else 1))


def _finished(result: Tree, to_numpy: bool) -> Tree:
    return to_host(result) if to_numpy else jax.block_until_ready(result)


def map_over(
    function: Function, items: Tree, /, *shared: Tree, brief: bool = False, **static: Any
) -> Tree:
    """``function(item, *shared, **static)`` in JAX for each of many small items, stacked.

    The leading axis of ``items`` is divided among the devices or, on one CPU, among threads; unless
    the rows of ``shared`` are ``divided`` already. ``function`` must be a module-level one, so that
    its compiled code is found again. For ``brief``, see ``runtime.compiler_options``.
    """

    def mapped(items: Tree, shared: tuple) -> Tree:
        return over(lambda item: function(item, *shared, **static), items, numbers)

    count = _count(items)
    numbers = numbers_in(items) // count + numbers_in(shared)
    if is_traced(items, shared):
        return jax.jit(mapped, inline=True)(items, shared)
    to_numpy = namespace(items, shared) is np
    program_for = functools.partial(
        _program, identity=(function, "mapped", *static.items()), brief=brief
    )
    divide = _among_threads if jax.device_count() == 1 else _among_devices
    with runtime.numerics():
        parts = [_finished(part, to_numpy) for part in divide(mapped, program_for, items, shared)]
        return jax.tree.map(lambda *a: namespace(a).concatenate(a)[:count], *parts)


def _count(items: Tree) -> int:
    return len(jax.tree.leaves(items)[0])


def _in_parts(items: Tree, parts: int) -> tuple[Tree, int]:
    """Items padded so that they divide evenly, and how many there are in a part."""
    share = -(-_count(items) // parts)
    return jax.tree.map(lambda a: pad(a, parts * share, mode="edge"), items), share


def _among_threads(
    mapped: Function, program_for: Function, items: Tree, shared: tuple
) -> list[Tree]:
    if (count := _count(items)) == 1:  # copying beforehand and starting a thread would gain nothing
        return [program_for(mapped, arguments=(items, shared))(items, shared)]
    shared = to_device(shared)
    singly = count <= _FEW_ITEMS and not runtime.is_accelerator()
    items, share = _in_parts(items, count if singly else runtime.threads(count))
    batches = [take(items, slice(start, start + share)) for start in range(0, count, share)]
    program = program_for(mapped, arguments=(batches[0], shared))
    jobs = [lambda batch=batch: jax.block_until_ready(program(batch, shared)) for batch in batches]
    return list(in_threads(jobs, runtime.threads(len(jobs))))


def _among_devices(
    mapped: Function, program_for: Function, items: Tree, shared: tuple
) -> list[Tree]:
    whole = NamedSharding(_mesh(), _WHOLE)
    if not all(getattr(a, "is_fully_replicated", True) for a in jax.tree.leaves(shared)):
        # The rows are divided already, and the compiler divides the work as they are.
        return [program_for(mapped, arguments=(items, shared), out_shardings=whole)(items, shared)]
    arguments = to_device(_in_parts(items, jax.device_count())[0], _DIVIDED), to_device(shared)
    by_item = jax.shard_map(
        mapped, mesh=whole.mesh, in_specs=(_DIVIDED, _WHOLE), out_specs=_DIVIDED, check_vma=False
    )
    return [
        program_for(by_item, arguments=arguments, out_shardings=whole, variant="by item")(
            *arguments
        )
    ]


def _lanes(share: int, numbers: int, most: int | None) -> int:
    """How many items a device takes at once, where each size is another program to compile.

    So it does not depend on how many are wanted or, if they are small, on how many there are.
    """
    if share > 1 and numbers <= runtime.SMALL_JOB:
        share = _SMALL_BATCH
    return runtime.lanes(min(share, most or share), numbers)


def _in_batches(
    run: Callable[..., Tree], items: Sequence[Callable[[], Tree]], shared: tuple, size: int
) -> Iterator[Tree]:
    for start in steps(range(0, len(items), size)):
        batch = [make() for make in items[start : start + size]]
        found = run(stack(batch + batch[-1:] * (size - len(batch))), *shared)
        yield from (take(found, k) for k in range(len(batch)))


def each(
    function: Function,
    item_of: Callable[..., Tree],
    shape: tuple[int, ...],
    /,
    *shared: Tree,
    wanted: Array | None = None,
    brief: bool = False,
    light: bool = False,
    at_a_time: int | None = None,
    **static: Any,
) -> Tree:
    """Like ``map_over``, for sizeable pieces of work such as fits. Items are made as needed.

    Args:
        function: Takes an item, the shared arrays and the static settings.
        item_of: Makes the item at an index of ``shape``. It may be traced, so use ``take``.
        shape: The leading axes of the results.
        *shared: Arrays that every item needs.
        wanted: The only items to do, in that shape, as for ``over_some``.
        brief: See ``runtime.compiler_options``.
        light: Whether the function takes NumPy's arrays too, and should then not be compiled.
        at_a_time: The most items that a device may work on at once.
        **static: Hashable settings.
    """
    count, first = int(np.prod(shape)), item_of(*[0] * len(shape))
    if is_traced(first, shared, wanted):
        shared = jax.tree.map(jnp.asarray, shared)

        def one(number: Array) -> Tree:
            item = jax.tree.map(jnp.asarray, item_of(*jnp.unravel_index(number, shape)))
            return function(item, *shared, **static)

        if wanted is None:
            results = over(one, jnp.arange(count), numbers_in(first, shared))
        else:
            results = over_some(one, jnp.ravel(wanted))
        return jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), results)
    mask = np.ones(shape, bool) if wanted is None else np.asarray(to_host(wanted))
    items = [functools.partial(item_of, *index) for index in np.argwhere(mask).tolist()]
    if light and namespace(first, shared) is np:
        return with_zeros((function(make(), *shared, **static) for make in steps(items)), mask)
    devices = jax.device_count()
    to_numpy = namespace(first, shared) is np
    with runtime.numerics():
        if devices > 1 or runtime.is_accelerator():
            lanes = _lanes(-(-count // devices), numbers_in(first, shared), at_a_time)
            run = functools.partial(map_over, function, brief=brief, **static)
            return with_zeros(_in_batches(run, items, shared, devices * lanes), mask)
        # On one CPU, threads call a program for a single item.
        shared, bound = to_device(shared), functools.partial(function, **static)
        program = _program(bound, (function, *static.items()), (first, *shared), brief)
        jobs = [lambda make=make: _finished(program(make(), *shared), to_numpy) for make in items]
        return with_zeros(in_threads(jobs, runtime.threads(at_a_time or len(items))), mask)


def by_size(function: Callable[[int, np.ndarray], Tree], sizes: np.ndarray) -> Tree:
    """Join the results of ``each`` for items that are padded to different sizes.

    The function takes a size and the mask of the items that are wanted at it.
    """
    parts = [function(size, sizes == size) for size in np.unique(sizes).tolist()]
    return jax.tree.map(lambda *a: sum(a[1:], a[0]), *parts)
