"""Landmarking: from repeated measurements to what was known of each subject at a given time.

Users call ``landmark`` before ``vim`` or a model's ``fit``. The command line calls it for
``--landmark``.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.core.sample import Survival
from bayesstack.data.frames import to_pandas
from bayesstack.data.outcome import read_survival, tied
from bayesstack.data.values import align, finite_numbers, index_of, read_times, refuse_rows
from bayesstack.errors import InputError, listing
from bayesstack.hints import OutcomeLike, Table, Times
from bayesstack.limits import check_shape

# With several landmarks, this column of X says which one a row belongs to.
LANDMARK = "landmark"
# A column that equals the outcome is refused only if there are at least this many visits.
_LEAST_LEAK_VISITS = 20


def _with_identifiers(y: Any, ids: pd.Series) -> tuple[Any, pd.Index | None]:
    """Return the outcome and the subject of each of its rows, or ``None`` if that is unknown.

    The row labels of ``y`` may be subjects' identifiers, or the row labels of the table of visits.
    It is refused if there is no telling which.
    """
    labels, y = index_of(y), to_pandas(y)
    if isinstance(y, pd.DataFrame) and ids.name in y.columns:
        return y.drop(columns=ids.name), pd.Index(y[ids.name])
    if labels is None:
        return y, pd.Index(ids) if len(y) == len(ids) else None
    if labels.name == ids.name:
        return y, labels
    could_be_ids = ids.isin(labels).all()
    if len(y) == len(ids) and labels.isin(ids.index).all():
        if not (could_be_ids and ids.is_unique and (ids != ids.index).any()):
            return align(y, len(ids), ids.index, "y", "visits"), pd.Index(ids)
    # The labels 0, 1, 2, ... may be mere positions, unless the subjects come in that very order.
    elif not labels.equals(pd.RangeIndex(len(y))) or labels.equals(pd.Index(ids.unique())):
        return y, labels
    raise InputError(
        f"It is not clear whether the labels of y ({listing(labels, 3)}) are each subject's "
        f"{ids.name!r}. If they are, give y.rename_axis({ids.name!r}). If not, give y a column "
        f"{ids.name!r}."
    )


def _outcomes(y: Any, ids: pd.Series) -> tuple[Survival, pd.Index]:
    """Return one outcome for each subject, and the subjects' identifiers in the same order."""
    y, labels = _with_identifiers(y, ids)
    outcome = read_survival(y)
    if labels is None or not ids.isin(labels).all():
        unknown = "" if labels is None else f" for {listing(ids[~ids.isin(labels)].unique())}"
        raise InputError(
            f"y has no outcome{unknown} under {ids.name!r}. Index it by that column, as in "
            f"bs.surv(table['time'], ...) after table.set_index({ids.name!r})."
        )
    distinct = pd.DataFrame(dict(enumerate([labels, *outcome.columns()]))).drop_duplicates()
    if (conflicting := distinct[0].duplicated()).any():
        raise InputError(
            f"y has different outcomes for {listing(distinct[0][conflicting].unique())}."
        )
    return outcome[distinct.index.to_numpy()], labels[distinct.index]


def _refuse_leaks(values: pd.DataFrame, outcome: Survival) -> None:
    """Refuse a column that repeats the outcome on every visit."""
    for name, column in values.items():
        outcome_parts = [outcome.time, outcome.wanted, outcome.columns()[-1]]
        if (
            column.nunique() > 1
            and len(column) >= _LEAST_LEAK_VISITS
            and any((column == part).all() for part in outcome_parts)
        ):
            raise InputError(
                f"The column {name!r} of visits is the outcome itself, which no landmark knows. "
                "Drop it."
            )


def _histories(values: pd.DataFrame, subject: np.ndarray, visit_time: np.ndarray) -> pd.DataFrame:
    """Return the latest value of each measurement at each visit, indexed by subject and time."""
    by_visit = values.groupby([subject, visit_time])
    if by_visit.ngroups < len(values) and (unclear := (by_visit.nunique() > 1).any()).any():
        raise InputError(
            f"Some subject has two values of {listing(values.columns[unclear])} at one time. Keep "
            "one, or give their mean."
        )
    return by_visit.last().groupby(level=0).ffill()


def landmark(
    visits: Table, y: OutcomeLike, *, at: Times, id: Hashable = "id", time: Hashable = "time"
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """Make a cohort of those who were event-free at a landmark, using nothing measured after it.

    Args:
        visits: A table with a row for each visit: the subject, the time, and what was measured. A
            missing value takes the subject's latest earlier one.
        y: The censored outcome, on the same clock as the visits. It is indexed by subject, or has
            the column ``id``, or has a row for each visit.
        at: A landmark time, or several. A subject has a row for each landmark that is at or after
            its first visit and before the end of its follow-up.
        id: The column of ``visits`` that names the subject.
        time: The column of ``visits`` that has the visit's time.

    Returns:
        X, with each measurement's latest value at or before the landmark; y, with time counted from
        the landmark; and each row's subject, to pass as ``cluster``. With several landmarks, rows
        are labelled by subject and landmark, and X has the column ``landmark``.

    Example:
        >>> import pandas as pd
        >>> import bayesstack as bs
        >>> visits = pd.DataFrame({"id": [1, 1, 1], "time": [0, 2, 5], "albumin": [4.0, 3.5, 2.0]})
        >>> X, y, _ = bs.landmark(visits, bs.surv([9, 9, 9], [1, 1, 1]), at=3)
        >>> X["albumin"].tolist(), y["time"].tolist()
        ([3.5], [6.0])
    """
    visits = to_pandas(visits)
    if not isinstance(visits, pd.DataFrame) or not {id, time} <= set(visits.columns):
        raise InputError(
            f"visits must be a DataFrame with the columns {id!r} and {time!r}. Name others with "
            "id= and time=."
        )
    landmarks = np.unique(read_times(at, "at"))
    values = visits.drop(columns=[id, time])
    if len(landmarks) > 1 and LANDMARK in values:
        raise InputError(f"visits has a column {LANDMARK!r}, which X needs. Rename it.")
    refuse_rows(visits[id].isna(), visits[id], f"{id!r} is missing", "Give each visit its subject.")
    outcome, labels = _outcomes(y, visits[id])
    check_shape(len(labels) * len(landmarks))
    subject = labels.get_indexer(pd.Index(visits[id]))
    _refuse_leaks(values, outcome[subject])
    # A visit, an exit or an entry that differs from a landmark only by rounding is at it.
    visit_time = finite_numbers(visits[time], f"Column {time!r}")
    entry = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    ends = np.cumsum([len(visit_time), len(outcome), len(outcome)])
    visit_time, exit, entry, cutoffs = np.split(
        tied(np.r_[visit_time, outcome.time, entry, landmarks]), ends
    )
    history = _histories(values, subject, visit_time)

    by_landmark = {}
    for start, cutoff in zip(landmarks, cutoffs, strict=True):
        latest = history[history.index.get_level_values(1) <= cutoff].groupby(level=0).tail(1)
        latest = latest.droplevel(1)
        by_landmark[start] = latest[exit[latest.index] > cutoff]
        if not len(by_landmark[start]):
            raise InputError(
                f"Nobody has a visit by the landmark {start:g} and is followed beyond."
            )
    X = pd.concat(by_landmark)
    starts, rows = (X.index.get_level_values(level).to_numpy() for level in (0, 1))
    index = labels[rows].rename(id)
    if len(landmarks) > 1:
        X[LANDMARK] = starts
        index = pd.MultiIndex.from_arrays([index, starts], names=[id, "at"])
    new_y = pd.DataFrame(outcome[rows].to_array(), index)
    new_y = new_y[["time", *new_y.columns.drop("time")]].assign(time=new_y["time"] - starts)
    if "entry" in new_y:
        new_y["entry"] = (entry[rows] - cutoffs[np.searchsorted(landmarks, starts)]).clip(min=0)
        new_y = new_y if new_y["entry"].any() else new_y.drop(columns="entry")
    return X.set_axis(index), new_y, pd.Series(labels[rows], index, name=id)
