"""One repeat of an analysis: curves, debiased outcomes, oracles and scores on one set of folds."""

from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.data.outcome import Survival
from bayesstack.data.values import generator
from bayesstack.importance.allowance import LearnersError
from bayesstack.importance.cohort import Training, outcome_kind
from bayesstack.importance.debiasing import CENSORING, RISK, TIME, Debiased, Debiaser
from bayesstack.importance.diagnostics import landmark_table
from bayesstack.importance.evaluation import Plan
from bayesstack.importance.measures import Measure
from bayesstack.importance.nuisance import CurvePair, FittedNuisance, GivenCurves, fit_curves
from bayesstack.importance.oracles import (
    FittedOracles,
    OracleFit,
    fit_oracles,
    predict_from,
    tidy,
)
from bayesstack.importance.posterior import importance_draws, is_bayesian
from bayesstack.importance.ranking import refined_rankings
from bayesstack.importance.scoring import Scored, Scorer
from bayesstack.importance.testing.covariance import Fitted, covariance_tests
from bayesstack.importance.testing.evidence import Evidence
from bayesstack.learners.problems import Sample
from bayesstack.learners.solver import Solver
from bayesstack.limits import check_memory
from bayesstack.progress import stage
from bayesstack.runtime import one_blas_thread
from bayesstack.survival.stacked_curves import StackedCurves

_TESTED_ROWS = 200_000  # or as many as the models were trained on, if that is more


@dataclass(frozen=True)
class Repeat:
    """Everything that one repeat found.

    ``outcomes`` holds what each oracle predicts, debiased, and ``followed`` the fitted chance of
    being uncensored; each is time x subject.
    """

    curves: CurvePair | GivenCurves | None
    oracles: OracleFit
    scored: list[Scored]
    draws: np.ndarray | None
    landmarks: pd.DataFrame | None
    trained_on: int
    outcomes: dict[str, np.ndarray]
    followed: np.ndarray

    def learners(self) -> pd.DataFrame:
        """The learners' weights in the curves and in the oracles."""
        tables = {}
        if isinstance(self.curves, CurvePair):
            parts = {"curves": self.curves.event, "censoring curves": self.curves.censoring}
            tables = {
                k: part.summary() for k, part in parts.items() if isinstance(part, StackedCurves)
            }
        tables["oracles"] = self.oracles.learners
        return pd.concat(tables, names=["stage"]).reset_index(0).reset_index(drop=True)


@dataclass(frozen=True)
class CrossFitting:
    """An analysis, ready to run.

    Attributes:
        sample: The subjects.
        masks: Set x encoded column: what each feature set may see.
        scorer: The outcome, and what to score.
        nuisance: Estimators to fit, or curves to reuse.
        oracle: A learner, or predictions to reuse.
        training_rows: The most rows to fit models on, if the user said.
        checkpoint: Where finished stages are kept.
        key: Tells this analysis's stages from any other's.
    """

    sample: Sample
    masks: np.ndarray
    scorer: Scorer
    nuisance: Any
    oracle: Solver | FittedOracles
    training_rows: int | None
    checkpoint: MutableMapping[str, Any] | None
    key: str

    def _stage[T](self, name: str, number: int, compute: Callable[[], T]) -> T:
        key = f"{name}-{number}-{self.key}"
        if self.checkpoint is not None and key in self.checkpoint:
            return self.checkpoint[key]
        with stage(f"Fitting {name}" + (f", repeat {number + 1}" if number else "")):
            value = compute()
        if self.checkpoint is not None:
            self.checkpoint[key] = value
        return value

    def _check_size(self, training: Training, repeats: int) -> None:
        scorer, (n, columns) = self.scorer, self.sample.features.values.shape
        outputs = len(scorer.comparisons.sets) * len(scorer.times)
        numbers = n * (3 * columns + outputs * (4 + 2 * repeats * len(scorer.targets)))
        numbers += len(training.rows) * (20 * min(columns, 1000) + 80 * len(training.weights))
        numbers += 8 * len(training.weights) * outputs * min(len(training.rows), 20_480)
        numbers += 2 * training.weights.size * outputs
        if "ranking" in scorer.targets:
            numbers += n * 112 * (12 + 2 * len(scorer.times))
        check_memory(
            numbers,
            f"Scoring {outputs:,} feature sets and times on {n:,} subjects",
            "Ask for fewer groups, times or repeats, leave out c_index, or lower training_rows.",
        )

    def _curves(self, number: int, sample: Sample, outcome: Survival, training: Training) -> Any:
        if isinstance(self.nuisance, FittedNuisance):
            return self.nuisance.curves[number]
        if isinstance(self.nuisance, GivenCurves):
            return self.nuisance
        data = sample[training.rows], outcome[training.rows], training.weights
        return self._stage("curves", number, lambda: fit_curves(self.nuisance, *data))

    def _fit_oracles(
        self,
        sample: Sample,
        folds: np.ndarray,
        training: Training,
        debiaser: Debiaser | None,
        debiased: Debiased | None,
    ) -> OracleFit:
        assert isinstance(self.oracle, Solver)
        scorer = self.scorer
        needed = {"mean": RISK} if "mean" in scorer.targets else {}
        if scorer.targets - {"mean"}:
            needed["restricted_mean"] = TIME
        if debiased is None:
            y = np.asarray(scorer.outcome)[training.rows]
            targets = np.broadcast_to(y, (len(training.weights), 1, len(y)))
        else:
            targets = np.concatenate([debiased.training[:, k] for k in needed.values()], axis=1)
        binary = outcome_kind(scorer.outcome) == "binary"
        pairs = np.column_stack([scorer.comparisons.large, scorer.comparisons.small])
        oracles = fit_oracles(self.oracle, sample, training, targets, self.masks, pairs, binary)
        values = predict_from(oracles.ensemble, oracles.features, training.predictors(folds))
        by_target = values.reshape(2, len(self.masks), len(needed), len(scorer.times), -1)
        both = dict(zip(needed, np.moveaxis(by_target, 2, 0), strict=True))
        if debiaser is not None and "ranking" in scorer.targets:
            start, rng = both["restricted_mean"], generator(sample.seed, 6)
            both["ranking"] = refined_rankings(oracles, start, self.masks, debiaser, training, rng)
        held_out, seen = ({target: pair[k] for target, pair in both.items()} for k in range(2))
        for array in (*held_out.values(), *seen.values()):
            tidy(array)
        trained = float(sample.weight[training.rows].sum() / sample.weight.sum())
        return OracleFit(held_out, oracles.learners, seen, trained)

    def _score(
        self,
        measure: Measure,
        plan: Plan,
        oracles: OracleFit,
        debiased: Debiased | None,
        rng: np.random.Generator,
    ) -> Scored:
        scorer, error = self.scorer, None
        held_out = scorer.judged(measure, oracles.predictions[measure.target])
        if scorer.inference.mode == "guarded":
            added = self.masks[scorer.comparisons.large] & ~self.masks[scorer.comparisons.small]
            varies = np.ptp(self.sample.features.values, axis=0) > 0
            error = LearnersError(
                held_out,
                scorer.judged(measure, oracles.seen[measure.target]),
                oracles.trained,
                scorer.target_of(measure.target, debiased),
                scorer.weight,
                (added & varies).sum(1),
            )
        return scorer.score(measure, plan, held_out, debiased, rng, error)

    def run(self, number: int, all_folds: np.ndarray) -> Repeat:
        """Do one repeat, given repeat x subject folds."""
        folds, scorer = all_folds[number], self.scorer
        sample = replace(self.sample, seed=self.sample.seed + number)
        outcome, rng = scorer.outcome, generator(sample.seed, 5)
        training = Training.of(outcome, sample.weight, folds, self.training_rows, rng)
        self._check_size(training, len(all_folds))
        curves = debiaser = debiased = landmarks = draws = None
        if isinstance(outcome, Survival) and (grid := scorer.grid) is not None:
            curves = self._curves(number, sample, outcome, training)
            with stage("Debiasing"):
                debiaser = Debiaser(
                    curves.on(grid.times), sample, outcome, folds, grid, is_bayesian(curves)
                )
                debiased = debiaser.run(training.rows, whole="ranking" in scorer.targets)
            landmarks = landmark_table(
                outcome, sample.weight, scorer.times, debiased.held_out, grid.floor
            )
        if isinstance(self.oracle, FittedOracles):
            oracles = self.oracle.select(number, scorer.comparisons, scorer.times, scorer.targets)
        else:
            inputs = sample, folds, training, debiaser, debiased
            oracles = self._stage("oracles", number, lambda: self._fit_oracles(*inputs))
        plan = scorer.plan(folds)
        with stage("Scoring"):
            scored = [self._score(m, plan, oracles, debiased, rng) for m in scorer.measures]
        if curves is not None and debiaser is not None and debiaser.over_draws:
            with stage("Mapping over posterior draws"):
                judged = [scorer.judged(m, oracles.predictions[m.target]) for m in scorer.measures]
                draws = importance_draws(curves, debiaser, plan, scorer.measures, judged, rng)
                draws += [s.contrast.allowance + np.zeros(plan.large.shape) for s in scored]
        outcomes = {t: scorer.target_of(t, debiased) for t in scorer.targets | {"mean"}}
        followed = np.ones((1, len(folds))) if debiased is None else debiased.held_out[CENSORING]
        trained_on = len(training.rows)
        return Repeat(curves, oracles, scored, draws, landmarks, trained_on, outcomes, followed)

    def evidence(self, repeats: list[Repeat]) -> dict[str, Evidence] | None:
        """The covariance tests of ``guarded`` inference, on the repeats' mean predictions."""
        scorer, sample = self.scorer, self.sample
        if scorer.inference.mode != "guarded":
            return None
        tested = [measure for measure in scorer.measures if measure.worth is not None]
        if not tested:
            return {}
        rows, most = np.flatnonzero(sample.weight), max(repeats[0].trained_on, _TESTED_ROWS)
        if len(rows) > most:
            rows = np.sort(generator(sample.seed, 9).choice(rows, most, replace=False))

        def mean(arrays: Iterable[np.ndarray]) -> np.ndarray:
            return np.add.reduce([values[..., rows] for values in arrays]) / len(repeats)

        fits = [
            Fitted(
                mean(repeat.outcomes[target] for repeat in repeats),
                mean(repeat.oracles.predictions[target] for repeat in repeats),
                [measure for measure in tested if measure.target == target],
            )
            for target in sorted({measure.target for measure in tested})
        ]
        followed = mean(repeat.followed for repeat in repeats)
        with stage("Scoring covariances"), one_blas_thread():
            return covariance_tests(sample[rows], self.masks, scorer.comparisons, followed, fits)
