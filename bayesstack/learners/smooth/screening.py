"""Choosing which terms enter a Gram matrix when there are too many."""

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
from bayesstack.core.numbers import by_precision
from bayesstack.core.pooled import Terms
from bayesstack.learners.smooth.basis import MOST_CURVES, PADDING, RAW, SCORE, SQUARE, WAVE, Basis

SCREENING_ROWS = 20_000
_LEADING = 24  # the most main effects that the others are scored after
_FACTORS = 256  # the most columns whose pairwise products are examined
_LEAST_CELL = 19.5  # subjects
_WAVY_TERMS, _WAVY_FEATURES = 16, 6  # products of cosines, and the features examined for them
# What is added to a candidate's score, which is about a chi-squared. benchmarks/ablation.py shows
# that curves are worse without them.
_PLAIN_BONUS = 6  # for a main effect, or a factor of a product, that is not curved
_PARENT_BONUS = 1  # times the log of the best score among the same feature's columns


@dataclass(frozen=True)
class AllowedTerms:
    """What one candidate may use.

    Attributes:
        linear: The features themselves.
        curves: Curved functions of one feature, and effects that change with time.
        products: Products of two features, and a fitted link.
        penalty: A ridge penalty on every term, in place of selection.
        scores: Normal scores in place of skewed features.
        lenient: Whether linear terms are presumed to matter a little, rather than few of them.
        waves: Whether products of cosines are sought in a regression that is pooled over time, as
            they always are in others. They cost a little accuracy where effects are plain.
    """

    linear: bool = False
    curves: bool = False
    products: bool = False
    penalty: float | None = None
    scores: bool = False
    lenient: bool = False
    waves: bool = False


class Budget(NamedTuple):
    """How many terms of each sort to keep. The numbers may be traced."""

    mains: Any
    pairs: Any
    varying: Any


class Slots(NamedTuple):
    """The room that the terms have, which is known before the data are.

    Attributes:
        plain: For main effects and products.
        varying: For features whose effects change with time.
        wavy: For products of cosines.
        products: Whether any products are sought.
    """

    plain: int
    varying: int
    wavy: int
    products: bool


def _budget(
    mains: Any, features: Any, shapes: tuple[AllowedTerms, ...], rows: int, pooled: bool
) -> Budget:
    xp, room = namespace(mains, features), 48 if pooled else int(np.clip(np.sqrt(rows), 48, 96))
    if shapes[0].penalty is None:
        linear = xp.minimum(features, min(rows // 50, 512))
        mains = xp.minimum(mains, xp.maximum(linear + room, 2 * room if pooled else 3 * room))
    pairs = xp.where(features > 4, xp.minimum(features * (features - 1) // 2, room), 4 * features)
    pairs = pairs * any(shape.products for shape in shapes)
    varying = xp.minimum(features, 10) * (pooled and any(shape.curves for shape in shapes))
    return Budget(mains, 8 * xp.maximum(-(-(mains + pairs) // 8), 1) - mains, varying)


def plan_terms(
    basis: Basis, shapes: tuple[AllowedTerms, ...], rows: int, knots: int
) -> tuple[Budget, Slots]:
    """More rows can support more terms. A pooled fit builds its matrix many times.

    ``knots`` is 0 for real targets, 1 for a binary outcome and more for one pooled over time.
    """
    settings = shapes, rows, knots > 0
    budget = most = _budget(
        (basis.shape >= RAW).sum(), (basis.transformed_columns > 0).sum(), *settings
    )
    if is_traced(budget):
        most = _budget(
            len(basis.shape) - 1, np.arange(len(basis.transformed_columns) + 1), *settings
        )
    selects = any(shape.products and shape.penalty is None for shape in shapes)
    wavy = selects and (knots <= 1 or any(shape.waves for shape in shapes))
    plain, varying = int(np.max(most.mains + most.pairs)), int(np.max(most.varying))
    products = any(shape.products for shape in shapes) and len(basis.transformed_columns) > 1
    return budget, Slots(plain, varying, _WAVY_TERMS * wavy, products)


def curves_per_feature(rows: float, features: int) -> int:
    """More with more rows, and fewer with very many features."""
    return 2 if features > 1000 else int(np.clip(round(rows**0.23), 5, MOST_CURVES))


def row_count(weight: np.ndarray) -> int:
    """The total weight, rounded so that similar cohorts get the same shapes."""
    return bucket(int(min(weight.sum(), 1e9)))


def _best(scores: Array, allowed: Array, most: int, count: Any = np.inf) -> Picked:
    """The highest of the allowed scores, in their first order. See ``strongest``."""
    xp = namespace(scores, allowed)
    best = strongest(xp.where(allowed, scores, -np.inf), most, count)
    ordered = xp.sort(xp.where(best.real, best.positions, len(scores)))
    return Picked(ordered * best.real, best.real)


def _strength(moments: Array, norms: Array, targets: Array, weight: Array) -> Array:
    """Squared moments over their variances, summed over the targets, which have root weights."""
    xp = namespace(moments)
    noise = (targets**2).sum(1) / xp.maximum(weight.sum(), 1e-12) + 1e-12
    return xp.tensordot(1 / noise, moments**2, 1) / (norms + 1e-12)


def _main_effects(basis: Basis, rows: Array, targets: Array, weight: Array) -> tuple[Array, Array]:
    """Each column's score, and the targets' residuals on the strongest. All have root weights."""
    xp, norms, real = namespace(rows), (rows**2).sum(1), basis.shape != PADDING
    marginal = _strength(targets @ rows.T, norms, targets, weight)
    best = _best(marginal, real, _LEADING, (weight.sum() + 0.01) // 10)
    lead = xp.vstack([rows[:1], Picked(best.positions, best.positions > 0).gather(rows)])
    gram = lead @ lead.T
    gram = gram + xp.diag(by_precision(gram, 1e-6, 1e-4) * xp.diagonal(gram) + 1e-9)
    residual = targets - xp.linalg.solve(gram, lead @ targets.T).T @ lead
    return xp.maximum(marginal, _strength(residual @ rows.T, norms, residual, weight)), residual


def _supported_products(columns: Array, weight: Array) -> Array:
    """Column x column: all products but those of two indicators that few subjects have together.

    One early exit in such a cell would give it a vast hazard, and its other subjects vast weights.
    """
    xp = namespace(columns)
    seen = xp.where(weight > 0, columns, 0)
    low, high = (f(seen, 1, keepdims=True, initial=0) for f in (xp.min, xp.max))
    indicator = ((columns == low) | (columns == high) | (weight == 0)).all(1)
    rarer = columns == xp.where(high >= -low, high, low)
    return ~xp.outer(indicator, indicator) | ((rarer * weight) @ rarer.T > _LEAST_CELL)


def _product_strength(columns: Array, residual: Array, weight: Array) -> Array:
    rows = columns * namespace(columns).sqrt(weight)
    moments = over(lambda target: (rows * target) @ columns.T, residual)
    return _strength(moments, rows**2 @ columns.T**2, residual, weight)


def _pairs_of(basis: Basis, pool: Picked) -> Array:
    """Pool x pool: each product of two different features, once."""
    source = basis.source[pool.positions]
    return (source[:, None] < source) & pool.real[:, None] & pool.real


def _best_pairs(
    pool: Picked, scores: Array, allowed: Array, most: int, count: Any = np.inf
) -> tuple[Array, Array, Array]:
    """Left columns, right columns, and which are real."""
    at, real = _best(scores.ravel(), allowed.ravel(), most, count)
    size = max(len(pool.real), 1)
    return pool.positions[at // size], pool.positions[at % size], real


def screen(
    basis: Basis, columns: Array, targets: Array, weight: Array, budget: Budget, slots: Slots
) -> Terms:
    """One fit's terms, from its training rows alone. Column 0 times itself pads the list.

    A main effect is scored by itself and after the strongest others, so that both proxies and
    masked effects stay. A product is scored after them, with a bonus for strong parents. Products
    of cosines, for interactions that turn back on themselves, are tried for the strongest features.
    """
    xp, used, is_transformed = namespace(basis, columns), narrowed(weight > 0), basis.is_transformed
    columns, targets, weight = columns[: len(basis.shape), used], targets[:, used], weight[used]
    root = xp.sqrt(weight)
    score, residual = _main_effects(basis, columns * root, targets * root, weight)
    own = xp.where(basis.shape >= RAW, score, 0)
    of_feature = maxima_by(basis.source, own, xp.zeros(len(basis.centre) + 1))
    parent = xp.log1p(of_feature[basis.source])
    inherited = _PARENT_BONUS * parent
    simple = (basis.shape == RAW) | (basis.shape == SCORE)
    mains = _best(
        score + inherited + _PLAIN_BONUS * simple, basis.shape >= RAW, slots.plain, budget.mains
    )
    found = [(mains.positions, 0 * mains.positions, mains.real)]
    if slots.products:
        factors = min(_FACTORS, 2 * len(basis.transformed_columns))
        pool = _best(parent + 2 * is_transformed, is_transformed | (basis.shape == SQUARE), factors)
        in_pool = pool.gather(columns)
        paired = _product_strength(in_pool, residual, weight)
        allowed = _pairs_of(basis, pool) & _supported_products(in_pool, weight)
        bonus = pool.gather(inherited + _PLAIN_BONUS * is_transformed)
        scores = paired + bonus[:, None] + bonus
        found.append(_best_pairs(pool, scores, allowed, slots.plain, budget.pairs))
    if slots.products and slots.wavy:
        as_factor = xp.where(allowed | allowed.T, xp.where(allowed, paired, paired.T), 0)
        of_feature = maxima_by(pool.gather(basis.source), as_factor.max(1, initial=0), of_feature)
        leading = strongest(of_feature, _WAVY_FEATURES).mask(len(of_feature))[basis.source]
        pool = kept(
            leading & (is_transformed | (basis.shape >= SQUARE)), _WAVY_FEATURES * (1 + MOST_CURVES)
        )
        wave = pool.gather(basis.shape >= WAVE)
        scores = _product_strength(pool.gather(columns), residual, weight)
        allowed = _pairs_of(basis, pool) & (wave[:, None] | wave)
        found.append(_best_pairs(pool, scores, allowed, slots.wavy))
    left, right, real = (
        pad(xp.concatenate(part), 2 * slots.plain + slots.wavy) for part in zip(*found, strict=True)
    )
    chosen = listed(real, slots.plain + slots.wavy)
    varying = _best(parent, is_transformed, slots.varying, budget.varying).positions
    return Terms(chosen.gather(left), chosen.gather(right), pad(varying, slots.varying))


def term_masks(basis: Basis, terms: Terms, masks: Array) -> Array:
    """Which terms each set may use: those made only from its own columns."""
    xp = namespace(basis, terms, masks)
    seen = xp.pad(masks, ((0, 0), (0, 1)))[:, basis.source]
    return seen[:, terms.left] & (terms.left > 0) & (seen[:, terms.right] | (terms.right == 0))
