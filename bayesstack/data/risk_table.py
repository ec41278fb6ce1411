"""Weighted counts at each distinct time, from which every marginal curve follows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bayesstack.data.outcome import Survival
from bayesstack.data.values import number_in


def running_total(counts: np.ndarray) -> np.ndarray:
    """Cumulative sums along the last axis, starting with a zero."""
    return np.concatenate([np.zeros((*counts.shape[:-1], 1)), np.cumsum(counts, axis=-1)], axis=-1)


def from_the_end(counts: np.ndarray) -> np.ndarray:
    """The sum of each entry and all later ones, along the last axis."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]


def share_of(part: np.ndarray, whole: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    """A quotient within [0, 1]. One within rounding of 1 is 1, so that a curve can reach 0."""
    share = np.where(whole > 0, part / np.where(whole > 0, whole, 1), otherwise)
    return np.where(share > 1 - 1e-12, 1, share.clip(0))


def step_values(
    grid: np.ndarray, curves: np.ndarray, times: np.ndarray, *, before: bool = False
) -> np.ndarray:
    """Right-continuous curves that start at 1, at any times; or their left limits there."""
    position = np.searchsorted(grid, times, "left" if before else "right")
    return np.where(position > 0, curves[..., position - 1], 1.0)


def thinned_times(times: np.ndarray, most: int) -> np.ndarray:
    """The distinct times or, if there are too many, that number of their quantiles."""
    distinct = np.unique(times)
    if len(distinct) <= most:
        return distinct
    return np.unique(np.quantile(times, np.linspace(0, 1, most), method="inverted_cdf"))


@dataclass(frozen=True)
class RiskTable:
    """Counts as stratum x time, where stratum 0 had the event and stratum 1 was censored.

    Attributes:
        times: The distinct times of exit.
        exits: The weight that leaves at each time.
        present: The weight at risk at each time: entry < time <= exit.
    """

    times: np.ndarray
    exits: np.ndarray
    present: np.ndarray

    @classmethod
    def of(cls, outcome: Survival, weight: np.ndarray) -> "RiskTable":
        """Count the subjects with positive weight."""
        outcome, weight = outcome[weight > 0], weight[weight > 0]
        times, last = np.unique(outcome.time, return_inverse=True)

        def count(position: np.ndarray, weight: np.ndarray) -> np.ndarray:
            cell = position + len(times) * ~outcome.event
            return np.bincount(cell, weight, 2 * len(times)).reshape(2, -1)

        exits = count(last, weight)
        present = from_the_end(exits)
        if outcome.entry is not None:
            first = np.searchsorted(times, outcome.entry, "right")

            def at_risk(weight: np.ndarray) -> np.ndarray:
                entries = count(first, weight)
                return from_the_end(count(last, weight) - entries) + entries

            # Whole counts are exact, and tell where the weights differ from the exits by rounding.
            ones = np.ones(len(weight))
            present = np.where(at_risk(ones) == count(last, ones), exits, at_risk(weight))
        return cls(times, exits, present)

    @property
    def at_risk(self) -> np.ndarray:
        """The weight at risk of an event, then of censoring. Events come first in a tie."""
        total = self.present.sum(0)
        return np.stack([total, (self.present[0] - self.exits[0]) + self.present[1]])

    @property
    def hazards(self) -> np.ndarray:
        """The event and censoring hazards."""
        return share_of(self.exits, self.at_risk)

    @property
    def curves(self) -> np.ndarray:
        """The Kaplan-Meier curve, and the reverse Kaplan-Meier curve of censoring."""
        return np.cumprod(1 - self.hazards, axis=1)

    def passed(self, times: np.ndarray) -> np.ndarray:
        """How many of the table's times are at or before each given time."""
        return np.searchsorted(self.times, times, "right")

    def by_cell(self, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
        """Sum values at the table's times over each cell (previous, this] of a grid."""
        cell = np.searchsorted(grid, self.times)
        sums = [np.bincount(cell, row, len(grid) + 1)[:-1] for row in np.atleast_2d(values)]
        return np.reshape(sums, (*values.shape[:-1], len(grid)))

    def life_table(self, alpha: float) -> pd.DataFrame:
        """Kaplan-Meier's curve, with Greenwood's standard error and limits on the log scale."""
        z = special.ndtri(1 - number_in(alpha, "alpha", 0, 1, "()") / 2)
        (events, censored), at_risk = self.exits, self.at_risk[0]
        survival = self.curves[0]
        left = np.where(survival > 0, at_risk - events, np.inf)
        relative = np.sqrt(np.cumsum(events / (at_risk * left)))
        table = {
            "at_risk": at_risk,
            "events": events,
            "censored": censored,
            "survival": survival,
            "se": survival * relative,
            "ci_low": survival * np.exp(-z * relative),
            "ci_high": np.minimum(survival * np.exp(z * relative), 1),
        }
        return pd.DataFrame(table, index=pd.Index(self.times, name="time"))
