"""The two kinds of regression that a learner is asked for, each as a batch of fits.

A ``PooledProblem`` holds logistic regressions that are pooled over a time grid. Stacking makes
these, and a plain binary outcome is the case of a single knot. A ``RealProblem`` holds
least-squares regressions, such as the oracles'. Either kind is passed to ``solver.solve``.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesstack.compute.arrays import Array, namespace, take
from bayesstack.compute.control import over
from bayesstack.core.numbers import by_precision, ratio, special, standardisation
from bayesstack.core.pooled import TRENDS, Knots, Rows, Spans, stacked_counts
from bayesstack.core.sample import Sample

# The number of polynomials, counting the constant, in the smooth effect of time. Raising it lets a
# fit's baseline depart from the marginal curve in finer detail.
_TIME_SHAPES = 6


@dataclass(frozen=True)
class PooledProblem:
    """A batch of binary regressions, each pooled over the knots of a time grid.

    The first axis of every array but the sample's is the fit.

    Attributes:
        sample: The subjects and their features, which all fits share.
        spans: The outcomes and weights, as fit x subject.
        knots: Each fit's time grid, padded to one length.
        size: The number of knots in each fit, not counting padding.
        rows: For each fit, a ``Rows`` value that says how a subject's stacked rows are related.
        dummy: Whether time is a factor with a level for each knot, rather than a smooth effect.
    """

    sample: Sample
    spans: Spans
    knots: Knots
    size: Array
    rows: np.ndarray
    dummy: bool

    @property
    def fit_weights(self) -> Array:
        """Each subject's weight in each fit, as fit x subject."""
        return self.spans.weight

    @property
    def masks(self) -> Array:
        """The feature sets, as in ``RealProblem``. There is only one, and it has every column."""
        return np.ones((1, self.sample.values.shape[1]), bool)

    def reweighted(self, factor: Array) -> Self:
        """Return the same fits, with each subject's weight multiplied by a factor."""
        return replace(self, spans=self.spans._replace(weight=self.spans.weight * factor))

    def for_folds(self, fit: int, weights: Array) -> Self:
        """Return a batch that repeats one of the fits for each training set.

        A training set is the subjects whose entries in a row of ``weights`` are above zero.
        """
        copies = np.full(len(weights), fit)
        spans, knots, size = take((self.spans, self.knots, self.size), copies)
        repeated = replace(self, spans=spans, knots=knots, size=size, rows=self.rows[copies])
        return repeated.reweighted(weights > 0)

    def one(self, fit: Array | int) -> tuple[Spans, Knots]:
        """Return a single fit's outcomes and time grid."""
        return take((self.spans, self.knots), fit)

    def scores(self, rows: np.ndarray) -> tuple[Array, Array]:
        """Return residuals and weights for some subjects, against which columns are screened.

        The residuals (fit x 1 x subject) are the working residuals of the model with no features,
        averaged over the knots. The weights (fit x subject) are the subjects' information, rescaled
        to the sum of their own weights.
        """
        return _pooled_scores(self.spans, self.knots, rows)


def _pooled_scores(spans: Spans, knots: Knots, rows: Array) -> tuple[Array, Array]:
    def scores_of_fit(fit: tuple[Spans, Knots]) -> tuple[Array, Array]:
        chosen_spans = take(fit[0], rows)
        risk = special(fit).expit(fit[1].offset)
        successes, failures = stacked_counts(chosen_spans, fit[1].exposure)
        information = (risk * (1 - risk)) @ (successes + failures)
        residual = ratio((1 - risk) @ successes - risk @ failures, information)
        return residual[None], information * ratio(chosen_spans.weight.sum(), information.sum())

    return over(scores_of_fit, (spans, knots))


@dataclass(frozen=True)
class RealProblem:
    """A batch of regressions of real targets on feature sets, for each of several training sets.

    Attributes:
        sample: The subjects and their features, which all fits share.
        targets: The outcomes, as fit x target x subject.
        fit_weights: Each subject's weight in each fit, as fit x subject.
        masks: The columns that each set may use, as set x encoded column.
    """

    sample: Sample
    targets: Array
    fit_weights: Array
    masks: Array

    @classmethod
    def on_all(cls, sample: Sample, targets: Array, fit_weights: Array) -> Self:
        """Make a problem with a single feature set, which has every column."""
        return cls(sample, targets, fit_weights, np.ones((1, sample.values.shape[1]), bool))

    def reweighted(self, factor: Array) -> Self:
        """Return the same fits, with each subject's weight multiplied by a factor."""
        return replace(self, fit_weights=self.fit_weights * factor)

    def scores(self, rows: np.ndarray) -> tuple[Array, Array]:
        """Return some subjects' targets and weights, against which columns are screened."""
        return self.targets[..., rows], self.fit_weights[:, rows]

    def standardised(self) -> tuple[Array, Array, Array]:
        """Return the targets with mean 0 and variance 1 in each fit, and their centres and scales.

        A constant target becomes zero, and has a scale of zero.
        """
        return _standardised(self.targets, self.fit_weights)


def _standardised(targets: Array, weights: Array) -> tuple[Array, Array, Array]:
    xp = namespace(targets, weights)
    centre, scale = standardisation(xp.swapaxes(targets, 1, 2), weights)
    centred = xp.where(weights[:, None] > 0, targets - centre[..., None], 0)
    return centred / scale[..., None], centre, xp.where(xp.isinf(scale), 0, scale)


type Problem = PooledProblem | RealProblem


def time_knots(offset: Array, exposure: Array, dummy: bool) -> Knots:
    """Build time grids from offsets and exposures as ... x knot. Padding has zero exposure.

    The time basis is Legendre's polynomials in the knots' ranks or, if ``dummy`` is true, an
    indicator for each knot.
    """
    xp = namespace(offset, exposure)
    real = exposure > 0
    length = offset.shape[-1]
    size = real.sum(-1, keepdims=True)
    degrees = np.arange(_TIME_SHAPES)
    rank = real * ((2 * xp.arange(length) + 1) / xp.maximum(size, 1) - 1)
    shapes = [xp.ones_like(rank), rank]
    for k in range(1, _TIME_SHAPES - 1):  # This is Bonnet's recurrence.
        shapes.append(((2 * k + 1) * rank * shapes[-1] - k * shapes[-2]) / (k + 1))
    used = real[..., None] & (degrees < size[..., None])
    basis = xp.stack(shapes, -1) * np.sqrt(2 * degrees + 1) * used
    baseline = xp.eye(length) * real[..., None, :] if dummy else basis[..., :length]
    return Knots(offset, exposure, baseline, basis[..., :TRENDS])


def binary_spans(outcome: Array, weight: Array) -> Spans:
    """Code a plain binary outcome as one stacked row at the first knot, in the weights' shape."""
    zero = namespace(outcome, weight).zeros(weight.shape)
    return Spans(weight, zero, zero + outcome, zero, 1 - (zero + outcome))


def binary_problem(sample: Sample, outcome: Array, fit_weights: Array) -> PooledProblem:
    """Make a batch of plain logistic regressions, one for each row of weights."""
    means = (fit_weights @ outcome / fit_weights.sum(1))[:, None]
    edge = by_precision(means, 1e-12, 1e-7)
    size = np.ones(len(means), int)
    knots = time_knots(special(means).logit(means.clip(edge, 1 - edge)), 1 + 0 * means, dummy=True)
    spans = binary_spans(outcome, fit_weights)
    return PooledProblem(sample, spans, knots, size, Rows.INDEPENDENT * size, dummy=True)
