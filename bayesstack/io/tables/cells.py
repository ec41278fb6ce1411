"""Parsing every cell of a sheet as a number under each decimal mark, or else as a word.

This is the first step of ``read_table``, and it does all columns at once. Both readings of each
number are kept until ``marks`` decides which decimal mark a column has.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute as arrow

from bayesstack.data.status import level_label
from bayesstack.io.tables.sheet import Sheet

_OTHER = {".": ",", ",": "."}
# A plain number needs no closer look. One with three decimals is not plain, since the point in
# 1.250 may separate thousands.
_PLAIN = r"^-?\d+(\.(\d\d?|\d{4,}))?$"
# Plain numbers are read in threads, so many cells at a time, which fit in a core's cache.
_PIECE = 50_000


def _flags(array: pyarrow.Array) -> np.ndarray:
    """Return Arrow booleans as a NumPy mask, in which a null is false."""
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def _floats(text: pyarrow.Array, chosen: np.ndarray) -> np.ndarray:
    """Convert the chosen cells to floats, and give NaN for the others."""
    values = np.full(len(text), np.nan)
    values[chosen] = text.filter(chosen).cast(pyarrow.float64())
    return values


def _plain(text: pyarrow.Array) -> tuple[np.ndarray, np.ndarray]:
    """Read plain numbers, with a point as the decimal mark and with a comma. The rest are NaN."""
    point = _floats(text, _flags(arrow.match_substring_regex(text, _PLAIN)))
    # A plain number reads the same under a comma if it has no point, and it is then whole.
    has_no_point = point == np.floor(point)
    has_no_point[has_no_point] = ~_flags(arrow.match_substring(text.filter(has_no_point), "."))
    return point, np.where(has_no_point, point, np.nan)


def _numbers(text: pyarrow.Array, mark: str) -> np.ndarray:
    """Read numbers with this decimal mark and any thousands separator. Other text is NaN."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER[mark]} ']\d{{3}})+)"
    number = rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    valid = _flags(arrow.match_substring_regex(text, number))
    for old, new in {_OTHER[mark]: "", " ": "", "'": "", "+": "", mark: "."}.items():
        text = arrow.replace_substring(text, old, new)
    return _floats(text, valid)


@dataclass(frozen=True)
class Cells:
    """A sheet's parsed cells. The arrays are row x column, and later steps blank cells in them.

    Attributes:
        sheet: The sheet that the cells come from.
        point: Each cell's value if the decimal mark is a point, or NaN if it is then no number.
        comma: Each cell's value if the decimal mark is a comma, or NaN if it is then no number.
        word: Each cell's position in ``words``, or -1 for a number or an empty cell.
        words: The distinct cells that are not numbers.
    """

    sheet: Sheet
    point: np.ndarray
    comma: np.ndarray
    word: np.ndarray
    words: pd.Index

    @classmethod
    def parse(cls, sheet: Sheet) -> "Cells":
        """Parse a sheet's cells.

        Most cells of a large file are plain numbers, which are converted directly. The others are
        read once for each distinct spelling.
        """
        text = sheet.text
        shape = (len(sheet.index), len(sheet.names))
        pieces = [text[k : k + _PIECE] for k in range(0, max(len(text), 1), _PIECE)]
        with ThreadPoolExecutor(pyarrow.cpu_count()) as pool:
            point, comma = map(np.concatenate, zip(*pool.map(_plain, pieces), strict=True))
        not_plain = np.isnan(point) & _flags(text.is_valid())
        coded = arrow.utf8_trim(text.filter(not_plain), " \t\n\0\x1a\u00a0\u202f\u3000\u200b\ufeff")
        coded = arrow.utf8_normalize(coded, "NFC").dictionary_encode()
        codes = coded.indices.to_numpy()
        spelled = arrow.utf8_normalize(coded.dictionary, "NFKC")
        for old, new in {"\u2212": "-", "\u2019": "'"}.items():
            spelled = arrow.replace_substring(spelled, old, new)
        by_point, by_comma = _numbers(spelled, "."), _numbers(spelled, ",")
        # A superscript is not a digit, though its plain form is one.
        has_superscript = _flags(arrow.match_substring_regex(coded.dictionary, r"\p{No}"))
        by_point[has_superscript] = by_comma[has_superscript] = np.nan
        point[not_plain], comma[not_plain] = by_point[codes], by_comma[codes]
        is_word = np.isnan(by_point) & np.isnan(by_comma) & _flags(arrow.not_equal(spelled, ""))
        word = np.full(len(text), -1, np.int32)
        word[not_plain] = np.where(is_word, np.cumsum(is_word) - 1, -1)[codes]
        point, comma = point.reshape(shape), comma.reshape(shape)
        if sheet.numbers is not None:
            typed = ~np.isnan(sheet.numbers)
            point[typed] = comma[typed] = sheet.numbers[typed]
        words = pd.Index(coded.dictionary.filter(is_word), dtype="str")
        return cls(sheet, point, comma, word.reshape(shape), words)

    def is_number(self, where: Any = ...) -> np.ndarray:
        """Return a mask of the cells that are a number under either decimal mark."""
        return ~(np.isnan(self.point[where]) & np.isnan(self.comma[where]))

    def is_filled(self) -> np.ndarray:
        """Return a mask of the cells that are not empty."""
        return self.is_number() | (self.word >= 0)

    def holding(self, word: str, j: int) -> np.ndarray:
        """Return a mask of the rows in which column ``j`` holds this word."""
        return self.word[:, j] == self.words.get_loc(word)

    def blank(self, where: Any) -> None:
        """Make the cells at this NumPy index empty, in place."""
        self.point[where] = self.comma[where] = np.nan
        self.word[where] = -1

    def where_word(self, chosen: Any) -> np.ndarray:
        """Return a mask of the cells that hold a chosen word. ``chosen`` masks ``words``."""
        flags = np.append(chosen, False).astype(bool)
        return flags[self.word] if flags.any() else np.zeros(self.word.shape, bool)

    def text(self, j: int) -> pd.Series:
        """Return column ``j`` as the file has it, without padding."""
        text = self.words.array.take(self.word[:, j], allow_fill=True)
        rows = np.flatnonzero(self.is_number(np.s_[:, j]))
        written = self.sheet.text.take(rows * len(self.sheet.names) + j).to_pylist()
        pairs = zip(written, self.point[rows, j], strict=True)
        text[rows] = [level_label(value if cell is None else cell) for cell, value in pairs]
        return pd.Series(text, name=self.sheet.names[j])
