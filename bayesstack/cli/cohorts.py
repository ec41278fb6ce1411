"""Reading the files that a command names: the cohort, its clusters, and new subjects.

``jobs`` calls these functions before it fits or predicts. They pass the options on to
``read_cohort``.
"""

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

# These options are passed to ``read_cohort`` for every file, including one of new subjects.
_OF_ANY_FILE = (
    "id", "missing", "not_missing", "date_order", "decimal", "delimiter", "encoding", "sheet",
)  # fmt: skip
# These are passed only for the cohort that is analysed.
_OF_A_COHORT = (
    "time", "event", "outcome", "origin", "entry", "event_value", "competing", "censored",
    "cluster", "visit_time", "weights", "sampled", "probability", "drop", "categorical",
    "drop_missing_outcome",
)  # fmt: skip


def _given(options: SimpleNamespace, *names: str) -> dict[str, Any]:
    """Return those of the named options that the command has and the user set."""
    return {name: value for name in names if (value := getattr(options, name, None))}


def _read(path: Path, **given: Any) -> CohortFile:
    """Read a cohort without warnings. The commands print its summary, which says the same."""
    with warnings.catch_warnings(action="ignore", category=AnalysisWarning):
        return read_cohort(path, **given)


def cohort_from(options: SimpleNamespace) -> CohortFile:
    """Read the command's file. A table of visits becomes a table of landmarks."""
    given = _given(options, *_OF_ANY_FILE, *_OF_A_COHORT)
    if {"time", "event", "outcome"} & set(given) not in ({"time", "event"}, {"outcome"}):
        alternative = ", or else --outcome" if hasattr(options, "outcome") else ""
        raise InputError(f"Name the outcome's columns with --time and --event{alternative}.")
    if options.landmark or options.visit_time:
        if not (options.landmark and {"id", "visit_time", "time"} <= set(given)):
            raise InputError("Visits need --landmark, --visit-time, --id, --time and --event.")
        landmarks = times_in(",".join(options.landmark), "--landmark")
        return _at_landmarks(_read(options.file, **given), landmarks)
    return _read(options.file, **given)


def new_subjects(path: Path, model: Any, options: SimpleNamespace) -> CohortFile:
    """Read a file of subjects to predict for. ``model`` is a fitted model or its encoder."""
    return read_cohort(path, model=model, **_given(options, *_OF_ANY_FILE))


def _at_landmarks(cohort: CohortFile, at: Any) -> CohortFile:
    """Turn rows of visits, which each repeat the outcome, into rows for the landmarks ``at``."""
    roles = {role: name for role, name in cohort.roles.items() if role != "origin"}
    carried = [name for role, name in roles.items() if role not in ("time", "event", "entry")]
    visits = cohort.table[list(dict.fromkeys([*cohort.X, *carried]))]
    visit_time = roles.pop("visit_time")
    X, y, ids = landmark(visits, cohort.y, at=at, id=roles["id"], time=visit_time)
    event = ids.map(cohort.table.groupby(roles["id"])[roles["event"]].first())
    by_role = {"id": ids, "event": event} | {
        r: y.get(r, 0.0) for r in ("time", "entry") if r in roles
    }
    rows = pd.RangeIndex(1, len(X) + 1, name="row")
    table = X.assign(**{roles[role]: column for role, column in by_role.items()}).set_axis(rows)
    assert cohort.status is not None
    counts = event.astype(object).map(status_label).value_counts()
    status = cohort.status.assign(rows=[counts.get(value, 0) for value in cohort.status["status"]])
    note = f"Made {len(X):,} rows at the landmarks from {len(visits):,} visits."
    features = table.drop(columns=list(roles.values()))
    return CohortFile(features, y.set_axis(rows), table, roles, status, [note, *cohort.notes])


def clusters_of(cohort: CohortFile, options: SimpleNamespace) -> Any:
    """Return the estimators' ``cluster`` argument.

    It is the ``--cluster`` column, or else the ``--id`` column if an identifier is repeated. With
    neither, it is ``False`` if ``--distinct-rows`` says that identical rows are different subjects,
    and otherwise ``None``.
    """
    ids = cohort.column("id")
    clusters = cohort.column("cluster")
    ids_repeat = ids is not None and ids.dropna().duplicated().any()
    if clusters is not None and ids_repeat and (clusters.groupby(ids).nunique() > 1).any():
        raise InputError("Some --id is in two clusters. Give each subject one --cluster.")
    if clusters is not None or ids_repeat:
        return ids if clusters is None else clusters
    return False if options.distinct_rows else None
