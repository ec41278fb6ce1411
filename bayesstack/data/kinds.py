"""Whether a column of text holds numbers, dates or the levels of a factor."""

import numpy as np
import pandas as pd

from bayesstack.data.dates import date_readings, may_be_date

_QUANTITY = r"[<>≤≥$€£(]?=? ?[-+]?\d[\d.,/:' -]*[%€$)a-zA-Zµ/]*"


def is_numeric(text: pd.Series) -> bool:
    """Whether any words in a column are strays among numbers. No cell may be missing."""
    codes, distinct = pd.factorize(text)
    values = pd.to_numeric(np.asarray(distinct, object), errors="coerce").astype(float)
    is_word = np.isnan(values)
    numbers = np.unique(values[~is_word])
    if not is_word.any():
        return True
    if not numbers.any():  # as where 0 means no mutation, and a word names one
        return False
    if is_word[codes].mean() < 0.5:
        return True
    # Most cells may be "<0.1" or "pending". Grades such as 1, 2 and 3a are few, small and whole.
    measured = len(numbers) > 5 or (numbers % 1).any() or (len(numbers) > 1 and numbers[-1] >= 10)
    return bool(measured) and len(numbers) >= is_word.sum()


def text_kind(text: pd.Series) -> str:
    """``number``, ``date`` or ``factor``. No cell may be missing."""
    if is_numeric(text):
        return "number"
    codes, distinct = pd.factorize(text)
    distinct = pd.Series(distinct)
    could = may_be_date(distinct).to_numpy(bool)[codes].mean() > 0.5
    if could and date_readings(distinct).notna().any(axis=1).to_numpy()[codes].mean() > 0.5:
        return "date"
    # Many values such as "12 mm" or "45%" are numbers to be corrected, not levels.
    if len(distinct) > 12 and distinct.str.fullmatch(_QUANTITY).to_numpy(bool)[codes].mean() > 0.5:
        return "number"
    return "factor"
