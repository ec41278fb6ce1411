"""The cohort in a table, as a paper's first one has it."""

import numpy as np
import pandas as pd

from bayesstack.core.sample import Survival
from bayesstack.importance.inputs.study import Study

_MOST_FEATURES = 100


def _quartiles(values: np.ndarray) -> str:
    if not len(values):
        return ""
    low, median, high = (
        f"{v:.4g}" if abs(v) < 1e4 else f"{v:.0f}" for v in np.quantile(values, [0.25, 0.5, 0.75])
    )
    return f"{median} ({low} to {high})"


def _count(marked: np.ndarray) -> str:
    return f"{marked.sum():,} ({marked.mean():.0%})" if len(marked) else ""


def _number(name: str, values: np.ndarray) -> tuple[str, str]:
    if np.isin(values, (0, 1)).all():
        return f"{name}=1", _count(values == 1)
    return name, _quartiles(values)


def _outcome_rows(study: Study, used: np.ndarray) -> list[tuple[str, str]]:
    outcome = study.outcome[used]
    if not isinstance(outcome, Survival):
        return [_number("Outcome", outcome)]
    names = ["Events", *["Competing events"] * (outcome.cause is not None), "Censored"]
    rows = list(zip(names, map(_count, outcome.strata), strict=True))
    if outcome.entry is not None:
        rows.append(("Time of entry", _quartiles(outcome.entry)))
    return [*rows, ("Time of event or censoring", _quartiles(outcome.time))]


def cohort_table(study: Study) -> pd.DataFrame:
    """The outcome and the first features, unweighted, among those who were analysed."""
    encoder, used = study.encoder, np.flatnonzero(study.sample.weight)
    rows = [(*row, 0) for row in _outcome_rows(study, used)]
    for j, name in enumerate(map(str, encoder.names[:_MOST_FEATURES])):
        own, levels = encoder.owner == j, encoder.levels[j]
        known = used[~study.sample.values[:, own & encoder.is_flag][used].any(1)]
        values = study.sample.values[:, own & ~encoder.is_flag][known]
        if levels:
            first = ~values.any(1, keepdims=True)  # a factor of two levels has one column
            marks = (values == 1) if values.shape[1] == len(levels) else np.c_[first, values == 1]
            found = [
                (f"{name}={level}", _count(mark))
                for level, mark in zip(levels, marks.T, strict=True)
            ]
        elif encoder.kinds[j] == "date" and len(known):
            ends = pd.to_datetime(np.quantile(values, [0.25, 0.5, 0.75]), unit="D").date
            found = [(name, f"{ends[1]} ({ends[0]} to {ends[2]})")]
        else:
            found = [_number(name, values[:, 0])]
        rows += [(*row, len(used) - len(known)) for row in found]
    return pd.DataFrame(rows, columns=["variable", "summary", "missing"])
