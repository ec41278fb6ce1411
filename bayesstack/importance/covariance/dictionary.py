"""The dictionary of functions of single columns, from which the covariance test is built.

The functions of a group's columns are the effects that the test looks for. The functions of the
kept columns are what the residualiser explains those with. ``VariationSearch`` fits one dictionary
for all groups, from the features alone.
"""

from dataclasses import dataclass, field

import jax
import numpy as np

from bayesstack.compute.arrays import Array, kept, namespace, take, widened
from bayesstack.compute.control import cond
from bayesstack.core.numbers import by_precision, ratio
from bayesstack.core.sample import Sample
from bayesstack.learners.smooth.basis import RAW, SQUARE, Basis

# A column has at most this many curved functions. More could follow wavier effects, at more cost.
_MOST_CURVES = 6
# A very large table gets fewer curves, to keep the dictionary within about this many numbers.
_MOST_NUMBERS = 60_000_000
# Where trends outnumber half the subjects, principal components replace them: one for each so many
# effective subjects, up to a limit. More components explain more, and use up more degrees of
# freedom.
_SUBJECTS_PER_COMPONENT = 8
_MOST_COMPONENTS = 50
# A row is taken to be constant if its standard deviation is at most this share of its mean, in
# float64 and in float32.
_CONSTANT_DOUBLE = 1e-9
_CONSTANT_SINGLE = 1e-5
_ROUNDING = 1e-3  # This keeps rounding in the effective size from deciding a comparison with it.


def standardise(rows: Array, weight: Array) -> Array:
    """Give each row mean 0 and variance 1, under weights that sum to one.

    A constant row becomes zeros.
    """
    xp = namespace(rows, weight)
    mean = rows @ weight
    rows = rows - mean[:, None]
    scale = xp.sqrt(xp.einsum("kn,kn,n->k", rows, rows, weight))
    rows /= xp.where(
        scale > by_precision(scale, _CONSTANT_DOUBLE, _CONSTANT_SINGLE) * abs(mean), scale, np.inf
    )[:, None]
    return rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dictionary:
    """Standardised functions of single columns. A constant column has none.

    A column's *trend* is itself or, if it is skewed, its normal score, and its *bend* is the square
    of that. Its other functions, the *curves*, are cosines, and a skewed column itself.

    Attributes:
        rows: The functions' values as function x subject, with rows of zeros as padding.
        source: The encoded column behind each function, or -1 for padding.
        owner: The feature behind each function. The levels of a category share one.
        is_bend: A mask of the functions that are bends.
        trends: Each trend's position among the functions. Where there is no trend it is 0, which is
            a row of padding.
        order: The subjects sorted by each trend, as trend x rank.
        loadings: The trends' principal components as component x trend, if there can be too many
            trends to regress on.
        weight: The subjects' weights, which sum to one.
        size: The effective number of subjects.
        each: The most functions that a column has.
    """

    rows: Array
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
        """Build the dictionary of a sample's features. A very large table gets fewer curves."""
        values = sample.values
        weight = sample.weight / sample.weight.sum()
        curves = int(np.clip(_MOST_NUMBERS // max(values.size, 1) - 2, 0, _MOST_CURVES))
        basis = Basis.fit(values, weight, curves)
        size = 1 / (weight @ weight)
        if sample.cluster is not None:  # The weights were scaled down by the design effect.
            size = min(size, sample.weight.sum())
        component_count = min(int(size / _SUBJECTS_PER_COMPONENT) + 1, _MOST_COMPONENTS) * (
            len(basis.transformed_columns) > max(size / 2, 1)
        )
        # The constant and the padding become rows of zeros.
        rows = standardise(basis.columns(values), weight)
        arrays = basis, rows, sample.features.owner, weight, size
        return _dictionary(*arrays, components=int(component_count), each=2 + curves)

    def functions_of(self, columns: Array) -> Array:
        """Return a mask of the functions of the encoded columns in a mask."""
        return columns[self.source] & (self.source >= 0)

    def trends_of(self, columns: Array) -> Array:
        """Return a mask of the trends of the encoded columns in a mask."""
        return self.functions_of(columns)[self.trends]

    def strength(self, values: Array) -> Array:
        """Return the squared correlations of some variables with the functions.

        The result is variable x function.
        """
        return ((standardise(values, self.weight) * self.weight) @ self.rows.T) ** 2

    @property
    def most_linear(self) -> int:
        """The most rows that ``linear_part`` can return."""
        count = len(self.trends)
        return count if self.loadings is None else min(count, max(len(self.weight) // 2, 1))

    def linear_part(self, columns: Array) -> tuple[Array, Array]:
        """Return the linear terms of the masked columns as rows, and how many they are.

        The terms are the columns' trends. If those outnumber half the subjects, the terms are
        instead these columns' contributions to the principal components.
        """
        chosen = self.trends_of(columns)
        most = self.most_linear
        loadings = self.loadings

        def trends() -> tuple[Array, Array]:
            return self.rows[kept(chosen, most).gather(self.trends)], chosen.sum()

        def components() -> tuple[Array, Array]:
            rows = (loadings[:most] * chosen) @ self.rows[self.trends]  # type: ignore[index]
            return widened(rows, most), 0 * chosen.sum() + len(rows)

        if loadings is None:
            return trends()
        return cond(chosen.sum() <= (self.size / 2 + _ROUNDING).clip(1), trends, components)


def _principal_components(rows: Array, count: int) -> Array:
    """Return the leading left singular vectors, as rows, from the smaller Gram matrix."""
    xp = namespace(rows)
    if len(rows) <= rows.shape[1]:
        return xp.linalg.eigh(rows @ rows.T)[1].T[-count:]
    vectors = xp.linalg.eigh(rows.T @ rows)[1].T[-count:] @ rows.T
    return ratio(vectors, xp.linalg.norm(vectors, axis=1, keepdims=True))


def _dictionary(
    basis: Basis, rows: Array, owner: Array, weight: Array, size: Array, **static: int
) -> Dictionary:
    xp = namespace(rows)
    source = xp.where(basis.shape >= RAW, basis.source, -1)
    trends = rows[basis.transformed_columns]
    loadings = None
    if static["components"]:
        loadings = _principal_components(trends * xp.sqrt(weight), static["components"])
    return Dictionary(
        rows,
        source,
        take(owner, source),
        basis.shape == SQUARE,
        basis.transformed_columns,
        xp.argsort(trends, axis=1).astype(np.int32),
        loadings,
        weight,
        size,
        static["each"],
    )
