"""The default second regression: from the fit on all features to its mean given each feature set.

``regressions`` calls ``project`` unless the user named a learner. A set's own columns are called
visible, and the others hidden. The first fit is evaluated with the effects of the hidden columns
left out, except for columns that the set can compute (see ``derived``). What that loses is then
regressed on the visible columns, by smooth terms and by a few trees. So a set that hides nothing of
use keeps the first fit. No outcome is read here.

Risks are handled as log cumulative hazards, on which effects are nearly additive. An *output* is
one target at one landmark time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, Tree, bucket, is_traced, namespace, pad, take
from bayesstack.compute.chunks import by_own_fold, own_fold
from bayesstack.compute.control import over_some
from bayesstack.compute.mapping import each, map_over
from bayesstack.compute.predictors import Predictor
from bayesstack.compute.sizes import padded_rows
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

# The target has little noise, so a few trees with a learning rate of one are enough.
# benchmarks/ablation.py measures what they buy.
_TREES = 4
# Risks are kept this far from 0 and 1, a distance that float32 can still resolve at both ends.
_LEAST_RISK = 1e-6
# With m rows and k terms, this regression's error is k / m of a group's importance. So a large
# cohort needs only a sample: this many rows, or this many times the root of its size if that is
# more.
_FEWEST_ROWS = 4096
_ROWS_PER_ROOT = 25
# These are the means of the eight equally likely slices of a standard normal distribution.
_NORMAL_POINTS = -1.65, -0.9, -0.49, -0.16, 0.16, 0.49, 0.9, 1.65
# What a set loses is taken for rounding error if its standard deviation is at most this share of
# the first fit's largest value, in float64 and in float32.
_ROUNDING_64 = 1e-9
_ROUNDING_32 = 1e-5
# The masks are padded to at least this many, so that analyses with few groups share a program.
_FEWEST_MASKS = 16
# Chunks are sized by roughly how many numbers a row holds: this many while one set is predicted,
# and more for each output of each set and for each column. Raising any of them makes the chunks
# smaller.
_NUMBERS_A_ROW = 1000
_NUMBERS_AN_OUTPUT = 4
_NUMBERS_A_COLUMN = 8


class FirstFit(NamedTuple):
    """The regression on all features, as the second regression needs it.

    Attributes:
        at: Takes some rows' features, and returns a traceable function from a fold and a mask of
            columns to predictions, as output x subject. Columns outside the mask have no effect.
        basis: The basis of the regression's smooth terms.
        is_risk: Whether its predictions lie between 0 and 1.
    """

    at: Callable[[Features], Predictor]
    basis: Basis
    is_risk: bool


class _Loss(NamedTuple):
    """One set's regression of what the first fit loses when the other columns are hidden.

    Attributes:
        centre: The mean of what is lost, for each output.
        scale: Its standard deviation, for each output.
        smooth: The regression of the standardised amount on smooth terms.
        trees: The regression of the same amount by boosted trees.
        trees_share: The weight of the trees in the mixture of those two, for each output.
    """

    centre: Array
    scale: Array
    smooth: SmoothFit
    trees: Trees
    trees_share: Array

    def mixed(self, by_terms: Array, by_trees: Array) -> Array:
        """Return the weighted mean of the two regressions, with the standardisation undone."""
        standard = by_terms + self.trees_share[:, None] * (by_trees - by_terms)
        return self.centre[:, None] + self.scale[:, None] * standard


class _SetFit(NamedTuple):
    """One set's second regression in one fold.

    Attributes:
        loss: The regression of what is lost by hiding the other columns.
        variance: The variance of the first fit round its mean given the set, on the additive scale.
        calibration: The correction that is added last, as a function of the prediction so far.
    """

    loss: _Loss
    variance: Array
    calibration: BrokenLine


def _additive_scale(values: Array, is_risk: bool) -> Array:
    """Return risks as log cumulative hazards, and other values as they are."""
    return jnp.log(-jnp.log1p(-values.clip(_LEAST_RISK, 1 - _LEAST_RISK))) if is_risk else values


def _mean_of(index: Array, variance: Array, is_risk: bool) -> Array:
    """Undo ``_additive_scale``, averaging over normal noise of this variance in the index."""
    if not is_risk:
        return index
    noise = jnp.sqrt(variance)[:, None] * jnp.asarray(_NORMAL_POINTS)[:, None, None]
    return -jnp.expm1(-jnp.exp(index + noise)).mean(0)


def _with_masks(fold: Array, first: Predictor, masks: Array, real: Array) -> Array:
    return over_some(lambda chosen: first(fold, masks[chosen]), real)


def _as_first_takes(first: FirstFit, masks: Array) -> Array:
    """Pad masks of set x column to the number of columns that the first fit has room for."""
    return pad(masks, len(first.basis.centre), axis=1)


def _first_by_set(
    first: FirstFit, features: Features, derived: Derived | None, masks: Array, folds: np.ndarray
) -> Array:
    """Evaluate the first fit with only the columns that each set can see or compute.

    The result is fold x set x output x subject.
    """
    places = len(masks) if is_traced(features.values) else bucket(len(masks), _FEWEST_MASKS)

    def evaluate(features: Features, some_masks: Array) -> Array:
        real = np.arange(places) < len(some_masks)
        padded_masks = pad(_as_first_takes(first, some_masks), places)
        values = map_over(_with_masks, folds, first.at(features), padded_masks, real)
        return values[:, : len(some_masks)]

    values = evaluate(features, masks)
    if derived is None:
        return values

    def with_computed(chosen: Array) -> Array:
        changed, replaced = with_derived(features.values, derived, chosen)
        visible = take(masks, chosen) | replaced
        return evaluate(replace(features, values=changed), visible[None])[:, 0]

    has_derived = derived.sets.any(1)
    with_derived_values = over_some(with_computed, has_derived).swapaxes(0, 1)
    return namespace(with_derived_values).where(
        has_derived[:, None, None], with_derived_values, values
    )


def _fit_set(
    item: Tree, basis: Basis, columns: Array, binned: Binned, is_risk: bool, keep_values: bool
) -> _SetFit | Array:
    """Fit one set's second regression in one fold.

    With ``keep_values``, the result is the predictions at the given rows, and otherwise the fit.
    """
    (weight, held_out, full_fit), visible_fit, visible = item
    full_fit = _additive_scale(full_fit, is_risk)
    visible_fit = _additive_scale(visible_fit, is_risk)
    centre, scale = standardisation((full_fit - visible_fit).T, weight)
    is_rounding = scale <= by_precision(scale, _ROUNDING_64, _ROUNDING_32) * abs(full_fit).max(1)
    scale = jnp.where(is_rounding, np.inf, scale)
    target = (full_fit - visible_fit - centre[:, None]) / scale[:, None]

    smooth = SmoothFit.fit(basis, columns, visible, target, weight)
    search, split_on = binned.search(visible, target * weight)
    squared_error = SquaredError(target, LEAST_NOISE)
    tree_count = _TREES * target.any()
    trees, _, by_trees = fit_trees(
        squared_error, weight, search, 1.0, tree_count, n_bins=binned.n_bins
    )
    trees = trees._replace(column=split_on[trees.column])

    # The weight of the trees is chosen on the held-out subjects. That reads their features, and no
    # outcome.
    by_terms = smooth(columns)
    gap = by_trees - by_terms
    share = ratio((gap * (target - by_terms)) @ held_out, gap**2 @ held_out).clip(0, 1)
    loss = _Loss(centre, jnp.where(scale < np.inf, scale, 0), smooth, trees, share)

    index = visible_fit + loss.mixed(by_terms, by_trees)
    variance = ratio((full_fit - index) ** 2 @ weight, weight.sum())
    mean = _mean_of(index, variance, is_risk)
    full_mean = _mean_of(full_fit, 0 * variance, is_risk)
    calibration = BrokenLine.fit(mean, full_mean - mean, weight)
    return mean + calibration(mean) if keep_values else _SetFit(loss, variance, calibration)


def _predict(fold: Tree, columns: Array, bins: Array, is_risk: bool) -> Array:
    """Return every set's predictions in one fold, with sets and outputs flattened into one axis."""

    def of_set(item: tuple[Array, _SetFit]) -> Array:
        visible_fit, (loss, variance, calibration) = item
        lost = loss.mixed(loss.smooth(columns), predict_trees(loss.trees, bins))
        mean = _mean_of(_additive_scale(visible_fit, is_risk) + lost, variance, is_risk)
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
        first = self.first
        features = self.features[rows]
        visible_fit = _first_by_set(
            first, features, _of_rows(self.derived, rows), self.masks, folds
        )
        columns = first.basis.at(features)
        bins = bins_of(self.cuts, features.values)
        items = visible_fit, take(self.fits, folds)
        return map_over(_predict, items, columns, bins, is_risk=first.is_risk)

    def predict_by(self, rows: np.ndarray, folds: Array) -> Array:
        """Predict each row by the fold named for it, as (set and output) x row."""
        fold_count = len(self.fits.variance)
        values = self.features.values
        width = (
            _NUMBERS_A_ROW
            + _NUMBERS_AN_OUTPUT * self.fits.variance.size // fold_count
            + _NUMBERS_A_COLUMN * values.shape[1]
        )

        def of_chunk(positions: Array, chunk_folds: np.ndarray) -> Array:
            return self._of_chunk(take(rows, positions), chunk_folds)

        return by_own_fold(of_chunk, folds, fold_count, width, values)


def _rows_to_fit(cohort: Cohort) -> np.ndarray:
    """Return the training rows or, in a large cohort, a random sample of them."""
    training = cohort.training
    most = max(_FEWEST_ROWS, int(_ROWS_PER_ROOT * len(cohort) ** 0.5))
    if len(training) <= most:
        return cohort.trained
    rng = Stream.PROJECTED_ROWS.generator(training.seed)
    order = shuffled_rows(rng, len(training), training.cluster)
    has_weight = training.weight[order] > 0
    chosen = order[has_weight]
    rows = cohort.trained[chosen[:most]]
    return np.sort(rows)


def project(first: FirstFit, cohort: Cohort, sets: FeatureSets) -> tuple[Array, Array]:
    """Return every set's predictions: the held-out ones, and those of a fit that saw the subject.

    Each is (set and output) x subject, as ``Cohort.held_out_and_seen`` gives them.
    """
    rows = _rows_to_fit(cohort)
    masks = sets.masks
    derived = find_derived(cohort, sets)
    padded = pad(rows, padded_rows(len(rows), cohort.values), mode="edge")
    folds = np.arange(cohort.count)
    sample = replace(cohort[padded], weight=pad(cohort.weight[rows], len(padded)))
    features = sample.features
    is_held_out = take(cohort.folds, padded) == folds[:, None]

    # A last set, which sees every column, gives the values to be regressed.
    masks_and_full = pad(masks, len(masks) + 1, constant_values=True)
    derived_rows = _of_rows(derived, padded)
    derived_rows = derived_rows and derived_rows._replace(
        sets=pad(derived_rows.sets, len(masks_and_full))
    )
    values = _first_by_set(first, features, derived_rows, masks_and_full, folds)
    by_fold = sample.weight * ~is_held_out, sample.weight * is_held_out, values[:, -1]

    padded_masks = _as_first_takes(first, masks)

    def item_of(fold: Array, chosen: Array) -> Tree:
        return take(by_fold, fold), take(values, (fold, chosen)), take(padded_masks, chosen)

    binned = Binned.from_sample(sample, _TREES)
    shared = first.basis, first.basis.at(features), binned
    fits_everybody = len(rows) == len(cohort)
    shape = cohort.count, len(masks)
    fits_or_values = each(
        _fit_set, item_of, shape, *shared, is_risk=first.is_risk, keep_values=fits_everybody
    )
    if not fits_everybody:
        fitted = _Projection(first, cohort.features, derived, masks, binned.cuts, fits_or_values)
        return cohort.held_out_and_seen(fitted.predict_by)
    values = fits_or_values.reshape(cohort.count, -1, len(padded))[..., : len(rows)]
    return own_fold(values, cohort.folds), own_fold(values, cohort.seen_by())
