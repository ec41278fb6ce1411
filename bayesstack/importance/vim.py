"""Debiased, cross-fitted variable importance: reading the arguments and assembling the result."""

from collections.abc import MutableMapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesstack.compute.arrays import to_host
from bayesstack.compute.runtime import double_precision, numerics
from bayesstack.core.sample import Survival
from bayesstack.data.counts import read_count
from bayesstack.data.values import read_grid, seed_number, seed_of, whole_number
from bayesstack.errors import InputError
from bayesstack.importance.analysis import Analysis, Repeat
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.curves.nuisance import CurvePair, FittedNuisance
from bayesstack.importance.curves.source import CurveSource, default_hazards
from bayesstack.importance.debiasing import Grid
from bayesstack.importance.inputs.arguments import digest, measures_for, read_floor, read_landmarks
from bayesstack.importance.inputs.comparisons import read_comparisons
from bayesstack.importance.inputs.study import Study
from bayesstack.importance.inputs.two_phase import TwoPhase
from bayesstack.importance.oracles.fitted import FittedOracles
from bayesstack.importance.results.columns import Inference
from bayesstack.importance.results.description import cohort_table
from bayesstack.importance.results.diagnostics import (
    Diagnostics,
    fold_table,
    landmark_table,
    mean_over_repeats,
    warn_of_floor,
)
from bayesstack.importance.results.missingness import missingness_p_values
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.importance.results.tables import Question
from bayesstack.learners.ensembles.short_stacking import DEFAULT_NAME
from bayesstack.learners.ensembles.summary import one_table
from bayesstack.learners.outside import as_solver
from bayesstack.progress import display
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.stacked_curves import StackedCurves
from bayesstack.survival.summary import hazards_table, stacking_table
from bayesstack.version import __version__


def vim(
    X: Any,
    y: Any,
    *,
    measure: Any = "auc",
    times: Any = None,
    groups: Any = None,
    baseline: Any = None,
    adjust: Any = None,
    nuisance: Any = None,
    oracle: Any = None,
    folds: Any = None,
    inference: str = "guarded",
    repeats: int = 1,
    alpha: float = 0.05,
    clip: bool = False,
    sample_weight: Any = None,
    random_state: int | None = 0,
    progress: bool | Literal["auto"] = "auto",
    bootstrap: int | None = None,
    two_phase: TwoPhase | None = None,
    grid: Any = None,
    censoring_floor: float | None = None,
    training_rows: int | None = None,
    checkpoint: MutableMapping[str, Any] | None = None,
    correction: str = "fwer",
    cluster: Any = None,
    start: float | None = None,
) -> ImportanceResult:
    """How much each group of features adds to the best possible prediction, and how sure that is.

    Args:
        X: Features, as a DataFrame or a 2-D array.
        y: A censored outcome (see ``surv``), or a binary or continuous one. With competing causes,
            the risk is the event's incidence, and the restricted time is that not lost to it.
        measure: One or a list of ``auc``, ``brier``, ``r_squared``, ``accuracy``,
            ``survival_time_mse`` and ``c_index``. Without censoring, ``r_squared``, ``mse`` and
            ``anova``, and if binary ``auc``, ``brier``, ``accuracy`` and ``deviance``. Or a
            ``Measure``. A list shares every fit.
        times: Landmarks, or restriction times. By default the quartiles of the event times.
        groups: Column names, or a dict from a label to columns. By default each column outside
            ``baseline`` and ``adjust``.
        baseline: ``None`` compares all features with all but the group. A list, which may be
            empty, compares the baseline and the group with the baseline alone.
        adjust: Columns that help to allow for censoring, and are in neither feature set.
        nuisance: A curve estimator; a pair, for events and for censoring; an earlier
            ``result.nuisance``; or a ``Nuisance`` of arrays. By default, local stacking with the
            default library fitted once in each fold.
        oracle: A learner or a scikit-learn estimator, to regress the debiased outcome; or an
            earlier ``result.oracle``. By default the predictions are the default curves' own risks
            or, with any other curves, the default library's regression.
        folds: A count, by default 5, which ``inference="split"`` doubles; or a label for each row.
            Reused fits bring their own folds and repeats.
        inference: ``"guarded"``, ``"split"`` or ``"paired"``.
        repeats: The number of random fold assignments to average over.
        alpha: One minus the confidence level.
        clip: Show negative values as zero. Under ``guarded``, only ``achieved`` can be negative.
        sample_weight: Sampling weights. Their scale does not matter.
        random_state: Seed.
        progress: Whether to show progress; ``"auto"`` does on a terminal and in a notebook.
        bootstrap: A number of resamples, for percentile intervals in place of Wald's.
        two_phase: A ``TwoPhase`` design, if only a subsample was fully measured.
        grid: Times at which curves are debiased. By default, up to 100 quantiles of follow-up.
        censoring_floor: The least censoring probability that is divided by. By default
            5 / (root n log n), and at most 0.05.
        training_rows: The most rows that models are fitted to; all rows are always scored. By
            default all of up to 40,000, and 200 root n beyond.
        checkpoint: A ``Checkpoint``, in which finished stages are kept and found again.
        correction: How ``p_adjusted`` allows for the groups. ``"fwer"`` bounds the chance of any
            false finding, and ``"fdr"`` the expected share of false ones.
        cluster: A label for each row, shared by rows that are not independent. By default, rows
            that are copies far beyond chance are one cluster; ``False`` stops that.
        start: Importance is for those who are event-free at this time. By default that is 0,
            unless entry is late and hardly anybody is observed so early.
    """
    how = Inference.read(inference, alpha, clip, bootstrap, correction)
    if two_phase is not None and how.bootstrap:
        raise InputError("two_phase does not work with bootstrap.")
    earlier = nuisance.encoder if isinstance(nuisance, FittedNuisance) else None
    study = Study.read(
        X, y, sample_weight, two_phase, cluster, start, seed_of(random_state), earlier
    )
    outcome = study.outcome
    question = Question(
        measures_for(measure, outcome),
        read_comparisons(study.encoder, groups, baseline, adjust, study.sample.seed),
        read_landmarks(times, outcome, study.sample.weight),
        how,
        baseline is not None,
    )
    if how.bootstrap and (shares := question.comparisons.shares) is not None and shares.sampled:
        raise InputError(
            "bootstrap does not work with sampled orders. Raise sets, or leave it out."
        )
    source, time_grid, fixed = None, None, []
    if isinstance(outcome, Survival):
        source = replace(CurveSource.read(nuisance, study), fine=grid is None)
        given = source.grid if grid is None else read_grid(grid)
        floor, onward = read_floor(censoring_floor), question.inverts_test
        time_grid = Grid.of(outcome, study.sample.weight, question.times, given, floor, onward)
        fixed = [] if source.folds is None else [source.folds]
    elif not (nuisance is None and grid is None and censoring_floor is None):
        raise InputError("y is not censored, so nuisance, grid and censoring_floor have no use.")
    if isinstance(oracle, FittedOracles):
        study.check_same_data(oracle)
        fixed.append(oracle.folds)
    elif oracle is not None:
        oracle = as_solver(oracle, "oracle")
    assigned = study.folds(folds, read_count(repeats, "repeats"), how.split, fixed)
    sets = question.comparisons.encoded(study.encoder)
    if training_rows is not None:
        training_rows = whole_number(training_rows, "training_rows", 100)

    key = ""
    if checkpoint is not None:
        from bayesstack.importance.inputs.fingerprint import fingerprint

        fits = source, oracle, time_grid, training_rows, study.sample.seed, sorted(question.targets)
        known = study.digests, assigned, study.sample.cluster, sets.masks, fingerprint(fits)
        key = digest(*known, double_precision(), __version__)[:16]
    analysis = Analysis(
        study, question, sets, assigned, source, time_grid, oracle, training_rows, checkpoint, key
    )
    with display(progress):
        done, evidence = analysis.run()
    seed = None if random_state is None else seed_number(random_state)
    return _result(analysis, done, evidence, seed)


def _learner_table(repeat: Repeat) -> pd.DataFrame:
    """The learners' weights in the curves and in the oracles."""
    tables = {}
    if isinstance(repeat.curves, CurvePair):
        parts = {"curves": repeat.curves.event, "censoring curves": repeat.curves.censoring}
        for stage, part in parts.items():
            if isinstance(part, StackedCurves):
                tables[stage] = stacking_table(part)
            elif isinstance(part, Hazards):
                tables[stage] = hazards_table(part)
    if len(repeat.oracles.learners):
        tables["oracles"] = repeat.oracles.learners
    return one_table(tables, "stage")


def _diagnostics(analysis: Analysis, done: list[Repeat]) -> Diagnostics:
    study, weight, first = analysis.study, analysis.study.sample.weight, done[0].scoring
    sizes = {
        "subjects": len(weight),
        "effective_size": weight.sum(),
        "trained_on": len(first.cohort.trained),
    }
    if "clusters" in study.design:
        sizes["clusters"] = study.design["clusters"]
    if study.first_phase is not None:
        sizes["first_phase"] = len(study.first_phase.sampled)
        sizes["least_sampling_probability"] = study.first_phase.probability.min()
    diagnostics = Diagnostics(sample=pd.DataFrame([sizes]), cohort=cohort_table(study))
    if isinstance(study.outcome, Survival) and analysis.grid is not None:
        summaries = [to_host(r.scoring.debiased.held_out) for r in done if r.scoring.debiased]
        times, floor = analysis.question.times, analysis.grid.floor
        tables = [landmark_table(study.outcome, weight, times, own, floor) for own in summaries]
        diagnostics["landmarks"] = mean_over_repeats(tables, ["time"])
        warn_of_floor(diagnostics["landmarks"], study.outcome)
    described = study.encoder.describe().reset_index()
    if study.encoder.missing.any():
        with numerics():
            inputs = study.encoder, study.sample, to_host(first.target("mean"))
        described["missingness_p"] = missingness_p_values(*inputs)
    diagnostics.update(
        features=described,
        folds=fold_table(study.outcome, analysis.folds[0]),
        learners=mean_over_repeats(
            list(map(_learner_table, done)), ["stage", "regression", "learner"]
        ),
    )
    return diagnostics


def _how_fitted(analysis: Analysis, from_hazards: bool) -> dict[str, Any]:
    """For a result's record of its settings."""
    oracle, shares = analysis.oracle, analysis.question.comparisons.shares
    found: dict[str, Any] = dict.fromkeys(
        ["inverts_test", "root_limits"], analysis.question.inverts_test
    )
    if isinstance(oracle, FittedOracles):
        found["oracle"] = "an earlier analysis"
    elif oracle is not None:
        found["oracle"] = oracle.name
    else:
        found["oracle"] = "that model of the event hazard" if from_hazards else DEFAULT_NAME
    if analysis.source is not None:
        found["nuisance"] = analysis.source.description
    if shares is not None:
        found["orders"] = len(shares.weight) * shares.sampled
    return found


def _result(
    analysis: Analysis,
    done: list[Repeat],
    evidence: dict[str, Evidence] | None,
    random_state: int | None,
) -> ImportanceResult:
    study, question, folds = analysis.study, analysis.question, analysis.folds
    done = [replace(r, curves=to_host(r.curves), oracles=to_host(r.oracles)) for r in done]
    findings = [repeat.findings for repeat in done]
    cells = question.influence(findings, done[0].scoring, study.labels)
    table, checks = question.tables(findings, cells, evidence)
    diagnostics = _diagnostics(analysis, done)
    diagnostics.update(checks)
    curves = tuple(repeat.curves for repeat in done if repeat.curves is not None)
    draws = [repeat.draws for repeat in done if repeat.draws is not None]
    fits = tuple(repeat.oracles for repeat in done)
    fitted = _how_fitted(analysis, default_hazards(done[0].curves) is not None)
    run = {"folds": int(folds.max()) + 1, "repeats": len(done), "random_state": random_state}
    return ImportanceResult(
        table,
        diagnostics,
        question.settings(study.sample.weight) | study.design | fitted | run,
        FittedNuisance(folds, curves, study.encoder, *study.digests) if curves else None,
        FittedOracles(folds, fits, question.comparisons, question.times, *study.digests),
        np.concatenate(draws, axis=1) if draws else None,
        cells,
    )
