"""Cross-fitted event and censoring curves, from any source."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from bayesstack.data.features import Encoder
from bayesstack.data.outcome import Survival
from bayesstack.data.risk_table import step_values
from bayesstack.data.values import read_curves, read_grid
from bayesstack.errors import InputError
from bayesstack.importance.cohort import digest
from bayesstack.learners.mixture import Mixture
from bayesstack.learners.outside import fit_weighted, lookup, seeded_clone
from bayesstack.learners.problems import Sample
from bayesstack.learners.solver import call
from bayesstack.metrics.predictions import survival_at
from bayesstack.progress import steps
from bayesstack.runtime import map_over, row_chunks
from bayesstack.survival.stacked_curves import StackedCurves
from bayesstack.survival.stacker import Stacker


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
    def read(cls, given: Nuisance, rows: int, index: pd.Index | None, folds: int) -> "GivenCurves":
        """Validate them."""
        grid, both = read_grid(given.grid), []
        for name in ("event_survival", "censoring_survival"):
            values = getattr(given, name)
            by_fold = values if np.ndim(values) == 3 else [values]
            if len(by_fold) not in (1, folds):
                raise InputError(f"{name} has curves for {len(by_fold)} folds, not {folds}.")
            both.append(np.array([read_curves(v, name, rows, index, len(grid)) for v in by_fold]))
        return cls(grid, np.stack(np.broadcast_arrays(*both), axis=1))

    def on(self, grid: np.ndarray) -> Callable[[Sample], Partial]:
        """See ``CurvePair``."""
        if grid.max() > self.grid[-1]:
            raise InputError(
                f"The curves end at {self.grid[-1]:g}, before the time {grid.max():g}. Extend "
                "their grid, or ask for earlier times."
            )
        return lambda sample: Partial(
            _given, step_values(self.grid, self.curves[:, :, sample.subjects], grid)
        )


def _given(table: Array, fold: Array) -> Array:
    return table[jnp.minimum(fold, len(table) - 1)]


@dataclass(frozen=True)
class FoldModels:
    """One curve from a model fitted to each training set, read ``shift`` later than asked."""

    models: tuple[Any, ...]
    shift: float

    def on(self, grid: np.ndarray) -> Callable[[Any], Partial]:
        """Like ``StackedCurves.on``, with one kind of curve."""

        def at(features: Any) -> Partial:
            frame, ones = features.to_frame(), np.ones((len(features), len(grid)))
            table = [
                ones if m is None else survival_at(m, frame, grid + self.shift) for m in self.models
            ]
            return Partial(lookup, np.array(table)[:, None])

        return at


@dataclass(frozen=True)
class CurvePair:
    """Where the two curves come from. With no model of its own, censoring is the event model's."""

    event: StackedCurves | FoldModels
    censoring: StackedCurves | FoldModels | None

    def on(self, grid: np.ndarray) -> Callable[[Sample], Partial]:
        """For some rows, a traceable function from a fold to 2 x subject x time on the grid."""
        event = self.event.on(grid)
        if self.censoring is None:
            return lambda sample: event(sample.features)
        censoring = self.censoring.on(grid)
        return lambda sample: Partial(paired, event(sample.features), censoring(sample.features))


def paired(event: Partial, censoring: Partial, *which: Array) -> Array:
    """The first curve of one model, and the last of another."""
    return jnp.stack([event(*which)[0], censoring(*which)[-1]])


def _fit_each_fold(
    estimator: Any, sample: Sample, outcome: Survival, weights: np.ndarray, censoring: bool
) -> StackedCurves | FoldModels:
    if estimator is None:
        return Stacker(Mixture()).fit(sample, outcome, weights)[0]
    if not isinstance(estimator, type) and hasattr(estimator, "stacker"):
        if estimator.retrospective:
            raise InputError("The nuisance has direction='retrospective', which vim cannot use.")
        seeded = replace(sample, seed=sample.seed + (estimator.random_state or 0))
        return estimator.stacker().fit(seeded, outcome, weights)[0]
    if isinstance(estimator, type) or not hasattr(estimator, "predict_survival_function"):
        raise InputError(
            f"nuisance is {estimator!r}, which gives no survival curves. Give a curve estimator, "
            "a pair of them, an earlier result.nuisance, or a bs.Nuisance."
        )
    shift = 0.0
    if censoring:
        # Censoring is now the event. Moving it a little later keeps true events first in a tie.
        if np.isin(outcome.time[outcome.event], outcome.time[~outcome.event]).any():
            shift = float(np.diff(np.unique(outcome.time)).min()) / 4
        outcome = Survival(outcome.time + shift * ~outcome.event, ~outcome.event)
    frame, models = sample.features.to_frame(), []
    for weight in steps(list(weights)):
        used, model = weight > 0, None
        if outcome.event[used].any():
            copy, y = seeded_clone(estimator, sample.seed), outcome[used].to_array()
            advice = "so it cannot be this nuisance."
            model = fit_weighted(copy, frame[used], y, weight[used], advice)
        models.append(model)
    return FoldModels(tuple(models), shift)


def fit_curves(nuisance: Any, sample: Sample, outcome: Survival, weights: np.ndarray) -> CurvePair:
    """Fit one estimator, or a pair, to each training set."""
    is_pair = isinstance(nuisance, list | tuple) and len(nuisance) == 2
    event, censoring = nuisance if is_pair else (nuisance, nuisance)
    first = _fit_each_fold(event, sample, outcome, weights, censoring=False)
    if event is censoring and isinstance(first, StackedCurves):
        return CurvePair(first, None)
    return CurvePair(first, _fit_each_fold(censoring, sample, outcome, weights, censoring=True))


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
        sample, count = Sample.of(features, np.ones(len(folds)), None, 0), int(folds.max()) + 1
        at, parts = self.curves[repeat].on(times), []
        for rows, real in row_chunks(len(folds), 2 * count * len(times)):
            curves = map_over(call, np.arange(count), at(sample[rows]))
            parts.append(curves[folds[rows], :, np.arange(len(rows))][:real])
        event, censoring = np.concatenate(parts).swapaxes(0, 1)
        return Nuisance(times, event, censoring, folds)
