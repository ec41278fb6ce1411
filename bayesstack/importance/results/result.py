"""``ImportanceResult``, which every importance analysis returns.

For ``vim``, ``assembly`` builds it after the pipeline has run. Its methods hand their work to
``printout``, ``difference``, ``plots`` and ``report``.
"""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from bayesstack.errors import InputError, choose
from bayesstack.hints import Times
from bayesstack.importance.curves.nuisance import FittedNuisance
from bayesstack.importance.oracles.fitted import FittedOracles
from bayesstack.importance.results.diagnostics import Diagnostics
from bayesstack.importance.results.difference import difference
from bayesstack.importance.results.influence import Influence
from bayesstack.importance.results.printout import sections
from bayesstack.importance.results.rows import AXES, first_positions
from bayesstack.text import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from xarray import DataArray

_MOST_FORESTS = 4  # With more times than this, plot draws curves in time and not forest plots.


@dataclass(frozen=True, repr=False, eq=False)
class ImportanceResult(Report):
    """The importance of groups of features, with its diagnostics and the fits behind it.

    Print it for a summary. The columns of ``table`` are:

    - ``large`` and ``small``: the predictiveness with and without the group, where higher is
      better. Under ``"guarded"`` inference, each allows for the learners' error. Their limits are
      ``large_low``, ``large_high``, ``small_low`` and ``small_high``.
    - ``large_cv`` and ``small_cv``: the plain cross-validated predictiveness of the same two sets.
    - ``estimate`` and ``se``: the importance, ``large - small``, and its standard error.
    - ``achieved``: the held-out gain, with no allowance for the learners' error.
    - ``ci_low`` and ``ci_high``: the confidence interval. ``lower_bound`` is the one-sided limit.
    - ``band_low`` and ``band_high``: limits that hold at all of the times at once.
    - ``p_value``: the test of zero importance at one time. ``p_overall`` tests for importance at
      any time. ``p_adjusted`` and ``p_overall_adjusted`` allow for the number of groups.

    Attributes:
        table: A row for each group, measure and time.
        diagnostics: Tables by name, on follow-up, features, folds, learners and tests.
        settings: How the result was made, such as the comparison, the mode of inference and alpha.
        nuisance: The fitted curves, which ``vim`` can reuse.
        oracle: The held-out predictions, which ``vim`` can reuse.
        draws: The unlabelled array behind ``posterior``.
        cells: Each feature set's influence values, from which ``influence`` is made.
        keys: The measure, time and group of each row as the table was made, which is the order of
            ``draws`` and ``cells``. It lets you sort the table in place.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> models = {"nuisance": bs.KaplanMeier(), "oracle": bs.learners.Linear()}
        >>> result = bs.vim(X, y, times=[1.0], groups=["x1", "x6"], **models)
        >>> result.influence.shape  # subject, measure, time and group
        (200, 1, 1, 2)
        >>> result.compare("x1", "x6")["versus"].tolist()
        ['x6']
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
        """Return the position that each row of the table had when the table was made."""
        assert self.keys is not None
        return first_positions(self.table, self.keys)

    def unsorted(self) -> pd.DataFrame:
        """Undo any sorting of the table.

        Returns:
            A copy of the table, with its rows in their original order.
        """
        return self.table.iloc[np.argsort(self._positions())].reset_index(drop=True)

    def _labelled(
        self, values: np.ndarray, leading_coords: dict[str, Any], name: str
    ) -> "DataArray":
        """Label an array that ends in measure x time x group, in the order that the table now has.

        ``leading_coords`` has the coordinates of the axes before those three.
        """
        import xarray

        places = np.unravel_index(self._positions(), values.shape[-3:])
        coords = leading_coords | {axis: np.asarray(self.table[axis].unique()) for axis in AXES}
        chosen = values[..., *np.ix_(*map(pd.unique, places))]
        return xarray.DataArray(chosen, coords, list(coords), name)

    @property
    def influence(self) -> "DataArray | None":
        """Each subject's influence on ``achieved``, over subject, measure, time and group.

        An influence value is the subject's weight times the derivative in that weight, averaged
        over any repeats. So a sum of their squares is the paired variance, with no guard added, and
        a sum of their products is a covariance. With clusters, first sum within the coordinate
        ``cluster``.

        It is ``None`` for permutation importance, for a pooled result, and for a result saved by
        version 0.1.
        """
        if self.cells is None:
            return None
        subjects = {"subject": self.cells.subjects.to_numpy()}
        values = self._labelled(self.cells.by_group(), subjects, "influence")
        cluster = self.cells.cluster
        return values if cluster is None else values.assign_coords(cluster=("subject", cluster))

    @property
    def posterior(self) -> "DataArray | None":
        """Posterior draws of the importance, over weights, draw, measure, time and group.

        ``weights="equal"`` shows how far the curves' uncertainty alone moves the estimate.
        ``weights="bootstrap"`` is a posterior for the importance, but is not a test of zero
        importance. The property is ``None`` unless the nuisance was Bayesian.
        """
        if self.draws is None:
            return None
        coords = {"weights": ["equal", "bootstrap"], "draw": np.arange(self.draws.shape[1])}
        return self._labelled(self.draws, coords, "importance")

    def predictions(
        self,
        group: Hashable,
        target: Literal["mean", "restricted_mean", "ranking"] = "mean",
        repeat: int = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the held-out predictions that were made with and without a group.

        Args:
            group: The group's label.
            target: What is predicted: ``"mean"`` for risks or an uncensored outcome's mean,
                ``"restricted_mean"``, or ``"ranking"``. Only those that the measures needed were
                fitted.
            repeat: The number of the repeat, from 0. Its folds are ``oracle.folds[repeat]``.

        Returns:
            The predictions with the group and those without it, each as subject x time.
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
        """Estimate group a's importance less group b's, for each measure and time.

        Each group's allowance for the learners' error is uncertain, so the interval covers the
        difference in ``achieved`` as well as the difference in ``estimate``. The two-sided p-value
        agrees with that interval.

        Args:
            a: The label of one group.
            b: The label of the group whose importance is subtracted.

        Returns:
            A table with the columns ``group``, ``versus``, ``measure``, ``time``, ``estimate``,
            ``se``, ``ci_low``, ``ci_high`` and ``p_value``.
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
        time: Times | None = None,
        time_unit: str | None = None,
        ax: "Axes | Sequence[Axes] | np.ndarray | None" = None,
    ) -> "Figure":
        """Draw a forest plot or, with more than four times, curves of importance in time.

        See ``plots.forest`` and ``plots.importance_curves``.

        Args:
            measure: The only measure to show. By default all are shown.
            top: How many groups to show, those with the largest estimates; ``None`` shows all.
            time: The time or times to show. If it is given, the plot is always a forest plot.
            time_unit: The unit of time for the labels, such as ``"days"``.
            ax: The axes to draw on, one for each panel.

        Returns:
            The matplotlib figure.
        """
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
        """Write one self-contained HTML page: cohort, tables, figures, methods and diagnostics.

        Args:
            path: The file to write, in a folder that exists.
            title: The page's title.
            time_unit: The unit of time for the text and the figures, such as ``"days"``.
        """
        from bayesstack.report.page import write

        write(self, path, str(title), time_unit)

    def _sections(self) -> list[str | pd.DataFrame]:
        return sections(self.table, self.diagnostics, self.settings)


def long_table(
    labels: tuple[Hashable, ...], times: np.ndarray, columns: dict[str, dict[str, np.ndarray]]
) -> pd.DataFrame:
    """Make a row for each measure, time and group, from each measure's time x group arrays."""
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
