"""The errors and warnings that bayesstack raises, and helpers that word their messages.

Every layer of the package may import this module, which imports none of them.
"""

import os
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

# These bound a message's length: how many columns' problems it spells out, how many further
# columns it names, and how many of a setting's options it lists.
_MOST_PROBLEMS = 20
_MOST_NAMED_COLUMNS = 500
_MOST_OPTIONS = 12

_PACKAGE = os.path.join(os.path.dirname(__file__), "")


class InputError(ValueError):
    """The data or settings cannot be used. The message names the cause and the way out.

    It is a ``ValueError``, so code that catches those catches it too.

    Example:
        >>> import bayesstack as bs
        >>> try:
        ...     with bs.precision("float16"):
        ...         pass
        ... except bs.InputError as error:
        ...     print(error)
        precision is 'float16'; use one of 'float64', 'float32'.
    """


class UndefinedMeasureError(InputError):
    """A measure has no finite value on these data. ``core.importance`` gives NaN instead."""


class AnalysisWarning(UserWarning):
    """The result was computed, but something about it deserves a look.

    It is a ``UserWarning``, so Python's filters can silence it or turn it into an error.

    Example:
        >>> import warnings
        >>> import bayesstack as bs
        >>> with warnings.catch_warnings(action="ignore", category=bs.AnalysisWarning):
        ...     X, y = bs.datasets.make_lognormal(200, random_state=0)
        ...     model = bs.KaplanMeier().fit(X, y)
    """


class Problems(dict[Hashable, str]):
    """The first complaint about each column, gathered so that one message gives them all."""

    @contextmanager
    def about(self, column: Hashable) -> Iterator[None]:
        """Record an ``InputError`` that the block raises about a column, and carry on."""
        try:
            yield
        except InputError as error:
            self.setdefault(column, str(error))

    def refuse(self) -> None:
        """Raise one ``InputError`` with all the complaints, if there are any.

        After the first twenty complaints, further columns are only named.
        """
        if len(self) > 1:
            lines = [
                f"{len(self):,} columns need attention.",
                *islice(self.values(), _MOST_PROBLEMS),
            ]
            if len(self) > _MOST_PROBLEMS:
                lines.append(
                    f"So do {listing(islice(self, _MOST_PROBLEMS, None), _MOST_NAMED_COLUMNS)}."
                )
            raise InputError("\n- ".join(lines))
        if self:
            raise InputError(*self.values())


def warn(message: str) -> None:
    """Issue an ``AnalysisWarning`` that points at the user's line, outside this package."""
    warnings.warn(message, AnalysisWarning, skip_file_prefixes=(_PACKAGE,))


def listing(values: Iterable[Any], most: int = 5) -> str:
    """List the first few values for a message, with an ellipsis if there are more."""
    shown = [repr(v.item() if hasattr(v, "item") else v) for v in islice(values, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def choose[K, V](name: str, value: Any, options: Mapping[K, V]) -> V:
    """Look up a setting among its options, or refuse it."""
    try:
        return options[value]
    except (KeyError, TypeError):
        raise InputError(
            f"{name} is {value!r}; use one of {listing(options, _MOST_OPTIONS)}."
        ) from None
