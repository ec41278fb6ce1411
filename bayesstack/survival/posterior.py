"""The methods that a stacking estimator offers once its learner is Bayesian.

``Stacking`` inherits them. They validate the arguments and label the draws, while ``drawn``
computes the curves, ``effects`` the ratios, and ``workflow`` the export to ArviZ. ``base`` explains
the *kinds* of curve.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesstack.compute.arrays import take
from bayesstack.compute.predictors import Predictor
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
from bayesstack.hints import Column, Seed, Table, Times
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.limits import check_memory
from bayesstack.progress import display, stage
from bayesstack.survival import drawn
from bayesstack.survival.base import CurveEstimator, median_of
from bayesstack.survival.between_steps import CurvesBetweenSteps, area_between_steps, between_steps
from bayesstack.survival.effects import effect_table
from bayesstack.survival.replicates import TrainingData
from bayesstack.survival.stacked.stacked_curves import StackedCurves

if TYPE_CHECKING:
    from xarray import DataArray, DataTree

_CURVES = {"event": 0, "censoring": 1}
# Up to this many subjects x ``times_``, curves are drawn at every one of those times. Beyond it
# they are drawn on a coarse grid and interpolated, which is quicker.
_EXACT_CELLS = 40_000
# Global stacking's coarse grid gains this many quantiles of ``times_``. More are slower and closer.
_FURTHER_STEPS = 21


class PosteriorCurves(CurveEstimator):
    """Posterior draws of curves, for a stacking estimator with a ``learners.Bayesian`` learner.

    Each ``sample_`` method returns an xarray ``DataArray`` whose first axes are the chain and the
    draw. With ``prior=True`` it draws from the prior instead. Prior curves scatter about the
    marginal curve of the training data.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> learner = bs.learners.Bayesian(draws=20)
        >>> model = bs.LocalStacking(learner).fit(X, y)
        >>> model.sample_survival(X[:2], times=[0.5, 1]).dims
        ('chain', 'draw', 'subject', 'time')
    """

    curves_: StackedCurves
    reflected_: bool
    episodes_: bool
    training_: TrainingData | None

    def _grid(self) -> np.ndarray:
        """Return the padded grid on which the fitted curves are evaluated."""
        raise NotImplementedError

    def _drawn(self, prior: bool = False) -> StackedCurves:
        """Return the curves with their posterior or prior draws. Refuse a fit that has none."""
        self._require_fitted()
        if not isinstance(self.curves_.posterior, PosteriorFit):
            raise InputError(
                "This model has no posterior. Fit it with learner=bs.learners.Bayesian()."
            )
        return drawn.with_fits(self.curves_, PosteriorFit.prior) if prior else self.curves_

    def _curve_kind(self, curve: str) -> int:
        """Return the kind of curve that ``"event"`` or ``"censoring"`` names."""
        self._require_fitted()
        if (kind := choose("curve", curve, _CURVES)) and self.episodes_:
            raise InputError(
                "The end of a (start, stop] row is no censoring, so there is no such curve."
            )
        return kind

    def _features(self, X: Any) -> tuple[Features, pd.Index]:
        """Encode X. Where the model allows it, a new level is the average of the known levels."""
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
            level_columns = (encoder.owner == number) & ~encoder.is_flag
            values[np.ix_(rows, level_columns)] = shares[level_columns]
        return replace(features, values=values), index

    def _drawing_grid(self, subjects: int, censoring: bool, after: float) -> np.ndarray:
        """Return the times at which curves are drawn: ``times_``, or fewer for many subjects."""
        grid = self.times_
        # A coarse step would hide the order of competing causes.
        has_competing_causes = len(self.causes_) > 1 and not censoring
        if has_competing_causes or subjects * len(grid) <= _EXACT_CELLS:
            return grid
        parts = [drawn.coarse_grid(self.curves_, censoring), grid[grid <= after][-1:]]
        # Global stacking's hazards change with every kind of exit.
        if self.curves_.method == "global":
            parts.append(thinned_times(grid, _FURTHER_STEPS))
        return np.unique(np.concatenate(parts))

    def _coarse_means(self, features: Features, after: float) -> Predictor | None:
        """Return posterior mean curves on ``_grid``, from a coarse grid if the draws use one."""
        if self.curves_.posterior is None or self.reflected_ or self.episodes_:
            return None
        grids = [self._drawing_grid(len(features), censoring, after) for censoring in (False, True)]
        if grids[0] is self.times_:
            return None
        table, grid = take(self.curves_.tables, 0), np.union1d(*grids)
        # Each kind of curve may add steps, and both must then be read from the same grid.
        for censoring in (False, True):
            grid = np.unique(between_steps(table, grid, self.times_, censoring)[0])
        by_kind = [between_steps(table, grid, self._grid(), c)[1] for c in (False, True)]
        return CurvesBetweenSteps(self.curves_.on(drawn.padded(grid), after)(features), by_kind)

    def _chunks(
        self, features: Features, kind: int, times: np.ndarray, prior: bool, start: float | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each chunk's row numbers, and one kind of its curves as draw x subject x time.

        The curves keep their last value past the last follow-up. The time axis has one extra entry
        at its end, which is the last chance of no exit.
        """
        curves, grid = self._drawn(prior), self.times_
        if start is not None and self.reflected_:
            raise InputError("A retrospective fit's draws take no start.")
        after = -np.inf if start is None else self._start_at(start)
        passed = np.searchsorted(self.times_, times, "right")
        kinds: int | np.ndarray = 0
        if self.reflected_:
            # P(T > t) is one minus the reflected curve just before -t.
            passed = np.append(passed, len(grid))
            grid, summary = self._grid(), drawn.after_steps(len(grid) - passed)
        else:
            grid = self._drawing_grid(len(features), kind == 1, after)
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
        """Yield the curves of ``_chunks`` without the extra entry, and with NaN where unknown.

        A subject's value is unknown at a time if it is unknown under any of the draws.
        """
        tail, has_unknown = self._tail(start, kind == 1), False
        for rows, values in self._chunks(features, kind, times, prior, start):
            known = tail.applied(values[..., :-1], values[..., -1:].max(0), times)
            has_unknown |= bool(np.isnan(known[0]).any())
            yield rows, known
        if has_unknown:
            tail.warn()

    def _labelled(self, values: np.ndarray, **coords: Any) -> "DataArray":
        """Split the first axis into chain x draw, and label the other axes with ``coords``."""
        from bayesstack.bayes.export import by_draw

        shape = drawn.fit_of(self.curves_).shape
        return by_draw(values.reshape(*shape, *values.shape[1:]), list(coords), coords)

    def _sample(
        self, X: Any, kind: int, prior: bool, summary: Callable[..., np.ndarray]
    ) -> "DataArray":
        """Return draws of one number for each subject.

        ``summary`` computes it from a chunk's whole curves and its row numbers.
        """
        features, index = self._features(X)
        chunks = self._chunks(features, kind, self.times_, prior, None)
        values = np.concatenate(
            [summary(curves[..., :-1], rows) for rows, curves in chunks], axis=1
        )
        return self._labelled(values, subject=index.to_flat_index().to_numpy())

    def _areas(self, features: Features, horizon: float, prior: bool) -> Iterator[np.ndarray]:
        """Yield each chunk's areas under the survival curves to a horizon, as draw x subject."""
        curves = self._drawn(prior)
        grid = self._drawing_grid(len(features), False, -np.inf)
        grid, at_times = between_steps(take(curves.tables, 0), grid, self.times_, False)
        ends = np.minimum(np.append(self.times_, np.inf), horizon)
        summary = area_between_steps(at_times, np.diff(ends), len(grid))
        with display("auto"), stage("Drawing curves"):
            for _, values in drawn.over_draws(curves, grid, features, 0, lambda _: summary):
                self._require_known(values[..., 1], horizon)
                yield ends[0] + values[..., 0]

    def _sample_at(
        self, X: Any, kind: int, times: Any, prior: bool, start: float | None
    ) -> "DataArray":
        """Return labelled draws of one kind of curve at the given times."""
        wanted_times = self._times(times)
        features, index = self._features(X)
        count = drawn.fit_of(self._drawn()).count
        check_memory(
            2 * count * len(index) * len(wanted_times),
            "These draws",
            "Ask for fewer subjects or times.",
        )
        parts = [
            values for _, values in self._known_chunks(features, kind, wanted_times, prior, start)
        ]
        subjects = index.to_flat_index().to_numpy()
        return self._labelled(np.concatenate(parts, axis=1), subject=subjects, time=wanted_times)

    def sample_survival(
        self,
        X: Table,
        times: Times | None = None,
        *,
        curve: str = "event",
        prior: bool = False,
        start: float | None = None,
    ) -> "DataArray":
        """Draw each subject's survival curve, or its censoring curve.

        Args:
            X: The features, with the columns that were fitted.
            times: The times at which to give the curves. By default they are ``times_``.
            curve: ``"event"`` or ``"censoring"``.
            prior: Whether to draw from the prior instead of the posterior.
            start: A time at which the subjects are known to be event-free.

        Returns:
            The draws, as chain x draw x subject x time.
        """
        kind = self._curve_kind(curve)
        draws = self._sample_at(X, kind, times, prior, start)
        return draws.rename("censoring" if kind else "survival")

    def sample_cumulative_incidence(
        self,
        X: Table,
        times: Times | None = None,
        cause: Hashable | None = None,
        *,
        prior: bool = False,
        start: float | None = None,
    ) -> "DataArray":
        """Draw each subject's cumulative incidence of one cause.

        Args:
            X: The features, with the columns that were fitted.
            times: The times at which to give the curves. By default they are ``times_``.
            cause: One of ``causes_``. By default it is the event of interest.
            prior: Whether to draw from the prior instead of the posterior.
            start: A time at which the subjects are known to be event-free.

        Returns:
            The draws, as chain x draw x subject x time.
        """
        kind = self._kind_of(self.causes_[0] if cause is None else cause)
        return (1 - self._sample_at(X, kind, times, prior, start)).rename("incidence")

    def sample_median(self, X: Table, *, prior: bool = False) -> "DataArray":
        """Draw each subject's median survival time.

        Args:
            X: The features, with the columns that were fitted.
            prior: Whether to draw from the prior instead of the posterior.

        Returns:
            The draws, as chain x draw x subject. A median that is not reached in follow-up is
            infinite.
        """
        draws = self._sample(X, 0, prior, lambda c, _: median_of(self.times_, c))
        return self._known_medians(draws.rename("median"))

    def sample_restricted_mean(
        self, X: Table, horizon: float | None = None, *, prior: bool = False
    ) -> "DataArray":
        """Draw each subject's restricted mean survival time, ``E(min(T, horizon) | x)``.

        Args:
            X: The features, with the columns that were fitted.
            horizon: The time up to which life is counted. By default it is the last follow-up.
            prior: Whether to draw from the prior instead of the posterior.

        Returns:
            The draws, as chain x draw x subject.
        """
        end = self._horizon(horizon)
        if self.reflected_:
            draws = self._sample(X, 0, prior, lambda c, _: self._area(c, c, end))
        else:
            features, index = self._features(X)
            areas = np.concatenate(list(self._areas(features, end, prior)), axis=1)
            draws = self._labelled(areas, subject=index.to_flat_index().to_numpy())
        return draws.rename("restricted_mean")

    def sample_times(
        self,
        X: Any,
        *,
        curve: str = "event",
        after: Column | None = None,
        prior: bool = False,
        random_state: Seed = 0,
    ) -> "DataArray":
        """Draw predictive event or censoring times: one for each subject under each draw.

        Args:
            X: The features, with the columns that were fitted.
            curve: ``"event"`` or ``"censoring"``.
            after: For each subject, a time that it is known to have outlived.
            prior: Whether to draw from the prior instead of the posterior.
            random_state: The seed of the times.

        Returns:
            The times, as chain x draw x subject. Infinity means after the last follow-up.
        """
        kind = self._curve_kind(curve)
        rng = generator(random_state, kind)
        outlived = np.full(len(X), -np.inf)
        if after is not None:
            outlived = non_negative(align(after, len(X), index_of(X), "after"), "after")

        def invert(curves: np.ndarray, rows: np.ndarray) -> np.ndarray:
            passed = np.searchsorted(self.times_, outlived[rows], "right")
            reached = np.where(passed > 0, curves[:, np.arange(len(rows)), passed - 1], 1)
            level = reached * rng.uniform(size=reached.shape)
            return np.append(self.times_, np.inf)[
                np.maximum((curves > level[..., None]).sum(-1), passed)
            ]

        return self._sample(X, kind, prior, invert).rename(f"{curve}_time")

    def _averages(
        self, features: Features, groups: np.ndarray, times: np.ndarray, prior: bool
    ) -> np.ndarray:
        """Return each group's average survival curve, as draw x group x time.

        Only one chunk of subjects has its curves in memory at a time.
        """
        sizes, total = np.bincount(groups), np.zeros(())
        for rows, values in self._known_chunks(features, 0, times, prior, None):
            shares = (groups[rows] == np.arange(len(sizes))[:, None]) / sizes[:, None]
            unknown = np.isnan(values[0])  # A NaN must not spread to the other groups.
            chunk_part = shares @ np.where(unknown, 0, values)
            total = total + np.where(shares @ unknown > 0, np.nan, chunk_part)
        return total

    def sample_average_survival(
        self, X: Table, times: Times | None = None, *, by: Any = None, prior: bool = False
    ) -> "DataArray":
        """Draw the average survival curve of these subjects, or of each group of them.

        The subjects are taken as given: the draws hold no uncertainty about who they are.

        Args:
            X: The features of the subjects to average over.
            times: The times at which to give the curves. By default they are ``times_``.
            by: A group's label for each subject, or the name of a column of X.
            prior: Whether to draw from the prior instead of the posterior.

        Returns:
            The draws, as chain x draw x time or, with ``by``, as chain x draw x group x time.
        """
        frame = as_frame(X)
        wanted_times = self._times(times)
        name = None
        if by is not None and np.ndim(by) == 0:
            name = choose("by", by, {column: column for column in frame.columns})
            by = frame[name]
            X = X if name in self.encoder_.names else frame.drop(columns=[name])
        features = self._features(X)[0]
        if by is None:
            values = self._averages(features, np.zeros(len(features), int), wanted_times, prior)
            return self._labelled(values[:, 0], time=wanted_times).rename("survival")
        groups, labels = read_labels(by, "by", len(frame), index_of(X))
        values = self._averages(features, groups, wanted_times, prior)
        draws = self._labelled(values, group=np.asarray(labels), time=wanted_times).rename(
            "survival"
        )
        if name is not None:
            draws["group"].attrs["long_name"] = str(name)
        return draws

    def sample_contrast(
        self, X: Table, other: Table, times: Times | None = None, *, prior: bool = False
    ) -> "DataArray":
        """Draw the average survival curve of ``X`` less that of ``other``, under the same draws.

        Args:
            X: The features of the first set of subjects.
            other: The features of the subjects that they are compared with.
            times: The times at which to give the difference. By default they are ``times_``.
            prior: Whether to draw from the prior instead of the posterior.

        Returns:
            The draws, as chain x draw x time.
        """
        wanted_times = self._times(times)
        first, second = (self._features(rows)[0] for rows in (X, other))
        both = replace(first, values=np.concatenate([first.values, second.values]))
        means = self._averages(
            both, np.repeat([0, 1], [len(first), len(second)]), wanted_times, prior
        )
        return self._labelled(means[:, 0] - means[:, 1], time=wanted_times).rename("difference")

    def effects(
        self, features: Any = None, *, regression: str | None = None, level: float = 0.9
    ) -> pd.DataFrame:
        """Tabulate each feature's hazard or odds ratio in its own units, with credible limits.

        A factor's levels are compared with its first level. A numeric feature's ratio is per unit,
        between its quartiles. Each ratio is a geometric mean over follow-up and over a sample of
        the training subjects, with their other features as they are. For a hazard, the sample is of
        subjects who had that kind of exit.

        Args:
            features: The names of the features to report. By default all are reported.
            regression: The name of a regression in ``summary_``. By default ``"event_hazard"``.
            level: The share of the posterior between the limits.

        Returns:
            A row for each comparison, with the posterior median ``hazard_ratio`` (or
            ``odds_ratio``, if the regression is not of a hazard), ``ci_low``, ``ci_high``, and
            ``against``, which says what is compared.
        """
        regressions, names = drawn.regressions_of(self._drawn()), self.encoder_.names
        assert self.training_ is not None
        if regression is None:
            # Global stacking has no hazards if it was loaded from a file before format version 4.
            regression = "event_hazard" if "event_hazard" in regressions else "event_times"
        fit, number = choose("regression", regression, regressions)
        wanted: list[Hashable] = list(names)
        if features is not None:
            wanted = list(features) if np.ndim(features) else [features]
        if unknown := [name for name in wanted if name not in names]:
            raise InputError(f"features has {listing(unknown)}, but X had {listing(names, 10)}.")
        is_hazard = regression.endswith("_hazard")
        level = number_in(level, "level", 0, 1, "()")
        return effect_table(fit, number, is_hazard, self.encoder_, self.training_, wanted, level)

    def to_arviz(self, curve: str = "event", *, random_state: Seed = 0) -> "DataTree":
        """Export the fit for ArviZ's diagnostics, predictive checks and model comparison.

        Args:
            curve: Whose log-likelihood and predictive times to give: ``"event"`` or
                ``"censoring"``. The log-likelihood is by subject or, with clusters, by cluster.
            random_state: The seed of the predictive times.

        Returns:
            A ``DataTree`` with the posterior, the prior, predictive times, the data and log
            densities. Parameters are named ``regression.site``, and the data's variable is
            ``time``.
        """
        curves, kind = self._drawn(), self._curve_kind(curve)
        assert self.training_ is not None
        from bayesstack.survival.workflow import datatree

        with display("auto"):
            rng = generator(random_state, kind)
            return datatree(curves, self.training_, bool(kind), self.reflected_, rng)
