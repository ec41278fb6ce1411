"""The errors and warnings that bayesstack raises."""

import os
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any


class InputError(ValueError):
    """The data or settings cannot be used. The message names the cause and the way out."""


class AnalysisWarning(UserWarning):
    """The result was computed, but something about it deserves a look."""


class Problems(dict[Hashable, str]):
    """The first complaint about each column, gathered so that one message gives them all."""

    @contextmanager
    def about(self, column: Hashable) -> Iterator[None]:
        """Keep an ``InputError`` from the block, and go on."""
        try:
            yield
        except InputError as error:
            self.setdefault(column, str(error))

    def refuse(self) -> None:
        """Raise them, if there are any. Past the first twenty, columns are only named."""
        if len(self) > 1:
            lines = [f"{len(self):,} columns need attention.", *islice(self.values(), 20)]
            if len(self) > 20:
                lines.append(f"So do {listing(islice(self, 20, None), 500)}.")
            raise InputError("\n- ".join(lines))
        if self:
            raise InputError(*self.values())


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
