"""How compiled code is run: precision, padded shapes, and mapping over cores and devices."""

import contextvars
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

from bayesstack import programs
from bayesstack.collector import collector_paused
from bayesstack.errors import choose

_DOUBLE: contextvars.ContextVar[bool | None] = contextvars.ContextVar("double", default=None)
_LIBRARY_OPTION = "xla_cpu_experimental_ynn_fusion_type"
_SMALL_JOB = 1_000_000  # numbers

CHUNK_NUMBERS = 8_000_000
"""About how many numbers are held for one chunk of rows."""

BRIEF_ROWS = 8192
"""Up to this many subjects, summed over fits, a single pass over them is brief."""


@contextmanager
def precision(dtype: str) -> Iterator[None]:
    """Compute in ``"float64"`` or ``"float32"`` inside a ``with`` block.

    The default is float64, except on a TPU. Results are float64 NumPy arrays either way.
    """
    token = _DOUBLE.set(choose("precision", dtype, {"float64": True, "float32": False}))
    try:
        yield
    finally:
        _DOUBLE.reset(token)


def double_precision() -> bool:
    """Whether compiled code runs in float64."""
    chosen = _DOUBLE.get()
    return jax.default_backend() != "tpu" if chosen is None else chosen


@contextmanager
def numerics() -> Iterator[None]:
    """Our settings of JAX, for this thread and this block only."""
    with jax.enable_x64(double_precision()), jax.default_matmul_precision("highest"):
        yield


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """For work that alternates NumPy with compiled code: BLAS's idle threads spin on its cores."""
    return _thread_pools().limit(limits=1, user_api="blas")


def bucket(size: int | np.integer, least: int = 8) -> int:
    """Round a size up to one of four a doubling, so that similar jobs share compiled code."""
    wanted = max(int(size), least)
    step = 1 << max((wanted - 1).bit_length() - 3, 0)
    return -(-wanted // step) * step


def pad(array: np.ndarray, size: int, axis: int = 0, mode: str = "constant") -> np.ndarray:
    """Lengthen one axis, in NumPy or JAX, with zeros or, if ``mode="edge"``, its last entry."""
    if array.shape[axis] == size:
        return array
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return array.__array_namespace__().pad(array, widths, mode=mode)


def to_numpy(tree: Any) -> Any:
    """Bring results to the host, with floats as float64."""

    def convert(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array

    return jax.tree.map(convert, tree)


@functools.cache
def _has_library_option() -> bool:
    """Whether this release of XLA knows the experimental option."""
    try:
        jax.jit(lambda: None, compiler_options={_LIBRARY_OPTION: ""}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _compiler_options(brief: bool, arguments: Any) -> tuple[tuple[str, Any], ...]:
    if jax.default_backend() != "cpu" or not _has_library_option():
        return ()
    # XLA's CPU kernel library compiles products quickly, but its scratch buffers fragment the heap
    # by gigabytes when they are large. So it gets only products, and only those of small jobs.
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(arguments))
    library = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if size < _SMALL_JOB else ""
    return ((_LIBRARY_OPTION, library), ("xla_backend_optimization_level", 0))[: 1 + brief]


def _program(
    function: Callable[..., Any],
    static: dict[str, Any],
    options: tuple,
    arguments: tuple[Any, tuple],
    mesh: jax.sharding.Mesh | None = None,
) -> Callable[..., Any]:
    """The function, mapped over items and compiled for these items and shared arguments."""

    def mapped(items: Any, shared: tuple) -> Any:
        return jax.lax.map(lambda item: function(item, *shared, **static), items)

    mapped.__name__ = function.__name__
    identity = function, tuple(sorted(static.items())), options, mesh
    settings: dict[str, Any] = {"compiler_options": dict(options)}
    if mesh is not None:
        divided, whole = PartitionSpec("item"), PartitionSpec()
        settings["out_shardings"] = NamedSharding(mesh, whole)
        mapped = jax.shard_map(
            mapped, mesh=mesh, in_specs=(divided, whole), out_specs=divided, check_vma=False
        )
    with collector_paused():
        return programs.compiled(mapped, identity, arguments, **settings)


def _place(tree: Any, sharding: NamedSharding) -> Any:
    # Every process holds all of the data, and hands its own devices their parts.
    def place(leaf: Any) -> jax.Array:
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    return jax.tree.map(place, tree)


def _threads(count: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, count, 8) if jax.default_backend() == "cpu" else 1


def map_over(
    function: Callable[..., Any], items: Any, /, *shared: Any, brief: bool = False, **static: Any
) -> Any:
    """``function(item, *shared, **static)`` for each item, as one compiled program.

    The leading axis of ``items`` is divided among the devices or, on one CPU, among threads.
    ``function`` must be a module-level one, so that its compiled code is found again. The results
    come back stacked, as NumPy arrays. ``brief`` marks work that takes milliseconds, where
    optimising the machine code would cost more than it saves.
    """
    count = len(jax.tree.leaves(items)[0])
    devices = jax.device_count()
    share = -(-count // (devices if devices > 1 else _threads(count)))
    parts = devices if devices > 1 else -(-count // share)
    items = jax.tree.map(lambda a: pad(np.asarray(a), parts * share, mode="edge"), items)
    options = _compiler_options(brief, (items, shared))
    with numerics():
        if devices > 1:
            mesh = jax.make_mesh((devices,), ("item",), axis_types=(AxisType.Auto,))
            items = _place(items, NamedSharding(mesh, PartitionSpec("item")))
            shared = _place(shared, NamedSharding(mesh, PartitionSpec()))
            program = _program(function, static, options, (items, shared), mesh)
            result = to_numpy(program(items, shared))
            return jax.tree.map(lambda a: a[:count], result)
        batches = [
            jax.tree.map(lambda a, k=k: a[k * share : (k + 1) * share], items) for k in range(parts)
        ]
        shared = jax.device_put(shared)
        compiled = _program(function, static, options, (batches[0], shared))

    double = double_precision()

    def run(batch: Any) -> Any:
        with jax.enable_x64(double):
            return to_numpy(compiled(batch, shared))

    with ThreadPoolExecutor(parts) as pool:
        results = list(pool.map(run, batches))
    return jax.tree.map(lambda *a: np.concatenate(a)[:count], *results)


def map_each[Key](
    function: Callable[..., Any],
    item_of: Callable[[Key], Any],
    keys: Sequence[Key],
    /,
    *shared: Any,
    brief: bool = False,
    **static: Any,
) -> Any:
    """Like ``map_over``, for sizeable pieces of work such as fits, on the items ``item_of(key)``.

    Items are made as they are needed, and one compiled program serves any number of them.
    """
    if (devices := jax.device_count()) > 1:
        size, parts = 2 * devices, []
        for start in range(0, len(keys), size):
            items = stack([item_of(key) for key in keys[start : start + size]])
            items = jax.tree.map(lambda a: pad(a, size, mode="edge"), items)
            parts.append(map_over(function, items, *shared, brief=brief, **static))
        return jax.tree.map(lambda *a: np.concatenate(a)[: len(keys)], *parts)

    first, double = stack([item_of(keys[0])]), double_precision()
    options = _compiler_options(brief, (first, shared))
    with numerics():
        shared = jax.device_put(shared)
        compiled = _program(function, static, options, (first, shared))

    def run(number: int) -> Any:
        item = stack([item_of(keys[number])]) if number else first
        with jax.enable_x64(double):
            return to_numpy(compiled(item, shared))

    with ThreadPoolExecutor(_threads(len(keys))) as pool:
        results = list(pool.map(run, range(len(keys))))
    return jax.tree.map(lambda *a: np.concatenate(a), *results)


def at_once[T](jobs: Sequence[Callable[[], T]], numbers: float) -> list[T]:
    """The results of jobs on about so many numbers each.

    Small jobs mostly trace and compile, which leaves cores idle, so they run at the same time.
    Several devices must get their programs in one order, so there they take turns.
    """
    if jax.device_count() > 1 or numbers > _SMALL_JOB or _threads(len(jobs)) == 1:
        return [job() for job in jobs]
    with collector_paused(), ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(contextvars.copy_context().run, job) for job in jobs]
        return [job.result() for job in running]


def take(tree: Any, index: Any) -> Any:
    """The same entry, or entries, of every array in a tree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack(trees: list[Any], axis: int = 0) -> Any:
    """Trees of one structure as a single tree, with a new axis in every array."""
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def row_chunks(rows: int, width: int) -> list[tuple[np.ndarray, int]]:
    """Row numbers in chunks of one padded size, each with its count of real rows.

    A chunk holds at most about ``CHUNK_NUMBERS`` numbers, at ``width`` numbers a row.
    """
    most = 1 << max((CHUNK_NUMBERS // max(int(width), 1)).bit_length() - 1, 5)
    size = min(bucket(rows, 32), most)
    return [
        (np.minimum(np.arange(start, start + size), rows - 1), min(size, rows - start))
        for start in range(0, rows, size)
    ]


def mean_over(function: Callable[[jax.Array], jax.Array], items: jax.Array) -> jax.Array:
    """The mean of a traceable function over items, holding one result at a time."""
    shape = jax.eval_shape(function, items[0])
    zero = jax.numpy.zeros(shape.shape, shape.dtype)
    total, _ = jax.lax.scan(lambda total, item: (total + function(item), None), zero, items)
    return total / len(items)


def all_agree(flag: bool) -> bool:
    """Whether a condition holds in every process of a job, so that all take the same branch."""
    if jax.process_count() == 1:
        return flag
    from jax.experimental import multihost_utils

    return bool(np.all(multihost_utils.process_allgather(np.array(flag))))
