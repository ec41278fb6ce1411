"""External validation of predictions at one time, in one call.

``validate`` gathers discrimination from ``landmark`` and ``ranks``, calibration from
``recalibration``, and a decision curve. ``plots.validation`` draws the two curves.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesstack.data.values import finite_numbers, index_of, number_in
from bayesstack.errors import InputError, listing, warn
from bayesstack.hints import Column, OutcomeLike, Table
from bayesstack.metrics import intervals
from bayesstack.metrics.landmark import auc_of
from bayesstack.metrics.probabilities import Predicted
from bayesstack.metrics.ranks import ranked
from bayesstack.metrics.recalibration import Landmark, is_certain, slope, smooth_curve
from bayesstack.metrics.score import Score
from bayesstack.metrics.subjects import Subjects
from bayesstack.text import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# This floor avoids a division by zero when every predicted risk is 0.
_LEAST_EXPECTED = 1e-300
# The default thresholds run up to this quantile of the predicted risks, kept within these bounds.
_TOP_QUANTILE = 0.99
_LEAST_TOP = 0.01
_GREATEST_TOP = 0.9
# Their grid has this many points, of which the first, at 0, is dropped.
_GRID_POINTS = 51


@dataclass(frozen=True, repr=False, eq=False)
class Validation(Report):
    """The result of ``validate``: scores, a calibration curve and a decision curve.

    Attributes:
        scores: A ``Score`` under each of the names ``auc``, ``concordance``, ``brier``,
            ``scaled_brier``, ``slope`` and ``observed_over_expected``. Subtract one model's score
            from another's for a paired comparison.
        calibration: The smooth curve of ``observed`` risk against ``predicted``, with limits.
        decision: A row for each ``threshold``. It has the ``net_benefit`` of treating those with a
            higher risk, with limits, and the net benefit of treating everybody, ``treat_all``.
        time: The time at which the predictions were validated.
        alpha: One minus the confidence level.
        subjects: The number of subjects with positive weight.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> survival = cohort.true_survival(cohort.X, [0.5, 1])
        >>> list(bs.metrics.validate(cohort.y, survival, time=1).decision)
        ['threshold', 'net_benefit', 'ci_low', 'ci_high', 'treat_all']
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
        table.attrs["bounds"] = {k: s.bounds for k, s in self.scores.items()}  # bs.pool reads these
        return table

    def plot(
        self, *, time_unit: str | None = None, ax: "Sequence[Axes] | np.ndarray | None" = None
    ) -> "Figure":
        """Draw the calibration curve beside the decision curve.

        Args:
            time_unit: The unit of time for the labels, such as ``"days"``.
            ax: A pair of axes to draw on. By default a new figure is made.

        Returns:
            The figure.
        """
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
    """Return the six scores. Two take their influence values from the delta method.

    They are the scaled Brier score and the ratio of observed to expected risk.
    """
    subjects, time, case = landmark.subjects, landmark.time, landmark.is_case
    share = subjects.weight / subjects.weight.sum()
    brier, observed = landmark.mean((case - risk) ** 2), landmark.mean(case)
    mean = observed.estimate
    expected = max(share @ risk, _LEAST_EXPECTED)
    null_brier = mean * (1 - mean)
    ratio = mean / expected
    null_influence = (1 - 2 * mean) * observed.influence
    scaled_influence = (brier.estimate / null_brier * null_influence - brier.influence) / null_brier
    ratio_influence = (observed.influence - ratio * share * (risk - expected)) / expected
    auc = auc_of(subjects, risk, np.array([time])).mapped(lambda part: part[0])
    scaled = landmark.score(1 - brier.estimate / null_brier, scaled_influence)
    return {
        "auc": auc.limited(intervals.of_pairs),
        "concordance": ranked(subjects, risk, time, uno=True),
        "brier": brier.limited(intervals.of_mean_loss),
        "scaled_brier": scaled.limited(intervals.student, -np.inf, 1),
        "slope": slope(landmark.among(~is_certain(risk)), risk),
        "observed_over_expected": landmark.score(ratio, ratio_influence).limited(
            intervals.of_ratio, 0, np.inf
        ),
    }


def _warn_of_certain_errors(landmark: Landmark, risk: np.ndarray, index: pd.Index | None) -> None:
    """Warn of subjects who were given a risk of 0 or 1 and had the opposite outcome."""
    wrong = is_certain(risk) & (landmark.is_case != (risk > 0.5)) & (landmark.share > 0)
    if wrong.any():
        rows = np.flatnonzero(wrong) if index is None else index[wrong]
        warn(
            f"{wrong.sum():,} subject(s) were given a risk of 0 or 1, and the opposite happened by "
            f"time {landmark.time:g}: see row(s) {listing(rows)}. The calibration slope and curve "
            "leave out risks of 0 and 1, so they do not show these errors. The other scores do."
        )


def _thresholds(given: Any, risk: np.ndarray) -> np.ndarray:
    """Check the user's thresholds, or space the default ones over the predicted risks."""
    if given is None:
        return np.linspace(
            0, np.quantile(risk, _TOP_QUANTILE).clip(_LEAST_TOP, _GREATEST_TOP), _GRID_POINTS
        )[1:]
    thresholds = np.unique(finite_numbers(np.atleast_1d(given), "thresholds"))
    if not len(thresholds) or thresholds[0] < 0 or thresholds[-1] >= 1:
        raise InputError("thresholds must be risks, from 0 to just under 1.")
    return thresholds


def _decision_curve(
    landmark: Landmark, risk: np.ndarray, thresholds: np.ndarray, alpha: float
) -> pd.DataFrame:
    """Tabulate the net benefit of treating the subjects whose risk is above each threshold."""
    rows = []
    for threshold in thresholds:
        utility = np.where(landmark.is_case, 1, -threshold / (1 - threshold))
        benefit = landmark.mean(utility * (risk > threshold))
        limits = benefit.limited(intervals.student, utility.min(), 1).limits(alpha)
        rows.append((threshold, benefit.estimate, *limits, landmark.share @ utility))
    return pd.DataFrame(
        rows, columns=["threshold", "net_benefit", "ci_low", "ci_high", "treat_all"]
    )


def validate(
    y: OutcomeLike,
    survival: Table | Column,
    time: float,
    *,
    thresholds: ArrayLike | None = None,
    alpha: float = 0.05,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | None = None,
    is_risk: bool = False,
) -> Validation:
    """Assess the discrimination, calibration and net benefit of predictions made without ``y``.

    Subjects are weighted for censoring as in ``brier_score``. The scaled Brier score is 1 - Brier /
    (m (1 - m)), where m is the observed risk. The calibration slope is that of a binomial
    regression of the event on log(-log(1 - risk)), with the same link. The net benefit at a
    threshold p is TP - FP p / (1 - p), where TP and FP are the true and the false positives as
    shares of all subjects.

    Args:
        y: The censored outcome in the validation cohort, with no entry times.
        survival: The predicted probabilities, as for ``brier_score``.
        time: The time at which they are validated.
        thresholds: The risks at which to give the net benefit. By default there are fifty, evenly
            spaced up to the 99th percentile of the predicted risks, or to 0.9 if that is lower.
        alpha: One minus the confidence level.
        sample_weight: A sampling weight for each row.
        cause: The cause to score, as its status value. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent.
        is_risk: Whether to take the predictions as risks of the scored event, whatever they look
            like.

    Returns:
        The scores, the calibration curve and the decision curve.

    Example:
        >>> import bayesstack as bs
        >>> cohort = bs.datasets.make_lognormal(200)
        >>> survival = cohort.true_survival(cohort.X, [0.5, 1])
        >>> list(bs.metrics.validate(cohort.y, survival, time=1).scores)
        ['auc', 'concordance', 'brier', 'scaled_brier', 'slope', 'observed_over_expected']
    """
    subjects = Subjects.read(y, sample_weight, cause, cluster, "validation")
    time, alpha = number_in(time, "time", 0, np.inf), number_in(alpha, "alpha", 0, 1, "()")
    predicted = Predicted.read(survival, time, subjects)
    subjects.require_enough(predicted.times)
    risk = predicted.risks(subjects, index_of(y), is_risk)[:, 0].clip(0, 1)
    landmark = Landmark.at_time(subjects, time)
    used = subjects.weight > 0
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
