"""The default second regression: from the fit on all features to its mean given each feature set.

The first fit is evaluated with the effects of the hidden columns left out. What that loses is then
regressed on the visible columns, by smooth terms and by a few trees. So a set that hides nothing of
use keeps the first fit, and a set that can compute a hidden column, such as BMI from height and
weight, gets its effect back. No outcome is read here.

Risks are handled as log cumulative hazards, on which effects are nearly additive.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.core.arrays import Array, Tree, bucket, pad, take
from bayesstack.core.chunks import by_own_fold, own_fold
from bayesstack.core.clusters import shuffled_rows
from bayesstack.core.estimation.cohort import Cohort
from bayesstack.core.estimation.surrogates import BrokenLine, SmoothFit
from bayesstack.core.fitting.basis import Basis
from bayesstack.core.fitting.binning import Binned, bins_of
from bayesstack.core.fitting.indices import LEAST_NOISE
from bayesstack.core.fitting.solver import predict_some
from bayesstack.core.fitting.terms import COLUMN_STEP
from bayesstack.core.losses import SquaredError
from bayesstack.core.mapping import each, map_over
from bayesstack.core.numbers import by_precision, ratio, standardisation
from bayesstack.core.sample import Features
from bayesstack.core.streams import Stream
from bayesstack.core.trees import Trees, fit_trees, predict_trees

_TREES = 4  # The target has little noise, so a few whole steps will do.
_BENDS = -1.0, 0.0, 1.0  # of the calibration, in standard deviations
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


def _with_mask(fold: Array, first: Partial, visible: Array) -> Array:
    return first(fold, visible)


def _fit_set(
    item: Tree,
    first: Partial,
    basis: Basis,
    columns: Array,
    binned: Binned,
    is_risk: bool,
    keep_values: bool,
) -> _SetFit | Array:
    """One set's fit in one fold, or else its values at the rows that it was given."""
    (fold, weight, held_out, whole), visible = item
    whole, kept = (_additive_scale(values, is_risk) for values in (whole, first(fold, visible)))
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
    calibration = BrokenLine.fit(mean, wanted - mean, weight, _BENDS)
    return mean + calibration(mean) if keep_values else _SetFit(loss, variance, calibration)


def _predict(first: Partial, inputs: Tree, fits: Tree, fold: Array, is_risk: bool) -> Array:
    (columns, bins), (masks, by_fold) = inputs, fits

    def of_set(item: tuple[Array, _SetFit]) -> Array:
        visible, (loss, variance, calibration) = item
        index = _additive_scale(first(fold, visible), is_risk)
        index += loss.mixed(loss.smooth(columns), predict_trees(loss.trees, bins))
        mean = _mean_of(index, variance, is_risk)
        return mean + calibration(mean)

    return jax.lax.map(of_set, (masks, take(by_fold, fold))).reshape(-1, bins.shape[1])


_PREDICTORS = {is_risk: partial(_predict, is_risk=is_risk) for is_risk in (False, True)}


@dataclass(frozen=True)
class _Projection:
    """The second regressions, as fold x set, with all that they need to predict other rows."""

    first: FirstFit
    cuts: Array
    masks: Array
    fits: _SetFit

    def at(self, features: Features) -> Partial:
        """A traceable function from a fold to output x subject, with each set's outputs in turn."""
        first, values = self.first, features.values
        inputs = first.basis.columns(values, COLUMN_STEP), bins_of(self.cuts, values)
        fits = self.masks, self.fits
        return Partial(_PREDICTORS[first.is_risk], first.at(features), inputs, fits)

    def predict_by(self, features: Features, folds: Array) -> Array:
        """Output x subject, each from the fold that is named for the subject."""
        count, values = len(self.fits.variance), features.values
        width = _NUMBERS_A_ROW + self.fits.variance.size // count + 8 * values.shape[1]
        return by_own_fold(partial(predict_some, self, features), folds, count, width, values)


def _rows_to_fit(cohort: Cohort) -> np.ndarray:
    training = cohort.training
    most = max(_FEWEST_ROWS, int(_ROWS_PER_ROOT * len(cohort.sample) ** 0.5))
    if len(training) <= most:
        return cohort.trained
    rng = Stream.PROJECTED_ROWS.generator(training.seed)
    order = shuffled_rows(rng, len(training), training.cluster)
    return np.sort(cohort.trained[order[training.weight[order] > 0][:most]])


def project(first: FirstFit, cohort: Cohort, masks: Array) -> tuple[Array, Array]:
    """Every set's predictions, as ``Cohort.held_out_and_seen`` gives them."""
    rows = _rows_to_fit(cohort)
    sample, size, folds = cohort.sample[rows], bucket(len(rows), 32), np.arange(cohort.count)
    features = sample.features[np.arange(size).clip(max=len(rows) - 1)]
    is_own = take(cohort.folds, rows) == folds[:, None]
    training, held_out = (pad(sample.weight * own, size, axis=1) for own in (~is_own, is_own))
    at, binned = first.at(features), Binned.of(sample, _TREES)
    whole = map_over(_with_mask, folds, at, np.ones(masks.shape[1], bool))

    def item_of(fold: Array, chosen: Array) -> Tree:
        return take((folds, training, held_out, whole), fold), take(masks, chosen)

    shared = at, first.basis, first.basis.columns(features.values, COLUMN_STEP), binned
    everybody, shape = len(rows) == len(cohort.sample), (cohort.count, len(masks))
    found = each(_fit_set, item_of, shape, *shared, is_risk=first.is_risk, keep_values=everybody)
    if not everybody:
        return cohort.held_out_and_seen(_Projection(first, binned.cuts, masks, found).predict_by)
    values = found.reshape(cohort.count, -1, size)[..., : len(rows)]
    return own_fold(values, cohort.folds), own_fold(values, cohort.seen_by())
