"""Finding the columns that leave an unpenalised binary regression with no finite solution."""

import numpy as np

from bayesstack.compute.arrays import to_host
from bayesstack.core.pooled import stacked_counts
from bayesstack.errors import listing, warn
from bayesstack.learners.batches.problems import PooledProblem
from bayesstack.learners.batches.solver import Ensemble, Fit


def _separating(values: np.ndarray, successes: np.ndarray, failures: np.ndarray) -> np.ndarray:
    """The columns along which, at every knot, no success is on the wrong side of a failure."""
    signed = np.hstack([values, -values])
    left, is_strict = np.arange(signed.shape[1]), np.zeros(signed.shape[1], bool)
    for cases, controls in zip(successes > 0, failures > 0, strict=True):
        if cases.any() and controls.any() and len(left):
            high, low = signed[np.ix_(cases, left)], signed[np.ix_(controls, left)]
            is_strict[left] |= high.max(0) > low.min(0)
            left = left[high.min(0) >= low.max(0)]
    return left[is_strict[left]] % values.shape[1]


def warn_of_separation(name: str, problem: PooledProblem, fit: Fit) -> None:
    """Name the columns that separate alone; or, with a single knot, those that do so together."""
    features, fits = to_host(problem.sample.features.values), len(problem.size)
    found: set[int] = set()
    for number in range(fits if features.shape[1] else 0):
        spans, knots = to_host(problem.one(number))
        counts = stacked_counts(spans, knots.exposure)
        found.update(_separating(features, *counts).tolist())
        if fits == 1 == len(knots.exposure) and not found:
            odds = to_host(Ensemble.summed((fit,), (name,), 1).predict(problem.sample.features))[0]
            if len(_separating(odds.T, *counts)):
                centred = features - features.mean(0)
                effects = np.abs(np.linalg.lstsq(centred, odds[0])[0]) * centred.std(0)
                found.update(np.flatnonzero(effects > effects.max() / 5).tolist())
    if found:
        labels = listing(problem.sample.features.labels[j] for j in sorted(found))
        warn(
            f"In {name}, the column(s) {labels} separate the outcomes, so a coefficient is "
            "infinite and some risks are 0 or 1. Raise the penalty, or drop or merge them."
        )
