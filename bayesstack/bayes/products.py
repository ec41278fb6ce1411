"""Products of columns, from which a model can build interactions.

``Design.for_fit`` computes them from a regression's leading columns, which are those most
associated with its outcome. ``default`` and ``detail`` use ``plan`` to tell what each product is.
"""

from itertools import combinations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesstack.compute.arrays import Array

MOST_LEADING = 14
"""The most columns that are multiplied in pairs. The number of products grows with its square."""

KINDS = "pair", "step pair", "step triple"
"""The kinds of product. A step is a smoothed sign, which tells if a value is above its mean."""

# Saved coefficients depend on the next three constants, so a change needs a migration.
# Triples are made from only this many of the leading columns.
_MOST_IN_TRIPLES = 6
# A step is tanh(_SHARPNESS * x). Raising this makes it more abrupt.
_SHARPNESS = 3.0
# Steps are divided by this, which is about their standard deviation when x is standard normal.
_STEP_SD = 0.87


def plan(count: int) -> tuple[np.ndarray, np.ndarray]:
    """List the products of ``count`` columns: their three members, and their places in ``KINDS``.

    A pair has ``count`` as its third member, which stands for a column of ones. Only the first few
    columns are in triples.
    """
    pairs = [(*pair, count) for pair in combinations(range(count), 2)]
    triples = list(combinations(range(min(count, _MOST_IN_TRIPLES)), 3))
    members = np.array(pairs + pairs + triples, int).reshape(-1, 3)
    return members, np.repeat(np.arange(len(KINDS)), [len(pairs), len(pairs), len(triples)])


def membership(count: int) -> np.ndarray:
    """Return a product x leading column matrix, with 1 where the column is in the product."""
    return 1.0 * (plan(count)[0][..., None] == np.arange(count)).any(1)


def products_of(columns: Float[Array, "subject leading"]) -> Float[Array, "subject product"]:
    """Return the products of standardised columns, in the order of ``plan``."""
    members, kind = plan(columns.shape[1])
    steps = jnp.tanh(_SHARPNESS * columns) / _STEP_SD
    ones = jnp.ones((len(columns), 1), steps.dtype)
    table = jnp.hstack([columns, ones, steps, ones])
    # Plain pairs read the first half of the table, and products of steps read the second.
    first, second, third = (members + (kind > 0)[:, None] * (columns.shape[1] + 1)).T
    return table[:, first] * table[:, second] * table[:, third]
