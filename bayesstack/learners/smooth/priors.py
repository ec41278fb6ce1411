"""What each candidate believes about the terms that pass screening."""

import numpy as np

from bayesstack.compute.arrays import Array, namespace
from bayesstack.core.gram import Prior
from bayesstack.core.pooled import LINK_COLUMNS, TRENDS, Terms
from bayesstack.learners.smooth.basis import RAW, SCORE, SQUARE, WAVE, Basis
from bayesstack.learners.smooth.screening import AllowedTerms

_ALL_KEPT = 24  # up to this many features, a lenient candidate keeps every linear term
# Departures from a cost of log(rivals). benchmarks/ablation.py shows that risks are worse without.
_LINEAR_DISCOUNT, _PRODUCT_DISCOUNT = 1.5, 2.5
_SQUARE_COST, _WAVE_COST = 1.5, 2.5  # as a factor of a product
_WIGGLE_COST = 0.2  # for each step from the square to finer cosines


def term_prior(basis: Basis, terms: Terms, shape: AllowedTerms, pooled: bool) -> Prior:
    """A candidate's prior for one fit's terms.

    A term costs the log of the number of its rivals, so that noise gets in about equally rarely
    however many features there are. Wigglier terms cost a little more. The precisions amount to a
    few subjects, so they shrink next to nothing.
    """
    xp, first, second = namespace(basis, terms), basis.shape[terms.left], basis.shape[terms.right]
    features = xp.maximum((basis.transformed_columns > 0).sum(), 1)
    log_candidates, is_pair = xp.log(features), terms.right > 0
    plain = (first == RAW) | (first == SCORE) & shape.curves
    is_linear = ~is_pair & (basis.is_transformed[terms.left] if shape.scores else plain)
    is_curve = ~is_pair & (first >= SQUARE)
    linear_cost, linear_precision = xp.maximum(log_candidates - _LINEAR_DISCOUNT, 0), 4.0
    if shape.lenient:
        linear_cost = xp.where(features <= _ALL_KEPT, -10.0, linear_cost - 2)
        linear_precision = xp.minimum(3.0 * features, 40)
    pair_cost = 2 * log_candidates - _PRODUCT_DISCOUNT + _factor_cost(first) + _factor_cost(second)
    cost = xp.where(is_pair & shape.products, pair_cost, np.inf)
    cost = xp.where(is_curve & shape.curves, log_candidates + _WIGGLE_COST * (first - SQUARE), cost)
    cost = xp.where(is_linear & shape.linear, linear_cost, cost)
    precision = xp.where(is_linear, linear_precision, 12.0)
    if pooled:  # effects on the log odds are about twice as variable as standardised ones
        side = _side_prior(terms.varying, log_candidates, shape)
        precision, cost = xp.append(precision / 2, side.precision), xp.append(cost, side.cost)
    if shape.penalty is not None:
        precision = xp.full(precision.shape, shape.penalty)
    return Prior(precision, cost)


def _factor_cost(shape: Array) -> Array:
    return _SQUARE_COST * (shape == SQUARE) + _WAVE_COST * (shape >= WAVE)


def _side_prior(varying: Array, log_candidates: Array, shape: AllowedTerms) -> Prior:
    """As trend x side column. A constant effect is already in the index."""
    xp, trend = namespace(varying, log_candidates), np.arange(TRENDS)[:, None]
    changing = xp.where(
        (trend > 0) & shape.curves & (varying > 0), log_candidates + (trend - 1), np.inf
    )
    linked = shape.products and shape.penalty is None
    link = np.where(linked & (trend + np.arange(LINK_COLUMNS) > 0), 0.0, np.inf)
    precision = np.tile([16.0] * len(varying) + [8.0] * LINK_COLUMNS, (TRENDS, 1))
    return Prior(precision, xp.hstack([changing, link]))
