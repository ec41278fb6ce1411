"""Get curves and risk scores from a fitted model, whether it is ours or scikit-survival's.

``scorers`` calls these functions before it scores a model, and ``importance.curves.nuisance`` calls
them for the curves that debias an outcome. They look inside scikit-learn's pipelines and searches,
so that their callers need not.
"""

import copy
import inspect
from typing import Any

import numpy as np

from bayesstack.core.risk_table import step_values
from bayesstack.errors import InputError, listing

# The modules whose estimators only wrap another, which they keep as ``estimator_``.
_WRAPPERS = "sksurv.metrics", "bayesstack.survival.step_functions"


def is_score_wrapper(model: Any) -> bool:
    """Return whether a model is ``StepFunctions``, or a scoring wrapper of scikit-survival's."""
    return any(kind.__module__ in _WRAPPERS for kind in type(model).__mro__)


def _inside(model: Any, fitted: bool = True) -> Any:
    """Return the estimator inside a pipeline, search or wrapper, or else ``None``."""
    if hasattr(model, "steps"):
        return model[-1]
    if is_score_wrapper(model):
        return getattr(model, "estimator_" if fitted else "estimator", None)
    if fitted:
        return getattr(model, "best_estimator_", None)
    return model.estimator if hasattr(model, "refit") else None


def final_step(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator inside a pipeline, search or wrapper, and X as it sees it."""
    while (inner := _inside(model)) is not None:
        if hasattr(model, "steps") and len(model) > 1:
            X = model[:-1].transform(X)
        model = inner
    return model, X


def innermost(model: Any, fitted: bool = True) -> Any:
    """Return the estimator that is left when every pipeline, search and wrapper is removed."""
    return model if (inner := _inside(model, fitted)) is None else innermost(inner, fitted)


def last_follow_up(model: Any) -> float:
    """Return the time at which a fitted model's curves end, or infinity if it does not say."""
    model = innermost(model)
    return float(getattr(model, "times_", getattr(model, "unique_times_", [np.inf]))[-1])


def has_curves(model: Any) -> bool:
    """Return whether a fitted model predicts survival curves."""
    model = innermost(model)
    if getattr(model, "loss", "coxph") != "coxph" or not getattr(model, "fit_baseline_model", True):
        return False
    return hasattr(model, "predict_survival_function") and not getattr(model, "low_memory", False)


def held_level[T](model: T) -> T:
    """Return a copy of one of our models whose curves keep their last value past follow-up.

    A training fold can end before a time at which it is scored, and must still give a prediction. A
    model that has a ``tail`` already, or that is not ours, is returned unchanged.
    """
    if hasattr(model, "as_function") and getattr(model, "tail", "") is None:
        model = copy.copy(model)
        vars(model)["tail"] = "flat"
    return model


def survival_at(model: Any, X: Any, times: np.ndarray) -> np.ndarray:
    """Return a fitted model's survival curves as subject x time.

    Past its end each curve keeps its last value, unless the model has a ``tail`` of its own.
    """
    if not has_curves(model):
        raise InputError(
            f"{type(model).__name__} gives risk scores but no survival curves here. Use a score "
            "that needs only ranks, such as concordance, or a model with curves."
        )
    model, X = final_step(model, X)
    if "times" in inspect.signature(model.predict_survival_function).parameters:
        return np.asarray(held_level(model).predict_survival_function(X, times=times))
    functions = model.predict_survival_function(X)
    return np.array([step_values(f.x, f.a * f.y + f.b, times) for f in functions])


def _by_cause(model: Any, cause: Any) -> bool:
    """Return whether the model must be asked for one cause among several.

    It refuses a model whose causes do not match the outcome's.
    """
    name, causes = type(model).__name__, list(getattr(model, "causes_", []))
    if cause is None:
        if len(causes) > 1 and getattr(model, "has_roles_", True):
            raise InputError(
                f"This {name} was fitted with the causes {listing(causes)}, but y has no competing "
                "cause. Make y with the same roles."
            )
        return False
    if cause not in causes:
        raise InputError(
            f"y has competing causes, but this {name} predicts no incidence of {cause!r}. Use one "
            "of bayesstack's models, fitted to an outcome with the same roles."
        )
    return len(causes) > 1


def incidence_at(model: Any, X: Any, times: np.ndarray, cause: Any) -> np.ndarray:
    """Return P(T <= t, cause | x) as subject x time. ``cause`` is ``None`` if there is only one."""
    model, X = final_step(model, X)
    if _by_cause(model, cause):
        return np.asarray(held_level(model).predict_cumulative_incidence(X, times, cause))
    return 1 - survival_at(model, X, times)


def risk_of(model: Any, X: Any, cause: Any = None) -> np.ndarray:
    """Return a fitted model's risk scores, where higher is riskier.

    With competing causes, the score is the expected time lost to ``cause``.
    """
    model, X = final_step(model, X)
    if _by_cause(model, cause):
        return np.asarray(held_level(model).predict_time_lost(X, cause=cause))
    # Survival SVMs with a regression objective, and accelerated failure time models, predict times.
    predicts_time = (
        getattr(model, "rank_ratio", 1) < 1
        or getattr(model, "loss", None) in ("squared", "ipcwls")
        or type(model).__name__ == "IPCRidge"
    )
    return np.asarray(model.predict(X), float) * (-1 if predicts_time else 1)
