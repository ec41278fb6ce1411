"""Uncertainty about what is too fine for the default model's terms, such as a sharp cut-off.

A finite basis leaves out the fine terms of the prior that it approximates, so credible bands from
it alone are too narrow wherever the truth is rough. A sparse Gaussian process mends that by adding
the variance of what was left out to its predictions, and this module does the same. Each draw's
index gains a random wave in the numeric columns, about as large as the finest terms that the data
support. The wave vanishes where those terms do, and it averages out over subjects. It has no part
in the likelihood.

``learners.bayesian`` draws the waves after sampling, and ``model.DrawPredictor`` adds them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesstack.bayes.design import Design
from bayesstack.bayes.products import membership, plan
from bayesstack.compute.arrays import Array
from bayesstack.core.numbers import ratio

# Each draw sums this many waves. More make the sum closer to normal, and prediction slower.
_WAVES = 4
# A column's curves count as fine from this position on, which gives the last three of seven.
_FIRST_FINE_CURVE = 4
# This is the waves' typical frequency, in cycles per standard deviation of a column. The finest
# curve has about 0.85.
_FREQUENCY = 0.65
# The waves' standard deviation is this multiple of the size of the finest terms, whose posterior
# means are shrunk. It was chosen on simulated cohorts of the steps and Beta designs, on which
# benchmarks/bands.py measures the bands' coverage.
_SIZE = 1.2


def _of_steps(squares: np.ndarray, n_leading: int) -> np.ndarray:
    """Weight the products' squared coefficients by how far they are evidence of steps.

    A plain pair counts for nothing, and a triple of steps counts in full. A pair of steps is much
    like the plain pair of the same columns, and takes part of a smooth interaction from it. It
    therefore counts by its share of the two squares.
    """
    kind = plan(n_leading)[1]
    plain_pairs, step_pairs, triples = (squares[:, kind == k] for k in range(3))
    return np.hstack(
        [0 * plain_pairs, step_pairs * ratio(step_pairs, step_pairs + plain_pairs), triples]
    )


class Detail(NamedTuple):
    """The random waves of a batch of regressions.

    Attributes:
        variance: How much of the waves' variance runs along each leading column.
        frequencies: The frequency that each wave would have along a column, if that column had all
            of the variance.
        phases: Each wave's phase, in cycles.
    """

    variance: Float[Array, "regression leading"]
    frequencies: Float[Array, "draw wave leading"]
    phases: Float[Array, "draw wave"]

    @classmethod
    def draw(
        cls,
        design: Design,
        leading: np.ndarray,
        sites: dict[str, np.ndarray],
        rng: np.random.Generator,
    ) -> "Detail":
        """Draw waves for each posterior draw, sized by the posterior means of the finest terms.

        ``sites`` holds the default model's draws, as regression x chain x draw x ..., and
        ``leading`` holds each regression's leading columns.
        """
        curve, interaction = (sites[name].mean((1, 2)) ** 2 for name in ("curve", "interaction"))
        # This mask is regression x curve x leading column.
        is_curve_of = np.array(design.curve_columns, int)[:, None] == leading[:, None]
        fine_squares = curve * (design.curve_places >= _FIRST_FINE_CURVE)
        variance = np.einsum("rc,rcl->rl", fine_squares, is_curve_of)
        # A product of steps divides its variance among its numeric columns.
        shares = membership(leading.shape[1]) * is_curve_of.any(1, keepdims=True)
        shares = shares / shares.sum(2, keepdims=True).clip(1)
        variance += np.einsum("rp,rpl->rl", _of_steps(interaction, leading.shape[1]), shares)
        shape = int(np.prod(sites["curve"].shape[1:3])), _WAVES
        frequencies = _FREQUENCY * rng.standard_normal((*shape, leading.shape[1]))
        return cls(_SIZE**2 * variance, frequencies, rng.uniform(size=shape))

    def at(self, design: Design, draw: Array, regression: Array) -> Float[Array, " subject"]:
        """Return what one draw's waves add to each subject's index in one regression."""
        variance = self.variance[regression]
        frequencies = self.frequencies[draw] * jnp.sqrt(variance / (variance.sum() + 1e-30))
        cycles = frequencies @ design.features[:, design.leading].T + self.phases[draw][:, None]
        # A wave made of parabolic arcs is nearly a sine, and far quicker. Its variance is 8 / 15.
        place = 2 * (cycles - jnp.round(cycles))
        waves = 4 * place * (1 - abs(place))
        return jnp.sqrt(variance.sum() * 15 / 8 / len(waves)) * waves.sum(0)
