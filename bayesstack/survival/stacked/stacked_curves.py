"""Stacking as fitted to any number of training sets, and the curves that it gives.

``Stacker.fit`` returns a ``StackedCurves``. The stacking estimators and ``importance.curves`` then
call its ``on`` to evaluate curves on a grid. The package's docstring defines the terms.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, Tree, take
from bayesstack.compute.control import mean_over, over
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

    def draws_at(self, features: Features) -> Partial:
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

    def _reader(self, grid: Array, start: float) -> Partial:
        """Return a traceable function from a predictor and a fold to curves with no blend."""
        read = _reading(self.method, self.form, len(self.names))
        return Partial(read, self.readings(grid), grid > start)

    def on(self, grid: Array, start: float = -np.inf) -> Callable[[Features], Partial]:
        """Return a function from features to a traceable function from a fold to its curves.

        The curves are kind x subject x time on the grid. The kinds are those of ``curves_from``:
        survival, censoring and, if causes compete, one minus each incidence. They are for subjects
        who are event-free at ``start``. With a Bayesian learner they are posterior means.
        """
        if (posterior := self.posterior) is not None:
            by_draw = self.draws_on(grid, posterior, start)
            draws = posterior.thinned(posterior.averaged)
            return lambda features: Partial(_mean_curves, by_draw(features), draws)
        if self.blend is None:
            reader = self._reader(grid, start)
            return lambda features: Partial(_curves, reader, self.ensemble.at(features))
        parts = (self, self.blend.hazards)
        read = _blending(self.form, len(self.names))
        readings = tuple(part.readings(grid) for part in parts)
        blend = Partial(read, readings, grid > start, self.blend.share, self.blend.handover)
        return lambda features: Partial(
            _curves, blend, tuple(part.ensemble.at(features) for part in parts)
        )

    def draws_on(
        self, grid: Array, draws: Drawn, start: float = -np.inf
    ) -> Callable[[Features], Partial]:
        """Return what ``on`` does, but the traceable function takes a draw's number and a fold."""
        if self.blend is None:
            reader = self._reader(grid, start)
            return lambda features: Partial(_drawn_curves, reader, draws.draws_at(features))
        blend, local_draws = self.blend, self.blend.hazards.posterior
        assert local_draws is not None
        readings = self.readings(grid), blend.hazards.readings(grid)
        read = Partial(_blending(self.form, len(self.names)), readings, grid > start)
        return lambda features: Partial(
            _drawn_in_turn, read, blend.share, blend.handover,
            (draws.draws_at(features), local_draws.draws_at(features)),
        )  # fmt: skip


def _deviations(predict: Partial, per_fold: int, fold: Array) -> Array:
    """Return one fold's log-odds offsets, as regression x knot x subject."""
    return jax.lax.map(predict, fold * per_fold + jnp.arange(per_fold))


@functools.cache
def _reading(method: str, form: str, per_fold: int) -> Callable[..., Array]:
    """Return the function that turns one fold's predictions into curves.

    It is cached so that equal settings give the same function, and share compiled code. Its
    ``counted`` marks the times after the start, and the hazard is 0 at the others.
    """

    def read(readings: Tree, counted: Array, predict: Partial, fold: Array) -> Array:
        deviations = _deviations(predict, per_fold, fold)
        return curves_from(
            counted * METHODS[method].hazards(deviations, take(readings, fold)), form
        )

    return read


@functools.cache
def _blending(form: str, per_fold: int) -> Callable[..., Array]:
    """Return the counterpart of ``_reading`` that blends global and local stacking's hazards."""

    def read(
        readings: Tree, counted: Array, share: Array, handover: Tree, predict: Tree, fold: Array
    ) -> Array:
        deviations = (
            _deviations(predict[0], per_fold, fold),
            _deviations(predict[1], share.shape[1], fold),
        )
        local_hazards, change = both_hazards(deviations, take(readings, fold), handover)
        return curves_from(
            counted * (local_hazards + share[fold, :, None, None] * change).clip(0, 1), form
        )

    return read


def _curves(reader: Partial, predict: Tree, fold: Array) -> Array:
    return reader(predict, fold)


def _drawn_curves(reader: Partial, predict: Partial, draw: Array, fold: Array) -> Array:
    return reader(Partial(predict, draw), fold)


def _drawn_in_turn(
    read: Partial, share: Array, handover: Tree, predict: Tree, draw: Array, fold: Array
) -> Array:
    """Return one draw's blended curves. Global stacking's share is 1 in even draws, 0 in odd."""
    draw_share = jnp.ones_like(share) * (draw % 2 == 0)
    return read(
        draw_share, handover, tuple(Partial(of_method, draw) for of_method in predict), fold
    )


def _mean_curves(by_draw: Partial, draws: jax.Array, fold: Array) -> Array:
    """Return one fold's curves, averaged over the given draws."""
    return mean_over(lambda draw: by_draw(draw, fold), draws).clip(0, 1)
