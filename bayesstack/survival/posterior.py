"""The methods that a stacking estimator offers once its learner is Bayesian.

``Stacking`` inherits them, since users call them on the model. They only validate the arguments and
label the answers. ``curve_draws`` draws the curves, ``effects`` finds the ratios, and ``workflow``
makes the export to ArviZ. ``base`` explains the *kinds* of curve.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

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
from bayesstack.progress import display
from bayesstack.survival import drawn
from bayesstack.survival.base import HALF, CurveEstimator
from bayesstack.survival.curve_draws import CurveDraws
from bayesstack.survival.effects import effect_table
from bayesstack.survival.replicates import TrainingData
from bayesstack.survival.stacked.stacked_curves import StackedCurves

if TYPE_CHECKING:
    from xarray import DataArray, DataTree

_CURVES = {"event": 0, "censoring": 1}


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

    def _draws(self, prior: bool = False) -> CurveDraws:
        """Return the posterior or prior draws of the curves. Refuse a fit that has none."""
        self._require_fitted()
        if not isinstance(self.curves_.posterior, PosteriorFit):
            raise InputError(
                "This model has no posterior. Fit it with learner=bs.learners.Bayesian()."
            )
        curves = drawn.with_fits(self.curves_, PosteriorFit.prior) if prior else self.curves_
        reflected_grid = self._grid() if self.reflected_ else None
        return CurveDraws(curves, self.times_, len(self.causes_) > 1, reflected_grid)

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

    def _sample_at(
        self, X: Any, kind: int, times: Any, prior: bool, start: float | None
    ) -> "DataArray":
        """Return labelled draws of one kind of curve at the given times."""
        wanted_times = self._times(times)
        features, index = self._features(X)
        draws = self._draws(prior)
        check_memory(
            2 * draws.count * len(index) * len(wanted_times),
            "These draws",
            "Ask for fewer subjects or times.",
        )
        if start is not None and self.reflected_:
            raise InputError("A retrospective fit's draws take no start.")
        after = -np.inf if start is None else self._start_at(start)
        chunks = draws.known_chunks(
            features, kind, wanted_times, self._tail(start, kind == 1), after
        )
        parts = [values for _, values in chunks]
        subjects = index.to_flat_index().to_numpy()
        return draws.labelled(np.concatenate(parts, axis=1), subject=subjects, time=wanted_times)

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
        features, index = self._features(X)
        draws = self._draws(prior)
        halves = np.broadcast_to(HALF, (draws.count, len(index)))
        medians = draws.times_of_fall(features, 0, np.full(len(index), -np.inf), halves)
        subjects = index.to_flat_index().to_numpy()
        return self._known_medians(draws.labelled(medians, subject=subjects).rename("median"))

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
        features, index = self._features(X)
        curves = self._draws(prior)
        areas, last_survival = curves.areas(features, end)
        self._require_known(last_survival, end)
        subjects = index.to_flat_index().to_numpy()
        return curves.labelled(areas, subject=subjects).rename("restricted_mean")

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
        features, index = self._features(X)
        draws = self._draws(prior)
        chances = rng.uniform(size=(draws.count, len(index)))
        times = draws.times_of_fall(features, kind, outlived, chances)
        subjects = index.to_flat_index().to_numpy()
        return draws.labelled(times, subject=subjects).rename(f"{curve}_time")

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
        draws, tail = self._draws(prior), self._tail()
        if by is None:
            values = draws.averages(features, np.zeros(len(features), int), wanted_times, tail)
            return draws.labelled(values[:, 0], time=wanted_times).rename("survival")
        groups, labels = read_labels(by, "by", len(frame), index_of(X))
        values = draws.averages(features, groups, wanted_times, tail)
        averages = draws.labelled(values, group=np.asarray(labels), time=wanted_times)
        if name is not None:
            averages["group"].attrs["long_name"] = str(name)
        return averages.rename("survival")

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
        groups = np.repeat([0, 1], [len(first), len(second)])
        draws = self._draws(prior)
        means = draws.averages(both, groups, wanted_times, self._tail())
        return draws.labelled(means[:, 0] - means[:, 1], time=wanted_times).rename("difference")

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
        regressions, names = drawn.regressions_of(self._draws().curves), self.encoder_.names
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
        curves, kind = self._draws().curves, self._curve_kind(curve)
        assert self.training_ is not None
        from bayesstack.survival.workflow import datatree

        with display("auto"):
            rng = generator(random_state, kind)
            return datatree(curves, self.training_, bool(kind), self.reflected_, rng)
