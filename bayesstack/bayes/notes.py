"""What a model declares as it runs: its axes' labels, and the factors that may take new levels.

A model writes these notes through ``label_axes`` and ``Design.unseen``. ``model.survey`` collects
them, for the export to ArviZ and for encoding new subjects.
"""

import contextvars
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Notes:
    """The notes from one run of a model.

    Attributes:
        axes: For each site, the name and labels of each of its first axes.
        open_factors: The factors that may have levels which were not in the training data.
    """

    axes: dict[str, dict[str, Sequence[Hashable]]] = field(default_factory=dict)
    open_factors: set[Hashable] = field(default_factory=set)


_NOTES: contextvars.ContextVar[Notes] = contextvars.ContextVar("notes")


def current_notes() -> Notes:
    """Return the notes that are being collected. Outside ``taking_notes``, return a throwaway."""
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
    """Inside a model, name a site's first axes and their entries, for ``to_arviz``.

    The labels have no effect on the fit.

    Args:
        site: The site's whole name, with the prefix of any scope.
        **axes: The labels of each axis under that axis's name, in the order of the site's axes.

    Example:
        Here ``to_arviz`` will label each slope with the name of its column.

        >>> import bayesstack as bs, numpyro
        >>> def linear(design):
        ...     bs.bayes.label_axes("slope", feature=design.labels)
        ...     prior = numpyro.distributions.Normal().expand([len(design.labels)])
        ...     return design.features @ numpyro.sample("slope", prior)
        >>> model = bs.LocalStacking(bs.learners.Bayesian(linear))
    """
    current_notes().axes[site] = axes
