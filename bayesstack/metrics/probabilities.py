"""Predicted probabilities as risks of the scored cause, whichever way round they were given."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesstack.core.risk_table import RiskTable, step_values
from bayesstack.data.outcome import check_landmarks
from bayesstack.data.values import read_matrix, read_times
from bayesstack.errors import InputError, listing
from bayesstack.metrics.ranks import direction_of
from bayesstack.metrics.subjects import Subjects

_ROUNDING = 1e-6
_AS_THEY_STAND = "If they are risks of the scored event as they stand, say so with is_risk=True."


def _are_probabilities(values: np.ndarray) -> np.ndarray:
    return np.abs(values - 0.5) <= 0.5 + _ROUNDING


def _trend(values: Any, times: np.ndarray) -> int:
    """1 for probabilities that rise with time, -1 for those that fall, and otherwise 0."""
    try:
        curves = np.asarray(values, float)
    except (TypeError, ValueError):
        return 0
    if curves.shape[1:] != times.shape or not _are_probabilities(curves).all():
        return 0
    steps = np.diff(curves[:, np.argsort(times)])
    rise, fall = steps[steps > _ROUNDING].sum(), -steps[steps < -_ROUNDING].sum()
    # A separate model for each time need not give monotone curves.
    return int(rise > 4 * fall) - int(fall > 4 * rise)


class Predicted(NamedTuple):
    """Predictions at some times, and what their labels and shape say of them.

    Attributes:
        values: A column for each time, unchecked.
        times: Those times.
        trend: See ``_trend``. It is that of all the columns, whichever were picked.
        causes: The causes that one of our models made them for, if causes competed.
    """

    values: Any
    times: np.ndarray
    trend: int
    causes: list[Any]

    @classmethod
    def read(cls, values: Any, times: Any, subjects: Subjects) -> "Predicted":
        """A frame that is labelled by time, or by cause and time, has its columns picked."""
        causes = list(getattr(values, "attrs", {}).get("causes", []))
        if isinstance(values, pd.DataFrame) and values.columns.names == ["cause", "time"]:
            found = values.columns.unique("cause").tolist()
            if len(found) > 1 and subjects.cause not in found:
                raise InputError(
                    f"The predictions are for the causes {listing(found)}, but y's scored event "
                    "is none of those. Pick one cause's columns, or make y with bs.surv's roles."
                )
            causes = [subjects.cause] if len(found) > 1 else found
            values = values[causes[0]]
        if not (isinstance(values, pd.DataFrame) and values.columns.name == "time"):
            if times is None:
                raise InputError(
                    "times is needed, unless the predictions' columns are named 'time'."
                )
            return cls(values, read_times(times), _trend(values, read_times(times)), causes)
        every = read_times(values.columns)
        at = every if times is None else read_times(times)
        if absent := [t for t in at if t not in values.columns]:
            raise InputError(f"The predictions have no column for the time {listing(absent)}.")
        return cls(values if times is None else values[at], at, _trend(values, every), causes)

    def _refuse_other_causes(self, subjects: Subjects) -> None:
        if subjects.cause is None or self.causes in ([], [subjects.cause]):
            return
        if len(self.causes) == 1:
            raise InputError(
                f"The predictions are for the cause {self.causes[0]!r}, but {subjects.cause!r} is "
                f"scored. Give cause={self.causes[0]!r}. {_AS_THEY_STAND}"
            )
        raise InputError(f"The predictions are for all causes together. {_advice(subjects)}")

    def scores(self, subjects: Subjects, index: pd.Index | None, is_risk: bool) -> np.ndarray:
        """Subject x time scores on any scale, refused if they are plainly survival."""
        each = np.ndim(self.values) == 2 and np.shape(self.values)[1] > 1
        count = len(self.times)
        values = read_matrix(self.values, "risk", len(subjects), index, count if each else 1)
        check_landmarks(self.times, subjects.outcome, subjects.weight)
        if not is_risk:
            self._refuse_other_causes(subjects)
            if self.trend < 0 or (self.trend == 0 and _is_survival(values, self.times, subjects)):
                raise InputError(
                    "risk looks like survival probabilities, but higher must be riskier. Give one "
                    f"minus them. {_AS_THEY_STAND}"
                )
        return np.broadcast_to(values, (len(subjects), count))

    def risks(self, subjects: Subjects, index: pd.Index | None, is_risk: bool) -> np.ndarray:
        """P(T <= t, the scored cause | x) as subject x time."""
        values = read_matrix(self.values, "survival", len(subjects), index, len(self.times))
        if (bad := np.flatnonzero(~_are_probabilities(values).all(1))).size:
            raise InputError(
                f"survival is outside [0, 1] in rows {listing(bad)}. Give probabilities."
            )
        check_landmarks(self.times, subjects.outcome, subjects.weight)
        if is_risk:
            if self.trend < 0:
                raise InputError("is_risk is true, but the predictions fall with time.")
            return values
        self._refuse_other_causes(subjects)
        if subjects.outcome.cause is None:
            if self.trend == 0 and _is_survival(1 - values, self.times, subjects):
                raise InputError(
                    "survival looks like a risk: it is higher in those who had the event. If it "
                    "is one, say so with is_risk=True. If not, give one minus it, and say the same."
                )
            return values if self.trend > 0 else 1 - values
        marginal = _Marginal.fit(subjects, self.times)
        is_rising = self.trend > 0 if self.trend else _is_incidence(values, marginal, subjects)
        risks = values if is_rising else 1 - values
        if not self.causes:
            _refuse_other_curves(risks, marginal, subjects, either_way=not self.trend)
        return risks


def _advice(subjects: Subjects) -> str:
    return (
        "With competing causes, give one cause's incidence, as from "
        f"predict_cumulative_incidence(X, times, cause={subjects.cause!r}). {_AS_THEY_STAND}"
    )


class _Marginal(NamedTuple):
    """At some times: the scored cause's incidence, the others', and the chance error in a mean."""

    times: np.ndarray
    own: np.ndarray
    others: np.ndarray
    noise: float

    @classmethod
    def fit(cls, subjects: Subjects, times: np.ndarray) -> "_Marginal":
        table = RiskTable.count(subjects.outcome, subjects.weight)
        risks = 1 - step_values(table.times, table.curves, times)
        own, weight = risks[0 if len(risks) == 2 else 2], subjects.weight
        seen = weight * subjects.outcome.wanted * (subjects.outcome.time <= times.max())
        if subjects.cluster is not None:
            seen = np.bincount(subjects.cluster, seen)
        noise = np.sqrt(own.max() * own * (1 - own) * (seen @ seen)).mean() / seen.sum()
        return cls(times, own, np.delete(risks, [1, 2][: len(risks) - 1], 0), float(noise))


def _gap(values: np.ndarray, curve: np.ndarray, subjects: Subjects) -> np.ndarray:
    """How far the mean prediction is from a curve, or from each of several."""
    return np.abs(np.average(values, 0, subjects.weight) - curve).mean(-1)


def _level(values: np.ndarray, marginal: _Marginal, subjects: Subjects) -> int:
    """1 if the mean is much nearer to the incidence than to one minus it; -1 for the reverse."""
    near, far = (_gap(v, marginal.own, subjects) for v in (values, 1 - values))
    return int(3 * near + marginal.noise < far) - int(3 * far + marginal.noise < near)


def _is_survival(values: np.ndarray, times: np.ndarray, subjects: Subjects) -> bool:
    """Whether values that should be risks rank the wrong way, and have the size of survival."""
    if not _are_probabilities(values).all() or np.isin(values, (0, 1)).all():
        return False
    marginal = _Marginal.fit(subjects, times)
    if _gap(1 - values, marginal.own, subjects) > 0.1 + 2 * marginal.noise:
        return False
    return direction_of(subjects, values.mean(1), times.max()) < 0


def _is_incidence(values: np.ndarray, marginal: _Marginal, subjects: Subjects) -> bool:
    """With no trend to go by: their size and their ranks must not both be silent, nor disagree."""
    ranks = direction_of(subjects, values.mean(1), marginal.times.max())
    votes = _level(values, marginal, subjects) + ranks
    if votes == 0:
        raise InputError(
            "It is not clear whether the predictions are an incidence, one minus it, or survival. "
            + _advice(subjects)
        )
    return votes > 0


def _refuse_other_curves(
    risks: np.ndarray, marginal: _Marginal, subjects: Subjects, either_way: bool
) -> None:
    """Refuse unlabelled risks whose mean is that of all causes together, or of another."""
    gap, others = _gap(risks, marginal.own, subjects), marginal.others
    is_other = bool(gap > max(_gap(risks, others, subjects).min(), 2 * marginal.noise))
    if either_way and not is_other:  # survival itself may be as large as the incidence
        as_near = bool(_gap(risks, 1 - others[0], subjects) < gap + marginal.noise)
        is_other = as_near and direction_of(subjects, risks.mean(1), marginal.times.max()) <= 0
    if is_other:
        raise InputError(
            "On average, the predictions agree as well with survival from all causes, or with "
            f"another cause, as with the incidence of {subjects.cause!r}. {_advice(subjects)}"
        )
