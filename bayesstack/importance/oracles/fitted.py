"""The oracles' predictions, as a result keeps them for reuse."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pandas as pd

from bayesstack.compute.arrays import Array
from bayesstack.errors import InputError, listing
from bayesstack.importance.inputs.comparisons import Comparisons


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OracleFit:
    """One repeat's predictions, by target, as set x time x subject.

    Attributes:
        predictions: From the fit without the subject's fold.
        learners: The learners' weights.
        seen: From a fit that was trained on the subject, if any was; otherwise the same again.
        trained: The weighted share of subjects on whom fits were trained.
        may_memorise: Whether the learner could reproduce its training outcomes.
    """

    predictions: dict[str, Array]
    learners: pd.DataFrame
    seen: dict[str, Array]
    trained: float
    may_memorise: bool


@dataclass(frozen=True)
class FittedOracles:
    """The predictions behind a result. Pass it as ``oracle`` to reuse them, with their folds."""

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
        """Return each repeat's predictions for another analysis, if they are all here."""
        known = {key: k for k, key in enumerate(self.comparisons.identities())}
        sets = [known.get(key, -1) for key in wanted.identities()]
        columns, predicted = pd.Index(self.times).get_indexer(pd.Index(times)), self.fits[0].seen
        if min(sets) < 0 or columns.min() < 0 or not targets <= set(predicted):
            raise InputError(
                f"The earlier oracles cover {self.comparisons.description} for "
                f"{listing(self.comparisons.labels)} at {listing(self.times)}, predicting "
                f"{listing(predicted)}. This analysis needs others: leave oracle out."
            )

        def selected(whole: dict[str, Array]) -> dict[str, Array]:
            return {target: values[np.ix_(sets, columns)] for target, values in whole.items()}

        return [
            replace(fit, predictions=selected(fit.predictions), seen=selected(fit.seen))
            for fit in self.fits
        ]
