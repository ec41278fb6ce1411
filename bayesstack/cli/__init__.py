"""The command line."""

import sys
import warnings
from typing import Any

from bayesstack.errors import InputError


def _plain_warning(message: Any, *_: Any, **__: Any) -> str:
    return f"Warning: {message}\n"


def main() -> None:
    """Run a command. Bad input ends it with one message and exit status 1."""
    from bayesstack.cli.app import app

    warnings.formatwarning = _plain_warning
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="bayesstack")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: there is not enough memory. Use fewer rows, groups or times.")
