"""From held-out predictions to each measure's gains and tests.

The pipeline prepares a ``Scoring`` for each repeat, and calls its ``estimate`` for each measure.
That is the fourth stage. For the fifth it calls ``covariance_evidence``, which gathers the repeats'
predictions and hands them to ``covariance.groups``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, is_traced, namespace, take
from bayesstack.core.clusters import Clusters
from bayesstack.core.numbers import extremes, ratio
from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.errors import UndefinedMeasureError
from bayesstack.importance.cohort import Cohort, FeatureSets
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.covariance.groups import PredictionsToTest, covariance_tests
from bayesstack.importance.debiasing import CENSORING, RISK, TIME, Debiased, Grid, observed_by
from bayesstack.importance.inputs.two_phase import FirstPhase
from bayesstack.importance.oracles.fitted import OracleFit
from bayesstack.importance.predictiveness.allowance import instability, marker_gain, memorises
from bayesstack.importance.predictiveness.comparison import Comparison, compare
from bayesstack.importance.predictiveness.evaluation import Evaluation, Predictiveness
from bayesstack.importance.predictiveness.measures import Measure

# The covariance test samples this many rows of a larger cohort, or as many as the models were
# trained on if that is more. Raising it gives more power, and takes more time and memory.
_TESTED_ROWS = 200_000
# A clear marker explains this share of the unexplained variance. Any share would do whose gain
# stands out from noise.
_CLEAR_MARKER = 0.25
# A binary outcome's risks are kept from 0 and from 1 by this share of the mean risk's distance from
# each. Raising it lessens the penalty for a confident mistake, and distorts more risks.
_RISK_MARGIN = 0.02


class Scored(NamedTuple):
    """One repeat's scores under one measure.

    Attributes:
        comparison: Each group's gain and its variance.
        cells: Each cell's predictiveness and influence values, augmented in a two-phase design. A
            cell is one feature set evaluated on some folds.
        unadjusted: The predictiveness before that augmentation, as time x cell.
    """

    comparison: Comparison
    cells: Predictiveness
    unadjusted: Array


@dataclass(frozen=True)
class Scoring:
    """One repeat's outcomes, ready to judge predictions.

    Attributes:
        cohort: The subjects and their folds.
        sets: The feature sets that are compared.
        mode: ``"guarded"``, ``"split"`` or ``"paired"``.
        plan: Which sets are evaluated on which folds.
        grid: The times at which a censored outcome was debiased.
        debiased: A censored outcome's pseudo-outcomes.
        clusters: The clusters of the subjects who have influence values, if there are clusters.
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
        """Plan which sets are evaluated on which folds, and find the clusters."""
        plan = Evaluation.plan(sets, cohort.folds, cohort.count, mode == "split")
        # In a two-phase design, those outside the subsample have influence values too.
        clusters = (cohort if first_phase is None else first_phase.sample).clusters(cohort.count)
        return cls(cohort, sets, mode, plan, grid, debiased, clusters, first_phase)

    def judged(self, measure: Measure, values: Array) -> Array:
        """Return predictions clipped to the range that the measure needs them in."""
        cohort = self.cohort
        if self.grid is not None and measure.prediction == "restricted_mean":
            return values.clip(0, self.grid.times[self.grid.last, None])
        if measure.prediction != "risk" or cohort.kind == "continuous":
            return values
        if cohort.kind == "censored":
            return values.clip(0, 1)
        # A binary outcome's cross-entropy needs risks that stay clear of 0 and 1.
        mean = float(np.average(np.asarray(cohort.outcome), weights=cohort.weight))
        return values.clip(_RISK_MARGIN * mean, 1 - _RISK_MARGIN * (1 - mean))

    def target(self, name: str) -> Array:
        """Return the outcome or pseudo-outcome that the oracles predict, as time x subject."""
        if self.debiased is None:
            return np.asarray(self.cohort.outcome, float)[None]
        if name == "mean":
            return self.debiased.held_out[RISK]
        return self.debiased.held_out[TIME] * (-1 if name == "ranking" else 1)

    def observed(self, measure: Measure) -> Array:
        """Return the ``observed`` argument of a measure's function, as time x subject x ..."""
        if self.debiased is None or self.grid is None:
            return self.target("mean")
        summaries = self.debiased.held_out
        curves = self.debiased.curves
        return observed_by(measure.target, summaries, curves, self.grid.last)

    @property
    def followed(self) -> Array:
        """The fitted chance of being uncensored, as time x subject."""
        if self.debiased is None:
            return np.ones((1, len(self.cohort)))
        return self.debiased.held_out[CENSORING]

    def compare(self, measure: Measure, predictions: Array) -> Scored:
        """Score predictions, given as set x time x subject, with no allowance for their error."""
        inputs = self.cohort.weight, predictions, self.observed(measure)
        plan = self.plan
        evaluated = self.plan.evaluate(measure.function, *inputs)
        weighted = Predictiveness._make(plan.averaged(values, axis=1) for values in evaluated)
        _require_finite(measure, cells := weighted)
        if self.first_phase is not None:
            used = plan.averaged(plan.folds, axis=0) > 0
            cells = self.first_phase.augment(cells, used, self.cohort.folds)
        comparison = compare(
            cells, self.plan.contrasts, self.clusters, guarded=self.mode == "guarded"
        )
        if plan.shares is not None:
            variance = comparison.variance + plan.shares.sampling_variance(evaluated.values)
            comparison = comparison._replace(variance=variance)
        return Scored(comparison, cells, weighted.values)

    def estimate(self, measure: Measure, oracles: OracleFit) -> Scored:
        """Score the oracles' predictions. Guarded inference also allows for the learners' error."""
        if self.mode != "guarded":
            return self.compare(measure, self.judged(measure, oracles.predictions[measure.target]))
        cohort, plan = self.cohort, self.plan
        observed = self.observed(measure)
        target = self.target(measure.target)
        weight = cohort.weight * oracles.trained

        def judge(predictions: Array, plan: Evaluation) -> Array:
            judged = self.judged(measure, predictions)
            return plan.averaged(plan.values(measure.function, cohort.weight, judged, observed))

        # The training subjects' predictions come first, and then make room for influence values.
        seen = self.judged(measure, oracles.in_sample(measure.target))
        held_out = self.judged(measure, oracles.predictions[measure.target])
        seen_values = plan.averaged(plan.values(measure.function, cohort.weight, seen, observed))
        variance = instability(
            self.sets, held_out, seen, cohort.weight / weight.sum(), cohort.count
        )
        is_honest: Array = np.ones(len(target), bool)
        if oracles.may_memorise:
            is_honest = ~memorises(held_out, seen, target, cohort.weight, oracles.trained)
        del seen
        scored = self.compare(measure, held_out)
        comparison = scored.comparison

        # A fitted predictor's held-out score falls short of the best one's by about as much as its
        # score on its own training subjects overshoots it, unless it memorises them.
        shortfall = is_honest[:, None] * (seen_values - scored.unadjusted) / (2 * oracles.trained)
        large_shortfall = shortfall[:, plan.large]
        small_shortfall = shortfall[:, plan.small]

        if plan.shares is not None:
            # For Shapley shares, what could go unnoticed is judged beside all the other groups.
            left_out = self.sets._replace(shares=None)
            plan = Evaluation.plan(left_out, cohort.folds, cohort.count, split=False)
        low, high = cohort.once(_ranges)
        widths = (self.sets.added & (low < high)).sum(1)
        marker_inputs = plan, judge, held_out, target, weight, widths
        unnoticed, squared_error = marker_gain(*marker_inputs)
        if measure.worth is None:
            # A measure such as accuracy moves in steps, and by chance a faint marker may not move
            # it at all. A clear marker's gain, scaled down, keeps the interval from closing.
            gain, explained = marker_gain(*marker_inputs, least_share=_CLEAR_MARKER)
            unnoticed = namespace(gain).maximum(unnoticed, gain * ratio(squared_error, explained))
        with_allowance = comparison._replace(
            large=comparison.large + large_shortfall,
            small=comparison.small + small_shortfall,
            allowance=large_shortfall - small_shortfall,
            instability=variance * ratio(unnoticed, squared_error),
            unnoticed=unnoticed,
        )
        return scored._replace(comparison=with_allowance)


def _require_finite(measure: Measure, cells: Predictiveness) -> None:
    """Refuse a measure whose value or gradient is not finite, unless they are traced."""
    if not is_traced(cells) and not np.isfinite(cells.values.sum() + cells.influence.sum()):
        raise UndefinedMeasureError(
            f"The measure {measure.name!r} is undefined here: its value or its gradient is not "
            "finite, as when no fold has both cases and controls. Lower folds, or choose a time "
            "with more events before it and more subjects beyond it."
        )


def _ranges(sample: Sample) -> tuple[Array, Array]:
    return extremes(sample.values, sample.weight)


def covariance_evidence(
    measures: Sequence[Measure], repeats: Sequence[tuple[Scoring, OracleFit]], overall: bool
) -> dict[str, Evidence]:
    """Run the covariance tests on the repeats' mean predictions, and return them by measure.

    Only a measure that has a ``worth`` is tested. With ``overall``, a censored outcome's mean risk
    over follow-up is tested too.
    """
    first = repeats[0][0]
    tested = [measure for measure in measures if measure.worth is not None]
    if not tested:
        return {}
    cohort = first.cohort
    rows = np.flatnonzero(cohort.weight)
    most_rows = max(len(cohort.trained), _TESTED_ROWS)
    if len(rows) > most_rows:
        rows = np.sort(
            Stream.TESTED_ROWS.generator(cohort.seed).choice(rows, most_rows, replace=False)
        )

    def mean(arrays: list[Array]) -> Array:
        tested_rows = arrays if len(rows) == len(cohort) else take(arrays, np.s_[..., rows])
        return (
            tested_rows[0]
            if len(tested_rows) == 1
            else sum(tested_rows[1:], tested_rows[0]) / len(tested_rows)
        )

    fits = [
        PredictionsToTest(
            mean([scoring.target(target) for scoring, _ in repeats]),
            mean([oracles.predictions[target] for _, oracles in repeats]),
            tuple(measure for measure in tested if measure.target == target),
        )
        for target in sorted({measure.target for measure in tested})
    ]
    followed = mean([scoring.followed for scoring, _ in repeats])
    sets = first.sets
    if overall := overall and first.debiased is not None:
        outcome, trust = mean(
            [scoring.debiased.overall for scoring, _ in repeats if scoring.debiased]
        )
        fits = [_with_outcome(fit, outcome, cohort.weight[rows]) for fit in fits]
        followed = namespace(followed).concatenate([followed, trust[None]])
    if sets.shares is not None:
        # For a Shapley share, each group is tested beside all the others and then alone.
        assert sets.shares.alone is not None
        with_it, without_it = sets.shares.alone
        sets = FeatureSets(
            sets.masks, np.append(sets.large, with_it), np.append(sets.small, without_it)
        )
    # Indexing would make a new sample, without the search that the oracles have already made.
    subjects = cohort if len(rows) == len(cohort) else cohort[rows]
    tests = covariance_tests(subjects, sets, followed, fits)
    if first.sets.shares is not None:
        tests = {name: evidence.of_shares() for name, evidence in tests.items()}
    if overall:
        tests = {name: evidence.with_last_as_overall() for name, evidence in tests.items()}
    return tests


def _with_outcome(fit: PredictionsToTest, outcome: Array, weight: Array) -> PredictionsToTest:
    """Append one more outcome to those that are tested, as if it were a last time.

    Each set predicts it by a linear regression on the set's mean prediction over the landmarks.
    """
    xp = namespace(fit, outcome)
    share = weight / weight.sum()
    index = fit.predictions.mean(1)
    index = index - (index @ share)[:, None]
    slope = ratio((index * outcome) @ share, index**2 @ share)
    predicted = outcome @ share + slope[:, None] * index
    predictions = xp.concatenate([fit.predictions, predicted[:, None]], 1)
    return PredictionsToTest(
        xp.concatenate([fit.outcome, outcome[None]]), predictions, fit.measures
    )
