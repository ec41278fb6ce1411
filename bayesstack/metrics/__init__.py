"""Scores of survival predictions and of fitted models, with standard errors.

Users call these functions to assess predictions. ``compare_models`` and ``permutation_importance``
use the same scores, through ``scorer``. The measures that ``vim`` uses are separate, and are in
``importance.predictiveness``.
"""

from bayesstack.metrics.groups import LogRank, calibration, logrank, risk_groups
from bayesstack.metrics.landmark import auc, brier_score, integrated_brier_score
from bayesstack.metrics.ranks import NullConcordance, concordance, concordance_null
from bayesstack.metrics.score import Score
from bayesstack.metrics.scorers import scorer
from bayesstack.metrics.validation import Validation, validate

__all__ = [
    "LogRank",
    "NullConcordance",
    "Score",
    "Validation",
    "auc",
    "brier_score",
    "calibration",
    "concordance",
    "concordance_null",
    "integrated_brier_score",
    "logrank",
    "risk_groups",
    "scorer",
    "validate",
]
