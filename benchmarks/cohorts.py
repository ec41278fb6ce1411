"""Simulated cohorts that are meant to fool a test of importance, or to hide an effect from it."""

import numpy as np
import pandas as pd

import bayesstack as bs


def normals(rng, n, p):
    return pd.DataFrame(rng.standard_normal((n, p)), columns=[f"x{j}" for j in range(1, p + 1)])


def followed(X, location, rng, censoring=None):
    """X, and log-normal event times with about 30% censored."""
    if censoring is None:
        censoring = 0.85 - 0.2 * X["x1"] + 0.2 * X["x2"]
    event = np.exp(location + rng.standard_normal(len(X)))
    censored = np.exp(censoring + rng.standard_normal(len(X)))
    return X, bs.surv(np.minimum(event, censored), event <= censored)


def hard_null(effect, proxy):
    """x1 has a strong curved effect, and the useless x6 is a noisy curved function of it."""

    def make(n, seed):
        rng = np.random.default_rng(seed)
        X = normals(rng, n, 6)
        X["x6"] = proxy(X["x1"]) + 0.3 * X["x6"]
        return followed(X, effect(X["x1"]) - 0.3 * X["x2"], rng)

    return make


null_fold = hard_null(lambda x: 1.5 * np.abs(x) - 1.2, np.square)
null_wave = hard_null(lambda x: np.sin(2 * x), lambda x: np.sin(2 * x))


def proxies(n, seed):
    """Four useless columns, each with half to two thirds of its variance from an awkward effect."""
    rng = np.random.default_rng(seed)
    X, noise = normals(rng, n, 6), rng.standard_normal((3, n))
    wave, both = np.sin(2 * X["x2"]), (X["x3"] > 0) & (X["x4"] > 0)
    ratio = np.abs(np.exp(0.3 * X["x5"] - 0.2 * X["x6"]) - 1)
    X = X.assign(
        fold=X["x1"] ** 2 + noise[0],
        wave=wave + 0.6 * noise[1],
        flag=1.0 * (both ^ (rng.uniform(size=n) < 0.08)),
        ratio=ratio + 0.2 * noise[2],
    )
    return followed(X, np.abs(X["x1"]) + 0.7 * wave - 1.1 * both - 1.8 * ratio, rng)


def computed(n, seed):
    """Four useless columns that are computed from others, and have the only effects."""
    rng = np.random.default_rng(seed)
    X = normals(rng, n, 10)
    X = X.assign(
        product=X["x1"] * X["x2"],
        ratio=np.exp(0.4 * (X["x3"] - X["x4"])),
        score=2 * (X["x5"] > 0.5) + (X["x6"] < 0) + (X["x7"].abs() > 1),
        high=1.0 * (X["x8"] + X["x9"] + X["x10"] > 0.5),
    )
    location = 0.5 * X["product"] - 0.9 * (X["ratio"] > 1.3) - 0.4 * X["score"] + 1.2
    return followed(X, location - X["high"], rng)


def fine_shapes(n, seed):
    """x3 has a fine wave, and x4 an effect that is reversed where x5 is far from its mean."""
    rng = np.random.default_rng(seed)
    X = normals(rng, n, 6)
    shaped = 0.35 * np.sin(4 * X["x3"]) + 0.5 * X["x4"] * (X["x5"] ** 2 - 1)
    return followed(X, 0.5 * X["x1"] + shaped, rng)


def slanted(n, seed):
    """Two useless columns are noisy copies of effects along sums: a wave and an S shape."""
    rng = np.random.default_rng(seed)
    X, noise = normals(rng, n, 6), rng.standard_normal((2, n))
    wave, bend = np.sin(1.4 * (X["x1"] + X["x2"])), np.tanh(X["x3"] + X["x4"] + X["x5"])
    X = X.assign(wave=wave + 0.55 * noise[0], bend=bend + 0.6 * noise[1])
    return followed(X, 1.2 * (wave + bend), rng)


def dropout(n, seed):
    """The useless x6 has a strong effect on censoring."""
    rng = np.random.default_rng(seed)
    X = normals(rng, n, 6)
    censoring = 0.6 - 0.8 * X["x6"] + 0.4 * X["x1"]
    return followed(X, 0.5 * X["x1"] - 0.4 * np.abs(X["x2"]) + 0.3, rng, censoring)


def fifty_nulls(n, seed):
    """x1 and x2 matter. Fifty more follow them in a chain, with correlations of 0.5."""
    rng = np.random.default_rng(seed)
    X = normals(rng, n, 52)
    for before, name in zip(X.columns[1:-1], X.columns[2:], strict=True):
        X[name] = 0.5 * X[before] + np.sqrt(0.75) * X[name]
    return followed(X, 0.5 * X["x1"] - 0.3 * X["x2"], rng)


def shapes(n, seed):
    """x3 has a U shape, x4 and x5 a pure interaction, and x6 to x25 a faint effect each."""
    rng = np.random.default_rng(seed)
    X = normals(rng, n, 25)
    faint = X.iloc[:, 5:] @ np.resize([0.055, -0.055], 20)
    bent = 0.16 * (X["x3"] ** 2 - 1) + 0.25 * X["x4"] * X["x5"]
    return followed(X, 0.5 * X["x1"] - 0.3 * X["x2"] + bent + faint, rng)


def plain(n, seed):
    """x1 and x2 matter. x3 to x6 do not, though x3 goes with x1, and x4 with its square."""
    rng = np.random.default_rng(seed)
    X = normals(rng, n, 6)
    X = X.assign(x3=X["x3"] + X["x1"], x4=X["x4"] + 0.5 * X["x1"] ** 2)
    return followed(X, 0.6 * np.abs(X["x1"] + 0.5) - 0.3 * X["x2"] - 0.5, rng)


def chance_of_sampling(X, y):
    """Early deaths are favoured, above all those with a high x5, which is useless."""
    early = y["event"] & (y["time"] < 0.9)
    return np.where(early, np.where(X["x5"] > 0, 0.9, 0.4), 0.25)
