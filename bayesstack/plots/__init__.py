"""Figures. Each function returns a Matplotlib figure that also reads in greyscale."""

from bayesstack.plots.importance import forest
from bayesstack.plots.posterior import credible_bands, predictive_check
from bayesstack.plots.scores import (
    calibration,
    comparison,
    cox_cross_validation,
    cox_path,
    null_concordance,
)
from bayesstack.plots.survival import curves, fitted_against_true, kaplan_meier

__all__ = [
    "calibration",
    "comparison",
    "cox_cross_validation",
    "cox_path",
    "credible_bands",
    "curves",
    "fitted_against_true",
    "forest",
    "kaplan_meier",
    "null_concordance",
    "predictive_check",
]
