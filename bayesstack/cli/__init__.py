"""The command line."""

import re
import sys
import warnings
from typing import Any

from bayesstack.cli.compile_cache import discard_damaged
from bayesstack.errors import InputError

# What XLA says when an allocation fails, and Python when there is no room for a thread's stack.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory|can't start new thread")


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    if not discard_damaged(str(message)):
        print(f"Warning: {message}", file=sys.stderr)


def main() -> None:
    """Run a command. Bad input ends it with one message and exit status 1."""
    from bayesstack.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.filterwarnings("always", "Error reading persistent compilation cache")
            app(prog_name="bayesstack")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        sys.exit("Error: there is not enough memory. Use fewer rows, groups or times.")
