"""The basis columns of each feature: standardised, robustly transformed, and curved.

A ``Basis`` is learned from the features alone, with no outcome. The smooth learners select
their terms from it. The networks, the Bayesian models, the oracles and the covariance test also
take their inputs from one.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr

from bayesstack.compute.arrays import (
    Array,
    Picked,
    is_traced,
    kept,
    namespace,
    pad,
    room,
    running_total,
    take,
)
from bayesstack.compute.control import cond, over
from bayesstack.core.numbers import (
    by_precision,
    in_order,
    special,
    standardisation,
    weighted_quantiles,
)
from bayesstack.core.sample import Features

PADDING, ONE, RAW, SCORE, SQUARE, WAVE = range(-1, 5)
"""The kinds of basis column.

They are zeros, the constant, the standardised feature, its normal score, and the square and the
cosines of the transformed feature. ``WAVE + k`` has k + 1 half-periods over the feature's range.
"""

MOST_CURVES = 10
"""The most curved columns that a feature has. Raising it allows finer shapes in large cohorts."""

RARE_SCALE = 0.25
"""The least scale of a column with two values, as a share of their difference.

Without it, a rare indicator would have very large standardised values.
"""

# A padded basis has a multiple of this many columns, so that similar bases share compiled code.
_COLUMN_STEP = 16
# A small cohort's basis has room for at least this many, which is about a dozen features' worth.
_FEWEST_SHARED_COLUMNS = 96
# NumPy evaluates a basis for so many rows at a time, whose working copies then stay in the cache.
_ROWS_AT_ONCE = 1024
# Normal scores are interpolated between the quantiles at these levels.
_LEVELS = tuple(ndtr(np.linspace(-3, 3, 25)))
# A feature gets a normal score if its absolute skewness or its kurtosis is above these. Raising
# them leaves more features as they are.
_MOST_SKEWNESS = 0.8
_MOST_KURTOSIS = 5
# Normal scores are divided by their standard deviation, or by this if it is more. Raising it gives
# smaller scores to a feature whose values are mostly tied.
_LEAST_SCORE_SCALE = 0.5
# Curves are added in this order. The first cosine is nearly the transformed feature itself, so it
# comes after the next two, and is left out before them when there is little room.
_CURVES = SQUARE, WAVE + 1, WAVE + 2, WAVE, *range(WAVE + 3, WAVE + MOST_CURVES - 1)


class _Profile(NamedTuple):
    """What is learned about each feature's distribution.

    The first four fields are those of ``Basis``. ``skewed`` says whether the feature gets a normal
    score, and ``levels`` is its number of distinct values.
    """

    centre: Array
    scale: Array
    knots: Array
    scores: Array
    skewed: Array
    levels: Array


def _normal_scores(z: Array, share: Array, plain: Array) -> tuple[Array, Array, Array]:
    """Return knots for sorted values, the normal scores at them, and whether those are usable.

    They are not if nearly all values are alike. Both knots and scores are then ``plain``, which
    leaves the feature as it is.
    """
    xp = namespace(z)
    total = running_total(share)
    edge = by_precision(z, 1e-9, 1e-7)
    knots = weighted_quantiles(z, share, np.array(_LEVELS))
    below, through = (total[xp.searchsorted(z, knots, side)] for side in ("left", "right"))
    normal = special(z).ndtri(((below + through) / 2).clip(edge, 1 - edge))
    subject_scores = xp.interp(z, knots, normal)
    middle, spread = standardisation(subject_scores[:, None], share)
    usable = subject_scores[-1] > subject_scores[0]
    scores = (normal - middle) / xp.maximum(spread, _LEAST_SCORE_SCALE)
    return xp.where(usable, knots, plain), xp.where(usable, scores, plain), usable


def _profiles(values: Array, weight: Array, *, scores: bool) -> _Profile:
    """Describe each feature. If ``scores`` is false, only its centre and scale are computed."""
    xp = namespace(values)
    centre, scale = standardisation(values, weight)
    if not (scores and len(centre)):
        no_knots = xp.zeros((len(centre), len(_LEVELS) * scores))
        return _Profile(
            centre, scale, no_knots, no_knots, centre != centre, xp.zeros(len(centre), int)
        )

    def profile(item: tuple[Array, Array, Array]) -> _Profile:
        column, centre, scale = item
        ranked, share = in_order(column, weight)
        levels = 1 + (ranked[1:] > ranked[:-1]).sum()
        # A rare indicator would otherwise dominate every product.
        scale = xp.maximum(scale, (levels == 2) * RARE_SCALE * (ranked[-1] - ranked[0]))
        z = (ranked - centre) / scale
        plain = z[0] + (z[-1] - z[0]) * xp.linspace(0, 1, len(_LEVELS))
        squares = share * z * z
        skewed = (levels > 2) & (
            (abs(squares @ z) > _MOST_SKEWNESS) | (squares @ z**2 > _MOST_KURTOSIS)
        )
        transformed = cond(
            skewed, lambda: _normal_scores(z, share, plain), lambda: (plain, plain, skewed)
        )
        return _Profile(centre, scale, *transformed, levels)

    return over(profile, (values.T, centre, scale))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Basis:
    """A dictionary of functions of single features, learned without the outcome.

    Each feature has a *transformed* version: the standardised feature or, if it is skewed or has
    outliers, its normal score. Curves and products are built from the transformed feature, which is
    held within its training range.

    Attributes:
        centre: Each feature's mean.
        scale: Each feature's standard deviation.
        knots: Standardised values, as feature x knot, between which the transformation is linear.
        scores: The transformed feature's value at each knot.
        source: The feature behind each column.
        shape: The kind of each column, such as ``RAW``. Column 0 is ``ONE``.
        transformed_columns: The numbers of the columns that hold the transformed features, padded
            with 0.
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
        """Learn a basis with up to ``curves`` curves for each feature, and with normal scores.

        If ``scores`` is false, the basis has neither: it holds only the standardised features.
        """
        profiles = _profiles(values, weight, scores=scores)
        xp = namespace(values)
        shapes = np.array([RAW, SCORE, *_CURVES[:curves]])
        skewed = profiles.skewed[:, None]
        varies = xp.isfinite(profiles.scale)[:, None]
        # A feature with k distinct values has room for only k - 2 curves beside its linear term.
        curved = np.arange(curves) < profiles.levels[:, None] - 2
        columns = kept((xp.hstack([varies, skewed, curved]) & varies).ravel())
        is_transformed = columns.gather((shapes == xp.where(skewed, SCORE, RAW)).ravel())
        transformed_columns = kept(is_transformed, values.shape[1])
        xp = namespace(columns)
        shape = xp.where(columns.real, take(shapes, columns.positions % len(shapes)), PADDING)
        source, shape = xp.append(0, columns.positions // len(shapes)), xp.append(ONE, shape)
        return cls(
            *profiles[:4],
            source,
            shape,
            (1 + transformed_columns.positions) * transformed_columns.real,
        )

    @property
    def is_transformed(self) -> Array:
        """Whether each column holds a transformed feature."""
        return Picked(self.transformed_columns, self.transformed_columns > 0).mask(len(self.shape))

    def is_seen(self, visible: Array) -> Array:
        """Return whether each column is made from one of the features in the mask ``visible``."""
        return namespace(self, visible).append(visible, False)[self.source] & (self.shape >= RAW)

    def only(self, visible: Array) -> "Basis":
        """Return a copy in which the columns of features outside a mask are marked as padding."""
        xp = namespace(self, visible)
        kept = self.is_seen(visible)
        shape = xp.where(kept | (self.shape == ONE), self.shape, PADDING)
        return replace(
            self,
            shape=shape,
            transformed_columns=self.transformed_columns * kept[self.transformed_columns],
        )

    def padded(self) -> "Basis":
        """Return a copy with further columns of zeros.

        A resample may have one column more or fewer than its cohort, and should still reuse the
        compiled code.
        """
        size = _COLUMN_STEP * -(-len(self.shape) // _COLUMN_STEP)
        shape = pad(self.shape, size, constant_values=PADDING)
        return replace(self, source=pad(self.source, size), shape=shape)

    def with_room_for(self, features: int) -> "Basis":
        """Return a copy with the shapes that small cohorts of up to so many features share."""
        size = max(len(self.shape), _FEWEST_SHARED_COLUMNS)
        return Basis(
            pad(self.centre, features),
            pad(self.scale, features, constant_values=np.inf),
            pad(self.knots, features),
            pad(self.scores, features),
            pad(self.source, size),
            pad(self.shape, size, constant_values=PADDING),
            pad(self.transformed_columns, features),
        )

    def at(self, features: Features) -> Array:
        """Return ``columns``, which several fits with this basis may ask of the same subjects."""
        if is_traced(self, features.values):
            return self.columns(features.values)
        for knots, columns in features.evaluated:
            if knots is self.knots and len(columns) == len(self.shape):
                return columns
        features.evaluated.append((self.knots, columns := self.columns(features.values)))
        return columns

    def columns(self, values: Array) -> Array:
        """Evaluate the basis at some subjects' features, as column x subject."""
        evaluate = partial(_columns, self, last=room(self.shape.max(), max(_CURVES)))
        if namespace(self, values) is not np or len(values) <= _ROWS_AT_ONCE:
            return evaluate(values)
        columns = np.empty((len(self.shape), len(values)))
        for start in range(0, len(values), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            columns[:, rows] = evaluate(values[rows])
        return columns


def _columns(basis: Basis, values: Array, *, last: int) -> Array:
    """Evaluate every kind of column up to ``last`` for each feature, and pick out the basis's."""
    xp = namespace(basis, values)
    source, shape = basis.source, basis.shape
    size = len(basis.shape)
    is_one = xp.arange(size) == 0
    if not (len(basis.transformed_columns) and values.shape[1]):
        return xp.broadcast_to(is_one[:, None], (size, len(values))).astype(float)
    # The basis may have room for more features than there are.
    by_feature = basis.centre, basis.scale, basis.knots, basis.scores
    centre, scale, knots, scores = take(by_feature, slice(values.shape[1]))
    table = [xp.asarray(((values - centre) / scale).T).copy()]  # A copy has each row together.
    if last >= SCORE and basis.knots.size:
        transformed = over(lambda feature: xp.interp(*feature), (table[0], knots, scores))
        table += [transformed, (transformed**2 - 1) / 2**0.5]
        if last >= WAVE:
            first_cosine = xp.cos(np.pi * special(transformed).ndtr(transformed))
            waves = [2**0.5, 2**0.5 * first_cosine]
            for _ in range(last - WAVE):  # Chebyshev's recurrence avoids further calls of cos.
                waves.append(2 * first_cosine * waves[-1] - waves[-2])
            table += waves[1:]
    # The last two rows are the constant and the padding.
    rows = xp.concatenate([*table, xp.ones_like(table[0][:1]), xp.zeros_like(table[0][:1])])
    constants = len(rows) - 1 - is_one
    return rows[xp.where(shape >= RAW, (shape - RAW) * values.shape[1] + source, constants)]
