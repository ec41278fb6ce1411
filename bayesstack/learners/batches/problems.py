"""The two kinds of regression that a learner is asked for, each as a batch of fits."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesstack.compute.arrays import Array, namespace, take
from bayesstack.compute.control import over
from bayesstack.compute.mapping import compiled
from bayesstack.core.numbers import by_precision, ratio, special, tiny
from bayesstack.core.pooled import TRENDS, Knots, Rows, Spans, stacked_counts
from bayesstack.core.sample import Sample

_TIME_SHAPES = 6


@dataclass(frozen=True)
class PooledProblem:
    """Binary regressions pooled over time. Every array but the sample's leads with the fit.

    Attributes:
        sample: Shared by all fits.
        spans: The outcomes and weights, as fit x subject.
        knots: Each fit's time grid, padded to one length.
        size: The number of real knots in each fit.
        rows: Each fit's ``Rows``.
        dummy: Whether time is a factor.
    """

    sample: Sample
    spans: Spans
    knots: Knots
    size: Array
    rows: np.ndarray
    dummy: bool

    @property
    def fit_weights(self) -> Array:
        """Fit x subject."""
        return self.spans.weight

    @property
    def masks(self) -> Array:
        """As a ``RealProblem`` has: here one set, which sees every column."""
        return np.ones((1, self.sample.values.shape[1]), bool)

    def reweighted(self, factor: Array) -> Self:
        """The same fits, with each subject's weight multiplied by a factor."""
        return replace(self, spans=self.spans._replace(weight=self.spans.weight * factor))

    def for_folds(self, fit: int, weights: Array) -> Self:
        """One of the fits, once for each training set. Those are where the weights are not zero."""
        same = np.full(len(weights), fit)
        spans, knots, size = take((self.spans, self.knots, self.size), same)
        repeated = replace(self, spans=spans, knots=knots, size=size, rows=self.rows[same])
        return repeated.reweighted(weights > 0)

    def one(self, fit: Array | int) -> tuple[Spans, Knots]:
        """A single fit's outcomes and grid."""
        return take((self.spans, self.knots), fit)

    def scores(self, rows: np.ndarray) -> tuple[Array, Array]:
        """For screening: some subjects' mean residuals with no features, and their information."""
        return _pooled_scores(self.spans, self.knots, rows)


@compiled
def _pooled_scores(spans: Spans, knots: Knots, rows: Array) -> tuple[Array, Array]:
    def of_one(fit: tuple[Spans, Knots]) -> tuple[Array, Array]:
        own, risk = take(fit[0], rows), special(fit).expit(fit[1].offset)
        successes, failures = stacked_counts(own, fit[1].exposure)
        information = (risk * (1 - risk)) @ (successes + failures)
        residual = ratio((1 - risk) @ successes - risk @ failures, information)
        return residual[None], information * ratio(own.weight.sum(), information.sum())

    return over(of_one, (spans, knots))


@dataclass(frozen=True)
class RealProblem:
    """Regressions of real targets on sets of features, for each of several training sets.

    Attributes:
        sample: Shared by all fits.
        targets: Fit x target x subject.
        fit_weights: Fit x subject.
        masks: Set x encoded column: what each set may see.
    """

    sample: Sample
    targets: Array
    fit_weights: Array
    masks: Array

    @classmethod
    def on_all(cls, sample: Sample, targets: Array, fit_weights: Array) -> Self:
        """With one set, which sees every column."""
        return cls(sample, targets, fit_weights, np.ones((1, sample.values.shape[1]), bool))

    def reweighted(self, factor: Array) -> Self:
        """The same fits, with each subject's weight multiplied by a factor."""
        return replace(self, fit_weights=self.fit_weights * factor)

    def scores(self, rows: np.ndarray) -> tuple[Array, Array]:
        """For screening: some subjects' targets, and their weights."""
        return self.targets[..., rows], self.fit_weights[:, rows]

    def standardised(self) -> tuple[Array, Array, Array]:
        """The targets with mean 0 and variance 1 in each fit, and the centres and scales."""
        return _standardised(self.targets, self.fit_weights)


@compiled
def _standardised(targets: Array, weights: Array) -> tuple[Array, Array, Array]:
    xp = namespace(targets, weights)
    share = weights / xp.maximum(weights.sum(1, keepdims=True), tiny(weights))
    centre = xp.einsum("fn,ftn->ft", share, targets)
    centred = xp.where(share[:, None] > 0, targets - centre[..., None], 0)
    scale = xp.sqrt(xp.einsum("fn,ftn->ft", share, centred**2))
    flat = scale <= by_precision(scale, 1e-13, 1e-5) * abs(centre)
    return centred / xp.where(flat, np.inf, scale)[..., None], centre, xp.where(flat, 0, scale)


type Problem = PooledProblem | RealProblem


def time_knots(offset: Array, exposure: Array, dummy: bool) -> Knots:
    """Grids as ... x knot, where padding has no exposure.

    The time basis is Legendre's polynomials in the knots' ranks.
    """
    xp, real, length = namespace(offset, exposure), exposure > 0, offset.shape[-1]
    size, degrees = real.sum(-1, keepdims=True), np.arange(_TIME_SHAPES)
    rank = real * ((2 * xp.arange(length) + 1) / xp.maximum(size, 1) - 1)
    shapes = [xp.ones_like(rank), rank]
    for k in range(1, _TIME_SHAPES - 1):  # Bonnet's recurrence
        shapes.append(((2 * k + 1) * rank * shapes[-1] - k * shapes[-2]) / (k + 1))
    used = real[..., None] & (degrees < size[..., None])
    basis = xp.stack(shapes, -1) * np.sqrt(2 * degrees + 1) * used
    baseline = xp.eye(length) * real[..., None, :] if dummy else basis[..., :length]
    return Knots(offset, exposure, baseline, basis[..., :TRENDS])


def binary_spans(outcome: Array, weight: Array) -> Spans:
    """A plain binary outcome, as one row at the first knot; in the shape of the weights."""
    zero = namespace(outcome, weight).zeros(weight.shape)
    return Spans(weight, zero, zero + outcome, zero, 1 - (zero + outcome))


def binary_problem(sample: Sample, outcome: Array, fit_weights: Array) -> PooledProblem:
    """Plain logistic regressions, one for each row of weights."""
    means = (fit_weights @ outcome / fit_weights.sum(1))[:, None]
    edge, size = by_precision(means, 1e-12, 1e-7), np.ones(len(means), int)
    knots = time_knots(special(means).logit(means.clip(edge, 1 - edge)), 1 + 0 * means, dummy=True)
    spans = binary_spans(outcome, fit_weights)
    return PooledProblem(sample, spans, knots, size, Rows.INDEPENDENT * size, dummy=True)
