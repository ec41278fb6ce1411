"""Detecting leakage: a feature that is the outcome itself, a recoding of it, or nearly so.

``vim``, ``compare_models`` and the curve estimators call ``refuse_leaks`` after encoding X and
before fitting. For speed, each search screens the columns on a few rows first.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from bayesstack.core.sample import Features, Survival
from bayesstack.errors import InputError, listing

# A column with more distinct values than this is not taken for a recoding of the status.
_MOST_CODES = 5
# An outcome with fewer distinct values is treated as a status. With this many or more, a leak is a
# column that is monotone in the outcome and has at least this many values too.
_LEAST_STEPS = 4
# Columns are screened on about this many rows. More rows take longer and rule out more columns.
_SCREENED = 64
# The search for two dates needs this many distinct event times, and values in each column.
_LEAST_TIMES = 10
# That search tries every pair among at most this many columns, so its cost grows as the square.
_MOST_CLOCKS = 100
# The difference of two columns matches the follow-up time if its error is below this fraction of
# the event times' interquartile range. Raising it refuses more pairs.
_CLOCK_TOLERANCE = 0.02
# The error is measured by this quantile over the rows, so the remaining rows need not match.
_MISFIT_QUANTILE = 0.75
# A column nearly codes the status if the rows that disagree are at most this fraction of the rarer
# status. Raising it refuses more columns.
_MOST_EXCEPTIONS = 0.03
# That is checked only if more than this fraction of one status's screened rows share a value.
_SCREENED_AGREEMENT = 0.9
# This is the chance of refusing any of the features if all are unrelated to the outcome.
_CHANCE = 1e-4
# An exact copy of a binary outcome is refused from this many rows on, even if not beyond chance.
_LEAST_BINARY_COPY_ROWS = 20
# An exact copy of any other outcome is refused from this many rows on.
_LEAST_COPY_ROWS = 5


def _marks_gaps(features: Features, columns: Iterable[int]) -> np.ndarray:
    """Return which of these encoded columns are indicators of a missing value."""
    return np.array([features.labels[j].endswith(" missing") for j in columns], bool)


def _observed(features: Features, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return these rows and columns with NaN wherever a missing value was filled in.

    If a feature had missing values, its last encoded column is the indicator of them.
    """
    last = np.searchsorted(features.owner, features.owner[columns], "right") - 1
    flagged = (last > columns) & _marks_gaps(features, last)
    filled = flagged & (features.values[np.ix_(rows, last)] == 1)
    return np.where(filled, np.nan, features.values[np.ix_(rows, columns)])


def _whole_factors(features: Features) -> Features:
    """Return two columns for each factor, which show leaks that no one indicator would.

    The first is the number of the level. The second is 0 for a level that has no indicator, and 1
    for the others.
    """
    columns, owners = [], []
    rows = np.arange(len(features))
    for owner in np.flatnonzero(np.bincount(features.owner) > 1).tolist():
        levels = np.arange(*np.searchsorted(features.owner, [owner, owner + 1]))
        levels = levels[
            [features.labels[j].startswith(f"{features.names[owner]}=") for j in levels]
        ]
        if len(levels) > 1:
            number = _observed(features, rows, levels) @ np.arange(1, len(levels) + 1)
            columns += [number, np.sign(number)]
            owners += [owner, owner]
    values = np.reshape(columns, (len(columns), len(rows))).T
    return replace(Features.unnamed(values, np.array(owners, int)), names=features.names)


def _distinct(values: np.ndarray) -> np.ndarray:
    """Return the number of distinct values in each column, not counting NaN."""
    return (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(0) + ~np.isnan(values).all(0)


def _log_orders(values: np.ndarray) -> float:
    """Return the log of the number of different orders that these values could be in."""
    counts = np.unique(values, return_counts=True)[1]
    return float(gammaln(len(values) + 1) - gammaln(counts + 1).sum())


def _is_beyond_chance(first: np.ndarray, second: np.ndarray, width: int) -> bool:
    """Return whether two unrelated columns would hardly give this contingency table.

    The table's probability given its margins is corrected for trying ``width`` columns, each with
    several possible codings.
    """
    # A complex number holds a pair of values, so the last term counts the table's cells.
    surprise = _log_orders(first) + _log_orders(second) - _log_orders(first + 1j * second)
    return bool(surprise > np.log(2**_MOST_CODES * width / _CHANCE))


def _codes_it(values: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Return which columns have only a few values, each of which goes with just one status."""
    count = _distinct(values)
    count_by_status = sum(_distinct(values[outcome == status]) for status in np.unique(outcome))
    return (count == count_by_status) & (count > 1) & (count <= _MOST_CODES)


def _follows_it(values: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Return which columns are monotone in the outcome, as it is in another unit, or rounded."""
    order = np.argsort(outcome, kind="stable")
    starts = np.unique(outcome[order], return_index=True)[1]

    def never_falls(ordered: np.ndarray) -> np.ndarray:
        highest = np.fmax.accumulate(np.fmax.reduceat(ordered, starts), axis=0)
        return ~(np.fmin.reduceat(ordered, starts)[1:] < highest[:-1]).any(0)

    is_monotone = never_falls(values[order]) | never_falls(-values[order])
    return is_monotone & (_distinct(values) >= _LEAST_STEPS)


def _recodings(features: Features, outcome: np.ndarray) -> Iterator[int]:
    """Yield the encoded columns that are a recoding of this part of the outcome.

    Columns are screened on a few rows, which are spread over the outcome's values. Those that match
    are then checked on every row in which they were observed.
    """
    order = np.argsort(outcome, kind="stable")
    width = features.values.shape[1]
    starts = np.flatnonzero(np.diff(outcome[order], prepend=-np.inf))
    matches = _codes_it if len(starts) < _LEAST_STEPS else _follows_it
    spread = np.linspace(0, 1, _SCREENED)
    places = (
        (spread * (len(order) - 1)).astype(int),
        starts[(spread * (len(starts) - 1)).astype(int)],
    )
    rows = order[np.union1d(*places)]
    screened = _observed(features, rows, np.arange(width))
    for j in np.flatnonzero(matches(screened, outcome[rows])).tolist():
        column = _observed(features, order, np.array([j]))
        seen = ~np.isnan(column[:, 0])
        feature, target = column[seen], outcome[order][seen]
        is_copy = seen.all() and (feature[:, 0] == target).all()
        if matches(feature, target)[0] and (
            _is_beyond_chance(feature[:, 0], target, width)
            or (
                is_copy
                and len(target)
                >= (_LEAST_BINARY_COPY_ROWS if len(starts) == 2 else _LEAST_COPY_ROWS)
            )
        ):
            yield j


def _refuse(features: Features, owners: set[int]) -> None:
    """Raise an error that names the features at these positions, if there are any."""
    if names := [features.names[owner] for owner in sorted(owners)]:
        subject = "The feature {} is" if len(names) == 1 else "Each of the features {} is"
        raise InputError(
            f"{subject.format(listing(names, 20))} the outcome itself, or a recoding of it in its "
            "values or in which are missing. Drop it from X (--drop)."
        )


def refuse_outcome_in(features: Features, *outcomes: np.ndarray) -> None:
    """Refuse features that are a part of the outcome under other codes, or in another unit."""
    leaking = {
        part.owner[j]
        for part in (features, _whole_factors(features))
        if part.values.size
        for outcome in outcomes
        for j in _recodings(part, outcome.astype(float))
    }
    _refuse(features, leaking)


def _nearly_codes_it(features: Features, status: np.ndarray, any_value: bool) -> Iterator[int]:
    """Yield columns where nearly all rows of one status, and few of the other, have one value.

    A cause of death is such a column: it is missing for the living, and is caught even if up to
    half of the deaths lack one too. A value other than "missing" counts only with ``any_value``. It
    needs closer agreement, since a strong risk factor for a rare event can come near it.
    """
    is_gap = _marks_gaps(features, range(len(features.labels)))
    for rows in (np.flatnonzero(status), np.flatnonzero(~status)):
        other_rows = np.setdiff1d(np.arange(len(status)), rows, assume_unique=True)
        screened = features.values[rows[:_SCREENED]]
        if not (len(rows) and len(other_rows)):
            return
        usual = np.median(screened, axis=0)
        alike = ((screened == usual).mean(0) > _SCREENED_AGREEMENT) & (is_gap | any_value)
        for j in np.flatnonzero(alike).tolist():
            has_it = features.values[:, j] == usual[j]
            lacking, sharing = (~has_it[rows]).sum(), has_it[other_rows].sum()
            if is_gap[j] and usual[j] == 1 and 2 * sharing <= len(other_rows):
                sharing = 0
            is_close = lacking + sharing <= _MOST_EXCEPTIONS * min(len(rows), len(other_rows))
            if is_close and _is_beyond_chance(has_it, status, len(usual)):
                yield j


def _misfit(differences: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return each column's typical distance from the time, once rescaled to the time's unit."""
    quotients = differences / time[:, None]
    unit = np.median(quotients, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.quantile(np.abs(differences / unit - time[:, None]), _MISFIT_QUANTILE, axis=0)


def _two_clocks(features: Features, outcome: Survival) -> list[int]:
    """Return two columns whose difference is the follow-up time, or an empty list.

    The dates on which follow-up starts and ends are such a pair. Only events count as evidence,
    because the date of enrolment can fix the time of censoring.
    """
    follow_up = outcome.time - (0 if outcome.entry is None else outcome.entry)
    rows = np.flatnonzero(outcome.event & (follow_up > 0))
    rows = rows[:: len(rows) // _SCREENED + 1]
    if len(np.unique(follow_up[rows])) < _LEAST_TIMES:
        return []
    values = features.values[rows]
    tolerance = _CLOCK_TOLERANCE * np.ptp(np.quantile(follow_up[rows], [0.25, 0.75]))
    # Dates are large numbers, so in a wide table they are among the largest.
    size = np.where(_distinct(values) >= _LEAST_TIMES, np.abs(values[0]), -1)
    columns = np.argsort(-size, kind="stable")[: min(_MOST_CLOCKS, (size >= 0).sum())]
    first, last = (columns[k] for k in np.triu_indices(len(columns), 1))
    for time in (follow_up, outcome.time)[: 1 + (outcome.entry is not None)] if len(first) else ():
        if (fits := _misfit(values[:, last] - values[:, first], time[rows]) < tolerance).any():
            return [first[fits][0], last[fits][0]]
    return []


def refuse_leaks(features: Features, outcome: Survival | np.ndarray) -> None:
    """Refuse features that give away the outcome: exactly, nearly, or as a pair of dates."""
    if not isinstance(outcome, Survival):
        refuse_outcome_in(features, outcome)
        statuses = [outcome == outcome.max()] * (len(np.unique(outcome)) == 2)
        pair = []
    else:
        competes = outcome.cause is not None
        causes = [outcome.columns()[-1]] if competes else []
        refuse_outcome_in(features, outcome.time, outcome.wanted, *causes)
        statuses = [outcome.wanted, outcome.event] if competes else [outcome.wanted]
        pair = _two_clocks(features, outcome)
    # A good test may nearly give a diagnosis, but nothing at baseline nearly says who is censored.
    any_value = isinstance(outcome, Survival)
    near = [j for status in statuses for j in _nearly_codes_it(features, status, any_value)]
    _refuse(features, set(features.owner[near]))
    if pair:
        raise InputError(
            f"The difference of the features {listing(features.labels[j] for j in sorted(pair))} "
            "is the outcome itself: the time of follow-up. Drop the later one from X (--drop)."
        )
