"""Splitting a regular delimited file with Arrow, which is several times quicker than ``csv``.

Arrow cannot say on which line a row began, nor read the looser ways in which people type a file. So
``delimited`` gives it a file's rows first, and keeps its cells only if each line was one whole row.
"""

import re
from itertools import chain, islice

import numpy as np
import pyarrow
import pyarrow.compute as arrow
import pyarrow.csv

BLANKS = " \t\x1a"
"""A row whose cells hold only these characters is blank. The last ends a file in MS-DOS."""


def count_line_ends(text: bytes, start: int = 0, stop: int | None = None) -> int:
    """Count the ends of lines in a stretch of text, in any of the three conventions."""
    ends = text.count(b"\n", start, stop)
    if b"\r" in text:
        ends += text.count(b"\r", start, stop) - text.count(b"\r\n", start, stop)
    return ends


def _has_padded_quote(text: bytes, start: int) -> bool:
    # The search for one character is much the quicker, and usually settles it.
    return text.find(b'"', start) >= 0 and text.find(b' "', start) >= 0


def _has_blank_row(table: pyarrow.Table) -> bool:
    for j in range(table.num_columns):
        table = table.filter(arrow.equal(arrow.utf8_trim(table.column(j), BLANKS), ""))
    return bool(table.num_rows)


def regular_cells(text: bytes, first_line: int, width: int, delimiter: str) -> pyarrow.Array | None:
    """Return the cells from a line on, row after row, or ``None`` if those lines are irregular.

    Args:
        text: The whole file, in UTF-8.
        first_line: The line of the first row below the header, counting from 1.
        width: The number of cells that each row must have.
        delimiter: The character between cells.
    """
    # The rows are found by their positions, since each copy of a large file takes time.
    line_starts = chain([0], (end.end() for end in re.finditer(rb"\r\n?|\n", text)))
    start, stop = next(islice(line_starts, first_line - 1, None)), len(text)
    while text[stop - 1] in b"\r\n":
        stop -= 1
    # Arrow takes spaces before a quote, or a run of them between cells, for part of the data.
    if delimiter in ' "\r\n' or not delimiter.isascii() or _has_padded_quote(text, start):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(text)[start:stop],
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
        )
    except pyarrow.ArrowInvalid:
        return None
    if table.num_rows != count_line_ends(text, start, stop) + 1 or _has_blank_row(table):
        return None
    by_column = pyarrow.concat_arrays(
        [chunk for column in table.columns for chunk in column.chunks]
    )
    return by_column.take(np.arange(len(by_column)).reshape(width, -1).T.ravel())
