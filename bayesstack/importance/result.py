"""The result of an importance analysis."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstack.errors import InputError, choose, listing
from bayesstack.importance.diagnostics import Diagnostics
from bayesstack.importance.missingness import is_informative
from bayesstack.importance.nuisance import FittedNuisance
from bayesstack.importance.oracles import FittedOracles
from bayesstack.text import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataArray

_MOST_SHOWN = 40
_NOTES = {
    "guarded": "Intervals and one-sided p-values are valid, and conservative, at zero importance.",
    "split": "The two feature sets are scored on different halves. P-values are one-sided.",
    "paired": "Paired intervals are too narrow near zero importance, so there are no p-values.",
    "permutation": "This is what the fitted model relies on, not what the features add.",
}


@dataclass(frozen=True, repr=False, eq=False)
class ImportanceResult(Report):
    """Importance of groups of features.

    Attributes:
        table: A row for each group, measure and time. ``estimate`` is ``large - small``, the two
            predictiveness values, where higher is better. Under ``guarded`` each allows for the
            learners' error, and ``achieved`` is the held-out gain with no allowance.
            ``lower_bound`` is the one-sided limit, and ``p_adjusted`` is Holm's correction over
            the groups.
        diagnostics: Tables by name, on follow-up, features, folds and learners.
        settings: The comparison, the mode of inference, alpha and the like.
        nuisance: The fitted curves, for reuse.
        oracle: The held-out predictions, for reuse.
        draws: The values of ``posterior``.
    """

    table: pd.DataFrame
    diagnostics: Diagnostics
    settings: dict[str, Any]
    nuisance: FittedNuisance | None = None
    oracle: FittedOracles | None = None
    draws: np.ndarray | None = None

    @property
    def posterior(self) -> "DataArray | None":
        """With a Bayesian nuisance, the importance over weights, draw, measure, time and group.

        ``weights="equal"`` shows how far the curves' uncertainty alone moves the estimate.
        ``weights="bootstrap"`` is a posterior for the importance. It is not a test of zero.
        """
        if self.draws is None:
            return None
        import xarray

        coords = {"weights": ["equal", "bootstrap"], "draw": np.arange(self.draws.shape[1])}
        coords |= {
            name: np.asarray(self.table[name].unique()) for name in ("measure", "time", "group")
        }
        return xarray.DataArray(self.draws, coords, list(coords), "importance")

    def predictions(
        self, group: Hashable, target: str = "mean", repeat: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A group's held-out predictions from its large and small sets, each subject x time.

        ``target`` is ``"mean"`` for risks or an uncensored outcome's mean, ``"restricted_mean"``
        or ``"ranking"``, as far as the measures needed them. The folds are ``oracle.folds``.
        """
        if self.oracle is None:
            raise InputError("This result fitted no oracles, so it has no predictions.")
        sets = self.oracle.comparisons
        k = choose("group", group, {label: k for k, label in enumerate(sets.labels)})
        values = choose("target", target, self.oracle.fits[repeat].predictions)
        return values[sets.large[k]].T, values[sets.small[k]].T

    def plot(self, measure: str | None = None, *, top: int | None = 30) -> "Figure":
        """A forest plot with a panel for each time and measure, of the ``top`` groups."""
        from bayesstack.plots import forest

        return forest(self, measure, top=top)

    def _sections(self) -> list[str | pd.DataFrame]:
        settings = self.settings
        sections: list[str | pd.DataFrame] = [
            f"Importance: {settings['comparison']}. {settings['subjects']:,} subjects, "
            f"{100 * (1 - settings['alpha']):g}% {settings['inference']} intervals."
        ]
        shown = [
            "group",
            "estimate",
            *["achieved"] * _has_allowance(self.table),
            "uncorrected",
            "se",
            "ci_low",
            "ci_high",
            "p_value",
            "p_adjusted",
        ]
        for (measure, time), rows in self.table.groupby(
            ["measure", "time"], sort=False, dropna=False
        ):
            title = str(measure) + ("" if pd.isna(time) else f" at time {time:g}")
            if rows["large"].nunique() == 1:
                title += f" (large set: {rows['large'].iloc[0]:.4g})"
            if len(rows) > _MOST_SHOWN:
                title += f"; the first {_MOST_SHOWN} of {len(rows)} groups"
            best = rows.sort_values("estimate", ascending=False, kind="stable").head(_MOST_SHOWN)
            sections += [title, _rounded(best.filter(shown).dropna(axis=1, how="all"))]
        notes = [_NOTES[settings["inference"]]]
        if (self.table["estimate"] < 0).any():
            notes.append("A negative estimate is noise around zero.")
        if _has_allowance(self.table):
            notes.append("The estimate allows for the learners' error, and achieved does not.")
        if (features := self.diagnostics.get("features")) is not None:
            notes += _missing_value_notes(features)
        return [*sections, " ".join(notes)]


def _has_allowance(table: pd.DataFrame) -> bool:
    return "achieved" in table and not table["achieved"].equals(table["estimate"])


def _missing_value_notes(features: pd.DataFrame) -> list[str]:
    notes = []
    if filled := int(features["filled_in"].sum()):
        notes.append(f"{filled:,} missing feature values were filled in: see the diagnostics.")
    if "missingness_p" in features:
        informative = features["feature"][is_informative(features["missingness_p"].to_numpy())]
        if len(informative):
            notes.append(
                f"Missingness itself predicts the outcome, for {listing(informative)}. That is not "
                "counted as importance. If the outcome affected what was measured, use two_phase."
            )
    return notes


def _rounded(rows: pd.DataFrame) -> pd.DataFrame:
    """Numbers as text, to the precision that the standard errors support."""
    typical = rows["se"].median() if "se" in rows else 0
    digits = int(np.clip(1 - np.floor(np.log10(typical)), 0, 12)) if typical > 0 else 3
    for name in rows.columns.drop("group"):
        if name.startswith("p_"):
            rows[name] = [f"{p:.3f}" if p >= 0.001 else "<0.001" for p in rows[name]]
        else:
            rows[name] = [f"{value:z.{digits}f}" for value in rows[name]]
    return rows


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
