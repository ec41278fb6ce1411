"""The result of an importance analysis."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstack.errors import InputError, choose
from bayesstack.importance.curves.nuisance import FittedNuisance
from bayesstack.importance.oracles.fitted import FittedOracles
from bayesstack.importance.results.diagnostics import Diagnostics
from bayesstack.importance.results.difference import difference
from bayesstack.importance.results.influence import Influence
from bayesstack.importance.results.printout import sections
from bayesstack.importance.results.rows import AXES, first_positions
from bayesstack.text import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataArray

_MOST_FORESTS = 4


@dataclass(frozen=True, repr=False, eq=False)
class ImportanceResult(Report):
    """Importance of groups of features.

    Attributes:
        table: A row for each group, measure and time. ``estimate`` is ``large - small``, the two
            predictiveness values, where higher is better. Under ``guarded`` each allows for the
            learners' error, and ``achieved`` is the held-out gain with no allowance.
            ``lower_bound`` is the one-sided limit. ``p_value`` tests zero importance at one time,
            and ``p_overall`` at any time; the adjusted ones allow for the number of groups.
            ``large_cv`` and ``small_cv`` are the sets' plain cross-validated predictiveness.
            ``band_low`` and ``band_high`` hold at all of the times at once, and ``large_low`` and
            its like are limits for the two sets.
        diagnostics: Tables by name, on follow-up, features, folds, learners and tests.
        settings: The comparison, the mode of inference, alpha and the like.
        nuisance: The fitted curves, for reuse.
        oracle: The held-out predictions, for reuse.
        draws: The values of ``posterior``.
        cells: The values of ``influence``, for each feature set.
        keys: The measure, time and group of each row as the table was made, which is the order of
            ``draws`` and ``cells``. So the table may be sorted in place.
    """

    table: pd.DataFrame
    diagnostics: Diagnostics
    settings: dict[str, Any]
    nuisance: FittedNuisance | None = None
    oracle: FittedOracles | None = None
    draws: np.ndarray | None = None
    cells: Influence | None = None
    keys: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        if self.keys is None:
            object.__setattr__(self, "keys", self.table[AXES].copy())

    def _positions(self) -> np.ndarray:
        assert self.keys is not None
        return first_positions(self.table, self.keys)

    def unsorted(self) -> pd.DataFrame:
        """A copy of the table with its rows in their original order."""
        return self.table.iloc[np.argsort(self._positions())].reset_index(drop=True)

    def _labelled(self, values: np.ndarray, first: dict[str, Any], name: str) -> "DataArray":
        """An array that ends in measure x time x group, in the order that the table now has."""
        import xarray

        places = np.unravel_index(self._positions(), values.shape[-3:])
        coords = first | {axis: np.asarray(self.table[axis].unique()) for axis in AXES}
        chosen = values[..., *np.ix_(*map(pd.unique, places))]
        return xarray.DataArray(chosen, coords, list(coords), name)

    @property
    def influence(self) -> "DataArray | None":
        """Each subject's influence on ``achieved``, over subject, measure, time and group.

        It is the subject's weight times the derivative in that weight, averaged over any repeats.
        So a sum of squares is a variance with no guard, and a sum of products is a covariance.
        With clusters, first sum within the coordinate ``cluster``.
        Permutation importance, and a result saved by version 0.1, have none.
        """
        if self.cells is None:
            return None
        subjects = {"subject": self.cells.subjects.to_numpy()}
        values = self._labelled(self.cells.by_group(), subjects, "influence")
        cluster = self.cells.cluster
        return values if cluster is None else values.assign_coords(cluster=("subject", cluster))

    @property
    def posterior(self) -> "DataArray | None":
        """With a Bayesian nuisance, the importance over weights, draw, measure, time and group.

        ``weights="equal"`` shows how far the curves' uncertainty alone moves the estimate.
        ``weights="bootstrap"`` is a posterior for the importance. It is not a test of zero.
        """
        if self.draws is None:
            return None
        coords = {"weights": ["equal", "bootstrap"], "draw": np.arange(self.draws.shape[1])}
        return self._labelled(self.draws, coords, "importance")

    def predictions(
        self, group: Hashable, target: str = "mean", repeat: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A group's held-out predictions from its large and small sets, each subject x time.

        ``target`` is ``"mean"`` for risks or an uncensored outcome's mean, ``"restricted_mean"``
        or ``"ranking"``, as far as the measures needed them. The folds are ``oracle.folds``.
        """
        if self.oracle is None:
            raise InputError("This result fitted no oracles, so it has no predictions.")
        if (sets := self.oracle.comparisons).shares is not None:
            raise InputError("A Shapley share averages many sets, so it has no two predictions.")
        k = choose("group", group, {label: k for k, label in enumerate(sets.labels)})
        values = choose("target", target, self.oracle.fits[repeat].predictions)
        large, small = int(sets.large[k]), int(sets.small[k])
        return values[large].T.copy(), values[small].T.copy()

    def compare(self, a: Hashable, b: Hashable) -> pd.DataFrame:
        """Group a's importance less group b's, for each measure and time.

        The limits reach round the differences in both ``estimate`` and ``achieved``, since each
        group's allowance is uncertain. The two-sided p-value agrees with them.
        """
        if self.cells is None:
            raise InputError(
                "This result has no influence values, so its groups cannot be compared. With "
                "imputations, compare within each, and give those tables to bs.pool."
            )
        if self.keys is not None and len(self.table) != len(self.keys):
            raise InputError("Rows were dropped from this result's table. Compare before that.")
        return difference(self.unsorted(), self.cells, self.settings, [a, b])

    def plot(
        self,
        measure: str | None = None,
        *,
        top: int | None = 30,
        time: Any = None,
        time_unit: str | None = None,
        ax: Any = None,
    ) -> "Figure":
        """A forest plot or, with more than four times, curves in time. See ``plots.forest``."""
        from bayesstack.plots import forest, importance_curves

        if time is None and self.table["time"].nunique() > _MOST_FORESTS:
            return importance_curves(self, measure, top=top, time_unit=time_unit, ax=ax)
        return forest(self, measure, top=top, time=time, time_unit=time_unit, ax=ax)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Variable importance",
        time_unit: str | None = None,
    ) -> None:
        """Write one self-contained HTML page: cohort, tables, figures, methods and diagnostics."""
        from bayesstack.report.page import write

        write(self, path, str(title), time_unit)

    def _sections(self) -> list[str | pd.DataFrame]:
        return sections(self.table, self.diagnostics, self.settings)


def long_table(
    labels: tuple[Hashable, ...], times: np.ndarray, columns: dict[str, dict[str, np.ndarray]]
) -> pd.DataFrame:
    """A row for each measure, time and group, from each measure's time x group arrays."""
    keys = {
        "group": list(labels) * len(times),
        "measure": "",
        "time": np.repeat(times, len(labels)),
    }
    tables = [
        pd.DataFrame(keys | {"measure": measure} | {k: v.ravel() for k, v in arrays.items()})
        for measure, arrays in columns.items()
    ]
    return pd.concat(tables, ignore_index=True)
