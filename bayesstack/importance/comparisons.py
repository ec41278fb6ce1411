"""From groups, a baseline and an adjustment set to pairs of feature sets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from bayesstack.data.groups import FeatureNames
from bayesstack.errors import InputError, listing


@dataclass(frozen=True)
class Comparisons:
    """Each group's large and small feature set, as rows of ``sets`` (set x feature)."""

    labels: tuple[Hashable, ...]
    sets: np.ndarray
    large: np.ndarray
    small: np.ndarray
    description: str


def read_comparisons(
    names: Sequence[Hashable], groups: Any, baseline: Any, adjust: Any
) -> Comparisons:
    """The distinct feature sets that the analysis needs."""
    known = FeatureNames(names)
    base, adjusted = known.mask(baseline, "baseline"), known.mask(adjust, "adjust")

    def named(mask: np.ndarray) -> str:
        return listing(compress(names, mask), 8)

    if (base & adjusted).any():
        raise InputError(f"{named(base & adjusted)} is in both baseline and adjust. Choose one.")
    masks = known.groups(groups, ~base & ~adjusted)
    for label, mask in masks.items():
        if (mask & adjusted).any():
            raise InputError(
                f"Group {label!r} holds {named(mask & adjusted)}, which is in adjust and so in no "
                "feature set. Take it out of one of them."
            )
        if not (mask & ~base).any():
            raise InputError(f"Group {label!r} is inside baseline. Take it out of one of them.")
    members = np.array(list(masks.values()))
    if baseline is None:
        pairs = np.broadcast_arrays(~adjusted, ~adjusted & ~members)
        description = "each group against all other features"
    else:
        pairs = np.broadcast_arrays(base | members, base)
        description = f"each group added to {named(base) or 'no features'}"
    if adjusted.any():
        description += f", adjusted for {named(adjusted)}"
    sets, position = np.unique(np.concatenate(pairs), axis=0, return_inverse=True)
    large, small = position.reshape(2, -1)
    return Comparisons(tuple(masks), sets, large, small, description)
