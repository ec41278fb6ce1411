"""From command-line options to a cohort, its clusters, and new subjects."""

import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from bayesstack.cli.inputs import times_in
from bayesstack.data.status import status_label
from bayesstack.data.visits import landmark
from bayesstack.errors import AnalysisWarning, InputError
from bayesstack.io.cohort_file import CohortFile
from bayesstack.io.reading import read_cohort

_OF_ANY_FILE = (
    "id", "missing", "not_missing", "date_order", "decimal", "delimiter", "encoding", "sheet",
)  # fmt: skip
_OF_A_COHORT = (
    "time", "event", "outcome", "origin", "entry", "event_value", "competing", "censored",
    "cluster", "visit_time", "weights", "sampled", "probability", "drop", "categorical",
    "drop_missing_outcome",
)  # fmt: skip


def _given(options: SimpleNamespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name, None))}


def _read(path: Path, **given: Any) -> CohortFile:
    """The commands print the summary, which has all that the reader would warn of."""
    with warnings.catch_warnings(action="ignore", category=AnalysisWarning):
        return read_cohort(path, **given)


def cohort_from(options: SimpleNamespace) -> CohortFile:
    """The command's file. A table of visits becomes one of landmarks."""
    given = _given(options, *_OF_ANY_FILE, *_OF_A_COHORT)
    if {"time", "event", "outcome"} & set(given) not in ({"time", "event"}, {"outcome"}):
        other = ", or else --outcome" if hasattr(options, "outcome") else ""
        raise InputError(f"Name the outcome's columns with --time and --event{other}.")
    if options.landmark or options.visit_time:
        if not (options.landmark and {"id", "visit_time", "time"} <= set(given)):
            raise InputError("Visits need --landmark, --visit-time, --id, --time and --event.")
        at = times_in(",".join(options.landmark), "--landmark")
        return _at_landmarks(_read(options.file, **given), at)
    return _read(options.file, **given)


def new_subjects(path: Path, model: Any, options: SimpleNamespace) -> CohortFile:
    """A file with the features of a model, or of its encoder."""
    return read_cohort(path, model=model, **_given(options, *_OF_ANY_FILE))


def _at_landmarks(cohort: CohortFile, at: Any) -> CohortFile:
    """From a row for each visit, which repeats the outcome, to one for each landmark."""
    roles = {role: name for role, name in cohort.roles.items() if role != "origin"}
    carried = [name for role, name in roles.items() if role not in ("time", "event", "entry")]
    visits, when = cohort.table[list(dict.fromkeys([*cohort.X, *carried]))], roles.pop("visit_time")
    X, y, ids = landmark(visits, cohort.y, at=at, id=roles["id"], time=when)
    event = ids.map(cohort.table.groupby(roles["id"])[roles["event"]].first())
    own = {"id": ids, "event": event} | {r: y.get(r, 0.0) for r in ("time", "entry") if r in roles}
    rows = pd.RangeIndex(1, len(X) + 1, name="row")
    table = X.assign(**{roles[role]: column for role, column in own.items()}).set_axis(rows)
    assert cohort.status is not None
    counts = event.astype(object).map(status_label).value_counts()
    status = cohort.status.assign(rows=[counts.get(value, 0) for value in cohort.status["status"]])
    note = f"Made {len(X):,} rows at the landmarks from {len(visits):,} visits."
    features = table.drop(columns=list(roles.values()))
    return CohortFile(features, y.set_axis(rows), table, roles, status, [note, *cohort.notes])


def clusters_of(cohort: CohortFile, options: SimpleNamespace) -> Any:
    """The ``cluster`` argument: that column, or else an identifier that is repeated."""
    ids, named = cohort.column("id"), cohort.column("cluster")
    repeats = ids is not None and ids.dropna().duplicated().any()
    if named is not None and repeats and (named.groupby(ids).nunique() > 1).any():
        raise InputError("Some --id is in two clusters. Give each subject one --cluster.")
    if named is not None or repeats:
        return ids if named is None else named
    return False if options.distinct_rows else None
