"""Recognising the words and numeric codes that stand for a missing value.

``read_table`` calls this once the decimal marks are settled. Words such as "NA" or "unknown" are
blanked, with a note. A number such as 999 is only suspected, and the user must say what it means.
"""

import re
from collections import Counter, defaultdict

import numpy as np

from bayesstack.data.levels import level_key, spelling_key, value_key
from bayesstack.data.status import level_label
from bayesstack.errors import listing
from bayesstack.io.tables.cells import Cells
from bayesstack.io.tables.sheet import Uses

MARKS = {"na", "n/a", "n.a", "nan", "nat", "#n/a", "#null!", "<na>", ".", "?", "'--"}
"""Programs write these for a missing value. They are never levels, unless the user says so."""

# People write these for a missing value, but each can also be a real level.
_WORD = re.compile(
    r"[\[(]?(null|missing|unknown|unk|n/?a|not[ _](known|done|available|applicable|assessed"
    r"|evaluated|measured|recorded|reported|tested))[\])]?"
)
# Registries put remarks in brackets, such as [Discrepancy].
_REMARK = re.compile(r"\[[a-z /]+\]")
# A dash among numbers is missing. Among other words it can be a level, as in + and -.
_DASH = re.compile("-{1,3}|[\u2013\u2014]")
# These numbers are used as codes for a missing value. A short one is suspected only if repeated.
_SHORT_CODES = [9, 88, 99, 99.9, -9, -88]
_LONG_CODES = [888, 998, 999, 999.9, 8888, 9998, 9999, 99999, 999999, -99, -999, -9999]
# A code counts as repeated if it is in this many cells of a column.
_LEAST_REPEATS = 3
# In a table with this many columns, a long code must be repeated too.
_MANY_COLUMNS = 1000
# A column with more distinct words is mostly identifiers, so those with digits are passed over.
_MANY_WORDS = 1000
# A value goes with a suspected code, as 990 does with 998, if its ratio to the code is above the
# first of these. For a value that is itself a listed code, the second is enough.
_NEAR_CODE, _NEAR_OTHER_CODE = 0.95, 0.5
# A code is suspected only if the column has this many other values to compare it with.
_LEAST_ORDINARY = 10


def _missing_words(
    words: list[str], is_factor: bool, is_declared: bool, has_numbers: bool
) -> set[str]:
    """Return those of a column's words that say that a value is missing, apart from ``MARKS``.

    A factor must be left with two levels. Otherwise the word is itself a level, as "null" is in a
    column of "null" and "present".
    """
    keys = {word: key for word in words if (key := level_key(word)) not in MARKS}
    missing = {word for word, key in keys.items() if _WORD.fullmatch(key)}
    remarks = {word for word, key in keys.items() if _REMARK.fullmatch(key) and not is_declared}
    if has_numbers or keys.keys() - missing - remarks:
        missing |= remarks
    if not is_factor:
        return set(keys) if all(map(_DASH.fullmatch, keys.keys() - missing)) else missing
    return missing if len(set(map(spelling_key, keys.keys() - missing))) > 1 else set()


def blank_missing(cells: Cells, values: np.ndarray, uses: Uses) -> None:
    """Blank what is missing in both ``cells`` and ``values``, in place, and note it on the sheet.

    The note is also a warning if a word's meaning was guessed, not given by the user or ``MARKS``.
    """
    sheet = cells.sheet
    has_words = (cells.word >= 0).any(0)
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
        role = uses.roles.get(name)
        is_declared = bool(labels) or name in uses.factors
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
                unmatched -= {(column, key) for column in (name, None) for key in keys}
    for is_guess, word_counts in counts.items():
        if shown := ", ".join(
            f"{word!r} ({count:,})" for word, count in word_counts.most_common(12)
        ):
            advice = " To keep one as a level, give --not-missing." * is_guess
            sheet.tell(f"Read as missing: {shown}.{advice}", warns=is_guess)
    if unmatched and not uses.are_new_subjects:
        given = sorted(f"{name}=" * bool(name) + level_label(key) for name, key in unmatched)
        sheet.tell(f"--missing names {listing(given)}, which no cell holds.")


def suspected_codes(values: np.ndarray, judged: np.ndarray) -> dict[int, list[float]]:
    """Return numbers such as 999, or 990 and 998, that lie far from the rest of their column.

    Only the columns that ``judged`` marks are searched. The result is keyed by a column's position.
    """
    extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    suspects: dict[int, list[float]] = defaultdict(list)
    codes = _SHORT_CODES + _LONG_CODES
    for end, j in np.argwhere(np.isin(extremes, codes) & judged).tolist():
        code = extremes[end, j]
        column = values[~np.isnan(values[:, j]), j]
        far = (column / code > _NEAR_CODE) | (
            np.isin(column, codes) & (column / code > _NEAR_OTHER_CODE)
        )
        # Among thousands of columns, some have a lone extreme that is such a number by chance.
        least = 1 if code in _LONG_CODES and values.shape[1] < _MANY_COLUMNS else _LEAST_REPEATS
        if len(others := column[~far]) < _LEAST_ORDINARY or (column == code).sum() < least:
            continue
        low, high = others.min(), others.max()
        # 9 is an ordinary score or dose, unless it follows a list of codes such as 1, 2, 3.
        ordinary = code == 9 and not (low in (0, 1) and len(np.unique(others)) == high - low + 1)
        if not ordinary and (0 < high - low < max(code - high, low - code) or code < 0 <= low):
            suspects[j] += np.unique(column[far]).tolist()
    return suspects
