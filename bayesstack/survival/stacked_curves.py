"""Stacking fitted to any number of training sets at once."""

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

from bayesstack.data.features import Features
from bayesstack.data.outcome import Survival
from bayesstack.data.risk_table import RiskTable
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.learners.problems import PooledProblem, Sample, time_knots
from bayesstack.learners.solver import Ensemble, Solver
from bayesstack.limits import check_memory
from bayesstack.runtime import bucket, mean_over, stack, take
from bayesstack.survival import global_stacking, local_stacking
from bayesstack.survival.regressions import Bins

_METHODS = {"global": global_stacking, "local": local_stacking}
_TWENTY_BINS = Bins(0.05, None)


@dataclass(frozen=True)
class StackedCurves:
    """Fitted event and censoring curves for each training set ("fold")."""

    method: str
    form: str
    tables: tuple[RiskTable, ...]
    knots: tuple[np.ndarray, ...]
    ensemble: Ensemble

    @property
    def names(self) -> tuple[str, ...]:
        """The regressions in each fold."""
        return _METHODS[self.method].NAMES[: len(self.knots) // len(self.tables)]

    @property
    def posterior(self) -> PosteriorFit | None:
        """The draws, if the learner was Bayesian."""
        first, *others = self.ensemble.parts
        return first if isinstance(first, PosteriorFit) and not others else None

    def _reader(self, grid: np.ndarray) -> Partial:
        each = len(self.names)
        readings = [
            _METHODS[self.method].readings(table, list(self.knots[k * each : (k + 1) * each]), grid)
            for k, table in enumerate(self.tables)
        ]
        return Partial(_reading(self.method, self.form, each), stack(readings))

    def on(self, grid: np.ndarray) -> Callable[[Features], Partial]:
        """For some rows, a traceable function from a fold to 2 x subject x time on the grid.

        With a Bayesian learner these are the posterior means of the curves.
        """
        if (posterior := self.posterior) is not None:
            by_draw = self.draws_on(grid, posterior)
            return lambda features: Partial(_mean_curves, by_draw(features), posterior.thinned(200))
        reader = self._reader(grid)
        return lambda features: Partial(_curves, reader, self.ensemble.at(features))

    def draws_on(self, grid: np.ndarray, draws: PosteriorFit) -> Callable[[Features], Partial]:
        """Like ``on``, but the traceable function takes a draw's number and a fold."""
        reader = self._reader(grid)
        return lambda features: Partial(_drawn_curves, reader, draws.draws_at(features))

    def summary(self) -> pd.DataFrame:
        """Each learner's weight and cross-validated loss by regression, averaged over folds."""
        each = len(self.names)
        needed = [r for r in range(each) if any(len(times) for times in self.knots[r::each])] or [0]
        tables = {self.names[r]: self.ensemble.summary(slice(r, None, each)) for r in needed}
        return pd.concat(tables, names=["regression"]).reset_index(0).reset_index(drop=True)


@dataclass(frozen=True)
class Stacker:
    """Stacking's validated settings."""

    solver: Solver
    method: str = "global"
    bins: Bins = _TWENTY_BINS
    dummy: bool = False
    form: str = "product"

    def fit(
        self, sample: Sample, outcome: Survival, weights: np.ndarray
    ) -> tuple[StackedCurves, PooledProblem]:
        """Fit every training set's regressions as one batch. Each set is a row of weights."""
        tables = tuple(RiskTable.of(outcome, weight) for weight in weights)
        fits = [
            regression
            for weight, table in zip(weights, tables, strict=True)
            for regression in _METHODS[self.method].regressions(outcome, weight, table, self.bins)
        ]
        size = np.array([len(fit.times) for fit in fits])
        length = bucket(size.max(), 20)
        check_memory(
            (20 + 6 * len(fits)) * length * min(len(outcome), 12_000)
            + self.dummy * (len(fits) + 60) * length**2,
            f"Stacking {len(outcome):,} subjects at {size.max():,} times",
            "Use a coarser bin_size, such as 0.05.",
        )
        spans = jax.tree.map(lambda a: a.astype(float), stack([fit.spans for fit in fits]))
        knots = stack([time_knots(fit.offset, fit.exposure, length, self.dummy) for fit in fits])
        rows = np.array([fit.rows for fit in fits], int)
        problem = PooledProblem(sample, spans, knots, size, rows, self.dummy)
        times = tuple(fit.times for fit in fits)
        return StackedCurves(
            self.method, self.form, tables, times, self.solver.solve(problem)
        ), problem


@functools.cache
def _reading(method: str, form: str, each: int) -> Callable[..., Array]:
    def read(readings: Any, predict: Partial, fold: Array) -> Array:
        deviations = jax.lax.map(predict, fold * each + jnp.arange(each))
        return _METHODS[method].curves(deviations, take(readings, fold), form)

    return read


def _curves(reader: Partial, predict: Partial, fold: Array) -> Array:
    return reader(predict, fold)


def _drawn_curves(reader: Partial, predict: Partial, draw: Array, fold: Array) -> Array:
    return reader(Partial(predict, draw), fold)


def _mean_curves(by_draw: Partial, draws: Array, fold: Array) -> Array:
    return mean_over(lambda draw: by_draw(draw, fold), draws).clip(0, 1)
