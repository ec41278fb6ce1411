"""Running a function over many items, such as folds, fits or feature sets.

The learners and the stages of importance call ``map_over`` for many small items, and ``each`` for
sizeable ones. If the arrays are traced, the work becomes part of the caller's program. Otherwise it
is compiled, and shared among the cores or devices.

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

# A CPU takes up to this many items, such as folds, one by one, which wastes no work on padding.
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


def to_device(tree: Tree, spec: PartitionSpec = _WHOLE) -> Tree:
    """Put arrays on the device. Several devices each get a copy, or a part as ``spec`` says."""
    if jax.device_count() == 1:
        return jax.device_put(tree)
    sharding = NamedSharding(_mesh(), spec)

    def place(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and len(leaf.sharding.device_set) > 1:
            return jax.device_put(leaf, sharding)
        # Every process holds the whole array, and hands its own devices their parts.
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    return jax.tree.map(place, tree)


def divided(rows: Array) -> Array:
    """Divide a chunk of rows among the devices, if it is a JAX array and there are several."""
    return to_device(rows, _DIVIDED) if on_device(rows) and jax.device_count() > 1 else rows


def _program(
    function: Function,
    identity: tuple,
    arguments: tuple,
    brief: bool,
    variant: str = "",
    **settings: Any,
) -> Function:
    """Compile a function for arguments like these, or find it in the cache of programs.

    ``identity`` is the module-level function that ``function`` is made from, followed by whatever
    else sets it apart.
    """
    numbers = sum(np.size(leaf) for leaf in jax.tree.leaves(arguments))
    options = runtime.compiler_options(int(numbers), brief)
    key = identity, variant, tuple(options.items()), runtime.is_accelerator()
    return programs.compiled(
        function, identity[0].__name__, key, arguments, compiler_options=options, **settings
    )


def compiled[F: Function](function: F) -> F:
    """Make a function one compiled program on JAX's arrays, and leave it as it is on NumPy's.

    The function's positional arguments must be arrays, and its keywords hashable settings.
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
    """Run jobs in ``count`` threads that have our JAX settings, and yield the results in order."""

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
    """Run jobs that read ``values``, and return their results in order.

    Small jobs mostly trace and compile, which leaves cores idle, so they run at the same time.
    Several devices must get their programs in one order, so there the jobs take turns.
    """
    if is_traced(values) or jax.device_count() > 1 or values.size > runtime.SMALL_JOB:
        return [job() for job in jobs]
    return list(in_threads(jobs, len(jobs) if runtime.cores() > 1 else 1))


def _finished(result: Tree, to_numpy: bool) -> Tree:
    """Wait for a result, and convert it to NumPy's arrays if asked."""
    return to_host(result) if to_numpy else jax.block_until_ready(result)


def map_over(
    function: Function, items: Tree, /, *shared: Tree, brief: bool = False, **static: Any
) -> Tree:
    """Run ``function(item, *shared, **static)`` in JAX for many small items, and stack the results.

    The leading axis of ``items`` is divided among the devices or, on one CPU, among threads. The
    exception is when the rows of ``shared`` are ``divided`` among the devices already.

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
    shared = to_device(shared)
    singly = count <= _FEW_ITEMS and not runtime.is_accelerator()
    items, part_size = _in_parts(items, count if singly else runtime.threads(count))
    batches = [take(items, slice(start, start + part_size)) for start in range(0, count, part_size)]
    program = program_for(mapped, arguments=(batches[0], shared))
    jobs = [lambda batch=batch: jax.block_until_ready(program(batch, shared)) for batch in batches]
    return list(in_threads(jobs, runtime.threads(len(jobs))))


def _among_devices(
    mapped: Function, program_for: Function, items: Tree, shared: tuple
) -> list[Tree]:
    """Run the items on several devices, and return a list that holds one tree of all results."""
    replicated = NamedSharding(_mesh(), _WHOLE)
    if not all(getattr(a, "is_fully_replicated", True) for a in jax.tree.leaves(shared)):
        # The rows are divided already, and the compiler divides the work as they are.
        return [
            program_for(mapped, arguments=(items, shared), out_shardings=replicated)(items, shared)
        ]
    arguments = to_device(_in_parts(items, jax.device_count())[0], _DIVIDED), to_device(shared)
    by_item = jax.shard_map(
        mapped,
        mesh=replicated.mesh,
        in_specs=(_DIVIDED, _WHOLE),
        out_specs=_DIVIDED,
        check_vma=False,
    )
    return [
        program_for(by_item, arguments=arguments, out_shardings=replicated, variant="by item")(
            *arguments
        )
    ]


def _lanes(per_device: int, numbers: int, most: int | None) -> int:
    """Choose how many items a device takes at once.

    Each size is another program to compile. So the size does not depend on how many items are
    wanted or, if they are small, on how many there are.
    """
    if per_device > 1 and numbers <= runtime.SMALL_JOB:
        per_device = _SMALL_BATCH
    return runtime.lanes(min(per_device, most or per_device), numbers)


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
    light: bool = False,
    at_a_time: int | None = None,
    **static: Any,
) -> Tree:
    """Work as ``map_over`` does, for sizeable items such as fits, making each only when needed.

    Args:
        function: Takes an item, the shared arrays and the static settings.
        item_of: Makes the item at an index of ``shape``. The index may be traced, so this should
            use ``take``.
        shape: The leading axes of the results.
        *shared: Arrays that every item needs.
        wanted: A mask, in that shape, of the only items to run. The others' results are zeros.
            Unless it is traced, it must mark at least one.
        brief: Whether the work takes milliseconds: see ``runtime.compiler_options``.
        light: Whether the function takes NumPy's arrays too, and should then not be compiled.
        at_a_time: The most items that a device may work on at once.
        **static: Hashable settings.
    """
    count = int(np.prod(shape))
    first_item = item_of(*[0] * len(shape))
    if is_traced(first_item, shared, wanted):
        shared = jax.tree.map(jnp.asarray, shared)

        def run_item(number: Array) -> Tree:
            item = jax.tree.map(jnp.asarray, item_of(*jnp.unravel_index(number, shape)))
            return function(item, *shared, **static)

        if wanted is None:
            results = over(run_item, jnp.arange(count), numbers_in(first_item, shared))
        else:
            results = over_some(run_item, jnp.ravel(wanted))
        return jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), results)
    mask = np.ones(shape, bool) if wanted is None else np.asarray(to_host(wanted))
    items = [functools.partial(item_of, *index) for index in np.argwhere(mask).tolist()]
    if light and namespace(first_item, shared) is np:
        return with_zeros((function(make(), *shared, **static) for make in steps(items)), mask)
    devices = jax.device_count()
    to_numpy = namespace(first_item, shared) is np
    with runtime.numerics():
        if devices > 1 or runtime.is_accelerator():
            lanes = _lanes(-(-count // devices), numbers_in(first_item, shared), at_a_time)
            run = functools.partial(map_over, function, brief=brief, **static)
            return with_zeros(_in_batches(run, items, shared, devices * lanes), mask)
        # On one CPU, threads call a program for a single item.
        shared = to_device(shared)
        bound = functools.partial(function, **static)
        program = _program(bound, (function, *static.items()), (first_item, *shared), brief)
        jobs = [lambda make=make: _finished(program(make(), *shared), to_numpy) for make in items]
        return with_zeros(in_threads(jobs, runtime.threads(at_a_time or len(items))), mask)


def by_size(function: Callable[[int, np.ndarray], Tree], sizes: np.ndarray) -> Tree:
    """Join the results of ``each`` for items that are padded to different sizes.

    The function takes a size and the mask of the items that have it. It must give zeros for the
    other items, as ``each`` does, because the results are added.
    """
    parts = [function(size, sizes == size) for size in np.unique(sizes).tolist()]
    return jax.tree.map(lambda *a: sum(a[1:], a[0]), *parts)
