"""Subjects laid out as chunk x inner fold x row, the shape that the core's regressions take."""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, bucket, namespace
from bayesstack.compute.mapping import compiled
from bayesstack.core.clusters import shuffled_rows
from bayesstack.core.folds import InnerFolds, balanced_folds, side_by_side, whole_cluster_folds
from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.errors import InputError
from bayesstack.learners.batches.problems import PooledProblem, Problem

_RANDOM_CHUNKS = 2  # those that screening and the Super Learner's weights may read
# From so many chunks, one fit without the first is validated; and from so many, it is also kept.
_ONE_HELD_OUT, _NO_REFIT = 4, 8


class Layout(NamedTuple):
    """Row numbers, and which of them are real. The first chunk is a random sample of each fold."""

    rows: np.ndarray
    real: np.ndarray

    @classmethod
    def by_inner_fold(cls, problem: Problem, folds: InnerFolds = 1) -> "Layout":
        """A problem's subjects by inner fold. A pooled chunk is narrower, as it has many knots."""
        sample, numbers = problem.sample, _fold_numbers(problem.sample, folds)
        count, largest = int(numbers.max()) + 1, int(np.bincount(numbers).max())
        widest = max((10_240 if isinstance(problem, PooledProblem) else 20_480) // count, 32)
        chunks, order = -(-largest // widest), np.arange(len(sample))
        width = bucket(-(-largest // chunks), 32)
        if chunks > 1:
            order = shuffled_rows(Stream.LAYOUT.generator(sample.seed), len(order), sample.cluster)
        rows, real = side_by_side(numbers[order], count, chunks * width)
        rows = order[rows]
        if chunks > _RANDOM_CHUNKS and isinstance(weights := problem.fit_weights, np.ndarray):
            # Subjects who are in the same fits go together, so that a fit can skip whole blocks.
            pattern = np.unique(np.packbits(weights > 0, axis=0), axis=1, return_inverse=True)[1]
            rest = np.s_[:, _RANDOM_CHUNKS * width :]
            keys = np.where(real, pattern.ravel()[rows], len(sample))[rest]
            rows[rest] = np.take_along_axis(rows[rest], np.argsort(keys, stable=True), 1)
        parts = rows, real
        return cls(*(a.reshape(-1, chunks, width).swapaxes(0, 1) for a in parts))

    def first(self) -> "Layout":
        """The first chunk, on which candidates are compared."""
        return Layout(self.rows[:1], self.real[:1])

    @compiled
    def weights(self, values: Array) -> Array:
        """From ... x subject to ... x chunk x fold x row, with zeros as padding."""
        return values[..., self.rows] * self.real

    @compiled
    def columns(self, values: Array) -> Array:
        """From ... x column x subject to ... x chunk x fold x column x row."""
        return namespace(values).moveaxis(values[..., self.rows], -4, -2)

    def without_each_fold(self, subjects: int) -> np.ndarray:
        """Fold x subject: 0 for its members here, and 1 for everybody else."""
        training = np.ones((self.rows.shape[1], subjects))
        training[np.nonzero(self.real)[1], self.rows[self.real]] = 0
        return training

    def training_sets(self, subjects: int) -> tuple[np.ndarray, np.ndarray]:
        """Who trains each fit as fit x subject, and the fit that predicts each inner fold.

        Fit 0 has everybody, and each other lacks one fold. But if the first chunk is a small part
        of the subjects, a single fit without that chunk serves every fold; and if it is a very
        small part, that is the only fit.
        """
        (chunks, folds, _), everybody = self.rows.shape, np.ones(subjects)
        if chunks >= _ONE_HELD_OUT:
            others = self.first().without_each_fold(subjects).min(0)
            if chunks >= _NO_REFIT:
                return others[None], np.zeros(folds, int)
            return np.vstack([everybody, others]), np.ones(folds, int)
        return np.vstack([everybody, self.without_each_fold(subjects)]), 1 + np.arange(folds)

    def sample(self, most: int) -> np.ndarray:
        """About ``most`` real rows, from the first chunks."""
        chunks = np.clip(most // self.rows[0].size, 1, _RANDOM_CHUNKS)
        return self.rows[:chunks][self.real[:chunks]]


def _fold_numbers(sample: Sample, folds: InnerFolds) -> np.ndarray:
    """The folds ignore the outcomes, so that a held-out outcome cannot move them."""
    if callable(folds):
        return np.unique(folds(sample), return_inverse=True)[1]
    if (n := len(sample)) < min(folds, 2):
        raise InputError("Cross-validating a learner needs at least 2 subjects, and there is 1.")
    rng = Stream.INNER_FOLDS.generator(sample.seed)
    if sample.cluster is not None:
        return whole_cluster_folds(sample.cluster, np.zeros(n), folds, rng)
    return np.asarray(balanced_folds(np.zeros(n), min(folds, n), rng.permutation(n)))
