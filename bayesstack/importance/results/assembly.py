"""From the pipeline's estimates to the ``ImportanceResult`` that ``vim`` returns.

``assemble`` is the last step of ``vim``, and calls the other modules of this folder.
"""

from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.sample import Survival
from bayesstack.importance.curves.nuisance import CurvePair, FittedNuisance
from bayesstack.importance.curves.posterior import importance_draws, is_bayesian
from bayesstack.importance.inputs.study import Study
from bayesstack.importance.models import default_hazards
from bayesstack.importance.oracles.fitted import FittedOracles
from bayesstack.importance.pipeline import Analysis, Estimates, Repeat
from bayesstack.importance.predictiveness.scoring import Scored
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
from bayesstack.importance.results.tables import Finding, Question
from bayesstack.learners.ensembles.short_stacking import DEFAULT_NAME
from bayesstack.learners.ensembles.summary import one_table
from bayesstack.progress import stage
from bayesstack.survival.stacked.hazards import Hazards
from bayesstack.survival.stacked.stacked_curves import StackedCurves
from bayesstack.survival.summary import hazards_table, stacking_table


def assemble(
    study: Study,
    question: Question,
    analysis: Analysis,
    estimates: Estimates,
    generators: list[np.random.Generator],
    random_state: int | None,
) -> ImportanceResult:
    """Do any resampling, and then make the table, the diagnostics and the record of settings.

    Args:
        study: The user's data.
        question: What the user asked, with its labels.
        analysis: What the pipeline was given.
        estimates: What the pipeline found.
        generators: Each repeat's generator of random numbers, for resampling.
        random_state: The user's seed, for the record.
    """
    findings, draws = [], []
    for repeat, gains, rng in zip(estimates.repeats, estimates.gains, generators, strict=True):
        findings.append(_findings(question, repeat, gains, rng))
        if is_bayesian(repeat.curves):
            draws.append(_posterior_draws(analysis, repeat, findings[-1], rng))
    repeats = estimates.repeats
    cells = question.influence(findings, repeats[0].scoring, study.labels)
    table, checks = question.tables(findings, cells, estimates.tests)
    diagnostics = _diagnostics(study, analysis, repeats)
    diagnostics.update(checks)

    folds = np.array([repeat.scoring.cohort.folds for repeat in repeats])
    curves = tuple(repeat.curves for repeat in repeats if repeat.curves is not None)
    oracles = tuple(repeat.oracles for repeat in repeats)
    settings = question.settings(study.weight) | study.design
    settings |= _how_fitted(question, analysis, default_hazards(repeats[0].curves) is not None)
    settings |= {"folds": int(folds.max()) + 1, "repeats": len(folds), "random_state": random_state}
    return ImportanceResult(
        table,
        diagnostics,
        settings,
        FittedNuisance(folds, curves, study.encoder, *study.digests) if curves else None,
        FittedOracles(folds, oracles, question.comparisons, question.times, *study.digests),
        np.concatenate(draws, axis=1) if draws else None,
        cells,
    )


def _findings(
    question: Question, repeat: Repeat, gains: list[Scored], rng: np.random.Generator
) -> list[Finding]:
    """Return each measure's gains in one repeat, with their bootstrap if it was asked for."""
    scoring = repeat.scoring
    findings = []
    with stage("Resampling") if question.inference.bootstrap else nullcontext():
        for measure, scored in zip(question.measures, gains, strict=True):
            predictions = scoring.judged(measure, repeat.oracles.predictions[measure.target])
            findings.append(question.finding(measure, scoring, predictions, scored, rng))
    return findings


def _posterior_draws(
    analysis: Analysis, repeat: Repeat, findings: list[Finding], rng: np.random.Generator
) -> np.ndarray:
    """Return the importance under each posterior draw of one repeat's curves."""
    assert repeat.curves is not None and analysis.curves is not None
    measures = list(analysis.measures)
    predictions = repeat.oracles.predictions
    with stage("Mapping over posterior draws"):
        draws = importance_draws(
            repeat.curves, repeat.scoring, measures, predictions, rng, analysis.curves.fine
        )
    return draws + [finding.comparison.allowance for finding in findings]


def _learner_table(repeat: Repeat) -> pd.DataFrame:
    """Tabulate the learners' weights in the curves and in the oracles."""
    tables = {}
    if isinstance(repeat.curves, CurvePair):
        parts = {"curves": repeat.curves.event, "censoring curves": repeat.curves.censoring}
        for name, part in parts.items():
            if isinstance(part, StackedCurves):
                tables[name] = stacking_table(part)
            elif isinstance(part, Hazards):
                tables[name] = hazards_table(part)
    if len(repeat.oracles.learners):
        tables["oracles"] = repeat.oracles.learners
    return one_table(tables, "stage")


def _diagnostics(study: Study, analysis: Analysis, repeats: list[Repeat]) -> Diagnostics:
    """Make the tables on the sample, cohort, landmarks, features, folds and learners."""
    weight = study.weight
    first_scoring = repeats[0].scoring
    sizes = {
        "subjects": len(weight),
        "effective_size": weight.sum(),
        "trained_on": len(first_scoring.cohort.trained),
    }
    if "clusters" in study.design:
        sizes["clusters"] = study.design["clusters"]
    if study.first_phase is not None:
        sizes["first_phase"] = len(study.first_phase.sampled)
        sizes["least_sampling_probability"] = study.first_phase.probability.min()
    diagnostics = Diagnostics(sample=pd.DataFrame([sizes]), cohort=cohort_table(study))
    if isinstance(study.outcome, Survival) and analysis.grid is not None:
        summaries = [
            repeat.scoring.debiased.held_out for repeat in repeats if repeat.scoring.debiased
        ]
        times = analysis.landmarks
        floor = analysis.grid.floor
        tables = [
            landmark_table(study.outcome, weight, times, held_out, floor) for held_out in summaries
        ]
        diagnostics["landmarks"] = mean_over_repeats(tables, ["time"])
        warn_of_floor(diagnostics["landmarks"], study.outcome)
    feature_table = study.encoder.describe().reset_index()
    if study.encoder.missing.any():
        inputs = study.encoder, study, first_scoring.target("mean")
        feature_table["missingness_p"] = missingness_p_values(*inputs)
    diagnostics.update(
        features=feature_table,
        folds=fold_table(study.outcome, first_scoring.cohort.folds),
        learners=mean_over_repeats(
            list(map(_learner_table, repeats)), ["stage", "regression", "learner"]
        ),
    )
    return diagnostics


def _how_fitted(question: Question, analysis: Analysis, from_hazards: bool) -> dict[str, Any]:
    """Describe the models, for the result's record of its settings."""
    settings: dict[str, Any] = dict.fromkeys(["inverts_test", "root_limits"], question.inverts_test)
    if analysis.earlier_oracles:
        settings["oracle"] = "an earlier analysis"
    elif analysis.learner is not None:
        settings["oracle"] = analysis.learner.name
    else:
        settings["oracle"] = "that model of the event hazard" if from_hazards else DEFAULT_NAME
    if analysis.curves is not None:
        settings["nuisance"] = analysis.curves.description
    if (shares := question.comparisons.shares) is not None:
        settings["orders"] = len(shares.weight) * shares.sampled
    return settings
