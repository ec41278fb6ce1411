"""The estimator from start to finish, which both ``vim`` and ``core.importance`` call.

Start reading here. ``pipeline`` runs five stages, and each has its own module or folder:

1. ``curves``: cross-fitted curves of the event and of censoring.
2. ``debiasing``: pseudo-outcomes, after which censoring plays no further part.
3. ``oracles``: each feature set's held-out predictions.
4. ``predictiveness``: how well each set predicts, and each group's gain.
5. ``covariance``: the test of whether a group changes the risk at all.

``models`` chooses the learners for the first and third stages.

The caller then gives the gains and the tests to ``intervals.conclude``, which makes the limits.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array
from bayesstack.core.risk_table import MOST_STEPS
from bayesstack.importance.cohort import Cohort, FeatureSets
from bayesstack.importance.covariance.evidence import Evidence
from bayesstack.importance.curves.nuisance import Curves
from bayesstack.importance.curves.posterior import is_bayesian
from bayesstack.importance.curves.source import CurveSource
from bayesstack.importance.debiasing import Debiased, Debiaser, Grid
from bayesstack.importance.inputs.two_phase import FirstPhase
from bayesstack.importance.models import fit_oracles
from bayesstack.importance.oracles.fitted import OracleFit
from bayesstack.importance.predictiveness.measures import Measure
from bayesstack.importance.predictiveness.scoring import Scored, Scoring, covariance_evidence
from bayesstack.learners.batches.solver import Solver
from bayesstack.progress import stage

type Checkpointer = Callable[[str, int, Callable[[], Any]], Any]
"""Takes a stage's name, the repeat's number and a function that fits the stage, and gives the fit.

It may find the fit on disk, and so need not call the function.
"""


@dataclass(frozen=True)
class Analysis:
    """What is to be estimated, and with which models.

    Attributes:
        measures: The measures of predictiveness.
        sets: The feature sets, and for each group the set with it and the set without it.
        landmarks: The times at which outcomes are predicted.
        mode: ``"guarded"``, ``"split"`` or ``"paired"``.
        curves: Where the curves come from, or ``None`` if the outcome is not censored.
        grid: The times at which they are debiased, or ``None`` if the outcome is not censored.
        learner: The user's learner for the oracles, or ``None`` for the default.
        earlier_oracles: Each repeat's predictions, if an earlier analysis has made them already.
        first_phase: The whole cohort, if only a subsample of it was fully measured.
        tests_overall: Whether the mean risk over follow-up is tested as well as each landmark.
    """

    measures: Sequence[Measure]
    sets: FeatureSets
    landmarks: Array
    mode: str
    curves: CurveSource | None
    grid: Grid | None
    learner: Solver | None = None
    earlier_oracles: Sequence[OracleFit] = ()
    first_phase: FirstPhase | None = None
    tests_overall: bool = False

    @property
    def targets(self) -> set[str]:
        """The quantities that the measures need the oracles to predict."""
        return {measure.target for measure in self.measures}


class Repeat(NamedTuple):
    """The fits for one assignment of subjects to folds.

    Attributes:
        curves: The cross-fitted curves, or ``None`` if the outcome is not censored.
        oracles: Each feature set's predictions.
        scoring: The subjects and their pseudo-outcomes, against which predictions are judged.
    """

    curves: Curves | None
    oracles: OracleFit
    scoring: Scoring


class Estimates(NamedTuple):
    """Everything that the pipeline finds.

    Attributes:
        repeats: Each repeat's fits.
        gains: For each repeat and then each measure, the sets' predictiveness and groups' gains.
        tests: Each measure's covariance tests by its name, or ``None`` unless inference is guarded.
    """

    repeats: list[Repeat]
    gains: list[list[Scored]]
    tests: dict[str, Evidence] | None


def _fit_afresh(name: str, number: int, fit: Callable[[], Any]) -> Any:
    """Run a stage with no checkpoint."""
    return fit()


def pipeline(
    analysis: Analysis, cohorts: Iterable[Cohort], checkpoint: Checkpointer = _fit_afresh
) -> Estimates:
    """Run the five stages.

    Args:
        analysis: What is to be estimated.
        cohorts: The subjects, once for each repeat, with that repeat's folds and seed.
        checkpoint: A function that runs the two stages that fit models, or finds their results.
    """
    repeats = []
    for number, cohort in enumerate(cohorts):
        curves = _curves(analysis, number, cohort, checkpoint)
        debiased = _debiased(analysis, cohort, curves)
        if analysis.earlier_oracles:
            oracles = analysis.earlier_oracles[number]
        else:
            fit = partial(_oracles, analysis, cohort, curves, debiased)
            oracles = checkpoint("oracles", number, fit)
        repeats.append(Repeat(curves, oracles, _scoring(analysis, cohort, debiased)))

    # The tests do not need the gains, and run first because influence values take up memory.
    tests = _tests(analysis, repeats) if analysis.mode == "guarded" else None
    runtime.return_freed_memory()
    with stage("Scoring"):
        gains = [
            [repeat.scoring.estimate(m, repeat.oracles) for m in analysis.measures]
            for repeat in repeats
        ]
    return Estimates(repeats, gains, tests)


def _curves(
    analysis: Analysis, number: int, cohort: Cohort, checkpoint: Checkpointer
) -> Curves | None:
    """Return one repeat's curves. Those that the user gave are not kept in a checkpoint."""
    if analysis.curves is None:
        return None
    fit = partial(analysis.curves.curves, number, cohort)
    return fit() if analysis.curves.ready else checkpoint("curves", number, fit)


def _debiased(analysis: Analysis, cohort: Cohort, curves: Curves | None) -> Debiased | None:
    """Return each subject's pseudo-outcomes. An uncensored outcome needs none."""
    source, grid = analysis.curves, analysis.grid
    if curves is None or source is None or grid is None:
        return None
    with stage("Debiasing"):
        curves_at = curves.on(grid.times, source.fine)
        further_times = 0 if source.fine else MOST_STEPS
        debiaser = Debiaser.on_grid(curves_at, cohort, grid, is_bayesian(curves), further_times)
        return debiaser.run(
            whole="ranking" in analysis.targets, training=analysis.learner is not None
        )


def _oracles(
    analysis: Analysis, cohort: Cohort, curves: Curves | None, debiased: Debiased | None
) -> OracleFit:
    """Fit each feature set's predictions."""
    return fit_oracles(
        analysis.learner,
        cohort,
        analysis.sets,
        analysis.targets,
        analysis.landmarks,
        curves,
        debiased,
    )


def _scoring(analysis: Analysis, cohort: Cohort, debiased: Debiased | None) -> Scoring:
    """Prepare to judge predictions, once every model is fitted."""
    cohort.release_training()
    runtime.return_freed_memory()
    return Scoring.prepare(
        cohort, analysis.sets, analysis.mode, analysis.grid, debiased, analysis.first_phase
    )


def _tests(analysis: Analysis, repeats: list[Repeat]) -> dict[str, Evidence]:
    """Run the covariance tests once, on the mean of the repeats' predictions."""
    fits = [(repeat.scoring, repeat.oracles) for repeat in repeats]
    with stage("Scoring covariances"), runtime.one_blas_thread():
        return covariance_evidence(analysis.measures, fits, analysis.tests_overall)
