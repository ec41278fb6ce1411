"""Curves under every posterior draw, on no more steps of time than are needed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.compute.arrays import Tree, bucket, pad, take
from bayesstack.compute.chunks import row_chunks
from bayesstack.compute.mapping import map_over
from bayesstack.core.curves import product_integral
from bayesstack.core.sample import Features
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.progress import steps
from bayesstack.survival.stacked.regressions import Reading
from bayesstack.survival.stacked.stacked_curves import StackedCurves

_CELLS_AT_ONCE = 400_000  # draws x subjects x steps under one vmap, whose draws share a design
_MOST_AT_ONCE = 16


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


def _of_hazards(
    readings: Tree, counted: Array, strata: Array, predict: Partial, draw: Array
) -> Array:
    """Local stacking's chance of no exit in some strata, with no work for the others."""
    parts, count = take(readings, strata)
    log_odds = jax.vmap(Reading.log_odds)(parts, jax.lax.map(partial(predict, draw), strata))
    cumulative = (count[:, None] * jax.nn.softplus(log_odds)).sum(0)
    return product_integral(jnp.where(counted, cumulative, 0), "exp")


def _of_kind(curves: Partial, kind: Array, draw: Array) -> Array:
    return curves(draw, 0)[kind]


def _reader(
    curves: StackedCurves, grid: np.ndarray, start: float, kind: int | np.ndarray
) -> Callable[[Features], Partial]:
    """For some rows, a traceable function from a draw's number to its curves of a kind."""
    fit = fit_of(curves)
    if (curves.method, curves.form) == ("local", "product") and np.shape(kind) == () and kind >= 0:
        strata = np.arange(len(curves.names))[np.s_[-1:] if kind else np.s_[:-1]]
        known = take(curves.readings(grid), 0), grid > start, strata
        return lambda features: Partial(_of_hazards, *known, fit.draws_at(features))
    of_rows = curves.draws_on(grid, fit, start)
    return lambda features: Partial(_of_kind, of_rows(features), np.asarray(kind))


def _some_draws(draws: Array, curves: Partial, summary: Partial) -> Array:
    return jax.vmap(lambda draw: summary(curves(draw)))(draws)


def _after(steps: Array, curves: Array) -> Array:
    return jnp.where(steps > 0, curves[:, steps - 1], 1)


def after_steps(steps: np.ndarray) -> Partial:
    """A summary: the curves after so many steps each."""
    return Partial(_after, steps)


def over_draws(
    curves: StackedCurves,
    grid: np.ndarray,
    features: Features,
    kind: int | np.ndarray,
    summary: Callable[[np.ndarray], Partial],
    start: float = -np.inf,
    width: int = 1,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers a chunk at a time, each with a summary of its curves as draw x subject x ...

    ``summary`` takes the row numbers, and gives a traceable function of subject x step, or of
    kind x subject x step for an array of kinds. An incidence's kind counts from the end.
    ``width`` is how many numbers it gives for each subject.
    """
    # Of a blend's draws, the odd ones need only its hazards.
    readers = [_reader(part, grid, start, kind) for part in parts_of(curves)]
    count, width = fit_of(curves).count, max(width, len(grid))
    for rows, real in steps(row_chunks(len(features), count * width // 4)):
        at_once = int(np.clip(_CELLS_AT_ONCE // (len(rows) * width), 1, _MOST_AT_ONCE))
        summarise, whole = summary(rows), None
        for first, reader in enumerate(readers):
            draws = np.arange(first, count, len(readers))
            batches = in_batches(draws, at_once)
            values = map_over(_some_draws, batches, reader(features[rows]), summarise)
            whole = np.empty((count, *values.shape[2:])) if whole is None else whole
            whole[draws] = values.reshape(-1, *values.shape[2:])[: len(draws)]
        assert whole is not None
        yield rows[:real], whole[:, :real]


def in_batches(draws: np.ndarray, size: int) -> np.ndarray:
    """Draws' numbers in rows of one size. The last row is filled up with its last number."""
    return pad(draws, -(-len(draws) // size) * size, mode="edge").reshape(-1, size)
