"""Permutation importance: how much a fitted model's score falls when features are shuffled."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesstack.data.clusters import copies
from bayesstack.data.counts import read_count
from bayesstack.data.features import as_frame
from bayesstack.data.groups import FeatureNames
from bayesstack.data.values import (
    align,
    generator,
    index_of,
    read_weights,
    seed_number,
)
from bayesstack.errors import InputError
from bayesstack.importance.intervals import IntervalInputs
from bayesstack.importance.predictiveness.comparison import Comparison
from bayesstack.importance.results.columns import InferenceSettings
from bayesstack.importance.results.diagnostics import Diagnostics
from bayesstack.importance.results.result import ImportanceResult, long_table
from bayesstack.metrics.score import Score
from bayesstack.metrics.scorers import Scorer, scorer
from bayesstack.metrics.subjects import Subjects
from bayesstack.progress import display, stage, steps
from bayesstack.version import __version__


def _with_copies(subjects: Subjects, frame: pd.DataFrame) -> Subjects:
    """With copied rows as clusters. The model may take columns that we could not encode."""
    rows = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return replace(subjects, cluster=copies(rows[:, None], subjects.outcome))


def _notes(subjects: Subjects, are_copies: bool) -> dict[str, Any]:
    """What the result records of the causes and the clusters."""
    notes: dict[str, Any] = {}
    if subjects.outcome.cause is not None:
        notes |= {"cause": subjects.cause, "competing": list(subjects.outcome.causes[1:])}
    if subjects.cluster is not None:
        notes |= {"clusters": len(np.unique(subjects.cluster)), "copies": are_copies}
    return notes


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
    cause: Any = None,
    cluster: Any = None,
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
        cause: With competing causes, the one to score. By default, the event of interest.
        cluster: A label for each row, shared by rows that are not independent. By default, rows
            that are copies are one cluster; ``False`` stops that.
        random_state: Seed.
        progress: Whether to show progress.

    Returns:
        A result like that of ``vim``: ``large`` is the score as it is, and ``small`` its mean
        after shuffling. Losses are negated. There are no p-values.
    """
    how, count = (
        InferenceSettings.read("paired", alpha, False, None),
        read_count(repeats, "repeats", 2),
    )
    frame, rng = as_frame(X), generator(random_state)
    y = align(y, len(frame), index_of(X), "y")
    weight = read_weights(sample_weight, len(frame), index_of(X))
    masks = FeatureNames(list(frame.columns)).groups(groups, np.ones(frame.shape[1], bool))
    if isinstance(score, Scorer):
        times = score.times if times is None else times
        score, cause = score.name, score.cause if cause is None else cause
    if callable(score):
        unused = {"times": times, "sample_weight": sample_weight, "cause": cause}
        unused["cluster"] = None if cluster is False else cluster
        if given := [name for name, value in unused.items() if value is not None]:
            raise InputError(f"A score of your own takes no {' or '.join(given)} from here.")
        notes = {}
        name, reported = getattr(score, "__name__", "score"), np.array([np.nan])

        def judge(rows: Any) -> Score:
            return Score.from_influence(np.array([float(score(model, rows, y))]), np.zeros((1, 1)))

    else:
        named = scorer(score, times, cause=cause)
        subjects = named.read(X, y, weight, cluster)
        subjects = _with_copies(subjects, frame) if cluster is None else subjects
        at, sign = named.times_for(subjects), -1 if named.kind.is_loss else 1
        name, reported, notes = named.name, named.reported(at), _notes(subjects, cluster is None)
        named.require_enough(subjects, at)

        def judge(rows: Any) -> Score:
            found = named.judge(subjects, named.predict(model, rows, at, subjects), at)
            return found.mapped(lambda part: sign * part, found.size)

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
    if not callable(score):
        named.warn_of_shortage(intact, at)
    small, small_se, variance = np.empty((3, len(reported), len(masks)))
    with display(progress), stage("Shuffling"):
        for k, mask in enumerate(steps(list(masks.values()))):
            scores = [judge(shuffled(mask)) for _ in range(count)]
            estimates = np.array([s.estimate for s in scores])
            influence = intact.influence - np.mean([s.influence for s in scores], 0)
            small[:, k] = intact.estimate + (estimates - intact.estimate).mean(0)
            own = Score.from_influence(
                small[:, k], intact.influence - influence, intact.clusters, intact.size
            )
            small_se[:, k] = np.sqrt(own.se**2 + estimates.var(0, ddof=1) / count)
            sampling = (
                Score.from_influence(small[:, k], influence, intact.clusters, intact.size).se ** 2
            )
            variance[:, k] = sampling + estimates.var(0, ddof=1) / count
    large = np.broadcast_to(intact.estimate[:, None], small.shape)
    columns = how.columns(
        IntervalInputs([Comparison.plain(large, small, variance, 0 * variance, 0 * variance)])
    )
    for column in ("achieved", "p_overall", "p_overall_adjusted"):
        del columns[column]  # nothing is fitted here, and nothing tested
    if not callable(score):  # of a user's score, only the shuffling is known
        bounds = (-1.0, 0.0) if named.kind.is_loss else (0.0, 1.0)
        columns |= how.set_limits("large", large, large, intact.se[:, None], bounds)
        columns |= how.set_limits("small", small, small, small_se, bounds)
        columns |= {c: columns[c].clip(-1, 1) for c in ("ci_low", "ci_high", "lower_bound")}
    settings = {
        "comparison": "each group shuffled",
        "subjects": len(frame),
        "inference": "permutation",
        "alpha": how.alpha,
        "repeats": count,
        "version": __version__,
        "random_state": None if random_state is None else seed_number(random_state),
    } | notes
    return ImportanceResult(
        long_table(tuple(masks), reported, {name: columns}), Diagnostics(), settings
    )
