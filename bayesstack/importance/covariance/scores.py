"""The statistics of the covariance test: covariances of a prediction's error with directions.

``groups`` makes a ``PredictionError`` for each group and time, and asks it for the parts of the
test, one family of directions after another. Each part comes with its p-values in draws from the
null hypothesis, made by random signs. The corrections for many groups and times use those.
"""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, namespace, pad, stack
from bayesstack.compute.control import cond
from bayesstack.core.clusters import Clusters, independent
from bayesstack.core.numbers import ratio
from bayesstack.core.streams import Stream
from bayesstack.importance.covariance.evidence import Part

# This many null draws are made. More would lower the Monte Carlo error of the adjusted p-values.
DRAWS = 2000
# The subjects are summed into this many buckets for the draws. More buckets would keep the tests'
# correlations more exactly, at more cost.
_BUCKETS = 256
# The residualiser is taken to have missed this share of a direction's nonlinear dependence on the
# kept features. Raising it adds to the variance, and makes the test more conservative.
_UNKNOWN = 0.25
# These floors keep the moments in ``chi_squared_like`` positive, since it divides by them.
_LEAST_SECOND_MOMENT = 1e-6
_LEAST_THIRD_MOMENT = 1e-12


class PartWithNull(NamedTuple):
    """A part of a test, and its p-value in each null draw."""

    part: Part
    null: Array

    @classmethod
    def from_null_sizes(cls, part: Part, sizes: Array) -> "PartWithNull":
        """Attach null p-values to a part, given the value of its statistic in each draw."""
        part = part.as_arrays()
        return cls(part, part.rough_p_values(sizes).astype(np.float32))

    @classmethod
    def none(cls, unit: Array) -> "PartWithNull":
        """Return a part that never rejects."""
        return cls(Part.none(unit), namespace(unit).ones(DRAWS, np.float32))


class Multipliers(NamedTuple):
    """Random signs, shared by all tests so that their null draws are dependent as the tests are.

    Subjects are first summed into buckets, so that the cost of the draws does not grow with the
    cohort.

    Attributes:
        subject: One sign for each subject or cluster, applied before the buckets are summed.
        bucket: The signs that make the draws, as bucket x draw.
        clusters: The subjects' clusters, if there are any.
    """

    subject: Array
    bucket: Array
    clusters: Clusters | None

    @classmethod
    def draw(cls, subjects: int, seed: int, clusters: Clusters | None) -> "Multipliers":
        """Draw the signs from a seed."""
        rng = Stream.MULTIPLIERS.generator(seed)
        signs = np.array([-1, 1], np.int8)
        subject_signs = rng.choice(signs, subjects if clusters is None else len(clusters.starts))
        return cls(subject_signs, rng.choice(signs, (_BUCKETS, DRAWS)).astype("f4"), clusters)

    def squares(self, terms: Array) -> Array:
        """Return null draws of each direction's squared z statistic, as direction x draw.

        ``terms`` holds the independent terms of each direction's sum, one for each subject or
        cluster.
        """
        signed = pad(terms * self.subject, _BUCKETS * -(-terms.shape[1] // _BUCKETS), axis=1)
        sums = _unit_rows(signed.reshape(len(terms), -1, _BUCKETS).sum(1))
        return (sums.astype(np.float32) @ self.bucket) ** 2


def _unit_rows(rows: Array) -> Array:
    xp = namespace(rows)
    return rows * ratio(1, xp.sqrt(xp.einsum("kn,kn->k", rows, rows)))[:, None]


def chi_squared_like(terms: Array) -> tuple[Array, Array]:
    """Return the scale and degrees of freedom of a chi-squared approximation to a sum of squares.

    The statistic is the squared norm of the row sums of ``terms``, which is direction x subject.
    The approximation matches its variance and skewness under random signs. A subject's products
    with itself are constant, so they are left out of both, which matters where directions outnumber
    subjects.
    """
    xp = namespace(terms)
    with_itself = xp.einsum("kn,kn->n", terms, terms)
    if len(terms) > terms.shape[1]:
        gram = terms.T @ terms
        with_all = xp.einsum("ij,ij->i", gram, gram)
    else:
        gram = terms @ terms.T
        with_all = xp.einsum("kn,kn->n", gram @ terms, terms)
    second_moment = (with_all.sum() - with_itself @ with_itself).clip(_LEAST_SECOND_MOMENT)
    third_moment = (
        xp.vdot(gram @ gram, gram) - 3 * with_itself @ with_all + 2 * with_itself @ with_itself**2
    )
    df = (second_moment * (second_moment / third_moment.clip(_LEAST_THIRD_MOMENT)) ** 2).clip(
        1, terms.any(1).sum().clip(1)
    )
    return xp.sqrt(second_moment / df), df


class PredictionError(NamedTuple):
    """What the prediction without the group leaves unexplained, at one time.

    Attributes:
        values: The errors: the outcome less that prediction, residualised on the kept features'
            terms.
        squares: The squared errors, corrected for their leverage in that regression.
        variance: The squared errors as a regression on the prediction models them.
        weight: Each subject's weight in a covariance.
        cost: The squared weight, over the importance of a unit change in the subject's risk, as
            measure x subject. It turns a covariance into a lower limit for the importance.
        multipliers: The random signs for the null draws.
    """

    values: Array
    squares: Array
    variance: Array
    weight: Array
    cost: Array
    multipliers: Multipliers

    def _unit(self, direction: Array) -> Array:
        """Return the least importance that gives a covariance of one, for each measure.

        The bound is the Cauchy-Schwarz inequality.
        """
        return ratio(1, self.cost @ direction**2)

    def family(
        self, directions: Array, real: Array, misfit: Array, share: Array, among: Array | None
    ) -> PartWithNull:
        """Test a family of directions, and return two parts.

        The first is the largest squared z statistic. The second is the sum of their squares, which
        is tested only if there are several.

        Args:
            directions: The family, as direction x subject.
            real: A mask of the directions that are not padding.
            misfit: The covariance of the prediction's error with the nonlinear part of each
                direction's fit on the kept features (``Residuals.formula``).
            share: The family's share of the level.
            among: If the directions were picked as the likeliest of a larger number, that number.
                Their sum of squares is then not tested.
        """
        xp = namespace(self)
        none = PartWithNull.none(self.cost[:, 0])
        count = real.sum()
        if not len(real):
            return stack([none, none])
        # The robust variance is too small where a few subjects carry a direction and happen to
        # agree, and the modelled one where the direction changes the variance.
        robust, modelled = (
            self.weight**2 * xp.stack([self.squares, self.variance])
        ) @ directions.T**2
        terms = directions * (self.weight * self.values)
        clusters = self.multipliers.clusters
        independent_terms = independent(terms, clusters)
        if clusters is not None:
            design_effect = ratio((independent_terms**2).sum(1), (terms**2).sum(1))
            robust, modelled = robust * design_effect, modelled * design_effect
        # An oracle that errs along the nonlinear terms that the residualiser found will also err
        # along those that it missed, so a share of that error counts as noise.
        precision = ratio(1, xp.sqrt(xp.maximum(robust, modelled) + (_UNKNOWN * misfit) ** 2))
        z = terms.sum(1) * precision
        null = self.multipliers.squares(independent_terms)
        tests_sum = (count > 1) & (among is None)
        level_divisor = (1 + tests_sum) * ratio(1, share)

        def largest() -> PartWithNull:
            best = abs(z).argmax()
            factor = level_divisor * (count if among is None else among)
            unit = self._unit(directions[best] * precision[best])
            return PartWithNull.from_null_sizes(
                Part(z[best] ** 2, 0, 1, 1, factor, unit), null.max(0)
            )

        def sum_of_squares() -> PartWithNull:
            spread = self.weight * xp.sqrt(self.squares + self.variance)
            scale, df = chi_squared_like(
                _unit_rows(directions * spread if clusters is None else independent_terms)
            )
            mean = robust @ precision**2
            unit = z @ z * self._unit((z * precision) @ directions)
            part = Part(z @ z, mean - scale * df, scale, df, level_divisor, unit)
            return PartWithNull.from_null_sizes(part, null.sum(0) - count + mean)

        sum_part = (
            none
            if among is not None or len(real) == 1
            else cond(tests_sum, sum_of_squares, lambda: none)
        )
        return stack([cond(count > 0, largest, lambda: none), sum_part])

    def learned(self, gap: Array, guard: float, share: Array) -> PartWithNull:
        """Test the direction that the oracles found, by its guarded gain in squared error.

        ``gap`` is the prediction with the group less the prediction without it. The error is taken
        from halfway between the two. Otherwise the noise of the prediction without the group would
        be in both factors of the covariance.
        """
        xp = namespace(self)
        terms = self.weight * gap * (2 * self.values - gap)
        noise = self.weight * (self.squares - self.squares @ self.weight / self.weight.sum())
        independent_terms, noise = (
            independent(a, self.multipliers.clusters) for a in (terms, noise)
        )
        precision = ratio(
            1, xp.sqrt(independent_terms @ independent_terms + 4 * guard**2 * (noise @ noise))
        )
        size = (terms.sum() * precision).clip(0) ** 2
        unit = self._unit(2 * gap * precision)
        return stack(
            [PartWithNull.from_null_sizes(Part(size, 0, 1, 1, 0.5 / share, unit), xp.zeros(DRAWS))]
        )
