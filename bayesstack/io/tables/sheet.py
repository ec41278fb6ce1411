"""A file's cells before their meaning is read, and the search for their header."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from bayesstack.data.levels import name_key
from bayesstack.errors import InputError, listing

HEADER_ROWS = 50


@dataclass(frozen=True)
class FileOptions:
    """What the user says about a file, as in ``read_cohort``. The rest is found from the file."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    date_order: str | None = None
    missing: Any = None
    not_missing: Any = None


@dataclass(frozen=True)
class Sheet:
    """The rows below a header.

    Attributes:
        names: The header. A column with no name has ``""``.
        index: Each row's line or row number in the file.
        text: The cells, row after row. One that is empty, or typed as a number, may be null.
        numbers: Row x column: the cells that the file types as numbers, and NaN elsewhere.
        usual_mark: The decimal mark that such a file has unless it shows otherwise.
        levels: For a column that the file declares to be a factor, its levels in order.
        codes: For a column with value labels, each label's code.
        notes: Choices that the user should hear of.
    """

    names: list[str]
    index: pd.Index
    text: pyarrow.Array
    numbers: np.ndarray | None = None
    usual_mark: str | None = "."
    levels: dict[str, list[str]] = field(default_factory=dict)
    codes: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def place(self, row: Any) -> str:
        """A row, as the user finds it in the file."""
        return f"{self.index.name} {self.index[row]}"


def column_name(cell: Any) -> str:
    """A header's cell, without padding or line breaks."""
    return "" if cell is None else " ".join(str(cell).replace("\ufeff", "").split())


def find_header(head: Sequence[Sequence[Any]], required: Sequence[Any]) -> tuple[int, list[str]]:
    """The position and names of the header, among a file's first rows.

    It is the first row that names the required columns. With none required, it is the first that
    is nearly as full as any. Either way a row that starts with ``#`` is the last choice.
    """
    wanted, candidates = {name_key(name) for name in required}, []
    filled = [len(row) - row.count(None) - row.count("") for row in head]
    for position, row in enumerate(head):
        if filled[position] >= (len(wanted) or max(1, 0.7 * max(filled))):
            names = [column_name(cell) for cell in row]
            found = len(wanted & set(map(name_key, names))) if wanted else 0
            candidates.append((found, not names[0].startswith("#"), position, names))
            if candidates[-1][:2] == (len(wanted), True):
                return position, names
    if not any(filled):
        raise InputError("The file is empty.")
    first = int(np.argmax(filled))
    found, _, position, names = max(
        candidates,
        key=lambda c: (*c[:2], filled[c[2]]),
        default=(0, True, first, [column_name(cell) for cell in head[first]]),
    )
    if found == len(wanted):
        return position, names
    keys = set(map(name_key, names))
    raise InputError(
        f"There is no column {listing(name for name in required if name_key(name) not in keys)}. "
        f"The header seems to be {listing(names, 15)}. Check the spelling or, if those are split "
        "wrongly, give --delimiter or --encoding."
    )
