"""Each feature set's predictiveness and influence values, as a result keeps them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesstack.core.arrays import Array


@dataclass(frozen=True)
class Influence:
    """A *cell* is a feature set on the folds that evaluate it, and a group is a contrast of cells.

    Attributes:
        values: For each measure, time x cell: the held-out predictiveness.
        influence: For each measure, time x cell x subject.
        cells: Group x term: the cells that each group sums.
        coefficients: Theirs in that sum.
        subjects: The labels of the user's rows.
        cluster: Their clusters, numbered, if there are any.
    """

    values: tuple[Array, ...]
    influence: tuple[Array, ...]
    cells: Array
    coefficients: Array
    subjects: pd.Index
    cluster: np.ndarray | None = None

    def by_group(self) -> np.ndarray:
        """Subject x measure x time x group."""
        shape = len(self.values), len(self.values[0]), len(self.cells), len(self.subjects)
        found = np.empty(shape)
        for measure, time, group in np.ndindex(shape[:3]):
            own = self.influence[measure][time, self.cells[group]]
            found[measure, time, group] = self.coefficients[group] @ own
        return np.moveaxis(found, -1, 0)
