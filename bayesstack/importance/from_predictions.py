"""Importance from the user's own held-out predictions: the public ``vim_from_predictions``.

It fits no models, so it does not call the ``pipeline``. It shares the debiasing, the scoring and
the tables with ``vim``.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.clusters import read_clusters
from bayesstack.data.folds import fold_numbers
from bayesstack.data.values import generator, index_of, read_matrix, read_weights
from bayesstack.errors import InputError, listing
from bayesstack.hints import Column, OutcomeLike, Seed, Table, Times
from bayesstack.importance.cohort import Cohort, FeatureSets
from bayesstack.importance.curves.nuisance import GivenCurves, Nuisance
from bayesstack.importance.debiasing import Debiaser, Grid
from bayesstack.importance.inputs.arguments import (
    MeasureLike,
    check_folds,
    measures_for,
    read_floor,
    read_landmarks,
    read_outcome,
)
from bayesstack.importance.inputs.comparisons import Comparisons
from bayesstack.importance.inputs.design import StudyDesign, weights_from_start
from bayesstack.importance.predictiveness.scoring import Scoring
from bayesstack.importance.results.columns import InferenceSettings
from bayesstack.importance.results.diagnostics import (
    Diagnostics,
    fold_table,
    landmark_table,
    warn_of_floor,
)
from bayesstack.importance.results.result import ImportanceResult
from bayesstack.importance.results.tables import Question


def vim_from_predictions(
    y: OutcomeLike,
    large: Table | Column,
    small: Table | Column,
    *,
    measure: MeasureLike | Sequence[MeasureLike],
    folds: Column,
    times: Times | None = None,
    grid: Any = None,
    event_survival: Table | None = None,
    censoring_survival: Table | None = None,
    inference: Literal["guarded", "split", "paired"] = "guarded",
    alpha: float = 0.05,
    clip: bool = False,
    sample_weight: Column | None = None,
    bootstrap: int | None = None,
    censoring_floor: float | None = None,
    random_state: Seed = 0,
    incidence: Table | None = None,
    observation: Table | None = None,
    cluster: Column | Literal[False] | None = None,
    start: float | None = None,
) -> ImportanceResult:
    """Compare held-out predictions that were made with and without a group of features.

    With V a measure of predictiveness, the estimate is V(large) - V(small). The predictions are
    scored as they are, so it may be negative. The covariance test needs the features, so here
    ``"guarded"`` gives Wald's test and limits, with a variance that does not vanish at zero
    importance.

    Args:
        y: A censored, binary or continuous outcome.
        large: Predictions made with the group, as subject x time. They are risks P(T <= t | x) for
            the landmark measures, restricted means for ``survival_time_mse``, any risk score for
            ``c_index``, or the mean of an uncensored outcome.
        small: Predictions made without the group, in the same form.
        measure: One measure, or several that score the same kind of prediction.
        folds: A fold's label for each row. With ``inference="split"``, the lower half of the sorted
            labels evaluates ``large``, and the rest ``small``.
        times: The time of each column of the predictions. A censored outcome needs it.
        grid: The time of each column of the curves.
        event_survival: Held-out P(T > t | x), as subject x grid. It is needed if entry is late, or
            if anybody is censored by the last of ``times``.
        censoring_survival: Held-out P(C > t | x), as subject x grid. It goes with
            ``event_survival``.
        inference: ``"guarded"``, ``"split"`` or ``"paired"``.
        alpha: One minus the confidence level.
        clip: Whether to show negative values as zero.
        sample_weight: Sampling weights. Their scale does not matter.
        bootstrap: A number of resamples, for percentile intervals in place of Wald's.
        censoring_floor: The least probability of being uncensored that is used as a divisor, with
            the default of ``vim``.
        random_state: The seed for the bootstrap.
        incidence: With competing causes, the event's held-out cumulative incidence, as in
            ``Nuisance``.
        observation: With late entry, the curve that replaces ``censoring_survival``, as in
            ``Nuisance``.
        cluster: A label for each row, shared by rows that are not independent.
        start: Importance is for those who are event-free at this time, as in ``vim``.

    Returns:
        A result like that of ``vim``, with one group, which is labelled ``"large vs small"``.

    Example:
        >>> import numpy as np
        >>> import bayesstack as bs
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> folds = np.arange(200) % 5
        >>> result = bs.vim_from_predictions(x + noise, x, 0 * x, measure="mse", folds=folds)
        >>> bool(result.table["estimate"].iloc[0] > 0)
        True
    """
    settings = InferenceSettings.read(inference, alpha, clip, bootstrap)
    outcome = read_outcome(y)
    index = index_of(y)
    n = len(outcome)
    weight, start_time = weights_from_start(
        outcome, read_weights(sample_weight, n, index, "y"), start
    )
    clusters = read_clusters(cluster, n, index, outcome, "y")
    design = StudyDesign.apply(np.ones((n, 0)), outcome, weight, clusters, start_time)
    outcome, weight = design.outcome, design.weight
    measures = measures_for(measure, outcome)
    if len({m.target for m in measures}) > 1:
        names = listing(m.name for m in measures)
        raise InputError(f"The measures {names} judge different predictions. Make a call for each.")
    if isinstance(outcome, Survival) and times is None:
        raise InputError("times is needed: the time that each column of the predictions is for.")
    landmarks = read_landmarks(times, outcome, weight)
    assigned_folds = fold_numbers(folds, n, index, "y")
    check_folds(outcome, weight, assigned_folds, clusters)
    if settings.split and assigned_folds.max() == 0:
        raise InputError("inference='split' needs at least 2 folds, and folds has one label.")
    sample = Sample.whole(Features.unnamed(np.empty((n, 0))), weight, index, 0, clusters)
    cohort = Cohort(
        **sample.contents(),
        outcome=outcome,
        folds=assigned_folds,
        count=int(assigned_folds.max()) + 1,
        trained=np.arange(0),
    )
    given = {"large": large, "small": small}
    predictions = np.array(
        [read_matrix(values, name, n, index, len(landmarks)).T for name, values in given.items()]
    )

    curves = Nuisance(grid, event_survival, censoring_survival, None, incidence, observation)
    second_curve = "censoring_survival" if observation is None else "observation"
    absent = [
        name for name in ("grid", "event_survival", second_curve) if getattr(curves, name) is None
    ]
    time_grid = debiased = None
    diagnostics = Diagnostics()
    if isinstance(outcome, Survival):
        if not absent:
            source = GivenCurves.read(curves, outcome, index)
            source.check_folds(cohort.count)
        elif outcome.entry is not None:
            raise InputError(
                "Entry is late, so grid, event_survival and observation must be given."
            )
        elif (outcome.event | (outcome.time > landmarks.max())).all():
            # Without censoring, the curves cancel out of the pseudo-outcome, so any will do.
            source = GivenCurves(
                np.array([landmarks.max()]), np.ones((1, len(outcome.strata), n, 1))
            )
        else:
            raise InputError(f"Some subjects are censored, so {listing(absent)} must be given too.")
        time_grid = Grid.for_landmarks(
            outcome, weight, landmarks, None if absent else source.grid, read_floor(censoring_floor)
        )
        debiaser = Debiaser.on_grid(source.on(time_grid.times), cohort, time_grid)
        debiased = debiaser.run(whole=measures[0].target == "ranking", training=False)
        diagnostics["landmarks"] = landmark_table(
            outcome, weight, landmarks, debiased.held_out, time_grid.floor
        )
        warn_of_floor(diagnostics["landmarks"], outcome)
    elif len(absent) < 3:
        raise InputError("y is not censored, so grid and the curves have no use.")

    # The two arrays of predictions are treated as the two feature sets of a single group.
    large_set, small_set = np.arange(2)[:, None]
    sets = np.eye(2, dtype=bool)
    comparisons = Comparisons(
        ("large vs small",), sets, large_set, small_set, "given predictions", sets
    )
    question = Question(measures, comparisons, landmarks, settings, given_predictions=True)
    rng = generator(random_state)
    scoring = Scoring.prepare(
        cohort, FeatureSets(sets, large_set, small_set), settings.mode, time_grid, debiased
    )
    findings = []
    for current_measure in measures:
        scored = scoring.compare(current_measure, predictions)
        findings.append(question.finding(current_measure, scoring, predictions, scored, rng))
    cells = question.influence([findings], scoring, index)
    table, checks = question.tables([findings], cells)
    diagnostics.update(folds=fold_table(outcome, assigned_folds), **checks)
    return ImportanceResult(
        table, diagnostics, question.settings(weight) | design.notes, cells=cells
    )
