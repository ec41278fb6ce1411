"""A file's cells before their meaning is read, and the search for their header.

Each format's reader returns a ``Sheet``. ``read_cohort`` passes it to ``read_table`` with a
``Uses``, which holds what the user said about the columns.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from bayesstack.data.levels import name_key
from bayesstack.errors import InputError, Problems, listing

# The header is looked for among this many first rows.
HEADER_ROWS = 50
# If no column is required, the header must have this fraction of the fullest row's cells. Raising
# it passes over longer titles, but also over a header with more unnamed columns.
_NEARLY_FULL = 0.7


@dataclass(frozen=True)
class Uses:
    """What the user says about a file's columns.

    Attributes:
        roles: The role of each column that has one, such as ``time`` or ``id``.
        features: The columns that are features. Faults are not reported in a column that is not
            among these and has no role.
        factors: The columns that are factors, whose levels stay as they are written.
        missing: The values that mean missing, by column. Those under ``None`` apply to all columns.
        kept: The values that are real though they look missing, keyed in the same way.
        blank_is_censored: Whether an empty status means censoring. A word such as "unknown" is
            then not guessed to be missing.
        are_new_subjects: Whether the file is for prediction. It then need not hold every value that
            ``missing`` names.
    """

    roles: dict[str, str]
    features: Collection[str]
    factors: Collection[str]
    missing: dict[str | None, set[str | float]]
    kept: dict[str | None, set[str | float]]
    blank_is_censored: bool
    are_new_subjects: bool

    def is_used(self, name: str) -> bool:
        """Return whether a column is a feature or has a role."""
        return name in self.features or name in self.roles

    def named(self, name: str) -> tuple[set[str | float], set[str | float]]:
        """Return the values that the user calls missing in a column, and those called real.

        A numeric code that names no column does not apply to times, identifiers or clusters.
        """
        exempt = self.roles.get(name) in ("time", "entry", "origin", "visit_time", "id", "cluster")
        general = {key for key in self.missing.get(None, ()) if isinstance(key, str) or not exempt}
        kept = self.kept.get(None, set()) | self.kept.get(name, set())
        return (general - kept) | self.missing.get(name, set()), kept


@dataclass(frozen=True)
class Sheet:
    """The rows below a file's header, with the notes and problems that reading them gathers.

    Attributes:
        names: The columns' names. A column with no name has ``""``.
        index: Each row's line or row number in the file.
        text: The cells, row after row. One that is empty, or typed as a number, may be null.
        numbers: The cells that the file types as numbers, as row x column, with NaN elsewhere.
            Delimited text has no types, and so has ``None``.
        usual_mark: The decimal mark that such a file has unless it shows otherwise, or ``None`` if
            neither mark can be presumed.
        labels: For a column with value labels or declared levels, each code's label, in order.
        categorical: The columns with declared levels, none of which means a missing value.
        notes: What was changed in reading, and whether the user must be warned of it.
        problems: What must be put right in each column before the file can be used.
    """

    names: list[str]
    index: pd.Index
    text: pyarrow.Array
    numbers: np.ndarray | None = None
    usual_mark: str | None = "."
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    categorical: Collection[str] = ()
    notes: dict[str, bool] = field(default_factory=dict)
    problems: Problems = field(default_factory=Problems)

    def tell(self, note: str, warns: bool = True) -> None:
        """Add a note to the summary. Set ``warns`` for a change that nobody asked for."""
        self.notes[note] = warns

    def complain(self, j: int, fault: str) -> None:
        """Record what is wrong with a column, so that one error can list every column's fault."""
        self.problems[self.names[j]] = f"Column {self.names[j]!r} {fault}"

    def place(self, row: Any) -> str:
        """Return where the user finds a row in the file, such as "line 12"."""
        return f"{self.index.name} {self.index[row]}"


def column_name(cell: Any) -> str:
    """Return a header's cell as a name, without padding or line breaks."""
    return "" if cell is None else " ".join(str(cell).replace("\ufeff", "").split())


def find_header(head: Sequence[Sequence[Any]], required: Sequence[Any]) -> tuple[int, list[str]]:
    """Return the position of the header among a file's first rows, and its names.

    The header is the first row that names the required columns. With none required, it is the first
    that is nearly as full as any. Either way a row that starts with ``#`` is the last choice.
    """
    filled = [len(row) - row.count(None) - row.count("") for row in head]
    wanted = set(map(name_key, required))
    if not any(filled):
        raise InputError("The file is empty.")

    def merit(k: int) -> tuple[int, bool]:
        named = len(wanted & {name_key(column_name(cell)) for cell in head[k]}) if wanted else 0
        return named, not column_name(head[k][0]).startswith("#")

    full = [
        k for k, count in enumerate(filled) if count >= (len(wanted) or _NEARLY_FULL * max(filled))
    ]
    position = next((k for k in full if merit(k) == (len(wanted), True)), None)
    if position is None:
        position = max(full or [int(np.argmax(filled))], key=lambda k: (merit(k), filled[k]))
    names = list(map(column_name, head[position]))
    keys = set(map(name_key, names))
    if lacking := [name for name in required if name_key(name) not in keys]:
        raise InputError(
            f"There is no column {listing(lacking)}. The header seems to be "
            f"{listing(names, 15)}. Check the spelling or, if those are split wrongly, "
            "give --delimiter or --encoding."
        )
    return position, names
