"""Keeping JAX's compiled code on disk, so that later commands need not compile it again.

``jobs.run`` switches the cache on, and ``cli.main`` shows each warning to ``discard_damaged``.
"""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)':")


def keep_compiled_code() -> None:
    """Cache every compiled program in the user's cache folder, unless JAX was given another."""
    import jax
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # a read-only home only costs time
            cache = platformdirs.user_cache_dir("bayesstack", ensure_exists=True)
            jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def discard_damaged(warning: str) -> bool:
    """Remove a cache entry that JAX warns it cannot read, and return whether any was removed.

    JAX never overwrites an entry, so a damaged one would otherwise stay. The warning names only the
    program, so every entry of that name is removed.
    """
    if (match := _UNREADABLE.match(warning)) is None:
        return False
    import jax

    folder = Path(jax.config.jax_compilation_cache_dir)
    entries = list(folder.glob(f"{glob.escape(match[1])}-*-cache"))
    with suppress(OSError):
        for entry in entries:
            entry.unlink(missing_ok=True)
        return bool(entries)
    return False
