"""External validation of predictions at one time, in one call."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstack.data.values import finite_numbers, index_of, number_in
from bayesstack.errors import InputError, listing, warn
from bayesstack.metrics import intervals
from bayesstack.metrics.landmark import auc_of
from bayesstack.metrics.probabilities import Predicted
from bayesstack.metrics.ranks import ranked
from bayesstack.metrics.recalibration import Landmark, is_certain, slope, smooth_curve
from bayesstack.metrics.score import Score
from bayesstack.metrics.subjects import Subjects
from bayesstack.text import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Validation(Report):
    """How well some predictions did.

    Attributes:
        scores: By name: ``auc``, ``concordance``, ``brier``, ``scaled_brier``, ``slope`` and
            ``observed_over_expected``. Subtract two models' for a paired comparison.
        calibration: The smooth curve: ``observed`` risk against ``predicted``, with limits.
        decision: By ``threshold``: the ``net_benefit`` of treating those with a higher risk, with
            limits, and that of ``treat_all``.
        time: The landmark.
        alpha: One minus the level of the limits.
    """

    scores: dict[str, Score]
    calibration: pd.DataFrame
    decision: pd.DataFrame
    time: float
    alpha: float
    subjects: int = field(repr=False)

    @property
    def table(self) -> pd.DataFrame:
        """The scores with their limits, which are NaN where cases or controls are too few."""
        rows = {k: (s.estimate, s.se, *s.limits(self.alpha)) for k, s in self.scores.items()}
        columns = ["estimate", "se", "ci_low", "ci_high"]
        table = pd.DataFrame(rows.values(), pd.Index(rows, name="score"), columns)
        table.attrs["bounds"] = {k: s.bounds for k, s in self.scores.items()}  # for bs.pool
        return table

    def plot(self, *, time_unit: str | None = None, ax: Any = None) -> "Figure":
        """The calibration curve beside the decision curve. ``ax`` is a pair of axes."""
        from bayesstack.plots import validation

        return validation(self, time_unit=time_unit, ax=ax)

    def _sections(self) -> list[str | pd.DataFrame]:
        return [
            f"Validation at time {self.time:g} in {self.subjects:,} subjects, with "
            f"{100 * (1 - self.alpha):g}% intervals. The last two are 1 for calibrated risks.",
            self.table.round(4).reset_index(),
            *filter(None, [self.scores["auc"].shortage]),
        ]


def _scores(landmark: Landmark, risk: np.ndarray) -> dict[str, Score]:
    subjects, time, case = landmark.subjects, landmark.time, landmark.is_case
    share = subjects.weight / subjects.weight.sum()
    brier, observed = landmark.mean((case - risk) ** 2), landmark.mean(case)
    mean, expected = observed.estimate, max(share @ risk, 1e-300)
    null, ratio = mean * (1 - mean), mean / expected
    of_null = (1 - 2 * mean) * observed.influence
    of_scaled = (brier.estimate / null * of_null - brier.influence) / null
    of_ratio = (observed.influence - ratio * share * (risk - expected)) / expected
    auc = auc_of(subjects, risk, np.array([time])).mapped(lambda part: part[0])
    scaled = landmark.score(1 - brier.estimate / null, of_scaled)
    return {
        "auc": auc.limited(intervals.of_pairs),
        "concordance": ranked(subjects, risk, time, uno=True),
        "brier": brier.limited(intervals.of_mean_loss),
        "scaled_brier": scaled.limited(intervals.student, -np.inf, 1),
        "slope": slope(landmark.among(~is_certain(risk)), risk),
        "observed_over_expected": landmark.score(ratio, of_ratio).limited(
            intervals.of_ratio, 0, np.inf
        ),
    }


def _warn_of_certain_errors(landmark: Landmark, risk: np.ndarray, index: pd.Index | None) -> None:
    wrong = is_certain(risk) & (landmark.is_case != (risk > 0.5)) & (landmark.share > 0)
    if wrong.any():
        rows = np.flatnonzero(wrong) if index is None else index[wrong]
        warn(
            f"{wrong.sum():,} subject(s) were given a risk of 0 or 1, and the opposite happened by "
            f"time {landmark.time:g}: see row(s) {listing(rows)}. The calibration slope and curve "
            "leave out risks of 0 and 1, so they do not show these errors. The other scores do."
        )


def _thresholds(given: Any, risk: np.ndarray) -> np.ndarray:
    if given is None:
        return np.linspace(0, np.quantile(risk, 0.99).clip(0.01, 0.9), 51)[1:]
    thresholds = np.unique(finite_numbers(np.atleast_1d(given), "thresholds"))
    if not len(thresholds) or thresholds[0] < 0 or thresholds[-1] >= 1:
        raise InputError("thresholds must be risks, from 0 to just under 1.")
    return thresholds


def _decision_curve(
    landmark: Landmark, risk: np.ndarray, thresholds: np.ndarray, alpha: float
) -> pd.DataFrame:
    rows = []
    for threshold in thresholds:
        worth = np.where(landmark.is_case, 1, -threshold / (1 - threshold))
        benefit = landmark.mean(worth * (risk > threshold))
        limits = benefit.limited(intervals.student, worth.min(), 1).limits(alpha)
        rows.append((threshold, benefit.estimate, *limits, landmark.share @ worth))
    return pd.DataFrame(
        rows, columns=["threshold", "net_benefit", "ci_low", "ci_high", "treat_all"]
    )


def validate(
    y: Any,
    survival: Any,
    time: float,
    *,
    thresholds: Any = None,
    alpha: float = 0.05,
    sample_weight: Any = None,
    cause: Any = None,
    cluster: Any = None,
    is_risk: bool = False,
) -> Validation:
    """Discrimination, calibration and net benefit of predictions that were made without ``y``.

    Args:
        y: The outcome in the validation cohort.
        survival: The predictions. It and the last four keywords are as for ``brier_score``.
        time: The landmark.
        thresholds: The risks at which to give the net benefit. By default, fifty in their range.
        alpha: One minus the level of the limits.
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster, "validation")
    time, alpha = number_in(time, "time", 0, np.inf), number_in(alpha, "alpha", 0, 1, "()")
    predicted = Predicted.read(survival, time, subjects)
    subjects.require_enough(predicted.times)
    risk = predicted.risks(subjects, index_of(y), is_risk)[:, 0].clip(0, 1)
    landmark, used = Landmark.at_time(subjects, time), subjects.weight > 0
    _warn_of_certain_errors(landmark, risk, index_of(y))
    uncertain = landmark.among(~is_certain(risk))
    return Validation(
        {k: s.labelled(k, time, subjects.outcome) for k, s in _scores(landmark, risk).items()},
        smooth_curve(uncertain if uncertain.size else landmark, risk, alpha),
        _decision_curve(landmark, risk, _thresholds(thresholds, risk[used]), alpha),
        time,
        alpha,
        int(used.sum()),
    )
