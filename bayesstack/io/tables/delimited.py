"""Delimited text. Libraries decode it, tell its delimiter and split it."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import accumulate, batched, chain, islice
from typing import Any

import clevercsv
import pandas as pd
import pyarrow
from bs4 import UnicodeDammit

from bayesstack.errors import InputError
from bayesstack.io.tables.sheet import HEADER_ROWS, Sheet, find_header
from bayesstack.limits import check_shape

_DELIMITERS = [",", ";", "\t", "|", " "]
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_BATCH_CELLS = _SAMPLED_CHARACTERS = 100_000

type Row = tuple[int, list[str]]


def _decoded(content: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    try:
        if encoding:
            text = content.decode(encoding)
        else:
            found = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
            text, encoding = found.unicode_markup or "", str(found.original_encoding)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"The file is not text in {encoding}: {error}.") from None
    if "\0" in text[:40]:
        raise InputError("The file is not text. Give its --encoding, or its format's extension.")
    return text.removeprefix("\ufeff").replace("\0", ""), encoding  # as fixed-width exports leave


def _delimiter(lines: list[str], given: str | None) -> str:
    if given is None:  # whole lines, since the detector compares their numbers of cells
        count = sum(size < _SAMPLED_CHARACTERS for size in accumulate(map(len, lines)))
        sample = "".join(line for line in lines[: count + 2] if line.strip())
        dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS) if sample else None
        given = (dialect and dialect.delimiter) or ","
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


def _even(rows: Iterator[Row], width: int, delimiter: str, lines: list[int]) -> Iterator[list[str]]:
    """Each row's cells, of which there must be one for each column. Their lines are collected."""
    for line, cells in rows:
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(
                f"Line {line} has {len(cells)} cell(s), and the header has {width}: "
                f"{delimiter.join(cells)[:60]!r}. Complete or remove that line, and put quotes "
                f"around any value that holds {delimiter!r}."
            )
        lines.append(line)
        yield cells[:width]


def read_delimited(
    content: bytes, required: Sequence[Any], encoding: str | None, delimiter: str | None
) -> Sheet:
    """The cells of a CSV file or its like."""
    decoded, found = _decoded(content, encoding)
    lines = io.TextIOWrapper(io.BytesIO(decoded.encode()), "utf-8")
    first = list(islice(lines, HEADER_ROWS))
    delimiter = _delimiter(first, delimiter)
    rows = _rows(chain(first, lines), delimiter)
    head = list(islice(rows, HEADER_ROWS))
    position, names = find_header([cells for _, cells in head], required)
    check_shape(max(content.count(b"\n"), content.count(b"\r")) - HEADER_ROWS, len(names))
    body = head[position + 1 :]
    # R's write.table starts each row with its name, and gives those no header cell.
    longer = all(len(row) == len(names) + 1 for _, row in body)
    if longer and any(row[-1].strip() for _, row in body):
        names = ["", *names]
    while not names[-1] and any(len(cells) < len(names) for _, cells in body):
        names.pop()
    numbers: list[int] = []
    cells = chain.from_iterable(_even(chain(body, rows), len(names), delimiter, numbers))
    batches = [pyarrow.array(batch, "large_string") for batch in batched(cells, _BATCH_CELLS)]
    text = pyarrow.chunked_array(batches, "large_string").combine_chunks()
    usual = "." if delimiter in ", " else None
    sheet = Sheet(names, pd.Index(numbers, name="line"), text, usual_mark=usual)
    if not (encoding or found == "utf-8"):
        advice = "If letters are garbled, give --encoding."
        sheet.tell(f"The text was read as {found}. {advice}", not found.startswith("utf"))
    return sheet
