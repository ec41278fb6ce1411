"""Turning the names of features, and groups of them, into boolean masks over the features.

The importance functions use this to read ``groups`` and other arguments that name columns of X.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np

from bayesstack.errors import InputError, listing


class FeatureNames:
    """Finds features by name and, unless some name is a whole number, by position too."""

    def __init__(self, names: Sequence[Hashable]) -> None:
        self.names = names
        self._position = {name: j for j, name in enumerate(names)}
        if not any(isinstance(name, Integral) for name in names):
            self._position |= {j: j for j in range(len(names))}

    def _listed(self, given: Any) -> list[Any]:
        """Return one name or several as a list. A tuple that names a feature is one name."""
        single = isinstance(given, Hashable) and given in self._position
        return (
            [given] if single or isinstance(given, str) or not np.iterable(given) else list(given)
        )

    def mask(self, given: Any, what: str) -> np.ndarray:
        """Return a mask of the features that are named. ``what`` is the argument, for errors."""
        names = [] if given is None else self._listed(given)
        if unknown := [n for n in names if not isinstance(n, Hashable) or n not in self._position]:
            raise InputError(
                f"{what} names {listing(unknown)}, not among the columns of X: "
                f"{listing(self.names, 12)}."
            )
        mask = np.zeros(len(self.names), bool)
        mask[[self._position[name] for name in names]] = True
        return mask

    def groups(self, groups: Any, default: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Return each group's mask by its label. ``None`` makes each default feature a group."""
        if groups is None:
            groups = list(compress(self.names, default))
        if isinstance(groups, Mapping):
            masks = {label: self.mask(names, f"Group {label!r}") for label, names in groups.items()}
        else:
            masks = {}
            for names in self._listed(groups):
                mask = self.mask(names, "groups")
                members = list(compress(self.names, mask))
                masks[members[0] if len(members) == 1 else "+".join(map(str, members))] = mask
        if not masks:
            raise InputError("There is no group to assess. Give groups, or more features.")
        if empty := [label for label, mask in masks.items() if not mask.any()]:
            raise InputError(f"The group {listing(empty)} is empty. Give it at least one column.")
        return masks
