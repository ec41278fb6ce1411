"""Tables of the learners' weights in fitted stacking.

They become a stacking estimator's ``summary_``, and ``importance.results.assembly`` adds them to
the result of an importance analysis.
"""

import numpy as np
import pandas as pd

from bayesstack.learners.ensembles.summary import one_table, weight_table
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.local_stacking import kinds_of_rows
from bayesstack.survival.stacked.stacked_curves import StackedCurves


def stacking_table(curves: StackedCurves) -> pd.DataFrame:
    """Tabulate each learner's weight and cross-validated loss by regression, averaged over folds.

    Global stacking's table goes on to its local hazards, and then to the share of the event's
    hazard that each kind of stacking has in the blend.
    """
    per_fold = len(curves.names)
    with_data = np.flatnonzero(np.isfinite(curves.knots).any((0, 2)))
    tables = {
        curves.names[number]: weight_table(curves.ensemble, slice(number, None, per_fold))
        for number in with_data.tolist() or [0]
    }
    table = one_table(tables, "regression")
    if curves.blend is None:
        return table
    share = float(curves.blend.share[:, 0].mean())
    blend = {"learner": ["global", "local"], "weight": [share, 1 - share], "failure": ""}
    blend_rows = pd.DataFrame(blend | {"regression": "blend"})
    return pd.concat([table, stacking_table(curves.blend.hazards), blend_rows], ignore_index=True)


def hazards_table(hazards: Hazards) -> pd.DataFrame:
    """Tabulate the learners' weights and losses for an importance analysis's default curves."""
    names = kinds_of_rows(len(hazards.ensembles))
    return one_table(
        dict(zip(names, map(weight_table, hazards.ensembles), strict=True)), "regression"
    )
