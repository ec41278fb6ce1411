"""From held-out predictions to each measure's comparisons and tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, is_traced, namespace, take, to_host
from bayesstack.compute.mapping import compiled
from bayesstack.core.clusters import Clusters
from bayesstack.core.numbers import extremes, ratio
from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.errors import InputError
from bayesstack.importance.cohort import Cohort, FeatureSets
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.covariance.groups import TestedPredictions, covariance_tests
from bayesstack.importance.debiasing import CENSORING, RISK, TIME, Debiased, Grid, observed_by
from bayesstack.importance.inputs.two_phase import FirstPhase
from bayesstack.importance.oracles.fitted import OracleFit
from bayesstack.importance.predictiveness.allowance import instability, marker_gain, memorises
from bayesstack.importance.predictiveness.comparison import Comparison, compare
from bayesstack.importance.predictiveness.evaluation import Evaluation, Predictiveness
from bayesstack.importance.predictiveness.measures import Measure

_TESTED_ROWS = 200_000  # or as many as the models were trained on, if that is more
_CLEAR_MARKER = 0.25  # of the unexplained variance; any share whose gain stands out from noise does


class Scored(NamedTuple):
    """One repeat under one measure: the groups, the cells, and those before any adjustment."""

    comparison: Comparison
    cells: Predictiveness
    unadjusted: Array


@dataclass(frozen=True)
class Scoring:
    """One repeat's outcomes, ready to judge predictions.

    Attributes:
        cohort: The subjects.
        sets: What is compared.
        mode: ``"guarded"``, ``"split"`` or ``"paired"``.
        plan: The evaluations that this takes.
        grid: Where a censored outcome was debiased.
        debiased: And the result.
        clusters: Those of the subjects who have influence values.
        first_phase: The whole cohort, if only a subsample of it was fully measured.
    """

    cohort: Cohort
    sets: FeatureSets
    mode: str
    plan: Evaluation
    grid: Grid | None
    debiased: Debiased | None
    clusters: Clusters | None
    first_phase: FirstPhase | None

    @classmethod
    def prepare(
        cls,
        cohort: Cohort,
        sets: FeatureSets,
        mode: str,
        grid: Grid | None,
        debiased: Debiased | None,
        first_phase: FirstPhase | None = None,
    ) -> "Scoring":
        """Plan the evaluations."""
        plan = Evaluation.plan(sets, cohort.folds, cohort.count, mode == "split")
        # In a two-phase design, those outside the subsample have influence values too.
        clusters = (first_phase or cohort).sample.clusters(cohort.count)
        return cls(cohort, sets, mode, plan, grid, debiased, clusters, first_phase)

    def judged(self, measure: Measure, values: Array) -> Array:
        """Predictions for a measure to judge, held within the range that they must lie in."""
        cohort = self.cohort
        if self.grid is not None and measure.prediction == "restricted_mean":
            return values.clip(0, self.grid.times[self.grid.last, None])
        if measure.prediction != "risk" or cohort.kind == "continuous":
            return values
        if cohort.kind == "censored":
            return values.clip(0, 1)
        # A binary outcome's cross-entropy needs risks that stay clear of 0 and 1.
        mean = float(np.average(np.asarray(cohort.outcome), weights=cohort.sample.weight))
        return values.clip(0.02 * mean, 1 - 0.02 * (1 - mean))

    def target(self, name: str) -> Array:
        """What an oracle's predictions stand for, as time x subject."""
        if self.debiased is None:
            return np.asarray(self.cohort.outcome, float)[None]
        if name == "mean":
            return self.debiased.held_out[RISK]
        return self.debiased.held_out[TIME] * (-1 if name == "ranking" else 1)

    def observed(self, measure: Measure) -> Array:
        """What a measure observes, as time x subject x ..."""
        if self.debiased is None or self.grid is None:
            return self.target("mean")
        summaries, curves = self.debiased.held_out, self.debiased.curves
        return observed_by(measure.target, summaries, curves, self.grid.last)

    @property
    def followed(self) -> Array:
        """Time x subject: the fitted chance of being uncensored."""
        if self.debiased is None:
            return np.ones((1, len(self.cohort.sample)))
        return self.debiased.held_out[CENSORING]

    def compare(self, measure: Measure, predictions: Array) -> Scored:
        """Set x time x subject predictions, judged as they are."""
        inputs = self.cohort.sample.weight, predictions, self.observed(measure)
        plan, each = self.plan, self.plan.evaluate(measure.function, *inputs)
        weighted = Predictiveness._make(plan.averaged(values, axis=1) for values in each)
        _require_finite(measure, cells := weighted)
        if self.first_phase is not None:
            used = plan.averaged(plan.folds, axis=0) > 0
            cells = self.first_phase.augment(to_host(cells), used, self.cohort.folds)
        comparison = compare(
            cells, self.plan.contrasts, self.clusters, guarded=self.mode == "guarded"
        )
        if plan.shares is not None:
            variance = comparison.variance + plan.shares.sampling_variance(each.values)
            comparison = comparison._replace(variance=variance)
        return Scored(comparison, cells, weighted.values)

    def estimate(self, measure: Measure, oracles: OracleFit) -> Scored:
        """The oracles' comparisons, which under ``guarded`` allow for the learners' error."""
        held_out = self.judged(measure, oracles.predictions[measure.target])
        scored = self.compare(measure, held_out)
        if self.mode != "guarded":
            return scored
        sample, observed = self.cohort.sample, self.observed(measure)

        def judge(predictions: Array, plan: Evaluation) -> Array:
            judged = self.judged(measure, predictions)
            return plan.averaged(plan.values(measure.function, sample.weight, judged, observed))

        # A fitted predictor's held-out score falls short of the best one's by about as much as its
        # score on its own training subjects overshoots it, unless it memorises them.
        plan, found, target = self.plan, scored.comparison, self.target(measure.target)
        seen = self.judged(measure, oracles.seen[measure.target])
        shortfall = (judge(seen, plan) - scored.unadjusted) / (2 * oracles.trained)
        if oracles.may_memorise:
            shortfall *= ~memorises(held_out, seen, target, sample.weight, oracles.trained)[:, None]
        large, small = shortfall[:, plan.large], shortfall[:, plan.small]

        cohort, weight = self.cohort, sample.weight * oracles.trained
        if plan.shares is not None:  # what could go unnoticed is judged beside all other groups
            left_out = self.sets._replace(shares=None)
            plan = Evaluation.plan(left_out, cohort.folds, cohort.count, split=False)
        low, high = sample.once(_ranges)
        widths = (self.sets.added & (low < high)).sum(1)
        marker = plan, judge, held_out, target, weight, widths
        unnoticed, squared_error = marker_gain(*marker)
        if measure.worth is None:
            # A measure such as accuracy moves in steps, and by chance a faint marker may not move
            # it at all. A clear marker's gain, scaled down, keeps the interval from closing.
            gain, explained = marker_gain(*marker, least_share=_CLEAR_MARKER)
            unnoticed = namespace(gain).maximum(unnoticed, gain * ratio(squared_error, explained))
        variance = instability(
            self.sets, held_out, seen, sample.weight / weight.sum(), cohort.count
        )
        allowed = found._replace(
            large=found.large + large,
            small=found.small + small,
            allowance=large - small,
            instability=variance * ratio(unnoticed, squared_error),
            unnoticed=unnoticed,
        )
        return scored._replace(comparison=allowed)


def _require_finite(measure: Measure, cells: Predictiveness) -> None:
    """Refuse a measure whose value or gradient is not finite, unless they are traced."""
    if not is_traced(cells) and not np.isfinite(cells.values.sum() + cells.influence.sum()):
        raise InputError(
            f"The measure {measure.name!r} is undefined here: its value or its gradient is not "
            "finite, as when no fold has both cases and controls. Lower folds, or choose a time "
            "with more events before it and more subjects beyond it."
        )


def _ranges(sample: Sample) -> tuple[Array, Array]:
    return compiled(extremes)(sample.values, sample.weight)


def covariance_evidence(
    measures: Sequence[Measure], repeats: Sequence[tuple[Scoring, OracleFit]], overall: bool
) -> dict[str, Evidence]:
    """The covariance tests of the measures that have one, on the repeats' mean predictions.

    With ``overall``, a censored outcome's mean risk over follow-up is tested too.
    """
    first, tested = repeats[0][0], [measure for measure in measures if measure.worth is not None]
    if not tested:
        return {}
    sample = first.cohort.sample
    rows, most = np.flatnonzero(sample.weight), max(len(first.cohort.trained), _TESTED_ROWS)
    if len(rows) > most:
        rows = np.sort(Stream.TESTED_ROWS.generator(sample.seed).choice(rows, most, replace=False))

    def mean(arrays: list[Array]) -> Array:
        own = arrays if len(rows) == len(sample) else take(arrays, np.s_[..., rows])
        return own[0] if len(own) == 1 else sum(own[1:], own[0]) / len(own)

    fits = [
        TestedPredictions(
            mean([scoring.target(target) for scoring, _ in repeats]),
            mean([oracles.predictions[target] for _, oracles in repeats]),
            tuple(measure for measure in tested if measure.target == target),
        )
        for target in sorted({measure.target for measure in tested})
    ]
    followed, sets = mean([scoring.followed for scoring, _ in repeats]), first.sets
    if overall := overall and first.debiased is not None:
        outcome, trust = mean(
            [scoring.debiased.overall for scoring, _ in repeats if scoring.debiased]
        )
        fits = [_with_outcome(fit, outcome, sample.weight[rows]) for fit in fits]
        followed = namespace(followed).concatenate([followed, trust[None]])
    if sets.shares is not None:
        assert sets.shares.alone is not None
        with_it, without_it = sets.shares.alone
        sets = FeatureSets(
            sets.masks, np.append(sets.large, with_it), np.append(sets.small, without_it)
        )
    # Indexing would make a new sample, without the search that the oracles have already made.
    subjects = sample if len(rows) == len(sample) else sample[rows]
    found = covariance_tests(subjects, sets, followed, fits)
    if first.sets.shares is not None:
        found = {name: evidence.of_shares() for name, evidence in found.items()}
    if overall:
        found = {name: evidence.with_last_as_overall() for name, evidence in found.items()}
    return found


@compiled
def _with_outcome(fit: TestedPredictions, outcome: Array, weight: Array) -> TestedPredictions:
    """One more outcome, as a last time. A set predicts it by a line in its mean prediction."""
    xp, share, index = namespace(fit, outcome), weight / weight.sum(), fit.predictions.mean(1)
    index = index - (index @ share)[:, None]
    slope = ratio((index * outcome) @ share, index**2 @ share)
    predicted = outcome @ share + slope[:, None] * index
    predictions = xp.concatenate([fit.predictions, predicted[:, None]], 1)
    return TestedPredictions(
        xp.concatenate([fit.outcome, outcome[None]]), predictions, fit.measures
    )
