"""Converting a file's cells to columns of numbers, dates and text.

``read_cohort`` calls ``read_table`` once it has the sheet and each column's role. Changes and most
faults are recorded on the sheet, for ``read_cohort`` to report together.
"""

from collections import Counter

import numpy as np
import pandas as pd

from bayesstack.data.kinds import is_numeric
from bayesstack.data.levels import level_key, usual_spellings
from bayesstack.data.status import level_label
from bayesstack.errors import InputError, listing
from bayesstack.io.tables.cells import Cells
from bayesstack.io.tables.date_columns import read_dates
from bayesstack.io.tables.marks import settled_numbers
from bayesstack.io.tables.missing import blank_missing, suspected_codes
from bayesstack.io.tables.sheet import Sheet, Uses
from bayesstack.io.tables.stray_rows import blank_heading_rows, refuse_totals

# An identifier like this can be an integer: it has no leading zero, and fits in 64 bits.
_WHOLE = r"0|[1-9][0-9]{0,17}"
_PERCENT = r"-?\d+(?:\.\d+|,\d\d?)? ?%"


def _check_names(cells: Cells) -> None:
    """Refuse repeated names, and unnamed columns that hold values.

    An unnamed first column whose values all differ is taken for row labels, and is blanked.
    """
    names, filled = cells.sheet.names, cells.is_filled().any(0)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"More than one column is named {listing(repeated)}. Rename them.")
    for j in np.flatnonzero(filled & (np.array(names) == "")).tolist():
        if filled[:j].any() or not cells.text(j).dropna().is_unique:
            raise InputError(f"Column number {j + 1} has values but no name. Name or remove it.")
        cells.sheet.tell("The first column has no name, so it was left out as row labels.")
        cells.blank(np.s_[:, j])


def _declared_factor(text: pd.Series, numbers: pd.Series) -> pd.Series:
    """Return a column that the user calls a factor as a categorical one.

    Levels stay as written, so that 250.10 is not 250.1. They are numbers if all are plainly
    written.
    """
    plain = numbers.map(level_label, na_action="ignore").astype("str")
    is_plain = text.str.replace(",", ".").str.removesuffix(".0").equals(plain)
    if not is_plain or text.nunique() > numbers.nunique():
        return text.astype("category")
    return (numbers if (numbers % 1 != 0).any() else numbers.astype(int)).astype("category")


def _free_text(text: pd.Series, numbers: pd.Series, sheet: Sheet, is_feature: bool) -> pd.Series:
    """Return a column with words as fractions, booleans, or text with one spelling per level."""
    if is_feature and text.dropna().str.fullmatch(_PERCENT).all():
        sheet.tell(f"The percentages in {text.name!r} were read as fractions.")
        return (text.str.rstrip(" %").str.replace(",", ".") + "e-2").astype(float)
    # Numbers among stray words are written plainly, so that the refusal names the words.
    plain = text.mask(numbers.notna(), numbers.dropna().map(level_label))
    if is_feature and numbers.notna().any() and is_numeric(plain.dropna()):
        return plain
    usual, merged = usual_spellings(text.value_counts().to_dict(), text.name)
    if is_feature and set(map(level_key, usual)) <= {"true", "false"}:
        flags = text.map({cell: level_key(cell) == "true" for cell in usual})
        return flags.astype("boolean" if text.hasnans else bool)
    if merged:
        sheet.tell(merged)
    return text.map(usual).astype("str")


def _column(text: pd.Series, numbers: pd.Series, sheet: Sheet, uses: Uses) -> pd.Series | None:
    """Convert a column that has words, labels or a declared type.

    The result is ``None`` if the column is plain numbers after all.
    """
    role = uses.roles.get(name := str(text.name))
    if role in ("id", "cluster"):  # these stay as written, so that 007 is not 7
        return text.astype(np.int64) if text.str.fullmatch(_WHOLE).all() else text
    present = set(text.dropna().unique())
    if (labels := sheet.labels.get(name)) and present <= set(labels) and role in (None, "event"):
        labels = {code: label for code, label in labels.items() if code in present}
        counts = Counter(labels.values())
        levels = {k: label if counts[label] == 1 else f"{k}:{label}" for k, label in labels.items()}
        return text.map(levels).astype(pd.CategoricalDtype(list(levels.values())))
    if name in uses.factors and not role:
        return _declared_factor(text, numbers)
    if numbers.count() == text.count():
        return None
    return _free_text(text, numbers, sheet, role != "event") if uses.is_used(name) else text


def read_table(sheet: Sheet, uses: Uses, decimal: str | None, order: str | None) -> pd.DataFrame:
    """Return a sheet's columns as a DataFrame, indexed by line or row number, less empty rows.

    Args:
        sheet: The file's cells. Notes and problems are added to it.
        uses: What the user says about the columns.
        decimal: The decimal mark, if the user gave it.
        order: The order of day, month and year in dates, if the user gave it.
    """
    cells = Cells.parse(sheet)
    names = pd.Index(sheet.names)
    blank_heading_rows(cells)
    _check_names(cells)
    if not cells.is_filled().any():
        raise InputError("The file has a header, but no rows.")
    roles = np.array([uses.roles.get(name, "") for name in sheet.names])
    as_written = np.isin(roles, ["id", "cluster"]) | names.isin([*uses.factors, *sheet.categorical])
    declared = as_written | (roles == "event")
    # Only columns that are used, and whose type is not declared, are checked for doubtful values.
    judged = ~declared & np.array(list(map(uses.is_used, sheet.names)))
    with_digits = cells.where_word(cells.words.str.contains(r"\d"))
    numeric = judged & (cells.is_number().sum(0) > with_digits.sum(0))
    values = settled_numbers(cells, decimal, numeric)
    refuse_totals(cells, values)
    suspects = suspected_codes(values, numeric)
    blank_missing(cells, values, uses)
    dates = read_dates(cells, order, ~declared, judged)

    filled = cells.is_filled()
    rows = filled.any(1)
    unread = (filled & np.isnan(values)).any(0)
    columns = {j: pd.Series(dated[rows]) for j, dated in dates.items()}
    for j in np.flatnonzero(unread | as_written | names.isin(list(sheet.labels))).tolist():
        text, numbers = cells.text(j)[rows].reset_index(drop=True), pd.Series(values[rows, j])
        if j not in dates and (column := _column(text, numbers, sheet, uses)) is not None:
            columns[j] = column
    for j in suspects.keys() - columns.keys():
        unexplained = sorted(set(suspects[j]).intersection(values[:, j]) - uses.named(names[j])[1])
        if shown := ",".join(f"{code:g}" for code in unexplained):
            flag = f"{names[j]}={shown}" if names[j].isidentifier() else repr(f"{names[j]}={shown}")
            count = np.isin(values[:, j], unexplained).sum()
            advice = f"If that is a code, give --missing {flag}; if real, --not-missing {flag}."
            sheet.complain(
                j, f"has {shown} in {count:,} row(s), far from its other values. {advice}"
            )
    # The other columns are numbers, converted together. Complete, whole ones become integers.
    values = values[rows]
    plain = ~np.isin(np.arange(len(names)), list(columns))
    whole = ((values == np.round(values)) & (np.abs(values) < 2**53)).all(0)
    parts = [
        pd.DataFrame(values[:, chosen].astype(kind, copy=False), columns=np.flatnonzero(chosen))
        for chosen, kind in ((plain & whole, np.int64), (plain & ~whole, float))
    ]
    frame = pd.concat([*parts, pd.DataFrame(columns)], axis=1)[np.flatnonzero(names != "")]
    return frame.set_axis(names[names != ""], axis=1).set_axis(sheet.index[rows])
