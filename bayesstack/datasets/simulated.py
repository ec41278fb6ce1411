"""Simulated cohorts whose true curves or importances are known.

Examples, tests and benchmarks use them to compare an estimate with the truth. The numbers in each
function define its design. ``designs`` has further simulations.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from bayesstack.data.values import generator
from bayesstack.errors import InputError, choose
from bayesstack.hints import Seed

# A truncated cohort is picked from this many draws for each subject, plus some spare ones. That is
# enough because over a tenth of the draws are seen in every design.
_DRAWS_A_SUBJECT = 20
_SPARE_DRAWS = 200


@dataclass(frozen=True)
class Simulation:
    """A simulated cohort that knows its true curves. It unpacks as ``X, y``.

    Attributes:
        X: The features.
        y: The outcome, with the columns ``time`` and ``event``, and ``entry`` if it is truncated.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> X, y = cohort
        >>> cohort.true_survival(X[:3], [0.5, 1]).shape
        (3, 2)
    """

    X: pd.DataFrame
    y: pd.DataFrame
    _survival: Callable[[np.ndarray, np.ndarray], np.ndarray]
    _censoring: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return iter((self.X, self.y))

    def true_survival(self, X: pd.DataFrame, times: ArrayLike) -> pd.DataFrame:
        """Return the true survival curves, P(T > t | x), in the untruncated population.

        Args:
            X: Features with the cohort's columns, for any subjects.
            times: One time or several.

        Returns:
            A subjects x times table of probabilities.
        """
        return self._curves(self._survival, X, times)

    def true_censoring(self, X: pd.DataFrame, times: ArrayLike) -> pd.DataFrame:
        """Return the true censoring curves, P(C > t | x).

        Args:
            X: Features with the cohort's columns, for any subjects.
            times: One time or several.

        Returns:
            A subjects x times table of probabilities.
        """
        return self._curves(self._censoring, X, times)

    def _curves(
        self, curve: Callable[..., np.ndarray], X: pd.DataFrame, times: ArrayLike
    ) -> pd.DataFrame:
        grid = np.atleast_1d(np.asarray(times, float))
        values = curve(X[self.X.columns].to_numpy(float), grid)
        return pd.DataFrame(values, index=X.index, columns=pd.Index(grid, name="time"))


def numbered_frame(x: np.ndarray) -> pd.DataFrame:
    """Return a matrix as a frame whose columns are named x1, x2 and so on."""
    return pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])])


def lognormal_curve(location: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return P(T > t) as subject x time, where log T is the location plus standard normal noise."""
    with np.errstate(divide="ignore"):
        return special.ndtr(location[:, None] - np.log(times))


def make_lognormal(
    n: int = 500,
    p: int = 6,
    *,
    correlated: bool = False,
    censoring: float = 0.3,
    interactions: bool = True,
    random_state: Seed = 0,
) -> Simulation:
    """Simulate log-normal event and censoring times, with standard normal features.

    The times follow ``log T = 0.5 x1 - 0.3 x2 + 0.1 (x1 x2 - x3 x4 + x1 x5) + e`` and ``log C = b -
    0.2 x1 + 0.2 x2 + e'``. The errors are standard normal, and b sets the share that is censored.
    Features from ``x6`` on have no importance.

    Args:
        n: The number of subjects.
        p: The number of features, at least 6.
        correlated: Whether to make cor(x1, x6) = 0.7 and cor(x2, x3) = -0.3.
        censoring: The rough share that is censored: 0.3, 0.5 or 0.7.
        interactions: ``False`` leaves out the products, so that the effects are linear.
        random_state: The seed.

    Returns:
        The cohort, which unpacks as ``X, y``.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> X.shape, list(y)
        ((200, 6), ['time', 'event'])
    """
    shift = choose("censoring", censoring, {0.3: 0.85, 0.5: 0.0, 0.7: -0.85})
    if p < 6:
        raise InputError(f"p is {p}, but the log-normal design needs at least 6 features.")

    def event_location(x: np.ndarray) -> np.ndarray:
        products = x[:, 0] * x[:, 1] - x[:, 2] * x[:, 3] + x[:, 0] * x[:, 4]
        return 0.5 * x[:, 0] - 0.3 * x[:, 1] + 0.1 * interactions * products

    def censoring_location(x: np.ndarray) -> np.ndarray:
        return shift - 0.2 * x[:, 0] + 0.2 * x[:, 1]

    rng = generator(random_state)
    x = rng.standard_normal((n, p))
    if correlated:
        x[:, 5] = 0.7 * x[:, 0] + np.sqrt(1 - 0.7**2) * x[:, 5]
        x[:, 2] = -0.3 * x[:, 1] + np.sqrt(1 - 0.3**2) * x[:, 2]
    event_time = np.exp(event_location(x) + rng.standard_normal(n))
    censoring_time = np.exp(censoring_location(x) + rng.standard_normal(n))
    y = {"time": np.minimum(event_time, censoring_time), "event": event_time <= censoring_time}
    return Simulation(
        numbered_frame(x),
        pd.DataFrame(y),
        lambda x, t: lognormal_curve(event_location(x), t),
        lambda x, t: lognormal_curve(censoring_location(x), t),
    )


def make_beta(
    n: int = 500,
    *,
    skew: Literal["right", "left"] = "right",
    truncation: Literal["left", "right"] | None = None,
    random_state: Seed = 0,
) -> Simulation:
    """Simulate beta event times on (0, 100), with ten features and hazards far from proportional.

    With ``a = 2 + exp(x1 + ... + x5 + x1 x2 + x3 x4 + x1 x5)``, ``T / 100`` is Beta(2, a) (right
    skew) or Beta(a, 2) (left skew). Censoring is Weibull and depends on ``x1 ... x5``.

    Args:
        n: The number of subjects who are seen, after truncation.
        skew: The direction of the skew.
        truncation: ``"left"`` keeps subjects still followed at their entry time. ``"right"`` keeps
            those whose event came before it, and censors nobody.
        random_state: The seed.

    Returns:
        The cohort, which unpacks as ``X, y``. With truncation, ``y`` has an ``entry`` column.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_beta(200, truncation="left")
        >>> X.shape, list(y)
        ((200, 10), ['time', 'event', 'entry'])
    """
    shift = choose("skew", skew, {"right": 4.7, "left": 5.1})
    shift = choose("truncation", truncation, {None: shift, "left": 4.8, "right": np.inf})

    def shapes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        products = x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3] + x[:, 0] * x[:, 4]
        a = 2 + np.exp(x[:, :5].sum(1) + products)
        two = np.full_like(a, 2.0)
        return (two, a) if skew == "right" else (a, two)

    def scale(x: np.ndarray) -> np.ndarray:
        return np.exp(shift + x[:, :5] @ [0.5, 0.5, 0.2, 0.2, 0.2])

    def survival(x: np.ndarray, times: np.ndarray) -> np.ndarray:
        a, b = shapes(x)
        return special.betaincc(a[:, None], b[:, None], np.clip(times / 100, 0, 1))

    rng = generator(random_state)
    size = n if truncation is None else _DRAWS_A_SUBJECT * n + _SPARE_DRAWS
    x = np.column_stack(
        [
            rng.uniform(-1, 1, (size, 2)),
            rng.choice([-1.0, 1.0], (size, 2)),
            rng.standard_normal((size, 6)),
        ]
    )
    event_time = 100 * rng.beta(*shapes(x))
    censoring_time = scale(x) * rng.weibull(1.5, size)
    time = np.minimum(event_time, censoring_time)
    y = pd.DataFrame({"time": time, "event": event_time <= censoring_time})
    seen = np.arange(n)
    if truncation is not None:
        late = x[:, 0] > 0
        y["entry"] = 100 * rng.beta(np.where(late, 1.5, 1), np.where(late, 1, 1.5))
        seen = np.flatnonzero((y["entry"] < time) == (truncation == "left"))[:n]

    def censoring_survival(x: np.ndarray, times: np.ndarray) -> np.ndarray:
        scaled = times / scale(x)[:, None]
        hazard = scaled**1.5
        return np.exp(-hazard)

    outcome = y.iloc[seen].reset_index(drop=True)
    return Simulation(numbered_frame(x[seen]), outcome, survival, censoring_survival)


def make_regression(
    n: int = 500, design: Literal["linear", "quartic"] = "linear", *, random_state: Seed = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """Simulate an uncensored outcome, with two features and standard normal noise.

    Args:
        n: The number of subjects.
        design: The mean of the outcome. ``"linear"`` is ``3 x1 + x2`` with standard normal x, where
            the R² importances are 9/11 and 1/11. ``"quartic"`` is ``(x1 + x2)⁴`` with x uniform on
            (-1, 1), where each importance is 0.688.
        random_state: The seed.

    Returns:
        The features and the outcome, as ``X, y``.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_regression(200)
        >>> X.shape, y.shape
        ((200, 2), (200,))
    """
    rng = generator(random_state)
    if choose("design", design, {"linear": True, "quartic": False}):
        x = rng.standard_normal((n, 2))
        mean = x @ [3.0, 1.0]
    else:
        x = rng.uniform(-1, 1, (n, 2))
        mean = x.sum(1) ** 4
    return numbered_frame(x), pd.Series(mean + rng.standard_normal(n), name="y")
