"""The oracle of the C-index: the negated restricted mean, refined where that clearly helps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesstack.core.ranking import pair_weights, refine_ranking
from bayesstack.importance.cohort import Training
from bayesstack.importance.debiasing import TIME, Debiaser
from bayesstack.importance.oracles import Oracles
from bayesstack.learners.basis import Basis, standardisation
from bayesstack.learners.screening import Budget, screen, term_masks
from bayesstack.runtime import map_over, row_chunks, stack

_ROWS, _PAIRS = 6000, 40_000


def _refine(item: Any, partner: Array, held_out: Array, last: Array) -> Array:
    start, design, masks, curves, weight = item

    def at_time(one: tuple[Array, Array]) -> Array:
        starts, end = one
        gain = pair_weights(
            curves[:, jnp.minimum(jnp.arange(curves.shape[1]), end)], weight, partner
        )
        return jax.lax.map(
            lambda s: refine_ranking(s[0], design * s[1][:, None], gain, partner, held_out),
            (starts, masks),
        )

    return jax.lax.map(at_time, (start.swapaxes(0, 1), last)).swapaxes(0, 1)


def refined_rankings(
    oracles: Oracles,
    means: np.ndarray,
    masks: np.ndarray,
    debiaser: Debiaser,
    training: Training,
    rng: np.random.Generator,
) -> np.ndarray:
    """Scores from restricted means, both as 2 x set x time x subject: held out, and seen.

    The oracles' last outputs are the restricted means, and ``masks`` is set x encoded column.
    """
    sample, folds, ensemble = debiaser.sample, debiaser.folds, oracles.ensemble
    features, (_, n_sets, n_times, _) = sample.features, means.shape
    rows = rng.permutation(training.rows[sample.weight[training.rows] > 0])[:_ROWS]
    size = len(rows) - int(np.bincount(folds[rows]).max())
    if size < 30:
        return -means
    _, summaries, curves = zip(*debiaser.chunks(rows, whole=True), strict=True)
    restricted, debiased = np.concatenate(summaries, -1)[:, TIME], np.concatenate(curves, 1)
    starts = -ensemble.predict(oracles.features[rows], ensemble.centre.shape[1])
    starts = starts.reshape(len(starts), n_sets, -1, len(rows))[:, :, -n_times:]
    basis = Basis.fit(features.values[rows], sample.weight[rows], curves=3)
    columns = basis.columns(features.values[rows])
    budget = Budget(min(len(columns), 48), 16, 0)

    items, terms, scales = [], [], []
    for fold, start in enumerate(starts):
        own = np.flatnonzero(folds[rows] != fold)[:size]
        weight, target = sample.weight[rows[own]], restricted[fold][:, own]
        centre, scale = standardisation(target.T, weight)
        terms.append(
            screen(basis, columns[:, own], ((target.T - centre) / scale).T, weight, budget, True)
        )
        spread = start[..., own].std(-1, keepdims=True)
        scales.append(
            np.where(spread > 1e-9 * np.abs(start).max(), spread, np.abs(start).max() + 1e-300)
        )
        allowed = term_masks(basis, terms[-1], masks)
        standard = (start[..., own] - start[..., own].mean(-1, keepdims=True)) / scales[-1]
        items.append(
            (standard, terms[-1].design(columns[:, own]), allowed, debiased[fold, own], weight)
        )

    # Subjects are paired with their next few neighbours, within the training or the held-out part.
    cut = 2 * size // 3
    shifts = np.arange(1, min(_PAIRS // size, 24, (size - cut) // 2) + 1)[:, None]
    parts = [(np.arange(cut) + shifts) % cut, cut + (np.arange(size - cut) + shifts) % (size - cut)]
    coefficients = map_over(
        _refine, stack(items), np.concatenate(parts, 1), np.arange(size) >= cut, debiaser.grid.last
    )
    scores = -means
    for own_scores, predictors in zip(scores, training.predictors(folds), strict=True):
        for fold in np.flatnonzero(coefficients.any((1, 2, 3))).tolist():
            members = np.flatnonzero(predictors == fold)
            for chunk, real in row_chunks(len(members), len(columns) + n_sets * n_times):
                subjects = members[chunk[:real]]
                design = terms[fold].design(basis.columns(features.values[subjects]))
                own_scores[..., subjects] += coefficients[fold] * scales[fold] @ design
    return scores
