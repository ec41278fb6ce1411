"""Words and codes that stand for a missing value."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesstack.data.levels import Spellings, as_list, level_key, value_key
from bayesstack.io.tables.cells import Cells

_WORDS = {
    "na", "n/a", "n.a", "nan", "nat", "null", "#n/a", "#null!", "<na>", ".", "?", "'--",
    "missing", "unknown", "unk", "not known", "not done", "not available", "not applicable",
    "not assessed", "not evaluated", "not measured", "not recorded", "not reported", "not tested",
}  # fmt: skip
# Among other words these can be levels, as in + and -.
_AMONG_NUMBERS = {"-", "--", "---", "\u2013", "\u2014"}
_BRACKETED = re.compile(r"\[[a-zA-Z /]+\]")
_DIGIT = re.compile(r"\d")
_SHORT_CODES = [9, 88, 99, 99.9, -9, -88]
_LONG_CODES = [888, 998, 999, 999.9, 8888, 9998, 9999, 99999, 999999, -99, -999, -9999]
_LEAST_REPEATS, _MANY_COLUMNS = 3, 1000

type Keys = set[str | float]


def is_missing_word(text: str) -> bool:
    """Whether a word always means a missing value, with or without a registry's brackets."""
    return level_key(text.strip("[]()").replace("_", " ")) in _WORDS


def by_column(given: Any) -> list[tuple[Any, list[Any]]]:
    """From ``"word,word"`` and ``"column=word,word"``, or a dict. ``None`` is every column."""
    if isinstance(given, Mapping):
        return [(column, as_list(words)) for column, words in given.items()]
    parts = [str(item).rpartition("=") for item in as_list(given)]
    return [(column.strip() or None, words.split(",")) for column, _, words in parts]


@dataclass(frozen=True)
class Named:
    """Words and numbers that the user names, for every column and for single ones."""

    everywhere: Keys
    columns: dict[int, Keys]

    @classmethod
    def read(cls, given: Any, names: list[str]) -> "Named":
        """See ``by_column``. A column that this file lacks is passed over."""
        named = cls(set(), {})
        if pairs := by_column(given):
            known, position = Spellings(names), {name: j for j, name in enumerate(names)}
        for column, words in pairs:
            if column is None:
                named.everywhere.update(map(value_key, words))
            elif (name := known.find(column)) is not None:
                named.columns.setdefault(position[name], set()).update(map(value_key, words))
        return named

    def keys(self, j: int) -> Keys:
        """Those for one column."""
        return self.everywhere | self.columns.get(j, set())


def blank_missing_words(cells: Cells, missing: Named, kept: Named) -> dict[str, int]:
    """Blank them, and count each."""
    # Most words may be identifiers, which have digits.
    absent = cells.where_word([not _DIGIT.search(w) and is_missing_word(w) for w in cells.words])
    others = (cells.word >= 0) & ~absent
    # A registry's other remarks, such as [Discrepancy], unless all the levels are written so.
    remarks = cells.where_word([bool(_BRACKETED.fullmatch(word)) for word in cells.words])
    if remarks.any():
        absent |= remarks & ((others & ~remarks) | cells.is_number()).any(0)
    for named, value in ((missing, True), (kept, False)):
        if named.everywhere:
            absent[cells.where_word([value_key(w) in named.everywhere for w in cells.words])] = (
                value
            )
        for j, own in named.columns.items():
            present = np.unique(cells.word[:, j])
            chosen = [k for k in present if k >= 0 and value_key(cells.words[k]) in own]
            absent[np.isin(cells.word[:, j], chosen), j] = value
    signs = _AMONG_NUMBERS - kept.everywhere
    dashes = cells.where_word([word in signs for word in cells.words])
    if dashes.any():
        alone = ~((cells.word >= 0) & ~absent & ~dashes).any(0) & cells.is_number().any(0)
        alone[[j for j, own in kept.columns.items() if own & _AMONG_NUMBERS]] = False
        absent |= dashes & alone
    counts = np.bincount(cells.word[absent])
    cells.word[absent] = -1
    return {cells.words[k]: int(counts[k]) for k in np.flatnonzero(counts)}


def named_codes(values: np.ndarray, missing: Named, exempt: np.ndarray) -> np.ndarray:
    """Which numbers the user calls missing. In ``exempt`` columns, only if named for those."""

    def among(numbers: np.ndarray, keys: Keys) -> np.ndarray:
        return np.isin(numbers, [key for key in keys if isinstance(key, float)])

    found = among(values, missing.everywhere) & ~exempt
    for j, own in missing.columns.items():
        found[:, j] |= among(values[:, j], own)
    return found


def suspected_codes(values: np.ndarray, judged: np.ndarray, kept: Named) -> dict[int, float]:
    """For each column that has one, a number such as 999 that lies far from all its others."""
    ends = np.fmin.reduce(values), np.fmax.reduce(values)
    codes, found = _SHORT_CODES + _LONG_CODES, {}
    for j in np.flatnonzero(np.isin(ends, codes).any(0) & judged).tolist():
        column = values[~np.isnan(values[:, j]), j]
        for code in {ends[0][j], ends[1][j]} & set(codes) - kept.keys(j):
            rest = column[~np.isin(column, codes) | (np.abs(column) < abs(code) / 2)]
            # Among thousands of columns, some have a lone extreme that is such a number by chance.
            alone = code in _LONG_CODES and values.shape[1] < _MANY_COLUMNS
            if len(rest) < 10 or not (alone or (column == code).sum() >= _LEAST_REPEATS):
                continue
            gap = max(code - rest.max(), rest.min() - code)
            if 0 < np.ptp(rest) < gap or code < 0 <= rest.min():
                found[j] = float(code)
    return found
