"""Atomic writes: a file is replaced whole or not at all.

Saved objects, reports and the command line's outputs are written through ``replacing``.
"""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces ``path`` if the ``with`` block ends without error.

    A symbolic link stays a link to the new content, and a file keeps its mode and group.
    """
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        scratch.touch(0o600 if target.exists() else 0o666)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            with suppress(OSError, LookupError, AttributeError):  # not every system has groups
                shutil.chown(scratch, group=target.stat().st_gid)
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
