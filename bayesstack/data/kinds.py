"""Deciding whether a column of text holds numbers, dates or the levels of a factor.

The feature encoder and the file reader ask this before they convert a column. A column of numbers
with stray words counts as numbers, so that it is refused and not made a factor.
"""

import numpy as np
import pandas as pd

from bayesstack.data.dates import date_readings

_SUBSTAGE = r"(?i)\d(?:[a-z]{1,3}\d?|\+)|x"  # such as 3a, 1b2, 4+, or TNM's x
# This matches a number with an optional bound, currency or unit, such as "<5", "$20" or "12 mm".
_QUANTITY = r"^[<>≤≥$€£(]?=? ?[-+]?\d[\d.,:' ]*(?P<unit>(?:[%€$)a-zA-Zµ][a-zA-Zµ/]*)?)$"
# The numbers in a column may be grades, and so levels, if at most this many are distinct.
_MOST_GRADES = 5
# Where there are several grades, each must also be below this.
_GRADE_LIMIT = 10
# Up to this many distinct values in one unit may be a factor's bands. More are measurements.
_MOST_BANDS = 12
# A column is mostly words, dates or quantities if more than this fraction of its cells are.
_MAJORITY = 0.5


def is_numeric(text: pd.Series) -> bool:
    """Return whether a column is numbers, perhaps with stray words. No cell may be missing."""
    codes, distinct = pd.factorize(text)
    values = pd.to_numeric(np.asarray(distinct, object), errors="coerce").astype(float)
    is_word = np.isnan(values)
    numbers = np.unique(values[~is_word])
    if not is_word.any():
        return True
    if not numbers.any():  # as where 0 means no mutation, and a word names one
        return False
    # Grades are few, small and whole. Measurements are not, though most may be "<0.1" or "pending".
    are_grades = len(numbers) <= _MOST_GRADES and not (numbers % 1).any()
    are_grades &= len(numbers) == 1 or numbers[-1] < _GRADE_LIMIT
    if is_word[codes].mean() < _MAJORITY:
        return not (are_grades and distinct[is_word].str.fullmatch(_SUBSTAGE).all())
    return not are_grades and len(numbers) >= is_word.sum()


def text_kind(text: pd.Series) -> str:
    """Return ``"number"``, ``"date"`` or ``"factor"`` for a column with no missing cell."""
    if is_numeric(text):
        return "number"
    codes, distinct = pd.factorize(text)
    if (~np.isnat(date_readings(pd.Series(distinct)))).any(1)[codes].mean() > _MAJORITY:
        return "date"
    # Many values in one unit, such as "12 mm" or "45%", are numbers to be corrected, not levels.
    if len(distinct) > _MOST_BANDS:
        units = pd.Series(distinct).str.extract(_QUANTITY)["unit"]
        if (units.value_counts() > _MOST_BANDS).any() and units.notna()[codes].mean() > _MAJORITY:
            return "number"
    return "factor"
