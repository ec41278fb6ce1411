"""Checks of single columns and settings, shared by every entry point."""

from numbers import Integral, Real
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayesstack.core.streams import seed_from
from bayesstack.data.frames import to_pandas
from bayesstack.errors import InputError, listing


def as_series(values: Any, name: str) -> pd.Series:
    """One column of values. A Series keeps its index."""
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
    """A column as floats, with no missing, infinite or non-numeric value."""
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
    """A column of finite numbers that are zero or more."""
    numbers = finite_numbers(values, name)
    refuse_rows(numbers < 0, as_series(values, name), f"{name} is negative", "Correct them.")
    return numbers


def index_of(values: Any) -> pd.Index | None:
    """The row labels of a pandas object. Anything else is paired by position."""
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def align(values: Any, rows: int, index: pd.Index | None, name: str, other: str = "X") -> Any:
    """Put ``values`` in the order of ``index``, or refuse if the pairing is in doubt."""
    own, values = index_of(values), to_pandas(values)
    length = len(values) if hasattr(values, "__len__") and np.ndim(values) else None
    if length != rows:
        found = f"is {values!r}" if length is None else f"has {length:,} rows"
        raise InputError(f"{name} {found}, but {other} has {rows:,} rows. Give one per subject.")
    if own is None and index is not None and index_of(values) is not None:
        return values.set_axis(index)  # a table with no labels of its own is paired by position
    if index is None or own is None or own.equals(index):
        return values
    same_labels = own.is_unique and index.is_unique and own.isin(index).all()
    # 0, 1, 2, ... may be real labels or mere positions, and the two readings pair differently.
    if same_labels and not any(i.equals(pd.RangeIndex(rows)) for i in (own, index)):
        return values.reindex(index)
    raise InputError(
        f"{name} and {other} have different indexes ({listing(own, 3)} against "
        f"{listing(index, 3)}). Pair them by label with .loc[{other}.index], or by position "
        "with .reset_index(drop=True) on both."
    )


def read_weights(weights: Any, rows: int, index: pd.Index | None, other: str = "X") -> np.ndarray:
    """Sample weights, all 1 if none are given."""
    if weights is None:
        return np.ones(rows)
    values = non_negative(align(weights, rows, index, "sample_weight", other), "sample_weight")
    if not values.any():
        raise InputError("Every sample_weight is zero. At least one must be positive.")
    return values


def read_labels(
    labels: Any, name: str, rows: int, index: pd.Index | None, other: str = "X"
) -> tuple[np.ndarray, pd.Index]:
    """A label for each row, as its position among the sorted distinct labels; and those."""
    column = as_series(align(labels, rows, index, name, other), name)
    refuse_rows(column.isna(), column, f"{name} is missing", "Give each row a label.")
    return pd.factorize(column, sort=True)


def read_times(times: Any, name: str = "times") -> np.ndarray:
    """Times at which to evaluate something, in the order given."""
    if np.size(times) == 0:
        raise InputError(f"{name} is empty. Give at least one time.")
    return non_negative(np.atleast_1d(times), name)


def read_grid(grid: Any, name: str = "grid") -> np.ndarray:
    """Times that label the columns of an array, and so must increase."""
    times = read_times(grid, name)
    if (np.diff(times) <= 0).any():
        raise InputError(f"{name} must be strictly increasing, but it is {listing(times, 8)}.")
    return times


def read_matrix(
    values: Any, name: str, rows: int, index: pd.Index | None, columns: int
) -> np.ndarray:
    """A finite subjects x columns array, whose rows go with those of ``y``."""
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
    """Survival curves: within [0, 1] and never rising."""
    curves = read_matrix(values, name, rows, index, times)
    outside = ((curves < -1e-6) | (curves > 1 + 1e-6)).any(1)
    bad = np.flatnonzero(outside | (np.diff(curves, axis=1) > 1e-6).any(1))
    if bad.size:
        raise InputError(
            f"{name} rises or leaves [0, 1] in rows {listing(bad)}. Give P(time > t), not a risk."
        )
    return np.clip(curves, 0, 1)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """A setting that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} is {value!r}; give a whole number of at least {least}.")
    return int(value)


def number_in(value: Any, name: str, low: float, high: float, ends: str = "[]") -> float:
    """A numeric setting within an interval, whose ends are closed ``[]`` or open ``()``."""
    if isinstance(value, Real):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        if above and (number <= high if ends[1] == "]" else number < high):
            return number
    raise InputError(f"{name} is {value!r}; give a number in {ends[0]}{low}, {high}{ends[1]}.")


def seed_number(random_state: Any) -> int:
    """A whole number, or one that stands for a JAX key. ``jax.random.key(7)`` is 7."""
    if isinstance(random_state, jax.Array):
        is_typed = jax.dtypes.issubdtype(random_state.dtype, jax.dtypes.prng_key)
        words = np.asarray(jax.random.key_data(random_state) if is_typed else random_state)
        if words.dtype == np.uint32 and words.ndim == 1:
            return int.from_bytes(words.astype(">u4").tobytes()) % (2**31 - 1)
    return whole_number(random_state, "random_state", 0)


def generator(random_state: Any, *stream: int) -> np.random.Generator:
    """A random generator that depends on the seed and the stream alone. ``None`` is unseeded."""
    seed = seed_of(None) if random_state is None else seed_number(random_state)
    return np.random.default_rng([seed, *stream])


def seed_of(random_state: Any) -> int:
    """A seed for everything that one call does at random, the same in each process of a job."""
    if random_state is not None:
        return seed_from(seed_number(random_state))
    seed = np.random.default_rng().integers(2**31, dtype=np.int32)
    if jax.distributed.is_initialized():
        from jax.experimental import multihost_utils

        seed = multihost_utils.broadcast_one_to_all(seed)
    return int(seed)
