"""Simulated studies with competing causes, late entry and clusters, and their true importances."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

import bayesstack as bs

NAMES = ["x1", "x2", "x3", "x4", "x5"]


@dataclass(frozen=True)
class Study:
    """Each cause's cumulative hazard is its rate, given x, times (t / scale) ** shape.

    In a cluster, x1 and x4 are shared, x3 is partly so, and the event times have a Gaussian copula.
    """

    rates: Callable
    entry: Callable | None = None
    stay: Callable = lambda x, u: -3 * np.log(u) * np.exp(-0.5 * x[3] + 0.2 * x[0])
    shape: float = 1.3
    scale: float = 1.0
    time: float = 1.0
    start: float | None = None
    size: int = 1
    two_phase: bool = False
    n: int = 1000

    def elapsed(self, t):
        return (t / self.scale) ** self.shape

    def incidence(self, x, t):
        rates = self.rates(x)
        passed = np.maximum(self.elapsed(t) - self.elapsed(self.start or 0), 0)
        return rates[0] / sum(rates) * -np.expm1(-sum(rates) * passed)

    def enrolled(self, x):
        """The chance of being seen event-free, at entry and at the start."""
        if self.entry is None:
            return np.ones(x.shape[1])
        entry = self.entry(x, (np.arange(16)[:, None] + 0.5) / 16).clip(self.start or 0)
        return np.exp(-sum(self.rates(x)) * self.elapsed(entry)).mean(0)

    def sample(self, seed, n=None):
        """X, y and vim's further arguments."""
        rng, n = np.random.default_rng(seed), n or self.n
        cluster = np.arange(6 * n) // self.size
        shared = np.array([1, 0, 0.5, 1, 0, 0.5])[:, None]
        common, own = rng.standard_normal((2, 6, 6 * n))
        *x, level = np.sqrt(shared) * common[:, cluster] + np.sqrt(1 - shared) * own
        rates, (cause, entering, staying) = self.rates(x), rng.uniform(size=(3, 6 * n))
        event = self.scale * (-special.log_ndtr(level) / sum(rates)) ** (1 / self.shape)
        entry = np.zeros(6 * n) if self.entry is None else self.entry(x, entering)
        end = entry + self.stay(x, staying)
        status = (event <= end) * (1 + (cause > rates[0] / sum(rates)))
        table = pd.DataFrame(dict(zip(NAMES, x, strict=True)))
        table = table.assign(t=np.minimum(event, end), status=status, entry=entry, cluster=cluster)
        table = table[event > entry].head(n).reset_index(drop=True)
        y = bs.surv(table["t"], table["status"], self.entry and table["entry"], 1, 2, 0)
        options = {"start": self.start, "cluster": table["cluster"] if self.size > 1 else None}
        if self.two_phase:
            chance = np.where(y["event"], 0.9, 0.5)
            options["two_phase"] = bs.TwoPhase(sampled := rng.uniform(size=n) < chance, chance)
            table.loc[~sampled, "x2"] = np.nan
        return table[NAMES], y, options

    def truth(self, measure, subjects=60_000):
        """Each feature's importance among the enrolled, integrating it out by quadrature."""
        x = np.random.default_rng(0).standard_normal((5, subjects))
        times = np.linspace(self.start or 0, self.time, 17)[:, None]
        is_time = measure == "survival_time_mse"

        def target(x):
            curves = self.incidence(x, times if is_time else times[-1:])
            return np.trapezoid(curves, times, axis=0) if is_time else curves[0]

        true, weight = target(x), self.enrolled(x)

        def value(fitted):
            if measure != "auc":
                return -np.average((fitted - true) ** 2, weights=weight)
            order = np.argsort(fitted)
            cases, controls = (weight * true)[order], (weight * (1 - true))[order]
            return cases @ (controls.cumsum() - controls / 2) / (cases.sum() * controls.sum())

        found = {}
        for j, name in enumerate(NAMES):
            total = mass = 0
            for node, share in zip(*special.roots_hermitenorm(24), strict=True):
                other = np.where(np.arange(5)[:, None] == j, node, x)
                own = share * self.enrolled(other)
                total, mass = total + own * target(other), mass + own
            found[name] = round(value(true) - value(total / mass), 7)
        return pd.Series(found)


def one_cause(x):
    return [0.6 * np.exp(0.7 * x[0] - 0.5 * x[1])]


def two_causes(x):
    """x2 acts only on the competing cause, and x3 has a U shape."""
    return [
        0.35 * np.exp(0.7 * x[0] + 0.6 * np.abs(x[2])),
        0.6 * np.exp(0.9 * x[1] - 0.3 * x[0]),
    ]


def by_features(x, u):
    """Entry depends on x1, which matters, and on x5, which does not."""
    return -0.4 * np.log(u) * np.exp(0.4 * x[0] + 0.5 * x[4])


STUDIES = {
    "competing": Study(two_causes),
    "entry": Study(one_cause, by_features),
    "clusters": Study(one_cause, size=6, n=900),
    "hospitals": Study(one_cause, size=30, n=900),
    "age": Study(
        two_causes,
        entry=lambda x, u: 35 + 40 * u ** np.exp(0.25 * x[0] + 0.25 * x[4]),
        stay=lambda x, u: 8 + 14 * u,
        shape=6,
        scale=80,
        time=75,
        start=50,
        n=2000,
    ),
    "everything": Study(two_causes, by_features, size=6, two_phase=True, n=1500),
}
