"""Reading a cohort from CSV, TSV, Parquet or xlsx. Libraries do the decoding and the dialect."""

import csv
import io
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv
import pandas as pd
import pyarrow
import pyarrow.csv
import pyarrow.parquet

from bayesstack.data.cells import read_numbers, trimmed
from bayesstack.errors import InputError, choose, listing, warn
from bayesstack.limits import MAX_FILE_BYTES, check_memory, check_shape

_HEADER_ROWS = 50


@dataclass(frozen=True)
class FileOptions:
    """What the user says about a file. Whatever is ``None`` is found from the file."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None


def _name(cell: Any) -> str:
    return "" if pd.isna(cell) else " ".join(str(cell).replace("\ufeff", "").split())


def _header_among(rows: Iterable[Sequence[Any]], required: Sequence[str]) -> tuple[int, list[str]]:
    """The first row that names every required column, so that titles above it are passed over."""
    head = [[_name(cell) for cell in row] for row in islice(rows, _HEADER_ROWS)]
    for position, names in enumerate(head):
        if set(required) <= set(names):
            return position, names
    likeliest = max(
        head, key=lambda r: (len(set(required) & set(r)), sum(map(bool, r))), default=[]
    )
    if not any(likeliest):
        raise InputError("The file is empty.")
    raise InputError(
        f"There is no column {listing(name for name in required if name not in likeliest)}. The "
        f"header seems to be {listing(likeliest, 15)}. Check the spelling or, if those are split "
        "wrongly, give --delimiter or --encoding."
    )


def _check_bytes(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"The file holds {size / 2**30:.1f} GB, over the limit of "
            f"{MAX_FILE_BYTES // 2**30} GB. Drop rows or columns, or save it as Parquet."
        )


def _delimited(
    path: Path, required: Sequence[str], options: FileOptions
) -> tuple[pd.DataFrame, bool]:
    check_memory(path.stat().st_size, "Reading this file", "Save it as Parquet.")
    encodings = [options.encoding] if options.encoding else ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=1.0).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(
            f"The file is not text in {listing(encodings)}. Give its --encoding, or save it as "
            "CSV, xlsx or Parquet."
        )
    stream = io.StringIO(text, newline=None)
    delimiter = {"tab": "\t", "\\t": "\t"}.get(options.delimiter or "", options.delimiter)
    if delimiter is None:
        sample = "".join(stream.readlines(20_000) + stream.readlines(1))
        dialect = (
            clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
            if sample
            else None
        )
        delimiter = (dialect and dialect.delimiter) or ","
        stream.seek(0)
    if len(delimiter) != 1:
        raise InputError(f"--delimiter is {delimiter!r}. Give one character, or 'tab'.")
    position, _ = _header_among(
        csv.reader(stream, delimiter=delimiter, skipinitialspace=True), required
    )
    stream.seek(0)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    names = [_name(cell) for cell in next(islice(reader, position, None))]
    body = stream.read()
    check_shape(body.count("\n") - 1, len(names))
    ragged = []

    def uneven(row: Any) -> str:
        if row.text.strip(f" \t\x1a{delimiter}"):
            ragged.append(row)
        return "error" if ragged else "skip"

    keys = [str(j) for j in range(len(names))]
    try:
        cells = pyarrow.csv.read_csv(
            io.BytesIO(body.encode() or b"\n"),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=1 << 26),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=uneven,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pyarrow.string())),
        ).to_pandas()
    except pyarrow.ArrowInvalid:
        if not ragged:
            raise
        raise InputError(
            f"Line {reader.line_num + ragged[0].number} has {ragged[0].actual_columns} cell(s), "
            f"and the header has {len(names)}: {ragged[0].text[:60]!r}. Complete or remove that "
            f"line, and put quotes around any value that holds {delimiter!r}."
        ) from None
    for key in keys:  # a quote after a space is not the parser's
        cells[key] = cells[key].str.replace(r'^\s+"(.*)"\s*$', r"\1", regex=True)
        if (
            runaway := cells[key].str.contains(f"\n(?:[^\n]*?[{delimiter}]){{{len(names) - 1}}}")
        ).any() and len(names) > 2:
            line = reader.line_num + 1 + int(runaway.argmax())
            raise InputError(
                f"A quote opens at line {line} and swallows later rows. Close or remove it."
            )
    cells.index = pd.RangeIndex(len(cells), name="line") + reader.line_num + 1
    return cells.set_axis(names, axis=1), delimiter == ","


def _workbook(
    path: Path, required: Sequence[str], options: FileOptions
) -> tuple[pd.DataFrame, bool]:
    with zipfile.ZipFile(path) as archive:
        _check_bytes(sum(member.file_size for member in archive.infolist()))
    found, problems = {}, []
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets = {name: name for name in book.sheet_names}
        for name in sheets if options.sheet is None else [choose("--sheet", options.sheet, sheets)]:
            # pd.read_excel would turn a formula's error, such as #DIV/0!, into a missing value.
            sheet = book.book[name]
            sheet.reset_dimensions()
            cells = pd.DataFrame([dict(enumerate(row)) for row in sheet.values], dtype=object)
            try:
                found[name] = cells, *_header_among(cells.itertuples(index=False), required)
            except InputError as problem:
                problems.append((cells.size, str(problem)))
    if not found:
        raise InputError(max(problems)[1])
    if len(found) > 1:
        raise InputError(
            f"The sheets {listing(found)} all have these columns. Choose one with --sheet."
        )
    ((cells, position, names),) = found.values()
    cells.index = pd.RangeIndex(1, len(cells) + 1, name="row")
    return cells.iloc[position + 1 :].set_axis(names, axis=1), True


def _parquet(
    path: Path, required: Sequence[str], options: FileOptions
) -> tuple[pd.DataFrame, bool]:
    metadata = pyarrow.parquet.read_metadata(path)
    check_shape(metadata.num_rows, metadata.num_columns)
    check_memory(
        2 * metadata.num_rows * metadata.num_columns, "Reading this file", "Drop rows or columns."
    )
    table = pd.read_parquet(path)
    table = table.reset_index(drop=not any(table.index.names))
    table.index = pd.RangeIndex(1, len(table) + 1, name="row")
    return table.set_axis(_header_among([list(table.columns)], required)[1], axis=1), True


_READERS = {".xlsx": _workbook, ".xlsm": _workbook, ".parquet": _parquet, ".pq": _parquet}


def read_table(
    path: Path, required: Sequence[str], options: FileOptions, ignored: Sequence[str] = ()
) -> pd.DataFrame:
    """A file's table, indexed by line or row number.

    Args:
        path: The file. Its extension says whether it is a workbook, Parquet or delimited text.
        required: Columns by which the header is recognised.
        options: What the user says about the file.
        ignored: Columns that stay as text, whatever they hold.
    """
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    if path.suffix.lower() in (".xls", ".ods", ".sav", ".dta", ".sas7bdat", ".rds", ".gz", ".zip"):
        raise InputError(f"{path.suffix} files are not read. Save it as CSV, xlsx or Parquet.")
    choose("--decimal", options.decimal, {None: 0, ".": 0, ",": 0})
    _check_bytes(path.stat().st_size)
    try:
        table, points_usual = _READERS.get(path.suffix.lower(), _delimited)(path, required, options)
    except InputError:
        raise
    except (ValueError, LookupError, OSError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path.name} is damaged, or is not what its extension says: {error}"
        ) from error
    names = list(table.columns)
    table = table.set_axis(range(len(names)), axis=1)
    text = [j for j, dtype in table.dtypes.items() if pd.api.types.is_string_dtype(dtype)]
    for j in text:
        table[j] = trimmed(table[j])
    table = table[table.notna().any(axis=1)]
    if table.empty:
        raise InputError("The file has a header, but no rows.")
    for j in [j for j, name in enumerate(names) if not name]:
        if table[j].count():
            if not (
                table[j].is_unique
                and table.iloc[:, :j].isna().all().all()
                and j == table.columns[0]
            ):
                raise InputError(
                    f"Column number {j + 1} has values but no name. Name or remove it."
                )
            warn("The first column has no name, so it is taken for row labels and left out.")
        table = table.drop(columns=j)
    convert = [j for j in text if names[j] and names[j] not in ignored]
    table = table.rename(columns=dict(enumerate(names)))
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()]
        raise InputError(f"More than one column is named {listing(repeated)}. Rename them.")
    numbers = read_numbers(
        table[[names[j] for j in convert]], options.decimal, "." if points_usual else None
    )
    return pd.concat([table.drop(columns=numbers.columns), numbers], axis=1)[table.columns]
