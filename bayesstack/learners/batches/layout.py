"""The arrangement of subjects as chunk x inner fold x row, which the core's regressions take.

Inner folds are those on which a learner is cross-validated. Chunks bound the memory that a large
cohort needs. The Super Learner makes one ``Layout`` and passes it to each member's
``cross_validate``, and then compares the members on the first chunk alone.
"""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, bucket, namespace
from bayesstack.compute.sizes import is_small, padded_rows
from bayesstack.core.clusters import shuffled_rows
from bayesstack.core.folds import InnerFolds, balanced_folds, side_by_side, whole_cluster_folds
from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.errors import InputError
from bayesstack.learners.batches.problems import PooledProblem, Problem

# This many leading chunks keep their random subjects, because screening and the Super Learner's
# weights may read them as a sample of the cohort.
_RANDOM_CHUNKS = 2
# The next two save time in a large cohort, as the "validation" trial of benchmarks/ablation.py
# shows. From this many chunks, one fit without the first chunk replaces a fit for each inner fold.
_ONE_HELD_OUT = 4
# From this many chunks, that fit is also the final one, and nothing is refitted on all subjects.
_NO_REFIT = 8
# A chunk has about this many subjects at most. A pooled regression has fewer, because each subject
# has a value at every knot. Raising them takes more memory, and compares candidates on more rows.
_POOLED_CHUNK_ROWS = 10_240
_REAL_CHUNK_ROWS = 20_480
# Each fold of a chunk is padded to at least this many rows, so small cohorts share compiled code.
_FEWEST_ROWS = 32


class Layout(NamedTuple):
    """The subjects' places in an array of chunk x inner fold x row.

    The first chunk is a random sample of each fold.

    Attributes:
        rows: The number of the subject in each place.
        real: Whether each place holds a subject, rather than padding.
    """

    rows: np.ndarray
    real: np.ndarray

    @classmethod
    def by_inner_fold(cls, problem: Problem, folds: InnerFolds = 1) -> "Layout":
        """Divide a problem's subjects into inner folds, and the folds into chunks."""
        sample = problem.sample
        fold_numbers = _fold_numbers(problem.sample, folds)
        n_folds = int(fold_numbers.max()) + 1
        largest_fold = int(np.bincount(fold_numbers).max())
        widest = max(
            (_POOLED_CHUNK_ROWS if isinstance(problem, PooledProblem) else _REAL_CHUNK_ROWS)
            // n_folds,
            _FEWEST_ROWS,
        )
        chunks = -(-largest_fold // widest)
        order = np.arange(len(sample))
        width = bucket(-(-largest_fold // chunks), _FEWEST_ROWS)
        if chunks == 1 and is_small(sample.values):
            width = -(-padded_rows(largest_fold * n_folds, sample.values) // n_folds)
        if chunks > 1:
            order = shuffled_rows(Stream.LAYOUT.generator(sample.seed), len(order), sample.cluster)
        rows, real = side_by_side(fold_numbers[order], n_folds, chunks * width)
        rows = order[rows]
        if chunks > 1 and isinstance(weights := problem.fit_weights, np.ndarray):
            # Subjects who are in the same fits go together, so that a fit can skip runs of them.
            pattern = np.unique(np.packbits(weights > 0, axis=0), axis=1, return_inverse=True)[1]
            stretch = np.minimum(np.arange(chunks * width) // width, _RANDOM_CHUNKS)
            keys = pattern.ravel()[rows], np.broadcast_to(stretch, rows.shape), ~real
            rows = np.take_along_axis(rows, np.lexsort(keys), 1)
        parts = rows, real
        return cls(*(a.reshape(-1, chunks, width).swapaxes(0, 1) for a in parts))

    def first(self) -> "Layout":
        """Return the first chunk, on which candidates are compared."""
        return Layout(self.rows[:1], self.real[:1])

    def weights(self, values: Array) -> Array:
        """Rearrange ... x subject as ... x chunk x fold x row, with zeros in the padding."""
        return values[..., self.rows] * self.real

    def columns(self, values: Array) -> Array:
        """Rearrange ... x column x subject as ... x chunk x fold x column x row."""
        return namespace(values).moveaxis(values[..., self.rows], -4, -2)

    def without_each_fold(self, subjects: int) -> np.ndarray:
        """Return fold x subject weights: 0 for the fold's members in this layout, and else 1."""
        training = np.ones((self.rows.shape[1], subjects))
        training[np.nonzero(self.real)[1], self.rows[self.real]] = 0
        return training

    def training_sets(self, subjects: int) -> tuple[np.ndarray, np.ndarray]:
        """Return 0/1 training weights (fit x subject), and the fit that predicts each inner fold.

        Usually fit 0 has every subject, and each other fit leaves out one fold. If the first chunk
        is a small part of the cohort, a single fit without that chunk predicts every fold. If it is
        a very small part, that is the only fit.
        """
        chunks, folds, _ = self.rows.shape
        everybody = np.ones(subjects)
        if chunks >= _ONE_HELD_OUT:
            outside_first_chunk = self.first().without_each_fold(subjects).min(0)
            if chunks >= _NO_REFIT:
                return outside_first_chunk[None], np.zeros(folds, int)
            return np.vstack([everybody, outside_first_chunk]), np.ones(folds, int)
        return np.vstack([everybody, self.without_each_fold(subjects)]), 1 + np.arange(folds)

    def sample(self, most: int) -> np.ndarray:
        """Return the numbers of a random sample of about ``most`` subjects, in whole chunks."""
        chunks = np.clip(most // self.rows[0].size, 1, _RANDOM_CHUNKS)
        return self.rows[:chunks][self.real[:chunks]]


def _fold_numbers(sample: Sample, folds: InnerFolds) -> np.ndarray:
    """Return each subject's inner fold.

    The folds are drawn without the outcomes, so that a held-out outcome cannot move them.
    """
    if callable(folds):
        return np.unique(folds(sample), return_inverse=True)[1]
    if (n := len(sample)) < min(folds, 2):
        raise InputError("Cross-validating a learner needs at least 2 subjects, and there is 1.")
    rng = Stream.INNER_FOLDS.generator(sample.seed)
    if sample.cluster is not None:
        return whole_cluster_folds(sample.cluster, np.zeros(n), folds, rng)
    return np.asarray(balanced_folds(np.zeros(n), min(folds, n), rng.permutation(n)))
