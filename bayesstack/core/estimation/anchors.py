"""With many landmarks, the oracles are fitted at a few, and interpolated between them."""

from typing import NamedTuple

import numpy as np

from bayesstack.core.arrays import Array, namespace
from bayesstack.core.mapping import compiled
from bayesstack.core.numbers import ratio

MOST_FITTED = 12


class Anchors(NamedTuple):
    """Landmarks that are evenly spread among all of them, in the order of time.

    Attributes:
        chosen: Those landmarks.
        lower: For each landmark, the anchor that starts its stretch.
        fraction: Fold x target x landmark: its place in that stretch, by the training mean.
    """

    chosen: Array
    lower: Array
    fraction: Array

    @classmethod
    def of(cls, times: Array, outcomes: Array, weights: Array) -> "Anchors":
        """From outcomes as fold x target x landmark x subject, and fold x subject weights."""
        xp, ranks = namespace(times, outcomes), np.linspace(0, len(times) - 1, MOST_FITTED).round()
        chosen = xp.argsort(times)[ranks.astype(int)]
        lower = (xp.searchsorted(times[chosen], times, "right") - 1).clip(max=MOST_FITTED - 2)
        means = xp.einsum("fktn,fn->fkt", outcomes, weights)
        low, high = (means[..., chosen[at]] for at in (lower, lower + 1))
        fraction = ratio(means - low, high - low).clip(0, 1)
        return cls(chosen, lower, xp.where(times == times.max(), 1, fraction))

    @compiled
    def filled(self, values: Array, folds: Array) -> Array:
        """From output x subject at the anchors to that at every landmark, by subjects' folds."""
        xp = namespace(values, self)
        values = values.reshape(-1, self.fraction.shape[1], MOST_FITTED, len(folds))
        low, high = values[:, :, self.lower], values[:, :, self.lower + 1]
        return (low + xp.moveaxis(self.fraction[folds], 0, -1) * (high - low)).reshape(
            -1, len(folds)
        )
