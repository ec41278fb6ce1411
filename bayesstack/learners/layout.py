"""Subjects laid out as chunk x inner fold x row, the shape that the core's regressions take."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesstack.data.folds import balanced_folds, read_folds, side_by_side
from bayesstack.data.values import generator, whole_number
from bayesstack.errors import InputError
from bayesstack.learners.problems import PooledProblem, Problem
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

    def training_sets(self, subjects: int) -> tuple[np.ndarray, np.ndarray]:
        """Who trains each fit as fit x subject, and the fit that predicts each inner fold.

        Fit 0 has everybody, and each other lacks one fold. But if the first chunk is a small part
        of the subjects, a single fit without that chunk serves every fold.
        """
        chunks, folds, _ = self.rows.shape
        predictor = np.ones(folds, int) if chunks >= 4 else 1 + np.arange(folds)
        left_out = self.first() if chunks >= 4 else self
        training = np.ones((predictor.max() + 1, subjects))
        for fold, fit in enumerate(predictor):
            training[fit, left_out.rows[:, fold][left_out.real[:, fold]]] = 0
        return training, predictor

    def sample(self, most: int) -> np.ndarray:
        """About ``most`` real rows, from the first chunks."""
        chunks = max(most // self.rows[0].size, 1)
        return self.rows[:chunks][self.real[:chunks]]


def layout_for(problem: Problem, folds: np.ndarray | None) -> Layout:
    """A problem's subjects by inner fold. A pooled chunk is narrower, since it has many knots."""
    folds = np.zeros(len(problem.sample), int) if folds is None else folds
    rows = 10_240 if isinstance(problem, PooledProblem) else 20_480
    return Layout.of(folds, max(rows // (folds.max() + 1), 32), generator(problem.sample.seed, 1))


def inner_folds(problem: Problem, folds: Any) -> Layout:
    """The layout for a number of folds, or for a label on each of the user's rows."""
    # The folds ignore the outcomes, so that a held-out outcome cannot move them.
    sample = problem.sample
    n, rng = len(sample), generator(sample.seed, 2)
    if np.ndim(folds) == 0:
        count = min(whole_number(folds, "folds", 2), n)
        if count < 2:
            raise InputError(
                "Cross-validating a learner needs at least 2 subjects, and there is 1."
            )
        return layout_for(problem, balanced_folds(np.zeros(n), count, rng))
    labels = read_folds(folds, np.zeros(sample.cohort), sample.index, rng)[sample.subjects]
    return layout_for(problem, np.unique(labels, return_inverse=True)[1])
