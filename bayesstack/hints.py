"""The types of what users pass, for the signatures of public functions.

They say what is accepted. The readers in ``data`` check the values themselves.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jax
    import pandas as pd
    from narwhals.typing import IntoDataFrame, IntoSeries
    from numpy.typing import ArrayLike

type Table = pd.DataFrame | IntoDataFrame | ArrayLike
"""A row for each subject: a pandas or polars frame, an Arrow table, or a 2-D array."""

type Column = pd.Series | IntoSeries | ArrayLike
"""One value for each subject."""

type OutcomeLike = Table | Column
"""A censored outcome, as ``surv`` makes it; or, where that is allowed, a column of numbers."""

type Times = ArrayLike
"""One time, or several."""

type Names = Hashable | Iterable[Hashable]
"""The name of one column or status value, or several."""

type Groups = Names | Mapping[Hashable, Names]
"""Columns that are each a group, or a mapping from a group's label to its columns."""

type Folds = int | Column
"""A number of folds, or a fold's label for each subject."""

type Seed = int | jax.Array | None
"""A whole number or a JAX key. ``None`` gives other random numbers in each call."""
