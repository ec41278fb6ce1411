"""Checks that enough subjects carry an estimate for it and its standard error to be trusted.

The importance functions and the scores in ``metrics`` call these once the weights and landmark
times are known. Each check looks at the effective sample size, so it allows for uneven weights.
"""

from typing import Any

import numpy as np

from bayesstack.core.risk_table import RiskTable, step_values
from bayesstack.core.sample import Survival
from bayesstack.errors import InputError

# Uneven weights must leave the whole sample this effective size. Raising it refuses more.
_FEWEST_IN_ALL = 30
# A standard error needs this effective number of cases, and of controls. Raising it refuses more.
_FEWEST = 10
# A sample that is merely small is not refused: its weights must have shrunk it by this factor.
_WASTE = 4
# A time with few subjects under observation is refused only if they are also less than this
# fraction of those who are estimated to be event-free then.
_LEAST_FOLLOWED = 0.1


def effective_size(weight: np.ndarray) -> float:
    """Return Kish's effective size: the number of equally weighted subjects that tell as much.

    It is ``sum(weight) ** 2 / sum(weight ** 2)``.
    """
    if not weight.any():
        return 0.0
    relative = weight / weight.max()
    return float(relative.sum() ** 2 / (relative @ relative))


def has_standard_error(size: Any) -> Any:
    """Return whether an effective number of cases or controls is enough for a standard error."""
    return np.round(size) >= _FEWEST


def too_few(size: Any, times: Any) -> str:
    """Return a message about the first time at which a score has no standard error."""
    size, times = np.broadcast_arrays(size, times)
    first = np.argmin(has_standard_error(size))
    when = f"At time {times.flat[first]:g} the" if np.isfinite(times.flat[first]) else "The"
    return (
        f"{when} cases or the controls have an effective size of {size.flat[first]:.1f}, and a "
        f"standard error needs {_FEWEST} of each. Choose another time, or score more subjects."
    )


def refuse_extreme_weights(
    weight: np.ndarray, who: str = "subjects", fewest: int = _FEWEST_IN_ALL
) -> None:
    """Refuse weights if a few subjects hold most of their total. ``who`` names those subjects."""
    size, count = effective_size(weight), int((weight > 0).sum())
    if size < min(fewest, count / _WASTE):
        raise InputError(
            f"The weights are so uneven that the {count:,} {who} have an effective size of "
            f"{size:.1f}, too few for an estimate and its error. Check sample_weight, or trim it."
        )


def refuse_thin_landmarks(times: np.ndarray, outcome: Survival, weight: np.ndarray) -> None:
    """Refuse a time at which a few subjects stand for all the cases, or all the survivors."""
    table = RiskTable.count(outcome, weight)
    for time, event_free in zip(
        times, step_values(table.times, table.curves[0], times), strict=True
    ):
        followed = weight * (outcome.time > time)
        if outcome.entry is not None:
            followed = followed * (outcome.entry <= time)
        cases = weight * outcome.wanted * (outcome.time <= time)
        refuse_extreme_weights(cases, f"events by time {time:g}", _FEWEST)
        refuse_extreme_weights(followed, f"subjects followed beyond time {time:g}", _FEWEST)
        size = effective_size(followed)
        if size < _FEWEST and followed.sum() < _LEAST_FOLLOWED * event_free * weight.sum():
            raise InputError(
                f"Those followed beyond time {time:g} have an effective size of {size:.1f}, and "
                f"would stand for the {event_free:.0%} of subjects who are event-free then. "
                f"Choose a time with at least {_FEWEST} under observation."
            )
