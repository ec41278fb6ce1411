"""Products of columns, from which a model can build interactions."""

from itertools import combinations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bayesstack.compute.arrays import Array

MOST_LEADING = 14
"""How many columns are multiplied in pairs."""

KINDS = "pair", "step pair", "step triple"
"""A step is a smoothed sign: is the value above its mean?"""

# Saved coefficients rest on these two, so a change needs a migration.
_MOST_IN_TRIPLES, _SHARPNESS = 6, 3.0


def plan(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The products of so many columns: each one's three members, and its place in ``KINDS``.

    A pair has ``count`` as its third member. Only the first few columns are in triples.
    """
    pairs = [(*pair, count) for pair in combinations(range(count), 2)]
    triples = list(combinations(range(min(count, _MOST_IN_TRIPLES)), 3))
    members = np.array(pairs + pairs + triples, int).reshape(-1, 3)
    return members, np.repeat(np.arange(len(KINDS)), [len(pairs), len(pairs), len(triples)])


def membership(count: int) -> np.ndarray:
    """Product x leading column: 1 for the columns in each."""
    return 1.0 * (plan(count)[0][..., None] == np.arange(count)).any(1)


def products_of(columns: Float[Array, "subject leading"]) -> Float[Array, "subject product"]:
    """The products of standardised columns, in the order of ``plan``."""
    members, kind = plan(columns.shape[1])
    steps = jnp.tanh(_SHARPNESS * columns) / 0.87
    one = jnp.ones((len(columns), 1), steps.dtype)
    table = jnp.hstack([columns, one, steps, one])
    first, second, third = (members + (kind > 0)[:, None] * (columns.shape[1] + 1)).T
    return table[:, first] * table[:, second] * table[:, third]
