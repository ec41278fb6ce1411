"""The bootstrap of each group's gain, with the fitted curves and oracles held fixed.

``results.tables`` calls ``deviations`` if the user asked for ``bootstrap``. Subjects, or whole
clusters, are resampled within their folds. A resample only changes the subjects' weights.
"""

import numpy as np

from bayesstack.compute.arrays import Array
from bayesstack.compute.chunks import row_chunks
from bayesstack.compute.mapping import map_over
from bayesstack.core.clusters import Clusters
from bayesstack.importance.predictiveness.comparison import GUARD_VARIANCE
from bayesstack.importance.predictiveness.evaluation import values_of
from bayesstack.importance.predictiveness.measures import Measure
from bayesstack.importance.predictiveness.scoring import Scoring
from bayesstack.progress import steps


def _units(
    present: np.ndarray, rows: np.ndarray, clusters: Clusters | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the units that are resampled, as two arrays of fold x position.

    The first marks the positions that can be drawn: every subject, or one for each cluster. The
    second gives, for each subject, the position whose number of copies it takes.
    """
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
    """Return how far each gain moves in each resample, as resample x time x group.

    Resamples in which the measure is not finite are dropped.

    Args:
        scoring: The subjects, their pseudo-outcomes and the cells to evaluate.
        measure: The measure of predictiveness.
        predictions: The predictions, as set x time x subject.
        values: The predictiveness in the original sample, as time x cell.
        count: The number of resamples.
        guarded: Whether to add the guard's noise (see ``comparison.GUARD``).
        rng: The source of the resamples.
    """
    plan = scoring.plan
    weights = plan.weights(scoring.cohort.weight)
    present, drawn_with = _units(weights > 0, plan.rows, scoring.clusters)
    chance = present / present.sum(1, keepdims=True)
    laid_out = predictions[..., plan.rows], scoring.observed(measure)[:, plan.rows]
    chunks = []
    for numbers, real_count in steps(row_chunks(count, weights.size)):
        copies = rng.multinomial(present.sum(1), chance, (len(numbers), len(chance)))
        chunk_values = map_over(
            values_of,
            weights * np.take_along_axis(copies, drawn_with[None], 2),
            (plan.sets, plan.folds),
            *laid_out,
            function=measure.function,
        )
        chunks.append(chunk_values[:real_count])
    resampled = plan.averaged(np.concatenate(chunks))
    errors = resampled[np.isfinite(resampled).all((1, 2))] - values
    if scoring.clusters is not None:
        errors *= scoring.clusters.inflation**0.5
    # Two other resamples play the independent halves that sample splitting would have had.
    split_errors = np.roll(errors, 1, 0)[..., plan.large] - np.roll(errors, 2, 0)[..., plan.small]
    guard = np.sqrt(GUARD_VARIANCE) * guarded
    return errors[..., plan.large] - errors[..., plan.small] + guard * split_errors
