"""Debiased, cross-fitted variable importance: reading the arguments and assembling the result."""

from collections.abc import MutableMapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesstack.data.features import Encoder, Features, as_frame, refuse_outcome_in
from bayesstack.data.folds import fold_numbers, read_folds
from bayesstack.data.outcome import Survival
from bayesstack.data.values import (
    align,
    generator,
    index_of,
    read_grid,
    read_weights,
    seed_of,
    whole_number,
)
from bayesstack.errors import InputError
from bayesstack.importance.cohort import (
    check_folds,
    digest,
    effective_weights,
    outcome_columns,
    outcome_kind,
    read_landmarks,
    read_outcome,
    strata_of,
)
from bayesstack.importance.comparisons import read_comparisons
from bayesstack.importance.cross_fitting import CrossFitting, Repeat
from bayesstack.importance.debiasing import Grid
from bayesstack.importance.diagnostics import (
    Diagnostics,
    fold_table,
    mean_over_repeats,
    warn_of_floor,
)
from bayesstack.importance.inference import Inference
from bayesstack.importance.measures import read_measures
from bayesstack.importance.missingness import missingness_p_values
from bayesstack.importance.nuisance import FittedNuisance, GivenCurves, Nuisance
from bayesstack.importance.oracles import FittedOracles
from bayesstack.importance.result import ImportanceResult
from bayesstack.importance.scoring import Scorer
from bayesstack.importance.testing.evidence import Evidence
from bayesstack.importance.two_phase import FirstPhase, TwoPhase
from bayesstack.learners.outside import as_solver
from bayesstack.learners.problems import Sample
from bayesstack.progress import display
from bayesstack.runtime import double_precision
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
    folds: Any = 5,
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
) -> ImportanceResult:
    """How much each group of features adds to the best possible prediction, and how sure that is.

    Args:
        X: Features, as a DataFrame or a 2-D array.
        y: A censored outcome (see ``surv``), or a binary or continuous one.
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
        nuisance: A curve estimator, by default ``GlobalStacking()``; a pair, for events and for
            censoring; an earlier ``result.nuisance``; or a ``Nuisance`` of arrays.
        oracle: A learner or a scikit-learn estimator, by default ``SuperLearner()``; or an earlier
            ``result.oracle``.
        folds: A count, which ``inference="split"`` doubles, or a label for each row. Reused fits
            bring their own folds and repeats.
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
    """
    how = Inference.read(inference, alpha, clip, bootstrap, correction)
    seed, index = seed_of(random_state), index_of(X)
    frame = as_frame(X)
    y = align(y, len(frame), index, "y")
    index = index_of(y) if index is None else index
    weight = effective_weights(read_weights(sample_weight, len(frame), index))
    first_phase = None
    if two_phase is not None:
        if how.bootstrap or isinstance(nuisance, Nuisance):
            raise InputError("two_phase works with neither bootstrap nor a Nuisance of arrays.")
        first_phase = FirstPhase.read(two_phase, X, y, weight, seed)
        kept = first_phase.sampled
        if np.ndim(folds):
            folds = fold_numbers(folds, len(frame), index)[kept]
        frame, y, index = frame[kept], (y if hasattr(y, "shape") else np.asarray(y))[kept], None
        weight = effective_weights((weight / first_phase.probability)[kept])
    if isinstance(nuisance, FittedNuisance) and set(frame.columns) == set(nuisance.encoder.names):
        frame = nuisance.encoder.select(frame)

    outcome = read_outcome(y)
    encoder, features = Encoder.fit(frame)
    refuse_outcome_in(features, *outcome_columns(outcome))
    measures = read_measures(measure, outcome_kind(outcome))
    comparisons = read_comparisons(encoder, groups, baseline, adjust)
    landmarks = read_landmarks(times, outcome, weight)
    digests = digest(features.labels, features.values), digest(*outcome_columns(outcome), weight)
    strata = strata_of(outcome, weight)
    assigned = _assign_folds(folds, repeats, how, strata, index, seed, digests, nuisance, oracle)
    check_folds(outcome, weight, assigned[0])

    steps = None
    if isinstance(outcome, Survival):
        if isinstance(nuisance, Nuisance):
            nuisance = GivenCurves.read(nuisance, len(outcome), index, int(assigned.max()) + 1)
        source = nuisance.curves[0] if isinstance(nuisance, FittedNuisance) else nuisance
        given = source.grid if isinstance(source, GivenCurves) else None
        steps = Grid.of(
            outcome, landmarks, given if grid is None else read_grid(grid), censoring_floor
        )
    elif not (nuisance is None and grid is None and censoring_floor is None):
        raise InputError("y is not censored, so nuisance, grid and censoring_floor have no use.")
    if not isinstance(oracle, FittedOracles):
        oracle = as_solver(oracle, "oracle")
    if training_rows is not None:
        training_rows = whole_number(training_rows, "training_rows", 100)

    scorer = Scorer(
        measures,
        comparisons,
        landmarks,
        how,
        outcome,
        weight,
        steps,
        first_phase,
        baseline is not None,
    )
    key, masks = "", comparisons.masks(encoder)
    if checkpoint is not None:
        import joblib

        fits = joblib.hash((nuisance, oracle, steps, training_rows, seed, sorted(scorer.targets)))
        key = digest(digests, assigned, masks, fits, double_precision(), __version__)[:16]
    sample = Sample.of(features, weight, index, seed)
    analysis = CrossFitting(sample, masks, scorer, nuisance, oracle, training_rows, checkpoint, key)
    with display(progress):
        done = [analysis.run(number, assigned) for number in range(len(assigned))]
        evidence = analysis.evidence(done)
    return _result(done, evidence, scorer, assigned, encoder, features, digests, random_state)


def _assign_folds(
    folds: Any,
    repeats: Any,
    how: Inference,
    strata: np.ndarray,
    index: pd.Index | None,
    seed: int,
    digests: tuple[str, str],
    *reused: Any,
) -> np.ndarray:
    """Fold numbers as repeat x subject: those of whatever is reused, the user's, or random ones."""
    repeats, fixed = whole_number(repeats, "repeats"), []
    for earlier in reused:
        if isinstance(earlier, FittedNuisance | FittedOracles):
            if (earlier.features_digest, earlier.outcome_digest) != digests:
                part = (
                    "features" if earlier.features_digest != digests[0] else "outcomes or weights"
                )
                raise InputError(
                    f"{earlier!r} was fitted to other data: the {part} differ. Give the same rows "
                    "and columns, or leave it out to refit."
                )
            fixed.append(earlier.folds)
        elif isinstance(earlier, Nuisance) and earlier.folds is not None:
            fixed.append(fold_numbers(earlier.folds, len(strata), index)[None])
    if np.ndim(folds):
        fixed.append(fold_numbers(folds, len(strata), index)[None])
    if not fixed:
        count = whole_number(folds, "folds", 1 if how.split else 2) * (1 + how.split)
        return np.array(
            [read_folds(count, strata, index, generator(seed, 7, k)) for k in range(repeats)]
        )
    if not all(np.array_equal(other, fixed[0]) for other in fixed):
        raise InputError("The reused fits and folds disagree on the folds. Leave folds out.")
    if repeats not in (1, len(fixed[0])):
        raise InputError(
            f"repeats is {repeats}, but the folds are fixed, by labels or by reused fits, at "
            f"{len(fixed[0])} assignment(s). Leave repeats out, or refit."
        )
    if (count := int(fixed[0].max()) + 1) == 1:
        raise InputError("folds has one label only. Give at least two, or a count.")
    if np.ndim(folds) == 0 and folds != 5 and count not in (folds, 2 * folds):
        raise InputError(f"folds is {folds!r}, but the reused fits have {count}. Leave folds out.")
    return fixed[0]


def _result(
    done: list[Repeat],
    evidence: dict[str, Evidence] | None,
    scorer: Scorer,
    folds: np.ndarray,
    encoder: Encoder,
    features: Features,
    digests: tuple[str, str],
    random_state: int | None,
) -> ImportanceResult:
    table, checks = scorer.tables([repeat.scored for repeat in done], evidence)
    sizes = {
        "subjects": len(scorer.weight),
        "effective_size": scorer.weight.sum(),
        "trained_on": done[0].trained_on,
    }
    if scorer.first_phase is not None:
        sizes["first_phase"] = len(scorer.first_phase.sampled)
        sizes["least_sampling_probability"] = scorer.first_phase.probability.min()
    diagnostics = Diagnostics(sample=pd.DataFrame([sizes]))
    if landmarks := [repeat.landmarks for repeat in done if repeat.landmarks is not None]:
        diagnostics["landmarks"] = mean_over_repeats(landmarks, ["time"])
        warn_of_floor(diagnostics["landmarks"])
    learners = [repeat.learners() for repeat in done]
    described = encoder.describe().reset_index()
    if encoder.missing.any():
        inputs = encoder, features, done[0].outcomes["mean"], scorer.weight
        described["missingness_p"] = missingness_p_values(*inputs)
    diagnostics.update(
        features=described,
        folds=fold_table(scorer.outcome, folds[0]),
        learners=mean_over_repeats(learners, ["stage", "regression", "learner"]),
        **checks,
    )
    curves = tuple(repeat.curves for repeat in done if repeat.curves is not None)
    draws = [repeat.draws for repeat in done if repeat.draws is not None]
    fits = tuple(repeat.oracles for repeat in done)
    run = {"folds": int(folds.max()) + 1, "repeats": len(done), "random_state": random_state}
    return ImportanceResult(
        table,
        diagnostics,
        scorer.settings() | run,
        FittedNuisance(folds, curves, encoder, *digests) if curves else None,
        FittedOracles(folds, fits, scorer.comparisons, scorer.times, *digests),
        np.concatenate(draws, axis=1) if draws else None,
    )
