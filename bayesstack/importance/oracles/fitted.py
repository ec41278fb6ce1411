"""The oracles' predictions, as a result keeps them for reuse."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from bayesstack.compute.arrays import Array
from bayesstack.errors import InputError, listing
from bayesstack.importance.inputs.comparisons import Comparisons
from bayesstack.importance.oracles.regressions import Predictions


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

    @property
    def values(self) -> Predictions:
        """All but the learners' weights."""
        return Predictions(self.predictions, self.seen, self.trained, self.may_memorise)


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

    def select(
        self, repeat: int, wanted: Comparisons, times: np.ndarray, targets: set[str]
    ) -> OracleFit:
        """The predictions that another analysis needs, if they are all here."""
        fit = self.fits[repeat]
        known = {key: k for k, key in enumerate(self.comparisons.identities())}
        sets = [known.get(key, -1) for key in wanted.identities()]
        columns = pd.Index(self.times).get_indexer(pd.Index(times))
        if min(sets) < 0 or columns.min() < 0 or not targets <= set(fit.predictions):
            raise InputError(
                f"The earlier oracles cover {self.comparisons.description} for "
                f"{listing(self.comparisons.labels)} at {listing(self.times)}, predicting "
                f"{listing(fit.predictions)}. This analysis needs others: leave oracle out."
            )
        held_out, seen = (
            {target: values[np.ix_(sets, columns)] for target, values in whole.items()}
            for whole in (fit.predictions, fit.seen)
        )
        return OracleFit(held_out, fit.learners, seen, fit.trained, fit.may_memorise)
