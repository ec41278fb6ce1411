"""Encoding the features X as numbers, while remembering which feature each column came from.

Estimators and importance functions call ``Encoder.fit`` before fitting, and ``Encoder.transform``
on new subjects. Encoding has two steps. ``read_columns`` makes one number for each feature: its
value, its days since 1970, or its level's number. The encoder then fills in missing values and
expands factors into indicators.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesstack.core.sample import Features
from bayesstack.data.frames import to_pandas
from bayesstack.data.kinds import text_kind
from bayesstack.data.levels import Spellings, spelling_key, usual_spellings
from bayesstack.data.status import level_label
from bayesstack.data.values import refuse_rows
from bayesstack.errors import InputError, Problems, listing, warn
from bayesstack.limits import MAX_LEVELS, MAX_TEXT_LEVELS, check_memory, check_shape

# An encoded column's role is the number of the level that it indicates, or one of these: the
# feature's own value, or the indicator that it is missing.
_VALUE, _MISSING = -1, -2
# A factor with this many levels or more is refused as a likely identifier if it also has fewer than
# two rows to a level.
_LEAST_IDENTIFIERS = 10
# A value of greater magnitude is refused like an infinite one. The error quotes this number.
_LARGEST_VALUE = 1e150
# A warning about new values describes at most this many columns.
_COLUMNS_SHOWN = 10
_DATE_ADVICE = (
    "Write dates as YYYY-MM-DD, read the file with bs.read_cohort, or make the column categorical."
)


def frame_of(features: Features) -> pd.DataFrame:
    """Return the encoded columns as a DataFrame, less the redundant ones, for another model."""
    labels = np.array(features.labels, object)[~features.redundant]
    return pd.DataFrame(features.values[:, ~features.redundant], columns=list(labels))


def as_frame(X: Any) -> pd.DataFrame:
    """Return X as a DataFrame. An array's columns are named x0, x1, and so on."""
    X = to_pandas(X)
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if not isinstance(X, pd.DataFrame):
        if np.ndim(X) != 2 or sparse.issparse(X):
            raise InputError(
                f"X must be a DataFrame or a dense 2-D array, not a {type(X).__name__} of shape "
                f"{np.shape(X)}. For one feature, use reshape(-1, 1)."
            )
        check_shape(*np.shape(X))
        names = [f"x{j}" for j in range(np.shape(X)[1])]
        X = pd.DataFrame(np.asarray(X), columns=names, copy=False).infer_objects()
    check_shape(*X.shape)
    if not len(X):
        raise InputError("X has no rows.")
    if X.columns.has_duplicates:
        repeated = X.columns[X.columns.duplicated()]
        raise InputError(f"X has more than one column named {listing(repeated)}. Rename them.")
    return X


def _text(column: pd.Series) -> pd.Series:
    """Return a column as trimmed text, in which a blank is missing."""
    codes, distinct = pd.factorize(column)
    labels = np.array([level_label(value) or None for value in distinct] + [None], object)
    return pd.Series(labels[codes], index=column.index, name=column.name, dtype="str")


def _kind(column: pd.Series) -> str:
    """Return ``"number"``, ``"date"`` or ``"factor"`` for a column without a numeric type."""
    if column.dtype.kind in "Mm":
        return "date" if column.dtype.kind == "M" else "number"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "factor"
    return text_kind(_text(column).dropna())


def _levels(column: pd.Series) -> tuple[str, ...]:
    """Return the levels that occur in a factor, or refuse it if there are too many.

    A categorical column keeps its order and spellings. Text is sorted, with spellings merged.
    """
    text = _text(column).dropna()
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    present = set(text.unique())
    if not declared:
        usual, merged = usual_spellings(text.value_counts().to_dict(), column.name)
        present = set(usual.values())
        if merged:
            warn(merged)
    if len(present) > (MAX_LEVELS if declared else MAX_TEXT_LEVELS) or (
        len(present) >= _LEAST_IDENTIFIERS and len(present) > len(text) / 2
    ):
        raise InputError(
            f"Column {column.name!r} has {len(present):,} different values in {len(text):,} rows, "
            f"such as {listing(text, 2)}: too many for a factor. Drop it if it is an identifier "
            "(--drop), convert it to numbers or dates, or merge its levels. Text may have "
            f"{MAX_TEXT_LEVELS} levels, and a categorical column (--categorical) {MAX_LEVELS}."
        )
    order = [level_label(v) for v in column.cat.categories] if declared else sorted(present)
    return tuple(dict.fromkeys(level for level in order if level in present))


def _unseen_levels(column: pd.Series, levels: Sequence[str]) -> tuple[str, ...]:
    """Return the categories that a column declares, but that no row has."""
    declared = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else ()
    return tuple(label for label in map(level_label, declared) if label not in levels)


def _level_numbers(cells: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Return each cell's position among the levels, or NaN if it is missing or unknown.

    A spelling that is not itself a level stands for the one level that it resembles.
    """
    codes, distinct = pd.factorize(cells)
    number = {level: k for k, level in enumerate(levels)}
    alike = Spellings(levels, lambda text: spelling_key(text).removesuffix(".0"))
    return np.array([*(number.get(alike.find(cell), np.nan) for cell in distinct), np.nan])[codes]


def _numbers(column: pd.Series, kind: str, levels: Sequence[str]) -> np.ndarray:
    """Return a column as numbers, days since 1970 or level numbers, with NaN where missing."""
    title = f"Column {column.name!r}"
    day = pd.Timedelta(days=1)
    if column.dtype.kind == "m":
        return (column / day).to_numpy(float)
    cells = column if column.dtype.kind == "M" and kind == "date" else _text(column)
    if kind == "factor":
        values = pd.Series(_level_numbers(cells, levels), index=column.index)
        problem = f"{title} has a level that fitting never saw"
        advice = f"The known levels are {listing(levels, 10)}."
    elif kind == "date":
        dates = pd.to_datetime(cells, errors="coerce", format="ISO8601", utc=True)
        values = (dates - pd.Timestamp(0, tz="UTC")) / day
        problem, advice = f"{title} is not a date", _DATE_ADVICE
    else:
        values = pd.to_numeric(cells.replace({"True": "1", "False": "0"}), errors="coerce")
        problem = f"{title} is numeric, but has text"
        advice = (
            "Write a number for a limit such as <0.1, blank what is missing (--missing), or make "
            "the column categorical (--categorical)."
        )
    refuse_rows(values.isna() & cells.notna(), column, problem, advice)
    return values.to_numpy(float, na_value=np.nan)


def _raw(
    frame: pd.DataFrame, kinds: Sequence[str], levels: Sequence[Sequence[str]], problems: Problems
) -> np.ndarray:
    """Return one number for each row and feature, and record any faults in ``problems``.

    Numeric columns are converted together, since there may be 100,000 of them.
    """
    plain = np.array([d.kind in "biuf" for d in frame.dtypes], bool) & (np.array(kinds) == "number")
    raw = np.zeros(frame.shape)
    raw[:, plain] = frame.loc[:, plain].to_numpy(float, na_value=np.nan)
    for j in np.flatnonzero(~plain).tolist():
        if frame.columns[j] not in problems:
            with problems.about(frame.columns[j]):
                raw[:, j] = _numbers(frame.iloc[:, j], kinds[j], levels[j])
    for j in np.flatnonzero((np.abs(raw) > _LARGEST_VALUE).any(0)).tolist():
        problem = f"Column {frame.columns[j]!r} is infinite or beyond 1e150"
        with problems.about(frame.columns[j]):
            bad = np.abs(raw[:, j]) > _LARGEST_VALUE
            refuse_rows(bad, frame.iloc[:, j], problem, "Correct or blank them.")
    return raw


def read_columns(
    frame: pd.DataFrame, problems: Problems
) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...], np.ndarray]:
    """Return each column's kind and levels, and the values as numbers, row x feature.

    A column that cannot be used is recorded in ``problems``, for the caller to refuse.
    """
    kinds = tuple(
        "number" if dtype.kind in "biuf" else _kind(frame.iloc[:, j])
        for j, dtype in enumerate(frame.dtypes)
    )
    levels: list[tuple[str, ...]] = [()] * len(kinds)
    for j in np.flatnonzero(np.array(kinds) == "factor").tolist():
        with problems.about(frame.columns[j]):
            levels[j] = _levels(frame.iloc[:, j])
    return kinds, tuple(levels), _raw(frame, kinds, levels, problems)


@dataclass(frozen=True)
class Encoder:
    """How each feature becomes numbers. It is learned from training data and applies to any.

    A factor becomes indicators. A missing number is filled with the median and a missing level with
    the commonest, and an indicator of missingness follows that feature's columns.

    Attributes:
        names: The features' names.
        kinds: Each feature's kind: ``"number"``, ``"date"`` or ``"factor"``.
        levels: Each feature's levels, of which only a factor has any.
        fill: The value, or level's number, that replaces a missing one in each feature.
        missing: The number of training rows in which each feature was missing.
        owner: For each encoded column, the position of the feature that it comes from.
        role: For each encoded column, the level that it indicates, ``_VALUE`` or ``_MISSING``.
        bounds: The least and the greatest value of each feature, as 2 x feature.
        unseen: Each feature's declared levels that no row had. A file saved before format version 4
            has neither this nor ``bounds``.
    """

    names: tuple[Hashable, ...]
    kinds: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    fill: np.ndarray
    missing: np.ndarray
    owner: np.ndarray
    role: np.ndarray
    bounds: np.ndarray | None = None
    unseen: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def fit(cls, X: Any, *, reference_level: bool = False) -> tuple["Encoder", Features]:
        """Learn the encoding, and return the encoder with the encoded X.

        A factor with three or more levels gets a column for each, so that any one of them can be
        selected alone. With ``reference_level`` the first is left out, as in a table of effects.
        """
        frame, problems = as_frame(X), Problems()
        kinds, levels, raw = read_columns(frame, problems)
        problems.refuse()
        missing = np.isnan(raw).sum(0)
        # One call serves every complete numeric column. The loop corrects the others.
        fill = np.median(raw, axis=0)
        owner: list[int] = []
        role: list[int] = []
        for j, known in enumerate(levels):
            if known or missing[j]:
                seen = raw[~np.isnan(raw[:, j]), j] if missing[j] < len(raw) else np.zeros(1)
                fill[j] = np.bincount(seen.astype(int)).argmax() if known else np.median(seen)
            first_level = int(len(known) == 2 or (reference_level and len(known) > 1))
            roles = list(range(first_level, len(known))) or [_VALUE]
            role += roles + [_MISSING] * bool(missing[j])
            owner += [j] * (len(role) - len(owner))
        columns = np.array(owner, int), np.array(role, int)
        bounds = np.array([np.fmin.reduce(raw), np.fmax.reduce(raw)])
        unseen = tuple(
            _unseen_levels(frame.iloc[:, j], known) if known else ()
            for j, known in enumerate(levels)
        )
        encoder = cls(tuple(frame.columns), kinds, levels, fill, missing, *columns, bounds, unseen)
        return encoder, encoder._expand(raw)

    @property
    def is_flag(self) -> np.ndarray:
        """A mask of the encoded columns that are indicators of missingness."""
        return self.role == _MISSING

    def select(self, X: Any) -> pd.DataFrame:
        """Return X's columns in their training order, by name or, for an array, by position.

        A Series is one subject if it is labelled by features, and otherwise one feature.
        """
        X = to_pandas(X)
        if isinstance(X, pd.Series) and (X.name,) != self.names and X.index.isin(self.names).any():
            X = X.to_frame().T.infer_objects()
        frame = as_frame(X)
        if not isinstance(X, pd.DataFrame | pd.Series):
            if frame.shape[1] != len(self.names):
                raise InputError(
                    f"X has {frame.shape[1]} columns, but the model was fitted on "
                    f"{len(self.names)}: {listing(self.names)}."
                )
            return frame.set_axis(list(self.names), axis=1)
        known = set(self.names)
        if absent := [name for name in self.names if name not in frame.columns]:
            raise InputError(
                f"X lacks the column(s) {listing(absent)}, which fitting used. Add them."
            )
        if extra := [name for name in frame.columns if name not in known]:
            raise InputError(f"X has the column(s) {listing(extra)}, unseen in fitting. Drop them.")
        return frame[list(self.names)]

    def transform(self, X: Any) -> Features:
        """Encode new rows, with a warning of values unlike any in fitting."""
        frame = self.select(X)
        problems = Problems()
        unseen = self.unseen or [()] * len(self.names)
        levels = [(*seen, *more) for seen, more in zip(self.levels, unseen, strict=True)]
        raw = _raw(frame, self.kinds, levels, problems)
        problems.refuse()
        counts = np.array([len(known) or np.inf for known in self.levels])
        is_unseen = raw >= counts
        self._warn_of(
            is_unseen,
            frame,
            "A declared level that no subject had in fitting is taken for the commonest one",
        )
        self._warn_of(
            np.isnan(raw) & (self.missing == 0),
            frame,
            "No value was missing in fitting, so the model takes a missing one for a typical one",
        )
        if self.bounds is not None:
            # New subjects are often a little beyond the range: only far beyond is remarkable.
            (low, high), margin = self.bounds, np.ptp(self.bounds, axis=0) / 2
            far = ((raw < low - margin) | (raw > high + margin)) & np.isinf(counts)
            self._warn_of(
                far, frame, "The model never saw a value anywhere near, so it is guessing"
            )
        return self._expand(np.where(is_unseen, self.fill, raw))

    def _warn_of(self, marked: np.ndarray, frame: pd.DataFrame, reason: str) -> None:
        """Warn of the marked cells, with the first in each column as an example."""
        columns = np.flatnonzero(marked.any(0)).tolist()
        shown = [
            f"{self.names[j]!r} is {listing(frame.iloc[marked[:, j], j], 1)} at "
            f"{frame.index.name or 'index'} {listing(frame.index[marked[:, j]], 1)}"
            for j in columns[:_COLUMNS_SHOWN]
        ]
        if columns:
            more = f"; and {len(columns) - _COLUMNS_SHOWN:,} more columns" * (
                len(columns) > _COLUMNS_SHOWN
            )
            warn(f"{reason}: {'; '.join(shown)}{more}.")

    def _expand(self, raw: np.ndarray) -> Features:
        """Fill in missing values, and make the indicators of levels and of missingness."""
        check_memory(3 * len(raw) * len(self.owner), "Encoding X", "Drop rows, columns or levels.")
        absent = np.isnan(raw)
        values = np.where(absent, self.fill, raw)[:, self.owner]
        level, flag = self.role >= 0, self.is_flag
        values[:, level] = values[:, level] == self.role[level]
        values[:, flag] = absent[:, self.owner[flag]]
        return self.labelled(values)

    def labelled(self, values: Any) -> Features:
        """Attach the features' names and the columns' labels to values already encoded."""
        labels = tuple(
            str(self.names[j])
            + ("" if r == _VALUE else " missing" if r == _MISSING else f"={self.levels[j][r]}")
            for j, r in zip(self.owner, self.role, strict=True)
        )
        return Features(values, self.owner, self.names, labels, self.role == 0)

    def describe(self) -> pd.DataFrame:
        """Return a table of how each feature was read, and how many values were filled in."""
        table = {
            "kind": self.kinds,
            "levels": [", ".join(known) for known in self.levels],
            "filled_in": self.missing,
        }
        return pd.DataFrame(table, index=pd.Index(self.names, name="feature", tupleize_cols=False))
