"""Confidence limits for scores, which allow for few cases or few controls.

Each ``Score`` holds one of these rules, and calls it when it is asked for limits. A rule takes an
estimate, its standard error, the effective number of cases or controls behind it, and alpha. It
returns the lower and upper limits. ``benchmarks/few.py`` measures their coverage.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesstack.data.sufficiency import has_standard_error

type Rule = Callable[[Any, Any, Any, float], tuple[Any, Any]]

# ``of_pairs`` allows for this many unseen cases, a number chosen by simulation. With fewer, limits
# for an AUC of 0.9 are too narrow where the cases vary widely.
_UNSEEN = 3
# This floor avoids a division by zero when an estimate is exactly 0 or 1.
_LEAST_VARIANCE = 1e-12


def _half_width(se: Any, size: Any, alpha: float) -> Any:
    """Return Student's quantile times the standard error, or NaN if the size is too small."""
    return np.where(has_standard_error(size), special.stdtrit(size - 1, 1 - alpha / 2) * se, np.nan)


def _wilson(estimate: Any, half_width: Any, least_spread: Any = 0.0) -> tuple[Any, Any]:
    """Return Wilson's limits: the two values of p at which (estimate - p)^2 = spread p (1 - p).

    The spread is z^2 / n for the n trials that would give a proportion this half-width, plus
    ``least_spread``.
    """
    estimate = np.clip(estimate, 0, 1)
    variance = estimate * (1 - estimate)
    spread = half_width**2 / np.maximum(variance, _LEAST_VARIANCE) + least_spread
    centre, reach = estimate + spread / 2, np.sqrt(spread * variance + spread**2 / 4)
    return (centre - reach) / (1 + spread), (centre + reach) / (1 + spread)


def student(estimate: Any, se: Any, size: Any, alpha: float) -> tuple[Any, Any]:
    """Return Student's limits, which lie equally far on each side of the estimate."""
    half_width = _half_width(se, size, alpha)
    return estimate - half_width, estimate + half_width


def of_ratio(estimate: Any, se: Any, size: Any, alpha: float) -> tuple[Any, Any]:
    """Return limits for a ratio, which are Student's on the log scale."""
    factor = np.exp(_half_width(se, size, alpha) / estimate)
    return estimate / factor, estimate * factor


def of_mean_loss(estimate: Any, se: Any, size: Any, alpha: float) -> tuple[Any, Any]:
    """Return Wilson's limits at the effective sample size, for a mean of losses in [0, 1]."""
    return _wilson(estimate, _half_width(se, size, alpha))


def of_pairs(estimate: Any, se: Any, size: Any, alpha: float) -> tuple[Any, Any]:
    """Return Wilson's limits for an AUC or a concordance, from any number of cases.

    A few cases may agree by luck, and one case has no spread at all. So the variance is that of the
    cases seen and of three more, each of which adds the most that it could: p (1 - p) / size^2.
    """
    z = special.ndtri(1 - alpha / 2)
    return _wilson(estimate, z * se, _UNSEEN * (z / size) ** 2)
