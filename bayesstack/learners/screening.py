"""Choosing which terms enter a Gram matrix when there are too many, and their priors."""

from dataclasses import dataclass

import numpy as np

from bayesstack.core.gram import Prior
from bayesstack.core.pooled import LINK_COLUMNS, TRENDS, Terms
from bayesstack.learners.basis import RAW, SCORE, SQUARE, WAVE, Basis
from bayesstack.runtime import bucket, pad

SCREENING_ROWS = 20_000
_ALL_KEPT = 24  # up to this many features, a lenient candidate keeps every linear term
_FACTORS = 256  # the most columns whose pairwise products are examined
_LEAST_CELL = 19.5  # subjects
_WAVY_TERMS, _WAVY_FEATURES = 16, 6  # products of cosines, and the features examined for them


@dataclass(frozen=True)
class Shape:
    """What one candidate may use.

    Attributes:
        linear: The features themselves.
        curves: Curved functions of one feature, and effects that change with time.
        products: Products of two features, and a fitted link.
        penalty: A ridge penalty on every term, in place of selection.
        scores: Normal scores in place of skewed features.
        lenient: Whether linear terms are presumed to matter a little, rather than few of them.
    """

    linear: bool = False
    curves: bool = False
    products: bool = False
    penalty: float | None = None
    scores: bool = False
    lenient: bool = False


@dataclass(frozen=True)
class Budget:
    """How many terms of each sort a Gram matrix has room for."""

    mains: int
    pairs: int
    varying: int
    wavy: int = 0

    @classmethod
    def of(cls, basis: Basis, shapes: list[Shape], rows: float, knots: int) -> "Budget":
        """More rows can support more terms. A pooled fit builds its matrix many times.

        ``knots`` is 0 for real targets, 1 for a binary outcome and more for one pooled over time.
        """
        pooled = knots > 0
        mains, features = len(basis.source) - 1, len(basis.carriers)
        room = 48 if pooled else int(np.clip(np.sqrt(rows), 48, 96))
        if shapes[0].penalty is None:
            linear = min(features, int(rows) // 50, 512)
            mains = min(mains, max(linear + room, 2 * room if pooled else 3 * room))
        pairs = min(features * (features - 1) // 2, room) if features > 4 else 4 * features
        pairs *= any(shape.products for shape in shapes)
        varying = min(features, 10) * (pooled and any(shape.curves for shape in shapes))
        total = 8 * max(-(-(mains + pairs) // 8), 1)
        selects = any(shape.products and shape.penalty is None for shape in shapes)
        return cls(mains, total - mains, varying, _WAVY_TERMS * (selects and knots <= 1))

    @property
    def total(self) -> int:
        """The number of terms in the index."""
        return self.mains + self.pairs + self.wavy


def curves_per_feature(rows: float, features: int) -> int:
    """More with more rows, and fewer with very many features."""
    return 2 if features > 1000 else int(np.clip(round(rows**0.23), 5, 10))


def row_count(weight: np.ndarray) -> int:
    """The total weight, rounded so that similar cohorts get the same shapes."""
    return bucket(int(min(weight.sum(), 1e9)))


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The positions of the highest finite scores, in their first order."""
    best = np.argsort(-scores, kind="stable")[:count]
    return np.sort(best[np.isfinite(scores[best])])


def _supported_products(columns: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Column x column: all products but those of two indicators that few subjects have together.

    One early exit in such a cell would give it a vast hazard, and its other subjects vast weights.
    """
    low, high = (f(columns, 1, keepdims=True, initial=0) for f in (np.min, np.max))
    indicator = ((columns == low) | (columns == high)).all(1)
    rarer = columns == np.where(high >= -low, high, low)
    return ~np.outer(indicator, indicator) | ((rarer * weight) @ rarer.T > _LEAST_CELL)


def screen(
    basis: Basis,
    columns: np.ndarray,
    targets: np.ndarray,
    weight: np.ndarray,
    budget: Budget,
    products: bool,
) -> Terms:
    """One fit's terms, from its training rows alone. Column 0 times itself pads the list.

    A main effect is scored by itself and after the strongest others, so that both proxies and
    masked effects stay. A product is scored after them, with a bonus for strong parents. Products
    of cosines, for interactions that turn back on themselves, are tried for the strongest features.
    """
    used = weight > 0
    root = np.sqrt(weight[used])
    columns, targets = columns[:, used], targets[:, used] * root
    rows = columns * root
    norms = (rows**2).sum(1) + 1e-12

    def strength(moments: np.ndarray, norms: np.ndarray, of: np.ndarray) -> np.ndarray:
        noise = (of**2).sum(1) / max(weight.sum(), 1e-12) + 1e-12
        return np.tensordot(1 / noise, moments**2, 1) / norms

    marginal = strength(targets @ rows.T, norms, targets)
    lead = rows[np.union1d([0], _best(marginal, min(24, int(weight.sum() // 10))))]
    gram = lead @ lead.T
    gram += np.diag(1e-6 * np.diagonal(gram) + 1e-9)
    residual = targets - np.linalg.solve(gram, lead @ targets.T).T @ lead
    score = np.maximum(marginal, strength(residual @ rows.T, norms, residual))
    of_feature = np.zeros(len(basis.centre) + 1)
    np.maximum.at(of_feature, basis.source[1:], score[1:])
    parent = np.log1p(of_feature[basis.source])
    simple = np.isin(basis.shape, (RAW, SCORE))
    left = 1 + _best((score + parent + 6 * simple)[1:], budget.mains)
    right = np.zeros_like(left)

    def product_strength(pool: np.ndarray) -> np.ndarray:
        moments = np.stack([(rows[pool] * r) @ columns[pool].T for r in residual])
        return strength(moments, rows[pool] ** 2 @ columns[pool].T ** 2 + 1e-12, residual)

    if products and len(basis.carriers) > 1:
        pool = np.union1d(basis.carriers, np.flatnonzero(basis.shape == SQUARE))
        plain = basis.shape[pool] != SQUARE
        kept = _best(parent[pool] + 2 * plain, _FACTORS)
        pool, plain = pool[kept], plain[kept]
        paired, bonus = product_strength(pool), parent[pool] + 6 * plain
        supported = _supported_products(columns[pool], weight[used])
        a, b = np.nonzero((basis.source[pool][:, None] < basis.source[pool]) & supported)
        chosen = _best(paired[a, b] + bonus[a] + bonus[b], budget.pairs)
        left, right = np.append(left, pool[a[chosen]]), np.append(right, pool[b[chosen]])
        if budget.wavy:
            np.maximum.at(of_feature, basis.source[pool[a]], paired[a, b])
            np.maximum.at(of_feature, basis.source[pool[b]], paired[a, b])
            strongest = np.isin(basis.source, _best(of_feature, _WAVY_FEATURES))
            pool = np.union1d(basis.carriers, np.flatnonzero(basis.shape >= SQUARE))
            pool = pool[strongest[pool]]
            source, wave = basis.source[pool], basis.shape[pool] >= WAVE
            a, b = np.nonzero((source[:, None] < source) & (wave[:, None] | wave))
            chosen = _best(product_strength(pool)[a, b], budget.wavy)
            left, right = np.append(left, pool[a[chosen]]), np.append(right, pool[b[chosen]])
    varying = basis.carriers[_best(parent[basis.carriers], budget.varying)]
    return Terms(pad(left, budget.total), pad(right, budget.total), varying)  # type: ignore[arg-type]


def term_masks(basis: Basis, terms: Terms, masks: np.ndarray) -> np.ndarray:
    """Which terms each set may use: those made only from its own columns."""
    seen = pad(masks, masks.shape[1] + 1, axis=1)[:, basis.source]
    return seen[:, terms.left] & (terms.left > 0) & (seen[:, terms.right] | (terms.right == 0))


def term_prior(basis: Basis, terms: Terms, shape: Shape, pooled: bool) -> Prior:
    """A candidate's prior for each fit's terms.

    A term costs the log of the number of its rivals, so that noise gets in about equally rarely
    however many features there are. Wigglier terms cost a little more. The precisions amount to a
    few subjects, so they shrink next to nothing.
    """
    left, right = np.asarray(terms.left), np.asarray(terms.right)
    first, second = basis.shape[left], basis.shape[right]
    features = max(len(basis.carriers), 1)
    rivals = np.log(features)
    is_pair = right > 0
    plain = (first == RAW) | (first == SCORE) & shape.curves
    is_linear = ~is_pair & (np.isin(left, basis.carriers) if shape.scores else plain)
    is_curve = ~is_pair & (first >= SQUARE)
    linear_cost, linear_precision = max(rivals - 1.5, 0), 4.0
    if shape.lenient:
        linear_cost = -10.0 if features <= _ALL_KEPT else linear_cost - 2
        linear_precision = min(3.0 * features, 40)
    cost = np.select(
        [is_linear & shape.linear, is_curve & shape.curves, is_pair & shape.products],
        [
            linear_cost,
            rivals + 0.2 * (first - SQUARE),
            2 * rivals - 2.5 + _factor_cost(first) + _factor_cost(second),
        ],
        np.inf,
    )
    precision = np.where(is_linear, linear_precision, 12.0)
    if pooled:  # effects on the log odds are about twice as variable as standardised ones
        side = _side_prior(np.shape(terms.varying)[-1], rivals, shape)
        precision, cost = (
            np.concatenate([own, np.tile(more.ravel(), (len(own), 1))], axis=1)
            for own, more in zip((precision / 2, cost), side, strict=True)
        )
    if shape.penalty is not None:
        precision = np.full(precision.shape, shape.penalty)
    return Prior(precision, cost)  # type: ignore[arg-type]


def _factor_cost(shape: np.ndarray) -> np.ndarray:
    return np.select([shape == SQUARE, shape >= WAVE], [1.5, 2.5])


def _side_prior(varying: int, rivals: float, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Precisions and costs, as trend x side column. A constant effect is already in the index."""
    cost = np.full((TRENDS, varying + LINK_COLUMNS), np.inf)
    if shape.curves:
        cost[1:, :varying] = [[rivals], [rivals + 1]]
    if shape.products and shape.penalty is None:
        cost[1:, varying] = cost[:, varying + 1] = 0
    return np.tile([16.0] * varying + [8.0] * LINK_COLUMNS, (TRENDS, 1)), cost
