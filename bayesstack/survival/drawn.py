"""Curves under every posterior draw, on no more steps of time than are needed.

``posterior`` and ``replicates`` call ``over_draws``, which works through the subjects a chunk at a
time and keeps only a summary of each draw's curves. ``base`` explains the *kinds* of curve.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, Tree, bucket, pad, take
from bayesstack.compute.chunks import row_chunks
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.curves import product_integral
from bayesstack.core.sample import Features
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.progress import steps
from bayesstack.survival.stacked import local_stacking
from bayesstack.survival.stacked.stacked_curves import StackedCurves

# The draws under one ``vmap`` share a design. These limit its draws x subjects x steps, and its
# number of draws. Raising them shares more work and takes more memory.
_CELLS_AT_ONCE = 400_000
_MOST_AT_ONCE = 16
# A coarse grid with fewer knots than this gains the deciles of the exits, which have 11 ends.
_FEWEST_KNOTS = 10
_DECILE_ENDS = 11
# A grid is padded to at least this length, so that the shortest grids share compiled code.
_SHORTEST_GRID = 4
# A subject's draws x steps are divided by this to size a chunk. Raising it gives larger chunks.
_CHUNK_DIVISOR = 4


def fit_of(curves: StackedCurves) -> PosteriorFit:
    """Return the posterior draws of curves that are known to be Bayesian."""
    assert isinstance(curves.posterior, PosteriorFit)
    return curves.posterior


def regressions_of(curves: StackedCurves) -> dict[str, tuple[PosteriorFit, int]]:
    """Map the name of each regression that had data to its batch of draws and its number there."""
    return {
        name: (fit_of(part), number)
        for part in curves.parts
        for number, name in enumerate(part.names)
        if np.isfinite(part.knots[0, number]).any()
    }


def with_fits(
    curves: StackedCurves, change: Callable[[PosteriorFit], PosteriorFit]
) -> StackedCurves:
    """Return the curves with ``change`` applied to the draws of each of their parts."""
    blend = curves.blend and replace(curves.blend, hazards=with_fits(curves.blend.hazards, change))
    ensemble = replace(curves.ensemble, parts=(change(fit_of(curves)),))
    return replace(curves, ensemble=ensemble, blend=blend)


def coarse_grid(curves: StackedCurves, censoring: bool) -> np.ndarray:
    """Return a grid inside whose steps the features' effect on the hazards hardly changes.

    It has the ends of the intervals of the events' hazards, or of censoring's, and the last
    follow-up. If the intervals are few, it has the deciles of those exits too. Curves on this grid
    are within about 0.001 of those on every time.
    """
    strata = np.s_[-1:] if censoring else np.s_[:-1]
    times = curves.tables.times[0]
    exits_so_far = curves.tables.exits[0, strata].sum(0).cumsum()
    part = curves.parts[-1]
    ends = part.knots[0, strata].ravel() if part.method == "local" else part.knots[0].ravel()
    if np.isfinite(ends).sum() < _FEWEST_KNOTS:
        ends = np.append(
            ends,
            times[
                np.searchsorted(exits_so_far, np.linspace(0, 1, _DECILE_ENDS) * exits_so_far[-1])
            ],
        )
    grid = np.unique(np.append(ends, times[np.isfinite(times)][-1]))
    return grid[np.isfinite(grid)]


def padded(grid: np.ndarray) -> np.ndarray:
    """Add empty steps to the end of a grid, so that similar grids share compiled code."""
    return pad(grid, bucket(len(grid), _SHORTEST_GRID), mode="edge")


@predictor
class ChosenStrata:
    """Local stacking's curves under a draw, for some of its strata."""

    readings: Tree
    counted: Array
    strata: Array
    predict: Predictor

    def __call__(self, draw: Array) -> Array:
        """Return the chance of no exit in those strata, without evaluating the others."""
        deviations = jax.lax.map(partial(self.predict, draw), self.strata)
        readings = take(self.readings, self.strata)
        cumulative = local_stacking.cumulative_hazards(deviations, readings).sum(0)
        return product_integral(jnp.where(self.counted, cumulative, 0), "exp")


@predictor
class OneKind:
    """Some kinds of a draw's curves."""

    curves: Predictor
    kind: Array

    def __call__(self, draw: Array) -> Array:
        return self.curves(draw, 0)[self.kind]


def _reader(
    curves: StackedCurves, grid: np.ndarray, start: float, kind: int | np.ndarray
) -> Callable[[Features], Predictor]:
    """Return a function from features to a traceable function from a draw's number to curves.

    The curves are of the given kind or kinds.
    """
    fit = fit_of(curves)
    if (curves.method, curves.form) == ("local", "product") and np.shape(kind) == () and kind >= 0:
        strata = np.arange(len(curves.names))[np.s_[-1:] if kind else np.s_[:-1]]
        fixed_arguments = take(curves.readings(grid), 0), grid > start, strata
        return lambda features: ChosenStrata(*fixed_arguments, fit.draws_at(features))
    of_rows = curves.draws_on(grid, fit, start)
    return lambda features: OneKind(of_rows(features), np.asarray(kind))


def _some_draws(draws: Array, curves: Predictor, summary: Predictor) -> Array:
    """Return the summary of the curves under each draw of one batch."""
    return jax.vmap(lambda draw: summary(curves(draw), draw))(draws)


@predictor
class AfterSteps:
    """Reads curves after given numbers of steps."""

    steps: Array

    def __call__(self, curves: Array, draw: Array) -> Array:
        return jnp.where(self.steps > 0, curves[:, self.steps - 1], 1)


def after_steps(steps: np.ndarray) -> Predictor:
    """Return a summary for ``over_draws`` that gives the curves after each number of steps."""
    return AfterSteps(steps)


def over_draws(
    curves: StackedCurves,
    grid: np.ndarray,
    features: Features,
    kind: int | np.ndarray,
    summary: Callable[[np.ndarray], Predictor],
    start: float = -np.inf,
    width: int = 1,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each chunk's row numbers, and a summary of its curves as draw x subject x ...

    Args:
        curves: A Bayesian fit.
        grid: The times at which the curves are computed.
        features: The subjects' encoded features.
        kind: A kind of curve, or an array of kinds. An incidence's kind counts from the end.
        summary: It takes a chunk's row numbers, and gives a traceable function of one draw's
            curves and its number. They are subject x step, or kind x subject x step for an array
            of kinds.
        start: A time at which the subjects are known to be event-free.
        width: How many numbers the summary gives for each subject.
    """
    # In a blend, even draws are global stacking's, and odd draws need only the local hazards.
    readers = [_reader(part, grid, start, kind) for part in curves.parts]
    count, width = fit_of(curves).count, max(width, len(grid))
    for rows, n_real in steps(row_chunks(len(features), count * width // _CHUNK_DIVISOR)):
        at_once = draws_at_once(len(rows) * width)
        summarise, all_draws = summary(rows), None
        for first_draw, reader in enumerate(readers):
            draws = np.arange(first_draw, count, len(readers))
            batches = in_batches(draws, at_once)
            values = map_over(_some_draws, batches, reader(features[rows]), summarise)
            all_draws = np.empty((count, *values.shape[2:])) if all_draws is None else all_draws
            all_draws[draws] = values.reshape(-1, *values.shape[2:])[: len(draws)]
        assert all_draws is not None
        yield rows[:n_real], all_draws[:, :n_real]


def draws_at_once(cells: int) -> int:
    """Choose how many draws to take under one ``vmap``, if each has so many subjects x steps."""
    return int(np.clip(_CELLS_AT_ONCE // cells, 1, _MOST_AT_ONCE))


def in_batches(draws: np.ndarray, size: int) -> np.ndarray:
    """Arrange draw numbers in rows of one size. The last row is padded with its last number."""
    return pad(draws, -(-len(draws) // size) * size, mode="edge").reshape(-1, size)
