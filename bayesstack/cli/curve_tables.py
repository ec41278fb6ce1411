"""A fitted model's curves, as the tables that the ``curves`` and ``predict`` commands write.

``jobs`` makes them after fitting or loading the model.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.compute.chunks import row_chunks

# A plot shows the curves of at most this many subjects. The tables have them all.
_MOST_SHOWN = 200
# Posterior draws are made for a chunk of subjects at a time, sized as if each subject needed this
# many numbers for each time. Raising it makes the chunks smaller.
_NUMBERS_PER_TIME = 500


def refuse_unknown(model: Any, subjects: Any, times: np.ndarray, start: float | None) -> None:
    """Refuse times at which some subject's curve is unknown, which would leave blank cells."""
    tail = model._tail(start)
    last = times.max()
    if tail.reaches(last):
        curves = model.predict_survival_function(subjects, [last], start=start)
        if curves.isna().any(axis=None):
            raise tail.refusal("--times", last, "--tail flat", "--start ")


@dataclass(frozen=True)
class CurveTables:
    """The survival curves and cumulative incidences of some subjects.

    In the methods, a ``cause`` of ``None`` means survival, and any other means that cause's
    incidence.

    Attributes:
        model: A fitted curve estimator.
        subjects: The subjects' features.
        labels: The subjects' identifiers.
        start: A time at which the subjects are known to be event-free, or ``None``.
    """

    model: Any
    subjects: pd.DataFrame
    labels: pd.Series
    start: float | None

    @cached_property
    def _filled(self) -> list[pd.Series]:
        """A column that names each row's imputed features, in a list that is empty if none are."""
        missing = self.subjects.isna().to_numpy()
        names = self.subjects.columns.astype(str).to_numpy()
        if not missing.any():
            return []
        return [
            pd.Series(
                ["; ".join(names[row]) for row in missing], self.labels.index, name="filled_in"
            )
        ]

    def _mean(self, subjects: pd.DataFrame, times: Any, cause: Any) -> pd.DataFrame:
        """Predict the curves, as subject x time."""
        if cause is None:
            return self.model.predict_survival_function(subjects, times, start=self.start)
        return self.model.predict_cumulative_incidence(subjects, times, cause, start=self.start)

    def _limits(self, times: np.ndarray, cause: Any, alpha: float) -> np.ndarray:
        """Return the lower and upper pointwise credible limits, as 2 x subject x time."""
        sample = self.model.sample_survival
        if cause is not None:
            sample = partial(self.model.sample_cumulative_incidence, cause=cause)
        draws = (
            sample(self.subjects.iloc[rows[:n_real]], times, start=self.start)
            for rows, n_real in row_chunks(len(self.subjects), _NUMBERS_PER_TIME * len(times))
        )
        levels = [alpha / 2, 1 - alpha / 2]
        return np.concatenate([chunk.quantile(levels, ("chain", "draw")) for chunk in draws], 1)

    def _tables(self, times: np.ndarray, cause: Any, alpha: float) -> dict[str, pd.DataFrame]:
        """Return the tables of curves and of any credible limits, by their file names' endings."""
        curves = {"": np.asarray(self._mean(self.subjects, times, cause))}
        if getattr(getattr(self.model, "curves_", None), "posterior", None) is not None:
            curves["_low"], curves["_high"] = self._limits(times, cause, alpha)
        index = self.labels.index
        columns = [f"{time:.12g}" for time in times]
        keys = [self.labels] + [pd.Series(cause, index, name="cause")] * (cause is not None)
        return {
            ending: pd.concat([*keys, pd.DataFrame(values, index, columns), *self._filled], axis=1)
            for ending, values in curves.items()
        }

    def by_name(self, times: np.ndarray, alpha: float) -> dict[str, pd.DataFrame]:
        """Return every table, as subjects x times, under the stem of its file's name.

        With competing causes, the incidence tables have a row for each cause and subject.
        """
        refuse_unknown(self.model, self.subjects, times, self.start)
        tables = {
            f"curves{ending}": table for ending, table in self._tables(times, None, alpha).items()
        }
        if len(self.model.causes_) > 1:
            by_cause = [self._tables(times, cause, alpha) for cause in self.model.causes_]
            tables |= {
                f"incidence{ending}": pd.concat(by_ending[ending] for by_ending in by_cause)
                for ending in by_cause[0]
            }
        return tables

    def shown(self, cause: Any) -> pd.DataFrame:
        """Return the first subjects' curves at all of the model's times, for a plot."""
        times = self.model.times_
        if self.start is not None:
            times = np.append(self.start, times[times > self.start])
        names = f"{self.labels.name} " + self.labels.head(_MOST_SHOWN).astype(str)
        return self._mean(self.subjects.head(_MOST_SHOWN), times, cause).set_axis(names)
