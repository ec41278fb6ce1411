"""The test of every group: does its own variation go with what the small set leaves unexplained?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np

from bayesstack.compute.arrays import (
    Array,
    Tree,
    distinct,
    is_traced,
    namespace,
    on_device,
    room,
    stack,
    strongest,
    take,
)
from bayesstack.compute.control import cond, over
from bayesstack.compute.mapping import by_size, each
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
"""How the level is divided. A family with no directions leaves its share to the others."""

_PARTS = 9  # two for each family of directions, and one that is learned
_WELL_FOLLOWED = 0.6  # of the mean chance of follow-up: from here on, a subject has full weight
_PARTNERS = 200  # kept columns that the group may interact with: those that go most with the risk
_MANY_ROWS = 100_000  # beyond which one group needs about a gigabyte
_LEAST_VARIANCE = 0.1  # of the mean


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TestedPredictions:
    """One kind of oracle's held-out values, for the subjects in the test.

    Attributes:
        outcome: Time x subject, debiased if censored.
        predictions: Set x time x subject.
        measures: Those that judge these predictions, and have a ``worth``.
    """

    outcome: Array
    predictions: Array
    measures: tuple[Measure, ...] = field(metadata={"static": True})


def _within_set(item: Tree, dictionary: Dictionary) -> Array:
    """Weights that depended on features outside a set would bring in their effects."""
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
    """Large set x time x subject: weights that fall where an outcome is mostly a model's guess."""
    usual = _WELL_FOLLOWED * followed @ dictionary.weight + tiny(followed)
    trust = (followed / usual[:, None]).clip(max=1)
    if not is_traced(large) and large.all():
        return trust[None].clip(1e-6, 1)

    def item_of(chosen: Array, time: Array) -> Tree:
        return take(trust, time), take(large, chosen)

    return each(_within_set, item_of, (len(large), len(trust)), dictionary, light=True).clip(
        1e-6, 1
    )


def _at_one_time(
    dictionary: Dictionary,
    directions: Directions,
    kept: Array,
    multipliers: Multipliers,
    measures: tuple[Measure, ...],
    values: Tree,
) -> PartWithNull:
    """One group's parts, given the kept columns; and the trust, outcome, large and small."""
    xp, (trust, outcome, large, small) = namespace(dictionary, values), values
    weight, risk = dictionary.weight * trust, standardise(small[None], dictionary.weight)[0]
    span = Span.from_variables(weight, xp.stack([risk, risk**2]), 2)
    # A held-out error is not independent of the others in directions that the oracle has fitted.
    # Outside the span, where the tests look, its size shows their variance.
    error = directions.span.residuals(outcome - small)
    squares = error**2 / directions.freedom
    variance = xp.maximum(
        squares - span.residuals(squares), _LEAST_VARIANCE * squares @ span.weight
    )
    worths = [xp.asarray(m.worth(small, outcome, dictionary.weight)) for m in measures if m.worth]
    cost = xp.stack([weight * trust / worth for worth in worths])
    residual = PredictionError(error, squares, variance, weight, cost, multipliers)

    with_risk = abs(dictionary.rows[dictionary.trends] @ (risk * dictionary.weight))
    partners = strongest(xp.where(dictionary.trends_of(kept), with_risk, -np.inf), _PARTNERS)
    rows = dictionary.rows[partners.gather(dictionary.trends)]
    products, count = directions.products(rows, partners.real, weight * error)
    families = dict(zip(SHARES, (*directions[:3], products), strict=False))
    total = SHARES["learned"] + sum(
        SHARES[name] * rows.real.any() for name, rows in families.items()
    )
    found = [
        residual.family(
            rows.own - (rows.own @ span.weight)[:, None],
            rows.real,
            rows.formula @ (weight * (outcome - small)),
            SHARES[name] / total,
            count if name == "products" else None,
        )
        for name, rows in families.items()
    ]
    gap = directions.span.residuals(large - small)
    found.append(residual.learned(gap, GUARD, SHARES["learned"] / total))
    parts, null = jax.tree.map(lambda *a: xp.concatenate(a), *found)
    return PartWithNull(parts, null.min(0))


def _test_group(
    item: Tree, search: VariationSearch, multipliers: Multipliers, widest: int
) -> tuple[list[PartWithNull], Array, Array]:
    """Each fit's parts by time; whether the group has a test; and its own share."""
    dictionary, ((large, small), trust, fits) = search.dictionary, item
    xp, group = namespace(dictionary, item), search.trends(large, small, widest)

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


def covariance_tests(
    sample: Sample, sets: FeatureSets, followed: Array, fits: Sequence[TestedPredictions]
) -> dict[str, Evidence]:
    """Each measure's evidence, by name. Measures that judge the same predictions share one test.

    Args:
        sample: The subjects in the test, all with positive weights.
        sets: The groups.
        followed: Time x subject: the fitted chance of being uncensored.
        fits: What is tested.
    """
    search = VariationSearch.for_sample(sample)
    dictionary = search.dictionary
    shared = search, Multipliers.draw(len(sample), sample.seed, sample.clusters())
    large_sets, large_of = distinct(sets.large)
    trust, widths = _trust(dictionary, followed, sets.masks[large_sets]), sets.added.sum(1)
    pairs = namespace(sets).stack([sets.large, sets.small], axis=1)

    at_a_time = 1 if len(sample) > _MANY_ROWS else None

    def item_of(group: Array) -> Tree:
        pair = take(pairs, group)
        own = [
            TestedPredictions(fit.outcome, take(fit.predictions, pair), fit.measures)
            for fit in fits
        ]
        return take(sets.masks, pair), take(trust, take(large_of, group)), own

    def test(widest: int, wanted: Array | None = None) -> Tree:
        return each(
            _test_group,
            item_of,
            widths.shape,
            *shared,
            wanted=wanted,
            light=True,
            at_a_time=at_a_time,
            widest=widest,
        )

    if on_device(
        dictionary
    ):  # a program pads each group to the widest, so those of a size share one
        sizes = 4 ** np.ceil(np.log2(np.maximum(widths, 1)) / 2)
        found, used, own_share = by_size(test, np.minimum(sizes, max(widths.max(), 1)).astype(int))
    else:
        found, used, own_share = test(room(widths.max(), sets.masks.shape[1]))
    by_time = jax.tree.map(lambda a: a.swapaxes(0, 1), found)
    return {
        measure.name: Evidence(parts._replace(unit=parts.unit[..., k]), used, own_share, null)
        for fit, (parts, null) in zip(fits, by_time, strict=True)
        for k, measure in enumerate(fit.measures)
    }
