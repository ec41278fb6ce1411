"""From the user's ``groups``, ``baseline`` and ``adjust`` to the feature sets to compare.

``vim`` calls ``read_comparisons`` before the pipeline runs. The sets here are masks on the user's
features, and ``Comparisons.encoded`` turns them into the masks on encoded columns that the pipeline
takes.
"""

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

# Shapley importance is refused for more groups than this. Each order needs a set for each group.
_MOST_SHARING = 200
# At least this many orders are sampled, each with its reverse. Their spread gives the variance that
# sampling adds.
_FEWEST_PAIRS = 4
# A description or an error lists this many features before it cuts the list short.
_MOST_NAMES = 8


@dataclass(frozen=True)
class Comparisons:
    """For each group, the feature set with it and the feature set without it.

    Attributes:
        labels: The groups' labels.
        sets: Set x feature: whether each set has the feature's values.
        large: For each group, the number of the set with it.
        small: For each group, the number of the set without it.
        description: What is compared, in words.
        flags: Set x feature: whether each set has the feature's indicator of missingness, if the
            feature has one.
        shares: For Shapley importance, the pairs of sets to average over.
    """

    labels: tuple[Hashable, ...]
    sets: np.ndarray
    large: np.ndarray
    small: np.ndarray
    description: str
    flags: np.ndarray
    shares: ShapleyTerms | None = None

    def identities(self) -> list[bytes]:
        """Return a key for each set, by which the same set is recognised in another analysis."""
        return [row.tobytes() for row in np.hstack([self.sets, self.flags])]

    def encoded(self, encoder: Encoder) -> FeatureSets:
        """Return the same sets, as masks on the encoded columns."""
        masks = np.where(encoder.is_flag, self.flags[:, encoder.owner], self.sets[:, encoder.owner])
        return FeatureSets(masks, self.large, self.small, self.shares)


@dataclass(frozen=True)
class Sharing:
    """A request for Shapley importance, which ``shapley`` passes to ``vim`` as its ``groups``.

    Attributes:
        groups: The user's groups, which are to share the credit.
        sets: Roughly the largest number of feature sets to fit.
    """

    groups: Any
    sets: int

    def plan(self, count: int, seed: int) -> tuple[ShapleyTerms, np.ndarray]:
        """Choose the sets for ``count`` groups: all if they are few, or those along random orders.

        Returns:
            The terms of each group's average, and the sets as a mask of set x group.
        """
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
    """Return the distinct feature sets that the analysis needs.

    A group's importance is that of its values, so the set without the group still has its
    indicators of missingness.
    """
    names = encoder.names
    feature_names = FeatureNames(names)
    base, adjusted = feature_names.mask(baseline, "baseline"), feature_names.mask(adjust, "adjust")

    def named(mask: np.ndarray) -> str:
        return listing(compress(names, mask), _MOST_NAMES)

    if (base & adjusted).any():
        raise InputError(f"{named(base & adjusted)} is in both baseline and adjust. Choose one.")
    sharing = groups if isinstance(groups, Sharing) else None
    masks = feature_names.groups(groups if sharing is None else sharing.groups, ~base & ~adjusted)
    for label, mask in masks.items():
        if (mask & adjusted).any():
            raise InputError(
                f"Group {label!r} holds {named(mask & adjusted)}, which is in adjust and so in no "
                "feature set. Take it out of one of them."
            )
        if not (mask & ~base).any():
            raise InputError(f"Group {label!r} is inside baseline. Take it out of one of them.")
    members = np.array(list(masks.values()))
    shares, shapley_sets = None, np.zeros((0, len(names)), bool)
    if sharing is not None:
        in_every_set = ~adjusted & ~members.any(0) if baseline is None else base
        shares, groups_in_set = sharing.plan(len(members), seed)
        shapley_sets = in_every_set | np.vstack(
            [groups_in_set @ members, members, 0 * in_every_set]
        ).astype(bool)
        all_but_one = in_every_set | ~np.eye(len(members), dtype=bool) @ members
        pairs = np.broadcast_arrays(in_every_set | members.any(0), all_but_one)
        description = "each group's Shapley share" + f" beyond {named(in_every_set)}" * bool(
            in_every_set.any()
        )
    elif baseline is None:
        pairs = np.broadcast_arrays(~adjusted, ~adjusted & ~members)
        description = "each group against all other features"
    else:
        pairs = np.broadcast_arrays(base | members, base)
        description = f"each group added to {named(base) or 'no features'}"
    if adjusted.any():
        description += f", adjusted for {named(adjusted)}"
    # Each set gets the indicators of missingness of the widest set that it is compared with.
    values = np.concatenate([*pairs, shapley_sets])
    widest = np.concatenate([pairs[0], pairs[0], np.broadcast_to(pairs[0][0], shapley_sets.shape)])
    with_flags = np.hstack([values, values | (widest & (encoder.missing > 0))])
    distinct, position = np.unique(with_flags, axis=0, return_inverse=True)
    sets, flags = np.hsplit(distinct, 2)
    large, small, shapley_positions = np.split(position.ravel(), [len(members), 2 * len(members)])
    if shares is not None:
        # The last of the Shapley sets are each group alone, and then the set with no group.
        alone = np.stack(
            np.broadcast_arrays(shapley_positions[-len(members) - 1 : -1], shapley_positions[-1])
        )
        shares = shares._replace(
            large=shapley_positions[shares.large],
            small=shapley_positions[shares.small],
            alone=alone,
        )
    return Comparisons(tuple(masks), sets, large, small, description, flags, shares)
