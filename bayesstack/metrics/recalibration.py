"""The calibration slope and the smooth calibration curve that ``validate`` reports.

Both come from a binomial regression of the event by one time on the predicted risk, with the
complementary log-log link. Subjects are weighted by the inverse probability of censoring.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import interpolate, optimize

from bayesstack.metrics.landmark import cases_and_controls
from bayesstack.metrics.score import CensoringWeights, Score
from bayesstack.metrics.subjects import Subjects

# The spline's knots are at these quantiles of the predictions. More knots let the curve bend more.
_KNOTS = 0.05, 0.35, 0.65, 0.95
# Knots that agree to this many decimals are merged.
_KNOT_DECIMALS = 6
# The curve is reported at this many points, between these two quantiles of the predictions.
_POINTS = 50
_FIRST_QUANTILE = 0.01
_LAST_QUANTILE = 0.99
# A risk this near to 0 or 1 may be exactly that, but for rounding in single precision.
_CERTAIN = 1e-6
# Risks are kept this far from 0 and 1, so that their complementary log-log is finite.
_RISK_MARGIN = 1e-12
# The linear predictor is clipped at this size, so that its exponential stays finite and positive.
_LARGEST_INDEX = 30
# The regression stops when the norm of its gradient is below this.
_GRADIENT_TOLERANCE = 1e-10
# Predictions with a smaller range on the complementary log-log scale count as constant.
_LEAST_RANGE = 1e-9


def cloglog(risk: np.ndarray) -> np.ndarray:
    """Return log(-log(1 - risk)), which is the log of the cumulative hazard behind a risk."""
    return np.log(-np.log1p(-risk.clip(_RISK_MARGIN, 1 - _RISK_MARGIN)))


def is_certain(risk: np.ndarray) -> np.ndarray:
    """Mark the risks of 0 or 1, which lie infinitely far out on the scale of the regressions."""
    return np.minimum(risk, 1 - risk) < _CERTAIN


class Landmark(NamedTuple):
    """The subjects' states at one time, weighted by the inverse probability of censoring.

    Attributes:
        subjects: The subjects who are scored.
        time: The time at which their states are taken.
        censoring: The censoring weights.
        is_case: Whether each subject had the event by that time.
        share: Each subject's share of the sampling weight, times its censoring weight. It is 0 for
            a subject whose state is not known.
        size: The effective number of cases or of controls, whichever is smaller.
    """

    subjects: Subjects
    time: float
    censoring: CensoringWeights
    is_case: np.ndarray
    share: np.ndarray
    size: float

    @classmethod
    def at_time(cls, subjects: Subjects, time: float) -> "Landmark":
        """Find the subjects' states and weights at a time."""
        outcome, weight = subjects.outcome, subjects.weight
        censoring = CensoringWeights(outcome, weight)
        share = weight / weight.sum() * censoring.known_at(time)
        is_case = outcome.wanted & (outcome.time <= time)
        size = min(cases_and_controls(subjects, censoring, time))
        return cls(subjects, time, censoring, is_case, share, size)

    def among(self, rows: np.ndarray) -> "Landmark":
        """Keep the weights of a mask of rows. The others still help to estimate the censoring."""
        sizes = cases_and_controls(self.subjects, self.censoring, self.time, rows)
        return self._replace(share=self.share * rows, size=min(sizes))

    def score(self, estimate: Any, influence: np.ndarray) -> Score:
        """Make a ``Score``, with these subjects' clusters and effective size."""
        return Score.from_influence(estimate, influence, self.subjects.clusters(), self.size)

    def mean(self, values: np.ndarray) -> Score:
        """Estimate the mean that a function of the states would have with no censoring."""
        terms, weight = self.share * values, self.subjects.weight
        influence = terms - weight / weight.sum() * terms.sum()
        influence += self.censoring.influence_at(terms, self.time)
        return self.score(terms.sum(), influence)

    def _likelihood(self, index: np.ndarray) -> np.ndarray:
        """Return each subject's log likelihood and its two derivatives in the linear predictor."""
        hazard = np.exp(index.clip(-_LARGEST_INDEX, _LARGEST_INDEX))
        risk = -np.expm1(-hazard)
        slope = hazard * np.exp(-hazard) / risk
        return np.where(self.is_case, [np.log(risk), slope, slope * (1 - hazard / risk)], -hazard)

    def regression(self, design: np.ndarray) -> Score:
        """Regress the event on a subject x column design matrix, and return the coefficients."""

        def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope, _ = self._likelihood(design @ coefficients)
            return -self.share @ value, -(self.share * slope) @ design

        def hessian(coefficients: np.ndarray) -> np.ndarray:
            return -(design.T * self.share * self._likelihood(design @ coefficients)[2]) @ design

        start = np.zeros(design.shape[1])
        options = {"gtol": _GRADIENT_TOLERANCE}
        best = optimize.minimize(
            loss, start, method="trust-ncg", jac=True, hess=hessian, options=options
        ).x
        slope = self._likelihood(design @ best)[1]
        scores = np.array([self.mean(slope * column).influence for column in design.T])
        return self.score(best, np.linalg.pinv(hessian(best)) @ scores)


def slope(landmark: Landmark, risk: np.ndarray) -> Score:
    """Return the calibration slope, or NaN if all subjects share one prediction or one state."""
    index = cloglog(risk)
    if not landmark.size or np.ptp(index[landmark.share > 0]) < _LEAST_RANGE:
        return Score.from_influence(np.nan, np.full(len(risk), np.nan))
    design = np.c_[np.ones(len(risk)), index - index.mean()]
    return landmark.regression(design).mapped(lambda part: part[1])


def _spline(knots: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Evaluate a natural cubic spline's basis, which is linear beyond its outer knots."""
    if len(knots) == 1:
        return np.ones((len(index), 1))
    spline = interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = index.clip(knots[0], knots[-1])
    return spline(inside) + (index - inside)[:, None] * spline(inside, 1)


def smooth_curve(landmark: Landmark, risk: np.ndarray, alpha: float) -> pd.DataFrame:
    """Estimate the observed risk, with pointwise limits, over the middle 98% of the predictions."""
    known = risk[landmark.share > 0]
    knots = np.unique(np.quantile(cloglog(known), _KNOTS, method="nearest").round(_KNOT_DECIMALS))
    low, high = np.quantile(known, [_FIRST_QUANTILE, _LAST_QUANTILE])
    predicted = np.unique(np.linspace(low, high, _POINTS))
    fit = landmark.regression(_spline(knots, cloglog(risk)))
    points = [fit.mapped(row.dot) for row in _spline(knots, cloglog(predicted))]
    index = np.array([[point.estimate, *point.limits(alpha)] for point in points])
    table = pd.DataFrame(
        -np.expm1(-np.exp(index.clip(max=_LARGEST_INDEX))),
        columns=["observed", "ci_low", "ci_high"],
    )
    table.insert(0, "predicted", predicted)
    return table
