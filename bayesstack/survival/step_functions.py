"""Curves as scikit-survival's Brier scorer needs them: a function of time for each subject.

``CurveEstimator.predict_survival_function`` returns these in place of a table when that scorer is
its caller.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.risk_table import step_values


def is_asked_by_scorer() -> bool:
    """Return whether ``as_integrated_brier_score_scorer`` is a caller, directly or by a pipeline.

    The call stack is inspected because the scorer passes no argument that would identify it. It
    loops over the answer, and a loop over a DataFrame gives its columns, so no one object can serve
    both the scorer and pandas.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "sksurv.metrics":
            return frame.f_code.co_name == "_do_predict"
        frame = frame.f_back
    return False


def step_functions(curves: pd.DataFrame) -> list[Callable[[Any], np.ndarray]]:
    """Turn each row of a subjects x times table into a step function of any times."""
    return [partial(step_values, curves.columns.to_numpy(), row) for row in curves.to_numpy()]
