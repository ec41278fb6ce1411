"""Each feature set's predictiveness and influence values, as a result keeps them.

``Question.influence`` builds them after scoring. They give the simultaneous bands and each set's
standard error, and later serve ``ImportanceResult.influence`` and ``ImportanceResult.compare``.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.compute.arrays import Array
from bayesstack.core.clusters import Clusters
from bayesstack.core.numbers import ratio
from bayesstack.core.streams import Stream
from bayesstack.importance.predictiveness.comparison import GUARD_VARIANCE

_DRAWS = 10_000  # Normal draws for a band's critical value. More of them lower its noise.


@dataclass(frozen=True)
class Influence:
    """The cells' predictiveness and influence values, and how each group combines them.

    A *cell* is a feature set on the folds that evaluate it. A group's gain is a contrast of cells.

    Attributes:
        values: For each measure, the held-out predictiveness as time x cell.
        influence: For each measure, the influence values as time x cell x subject.
        cells: Group x term: the cells in each group's contrast.
        coefficients: Group x term: the coefficient of each of those cells.
        subjects: The labels of the user's rows.
        cluster: Each subject's cluster number, if there are clusters.
        inflation: The factor by which a sum of squares is raised because clusters may be few.
    """

    values: tuple[Array, ...]
    influence: tuple[Array, ...]
    cells: Array
    coefficients: Array
    subjects: pd.Index
    cluster: np.ndarray | None = None
    inflation: float = 1.0

    def by_group(self) -> np.ndarray:
        """Return the influence values of the gains, as subject x measure x time x group."""
        shape = len(self.values), len(self.values[0]), len(self.cells), len(self.subjects)
        gain_influence = np.empty(shape)
        for measure, time, group in np.ndindex(shape[:3]):
            cell_influence = self.influence[measure][time, self.cells[group]]
            gain_influence[measure, time, group] = self.coefficients[group] @ cell_influence
        return np.moveaxis(gain_influence, -1, 0)

    def _terms(self, measure: int, cells: Array) -> np.ndarray:
        """Return time x cell x subject or cluster: terms whose squares sum to a variance."""
        values = self.influence[measure][:, cells]
        if self.cluster is None:
            return values
        return (
            Clusters.from_labels(self.cluster, np.ones(len(self.cluster))).sums(values)
            * self.inflation**0.5
        )

    def _covariance(
        self, measure: int, cells: Array, coefficients: Array, guarded: bool
    ) -> np.ndarray:
        """Return the time x time covariance of a weighted sum of cells.

        With ``guarded``, each cell gets independent noise, so that the variance does not vanish
        when the cells cancel.
        """
        parts = coefficients[:, None] * self._terms(measure, cells)
        summed, separate = parts.sum(1), parts.reshape(len(parts), -1)
        return summed @ summed.T + (GUARD_VARIANCE * separate @ separate.T if guarded else 0)

    def cell_errors(self, measure: int) -> np.ndarray:
        """Return the standard error of each cell's predictiveness, as time x cell."""
        cells = range(self.values[measure].shape[1])
        return np.hstack([np.sqrt((self._terms(measure, [k]) ** 2).sum(-1)) for k in cells])

    def band_levels(self, measure: int, guarded: bool, alpha: float) -> np.ndarray:
        """Return, for each group, the pointwise level that gives a simultaneous 1 - alpha band.

        The level comes from the largest standardised error over the times, in normal draws that
        have the estimates' correlation. It lies between Bonferroni's level and alpha.
        """
        times = len(self.values[measure])
        levels = []
        if times == 1:
            return np.full(len(self.cells), alpha)
        normal = Stream.BANDS.generator(0).standard_normal((times, _DRAWS))
        for cells, coefficients in zip(self.cells, self.coefficients, strict=True):
            covariance = self._covariance(measure, cells, coefficients, guarded)
            scale = ratio(1, np.sqrt(np.diag(covariance)))
            eigenvalues, eigenvectors = np.linalg.eigh(covariance * np.outer(scale, scale))
            root = (eigenvectors * np.sqrt(eigenvalues.clip(0))) @ eigenvectors.T
            levels.append(2 * special.ndtr(-np.quantile(abs(root @ normal).max(0), 1 - alpha)))
        return np.clip(levels, alpha / times, alpha)

    def variance(self, measure: int, groups: dict[int, float], guarded: bool) -> np.ndarray:
        """Return the variance, at each time, of a weighted sum of groups' gains.

        ``groups`` maps a group's position to its factor. A feature set that they share may cancel.
        """
        rows, factors = list(groups), np.array(list(groups.values()))[:, None]
        summed = np.bincount(self.cells[rows].ravel(), (factors * self.coefficients[rows]).ravel())
        cells = np.flatnonzero(summed)
        return np.diag(self._covariance(measure, cells, summed[cells], guarded))
