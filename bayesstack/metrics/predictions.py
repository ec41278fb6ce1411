"""Curves and risk scores from a fitted model, whether it is ours or scikit-survival's."""

import inspect
from typing import Any

import numpy as np

from bayesstack.core.stacking.risk_table import step_values
from bayesstack.errors import InputError


def final_step(model: Any, X: Any) -> tuple[Any, Any]:
    """The estimator inside a pipeline or a search, and X as that estimator sees it."""
    if hasattr(model, "best_estimator_"):
        return final_step(model.best_estimator_, X)
    if hasattr(model, "steps"):
        return final_step(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return model, X


def has_curves(model: Any) -> bool:
    """Whether a fitted model predicts survival curves."""
    while hasattr(model, "best_estimator_") or hasattr(model, "steps"):
        model = model.best_estimator_ if hasattr(model, "best_estimator_") else model[-1]
    if getattr(model, "loss", "coxph") != "coxph" or not getattr(model, "fit_baseline_model", True):
        return False
    return hasattr(model, "predict_survival_function") and not getattr(model, "low_memory", False)


def survival_at(model: Any, X: Any, times: np.ndarray) -> np.ndarray:
    """A fitted model's curves as subject x time. Each keeps its last value past its end."""
    if not has_curves(model):
        raise InputError(
            f"{type(model).__name__} gives risk scores but no survival curves here. Use a score "
            "that needs only ranks, such as concordance, or a model with curves."
        )
    model, X = final_step(model, X)
    if "times" in inspect.signature(model.predict_survival_function).parameters:
        return np.asarray(model.predict_survival_function(X, times=times))
    functions = model.predict_survival_function(X)
    return np.array([step_values(f.x, f.a * f.y + f.b, times) for f in functions])


def risk_of(model: Any, X: Any) -> np.ndarray:
    """A fitted model's risk scores, where higher is riskier."""
    model, X = final_step(model, X)
    # Survival SVMs with a regression objective, and accelerated failure time models, predict times.
    predicts_time = (
        getattr(model, "rank_ratio", 1) < 1
        or getattr(model, "loss", None) in ("squared", "ipcwls")
        or type(model).__name__ == "IPCRidge"
    )
    return np.asarray(model.predict(X), float) * (-1 if predicts_time else 1)
