"""A cohort from repeated measurements: what was known of each subject at a landmark."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.sample import Survival
from bayesstack.data.outcome import read_survival
from bayesstack.data.values import finite_numbers, index_of, read_times, refuse_rows
from bayesstack.errors import InputError, listing
from bayesstack.limits import check_shape

LANDMARK = "landmark"


def _outcomes(y: Any, ids: pd.Series) -> tuple[Survival, pd.Index]:
    """Each subject's outcome, and the identifier of each."""
    labels = index_of(y)
    if isinstance(y, pd.DataFrame) and ids.name in y.columns:
        y, labels = y.drop(columns=ids.name), pd.Index(y[ids.name])
    elif len(y) == len(ids) and (labels is None or labels.equals(ids.index)):
        labels = pd.Index(ids)
    outcome = read_survival(y)
    if labels is None or not ids.isin(labels).all():
        unknown = "" if labels is None else f" for {listing(ids[~ids.isin(labels)].unique())}"
        raise InputError(
            f"y has no outcome{unknown} under {ids.name!r}. Index it by that column, as in "
            f"bs.surv(table['time'], ...) after table.set_index({ids.name!r})."
        )
    distinct = pd.DataFrame(dict(enumerate([labels, *outcome.columns()]))).drop_duplicates()
    if (twice := distinct[0].duplicated()).any():
        raise InputError(f"y has different outcomes for {listing(distinct[0][twice].unique())}.")
    return outcome[distinct.index.to_numpy()], labels[distinct.index]


def _refuse_leaks(values: pd.DataFrame, outcome: Survival) -> None:
    """Refuse a column that repeats the outcome on every visit."""
    for name, column in values.items():
        known = [outcome.time, outcome.wanted, outcome.columns()[-1]]
        if column.nunique() > 1 and len(column) >= 20 and any((column == k).all() for k in known):
            raise InputError(
                f"The column {name!r} of visits is the outcome itself, which no landmark knows. "
                "Drop it."
            )


def _histories(values: pd.DataFrame, subject: np.ndarray, when: np.ndarray) -> pd.DataFrame:
    """The latest value of each measurement at each visit, labelled by subject and time."""
    by_visit = values.groupby([subject, when])
    if by_visit.ngroups < len(values) and (unclear := (by_visit.nunique() > 1).any()).any():
        raise InputError(
            f"Some subject has two values of {listing(values.columns[unclear])} at one time. Keep "
            "one, or give their mean."
        )
    return by_visit.last().groupby(level=0).ffill()


def landmark(
    visits: pd.DataFrame, y: Any, *, at: Any, id: Hashable = "id", time: Hashable = "time"
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """A cohort of those who were event-free at a landmark, using nothing measured after it.

    Args:
        visits: A row for each visit: the subject, the time, and what was measured. A missing value
            takes the subject's latest earlier one.
        y: The censored outcome, on the same clock: indexed by subject, or with a row a visit.
        at: A landmark, or several. A subject has a row for each that follows its first visit.
        id: The column of ``visits`` that names the subject.
        time: The column with the visit's time.

    Returns:
        X, with each measurement's latest value at or before the landmark; y, with time counted from
        the landmark; and each row's subject, for ``cluster``. With several landmarks, rows are
        labelled by subject and landmark, and X has the column ``landmark``.

    >>> from bayesstack import surv
    >>> visits = pd.DataFrame({"id": [1, 1, 1], "time": [0, 2, 5], "albumin": [4.0, 3.5, 2.0]})
    >>> X, y, _ = landmark(visits, surv([9, 9, 9], [1, 1, 1]), at=3)
    >>> X["albumin"].tolist(), y["time"].tolist()
    ([3.5], [6.0])
    """
    if not isinstance(visits, pd.DataFrame) or not {id, time} <= set(visits.columns):
        raise InputError(
            f"visits must be a DataFrame with the columns {id!r} and {time!r}. Name others with "
            "id= and time=."
        )
    landmarks, values = np.unique(read_times(at, "at")), visits.drop(columns=[id, time])
    if len(landmarks) > 1 and LANDMARK in values:
        raise InputError(f"visits has a column {LANDMARK!r}, which X needs. Rename it.")
    refuse_rows(visits[id].isna(), visits[id], f"{id!r} is missing", "Give each visit its subject.")
    outcome, labels = _outcomes(y, visits[id])
    check_shape(len(labels) * len(landmarks))
    subject = labels.get_indexer(pd.Index(visits[id]))
    _refuse_leaks(values, outcome[subject])
    history = _histories(values, subject, finite_numbers(visits[time], f"Column {time!r}"))

    parts = {}
    for start in landmarks:
        known = history[history.index.get_level_values(1) <= start].groupby(level=0).tail(1)
        known = known.droplevel(1)
        parts[start] = known[outcome.time[known.index] > start]
        if not len(parts[start]):
            raise InputError(
                f"Nobody has a visit by the landmark {start:g} and is followed beyond."
            )
    X = pd.concat(parts)
    starts, rows = (X.index.get_level_values(level).to_numpy() for level in (0, 1))
    index = labels[rows].rename(id)
    if len(landmarks) > 1:
        X[LANDMARK], index = starts, pd.MultiIndex.from_arrays([index, starts], names=[id, "at"])
    later = pd.DataFrame(outcome[rows].to_array(), index)
    later = later[["time", *later.columns.drop("time")]].assign(time=later["time"] - starts)
    if "entry" in later:
        later["entry"] = (later["entry"] - starts).clip(lower=0)
        later = later if later["entry"].any() else later.drop(columns="entry")
    return X.set_axis(index), later, pd.Series(labels[rows], index, name=id)
