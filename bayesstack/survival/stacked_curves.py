"""Stacking as fitted to any number of training sets, and the curves that it gives."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.curves import product_integral
from bayesstack.data.features import Features
from bayesstack.data.risk_table import RiskTable
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.learners.solver import Ensemble
from bayesstack.runtime import mean_over, stack, take
from bayesstack.survival import global_stacking, local_stacking
from bayesstack.survival.blending import both_hazards

METHODS = {"global": global_stacking, "local": local_stacking}


@dataclass(frozen=True)
class StackedCurves:
    """Fitted event and censoring curves for each training set ("fold").

    Attributes:
        method: Global or local.
        form: How hazards become curves.
        tables: Each fold's marginal counts.
        knots: The times of each fold's regressions, fold after fold.
        ensemble: Those regressions.
        hazards: The local stacking that global stacking is blended with, if any.
        share: Fold x curve: global stacking's share of the blend, where subjects are followed.
    """

    method: str
    form: str
    tables: tuple[RiskTable, ...]
    knots: tuple[np.ndarray, ...]
    ensemble: Ensemble
    hazards: "StackedCurves | None" = None
    share: np.ndarray | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The regressions in each fold."""
        return METHODS[self.method].NAMES[: len(self.knots) // len(self.tables)]

    @property
    def posterior(self) -> PosteriorFit | None:
        """The draws, if the learner was Bayesian."""
        first, *others = self.ensemble.parts
        return first if isinstance(first, PosteriorFit) and not others else None

    def readings(self, fold: int, grid: np.ndarray) -> Any:
        """What is needed to read one fold's regressions on a grid."""
        each = len(self.names)
        knots = list(self.knots[fold * each : (fold + 1) * each])
        return METHODS[self.method].readings(self.tables[fold], knots, grid)

    def _all_readings(self, grid: np.ndarray) -> Any:
        return stack([self.readings(fold, grid) for fold in range(len(self.tables))])

    def _reader(self, grid: np.ndarray) -> Partial:
        return Partial(_reading(self.method, self.form, len(self.names)), self._all_readings(grid))

    def on(self, grid: np.ndarray) -> Callable[[Features], Partial]:
        """For some rows, a traceable function from a fold to 2 x subject x time on the grid.

        With a Bayesian learner these are the posterior means of the curves.
        """
        if (posterior := self.posterior) is not None:
            by_draw = self.draws_on(grid, posterior)
            return lambda features: Partial(_mean_curves, by_draw(features), posterior.thinned(200))
        if self.hazards is None:
            reader = self._reader(grid)
            return lambda features: Partial(_curves, reader, self.ensemble.at(features))
        parts = self, self.hazards
        readings = tuple(part._all_readings(grid) for part in parts)
        blend = Partial(_blending(self.form, len(self.names)), readings, self.share)
        return lambda features: Partial(
            _curves, blend, tuple(part.ensemble.at(features) for part in parts)
        )

    def draws_on(self, grid: np.ndarray, draws: PosteriorFit) -> Callable[[Features], Partial]:
        """Like ``on``, but the traceable function takes a draw's number and a fold."""
        reader = self._reader(grid)
        return lambda features: Partial(_drawn_curves, reader, draws.draws_at(features))

    def summary(self) -> pd.DataFrame:
        """Each learner's weight and cross-validated loss by regression, averaged over folds."""
        each = len(self.names)
        needed = [r for r in range(each) if any(len(times) for times in self.knots[r::each])] or [0]
        tables = {self.names[r]: self.ensemble.summary(slice(r, None, each)) for r in needed}
        table = pd.concat(tables, names=["regression"]).reset_index(0).reset_index(drop=True)
        if self.hazards is None or self.share is None:
            return table
        share = self.share[:, 0].mean()
        blend = {"learner": ["global", "local"], "weight": [share, 1 - share], "failure": ""}
        parts = [table, self.hazards.summary(), pd.DataFrame(blend | {"regression": "blend"})]
        return pd.concat(parts, ignore_index=True)


def _deviations(predict: Partial, each: int, fold: Array) -> Array:
    return jax.lax.map(predict, fold * each + jnp.arange(each))


@functools.cache
def _reading(method: str, form: str, each: int) -> Callable[..., Array]:
    def read(readings: Any, predict: Partial, fold: Array) -> Array:
        deviations = _deviations(predict, each, fold)
        return product_integral(METHODS[method].hazards(deviations, take(readings, fold)), form)

    return read


@functools.cache
def _blending(form: str, each: int) -> Callable[..., Array]:
    def read(readings: Any, share: Array, predict: tuple[Partial, Partial], fold: Array) -> Array:
        deviations = _deviations(predict[0], each, fold), _deviations(predict[1], 2, fold)
        direct, change = both_hazards(deviations, take(readings, fold))
        return product_integral((direct + share[fold, :, None, None] * change).clip(0, 1), form)

    return read


def _curves(reader: Partial, predict: Any, fold: Array) -> Array:
    return reader(predict, fold)


def _drawn_curves(reader: Partial, predict: Partial, draw: Array, fold: Array) -> Array:
    return reader(Partial(predict, draw), fold)


def _mean_curves(by_draw: Partial, draws: Array, fold: Array) -> Array:
    return mean_over(lambda draw: by_draw(draw, fold), draws).clip(0, 1)
