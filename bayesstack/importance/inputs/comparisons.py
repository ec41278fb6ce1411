"""From groups, a baseline and an adjustment set to pairs of feature sets."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from bayesstack.core.streams import Stream
from bayesstack.data.features import Encoder
from bayesstack.data.groups import FeatureNames
from bayesstack.errors import InputError, listing
from bayesstack.importance.cohort import FeatureSets
from bayesstack.importance.predictiveness.shares import ShapleyTerms

_MOST_SHARING, _FEWEST_PAIRS = 200, 4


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
        shares: For Shapley importance, the sets that it averages over.
    """

    labels: tuple[Hashable, ...]
    sets: np.ndarray
    large: np.ndarray
    small: np.ndarray
    description: str
    flags: np.ndarray
    shares: ShapleyTerms | None = None

    def identities(self) -> list[bytes]:
        """For each set, something that equals another analysis's only if the sets are the same."""
        return [row.tobytes() for row in np.hstack([self.sets, self.flags])]

    def encoded(self, encoder: Encoder) -> FeatureSets:
        """The same sets, as masks on the encoded columns."""
        masks = np.where(encoder.is_flag, self.flags[:, encoder.owner], self.sets[:, encoder.owner])
        return FeatureSets(masks, self.large, self.small, self.shares)


@dataclass(frozen=True)
class Sharing:
    """Groups that are to share the credit, and about the most sets to fit for that."""

    groups: Any
    sets: int

    def plan(self, count: int, seed: int) -> tuple[ShapleyTerms, np.ndarray]:
        """See ``ShapleyTerms``."""
        if count > _MOST_SHARING:
            raise InputError(
                f"There are {count:,} groups, and at most {_MOST_SHARING} can share. Put features "
                "that go together into one group."
            )
        pairs = max(self.sets // (2 * max(count - 1, 1)), _FEWEST_PAIRS)
        if 2**count <= max(self.sets, 2 * pairs * (count - 1)):
            return ShapleyTerms.exact(count)
        return ShapleyTerms.along_orders(count, pairs, Stream.ORDERS.generator(seed))


def read_comparisons(
    encoder: Encoder, groups: Any, baseline: Any, adjust: Any, seed: int = 0
) -> Comparisons:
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
    sharing = groups if isinstance(groups, Sharing) else None
    masks = known.groups(groups if sharing is None else sharing.groups, ~base & ~adjusted)
    for label, mask in masks.items():
        if (mask & adjusted).any():
            raise InputError(
                f"Group {label!r} holds {named(mask & adjusted)}, which is in adjust and so in no "
                "feature set. Take it out of one of them."
            )
        if not (mask & ~base).any():
            raise InputError(f"Group {label!r} is inside baseline. Take it out of one of them.")
    members = np.array(list(masks.values()))
    shares, others = None, np.zeros((0, len(names)), bool)
    if sharing is not None:
        always = ~adjusted & ~members.any(0) if baseline is None else base
        shares, chosen = sharing.plan(len(members), seed)
        others = always | np.vstack([chosen @ members, members, 0 * always]).astype(bool)
        all_but_one = always | ~np.eye(len(members), dtype=bool) @ members
        pairs = np.broadcast_arrays(always | members.any(0), all_but_one)
        description = "each group's Shapley share" + f" beyond {named(always)}" * bool(always.any())
    elif baseline is None:
        pairs = np.broadcast_arrays(~adjusted, ~adjusted & ~members)
        description = "each group against all other features"
    else:
        pairs = np.broadcast_arrays(base | members, base)
        description = f"each group added to {named(base) or 'no features'}"
    if adjusted.any():
        description += f", adjusted for {named(adjusted)}"
    values = np.concatenate([*pairs, others])
    widest = np.concatenate([pairs[0], pairs[0], np.broadcast_to(pairs[0][0], others.shape)])
    both = np.hstack([values, values | (widest & (encoder.missing > 0))])
    distinct, position = np.unique(both, axis=0, return_inverse=True)
    sets, flags = np.hsplit(distinct, 2)
    large, small, rest = np.split(position.ravel(), [len(members), 2 * len(members)])
    if shares is not None:
        alone = np.stack(np.broadcast_arrays(rest[-len(members) - 1 : -1], rest[-1]))
        shares = shares._replace(large=rest[shares.large], small=rest[shares.small], alone=alone)
    return Comparisons(tuple(masks), sets, large, small, description, flags, shares)
