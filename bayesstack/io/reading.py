"""Reading a cohort from a file, for users and for the command line.

``read_cohort`` gets the file's cells from ``tables.files``, gives each column its role, has
``tables.table`` convert the cells to typed columns, and builds the outcome with ``follow_up``.
Faults are collected along the way, so that one error can list every column that needs attention.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from bayesstack.data.dates import ORDERS
from bayesstack.data.episodes import refuse_faulty_episodes
from bayesstack.data.features import Encoder, read_columns
from bayesstack.data.levels import Spellings, as_list, value_key
from bayesstack.data.outcome import read_survival, surv
from bayesstack.data.status import status_label
from bayesstack.data.values import non_negative, read_labels
from bayesstack.errors import InputError, Problems, choose, listing, warn
from bayesstack.hints import Names
from bayesstack.io.cohort_file import CohortFile
from bayesstack.io.follow_up import read_roles, since, time_since
from bayesstack.io.tables.files import read_sheet
from bayesstack.io.tables.sheet import Sheet, Uses
from bayesstack.io.tables.table import read_table

if TYPE_CHECKING:
    from bayesstack.estimator import Estimator

# The outcome is made from the columns that have these roles.
_OUTCOME = "time", "event", "outcome", "origin", "entry"
# The warning lists at most this many changes.
_CHANGES_SHOWN = 10


def read_cohort(
    path: str | os.PathLike[str],
    *,
    time: str | None = None,
    event: str | None = None,
    outcome: str | None = None,
    origin: str | None = None,
    entry: str | None = None,
    event_value: Names | None = None,
    competing: Names | None = None,
    censored: Names | None = None,
    id: str | None = None,
    cluster: str | None = None,
    visit_time: str | None = None,
    weights: str | None = None,
    sampled: str | None = None,
    probability: str | None = None,
    drop: Names | None = None,
    categorical: Names | None = None,
    missing: Names | Mapping[str, Names] | None = None,
    not_missing: Names | Mapping[str, Names] | None = None,
    drop_missing_outcome: bool = False,
    model: "Estimator | Encoder | None" = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    decimal: Literal[".", ","] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> CohortFile:
    r"""Read a cohort from a file, as the command line does.

    Print the result to see how each column was read. Names and status values may be given in any
    letter case. One error lists every column that needs attention, and one warning lists whatever
    was changed without being asked for.

    Args:
        path: Delimited text, a workbook, or a Parquet, Stata, SPSS or SAS file; compressed or not.
        time: The column of follow-up times or, with ``origin``, of the dates when follow-up ended.
        event: The column of status values.
        outcome: An uncensored outcome's column, in place of ``time`` and ``event``.
        origin: The column of dates, or numbers, from which ``time`` and ``entry`` are counted.
        entry: The column of entry times.
        event_value: The status values that mean the event, as in ``surv``.
        competing: The status values that mean a competing cause, as in ``surv``.
        censored: The status values that mean censoring, as in ``surv``. ``""`` is an empty cell.
        id: The column of subjects' identifiers. This column and the next five are not features.
            ``CohortFile.column`` returns them.
        cluster: The column of clusters' labels.
        visit_time: The column of visit times, for ``landmark``, if each row is a visit.
        weights: The column of sample weights.
        sampled: The column that marks a two-phase subsample. The outcome may then be missing.
        probability: The column of each subject's probability of being in that subsample.
        drop: Columns that are not features.
        categorical: Columns that are factors, whatever they hold, with their levels as written.
        missing: More words or numbers that mean a missing value. To name them for one column only,
            write ``"age=999"``, or give a dict from the column to its values.
        not_missing: Words or numbers that look missing but are real values, such as ``"unknown"``.
            They are given in the same ways as ``missing``.
        drop_missing_outcome: Whether to leave out, and count, the rows that have no outcome.
        model: A fitted model, if the file has new subjects. ``X`` then has its features and levels.
        date_order: The order of day, month and year, where the dates do not show it.
        decimal: The decimal mark, where the numbers do not show it.
        delimiter: One character, ``"tab"`` or ``"space"``. By default it is detected.
        encoding: The text's encoding, if that is not UTF-8, UTF-16 or Windows-1252.
        sheet: The sheet to read in a workbook. By default it is the visible one with the columns.

    Returns:
        A ``CohortFile``, which unpacks as ``X, y``.

    Example:
        >>> import pathlib, tempfile
        >>> import bayesstack as bs
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "cohort.csv")
        ...     _ = path.write_text("days,died,age\n5,1,61\n8,0,47\n7,1,55\n")
        ...     X, y = bs.read_cohort(path, time="days", event="died")
        >>> list(X.columns), y["event"].tolist()
        (['age'], [True, False, True])
    """
    asked = _roles(
        time=time, event=event, outcome=outcome, origin=origin, entry=entry, id=id,
        cluster=cluster, visit_time=visit_time, weights=weights, sampled=sampled,
        probability=probability,
    )  # fmt: skip
    choose("--decimal", decimal, dict.fromkeys([None, ".", ","]))
    choose("--date-order", date_order, dict.fromkeys([None, *ORDERS]))
    encoder = _encoder_of(model)
    statuses = (event_value, competing, censored)
    required = [*asked.values(), *(encoder.names if encoder else ())]
    cells = read_sheet(
        Path(path), required, drop, encoding=encoding, delimiter=delimiter, sheet=sheet
    )
    header = Spellings(filter(None, cells.names))
    roles = {role: header.find(name) for role, name in asked.items()}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"One column has two roles among {roles}. Give each its own.")
    dropped = _named(header, "drop", drop)
    factors = _named(header, "categorical", categorical)
    taken = {*roles.values(), *dropped}
    features = {name: name for name in header.known if name not in taken}
    missing_values, real_values = _by_column(missing, header), _by_column(not_missing, header)
    if encoder is None:
        _named(header, "missing", filter(None, missing_values))
        _named(header, "not-missing", filter(None, real_values))
    else:
        features = {header.find(name): name for name in encoder.names}
        for name, levels in zip(features, encoder.levels, strict=True):
            factors += [name] * bool(levels)
            real_values.setdefault(name, set()).update(map(value_key, levels))
    role_of_column = {name: role for role, name in roles.items()}
    if status_values := [value for given in statuses for value in Spellings([]).each(given)]:
        role_of_column[status_column := roles.get("event", roles.get("outcome"))] = "event"
        real_values.setdefault(status_column or "", set()).update(map(value_key, status_values))
    blank_is_censored = any(
        "" in map(str.strip, status_label(v).split(",")) for v in as_list(censored)
    )
    uses = Uses(
        role_of_column,
        features,
        set(factors),
        missing_values,
        real_values,
        blank_is_censored,
        encoder is not None,
    )
    table = read_table(cells, uses, decimal, date_order)
    problems = cells.problems

    needed = [
        roles[role]
        for role in _OUTCOME
        if role in roles and not (blank_is_censored and role == "event")
    ]
    known = table[needed].notna()
    complete = known.all(axis=1)
    if "sampled" not in roles and not complete.all():
        only_without = table[~complete].notna().any() & table[complete].isna().all()
        if apart := [name for name in table.columns[only_without] if uses.is_used(name)]:
            raise InputError(
                f"No row has both an outcome and a value of {listing(apart)}. If a subject's facts "
                "are on several rows, as REDCap exports them, merge each id's rows into one, as "
                "with table.groupby(id).first()."
            )
    if drop_missing_outcome and not complete.all():
        where = f"{table.index.name} {listing(table.index[~complete])}"
        cells.tell(f"Dropped {(~complete).sum():,} row(s) with no outcome: {where}.", warns=False)
        table = table[complete]
    elif "sampled" not in roles:
        _complain_of_gaps(known, roles.get("event"), problems)
    y, status = _outcome(table[complete[table.index]], roles, statuses, cells)
    table = table.rename(columns=features) if encoder else table
    X = table[list(features.values())]
    if {"visit_time", "origin"} <= set(roles) and not problems:
        table[roles["visit_time"]] = since(table[roles["origin"]], table[roles["visit_time"]])
    if "weights" in roles:
        with problems.about(name := roles["weights"]):
            non_negative(table[name], f"Column {name!r}")
    if "time" in roles or "outcome" in roles:
        read_columns(X, problems)
    problems.refuse()
    if changes := [note for note, warns in cells.notes.items() if warns]:
        warn(
            " ".join(changes[:_CHANGES_SHOWN])
            + " Print the cohort for more." * (len(changes) > _CHANGES_SHOWN)
        )
    y = y if y is None else y.reindex(table.index)
    return CohortFile(X, y, table, roles, status, list(cells.notes))


def _roles(**columns: str | None) -> dict[str, str]:
    """Return the column named for each role, or refuse roles that do not make an outcome."""
    roles = {role: name for role, name in columns.items() if name}
    if {"time", "event", "outcome"} & set(roles) not in ({"time", "event"}, {"outcome"}, set()):
        raise InputError("Name the outcome's columns with --time and --event, or else --outcome.")
    if "time" not in roles and (alone := {"entry", "origin"} & set(roles)):
        raise InputError(f"--{min(alone)} needs --time and --event.")
    return roles


def _encoder_of(model: Any) -> Encoder | None:
    """Return a fitted model's encoder. An encoder, or ``None``, is returned as it is."""
    encoder = getattr(model, "encoder_", model)
    if not (encoder is None or isinstance(encoder, Encoder)):
        raise InputError(f"model is {model!r}. Give one of bayesstack's models, once it is fitted.")
    return encoder


def _named(header: Spellings, option: str, given: Any) -> list[str]:
    """Return the columns that an option names, as the header spells them, or refuse."""
    names = header.each(given)
    if unknown := [name for name in names if name not in header.known]:
        raise InputError(
            f"--{option} names {listing(unknown)}, not among the columns: "
            f"{listing(header.known, 15)}."
        )
    return names


def _by_column(given: Any, header: Spellings) -> dict[Any, set[str | float]]:
    """Return the values that ``missing`` or ``not_missing`` names for each column.

    They are given as ``"word,word"``, as ``"column=word,word"``, or in a dict. In the result, the
    key ``None`` stands for every column.
    """
    if isinstance(given, Mapping):
        pairs = [(column, as_list(words)) for column, words in given.items()]
    else:
        parts = [str(item).rpartition("=") for item in as_list(given)]
        pairs = [(column.strip() or None, words.split(",")) for column, _, words in parts]
    named: dict[Any, set[str | float]] = {}
    for column, words in pairs:
        name = column and (header.find(column) or column)
        named.setdefault(name, set()).update(map(value_key, words))
    return named


def _complain_of_gaps(known: pd.DataFrame, event: str | None, problems: Problems) -> None:
    """Record a problem for each of the outcome's columns that has missing values."""
    for name, present in known.loc[:, ~known.all()].items():
        blank = "If a blank means no event, give --censored ''. " * (name == event)
        problems.setdefault(
            name,
            f"Column {name!r} is missing in {(~present).sum():,} row(s), first at "
            f"{known.index.name} {listing(known.index[~present])}. {blank}Fill in those that are "
            "unknown, or leave them out with --drop-missing-outcome.",
        )


def _outcome(
    rows: pd.DataFrame, roles: dict[str, str], statuses: Any, cells: Sheet
) -> tuple[Any, pd.DataFrame | None]:
    """Return the outcome of these rows, and the table of status values with their roles.

    Both are ``None`` if no outcome was named, or if a recorded problem keeps it from being made.
    """
    if (name := roles.get("event", roles.get("outcome"))) is None:
        return None, None
    if rows.empty:
        raise InputError("No row has an outcome.")
    column = rows[name]
    origin = rows.get(roles.get("origin"))
    times = {}
    problems = cells.problems
    if "outcome" in roles and any(map(as_list, statuses[1:])):
        raise InputError("--competing and --censored need --time and --event, not --outcome.")
    if "outcome" in roles and not as_list(statuses[0]):
        return column, None
    for role in ("time", "entry"):
        if role in roles and roles.get("origin") not in problems:
            with problems.about(roles[role]):
                times[role] = time_since(origin, rows[roles[role]])
    with problems.about(name):
        named, status = read_roles(column, cells.labels.get(name, {}), statuses, "time" in roles)
        if "outcome" in roles:
            return 1.0 * column.map(status_label).isin(named[0]), status
        if not problems:
            y = surv(times["time"], column, times.get("entry"), *named)
            if {"id", "entry"} <= set(roles) and "visit_time" not in roles:
                subjects = read_labels(rows[roles["id"]], "id", len(rows), None)
                refuse_faulty_episodes(read_survival(y), *subjects, are_subjects=True)
            return y, status
    return None, None
