"""Reading a cohort from a file: which column has which role, and all that stands in the way."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.data.features import Encoder, read_columns
from bayesstack.data.levels import Spellings, as_list
from bayesstack.data.outcome import surv
from bayesstack.data.status import read_event
from bayesstack.data.values import non_negative
from bayesstack.errors import InputError, Problems, listing
from bayesstack.io.cohort_file import CohortFile
from bayesstack.io.follow_up import since, status_table, status_values, time_since
from bayesstack.io.tables.files import read_sheet
from bayesstack.io.tables.missing import by_column
from bayesstack.io.tables.sheet import FileOptions, Sheet
from bayesstack.io.tables.table import Uses, read_table

_OUTCOME = "time", "event", "outcome", "origin", "entry"


def read_cohort(
    path: str | os.PathLike[str],
    *,
    time: str | None = None,
    event: str | None = None,
    outcome: str | None = None,
    origin: str | None = None,
    entry: str | None = None,
    event_value: Any = None,
    competing: Any = None,
    censored: Any = None,
    id: str | None = None,
    cluster: str | None = None,
    visit_time: str | None = None,
    weights: str | None = None,
    sampled: str | None = None,
    probability: str | None = None,
    drop: Any = None,
    categorical: Any = None,
    missing: Any = None,
    not_missing: Any = None,
    drop_missing_outcome: bool = False,
    model: Any = None,
    date_order: str | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> CohortFile:
    """Read a cohort as the command line does: ``X, y = read_cohort(path, time=..., event=...)``.

    Print the result to see how each column was read. Names and status values may be given in any
    letter case. One error lists every column that needs attention.

    Args:
        path: Delimited text, a workbook, or a Parquet, Stata, SPSS or SAS file; compressed or not.
        time: The column of follow-up times or, with ``origin``, of the dates on which it ended.
        event: The column of status values.
        outcome: An uncensored outcome's column, in place of ``time`` and ``event``.
        origin: The column of dates, or numbers, from which ``time`` and ``entry`` are counted.
        entry: The column of entry times.
        event_value: As in ``surv``.
        competing: As in ``surv``.
        censored: As in ``surv``.
        id: A column of identifiers. It and the next five are not features; see ``column``.
        cluster: A column of clusters' labels.
        visit_time: With a row for each visit, the column of their times, for ``landmark``.
        weights: A column of sample weights.
        sampled: The column that marks a two-phase subsample. The outcome may then be missing.
        probability: The column of chances of being in it.
        drop: Columns that are not features.
        categorical: Columns that are factors, whatever they hold.
        missing: More words or numbers that mean a missing value. ``"age=999"``, or a dict from a
            column to its words, is for one column.
        not_missing: Likewise, those that are real values, such as ``"unknown"``.
        drop_missing_outcome: Leave out, and count, the rows that have no outcome.
        model: A fitted model, if the file has new subjects. ``X`` then has its features and levels.
        date_order: ``"dmy"``, ``"mdy"`` or ``"ymd"``, where the dates do not show it.
        decimal: ``"."`` or ``","``, where the numbers do not show it.
        delimiter: One character, ``"tab"`` or ``"space"``.
        encoding: If not UTF-8, UTF-16 or Windows-1252.
        sheet: A workbook's sheet.
    """
    asked = _roles(
        time=time, event=event, outcome=outcome, origin=origin, entry=entry, id=id,
        cluster=cluster, visit_time=visit_time, weights=weights, sampled=sampled,
        probability=probability,
    )  # fmt: skip
    encoder, statuses = _encoder_of(model), (event_value, competing, censored)
    options = FileOptions(encoding, delimiter, decimal, sheet, date_order, missing, not_missing)
    required = [*asked.values(), *(encoder.names if encoder else ())]
    cells = read_sheet(Path(path), required, options, drop)
    header = Spellings(filter(None, cells.names))
    roles = {role: header.find(name) for role, name in asked.items()}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"One column has two roles among {roles}. Give each its own.")
    dropped, factors = _named(header, "drop", drop), _named(header, "categorical", categorical)
    taken = {*roles.values(), *dropped}
    features = {name: name for name in header.known if name not in taken}
    if encoder is not None:
        features = {header.find(name): name for name in encoder.names}
    else:
        for option, words in (("missing", missing), ("not-missing", not_missing)):
            _named(header, option, [name for name, _ in by_column(words) if name is not None])

    uses = _uses(cells, roles, features, factors, encoder, statuses)
    read = read_table(cells, options, uses)
    table, problems, notes = read.frame, Problems(read.complaints), read.notes
    for name in {*factors, *uses.unmerged} - set(roles.values()):
        table[name] = table[name].astype("category")
    for role, name in roles.items():
        if name in cells.codes and role in ("weights", "sampled", "probability", "time", "entry"):
            table[name] = table[name].map(cells.codes[name]).astype(float)
    known = table[[roles[role] for role in _OUTCOME if role in roles]].notna()
    if drop_missing_outcome and not (complete := known.all(axis=1)).all():
        table = table[complete]
        where = f"{table.index.name} {listing(complete.index[~complete])}"
        notes.insert(0, f"Dropped {(~complete).sum():,} row(s) with no outcome: {where}.")
    elif "sampled" not in roles:
        _complain_of_gaps(known, problems)

    y, status = _outcome(table[known.all(axis=1)[table.index]], roles, statuses, cells, problems)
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
    return CohortFile(X, y if y is None else y.reindex(table.index), table, roles, status, notes)


def _roles(**columns: str | None) -> dict[str, str]:
    roles = {role: name for role, name in columns.items() if name}
    if {"time", "event", "outcome"} & set(roles) not in ({"time", "event"}, {"outcome"}, set()):
        raise InputError("Name the outcome's columns with --time and --event, or else --outcome.")
    if "time" not in roles and (alone := {"entry", "origin"} & set(roles)):
        raise InputError(f"--{min(alone)} needs --time and --event.")
    return roles


def _encoder_of(model: Any) -> Encoder | None:
    encoder = getattr(model, "encoder_", model)
    if not (encoder is None or isinstance(encoder, Encoder)):
        raise InputError(f"model is {model!r}. Give one of bayesstack's models, once it is fitted.")
    return encoder


def _named(header: Spellings, option: str, given: Any) -> list[str]:
    names = header.each(given)
    if unknown := [name for name in names if name not in header.known]:
        raise InputError(
            f"--{option} names {listing(unknown)}, not among the columns: "
            f"{listing(header.known, 15)}."
        )
    return names


def _uses(
    cells: Sheet,
    roles: dict[str, str],
    features: dict[str, Hashable],
    factors: list[str],
    encoder: Encoder | None,
    statuses: tuple[Any, ...],
) -> Uses:
    def having(*wanted: str) -> list[str]:
        return [name for role, name in roles.items() if role in wanted]

    fitted = {}
    if encoder is not None:
        fitted = {n: list(own) for n, own in zip(features, encoder.levels, strict=True) if own}
    values = [value for own in statuses for value in Spellings([]).each(own)]
    status = having("event", "outcome") if values else having("event")
    return Uses(
        unused=set(cells.names) - {*features, *roles.values()},
        labels=having("id", "cluster"),
        factors={*features.keys() & factors, *fitted, *status},
        times=having("time", "entry", "origin", "visit_time"),
        kept=fitted | dict.fromkeys(status, values),
        unmerged={*fitted, *having("id")},
    )


def _complain_of_gaps(known: pd.DataFrame, problems: Problems) -> None:
    for name, present in known.items():
        if not present.all():
            problems.setdefault(
                name,
                f"Column {name!r} is missing in {(~present).sum():,} row(s), first at "
                f"{known.index.name} {listing(known.index[~present])}. Fill those in, or leave "
                "them out with --drop-missing-outcome.",
            )


def _outcome(
    rows: pd.DataFrame,
    roles: dict[str, str],
    statuses: tuple[Any, ...],
    cells: Sheet,
    problems: Problems,
) -> tuple[Any, pd.DataFrame | None]:
    """The outcome of rows that have one, and its table of status values."""
    if (name := roles.get("event", roles.get("outcome"))) is None:
        return None, None
    if rows.empty:
        problems.refuse()
        raise InputError("No row has an outcome.")
    column, codes, times = rows[name], cells.codes.get(name, {}), {}
    if "outcome" in roles:
        with problems.about(name):
            return _uncensored(column, codes, *statuses)
        return None, None
    origin = rows[roles["origin"]] if "origin" in roles else None
    for role in ("time", "entry"):
        if role in roles and roles.get("origin") not in problems:
            with problems.about(roles[role]):
                times[role] = time_since(origin, rows[roles[role]])
    with problems.about(name):
        named = status_values(column, codes, *statuses)
        status = status_table(column, *named)
        if not problems:
            return surv(times["time"], column, times.get("entry"), *named), status
    return None, None


def _uncensored(
    column: pd.Series, codes: dict[str, Any], event_value: Any, *others: Any
) -> tuple[pd.Series, pd.DataFrame | None]:
    if any(map(as_list, others)):
        raise InputError("--competing and --censored need --time and --event, not --outcome.")
    if not as_list(event_value):
        return (column.map(codes).astype(float) if codes else column), None
    (values,) = status_values(column, codes, event_value)
    event = read_event(column, f"Column {column.name!r}", values)
    counts = pd.DataFrame({"status": column.astype(str), "role": np.where(event, "1", "0")})
    status = counts.value_counts(sort=False).reset_index(name="rows")[["status", "rows", "role"]]
    return pd.Series(1.0 * event, column.index, name=column.name), status
