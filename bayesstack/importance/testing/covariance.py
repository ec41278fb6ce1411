"""The test of every group: does its own variation go with what the small set leaves unexplained?"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesstack.importance.comparisons import Comparisons
from bayesstack.importance.inference import GUARD
from bayesstack.importance.measures import Measure
from bayesstack.importance.testing.dictionary import Dictionary, standardise, strongest
from bayesstack.importance.testing.directions import Directions
from bayesstack.importance.testing.evidence import NO_PART, Evidence, Part
from bayesstack.importance.testing.remainder import Explainer, Span
from bayesstack.importance.testing.scores import DRAWS, Found, Multipliers, Residual
from bayesstack.learners.problems import Sample
from bayesstack.progress import steps

SHARES = {"trends": 0.8, "bends": 0.08, "curves": 0.03, "products": 0.07, "learned": 0.02}
"""How the level is divided. A family with no directions leaves its share to the others."""

_PARTS = 8  # two for each of the first three families, and one for the others
_WELL_FOLLOWED = 0.6  # of the mean chance of follow-up: from here on, a subject has full weight
_PARTNERS = 200  # kept columns that the group may interact with: those that go most with the risk
_LEAST_VARIANCE = 0.1  # of the mean


@dataclass(frozen=True)
class Fitted:
    """One kind of oracle's held-out values, for the subjects in the test.

    Attributes:
        outcome: Time x subject, debiased if censored.
        predictions: Set x time x subject.
        measures: Those that judge these predictions, and have a ``worth``.
    """

    outcome: np.ndarray
    predictions: np.ndarray
    measures: list[Measure]


def _trust(words: Dictionary, followed: np.ndarray, large: np.ndarray) -> np.ndarray:
    """Time x subject weights, which fall where an outcome is mostly the event model's guess."""
    trust = np.minimum(followed / (_WELL_FOLLOWED * followed @ words.weight + 1e-300)[:, None], 1)
    if not large.all():  # weights that depend on other features would bring in their effects
        for row in trust:
            if row.min() < 1:
                row -= Explainer(words, large).explain(row[None]).own[0]
    return trust.clip(1e-6, 1)


def _parts(
    words: Dictionary,
    directions: Directions,
    kept: np.ndarray,
    trust: np.ndarray,
    values: tuple[np.ndarray, np.ndarray, np.ndarray],
    measures: list[Measure],
    multipliers: Multipliers,
) -> Iterator[Found]:
    """One group at one time, given the kept trends, and the outcome, large and small."""
    outcome, large, small = values
    weight = words.weight * trust
    risk = standardise(small[None], words.weight)[0]
    span = Span(weight)
    span.extend(np.stack([risk, risk**2]))
    # A held-out error is not independent of the others in directions that the oracle has fitted.
    # Outside the span, where the tests look, its size shows their variance.
    error = directions.span.residuals(outcome - small)
    squares = error**2 / directions.freedom
    variance = np.maximum(
        squares - span.residuals(squares), _LEAST_VARIANCE * squares @ span.weight
    )
    cost = [weight * trust / m.worth(small, outcome, words.weight) for m in measures if m.worth]
    residual = Residual(error, squares, variance, weight, np.array(cost), multipliers)

    partners = kept[strongest(np.abs(kept @ (risk * words.weight)), _PARTNERS)]
    products, count = directions.products(partners, weight * error)
    families = directions.trends, directions.bends, directions.curves, products
    present = {name: rows for name, rows in zip(SHARES, families, strict=False) if len(rows.own)}
    total = SHARES["learned"] + sum(SHARES[name] for name in present)
    for name, rows in present.items():
        own = rows.own - (rows.own @ span.weight)[:, None]
        misfit = rows.formula @ (weight * (outcome - small))
        among = count if name == "products" else None
        yield from residual.family(own, misfit, SHARES[name] / total, among)
    gap = directions.span.residuals(large - small)
    yield residual.learned(gap, GUARD, SHARES["learned"] / total)


def covariance_tests(
    sample: Sample,
    masks: np.ndarray,
    comparisons: Comparisons,
    followed: np.ndarray,
    fits: Sequence[Fitted],
) -> dict[str, Evidence]:
    """Each measure's evidence, by name. Measures that judge the same predictions share one test.

    Args:
        sample: The subjects in the test, all with positive weights.
        masks: Set x encoded column.
        comparisons: The groups.
        followed: Time x subject: the fitted chance of being uncensored.
        fits: What is tested.
    """
    words = Dictionary.of(sample.features, sample.weight)
    multipliers = Multipliers.of(len(sample), sample.seed)
    shape = len(followed), len(comparisons.labels)
    found = [np.tile([*NO_PART, *[0] * len(fit.measures)], (*shape, _PARTS, 1)) for fit in fits]
    null = np.ones((len(fits), *shape, DRAWS), np.float32)
    used, own_share = np.zeros(shape[1], bool), np.zeros(shape[1])

    trust_of = functools.lru_cache(1)(lambda large: _trust(words, followed, masks[large]))
    for group in steps(range(shape[1])):
        large, small = comparisons.large[group], comparisons.small[group]
        directions, own_share[group] = Directions.of(words, masks[large], masks[small])
        if directions is None:
            continue
        used[group], kept, trust = True, words.rows[words.trends(masks[small])], trust_of(large)
        for (k, fit), time in itertools.product(enumerate(fits), range(shape[0])):
            values = fit.outcome[time], fit.predictions[large, time], fit.predictions[small, time]
            parts = _parts(words, directions, kept, trust[time], values, fit.measures, multipliers)
            for number, (part, draws) in enumerate(parts):
                found[k][time, group, number] = np.hstack(part)
                null[k, time, group] = np.minimum(null[k, time, group], part.rough_p_values(draws))
    evidence = {}
    for fit, table, draws in zip(fits, found, null, strict=True):
        shared, units = np.split(np.moveaxis(table, -1, 0), [len(NO_PART)])
        for measure, unit in zip(fit.measures, units, strict=True):
            evidence[measure.name] = Evidence(Part._make([*shared, unit]), used, own_share, draws)
    return evidence
