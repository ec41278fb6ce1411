"""The part of a Bayesian fit that draws its curves, as plain arrays.

A stacking estimator makes a ``CurveDraws`` when one of the methods in ``posterior`` is called. This
takes its grid from ``coarse``, and ``drawn`` evaluates the curves there. ``base`` explains the
*kinds* of curve.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bayesstack.compute.arrays import take
from bayesstack.core.sample import Features
from bayesstack.progress import display, stage
from bayesstack.survival import coarse, drawn
from bayesstack.survival.base import area_under
from bayesstack.survival.between_steps import (
    BetweenSteps,
    PlaceOfFall,
    area_between_steps,
    between_steps,
)
from bayesstack.survival.stacked.stacked_curves import StackedCurves
from bayesstack.survival.tails import Tail

if TYPE_CHECKING:
    from xarray import DataArray

type Chunks = Iterator[tuple[np.ndarray, np.ndarray]]
"""Chunks of subjects: their row numbers, and their curves as draw x subject x time."""


@dataclass(frozen=True)
class CurveDraws:
    """Draws of a model's curves, from its posterior or its prior.

    Attributes:
        curves: The regressions, which hold the draws of their parameters.
        steps: The times at which the model's curves step.
        has_competing_causes: Whether follow-up can end in more than one kind of event.
        reflected_grid: The padded grid of a fit in reversed time, and otherwise ``None``.
    """

    curves: StackedCurves
    steps: np.ndarray
    has_competing_causes: bool
    reflected_grid: np.ndarray | None

    def _grid_and_reader(
        self, subjects: int, times: np.ndarray, censoring: bool = False, after: float = -np.inf
    ) -> tuple[np.ndarray, BetweenSteps]:
        """Return the grid on which curves are drawn, and what reads them at some of the steps.

        The grid has every step, or fewer for many subjects.
        """
        grid = self.steps
        # A coarse step would hide the order of competing causes.
        has_order = self.has_competing_causes and not censoring
        if not has_order and coarse.is_worthwhile(self.curves, self.steps, subjects):
            grid = coarse.grid_for(self.curves, self.steps, censoring, after)
        return between_steps(take(self.curves.tables, 0), grid, times, censoring)

    def areas(self, features: Features, horizon: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the survival curves' areas to a horizon and last values, as draw x subject."""
        if self.reflected_grid is not None:
            parts = [
                (area_under(self.steps, values[..., :-1], horizon), values[..., -2])
                for _, values in self.chunks(features, 0, self.steps)
            ]
            areas, last = np.concatenate(parts, axis=-1)
            return areas, last
        grid, at_steps = self._grid_and_reader(len(features), self.steps)
        ends = np.minimum(np.append(self.steps, np.inf), horizon)
        summary = area_between_steps(at_steps, np.diff(ends), len(grid))
        with display("auto"), stage("Drawing curves"):
            chunks = drawn.over_draws(self.curves, grid, features, 0, lambda _: summary)
            values = np.concatenate([part for _, part in chunks], axis=1)
        return ends[0] + values[..., 0], values[..., 1]

    def times_of_fall(
        self, features: Features, kind: int, outlived: np.ndarray, fractions: np.ndarray
    ) -> np.ndarray:
        """Return the first step at which each curve falls to a fraction of an earlier value.

        That value is the curve's at the time that the subject is known to have ``outlived``. The
        fractions and the result are draw x subject. Infinity means after the last step.
        """
        passed = np.searchsorted(self.steps, outlived, "right")
        if self.reflected_grid is None:
            grid, at_steps = self._grid_and_reader(len(features), self.steps, kind == 1)
        else:
            at_steps = BetweenSteps(1 + np.arange(len(self.steps)), np.zeros(len(self.steps)))
        origins = jax.tree.map(lambda values: np.append(0, values)[passed], at_steps)

        def place_of_fall(rows: np.ndarray) -> PlaceOfFall:
            return PlaceOfFall(take(origins, rows), fractions[:, rows])

        def reflected(rows: np.ndarray, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            place = place_of_fall(rows)
            return rows, np.array([place(one[:, :-1], draw) for draw, one in enumerate(curves)])

        chunks: Chunks
        if self.reflected_grid is None:
            chunks = drawn.over_draws(self.curves, grid, features, kind, place_of_fall)
        else:
            chunks = starmap(reflected, self.chunks(features, kind, self.steps))
        with display("auto"), stage("Drawing times"):
            counts = np.concatenate([at_steps.times_before(places) for _, places in chunks], axis=1)
        return np.append(self.steps, np.inf)[np.maximum(counts, passed)]

    @property
    def count(self) -> int:
        """The number of draws in all chains together."""
        return drawn.fit_of(self.curves).count

    def chunks(
        self, features: Features, kind: int, times: np.ndarray, after: float = -np.inf
    ) -> Chunks:
        """Yield one kind of curve, for subjects who are event-free at the time ``after``.

        The curves keep their last value past the last follow-up. The time axis has one extra entry
        at its end, which is the last chance of no exit.
        """
        passed = np.searchsorted(self.steps, times, "right")
        kinds: int | np.ndarray = 0
        if self.reflected_grid is not None:
            # P(T > t) is one minus the reflected curve just before -t.
            passed = np.append(passed, len(self.steps))
            grid, summary = self.reflected_grid, drawn.after_steps(len(self.steps) - passed)
        else:
            # Each time stands for the last step that it has passed, and so does the start.
            reached = np.append(-np.inf, self.steps)[passed]
            grid, summary = self._grid_and_reader(len(features), reached, kind == 1, after)
            kinds = kind if kind >= 0 else np.array([0, kind])
        with display("auto"), stage("Drawing curves"):
            for rows, values in drawn.over_draws(
                self.curves, grid, features, kinds, lambda _: summary, after, len(times)
            ):
                if self.reflected_grid is not None:
                    values = np.where((passed == 0) | (kind == 1), 1, 1 - values)
                yield rows, values

    def known_chunks(
        self, features: Features, kind: int, times: np.ndarray, tail: Tail, after: float = -np.inf
    ) -> Chunks:
        """Yield the curves of ``chunks`` without the extra entry, and with NaN where unknown.

        A subject's value is unknown at a time if it is unknown under any of the draws.
        """
        has_unknown = False
        for rows, values in self.chunks(features, kind, times, after):
            known = tail.applied(values[..., :-1], values[..., -1:].max(0), times)
            has_unknown |= bool(np.isnan(known[0]).any())
            yield rows, known
        if has_unknown:
            tail.warn()

    def averages(
        self, features: Features, groups: np.ndarray, times: np.ndarray, tail: Tail
    ) -> np.ndarray:
        """Return each group's average survival curve, as draw x group x time.

        Only one chunk of subjects has its curves in memory at a time.
        """
        sizes, total = np.bincount(groups), np.zeros(())
        for rows, values in self.known_chunks(features, 0, times, tail):
            shares = (groups[rows] == np.arange(len(sizes))[:, None]) / sizes[:, None]
            unknown = np.isnan(values[0])  # A NaN must not spread to the other groups.
            chunk_part = shares @ np.where(unknown, 0, values)
            total = total + np.where(shares @ unknown > 0, np.nan, chunk_part)
        return total

    def labelled(self, values: np.ndarray, **coords: Any) -> "DataArray":
        """Split the first axis into chain x draw, and label the other axes with ``coords``."""
        from bayesstack.bayes.export import by_draw

        shape = drawn.fit_of(self.curves).shape
        return by_draw(values.reshape(*shape, *values.shape[1:]), list(coords), coords)
