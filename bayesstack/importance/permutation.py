"""Permutation importance: how much a fitted model's score falls when features are shuffled."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesstack.core.estimation.inference import Comparison
from bayesstack.data.features import as_frame
from bayesstack.data.groups import FeatureNames
from bayesstack.data.outcome import read_survival
from bayesstack.data.values import align, generator, index_of, read_weights, whole_number
from bayesstack.errors import InputError
from bayesstack.importance.diagnostics import Diagnostics
from bayesstack.importance.inference import Inference
from bayesstack.importance.result import ImportanceResult, long_table
from bayesstack.metrics.score import Score
from bayesstack.metrics.scorers import Scorer, scorer
from bayesstack.progress import display, stage, steps


def permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    score: Any = "concordance",
    times: Any = None,
    groups: Any = None,
    repeats: int = 10,
    alpha: float = 0.05,
    sample_weight: Any = None,
    random_state: int | None = 0,
    progress: bool | Literal["auto"] = "auto",
) -> ImportanceResult:
    """What a fitted model relies on. Unlike ``vim``, it credits a feature that another duplicates.

    Args:
        model: A fitted model, ours or scikit-survival's.
        X: Features, in the form that the model takes. Test data show what helps prediction, and
            training data what the model has fitted, noise included.
        y: The outcome.
        score: A name, as in ``metrics.scorer``. Or any ``score(model, X, y)`` for which higher is
            better, whose intervals then reflect the shuffling alone, not the sampling of subjects.
        times: As in ``metrics.scorer``.
        groups: Column names, or a dict from a label to columns, which are shuffled together.
        repeats: Shuffles of each group.
        alpha: One minus the confidence level.
        sample_weight: Sampling weights.
        random_state: Seed.
        progress: Whether to show progress.

    Returns:
        A result like that of ``vim``: ``large`` is the score as it is, and ``small`` its mean
        after shuffling. Losses are negated. There are no p-values.
    """
    how, count = Inference.read("paired", alpha, False, None), whole_number(repeats, "repeats", 2)
    frame, rng = as_frame(X), generator(random_state)
    y = align(y, len(frame), index_of(X), "y")
    weight = read_weights(sample_weight, len(frame), index_of(X))
    masks = FeatureNames(list(frame.columns)).groups(groups, np.ones(frame.shape[1], bool))
    if isinstance(score, Scorer):
        score, times = score.name, score.times if times is None else times
    if callable(score):
        if times is not None or sample_weight is not None:
            raise InputError("A score of your own takes neither times nor sample_weight from here.")
        name, reported = getattr(score, "__name__", "score"), np.array([np.nan])

        def judge(rows: Any) -> Score:
            return Score.of(np.array([float(score(model, rows, y))]), np.zeros((1, 1)))

    else:
        named, outcome = scorer(score, times), read_survival(y)
        at, sign = named.times_for(outcome), -1 if named.kind.is_loss else 1
        name, reported = named.name, named.reported(at)

        def judge(rows: Any) -> Score:
            found = named.judge(outcome, named.kind.predict(model, rows, at), at, weight)
            return Score.of(sign * found.estimate, sign * found.influence)

    def shuffled(mask: np.ndarray) -> Any:
        # With weights, donors are drawn from the population that the weights describe.
        even = np.ptp(weight) == 0
        order = (
            rng.permutation(len(frame))
            if even
            else rng.choice(len(frame), len(frame), p=weight / weight.sum())
        )
        rows = frame.copy(deep=False)
        for j in np.flatnonzero(mask):
            rows.isetitem(int(j), frame.iloc[:, j].array.take(order))
        return rows if isinstance(X, pd.DataFrame) else rows.to_numpy()

    intact = judge(X)
    small, variance = np.empty((2, len(reported), len(masks)))
    with display(progress), stage("Shuffling"):
        for k, mask in enumerate(steps(list(masks.values()))):
            scores = [judge(shuffled(mask)) for _ in range(count)]
            estimates = np.array([s.estimate for s in scores])
            influence = intact.influence - np.mean([s.influence for s in scores], 0)
            small[:, k] = intact.estimate + (estimates - intact.estimate).mean(0)
            variance[:, k] = (influence**2).sum(1) + estimates.var(0, ddof=1) / count
    large = np.broadcast_to(intact.estimate[:, None], small.shape)
    columns = how.columns([Comparison.plain(large, small, variance, 0 * variance)])
    for column in ("achieved", "p_overall", "p_overall_adjusted"):
        del columns[column]  # nothing is fitted here, and nothing tested
    settings = {
        "comparison": "each group shuffled",
        "subjects": len(frame),
        "inference": "permutation",
        "alpha": how.alpha,
        "repeats": count,
        "random_state": random_state,
    }
    return ImportanceResult(
        long_table(tuple(masks), reported, {name: columns}), Diagnostics(), settings
    )
