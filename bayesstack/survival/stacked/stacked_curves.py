"""Stacking as fitted to any number of training sets, and the curves that it gives."""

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
    """A fit that has posterior draws, of which at most ``averaged`` make a mean curve."""

    @property
    def averaged(self) -> int:
        """See above."""

    def thinned(self, most: int) -> np.ndarray:
        """Some draws' numbers."""

    def draws_at(self, features: Features) -> Partial:
        """A traceable function from a draw's and a regression's number to knot x subject."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blend:
    """What global stacking is blended with.

    Attributes:
        hazards: Local stacking.
        share: Fold x stratum: global stacking's share, where subjects are followed. Of posterior
            draws it has every other one, since an average of two draws would be too sure.
        handover: See ``blending.HANDOVER``.
    """

    hazards: "StackedCurves"
    share: Array
    handover: tuple[float, float] = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StackedCurves:
    """Fitted event and censoring curves for each training set ("fold").

    Attributes:
        method: Global or local.
        form: How hazards become curves.
        tables: The marginal counts, with a leading axis for the fold.
        knots: Fold x regression x knot: their times, padded with infinity.
        ensemble: Those regressions, fold after fold.
        blend: For global stacking.
    """

    method: str = field(metadata={"static": True})
    form: str = field(metadata={"static": True})
    tables: RiskTable
    knots: Array
    ensemble: Ensemble
    blend: Blend | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The regressions in each fold."""
        return tuple(METHODS[self.method].kinds_of_rows(self.tables.exits.shape[1]))[
            : self.knots.shape[1]
        ]

    @property
    def posterior(self) -> Drawn | None:
        """The draws, if the learner was Bayesian."""
        first, *others = self.ensemble.parts
        return first if isinstance(first, Drawn) and not others else None

    def readings(self, grid: Array) -> Tree:
        """What is needed to read each fold's regressions on a grid, or on its row of grids."""
        grids = grid + np.zeros((len(self.knots), 1))
        read = METHODS[self.method].readings
        return over(lambda fold: read(*fold), (self.tables, self.knots, grids))

    def _reader(self, grid: Array, start: float) -> Partial:
        read = _reading(self.method, self.form, len(self.names))
        return Partial(read, self.readings(grid), grid > start)

    def on(self, grid: Array, start: float = -np.inf) -> Callable[[Features], Partial]:
        """For some rows, a traceable function from a fold to kind x subject x time on the grid.

        The kinds are those of ``curves_from``, for subjects who are event-free at ``start``.
        With a Bayesian learner these are the posterior means of the curves.
        """
        if (posterior := self.posterior) is not None:
            by_draw = self.draws_on(grid, posterior, start)
            draws = posterior.thinned(posterior.averaged)
            return lambda features: Partial(_mean_curves, by_draw(features), draws)
        if self.blend is None:
            reader = self._reader(grid, start)
            return lambda features: Partial(_curves, reader, self.ensemble.at(features))
        parts, read = (self, self.blend.hazards), _blending(self.form, len(self.names))
        readings = tuple(part.readings(grid) for part in parts)
        blend = Partial(read, readings, grid > start, self.blend.share, self.blend.handover)
        return lambda features: Partial(
            _curves, blend, tuple(part.ensemble.at(features) for part in parts)
        )

    def draws_on(
        self, grid: Array, draws: Drawn, start: float = -np.inf
    ) -> Callable[[Features], Partial]:
        """Like ``on``, but the traceable function takes a draw's number and a fold."""
        if self.blend is None:
            reader = self._reader(grid, start)
            return lambda features: Partial(_drawn_curves, reader, draws.draws_at(features))
        blend, direct = self.blend, self.blend.hazards.posterior
        assert direct is not None
        readings = self.readings(grid), blend.hazards.readings(grid)
        read = Partial(_blending(self.form, len(self.names)), readings, grid > start)
        return lambda features: Partial(
            _drawn_in_turn, read, blend.share, blend.handover,
            (draws.draws_at(features), direct.draws_at(features)),
        )  # fmt: skip


def _deviations(predict: Partial, each: int, fold: Array) -> Array:
    return jax.lax.map(predict, fold * each + jnp.arange(each))


@functools.cache
def _reading(method: str, form: str, each: int) -> Callable[..., Array]:
    def read(readings: Tree, counted: Array, predict: Partial, fold: Array) -> Array:
        deviations = _deviations(predict, each, fold)
        return curves_from(
            counted * METHODS[method].hazards(deviations, take(readings, fold)), form
        )

    return read


@functools.cache
def _blending(form: str, each: int) -> Callable[..., Array]:
    def read(
        readings: Tree, counted: Array, share: Array, handover: Tree, predict: Tree, fold: Array
    ) -> Array:
        deviations = (
            _deviations(predict[0], each, fold),
            _deviations(predict[1], share.shape[1], fold),
        )
        direct, change = both_hazards(deviations, take(readings, fold), handover)
        return curves_from(
            counted * (direct + share[fold, :, None, None] * change).clip(0, 1), form
        )

    return read


def _curves(reader: Partial, predict: Tree, fold: Array) -> Array:
    return reader(predict, fold)


def _drawn_curves(reader: Partial, predict: Partial, draw: Array, fold: Array) -> Array:
    return reader(Partial(predict, draw), fold)


def _drawn_in_turn(
    read: Partial, share: Array, handover: Tree, predict: Tree, draw: Array, fold: Array
) -> Array:
    whole = jnp.ones_like(share) * (draw % 2 == 0)
    return read(whole, handover, tuple(Partial(one, draw) for one in predict), fold)


def _mean_curves(by_draw: Partial, draws: jax.Array, fold: Array) -> Array:
    return mean_over(lambda draw: by_draw(draw, fold), draws).clip(0, 1)
