"""Curves under every posterior draw, on no more steps of time than are needed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.arrays import bucket, pad
from bayesstack.core.chunks import row_chunks
from bayesstack.core.mapping import map_over
from bayesstack.core.sample import Features
from bayesstack.core.stacking.stacked_curves import StackedCurves
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.progress import steps

_CELLS_AT_ONCE = 60_000  # draws x subjects x steps under one vmap, so that they stay in the cache
_MOST_AT_ONCE = 8


def fit_of(curves: StackedCurves) -> PosteriorFit:
    """The draws of curves that have some."""
    assert isinstance(curves.posterior, PosteriorFit)
    return curves.posterior


def parts_of(curves: StackedCurves) -> list[StackedCurves]:
    """The curves, and any that they are blended with."""
    return [curves] if curves.blend is None else [curves, curves.blend.hazards]


def regressions_of(curves: StackedCurves) -> dict[str, tuple[PosteriorFit, int]]:
    """Each regression that had any data, by name: its batch, and its number there."""
    return {
        name: (fit_of(part), number)
        for part in parts_of(curves)
        for number, name in enumerate(part.names)
        if np.isfinite(part.knots[0, number]).any()
    }


def with_fits(
    curves: StackedCurves, change: Callable[[PosteriorFit], PosteriorFit]
) -> StackedCurves:
    """The curves with other draws in each of their parts."""
    blend = curves.blend and replace(curves.blend, hazards=with_fits(curves.blend.hazards, change))
    ensemble = replace(curves.ensemble, parts=(change(fit_of(curves)),))
    return replace(curves, ensemble=ensemble, blend=blend)


def coarse_grid(curves: StackedCurves, censoring: bool) -> np.ndarray:
    """Steps inside which the features' effect on the hazards hardly changes.

    They are the ends of the intervals of the events' hazards or of censoring's, and the deciles
    of their exits. Curves on them are within about 0.001 of those on every time.
    """
    strata = np.s_[-1:] if censoring else np.s_[:-1]
    times, exits = curves.tables.times[0], curves.tables.exits[0, strata].sum(0).cumsum()
    last = parts_of(curves)[-1]
    ends = last.knots[0, strata].ravel() if last.method == "local" else last.knots[0].ravel()
    if np.isfinite(ends).sum() < 10:
        ends = np.append(ends, times[np.searchsorted(exits, np.linspace(0, 1, 11) * exits[-1])])
    grid = np.unique(np.append(ends, times[np.isfinite(times)][-1]))
    return grid[np.isfinite(grid)]


def padded(grid: np.ndarray) -> np.ndarray:
    """With empty steps at its end, so that similar grids share compiled code."""
    return pad(grid, bucket(len(grid), 4), mode="edge")


def _some_draws(draws: Array, curves: Partial, summary: Partial) -> Any:
    return jax.vmap(lambda draw: summary(curves(draw, 0)))(draws)


def _at(kind: Array, positions: Array, curves: Array) -> Array:
    return jnp.where(positions > 0, curves[kind][:, positions - 1], 1)


def at_positions(kind: int, positions: np.ndarray) -> Partial:
    """A summary: one kind of curve after so many steps each."""
    return Partial(_at, np.array(kind), positions)


def over_draws(
    curves: StackedCurves,
    grid: np.ndarray,
    features: Features,
    summary: Callable[[np.ndarray], Partial],
    start: float = -np.inf,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers a chunk at a time, each with a summary of its curves as draw x subject x ...

    ``summary`` takes the row numbers, and gives a traceable function of kind x subject x step.
    """
    count, of_rows = fit_of(curves).count, curves.draws_on(grid, fit_of(curves), start)
    for rows, real in steps(row_chunks(len(features), count * len(grid) // 4)):
        at_once = int(np.clip(_CELLS_AT_ONCE // (len(rows) * len(grid)), 1, _MOST_AT_ONCE))
        numbers = pad(np.arange(count), -(-count // at_once) * at_once, mode="edge")
        shared = of_rows(features[rows]), summary(rows)
        values = map_over(_some_draws, numbers.reshape(-1, at_once), *shared)
        yield rows[:real], values.reshape(-1, *values.shape[2:])[:count, :real]
