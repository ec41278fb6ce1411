"""A cohort as it was read from a file, and the summary that an analyst checks before a fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.data.features import read_columns
from bayesstack.errors import Problems
from bayesstack.text import Report, printable, table_text

_MOST_FEATURES, _MOST_NOTES = 60, 20


def _span(column: pd.Series) -> str:
    if not column.count() or column.dtype.kind not in "iufM":
        return ""
    form = "%Y-%m-%d" if column.dtype.kind == "M" else "g"
    return f"{column.min():{form}} to {column.max():{form}}"


def _values(column: pd.Series, levels: tuple[str, ...]) -> str:
    if levels:
        text = ", ".join(levels)
        return text if len(text) <= 70 else f"{text[:55]}... ({len(levels)} levels)"
    if len(column) > 50 and column.dtype.kind in "iu" and column.is_unique:
        return f"{_span(column)}; all differ, so --drop it if it is an identifier"
    return _span(column)


@dataclass(frozen=True, repr=False, eq=False)
class CohortFile(Report):
    """What ``read_cohort`` gives. It unpacks as ``X, y``, and prints how the file was read.

    Attributes:
        X: The features: every column that has no role and was not dropped.
        y: The outcome, or ``None`` if none was named.
        table: All the columns. Like ``X`` and ``y``, it is indexed by line or row in the file.
        roles: The column that has each role, such as ``time`` or ``weights``.
        status: Each status value with its count and role, if the outcome has any.
        notes: Rows that were dropped, spellings that were merged, and words read as missing.
    """

    X: pd.DataFrame
    y: Any
    table: pd.DataFrame
    roles: dict[str, str]
    status: pd.DataFrame | None
    notes: list[str]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.X, self.y))

    def column(self, role: str) -> pd.Series | None:
        """The column that was given a role, such as ``"weights"`` or ``"cluster"``, if any was."""
        return self.table[self.roles[role]] if role in self.roles else None

    def _columns(self, features: pd.DataFrame) -> pd.DataFrame:
        kinds, levels, _ = read_columns(features, Problems())
        uses = {name: (role, _span(self.table[name])) for role, name in self.roles.items()}
        if "origin" in self.roles:
            days = f"{_span(self.y['time'])} after {self.roles['origin']}"
            uses[self.roles["time"]] = "time", days
        for name, kind, own in zip(features, kinds, levels, strict=True):
            uses[name] = f"feature, {kind}", _values(features[name], own)
        others = [name for name in self.table if name not in uses and name not in self.X]
        uses |= dict.fromkeys(others[:_MOST_FEATURES], ("dropped", ""))
        order = {name: j for j, name in enumerate(self.table)}
        rows = [
            (str(name), f"{self.table[name].isna().sum():,}", *uses[name])
            for name in sorted(uses, key=order.__getitem__)
        ]
        return pd.DataFrame(rows, columns=["column", "missing", "read as", "values"])

    def _sections(self) -> list[str | pd.DataFrame]:
        # Of many features, those that are not plain numbers are the likeliest to be misread.
        plain = np.array([dtype.kind in "iuf" for dtype in self.X.dtypes], bool)
        shown = np.argsort(plain & (np.arange(len(plain)) >= _MOST_FEATURES // 2), kind="stable")
        first, rest = self.X.iloc[:, shown[:_MOST_FEATURES]], self.X.iloc[:, shown[_MOST_FEATURES:]]
        found: list[str | pd.DataFrame] = [f"{len(self.table):,} rows", self._columns(first)]
        if rest.shape[1]:
            gaps = rest.isna().to_numpy().sum(0)
            found.append(
                f"... and {len(gaps):,} more features, with {gaps.sum():,} missing values in "
                f"{np.count_nonzero(gaps):,} of them."
            )
        if self.status is not None:
            found.append(self.status.astype(str))
        found += self.notes[:_MOST_NOTES]
        if len(self.notes) > _MOST_NOTES:
            found.append(f"... and {len(self.notes) - _MOST_NOTES:,} more such changes.")
        return found

    def __repr__(self) -> str:
        return "\n".join(
            printable(part) if isinstance(part, str) else f"{table_text(part, left=True)}\n"
            for part in self._sections()
        ).rstrip()
