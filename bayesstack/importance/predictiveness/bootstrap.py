"""Resampling subjects, or clusters, within folds, with the fits held fixed."""

from typing import Any

import numpy as np

from bayesstack.compute.arrays import Array, to_host
from bayesstack.compute.chunks import row_chunks
from bayesstack.compute.mapping import Function, map_over
from bayesstack.core.clusters import Clusters
from bayesstack.importance.predictiveness.comparison import GUARD
from bayesstack.importance.predictiveness.evaluation import values_of
from bayesstack.importance.predictiveness.measures import Measure
from bayesstack.importance.predictiveness.scoring import Scoring
from bayesstack.progress import steps


def _resampled(
    weights: Array, cells: Any, predictions: Any, observed: Any, function: Function
) -> Array:
    return values_of(function, cells, weights, predictions, observed)


def _units(
    present: np.ndarray, rows: np.ndarray, clusters: Clusters | None
) -> tuple[np.ndarray, np.ndarray]:
    """Fold x position: who is drawn, one for each cluster; and with whom each subject is drawn."""
    positions = np.broadcast_to(np.arange(rows.shape[1]), rows.shape)
    if clusters is None:
        return present, positions
    leader = np.zeros(len(clusters.starts), int)
    cluster = clusters.number[rows]
    of_present = cluster[present]
    leader[of_present] = positions[present]
    drawn_with = leader[cluster]
    return present & (drawn_with == positions), drawn_with


def deviations(
    scoring: Scoring,
    measure: Measure,
    predictions: Array,
    values: Array,
    count: int,
    guarded: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Resample x time x group: how far each importance moves, given the cells' own values."""
    plan = scoring.plan
    weights = plan.weights(scoring.cohort.sample.weight)
    present, drawn_with = _units(weights > 0, plan.rows, scoring.clusters)
    chance = present / present.sum(1, keepdims=True)
    laid_out = predictions[..., plan.rows], scoring.observed(measure)[:, plan.rows]
    parts = []
    for numbers, real in steps(row_chunks(count, weights.size)):
        copies = rng.multinomial(present.sum(1), chance, (len(numbers), len(chance)))
        found = map_over(
            _resampled,
            weights * np.take_along_axis(copies, drawn_with[None], 2),
            (plan.sets, plan.folds),
            *laid_out,
            function=measure.function,
        )
        parts.append(to_host(found)[:real])
    resampled = plan.averaged(np.concatenate(parts))
    off = resampled[np.isfinite(resampled).all((1, 2))] - to_host(values)
    if scoring.clusters is not None:
        off *= scoring.clusters.inflation**0.5
    # Other resamples stand for the independent halves that splitting would have had.
    apart = np.roll(off, 1, 0)[..., plan.large] - np.roll(off, 2, 0)[..., plan.small]
    guard = np.sqrt(2) * GUARD * guarded
    return off[..., plan.large] - off[..., plan.small] + guard * apart
