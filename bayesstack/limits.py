"""The sizes beyond which input is refused, and the check that a job fits in memory."""

from pathlib import Path

import psutil

from bayesstack.errors import InputError

MAX_ROWS = 10_000_000
MAX_FEATURES = 100_000
MAX_LEVELS = 500
MAX_TEXT_LEVELS = 100
MAX_FILE_BYTES = 4 * 2**30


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


def memory() -> int:
    """The bytes that this process may use: the machine's, or its container's if that is less."""
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.is_file() else "max"
    total = int(psutil.virtual_memory().total)
    return total if limit == "max" else min(total, int(limit))


def check_memory(numbers: float, what: str, advice: str) -> None:
    """Refuse work that would hold more float64 numbers than there is memory for."""
    if 8 * numbers > memory():
        raise InputError(
            f"{what} would need about {8 * numbers / 2**30:,.1f} GB, and there are "
            f"{memory() / 2**30:,.1f} GB. {advice}"
        )
