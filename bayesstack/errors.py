"""The errors and warnings that bayesstack raises."""

import os
import warnings
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any


class InputError(ValueError):
    """The data or settings cannot be used. The message names the cause and the way out."""


class AnalysisWarning(UserWarning):
    """The result was computed, but something about it deserves a look."""


def warn(message: str) -> None:
    """Raise an ``AnalysisWarning`` that points at the caller's own line."""
    warnings.warn(message, AnalysisWarning, skip_file_prefixes=(os.path.dirname(__file__),))


def listing(values: Iterable[Any], most: int = 5) -> str:
    """The first few values, for a message."""
    shown = [repr(v.item() if hasattr(v, "item") else v) for v in islice(values, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def choose[K, V](name: str, value: Any, options: Mapping[K, V]) -> V:
    """Look up a setting among its options, or refuse it."""
    try:
        return options[value]
    except (KeyError, TypeError):
        raise InputError(f"{name} is {value!r}; use one of {listing(options, 12)}.") from None
