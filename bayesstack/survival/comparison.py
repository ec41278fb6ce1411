"""Cross-validating several models on the same folds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesstack.core.sample import Survival
from bayesstack.data.features import Encoder, as_frame, frame_of, refuse_outcome_in
from bayesstack.data.folds import read_folds
from bayesstack.data.outcome import read_survival, require_events
from bayesstack.data.values import align, generator, index_of, read_weights, seed_of
from bayesstack.errors import InputError
from bayesstack.learners.outside import fit_weighted, seeded_clone
from bayesstack.metrics.predictions import has_curves, survival_at
from bayesstack.metrics.score import Score
from bayesstack.metrics.scorers import Scorer, scorer
from bayesstack.progress import display, stage, steps
from bayesstack.survival.base import CurveEstimator


def _fit_without(
    model: Any,
    X: pd.DataFrame,
    encoded: pd.DataFrame,
    outcome: Survival,
    weight: np.ndarray,
    seed: int,
) -> tuple[Any, pd.DataFrame]:
    """A copy fitted to the rows with positive weight, and the table that it predicts from."""
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise InputError(f"{model!r} is not an estimator. Give an instance, such as bs.CoxNet().")
    copy, used = seeded_clone(model, seed), weight > 0
    if isinstance(copy, CurveEstimator):  # given every row, it knows every level of a factor
        return copy.fit(X, outcome.to_array(), weight), X
    own = hasattr(copy, "steps") and any(hasattr(s, "transformers") for _, s in copy.steps)
    table = X if own else encoded
    advice = "so it cannot be compared with weights."
    return fit_weighted(copy, table[used], outcome[used].to_array(), weight[used], advice), table


def _cross_validated(
    score: Scorer,
    times: np.ndarray,
    predictions: list[np.ndarray],
    outcome: Survival,
    weight: np.ndarray,
    folds: np.ndarray,
) -> Score:
    """Probabilities are pooled over folds. Ranks mean nothing across fits, so are averaged."""
    if score.kind.is_loss:
        pooled = np.concatenate(predictions)[np.argsort(np.argsort(folds, kind="stable"))]
        return score.judge(outcome, pooled, times, weight)
    estimates, influence = [], np.zeros((len(score.reported(times)), len(folds)))
    for fold, values in enumerate(predictions):
        rows = folds == fold
        with suppress(InputError):  # a fold with no comparable pair is left out, for every model
            found = score.judge(outcome[rows], values, times, weight[rows])
            estimates.append(found.estimate)
            influence[:, rows] = found.influence
    if not estimates:
        raise InputError(
            f"No fold has enough events for {score.name!r} at these times. Lower folds."
        )
    return Score.of(np.mean(estimates, 0), influence / len(estimates))


def compare_models(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    scores: str | Sequence[str] = ("concordance", "integrated_brier"),
    times: Any = None,
    folds: Any = 5,
    sample_weight: Any = None,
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
        random_state: Seed of the folds, and of any model that has none.
        progress: Whether to show progress.

    Returns:
        A row for each model, score and time: ``estimate`` and ``se``, and the ``difference`` from
        the best model with its paired ``difference_se``. They allow for the sampling of the scored
        subjects, not for that of the training sets.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("models must be a dict from a name to an estimator, with at least one.")
    frame, index = as_frame(X), index_of(X)
    outcome = read_survival(align(y, len(frame), index, "y"))
    weight = read_weights(sample_weight, len(frame), index)
    features = Encoder.fit(frame)[1]
    refuse_outcome_in(features, outcome.time, outcome.event)
    numbers = read_folds(folds, outcome.event, index, generator(random_state))
    require_events(outcome, weight, int(numbers.max()) + 1)
    chosen = [scorer(name, times) for name in ([scores] if isinstance(scores, str) else scores)]
    wanted = {score.name: (score, score.times_for(outcome)) for score in chosen}
    for score, at in wanted.values():  # refuse bad times or entry before any model is fitted
        flat = np.full((len(frame), len(at)) if score.kind.is_loss else len(frame), 0.5)
        score.judge(outcome, flat, at, weight)

    found: dict[str, dict[str, Score]] = {name: {} for name in wanted}
    with display(progress):
        for number, (label, model) in enumerate(models.items()):
            if outcome.entry is not None and not isinstance(model, CurveEstimator):
                raise InputError(f"y has an 'entry' column, which the model {label!r} cannot use.")
            predictions: dict[str, list[np.ndarray]] = {}
            with stage(f"Cross-validating model {number + 1} of {len(models)}"):
                for fold in steps(range(numbers.max() + 1)):
                    training, seed = weight * (numbers != fold), seed_of(random_state)
                    fitted, table = _fit_without(
                        model, frame, frame_of(features), outcome, training, seed
                    )
                    for name, (score, at) in wanted.items():
                        if has_curves(fitted) or score.kind.predict is not survival_at:
                            values = score.kind.predict(fitted, table[numbers == fold], at)
                            if not np.isfinite(values).all():
                                raise InputError(
                                    f"The model {label!r} predicted a value that is not finite."
                                )
                            predictions.setdefault(name, []).append(values)
            for name, parts in predictions.items():
                found[name][label] = _cross_validated(
                    *wanted[name], parts, outcome, weight, numbers
                )

    rows = []
    for name, (score, at) in wanted.items():
        for k, time in enumerate(score.reported(at)):
            rivals = list(found[name].values())
            order = np.argsort([rival.estimate[k] for rival in rivals])
            for label in models:
                numbers_shown = (np.nan,) * 4
                if (own := found[name].get(label)) is not None:
                    best = rivals[order[0 if score.kind.is_loss else -1]]
                    gap = Score.of(own.estimate - best.estimate, own.influence - best.influence)
                    numbers_shown = own.estimate[k], own.se[k], gap.estimate[k], gap.se[k]
                rows.append((label, name, time, *numbers_shown))
    columns = ["model", "score", "time", "estimate", "se", "difference", "difference_se"]
    return pd.DataFrame(rows, columns=columns)
