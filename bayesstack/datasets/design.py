"""A way to simulate cohorts, and the true importances that follow from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesstack.data.values import generator, whole_number
from bayesstack.errors import InputError, choose
from bayesstack.limits import check_shape

type Columns = Mapping[str, np.ndarray]
type Curve = Callable[[Columns, np.ndarray | float], np.ndarray]


def _draw_times(curve: Curve, x: Columns, rng: np.random.Generator, n: int) -> np.ndarray:
    """Times with these survival curves, by bisection on the log scale."""
    level, low, high = rng.uniform(size=n), np.full(n, -30.0), np.full(n, 10.0)
    for _ in range(50):
        middle = (low + high) / 2
        alive = curve(x, np.exp(middle)) > level
        low, high = np.where(alive, middle, low), np.where(alive, high, middle)
    return np.exp(high)


def _concordance(score: np.ndarray, cases: np.ndarray, controls: np.ndarray) -> float:
    """The share of case-control mass in order, ties counting half, from time x subject masses."""
    rank = np.unique(score.round(12), return_inverse=True)[1]
    tied = np.array([np.bincount(rank, row) for row in controls])
    below = tied.cumsum(1) - tied / 2
    return float((cases * below[:, rank]).sum() / (cases.sum(1) @ controls.sum(1)))


def _restricted_mean(curves: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return np.trapezoid(curves, grid, axis=0)


def _c_index(fitted: np.ndarray, true: np.ndarray, grid: np.ndarray) -> float:
    score = -_restricted_mean(fitted, grid)
    return _concordance(score, true[:-1] - true[1:], (true[:-1] + true[1:]) / 2)


# Predictiveness, up to a constant, from fitted and true curves as time x subject.
_MEASURES: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], float]] = {
    "auc": lambda fitted, true, _: _concordance(-fitted[-1], 1 - true[-1:], true[-1:]),
    "brier": lambda fitted, true, _: -np.mean((fitted[-1] - true[-1]) ** 2),
    "survival_time_mse": lambda fitted, true, t: -np.mean(_restricted_mean(fitted - true, t) ** 2),
    "c_index": _c_index,
}


@dataclass(frozen=True)
class Design:
    """Features and an outcome with known truths. ``DESIGNS`` holds them by name.

    >>> from bayesstack.datasets import DESIGNS
    >>> X, y = DESIGNS["steps"].sample(200)
    >>> list(y)
    ['time', 'event']

    Attributes:
        about: What the design is.
        features: ``features(n, rng)`` draws the columns.
        survival: ``survival(columns, t)`` is P(T > t | x).
        censoring: Likewise for censoring. With ``None`` the outcome is binary: 1{T <= time}.
        time: The landmark at which the design is studied.
        groups: Groups of columns, each independent of all others unless ``explained`` is given.
        useless: Columns with no importance, given the others.
        missing: ``missing(y, rng)`` says in which rows the useless columns are missing.
        explained: ``explained(columns, names)`` is the mean of a group's columns given all the
            others. What is left of them must be independent of the others.
    """

    about: str
    features: Callable[[int, np.random.Generator], Columns] = field(repr=False)
    survival: Curve = field(repr=False)
    censoring: Curve | None = field(repr=False)
    time: float
    groups: Mapping[str, list[str]] = field(repr=False)
    useless: tuple[str, ...] = ()
    missing: Callable[[pd.DataFrame, np.random.Generator], np.ndarray] | None = field(
        default=None, repr=False
    )
    explained: Callable[[Columns, list[str]], Columns] | None = field(default=None, repr=False)

    @property
    def assessed(self) -> dict[str, list[str]]:
        """Every group with a known importance, for ``vim(groups=...)``."""
        return {**self.groups, **{name: [name] for name in self.useless}}

    def sample(
        self, n: int = 1000, random_state: int = 0
    ) -> tuple[pd.DataFrame, pd.DataFrame | pd.Series]:
        """A cohort, as ``X, y``."""
        n, rng = whole_number(n, "n"), generator(random_state)
        check_shape(n)
        x = self.features(n, rng)
        X, event = pd.DataFrame(x), _draw_times(self.survival, x, rng, n)
        if self.censoring is None:
            return X, pd.Series(event <= self.time, name="y")
        censored = _draw_times(self.censoring, x, rng, n)
        y = pd.DataFrame({"time": np.minimum(event, censored), "event": event <= censored})
        if self.missing is not None:
            X.loc[self.missing(y, rng), list(self.useless)] = np.nan
        return X, y

    def true_survival(
        self, X: pd.DataFrame, times: ArrayLike, without: str | None = None
    ) -> pd.DataFrame:
        """P(T > t | x), as subjects x times.

        ``without`` names one of ``groups``. The curves are then the best that the other columns
        can give, found as in ``true_importance`` with 200 donors from X.
        """
        at = np.atleast_1d(np.asarray(times, float))
        x = {str(name): X[name].to_numpy() for name in X}
        if without is None:
            curves = self._curves(x, at)
        else:
            curves = self._curves_without(x, at, choose("without", without, self.groups), 200)
        return pd.DataFrame(curves.T, X.index, pd.Index(at, name="time"))

    def _curves_without(
        self, x: Columns, grid: np.ndarray, names: list[str], donors: int
    ) -> np.ndarray:
        """The mean curves when other subjects lend each one the unexplained part of a group."""
        means = {} if self.explained is None else self.explained(x, names)

        def borrowed(name: str, shift: int) -> np.ndarray:
            if name not in means:
                return np.roll(x[name], shift)
            return means[name] + np.roll(x[name] - means[name], shift)

        total = np.zeros((len(grid), len(x[names[0]])))
        for shift in range(1, donors + 1):
            total += self._curves({**x, **{name: borrowed(name, shift) for name in names}}, grid)
        return total / donors

    def _curves(self, x: Columns, grid: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            curves = self.survival(x, grid[:, None])
        return np.broadcast_to(curves, (len(grid), len(next(iter(x.values())))))

    def true_importance(
        self, measure: str = "auc", *, subjects: int = 100_000, donors: int = 200
    ) -> pd.Series:
        """Each assessed group's importance at ``time``, against all other features.

        The best prediction without a group is the mean of the true curves, with the group's values
        taken from other subjects. The defaults are good to about 1% of the importance.

        Args:
            measure: ``auc``, ``brier``, ``survival_time_mse`` or ``c_index``. The last ranks by
                the restricted mean, which is best only if the curves do not cross.
            subjects: The size of the simulated population.
            donors: How many others lend each subject their values.
        """
        value = choose("measure", measure, _MEASURES)
        landmark = measure in ("auc", "brier")
        if self.censoring is None and not landmark:
            raise InputError(f"This design's outcome is binary, so it has no {measure}.")
        grid = np.array([self.time]) if landmark else self.time * np.linspace(0, 1, 25) ** 1.5
        x = self.features(subjects, generator(0))
        true, found = self._curves(x, grid), dict.fromkeys(self.assessed, 0.0)
        for label, names in self.groups.items():
            fitted = self._curves_without(x, grid, names, donors)
            gain = value(true, true, grid) - value(fitted, true, grid)
            found[label] = gain * donors / (donors + 1)  # less what the donors' own noise costs
        return pd.Series(found, name=measure).rename_axis("group")
