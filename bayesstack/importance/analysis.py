"""The core's stages for one repeat of an analysis, with checkpoints, progress and tables."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import to_host
from bayesstack.compute.mapping import to_device
from bayesstack.core.risk_table import MOST_STEPS
from bayesstack.core.sample import Sample
from bayesstack.core.streams import Stream
from bayesstack.importance.cohort import Cohort, Sets
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.curves.posterior import importance_draws, is_bayesian
from bayesstack.importance.curves.source import Curves, CurveSource, default_hazards
from bayesstack.importance.debiasing import Debiased, Debiaser, Grid
from bayesstack.importance.inputs.study import Study
from bayesstack.importance.oracles.fitted import FittedOracles, OracleFit
from bayesstack.importance.oracles.regressions import fit_oracles
from bayesstack.importance.predictiveness.evaluation import Predictiveness
from bayesstack.importance.predictiveness.measures import Measure
from bayesstack.importance.predictiveness.scoring import Scoring, covariance_evidence
from bayesstack.importance.results.tables import Finding, Question, require_finite
from bayesstack.learners.batches.solver import Solver
from bayesstack.learners.ensembles.summary import one_table, weight_table
from bayesstack.limits import check_address_space, check_memory
from bayesstack.progress import stage


@dataclass(frozen=True)
class Repeat:
    """One repeat's fits and, once it is scored, its findings and a Bayesian nuisance's draws."""

    curves: Curves | None
    scoring: Scoring
    oracles: OracleFit
    rng: np.random.Generator
    findings: tuple[Finding, ...] = ()
    draws: np.ndarray | None = None


@dataclass(frozen=True)
class Analysis:
    """An analysis, ready to run.

    Attributes:
        study: The data.
        question: What is asked.
        sets: The feature sets that it compares.
        folds: Repeat x subject.
        source: Where the curves come from, if the outcome is censored.
        grid: Where they are debiased.
        oracle: A learner, predictions to reuse, or ``None`` for the default.
        training_rows: The most rows to fit models on, if the user said.
        checkpoint: Where finished stages are kept.
        key: Tells this analysis's stages from any other's.
    """

    study: Study
    question: Question
    sets: Sets
    folds: np.ndarray
    source: CurveSource | None
    grid: Grid | None
    oracle: Solver | FittedOracles | None
    training_rows: int | None
    checkpoint: MutableMapping[str, Any] | None
    key: str

    def run(self) -> tuple[list[Repeat], dict[str, Evidence] | None]:
        """Every repeat, and the covariance tests of ``guarded`` inference."""
        sample, oracle, source = self.study.sample, self.oracle, self.source
        check_address_space()
        is_jax = (source is None or source.is_jax) and getattr(oracle, "is_jax", True)
        if not (is_jax and runtime.stays_on_device(len(sample))):
            return self._run(sample)
        self._check_device()
        with runtime.numerics():
            features = replace(sample.features, values=to_device(sample.values))
            return self._run(replace(sample, features=features))

    def _run(self, sample: Sample) -> tuple[list[Repeat], dict[str, Evidence] | None]:
        question, evidence = self.question, None
        repeats = [
            self._fit(k, replace(sample, seed=sample.seed + k)) for k in range(len(self.folds))
        ]
        if question.inverts_test:  # before influence values take up memory
            with stage("Scoring covariances"), runtime.one_blas_thread():
                tested = [(repeat.scoring, repeat.oracles.values) for repeat in repeats]
                evidence = to_host(covariance_evidence(question.measures, tested, overall=True))
        return list(map(self._scored, repeats)), evidence

    def _stage[T](self, name: str, number: int, compute: Callable[[], T]) -> T:
        key = f"{name}-{number}-{self.key}"
        if self.checkpoint is not None and key in self.checkpoint:
            return self.checkpoint[key]
        with stage(f"Fitting {name}" + (f", repeat {number + 1}" if number else "")):
            value = compute()
        if self.checkpoint is not None:
            self.checkpoint[key] = to_host(value)
        return value

    def _check_device(self) -> None:
        """Only what must stay on it counts: the features, and two predictions for each output."""
        if available := runtime.device_memory():
            n, columns = self.study.sample.values.shape
            outputs = len(self.sets.masks) * len(self.question.times) * len(self.question.targets)
            check_memory(
                n * (columns + 2 * outputs) / (1 if runtime.double_precision() else 2),
                f"On the accelerator, {outputs:,} feature sets and times for {n:,} subjects",
                "Ask for fewer groups or times, use float32, or run with JAX_PLATFORMS=cpu.",
                available,
            )

    def _check_size(self, cohort: Cohort) -> None:
        question = self.question
        n, columns = cohort.sample.values.shape
        trained = len(cohort.trained)
        outputs = len(self.sets.masks) * len(question.times)
        kept = 2 * len(question.targets) + len(question.measures)
        numbers = n * (3 * columns + outputs * (3 + len(self.folds) * kept))
        numbers += trained * (20 * min(columns, 1000) + 80 * cohort.count)
        numbers += cohort.count * outputs * (8 * min(trained, 20_480) + 2 * trained)
        if "ranking" in question.targets:
            numbers += n * 112 * (12 + 2 * len(question.times))
        check_memory(
            numbers,
            f"Scoring {outputs:,} feature sets and times on {n:,} subjects",
            "Ask for fewer groups, times or repeats, leave out c_index, or lower training_rows.",
        )

    def _oracles(
        self, number: int, cohort: Cohort, curves: Curves | None, debiased: Debiased | None
    ) -> OracleFit:
        question, oracle = self.question, self.oracle
        if isinstance(oracle, FittedOracles):
            return oracle.select(number, question.comparisons, question.times, question.targets)

        def fit() -> OracleFit:
            given = question.times, debiased, default_hazards(curves)
            found, ensembles = fit_oracles(oracle, cohort, self.sets, question.targets, *given)
            tables = {name: weight_table(ensemble) for name, ensemble in ensembles.items()}
            return OracleFit(found.held_out, one_table(tables, "regression"), *found[1:])

        return self._stage("oracles", number, fit)

    def _finding(self, measure: Measure, repeat: Repeat) -> Finding:
        scoring, oracles = repeat.scoring, repeat.oracles

        def adjust(cells: Predictiveness) -> Predictiveness:
            cells, first_phase = require_finite(measure, cells), self.study.first_phase
            if first_phase is None:
                return cells
            used = scoring.plan.averaged(scoring.plan.folds, axis=0) > 0
            return first_phase.augment(to_host(cells), used, scoring.cohort.folds)

        scored = scoring.estimate(measure, oracles.values, adjust)
        judged = scoring.judged(measure, oracles.predictions[measure.target])
        return self.question.finding(measure, scoring, judged, scored, repeat.rng)

    def _fit(self, number: int, sample: Sample) -> Repeat:
        question, source, folds = self.question, self.source, self.folds[number]
        rng, count = Stream.SUBJECTS.generator(sample.seed), int(folds.max()) + 1
        cohort = Cohort.of(sample, self.study.outcome, folds, count, self.training_rows, rng)
        self._check_size(cohort)
        curves = debiased = None
        if source is not None and self.grid is not None:
            if source.ready:
                curves = source.curves(number, cohort)
            else:
                curves = self._stage("curves", number, lambda: source.curves(number, cohort))
            with stage("Debiasing"):
                at, steps = (
                    curves.on(self.grid.times, source.fine),
                    0 if source.fine else MOST_STEPS,
                )
                debiaser = Debiaser.of(at, cohort, self.grid, is_bayesian(curves), steps)
                debiased = debiaser.run(
                    whole="ranking" in question.targets, training=isinstance(self.oracle, Solver)
                )
        oracles = self._oracles(number, cohort, curves, debiased)
        cohort = replace(cohort)  # without what the fits kept of the training rows
        scoring = Scoring.of(cohort, self.sets, question.inference.mode, self.grid, debiased)
        if (first_phase := self.study.first_phase) is not None:  # all of it has influence
            scoring = replace(scoring, clusters=first_phase.sample.clusters(count))
        return Repeat(curves, scoring, oracles, rng)

    def _scored(self, repeat: Repeat) -> Repeat:
        measures, curves, draws = self.question.measures, repeat.curves, None
        with stage("Scoring"):
            findings = tuple(self._finding(measure, repeat) for measure in measures)
        if self.source is not None and curves is not None and is_bayesian(curves):
            with stage("Mapping over posterior draws"):
                predictions = repeat.oracles.predictions
                draws = importance_draws(
                    curves, repeat.scoring, measures, predictions, repeat.rng, self.source.fine
                )
                draws += [finding.comparison.allowance for finding in findings]
        return replace(repeat, findings=findings, draws=draws)
