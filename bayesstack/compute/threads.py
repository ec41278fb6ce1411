"""Sharing work among the host's cores.

Compiled code and NumPy's loops over long arrays both release Python's lock, so threads are enough.
``mapping`` runs kernels in them, and array code uses them for large pieces of independent work.
"""

import contextvars
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, is_traced
from bayesstack.progress import steps

_OUTSIDE_CODE: contextvars.ContextVar[list[bool]] = contextvars.ContextVar("outside_code")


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


def note_outside_code() -> None:
    """Record that the job in progress calls code that may not be safe to run in threads."""
    _OUTSIDE_CODE.get([]).append(True)


def on_all_cores[T](jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Run like jobs that each keep one core busy, and return their results in order.

    The first runs alone. If it calls ``note_outside_code``, the others take turns too.
    """
    noted: list[bool] = []
    with _OUTSIDE_CODE.set(noted):
        first = jobs[0]()
    if noted:
        note_outside_code()
    if noted or len(jobs) <= 2 or jax.device_count() > 1:
        return [first, *(job() for job in steps(jobs[1:]))]
    return [first, *in_threads(jobs[1:], runtime.threads(len(jobs) - 1))]
