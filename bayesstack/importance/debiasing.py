"""Stage 2 of the ``pipeline``: pseudo-outcomes, from the fitted curves and the censored outcomes.

A subject's debiased curve is a pseudo-outcome for 1{T > t}. Its mean given the features is right if
either the event curve S or the censoring curve G is. ``core.curves`` has the recursion. This module
chooses the grid of times, runs the recursion on a chunk of subjects at a time, and reduces the
curves to the summaries that the oracles and the measures use.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, bucket, namespace, pad, sums_by, take
from bayesstack.compute.chunks import by_chunks, by_own_fold
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Predictor
from bayesstack.core.curves import FollowUp, debiased_steps, just_before
from bayesstack.core.numbers import ratio, tiny
from bayesstack.core.risk_table import RiskTable, distinct_times, thinned_times
from bayesstack.core.sample import Features, Survival
from bayesstack.importance.cohort import Cohort
from bayesstack.importance.curves.late_entry import follow_up

RISK, TIME, SQUARE, CENSORING, SURVIVAL = range(5)
"""The positions of a subject's summaries at a landmark t.

``RISK``, ``TIME`` and ``SQUARE`` are the pseudo-outcomes for 1{T <= t}, min(T, t) and its square.
``CENSORING`` and ``SURVIVAL`` are the fitted G(t-) and S(t). With competing causes, T is infinite
after another cause, and one more summary is one minus the fitted incidence. With late entry, G is
replaced by a mean of K, which is the chance of being at risk over that of surviving.
"""

# The default grid has at most this many quantiles of follow-up before the last landmark. Raising it
# makes the cells finer and the work greater.
_GRID_QUANTILES = 100
# The test of all follow-up adds at most this many times beyond the last landmark.
_LATER = 20
# The grid is padded to at least this length, so that similar analyses share compiled code.
_LEAST_GRID_LENGTH = 112

# The default floor of G is _FLOOR_SCALE / (sqrt(n) log n), after Gruber and others, and at most
# _HIGHEST_FLOOR. Raising either caps the inverse weights sooner.
_FLOOR_SCALE = 5
_HIGHEST_FLOOR = 0.05
# In its harmonic mean, K is held above the floor divided by this number.
_FLOOR_DIVISOR = 10

# As the chance of being followed falls below this, a pseudo-outcome is more and more the event
# model's guess, so it gets less weight in the mean risk over follow-up.
_FOLLOWED = 0.25
# That weight is multiplied by no less than this, so that a subject's weights never sum to zero.
_LEAST_TRUST = 1e-6

# These are rough counts of the numbers that a subject needs. Raising them makes chunks smaller.
_PER_TIME = 4
_PER_COLUMN = 8
_PER_FOLD = 100  # counted only if whole curves are kept

type CurvesAt = Callable[[Features, Array], Predictor]
"""Takes some subjects' features and row numbers, and gives a traceable function for their curves.

That function takes a fold and returns kind x subject x time. The kinds are those of
``core.curves.curves_from``: survival, censoring and, if causes compete, one minus each incidence.
With late entry the second kind is K, as ``Entries`` gives it.
"""


class Grid(NamedTuple):
    """The times at which curves are debiased.

    Attributes:
        times: The increasing times, padded by repeating the last one.
        last: Each landmark's position among them.
        integrals: 2 x landmark x time: the increments of t and of its square up to each landmark.
        floor: The least probability of being uncensored that is used as a divisor.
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
        """Build a grid that holds every landmark.

        Args:
            outcome: The subjects' outcomes.
            weight: Their weights, which sum to the effective size n.
            landmarks: The times at which outcomes are predicted.
            given: The user's times. The default is the distinct follow-up times or, if there are
                more than 100, that many of their quantiles.
            floor: The user's floor. The default, 5 / (sqrt(n) log n) and at most 0.05, vanishes as
                n grows (Gruber and others, American Journal of Epidemiology 2022).
            onward: Whether the grid goes on coarsely through follow-up. Otherwise it ends at the
                last landmark.
        """
        xp = namespace(outcome, landmarks)
        end = landmarks.max()
        n = max(weight.sum(), 2)
        exit_times = xp.where(weight > 0, outcome.time, np.inf)
        candidate_times = exit_times if given is None else given
        if given is None:
            given = thinned_times(xp.where(exit_times < end, exit_times, np.inf), _GRID_QUANTILES)
        times = xp.append(xp.minimum(given, end), landmarks)
        if onward:
            times = xp.append(
                times,
                thinned_times(xp.where(candidate_times > end, candidate_times, np.inf), _LATER),
            )
        times = xp.minimum(distinct_times(times), xp.where(times < np.inf, times, 0).max())
        last = xp.searchsorted(times, landmarks)
        times = pad(times, bucket(len(times), _LEAST_GRID_LENGTH), mode="edge")
        up_to_landmark = np.arange(len(times)) <= last[:, None]
        integrals = xp.stack(
            [xp.diff(times**power, prepend=0) * up_to_landmark for power in (1, 2)]
        )
        default_floor = min(_FLOOR_SCALE / float(np.sqrt(n) * np.log(n)), _HIGHEST_FLOOR)
        return cls(
            times,
            last,
            integrals,
            default_floor if floor is None else floor,
            _log_rank_weights(outcome, weight, times),
        )


def _log_rank_weights(outcome: Survival, weight: np.ndarray, times: Array) -> Array:
    """Return weights for the risks at these times, which make their mean like the log-rank score.

    A time's weight is the share of subjects whose follow-up ends then, over the marginal survival.
    """
    xp = namespace(outcome, times)
    table = RiskTable.count(outcome, weight)
    free_of_event = xp.append(1, table.curves[0 if outcome.cause is None else 2])
    survival = free_of_event[xp.searchsorted(table.times, times)]
    last_reached = (xp.searchsorted(times, outcome.time, "right") - 1).clip(0)
    time_weights = ratio(sums_by(last_reached, weight, len(times)), survival)
    return time_weights / time_weights.sum()


def summarise(curves: Array, follow: FollowUp, grid: Grid) -> tuple[Array, Array, Array]:
    """Debias one fold's curves, which are kind x subject x time.

    Returns:
        The summaries, as summary x landmark x subject; the debiased curves, as subject x time; and
        the mean risk over follow-up with its weight, as 2 x subject.
    """
    chance_observed = just_before(curves[1]) if follow.start is None else curves[1]
    free_of_event = curves[2] if len(curves) > 2 else None
    debiased = debiased_steps(
        follow, curves[0], jnp.maximum(chance_observed, grid.floor), free_of_event
    )
    moments = grid.integrals @ just_before(debiased).T
    if follow.start is not None:
        chance_observed = _while_events_happen(curves[0], chance_observed, grid.floor)
    fitted = [curve.T[grid.last] for curve in (chance_observed, curves[0], *curves[2:3])]
    summaries = jnp.stack([1 - debiased.T[grid.last], *moments, *fitted])
    overall = _over_follow_up(
        debiased, curves[0] if free_of_event is None else free_of_event, chance_observed, grid
    )
    return summaries, debiased, overall


def _over_follow_up(debiased: Array, fitted: Array, chance_observed: Array, grid: Grid) -> Array:
    """Return a pseudo-outcome for the mean risk over follow-up, and the weight that it deserves.

    The fitted mean is corrected from the times at which the subject could be followed. At other
    times the correction is zero however wrong the fit is, so they would only dilute it.
    """
    weight = grid.emphasis * (chance_observed / _FOLLOWED).clip(_LEAST_TRUST, 1)
    correction = (weight * (debiased - fitted)).sum(1) / weight.sum(1)
    return jnp.stack([1 - fitted @ grid.emphasis - correction, weight.sum(1)])


def _while_events_happen(survival: Array, observed: Array, floor: float) -> Array:
    """Return the harmonic mean of K up to each time, weighted by the subject's event distribution.

    The mean is below the floor if about a tenth of those events could not be observed at all.
    """
    event_mass = just_before(survival) - survival + tiny(survival)
    return event_mass.cumsum(1) / (
        event_mass / jnp.maximum(observed, floor / _FLOOR_DIVISOR)
    ).cumsum(1)


def observed_by(target: str, summaries: Array, curves: Array, last: Array) -> Array:
    """Return the pseudo-outcomes that a measure is scored against, as landmark x subject x ..."""
    xp = namespace(summaries)
    if target == "ranking":  # Each whole curve is used, and stays level after the landmark.
        held = xp.minimum(xp.arange(curves.shape[-1]), last[:, None])
        return xp.moveaxis(curves[:, held], 1, 0)
    if target == "restricted_mean":
        return xp.stack([summaries[TIME], summaries[SQUARE]], axis=-1)
    return summaries[RISK]


def _debias(
    fold: Array, curves: Predictor, follow: FollowUp, grid: Grid, whole: bool
) -> tuple[Array, Array, Array | None]:
    """Return one fold's summaries, mean risks and, with ``whole``, curves. Subjects are last."""
    summaries, debiased, overall = summarise(curves(fold), follow, grid)
    return summaries, overall, debiased.T if whole else None


class Debiased(NamedTuple):
    """The pseudo-outcomes of one repeat.

    Attributes:
        training: Fold x summary x landmark x training row, under each fold's curves, if they were
            asked for. Only the summaries ``RISK`` and ``TIME`` are kept.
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
    """Cross-fitted curves and the outcomes that correct them, ready to make pseudo-outcomes.

    Attributes:
        curves_at: The function that gives any subjects' curves on the grid.
        cohort: The subjects and their folds.
        grid: The times at which the curves are debiased.
        follow: The stretch of the grid over which each subject was followed.
        over_draws: Whether the curves are means over posterior draws.
        steps: The number of further times, if any, on which the curves are made before they are
            looked up on the grid. It affects only the size of a chunk.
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
        """Make a debiaser, by placing each subject's follow-up on the grid."""
        assert isinstance(cohort.outcome, Survival)
        follow = follow_up(cohort.outcome, cohort.weight, grid.times)
        return cls(curves_at, cohort, grid, follow, over_draws, steps)

    def _width(self, whole: bool) -> int:
        """Return roughly how many numbers a subject needs, which sets the size of a chunk."""
        columns = self.cohort.values.shape[1]
        times = len(self.grid.times) + self.steps
        return _PER_TIME * times + _PER_COLUMN * columns + whole * self.cohort.count * _PER_FOLD

    def _of_chunk(self, whole: bool, rows: Array, folds: np.ndarray) -> Tree:
        """Debias these rows under each of these folds' curves. The results lead with the folds."""
        curves_of_fold = self.curves_at(self.cohort.features[rows], rows)
        shared = curves_of_fold, take(self.follow, rows), self.grid
        brief = len(folds) * len(self.cohort) <= runtime.BRIEF_ROWS and not self.over_draws
        return map_over(_debias, folds, *shared, brief=brief, rows=len(rows), whole=whole)

    def run(self, whole: bool, training: bool) -> Debiased:
        """Debias every subject under the curves that were fitted without that subject's fold.

        Args:
            whole: Whether to keep the whole curves, which a ranking measure needs.
            training: Whether to debias the training rows under every fold's curves too, which a
                user's oracle needs.
        """
        cohort = self.cohort
        of_chunk = partial(self._of_chunk, whole)
        width = self._width(whole)
        values = cohort.values
        by_fold = None

        def under_every_fold(positions: Array) -> Array:
            rows = take(cohort.trained, positions)
            return of_chunk(rows, np.arange(cohort.count))[0][:, : TIME + 1]

        if training:
            by_fold = by_chunks(under_every_fold, len(cohort.trained), width, values)
        held_out, overall, curves = by_own_fold(of_chunk, cohort.folds, cohort.count, width, values)
        return Debiased(by_fold, held_out, overall, curves.T if whole else None)
