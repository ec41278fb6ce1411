"""The warning about columns that separate the outcomes of a binary regression.

With such a column, an unpenalised fit has no finite solution. ``TermSolver`` runs this check after
it has fitted a pooled problem with ``penalty=0``.
"""

import numpy as np

from bayesstack.core.pooled import stacked_counts
from bayesstack.errors import listing, warn
from bayesstack.learners.batches.problems import PooledProblem
from bayesstack.learners.batches.solver import Ensemble, Fit

# When columns separate only together, the warning names those whose standardised effect is above
# the largest one divided by this. Raising it names more columns.
_EFFECT_RATIO = 5


def _separating(values: np.ndarray, successes: np.ndarray, failures: np.ndarray) -> np.ndarray:
    """Return the columns along which, at every knot, no success is on the wrong side of a failure.

    Both directions are tried. A column in which every comparison is a tie does not count.
    """
    signed = np.hstack([values, -values])
    remaining = np.arange(signed.shape[1])
    is_strict = np.zeros(signed.shape[1], bool)
    for cases, controls in zip(successes > 0, failures > 0, strict=True):
        if cases.any() and controls.any() and len(remaining):
            of_cases, of_controls = (
                signed[np.ix_(cases, remaining)],
                signed[np.ix_(controls, remaining)],
            )
            is_strict[remaining] |= of_cases.max(0) > of_controls.min(0)
            remaining = remaining[of_cases.min(0) >= of_controls.max(0)]
    return remaining[is_strict[remaining]] % values.shape[1]


def warn_of_separation(name: str, problem: PooledProblem, fit: Fit) -> None:
    """Warn of any columns that separate the outcomes.

    Each column is checked alone. For a single fit with a single knot, the fitted log odds are
    checked too, which finds columns that separate only together.
    """
    features = problem.sample.features.values
    n_fits = len(problem.size)
    separating: set[int] = set()
    for number in range(n_fits if features.shape[1] else 0):
        spans, knots = problem.one(number)
        counts = stacked_counts(spans, knots.exposure)
        separating.update(_separating(features, *counts).tolist())
        if n_fits == 1 == len(knots.exposure) and not separating:
            log_odds = Ensemble.summed((fit,), (name,), 1).predict(problem.sample.features)[0]
            if len(_separating(log_odds.T, *counts)):
                centred = features - features.mean(0)
                effects = np.abs(np.linalg.lstsq(centred, log_odds[0])[0]) * centred.std(0)
                separating.update(np.flatnonzero(effects > effects.max() / _EFFECT_RATIO).tolist())
    if separating:
        labels = listing(problem.sample.features.labels[j] for j in sorted(separating))
        warn(
            f"In {name}, the column(s) {labels} separate the outcomes, so a coefficient is "
            "infinite and some risks are 0 or 1. Raise the penalty, or drop or merge them."
        )
