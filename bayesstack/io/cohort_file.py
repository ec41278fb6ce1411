"""A cohort as it was read from a file, and the summary that an analyst checks before a fit.

``read_cohort`` returns a ``CohortFile``, and the command line prints it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.data.features import read_columns
from bayesstack.errors import Problems
from bayesstack.text import Report, printable, table_text

# The summary shows at most this many features and notes, and counts the others.
_MOST_FEATURES, _MOST_NOTES = 60, 20
# A list of levels with more characters than the first of these is cut to the second.
_LEVELS_WIDTH, _CUT_LEVELS_WIDTH = 70, 55
# With more rows than this, integers that all differ are pointed out as a possible identifier.
_IDENTIFIER_ROWS = 50


def _span(column: pd.Series) -> str:
    """Return the range of a column of numbers or dates as text, or ``""`` for any other."""
    if not column.count() or column.dtype.kind not in "iufM":
        return ""
    form = "%Y-%m-%d" if column.dtype.kind == "M" else "g"
    return f"{column.min():{form}} to {column.max():{form}}"


def _values(column: pd.Series, levels: tuple[str, ...]) -> str:
    """Describe a feature's values for the summary, by its levels or its range."""
    if levels:
        text = ", ".join(levels)
        return (
            text
            if len(text) <= _LEVELS_WIDTH
            else f"{text[:_CUT_LEVELS_WIDTH]}... ({len(levels)} levels)"
        )
    if len(column) > _IDENTIFIER_ROWS and column.dtype.kind in "iu" and column.is_unique:
        return f"{_span(column)}; all differ, so --drop it if it is an identifier"
    return _span(column)


@dataclass(frozen=True, repr=False, eq=False)
class CohortFile(Report):
    r"""A cohort as ``read_cohort`` returns it.

    It unpacks as ``X, y``. Printing it shows how each column of the file was read.

    Attributes:
        X: The features: every column that has no role and was not dropped.
        y: The outcome, or ``None`` if none was named.
        table: All the columns. Like ``X`` and ``y``, it is indexed by line or row in the file.
        roles: The column that has each role, such as ``time`` or ``weights``.
        status: A table of each status value's count and role, or ``None`` if there is no status.
        notes: Messages about rows that were dropped, spellings that were merged, and words that
            were read as missing.

    Example:
        >>> import pathlib, tempfile
        >>> import bayesstack as bs
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "cohort.csv")
        ...     _ = path.write_text("days,died,age,site\n5,1,61,1\n8,0,47,2\n7,1,55,2\n")
        ...     cohort = bs.read_cohort(path, time="days", event="died", cluster="site")
        >>> list(cohort.X.columns), cohort.column("cluster").tolist()
        (['age'], [1, 2, 2])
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
        """Return the column that was given a role.

        Args:
            role: The argument of ``read_cohort`` that named it, such as ``"weights"`` or ``"id"``.

        Returns:
            The column, indexed like ``X``, or ``None`` if no column has that role.
        """
        return self.table[self.roles[role]] if role in self.roles else None

    def _columns(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return the summary's table of columns, with only these among the features."""
        kinds, levels, _ = read_columns(features, Problems())
        uses = {name: (role, _span(self.table[name])) for role, name in self.roles.items()}
        if "origin" in self.roles:
            days = f"{_span(self.y['time'])} after {self.roles['origin']}"
            uses[self.roles["time"]] = "time", days
        for name, kind, its_levels in zip(features, kinds, levels, strict=True):
            uses[name] = f"feature, {kind}", _values(features[name], its_levels)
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
        listed = self.X.iloc[:, shown[:_MOST_FEATURES]]
        unlisted = self.X.iloc[:, shown[_MOST_FEATURES:]]
        sections: list[str | pd.DataFrame] = [f"{len(self.table):,} rows", self._columns(listed)]
        if unlisted.shape[1]:
            gaps = unlisted.isna().to_numpy().sum(0)
            sections.append(
                f"... and {len(gaps):,} more features, with {gaps.sum():,} missing values in "
                f"{np.count_nonzero(gaps):,} of them."
            )
        if self.status is not None:
            sections.append(self.status.astype(str))
        sections += self.notes[:_MOST_NOTES]
        if len(self.notes) > _MOST_NOTES:
            sections.append(f"... and {len(self.notes) - _MOST_NOTES:,} more such changes.")
        return sections

    def __repr__(self) -> str:
        return "\n".join(
            printable(part) if isinstance(part, str) else f"{table_text(part, left=True)}\n"
            for part in self._sections()
        ).rstrip()
