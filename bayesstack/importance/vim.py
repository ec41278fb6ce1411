"""Debiased, cross-fitted variable importance: the public ``vim``.

It reads its arguments with ``inputs``, runs the ``pipeline``, and labels the answer with
``results``.
"""

from collections.abc import MutableMapping
from dataclasses import replace
from typing import Any, Literal

from bayesstack.compute.runtime import double_precision
from bayesstack.core.sample import Survival
from bayesstack.data.counts import read_count
from bayesstack.data.values import read_grid, seed_number, seed_of, whole_number
from bayesstack.errors import InputError
from bayesstack.importance.curves.nuisance import FittedNuisance
from bayesstack.importance.curves.source import CurveSource
from bayesstack.importance.debiasing import Grid
from bayesstack.importance.inputs.arguments import digest, measures_for, read_floor, read_landmarks
from bayesstack.importance.inputs.comparisons import read_comparisons
from bayesstack.importance.inputs.study import Study
from bayesstack.importance.inputs.two_phase import TwoPhase
from bayesstack.importance.oracles.fitted import FittedOracles
from bayesstack.importance.pipeline import Analysis
from bayesstack.importance.results.assembly import assemble
from bayesstack.importance.results.columns import InferenceSettings
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.importance.results.tables import Question
from bayesstack.importance.running import Stages, run_repeats
from bayesstack.learners.outside import as_solver
from bayesstack.progress import display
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
    how = InferenceSettings.read(inference, alpha, clip, bootstrap, correction)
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
        time_grid = Grid.for_landmarks(
            outcome, study.sample.weight, question.times, given, floor, onward
        )
        fixed = [] if source.folds is None else [source.folds]
    elif not (nuisance is None and grid is None and censoring_floor is None):
        raise InputError("y is not censored, so nuisance, grid and censoring_floor have no use.")
    learner, earlier_oracles = None, []
    if isinstance(oracle, FittedOracles):
        study.check_same_data(oracle)
        fixed.append(oracle.folds)
        earlier_oracles = oracle.select(question.comparisons, question.times, question.targets)
    elif oracle is not None:
        oracle = learner = as_solver(oracle, "oracle")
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
        measures=question.measures,
        sets=sets,
        landmarks=question.times,
        mode=how.mode,
        curves=source,
        grid=time_grid,
        learner=learner,
        earlier_oracles=earlier_oracles,
        first_phase=study.first_phase,
        tests_overall=True,
    )
    seed = None if random_state is None else seed_number(random_state)
    with display(progress):
        estimates, generators = run_repeats(
            analysis, study.sample, outcome, assigned, training_rows, Stages(checkpoint, key)
        )
        return assemble(study, question, analysis, estimates, generators, seed)
