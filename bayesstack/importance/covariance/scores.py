"""Covariances of one residual with families of directions, as the parts of a test."""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, namespace, pad, stack
from bayesstack.compute.control import cond
from bayesstack.core.clusters import Clusters, independent
from bayesstack.core.numbers import ratio
from bayesstack.core.streams import Stream
from bayesstack.importance.covariance.evidence import Part

DRAWS, _BUCKETS = 2000, 256
_UNKNOWN = 0.25  # the share of a formula that is taken to have been missed


class PartWithNull(NamedTuple):
    """A part, and its p-value in each null draw."""

    part: Part
    null: Array

    @classmethod
    def from_null_sizes(cls, part: Part, sizes: Array) -> "PartWithNull":
        """From its size in each draw."""
        part = part.as_arrays()
        return cls(part, part.rough_p_values(sizes).astype(np.float32))

    @classmethod
    def none(cls, unit: Array) -> "PartWithNull":
        """One that never rejects."""
        return cls(Part.none(unit), namespace(unit).ones(DRAWS, np.float32))


class Multipliers(NamedTuple):
    """Random signs, shared by all tests so that their null draws are dependent as the tests are.

    Subjects are first summed into buckets, so that the cost does not grow with the cohort.
    """

    subject: Array
    bucket: Array
    clusters: Clusters | None

    @classmethod
    def draw(cls, subjects: int, seed: int, clusters: Clusters | None) -> "Multipliers":
        """A sign for each subject or cluster, and bucket x draw more."""
        rng, signs = Stream.MULTIPLIERS.generator(seed), np.array([-1, 1], np.int8)
        own = rng.choice(signs, subjects if clusters is None else len(clusters.starts))
        return cls(own, rng.choice(signs, (_BUCKETS, DRAWS)).astype("f4"), clusters)

    def squares(self, terms: Array) -> Array:
        """Direction x draw: squared sums of independent terms, standardised."""
        signed = pad(terms * self.subject, _BUCKETS * -(-terms.shape[1] // _BUCKETS), axis=1)
        sums = _unit_rows(signed.reshape(len(terms), -1, _BUCKETS).sum(1))
        return (sums.astype(np.float32) @ self.bucket) ** 2


def _unit_rows(rows: Array) -> Array:
    xp = namespace(rows)
    return rows * ratio(1, xp.sqrt(xp.einsum("kn,kn->k", rows, rows)))[:, None]


def chi_squared_like(terms: Array) -> tuple[Array, Array]:
    """The scale and degrees of freedom of a squared norm of sums, from direction x subject terms.

    They match its variance and skewness. A subject's products with itself are constant, so they are
    left out of both, which matters where directions outnumber subjects.
    """
    xp = namespace(terms)
    own = xp.einsum("kn,kn->n", terms, terms)
    if len(terms) > terms.shape[1]:
        gram = terms.T @ terms
        with_all = xp.einsum("ij,ij->i", gram, gram)
    else:
        gram = terms @ terms.T
        with_all = xp.einsum("kn,kn->n", gram @ terms, terms)
    second = (with_all.sum() - own @ own).clip(1e-6)
    third = xp.vdot(gram @ gram, gram) - 3 * own @ with_all + 2 * own @ own**2
    df = (second * (second / third.clip(1e-12)) ** 2).clip(1, terms.any(1).sum().clip(1))
    return xp.sqrt(second / df), df


class PredictionError(NamedTuple):
    """What the small set leaves unexplained at one time.

    Attributes:
        values: The outcome less the small set's prediction, and less its fit on the kept terms.
        squares: Their squares, corrected for that fit.
        variance: A model of those.
        weight: Each subject's weight in a covariance.
        cost: Measure x subject: the squared weight, over the importance of a unit change in risk.
        multipliers: For the null draws.
    """

    values: Array
    squares: Array
    variance: Array
    weight: Array
    cost: Array
    multipliers: Multipliers

    def _unit(self, direction: Array) -> Array:
        """The least importance that gives a covariance of one (Cauchy-Schwarz), by measure."""
        return ratio(1, self.cost @ direction**2)

    def family(
        self, directions: Array, real: Array, misfit: Array, share: Array, among: Array | None
    ) -> PartWithNull:
        """Two parts: the largest covariance and, if there are several, their sum of squares.

        Args:
            directions: Direction x subject.
            real: Which are not padding.
            misfit: The covariance of the small oracle's error with each one's formula.
            share: The family's share of the level.
            among: If these are the likeliest of more, how many. Their sum is then not tested.
        """
        xp, none, count = namespace(self), PartWithNull.none(self.cost[:, 0]), real.sum()
        if not len(real):
            return stack([none, none])
        # The robust variance is too small where a few subjects carry a direction and happen to
        # agree, and the modelled one where the direction changes the variance.
        robust, modelled = (
            self.weight**2 * xp.stack([self.squares, self.variance])
        ) @ directions.T**2
        terms, clusters = directions * (self.weight * self.values), self.multipliers.clusters
        apart = independent(terms, clusters)
        if clusters is not None:
            design_effect = ratio((apart**2).sum(1), (terms**2).sum(1))
            robust, modelled = robust * design_effect, modelled * design_effect
        # An oracle that errs along the known part of a formula will err along the rest of it.
        precision = ratio(1, xp.sqrt(xp.maximum(robust, modelled) + (_UNKNOWN * misfit) ** 2))
        z, null = terms.sum(1) * precision, self.multipliers.squares(apart)
        summed = (count > 1) & (among is None)
        parts = (1 + summed) * ratio(1, share)

        def largest() -> PartWithNull:
            best, factor = abs(z).argmax(), parts * (count if among is None else among)
            unit = self._unit(directions[best] * precision[best])
            return PartWithNull.from_null_sizes(
                Part(z[best] ** 2, 0, 1, 1, factor, unit), null.max(0)
            )

        def sum_of_squares() -> PartWithNull:
            spread = self.weight * xp.sqrt(self.squares + self.variance)
            scale, df = chi_squared_like(
                _unit_rows(directions * spread if clusters is None else apart)
            )
            mean = robust @ precision**2
            unit = z @ z * self._unit((z * precision) @ directions)
            part = Part(z @ z, mean - scale * df, scale, df, parts, unit)
            return PartWithNull.from_null_sizes(part, null.sum(0) - count + mean)

        second = (
            none
            if among is not None or len(real) == 1
            else cond(summed, sum_of_squares, lambda: none)
        )
        return stack([cond(count > 0, largest, lambda: none), second])

    def learned(self, gap: Array, guard: float, share: Array) -> PartWithNull:
        """Test the direction that the oracles found, large less small, by its guarded gain.

        The residual is taken from halfway between the two, or the small oracle's own noise would be
        in both factors.
        """
        xp, terms = namespace(self), self.weight * gap * (2 * self.values - gap)
        noise = self.weight * (self.squares - self.squares @ self.weight / self.weight.sum())
        apart, noise = (independent(a, self.multipliers.clusters) for a in (terms, noise))
        precision = ratio(1, xp.sqrt(apart @ apart + 4 * guard**2 * (noise @ noise)))
        size, unit = (terms.sum() * precision).clip(0) ** 2, self._unit(2 * gap * precision)
        return stack(
            [PartWithNull.from_null_sizes(Part(size, 0, 1, 1, 0.5 / share, unit), xp.zeros(DRAWS))]
        )
