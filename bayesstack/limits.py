"""The sizes beyond which input is refused, and the check that a job fits in memory.

The readers of files and tables check the sizes. Fits and predictions call ``check_memory`` before
they make a large array, so that the user gets advice instead of a killed process.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from bayesstack.errors import InputError

MAX_ROWS = 10_000_000
"""The most rows that a table may have."""

MAX_FEATURES = 100_000
"""The most features that a table may have."""

MAX_LEVELS = 500
"""The most levels of a column that is declared categorical, and the most groups to compare."""

MAX_TEXT_LEVELS = 100
"""The most levels of a column of plain text, which with more may well be an identifier."""

MAX_FILE_BYTES = 4 * 2**30
"""The largest size of a file, once it is unpacked."""

# A default analysis of 60 subjects takes 3.2 GB of address space on two cores.
_LEAST_ADDRESS_SPACE = 3.5 * 2**30
# These give the mount point of Linux's control groups and the file that holds the memory limit,
# by the controller's name in /proc/self/cgroup. The name is empty in version 2.
_LIMIT_FILES = {
    "": ("sys/fs/cgroup", "memory.max"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}


def check_shape(rows: int, features: int = 0) -> None:
    """Refuse a table with too many rows or columns."""
    if rows > MAX_ROWS:
        raise InputError(f"There are {rows:,} rows, over the limit of {MAX_ROWS:,}. Take a sample.")
    if features > MAX_FEATURES:
        raise InputError(
            f"There are {features:,} features, over the limit of {MAX_FEATURES:,}. Drop some, or "
            "transpose the table if its columns are subjects."
        )


def check_bytes(size: int) -> None:
    """Refuse a file that is too large, once unpacked, for the limit or for the memory."""
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"The file holds {size / 2**30:.1f} GB or more, over the limit of "
            f"{MAX_FILE_BYTES // 2**30} GB. Drop rows or columns, or save it as Parquet."
        )
    check_memory(size, "Reading this file", "Drop rows or columns.")


def _group_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the memory limits of this process's control groups, such as Docker's and Slurm's."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.is_file() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in _LIMIT_FILES:
            mount, name = _LIMIT_FILES[controllers]
            path = Path(group.lstrip("/"))
            for file in (root / mount / folder / name for folder in (path, *path.parents)):
                with suppress(OSError, ValueError):  # The file says "max" if there is no limit.
                    yield int(file.read_text())


def _job_limits() -> Iterator[int]:
    """Yield the bytes that Slurm granted, and the bytes that ``ulimit -v`` still leaves.

    Slurm is asked directly because it may enforce its limit without a control group.
    """
    per_node, per_cpu, cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := per_node or per_cpu * cpus:
        yield megabytes * 2**20
    if (limit := _address_space()) is not None:
        yield max(limit - psutil.Process().memory_info().vms, 0)


def _address_space() -> int | None:
    """Return the limit of ``ulimit -v`` in bytes, or ``None`` if there is none."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return None
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
    return None if limit == psutil.RLIM_INFINITY else limit


def check_address_space() -> None:
    """Refuse a ``ulimit -v`` under which the compiler would abort, whatever the data."""
    if (limit := _address_space()) is not None and limit < _LEAST_ADDRESS_SPACE:
        raise InputError(
            f"ulimit -v allows {limit / 2**30:.1f} GB of memory, and JAX needs "
            f"{_LEAST_ADDRESS_SPACE / 2**30} GB of address space for any job. Raise it."
        )


def memory() -> int:
    """Return the bytes that this process may use: the machine's, or any lower limit on it."""
    return min([int(psutil.virtual_memory().total), *_group_limits(), *_job_limits()])


def check_memory(numbers: float, what: str, advice: str, available: int | None = None) -> None:
    """Refuse work that would hold more float64 numbers than fit in memory.

    Args:
        numbers: About how many numbers the work holds at once.
        what: The work's name, which starts the message.
        advice: What the user can do about it, which ends the message.
        available: The bytes to compare with. By default they are those of ``memory()``.
    """
    if 8 * numbers > (available := available or memory()):
        raise InputError(
            f"{what} would need about {8 * numbers / 2**30:,.1f} GB, and there are "
            f"{available / 2**30:,.1f} GB. {advice}"
        )
