"""Basis columns for each feature: standardised, robustly transformed, and curved."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from bayesstack.data.folds import weighted_quantiles

ONE, RAW, SCORE, SQUARE, WAVE = range(5)
"""What a column is. ``WAVE + k`` is the cosine with k + 1 half-periods over the feature."""

_LEVELS = special.ndtr(np.linspace(-3, 3, 25))


def standardisation(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted means and standard deviations. A constant column's scale is infinite."""
    share = weight / weight.sum()
    centre = share @ values
    scale = np.sqrt(share @ (values - centre) ** 2)
    return centre, np.where(scale > 1e-12 * np.abs(centre), scale, np.inf)


@dataclass(frozen=True)
class Basis:
    """A dictionary of columns, learned from the features alone.

    Each feature has a *carrier*: itself, standardised, or its normal score if it is skewed or has
    outliers. Curves and products are built from the carrier, held within its training range.

    Attributes:
        centre: Each feature's mean.
        scale: Each feature's standard deviation.
        knots: Feature x knot: standardised values, which ``scores`` maps to the carrier.
        scores: The carrier at each knot.
        source: The feature behind each column.
        shape: What each column is, such as ``RAW``. Column 0 is ``ONE``.
        carriers: The columns that are carriers.
    """

    centre: np.ndarray
    scale: np.ndarray
    knots: np.ndarray
    scores: np.ndarray
    source: np.ndarray
    shape: np.ndarray
    carriers: np.ndarray

    @classmethod
    def fit(
        cls, values: np.ndarray, weight: np.ndarray, curves: int, *, scores: bool = True
    ) -> "Basis":
        """Learn up to ``curves`` curved columns a feature, and normal scores if asked."""
        values, weight = values[weight > 0], weight[weight > 0]
        centre, scale = standardisation(values, weight)
        knots, carried = np.zeros((2, values.shape[1], len(_LEVELS) * scores))
        columns, carriers = [(0, ONE)], []
        for j in np.flatnonzero(np.isfinite(scale)).tolist():
            columns.append((j, RAW))
            if scores:
                distinct, position = np.unique(values[:, j], return_inverse=True)
                share = np.bincount(position, weight) / weight.sum()
                if len(distinct) == 2:  # a rare indicator would otherwise dominate every product
                    scale[j] = max(scale[j], 0.25 * np.ptp(distinct))
                z = (distinct - centre[j]) / scale[j]
                knots[j] = carried[j] = np.linspace(z[0], z[-1], len(_LEVELS))
                if len(z) > 2 and (abs(share @ z**3) > 0.8 or share @ z**4 > 5):
                    at = weighted_quantiles(np.arange(len(z)), share, _LEVELS)
                    normal = special.ndtri((np.cumsum(share) - share / 2).clip(1e-9, 1 - 1e-9))
                    whole = np.interp(z, z[at], normal[at])
                    if whole[-1] > whole[0]:
                        middle, spread = standardisation(whole[:, None], share)
                        knots[j], carried[j] = z[at], (normal[at] - middle) / max(spread[0], 0.5)
                        columns.append((j, SCORE))
            carriers.append(len(columns) - 1)
            if curves:
                # The first wave is nearly the carrier, so it goes first when there is no room.
                shapes = [SQUARE, WAVE + 1, WAVE + 2, WAVE, *range(WAVE + 3, WAVE + curves)]
                columns += [(j, shape) for shape in shapes[: min(curves, len(distinct) - 2)]]
        source, shape = np.array(columns, int).T
        return cls(centre, scale, knots, carried, source, shape, np.array(carriers, int))

    def _traced_columns(self, values: jax.Array) -> jax.Array:
        standard = carrier = ((values - self.centre) / self.scale).T
        if not len(self.carriers):
            return jnp.ones((1, len(values)))
        if self.knots.size:
            carrier = jax.vmap(jnp.interp)(standard, self.knots, self.scores)
        raw, carrier, shape = standard[self.source], carrier[self.source], self.shape[:, None]
        wave = np.sqrt(2) * jnp.cos((shape - WAVE + 1) * np.pi * jax.scipy.special.ndtr(carrier))
        plain = {
            ONE: jnp.ones_like(raw),
            RAW: raw,
            SCORE: carrier,
            SQUARE: (carrier**2 - 1) / 2**0.5,
        }
        return jnp.select([shape == kind for kind in plain], list(plain.values()), wave)

    def columns(self, values: Any) -> Any:
        """The basis at some rows, as column x subject, in NumPy or in JAX as they are."""
        if isinstance(values, jax.Array):
            return self._traced_columns(values)
        standard = np.ascontiguousarray(((values - self.centre) / self.scale).T)
        out = np.ones((len(self.source), len(values)))
        last = -1
        for k, (j, shape) in enumerate(zip(self.source, self.shape, strict=True)):
            if shape == RAW:
                out[k] = standard[j]
            elif shape != ONE:
                if j != last:
                    last, carrier = j, np.interp(standard[j], self.knots[j], self.scores[j])
                    waves = [np.ones(len(values))]
                if shape >= WAVE and len(waves) == 1:
                    waves.append(np.cos(np.pi * special.ndtr(carrier)))
                while len(waves) <= shape - WAVE + 1:  # Chebyshev's recurrence spares the cosines
                    waves.append(2 * waves[1] * waves[-1] - waves[-2])
                if shape >= WAVE:
                    out[k] = np.sqrt(2) * waves[shape - WAVE + 1]
                else:
                    out[k] = carrier if shape == SCORE else (carrier**2 - 1) / np.sqrt(2)
        return out
