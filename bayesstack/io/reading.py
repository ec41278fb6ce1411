"""Reading a cohort from a file: which column has which role, and all that stands in the way."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayesstack.data.dates import ORDERS
from bayesstack.data.episodes import refuse_faulty_episodes
from bayesstack.data.features import Encoder, read_columns
from bayesstack.data.levels import Spellings, as_list, value_key
from bayesstack.data.outcome import read_survival, surv
from bayesstack.data.status import status_label
from bayesstack.data.values import non_negative, read_labels
from bayesstack.errors import InputError, Problems, choose, listing, warn
from bayesstack.io.cohort_file import CohortFile
from bayesstack.io.follow_up import read_roles, since, time_since
from bayesstack.io.tables.files import read_sheet
from bayesstack.io.tables.sheet import Sheet, Uses
from bayesstack.io.tables.table import read_table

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
    letter case. One error lists every column that needs attention, and one warning lists whatever
    was changed without being asked for.

    Args:
        path: Delimited text, a workbook, or a Parquet, Stata, SPSS or SAS file; compressed or not.
        time: The column of follow-up times or, with ``origin``, of the dates on which it ended.
        event: The column of status values.
        outcome: An uncensored outcome's column, in place of ``time`` and ``event``.
        origin: The column of dates, or numbers, from which ``time`` and ``entry`` are counted.
        entry: The column of entry times.
        event_value: As in ``surv``.
        competing: As in ``surv``.
        censored: As in ``surv``. ``""`` is an empty cell.
        id: A column of identifiers. It and the next five are not features; see ``column``.
        cluster: A column of clusters' labels.
        visit_time: With a row for each visit, the column of their times, for ``landmark``.
        weights: A column of sample weights.
        sampled: The column that marks a two-phase subsample. The outcome may then be missing.
        probability: The column of chances of being in it.
        drop: Columns that are not features.
        categorical: Columns that are factors, whatever they hold, with their levels as written.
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
    choose("--decimal", decimal, dict.fromkeys([None, ".", ","]))
    choose("--date-order", date_order, dict.fromkeys([None, *ORDERS]))
    encoder, statuses = _encoder_of(model), (event_value, competing, censored)
    required = [*asked.values(), *(encoder.names if encoder else ())]
    cells = read_sheet(Path(path), required, drop, encoding, delimiter, sheet)
    header = Spellings(filter(None, cells.names))
    roles = {role: header.find(name) for role, name in asked.items()}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"One column has two roles among {roles}. Give each its own.")
    dropped, factors = _named(header, "drop", drop), _named(header, "categorical", categorical)
    taken = {*roles.values(), *dropped}
    features = {name: name for name in header.known if name not in taken}
    absent, kept = _by_column(missing, header), _by_column(not_missing, header)
    if encoder is None:
        _named(header, "missing", filter(None, absent))
        _named(header, "not-missing", filter(None, kept))
    else:
        features = {header.find(name): name for name in encoder.names}
        for name, levels in zip(features, encoder.levels, strict=True):
            factors += [name] * bool(levels)
            kept.setdefault(name, set()).update(map(value_key, levels))
    used = {name: role for role, name in roles.items()}
    if values := [value for own in statuses for value in Spellings([]).each(own)]:
        used[status_column := roles.get("event", roles.get("outcome"))] = "event"
        kept.setdefault(status_column or "", set()).update(map(value_key, values))
    blank = any("" in map(str.strip, status_label(v).split(",")) for v in as_list(censored))
    uses = Uses(used, features, set(factors), absent, kept, blank, encoder is not None)
    table, problems = read_table(cells, uses, decimal, date_order), cells.problems

    needed = [roles[role] for role in _OUTCOME if role in roles and not (blank and role == "event")]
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
        warn(" ".join(changes[:10]) + " Print the cohort for more." * (len(changes) > 10))
    y = y if y is None else y.reindex(table.index)
    return CohortFile(X, y, table, roles, status, list(cells.notes))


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


def _by_column(given: Any, header: Spellings) -> dict[Any, set[str | float]]:
    """From ``"word,word"`` and ``"column=word,word"``, or a dict. ``None`` is every column."""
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
    """The outcome of rows that have one, and its table of status values."""
    if (name := roles.get("event", roles.get("outcome"))) is None:
        return None, None
    if rows.empty:
        raise InputError("No row has an outcome.")
    column, origin = rows[name], rows.get(roles.get("origin"))
    times, problems = {}, cells.problems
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
