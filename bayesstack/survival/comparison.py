"""``compare_models``, which cross-validates several survival models on the same folds.

Users call it to choose among our estimators and scikit-survival's. It fits each model to each
training set, and ``metrics.scorers`` scores the held-out predictions.
"""

from collections.abc import Hashable, Mapping, Sequence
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
from bayesstack.hints import Column, Folds, OutcomeLike, Seed, Table, Times
from bayesstack.learners.outside import fit_argument, fit_weighted, seeded_clone
from bayesstack.metrics.predictions import has_curves, innermost
from bayesstack.metrics.score import Score
from bayesstack.metrics.scorers import Scorer, scorer
from bayesstack.metrics.subjects import Subjects
from bayesstack.progress import display, stage, steps
from bayesstack.survival.base import CurveEstimator

# A search whose ``cv`` is ``None`` gets this many folds, which is scikit-learn's default.
_SEARCH_FOLDS = 5


def _check_model(label: str, model: Any, outcome: Survival) -> None:
    """Refuse a model that is no estimator, or that cannot use this outcome's entry or causes."""
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise InputError(f"{model!r} is not an estimator. Give an instance, such as bs.CoxNet().")
    if isinstance(inner := innermost(model, fitted=False), CurveEstimator):
        return
    for values, what in ((outcome.entry, "an 'entry' column"), (outcome.cause, "competing causes")):
        if values is not None:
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
    """Fit a copy of the model to the rows with positive weight.

    ``tables`` holds X as it was given and as it is encoded. The copy is returned with the one that
    it predicts from.
    """
    copy = seeded_clone(model, seed)
    used = weight > 0
    X, encoded = tables
    if isinstance(copy, CurveEstimator):
        # Our estimators are given every row, so that they know every level of a factor.
        return copy.fit(X, outcome.to_array(), weight, cluster), X
    encodes_itself = hasattr(copy, "steps") and any(
        hasattr(step, "transformers") for _, step in copy.steps
    )
    table = X if encodes_itself else encoded
    fit_options = {}
    if cluster is not None and (argument := fit_argument(copy, "cluster")):
        fit_options[argument] = cluster if cluster is False else cluster[used]
    # A search's own folds must take whole clusters too.
    if np.ndim(cluster) and hasattr(copy, "refit") and isinstance(copy.cv, int | None):
        inner_folds = read_folds(
            copy.cv or _SEARCH_FOLDS, outcome.wanted[used], None, generator(seed), cluster[used]
        )
        copy.set_params(cv=PredefinedSplit(inner_folds))
    y = outcome[used].to_array()
    advice = "so it cannot be compared with weights."
    return fit_weighted(copy, table[used], y, weight[used], advice, **fit_options), table


def _cross_validated(
    score: Scorer,
    times: np.ndarray,
    predictions: list[np.ndarray],
    subjects: Subjects,
    folds: np.ndarray,
) -> Score:
    """Combine the folds' held-out predictions into one score.

    Probabilities are pooled over the folds and scored once. Ranks mean nothing across fits, so a
    score of ranks is computed in each fold and then averaged.
    """
    if score.kind.is_loss:
        pooled = np.concatenate(predictions)[np.argsort(np.argsort(folds, kind="stable"))]
        return score.judge(subjects, pooled, times)
    estimates, sizes, influence = [], [], np.zeros((len(score.reported(times)), len(folds)))
    for fold, values in enumerate(predictions):
        rows = folds == fold
        # A fold with no comparable pair is left out, for every model.
        with suppress(InputError):
            require_events(subjects.outcome[rows], subjects.weight[rows])
            fold_score = score.judge(subjects[rows], values, times)
            estimates.append(fold_score.estimate)
            sizes.append(fold_score.size)
            influence[:, rows] = fold_score.influence
    if not estimates:
        raise InputError(
            f"No fold has enough events for {score.name!r} at these times. Lower folds."
        )
    count, size = len(estimates), np.sum(sizes, 0)
    cases_left = size - count + 1  # Each further fold's own mean takes up one case.
    influence *= np.sqrt(size / cases_left)[:, None] / count
    return Score.from_influence(
        np.mean(estimates, 0), influence, subjects.clusters(count), cases_left
    )


def compare_models(
    models: Mapping[str, Any],
    X: Table,
    y: OutcomeLike,
    *,
    scores: str | Sequence[str] = ("concordance", "integrated_brier"),
    times: Times | None = None,
    folds: Folds = 5,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | Literal[False] | None = None,
    random_state: Seed = 0,
    progress: bool | Literal["auto"] = "auto",
) -> pd.DataFrame:
    """Cross-validate models on shared folds, which are balanced on the event.

    Args:
        models: Unfitted estimators by name, ours or scikit-survival's. The latter get X encoded,
            unless they are pipelines with a ``ColumnTransformer``.
        X: The features, as a DataFrame or a 2-D array.
        y: A censored outcome; see ``surv``.
        scores: The names of the scores, as in ``metrics.scorer``. A model that predicts no curves
            has no Brier scores.
        times: The times to score at, as in ``metrics.scorer``. The defaults come from all subjects.
        folds: A number of folds, or a fold's label for each row.
        sample_weight: Weights for fitting and for scoring.
        cause: With competing causes, the one to score. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent. Folds take whole
            clusters. By default, rows that are copies are one cluster; ``False`` stops that.
        random_state: The seed of the folds, and of any model that has none.
        progress: Whether to show progress.

    Returns:
        A row for each model, score and time, with the ``estimate`` and its ``se``, and the
        ``difference`` from the best model with its paired ``difference_se``. The standard errors
        allow for the sampling of the scored subjects, not for that of the training sets. With
        competing causes, ``cause`` names the scored one.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> models = {"cox": bs.CoxNet(0), "lasso": bs.CoxNet(0.05)}
        >>> table = bs.compare_models(models, X, y, scores="concordance", folds=3)
        >>> table["model"].unique().tolist()
        ['cox', 'lasso']
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("models must be a dict from a name to an estimator, with at least one.")
    frame, index = as_frame(X), index_of(X)
    outcome = read_survival(align(y, len(frame), index, "y"))
    names = [scores] if isinstance(scores, str) else scores
    if not (chosen := [scorer(name, times, cause=cause) for name in names]):
        raise InputError("scores is empty. Name at least one, such as 'concordance'.")
    for score in chosen:  # Each score refuses data that it cannot allow for.
        subjects = score.read(X, y, sample_weight)
    for label, model in models.items():
        _check_model(label, model, outcome)
    features = Encoder.fit(frame)[1]
    weight = subjects.weight
    refuse_leaks(features, outcome)
    subjects = replace(subjects, cluster=clusters_of(cluster, features.values, outcome, index))
    if subjects.cluster is not None or cluster is not None:
        cluster = False if subjects.cluster is None else subjects.cluster
    strata = subjects.outcome.columns()[-1]
    fold_numbers = read_folds(folds, strata, index, generator(random_state), subjects.cluster)
    require_events(subjects.outcome, weight, int(fold_numbers.max()) + 1)
    wanted = {score.name: (score, score.times_for(subjects)) for score in chosen}
    # Scoring a constant prediction refuses bad times before any model is fitted.
    for score, score_times in wanted.values():
        constant = np.full(
            (len(frame), len(score_times)) if score.kind.is_loss else len(frame), 0.5
        )
        score.judge(subjects, constant, score_times)
        score.require_enough(subjects, score_times)

    tables = frame, frame_of(features)
    results: dict[str, dict[str, Score]] = {name: {} for name in wanted}
    with display(progress):
        for number, (label, model) in enumerate(models.items()):
            predictions: dict[str, list[np.ndarray]] = {}
            with stage(f"Cross-validating model {number + 1} of {len(models)}"):
                for fold in steps(range(fold_numbers.max() + 1)):
                    training = weight * (fold_numbers != fold)
                    seed = seed_of(random_state)
                    fitted, table = _fit_without(model, tables, outcome, training, cluster, seed)
                    held_out = table[fold_numbers == fold]
                    for name, (score, score_times) in wanted.items():
                        if has_curves(fitted) or not score.kind.is_loss:
                            values = score.kind.predict(
                                fitted, held_out, score_times, subjects.cause
                            )
                            if not np.isfinite(values).all():
                                raise InputError(
                                    f"The model {label!r} predicted a value that is not finite."
                                )
                            predictions.setdefault(name, []).append(values)
            for name, parts in predictions.items():
                results[name][label] = _cross_validated(
                    *wanted[name], parts, subjects, fold_numbers
                )

    rows = []
    for name, (score, score_times) in wanted.items():
        for first in list(results[name].values())[:1]:
            score.warn_of_shortage(first, score_times)
        for k, time in enumerate(score.reported(score_times)):
            candidates = list(results[name].values())
            order = np.argsort([candidate.estimate[k] for candidate in candidates])
            for label in models:
                figures = (np.nan,) * 4
                if (result := results[name].get(label)) is not None:
                    best = candidates[order[0 if score.kind.is_loss else -1]]
                    difference = result - best
                    figures = (
                        result.estimate[k],
                        result.se[k],
                        difference.estimate[k],
                        difference.se[k],
                    )
                rows.append((label, name, time, *figures))
    columns = ["model", "score", "time", "estimate", "se", "difference", "difference_se"]
    table = pd.DataFrame(rows, columns=columns)
    return table if subjects.cause is None else table.assign(cause=subjects.cause)
