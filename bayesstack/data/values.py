"""Checks of single columns and settings, which every public entry point shares.

Each reader returns a clean value or raises ``InputError``. Throughout, ``name`` is what an error
calls the argument. ``rows`` and ``index`` are the length and row labels of the table that it must
be paired with, and ``other`` is that table's name. The module also turns ``random_state`` into
seeds.
"""

from numbers import Integral, Real
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayesstack.core.streams import seed_from
from bayesstack.data.frames import to_pandas
from bayesstack.errors import InputError, listing

# A survival curve may rise, or leave [0, 1], by this much before it is refused.
_CURVE_TOLERANCE = 1e-6


def as_series(values: Any, name: str) -> pd.Series:
    """Return one column of values as a Series. A Series keeps its index."""
    values = to_pandas(values)
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if isinstance(values, pd.Categorical):
        return pd.Series(values)
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must be one column of values, but its shape is {array.shape}.")
    return pd.Series(array)


def refuse_rows(bad: Any, column: pd.Series, problem: str, advice: str) -> None:
    """Refuse the rows marked bad, naming the first few and their values."""
    bad = np.asarray(bad, bool)
    if bad.any():
        raise InputError(
            f"{problem} in {bad.sum():,} row(s), first at {column.index.name or 'index'} "
            f"{listing(column.index[bad])} (values {listing(column[bad])}). {advice}"
        )


def finite_numbers(values: Any, name: str) -> np.ndarray:
    """Return a column as finite floats, or refuse it. Time differences become days."""
    column = as_series(values, name)
    if column.dtype.kind in "Mc":
        raise InputError(
            f"{name} has type {column.dtype}. Give numbers, such as days of follow-up."
        )
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    refuse_rows(column.isna(), column, f"{name} is missing", "Fill those in or drop the rows.")
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    refuse_rows(~np.isfinite(numbers), column, f"{name} is not a finite number", "Correct them.")
    return numbers


def non_negative(values: Any, name: str) -> np.ndarray:
    """Return a column as finite floats that are zero or more, or refuse it."""
    numbers = finite_numbers(values, name)
    refuse_rows(numbers < 0, as_series(values, name), f"{name} is negative", "Correct them.")
    return numbers


def index_of(values: Any) -> pd.Index | None:
    """Return a pandas object's row labels, or ``None`` for what must be paired by position."""
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def align(values: Any, rows: int, index: pd.Index | None, name: str, other: str = "X") -> Any:
    """Put ``values`` in the order of ``index``, or refuse if the pairing is in doubt."""
    labels, values = index_of(values), to_pandas(values)
    length = len(values) if hasattr(values, "__len__") and np.ndim(values) else None
    if length != rows:
        described = f"is {values!r}" if length is None else f"has {length:,} rows"
        raise InputError(
            f"{name} {described}, but {other} has {rows:,} rows. Give one per subject."
        )
    if labels is None and index is not None and index_of(values) is not None:
        return values.set_axis(index)  # a table with no labels of its own is paired by position
    if index is None or labels is None or labels.equals(index):
        return values
    same_labels = labels.is_unique and index.is_unique and labels.isin(index).all()
    # 0, 1, 2, ... may be real labels or mere positions, and the two readings pair differently.
    if same_labels and not any(i.equals(pd.RangeIndex(rows)) for i in (labels, index)):
        return values.reindex(index)
    raise InputError(
        f"{name} and {other} have different indexes ({listing(labels, 3)} against "
        f"{listing(index, 3)}). Pair them by label with .loc[{other}.index], or by position "
        "with .reset_index(drop=True) on both."
    )


def read_weights(weights: Any, rows: int, index: pd.Index | None, other: str = "X") -> np.ndarray:
    """Return the sample weights, which are all 1 if none are given."""
    if weights is None:
        return np.ones(rows)
    values = non_negative(align(weights, rows, index, "sample_weight", other), "sample_weight")
    if not values.any():
        raise InputError("Every sample_weight is zero. At least one must be positive.")
    return values


def read_labels(
    labels: Any, name: str, rows: int, index: pd.Index | None, other: str = "X"
) -> tuple[np.ndarray, pd.Index]:
    """Return each row's position among the sorted distinct labels, and those labels."""
    column = as_series(align(labels, rows, index, name, other), name)
    refuse_rows(column.isna(), column, f"{name} is missing", "Give each row a label.")
    return pd.factorize(column, sort=True)


def read_times(times: Any, name: str = "times") -> np.ndarray:
    """Return times at which to evaluate something, in the order given. None may be negative."""
    if np.size(times) == 0:
        raise InputError(f"{name} is empty. Give at least one time.")
    return non_negative(np.atleast_1d(times), name)


def read_grid(grid: Any, name: str = "grid") -> np.ndarray:
    """Return times that label the columns of an array, and so must strictly increase."""
    times = read_times(grid, name)
    if (np.diff(times) <= 0).any():
        raise InputError(f"{name} must be strictly increasing, but it is {listing(times, 8)}.")
    return times


def read_matrix(
    values: Any, name: str, rows: int, index: pd.Index | None, columns: int
) -> np.ndarray:
    """Return a finite subject x column array, with its rows in the order of ``y``'s."""
    values = align(values, rows, index, name, "y")
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from None
    array = array[:, None] if array.ndim == 1 else array
    if array.shape != (rows, columns):
        raise InputError(
            f"{name} has shape {array.shape}, but needs a row per subject and a column per time: "
            f"{(rows, columns)}."
        )
    bad = np.flatnonzero(~np.isfinite(array).all(1))
    if bad.size:
        raise InputError(f"{name} is missing or infinite in rows {listing(bad)}. Correct them.")
    return array


def read_curves(
    values: Any, name: str, rows: int, index: pd.Index | None, times: int
) -> np.ndarray:
    """Return survival curves as subject x time. They must lie in [0, 1] and never rise."""
    curves = read_matrix(values, name, rows, index, times)
    outside = ((curves < -_CURVE_TOLERANCE) | (curves > 1 + _CURVE_TOLERANCE)).any(1)
    bad = np.flatnonzero(outside | (np.diff(curves, axis=1) > _CURVE_TOLERANCE).any(1))
    if bad.size:
        raise InputError(
            f"{name} rises or leaves [0, 1] in rows {listing(bad)}. Give P(time > t), not a risk."
        )
    return np.clip(curves, 0, 1)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """Return a setting that must be a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} is {value!r}; give a whole number of at least {least}.")
    return int(value)


def number_in(value: Any, name: str, low: float, high: float, ends: str = "[]") -> float:
    """Return a setting that must lie in an interval, with closed ``[]`` or open ``()`` ends."""
    if isinstance(value, Real):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        if above and (number <= high if ends[1] == "]" else number < high):
            return number
    raise InputError(f"{name} is {value!r}; give a number in {ends[0]}{low}, {high}{ends[1]}.")


def seed_number(random_state: Any) -> int:
    """Return a seed or a JAX key as a whole number, so that ``jax.random.key(7)`` gives 7."""
    if isinstance(random_state, jax.Array):
        is_typed = jax.dtypes.issubdtype(random_state.dtype, jax.dtypes.prng_key)
        key_data = np.asarray(jax.random.key_data(random_state) if is_typed else random_state)
        if key_data.dtype == np.uint32 and key_data.ndim == 1:
            return int.from_bytes(key_data.astype(">u4").tobytes()) % (2**31 - 1)
    return whole_number(random_state, "random_state", 0)


def generator(random_state: Any, *stream: int) -> np.random.Generator:
    """Return a generator that depends only on the seed and the stream. ``None`` is unseeded."""
    seed = seed_of(None) if random_state is None else seed_number(random_state)
    return np.random.default_rng([seed, *stream])


def seed_of(random_state: Any) -> int:
    """Return the seed for all that one call does at random. Every process of a job shares it."""
    if random_state is not None:
        return seed_from(seed_number(random_state))
    seed = np.random.default_rng().integers(2**31, dtype=np.int32)
    if jax.distributed.is_initialized():
        from jax.experimental import multihost_utils

        seed = multihost_utils.broadcast_one_to_all(seed)
    return int(seed)
