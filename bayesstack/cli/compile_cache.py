"""Keeping JAX's compiled code on disk, so that later commands need not compile it again.

``jobs.run`` switches the cache on. JAX warns of an entry that it cannot read, and compiles afresh.
"""

import os
from contextlib import suppress

import jax
import platformdirs


def keep_compiled_code() -> None:
    """Cache every compiled program in the user's cache folder, unless JAX was given another."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # a read-only home only costs time
            cache = platformdirs.user_cache_dir("bayesstack", ensure_exists=True)
            jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
