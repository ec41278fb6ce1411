"""Figures of curves, scores and importance results.

Users call these functions directly, or through a result's ``plot`` method. Each returns a
Matplotlib figure that can also be read in greyscale.
"""

from bayesstack.plots.importance import forest, importance_curves
from bayesstack.plots.marginal import cumulative_incidence, kaplan_meier
from bayesstack.plots.posterior import credible_bands, predictive_check
from bayesstack.plots.scores import (
    calibration,
    comparison,
    cox_cross_validation,
    cox_path,
    null_concordance,
)
from bayesstack.plots.survival import curves, fitted_against_true
from bayesstack.plots.validated import validation

__all__ = [
    "calibration",
    "comparison",
    "cox_cross_validation",
    "cox_path",
    "credible_bands",
    "cumulative_incidence",
    "curves",
    "fitted_against_true",
    "forest",
    "importance_curves",
    "kaplan_meier",
    "null_concordance",
    "predictive_check",
    "validation",
]
