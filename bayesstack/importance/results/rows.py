"""Finding the rows of a result's table again, after the user has sorted or edited it.

``ImportanceResult`` uses this to line its arrays up with the table, and the printout to order it.
"""

import numpy as np
import pandas as pd

AXES = ["measure", "time", "group"]


def first_positions(table: pd.DataFrame, keys: pd.DataFrame) -> np.ndarray:
    """Return the position that each row had when the table was made.

    Rows are matched to ``keys`` by their labels or, if some labels were renamed, by their index.
    """
    both = pd.concat([keys, table[AXES]], ignore_index=True)
    codes = [pd.factorize(both[axis], use_na_sentinel=False)[0] for axis in AXES]
    rows = pd.MultiIndex.from_arrays(codes)
    positions = rows[: len(keys)].get_indexer(rows[len(keys) :])
    return positions if (positions >= 0).all() else table.index.to_numpy()


def in_grid_order(table: pd.DataFrame) -> pd.DataFrame:
    """Sort the rows by measure and then time, with the groups in the same order at each."""
    measure, group = (pd.factorize(table[axis])[0] for axis in ("measure", "group"))
    return table.iloc[np.lexsort((group, table["time"], measure))]
