"""The machine that compiled code runs on: its precision, cores, devices and memory.

``compute.mapping`` and ``compute.chunks`` ask this module how to compile and how much to run at
once. JAX's settings are changed only inside ``numerics``, so its global configuration is left
alone. Users choose the floating-point type with ``precision``.
"""

import contextvars
import ctypes
import functools
import math
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from bayesstack.errors import choose

# This holds whether ``precision`` asked for float64, or ``None`` outside its block.
_DOUBLE: contextvars.ContextVar[bool | None] = contextvars.ContextVar("double", default=None)
# XLA's library of CPU kernels multiplies matrices twice as quickly as its default, and gets nothing
# else. Its own loops use the widest vectors that the processor has.
_QUICK = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
}
# These options make a GPU's results repeatable. It otherwise adds in whatever order its threads
# arrive, and picks kernels by timing them.
_REPEATABLE = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_enable_scatter_determinism_expander": True,
    "xla_gpu_autotune_level": 0,
}
# An accelerator's memory holds this many chunks of work. Raising it makes chunks smaller.
_CHUNKS_IN_MEMORY = 32
# At most this many pieces of work run at once. Raising it uses more cores and more memory.
_MOST_THREADS = 8
# So many rows of a design with a few hundred columns fit in a core's cache.
_CACHED_ROWS = 512
_BLAS_LOCK = threading.Lock()

SMALL_JOB = 1_000_000
"""A job whose arrays hold up to this many numbers spends most of its time tracing and compiling."""

CHUNK_NUMBERS = 8_000_000
"""About how many numbers a CPU holds for one chunk of work."""

BRIEF_ROWS = 8192
"""A pass over up to this many subjects, summed over fits, is ``brief`` for ``compiler_options``."""


@contextmanager
def precision(dtype: str) -> Iterator[None]:
    """Choose the floating-point type of compiled code inside a ``with`` block.

    The default is float64, except on a TPU. Results are float64 NumPy arrays either way. The
    functions in ``bayesstack.core`` follow JAX's own setting instead.

    Args:
        dtype: ``"float64"`` or ``"float32"``.

    Returns:
        A context manager, which restores the earlier choice when its block ends.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200, random_state=0)
        >>> with bs.precision("float32"):
        ...     model = bs.learners.Linear().fit(X, y["time"])
    """
    token = _DOUBLE.set(choose("precision", dtype, {"float64": True, "float32": False}))
    try:
        yield
    finally:
        _DOUBLE.reset(token)


def double_precision() -> bool:
    """Tell whether compiled code runs in float64."""
    chosen = _DOUBLE.get()
    return jax.default_backend() != "tpu" if chosen is None else chosen


@contextmanager
def numerics() -> Iterator[None]:
    """Set JAX's float type and full-precision matrix products, for this thread and block only."""
    with jax.enable_x64(double_precision()), jax.default_matmul_precision("highest"):
        yield


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, for work that alternates between NumPy and compiled code.

    BLAS's idle threads would otherwise spin on the cores that the compiled code needs. The limit
    applies to the whole process. A second thread that enters meanwhile sets none, because on
    leaving it would restore the first thread's limit.
    """
    if not _BLAS_LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _BLAS_LOCK.release()


@functools.cache
def _has_option(name: str, value: Any) -> bool:
    """Tell whether this release of XLA knows a compiler option."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(brief: bool = False, one_core: bool = False) -> dict[str, Any]:
    """Choose XLA's options for a program.

    Args:
        brief: Whether the work takes milliseconds, so that optimising the machine code would cost
            more than it saves.
        one_core: Whether enough calls run side by side to fill the cores. Dividing a call's steps
            among the cores would then only add waiting.
    """
    options: dict[str, Any] = {}
    if jax.default_backend() == "gpu":
        options = _REPEATABLE
    elif jax.default_backend() == "cpu":
        options = _QUICK | ({"xla_backend_optimization_level": 0} if brief else {})
        options |= {"xla_cpu_multi_thread_eigen": False} if one_core else {}
    return {name: value for name, value in options.items() if _has_option(name, value)}


def is_accelerator() -> bool:
    """Tell whether compiled code runs on a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def cores() -> int:
    """Count the host's cores that this process may use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1


def threads(count: int) -> int:
    """Choose how many of ``count`` pieces of work to start at once."""
    return 1 if is_accelerator() else min(cores(), count, _MOST_THREADS)


def device_memory() -> int:
    """Return an accelerator's memory in bytes, or 0 for a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def return_freed_memory() -> None:
    """Have glibc give back the memory that threads have freed, which it otherwise keeps for them.

    After the fits to a million subjects, that is half a gigabyte.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def chunk_numbers() -> int:
    """Return about how many numbers to hold for one chunk of work.

    On an accelerator that is a fixed share of its memory, and never less than on a CPU.
    """
    return max(CHUNK_NUMBERS, device_memory() // (8 * _CHUNKS_IN_MEMORY))


def lanes(count: int, numbers: int) -> int:
    """Choose how many of ``count`` items to take under one ``vmap``, at ``numbers`` numbers each.

    A CPU is quickest with one item, which stays in its cache. An accelerator takes even batches
    that each fit in a chunk.
    """
    if not is_accelerator():
        return 1
    batches = -(-count // max(chunk_numbers() // max(numbers, 1), 1))
    return -(-count // batches)


def rows_at_once(rows: int) -> int:
    """Choose how many rows a kernel sums over at a time. The number divides ``rows``.

    On a CPU, the arrays of a few hundred rows stay in a core's cache.
    """
    piece = math.gcd(rows, _CACHED_ROWS)
    is_worthwhile = rows > 2 * _CACHED_ROWS and 4 * piece >= _CACHED_ROWS
    return piece if is_worthwhile and not is_accelerator() else rows


def all_agree(flag: bool) -> bool:
    """Tell whether a condition holds in every process of a job, so that all branch alike."""
    if jax.process_count() == 1:
        return flag
    from jax.experimental import multihost_utils

    return bool(np.all(multihost_utils.process_allgather(np.array(flag))))
