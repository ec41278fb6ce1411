"""Each candidate's prior for the terms that pass screening.

The solver calls ``term_prior`` between screening and fitting, and the oracles' smoothers call it
too. A term's *cost* is the prior log odds against its being in the model, and an infinite cost
rules it out. Its *precision* is its ridge penalty, in units of the noise variance.
"""

import numpy as np

from bayesstack.compute.arrays import Array, namespace
from bayesstack.core.gram import Prior
from bayesstack.core.pooled import LINK_COLUMNS, TRENDS, Terms
from bayesstack.learners.smooth.basis import RAW, SCORE, SQUARE, WAVE, Basis
from bayesstack.learners.smooth.screening import AllowedTerms

# A term's basic cost is the log of the number of terms of its kind, and the next five adjust it.
# The "one cost" runs of benchmarks/ablation.py show that predicted risks are worse without them.
_LINEAR_DISCOUNT = 1.5  # This is taken off for a linear term.
_PRODUCT_DISCOUNT = 2.5  # This is taken off for a product.
_SQUARE_COST = 1.5  # This is added for each factor of a product that is a square.
_WAVE_COST = 2.5  # This is added for each factor of a product that is a cosine.
_WIGGLE_COST = 0.2  # This is added to a curve for each step from the square to finer cosines.

# Up to this many features, a lenient candidate keeps every linear term, by giving it a cost far
# below zero. With more features it selects, and the discount lets more linear terms in.
_ALL_KEPT = 24
_ALL_KEPT_COST = -10.0
_LENIENT_DISCOUNT = 2

# These are the precisions of each kind of term. Raising one shrinks those coefficients more.
_LINEAR_PRECISION = 4.0
_NONLINEAR_PRECISION = 12.0  # This is for curves and products.
_VARYING_PRECISION = 16.0  # This is for the change in a feature's effect over time.
_LINK_PRECISION = 8.0  # This is for the link of a pooled regression.
# A lenient candidate's linear terms have a precision that grows with the features, up to a limit.
_LENIENT_PRECISION_A_FEATURE = 3.0
_MOST_LENIENT_PRECISION = 40


def term_prior(basis: Basis, terms: Terms, shape: AllowedTerms, pooled: bool) -> Prior:
    """Return one candidate's prior for one fit's terms.

    A term costs the log of the number of terms that compete with it, so that noise gets in about
    equally rarely however many features there are. Wigglier terms cost a little more. The
    precisions are worth only a few subjects, so they shrink the coefficients very little.
    """
    xp = namespace(basis, terms)
    left_kind, right_kind = basis.shape[terms.left], basis.shape[terms.right]
    n_features = xp.maximum((basis.transformed_columns > 0).sum(), 1)
    log_candidates = xp.log(n_features)
    is_pair = terms.right > 0
    plain = (left_kind == RAW) | (left_kind == SCORE) & shape.curves
    is_linear = ~is_pair & (basis.is_transformed[terms.left] if shape.scores else plain)
    is_curve = ~is_pair & (left_kind >= SQUARE)
    linear_cost = xp.maximum(log_candidates - _LINEAR_DISCOUNT, 0)
    linear_precision = _LINEAR_PRECISION
    if shape.lenient:
        linear_cost = xp.where(
            n_features <= _ALL_KEPT, _ALL_KEPT_COST, linear_cost - _LENIENT_DISCOUNT
        )
        linear_precision = xp.minimum(
            _LENIENT_PRECISION_A_FEATURE * n_features, _MOST_LENIENT_PRECISION
        )
    pair_cost = (
        2 * log_candidates - _PRODUCT_DISCOUNT + _factor_cost(left_kind) + _factor_cost(right_kind)
    )
    cost = xp.where(is_pair & shape.products, pair_cost, np.inf)
    cost = xp.where(
        is_curve & shape.curves, log_candidates + _WIGGLE_COST * (left_kind - SQUARE), cost
    )
    cost = xp.where(is_linear & shape.linear, linear_cost, cost)
    precision = xp.where(is_linear, linear_precision, _NONLINEAR_PRECISION)
    if pooled:  # Effects on the log odds are about twice as variable as standardised ones.
        side = _side_prior(terms.varying, log_candidates, shape)
        precision, cost = xp.append(precision / 2, side.precision), xp.append(cost, side.cost)
    if shape.penalty is not None:
        precision = xp.full(precision.shape, shape.penalty)
    return Prior(precision, cost)


def _factor_cost(shape: Array) -> Array:
    """Return what a column of this kind adds to the cost of a product that it is a factor of."""
    return _SQUARE_COST * (shape == SQUARE) + _WAVE_COST * (shape >= WAVE)


def _side_prior(varying: Array, log_candidates: Array, shape: AllowedTerms) -> Prior:
    """Return the prior of a pooled regression's side columns, as trend x side column.

    The side columns are the features whose effects may change with time, and then the link's
    columns (see ``core.pooled``). A feature's constant trend is ruled out, because that effect is
    already in the index.
    """
    xp = namespace(varying, log_candidates)
    trend = np.arange(TRENDS)[:, None]
    varying_cost = xp.where(
        (trend > 0) & shape.curves & (varying > 0), log_candidates + (trend - 1), np.inf
    )
    linked = shape.products and shape.penalty is None
    link_cost = np.where(linked & (trend + np.arange(LINK_COLUMNS) > 0), 0.0, np.inf)
    precision = np.tile(
        [_VARYING_PRECISION] * len(varying) + [_LINK_PRECISION] * LINK_COLUMNS, (TRENDS, 1)
    )
    return Prior(precision, xp.hstack([varying_cost, link_cost]))
