"""The outcome among the features, as it is or recoded."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from bayesstack.core.sample import Features
from bayesstack.errors import InputError, listing

_MOST_CODES, _LEAST_STEPS, _SCREENED = 5, 4, 64
_CHANCE = 1e-4  # of refusing any of the features, if all are unrelated to the outcome


def _observed(features: Features, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Values with NaN where one was filled in, which the feature's last column marks."""
    last = np.searchsorted(features.owner, features.owner[columns], "right") - 1
    flagged = (last > columns) & [features.labels[k].endswith(" missing") for k in last]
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
    return replace(Features.of(values, np.array(owners, int)), names=features.names)


def _distinct(values: np.ndarray) -> np.ndarray:
    """The count in each column."""
    return (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(0) + ~np.isnan(values).all(0)


def _log_orders(values: np.ndarray) -> float:
    """The log of the number of different orders that these values could be in."""
    counts = np.unique(values, return_counts=True)[1]
    return float(gammaln(len(values) + 1) - gammaln(counts + 1).sum())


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
        surprise = min(_log_orders(own), _log_orders(known))
        if matches(own, known)[0] and (
            surprise > np.log(2**_MOST_CODES * width / _CHANCE)
            or (is_copy and len(known) >= (20 if len(starts) == 2 else 5))
        ):
            yield j


def refuse_outcome_in(features: Features, *outcomes: np.ndarray) -> None:
    """Refuse features that are a part of the outcome under other codes, or in another unit."""
    found = {
        part.owner[j]
        for part in (features, _whole_factors(features))
        if part.values.size
        for outcome in outcomes
        for j in _recodings(part, outcome.astype(float))
    }
    if names := [features.names[owner] for owner in sorted(found)]:
        subject = "The feature {} is" if len(names) == 1 else "Each of the features {} is"
        raise InputError(
            f"{subject.format(listing(names, 20))} the outcome itself, or a recoding of it in its "
            "values or in which are missing. Drop it from X (--drop)."
        )
