"""Finding the rows of a result's table again, after the user has sorted or edited it."""

import numpy as np
import pandas as pd

AXES = ["measure", "time", "group"]


def first_positions(table: pd.DataFrame, keys: pd.DataFrame) -> np.ndarray:
    """Where each row was among the keys: by its labels or, if some were renamed, by its index."""
    both = pd.concat([keys, table[AXES]], ignore_index=True)
    codes = [pd.factorize(both[axis], use_na_sentinel=False)[0] for axis in AXES]
    rows = pd.MultiIndex.from_arrays(codes)
    found = rows[: len(keys)].get_indexer(rows[len(keys) :])
    return found if (found >= 0).all() else table.index.to_numpy()


def in_grid_order(table: pd.DataFrame) -> pd.DataFrame:
    """By measure and then time, with the groups in the same order at each."""
    measure, group = (pd.factorize(table[axis])[0] for axis in ("measure", "group"))
    return table.iloc[np.lexsort((group, table["time"], measure))]
