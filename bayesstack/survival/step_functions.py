"""Curves as scikit-survival's Brier scorer needs them: a function for each subject."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.risk_table import step_values


def is_asked_by_scorer() -> bool:
    """Whether ``as_integrated_brier_score_scorer`` is a caller, directly or through a pipeline.

    It passes no argument that would tell, and it loops over the answer. A loop over a DataFrame
    gives its columns, so no one object can serve both it and pandas.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "sksurv.metrics":
            return frame.f_code.co_name == "_do_predict"
        frame = frame.f_back
    return False


def step_functions(curves: pd.DataFrame) -> list[Callable[[Any], np.ndarray]]:
    """Each row of a subjects x times table, as a function of any times."""
    return [partial(step_values, curves.columns.to_numpy(), row) for row in curves.to_numpy()]
