"""The tables of learners' weights that a fitted model's ``summary_`` and a result show."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesstack.learners.batches.solver import Ensemble


def weight_table(ensemble: Ensemble, fits: slice = slice(None)) -> pd.DataFrame:
    """Tabulate each candidate's weight and cross-validated loss, averaged over fits and outputs.

    A candidate that failed gets a row with a weight of zero and its error message.
    """
    table = pd.DataFrame(
        {
            "learner": ensemble.names,
            "weight": np.asarray(ensemble.weights, float)[fits].mean((0, 2)),
            "cv_loss": np.asarray(ensemble.losses, float)[fits].mean((0, 2)),
            "failure": "",
        }
    )
    for name, message in ensemble.failures.items():
        table.loc[len(table)] = [name, 0.0, np.nan, message]
    return table


def one_table(tables: Mapping[str, pd.DataFrame], column: str) -> pd.DataFrame:
    """Join several tables, with each one's name in a new first column called ``column``."""
    if not tables:
        return pd.DataFrame({column: []}, dtype=str)
    return pd.concat(tables, names=[column]).reset_index(0).reset_index(drop=True)
