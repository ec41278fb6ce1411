"""Fitting any curve estimator to each fold's training set, through its own ``fit`` method.

``importance.models`` does this for every nuisance but stacking, which fits all folds as one batch.
"""

from typing import Any

import numpy as np

from bayesstack.core.sample import Sample, Survival
from bayesstack.data.features import frame_of
from bayesstack.importance.curves.nuisance import FoldModels
from bayesstack.learners.outside import fit_weighted, seeded_clone
from bayesstack.progress import steps

# To break ties, censorings move later by the least gap between two times divided by this. They
# therefore never reach the next time.
_TIE_GAP_DIVISOR = 4


def is_ours(estimator: Any) -> bool:
    """Tell one of our curve estimators from another library's."""
    # An isinstance check would need the class, and importing that would import scikit-learn.
    return hasattr(estimator, "as_function")


def fit_each_fold(
    estimator: Any, sample: Sample, outcome: Survival, fit_weights: np.ndarray, censoring: bool
) -> FoldModels:
    """Fit a copy of an estimator, to the event or to censoring, for each row of ``fit_weights``."""
    shift = 0.0
    if censoring:
        # Censoring is now the event. Moving it a little later keeps true events first in a tie.
        if np.isin(outcome.time[outcome.event], outcome.time[~outcome.event]).any():
            shift = float(np.diff(np.unique(outcome.time)).min()) / _TIE_GAP_DIVISOR
        outcome = Survival(outcome.time + shift * ~outcome.event, ~outcome.event, outcome.entry)
    frame = frame_of(sample.features)
    models = []
    for weight in steps(list(fit_weights)):
        used = weight > 0
        fitted = None
        if outcome.wanted[used].any():
            copy = seeded_clone(estimator, sample.seed)
            y = outcome[used].to_array()
            advice = "so it cannot be this nuisance."
            if sample.cluster is not None and is_ours(copy):
                fitted = copy.fit(frame[used], y, weight[used], sample.cluster[used])
            else:
                fitted = fit_weighted(copy, frame[used], y, weight[used], advice)
        models.append(fitted)
    return FoldModels(tuple(models), shift, outcome.cause is not None)
