"""scikit-survival's trees, forests, boosting and SVMs, which the ``forests`` extra installs.

The classes are re-exported unchanged as ``bayesstack.forests``. scikit-survival has the GPL-3
licence and is optional, so this module is imported only when a user asks for it.
"""

try:
    from sksurv.ensemble import (
        ComponentwiseGradientBoostingSurvivalAnalysis,
        GradientBoostingSurvivalAnalysis,
        RandomSurvivalForest,
    )
    from sksurv.svm import FastKernelSurvivalSVM, FastSurvivalSVM
    from sksurv.tree import SurvivalTree
except ModuleNotFoundError as error:
    raise ImportError(
        "These models come from scikit-survival (GPL-3), an optional extra. In bayesstack's "
        'folder, run: pip install ".[forests]"'
    ) from error

__all__ = [
    "ComponentwiseGradientBoostingSurvivalAnalysis",
    "FastKernelSurvivalSVM",
    "FastSurvivalSVM",
    "GradientBoostingSurvivalAnalysis",
    "RandomSurvivalForest",
    "SurvivalTree",
]
