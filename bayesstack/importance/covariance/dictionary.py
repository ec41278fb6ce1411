"""Functions of the features: the effects that the test looks for, and what may explain them."""

from dataclasses import dataclass, field

import jax
import numpy as np

from bayesstack.compute.arrays import Array, kept, namespace, widened
from bayesstack.compute.control import cond
from bayesstack.compute.mapping import compiled
from bayesstack.core.numbers import by_precision, ratio
from bayesstack.core.sample import Sample
from bayesstack.learners.smooth.basis import RAW, SQUARE, Basis

_MOST_CURVES, _MOST_NUMBERS = 6, 60_000_000
_MOST_COMPONENTS = 50


def standardise(rows: Array, weight: Array) -> Array:
    """Each row with mean 0 and variance 1, under weights that sum to one; zeros if constant."""
    xp, mean = namespace(rows, weight), rows @ weight
    rows = rows - mean[:, None]
    scale = xp.sqrt(xp.einsum("kn,kn,n->k", rows, rows, weight))
    rows /= xp.where(scale > by_precision(scale, 1e-9, 1e-5) * abs(mean), scale, np.inf)[:, None]
    return rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dictionary:
    """Standardised functions of single columns. A constant column has none.

    A column's *trend* is itself or, if it is skewed, its normal score, and its *bend* is the square
    of that. Its other functions are cosines, and a skewed column itself.

    Attributes:
        rows: Function x subject, with zeros for those that are padding.
        single: For NumPy, the same in float32: enough for screening, where memory's speed tells.
        source: The encoded column behind each function; -1 for padding.
        owner: The feature behind it.
        is_bend: Which are bends.
        trends: Which function each trend is; 0, which is padding, for none.
        order: Trend x rank: the subjects, sorted by each.
        loadings: Component x trend: the principal components, if there can be too many trends.
        weight: The subjects' weights, which sum to one.
        size: The effective number of subjects.
        each: The most functions that a column has.
    """

    rows: Array
    single: Array | None
    source: Array
    owner: Array
    is_bend: Array
    trends: Array
    order: Array
    loadings: Array | None
    weight: Array
    size: Array
    each: int = field(metadata={"static": True})

    @classmethod
    def fit(cls, sample: Sample) -> "Dictionary":
        """With fewer curves in a very large table."""
        values, weight = sample.values, sample.weight / sample.weight.sum()
        curves = int(np.clip(_MOST_NUMBERS // max(values.size, 1) - 2, 0, _MOST_CURVES))
        basis, size = Basis.fit(values, weight, curves), 1 / (weight @ weight)
        if sample.cluster is not None:  # the weights were scaled down by the design effect
            size = min(size, sample.weight.sum())
        count = min(int(size / 8) + 1, _MOST_COMPONENTS) * (
            len(basis.transformed_columns) > max(size / 2, 1)
        )
        arrays = basis, basis.columns(values), sample.features.owner, weight, size
        return _dictionary(*arrays, components=int(count), each=2 + curves)

    def functions_of(self, columns: Array) -> Array:
        """Which functions are those of the encoded columns in a mask."""
        return columns[self.source] & (self.source >= 0)

    def trends_of(self, columns: Array) -> Array:
        """Which trends are."""
        return self.functions_of(columns)[self.trends]

    def strength(self, values: Array) -> Array:
        """Variable x function: squared correlations."""
        rows = self.rows if self.single is None else self.single
        return ((standardise(values, self.weight) * self.weight).astype(rows.dtype) @ rows.T) ** 2

    @property
    def most_linear(self) -> int:
        """The most rows that ``linear_part`` has."""
        count = len(self.trends)
        return count if self.loadings is None else min(count, max(len(self.weight) // 2, 1))

    def linear_part(self, columns: Array) -> tuple[Array, Array]:
        """Those columns' trends or, if too many, their parts of the principal components.

        Their number comes with them.
        """
        chosen, most, loadings = self.trends_of(columns), self.most_linear, self.loadings

        def themselves() -> tuple[Array, Array]:
            return self.rows[kept(chosen, most).gather(self.trends)], chosen.sum()

        def components() -> tuple[Array, Array]:
            rows = (loadings[:most] * chosen) @ self.rows[self.trends]  # type: ignore[index]
            return widened(rows, most), 0 * chosen.sum() + len(rows)

        if loadings is None:
            return themselves()
        return cond(chosen.sum() <= (self.size / 2 + 1e-3).clip(1), themselves, components)


def _principal_components(rows: Array, count: int) -> Array:
    """The leading left singular vectors, as rows, from the smaller of the two Gram matrices."""
    xp = namespace(rows)
    if len(rows) <= rows.shape[1]:
        return xp.linalg.eigh(rows @ rows.T)[1].T[-count:]
    vectors = xp.linalg.eigh(rows.T @ rows)[1].T[-count:] @ rows.T
    return ratio(vectors, xp.linalg.norm(vectors, axis=1, keepdims=True))


@compiled
def _dictionary(
    basis: Basis, columns: Array, owner: Array, weight: Array, size: Array, **static: int
) -> Dictionary:
    xp, real = namespace(columns), basis.shape >= RAW
    rows, source = standardise(columns, weight) * real[:, None], xp.where(real, basis.source, -1)
    trends, loadings = rows[basis.transformed_columns], None
    if static["components"]:
        loadings = _principal_components(trends * xp.sqrt(weight), static["components"])
    return Dictionary(
        rows,
        rows.astype(np.float32) if xp is np else None,
        source,
        owner[source],
        basis.shape == SQUARE,
        basis.transformed_columns,
        xp.argsort(trends, axis=1).astype(np.int32),
        loadings,
        weight,
        size,
        static["each"],
    )
