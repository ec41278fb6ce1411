"""``Design``: a way to simulate cohorts, and the true importances that follow from it.

``designs`` defines the instances. Tests and benchmarks sample cohorts from them, and compare
``vim``'s estimates with ``true_importance``. The true values are computed here in plain NumPy, with
none of the estimator's code.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesstack.data.values import generator, whole_number
from bayesstack.errors import InputError, choose
from bayesstack.hints import Seed
from bayesstack.limits import check_shape

type Columns = Mapping[str, np.ndarray]
type Curve = Callable[[Columns, np.ndarray | float], np.ndarray]

# Times are drawn by bisection between these log times. Each step halves the error.
_LEAST_LOG_TIME = -30.0
_GREATEST_LOG_TIME = 10.0
_BISECTIONS = 50
# Scores that agree to this many decimals are tied, so that rounding errors do not order them.
_TIE_DECIMALS = 12
# ``true_survival`` averages over this many donors. More give less noise, and take longer.
_DONORS = 200
# Measures over the whole of follow-up use a grid of this many times. A power above 1 puts them
# closer together near time 0.
_GRID_POINTS = 25
_GRID_POWER = 1.5


def _draw_times(curve: Curve, x: Columns, rng: np.random.Generator, n: int) -> np.ndarray:
    """Draw a time from each subject's survival curve, by bisection on the log scale."""
    level = rng.uniform(size=n)
    low, high = np.full(n, _LEAST_LOG_TIME), np.full(n, _GREATEST_LOG_TIME)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        alive = curve(x, np.exp(middle)) > level
        low, high = np.where(alive, middle, low), np.where(alive, high, middle)
    return np.exp(high)


def _concordance(score: np.ndarray, cases: np.ndarray, controls: np.ndarray) -> float:
    """Return the share of case-control pairs that the score puts in order, with ties as half.

    ``cases`` and ``controls`` are probability masses, as time x subject.
    """
    rank = np.unique(score.round(_TIE_DECIMALS), return_inverse=True)[1]
    tied = np.array([np.bincount(rank, row) for row in controls])
    below = tied.cumsum(1) - tied / 2
    return float((cases * below[:, rank]).sum() / (cases.sum(1) @ controls.sum(1)))


def _restricted_mean(curves: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return np.trapezoid(curves, grid, axis=0)


def _c_index(fitted: np.ndarray, true: np.ndarray, grid: np.ndarray) -> float:
    """Return the true concordance of a ranking by the fitted restricted mean."""
    score = -_restricted_mean(fitted, grid)
    return _concordance(score, true[:-1] - true[1:], (true[:-1] + true[1:]) / 2)


# Each function gives a measure of predictiveness, up to a constant. It takes the fitted curves and
# the true ones, both as time x subject, and their grid of times.
_MEASURES: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], float]] = {
    "auc": lambda fitted, true, _: _concordance(-fitted[-1], 1 - true[-1:], true[-1:]),
    "brier": lambda fitted, true, _: -np.mean((fitted[-1] - true[-1]) ** 2),
    "survival_time_mse": lambda fitted, true, t: -np.mean(_restricted_mean(fitted - true, t) ** 2),
    "c_index": _c_index,
}


@dataclass(frozen=True)
class Design:
    """A distribution of features and an outcome, whose true curves and importances are known.

    ``DESIGNS`` holds the bundled designs by name.

    Attributes:
        about: A one-line description of the design.
        features: ``features(n, rng)`` draws the columns.
        survival: ``survival(columns, t)`` is P(T > t | x).
        censoring: ``censoring(columns, t)`` is P(C > t | x). With ``None`` the outcome is binary:
            1{T <= time}.
        time: The landmark at which the design is studied.
        groups: The groups of columns whose importance is computed. Each must be independent of all
            other columns, unless ``explained`` is given.
        useless: The columns that have no importance, given the others.
        missing: ``missing(y, rng)`` says in which rows the useless columns are missing.
        explained: ``explained(columns, names)`` is the mean of a group's columns given all the
            others. The residuals from that mean must be independent of the others.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.DESIGNS["steps"].sample(200)
        >>> list(y)
        ['time', 'event']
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
        self, n: int = 1000, random_state: Seed = 0
    ) -> tuple[pd.DataFrame, pd.DataFrame | pd.Series]:
        """Simulate a cohort.

        Args:
            n: The number of subjects.
            random_state: The seed.

        Returns:
            ``X, y``. The outcome has the columns ``time`` and ``event`` or, if the design has no
            censoring, is a Series that says who had the event by the landmark.
        """
        n = whole_number(n, "n")
        rng = generator(random_state)
        check_shape(n)
        x = self.features(n, rng)
        X = pd.DataFrame(x)
        event_time = _draw_times(self.survival, x, rng, n)
        if self.censoring is None:
            return X, pd.Series(event_time <= self.time, name="y")
        censoring_time = _draw_times(self.censoring, x, rng, n)
        y = pd.DataFrame(
            {"time": np.minimum(event_time, censoring_time), "event": event_time <= censoring_time}
        )
        if self.missing is not None:
            X.loc[self.missing(y, rng), list(self.useless)] = np.nan
        return X, y

    def true_survival(
        self, X: pd.DataFrame, times: ArrayLike, without: str | None = None
    ) -> pd.DataFrame:
        """Return the true survival curves, P(T > t | x).

        Args:
            X: Features with the design's columns.
            times: One time or several.
            without: The name of one of ``groups``. The curves are then the best that the other
                columns can give, found as in ``true_importance`` with 200 donors from X.

        Returns:
            A subjects x times table of probabilities.
        """
        grid = np.atleast_1d(np.asarray(times, float))
        x = {str(name): X[name].to_numpy() for name in X}
        if without is None:
            curves = self._curves(x, grid)
        else:
            curves = self._curves_without(x, grid, choose("without", without, self.groups), _DONORS)
        return pd.DataFrame(curves.T, X.index, pd.Index(grid, name="time"))

    def _curves_without(
        self, x: Columns, grid: np.ndarray, names: list[str], donors: int
    ) -> np.ndarray:
        """Average each subject's curve over other subjects' values of the columns in ``names``.

        Where ``explained`` gives a column's mean, only the other subjects' residuals are taken.
        """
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
        """Return the true survival curves as time x subject."""
        with np.errstate(divide="ignore"):
            curves = self.survival(x, grid[:, None])
        return np.broadcast_to(curves, (len(grid), len(next(iter(x.values())))))

    def true_importance(
        self, measure: str = "auc", *, subjects: int = 100_000, donors: int = 200
    ) -> pd.Series:
        """Compute each assessed group's true importance at ``time``, given all other features.

        The best prediction without a group is the mean of the true curves, with the group's values
        taken from other subjects, the donors. The defaults are good to about 1% of the importance.

        Args:
            measure: ``auc``, ``brier``, ``survival_time_mse`` or ``c_index``. The last ranks by the
                restricted mean, which is best only if the curves do not cross.
            subjects: The size of the simulated population.
            donors: The number of donors over which each subject's curve is averaged.

        Returns:
            The importance of each group in ``assessed``. It is 0 for the useless columns.
        """
        predictiveness = choose("measure", measure, _MEASURES)
        landmark = measure in ("auc", "brier")
        if self.censoring is None and not landmark:
            raise InputError(f"This design's outcome is binary, so it has no {measure}.")
        grid = (
            np.array([self.time])
            if landmark
            else self.time * np.linspace(0, 1, _GRID_POINTS) ** _GRID_POWER
        )
        x = self.features(subjects, generator(0))
        true = self._curves(x, grid)
        importance = dict.fromkeys(self.assessed, 0.0)
        for label, names in self.groups.items():
            fitted = self._curves_without(x, grid, names, donors)
            gain = predictiveness(true, true, grid) - predictiveness(fitted, true, grid)
            # A mean over finitely many donors is noisy, which inflates the gain by 1 + 1 / donors.
            importance[label] = gain * donors / (donors + 1)
        return pd.Series(importance, name=measure).rename_axis("group")
