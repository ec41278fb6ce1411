"""Fitted stacking as a table."""

import numpy as np
import pandas as pd

from bayesstack.learners.ensembles.summary import one_table, weight_table
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.local_stacking import kinds_of_rows
from bayesstack.survival.stacked.stacked_curves import StackedCurves


def stacking_table(curves: StackedCurves) -> pd.DataFrame:
    """Each learner's weight and cross-validated loss by regression, averaged over folds."""
    each, needed = len(curves.names), np.flatnonzero(np.isfinite(curves.knots).any((0, 2)))
    tables = {
        curves.names[r]: weight_table(curves.ensemble, slice(r, None, each))
        for r in needed.tolist() or [0]
    }
    table = one_table(tables, "regression")
    if curves.blend is None:
        return table
    share = float(curves.blend.share[:, 0].mean())
    blend = {"learner": ["global", "local"], "weight": [share, 1 - share], "failure": ""}
    last = pd.DataFrame(blend | {"regression": "blend"})
    return pd.concat([table, stacking_table(curves.blend.hazards), last], ignore_index=True)


def hazards_table(hazards: Hazards) -> pd.DataFrame:
    """The same for the default curves of an importance analysis."""
    names = kinds_of_rows(len(hazards.ensembles))
    return one_table(
        dict(zip(names, map(weight_table, hazards.ensembles), strict=True)), "regression"
    )
