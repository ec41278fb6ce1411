"""Regressions of the event on a predicted risk, on the complementary log-log scale."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import interpolate, optimize

from bayesstack.metrics.landmark import cases_and_controls
from bayesstack.metrics.score import CensoringWeights, Score
from bayesstack.metrics.subjects import Subjects

_KNOTS = 0.05, 0.35, 0.65, 0.95
_POINTS = 50
_CERTAIN = 1e-6  # a risk this near to 0 or 1 may be either, rounded in single precision


def cloglog(risk: np.ndarray) -> np.ndarray:
    """The log of the cumulative hazard behind a risk."""
    return np.log(-np.log1p(-risk.clip(1e-12, 1 - 1e-12)))


def is_certain(risk: np.ndarray) -> np.ndarray:
    """Which risks are 0 or 1, and so lie infinitely far out on the scale of the regressions."""
    return np.minimum(risk, 1 - risk) < _CERTAIN


class Landmark(NamedTuple):
    """Subjects' states at one time, weighted by the inverse probability of censoring."""

    subjects: Subjects
    time: float
    censoring: CensoringWeights
    is_case: np.ndarray
    share: np.ndarray
    size: float  # the effective number of cases or of controls, whichever is smaller

    @classmethod
    def at_time(cls, subjects: Subjects, time: float) -> "Landmark":
        """Those whose state is not known have no share."""
        outcome, weight = subjects.outcome, subjects.weight
        censoring = CensoringWeights(outcome, weight)
        share = weight / weight.sum() * censoring.known_at(time)
        is_case = outcome.wanted & (outcome.time <= time)
        size = min(cases_and_controls(subjects, censoring, time))
        return cls(subjects, time, censoring, is_case, share, size)

    def among(self, rows: np.ndarray) -> "Landmark":
        """With no share for the other rows, which still help to estimate the censoring."""
        sizes = cases_and_controls(self.subjects, self.censoring, self.time, rows)
        return self._replace(share=self.share * rows, size=min(sizes))

    def score(self, estimate: Any, influence: np.ndarray) -> Score:
        """An estimate with the standard error that these subjects give it."""
        return Score.from_influence(estimate, influence, self.subjects.clusters(), self.size)

    def mean(self, values: np.ndarray) -> Score:
        """The mean that some function of the states would have with no censoring."""
        terms, weight = self.share * values, self.subjects.weight
        influence = terms - weight / weight.sum() * terms.sum()
        influence += self.censoring.influence_at(terms, self.time)
        return self.score(terms.sum(), influence)

    def _likelihood(self, index: np.ndarray) -> np.ndarray:
        """Each subject's log likelihood, and its two derivatives in the index."""
        hazard = np.exp(index.clip(-30, 30))
        risk = -np.expm1(-hazard)
        slope = hazard * np.exp(-hazard) / risk
        return np.where(self.is_case, [np.log(risk), slope, slope * (1 - hazard / risk)], -hazard)

    def regression(self, design: np.ndarray) -> Score:
        """The coefficients of a subject x column design."""

        def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope, _ = self._likelihood(design @ coefficients)
            return -self.share @ value, -(self.share * slope) @ design

        def hessian(coefficients: np.ndarray) -> np.ndarray:
            return -(design.T * self.share * self._likelihood(design @ coefficients)[2]) @ design

        start, options = np.zeros(design.shape[1]), {"gtol": 1e-10}
        best = optimize.minimize(
            loss, start, method="trust-ncg", jac=True, hess=hessian, options=options
        ).x
        slope = self._likelihood(design @ best)[1]
        scores = np.array([self.mean(slope * column).influence for column in design.T])
        return self.score(best, np.linalg.pinv(hessian(best)) @ scores)


def slope(landmark: Landmark, risk: np.ndarray) -> Score:
    """The calibration slope; NaN if everybody has one prediction, or one state."""
    index = cloglog(risk)
    if not landmark.size or np.ptp(index[landmark.share > 0]) < 1e-9:
        return Score.from_influence(np.nan, np.full(len(risk), np.nan))
    design = np.c_[np.ones(len(risk)), index - index.mean()]
    return landmark.regression(design).mapped(lambda part: part[1])


def _spline(knots: np.ndarray, index: np.ndarray) -> np.ndarray:
    """A natural cubic spline's basis, which is straight beyond its knots."""
    if len(knots) == 1:
        return np.ones((len(index), 1))
    spline = interpolate.CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = index.clip(knots[0], knots[-1])
    return spline(inside) + (index - inside)[:, None] * spline(inside, 1)


def smooth_curve(landmark: Landmark, risk: np.ndarray, alpha: float) -> pd.DataFrame:
    """The observed risk, with pointwise limits, over the middle 98% of the predictions."""
    known = risk[landmark.share > 0]
    knots = np.unique(np.quantile(cloglog(known), _KNOTS, method="nearest").round(6))
    low, high = np.quantile(known, [0.01, 0.99])
    predicted = np.unique(np.linspace(low, high, _POINTS))
    fit = landmark.regression(_spline(knots, cloglog(risk)))
    points = [fit.mapped(row.dot) for row in _spline(knots, cloglog(predicted))]
    index = np.array([[point.estimate, *point.limits(alpha)] for point in points])
    table = pd.DataFrame(
        -np.expm1(-np.exp(index.clip(max=30))), columns=["observed", "ci_low", "ci_high"]
    )
    table.insert(0, "predicted", predicted)
    return table
