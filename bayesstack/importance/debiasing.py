"""From curves and outcomes to what each measure observes, a chunk of subjects at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, bucket, namespace, pad, sums_by, take
from bayesstack.compute.chunks import by_chunks, by_own_fold
from bayesstack.compute.mapping import map_over
from bayesstack.core.curves import FollowUp, debiased_steps, just_before
from bayesstack.core.numbers import ratio, tiny
from bayesstack.core.risk_table import RiskTable, distinct_times, thinned_times
from bayesstack.core.sample import Features, Survival
from bayesstack.importance.cohort import Cohort
from bayesstack.importance.curves.late_entry import follow_up
from bayesstack.learners.batches.solver import chunk_of

RISK, TIME, SQUARE, CENSORING, SURVIVAL = range(5)
"""The summaries of a subject at a landmark: the debiased 1{T <= t}, min(T, t) and its square; and
the fitted G(t-) and S(t). With competing causes, T is infinite after another cause, and a last
summary is one minus the fitted incidence. With late entry, a mean of K takes the place of G."""

_LATER = 20  # times beyond the last landmark
_FOLLOWED = 0.25  # the chance of follow-up below which a pseudo-outcome is more and more a guess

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
        emphasis: The weight of each time in the mean risk over follow-up.
    """

    times: Array
    last: Array
    integrals: Array
    floor: float
    emphasis: Array

    @classmethod
    def for_landmarks(
        cls,
        outcome: Survival,
        weight: np.ndarray,
        landmarks: Array,
        given: Array | None,
        floor: float | None,
        onward: bool = False,
    ) -> "Grid":
        """The given times or, by default, the distinct follow-up times or 100 of their quantiles.

        They end at the last landmark or, with ``onward``, go on coarsely through follow-up.

        The default floor, 5 / (root n log n) and at most 0.05, vanishes as the effective size grows
        (Gruber and others, American Journal of Epidemiology 2022).
        """
        xp, end, n = namespace(outcome, landmarks), landmarks.max(), max(weight.sum(), 2)
        followed = xp.where(weight > 0, outcome.time, np.inf)
        known = followed if given is None else given
        if given is None:
            given = thinned_times(xp.where(followed < end, followed, np.inf), 100)
        times = xp.append(xp.minimum(given, end), landmarks)
        if onward:
            times = xp.append(times, thinned_times(xp.where(known > end, known, np.inf), _LATER))
        times = xp.minimum(distinct_times(times), xp.where(times < np.inf, times, 0).max())
        last = xp.searchsorted(times, landmarks)
        times = pad(times, bucket(len(times), 112), mode="edge")
        within = np.arange(len(times)) <= last[:, None]
        integrals = xp.stack([xp.diff(times**power, prepend=0) * within for power in (1, 2)])
        usual = min(5 / float(np.sqrt(n) * np.log(n)), 0.05)
        return cls(
            times,
            last,
            integrals,
            usual if floor is None else floor,
            _log_rank_weights(outcome, weight, times),
        )


def _log_rank_weights(outcome: Survival, weight: np.ndarray, times: Array) -> Array:
    """Weights for the risks at some times, under which their mean is like the log-rank score.

    A time's weight is the share of subjects whose follow-up ends then, over the marginal survival.
    """
    xp, table = namespace(outcome, times), RiskTable.count(outcome, weight)
    free_of_event = xp.append(1, table.curves[0 if outcome.cause is None else 2])
    survival = free_of_event[xp.searchsorted(table.times, times)]
    reached = (xp.searchsorted(times, outcome.time, "right") - 1).clip(0)
    found = ratio(sums_by(reached, weight, len(times)), survival)
    return found / found.sum()


def summarise(curves: Array, follow: FollowUp, grid: Grid) -> tuple[Array, Array, Array]:
    """One fold's summaries (summary x landmark x subject), debiased curves and ``overall``."""
    observed = just_before(curves[1]) if follow.start is None else curves[1]
    free_of = curves[2] if len(curves) > 2 else None
    debiased = debiased_steps(follow, curves[0], jnp.maximum(observed, grid.floor), free_of)
    moments = grid.integrals @ just_before(debiased).T
    if follow.start is not None:
        observed = _while_events_happen(curves[0], observed, grid.floor)
    fitted = [curve.T[grid.last] for curve in (observed, curves[0], *curves[2:3])]
    summaries = jnp.stack([1 - debiased.T[grid.last], *moments, *fitted])
    overall = _over_follow_up(debiased, curves[0] if free_of is None else free_of, observed, grid)
    return summaries, debiased, overall


def _over_follow_up(debiased: Array, fitted: Array, observed: Array, grid: Grid) -> Array:
    """A pseudo-outcome for the mean risk over follow-up, and the weight that it deserves.

    The fitted mean is corrected from the times at which the subject could be followed. At the
    others the correction is zero however wrong the fit is, so they would only dilute it.
    """
    weight = grid.emphasis * (observed / _FOLLOWED).clip(1e-6, 1)
    correction = (weight * (debiased - fitted)).sum(1) / weight.sum(1)
    return jnp.stack([1 - fitted @ grid.emphasis - correction, weight.sum(1)])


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
) -> tuple[Array, Array, Array | None]:
    summaries, debiased, overall = summarise(curves(fold), follow, grid)
    return summaries, overall, debiased.T if whole else None


class Debiased(NamedTuple):
    """Debiased outcomes.

    Attributes:
        training: Fold x summary x landmark x training row, under each fold's curves.
        held_out: Summary x landmark x subject, under the curves fitted without the subject.
        overall: 2 x subject: the held-out mean risk over follow-up, and the weight it deserves.
        curves: The held-out debiased curves as subject x time, if they were asked for.
    """

    training: Array | None
    held_out: Array
    overall: Array
    curves: Array | None


@dataclass(frozen=True)
class Debiaser:
    """Cross-fitted curves with the outcomes that they correct; perhaps means over draws.

    ``steps`` counts any further times on which the curves are made, before they are looked up.
    """

    curves_at: CurvesAt
    cohort: Cohort
    grid: Grid
    follow: FollowUp
    over_draws: bool
    steps: int

    @classmethod
    def on_grid(
        cls,
        curves_at: CurvesAt,
        cohort: Cohort,
        grid: Grid,
        over_draws: bool = False,
        steps: int = 0,
    ) -> "Debiaser":
        """Place the outcomes on the grid."""
        assert isinstance(cohort.outcome, Survival)
        follow = follow_up(cohort.outcome, cohort.sample.weight, grid.times)
        return cls(curves_at, cohort, grid, follow, over_draws, steps)

    def _width(self, whole: bool) -> int:
        columns, times = self.cohort.sample.values.shape[1], len(self.grid.times) + self.steps
        return 4 * times + 8 * columns + whole * self.cohort.count * 100

    def _of_chunk(self, whole: bool, rows: Array, folds: np.ndarray) -> Tree:
        """Some folds' summaries of some subjects, and their curves if whole ones are needed."""
        at = self.curves_at(chunk_of(self.cohort.sample.features, rows), rows)
        shared = at, take(self.follow, rows), self.grid
        brief = len(folds) * len(rows) <= runtime.BRIEF_ROWS and not self.over_draws
        return map_over(_debias, folds, *shared, brief=brief, whole=whole)

    def run(self, whole: bool, training: bool) -> Debiased:
        """Debias every subject. With ``training``, do the training rows under every fold too."""
        cohort, of_chunk = self.cohort, partial(self._of_chunk, whole)
        width, values, by_fold = self._width(whole), cohort.sample.values, None

        def under_every_fold(positions: Array) -> Array:
            rows = take(cohort.trained, positions)
            return of_chunk(rows, np.arange(cohort.count))[0][:, : TIME + 1]

        if training:
            by_fold = by_chunks(under_every_fold, len(cohort.trained), width, values)
        own, overall, curves = by_own_fold(of_chunk, cohort.folds, cohort.count, width, values)
        return Debiased(by_fold, own, overall, curves.T if whole else None)
