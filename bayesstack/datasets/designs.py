"""The bundled designs, which resemble real cohorts and which no one learner can represent.

Tests and benchmarks look them up in ``DESIGNS``, at the end of this file. The functions before it
are their parts. A ``Draw`` simulates the features, an ``Index`` combines them into one number for
each subject, and a ``Curve`` gives the probability of outlasting a time. The coefficients define
the designs, and are not settings of the estimator.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

from bayesstack.datasets.design import Columns, Curve, Design
from bayesstack.datasets.real import load_gbsg

type Index = Callable[[Columns], np.ndarray]
type Draw = Callable[[int, Generator], Columns]


def _names(first: int, last: int) -> list[str]:
    return [f"x{j}" for j in range(first, last + 1)]


def _each(*names: str) -> dict[str, list[str]]:
    """Make each column a group of its own."""
    return {name: [name] for name in names}


def _normal(p: int, **derived: Index) -> Draw:
    """Make a draw of independent standard normals x1 ... xp, and of columns computed from them."""

    def draw(n: int, rng: Generator) -> Columns:
        x = dict(zip(_names(1, p), rng.standard_normal((p, n)), strict=True))
        return x | {name: compute(x) for name, compute in derived.items()}

    return draw


def _lognormal(location: Index) -> Curve:
    """Make the survival curve of a time whose log is the location plus standard normal noise."""
    return lambda x, t: special.ndtr(location(x) - np.log(t))


def _exponential(log_rate: Index) -> Curve:
    """Make the survival curve of a time with a constant hazard."""
    return lambda x, t: np.exp(-t * np.exp(log_rate(x)))


def _uniform(end: float) -> Curve:
    """Make the survival curve of a time that is uniform between 0 and ``end``."""
    return lambda x, t: np.maximum(1 - t / end, 0)


def _flag(x: Columns) -> np.ndarray:
    return 1.0 * ((x["x2"] > 0) & (x["x3"] > 0))


def _steps(x: Columns) -> np.ndarray:
    three_way = (x["x4"] > 0) & (x["x5"] < 0) & (x["x1"] < 0)
    return 0.9 * (x["x1"] > 0.5) - 1.1 * _flag(x) + 0.9 * three_way


def _genes(last: int, effect: float) -> Index:
    """Make an index with strong effects of x1 and x2, and one weak effect for x6 and later."""
    return lambda x: 0.5 * x["x1"] - 0.3 * x["x2"] + effect * sum(x[k] for k in _names(6, last))


def _bmi(x: Columns) -> np.ndarray:
    """Return weight over height squared, where x1 sets the log weight and x2 the height."""
    return 78 * np.exp(0.18 * x["x1"]) / (1.7 + 0.09 * x["x2"]) ** 2


def _near_ideal_bmi(x: Columns) -> np.ndarray:
    return 0.6 - 0.16 * np.abs(_bmi(x) - 27) - 0.3 * x["x3"]


def _correlated(n: int, rng: Generator) -> Columns:
    x = dict(_normal(8)(n, rng))
    x["x6"] = 0.7 * x["x1"] + np.sqrt(1 - 0.7**2) * x["x6"]
    x["x3"] = -0.3 * x["x2"] + np.sqrt(1 - 0.3**2) * x["x3"]
    return x


def _papers(x: Columns) -> np.ndarray:
    """Return the mean log event time in Wolock and others' log-normal design."""
    products = x["x1"] * x["x2"] - x["x3"] * x["x4"] + x["x1"] * x["x5"]
    return 0.5 * x["x1"] - 0.3 * x["x2"] + 0.1 * products


def _weak(x: Columns) -> np.ndarray:
    return _papers(x) + 0.1 * x["x7"] + 0.17 * x["x8"]


def _jointly_normal(correlation: np.ndarray) -> dict[str, Any]:
    """Return a design's ``features`` and ``explained``, for correlated standard normals."""
    all_names = _names(1, len(correlation))

    def draw(n: int, rng: Generator) -> Columns:
        values = np.linalg.cholesky(correlation) @ rng.standard_normal((len(all_names), n))
        return dict(zip(all_names, values, strict=True))

    def explained(x: Columns, names: list[str]) -> Columns:
        group = [all_names.index(name) for name in names]
        others = [k for k in range(len(all_names)) if k not in group]
        slopes = np.linalg.solve(
            correlation[np.ix_(others, others)], correlation[np.ix_(others, group)]
        )
        return dict(zip(names, slopes.T @ [x[all_names[k]] for k in others], strict=True))

    return {"features": draw, "explained": explained}


def _papers_correlation() -> np.ndarray:
    """Return the features' correlation matrix in Wolock and others' log-normal design."""
    correlation = np.eye(6)
    correlation[[0, 5, 1, 2], [5, 0, 2, 1]] = 0.7, 0.7, -0.3, -0.3
    return correlation


def _along_a_chain(x: Columns) -> np.ndarray:
    return 0.7 * x["x2"] - 0.5 * x["x3"] + 0.5 * np.abs(x["x6"]) + 0.3 * (x["x8"] + x["x9"]) - 1


def _by_panel(x: Columns) -> np.ndarray:
    first, second = (np.sum([x[k] for k in _names(*ends)], 0) for ends in ((1, 20), (21, 30)))
    return 0.05 * first - 0.12 * second


def _usual_dose(x: Columns) -> np.ndarray:
    return np.exp(0.4 * x["x1"]) * np.where(x["x2"] < -0.7, 0.5, 1)


def _dosed(n: int, rng: Generator) -> Columns:
    x = _normal(5)(n, rng)
    return {**x, "dose": _usual_dose(x) + 0.35 * rng.standard_normal(n)}


def _cured(x: Columns, t: np.ndarray | float) -> np.ndarray:
    """Return survival in a mixture of cured subjects and subjects with Weibull event times."""
    cured = special.expit(0.9 * x["x1"] - 0.8 * (x["x3"] > 0))
    return cured + (1 - cured) * np.exp(-((2 * t) ** 1.5) * np.exp(0.8 * x["x2"]))


def _reversing(x: Columns, t: np.ndarray | float) -> np.ndarray:
    """Return survival when the effect of x1 on the log hazard changes sign at time 0.4."""
    early = np.minimum(t, 0.4) * np.exp(0.8 * x["x1"])
    late = np.maximum(t - 0.4, 0) * np.exp(-0.8 * x["x1"])
    return np.exp(-0.6 * (early + late) * np.exp(0.5 * x["x2"]))


def _oblique(x: Columns) -> np.ndarray:
    return 0.8 * np.sin(1.4 * (x["x1"] + x["x2"])) + 0.4 * x["x3"]


def _enrolled(n: int, rng: Generator) -> Columns:
    return {**_normal(3)(n, rng), "enrolment": rng.uniform(size=n)}


def _missing_in_early_deaths(y: pd.DataFrame, rng: Generator) -> np.ndarray:
    return rng.uniform(size=len(y)) < np.where(y["event"] & (y["time"] <= 1), 0.3, 0.1)


def _patients(n: int, rng: Generator) -> Columns:
    """Draw real feature values from gbsg.

    Each block of columns comes from a patient drawn separately, so that the other blocks cannot
    identify it.
    """
    real = load_gbsg()[0].astype(float)
    blocks = ["age", "meno"], ["size", "grade", "nodes"], ["pgr", "er"], ["hormon"]
    donors = rng.integers(len(real), size=(len(blocks), n))
    return {
        k: real[k].to_numpy()[rows]
        for names, rows in zip(blocks, donors, strict=True)
        for k in names
    }


def _recurrence(x: Columns) -> np.ndarray:
    tumour = 0.55 * np.log(x["nodes"]) + 0.4 * (x["grade"] > 1) + 0.3 * (x["size"] > 30)
    receptors = -0.17 * np.log1p(x["pgr"]) - 0.7 * x["hormon"] * (x["er"] >= 10)
    return -0.9 + tumour + receptors + 0.7 * (x["age"] < 40)


_HOSPITALS = np.array([f"H{k:02}" for k in range(30)])
_STAGES = np.array(["I", "II", "III", "IV"])


def _hospitals(n: int, rng: Generator) -> Columns:
    size = 1 / np.arange(3, 33)
    return {
        **_normal(3)(n, rng),
        "hospital": rng.choice(_HOSPITALS, n, p=size / size.sum()),
        "stage": rng.choice(_STAGES, n, p=[0.3, 0.35, 0.25, 0.1]),
        "ward": rng.choice(list("ABCDEFGHIJKL"), n),
    }


def _by_hospital(x: Columns) -> np.ndarray:
    hospital = 0.6 * np.sin(2.4 * np.searchsorted(_HOSPITALS, x["hospital"]))
    stage = np.array([0, 0.3, 0.7, 1.4])[np.searchsorted(_STAGES, x["stage"])]
    return -1.1 + hospital + stage + 0.4 * x["x1"]


def _labs(n: int, rng: Generator) -> Columns:
    z = rng.standard_normal((6, n))
    return {
        "crp": np.maximum(np.exp(1.5 + 1.4 * z[0]), 2),  # with a limit of detection
        "creatinine": np.exp(0.4 * z[1]),
        "potassium": 4.2 + 0.35 * rng.standard_t(4, n),
        "neutrophils": np.exp(1.5 + 0.5 * z[2]),
        "lymphocytes": np.exp(0.5 + 0.5 * z[3]),
        "ratio": np.exp(1 + 0.5 * (z[2] - z[3])),
        "ferritin": np.exp(5 + 1.2 * z[4]),
    }


def _by_labs(x: Columns) -> np.ndarray:
    outside = np.minimum(np.abs(x["potassium"] - 4.2), 1.5)
    inflamed = 0.3 * np.log(x["crp"]) + 0.8 * (x["neutrophils"] / x["lymphocytes"] > 4)
    return -1.9 + inflamed + 0.7 * (x["creatinine"] > 1.3) + 1.1 * outside


def _trial(n: int, rng: Generator) -> Columns:
    return {**_normal(5)(n, rng), "surgery": rng.integers(2, size=n).astype(float)}


def _crossing(x: Columns, t: np.ndarray | float) -> np.ndarray:
    """Return Weibull survival whose shape depends on surgery, so that the arms' hazards cross."""
    shape = np.where(x["surgery"] > 0, 0.6, 1.6) * np.exp(0.25 * np.tanh(x["x2"]))
    return np.exp(-(t**shape) * np.exp(0.5 * x["x1"] * (1 - 0.6 * x["surgery"]) - 0.3 * x["x3"]))


def _waves(x: Columns) -> np.ndarray:
    return np.sin(1.5 * x["x1"] * x["x2"]) + 0.7 * np.maximum(x["x3"], x["x4"]) - 0.4


# Most designs share this censoring curve. The second is that of Wolock and others' design.
_USUAL = _lognormal(lambda x: 0.8 - 0.2 * x["x1"])
_PAPERS_CENSORING = _lognormal(lambda x: 0.85 - 0.2 * (x["x1"] - x["x2"]))

DESIGNS: dict[str, Design] = {
    "steps": Design(
        "Clinical cut-offs, alone and in two- and three-way combinations",
        _normal(6), _lognormal(_steps), _USUAL, 1, _each("x1", "x4"), ("x6",),
    ),
    "genes": Design(
        "Two strong features, and a group of fifty weak ones",
        _normal(55), _lognormal(_genes(55, 0.08)), _USUAL, 1,
        {"genes": _names(6, 55), "x2": ["x2"]},
    ),
    "bmi": Design(
        "Risk rises on both sides of an ideal BMI; x1 is log weight and x2 is height",
        _normal(6), _lognormal(_near_ideal_bmi), _USUAL, 1, _each("x1", "x2", "x3"),
    ),
    "derived_flag": Design(
        "steps, with its two-way combination as a column",
        _normal(6, flag=_flag), _lognormal(_steps), _USUAL, 1, _each("x1"), ("flag",),
    ),
    "derived_bmi": Design(
        "bmi, with BMI as a column",
        _normal(6, bmi=_bmi), _lognormal(_near_ideal_bmi), _USUAL, 1, _each("x3"), ("bmi",),
    ),
    "weak": Design(
        "The correlated log-normal design, with two weak effects more",
        _correlated, _lognormal(_weak), _PAPERS_CENSORING, 0.9, _each("x7", "x8"), ("x6",),
    ),
    "staggered": Design(
        "The study ends on one day, so the enrolment date fixes the length of follow-up",
        _enrolled, _exponential(lambda x: x["x1"] + 0.5 * x["x2"]),
        lambda x, t: 1.0 * (t < 1.02 - x["enrolment"]), 0.3, _each("x2"), ("enrolment",),
    ),
    "missing": Design(
        "x6 is noise, missing for 30% of early deaths and for 10% of the rest",
        _normal(6), _lognormal(lambda x: 0.5 * x["x1"] - 0.3 * x["x2"]), _USUAL, 1, {}, ("x6",),
        _missing_in_early_deaths,
    ),
    "small": Design(
        "One modest effect, for cohorts of about 185",
        _normal(7), _exponential(lambda x: 0.3 * x["x1"]), _uniform(2.5), 0.5,
        _each("x1"), ("x2",),
    ),
    "wide": Design(
        "A group of 500 faint effects, for cohorts of about 150",
        _normal(505), _lognormal(_genes(505, 0.03)), _USUAL, 1, {"genes": _names(6, 505)},
    ),
    "noise": Design(
        "No signal at all",
        _normal(6), _exponential(lambda x: 0 * x["x1"]), _USUAL, 0.5, {}, ("x1", "x2"),
    ),
    "patients": Design(
        "gbsg's real features, with a simulated outcome",
        _patients, _exponential(_recurrence), _uniform(3), 1,
        {"tumour": ["size", "grade", "nodes"], "receptors": ["pgr", "er"], "hormon": ["hormon"]},
    ),
    "factors": Design(
        "Thirty hospitals of unequal size, four stages and twelve useless wards",
        _hospitals, _exponential(_by_hospital), _USUAL, 1, _each("hospital", "stage"), ("ward",),
    ),
    "labs": Design(
        "Skewed laboratory values, with a U shape, cut-offs and a ratio of two others",
        _labs, _exponential(_by_labs), _uniform(4), 1,
        _each("crp", "creatinine", "potassium"), ("ratio",),
    ),
    "crossing": Design(
        "Surgery raises the early hazard and lowers the late one",
        _trial, _crossing, _USUAL, 0.4, _each("surgery", "x1"), ("x5",),
    ),
    "rare": Design(
        "About 5% have the event by the landmark",
        _normal(8), _exponential(lambda x: -3.4 + 0.7 * x["x1"] + 0.9 * (x["x2"] > 0.8)),
        _uniform(4), 1, _each("x1", "x2"), ("x3",),
    ),
    "binary": Design(
        "An uncensored binary outcome, with a wavy interaction and a maximum",
        _normal(6), _lognormal(_waves), None, 1, _each("x1", "x3"), ("x6",),
    ),
    "lognormal": Design(
        "Wolock and others' log-normal design, with correlated features",
        survival=_lognormal(_papers), censoring=_PAPERS_CENSORING, time=0.9,
        groups=_each("x1", "x2") | {"x1+x6": ["x1", "x6"]}, useless=("x6",),
        **_jointly_normal(_papers_correlation()),
    ),
    "chain": Design(
        "Ten features, each correlated 0.8 with the next; two neighbours have opposite effects",
        survival=_exponential(_along_a_chain), censoring=_USUAL, time=1,
        groups=_each("x2", "x6") | {"x8+x9": ["x8", "x9"]}, useless=("x5",),
        **_jointly_normal(0.8 ** np.abs(np.subtract.outer(range(10), range(10)))),
    ),
    "panel": Design(
        "Forty markers that are all correlated 0.5, in two panels with opposite effects",
        survival=_lognormal(_by_panel), censoring=_USUAL, time=1,
        groups={"first": _names(1, 20), "second": _names(21, 30)}, useless=("x40",),
        **_jointly_normal((1 + np.eye(40)) / 2),
    ),
    "dosing": Design(
        "A dose that follows weight (x1), and is halved for poor kidneys (x2)",
        _dosed, _exponential(lambda x: 0.5 * x["x1"] - 1.1 * x["dose"] + 0.4 * x["x3"] + 0.5),
        _uniform(4), 1, _each("dose", "x3"), ("x2",),
        explained=lambda x, names: {"dose": _usual_dose(x)} if names == ["dose"] else {},
    ),
    "strong": Design(
        "A score that alone has an AUC above 0.9, beside two modest effects",
        _normal(6), _lognormal(lambda x: 2.5 * x["x1"] + 0.5 * x["x2"] - 0.6 * (x["x3"] > 0)),
        _USUAL, 1, _each("x1", "x2", "x3"), ("x6",),
    ),
    "cure": Design(
        "Four in ten are cured; x1 changes that chance, and x2 only the speed of relapse",
        _normal(6), _cured, _uniform(4), 0.8, _each("x1", "x2", "x3"), ("x6",),
    ),
    "reversal": Design(
        "x1 raises the hazard until time 0.4, and lowers it afterwards",
        _normal(6), _reversing, _USUAL, 1, _each("x1", "x2"), ("x6",),
    ),
    "dropout": Design(
        "Censoring depends strongly on x2, which matters, and on x6, which does not",
        _normal(6), _lognormal(lambda x: 0.5 * x["x1"] - 0.4 * x["x2"]),
        _lognormal(lambda x: 0.8 - 0.6 * x["x2"] - 0.5 * x["x6"]), 0.9, _each("x1", "x2"), ("x6",),
    ),
    "oblique": Design(
        "A wave along x1 + x2",
        _normal(6), _lognormal(_oblique), _USUAL, 1, _each("x1", "x3"), ("x6",),
    ),
    "sparse": Design(
        "Three large effects among 200 features, for cohorts of about 400",
        _normal(200), _exponential(lambda x: 0.8 * x["x1"] - 0.6 * x["x2"] + 0.5 * x["x3"] - 0.5),
        _USUAL, 1, _each("x1", "x3"), ("x4",),
    ),
}  # fmt: skip
"""The bundled designs by name. Each one's ``about`` describes it.

Example:
    >>> import bayesstack as bs
    >>> bs.datasets.DESIGNS["noise"].about
    'No signal at all'
"""
