"""Basis columns for each feature: standardised, robustly transformed, and curved."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr

from bayesstack.compute.arrays import (
    Array,
    Picked,
    kept,
    namespace,
    pad,
    room,
    running_total,
    take,
)
from bayesstack.compute.control import cond, over
from bayesstack.compute.mapping import compiled
from bayesstack.core.numbers import (
    by_precision,
    in_order,
    special,
    standardisation,
    weighted_quantiles,
)

PADDING, ONE, RAW, SCORE, SQUARE, WAVE = range(-1, 5)
"""What a column is. ``WAVE + k`` is the cosine with k + 1 half-periods over the feature."""

MOST_CURVES = 10
RARE_SCALE = 0.25
"""The least scale of a column with two values, as a share of their difference."""

_COLUMN_STEP = 16
_LEVELS = tuple(ndtr(np.linspace(-3, 3, 25)))
# The first wave is nearly the carrier, so it goes first when there is no room.
_CURVES = SQUARE, WAVE + 1, WAVE + 2, WAVE, *range(WAVE + 3, WAVE + MOST_CURVES - 1)


class _Profile(NamedTuple):
    centre: Array
    scale: Array
    knots: Array
    scores: Array
    skewed: Array
    levels: Array


def _normal_scores(z: Array, share: Array, plain: Array) -> tuple[Array, Array, Array]:
    """Knots and their scores for sorted values, unless nearly all are alike; and whether so."""
    xp, total, edge = namespace(z), running_total(share), by_precision(z, 1e-9, 1e-7)
    knots = weighted_quantiles(z, share, np.array(_LEVELS))
    below, through = (total[xp.searchsorted(z, knots, side)] for side in ("left", "right"))
    normal = special(z).ndtri(((below + through) / 2).clip(edge, 1 - edge))
    whole = xp.interp(z, knots, normal)
    middle, spread = standardisation(whole[:, None], share)
    usable, scores = whole[-1] > whole[0], (normal - middle) / xp.maximum(spread, 0.5)
    return xp.where(usable, knots, plain), xp.where(usable, scores, plain), usable


@compiled
def _profiles(values: Array, weight: Array, *, scores: bool) -> _Profile:
    xp, (centre, scale) = namespace(values), standardisation(values, weight)
    if not (scores and len(centre)):
        none = xp.zeros((len(centre), len(_LEVELS) * scores))
        return _Profile(centre, scale, none, none, centre != centre, xp.zeros(len(centre), int))

    def profile(item: tuple[Array, Array, Array]) -> _Profile:
        column, centre, scale = item
        ranked, share = in_order(column, weight)
        levels = 1 + (ranked[1:] > ranked[:-1]).sum()
        # A rare indicator would otherwise dominate every product.
        scale = xp.maximum(scale, (levels == 2) * RARE_SCALE * (ranked[-1] - ranked[0]))
        z = (ranked - centre) / scale
        plain, squares = z[0] + (z[-1] - z[0]) * xp.linspace(0, 1, len(_LEVELS)), share * z * z
        skewed = (levels > 2) & ((abs(squares @ z) > 0.8) | (squares @ z**2 > 5))
        transformed = cond(
            skewed, lambda: _normal_scores(z, share, plain), lambda: (plain, plain, skewed)
        )
        return _Profile(centre, scale, *transformed, levels)

    return over(profile, (values.T, centre, scale))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Basis:
    """A dictionary of columns, learned from the features alone.

    Each feature has a *carrier*: itself, standardised, or its normal score if it is skewed or has
    outliers. Curves and products are built from the carrier, held within its training range.

    Attributes:
        centre: Each feature's mean.
        scale: Each feature's standard deviation.
        knots: Feature x knot: standardised values, which ``scores`` maps to the carrier.
        scores: The carrier at each knot.
        source: The feature behind each column.
        shape: What each column is, such as ``RAW``. Column 0 is ``ONE``.
        transformed_columns: The columns that are carriers, padded with 0.
    """

    centre: Array
    scale: Array
    knots: Array
    scores: Array
    source: Array
    shape: Array
    transformed_columns: Array

    @classmethod
    def fit(cls, values: Array, weight: Array, curves: int, *, scores: bool = True) -> "Basis":
        """Learn up to ``curves`` curved columns a feature, and normal scores if asked."""
        found = _profiles(values, weight, scores=scores)
        xp, shapes = namespace(values), np.array([RAW, SCORE, *_CURVES[:curves]])
        skewed, varies = found.skewed[:, None], xp.isfinite(found.scale)[:, None]
        curved = np.arange(curves) < found.levels[:, None] - 2
        columns = kept((xp.hstack([varies, skewed, curved]) & varies).ravel())
        is_transformed = columns.gather((shapes == xp.where(skewed, SCORE, RAW)).ravel())
        transformed_columns = kept(is_transformed, values.shape[1])
        xp = namespace(columns)
        shape = xp.where(columns.real, take(shapes, columns.positions % len(shapes)), PADDING)
        source, shape = xp.append(0, columns.positions // len(shapes)), xp.append(ONE, shape)
        return cls(
            *found[:4],
            source,
            shape,
            (1 + transformed_columns.positions) * transformed_columns.real,
        )

    @property
    def is_transformed(self) -> Array:
        """For each column."""
        return Picked(self.transformed_columns, self.transformed_columns > 0).mask(len(self.shape))

    def is_seen(self, visible: Array) -> Array:
        """Which columns are those of the features in a mask."""
        return namespace(self, visible).append(visible, False)[self.source] & (self.shape >= RAW)

    def only(self, visible: Array) -> "Basis":
        """The same columns, with those of the features outside a mask marked as padding."""
        xp, kept = namespace(self, visible), self.is_seen(visible)
        shape = xp.where(kept | (self.shape == ONE), self.shape, PADDING)
        return replace(
            self,
            shape=shape,
            transformed_columns=self.transformed_columns * kept[self.transformed_columns],
        )

    def padded(self) -> "Basis":
        """With further columns of zeros. A resample may have a column more or less than its
        cohort, and should reuse the compiled code."""
        size = _COLUMN_STEP * -(-len(self.shape) // _COLUMN_STEP)
        shape = pad(self.shape, size, constant_values=PADDING)
        return replace(self, source=pad(self.source, size), shape=shape)

    def columns(self, values: Array) -> Array:
        """The basis at some rows, as column x subject."""
        return _columns(self, values, last=room(self.shape.max(), max(_CURVES)))


@compiled
def _columns(basis: Basis, values: Array, *, last: int) -> Array:
    xp, source, shape, size = namespace(basis, values), basis.source, basis.shape, len(basis.shape)
    is_one = xp.broadcast_to((xp.arange(size) == 0)[:, None], (size, len(values)))
    if not len(basis.transformed_columns):
        return is_one.astype(float)
    table = [((values - basis.centre) / basis.scale).T]
    if last >= SCORE and basis.knots.size:
        transformed = over(lambda one: xp.interp(*one), (table[0], basis.knots, basis.scores))
        table += [transformed, (transformed**2 - 1) / 2**0.5]
        if last >= WAVE:
            first = xp.cos(np.pi * special(transformed).ndtr(transformed))
            waves = [2**0.5, 2**0.5 * first]
            for _ in range(last - WAVE):  # Chebyshev's recurrence spares the other cosines
                waves.append(2 * first * waves[-1] - waves[-2])
            table += waves[1:]
    columns = xp.stack(table)[(shape - RAW).clip(0), source]
    return xp.where(shape[:, None] >= RAW, columns, is_one)
