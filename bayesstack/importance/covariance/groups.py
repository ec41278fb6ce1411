"""The covariance test of every group, at every time.

The test asks whether a group's own variation, which the kept features do not explain, covaries with
the error of the prediction from those features. ``scoring.covariance_evidence`` calls
``covariance_tests`` in the pipeline's last stage.

A subject's *trust* is a weight between 0 and 1. It is low where the subject was unlikely to be
followed, since the pseudo-outcome is then mostly the event model's guess.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import (
    Array,
    Tree,
    distinct,
    is_traced,
    namespace,
    room,
    stack,
    strongest,
    take,
)
from bayesstack.compute.control import cond, over, over_indices
from bayesstack.core.numbers import tiny
from bayesstack.core.sample import Sample
from bayesstack.importance.cohort import FeatureSets
from bayesstack.importance.covariance.dictionary import Dictionary, standardise
from bayesstack.importance.covariance.directions import Directions, VariationSearch
from bayesstack.importance.covariance.evidence import Evidence, Part
from bayesstack.importance.covariance.residualiser import Residualiser
from bayesstack.importance.covariance.scores import (
    DRAWS,
    Multipliers,
    PartWithNull,
    PredictionError,
)
from bayesstack.importance.covariance.span import Span
from bayesstack.importance.predictiveness.comparison import GUARD
from bayesstack.importance.predictiveness.measures import Measure

SHARES = {"trends": 0.8, "bends": 0.08, "curves": 0.03, "products": 0.07, "learned": 0.02}
"""How the significance level is divided among the families of directions.

A family with no directions leaves its share to the others. benchmarks/ablation.py measures the
power that each family after the trends buys.
"""

_PARTS = 9  # A test has two parts for each of four families, and one for the learned direction.
# A subject has full trust if its chance of follow-up is at least this share of the mean chance.
# Raising it gives more subjects less weight.
_WELL_FOLLOWED = 0.6
_LEAST_TRUST = 1e-6  # This floor keeps every subject's weight positive.
# A group is tested for interactions with at most this many kept columns: those most correlated with
# the predicted risk. Raising it looks further, with a larger Bonferroni correction.
_PARTNERS = 200
# The modelled variance of an error is at least this share of the mean squared error, since a fitted
# quadratic can be negative. Raising it makes the test more conservative.
_LEAST_VARIANCE = 0.1
# Groups are tested in threads from this many subjects on. A thread's memory grows with the
# dictionary, so their number times its size is held to the second constant.
_LEAST_ROWS_FOR_THREADS = 4000
_MOST_NUMBERS_AT_ONCE = 100_000_000


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PredictionsToTest:
    """The held-out predictions of one target, for the subjects in the test.

    Attributes:
        outcome: The outcome or, if it is censored, the pseudo-outcome, as time x subject.
        predictions: The predictions, as set x time x subject.
        measures: The measures that judge these predictions and have a ``worth``.
    """

    outcome: Array
    predictions: Array
    measures: tuple[Measure, ...] = field(metadata={"static": True})


def _within_set(item: Tree, dictionary: Dictionary) -> Array:
    """Replace the trust by its regression on the features of a large set.

    Weights that depended on features outside the set would bring in their effects.
    """
    trust, large = item

    def explained() -> Array:
        return (
            trust
            - Residualiser.from_trends(dictionary, large)
            .explain(trust[None], np.ones(1, bool))[1]
            .own[0]
        )

    return cond(~large.all() & (trust.min() < 1), explained, lambda: trust)


def _trust(dictionary: Dictionary, followed: Array, large: Array) -> Array:
    """Return weights that fall where a pseudo-outcome is mostly a model's guess.

    The result is large set x time x subject.
    """
    well_followed = _WELL_FOLLOWED * followed @ dictionary.weight + tiny(followed)
    trust = (followed / well_followed[:, None]).clip(max=1)
    if not is_traced(large) and large.all():
        return trust[None].clip(_LEAST_TRUST, 1)

    def item_of(chosen: Array, time: Array) -> Tree:
        return take(trust, time), take(large, chosen)

    return over_indices(_within_set, item_of, (len(large), len(trust)), dictionary).clip(
        _LEAST_TRUST, 1
    )


def _at_one_time(
    dictionary: Dictionary,
    directions: Directions,
    kept: Array,
    multipliers: Multipliers,
    measures: tuple[Measure, ...],
    values: Tree,
) -> PartWithNull:
    """Return the parts of one group's test at one time, and their least p-value in each null draw.

    ``kept`` masks the kept columns. ``values`` holds each subject's trust, outcome, and predictions
    with and without the group.
    """
    xp = namespace(dictionary, values)
    trust, outcome, large, small = values
    weight = dictionary.weight * trust
    risk = standardise(small[None], dictionary.weight)[0]
    variance_span = Span.from_variables(weight, xp.stack([risk, risk**2]), 2)
    # Held-out errors are not independent of each other along the directions that the oracle has
    # fitted. So they are taken off the span of the kept features' terms. The tests look outside
    # that span, and there the size of an error shows their variance.
    error = directions.span.residuals(outcome - small)
    squares = error**2 / directions.freedom
    # The model of the variance is a quadratic in the prediction without the group.
    variance = xp.maximum(
        squares - variance_span.residuals(squares), _LEAST_VARIANCE * squares @ variance_span.weight
    )
    worths = [xp.asarray(m.worth(small, outcome, dictionary.weight)) for m in measures if m.worth]
    cost = xp.stack([weight * trust / worth for worth in worths])
    residual = PredictionError(error, squares, variance, weight, cost, multipliers)

    risk_correlation = abs(dictionary.rows[dictionary.trends] @ (risk * dictionary.weight))
    partners = strongest(xp.where(dictionary.trends_of(kept), risk_correlation, -np.inf), _PARTNERS)
    rows = dictionary.rows[partners.gather(dictionary.trends)]
    products, product_count = directions.products(rows, partners.real, weight * error)
    families = dict(zip(SHARES, (*directions[:3], products), strict=False))
    total_share = SHARES["learned"] + sum(
        SHARES[name] * rows.real.any() for name, rows in families.items()
    )
    family_parts = [
        residual.family(
            rows.own - (rows.own @ variance_span.weight)[:, None],
            rows.real,
            rows.formula @ (weight * (outcome - small)),
            SHARES[name] / total_share,
            product_count if name == "products" else None,
        )
        for name, rows in families.items()
    ]
    gap = directions.span.residuals(large - small)
    family_parts.append(residual.learned(gap, GUARD, SHARES["learned"] / total_share))
    parts, null = jax.tree.map(lambda *a: xp.concatenate(a), *family_parts)
    return PartWithNull(parts, null.min(0))


def _test_group(
    item: Tree, search: VariationSearch, multipliers: Multipliers, widest: int
) -> tuple[list[PartWithNull], Array, Array]:
    """Test one group at every time.

    The results are each fit's parts by time, whether the group has a test, and the share of its
    variance that is its own.
    """
    dictionary = search.dictionary
    (large, small), trust, fits = item
    xp = namespace(dictionary, item)
    group = search.trends(large, small, widest)

    def tested() -> list[PartWithNull]:
        at_one_time = partial(
            _at_one_time, dictionary, Directions.from_trends(group), small, multipliers
        )
        return [
            over(partial(at_one_time, fit.measures), (trust, fit.outcome, *fit.predictions))
            for fit in fits
        ]

    def untested() -> list[PartWithNull]:
        parts = [stack([Part.none(xp.zeros(len(fit.measures)))] * _PARTS) for fit in fits]
        return [
            stack([PartWithNull(part, xp.ones(DRAWS, np.float32))] * len(trust)) for part in parts
        ]

    return cond(group.free.any(), tested, untested), group.free.any(), group.own_share


def _threads(dictionary: Dictionary) -> int:
    """Choose how many groups to test at once. Short arrays keep Python's lock, so gain nothing."""
    if len(dictionary.weight) < _LEAST_ROWS_FOR_THREADS:
        return 1
    return int(np.clip(_MOST_NUMBERS_AT_ONCE // dictionary.rows.size, 1, runtime.cores()))


def covariance_tests(
    sample: Sample, sets: FeatureSets, followed: Array, fits: Sequence[PredictionsToTest]
) -> dict[str, Evidence]:
    """Test every group, and return each measure's evidence by the measure's name.

    Measures that judge the same predictions share one test.

    Args:
        sample: The subjects in the test, all with positive weights.
        sets: The feature sets with and without each group.
        followed: The fitted chance of being uncensored, as time x subject.
        fits: The outcomes and predictions of each target that is tested.
    """
    search = VariationSearch.for_sample(sample)
    dictionary = search.dictionary
    shared = search, Multipliers.draw(len(sample), sample.seed, sample.clusters())
    large_sets, large_of = distinct(sets.large)
    trust = _trust(dictionary, followed, sets.masks[large_sets])
    widths = sets.added.sum(1)
    pairs = namespace(sets).stack([sets.large, sets.small], axis=1)

    def item_of(group: Array) -> Tree:
        pair = take(pairs, group)
        group_fits = [
            PredictionsToTest(fit.outcome, take(fit.predictions, pair), fit.measures)
            for fit in fits
        ]
        return take(sets.masks, pair), take(trust, take(large_of, group)), group_fits

    widest = room(widths.max(), sets.masks.shape[1])
    by_group, used, own_share = over_indices(
        _test_group, item_of, widths.shape, *shared, threads=_threads(dictionary), widest=widest
    )
    by_time = jax.tree.map(lambda a: a.swapaxes(0, 1), by_group)
    return {
        measure.name: Evidence(parts._replace(unit=parts.unit[..., k]), used, own_share, null)
        for fit, (parts, null) in zip(fits, by_time, strict=True)
        for k, measure in enumerate(fit.measures)
    }
