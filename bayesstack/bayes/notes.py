"""What a model says about itself as it runs: its axes' labels, and where it takes new levels."""

import contextvars
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Notes:
    """The notes from one run of a model.

    Attributes:
        axes: For each site, the name and labels of each of its leading axes.
        open_factors: The factors that may have levels which fitting never saw.
    """

    axes: dict[str, dict[str, Sequence[Hashable]]] = field(default_factory=dict)
    open_factors: set[Hashable] = field(default_factory=set)


_NOTES: contextvars.ContextVar[Notes] = contextvars.ContextVar("notes")


def current_notes() -> Notes:
    """Those being taken or, if none are, some that nobody reads."""
    return _NOTES.get(Notes())


@contextmanager
def taking_notes() -> Iterator[Notes]:
    """Collect the notes of a model that runs inside the block."""
    token = _NOTES.set(notes := Notes())
    try:
        yield notes
    finally:
        _NOTES.reset(token)


def label_axes(site: str, /, **axes: Sequence[Hashable]) -> None:
    """Inside a model, name a site's leading axes and their entries, for ``to_arviz``.

    For example, ``label_axes("slope", feature=design.labels)``. Give the site's whole name, with
    the prefix of any scope.
    """
    current_notes().axes[site] = axes
