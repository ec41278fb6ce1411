"""Pure JAX numerics, for use inside your own ``jit``, ``vmap`` and ``grad``.

``importance`` is the whole estimator of variable importance. The other names are the kernels that
it and the curve estimators are built from: regressions, survival curves and measures of
predictiveness. The kernels do not validate their input. Nothing here sets a precision, so use
``jax.enable_x64`` for float64.
"""

from typing import TYPE_CHECKING, Any

from bayesstack.core import measures
from bayesstack.core.cox import RiskSets, cox_loss, risk_sets
from bayesstack.core.curves import debiased_curves, product_integral, stacked_hazards
from bayesstack.core.folds import random_folds
from bayesstack.core.gram import Prior, forward_select, ridge
from bayesstack.core.least_squares import fit_least_squares, predict_linear
from bayesstack.core.measures import auc, brier, influence, predictiveness
from bayesstack.core.pooled import Knots, Spans, Terms, fit_pooled, pooled_deviation

if TYPE_CHECKING:
    from bayesstack.importance.pure import Importance, importance

__all__ = [
    "Importance",
    "Knots",
    "Prior",
    "RiskSets",
    "Spans",
    "Terms",
    "auc",
    "brier",
    "cox_loss",
    "debiased_curves",
    "fit_least_squares",
    "fit_pooled",
    "forward_select",
    "importance",
    "influence",
    "measures",
    "pooled_deviation",
    "predict_linear",
    "predictiveness",
    "product_integral",
    "random_folds",
    "ridge",
    "risk_sets",
    "stacked_hazards",
]


def __getattr__(name: str) -> Any:
    """Import the whole estimator only when it is used, because it imports these kernels itself."""
    if name not in ("Importance", "importance"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from bayesstack.importance import pure

    return getattr(pure, name)
