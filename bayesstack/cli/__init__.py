"""The command line."""

import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from bayesstack.cli.compile_cache import discard_damaged
from bayesstack.errors import InputError

# What XLA says when an allocation fails, and Python when there is no room for a thread's stack.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory|can't start new thread")


def _show_warning(shown: set[str], message: Any, *_: Any, **__: Any) -> None:
    if not discard_damaged(text := str(message)) and text not in shown:
        shown.add(text)
        print(f"Warning: {text}", file=sys.stderr)


@contextmanager
def _stopped_by_interrupt() -> Iterator[None]:
    """Let Ctrl-C end the process at once, which a run's folder survives as it does a crash.

    Python drops a ``KeyboardInterrupt`` that lands in a garbage collector's callback, as JAX has
    one, and delays it during compiled code. A job that was started to ignore it still does.
    """
    if is_usual := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        if is_usual:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@_stopped_by_interrupt()
def main() -> None:
    """Run a command. Bad input ends it with one message and exit status 1."""
    from bayesstack.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, set())
            warnings.filterwarnings("always", "Error reading persistent compilation cache")
            app(prog_name="bayesstack")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        sys.exit("Error: there is not enough memory. Use fewer rows, groups or times.")
