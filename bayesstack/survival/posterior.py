"""What a stacking estimator offers once its learner is Bayesian."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstack.compute.arrays import take
from bayesstack.core.risk_table import thinned_times
from bayesstack.core.sample import Features
from bayesstack.data.features import as_frame
from bayesstack.data.status import level_label
from bayesstack.data.values import (
    align,
    generator,
    index_of,
    non_negative,
    number_in,
    read_labels,
)
from bayesstack.errors import InputError, choose, listing
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.limits import check_memory
from bayesstack.progress import display, stage
from bayesstack.survival import drawn
from bayesstack.survival.base import CurveEstimator, median_of
from bayesstack.survival.between_steps import between_steps
from bayesstack.survival.effects import effect_table
from bayesstack.survival.replicates import TrainingData
from bayesstack.survival.stacked.stacked_curves import StackedCurves

if TYPE_CHECKING:
    from xarray import DataArray, DataTree

_CURVES = {"event": 0, "censoring": 1}
_EXACT_CELLS = 40_000  # up to so many subjects x times_, curves are drawn on every one of those
_FURTHER_STEPS = 21


class PosteriorCurves(CurveEstimator):
    """Draws of curves. Each ``sample_`` method takes ``prior=True`` to draw from the prior instead.

    Prior curves scatter about the marginal curve of the training data.
    """

    curves_: StackedCurves
    reflected_: bool
    episodes_: bool
    training_: TrainingData | None

    def _grid(self) -> np.ndarray:
        """The padded grid on which the fitted curves are read."""
        raise NotImplementedError

    def _drawn(self, prior: bool = False) -> StackedCurves:
        self._require_fitted()
        if not isinstance(self.curves_.posterior, PosteriorFit):
            raise InputError(
                "This model has no posterior. Fit it with learner=bs.learners.Bayesian()."
            )
        return drawn.with_fits(self.curves_, PosteriorFit.prior) if prior else self.curves_

    def _curve_kind(self, curve: str) -> int:
        self._require_fitted()
        if (kind := choose("curve", curve, _CURVES)) and self.episodes_:
            raise InputError(
                "The end of a (start, stop] row is no censoring, so there is no such curve."
            )
        return kind

    def _features(self, X: Any) -> tuple[Features, pd.Index]:
        """Where the model allows it, a new level is encoded as the average of the known ones."""
        self._require_fitted()
        fit, encoder = self.curves_.posterior, self.encoder_
        if not isinstance(fit, PosteriorFit) or fit.program.model is None or self.training_ is None:
            return super()._features(X)
        frame, unseen = encoder.select(X).copy(), {}
        for name in fit.notes().open_factors:
            number = encoder.names.index(name)
            labels = frame[name].astype(object).map(level_label, na_action="ignore")
            unseen[number] = (labels.notna() & ~labels.isin(["", *encoder.levels[number]])).values
            frame[name] = labels.mask(unseen[number], encoder.levels[number][0])
        features, index = super()._features(frame)
        values, shares = features.values.copy(), self.training_.features.values.mean(0)
        for number, rows in unseen.items():
            own = (encoder.owner == number) & ~encoder.is_flag
            values[np.ix_(rows, own)] = shares[own]
        return replace(features, values=values), index

    def _chunks(
        self, features: Features, kind: int, times: np.ndarray, prior: bool, start: float | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Row numbers a chunk at a time, each with one kind of curve as draw x subject x time.

        The curves are held level. One more time follows, with the last chance of no exit.
        """
        curves, grid = self._drawn(prior), self.times_
        if start is not None and self.reflected_:
            raise InputError("A retrospective fit's draws take no start.")
        after = -np.inf if start is None else self._start_at(start)
        passed = np.searchsorted(self.times_, times, "right")
        kinds: int | np.ndarray = 0
        if self.reflected_:  # P(T > t) is one minus the reflected curve just before -t
            passed = np.append(passed, len(grid))
            grid, summary = self._grid(), drawn.after_steps(len(grid) - passed)
        else:
            # A coarse step would hide the order of competing causes.
            if (kind == 1 or len(self.causes_) == 1) and len(features) * len(grid) > _EXACT_CELLS:
                fixed = [drawn.coarse_grid(curves, kind == 1), grid[grid <= after][-1:]]
                if curves.method == "global":  # whose hazards change with every kind of exit
                    fixed.append(thinned_times(grid, _FURTHER_STEPS))
                grid = np.unique(np.concatenate(fixed))
            # Each time stands for the last of times_ that it has passed, and so does the start.
            reached = np.append(-np.inf, self.times_)[passed]
            grid, summary = between_steps(take(curves.tables, 0), grid, reached, kind == 1)
            kinds = kind if kind >= 0 else np.array([0, kind])
        with display("auto"), stage("Drawing curves"):
            for rows, values in drawn.over_draws(
                curves, grid, features, kinds, lambda _: summary, after, len(times)
            ):
                if self.reflected_:
                    values = np.where((passed == 0) | (kind == 1), 1, 1 - values)
                yield rows, values

    def _known_chunks(
        self, features: Features, kind: int, times: np.ndarray, prior: bool, start: float | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The same at the times alone, with NaN wherever any of a subject's draws is unknown."""
        tail, has_unknown = self._tail(start, kind == 1), False
        for rows, values in self._chunks(features, kind, times, prior, start):
            known = tail.applied(values[..., :-1], values[..., -1:].max(0), times)
            has_unknown |= bool(np.isnan(known[0]).any())
            yield rows, known
        if has_unknown:
            tail.warn()

    def _labelled(self, values: np.ndarray, **coords: Any) -> "DataArray":
        """From draw x ... to chain x draw x ..."""
        from bayesstack.bayes.export import by_draw

        shape = drawn.fit_of(self.curves_).shape
        return by_draw(values.reshape(*shape, *values.shape[1:]), list(coords), coords)

    def _sample(
        self, X: Any, kind: int, prior: bool, summary: Callable[..., np.ndarray]
    ) -> "DataArray":
        """One number for each subject, from row numbers and their whole curves."""
        features, index = self._features(X)
        chunks = self._chunks(features, kind, self.times_, prior, None)
        values = np.concatenate([summary(c[..., :-1], rows) for rows, c in chunks], axis=1)
        return self._labelled(values, subject=index.to_flat_index().to_numpy())

    def _sample_at(
        self, X: Any, kind: int, times: Any, prior: bool, start: float | None
    ) -> "DataArray":
        at, (features, index) = self._times(times), self._features(X)
        count = drawn.fit_of(self._drawn()).count
        check_memory(
            2 * count * len(index) * len(at), "These draws", "Ask for fewer subjects or times."
        )
        parts = [values for _, values in self._known_chunks(features, kind, at, prior, start)]
        subjects = index.to_flat_index().to_numpy()
        return self._labelled(np.concatenate(parts, axis=1), subject=subjects, time=at)

    def sample_survival(
        self,
        X: Any,
        times: Any = None,
        *,
        curve: str = "event",
        prior: bool = False,
        start: float | None = None,
    ) -> "DataArray":
        """Draws of the event or ``"censoring"`` curve, over chain, draw, subject and time."""
        kind = self._curve_kind(curve)
        draws = self._sample_at(X, kind, times, prior, start)
        return draws.rename("censoring" if kind else "survival")

    def sample_cumulative_incidence(
        self,
        X: Any,
        times: Any = None,
        cause: Any = None,
        *,
        prior: bool = False,
        start: float | None = None,
    ) -> "DataArray":
        """Draws of a cause's incidence, by default the event's, over the same axes."""
        kind = self._kind_of(self.causes_[0] if cause is None else cause)
        return (1 - self._sample_at(X, kind, times, prior, start)).rename("incidence")

    def sample_median(self, X: Any, *, prior: bool = False) -> "DataArray":
        """Draws of each subject's median; infinite where it is not reached in follow-up."""
        draws = self._sample(X, 0, prior, lambda c, _: median_of(self.times_, c))
        return self._known_medians(draws.rename("median"))

    def sample_restricted_mean(
        self, X: Any, horizon: float | None = None, *, prior: bool = False
    ) -> "DataArray":
        """Draws of the mean time lived up to the horizon, by default the last follow-up."""
        end = self._horizon(horizon)
        draws = self._sample(X, 0, prior, lambda c, _: self._area(c, c, end))
        return draws.rename("restricted_mean")

    def sample_times(
        self,
        X: Any,
        *,
        curve: str = "event",
        after: Any = None,
        prior: bool = False,
        random_state: Any = 0,
    ) -> "DataArray":
        """Predictive event or censoring times, one a draw. Infinity means after the last follow-up.

        ``after`` gives a time for each subject that it is known to have outlived.
        """
        kind = self._curve_kind(curve)
        rng, outlived = generator(random_state, kind), np.full(len(X), -np.inf)
        if after is not None:
            outlived = non_negative(align(after, len(X), index_of(X), "after"), "after")

        def invert(own: np.ndarray, rows: np.ndarray) -> np.ndarray:
            known = np.searchsorted(self.times_, outlived[rows], "right")
            reached = np.where(known > 0, own[:, np.arange(len(rows)), known - 1], 1)
            level = reached * rng.uniform(size=reached.shape)
            return np.append(self.times_, np.inf)[
                np.maximum((own > level[..., None]).sum(-1), known)
            ]

        return self._sample(X, kind, prior, invert).rename(f"{curve}_time")

    def _averages(
        self, features: Features, groups: np.ndarray, at: np.ndarray, prior: bool
    ) -> np.ndarray:
        """Draw x group x time, holding only a chunk of the subjects' curves at once."""
        sizes, total = np.bincount(groups), np.zeros(())
        for rows, values in self._known_chunks(features, 0, at, prior, None):
            shares = (groups[rows] == np.arange(len(sizes))[:, None]) / sizes[:, None]
            unknown = np.isnan(values[0])  # which must not spread to the other groups
            own = shares @ np.where(unknown, 0, values)
            total = total + np.where(shares @ unknown > 0, np.nan, own)
        return total

    def sample_average_survival(
        self, X: Any, times: Any = None, *, by: Any = None, prior: bool = False
    ) -> "DataArray":
        """Draws of the average curve of these subjects, or of each group in ``by``.

        ``by`` is a label for each subject, or the name of a column of X. The subjects are taken as
        given: the draws hold no uncertainty about who they are.
        """
        frame, at, name = as_frame(X), self._times(times), None
        if by is not None and np.ndim(by) == 0:
            name = choose("by", by, {column: column for column in frame.columns})
            by = frame[name]
            X = X if name in self.encoder_.names else frame.drop(columns=[name])
        features = self._features(X)[0]
        if by is None:
            values = self._averages(features, np.zeros(len(features), int), at, prior)
            return self._labelled(values[:, 0], time=at).rename("survival")
        groups, labels = read_labels(by, "by", len(frame), index_of(X))
        values = self._averages(features, groups, at, prior)
        draws = self._labelled(values, group=np.asarray(labels), time=at).rename("survival")
        if name is not None:
            draws["group"].attrs["long_name"] = str(name)
        return draws

    def sample_contrast(
        self, X: Any, other: Any, times: Any = None, *, prior: bool = False
    ) -> "DataArray":
        """Draws of the average curve of ``X`` less that of ``other``, from the same draws."""
        at, (first, second) = self._times(times), (self._features(rows)[0] for rows in (X, other))
        both = replace(first, values=np.concatenate([first.values, second.values]))
        means = self._averages(both, np.repeat([0, 1], [len(first), len(second)]), at, prior)
        return self._labelled(means[:, 0] - means[:, 1], time=at).rename("difference")

    def effects(
        self, features: Any = None, *, regression: str | None = None, level: float = 0.9
    ) -> pd.DataFrame:
        """Each feature's hazard ratio or odds ratio in its own units, with credible limits.

        A factor's levels are set against its first. A number's ratio is per unit, between its
        quartiles. Each is a geometric mean over follow-up and over a sample of the training
        subjects (for a hazard, those who had that exit), with their other features as they are.

        Args:
            features: The names of those wanted; by default all.
            regression: A name in ``summary_``. By default ``"event_hazard"``.
            level: The share of the posterior between the limits.
        """
        regressions, names = drawn.regressions_of(self._drawn()), self.encoder_.names
        assert self.training_ is not None
        if regression is None:  # global stacking had no hazards before format version 4
            regression = "event_hazard" if "event_hazard" in regressions else "event_times"
        fit, number = choose("regression", regression, regressions)
        wanted: list[Hashable] = list(names)
        if features is not None:
            wanted = list(features) if np.ndim(features) else [features]
        if unknown := [name for name in wanted if name not in names]:
            raise InputError(f"features has {listing(unknown)}, but X had {listing(names, 10)}.")
        is_hazard, level = regression.endswith("_hazard"), number_in(level, "level", 0, 1, "()")
        return effect_table(fit, number, is_hazard, self.encoder_, self.training_, wanted, level)

    def to_arviz(self, curve: str = "event", *, random_state: Any = 0) -> "DataTree":
        """The fit as ArviZ takes it: posterior, prior, predictive times, data and log densities.

        Parameters are named ``regression.site``, and the data's variable is ``time``.

        Args:
            curve: Whose log-likelihood and predictive times to give: ``"event"`` or
                ``"censoring"``. The log-likelihood is by subject or, with clusters, by cluster.
            random_state: Seed of the predictive times.
        """
        curves, kind = self._drawn(), self._curve_kind(curve)
        assert self.training_ is not None
        from bayesstack.survival.workflow import datatree

        with display("auto"):
            rng = generator(random_state, kind)
            return datatree(curves, self.training_, bool(kind), self.reflected_, rng)
