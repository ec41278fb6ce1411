"""The ``bayesstack`` command.

``main`` is the entry point, and turns errors and warnings into short messages. ``app`` parses the
options and hands them to ``jobs``, which reads the file (``cohorts``), builds the estimators
(``inputs``), fits them and writes the results (``curve_tables``, ``run_folder``).
"""

import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from bayesstack.errors import InputError

# This matches XLA's errors when an allocation fails, and Python's when there is no room for a
# thread's stack.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory|can't start new thread")


def _show_warning(shown: set[str], message: Any, *_: Any, **__: Any) -> None:
    """Print each distinct warning once."""
    if (text := str(message)) not in shown:
        shown.add(text)
        print(f"Warning: {text}", file=sys.stderr)


@contextmanager
def _stopped_by_interrupt() -> Iterator[None]:
    """Let Ctrl-C end the process at once. A run's folder survives that as it does a crash.

    Python's own handler is unreliable here. It drops a ``KeyboardInterrupt`` that lands in a
    garbage collector's callback, and JAX has such a callback. It also delays the interrupt during
    compiled code. A job that was started with the signal ignored still ignores it.
    """
    if has_default_handler := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        if has_default_handler:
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
            app(prog_name="bayesstack")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        sys.exit("Error: there is not enough memory. Use fewer rows, groups or times.")
