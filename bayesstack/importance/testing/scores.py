"""Covariances of one residual with families of directions, as the parts of a test."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesstack.data.values import generator
from bayesstack.importance.testing.evidence import Part

DRAWS, _BUCKETS = 2000, 256
_UNKNOWN = 0.25  # the share of a formula that is taken to have been missed

type Found = tuple[Part, np.ndarray]
"""A part, and its size in each null draw."""


@dataclass(frozen=True)
class Multipliers:
    """Random signs, shared by all tests so that their null draws are dependent as the tests are.

    Subjects are first summed into buckets, so that the cost does not grow with the cohort.
    """

    subject: np.ndarray
    bucket: np.ndarray

    @classmethod
    def of(cls, subjects: int, seed: int) -> "Multipliers":
        """A sign for each subject, and bucket x draw more."""
        rng, signs = generator(seed, 8), np.array([-1, 1], np.float32)
        return cls(rng.choice(signs, subjects), rng.choice(signs, (_BUCKETS, DRAWS)))

    def squares(self, terms: np.ndarray) -> np.ndarray:
        """Direction x draw: squared sums of the terms, standardised."""
        count = min(_BUCKETS, terms.shape[1])
        starts = np.arange(count) * terms.shape[1] // count
        sums = _unit_rows(np.add.reduceat(terms * self.subject, starts, axis=1))
        return np.square(sums.astype(np.float32) @ self.bucket[:count])


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("kn,kn->k", rows, rows) + 1e-300)[:, None]


def chi_squared_like(terms: np.ndarray) -> tuple[float, float]:
    """The scale and degrees of freedom of a squared norm of sums, from direction x subject terms.

    They match its variance and skewness. A subject's products with itself are constant, so they are
    left out of both, which matters where directions outnumber subjects.
    """
    own = np.einsum("kn,kn->n", terms, terms)
    if len(terms) > terms.shape[1]:
        gram = terms.T @ terms
        with_all = np.einsum("ij,ij->i", gram, gram)
    else:
        gram = terms @ terms.T
        with_all = np.einsum("kn,kn->n", gram @ terms, terms)
    second = max(with_all.sum() - own @ own, 1e-6)
    third = np.vdot(gram @ gram, gram) - 3 * own @ with_all + 2 * own @ own**2
    df = float(np.clip(second**3 / max(third, 1e-12) ** 2, 1, len(terms)))
    return float(np.sqrt(second / df)), df


@dataclass(frozen=True)
class Residual:
    """What the small set leaves unexplained at one time.

    Attributes:
        values: The outcome less the small set's prediction, and less its fit on the kept terms.
        squares: Their squares, corrected for that fit.
        variance: A model of those.
        weight: Each subject's weight in a covariance.
        cost: Measure x subject: the squared weight, over the importance of a unit change in risk.
        multipliers: For the null draws.
    """

    values: np.ndarray
    squares: np.ndarray
    variance: np.ndarray
    weight: np.ndarray
    cost: np.ndarray
    multipliers: Multipliers

    @cached_property
    def _spread(self) -> np.ndarray:
        return self.weight * np.sqrt(self.squares + self.variance)

    def _unit(self, direction: np.ndarray) -> np.ndarray:
        """The least importance that gives a covariance of one (Cauchy-Schwarz), by measure."""
        norm = self.cost @ direction**2
        return 1 / np.where(norm > 0, norm, np.inf)

    def family(
        self, directions: np.ndarray, misfit: np.ndarray, share: float, among: int | None = None
    ) -> Iterator[Found]:
        """Test the largest covariance and, if there are several, their sum of squares.

        Args:
            directions: Direction x subject.
            misfit: The covariance of the small oracle's error with each one's formula.
            share: The family's share of the level.
            among: If these are the likeliest of more, how many. Their sum is then not tested.
        """
        # The robust variance is too small where a few subjects carry a direction and happen to
        # agree, and the modelled one where the direction changes the variance.
        both = self.weight**2 * np.stack([self.squares, self.variance])
        robust, modelled = both @ np.square(directions).T
        # An oracle that errs along the known part of a formula will err along the rest of it.
        se = np.sqrt(np.maximum(robust, modelled) + (_UNKNOWN * misfit) ** 2) + 1e-150
        terms = directions * (self.weight * self.values)
        z, count = terms.sum(1) / se, len(directions)
        null, best = self.multipliers.squares(terms), np.abs(z).argmax()
        summed = count > 1 and among is None
        share /= 2 if summed else 1
        unit = self._unit(directions[best] / se[best])
        yield Part(z[best] ** 2, 0, 1, 1, (among or count) / share, unit), null.max(0)
        if summed:
            scale, df = chi_squared_like(_unit_rows(directions * self._spread))
            mean = (robust / se**2).sum()
            unit = z @ z * self._unit((z / se) @ directions)
            yield (
                Part(z @ z, mean - scale * df, scale, df, 1 / share, unit),
                null.sum(0) - count + mean,
            )

    def learned(self, gap: np.ndarray, guard: float, share: float) -> Found:
        """Test the direction that the oracles found, large less small, by its guarded gain.

        The residual is taken from halfway between the two, or the small oracle's own noise would be
        in both factors.
        """
        terms = self.weight * gap * (2 * self.values - gap)
        noise = self.weight * (self.squares - np.average(self.squares, weights=self.weight))
        se = np.sqrt(terms @ terms + 4 * guard**2 * (noise @ noise)) + 1e-150
        size = max(terms.sum() / se, 0) ** 2
        return Part(size, 0, 1, 1, 0.5 / share, self._unit(2 * gap / se)), np.zeros(DRAWS)
