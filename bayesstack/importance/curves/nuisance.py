"""The containers of cross-fitted event and censoring curves, which the first stage produces.

The user sees two of them: ``Nuisance`` holds curves as arrays, and ``FittedNuisance`` is a result's
``nuisance``. Within the pipeline, ``CurveSource`` gives each repeat either a ``GivenCurves`` or a
``CurvePair``, and debiasing reads both through their method ``on``.

In an array of curves, the axis *kind* has survival, then censoring and, with competing causes, one
minus the incidence. With late entry, K (see ``late_entry``) takes the place of censoring.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesstack.compute.arrays import Array
from bayesstack.compute.chunks import by_own_fold
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Lookup, Predictor, call, predictor
from bayesstack.compute.threads import note_outside_code
from bayesstack.core.risk_table import MOST_STEPS, step_values
from bayesstack.core.sample import Features, Survival
from bayesstack.data.features import Encoder, frame_of
from bayesstack.data.values import read_curves, read_grid, read_matrix
from bayesstack.errors import AnalysisWarning, InputError, listing
from bayesstack.hints import Column, Table, Times
from bayesstack.importance.curves.late_entry import Entries, RowsCurves
from bayesstack.importance.curves.own_steps import on_own_steps
from bayesstack.importance.debiasing import CurvesAt
from bayesstack.importance.inputs.arguments import digest
from bayesstack.metrics.predictions import incidence_at, last_follow_up, survival_at
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.stacked_curves import StackedCurves
from bayesstack.survival.tails import Tail, is_flat

_KINDS = "event_survival", "censoring_survival", "incidence"
_ROUNDING = 1e-6  # A given incidence and survival may add up to this much more than one.
# ``out_of_fold`` sizes its chunks as if each subject held this many numbers for each time. Raising
# it makes the chunks smaller.
_NUMBERS_PER_TIME = 4


@dataclass(frozen=True)
class Nuisance:
    """Event and censoring curves of your own, to pass to ``vim`` as ``nuisance``.

    Below, T is the event time, C the censoring time and x the features. Every curve may have either
    of the two shapes that ``event_survival`` may have. The curves are checked when they are used.

    Args:
        grid: The increasing times at which the curves are given. The curves are read as step
            functions, and survival is 1 before the first time.
        event_survival: P(T > t | x) as subject x time, with each row from a model fitted without
            that subject's fold. It may instead be fold x subject x time, with each fold's model
            evaluated at every subject. Only that form keeps a fold's outcomes wholly out of the
            oracles that predict it.
        censoring_survival: P(C > t | x). It is needed unless there is late entry.
        folds: The fold label of each row, if the curves were cross-fitted.
        incidence: With competing causes, P(T <= t, the event of interest | x). ``event_survival``
            is then the chance of no event of any cause.
        observation: With late entry, this takes the place of ``censoring_survival``. It is an
            enrolled subject's chance of being at risk divided by the chance of surviving, averaged
            over the step that ends at t.

    Example:
        A simulated cohort knows its true curves, which need no cross-fitting.

        >>> import bayesstack as bs
        >>> X, y = truth = bs.datasets.make_lognormal(200)
        >>> grid = [0.25, 0.5, 0.75, 1.0]
        >>> curves = bs.Nuisance(grid, truth.true_survival(X, grid), truth.true_censoring(X, grid))
        >>> len(bs.vim(X, y, times=[1.0], nuisance=curves, oracle=bs.learners.Linear()).table)
        6
    """

    grid: Times
    event_survival: Table
    censoring_survival: Table | None = None
    folds: Column | None = None
    incidence: Table | None = None
    observation: Table | None = None


@dataclass(frozen=True)
class GivenCurves:
    """The user's curves, after validation.

    Attributes:
        grid: The times at which the curves were given.
        curves: Fold x kind x subject x time. If there is only one fold, it serves for all.
        late: Whether subjects entered late, so that the second kind is K and not censoring.
    """

    grid: np.ndarray
    curves: np.ndarray
    late: bool = False

    @classmethod
    def read(cls, given: Nuisance, outcome: Survival, index: pd.Index | None) -> "GivenCurves":
        """Check that exactly the curves that this outcome needs were given, and validate them."""
        late, competing = outcome.entry is not None, outcome.cause is not None
        names = ["event_survival", "observation" if late else "censoring_survival"]
        names += ["incidence"] * competing
        offered = [n for n in (*_KINDS, "observation") if getattr(given, n) is not None]
        if set(offered) != set(names):
            raise InputError(
                f"y has {'' if late else 'no '}late entry and {'' if competing else 'no '}"
                f"competing causes, so give the curves {listing(names)}, not {listing(offered)}."
            )
        grid = read_grid(given.grid)
        kinds = []
        for name in names:
            values = getattr(given, name)
            by_fold = values if np.ndim(values) == 3 else [values]
            kinds.append(
                np.array([_read(v, name, len(outcome), index, len(grid)) for v in by_fold])
            )
        if len({len(curves) for curves in kinds} - {1}) > 1:
            raise InputError(f"{listing(names)} have different numbers of folds.")
        if competing and (kinds[2] < kinds[0] - _ROUNDING).any():
            raise InputError("incidence and event_survival add up to more than 1.")
        return cls(grid, np.stack(np.broadcast_arrays(*kinds), axis=1), late)

    def check_folds(self, count: int) -> None:
        """Refuse curves for another number of folds."""
        if len(self.curves) not in (1, count):
            raise InputError(f"There are curves for {len(self.curves)} folds, not {count}.")

    @property
    def last(self) -> float:
        """The last time at which the curves are known."""
        return float(self.grid[-1])

    def on(self, grid: np.ndarray, fine: bool = False) -> CurvesAt:
        """Return a function that gives some rows' curves on a grid.

        ``fine`` is ignored, and is here so that the signature matches ``CurvePair.on``.
        """
        if grid.max() > self.grid[-1]:
            raise InputError(
                f"The curves end at {self.grid[-1]:g}, before the time {grid.max():g}. Extend "
                "their grid, or ask for earlier times."
            )

        def of_rows(_: Features, rows: np.ndarray) -> Predictor:
            curves = step_values(self.grid, self.curves[:, :, rows], grid)
            if self.late:  # K is a mean over a step, so it comes from the step that holds the time.
                curves[:, 1] = self.curves[:, 1, rows][..., np.searchsorted(self.grid, grid)]
            return GivenCurvesLookup(curves)

        return of_rows


def _read(values: Any, name: str, *shape: Any) -> np.ndarray:
    """Validate one subject x time array. An incidence is returned as one minus itself."""
    if name.endswith("survival"):
        return read_curves(values, name, *shape)
    curves = read_matrix(values, name, *shape)
    if name == "incidence":
        return read_curves(1 - curves, "One minus incidence", *shape)
    if (curves < 0).any():
        raise InputError("observation is negative somewhere. Give a ratio of two chances.")
    return curves


@predictor
class GivenCurvesLookup:
    """The user's curves, where one fold's may stand for all."""

    table: Array

    def __call__(self, fold: Array) -> Array:
        """Return a fold's curves, or the only ones if they serve for all folds."""
        return self.table[jnp.minimum(fold, len(self.table) - 1)]


@dataclass(frozen=True)
class FoldModels:
    """A curve estimator that is not stacking, fitted to each training set.

    Attributes:
        models: Each fold's model, or ``None`` if its training set has no event. The curve is then
            1.
        shift: How much later than asked the curve is read. A model of censoring is fitted to times
            that were moved later by this much, to break ties with events.
        competing: Whether there are competing causes, so that an incidence is needed too.
    """

    models: tuple[Any, ...]
    shift: float
    competing: bool = False

    def on(self, grid: np.ndarray) -> Callable[[Features], Predictor]:
        """Return a function that gives some rows' curves on a grid, as ``StackedCurves.on`` does.

        The models give one survival curve, which fills the places of both the event and censoring.
        ``CurvePair`` then takes from each of its two models the kinds that it needs.
        """

        def of_model(model: Any, frame: pd.DataFrame) -> list[np.ndarray]:
            if model is None:
                return [np.ones((len(frame), len(grid)))] * (2 + self.competing)
            survival = survival_at(model, frame, grid + self.shift)
            if not self.competing:
                return [survival, survival]
            return [survival, survival, 1 - incidence_at(model, frame, grid, 1)]

        def of_rows(features: Features) -> Predictor:
            note_outside_code()
            frame = frame_of(features)
            # The most extreme subject is held out of some fold, so this warning is to be expected.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The model never saw a value", AnalysisWarning)
                return Lookup(np.array([of_model(model, frame) for model in self.models]))

        return of_rows


type CurveModels = Hazards | StackedCurves | FoldModels
"""A model fitted to each training set: the default hazards, stacking, or another estimator."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CurvePair:
    """One repeat's fitted models of the event and of censoring.

    Attributes:
        event: The model of the event.
        censoring: The model of censoring, or ``None`` if the event model gives that curve too.
        entries: The model of entry times, if subjects entered late.
    """

    event: CurveModels
    censoring: CurveModels | None
    entries: Entries | None = None

    def joined(
        self, read: Callable[[CurveModels, np.ndarray], RowsCurves], grid: np.ndarray, fine: bool
    ) -> RowsCurves:
        """Combine the models' curves into the kinds that debiasing needs.

        Args:
            read: Gives the curves of one of the ``parts`` on a grid: its fit, or its posterior
                draws.
            grid: The times that are wanted.
            fine: Whether the grid's cells are known to be narrow. If not, the curves are made on
                the cohort's own times and then looked up.
        """
        if not fine and len(observed := self._observed()):
            on_steps = partial(self.joined, read, fine=True)
            return on_own_steps(on_steps, observed, grid, self.entries)
        parts = [read(part, grid) for part in self.parts]

        def paired(features: Features) -> Predictor:
            return PairedCurves(*(part(features) for part in parts))

        curves = paired if len(parts) > 1 else parts[0]
        return curves if self.entries is None else self.entries.applied_to(curves, grid)

    def _observed(self) -> np.ndarray:
        """Return the exit and entry times that the fitted models have on record.

        A ``FoldModels`` adds none, because its estimators keep their own times.
        """
        times = [_exit_times(part) for part in self.parts if not isinstance(part, FoldModels)]
        if self.entries is not None:
            times += [self.entries.outcome.time, _exit_times(self.entries.curves)]
        return np.concatenate([[], *times])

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
        """Return a function that gives some rows' curves on a grid. See ``joined`` for ``fine``."""
        curves = self.joined(lambda part, times: part.on(times), grid, fine)
        return lambda features, _: curves(features)


def _exit_times(part: Hazards | StackedCurves) -> np.ndarray:
    times = (part.table if isinstance(part, Hazards) else part.tables).times
    return times[np.isfinite(times)]


@predictor
class PairedCurves:
    """One model's event curves, with another's censoring curve."""

    event: Predictor
    censoring: Predictor

    def __call__(self, *indices: Array) -> Array:
        """Return the event model's curves, with the censoring curve taken from the other model."""
        return self.event(*indices).at[1].set(self.censoring(*indices)[1])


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
        self, X: Table, grid: Times, repeat: int = 0, *, tail: Literal["flat"] | None = None
    ) -> Nuisance:
        """Return each subject's curves from the models that were fitted without its fold.

        Args:
            X: The features that were analysed. Any others are refused.
            grid: The increasing times at which the curves are wanted.
            repeat: Which repeat's folds and models to use, counting from 0.
            tail: What lies past the cohort's last follow-up, as for a curve estimator. ``None``
                gives NaN, with a warning, unless the curve has reached 0. ``"flat"`` assumes no
                more events.

        Returns:
            The curves as subject x time arrays, with their grid and folds.
        """
        features = self.encoder.transform(X)
        times = read_grid(grid)
        curves = self.curves[repeat]
        if digest(features.labels, features.values) != self.features_digest:
            raise InputError("X differs from the features that these curves were fitted to.")
        unknown_tail = Tail() if is_flat(tail) else Tail(curves.last)
        folds = self.folds[repeat]
        curves_at = curves.on(times)
        width = _NUMBERS_PER_TIME * (len(times) + MOST_STEPS)

        def of_rows(rows: np.ndarray, row_folds: np.ndarray) -> np.ndarray:
            return map_over(call, row_folds, curves_at(features[rows], rows)).swapaxes(-1, -2)

        held_out = by_own_fold(of_rows, folds, int(folds.max()) + 1, width, features.values)
        # The curves of competing causes are dropped, since they have no part in the analysis.
        held_out = np.moveaxis(held_out[:3], -1, 0)
        # For each kind, this is the survival curve that shows whether it has reached its end.
        survival = held_out[:, [0, 0 if curves.late else 1, 0][: held_out.shape[1]]]
        if np.isnan(held_out := unknown_tail.applied(held_out, survival, times)).any():
            unknown_tail.warn()
        event, censoring_or_observation, *free_of_event = held_out.swapaxes(0, 1)
        censoring, observation = (
            (None, censoring_or_observation) if curves.late else (censoring_or_observation, None)
        )
        incidence = 1 - free_of_event[0] if free_of_event else None
        return Nuisance(times, event, censoring, folds, incidence, observation)


type Curves = CurvePair | GivenCurves
"""One repeat's curves: fitted models, or the arrays that the user gave."""
