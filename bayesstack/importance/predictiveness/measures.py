"""Measures by name: a function of weights, and the prediction that it is meant to judge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from bayesstack.compute.arrays import Array
from bayesstack.compute.programs import UsersCode
from bayesstack.core import measures
from bayesstack.errors import InputError, choose, listing
from bayesstack.importance.predictiveness import worth

# What each kind of prediction is made from.
TARGETS = {
    "risk": "mean",
    "score": "mean",
    "restricted_mean": "restricted_mean",
    "ranking": "ranking",
}


@dataclass(frozen=True)
class Measure:
    """A measure of predictiveness of your own. Its influence values come from ``jax.grad``.

    Attributes:
        name: Its name in the table.
        function: ``function(weights, prediction, observed)`` in JAX, for one fold. The weights sum
            to one, and some may be zero. It returns a number, or a numerator and a denominator;
            higher is better. With censoring, ``observed`` is a debiased stand-in that can leave
            its natural range, so the function must be linear in each subject's value: write ``y``
            for ``y**2`` if y is binary.
        prediction: What the oracle predicts, which must be what maximises the measure.
            ``"risk"``: P(T <= t | x) within [0, 1], or an uncensored outcome's mean; ``observed``
            is 1{T <= t}, or that outcome. ``"score"``: the same, not held within [0, 1].
            ``"restricted_mean"``: E[min(T, t) | x]; ``observed`` has min(T, t) and its square as
            columns. ``"ranking"``: the negated restricted mean; ``observed`` is the whole curve.
        worth: Give it if importance is zero only when the group leaves the best prediction as it
            is; the measure then gets the covariance test, and not the guard's. ``worth(prediction,
            observed, weights)``, in JAX, is the least that the measure gains for each unit of
            mean squared change in the prediction: a number, or one for each subject.
        bounds: The least and the greatest value that it can take. No limit leaves them.
        useless: The least value that the best prediction can have, even with no features. No
            importance exceeds the greatest value less this one.
    """

    name: str
    function: Callable[..., Any]
    prediction: str = "risk"
    worth: Callable[[Array, Array, Array], Any] | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    useless: float = -np.inf

    @property
    def largest_gain(self) -> float:
        """The most that any features can add."""
        return self.bounds[1] - max(self.useless, self.bounds[0])

    @property
    def target(self) -> str:
        """The oracle that it needs."""
        return choose("prediction", self.prediction, TARGETS)


def _by_name(*known: Measure) -> dict[str, Measure]:
    return {measure.name: measure for measure in known}


_CHANCE: dict[str, Any] = {"bounds": (0.0, 1.0), "useless": 0.5}
_EXPLAINED: dict[str, Any] = {"bounds": (-np.inf, 1.0), "useless": 0.0}
_SQUARED_ERROR: dict[str, Any] = {"worth": worth.squared_error, "bounds": (-np.inf, 0.0)}
_LANDMARK = (
    Measure("auc", measures.auc, "score", worth.auc, **_CHANCE),
    Measure("brier", measures.brier, worth=worth.squared_error, bounds=(-1.0, 0.0), useless=-0.25),
    Measure("r_squared", measures.scaled_brier, worth=worth.scaled_brier, **_EXPLAINED),
    Measure("accuracy", measures.accuracy, **_CHANCE),
)
# With its correction, the ANOVA numerator (L - S)^2 + 2 (Y - L)(L - S) is (Y - S)^2 - (Y - L)^2.
_SQUARED = (
    Measure("r_squared", measures.r_squared, worth=worth.r_squared, **_EXPLAINED),
    Measure("mse", measures.mse, **_SQUARED_ERROR),
    Measure("anova", measures.r_squared, worth=worth.r_squared, **_EXPLAINED),
)
_KNOWN = {
    "censored": _by_name(
        *_LANDMARK,
        Measure(
            "survival_time_mse", measures.survival_time_mse, "restricted_mean", **_SQUARED_ERROR
        ),
        Measure("c_index", measures.c_index, "ranking", **_CHANCE),
    ),
    "binary": _by_name(
        *_LANDMARK,
        *_SQUARED,
        Measure("deviance", measures.deviance, worth=worth.deviance, **_EXPLAINED),
    ),
    "continuous": _by_name(*_SQUARED),
}


def known_measure(name: str) -> Measure | None:
    """One of ours, for any kind of outcome."""
    return next((measures[name] for measures in _KNOWN.values() if name in measures), None)


def _refuse_a_loss(measure: Measure) -> None:
    """Refuse a measure that prefers made-up subjects' true predictions in reverse order."""
    risk = np.repeat(np.arange(0.05, 1, 0.1), 20)
    event = 1.0 * (np.tile(np.arange(0.5, 20) / 20, 10) < risk)
    time = 2 - event  # an event comes at time 1, and the others are followed to time 2
    prediction, observed = {
        "mean": (risk, event),
        "restricted_mean": (2 - risk, np.c_[time, time**2]),
        "ranking": (risk - 2, np.c_[1 - event, 1 - event]),
    }[measure.target]

    weights = np.full(len(risk), 1 / len(risk))

    def value(convert: Callable[[np.ndarray], Any], prediction: np.ndarray) -> float:
        found = measure.function(*map(convert, (weights, prediction, observed)))
        return float(found[0] / found[1] if isinstance(found, tuple) else found)

    for convert in (np.asarray, jax.numpy.asarray):  # NumPy's arrays need no compiling
        try:
            with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
                right, wrong = value(convert, prediction), value(convert, prediction[::-1])
        except Exception:  # it may need the real data; if it is at fault, it will fail on those
            continue
        if wrong - right > 1e-4 * (abs(wrong) + abs(right)) + 1e-6:
            raise InputError(
                f"The measure {measure.name!r} is higher for wrong predictions than for right "
                "ones, as a loss is. Higher must be better, so change its sign."
            )
        return


def read_measures(measure: Any, outcome: str) -> list[Measure]:
    """The measures asked for, for a censored, binary or continuous outcome."""
    chosen = []
    for given in measure if isinstance(measure, list | tuple | np.ndarray) else [measure]:
        if isinstance(given, Measure):
            worth = given.worth and UsersCode(given.worth)
            chosen.append(replace(given, function=UsersCode(given.function), worth=worth))
        elif callable(given):
            chosen.append(Measure(getattr(given, "__name__", "custom"), UsersCode(given)))
        else:
            name = given.lower() if isinstance(given, str) else given
            chosen.append(choose(f"For a {outcome} outcome, measure", name, _KNOWN[outcome]))
        if chosen[-1].target != "mean" and outcome != "censored":
            raise InputError(f"The measure {chosen[-1].name!r} needs a censored outcome.")
        if isinstance(chosen[-1].function, UsersCode):
            _refuse_a_loss(chosen[-1])
    names = [m.name for m in chosen]
    if not names or len(set(names)) < len(names):
        raise InputError(f"measure is [{listing(names, 8)}]. Give one or more, each once.")
    return chosen
