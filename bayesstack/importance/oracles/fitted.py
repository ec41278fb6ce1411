"""The oracles' predictions, which the third stage produces and a result keeps for reuse.

``fit_oracles`` returns an ``OracleFit`` for each repeat, and ``Scoring`` judges it. A result
gathers them in a ``FittedOracles``, which a later call of ``vim`` can take in place of fitting.
"""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pandas as pd

from bayesstack.compute.arrays import Array, put
from bayesstack.errors import InputError, listing
from bayesstack.importance.inputs.comparisons import Comparisons


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OracleFit:
    """One repeat's predictions from every feature set.

    Both dictionaries map a target (see ``Measure.target``) to an array of set x time x subject.

    Attributes:
        predictions: The held-out predictions, from the fit without the subject's fold.
        learners: The table of the learners' weights in each regression.
        seen: For each of ``rows``, the predictions of a fit that was trained on it.
        trained: The weighted share of subjects on whom fits were trained.
        may_memorise: Whether the learner could reproduce its training outcomes.
        rows: The subjects on whom fits were trained, or ``None`` if ``seen`` has every subject.
    """

    predictions: dict[str, Array]
    learners: pd.DataFrame
    seen: dict[str, Array]
    trained: float
    may_memorise: bool
    rows: np.ndarray | None = None

    def in_sample(self, target: str) -> Array:
        """Return ``seen`` for every subject. Those that no fit saw keep their held-out values."""
        if self.rows is None:
            return self.seen[target]
        return put(self.predictions[target], np.s_[..., self.rows], self.seen[target])


@dataclass(frozen=True)
class FittedOracles:
    """The predictions behind a result. Pass it as ``oracle`` to reuse them, with their folds.

    Attributes:
        folds: The folds, as repeat x subject.
        fits: Each repeat's predictions.
        comparisons: The groups and feature sets that the predictions are for.
        times: The landmark times that they are for.
        features_digest: A checksum of the features.
        outcome_digest: A checksum of the outcome and the weights.
    """

    folds: np.ndarray
    fits: tuple[OracleFit, ...]
    comparisons: Comparisons
    times: np.ndarray
    features_digest: str
    outcome_digest: str

    def __repr__(self) -> str:
        count = len(self.comparisons.sets)
        return f"<FittedOracles: {count} feature sets, {len(self.fits)} repeat(s)>"

    def select(self, wanted: Comparisons, times: np.ndarray, targets: set[str]) -> list[OracleFit]:
        """Return each repeat's predictions for the sets and times of another analysis.

        An ``InputError`` is raised if any set, time or target is missing.
        """
        position_of = {key: k for k, key in enumerate(self.comparisons.identities())}
        sets = [position_of.get(key, -1) for key in wanted.identities()]
        columns = pd.Index(self.times).get_indexer(pd.Index(times))
        predicted = self.fits[0].seen
        if min(sets) < 0 or columns.min() < 0 or not targets <= set(predicted):
            raise InputError(
                f"The earlier oracles cover {self.comparisons.description} for "
                f"{listing(self.comparisons.labels)} at {listing(self.times)}, predicting "
                f"{listing(predicted)}. This analysis needs others: leave oracle out."
            )

        def selected(by_target: dict[str, Array]) -> dict[str, Array]:
            return {target: values[np.ix_(sets, columns)] for target, values in by_target.items()}

        return [
            replace(fit, predictions=selected(fit.predictions), seen=selected(fit.seen))
            for fit in self.fits
        ]
