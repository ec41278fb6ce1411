"""From groups, a baseline and an adjustment set to pairs of feature sets."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from bayesstack.core.estimation.cohort import Sets
from bayesstack.data.features import Encoder
from bayesstack.data.groups import FeatureNames
from bayesstack.errors import InputError, listing


@dataclass(frozen=True)
class Comparisons:
    """Each group's large and small feature set.

    Attributes:
        labels: The groups.
        sets: Set x feature: whose values each set has.
        large: Each group's large set.
        small: Its small set.
        description: What is compared, in words.
        flags: Set x feature: whose indicator of missingness each set has, if there is one.
    """

    labels: tuple[Hashable, ...]
    sets: np.ndarray
    large: np.ndarray
    small: np.ndarray
    description: str
    flags: np.ndarray

    def identities(self) -> list[bytes]:
        """For each set, something that equals another analysis's only if the sets are the same."""
        return [row.tobytes() for row in np.hstack([self.sets, self.flags])]

    def encoded(self, encoder: Encoder) -> Sets:
        """The same sets, as masks on the encoded columns."""
        masks = np.where(encoder.is_flag, self.flags[:, encoder.owner], self.sets[:, encoder.owner])
        return Sets(masks, self.large, self.small)


def read_comparisons(encoder: Encoder, groups: Any, baseline: Any, adjust: Any) -> Comparisons:
    """The distinct feature sets that the analysis needs.

    A group's importance is that of its values, so its small set still knows where they are missing.
    """
    names = encoder.names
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
    incomplete = pairs[0] & (encoder.missing > 0)
    both = np.concatenate([np.hstack([values, values | incomplete]) for values in pairs])
    distinct, position = np.unique(both, axis=0, return_inverse=True)
    sets, flags = np.hsplit(distinct, 2)
    large, small = position.reshape(2, -1)
    return Comparisons(tuple(masks), sets, large, small, description, flags)
