"""The measures of predictiveness that an analysis can use, by name.

A ``Measure`` joins a function from ``core.measures``, or the user's own, to the kind of prediction
that it judges. ``read_measures`` interprets the ``measure`` argument before the pipeline runs. The
oracles are then fitted for the measures' targets, and ``Scoring`` applies the functions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import numpy as np

from bayesstack.compute.arrays import Array
from bayesstack.compute.programs import UsersCode
from bayesstack.core import measures
from bayesstack.errors import InputError, choose, listing
from bayesstack.importance.predictiveness import worth

# A user's measure is refused as a loss only if wrong predictions beat right ones by more than these
# tolerances. Raising them refuses fewer measures.
_RELATIVE_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-6

# Each kind of prediction is made from one target, which is what the oracles are fitted to predict.
TARGETS = {
    "risk": "mean",
    "score": "mean",
    "restricted_mean": "restricted_mean",
    "ranking": "ranking",
}


@dataclass(frozen=True)
class Measure:
    """A measure of predictiveness of your own, to pass to ``vim`` as ``measure``.

    Predictiveness V is the mean of the held-out folds' numerators over the mean of their
    denominators. A subject with weight w has the influence value w dV/dw, which comes from
    ``jax.grad``, so a measure needs no formula for its variance.

    Args:
        name: The measure's name in the table of results.
        function: ``function(weights, prediction, observed)``, written in JAX, scores one fold. The
            weights sum to one, and some may be zero. It returns a number, or a numerator and a
            denominator, and higher must be better. With censoring, ``observed`` is a pseudo-outcome
            that can leave its natural range, so the function must be linear in each subject's
            value: write ``y`` for ``y**2`` if y is binary.
        prediction: What the oracle predicts, which must be what maximises the measure. ``"risk"``
            is P(T <= t | x), held within [0, 1], or an uncensored outcome's mean; ``observed`` is
            then 1{T <= t}, or that outcome. ``"score"`` is the same, but is not held within [0, 1].
            ``"restricted_mean"`` is E[min(T, t) | x]; ``observed`` then has min(T, t) and its
            square as columns. ``"ranking"`` is the negated restricted mean; ``observed`` is then
            the whole debiased survival curve.
        worth: ``worth(prediction, observed, weights)``, written in JAX, is the least that the
            measure gains for each unit of mean squared change in the prediction. It returns a
            number, or one for each subject. Give it if importance is zero only when the group
            leaves the best prediction as it is. The measure then gets the covariance test, in place
            of the guarded test of its gain.
        bounds: The least and the greatest value that the measure can take. Confidence limits stay
            within them.
        useless: The least value that the best prediction can have, even with no features. No
            importance exceeds the greatest value less this one.

    Example:
        >>> import bayesstack as bs
        >>> def negated_brier(weights, prediction, observed):
        ...     return -weights @ (prediction**2 + observed * (1 - 2 * prediction))
        >>> measure = bs.Measure("my_brier", negated_brier, bounds=(-1.0, 0.0), useless=-0.25)
        >>> measure.largest_gain, measure.target
        (0.25, 'mean')
    """

    name: str
    function: Callable[..., Any]
    prediction: Literal["risk", "score", "restricted_mean", "ranking"] = "risk"
    worth: Callable[[Array, Array, Array], Any] | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    useless: float = -np.inf

    @property
    def largest_gain(self) -> float:
        """The most that any features can add to the measure."""
        return self.bounds[1] - max(self.useless, self.bounds[0])

    @property
    def target(self) -> str:
        """What the oracles must predict: ``"mean"``, ``"restricted_mean"`` or ``"ranking"``."""
        return choose("prediction", self.prediction, TARGETS)


def _by_name(*known: Measure) -> dict[str, Measure]:
    return {measure.name: measure for measure in known}


# These settings are shared by the measures that are a probability, a share of variation explained,
# and a negated squared error.
_CHANCE: dict[str, Any] = {"bounds": (0.0, 1.0), "useless": 0.5}
_EXPLAINED: dict[str, Any] = {"bounds": (-np.inf, 1.0), "useless": 0.0}
_SQUARED_ERROR: dict[str, Any] = {"worth": worth.squared_error, "bounds": (-np.inf, 0.0)}
# These score a risk, and serve both a censored outcome at a landmark and a binary one.
_LANDMARK = (
    Measure("auc", measures.auc, "score", worth.auc, **_CHANCE),
    Measure("brier", measures.brier, worth=worth.squared_error, bounds=(-1.0, 0.0), useless=-0.25),
    Measure("r_squared", measures.scaled_brier, worth=worth.scaled_brier, **_EXPLAINED),
    Measure("accuracy", measures.accuracy, **_CHANCE),
)
# Let L and S be the predictions with and without the group. With its correction, the ANOVA
# numerator (L - S)^2 + 2 (Y - L)(L - S) is (Y - S)^2 - (Y - L)^2, so "anova" is computed as
# "r_squared" is.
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
    """Return the built-in measure of this name, for any kind of outcome, or else ``None``."""
    return next((measures[name] for measures in _KNOWN.values() if name in measures), None)


def _refuse_a_loss(measure: Measure) -> None:
    """Refuse a measure that is a loss, for which lower is better.

    The measure is tried on a made-up cohort, with twenty subjects at each of ten risks. It must not
    score their true predictions lower than the same predictions in reverse order.
    """
    risk = np.repeat(np.arange(0.05, 1, 0.1), 20)
    event = 1.0 * (np.tile(np.arange(0.5, 20) / 20, 10) < risk)
    time = 2 - event  # An event comes at time 1, and the other subjects are followed to time 2.
    prediction, observed = {
        "mean": (risk, event),
        "restricted_mean": (2 - risk, np.c_[time, time**2]),
        "ranking": (risk - 2, np.c_[1 - event, 1 - event]),
    }[measure.target]

    weights = np.full(len(risk), 1 / len(risk))

    def value(convert: Callable[[np.ndarray], Any], prediction: np.ndarray) -> float:
        score = measure.function(*map(convert, (weights, prediction, observed)))
        return float(score[0] / score[1] if isinstance(score, tuple) else score)

    for convert in (np.asarray, jax.numpy.asarray):  # NumPy comes first, as it needs no compiling.
        try:
            with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
                right, wrong = value(convert, prediction), value(convert, prediction[::-1])
        except Exception:
            # The measure may need the real data. If it is at fault, it will fail on those too.
            continue
        if wrong - right > _RELATIVE_TOLERANCE * (abs(wrong) + abs(right)) + _ABSOLUTE_TOLERANCE:
            raise InputError(
                f"The measure {measure.name!r} is higher for wrong predictions than for right "
                "ones, as a loss is. Higher must be better, so change its sign."
            )
        return


def read_measures(measure: Any, outcome: str) -> list[Measure]:
    """Return the measures that were asked for, checked against the kind of outcome.

    ``outcome`` is ``"censored"``, ``"binary"`` or ``"continuous"``.
    """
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
