"""The two stacking estimators, ``GlobalStacking`` and ``LocalStacking``.

Stacking estimates survival curves by binary regressions on rows that are pooled over a grid of
times, so that any classifier can serve. These classes validate the settings and label the results,
and ``stacked.stacker.Stacker`` does the fitting.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesstack.compute.arrays import bucket, pad, take
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import call
from bayesstack.core.risk_table import MOST_STEPS, RiskTable, thinned_times
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.episodes import are_episodes
from bayesstack.data.outcome import read_survival
from bayesstack.data.values import number_in, read_times, seed_number
from bayesstack.errors import InputError, choose
from bayesstack.hints import Seed, Table, Times
from bayesstack.learners.outside import as_solver
from bayesstack.metrics.ranks import concordance_of
from bayesstack.progress import display, stage
from bayesstack.survival import coarse
from bayesstack.survival.base import EVERY_STEP, Reader, Steps, warn_if_risk_set_empties
from bayesstack.survival.posterior import PosteriorCurves
from bayesstack.survival.replicates import TrainingData
from bayesstack.survival.stacked.regressions import Bins
from bayesstack.survival.stacked.stacker import Stacker
from bayesstack.survival.summary import stacking_table

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from bayesstack.learners.base import Learner

# This is the smallest ``bin_size`` that is accepted. It bounds the number of quantiles.
_LEAST_BIN_SIZE = 1e-6
# A grid is padded to at least this length, so that small cohorts share compiled code.
_SHORTEST_GRID = 32


def _padded(times: np.ndarray) -> np.ndarray:
    """Repeat the last of some times, so that similar numbers of them share compiled code."""
    return pad(times, bucket(len(times), _SHORTEST_GRID), mode="edge")


class Stacking(PosteriorCurves):
    """The base of ``GlobalStacking`` and ``LocalStacking``.

    Both estimate the curve of censoring as well as that of the event. With a ``learners.Bayesian``
    learner, they also have the draws of ``PosteriorCurves``.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.LocalStacking(bs.learners.Linear()).fit(X, y)
        >>> model.summary_["regression"].unique().tolist()
        ['event_hazard', 'censoring_hazard']
    """

    _method: ClassVar[str]
    _judges_evidence = True
    episodes_ = False
    may_interpolate_ = False  # A model from an earlier file has no value of its own.
    form = "product"
    learner: Any
    bin_size: float | None
    time_basis: str
    direction: str
    random_state: Seed
    grid: Any

    @property
    def retrospective(self) -> bool:
        """Whether the data are right-truncated."""
        return choose("direction", self.direction, {"prospective": False, "retrospective": True})

    def _outcome(self, y: Any) -> Survival:
        return read_survival(y, retrospective=self.retrospective)

    def _bins(self) -> Bins:
        """Return the rule that places the knots: the times at which the regressions are pooled."""
        if self.grid is not None:
            times = read_times(self.grid, "grid")
            return Bins(None, tuple(np.unique(-times if self.retrospective else times).tolist()))
        if self.bin_size is None:
            return Bins(None, None)
        return Bins(number_in(self.bin_size, "bin_size", _LEAST_BIN_SIZE, 1), None)

    def stacker(self) -> Stacker:
        """Validate this estimator's settings.

        Returns:
            The ``Stacker`` that fits curves to arrays under those settings.
        """
        dummy = choose("time_basis", self.time_basis, {"continuous": False, "dummy": True})
        form = choose("form", self.form, {"product": "product", "exp": "exp"})
        seed = 0 if self.random_state is None else seed_number(self.random_state)
        return Stacker(as_solver(self.learner), self._method, self._bins(), dummy, form, seed)

    def _fit(self, sample: Sample, outcome: Survival) -> None:
        self.episodes_ = are_episodes(outcome, sample.cluster)
        if self.episodes_ and self._method == "global":
            raise InputError(
                "Each cluster's rows are (start, stop] intervals of one subject, which global "
                "stacking cannot take. Use LocalStacking, CoxNet or bs.landmark."
            )
        # Reversing time turns right truncation into left truncation.
        fitted_outcome = outcome.reflected() if self.retrospective else outcome
        with display("auto"), stage("Fitting survival curves"):
            # The sample already has this estimator's seed.
            stacker = replace(self.stacker(), seed=0, fits_censoring=not self.episodes_)
            self.curves_ = stacker.fit(sample, fitted_outcome, sample.weight[None])
        warn_if_risk_set_empties(take(self.curves_.tables, 0))
        uses_every_time = self.bin_size is None and self.grid is None
        self.times_ = thinned_times(outcome.time, len(outcome) if uses_every_time else MOST_STEPS)
        self.reflected_ = self.retrospective
        # A coarse grid would hide the order of competing causes. It needs both curves, in time's
        # usual direction, and knots that are few.
        is_special = uses_every_time or self.reflected_ or self.episodes_
        self.may_interpolate_ = outcome.cause is None and not is_special
        # The log-likelihood of each subject needs the data, so only a Bayesian fit keeps them.
        self.training_ = None
        if self.curves_.posterior is not None:
            labels = sample.index
            if labels is None or not labels.is_unique:
                labels = pd.RangeIndex(sample.height)
            labels = labels[sample.subjects].to_flat_index()
            self.training_ = TrainingData(
                sample.features, fitted_outcome, sample.weight, labels, sample.cluster
            )

    def _counts(self) -> RiskTable | None:
        return None if self.reflected_ else take(self.curves_.tables, 0)

    def _grid(self) -> np.ndarray:
        return _padded(-self.times_[::-1] if self.reflected_ else self.times_)

    def _on_times(self, curves: np.ndarray) -> np.ndarray:
        """Drop the grid's padding from curves, and undo any reversal of time."""
        curves = curves[..., : len(self.times_)]
        if not self.reflected_:
            return curves
        # P(T > t) is one minus the reflected curve just before -t.
        xp, reflected = curves.__array_namespace__(), curves[..., :1, :, :]
        event = xp.concatenate([1 - reflected[..., -2::-1], 0 * reflected[..., :1]], axis=-1)
        return xp.concatenate([event, xp.ones_like(event)], axis=-3)

    def _curves(self, features: Features) -> np.ndarray:
        return self._reader(len(features), None, EVERY_STEP)(features)

    def _reader(self, rows: int, start: float | None, steps: Steps) -> Reader:
        after = -np.inf if start is None else start
        if self.reflected_ and after >= 0:
            return super()._reader(rows, start, steps)
        if self.may_interpolate_ and coarse.is_worthwhile(self.curves_, self.times_, rows):
            times = self.times_[steps]
            curves_at = coarse.interpolated(self.curves_, self.times_, _padded(times), after)
            steps = slice(len(times))
        else:
            curves_at = self.curves_.on(self._grid(), after)

        def read(features: Features) -> np.ndarray:
            if isinstance(features.values, jax.Array):
                curves = jax.tree.map(jnp.asarray, curves_at(features))(0)
            else:
                curves = map_over(call, np.zeros(1, int), curves_at(features))[0]
            return self._on_times(curves)[..., steps]

        return read

    def _concordance(self, outcome: Survival, risk: np.ndarray, weight: np.ndarray) -> float:
        if self.reflected_:
            return concordance_of(outcome.reflected(), -risk, weight).estimate
        return super()._concordance(outcome, risk, weight)

    def predict_censoring_function(self, X: Table, times: Times | None = None) -> pd.DataFrame:
        """Predict each subject's censoring curve, ``P(C > t | x)``. Events come first in a tie.

        Args:
            X: The features, with the columns that were fitted.
            times: The times at which to give the curves. By default they are ``times_``.

        Returns:
            A table of subjects x times.
        """
        if self.episodes_:
            raise InputError(
                "The end of a (start, stop] row is no censoring, so there is no such curve."
            )
        return self._functions(X, times, [1])[0]

    @property
    def summary_(self) -> pd.DataFrame:
        """A table of each learner's weight and cross-validated log loss, in each regression."""
        self._require_fitted()
        return stacking_table(self.curves_)


class GlobalStacking(Stacking):
    """Survival curves from pooled regressions of ``1{time <= t}`` among events and censorings.

    This is the global stacking of Wolock, Gilbert, Simon and Carone (JCGS 2024). Binary regressions
    estimate q, the chance that the event is seen, and F1 and F0, the distributions of follow-up
    time among events and among censorings. Without late entry, the hazard given x is

        hazard(t) = q dF1(t) / [q {1 - F1(t-)} + (1 - q) {1 - F0(t-)}]

    That hazard is blended with local stacking's, which takes over where subjects like x are not
    followed. Elsewhere a ``SuperLearner`` weighs the two by cross-validation, and a single learner
    keeps the global hazard. With a Bayesian learner, the two take alternate draws.

    Args:
        learner: One of ``learners``, or a scikit-learn estimator. By default ``SuperLearner()``.
        bin_size: The distance between the quantiles of time at which regressions are pooled.
            ``None`` uses every observed time.
        time_basis: ``"continuous"`` for a smooth effect of time, or ``"dummy"`` for a free one.
        form: ``"product"`` for the product integral, or ``"exp"`` for exp(-cumulative hazard).
        direction: ``"prospective"``, or ``"retrospective"`` for right-truncated data, in which
            subjects are seen only when ``time <= entry``.
        random_state: The seed, as a whole number or a JAX key.
        grid: Times to use in place of the quantiles.
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.GlobalStacking(bs.learners.Linear()).fit(X, y)
        >>> model.predict_survival_function(X[:3], times=[0.5, 1]).shape
        (3, 2)
    """

    _method = "global"

    def __init__(
        self,
        learner: "Learner | BaseEstimator | None" = None,
        bin_size: float | None = 0.05,
        time_basis: str = "continuous",
        form: str = "product",
        direction: str = "prospective",
        random_state: Seed = 0,
        grid: Times | None = None,
        tail: str | None = None,
    ) -> None:
        self.learner = learner
        self.bin_size = bin_size
        self.time_basis = time_basis
        self.form = form
        self.direction = direction
        self.random_state = random_state
        self.grid = grid
        self.tail = tail


class LocalStacking(Stacking):
    """Survival curves from a pooled regression of the hazard in each interval of time.

    A subject has a row for each interval in which it is at risk, whose outcome is whether it had
    the event there. One regression gives the discrete hazard, and ``S(t | x) = prod(1 - hazard)``
    up to t. A second regression gives the hazard of censoring. See Wolock, Gilbert, Simon and
    Carone (JCGS 2024).

    Args:
        learner: One of ``learners``, or a scikit-learn estimator. By default ``SuperLearner()``.
        bin_size: The distance between the quantiles of time at which the intervals end. ``None``
            uses every observed time.
        time_basis: ``"continuous"`` for a smooth effect of time, or ``"dummy"`` for a free one.
        direction: ``"prospective"``, or ``"retrospective"`` for right-truncated data, in which
            subjects are seen only when ``time <= entry``.
        random_state: The seed, as a whole number or a JAX key.
        grid: The ends of the intervals, in place of the quantiles.
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.LocalStacking(bs.learners.Linear()).fit(X, y)
        >>> model.predict_censoring_function(X[:3], times=[0.5, 1]).shape
        (3, 2)
    """

    _method = "local"

    def __init__(
        self,
        learner: "Learner | BaseEstimator | None" = None,
        bin_size: float | None = 0.05,
        time_basis: str = "continuous",
        direction: str = "prospective",
        random_state: Seed = 0,
        grid: Times | None = None,
        tail: str | None = None,
    ) -> None:
        self.learner = learner
        self.bin_size = bin_size
        self.time_basis = time_basis
        self.direction = direction
        self.random_state = random_state
        self.grid = grid
        self.tail = tail
