"""Subjects laid out as chunk x inner fold x row, the shape that the core's regressions take."""

from dataclasses import dataclass

import numpy as np

from bayesstack.data.folds import side_by_side
from bayesstack.runtime import bucket


@dataclass(frozen=True)
class Layout:
    """Row numbers, and which of them are real. The first chunk is a random sample of each fold."""

    rows: np.ndarray
    real: np.ndarray

    @classmethod
    def of(cls, folds: np.ndarray, widest: int, rng: np.random.Generator) -> "Layout":
        """Lay out subjects by their folds, at most ``widest`` of a fold to a chunk."""
        largest = int(np.bincount(folds).max())
        chunks = -(-largest // widest)
        width = bucket(-(-largest // chunks), 32)
        order = rng.permutation(len(folds)) if chunks > 1 else np.arange(len(folds))
        rows, real = side_by_side(folds[order], chunks * width)
        return cls(*(a.reshape(-1, chunks, width).swapaxes(0, 1) for a in (order[rows], real)))

    def first(self) -> "Layout":
        """The first chunk, on which candidates are compared."""
        return Layout(self.rows[:1], self.real[:1])

    def weights(self, values: np.ndarray) -> np.ndarray:
        """From ... x subject to ... x chunk x fold x row, with zeros as padding."""
        return values[..., self.rows] * self.real

    def columns(self, values: np.ndarray) -> np.ndarray:
        """From ... x column x subject to ... x chunk x fold x column x row."""
        return np.ascontiguousarray(np.moveaxis(values[..., self.rows], -4, -2))

    def sample(self, most: int) -> np.ndarray:
        """About ``most`` real rows, from the first chunks."""
        chunks = max(most // self.rows[0].size, 1)
        return self.rows[:chunks][self.real[:chunks]]
