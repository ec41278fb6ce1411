"""Screening: making a shortlist of terms when there are too many for one Gram matrix.

A term is a basis column, which is a main effect, or the product of two. Before fitting, the solver
calls ``plan_terms`` to decide how many terms to keep, and then ``screen`` to choose them for each
fit. The oracles' smoothers call ``screen`` too.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesstack.compute.arrays import (
    Array,
    Picked,
    bucket,
    is_traced,
    kept,
    listed,
    maxima_by,
    namespace,
    narrowed,
    pad,
    strongest,
)
from bayesstack.compute.control import over
from bayesstack.core.numbers import by_precision, inner
from bayesstack.core.pooled import Terms
from bayesstack.learners.smooth.basis import MOST_CURVES, PADDING, RAW, SCORE, SQUARE, WAVE, Basis

SCREENING_ROWS = 20_000
"""Screening reads about this many subjects at most. More would find weaker terms, more slowly."""

# Terms are scored again after adjusting for the strongest main effects: at most this many, and at
# most one for every so many subjects.
_LEADING = 24
_SUBJECTS_A_LEADING_TERM = 10
# The pairwise products of at most this many columns are examined. The work grows as its square.
_FACTORS = 256
# In choosing those columns, a transformed feature is ahead of its square by this much.
_TRANSFORMED_FACTOR_BONUS = 2
# A product of two indicators needs more than this weight, so 20 subjects, in both rarer levels.
_LEAST_CELL = 19.5
# This many products of cosines are kept, and they are sought among this many strongest features.
_WAVY_TERMS = 16
_WAVY_FEATURES = 6

# These two are added to a term's score, which is about a chi-squared statistic. The "no bonuses"
# run of benchmarks/ablation.py shows that survival curves are worse without them.
_PLAIN_BONUS = 6  # This is for a main effect, or a factor of a product, that is not curved.
_PARENT_BONUS = 1  # This multiplies the log of the best score among the same feature's columns.

# The next constants size the shortlist. A longer one drops fewer terms, and makes each fit slower.
# The room for products is the root of the number of subjects, held within these limits. A pooled
# fit always has the least.
_LEAST_ROOM = 48
_MOST_ROOM = 96
# Main effects get these multiples of that room, in a pooled fit and in a real one.
_POOLED_MAIN_ROOMS = 2
_REAL_MAIN_ROOMS = 3
# If it is more, they get the room itself plus a linear term for each feature. Those linear terms
# are limited to one for every so many subjects, and to a total.
_SUBJECTS_A_LINEAR_TERM = 50
_MOST_LINEAR_TERMS = 512
# With this few features, the number of products is instead a multiple of the number of features.
_FEW_FEATURES = 4
_PRODUCTS_A_FEATURE = 4
# At most this many features have effects that may change with time.
_MOST_VARYING = 10
# The number of terms is rounded up to a multiple of this, so that similar fits share compiled code.
_TERM_STEP = 8
# A small cohort has room for at least this many, which is what about ten features need.
_FEWEST_SHARED_TERMS = 112

# A feature has as many curves as the number of subjects to this power, and at least this many.
# Raising either allows finer shapes.
_CURVE_GROWTH = 0.23
_FEWEST_CURVES = 5
# With more than this many features, each has only this many curves, which keeps the basis small.
_MANY_FEATURES = 1000
_CURVES_IF_MANY = 2


@dataclass(frozen=True)
class AllowedTerms:
    """The kinds of term that one candidate may use, and how they are penalised.

    Attributes:
        linear: Whether it may use the features themselves.
        curves: Whether it may use curved functions of one feature, and effects that change with
            time.
        products: Whether it may use products of two features, and a fitted link.
        penalty: A ridge penalty on every term, or ``None`` to select terms instead.
        scores: Whether normal scores take the place of skewed features.
        lenient: Whether every linear term is presumed to matter a little, rather than only a few.
        waves: Whether products of cosines are sought in a regression that is pooled over time, as
            they always are in others. They cost a little accuracy where effects are simple.
    """

    linear: bool = False
    curves: bool = False
    products: bool = False
    penalty: float | None = None
    scores: bool = False
    lenient: bool = False
    waves: bool = False


class Budget(NamedTuple):
    """How many main effects, products and time-varying effects to keep. They may be traced."""

    mains: Any
    pairs: Any
    varying: Any


class Slots(NamedTuple):
    """The array lengths that are set aside for terms. Unlike a ``Budget``, they are never traced.

    Attributes:
        plain: The number of places for main effects and products.
        varying: The number of places for features whose effects change with time.
        wavy: The number of places for products of cosines.
        products: Whether any products are sought.
    """

    plain: int
    varying: int
    wavy: int
    products: bool


def _budget(
    mains: Any, features: Any, shapes: tuple[AllowedTerms, ...], rows: int, pooled: bool
) -> Budget:
    """Return how many terms to keep, given the numbers of basis columns and of features."""
    xp = namespace(mains, features)
    room = _LEAST_ROOM if pooled else int(np.clip(np.sqrt(rows), _LEAST_ROOM, _MOST_ROOM))
    if shapes[0].penalty is None:
        linear = xp.minimum(features, min(rows // _SUBJECTS_A_LINEAR_TERM, _MOST_LINEAR_TERMS))
        mains = xp.minimum(
            mains,
            xp.maximum(
                linear + room, _POOLED_MAIN_ROOMS * room if pooled else _REAL_MAIN_ROOMS * room
            ),
        )
    pairs = xp.where(
        features > _FEW_FEATURES,
        xp.minimum(features * (features - 1) // 2, room),
        _PRODUCTS_A_FEATURE * features,
    )
    pairs = pairs * any(shape.products for shape in shapes)
    varying = xp.minimum(features, _MOST_VARYING) * (
        pooled and any(shape.curves for shape in shapes)
    )
    return Budget(
        mains, _TERM_STEP * xp.maximum(-(-(mains + pairs) // _TERM_STEP), 1) - mains, varying
    )


def plan_terms(
    basis: Basis, shapes: tuple[AllowedTerms, ...], rows: int, knots: int
) -> tuple[Budget, Slots]:
    """Decide how many terms of each kind to keep, and how long their arrays are.

    More rows can support more terms. A pooled fit gets fewer, because it builds its Gram matrix
    many times. ``knots`` is 0 for real targets, 1 for a binary outcome, and more for an outcome
    that is pooled over time.
    """
    settings = shapes, rows, knots > 0
    budget = largest = _budget(
        (basis.shape >= RAW).sum(), (basis.transformed_columns > 0).sum(), *settings
    )
    if is_traced(budget):
        largest = _budget(
            len(basis.shape) - 1, np.arange(len(basis.transformed_columns) + 1), *settings
        )
    selects = any(shape.products and shape.penalty is None for shape in shapes)
    wavy = selects and (knots <= 1 or any(shape.waves for shape in shapes))
    plain, varying = int(np.max(largest.mains + largest.pairs)), int(np.max(largest.varying))
    products = any(shape.products for shape in shapes) and len(basis.transformed_columns) > 1
    return budget, Slots(plain, varying, _WAVY_TERMS * wavy, products)


def shared_slots(slots: Slots) -> Slots:
    """Lengthen the arrays of terms to the sizes that small cohorts share."""
    plain = max(slots.plain, _FEWEST_SHARED_TERMS - slots.wavy)
    return slots._replace(plain=plain, varying=_MOST_VARYING * (slots.varying > 0))


def curves_per_feature(rows: float, features: int) -> int:
    """Return how many curves a feature gets: more with more rows, fewer with very many features."""
    return (
        _CURVES_IF_MANY
        if features > _MANY_FEATURES
        else int(np.clip(round(rows**_CURVE_GROWTH), _FEWEST_CURVES, MOST_CURVES))
    )


def row_count(weight: np.ndarray) -> int:
    """Return the total weight, rounded up so that similar cohorts get the same array shapes."""
    return bucket(int(min(weight.sum(), 1e9)))


def _best(scores: Array, allowed: Array, most: int, count: Any = np.inf) -> Picked:
    """Pick the highest allowed scores as ``strongest`` does, but list them by position."""
    xp = namespace(scores, allowed)
    best = strongest(xp.where(allowed, scores, -np.inf), most, count)
    ordered = xp.sort(xp.where(best.real, best.positions, len(scores)))
    return Picked(ordered * best.real, best.real)


def _strength(moments: Array, norms: Array, targets: Array, weight: Array) -> Array:
    """Return score statistics: squared moments over their variances, summed over the targets.

    The targets have already been multiplied by the square roots of the weights.
    """
    xp = namespace(moments)
    noise = (targets**2).sum(1) / xp.maximum(weight.sum(), 1e-12) + 1e-12
    return xp.tensordot(1 / noise, moments**2, 1) / (norms + 1e-12)


def _main_effects(basis: Basis, rows: Array, targets: Array, weight: Array) -> tuple[Array, Array]:
    """Return each column's score, and the targets' residuals on the strongest columns.

    The columns, the targets and the residuals are all multiplied by the square roots of the
    weights.
    """
    xp = namespace(rows)
    norms = xp.vecdot(rows, rows)
    real = basis.shape != PADDING
    marginal = _strength(inner(targets, rows), norms, targets, weight)
    best = _best(marginal, real, _LEADING, (weight.sum() + 0.01) // _SUBJECTS_A_LEADING_TERM)
    lead = xp.vstack([rows[:1], Picked(best.positions, best.positions > 0).gather(rows)])
    gram = lead @ lead.T
    gram = gram + xp.diag(by_precision(gram, 1e-6, 1e-4) * xp.diagonal(gram) + 1e-9)
    residual = targets - xp.linalg.solve(gram, lead @ targets.T).T @ lead
    return xp.maximum(marginal, _strength(inner(residual, rows), norms, residual, weight)), residual


def _supported_products(columns: Array, weight: Array) -> Array:
    """Return which products have enough data, as column x column.

    All do but those of two indicators whose rarer levels few subjects have together. One early exit
    in such a cell would give it a vast hazard, and its other subjects vast weights.
    """
    xp = namespace(columns)
    seen = xp.where(weight > 0, columns, 0)
    low, high = (f(seen, 1, keepdims=True, initial=0) for f in (xp.min, xp.max))
    indicator = ((columns == low) | (columns == high) | (weight == 0)).all(1)
    rarer = columns == xp.where(high >= -low, high, low)
    return ~xp.outer(indicator, indicator) | ((rarer * weight) @ rarer.T > _LEAST_CELL)


def _product_strength(columns: Array, residual: Array, weight: Array) -> Array:
    """Return the score statistic of each product against the residuals, as column x column."""
    rows = columns * namespace(columns).sqrt(weight)
    moments = over(lambda target: (rows * target) @ columns.T, residual)
    return _strength(moments, rows**2 @ columns.T**2, residual, weight)


def _pairs_of(basis: Basis, pool: Picked) -> Array:
    """Return a pool x pool mask that has each product of two different features once."""
    source = basis.source[pool.positions]
    return (source[:, None] < source) & pool.real[:, None] & pool.real


def _best_pairs(
    pool: Picked, scores: Array, allowed: Array, most: int, count: Any = np.inf
) -> tuple[Array, Array, Array]:
    """Return the best products' left and right columns, and which entries are not padding."""
    positions, real = _best(scores.ravel(), allowed.ravel(), most, count)
    size = max(len(pool.real), 1)
    return pool.positions[positions // size], pool.positions[positions % size], real


def screen(
    basis: Basis, columns: Array, targets: Array, weight: Array, budget: Budget, slots: Slots
) -> Terms:
    """Choose one fit's terms, from its training rows alone. Column 0 times itself pads the list.

    A main effect is scored both by itself and after the strongest others, so that both proxies and
    masked effects stay. A product is scored after those main effects, with a bonus if its own
    features are strong. Products of cosines, which describe interactions that are not monotone, are
    tried only for the strongest features.
    """
    xp = namespace(basis, columns)
    used = narrowed(weight > 0)
    is_transformed = basis.is_transformed
    columns, targets, weight = columns[: len(basis.shape), used], targets[:, used], weight[used]
    root_weight = xp.sqrt(weight)
    score, residual = _main_effects(basis, columns * root_weight, targets * root_weight, weight)
    column_score = xp.where(basis.shape >= RAW, score, 0)
    feature_score = maxima_by(basis.source, column_score, xp.zeros(len(basis.centre) + 1))
    parent = xp.log1p(feature_score[basis.source])
    inherited = _PARENT_BONUS * parent
    simple = (basis.shape == RAW) | (basis.shape == SCORE)
    mains = _best(
        score + inherited + _PLAIN_BONUS * simple, basis.shape >= RAW, slots.plain, budget.mains
    )
    shortlists = [(mains.positions, 0 * mains.positions, mains.real)]
    if slots.products:
        factors = min(_FACTORS, 2 * len(basis.transformed_columns))
        pool = _best(
            parent + _TRANSFORMED_FACTOR_BONUS * is_transformed,
            is_transformed | (basis.shape == SQUARE),
            factors,
        )
        in_pool = pool.gather(columns)
        product_score = _product_strength(in_pool, residual, weight)
        allowed = _pairs_of(basis, pool) & _supported_products(in_pool, weight)
        bonus = pool.gather(inherited + _PLAIN_BONUS * is_transformed)
        scores = product_score + bonus[:, None] + bonus
        shortlists.append(_best_pairs(pool, scores, allowed, slots.plain, budget.pairs))
    if slots.products and slots.wavy:
        as_factor = xp.where(
            allowed | allowed.T, xp.where(allowed, product_score, product_score.T), 0
        )
        feature_score = maxima_by(
            pool.gather(basis.source), as_factor.max(1, initial=0), feature_score
        )
        leading = strongest(feature_score, _WAVY_FEATURES).mask(len(feature_score))[basis.source]
        pool = kept(
            leading & (is_transformed | (basis.shape >= SQUARE)), _WAVY_FEATURES * (1 + MOST_CURVES)
        )
        wave = pool.gather(basis.shape >= WAVE)
        scores = _product_strength(pool.gather(columns), residual, weight)
        allowed = _pairs_of(basis, pool) & (wave[:, None] | wave)
        shortlists.append(_best_pairs(pool, scores, allowed, slots.wavy))
    left, right, real = (
        pad(xp.concatenate(part), 2 * slots.plain + slots.wavy)
        for part in zip(*shortlists, strict=True)
    )
    chosen = listed(real, slots.plain + slots.wavy)
    varying = _best(parent, is_transformed, slots.varying, budget.varying).positions
    return Terms(chosen.gather(left), chosen.gather(right), pad(varying, slots.varying))


def term_masks(basis: Basis, terms: Terms, masks: Array) -> Array:
    """Return which terms each set may use, as set x term: those made from its columns alone."""
    xp = namespace(basis, terms, masks)
    seen = xp.pad(masks, ((0, 0), (0, 1)))[:, basis.source]
    return seen[:, terms.left] & (terms.left > 0) & (seen[:, terms.right] | (terms.right == 0))
