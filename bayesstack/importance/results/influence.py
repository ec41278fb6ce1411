"""Each feature set's predictiveness and influence values, as a result keeps them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.compute.arrays import Array
from bayesstack.core.clusters import Clusters
from bayesstack.core.numbers import ratio
from bayesstack.core.streams import Stream
from bayesstack.importance.predictiveness.comparison import GUARD

_DRAWS = 10_000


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
        inflation: See ``Clusters``.
    """

    values: tuple[Array, ...]
    influence: tuple[Array, ...]
    cells: Array
    coefficients: Array
    subjects: pd.Index
    cluster: np.ndarray | None = None
    inflation: float = 1.0

    def by_group(self) -> np.ndarray:
        """Subject x measure x time x group."""
        shape = len(self.values), len(self.values[0]), len(self.cells), len(self.subjects)
        found = np.empty(shape)
        for measure, time, group in np.ndindex(shape[:3]):
            own = self.influence[measure][time, self.cells[group]]
            found[measure, time, group] = self.coefficients[group] @ own
        return np.moveaxis(found, -1, 0)

    def _terms(self, measure: int, cells: Array) -> np.ndarray:
        """Time x cell x subject or cluster: independent terms, whose squares sum to a variance."""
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
        """Time x time, for a sum of cells. The guard is independent noise in each."""
        parts = coefficients[:, None] * self._terms(measure, cells)
        whole, apart = parts.sum(1), parts.reshape(len(parts), -1)
        return whole @ whole.T + (2 * GUARD**2 * apart @ apart.T if guarded else 0)

    def cell_errors(self, measure: int) -> np.ndarray:
        """Time x cell: the standard error of each predictiveness."""
        cells = range(self.values[measure].shape[1])
        return np.hstack([np.sqrt((self._terms(measure, [k]) ** 2).sum(-1)) for k in cells])

    def band_levels(self, measure: int, guarded: bool, alpha: float) -> np.ndarray:
        """For each group, the level at which its intervals hold at all times with 1 - alpha.

        It comes from the largest standardised deviation, under normal multipliers.
        """
        times, levels = len(self.values[measure]), []
        if times == 1:
            return np.full(len(self.cells), alpha)
        normal = Stream.BANDS.generator(0).standard_normal((times, _DRAWS))
        for cells, coefficients in zip(self.cells, self.coefficients, strict=True):
            covariance = self._covariance(measure, cells, coefficients, guarded)
            scale = ratio(1, np.sqrt(np.diag(covariance)))
            values, vectors = np.linalg.eigh(covariance * np.outer(scale, scale))
            root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
            levels.append(2 * special.ndtr(-np.quantile(abs(root @ normal).max(0), 1 - alpha)))
        return np.clip(levels, alpha / times, alpha)

    def variance(self, measure: int, groups: dict[int, float], guarded: bool) -> np.ndarray:
        """At each time, that of a sum of groups with these factors. A shared set may cancel."""
        rows, factors = list(groups), np.array(list(groups.values()))[:, None]
        summed = np.bincount(self.cells[rows].ravel(), (factors * self.coefficients[rows]).ravel())
        cells = np.flatnonzero(summed)
        return np.diag(self._covariance(measure, cells, summed[cells], guarded))
