"""From curves and outcomes to what each measure observes, a chunk of subjects at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack import runtime
from bayesstack.core.arrays import Array, Tree, bucket, namespace, pad, take
from bayesstack.core.chunks import by_chunks, by_own_fold, own_fold
from bayesstack.core.curves import FollowUp, debiased_steps, just_before
from bayesstack.core.estimation.cohort import Cohort
from bayesstack.core.estimation.observation import follow_up
from bayesstack.core.fitting.solver import chunk_of
from bayesstack.core.mapping import map_over
from bayesstack.core.numbers import tiny
from bayesstack.core.sample import Features, Survival
from bayesstack.core.stacking.risk_table import distinct_times, thinned_times

RISK, TIME, SQUARE, CENSORING, SURVIVAL = range(5)
"""The summaries of a subject at a landmark: the debiased 1{T <= t}, min(T, t) and its square; and
the fitted G(t-) and S(t). With competing causes, T is infinite after another cause, and a last
summary is one minus the fitted incidence. With late entry, a mean of K takes the place of G."""

type CurvesAt = Callable[[Features, Array], Partial]
"""For some rows and their numbers, a traceable function from a fold to kind x subject x time.

The kinds are those of ``curves_from``. With late entry the second is K, as ``Entries`` gives it.
"""


class Grid(NamedTuple):
    """The times at which curves are debiased, padded with the last.

    Attributes:
        times: The grid.
        last: Each landmark's position in it.
        integrals: 2 x landmark x time: the increments of t and of its square up to each landmark.
        floor: The least censoring probability that is divided by.
    """

    times: Array
    last: Array
    integrals: Array
    floor: float

    @classmethod
    def of(
        cls,
        outcome: Survival,
        weight: np.ndarray,
        landmarks: Array,
        given: Array | None,
        floor: float | None,
    ) -> "Grid":
        """The given times or, by default, the distinct follow-up times or 100 of their quantiles.

        The default floor, 5 / (root n log n) and at most 0.05, vanishes as the effective size grows
        (Gruber and others, American Journal of Epidemiology 2022).
        """
        xp, end, n = namespace(outcome, landmarks), landmarks.max(), max(weight.sum(), 2)
        if given is None:
            given = thinned_times(
                xp.where((outcome.time < end) & (weight > 0), outcome.time, np.inf), 100
            )
        times = xp.minimum(distinct_times(xp.append(xp.minimum(given, end), landmarks)), end)
        last = xp.searchsorted(times, landmarks)
        times = pad(times, bucket(len(times), 112), mode="edge")
        within = np.arange(len(times)) <= last[:, None]
        integrals = xp.stack([xp.diff(times**power, prepend=0) * within for power in (1, 2)])
        usual = min(5 / float(np.sqrt(n) * np.log(n)), 0.05)
        return cls(times, last, integrals, usual if floor is None else floor)


def summarise(curves: Array, follow: FollowUp, grid: Grid) -> tuple[Array, Array]:
    """One fold's summaries as summary x landmark x subject, and its debiased curves."""
    observed = just_before(curves[1]) if follow.start is None else curves[1]
    free_of = curves[2] if len(curves) > 2 else None
    debiased = debiased_steps(follow, curves[0], jnp.maximum(observed, grid.floor), free_of)
    moments = grid.integrals @ just_before(debiased).T
    if follow.start is not None:
        observed = _while_events_happen(curves[0], observed, grid.floor)
    fitted = [curve.T[grid.last] for curve in (observed, curves[0], *curves[2:3])]
    return jnp.stack([1 - debiased.T[grid.last], *moments, *fitted]), debiased


def _while_events_happen(survival: Array, observed: Array, floor: float) -> Array:
    """K's harmonic mean over a subject's event times so far.

    It is below the floor if about a tenth of those events could not be observed at all.
    """
    falls = just_before(survival) - survival + tiny(survival)
    return falls.cumsum(1) / (falls / jnp.maximum(observed, floor / 10)).cumsum(1)


def observed_by(target: str, summaries: Array, curves: Array, last: Array) -> Array:
    """What a measure observes, as landmark x subject x ..."""
    xp = namespace(summaries)
    if target == "ranking":  # each curve, held at its value at the landmark
        held = xp.minimum(xp.arange(curves.shape[-1]), last[:, None])
        return xp.moveaxis(curves[:, held], 1, 0)
    if target == "restricted_mean":
        return xp.stack([summaries[TIME], summaries[SQUARE]], axis=-1)
    return summaries[RISK]


def _debias(
    fold: Array, curves: Partial, follow: FollowUp, grid: Grid, whole: bool
) -> tuple[Array, Array | None]:
    summaries, debiased = summarise(curves(fold), follow, grid)
    return summaries, debiased.T if whole else None


class Debiased(NamedTuple):
    """Debiased outcomes.

    Attributes:
        training: Fold x summary x landmark x training row, under each fold's curves.
        held_out: Summary x landmark x subject, under the curves fitted without the subject.
        curves: The held-out debiased curves as subject x time, if they were asked for.
    """

    training: Array | None
    held_out: Array
    curves: Array | None


@dataclass(frozen=True)
class Debiaser:
    """Cross-fitted curves with the outcomes that they correct; perhaps means over draws."""

    curves_at: CurvesAt
    cohort: Cohort
    grid: Grid
    follow: FollowUp
    over_draws: bool

    @classmethod
    def of(
        cls, curves_at: CurvesAt, cohort: Cohort, grid: Grid, over_draws: bool = False
    ) -> "Debiaser":
        """Place the outcomes on the grid."""
        assert isinstance(cohort.outcome, Survival)
        follow = follow_up(cohort.outcome, cohort.sample.weight, grid.times)
        return cls(curves_at, cohort, grid, follow, over_draws)

    def _width(self, whole: bool) -> int:
        columns = self.cohort.sample.values.shape[1]
        return 4 * len(self.grid.times) + 8 * columns + whole * self.cohort.count * 100

    def _of_chunk(self, whole: bool, rows: Array, folds: np.ndarray) -> tuple[Array, Array | None]:
        """Some folds' summaries of some subjects, and their curves if whole ones are needed."""
        at = self.curves_at(chunk_of(self.cohort.sample.features, rows), rows)
        shared = at, take(self.follow, rows), self.grid
        brief = len(folds) * len(rows) <= runtime.BRIEF_ROWS and not self.over_draws
        return map_over(_debias, folds, *shared, brief=brief, whole=whole)

    def under_every_fold[T](
        self, subjects: np.ndarray, whole: bool, keep: Callable[[Tree, Array], T]
    ) -> T:
        """What ``keep`` makes of each chunk of some subjects.

        It takes their summaries with their curves as fold x time x subject, and their numbers.
        """

        def of_chunk(positions: Array) -> T:
            rows = take(subjects, positions)
            return keep(self._of_chunk(whole, rows, np.arange(self.cohort.count)), rows)

        return by_chunks(of_chunk, len(subjects), self._width(whole), self.cohort.sample.values)

    def run(self, whole: bool) -> Debiased:
        """Debias every subject, with every fold's values only for the training rows."""
        cohort, training = self.cohort, None
        everybody = len(cohort.trained) == len(cohort.sample)

        def keep(found: Tree, rows: Array) -> Tree:
            own = own_fold(found, take(cohort.folds, rows)) if everybody else None
            return found[0][:, : TIME + 1], own

        if len(cohort.trained):
            training, own = self.under_every_fold(cohort.trained, whole, keep)
        if not everybody:
            passing = cohort.folds, cohort.count, self._width(whole), cohort.sample.values
            own = by_own_fold(partial(self._of_chunk, whole), *passing)
        return Debiased(training, own[0], own[1].T if whole else None)
