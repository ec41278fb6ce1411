"""Stacking as fitted to any number of training sets, and the curves that it gives.

``Stacker.fit`` returns a ``StackedCurves``. The stacking estimators and ``importance.curves`` then
call its ``on`` to evaluate curves on a grid. The package's docstring defines the terms.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, Tree, take
from bayesstack.compute.chunks import in_blocks
from bayesstack.compute.control import mean_over, over
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.curves import curves_from
from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Features
from bayesstack.learners.batches.solver import Ensemble
from bayesstack.survival.stacked import global_stacking, local_stacking
from bayesstack.survival.stacked.blending import both_hazards

METHODS = {"global": global_stacking, "local": local_stacking}


@runtime_checkable
class Drawn(Protocol):
    """What the curves need from a fit that has posterior draws."""

    @property
    def averaged(self) -> int:
        """The largest number of draws that are averaged to make a mean curve."""

    def thinned(self, most: int) -> np.ndarray:
        """Return the numbers of at most so many draws, spread over the chains."""

    def draws_at(self, features: Features) -> Predictor:
        """Return a traceable function from a draw's and a regression's number to predictions.

        The predictions are log-odds offsets, as knot x subject.
        """


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blend:
    """The local hazards that global stacking is blended with, and the blend's weights.

    Attributes:
        hazards: Local stacking, fitted to the same training sets.
        share: Global stacking's share where subjects are followed, as fold x stratum. With a
            posterior it has every other draw instead, since an average of two draws would
            understate the uncertainty.
        handover: The range of relative follow-up over which global stacking gains its share. See
            ``blending.HANDOVER``.
    """

    hazards: "StackedCurves"
    share: Array
    handover: tuple[float, float] = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StackedCurves:
    """Fitted event and censoring curves for each training set ("fold").

    Attributes:
        method: ``"global"`` or ``"local"``.
        form: How hazards become curves: ``"product"`` or ``"exp"``.
        tables: The risk tables, with a leading axis for the fold.
        knots: The knots' times, as fold x regression x knot, padded with infinity.
        ensemble: The fitted regressions, fold after fold.
        blend: The local hazards that global stacking is blended with. Local stacking has none.
    """

    method: str = field(metadata={"static": True})
    form: str = field(metadata={"static": True})
    tables: RiskTable
    knots: Array
    ensemble: Ensemble
    blend: Blend | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the regressions in each fold."""
        return tuple(METHODS[self.method].kinds_of_rows(self.tables.exits.shape[1]))[
            : self.knots.shape[1]
        ]

    @property
    def posterior(self) -> Drawn | None:
        """The posterior draws if the learner was Bayesian, and otherwise ``None``."""
        first, *others = self.ensemble.parts
        return first if isinstance(first, Drawn) and not others else None

    def readings(self, grid: Array) -> Tree:
        """Prepare to evaluate each fold's regressions on one grid, or on its own row of grids."""
        grids = grid + np.zeros((len(self.knots), 1))
        read = METHODS[self.method].readings
        return over(lambda fold: read(*fold), (self.tables, self.knots, grids))

    def _reader(self, grid: Array, start: float) -> "CurveReader | BlendReader":
        """Return what turns the regressions' predictions into curves on a grid."""
        per_fold, counted = len(self.names), grid > start
        if self.blend is None:
            return CurveReader(self.method, self.form, per_fold, self.readings(grid), counted)
        readings = self.readings(grid), self.blend.hazards.readings(grid)
        share, handover = self.blend.share, self.blend.handover
        return BlendReader(self.form, per_fold, readings, counted, share, handover)

    @property
    def parts(self) -> list["StackedCurves"]:
        """These regressions, and then any hazards that they are blended with."""
        return [self] if self.blend is None else [self, self.blend.hazards]

    def on(self, grid: Array, start: float = -np.inf) -> Callable[[Features], Predictor]:
        """Return a function from features to a traceable function from a fold to its curves.

        The curves are kind x subject x time on the grid. The kinds are those of ``curves_from``:
        survival, censoring and, if causes compete, one minus each incidence. They are for subjects
        who are event-free at ``start``. With a Bayesian learner they are posterior means.
        """
        if (posterior := self.posterior) is not None:
            by_draw = self.draws_on(grid, posterior, start)
            draws = posterior.thinned(posterior.averaged)
            return lambda features: MeanCurves(by_draw(features), draws)
        reader = self._reader(grid, start)
        return lambda features: FoldCurves(reader, [p.ensemble.at(features) for p in self.parts])

    def draws_on(
        self, grid: Array, draws: Drawn, start: float = -np.inf
    ) -> Callable[[Features], Predictor]:
        """Return what ``on`` does, but the traceable function takes a draw's number and a fold."""
        reader, posteriors = self._reader(grid, start), [draws]
        if self.blend is not None:
            assert self.blend.hazards.posterior is not None
            posteriors.append(self.blend.hazards.posterior)
        return lambda features: DrawnCurves(reader, [p.draws_at(features) for p in posteriors])


def _deviations(predict: Predictor, per_fold: int, fold: Array) -> Array:
    """Return one fold's log-odds offsets, as regression x knot x subject."""
    return jax.lax.map(predict, fold * per_fold + jnp.arange(per_fold))


@predictor
class CurveReader:
    """Turns one method's regressions into curves on a grid.

    Attributes:
        method: ``"global"`` or ``"local"``.
        form: How hazards become curves.
        per_fold: The number of regressions in each fold.
        readings: How to evaluate each fold's regressions on the grid.
        counted: Marks the times after the start. The hazard is 0 at the others.
    """

    method: str = field(metadata={"static": True})
    form: str = field(metadata={"static": True})
    per_fold: int = field(metadata={"static": True})
    readings: Tree
    counted: Array

    def __call__(self, regressions: list[Predictor], fold: Array) -> Array:
        """Return one fold's curves, as kind x subject x time."""
        deviations = _deviations(regressions[0], self.per_fold, fold)
        readings = take(self.readings, fold)

        def curves(deviations: Array) -> Array:
            hazards = METHODS[self.method].hazards(deviations, readings)
            return curves_from(self.counted * hazards, self.form)

        return in_blocks(curves, deviations, self.counted.shape[-1])


@predictor
class BlendReader:
    """Turns global and local stacking's regressions into blended curves on a grid.

    The fields are those of ``CurveReader`` and ``Blend``, with readings for both methods.
    """

    form: str = field(metadata={"static": True})
    per_fold: int = field(metadata={"static": True})
    readings: Tree
    counted: Array
    share: Array
    handover: tuple[float, float]

    def __call__(self, regressions: list[Predictor], fold: Array) -> Array:
        """Return one fold's curves, as kind x subject x time."""
        deviations = (
            _deviations(regressions[0], self.per_fold, fold),
            _deviations(regressions[1], self.share.shape[1], fold),
        )
        readings = take(self.readings, fold)

        def curves(deviations: tuple[Array, Array]) -> Array:
            local_hazards, change = both_hazards(deviations, readings, self.handover)
            hazards = (local_hazards + self.share[fold, :, None, None] * change).clip(0, 1)
            return curves_from(self.counted * hazards, self.form)

        return in_blocks(curves, deviations, self.counted.shape[-1])


@predictor
class FoldCurves:
    """Some subjects' curves, from the regressions of one method or of both."""

    reader: CurveReader | BlendReader
    regressions: list[Predictor]

    def __call__(self, fold: Array) -> Array:
        """Return one fold's curves, as kind x subject x time."""
        return self.reader(self.regressions, fold)


@predictor
class DrawnCurves:
    """Some subjects' curves under each posterior draw. Two methods take the draws in turn."""

    reader: CurveReader | BlendReader
    regressions: list[Predictor]

    def __call__(self, draw: Array, fold: Array) -> Array:
        """Return one fold's curves under one draw, as kind x subject x time."""
        reader = self.reader
        if isinstance(reader, BlendReader):
            reader = replace(reader, share=jnp.ones_like(reader.share) * (draw % 2 == 0))
        return reader([functools.partial(predict, draw) for predict in self.regressions], fold)


@predictor
class MeanCurves:
    """The posterior mean of curves."""

    by_draw: Predictor
    draws: Array

    def __call__(self, fold: Array) -> Array:
        """Return one fold's curves, averaged over the given draws."""
        return mean_over(lambda draw: self.by_draw(draw, fold), self.draws).clip(0, 1)
