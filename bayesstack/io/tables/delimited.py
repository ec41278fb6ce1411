"""Reading delimited text, such as CSV, into a ``Sheet``.

``files.read_sheet`` sends here any file whose extension names no other format. Beautiful Soup
detects the encoding, CleverCSV detects the delimiter, and the ``csv`` module splits the lines,
unless ``regular`` can.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import accumulate, batched, chain, islice
from typing import Any

import clevercsv
import numpy as np
import pandas as pd
import pyarrow
from bs4 import UnicodeDammit

from bayesstack.errors import InputError
from bayesstack.io.tables.regular import BLANKS, count_line_ends, regular_cells
from bayesstack.io.tables.sheet import HEADER_ROWS, Sheet, find_header
from bayesstack.limits import check_shape

_DELIMITERS = [",", ";", "\t", "|", " "]
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
# Cells go to Arrow in batches of this size, and the delimiter is detected from about this many
# characters at most.
_BATCH_CELLS = _SAMPLED_CHARACTERS = 100_000
# A file is taken not to be text if it has a null character among this many first ones.
_SNIFFED_CHARACTERS = 40

type Row = tuple[int, list[str]]
"""The number of the line on which a row starts, and the row's cells."""


def _decoded(content: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text, and the name of its encoding."""
    try:
        if encoding:
            text = content.decode(encoding)
        else:
            detected = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
            text, encoding = detected.unicode_markup or "", str(detected.original_encoding)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"The file is not text in {encoding}: {error}.") from None
    if "\0" in text[:_SNIFFED_CHARACTERS]:
        raise InputError("The file is not text. Give its --encoding, or its format's extension.")
    # Fixed-width exports leave null characters behind.
    return text.removeprefix("\ufeff").replace("\0", ""), encoding


def _delimiter(lines: list[str], given: str | None) -> str:
    """Return the delimiter that was given, or else the one detected, or else a comma."""
    if given is None:
        # The sample is of whole lines, since the detector compares their numbers of cells.
        count = sum(size < _SAMPLED_CHARACTERS for size in accumulate(map(len, lines)))
        sample = "".join(line for line in lines[: count + 2] if line.strip())
        dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS) if sample else None
        given = (dialect and dialect.delimiter) or ","
    if len(delimiter := _NAMED.get(given, given)) != 1:
        raise InputError(f"--delimiter is {given!r}. Give one character, 'tab' or 'space'.")
    return delimiter


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    """Yield each row that is not blank, with its first line. An unclosed quote is refused."""
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    runaway = "A quote opens at line {} and swallows later rows. Close or remove it."
    try:
        for cells in reader:
            if reader.line_num > line and any(
                0 < len(cells) - 1 <= cell.partition("\n")[2].count(delimiter) for cell in cells
            ):
                raise InputError(runaway.format(line))
            if any(cell.strip(BLANKS) for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(runaway.format(line)) from None


def _even(rows: Iterator[Row], width: int, delimiter: str, lines: list[int]) -> Iterator[list[str]]:
    """Yield each row's cells, or refuse a row that does not have one for each column.

    The number of each row's line is appended to ``lines``.
    """
    for line, cells in rows:
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(
                f"Line {line} has {len(cells)} cell(s), and the header has {width}: "
                f"{delimiter.join(cells)[:60]!r}. Complete or remove that line, and put quotes "
                f"around any value that holds {delimiter!r}."
            )
        lines.append(line)
        yield cells[:width]


def _cells(rows: Iterator[Row], width: int, delimiter: str) -> tuple[pyarrow.Array, np.ndarray]:
    """Return the cells of these rows, row after row, and the number of each row's line."""
    lines: list[int] = []
    cells = chain.from_iterable(_even(rows, width, delimiter, lines))
    batches = [pyarrow.array(batch, "large_string") for batch in batched(cells, _BATCH_CELLS)]
    return pyarrow.chunked_array(batches, "large_string").combine_chunks(), np.array(lines, int)


def read_delimited(
    content: bytes, required: Sequence[Any], encoding: str | None, delimiter: str | None
) -> Sheet:
    """Return the cells of a delimited file, below the header that has the required columns."""
    decoded, used_encoding = _decoded(content, encoding)
    utf8 = decoded.encode()
    lines = io.TextIOWrapper(io.BytesIO(utf8), "utf-8")
    first_lines = list(islice(lines, HEADER_ROWS))
    delimiter = _delimiter(first_lines, delimiter)
    rows = _rows(chain(first_lines, lines), delimiter)
    head = list(islice(rows, HEADER_ROWS))
    position, names = find_header([cells for _, cells in head], required)
    check_shape(count_line_ends(utf8) - HEADER_ROWS, len(names))
    body = head[position + 1 :]
    # R's write.table starts each row with its name, and gives those no header cell.
    longer = all(len(row) == len(names) + 1 for _, row in body)
    if longer and any(row[-1].strip() for _, row in body):
        names = ["", *names]
    while not names[-1] and any(len(cells) < len(names) for _, cells in body):
        names.pop()
    first_line = body[0][0] if body else 0
    text = regular_cells(utf8, first_line, len(names), delimiter) if body else None
    if text is None:
        text, line_numbers = _cells(chain(body, rows), len(names), delimiter)
    else:
        line_numbers = first_line + np.arange(len(text) // len(names))
    decimal_mark = "." if delimiter in ", " else None
    sheet = Sheet(names, pd.Index(line_numbers, name="line"), text, usual_mark=decimal_mark)
    if not (encoding or used_encoding == "utf-8"):
        advice = "If letters are garbled, give --encoding."
        sheet.tell(
            f"The text was read as {used_encoding}. {advice}", not used_encoding.startswith("utf")
        )
    return sheet
