"""Doubt about what is too fine for the default model's terms, such as a sharp cut-off.

A finite basis leaves out the tail of the prior that it stands for, and bands from it alone are too
narrow wherever the truth is rough. A sparse Gaussian process mends that by adding the variance of
what was left out to its predictions, and so does this. Each draw's index gains a random wave in
the numeric columns, about as large as the finest terms that the data support. The wave vanishes
where those do, and it averages out over subjects. It has no part in the likelihood.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesstack.bayes.design import Design
from bayesstack.bayes.products import membership, plan
from bayesstack.compute.arrays import Array
from bayesstack.core.numbers import ratio

_WAVES = 4
_FIRST_FINE_CURVE = 4
_FREQUENCY = 0.65  # in cycles per standard deviation, where the finest curve has about 0.85
_SIZE = 1.2  # over that of the finest terms, whose posterior means are shrunk


def _of_steps(squares: np.ndarray, leading: int) -> np.ndarray:
    """The products' squared coefficients, as far as they are evidence of steps.

    A pair of steps is much like the plain pair, and takes some of a smooth interaction from it. So
    it counts by its share of the two.
    """
    kind = plan(leading)[1]
    plain, steps, triples = (squares[:, kind == k] for k in range(3))
    return np.hstack([0 * plain, steps * ratio(steps, steps + plain), triples])


class Detail(NamedTuple):
    """The waves of a batch of regressions.

    Attributes:
        variance: How much of the waves' variance runs along each leading column.
        frequencies: Those of each draw's waves, if one column had all of the variance.
        phases: Their phases, in cycles.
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
        """From the default model's draws, which are regression x chain x draw x ..."""
        curve, interaction = (sites[name].mean((1, 2)) ** 2 for name in ("curve", "interaction"))
        is_own = np.array(design.curve_columns, int)[:, None] == leading[:, None]
        fine = curve * (design.curve_places >= _FIRST_FINE_CURVE)
        variance = np.einsum("rc,rcl->rl", fine, is_own)
        # A product of steps divides its variance among its numeric columns.
        shares = membership(leading.shape[1]) * is_own.any(1, keepdims=True)
        shares = shares / shares.sum(2, keepdims=True).clip(1)
        variance += np.einsum("rp,rpl->rl", _of_steps(interaction, leading.shape[1]), shares)
        shape = int(np.prod(sites["curve"].shape[1:3])), _WAVES
        frequencies = _FREQUENCY * rng.standard_normal((*shape, leading.shape[1]))
        return cls(_SIZE**2 * variance, frequencies, rng.uniform(size=shape))

    def at(self, design: Design, draw: Array, regression: Array) -> Float[Array, " subject"]:
        """What one draw adds to each subject's index."""
        variance = self.variance[regression]
        frequencies = self.frequencies[draw] * jnp.sqrt(variance / (variance.sum() + 1e-30))
        cycles = frequencies @ design.features[:, design.leading].T + self.phases[draw][:, None]
        # Arcs of parabolas are nearly a sine and far quicker. Their variance is 8 / 15.
        place = 2 * (cycles - jnp.round(cycles))
        waves = 4 * place * (1 - abs(place))
        return jnp.sqrt(variance.sum() * 15 / 8 / len(waves)) * waves.sum(0)
