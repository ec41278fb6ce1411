"""Read a user's predictions as risks of the scored cause, whichever way round they were given.

``brier_score``, ``auc``, ``calibration`` and ``validate`` all start here. Survival that is mistaken
for risk would give a wrong score and no error, so this module works out which was given. It goes by
the table's labels, the trend in time, the mean against the marginal curve, and the ranking of
subjects. It refuses predictions that seem to be of something else.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesstack.core.risk_table import RiskTable, step_values
from bayesstack.data.outcome import check_landmarks
from bayesstack.data.values import read_matrix, read_times
from bayesstack.errors import InputError, listing
from bayesstack.metrics.ranks import direction_of
from bayesstack.metrics.subjects import Subjects

# A probability may stray this far outside [0, 1], and a smaller step in a curve counts as none.
_ROUNDING = 1e-6
# Curves have a trend if they move this many times as far one way as the other. They need not be
# monotone, since each time may have had its own model.
_TREND_RATIO = 4
# A mean is "much nearer" to one curve if it is this many times as far from the other. A larger
# ratio leaves more predictions undecided.
_NEARER_RATIO = 3
# Values have the size of survival if their mean is this near to one minus the incidence, apart from
# sampling error. A larger gap refuses more predictions.
_SURVIVAL_GAP = 0.1
_AS_THEY_STAND = "If they are risks of the scored event as they stand, say so with is_risk=True."


def _are_probabilities(values: np.ndarray) -> np.ndarray:
    return np.abs(values - 0.5) <= 0.5 + _ROUNDING


def _trend(values: Any, times: np.ndarray) -> int:
    """Return 1 for probabilities that rise with time, -1 for those that fall, and otherwise 0."""
    try:
        curves = np.asarray(values, float)
    except (TypeError, ValueError):
        return 0
    if curves.shape[1:] != times.shape or not _are_probabilities(curves).all():
        return 0
    steps = np.diff(curves[:, np.argsort(times)])
    rise, fall = steps[steps > _ROUNDING].sum(), -steps[steps < -_ROUNDING].sum()
    return int(rise > _TREND_RATIO * fall) - int(fall > _TREND_RATIO * rise)


class Predicted(NamedTuple):
    """Predictions at some times, and what their labels and their trend say about them.

    Attributes:
        values: The predictions, with a column for each time. They have not been checked yet.
        times: The time of each column.
        trend: 1 if they rise with time, -1 if they fall, and otherwise 0. It is found from all of
            the given columns, including any that were not picked.
        causes: The causes that one of our models made them for, if causes competed.
    """

    values: Any
    times: np.ndarray
    trend: int
    causes: list[Any]

    @classmethod
    def read(cls, values: Any, times: Any, subjects: Subjects) -> "Predicted":
        """Read predictions, and pick columns from a frame labelled by time or by cause and time."""
        causes = list(getattr(values, "attrs", {}).get("causes", []))
        if isinstance(values, pd.DataFrame) and values.columns.names == ["cause", "time"]:
            labelled = values.columns.unique("cause").tolist()
            if len(labelled) > 1 and subjects.cause not in labelled:
                raise InputError(
                    f"The predictions are for the causes {listing(labelled)}, but y's scored event "
                    "is none of those. Pick one cause's columns, or make y with bs.surv's roles."
                )
            causes = [subjects.cause] if len(labelled) > 1 else labelled
            values = values[causes[0]]
        if not (isinstance(values, pd.DataFrame) and values.columns.name == "time"):
            if times is None:
                raise InputError(
                    "times is needed, unless the predictions' columns are named 'time'."
                )
            return cls(values, read_times(times), _trend(values, read_times(times)), causes)
        all_times = read_times(values.columns)
        picked = all_times if times is None else read_times(times)
        if absent := [t for t in picked if t not in values.columns]:
            raise InputError(f"The predictions have no column for the time {listing(absent)}.")
        return cls(
            values if times is None else values[picked], picked, _trend(values, all_times), causes
        )

    def _refuse_other_causes(self, subjects: Subjects) -> None:
        """Refuse predictions whose labels show that they are not for the scored cause alone."""
        if subjects.cause is None or self.causes in ([], [subjects.cause]):
            return
        if len(self.causes) == 1:
            raise InputError(
                f"The predictions are for the cause {self.causes[0]!r}, but {subjects.cause!r} is "
                f"scored. Give cause={self.causes[0]!r}. {_AS_THEY_STAND}"
            )
        raise InputError(f"The predictions are for all causes together. {_advice(subjects)}")

    def scores(self, subjects: Subjects, index: pd.Index | None, is_risk: bool) -> np.ndarray:
        """Return risk scores on any scale, as subject x time. Survival curves are refused."""
        has_columns = np.ndim(self.values) == 2 and np.shape(self.values)[1] > 1
        count = len(self.times)
        values = read_matrix(self.values, "risk", len(subjects), index, count if has_columns else 1)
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
        """Return P(T <= t, the scored cause | x) as subject x time."""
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
    """The cohort's marginal risks, with which the mean prediction is compared.

    Attributes:
        times: The times of the predictions.
        own: The scored cause's incidence at each time.
        others: The risks that might be mistaken for it, as curve x time. The first is the risk of
            any cause, and each competing cause's incidence follows.
        noise: The rough sampling error of ``own``, averaged over the times.
    """

    times: np.ndarray
    own: np.ndarray
    others: np.ndarray
    noise: float

    @classmethod
    def fit(cls, subjects: Subjects, times: np.ndarray) -> "_Marginal":
        table = RiskTable.count(subjects.outcome, subjects.weight)
        risks = 1 - step_values(table.times, table.curves, times)
        # The rows are any cause, censoring and then, if causes compete, each cause in turn.
        incidence = risks[0 if len(risks) == 2 else 2]
        weight = subjects.weight
        case_weight = weight * subjects.outcome.wanted * (subjects.outcome.time <= times.max())
        if subjects.cluster is not None:
            case_weight = np.bincount(subjects.cluster, case_weight)
        noise = (
            np.sqrt(
                incidence.max() * incidence * (1 - incidence) * (case_weight @ case_weight)
            ).mean()
            / case_weight.sum()
        )
        return cls(times, incidence, np.delete(risks, [1, 2][: len(risks) - 1], 0), float(noise))


def _gap(values: np.ndarray, curve: np.ndarray, subjects: Subjects) -> np.ndarray:
    """Return the mean prediction's distance from a curve, or from each of several curves."""
    return np.abs(np.average(values, 0, subjects.weight) - curve).mean(-1)


def _level(values: np.ndarray, marginal: _Marginal, subjects: Subjects) -> int:
    """Return 1 if the mean prediction is much nearer to the incidence than to one minus it.

    Return -1 for the reverse, and 0 if neither is much nearer.
    """
    near, far = (_gap(v, marginal.own, subjects) for v in (values, 1 - values))
    return int(_NEARER_RATIO * near + marginal.noise < far) - int(
        _NEARER_RATIO * far + marginal.noise < near
    )


def _is_survival(values: np.ndarray, times: np.ndarray, subjects: Subjects) -> bool:
    """Return whether supposed risks rank subjects the wrong way and have the size of survival."""
    if not _are_probabilities(values).all() or np.isin(values, (0, 1)).all():
        return False
    marginal = _Marginal.fit(subjects, times)
    if _gap(1 - values, marginal.own, subjects) > _SURVIVAL_GAP + 2 * marginal.noise:
        return False
    return direction_of(subjects, values.mean(1), times.max()) < 0


def _is_incidence(values: np.ndarray, marginal: _Marginal, subjects: Subjects) -> bool:
    """Decide whether predictions with no trend in time are an incidence or one minus it.

    Their mean and their ranking each cast a vote. They are refused if the votes disagree, or if
    neither is clear.
    """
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
    """Refuse unlabelled risks whose mean matches all causes together, or another cause.

    ``either_way`` says that they had no trend in time, so their direction was inferred.
    """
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
