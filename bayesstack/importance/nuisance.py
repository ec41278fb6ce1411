"""Cross-fitted event and censoring curves, from any source."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.chunks import row_chunks
from bayesstack.core.estimation.debiasing import CurvesAt
from bayesstack.core.fitting.solver import call
from bayesstack.core.mapping import map_over
from bayesstack.core.sample import Features
from bayesstack.core.stacking.risk_table import step_values
from bayesstack.core.stacking.stacked_curves import StackedCurves
from bayesstack.data.features import Encoder, frame_of
from bayesstack.data.values import read_curves, read_grid
from bayesstack.errors import InputError
from bayesstack.importance.arguments import digest
from bayesstack.learners.outside import lookup
from bayesstack.metrics.predictions import survival_at


@dataclass(frozen=True)
class Nuisance:
    """Event and censoring curves of your own.

    Attributes:
        grid: Increasing times. The curves are read as steps, which are 1 before the first.
        event_survival: P(T > t | x) as subject x time, each row from a model fitted without that
            subject's fold. Or fold x subject x time, each fold's model at every subject: only
            that form keeps a fold's outcomes wholly out of the oracles that predict it.
        censoring_survival: P(C > t | x), likewise.
        folds: The fold label of each row, if the curves were cross-fitted.
    """

    grid: Any
    event_survival: Any
    censoring_survival: Any
    folds: Any = None


@dataclass(frozen=True)
class GivenCurves:
    """The user's curves, as fold x 2 x subject x time. One fold's may stand for all."""

    grid: np.ndarray
    curves: np.ndarray

    @classmethod
    def read(cls, given: Nuisance, rows: int, index: pd.Index | None) -> "GivenCurves":
        """Validate them."""
        grid, both = read_grid(given.grid), []
        for name in ("event_survival", "censoring_survival"):
            values = getattr(given, name)
            by_fold = values if np.ndim(values) == 3 else [values]
            both.append(np.array([read_curves(v, name, rows, index, len(grid)) for v in by_fold]))
        if len({len(curves) for curves in both} - {1}) > 1:
            raise InputError(
                "event_survival and censoring_survival have different numbers of folds."
            )
        return cls(grid, np.stack(np.broadcast_arrays(*both), axis=1))

    def check_folds(self, count: int) -> None:
        """Refuse curves for another number of folds."""
        if len(self.curves) not in (1, count):
            raise InputError(f"There are curves for {len(self.curves)} folds, not {count}.")

    def on(self, grid: np.ndarray) -> CurvesAt:
        """See ``CurvePair``."""
        if grid.max() > self.grid[-1]:
            raise InputError(
                f"The curves end at {self.grid[-1]:g}, before the time {grid.max():g}. Extend "
                "their grid, or ask for earlier times."
            )
        return lambda _, rows: Partial(
            _given, step_values(self.grid, self.curves[:, :, rows], grid)
        )


def _given(table: Array, fold: Array) -> Array:
    return table[jnp.minimum(fold, len(table) - 1)]


@dataclass(frozen=True)
class FoldModels:
    """One curve from a model fitted to each training set, read ``shift`` later than asked."""

    models: tuple[Any, ...]
    shift: float

    def on(self, grid: np.ndarray) -> Callable[[Features], Partial]:
        """Like ``StackedCurves.on``, with one kind of curve."""

        def at(features: Features) -> Partial:
            frame, ones = frame_of(features), np.ones((len(features), len(grid)))
            table = [
                ones if m is None else survival_at(m, frame, grid + self.shift) for m in self.models
            ]
            return Partial(lookup, np.array(table)[:, None])

        return at


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CurvePair:
    """Where the two curves come from. With no model of its own, censoring is the event model's."""

    event: StackedCurves | FoldModels
    censoring: StackedCurves | FoldModels | None

    def on(self, grid: np.ndarray) -> CurvesAt:
        """Both curves on a grid."""
        event = self.event.on(grid)
        if self.censoring is None:
            return lambda features, _: event(features)
        censoring = self.censoring.on(grid)
        return lambda features, _: Partial(paired, event(features), censoring(features))


def paired(event: Partial, censoring: Partial, *which: Array) -> Array:
    """The first curve of one model, and the last of another."""
    return jnp.stack([event(*which)[0], censoring(*which)[-1]])


@dataclass(frozen=True)
class FittedNuisance:
    """The curves behind a result. Pass it as ``nuisance`` to reuse them, with their folds.

    Attributes:
        folds: Repeat x subject.
        curves: The fitted curves of each repeat.
        encoder: How the features were encoded.
        features_digest: A checksum of the features.
        outcome_digest: A checksum of the outcome and the weights.
    """

    folds: np.ndarray
    curves: tuple[CurvePair | GivenCurves, ...]
    encoder: Encoder
    features_digest: str
    outcome_digest: str

    def __repr__(self) -> str:
        repeats, rows = self.folds.shape
        count = self.folds.max() + 1
        return f"<FittedNuisance: {rows:,} subjects, {count} folds, {repeats} repeat(s)>"

    def out_of_fold(self, X: Any, grid: Any, repeat: int = 0) -> Nuisance:
        """Each subject's curves from the fit without its fold. X must be the one analysed."""
        features, times, folds = self.encoder.transform(X), read_grid(grid), self.folds[repeat]
        if digest(features.labels, features.values) != self.features_digest:
            raise InputError("X differs from the features that these curves were fitted to.")
        count = int(folds.max()) + 1
        at, parts = self.curves[repeat].on(times), []
        for rows, real in row_chunks(len(folds), 2 * count * len(times)):
            curves = map_over(call, np.arange(count), at(features[rows], rows))
            parts.append(curves[folds[rows], :, np.arange(len(rows))][:real])
        event, censoring = np.concatenate(parts).swapaxes(0, 1)
        return Nuisance(times, event, censoring, folds)
