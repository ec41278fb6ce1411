"""A description of the cohort, like the first table of a clinical paper.

``assembly`` adds it to the result's diagnostics, under ``"cohort"``.
"""

import numpy as np
import pandas as pd

from bayesstack.core.sample import Survival
from bayesstack.importance.inputs.study import Study

_MOST_FEATURES = 100  # Only this many of the first features are described.
_WHOLE_FROM = 1e4  # From here on, four significant digits would need an exponent.


def _quartiles(values: np.ndarray) -> str:
    """Format the median, with the quartiles in brackets."""
    if not len(values):
        return ""
    low, median, high = (
        f"{v:.4g}" if abs(v) < _WHOLE_FROM else f"{v:.0f}"
        for v in np.quantile(values, [0.25, 0.5, 0.75])
    )
    return f"{median} ({low} to {high})"


def _count(marked: np.ndarray) -> str:
    """Format the number of marked rows, with their share in brackets."""
    return f"{marked.sum():,} ({marked.mean():.0%})" if len(marked) else ""


def _number(name: str, values: np.ndarray) -> tuple[str, str]:
    """Return a numeric variable's label and summary: a count if it is 0/1, or else quartiles."""
    if np.isin(values, (0, 1)).all():
        return f"{name}=1", _count(values == 1)
    return name, _quartiles(values)


def _outcome_rows(study: Study, used: np.ndarray) -> list[tuple[str, str]]:
    """Return the label and the summary of each row that describes the outcome."""
    outcome = study.outcome[used]
    if not isinstance(outcome, Survival):
        return [_number("Outcome", outcome)]
    names = ["Events", *["Competing events"] * (outcome.cause is not None), "Censored"]
    rows = list(zip(names, map(_count, outcome.strata), strict=True))
    if outcome.entry is not None:
        rows.append(("Time of entry", _quartiles(outcome.entry)))
    return [*rows, ("Time of event or censoring", _quartiles(outcome.time))]


def cohort_table(study: Study) -> pd.DataFrame:
    """Summarise the outcome and the first features, unweighted, among the subjects analysed."""
    encoder = study.encoder
    used = np.flatnonzero(study.weight)
    rows = [(*row, 0) for row in _outcome_rows(study, used)]
    for j, name in enumerate(map(str, encoder.names[:_MOST_FEATURES])):
        is_feature = encoder.owner == j
        levels = encoder.levels[j]
        observed_rows = used[~study.values[:, is_feature & encoder.is_flag][used].any(1)]
        values = study.values[:, is_feature & ~encoder.is_flag][observed_rows]
        if levels:
            # A factor of two levels has one column, so its first level has no column of its own.
            is_first_level = ~values.any(1, keepdims=True)
            marks = (
                (values == 1)
                if values.shape[1] == len(levels)
                else np.c_[is_first_level, values == 1]
            )
            feature_rows = [
                (f"{name}={level}", _count(mark))
                for level, mark in zip(levels, marks.T, strict=True)
            ]
        elif encoder.kinds[j] == "date" and len(observed_rows):
            dates = pd.to_datetime(np.quantile(values, [0.25, 0.5, 0.75]), unit="D").date
            feature_rows = [(name, f"{dates[1]} ({dates[0]} to {dates[2]})")]
        else:
            feature_rows = [_number(name, values[:, 0])]
        rows += [(*row, len(used) - len(observed_rows)) for row in feature_rows]
    return pd.DataFrame(rows, columns=["variable", "summary", "missing"])
