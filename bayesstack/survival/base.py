"""The interface that every curve estimator shares.

``CurveEstimator`` validates the user's data, leaves the fit to a subclass, and turns the subclass's
arrays of curves into labelled tables, medians and restricted means.

Those arrays are kind x subject x time, where a *kind* is a position on the first axis. Kind 0 is
survival, and kind 1 is the censoring curve in a model that has one. If causes compete, the last
kinds are one minus each cause's cumulative incidence, and negative numbers index them.
"""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Literal, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesstack.compute.chunks import row_chunks
from bayesstack.compute.threads import on_all_cores
from bayesstack.core.risk_table import RiskTable, step_values
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.clusters import clusters_of, information_share
from bayesstack.data.features import Encoder, as_frame
from bayesstack.data.leaks import refuse_leaks
from bayesstack.data.outcome import has_roles, read_survival, require_events
from bayesstack.data.status import code_of, status_label
from bayesstack.data.values import align, index_of, number_in, read_times, read_weights, seed_of
from bayesstack.errors import InputError, choose, warn
from bayesstack.estimator import Estimator
from bayesstack.hints import Column, OutcomeLike, Table, Times
from bayesstack.limits import check_memory
from bayesstack.metrics.predictions import held_level, risk_of
from bayesstack.metrics.ranks import concordance_of
from bayesstack.metrics.subjects import for_cause
from bayesstack.survival.tails import Tail, is_flat

type Reader = Callable[[Features], np.ndarray]
type Steps = np.ndarray | slice
"""Increasing positions in ``times_``, which include the last."""

EVERY_STEP = slice(None)

HALF = 0.5 + 1e-12
"""A curve at or below this has reached one half. The margin stops rounding from moving a median."""


def median_of(grid: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Return the first time at which each curve is at most one half, or infinity if none is."""
    return np.append(grid, np.inf)[(curves > HALF).sum(-1)]


def area_under(grid: np.ndarray, curves: np.ndarray, horizon: float) -> np.ndarray:
    """Return the area under each step curve from 0 to the horizon."""
    ends = np.minimum(np.append(grid, np.inf), horizon)
    return ends[0] + curves @ np.diff(ends)


def emptied_times(table: RiskTable, censoring: bool = False) -> np.ndarray:
    """Return the times, before the last, at which everyone at risk had an event.

    With ``censoring``, they are instead the times at which everyone at risk was censored.
    """
    hazard = table.hazards[-1] if censoring else table.any_hazard
    return table.times[:-1][(hazard[:-1] == 1) & np.isfinite(table.times[1:])]


def warn_if_risk_set_empties(table: RiskTable) -> None:
    """Warn if everyone at risk had the event at a time before the last follow-up.

    This can happen under truncation, and the curve is then not identified past that time.
    """
    if (emptied := emptied_times(table)).size:
        warn(
            f"Everyone at risk at time {abs(emptied[0]):g} had the event then, so the data say "
            "nothing about survival across it. Predict with start=, a time at which more subjects "
            "are under observation."
        )


class CurveEstimator(Estimator):
    """The base class of every model of survival curves.

    Curves are right-continuous step functions. They step at ``times_``, and are 1 before the first
    of those times. With competing causes, survival means being free of them all.

    The last of ``times_`` is the last follow-up, and every estimator's ``tail`` says what lies past
    it. With ``None``, a curve that has not reached 0 is NaN there, and an area under it is refused.
    With ``"flat"`` there are no more events, so a curve keeps its last value.

    A subclass implements ``_fit``, which sets ``times_``, and ``_curves``.

    Attributes:
        times_: The times at which the curves step, in increasing order.
        causes_: The user's code for each cause, with the event of interest first. It holds only 1
            if no causes compete.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.CoxNet(0).fit(X, y)
        >>> model.predict_survival_function(X[:3], times=[0.5, 1]).shape
        (3, 2)
    """

    tail: str | None = None
    times_: np.ndarray
    causes_: np.ndarray = np.array([1])
    # This says whether the encoding leaves out each factor's first level, as its reference.
    _reference_level = False
    # This says whether the total weight sets how far the fit follows the data. If so, the weights
    # of clustered rows are scaled down to the information that they hold.
    _judges_evidence = False

    def _fit(self, sample: Sample, outcome: Survival) -> None:
        """Fit the model to the subjects with positive weight, and set ``times_``."""
        raise NotImplementedError

    def _curves(self, features: Features) -> np.ndarray:
        """Return the curves at ``times_``, as kind x subject x time.

        The first kind is survival. If causes compete, the last kinds are one minus each cause's
        incidence. For ``as_function``, this must also take features whose values are a traced JAX
        array.
        """
        raise NotImplementedError

    def _curves_after(self, features: Features, start: float) -> np.ndarray:
        """Return the curves of ``_curves``, conditional on being event-free at ``start``."""
        curves = self._curves(features)
        reached = step_values(self.times_, curves, np.array([start]))
        if not (reached[0] > 0).all():
            raise InputError(f"start is {start:g}, which some subjects have no chance of reaching.")
        return 1 - ((reached - curves) / reached[0]).clip(0, 1)

    def _reader(self, rows: int, start: float | None, steps: Steps) -> Reader:
        """Return the function that gives the curves of each chunk, which has so many rows.

        The curves are at ``times_[steps]``. A subclass may prepare here what all the chunks need,
        and may save the work of the other steps.
        """
        curves_of = self._curves if start is None else partial(self._curves_after, start=start)
        return lambda features: curves_of(features)[..., steps]

    def _outcome(self, y: Any) -> Survival:
        return read_survival(y)

    def _read(
        self, X: Any, y: Any, sample_weight: Any, cluster: Any
    ) -> tuple[Encoder, Sample, Survival]:
        """Validate and encode the arguments of ``fit``."""
        encoder, features = Encoder.fit(X, reference_level=self._reference_level)
        index = index_of(X)
        outcome = self._outcome(align(y, len(features), index, "y"))
        index = index_of(y) if index is None else index
        weight = read_weights(sample_weight, len(features), index)
        require_events(outcome, weight)
        refuse_leaks(features, outcome)
        seed = seed_of(getattr(self, "random_state", 0))
        cluster_numbers = clusters_of(cluster, features.values, outcome, index)
        if cluster is not None and cluster_numbers is not None and self._judges_evidence:
            weight = weight * information_share(features.values, outcome, weight, cluster_numbers)
        return encoder, Sample.whole(features, weight, index, seed, cluster_numbers), outcome

    def fit(
        self,
        X: Table | None,
        y: OutcomeLike,
        sample_weight: Column | None = None,
        cluster: Column | Literal[False] | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: The features, as a DataFrame or a 2-D array. Only ``KaplanMeier`` takes ``None``.
            y: A censored outcome; see ``surv``.
            sample_weight: Frequency weights. A weight of 2 counts as two subjects, except under
                Efron's rule for ties: see ``CoxNet``.
            cluster: A label for each row, shared by rows that are not independent. Any folds take
                whole clusters. By default they keep copied rows together; ``False`` stops that.

        Returns:
            This estimator, fitted.
        """
        is_flat(self.tail)  # This refuses an invalid setting before any work is done.
        encoder, sample, outcome = self._read(X, y, sample_weight, cluster)
        kept = np.flatnonzero(sample.weight > 0)
        self._fit(sample[kept], outcome[kept])
        has_text = any(isinstance(code, str) for code in outcome.causes)
        self.causes_ = np.array(outcome.causes, object if has_text else int)
        self.encoder_ = encoder
        return self

    def _features(self, X: Any) -> tuple[Features, pd.Index]:
        """Return X encoded as it was in fitting, and the labels of its rows."""
        self._require_fitted()
        frame = self.encoder_.select(X)
        return self.encoder_.transform(frame), frame.index

    def _summarise(
        self,
        X: Any,
        summary: Callable[[np.ndarray], np.ndarray],
        start: float | None = None,
        steps: Steps = EVERY_STEP,
    ) -> tuple[Any, pd.Index]:
        """Return a summary of each subject's curves, and the subjects' labels.

        Each core has the curves of only one chunk of subjects in memory at a time.
        """
        features, index = self._features(X)
        # The second argument is a rough count of the numbers that one subject needs in memory.
        chunks = row_chunks(len(features), 4 * len(self.times_) + 8 * features.values.shape[1])
        after = None if start is None else self._start_at(start)
        curves_of = self._reader(len(chunks[0][0]), after, steps)

        def summarised(rows: np.ndarray, count: int) -> np.ndarray:
            return summary(curves_of(features[rows])[:, :count])

        return np.concatenate(on_all_cores([partial(summarised, *c) for c in chunks])), index

    def _times(self, times: Any) -> np.ndarray:
        self._require_fitted()
        return self.times_ if times is None else read_times(times)

    def _start_at(self, start: float) -> float:
        return number_in(start, "start", 0, float(self.times_[-1]), "[)")

    def _kind_of(self, cause: Any) -> int:
        """Return the kind of curve that is one minus this cause's incidence."""
        self._require_fitted()
        count = len(self.causes_)
        kinds = {
            code: k - count if count > 1 else 0 for k, code in enumerate(self.causes_.tolist())
        }
        return choose("cause", code_of(status_label(cause)), kinds)

    def _horizon(self, horizon: float | None) -> float:
        self._require_fitted()
        last = float(self.times_[-1])
        return last if horizon is None else number_in(horizon, "horizon", 0, np.inf, "[)")

    def _counts(self) -> RiskTable | None:
        """Return the marginal risk table if the curves reach 0 wherever Kaplan-Meier's does."""
        return None

    def _tail(self, start: float | None = None, censoring: bool = False) -> Tail:
        """Return where the curves are unknown, for subjects who are event-free at ``start``."""
        self._require_fitted()
        if is_flat(self.tail):
            return Tail()
        last, table = float(self.times_[-1]), self._counts()
        if table is None:
            return Tail(last)
        gaps = self.times_[np.searchsorted(self.times_, emptied_times(table, censoring))]
        after = -np.inf if start is None else self._start_at(start)
        return Tail(last, float(gaps[gaps > after].min(initial=np.inf)))

    def _functions(
        self, X: Any, times: Any, kinds: Sequence[int], start: float | None = None
    ) -> list[pd.DataFrame]:
        """Return a subjects x times table for each of the given kinds of curve.

        The censoring curve must be asked for alone, since its tail differs from the others'.
        """
        wanted_times = self._times(times)
        censoring = kinds[0] == 1
        rows = 1 if X is None else len(as_frame(X))
        tail = self._tail(start, censoring)
        size = (2 + len(kinds)) * rows * len(wanted_times)
        check_memory(size, "These curves", "Ask for fewer subjects or times.")

        # Only the step that each time has reached is needed, and the last one for the tail.
        passed = np.searchsorted(self.times_, np.append(wanted_times, np.inf), "right")
        steps = np.unique((passed - 1).clip(0))

        def at_times(curves: np.ndarray) -> np.ndarray:
            stepped = step_values(self.times_[steps], curves[list(kinds)], wanted_times)
            return tail.applied(stepped, curves[int(censoring), :, -1:], wanted_times).swapaxes(
                0, 1
            )

        values, index = self._summarise(X, at_times, start, steps)
        if np.isnan(values).any():
            tail.warn()
        columns = pd.Index(wanted_times, name="time")
        tables = [pd.DataFrame(of_kind, index, columns) for of_kind in values.swapaxes(0, 1)]
        for kind, table in zip(kinds, tables, strict=True):
            # The scores in ``metrics`` check this label of the causes that a table is for.
            if len(causes := self.causes_.tolist()) > 1 and kind <= 0:
                table.attrs["causes"] = [causes[kind]] if kind else causes
        return tables

    def _area(self, curves: np.ndarray, survival: np.ndarray, horizon: float) -> np.ndarray:
        """Return the area under curves up to a horizon. Refuse if any is unknown before it."""
        self._require_known(survival[..., -1], horizon)
        return area_under(self.times_, curves, horizon)

    def _require_known(self, last_survival: np.ndarray, horizon: float) -> None:
        """Refuse a horizon before which any curve, with these last values, is unknown."""
        tail = self._tail()
        if np.isnan(tail.applied(last_survival, last_survival, np.array(horizon))).any():
            raise tail.refusal("horizon", horizon)

    def _known_medians[T](self, medians: T) -> T:
        """Put NaN in a Series or DataArray where only a gap in follow-up brought a curve down."""
        tail, values = self._tail(), cast(Any, medians)
        if not (unknown := np.isfinite(values) & (values >= tail.gap)).any():
            return medians
        tail.warn()
        return values.where(~unknown)

    def predict_survival_function(
        self, X: Table | None, times: Times | None = None, *, start: float | None = None
    ) -> pd.DataFrame:
        """Predict each subject's survival curve, ``P(T > t | x)``.

        Args:
            X: The features, with the columns that were fitted.
            times: The times at which to give the curves. By default they are ``times_``.
            start: A time at which the subjects are known to be event-free. The curves are then
                conditional on that.

        Returns:
            A table of subjects x times. For scikit-survival's Brier scorer, see ``StepFunctions``.
        """
        return self._functions(X, times, [0], start)[0]

    def predict_cumulative_incidence(
        self,
        X: Table | None,
        times: Times | None = None,
        cause: Hashable | None = None,
        *,
        start: float | None = None,
    ) -> pd.DataFrame:
        """Predict each subject's cumulative incidence, ``P(T <= t, cause | x)``.

        Args:
            X: The features, with the columns that were fitted.
            times: The times at which to give the curves. By default they are ``times_``.
            cause: Your own code for a cause, which is one of ``causes_``. By default all are given.
            start: A time at which the subjects are known to be event-free.

        Returns:
            A table of subjects x times. With no ``cause``, its columns are (cause, time).
        """
        causes = self.causes_.tolist() if cause is None else [cause]
        tables = [1 - t for t in self._functions(X, times, list(map(self._kind_of, causes)), start)]
        if cause is not None:
            return tables[0]
        return pd.concat(tables, axis=1, keys=causes, names=["cause"])

    def predict_cumulative_hazard_function(
        self, X: Table | None, times: Times | None = None
    ) -> pd.DataFrame:
        """Predict each subject's cumulative hazard, ``-log P(T > t | x)``.

        Args:
            X: The features, with the columns that were fitted.
            times: The times at which to give the hazards. By default they are ``times_``.

        Returns:
            A table of subjects x times. Where survival is 0 it has about 708, not infinity.
        """
        survival = self.predict_survival_function(X, times)
        return survival.clip(lower=np.finfo(float).tiny).pipe(np.log).abs()

    def predict_median(self, X: Table | None) -> pd.Series:
        """Predict the median: the first time at which a subject's curve is at most one half.

        Args:
            X: The features, with the columns that were fitted.

        Returns:
            Each subject's median, which is infinite if the curve does not fall that far.
        """
        values, index = self._summarise(X, lambda c: median_of(self.times_, c[0]))
        return self._known_medians(pd.Series(values, index=index, name="median"))

    def predict_restricted_mean(self, X: Table | None, horizon: float | None = None) -> pd.Series:
        """Predict the restricted mean survival time, ``E(min(T, horizon) | x)``.

        Args:
            X: The features, with the columns that were fitted.
            horizon: The time up to which life is counted. By default it is the last follow-up.

        Returns:
            The area under each subject's survival curve up to the horizon.
        """
        end = self._horizon(horizon)
        values, index = self._summarise(X, lambda c: self._area(c[0], c[0], end))
        return pd.Series(values, index=index, name="restricted_mean")

    def predict_time_lost(
        self, X: Table | None, horizon: float | None = None, cause: Hashable | None = None
    ) -> pd.Series:
        """Predict the mean time that each subject loses to a cause before a horizon.

        Args:
            X: The features, with the columns that were fitted.
            horizon: The time up to which loss is counted. By default it is the last follow-up.
            cause: One of ``causes_``. By default it is the event of interest.

        Returns:
            The area under each subject's cumulative incidence of that cause, up to the horizon.
        """
        end = self._horizon(horizon)
        kind = self._predicted_kind() if cause is None else self._kind_of(cause)
        time_free, index = self._summarise(X, lambda c: self._area(c[kind], c[0], end))
        return pd.Series(end - time_free, index=index, name="time_lost")

    def predict(self, X: Table | None) -> np.ndarray:
        """Predict a risk score: the mean time lost before the last follow-up.

        If causes compete, it is the time lost to the event of interest.

        Args:
            X: The features, with the columns that were fitted.

        Returns:
            A score for each subject, where higher is riskier.
        """
        return held_level(self).predict_time_lost(X).to_numpy(copy=True)

    def _predicted_kind(self) -> int:
        """Return the kind of curve that ``predict`` summarises."""
        return self._kind_of(self.causes_[0])

    @property
    def encoded_labels_(self) -> tuple[str, ...]:
        """The name of each column that ``encode`` gives, such as ``grade=2``."""
        self._require_fitted()
        return self.encoder_.labelled(None).labels

    def encode(self, X: Table | None) -> np.ndarray:
        """Encode features as the model sees them.

        Numbers keep their own units, factors become indicators, and missing values are filled in.

        Args:
            X: The features, with the columns that were fitted.

        Returns:
            An array of subjects x encoded columns, which ``encoded_labels_`` names.
        """
        return self._features(X)[0].values

    def as_function(self, times: Times | None = None) -> Callable[[Any], jax.Array]:
        """Return ``predict_survival_function`` as a pure JAX function.

        The function suits ``grad``, ``vmap`` and ``jit``, and computes in JAX's own precision.
        Trees are step functions, so they add nothing to a gradient. Any warning about times past
        the last follow-up comes now, and not when the function is called.

        Args:
            times: The times at which to give the curves. By default they are ``times_``.

        Returns:
            A function from the rows of ``encode`` to an array of subjects x times. Given one row,
            it returns that subject's curve.
        """
        wanted_times = self._times(times)
        fitted = copy.copy(self)  # A later fit must not change the function.
        position = np.searchsorted(self.times_, wanted_times, "right").astype(np.int32)
        width = len(self.encoded_labels_)
        tail = self._tail()

        @jax.jit
        def survival(x: jax.Array) -> jax.Array:
            if x.ndim not in (1, 2) or x.shape[-1] != width:
                raise InputError(f"x has shape {x.shape}. Give rows of encode(X), {width} wide.")
            # JAX remembers the precision in which it first read an array, so each trace has copies.
            rows, model = jnp.atleast_2d(x).astype(float), copy.deepcopy(fitted)
            with jax.default_matmul_precision("highest"):
                curves = model._curves(model.encoder_.labelled(rows))[0]
            stepped = jnp.pad(curves, ((0, 0), (1, 0)), constant_values=1)[:, position]
            values = jnp.asarray(tail.applied(stepped, stepped, wanted_times))
            return values if x.ndim == 2 else values[0]

        jax.eval_shape(survival, np.zeros(width))  # This refuses a model that cannot be traced.
        if tail.reaches(wanted_times):
            tail.warn()
        return survival

    def score(
        self,
        X: Table | None,
        y: OutcomeLike,
        sample_weight: Column | None = None,
        *,
        cause: Hashable | None = None,
    ) -> float:
        """Score the model by Harrell's concordance of ``predict``.

        If causes compete, subjects are ranked by the time that they lose to one cause.

        Args:
            X: The features, with the columns that were fitted.
            y: These subjects' censored outcome.
            sample_weight: A weight for each subject.
            cause: With competing causes, the one to score. By default it is the event of interest.

        Returns:
            The concordance, where 0.5 is chance and 1 is a perfect ranking.
        """
        outcome = for_cause(self._outcome(align(y, len(self.encode(X)), index_of(X), "y")), cause)
        if cause is None and not has_roles(y):
            outcome, risk = outcome.any_cause(), risk_of(self, X)
        else:
            risk = risk_of(self, X, outcome.causes[0])
        weight = read_weights(sample_weight, len(risk), index_of(X))
        return self._concordance(outcome, risk, weight)

    def _concordance(self, outcome: Survival, risk: np.ndarray, weight: np.ndarray) -> float:
        return concordance_of(outcome, risk, weight).estimate
