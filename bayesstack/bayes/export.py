"""Draws as an ArviZ DataTree."""

from typing import Any

import arviz_base
import numpy as np
import pandas as pd
from xarray import DataTree

from bayesstack.bayes.design import Design

_DEFAULT_DIMS = {
    "baseline": ["time_basis"],
    "linear": ["feature"],
    "curve": ["curve_term"],
    "varying": ["feature", "trend"],
}


def to_datatree(
    draws: dict[str, np.ndarray],
    diverging: np.ndarray,
    regressions: dict[str, int],
    design: Design,
    log_likelihood: np.ndarray,
    subjects: pd.Index,
) -> DataTree:
    """Name each variable ``regression.site``, and each axis that runs over features or curves."""
    curves = pd.Series([design.labels[j] for j in design.curve_columns], dtype="str")
    coords: dict[str, Any] = {
        "subject": subjects.to_numpy(),
        "feature": list(design.labels),
        "curve_term": [
            f"{c} {k + 1}" for c, k in zip(curves, curves.groupby(curves).cumcount(), strict=True)
        ],
        "trend": ["linear", "quadratic"],
        "time_basis": list(range(draws["baseline"].shape[-1])),
    }
    posterior, dims = {}, {"outcome": ["subject"]}
    for site, values in draws.items():
        axes, shape = _DEFAULT_DIMS.get(site, []), values.shape[3:]
        if shape != tuple(len(coords[axis]) for axis in axes):
            axes = [f"{site}_dim_{k}" for k in range(len(shape))]
            if shape and shape[0] == len(design.labels):
                axes[0] = "feature"
        for name, k in regressions.items():
            if values.size:
                posterior[f"{name}.{site}"], dims[f"{name}.{site}"] = values[k], axes
    groups = {
        "posterior": posterior,
        "sample_stats": {"diverging": diverging[list(regressions.values())].any(0)},
        "log_likelihood": {"outcome": log_likelihood},
    }
    return arviz_base.from_dict(groups, coords=coords, dims=dims)
