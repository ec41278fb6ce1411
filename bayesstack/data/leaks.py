"""The outcome among the features, as it is or recoded."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from bayesstack.core.sample import Features, Survival
from bayesstack.errors import InputError, listing

_MOST_CODES, _LEAST_STEPS, _SCREENED = 5, 4, 64
_LEAST_TIMES, _MOST_CLOCKS = 10, 100
_MOST_EXCEPTIONS = 0.03  # as a share of the rarer status
_CHANCE = 1e-4  # of refusing any of the features, if all are unrelated to the outcome


def _marks_gaps(features: Features, columns: Iterable[int]) -> np.ndarray:
    """Which of these columns are indicators of a missing value."""
    return np.array([features.labels[j].endswith(" missing") for j in columns], bool)


def _observed(features: Features, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Values with NaN where one was filled in, which the feature's last column marks."""
    last = np.searchsorted(features.owner, features.owner[columns], "right") - 1
    flagged = (last > columns) & _marks_gaps(features, last)
    filled = flagged & (features.values[np.ix_(rows, last)] == 1)
    return np.where(filled, np.nan, features.values[np.ix_(rows, columns)])


def _whole_factors(features: Features) -> Features:
    """What no indicator shows alone: each factor's level number, and any level left out."""
    columns, owners, rows = [], [], np.arange(len(features))
    for owner in np.flatnonzero(np.bincount(features.owner) > 1).tolist():
        own = np.arange(*np.searchsorted(features.owner, [owner, owner + 1]))
        own = own[[features.labels[j].startswith(f"{features.names[owner]}=") for j in own]]
        if len(own) > 1:
            number = _observed(features, rows, own) @ np.arange(1, len(own) + 1)
            columns += [number, np.sign(number)]
            owners += [owner, owner]
    values = np.reshape(columns, (len(columns), len(rows))).T
    return replace(Features.unnamed(values, np.array(owners, int)), names=features.names)


def _distinct(values: np.ndarray) -> np.ndarray:
    """The count in each column."""
    return (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(0) + ~np.isnan(values).all(0)


def _log_orders(values: np.ndarray) -> float:
    """The log of the number of different orders that these values could be in."""
    counts = np.unique(values, return_counts=True)[1]
    return float(gammaln(len(values) + 1) - gammaln(counts + 1).sum())


def _is_beyond_chance(first: np.ndarray, second: np.ndarray, width: int) -> bool:
    """Whether unrelated columns would hardly give this table of counts, in so many tries."""
    surprise = _log_orders(first) + _log_orders(second) - _log_orders(first + 1j * second)
    return bool(surprise > np.log(2**_MOST_CODES * width / _CHANCE))


def _codes_it(values: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Which columns have a few values, each of which goes with one status."""
    count = _distinct(values)
    apart = sum(_distinct(values[outcome == status]) for status in np.unique(outcome))
    return (count == apart) & (count > 1) & (count <= _MOST_CODES)


def _follows_it(values: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Which columns never fall, or never rise, with the outcome: another unit, rounded or not."""
    order = np.argsort(outcome, kind="stable")
    starts = np.unique(outcome[order], return_index=True)[1]

    def never_falls(own: np.ndarray) -> np.ndarray:
        highest = np.fmax.accumulate(np.fmax.reduceat(own, starts), axis=0)
        return ~(np.fmin.reduceat(own, starts)[1:] < highest[:-1]).any(0)

    steady = never_falls(values[order]) | never_falls(-values[order])
    return steady & (_distinct(values) >= _LEAST_STEPS)


def _recodings(features: Features, outcome: np.ndarray) -> Iterator[int]:
    """Columns are screened on a few rows, spread over each value of the outcome."""
    order, width = np.argsort(outcome, kind="stable"), features.values.shape[1]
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
        own, known = column[seen], outcome[order][seen]
        is_copy = seen.all() and (own[:, 0] == known).all()
        if matches(own, known)[0] and (
            _is_beyond_chance(own[:, 0], known, width)
            or (is_copy and len(known) >= (20 if len(starts) == 2 else 5))
        ):
            yield j


def _refuse(features: Features, owners: set[int]) -> None:
    if names := [features.names[owner] for owner in sorted(owners)]:
        subject = "The feature {} is" if len(names) == 1 else "Each of the features {} is"
        raise InputError(
            f"{subject.format(listing(names, 20))} the outcome itself, or a recoding of it in its "
            "values or in which are missing. Drop it from X (--drop)."
        )


def refuse_outcome_in(features: Features, *outcomes: np.ndarray) -> None:
    """Refuse features that are a part of the outcome under other codes, or in another unit."""
    found = {
        part.owner[j]
        for part in (features, _whole_factors(features))
        if part.values.size
        for outcome in outcomes
        for j in _recodings(part, outcome.astype(float))
    }
    _refuse(features, found)


def _nearly_codes_it(features: Features, status: np.ndarray, any_value: bool) -> Iterator[int]:
    """Columns in which nearly all of one status have one value, and few of the other status do.

    A cause of death is so, even if up to half of the deaths lack one. Any value but a gap needs
    closer agreement, since a strong risk factor for a rare event can come near it.
    """
    is_gap = _marks_gaps(features, range(len(features.labels)))
    for own in (np.flatnonzero(status), np.flatnonzero(~status)):
        other = np.setdiff1d(np.arange(len(status)), own, assume_unique=True)
        screened = features.values[own[:_SCREENED]]
        if not (len(own) and len(other)):
            return
        usual = np.median(screened, axis=0)
        alike = ((screened == usual).mean(0) > 0.9) & (is_gap | any_value)
        for j in np.flatnonzero(alike).tolist():
            has_it = features.values[:, j] == usual[j]
            lacking, sharing = (~has_it[own]).sum(), has_it[other].sum()
            if is_gap[j] and usual[j] == 1 and 2 * sharing <= len(other):
                sharing = 0
            is_close = lacking + sharing <= _MOST_EXCEPTIONS * min(len(own), len(other))
            if is_close and _is_beyond_chance(has_it, status, len(usual)):
                yield j


def _misfit(differences: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The typical distance from the time of each column, once that is in the time's unit."""
    quotients = differences / time[:, None]
    unit = np.median(quotients, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.quantile(np.abs(differences / unit - time[:, None]), 0.75, axis=0)


def _two_clocks(features: Features, outcome: Survival) -> list[int]:
    """Two columns whose difference is the time of follow-up, as the first and last dates' is.

    Only events are evidence, because a date of enrolment can fix the time of censoring.
    """
    waited = outcome.time - (0 if outcome.entry is None else outcome.entry)
    rows = np.flatnonzero(outcome.event & (waited > 0))
    rows = rows[:: len(rows) // _SCREENED + 1]
    if len(np.unique(waited[rows])) < _LEAST_TIMES:
        return []
    values, close = features.values[rows], 0.02 * np.ptp(np.quantile(waited[rows], [0.25, 0.75]))
    # Dates are large numbers, so in a wide table they are among the largest.
    size = np.where(_distinct(values) >= _LEAST_TIMES, np.abs(values[0]), -1)
    columns = np.argsort(-size, kind="stable")[: min(_MOST_CLOCKS, (size >= 0).sum())]
    first, last = (columns[k] for k in np.triu_indices(len(columns), 1))
    for time in (waited, outcome.time)[: 1 + (outcome.entry is not None)] if len(first) else ():
        if (found := _misfit(values[:, last] - values[:, first], time[rows]) < close).any():
            return [first[found][0], last[found][0]]
    return []


def refuse_leaks(features: Features, outcome: Survival | np.ndarray) -> None:
    """Refuse features that give away the outcome: alone, nearly, or as a pair of dates."""
    if not isinstance(outcome, Survival):
        refuse_outcome_in(features, outcome)
        statuses, pair = [outcome == outcome.max()] * (len(np.unique(outcome)) == 2), []
    else:
        competes = (outcome.event != outcome.wanted).any()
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
