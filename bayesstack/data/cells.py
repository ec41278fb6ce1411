"""From a file's cells of text to columns of numbers, or a message where they are ambiguous."""

import pandas as pd

from bayesstack.data.values import TEXT
from bayesstack.errors import InputError

_MISSING = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "."]
_OTHER = {".": ",", ",": "."}


def _number(mark: str) -> str:
    """A number with this decimal mark, and perhaps the other between its thousands."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER[mark]} ']\d{{3}})+)"
    return rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


def trimmed(cells: pd.Series) -> pd.Series:
    """Cells as text without padding, with the usual words for a missing value as missing."""
    text = cells.astype(TEXT).str.replace("[\u00a0\u202f]", " ", regex=True).str.strip()
    return text.mask(text.str.lower().isin(_MISSING))


def _as_numerals(text: pd.Series) -> pd.Series:
    return text.str.replace("\u2212", "-").str.replace("\u2019", "'")


def read_numbers(
    table: pd.DataFrame, decimal: str | None, usual: str | None = None
) -> pd.DataFrame:
    """Convert the numbers among trimmed cells. Other cells are left for the encoder to judge.

    Args:
        table: Columns of text.
        decimal: The decimal mark, if the user gave it. Otherwise a column's own cells settle it,
            or else those of the other columns, if they agree.
        usual: The mark to presume if nothing settles it, and the other mark never occurs.
    """
    reads, marks = {}, {}
    for name, text in table.items():
        numerals = _as_numerals(text)
        reads[name] = {m: numerals.str.fullmatch(_number(m), na=False) for m in ".,"}
        numeric = (reads[name]["."] | reads[name][","]).sum() > text.count() / 2
        marks[name] = {
            m for m in ".," if numeric and (reads[name][m] & ~reads[name][_OTHER[m]]).any()
        }
    everywhere = set().union(*marks.values())
    columns = {}
    for name, text in table.items():
        either = reads[name]["."] | reads[name][","]
        marked = text[either & text.str.contains("[.,]", na=False)]
        settled = {decimal} if decimal else marks[name] or everywhere
        if marked.empty or either.sum() <= text.count() / 2:
            settled = {"."}
        elif not settled and usual and not marked.str.contains(_OTHER[usual], regex=False).any():
            settled = {usual}
        if len(settled) != 1:
            raise InputError(
                f"Column {name!r} has {marked.iloc[0]!r} at {table.index.name} {marked.index[0]}, "
                "and the file does not settle which mark is its decimal one. Write the numbers "
                "one way, or give --decimal '.' or --decimal ','."
            )
        mark = settled.pop()
        plain = (
            _as_numerals(text)
            .str.replace(f"[{_OTHER[mark]} ']", "", regex=True)
            .str.replace(mark, ".")
        )
        if (
            decimal
            and (wrong := either & ~reads[name][mark]).any()
            and either.sum() > text.count() / 2
        ):
            raise InputError(
                f"Column {name!r} has {text[wrong].iloc[0]!r} at {table.index.name} "
                f"{text[wrong].index[0]}, which does not fit --decimal {decimal!r}. "
                "Correct one of them."
            )
        if (reads[name][mark] | text.isna()).all():
            columns[name] = plain.astype(float)
        else:
            columns[name] = (
                text.mask(reads[name][mark], plain) if either.sum() > text.count() / 2 else text
            )
    return pd.DataFrame(columns, index=table.index)
