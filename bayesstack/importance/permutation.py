"""Permutation importance: how much a fitted model's score falls when features are shuffled.

``permutation_importance`` fits nothing, so it does not call the ``pipeline``. It scores the user's
model with ``metrics``, and shares only the limits and the result's class with ``vim``.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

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
from bayesstack.hints import Column, Groups, OutcomeLike, Seed, Table, Times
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

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from bayesstack.survival.base import CurveEstimator


def _with_copies(subjects: Subjects, frame: pd.DataFrame) -> Subjects:
    """Mark rows that are copies of each other as clusters.

    Rows are compared by their hashes, since the model may take columns that we could not encode.
    """
    row_hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    return replace(subjects, cluster=copies(row_hashes[:, None], subjects.outcome))


def _notes(subjects: Subjects, are_copies: bool) -> dict[str, Any]:
    """Return what the result's settings record of competing causes and of clusters."""
    notes: dict[str, Any] = {}
    if subjects.outcome.cause is not None:
        notes |= {"cause": subjects.cause, "competing": list(subjects.outcome.causes[1:])}
    if subjects.cluster is not None:
        notes |= {"clusters": len(np.unique(subjects.cluster)), "copies": are_copies}
    return notes


def permutation_importance(
    model: "CurveEstimator | BaseEstimator",
    X: Table,
    y: OutcomeLike,
    *,
    score: Any = "concordance",
    times: Times | None = None,
    groups: Groups | None = None,
    repeats: int = 10,
    alpha: float = 0.05,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | Literal[False] | None = None,
    random_state: Seed = 0,
    progress: bool | Literal["auto"] = "auto",
) -> ImportanceResult:
    """Measure how much a fitted model relies on each group of features.

        importance = score(X) - the mean of score(X with the group's columns shuffled)

    Unlike ``vim``, this credits a feature that another feature duplicates, if the model uses it.

    Args:
        model: A fitted model, ours or scikit-survival's.
        X: The features, in the form that the model takes. Test data show what helps prediction.
            Training data show what the model has fitted, noise included.
        y: The outcome.
        score: The name of a score, as in ``metrics.scorer``, or a scorer that it made. Or any
            function ``score(model, X, y)`` for which higher is better; the intervals then reflect
            the shuffling alone, and not the sampling of subjects.
        times: The times at which the model is scored, as in ``metrics.scorer``.
        groups: Column names, or a dict from a label to columns, which are shuffled together. By
            default each column is a group.
        repeats: The number of times that each group is shuffled, at least 2.
        alpha: One minus the confidence level.
        sample_weight: Sampling weights.
        cause: With competing causes, the one to score. The default is the event of interest.
        cluster: A label for each row, shared by rows that are not independent. By default, rows
            that are copies form one cluster; ``False`` stops that.
        random_state: The seed for the shuffles.
        progress: Whether to show progress; ``"auto"`` does on a terminal and in a notebook.

    Returns:
        A result like that of ``vim``, in which ``large`` is the score on the intact data and
        ``small`` is its mean after shuffling. Losses are negated. There are no p-values.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.CoxNet(0).fit(X, y)
        >>> result = bs.permutation_importance(model, X, y, groups=["x1", "x6"], repeats=2)
        >>> result.table["group"].tolist()
        ['x1', 'x6']
    """
    inference = InferenceSettings.read("paired", alpha, False, None)
    shuffles = read_count(repeats, "repeats", 2)
    frame = as_frame(X)
    rng = generator(random_state)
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
        name = getattr(score, "__name__", "score")
        reported_times = np.array([np.nan])

        def score_of(rows: Any) -> Score:
            return Score.from_influence(np.array([float(score(model, rows, y))]), np.zeros((1, 1)))

    else:
        named_scorer = scorer(score, times, cause=cause)
        subjects = named_scorer.read(X, y, weight, cluster)
        subjects = _with_copies(subjects, frame) if cluster is None else subjects
        score_times = named_scorer.times_for(subjects)
        sign = -1 if named_scorer.kind.is_loss else 1
        name = named_scorer.name
        reported_times = named_scorer.reported(score_times)
        notes = _notes(subjects, cluster is None)
        named_scorer.require_enough(subjects, score_times)

        def score_of(rows: Any) -> Score:
            raw_score = named_scorer.judge(
                subjects, named_scorer.predict(model, rows, score_times, subjects), score_times
            )
            return raw_score.mapped(lambda part: sign * part, raw_score.size)

    def shuffled(mask: np.ndarray) -> Any:
        # With unequal weights, the replacement values are drawn from the population that the
        # weights describe.
        equal_weights = np.ptp(weight) == 0
        donor_rows = (
            rng.permutation(len(frame))
            if equal_weights
            else rng.choice(len(frame), len(frame), p=weight / weight.sum())
        )
        rows = frame.copy(deep=False)
        for j in np.flatnonzero(mask):
            rows.isetitem(int(j), frame.iloc[:, j].array.take(donor_rows))
        return rows if isinstance(X, pd.DataFrame) else rows.to_numpy()

    intact = score_of(X)
    if not callable(score):
        named_scorer.warn_of_shortage(intact, score_times)
    small, small_se, variance = np.empty((3, len(reported_times), len(masks)))
    with display(progress), stage("Shuffling"):
        for k, mask in enumerate(steps(list(masks.values()))):
            scores = [score_of(shuffled(mask)) for _ in range(shuffles)]
            estimates = np.array([s.estimate for s in scores])
            influence = intact.influence - np.mean([s.influence for s in scores], 0)
            small[:, k] = intact.estimate + (estimates - intact.estimate).mean(0)
            shuffled_score = Score.from_influence(
                small[:, k], intact.influence - influence, intact.clusters, intact.size
            )
            small_se[:, k] = np.sqrt(shuffled_score.se**2 + estimates.var(0, ddof=1) / shuffles)
            sampling_variance = (
                Score.from_influence(small[:, k], influence, intact.clusters, intact.size).se ** 2
            )
            # The variance has two sources: the sampling of subjects, and the shuffles.
            variance[:, k] = sampling_variance + estimates.var(0, ddof=1) / shuffles
    large = np.broadcast_to(intact.estimate[:, None], small.shape)
    columns = inference.columns(
        IntervalInputs([Comparison.plain(large, small, variance, 0 * variance, 0 * variance)])
    )
    for column in ("achieved", "p_overall", "p_overall_adjusted"):
        del columns[column]  # Nothing is fitted or tested here.
    # A user's score has no influence values or known range, so its two values get no limits.
    if not callable(score):
        bounds = (-1.0, 0.0) if named_scorer.kind.is_loss else (0.0, 1.0)
        columns |= inference.set_limits("large", large, large, intact.se[:, None], bounds)
        columns |= inference.set_limits("small", small, small, small_se, bounds)
        columns |= {c: columns[c].clip(-1, 1) for c in ("ci_low", "ci_high", "lower_bound")}
    settings = {
        "comparison": "each group shuffled",
        "subjects": len(frame),
        "inference": "permutation",
        "alpha": inference.alpha,
        "repeats": shuffles,
        "version": __version__,
        "random_state": None if random_state is None else seed_number(random_state),
    } | notes
    return ImportanceResult(
        long_table(tuple(masks), reported_times, {name: columns}), Diagnostics(), settings
    )
