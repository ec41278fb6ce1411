"""Reading an Excel or OpenDocument workbook into a ``Sheet``.

``files.read_sheet`` calls this for those extensions. It finds the sheet that holds the cohort, and
refuses cells that would be misread: merged ones, and formulas with no stored value.
"""

import datetime
import io
import re
import zipfile
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow
import python_calamine as calamine

from bayesstack.data.levels import Spellings
from bayesstack.errors import InputError, listing
from bayesstack.io.tables.sheet import HEADER_ROWS, Sheet, find_header
from bayesstack.limits import check_bytes, check_shape

_ODF = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

type Rows = list[list[Any]]
type Places = list[tuple[int, int]]
"""The row and column of each of some cells, counted from 0."""


def _text(cell: Any) -> str | None:
    """Return a cell as text, or ``None`` if it is empty, a number or a duration."""
    if isinstance(cell, calamine.CellError):
        return cell.value
    return None if cell is None or type(cell) in (int, float, datetime.timedelta) else str(cell)


def _number(cell: Any) -> float:
    """Return a cell as a number, or NaN if it is none. A duration is in days."""
    if isinstance(cell, datetime.timedelta):
        return cell / datetime.timedelta(days=1)
    return cell if type(cell) in (int, float) else np.nan


def _rows(sheet: Any, most: int | None = None) -> Rows:
    return sheet.to_python(False, most, preserve_errors=True, empty_as_none=True)


def _loaded(book: Any, name: str) -> tuple[Any, list[Any]]:
    """Return a sheet and its merged ranges, which are empty if the format does not give them."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _choose(book: Any, required: Sequence[Any], given: str | None) -> tuple[Any, Any, list[str]]:
    """Return the sheet to read, its merged ranges, and the hidden sheets that were passed over.

    Unless the user names a sheet, exactly one visible sheet must have the required columns.
    """
    sheets = {s.name: s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet}
    if given is not None:
        if (name := Spellings(sheets).find(given)) is None:
            raise InputError(f"--sheet is {given!r}; use one of {listing(sheets, 12)}.")
        return *_loaded(book, name), []
    matching = {}
    problems = [(0, "The file is empty.")]
    for name in sheets:
        sheet, merged = _loaded(book, name)
        try:
            find_header(_rows(sheet, HEADER_ROWS), required)
            # A sheet of one column is taken for a page of notes.
            if required or sheet.width > 1 or len(sheets) == 1:
                matching[name] = sheet, merged
        except InputError as problem:
            problems.append((sheet.height * sheet.width, str(problem)))
    visible = [
        name for name in matching if sheets[name].visible == calamine.SheetVisibleEnum.Visible
    ]
    if not matching:
        raise InputError(max(problems)[1])
    if len(visible) != 1:
        which = (
            f"sheets {listing(visible)} all have"
            if visible
            else f"hidden sheet {listing(matching)} has"
        )
        raise InputError(f"The {which} these columns. Say which to read with --sheet.")
    return *matching.pop(visible[0]), list(matching)


def _excel_faults(archive: zipfile.ZipFile, content: bytes, name: str, rows: Rows) -> Places:
    """Return the places of formulas that a program wrote and no spreadsheet has calculated.

    Such formulas hold nothing, or else all hold 0 in a workbook that is marked for recalculation.
    """
    parts = [part for part in archive.namelist() if re.match(r"xl/worksheets/.*\.xml$", part)]
    if not any(b"f>" in archive.read(part) for part in parts):  # spares a slow second pass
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
    needs_calculation = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    unset = needs_calculation and all(value == 0 for value in stored.values())
    return [place for place, value in stored.items() if value is None or unset]


def _open_document_faults(archive: zipfile.ZipFile, name: str, rows: Rows) -> tuple[Places, Places]:
    """Return the places of merged cells, and those of formulas with no value.

    A formula's error, such as ``#DIV/0!``, is written into ``rows``.
    """
    tables = ElementTree.fromstring(archive.read("content.xml")).iter(f"{_ODF}table")
    table = next(table for table in tables if table.get(f"{_ODF}name") == name)
    i = 0
    merged, empty = [], []
    for row in table.iter(f"{_ODF}table-row"):
        j = 0
        for cell in row:
            shown = "".join(cell.itertext())
            has_formula = f"{_ODF}formula" in cell.attrib
            if cell.tag == f"{_ODF}covered-table-cell":
                merged.append((i, j))
            elif has_formula and not any(key.endswith("value-type") for key in cell.attrib):
                empty.append((i, j))
            elif has_formula and shown.startswith(("#", "Err:")):
                rows[i][j] = shown
            j += int(cell.get(f"{_ODF}number-columns-repeated", 1))
        i += int(row.get(f"{_ODF}number-rows-repeated", 1))
    return merged, empty


def read_workbook(content: bytes, required: Sequence[Any], name: str | None, unused: Any) -> Sheet:
    """Return the cells of a workbook's sheet. The columns named in ``unused`` go unchecked."""
    archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file := io.BytesIO(content)) else None
    check_bytes(sum(member.file_size for member in archive.infolist()) if archive else 0)
    with calamine.load_workbook(io.BytesIO(content)) as book:
        sheet, ranges, hidden = _choose(book, required, name)
    rows = _rows(sheet)
    position, names = find_header(rows[:HEADER_ROWS], required)
    check_shape(len(rows) - position - 1, len(names))
    merged = [
        (max(top, position), j)
        for (top, left), (bottom, right) in ranges
        for j in range(left, min(right + 1, len(names)))
        if bottom >= position and (top, left) != (bottom, right)
    ]
    empty = _excel_faults(archive, content, sheet.name, rows) if archive else []
    if archive and "content.xml" in archive.namelist():
        merged, empty = _open_document_faults(archive, sheet.name, rows)
    faults = {
        "merged cells, whose value is in only one of them. Unmerge them and fill each": merged,
        "formulas with no stored value. Open the workbook in a spreadsheet and save it": empty,
    }
    used = set(np.flatnonzero(~pd.Index(names).isin(Spellings(names).each(unused))))
    for fault, places in faults.items():
        if faulty := [(i, names[j] or j + 1) for i, j in places if i >= position and j in used]:
            raise InputError(
                f"From row {min(i for i, _ in faulty) + 1}, the column(s) "
                f"{listing(dict.fromkeys(column for _, column in faulty), 20)} have {fault}."
            )
    cells = [cell for row in rows[position + 1 :] for cell in row]
    index = pd.RangeIndex(position + 2, len(rows) + 1, name="row")
    text = pyarrow.array(map(_text, cells), pyarrow.large_string())
    numbers = np.fromiter(map(_number, cells), float).reshape(-1, len(names))
    note = f"{sheet.name!r} was read, not the hidden {listing(hidden)}."
    return Sheet(names, index, text, numbers, notes={note: True} if hidden else {})
