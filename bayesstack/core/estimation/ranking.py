"""The oracle of the C-index: the negated restricted mean, refined where that clearly helps."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.core.arrays import Array, Tree, namespace, take
from bayesstack.core.chunks import by_own_fold
from bayesstack.core.clusters import shuffled_rows
from bayesstack.core.control import cond, over
from bayesstack.core.estimation.debiasing import TIME, Debiaser
from bayesstack.core.fitting.basis import Basis
from bayesstack.core.fitting.screening import Budget, Slots, screen, term_masks
from bayesstack.core.fitting.solver import Ensemble
from bayesstack.core.mapping import compiled, each, map_over
from bayesstack.core.numbers import standardisation, tiny
from bayesstack.core.pooled import Terms
from bayesstack.core.ranking import pair_weights, refine_ranking
from bayesstack.core.sample import Features
from bayesstack.core.streams import Stream

_ROWS, _PAIRS, _FEWEST = 6000, 40_000, 30
_MAINS, _PRODUCTS = 48, 16


def _prepare(item: Tree, basis: Basis, columns: Array, masks: Array, size: int) -> Tree:
    """One fold's item for ``_refine``, from its first training subjects; its terms and scales."""
    xp, (weight, restricted, start, curves) = namespace(item), item
    own = xp.argsort(weight == 0, stable=True)[:size]
    weight = weight[own]
    target = restricted[:, own].T
    start = start[..., own]
    columns = columns[:, own]
    centre, scale = standardisation(target, weight)
    slots = Slots(_MAINS + _PRODUCTS, 0, 0, len(basis.carriers) > 1)
    terms = screen(
        basis, columns, ((target - centre) / scale).T, weight, Budget(_MAINS, _PRODUCTS, 0), slots
    )
    spread, largest = start.std(-1, keepdims=True), abs(start).max()
    spread = xp.where(spread > 1e-6 * largest, spread, largest + tiny(start))
    standard = (start - start.mean(-1, keepdims=True)) / spread
    allowed = term_masks(basis, terms, masks)
    return (standard, terms.design(columns), allowed, curves[:, own].T, weight), terms, spread


def _refine(item: Tree, partner: jax.Array, held_out: jax.Array, last: Array) -> Array:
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


@compiled
def _changes(coefficients: Array, terms: Terms, columns: Array) -> Array:
    """Fold x set x time x subject: what each fold's refinement adds to the scores."""
    return over(lambda fold: fold[0] @ fold[1].design(columns), (coefficients, terms))


def refined_rankings(
    oracles: Ensemble, features: Features, means: list[Array], masks: Array, debiaser: Debiaser
) -> list[Array]:
    """Scores from restricted means, held out and seen, each as set x time x subject.

    The oracles read the features, and their last outputs are the restricted means. ``masks`` is set
    x encoded column.
    """
    cohort, sample, (n_sets, n_times, _) = debiaser.cohort, debiaser.cohort.sample, means[0].shape
    rng = Stream.RANKING.generator(sample.seed)
    rows = cohort.trained[sample.weight[cohort.trained] > 0]
    cluster = None if sample.cluster is None else sample.cluster[rows]
    rows = rows[shuffled_rows(rng, len(rows), cluster)[:_ROWS]]
    if (size := len(rows) * (cohort.count - 1) // cohort.count) < _FEWEST:
        return [-mean for mean in means]
    summaries, curves = debiaser.under_every_fold(rows, True, lambda found, _: found)
    starts = -oracles.predict(features[rows]).reshape(cohort.count, n_sets, -1, len(rows))
    weights = sample.weight[rows] * (cohort.folds[rows] != np.arange(cohort.count)[:, None])
    by_fold = weights, summaries[:, TIME], starts[:, :, -n_times:], curves
    basis = Basis.fit(sample.values[rows], sample.weight[rows], curves=3)
    shared = basis, basis.columns(sample.values[rows]), masks
    items, terms, scales = each(
        _prepare, partial(take, by_fold), (cohort.count,), *shared, light=True, size=size
    )

    # Subjects are paired with their next few neighbours, within the training or the held-out part.
    cut = 2 * size // 3
    shifts = np.arange(1, min(_PAIRS // size, 24, (size - cut) // 2) + 1)[:, None]
    if cluster is not None:  # neighbours share a cluster, so partners are spread out
        shifts *= (size - cut) // (2 * len(shifts))
    parts = [(np.arange(cut) + shifts) % cut, cut + (np.arange(size - cut) + shifts) % (size - cut)]
    pairing = np.concatenate(parts, 1), np.arange(size) >= cut
    coefficients = scales * map_over(_refine, items, *pairing, debiaser.grid.last)

    def changes(subjects: Array, folds: np.ndarray) -> Array:
        columns = basis.columns(take(sample.values, subjects))
        return _changes(*take((coefficients, terms), folds), columns)

    def refined() -> list[Array]:
        width = len(basis.source) + cohort.count * n_sets * n_times
        fits = (cohort.folds, cohort.seen_by())
        found = [by_own_fold(changes, own, cohort.count, width, sample.values) for own in fits]
        return [change - mean for change, mean in zip(found, means, strict=True)]

    return cond(coefficients.any(), refined, lambda: [-mean for mean in means])
