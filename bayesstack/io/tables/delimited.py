"""Delimited text. Libraries decode it, tell its delimiter and split it."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import clevercsv
import pandas as pd
import pyarrow
from bs4 import UnicodeDammit

from bayesstack.errors import InputError
from bayesstack.io.tables.sheet import HEADER_ROWS, FileOptions, Sheet, find_header
from bayesstack.limits import check_shape

_DELIMITERS = [",", ";", "\t", "|", " "]
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_BATCH_CELLS = 100_000

type Row = tuple[int, list[str]]


def _decoded(content: bytes, encoding: str | None) -> str:
    try:
        text = (
            content.decode(encoding)
            if encoding
            else UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
        )
    except (LookupError, UnicodeError) as error:
        raise InputError(f"The file is not text in --encoding {encoding!r}: {error}.") from None
    if text is None or "\0" in text[:40]:
        raise InputError(
            "The file is not text in UTF-8, UTF-16 or Windows-1252. Give its --encoding, or the "
            "extension of its format."
        )
    return text.removeprefix("\ufeff").replace("\0", "")  # as fixed-width exports leave


def _delimiter(lines: list[str], given: str | None) -> str:
    if given is None:
        sample = "\n".join(line.rstrip("\n")[:500] for line in lines if line.strip())
        dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS) if sample else None
        return (dialect and dialect.delimiter) or ","
    if len(delimiter := _NAMED.get(given, given)) != 1:
        raise InputError(f"--delimiter is {given!r}. Give one character, 'tab' or 'space'.")
    return delimiter


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    """Each row that has a cell, and the line on which it starts."""
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    runaway = "A quote opens at line {} and swallows later rows. Close or remove it."
    try:
        for cells in reader:
            if reader.line_num > line and any(
                0 < len(cells) - 1 <= cell.partition("\n")[2].count(delimiter) for cell in cells
            ):
                raise InputError(runaway.format(line))
            if any(cell.strip(" \t\x1a") for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(runaway.format(line)) from None


def _has_row_names(names: list[str], rows: list[Row]) -> bool:
    """R's ``write.table`` starts each row with its name, and gives those no header cell."""
    longer = all(len(cells) == len(names) + 1 for _, cells in rows)
    return longer and any(cells[-1].strip() for _, cells in rows)


def _even(row: Row, width: int, delimiter: str) -> list[str]:
    line, cells = row
    if len(cells) < width or "".join(cells[width:]).strip():
        raise InputError(
            f"Line {line} has {len(cells)} cell(s), and the header has {width}: "
            f"{delimiter.join(cells)[:60]!r}. Complete or remove that line, and put quotes around "
            f"any value that holds {delimiter!r}."
        )
    return cells[:width]


def read_delimited(content: bytes, required: Sequence[Any], options: FileOptions) -> Sheet:
    """The cells of a CSV file or its like."""
    lines = io.TextIOWrapper(io.BytesIO(_decoded(content, options.encoding).encode()), "utf-8")
    first = list(islice(lines, HEADER_ROWS))
    delimiter = _delimiter(first, options.delimiter)
    rows = _rows(chain(first, lines), delimiter)
    head = list(islice(rows, HEADER_ROWS))
    position, names = find_header([cells for _, cells in head], required)
    check_shape(max(content.count(b"\n"), content.count(b"\r")) - HEADER_ROWS, len(names))
    body = head[position + 1 :]
    if _has_row_names(names, body):
        names = ["", *names]
    while not names[-1] and any(len(cells) < len(names) for _, cells in body):
        names.pop()
    width, numbers, batch, batches = len(names), [], [], []
    for row in chain(body, rows):
        numbers.append(row[0])
        batch += row[1] if len(row[1]) == width else _even(row, width, delimiter)
        if len(batch) > _BATCH_CELLS:
            batches.append(pyarrow.array(batch, pyarrow.large_string()))
            batch = []
    text = pyarrow.concat_arrays([*batches, pyarrow.array(batch, pyarrow.large_string())])
    usual = "." if delimiter in ", " else None
    return Sheet(names, pd.Index(numbers, name="line"), text, usual_mark=usual)
