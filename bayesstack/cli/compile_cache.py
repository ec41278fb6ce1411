"""Compiled code, kept on disk between runs."""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)':")


def keep_compiled_code() -> None:
    """In the user's cache folder, unless JAX has been given another."""
    import jax
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # a read-only home only costs time
            cache = platformdirs.user_cache_dir("bayesstack", ensure_exists=True)
            jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def discard_damaged(warning: str) -> bool:
    """If JAX warns of an entry that it cannot read, remove that, since JAX never overwrites one.

    The warning names only the program, so each entry of that name goes. Returns whether any did.
    """
    if (found := _UNREADABLE.match(warning)) is None:
        return False
    import jax

    folder = Path(jax.config.jax_compilation_cache_dir)
    entries = list(folder.glob(f"{glob.escape(found[1])}-*-cache"))
    with suppress(OSError):
        for entry in entries:
            entry.unlink(missing_ok=True)
        return bool(entries)
    return False
