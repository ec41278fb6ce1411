"""From curves and outcomes to what each measure observes, a chunk of subjects at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.curves import debiased_curves, just_before
from bayesstack.data.outcome import Survival
from bayesstack.data.risk_table import thinned_times
from bayesstack.data.values import number_in
from bayesstack.learners.problems import Sample
from bayesstack.progress import steps
from bayesstack.runtime import BRIEF_ROWS, bucket, map_over, pad, row_chunks

RISK, TIME, SQUARE, CENSORING, SURVIVAL = range(5)
"""The summaries of a subject at a landmark: the debiased 1{T <= t}, min(T, t) and its square; and
the fitted G(t-) and S(t)."""


class Grid(NamedTuple):
    """The times at which curves are debiased, padded with the last.

    Attributes:
        times: The grid.
        last: Each landmark's position in it.
        integrals: 2 x landmark x time: the increments of t and of its square up to each landmark.
        floor: The least censoring probability that is divided by.
    """

    times: np.ndarray
    last: np.ndarray
    integrals: np.ndarray
    floor: float

    @classmethod
    def of(
        cls, outcome: Survival, landmarks: np.ndarray, given: Any, floor: float | None
    ) -> "Grid":
        """The given times or, by default, the distinct follow-up times or 100 of their quantiles.

        The default floor, 5 / (root n log n) and at most 0.05, vanishes as the cohort grows
        (Gruber and others, American Journal of Epidemiology 2022).
        """
        end, n = landmarks.max(), max(len(outcome), 2)
        if given is None:
            given = thinned_times(outcome.time[outcome.time < end], 100)
        times = np.union1d(given[given < end], landmarks)
        last = np.searchsorted(times, landmarks)
        times = pad(times, bucket(len(times), 112), mode="edge")
        within = np.arange(len(times)) <= last[:, None]
        integrals = np.stack([np.diff(times**power, prepend=0) * within for power in (1, 2)])
        if floor is None:
            floor = min(5 / (np.sqrt(n) * np.log(n)), 0.05)
        return cls(times, last, integrals, number_in(floor, "censoring_floor", 0, 1, "()"))

    def positions(self, time: np.ndarray) -> np.ndarray:
        """Times as grid positions, with halves between, so that float32 cannot create a tie."""
        after = np.searchsorted(self.times, time)
        return after - 0.5 * (self.times[after.clip(max=len(self.times) - 1)] != time)


def summarise(curves: Array, position: Array, event: Array, grid: Grid) -> tuple[Array, Array]:
    """One fold's summaries as summary x landmark x subject, and its debiased curves."""
    steps = jnp.arange(len(grid.times), dtype=curves.dtype)
    debiased = debiased_curves(position, event, steps, curves[0], curves[1], grid.floor)
    moments = grid.integrals @ just_before(debiased).T
    censoring, survival = just_before(curves[1]).T[grid.last], curves[0].T[grid.last]
    return jnp.stack([1 - debiased.T[grid.last], *moments, censoring, survival]), debiased


def observed_by(target: str, summaries: Any, curves: Any, last: Any) -> Any:
    """What a measure observes, as landmark x subject x ... Takes NumPy or JAX arrays."""
    xp = summaries.__array_namespace__()
    if target == "ranking":  # each curve, held at its value at the landmark
        held = xp.minimum(xp.arange(curves.shape[-1]), last[:, None])
        return xp.moveaxis(curves[:, held], 1, 0)
    if target == "restricted_mean":
        return xp.stack([summaries[TIME], summaries[SQUARE]], axis=-1)
    return summaries[RISK]


def _debias(
    fold: Array, curves: Partial, position: Array, event: Array, grid: Grid, whole: bool
) -> Any:
    summaries, debiased = summarise(curves(fold), position, event, grid)
    return summaries, debiased if whole else None


@dataclass(frozen=True)
class Debiased:
    """Debiased outcomes.

    Attributes:
        training: Fold x summary x landmark x training row, under each fold's curves.
        held_out: Summary x landmark x subject, under the curves fitted without the subject.
        curves: The held-out debiased curves as subject x time, if they were asked for.
    """

    training: np.ndarray
    held_out: np.ndarray
    curves: np.ndarray | None


@dataclass(frozen=True)
class Debiaser:
    """Cross-fitted curves with the outcomes that they correct; perhaps means over draws."""

    curves_at: Callable[[Sample], Partial]
    sample: Sample
    outcome: Survival
    folds: np.ndarray
    grid: Grid
    over_draws: bool = False

    def chunks(self, subjects: np.ndarray, whole: bool) -> Any:
        """Yield some subjects' numbers, and every fold's summaries and curves for them."""
        count = int(self.folds.max()) + 1
        width = 4 * len(self.grid.times) + 8 * self.sample.features.values.shape[1]
        for positions, real in steps(row_chunks(len(subjects), width + whole * count * 100)):
            rows = subjects[positions]
            outcome = self.grid.positions(self.outcome.time[rows]), self.outcome.event[rows]
            brief = count * len(rows) <= BRIEF_ROWS and not self.over_draws
            at = self.curves_at(self.sample[rows])
            summaries, curves = map_over(
                _debias, np.arange(count), at, *outcome, self.grid, brief=brief, whole=whole
            )
            yield rows[:real], summaries[..., :real], curves[:, :real] if whole else None

    def run(self, training: np.ndarray, whole: bool) -> Debiased:
        """Debias every subject, keeping all folds' values only for the training rows."""
        trains = np.zeros(len(self.folds), bool)
        trains[training] = True
        kept, held_out, curves = [], [], []
        for rows, summaries, debiased in self.chunks(np.arange(len(self.folds)), whole):
            own = self.folds[rows], np.arange(len(rows))
            kept.append(summaries[:, : TIME + 1][..., trains[rows]])
            held_out.append(np.moveaxis(summaries, 3, 1)[own])
            if whole:
                curves.append(debiased[own])
        return Debiased(
            np.concatenate(kept, axis=-1),
            np.moveaxis(np.concatenate(held_out), 0, -1),
            np.concatenate(curves) if whole else None,
        )
