"""Words and codes that stand for a missing value."""

import re
from collections import Counter, defaultdict

import numpy as np

from bayesstack.data.levels import level_key, spelling_key, value_key
from bayesstack.data.status import level_label
from bayesstack.errors import listing
from bayesstack.io.tables.cells import Cells
from bayesstack.io.tables.sheet import Uses

MARKS = {"na", "n/a", "n.a", "nan", "nat", "#n/a", "#null!", "<na>", ".", "?", "'--"}
"""What programs write for a gap. These are never levels, unless the user says so."""

_WORD = re.compile(
    r"[\[(]?(null|missing|unknown|unk|n/?a|not[ _](known|done|available|applicable|assessed"
    r"|evaluated|measured|recorded|reported|tested))[\])]?"
)
_REMARK = re.compile(r"\[[a-z /]+\]")  # a registry's, such as [Discrepancy]
_DASH = re.compile("-{1,3}|[\u2013\u2014]")  # among other words it can be a level, as in + and -
_SHORT_CODES = [9, 88, 99, 99.9, -9, -88]
_LONG_CODES = [888, 998, 999, 999.9, 8888, 9998, 9999, 99999, 999999, -99, -999, -9999]
_LEAST_REPEATS, _MANY_COLUMNS, _MANY_WORDS = 3, 1000, 1000


def _missing_words(
    words: list[str], is_factor: bool, is_declared: bool, has_numbers: bool
) -> set[str]:
    """Those of a column's words that say that a value is missing, apart from ``MARKS``.

    A factor must be left with two levels. Otherwise the word is one, as in null and present.
    """
    keys = {word: key for word in words if (key := level_key(word)) not in MARKS}
    found = {word for word, key in keys.items() if _WORD.fullmatch(key)}
    remarks = {word for word, key in keys.items() if _REMARK.fullmatch(key) and not is_declared}
    if has_numbers or keys.keys() - found - remarks:
        found |= remarks
    if not is_factor:
        return set(keys) if all(map(_DASH.fullmatch, keys.keys() - found)) else found
    return found if len(set(map(spelling_key, keys.keys() - found))) > 1 else set()


def blank_missing(cells: Cells, values: np.ndarray, uses: Uses) -> None:
    """Blank the cells and values that are missing, and tell of them."""
    sheet, has_words = cells.sheet, (cells.word >= 0).any(0)
    counts: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    unmatched = {(name, key) for name, keys in uses.missing.items() for key in keys}
    for j, name in enumerate(sheet.names):
        (missing, kept), labels = uses.named(name), sheet.labels.get(name, {})
        if not (has_words[j] or missing or labels):
            continue
        codes = [c for c in {*missing, *map(value_key, labels)} if isinstance(c, float)]
        numbers = {level_label(code): code for code in codes if code in values[:, j]}
        words = cells.words[np.setdiff1d(cells.word[:, j], -1)]
        if not (missing or labels) and len(words) > _MANY_WORDS:  # these are mostly identifiers
            words = words[~words.str.contains(r"\d") | (np.arange(len(words)) < 2)]
        meaning = {cell: labels.get(cell, cell) for cell in [*words, *numbers]}
        role, is_declared = uses.roles.get(name), bool(labels) or name in uses.factors
        unnamed = np.setdiff1d(values[:, j], codes)
        others = list(map(level_label, unnamed[~np.isnan(unnamed)][:2]))
        is_factor = not (role or uses.are_new_subjects) and (name in uses.factors or not others)
        levels = [word for word in meaning.values() if word not in numbers] + others * is_factor
        guessed = _missing_words(levels, is_factor, is_declared, bool(others))
        if role == "event" and uses.blank_is_censored:
            guessed = set()
        for cell, word in meaning.items():
            keys = {value_key(cell), value_key(word)}
            is_real = keys & kept or name in sheet.categorical
            if keys & missing or ((word in guessed or keys & MARKS) and not is_real):
                rows = values[:, j] == numbers[cell] if cell in numbers else cells.holding(cell, j)
                cells.blank((rows, j))
                values[rows, j] = np.nan
                counts[word in guessed and not keys & missing][word] += rows.sum()
                unmatched -= {(own, key) for own in (name, None) for key in keys}
    for is_guess, found in counts.items():
        if shown := ", ".join(f"{word!r} ({count:,})" for word, count in found.most_common(12)):
            advice = " To keep one as a level, give --not-missing." * is_guess
            sheet.tell(f"Read as missing: {shown}.{advice}", warns=is_guess)
    if unmatched and not uses.are_new_subjects:
        given = sorted(f"{name}=" * bool(name) + level_label(key) for name, key in unmatched)
        sheet.tell(f"--missing names {listing(given)}, which no cell holds.")


def suspected_codes(values: np.ndarray, judged: np.ndarray) -> dict[int, list[float]]:
    """For each column that has any, numbers such as 999, or 990 and 998, far from its others."""
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    found: dict[int, list[float]] = defaultdict(list)
    codes = _SHORT_CODES + _LONG_CODES
    for end, j in np.argwhere(np.isin(ends, codes) & judged).tolist():
        code, column = ends[end, j], values[~np.isnan(values[:, j]), j]
        far = (column / code > 0.95) | (np.isin(column, codes) & (column / code > 0.5))
        # Among thousands of columns, some have a lone extreme that is such a number by chance.
        least = 1 if code in _LONG_CODES and values.shape[1] < _MANY_COLUMNS else _LEAST_REPEATS
        if len(rest := column[~far]) < 10 or (column == code).sum() < least:
            continue
        low, high = rest.min(), rest.max()
        # 9 is an ordinary score or dose, unless it follows a list of codes such as 1, 2, 3.
        ordinary = code == 9 and not (low in (0, 1) and len(np.unique(rest)) == high - low + 1)
        if not ordinary and (0 < high - low < max(code - high, low - code) or code < 0 <= low):
            found[j] += np.unique(column[far]).tolist()
    return found
