"""Debiased, cross-fitted variable importance: the public ``vim``.

It reads its arguments with ``inputs``, runs the ``pipeline``, and labels the answer with
``results``.
"""

from collections.abc import MutableMapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from bayesstack.compute.runtime import double_precision
from bayesstack.core.sample import Survival
from bayesstack.data.counts import read_count
from bayesstack.data.values import read_grid, seed_number, seed_of, whole_number
from bayesstack.errors import InputError
from bayesstack.hints import Column, Folds, Groups, Names, OutcomeLike, Seed, Table, Times
from bayesstack.importance.curves.nuisance import FittedNuisance, Nuisance
from bayesstack.importance.curves.source import CurveSource
from bayesstack.importance.debiasing import Grid
from bayesstack.importance.inputs.arguments import (
    MeasureLike,
    digest,
    measures_for,
    read_floor,
    read_landmarks,
)
from bayesstack.importance.inputs.comparisons import read_comparisons
from bayesstack.importance.inputs.study import Study
from bayesstack.importance.inputs.two_phase import TwoPhase
from bayesstack.importance.models import read_oracle_learner
from bayesstack.importance.oracles.fitted import FittedOracles, OracleFit
from bayesstack.importance.pipeline import Analysis
from bayesstack.importance.results.assembly import assemble
from bayesstack.importance.results.columns import InferenceSettings
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.importance.results.tables import Question
from bayesstack.importance.running import Stages, run_repeats
from bayesstack.progress import display
from bayesstack.version import __version__

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from bayesstack.learners.base import Learner
    from bayesstack.survival.base import CurveEstimator

type CurveModel = CurveEstimator | BaseEstimator
"""One of our curve estimators, or another library's in scikit-learn's style."""


def vim(
    X: Table,
    y: OutcomeLike,
    *,
    measure: MeasureLike | Sequence[MeasureLike] = "auc",
    times: Times | None = None,
    groups: Groups | None = None,
    baseline: Names | None = None,
    adjust: Names | None = None,
    nuisance: CurveModel | Sequence[CurveModel] | Nuisance | FittedNuisance | None = None,
    oracle: "Learner | BaseEstimator | FittedOracles | None" = None,
    folds: Folds | None = None,
    inference: Literal["guarded", "split", "paired"] = "guarded",
    repeats: int = 1,
    alpha: float = 0.05,
    clip: bool = False,
    sample_weight: Column | None = None,
    random_state: Seed = 0,
    progress: bool | Literal["auto"] = "auto",
    bootstrap: int | None = None,
    two_phase: TwoPhase | None = None,
    grid: Times | None = None,
    censoring_floor: float | None = None,
    training_rows: int | None = None,
    checkpoint: MutableMapping[str, Any] | None = None,
    correction: Literal["fwer", "fdr"] = "fwer",
    cluster: Column | Literal[False] | None = None,
    start: float | None = None,
) -> ImportanceResult:
    """Estimate how much each group of features adds to the best possible prediction.

    With V a measure of predictiveness, and f the best prediction from a set of features,

        importance = V(f with the group) - V(f without the group)

    The predictions are cross-fitted. A censored outcome is replaced by a pseudo-outcome, whose mean
    given the features is right if either the event curve or the censoring curve is. docs/methods.md
    has the equations of the estimate, its interval and its test.

    Args:
        X: The features, as a DataFrame or a 2-D array.
        y: A censored outcome (see ``surv``), or a binary or continuous one. With competing causes,
            the risk is the event's cumulative incidence, and the restricted time is the time that
            is not lost to the event.
        measure: One measure of predictiveness, or a list of them, which share every fit. A censored
            outcome allows ``auc``, ``brier``, ``r_squared``, ``accuracy``, ``survival_time_mse``
            and ``c_index``. An uncensored one allows ``r_squared``, ``mse`` and ``anova`` and, if
            it is binary, ``auc``, ``brier``, ``accuracy`` and ``deviance``. A ``Measure`` defines
            one of your own.
        times: The landmark times, or restriction times. By default they are the quartiles of the
            event times.
        groups: Column names, or a dict from a label to columns. By default each column outside
            ``baseline`` and ``adjust`` is a group.
        baseline: ``None`` compares all features with all but the group. A list of columns, which
            may be empty, compares the baseline plus the group with the baseline alone.
        adjust: Columns that help to allow for censoring, and are in neither feature set.
        nuisance: The source of the event and censoring curves. It is a curve estimator; a pair of
            them, for events and for censoring; an earlier ``result.nuisance``; or a ``Nuisance`` of
            arrays. The default is local stacking, with the default library of learners fitted once
            in each fold.
        oracle: The source of each feature set's predictions. It is a learner or a scikit-learn
            estimator, which regresses the pseudo-outcome on the features; or an earlier
            ``result.oracle``. By default the predictions are the default curves' own risks or, with
            any other curves, a regression by the default library.
        folds: The number of folds, by default 5, which ``inference="split"`` doubles; or a fold's
            label for each row. Reused fits bring their own folds and repeats.
        inference: ``"guarded"`` allows for the learners' error, and has a test and limits that are
            meant to hold at zero importance. ``"split"`` scores the two feature sets on different
            halves of the folds. ``"paired"`` scores both on every fold, and gives no p-value.
        repeats: The number of random fold assignments to average over.
        alpha: One minus the confidence level.
        clip: Whether to show negative values as zero. Under ``"guarded"``, only ``achieved`` can be
            negative.
        sample_weight: Sampling weights. Their scale does not matter.
        random_state: The seed for the folds and for everything else that is random.
        progress: Whether to show progress; ``"auto"`` does on a terminal and in a notebook.
        bootstrap: A number of resamples, for percentile intervals in place of Wald's.
        two_phase: A ``TwoPhase`` design, if only a subsample was fully measured.
        grid: The times at which curves are debiased. By default they are up to 100 quantiles of
            follow-up.
        censoring_floor: The least probability of being uncensored that is used as a divisor. The
            default is 5 / (sqrt(n) log n), and at most 0.05.
        training_rows: The most rows that models are fitted to; all rows are always scored. The
            default is every row up to 40,000, and 200 sqrt(n) beyond that, or more if events are
            rare.
        checkpoint: A ``Checkpoint``, in which finished stages are kept and found again.
        correction: How ``p_adjusted`` allows for the number of groups. ``"fwer"`` bounds the chance
            of any false finding, and ``"fdr"`` the expected share of findings that are false.
        cluster: A label for each row, shared by rows that are not independent. By default, rows
            that are copies far beyond chance form one cluster; ``False`` stops that.
        start: Importance is for those who are event-free at this time. The default is 0, unless
            entry is late and hardly anybody is observed so early.

    Returns:
        An ``ImportanceResult``, whose ``table`` has a row for each measure, time and group.

    References:
        Wolock, Gilbert, Simon and Carone. Assessing variable importance in survival analysis using
        machine learning. Biometrika, 2025.

        Williamson, Gilbert, Simon and Carone. A general framework for inference on
        algorithm-agnostic variable importance. Journal of the American Statistical Association,
        2023.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> models = {"nuisance": bs.KaplanMeier(), "oracle": bs.learners.Linear()}
        >>> result = bs.vim(X, y, times=[1.0], groups=["x1", "x6"], **models)
        >>> result.table["group"].tolist()
        ['x1', 'x6']
    """
    settings = InferenceSettings.read(inference, alpha, clip, bootstrap, correction)
    if two_phase is not None and settings.bootstrap:
        raise InputError("two_phase does not work with bootstrap.")
    earlier_encoder = nuisance.encoder if isinstance(nuisance, FittedNuisance) else None
    study = Study.read(
        X, y, sample_weight, two_phase, cluster, start, seed_of(random_state), earlier_encoder
    )
    outcome = study.outcome
    question = Question(
        measures_for(measure, outcome),
        read_comparisons(study.encoder, groups, baseline, adjust, study.seed),
        read_landmarks(times, outcome, study.weight),
        settings,
        baseline is not None,
    )
    if (
        settings.bootstrap
        and (shares := question.comparisons.shares) is not None
        and shares.sampled
    ):
        raise InputError(
            "bootstrap does not work with sampled orders. Raise sets, or leave it out."
        )
    source = None
    time_grid = None
    fixed_folds = []
    if isinstance(outcome, Survival):
        source = replace(CurveSource.read(nuisance, study), fine=grid is None)
        given_grid = source.grid if grid is None else read_grid(grid)
        floor = read_floor(censoring_floor)
        # The test of all follow-up needs the grid to go on past the last landmark.
        onward = question.inverts_test
        time_grid = Grid.for_landmarks(
            outcome, study.weight, question.times, given_grid, floor, onward
        )
        fixed_folds = [] if source.folds is None else [source.folds]
    elif not (nuisance is None and grid is None and censoring_floor is None):
        raise InputError("y is not censored, so nuisance, grid and censoring_floor have no use.")
    learner = None
    earlier_oracles: Sequence[OracleFit] = []
    if isinstance(oracle, FittedOracles):
        study.check_same_data(oracle)
        fixed_folds.append(oracle.folds)
        earlier_oracles = oracle.select(question.comparisons, question.times, question.targets)
    else:
        oracle = learner = read_oracle_learner(oracle)
    assigned_folds = study.folds(folds, read_count(repeats, "repeats"), settings.split, fixed_folds)
    sets = question.comparisons.encoded(study.encoder)
    if training_rows is not None:
        training_rows = whole_number(training_rows, "training_rows", 100)

    # A stage is reused from a checkpoint only if everything that it depends on is unchanged.
    key = ""
    if checkpoint is not None:
        from bayesstack.importance.inputs.fingerprint import fingerprint

        fit_settings = (
            source,
            oracle,
            time_grid,
            training_rows,
            study.seed,
            sorted(question.targets),
        )
        checksummed = (
            study.digests,
            assigned_folds,
            study.cluster,
            sets.masks,
            fingerprint(fit_settings),
        )
        key = digest(*checksummed, double_precision(), __version__)[:16]
    analysis = Analysis(
        measures=question.measures,
        sets=sets,
        landmarks=question.times,
        mode=settings.mode,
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
            analysis, study, outcome, assigned_folds, training_rows, Stages(checkpoint, key)
        )
        return assemble(study, question, analysis, estimates, generators, seed)
