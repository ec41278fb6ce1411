"""Cross-validating several models on the same folds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from bayesstack.core.sample import Survival
from bayesstack.data.clusters import clusters_of
from bayesstack.data.features import Encoder, as_frame, frame_of
from bayesstack.data.folds import read_folds
from bayesstack.data.leaks import refuse_leaks
from bayesstack.data.outcome import read_survival, require_events
from bayesstack.data.values import align, generator, index_of, seed_of
from bayesstack.errors import InputError
from bayesstack.learners.outside import fit_argument, fit_weighted, seeded_clone
from bayesstack.metrics.predictions import has_curves, is_score_wrapper
from bayesstack.metrics.score import Score
from bayesstack.metrics.scorers import Scorer, scorer
from bayesstack.metrics.subjects import Subjects
from bayesstack.progress import display, stage, steps
from bayesstack.survival.base import CurveEstimator


def _innermost(model: Any) -> Any:
    """The estimator at the end of a pipeline, or inside a search or a wrapper."""
    if hasattr(model, "steps"):
        return _innermost(model.steps[-1][1])
    holds_one = hasattr(model, "refit") or is_score_wrapper(model)
    return _innermost(model.estimator) if holds_one else model


def _check_model(label: str, model: Any, outcome: Survival) -> None:
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise InputError(f"{model!r} is not an estimator. Give an instance, such as bs.CoxNet().")
    if isinstance(inner := _innermost(model), CurveEstimator):
        return
    for has, what in ((outcome.entry, "an 'entry' column"), (outcome.cause, "competing causes")):
        if has is not None:
            raise InputError(
                f"y has {what}, which the model {label!r} ({type(inner).__name__}) cannot use."
            )


def _fit_without(
    model: Any,
    tables: tuple[pd.DataFrame, pd.DataFrame],
    outcome: Survival,
    weight: np.ndarray,
    cluster: Any,
    seed: int,
) -> tuple[Any, pd.DataFrame]:
    """A copy fitted to the rows with positive weight, and the table that it predicts from."""
    copy, used, (X, encoded) = seeded_clone(model, seed), weight > 0, tables
    if isinstance(copy, CurveEstimator):  # given every row, it knows every level of a factor
        return copy.fit(X, outcome.to_array(), weight, cluster), X
    own = hasattr(copy, "steps") and any(hasattr(s, "transformers") for _, s in copy.steps)
    table, others = X if own else encoded, {}
    if cluster is not None and (argument := fit_argument(copy, "cluster")):
        others[argument] = cluster if cluster is False else cluster[used]
    if np.ndim(cluster) and hasattr(copy, "refit") and isinstance(copy.cv, int | None):
        inner = read_folds(copy.cv or 5, outcome.wanted[used], None, generator(seed), cluster[used])
        copy.set_params(cv=PredefinedSplit(inner))
    y, advice = outcome[used].to_array(), "so it cannot be compared with weights."
    return fit_weighted(copy, table[used], y, weight[used], advice, **others), table


def _cross_validated(
    score: Scorer,
    times: np.ndarray,
    predictions: list[np.ndarray],
    subjects: Subjects,
    folds: np.ndarray,
) -> Score:
    """Probabilities are pooled over folds. Ranks mean nothing across fits, so are averaged."""
    if score.kind.is_loss:
        pooled = np.concatenate(predictions)[np.argsort(np.argsort(folds, kind="stable"))]
        return score.judge(subjects, pooled, times)
    estimates, sizes, influence = [], [], np.zeros((len(score.reported(times)), len(folds)))
    for fold, values in enumerate(predictions):
        rows = folds == fold
        with suppress(InputError):  # a fold with no comparable pair is left out, for every model
            require_events(subjects.outcome[rows], subjects.weight[rows])
            found = score.judge(subjects[rows], values, times)
            estimates.append(found.estimate)
            sizes.append(found.size)
            influence[:, rows] = found.influence
    if not estimates:
        raise InputError(
            f"No fold has enough events for {score.name!r} at these times. Lower folds."
        )
    count, size = len(estimates), np.sum(sizes, 0)
    left = size - count + 1  # each further fold's own mean takes up one case
    influence *= np.sqrt(size / left)[:, None] / count
    return Score.from_influence(np.mean(estimates, 0), influence, subjects.clusters(count), left)


def compare_models(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    scores: str | Sequence[str] = ("concordance", "integrated_brier"),
    times: Any = None,
    folds: Any = 5,
    sample_weight: Any = None,
    cause: Any = None,
    cluster: Any = None,
    random_state: int | None = 0,
    progress: bool | Literal["auto"] = "auto",
) -> pd.DataFrame:
    """Cross-validate models on shared folds, balanced on the event.

    Args:
        models: Unfitted estimators by name, ours or scikit-survival's. Those get X encoded, unless
            they are pipelines with a ``ColumnTransformer``.
        X: Features.
        y: A censored outcome.
        scores: Names, as in ``metrics.scorer``. A model with no curves has no Brier scores.
        times: As in ``metrics.scorer``; the defaults come from all subjects.
        folds: A count, or a label for each row.
        sample_weight: Weights for fitting and for scoring.
        cause: With competing causes, the one to score. By default, the event of interest.
        cluster: A label for each row, shared by rows that are not independent. Folds take whole
            clusters. By default, rows that are copies are one cluster; ``False`` stops that.
        random_state: Seed of the folds, and of any model that has none.
        progress: Whether to show progress.

    Returns:
        A row for each model, score and time: ``estimate`` and ``se``, and the ``difference`` from
        the best model with its paired ``difference_se``. They allow for the sampling of the scored
        subjects, not for that of the training sets. With competing causes, ``cause`` names the
        scored one.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("models must be a dict from a name to an estimator, with at least one.")
    frame, index = as_frame(X), index_of(X)
    outcome = read_survival(align(y, len(frame), index, "y"))
    names = [scores] if isinstance(scores, str) else scores
    if not (chosen := [scorer(name, times, cause=cause) for name in names]):
        raise InputError("scores is empty. Name at least one, such as 'concordance'.")
    for score in chosen:  # each refuses what it cannot allow for
        subjects = score.read(X, y, sample_weight)
    for label, model in models.items():
        _check_model(label, model, outcome)
    features, weight = Encoder.fit(frame)[1], subjects.weight
    refuse_leaks(features, outcome)
    subjects = replace(subjects, cluster=clusters_of(cluster, features.values, outcome, index))
    if subjects.cluster is not None or cluster is not None:
        cluster = False if subjects.cluster is None else subjects.cluster
    strata = subjects.outcome.columns()[-1]
    numbers = read_folds(folds, strata, index, generator(random_state), subjects.cluster)
    require_events(subjects.outcome, weight, int(numbers.max()) + 1)
    wanted = {score.name: (score, score.times_for(subjects)) for score in chosen}
    for score, at in wanted.values():  # refuse bad times before any model is fitted
        flat = np.full((len(frame), len(at)) if score.kind.is_loss else len(frame), 0.5)
        score.judge(subjects, flat, at)
        score.require_enough(subjects, at)

    tables = frame, frame_of(features)
    found: dict[str, dict[str, Score]] = {name: {} for name in wanted}
    with display(progress):
        for number, (label, model) in enumerate(models.items()):
            predictions: dict[str, list[np.ndarray]] = {}
            with stage(f"Cross-validating model {number + 1} of {len(models)}"):
                for fold in steps(range(numbers.max() + 1)):
                    training, seed = weight * (numbers != fold), seed_of(random_state)
                    fitted, table = _fit_without(model, tables, outcome, training, cluster, seed)
                    held_out = table[numbers == fold]
                    for name, (score, at) in wanted.items():
                        if has_curves(fitted) or not score.kind.is_loss:
                            values = score.kind.predict(fitted, held_out, at, subjects.cause)
                            if not np.isfinite(values).all():
                                raise InputError(
                                    f"The model {label!r} predicted a value that is not finite."
                                )
                            predictions.setdefault(name, []).append(values)
            for name, parts in predictions.items():
                found[name][label] = _cross_validated(*wanted[name], parts, subjects, numbers)

    rows = []
    for name, (score, at) in wanted.items():
        for first in list(found[name].values())[:1]:
            score.warn_of_shortage(first, at)
        for k, time in enumerate(score.reported(at)):
            rivals = list(found[name].values())
            order = np.argsort([rival.estimate[k] for rival in rivals])
            for label in models:
                numbers_shown = (np.nan,) * 4
                if (own := found[name].get(label)) is not None:
                    best = rivals[order[0 if score.kind.is_loss else -1]]
                    gap = own - best
                    numbers_shown = own.estimate[k], own.se[k], gap.estimate[k], gap.se[k]
                rows.append((label, name, time, *numbers_shown))
    columns = ["model", "score", "time", "estimate", "se", "difference", "difference_se"]
    table = pd.DataFrame(rows, columns=columns)
    return table if subjects.cause is None else table.assign(cause=subjects.cause)
