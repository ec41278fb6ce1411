"""The default second regression: from the fit on all features to its mean given each feature set.

The first fit is evaluated with the effects of the hidden columns left out, except for those that
the set can compute. What that loses is then regressed on the visible columns, by smooth terms and
by a few trees. So a set that hides nothing of use keeps the first fit. No outcome is read here.

Risks are handled as log cumulative hazards, on which effects are nearly additive.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, Tree, bucket, namespace, pad, take
from bayesstack.compute.chunks import by_own_fold, own_fold
from bayesstack.compute.control import over_some
from bayesstack.compute.mapping import each, map_over
from bayesstack.core.clusters import shuffled_rows
from bayesstack.core.losses import SquaredError
from bayesstack.core.numbers import by_precision, ratio, standardisation
from bayesstack.core.sample import Features
from bayesstack.core.streams import Stream
from bayesstack.core.trees import Trees, fit_trees, predict_trees
from bayesstack.importance.cohort import Cohort, FeatureSets
from bayesstack.importance.oracles.derived import Derived, find_derived, with_derived
from bayesstack.importance.oracles.smoothers import BrokenLine, SmoothFit
from bayesstack.learners.batches.indices import LEAST_NOISE
from bayesstack.learners.smooth.basis import Basis
from bayesstack.learners.trees.binning import Binned, bins_of

_TREES = 4  # The target has little noise, so a few whole steps will do.
_LEAST_RISK = 1e-6  # which float32 can tell from 0, and its complement from 1
# With m rows and k terms, this regression's error is k / m of a group's importance. So a large
# cohort needs only a sample: this many rows, or this many times the root of its size.
_FEWEST_ROWS, _ROWS_PER_ROOT = 4096, 25
_NORMAL_POINTS = -1.65, -0.9, -0.49, -0.16, 0.16, 0.49, 0.9, 1.65  # the means of its eighths
_NUMBERS_A_ROW = 1000  # about what predicting one set holds


class FirstFit(NamedTuple):
    """The regression on all features, as the second regression needs it.

    Attributes:
        at: For some rows, a traceable function from a fold and a mask of columns to output x
            subject. Columns outside the mask have no effect.
        basis: The basis of its smooth terms.
        is_risk: Whether its values lie between 0 and 1.
    """

    at: Callable[[Features], Partial]
    basis: Basis
    is_risk: bool


class _Loss(NamedTuple):
    """One set's regression of what hiding the other columns loses, by output.

    Attributes:
        centre: The mean of what is lost.
        scale: Its standard deviation.
        smooth: One candidate for it, standardised.
        trees: The other.
        trees_share: The weight of the trees.
    """

    centre: Array
    scale: Array
    smooth: SmoothFit
    trees: Trees
    trees_share: Array

    def mixed(self, by_terms: Array, by_trees: Array) -> Array:
        """The candidates' weighted mean, on the scale of the first fit."""
        standard = by_terms + self.trees_share[:, None] * (by_trees - by_terms)
        return self.centre[:, None] + self.scale[:, None] * standard


class _SetFit(NamedTuple):
    """One set's regression in one fold.

    Attributes:
        loss: See ``_Loss``.
        variance: That of the first fit round its mean given the set.
        calibration: What is added last, as a function of the prediction so far.
    """

    loss: _Loss
    variance: Array
    calibration: BrokenLine


def _additive_scale(values: Array, is_risk: bool) -> Array:
    return jnp.log(-jnp.log1p(-values.clip(_LEAST_RISK, 1 - _LEAST_RISK))) if is_risk else values


def _mean_of(index: Array, variance: Array, is_risk: bool) -> Array:
    """Back from that scale: the mean, if the index has normal noise of this variance."""
    if not is_risk:
        return index
    noise = jnp.sqrt(variance)[:, None] * jnp.asarray(_NORMAL_POINTS)[:, None, None]
    return -jnp.expm1(-jnp.exp(index + noise)).mean(0)


def _with_masks(fold: Array, first: Partial, masks: Array) -> Array:
    return jax.lax.map(partial(first, fold), masks)


def _first_by_set(
    first: FirstFit, features: Features, derived: Derived | None, masks: Array, folds: np.ndarray
) -> Array:
    """Fold x set x output x subject: the first fit, with what each set can see or compute."""
    values = map_over(_with_masks, folds, first.at(features), masks)
    if derived is None:
        return values

    def with_computed(chosen: Array) -> Array:
        changed, replaced = with_derived(features.values, derived, chosen)
        at, visible = first.at(replace(features, values=changed)), take(masks, chosen) | replaced
        return map_over(_with_masks, folds, at, visible[None])[:, 0]

    has_any = derived.sets.any(1)
    better = over_some(with_computed, has_any).swapaxes(0, 1)
    return namespace(better).where(has_any[:, None, None], better, values)


def _fit_set(
    item: Tree, basis: Basis, columns: Array, binned: Binned, is_risk: bool, keep_values: bool
) -> _SetFit | Array:
    """One set's fit in one fold, or else its values at the rows that it was given."""
    (weight, held_out, whole), kept, visible = item
    whole, kept = _additive_scale(whole, is_risk), _additive_scale(kept, is_risk)
    centre, scale = standardisation((whole - kept).T, weight)
    is_rounding = scale <= by_precision(scale, 1e-9, 1e-5) * abs(whole).max(1)
    scale = jnp.where(is_rounding, np.inf, scale)
    target = (whole - kept - centre[:, None]) / scale[:, None]

    smooth = SmoothFit.fit(basis, columns, visible, target, weight)
    search, split_on = binned.search(visible, target * weight)
    squared_error, most = SquaredError(target, LEAST_NOISE), _TREES * target.any()
    trees, _, by_trees = fit_trees(squared_error, weight, search, 1.0, most, n_bins=binned.n_bins)
    trees = trees._replace(column=split_on[trees.column])

    # The fold's own subjects weigh the two candidates. That reads their features, and no outcome.
    by_terms = smooth(columns)
    gap = by_trees - by_terms
    share = ratio((gap * (target - by_terms)) @ held_out, gap**2 @ held_out).clip(0, 1)
    loss = _Loss(centre, jnp.where(scale < np.inf, scale, 0), smooth, trees, share)

    index = kept + loss.mixed(by_terms, by_trees)
    variance = ratio((whole - index) ** 2 @ weight, weight.sum())
    mean, wanted = _mean_of(index, variance, is_risk), _mean_of(whole, 0 * variance, is_risk)
    calibration = BrokenLine.fit(mean, wanted - mean, weight)
    return mean + calibration(mean) if keep_values else _SetFit(loss, variance, calibration)


def _predict(fold: Tree, columns: Array, bins: Array, is_risk: bool) -> Array:
    def of_set(item: tuple[Array, _SetFit]) -> Array:
        kept, (loss, variance, calibration) = item
        lost = loss.mixed(loss.smooth(columns), predict_trees(loss.trees, bins))
        mean = _mean_of(_additive_scale(kept, is_risk) + lost, variance, is_risk)
        return mean + calibration(mean)

    return jax.lax.map(of_set, fold).reshape(-1, bins.shape[1])


def _of_rows(derived: Derived | None, rows: Array) -> Derived | None:
    return derived and derived._replace(values=take(derived.values, np.s_[:, rows]))


@dataclass(frozen=True)
class _Projection:
    """The second regressions, as fold x set, with all that they need to predict other rows."""

    first: FirstFit
    features: Features
    derived: Derived | None
    masks: Array
    cuts: Array
    fits: _SetFit

    def _of_chunk(self, rows: Array, folds: np.ndarray) -> Array:
        first, features = self.first, self.features[rows]
        kept = _first_by_set(first, features, _of_rows(self.derived, rows), self.masks, folds)
        columns, bins = first.basis.columns(features.values), bins_of(self.cuts, features.values)
        items = kept, take(self.fits, folds)
        return map_over(_predict, items, columns, bins, is_risk=first.is_risk)

    def predict_by(self, rows: np.ndarray, folds: Array) -> Array:
        """Output x row, each from the fold that is named for the row."""
        count, values = len(self.fits.variance), self.features.values
        width = _NUMBERS_A_ROW + 4 * self.fits.variance.size // count + 8 * values.shape[1]

        def of_chunk(positions: Array, some: np.ndarray) -> Array:
            return self._of_chunk(take(rows, positions), some)

        return by_own_fold(of_chunk, folds, count, width, values)


def _rows_to_fit(cohort: Cohort) -> np.ndarray:
    training = cohort.training
    most = max(_FEWEST_ROWS, int(_ROWS_PER_ROOT * len(cohort.sample) ** 0.5))
    if len(training) <= most:
        return cohort.trained
    rng = Stream.PROJECTED_ROWS.generator(training.seed)
    order = shuffled_rows(rng, len(training), training.cluster)
    has_weight = training.weight[order] > 0
    chosen = order[has_weight]
    rows = cohort.trained[chosen[:most]]
    return np.sort(rows)


def project(first: FirstFit, cohort: Cohort, sets: FeatureSets) -> tuple[Array, Array]:
    """Every set's predictions, as ``Cohort.held_out_and_seen`` gives them."""
    rows, masks, derived = _rows_to_fit(cohort), sets.masks, find_derived(cohort.sample, sets)
    padded, folds = pad(rows, bucket(len(rows), 32), mode="edge"), np.arange(cohort.count)
    sample = replace(cohort.sample[padded], weight=pad(cohort.sample.weight[rows], len(padded)))
    features, is_own = sample.features, take(cohort.folds, padded) == folds[:, None]

    # A last set, which sees every column, gives the values to be regressed.
    and_all = pad(masks, len(masks) + 1, constant_values=True)
    own = _of_rows(derived, padded)
    own = own and own._replace(sets=pad(own.sets, len(and_all)))
    values = _first_by_set(first, features, own, and_all, folds)
    by_fold = sample.weight * ~is_own, sample.weight * is_own, values[:, -1]

    def item_of(fold: Array, chosen: Array) -> Tree:
        return take(by_fold, fold), take(values, (fold, chosen)), take(masks, chosen)

    binned = Binned.from_sample(sample, _TREES)
    shared = first.basis, first.basis.columns(features.values), binned
    everybody, shape = len(rows) == len(cohort.sample), (cohort.count, len(masks))
    found = each(_fit_set, item_of, shape, *shared, is_risk=first.is_risk, keep_values=everybody)
    if not everybody:
        fitted = _Projection(first, cohort.sample.features, derived, masks, binned.cuts, found)
        return cohort.held_out_and_seen(fitted.predict_by)
    values = found.reshape(cohort.count, -1, len(padded))[..., : len(rows)]
    return own_fold(values, cohort.folds), own_fold(values, cohort.seen_by())
