"""Functions of the features: the effects that the test looks for, and what may explain them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import svds

from bayesstack.data.features import Features
from bayesstack.learners.basis import SQUARE, Basis

_MOST_CURVES, _MOST_NUMBERS = 6, 60_000_000
_MOST_COMPONENTS = 50


def standardise(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each row with mean 0 and variance 1, under weights that sum to one; zeros if constant."""
    mean = rows @ weight
    rows = rows - mean[:, None]
    scale = np.sqrt(np.einsum("kn,kn,n->k", rows, rows, weight))
    rows /= np.where(scale > 1e-9 * np.abs(mean), scale, np.inf)[:, None]
    return rows


def strongest(strength: np.ndarray, count: int | np.integer) -> np.ndarray:
    """The positions of the largest values, from the largest down."""
    return np.argsort(-strength, kind="stable")[:count]


@dataclass(frozen=True)
class Dictionary:
    """Standardised functions of single columns. A constant column has none.

    Attributes:
        rows: Function x subject.
        source: The encoded column behind each function.
        owner: The feature behind it.
        is_trend: Which are a column itself or, if that is skewed, its normal score.
        is_bend: Which are the square of a trend. The rest are cosines, and skewed columns.
        weight: The subjects' weights, which sum to one.
    """

    rows: np.ndarray
    source: np.ndarray
    owner: np.ndarray
    is_trend: np.ndarray
    is_bend: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, features: Features, weight: np.ndarray) -> "Dictionary":
        """With fewer curves in a very large table."""
        values, weight = features.values, weight / weight.sum()
        curves = int(np.clip(_MOST_NUMBERS // max(values.size, 1) - 2, 0, _MOST_CURVES))
        basis = Basis.fit(values, weight, curves)
        rows, source = standardise(basis.columns(values)[1:], weight), basis.source[1:]
        is_trend = np.isin(np.arange(1, len(basis.source)), basis.carriers)
        return cls(
            rows, source, features.owner[source], is_trend, basis.shape[1:] == SQUARE, weight
        )

    @cached_property
    def size(self) -> float:
        """The effective number of subjects."""
        return float(1 / (self.weight @ self.weight))

    def trends(self, columns: np.ndarray) -> np.ndarray:
        """The positions of the trends of the encoded columns in a mask."""
        return np.flatnonzero(self.is_trend & columns[self.source])

    @cached_property
    def _single(self) -> np.ndarray:
        return self.rows.astype(np.float32)  # enough for screening, which memory's speed limits

    def strength(self, values: np.ndarray) -> np.ndarray:
        """Variable x function: squared correlations."""
        weighted = (standardise(values, self.weight) * self.weight).astype(np.float32)
        return np.square(weighted @ self._single.T)

    @cached_property
    def _loadings(self) -> np.ndarray:
        trends = self.rows[self.is_trend] * np.sqrt(self.weight)
        count = min(int(self.size / 8) + 1, _MOST_COMPONENTS, min(trends.shape) - 1)
        return svds(trends, count, random_state=0, return_singular_vectors="u")[0].T

    def linear_part(self, columns: np.ndarray) -> np.ndarray:
        """Those columns' trends or, if too many, their parts of the principal components."""
        trends = self.rows[self.trends(columns)]
        if len(trends) <= max(self.size / 2, 1):
            return trends
        return self._loadings[:, columns[self.source[self.is_trend]]] @ trends
