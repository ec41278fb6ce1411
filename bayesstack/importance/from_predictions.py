"""Importance from the user's own held-out predictions."""

from typing import Any

import numpy as np

from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.clusters import read_clusters
from bayesstack.data.folds import fold_numbers
from bayesstack.data.values import generator, index_of, read_matrix, read_weights
from bayesstack.errors import InputError, listing
from bayesstack.importance.cohort import Cohort, FeatureSets
from bayesstack.importance.curves.nuisance import GivenCurves, Nuisance
from bayesstack.importance.debiasing import Debiaser, Grid
from bayesstack.importance.inputs.arguments import (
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
    y: Any,
    large: Any,
    small: Any,
    *,
    measure: Any,
    folds: Any,
    times: Any = None,
    grid: Any = None,
    event_survival: Any = None,
    censoring_survival: Any = None,
    inference: str = "guarded",
    alpha: float = 0.05,
    clip: bool = False,
    sample_weight: Any = None,
    bootstrap: int | None = None,
    censoring_floor: float | None = None,
    random_state: int | None = 0,
    incidence: Any = None,
    observation: Any = None,
    cluster: Any = None,
    start: float | None = None,
) -> ImportanceResult:
    """Compare two sets of held-out predictions. Arguments not listed here are those of ``vim``.

    There are no features here, so ``guarded`` has the plain guard's test and limits, and not the
    covariance test. The predictions are judged as they are, so the difference may be negative.

    Args:
        y: The outcome.
        large: Subject x time predictions from the large feature set: risks P(T <= t | x) for the
            landmark measures, restricted means for ``survival_time_mse``, any risk score for
            ``c_index``, or the mean of an uncensored outcome.
        small: Likewise from the small set.
        measure: One measure, or several that judge the same kind of prediction.
        folds: A label for each row. With ``inference="split"``, the lower half of the sorted
            labels evaluates ``large``, and the rest ``small``.
        times: The time of each column of the predictions.
        grid: The time of each column of the curves.
        event_survival: Held-out P(T > t | x), as subject x grid. Needed if anybody is censored.
        censoring_survival: Held-out P(C > t | x), likewise.
        incidence: With competing causes, as in ``Nuisance``.
        observation: With late entry, likewise.
    """
    how = InferenceSettings.read(inference, alpha, clip, bootstrap)
    outcome, index = read_outcome(y), index_of(y)
    n = len(outcome)
    weight, origin = weights_from_start(outcome, read_weights(sample_weight, n, index, "y"), start)
    clusters = read_clusters(cluster, n, index, outcome, "y")
    design = StudyDesign.apply(np.ones((n, 0)), outcome, weight, clusters, origin)
    outcome, weight = design.outcome, design.weight
    measures = measures_for(measure, outcome)
    if len({m.target for m in measures}) > 1:
        names = listing(m.name for m in measures)
        raise InputError(f"The measures {names} judge different predictions. Make a call for each.")
    if isinstance(outcome, Survival) and times is None:
        raise InputError("times is needed: the time that each column of the predictions is for.")
    landmarks = read_landmarks(times, outcome, weight)
    numbers = fold_numbers(folds, n, index, "y")
    check_folds(outcome, weight, numbers, clusters)
    if how.split and numbers.max() == 0:
        raise InputError("inference='split' needs at least 2 folds, and folds has one label.")
    sample = Sample.whole(Features.unnamed(np.empty((n, 0))), weight, index, 0, clusters)
    cohort = Cohort(sample, outcome, numbers, int(numbers.max()) + 1, trained=np.arange(0))
    given = {"large": large, "small": small}
    predictions = np.array(
        [read_matrix(v, k, n, index, len(landmarks)).T for k, v in given.items()]
    )

    curves = Nuisance(grid, event_survival, censoring_survival, None, incidence, observation)
    second_curve = "censoring_survival" if observation is None else "observation"
    absent = [n for n in ("grid", "event_survival", second_curve) if getattr(curves, n) is None]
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
            # Without censoring, the curves cancel out of the debiased outcome.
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

    first, second = np.arange(2)[:, None]
    sets = np.eye(2, dtype=bool)
    comparisons = Comparisons(("large vs small",), sets, first, second, "given predictions", sets)
    question = Question(measures, comparisons, landmarks, how, given_predictions=True)
    rng = generator(random_state)
    scoring, findings = (
        Scoring.prepare(cohort, FeatureSets(sets, first, second), how.mode, time_grid, debiased),
        [],
    )
    for one in measures:
        scored = scoring.compare(one, predictions)
        findings.append(question.finding(one, scoring, predictions, scored, rng))
    cells = question.influence([findings], scoring, index)
    table, checks = question.tables([findings], cells)
    diagnostics.update(folds=fold_table(outcome, numbers), **checks)
    return ImportanceResult(
        table, diagnostics, question.settings(weight) | design.notes, cells=cells
    )
