"""The machine that compiled code runs on: its precision, cores, devices and memory."""

import contextvars
import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from bayesstack.errors import choose

_DOUBLE: contextvars.ContextVar[bool | None] = contextvars.ContextVar("double", default=None)
_LIBRARY_OPTION = "xla_cpu_experimental_ynn_fusion_type"
# A GPU otherwise adds in whatever order its threads arrive, and picks kernels by timing them.
_REPEATABLE = {
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_enable_scatter_determinism_expander": True,
    "xla_gpu_autotune_level": 0,
}
_CHUNKS_IN_MEMORY = 32
_BLAS_LOCK = threading.Lock()

SMALL_JOB = 1_000_000
"""Up to this many numbers, a job's time is mostly tracing and compiling."""

CHUNK_NUMBERS = 8_000_000
"""About how many numbers a CPU holds for one chunk of work."""

BRIEF_ROWS = 8192
"""Up to this many subjects, summed over fits, a single pass over them is brief."""

DEVICE_ROWS = 16_384
"""From this many subjects an analysis stays on the device, and every step of it is compiled.

With fewer, NumPy does the steps between the fits in less time than they would take to compile. On
one CPU that holds for a cohort several times as large: see ``stays_on_device``.
"""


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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work that alternates NumPy with compiled code: BLAS's idle threads spin on its cores.

    The limit is the whole process's. A second thread would restore the first's, so sets none.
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
    """Whether this release of XLA knows an option."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def compiler_options(numbers: int, brief: bool = False) -> dict[str, Any]:
    """For a program whose arguments hold so many numbers.

    ``brief`` marks work that takes milliseconds, where optimising the machine code would cost more
    than it saves.
    """
    if jax.default_backend() == "gpu":
        return {name: value for name, value in _REPEATABLE.items() if _has_option(name, value)}
    if jax.default_backend() != "cpu" or not _has_option(_LIBRARY_OPTION, ""):
        return {}
    # XLA's CPU kernel library compiles products quickly, but its scratch buffers fragment the heap
    # by gigabytes when they are large. So it gets only products, and only those of small jobs.
    library = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if numbers < SMALL_JOB else ""
    return {_LIBRARY_OPTION: library} | ({"xla_backend_optimization_level": 0} if brief else {})


def is_accelerator() -> bool:
    """Whether compiled code runs on a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def stays_on_device(subjects: int) -> bool:
    """Whether an analysis of so many subjects should. On one CPU, only its memory gains by that."""
    return subjects >= DEVICE_ROWS * (1 if is_accelerator() or jax.device_count() > 1 else 8)


def cores() -> int:
    """How many of the host's cores this process may use."""
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return found or 1


def threads(count: int) -> int:
    """How many of so many pieces of work to start at once."""
    return 1 if is_accelerator() else min(cores(), count, 8)


def device_memory() -> int:
    """An accelerator's bytes; 0 for a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def chunk_numbers() -> int:
    """About how many numbers to hold for one chunk of work: a share of an accelerator's memory."""
    return max(CHUNK_NUMBERS, device_memory() // (8 * _CHUNKS_IN_MEMORY))


def lanes(count: int, numbers: int) -> int:
    """How many items to take under one ``vmap``. A CPU is quickest with one, in its cache."""
    if not is_accelerator():
        return 1
    batches = -(-count // max(chunk_numbers() // max(numbers, 1), 1))
    return -(-count // batches)


def all_agree(flag: bool) -> bool:
    """Whether a condition holds in every process of a job, so that all take the same branch."""
    if jax.process_count() == 1:
        return flag
    from jax.experimental import multihost_utils

    return bool(np.all(multihost_utils.process_allgather(np.array(flag))))
