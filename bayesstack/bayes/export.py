"""Draws as the groups of an ArviZ DataTree."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray

from bayesstack.errors import InputError

type Axes = dict[str, Sequence[Hashable]]


class RegressionSites(NamedTuple):
    """What is needed to label one regression's sites.

    Attributes:
        name: The prefix of its variables.
        axes: What the model gave to ``label_axes``.
        columns: The labels of its design's columns.
    """

    name: str
    axes: dict[str, Axes]
    columns: tuple[str, ...]

    def _axes_of(self, site: str, shape: tuple[int, ...]) -> Axes:
        if site == "baseline":
            return {"time_basis": range(shape[0])}
        if not self.axes:  # the model names none, and an axis as long as the columns is theirs
            return {"feature": self.columns} if shape[:1] == (len(self.columns),) else {}
        axes = self.axes.get(site, {})
        sizes = tuple(map(len, axes.values()))
        if sizes[: len(shape)] != shape[: len(sizes)]:
            raise InputError(
                f"The site {site!r} has shape {shape}, but label_axes gave it {sizes} labels."
            )
        return dict(list(axes.items())[: len(shape)])

    def variables(self, sites: dict[str, np.ndarray]) -> dict[str, xarray.DataArray]:
        """From each site's chain x draw x ... to variables named ``regression.site``."""
        found = {}
        for site, values in sites.items():
            if values.size:
                axes, name = self._axes_of(site, values.shape[2:]), site.replace("/", ".")
                rest = [f"{name}_dim_{k}" for k in range(len(axes), values.ndim - 2)]
                coords = {axis: list(labels) for axis, labels in axes.items()}
                found[f"{self.name}.{name}"] = by_draw(values, [*axes, *rest], coords)
        return found


def by_draw(values: np.ndarray, dims: list[str], coords: dict) -> xarray.DataArray:
    """Values that lead with the chain and the draw. Axes with no labels are numbered."""
    dims = ["chain", "draw", *dims]
    numbers = {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=True)}
    return xarray.DataArray(values, numbers | coords, dims)


def joined(variables: dict[str, xarray.DataArray]) -> xarray.Dataset:
    """One group. An axis whose labels differ from an earlier one's takes its variable's name."""
    seen: dict[Hashable, np.ndarray] = {}
    apart = {}
    for name, values in variables.items():
        labels = {dim: values[dim].to_numpy() for dim in values.dims}
        clashes = [
            d for d, own in labels.items() if not np.array_equal(seen.setdefault(d, own), own)
        ]
        apart[name] = values.rename({dim: f"{name}.{dim}" for dim in clashes})
    return xarray.Dataset(apart)


def sample_stats(statistics: list[dict[str, np.ndarray]]) -> xarray.Dataset:
    """Those of all regressions, as of one chain over all their parameters."""
    combine: dict[str, Any] = {"diverging": np.any, "acceptance_rate": np.mean, "step_size": np.min}
    return xarray.Dataset({
        name: by_draw(combine.get(name, np.sum)([own[name] for own in statistics], axis=0), [], {})
        for name in statistics[0]
    })  # fmt: skip
