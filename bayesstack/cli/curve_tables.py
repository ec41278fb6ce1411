"""A fitted model's curves, as the tables that the command line writes."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesstack.compute.chunks import row_chunks

_MOST_SHOWN = 200


def refuse_unknown(model: Any, subjects: Any, times: np.ndarray, start: float | None) -> None:
    """Refuse times at which some subject's curve is unknown, which would leave blank cells."""
    tail, last = model._tail(start), times.max()
    if tail.reaches(last):
        curves = model.predict_survival_function(subjects, [last], start=start)
        if curves.isna().any(axis=None):
            raise tail.refusal("--times", last, "--tail flat", "--start ")


@dataclass(frozen=True)
class CurveTables:
    """Some subjects' survival, for which ``cause`` is ``None``, or their incidence of a cause.

    Attributes:
        model: A curve estimator.
        subjects: Their features.
        labels: Their identifiers.
        start: A time at which they are known to be event-free.
    """

    model: Any
    subjects: pd.DataFrame
    labels: pd.Series
    start: float | None

    @cached_property
    def _filled(self) -> list[pd.Series]:
        """If any row has gaps, a column that names the features that were filled in for each."""
        gaps, names = self.subjects.isna().to_numpy(), self.subjects.columns.astype(str).to_numpy()
        if not gaps.any():
            return []
        return [
            pd.Series(["; ".join(names[row]) for row in gaps], self.labels.index, name="filled_in")
        ]

    def _mean(self, subjects: pd.DataFrame, times: Any, cause: Any) -> pd.DataFrame:
        if cause is None:
            return self.model.predict_survival_function(subjects, times, start=self.start)
        return self.model.predict_cumulative_incidence(subjects, times, cause, start=self.start)

    def _limits(self, times: np.ndarray, cause: Any, alpha: float) -> np.ndarray:
        sample = self.model.sample_survival
        if cause is not None:
            sample = partial(self.model.sample_cumulative_incidence, cause=cause)
        draws = (
            sample(self.subjects.iloc[rows[:real]], times, start=self.start)
            for rows, real in row_chunks(len(self.subjects), 500 * len(times))
        )
        levels = [alpha / 2, 1 - alpha / 2]
        return np.concatenate([d.quantile(levels, ("chain", "draw")) for d in draws], 1)

    def _tables(self, times: np.ndarray, cause: Any, alpha: float) -> dict[str, pd.DataFrame]:
        """The curves and any posterior limits, by the ending of their files' names."""
        found = {"": np.asarray(self._mean(self.subjects, times, cause))}
        if getattr(getattr(self.model, "curves_", None), "posterior", None) is not None:
            found["_low"], found["_high"] = self._limits(times, cause, alpha)
        index, columns = self.labels.index, [f"{time:.12g}" for time in times]
        keys = [self.labels] + [pd.Series(cause, index, name="cause")] * (cause is not None)
        return {
            ending: pd.concat([*keys, pd.DataFrame(values, index, columns), *self._filled], axis=1)
            for ending, values in found.items()
        }

    def by_name(self, times: np.ndarray, alpha: float) -> dict[str, pd.DataFrame]:
        """Subjects x times. Incidence has a row for each cause and subject."""
        refuse_unknown(self.model, self.subjects, times, self.start)
        tables = {f"curves{end}": table for end, table in self._tables(times, None, alpha).items()}
        if len(self.model.causes_) > 1:
            causes = [self._tables(times, cause, alpha) for cause in self.model.causes_]
            tables |= {f"incidence{end}": pd.concat(c[end] for c in causes) for end in causes[0]}
        return tables

    def shown(self, cause: Any) -> pd.DataFrame:
        """The first subjects' whole curves, for a plot."""
        times = self.model.times_
        if self.start is not None:
            times = np.append(self.start, times[times > self.start])
        names = f"{self.labels.name} " + self.labels.head(_MOST_SHOWN).astype(str)
        return self._mean(self.subjects.head(_MOST_SHOWN), times, cause).set_axis(names)
