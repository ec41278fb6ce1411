"""Workbooks: which sheet holds the cohort, and cells that are not what they show."""

import datetime
import io
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import python_calamine as calamine

from bayesstack.data.levels import Spellings
from bayesstack.errors import InputError, listing
from bayesstack.io.tables.sheet import HEADER_ROWS, FileOptions, Sheet, find_header
from bayesstack.limits import check_bytes, check_shape


def _text(cell: Any) -> str | None:
    if isinstance(cell, calamine.CellError):
        return cell.value
    return None if cell is None or type(cell) in (int, float, datetime.timedelta) else str(cell)


def _number(cell: Any) -> float:
    if isinstance(cell, datetime.timedelta):
        return cell / datetime.timedelta(days=1)
    return cell if type(cell) in (int, float) else np.nan


def _rows(sheet: Any, most: int | None = None) -> list[list[Any]]:
    return sheet.to_python(False, most, preserve_errors=True, empty_as_none=True)


def _loaded(book: Any, name: str) -> tuple[Any, list[Any]]:
    """A sheet and its merged ranges, where the format tells them."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _choose(book: Any, required: Sequence[Any], given: str | None) -> tuple[Any, Any, list[str]]:
    """The one visible sheet that has the columns, loaded; and a note of hidden ones that do too."""
    sheets = {s.name: s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet}
    if given is not None:
        if (name := Spellings(sheets).find(given)) is None:
            raise InputError(f"--sheet is {given!r}; use one of {listing(sheets, 12)}.")
        return *_loaded(book, name), []
    visible: dict[str, tuple[Any, Any]] = {}
    hidden: dict[str, tuple[Any, Any]] = {}
    problems = [(0, "The file is empty.")]
    for name, about in sheets.items():
        sheet, merged = _loaded(book, name)
        try:
            find_header(_rows(sheet, HEADER_ROWS), required)
        except InputError as problem:
            problems.append((sheet.height * sheet.width, str(problem)))
            continue
        if required or sheet.width > 1 or len(sheets) == 1:  # one column is a page of notes
            is_shown = about.visible == calamine.SheetVisibleEnum.Visible
            (visible if is_shown else hidden)[name] = sheet, merged
    if len(visible) > 1:
        raise InputError(
            f"The sheets {listing(visible)} could all be the cohort. Choose one with --sheet."
        )
    if not visible and hidden:
        raise InputError(
            f"Only the hidden sheet {listing(hidden)} has these columns, and it may be out of "
            "date. To read it, give --sheet."
        )
    if not visible:
        raise InputError(max(problems)[1])
    ((name, loaded),) = visible.items()
    note = f"The sheet {name!r} was read, not the hidden {listing(hidden)}."
    return *loaded, [note] if hidden else []


def _uncalculated(content: bytes, name: str, rows: list[list[Any]]) -> list[tuple[int, int]]:
    """Formulas that a program wrote and no spreadsheet calculated: they hold nothing, or all 0."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return []
    with zipfile.ZipFile(io.BytesIO(content)) as archive:  # spares most files a slow second pass
        parts = [part for part in archive.namelist() if part.startswith("xl/worksheets/")]
        if not any(b"f>" in archive.read(part) for part in parts if part.endswith(".xml")):
            return []
    import openpyxl

    sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[name]
    sheet.reset_dimensions()
    stored = {
        (i, j): rows[i][j] if i < len(rows) and j < len(rows[i]) else None
        for i, row in enumerate(sheet.rows)
        for j, cell in enumerate(row)
        if cell.data_type == "f"
    }
    unset = sheet.parent.calculation.fullCalcOnLoad and all(v == 0 for v in stored.values())
    return [place for place, value in stored.items() if value is None or unset]


def read_workbook(
    content: bytes, required: Sequence[Any], options: FileOptions, unused: Any
) -> Sheet:
    """The cells of an Excel or OpenDocument workbook. Columns that are ``unused`` go unchecked."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()))
    with calamine.load_workbook(io.BytesIO(content)) as book:
        sheet, merged, notes = _choose(book, required, options.sheet)
    rows = _rows(sheet)
    position, names = find_header(rows[:HEADER_ROWS], required)
    check_shape(len(rows) - position - 1, len(names))
    dropped = set(Spellings(names).each(unused))
    spanned = [
        (top, j)
        for (top, left), (bottom, right) in merged
        for j in range(left, min(right + 1, len(names)))
        if bottom > position or (bottom == position and (top < position or left < right))
    ]
    faults = {
        "merged cells, whose value is in only one of them. Unmerge them and fill each": spanned,
        "formulas with no stored value. Open the workbook in a spreadsheet and save it": [
            (i, j)
            for i, j in _uncalculated(content, sheet.name, rows)
            if i > position and j < len(names)
        ],
    }
    for fault, places in faults.items():
        if found := [(i, names[j] or j + 1) for i, j in places if names[j] not in dropped]:
            raise InputError(
                f"From row {min(i for i, _ in found) + 1}, the column(s) "
                f"{listing(dict.fromkeys(column for _, column in found), 20)} have {fault}."
            )
    cells = [cell for row in rows[position + 1 :] for cell in row]
    return Sheet(
        names,
        pd.RangeIndex(position + 2, len(rows) + 1, name="row"),
        pyarrow.array(map(_text, cells), pyarrow.large_string()),
        np.fromiter(map(_number, cells), float).reshape(-1, len(names)),
        notes=notes,
    )
