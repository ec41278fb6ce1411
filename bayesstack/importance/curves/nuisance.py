"""Cross-fitted event and censoring curves, from any source."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from bayesstack.compute.arrays import to_host
from bayesstack.compute.chunks import by_own_fold
from bayesstack.compute.mapping import map_over
from bayesstack.core.risk_table import MOST_STEPS, step_values
from bayesstack.core.sample import Features, Survival
from bayesstack.data.features import Encoder, frame_of
from bayesstack.data.values import read_curves, read_grid, read_matrix
from bayesstack.errors import AnalysisWarning, InputError, listing
from bayesstack.importance.curves.late_entry import Entries, RowsCurves
from bayesstack.importance.curves.own_steps import on_own_steps
from bayesstack.importance.debiasing import CurvesAt
from bayesstack.importance.inputs.arguments import digest
from bayesstack.learners.batches.solver import call
from bayesstack.learners.outside import lookup
from bayesstack.metrics.predictions import incidence_at, last_follow_up, survival_at
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.stacked_curves import StackedCurves
from bayesstack.survival.tails import Tail, is_flat

_KINDS = "event_survival", "censoring_survival", "incidence"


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
        incidence: With competing causes, P(T <= t, the event of interest | x), likewise.
            ``event_survival`` is then the chance of no event of any cause.
        observation: With late entry, in place of ``censoring_survival``: an enrolled subject's
            chance of being at risk over that of surviving, as its mean in the step that ends at t.
    """

    grid: Any
    event_survival: Any
    censoring_survival: Any = None
    folds: Any = None
    incidence: Any = None
    observation: Any = None


@dataclass(frozen=True)
class GivenCurves:
    """The user's curves, as fold x kind x subject x time. One fold's may stand for all."""

    grid: np.ndarray
    curves: np.ndarray
    late: bool = False

    @classmethod
    def read(cls, given: Nuisance, outcome: Survival, index: pd.Index | None) -> "GivenCurves":
        """Validate those that an outcome needs."""
        late, competing = outcome.entry is not None, outcome.cause is not None
        names = ["event_survival", "observation" if late else "censoring_survival"]
        names += ["incidence"] * competing
        offered = [n for n in (*_KINDS, "observation") if getattr(given, n) is not None]
        if set(offered) != set(names):
            raise InputError(
                f"y has {'' if late else 'no '}late entry and {'' if competing else 'no '}"
                f"competing causes, so give the curves {listing(names)}, not {listing(offered)}."
            )
        grid, kinds = read_grid(given.grid), []
        for name in names:
            values = getattr(given, name)
            by_fold = values if np.ndim(values) == 3 else [values]
            kinds.append(
                np.array([_read(v, name, len(outcome), index, len(grid)) for v in by_fold])
            )
        if len({len(curves) for curves in kinds} - {1}) > 1:
            raise InputError(f"{listing(names)} have different numbers of folds.")
        if competing and (kinds[2] < kinds[0] - 1e-6).any():
            raise InputError("incidence and event_survival add up to more than 1.")
        return cls(grid, np.stack(np.broadcast_arrays(*kinds), axis=1), late)

    def check_folds(self, count: int) -> None:
        """Refuse curves for another number of folds."""
        if len(self.curves) not in (1, count):
            raise InputError(f"There are curves for {len(self.curves)} folds, not {count}.")

    @property
    def last(self) -> float:
        """Where the curves end."""
        return float(self.grid[-1])

    def on(self, grid: np.ndarray, fine: bool = False) -> CurvesAt:
        """See ``CurvePair``."""
        if grid.max() > self.grid[-1]:
            raise InputError(
                f"The curves end at {self.grid[-1]:g}, before the time {grid.max():g}. Extend "
                "their grid, or ask for earlier times."
            )

        def at(_: Features, rows: np.ndarray) -> Partial:
            curves = step_values(self.grid, self.curves[:, :, rows], grid)
            if self.late:
                curves[:, 1] = self.curves[:, 1, rows][..., np.searchsorted(self.grid, grid)]
            return Partial(_given, curves)

        return at


def _read(values: Any, name: str, *shape: Any) -> np.ndarray:
    if name.endswith("survival"):
        return read_curves(values, name, *shape)
    curves = read_matrix(values, name, *shape)
    if name == "incidence":
        return read_curves(1 - curves, "One minus incidence", *shape)
    if (curves < 0).any():
        raise InputError("observation is negative somewhere. Give a ratio of two chances.")
    return curves


def _given(table: Array, fold: Array) -> Array:
    return table[jnp.minimum(fold, len(table) - 1)]


@dataclass(frozen=True)
class FoldModels:
    """One curve from a model fitted to each training set, read ``shift`` later than asked."""

    models: tuple[Any, ...]
    shift: float
    competing: bool = False

    def on(self, grid: np.ndarray) -> Callable[[Features], Partial]:
        """Like ``StackedCurves.on``. Its own curve stands for the censoring curve too."""

        def of_model(model: Any, frame: pd.DataFrame) -> list[np.ndarray]:
            if model is None:
                return [np.ones((len(frame), len(grid)))] * (2 + self.competing)
            survival = survival_at(model, frame, grid + self.shift)
            if not self.competing:
                return [survival, survival]
            return [survival, survival, 1 - incidence_at(model, frame, grid, 1)]

        def at(features: Features) -> Partial:
            frame = frame_of(features)
            with warnings.catch_warnings():  # the most extreme subject is held out of some fold
                warnings.filterwarnings("ignore", "The model never saw a value", AnalysisWarning)
                return Partial(lookup, np.array([of_model(model, frame) for model in self.models]))

        return at


type CurveModels = Hazards | StackedCurves | FoldModels
"""What has been fitted to each training set."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CurvePair:
    """Where the two curves come from. With no model of its own, censoring is the event model's."""

    event: CurveModels
    censoring: CurveModels | None
    entries: Entries | None = None

    def joined(
        self, read: Callable[[CurveModels, np.ndarray], RowsCurves], grid: np.ndarray, fine: bool
    ) -> RowsCurves:
        """What debiasing needs, from the curves that ``read`` gives for each of the ``parts``.

        Unless the grid is known to be ``fine``, they are made on the cohort's own times.
        """
        if not fine and len(observed := self._observed()):
            on_steps = partial(self.joined, read, fine=True)
            return on_own_steps(on_steps, observed, grid, self.entries)
        parts = [read(part, grid) for part in self.parts]

        def both(features: Features) -> Partial:
            return Partial(_paired, *(part(features) for part in parts))

        curves = both if len(parts) > 1 else parts[0]
        return curves if self.entries is None else self.entries.applied_to(curves, grid)

    def _observed(self) -> np.ndarray:
        """The times of exit and entry that are on record. A ``FoldModels`` keeps its own."""
        times = [_exit_times(part) for part in self.parts if not isinstance(part, FoldModels)]
        if self.entries is not None:
            times += [self.entries.outcome.time, _exit_times(self.entries.curves)]
        return np.concatenate([[], *to_host(times)])

    @property
    def last(self) -> float:
        """The last follow-up in any training set."""
        if isinstance(self.event, FoldModels):
            return max(last_follow_up(model) for model in self.event.models if model is not None)
        return float(_exit_times(self.event).max())

    @property
    def parts(self) -> list[CurveModels]:
        """The event model, and any censoring model."""
        return [self.event] if self.censoring is None else [self.event, self.censoring]

    @property
    def late(self) -> bool:
        """Whether subjects entered late."""
        return self.entries is not None

    def on(self, grid: np.ndarray, fine: bool = False) -> CurvesAt:
        """The curves on a grid. See ``joined``."""
        curves = self.joined(lambda part, times: part.on(times), grid, fine)
        return lambda features, _: curves(features)


def _exit_times(part: Hazards | StackedCurves) -> np.ndarray:
    times = to_host((part.table if isinstance(part, Hazards) else part.tables).times)
    return times[np.isfinite(times)]


def _paired(event: Partial, censoring: Partial, *which: Array) -> Array:
    return event(*which).at[1].set(censoring(*which)[1])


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

    def out_of_fold(
        self, X: Any, grid: Any, repeat: int = 0, *, tail: str | None = None
    ) -> Nuisance:
        """Each subject's curves from the fit without its fold. X must be the one analysed.

        ``tail`` says what lies past the cohort's last follow-up, as it does for a curve estimator.
        """
        features, times, curves = self.encoder.transform(X), read_grid(grid), self.curves[repeat]
        if digest(features.labels, features.values) != self.features_digest:
            raise InputError("X differs from the features that these curves were fitted to.")
        known, folds = Tail() if is_flat(tail) else Tail(curves.last), self.folds[repeat]
        at, width = curves.on(times), 4 * (len(times) + MOST_STEPS)

        def of_rows(rows: np.ndarray, own: np.ndarray) -> np.ndarray:
            return map_over(call, own, at(features[rows], rows)).swapaxes(-1, -2)

        found = by_own_fold(of_rows, folds, int(folds.max()) + 1, width, features.values)
        found = np.moveaxis(found[:3], -1, 0)  # other causes have no part in the analysis
        ended = found[:, [0, 0 if curves.late else 1, 0][: found.shape[1]]]
        if np.isnan(found := known.applied(found, ended, times)).any():
            known.warn()
        event, second, *free_of = found.swapaxes(0, 1)
        censoring, observation = (None, second) if curves.late else (second, None)
        incidence = 1 - free_of[0] if free_of else None
        return Nuisance(times, event, censoring, folds, incidence, observation)
