"""Compiled programs on disk, so that a later process need neither trace nor compile them.

``programs`` looks here when a program is not in memory. Each file is named by a checksum of
everything that the program depends on: its key, our source code, the libraries' versions, JAX's
settings and the hardware. So a stale file is never asked for, and in time it is removed.

A file holds machine code, so only the user's own files are read. Whatever goes wrong with a file or
with the folder, the program is compiled as if there were no cache.
"""

import functools
import gzip
import hashlib
import io
import os
import pickle
import platform
import stat
import sys
import threading
import uuid
from collections.abc import Hashable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from bayesstack.compute import runtime
from bayesstack.progress import logger

MOST_BYTES = 256 * 2**20
"""The most that the folder holds. A default analysis takes about a megabyte."""

# Programs are traced through these libraries, so their versions are part of a file's name.
_LIBRARIES = "jax", "jaxlib", "numpy", "scipy", "optax"
# A key may name functions and classes only from these packages. Any other's code may have changed.
_KNOWN_CODE = {"bayesstack", "builtins", "copyreg", "functools", *_LIBRARIES}
# This holds the threads that JAX's own cache has served since they last called `save`.
_SERVED_BY_JAX: set[int] = set()


def _source_checksum() -> bytes:
    """Hash the package's source files as they now are on disk."""
    checksum = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        with suppress(OSError):
            checksum.update(path.read_bytes())
    return checksum.digest()


# Most modules are imported when first used. If the source is upgraded meanwhile, this process runs
# a mixture of two versions, and `save` must keep none of its programs.
_SOURCE_AT_IMPORT = _source_checksum()


def folder() -> Path | None:
    """Return the folder of stored programs, or ``None`` if none are to be kept.

    JAX's own two settings switch it off or move it. Cloud storage is left to JAX's own cache.
    """
    chosen = str(jax.config.jax_compilation_cache_dir or "")
    if not jax.config.jax_enable_compilation_cache or "://" in chosen:
        return None
    parent = Path(chosen, "bayesstack") if chosen else platformdirs.user_cache_path("bayesstack")
    return parent / "programs"


@functools.cache
def _machine() -> list[Any]:
    """Describe the libraries and the hardware that this process compiles with and for."""
    processor = [platform.node()]
    with suppress(OSError):
        # On Linux, hosts that share a home folder share programs if their processors are alike.
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features = {line for line in lines if line.startswith(("flags", "Features"))}
        processor = sorted(features) or processor
    backend = [jax.devices()[0].client.platform_version, runtime.device_memory()]
    devices = [jax.process_index(), *jax.devices()]
    return [sys.version, *map(version, _LIBRARIES), *processor, *backend, *devices]


class _KeyPickler(pickle.Pickler):
    """A pickler that refuses any function or class whose code a file's name does not cover."""

    def persistent_id(self, value: Any) -> Any:
        """Describe a device, which cannot be pickled, by its kind and its place in the job."""
        if isinstance(value, jax.Device):
            return value.device_kind, value.id, value.process_index
        return None

    def reducer_override(self, value: Any) -> Any:
        """Check where a function or a class is from, and then let it be pickled as usual."""
        is_code = isinstance(value, type | FunctionType)
        if is_code and value.__module__.partition(".")[0] not in _KNOWN_CODE:
            raise pickle.PicklingError(f"{value!r} is from outside bayesstack")
        return NotImplemented


def path_for(key: Hashable) -> Path | None:
    """Return the file for a program's key, or ``None`` if the program is not to be stored."""
    try:
        if (parent := folder()) is None:
            return None
        settings = repr(sorted(jax.config.values.items())), os.environ.get("XLA_FLAGS")
        pickler = _KeyPickler(pickled := io.BytesIO())
        pickler.fast = True  # Equal keys then give equal bytes, whichever objects they share.
        pickler.dump((key, _SOURCE_AT_IMPORT, _machine(), settings))
    except Exception as error:  # A key can hold any of a user's objects, which may not pickle.
        logger.debug("A program is not stored: %s", error)
        return None
    return parent / f"{hashlib.sha256(pickled.getvalue()).hexdigest()}.gz"


def _is_private(status: os.stat_result) -> bool:
    """Tell whether only this user can have written a file. Windows keeps the folder private."""
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return os.name == "nt" or (status.st_uid == os.geteuid() and not others_may_write)


@functools.cache
def _prepare_linear_algebra() -> None:
    """Have JAX load LAPACK, which it does on lowering. A stored program would crash without it."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))


def load(path: Path) -> jax.stages.Compiled | None:
    """Return the program in a file, or ``None`` if it is missing, damaged or someone else's."""
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            content = gzip.decompress(file.read())  # This verifies a checksum.
        with suppress(OSError):
            os.utime(path)  # The files that were used longest ago are the first to be removed.
        _prepare_linear_algebra()
        return deserialize_and_load(*pickle.loads(content))
    except Exception as error:  # Each kind of damage raises its own.
        logger.debug("No stored program was loaded: %s", error)
        return None


def _note_hit(event: str, **_: Any) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _SERVED_BY_JAX.add(threading.get_ident())


jax.monitoring.register_event_listener(_note_hit)


def save(path: Path, program: jax.stages.Compiled) -> None:
    """Write a program that this thread has just compiled, and keep the folder within its bound.

    A program that came from JAX's own cache is not written, since it would lose its machine code.
    """
    if (thread := threading.get_ident()) in _SERVED_BY_JAX:
        _SERVED_BY_JAX.remove(thread)
        return
    if _source_checksum() != _SOURCE_AT_IMPORT:
        return
    scratch = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        content = gzip.compress(pickle.dumps(serialize(program)), compresslevel=1)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        scratch.touch(0o600, exist_ok=False)
        scratch.write_bytes(content)
        scratch.replace(path)
        _remove_oldest(path.parent)
    except Exception as error:  # The disk may be full or read-only, or the program hold a callback.
        logger.debug("A program is not stored: %s", error)
        with suppress(OSError):
            scratch.unlink()


def _remove_oldest(parent: Path) -> None:
    """Remove the least recently used files, until the rest take at most ``MOST_BYTES``."""
    files = {path: path.stat() for path in parent.iterdir()}
    total = 0
    for path in sorted(files, key=lambda path: -files[path].st_mtime):
        total += files[path].st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
