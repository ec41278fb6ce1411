"""The interface that every curve estimator shares."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesstack.compute.chunks import row_chunks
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
from bayesstack.limits import check_memory
from bayesstack.metrics.predictions import held_level, risk_of
from bayesstack.metrics.ranks import concordance_of
from bayesstack.metrics.subjects import for_cause
from bayesstack.survival.step_functions import is_asked_by_scorer, step_functions
from bayesstack.survival.tails import Tail, is_flat


def median_of(grid: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """The first time at which each curve is at most one half; infinity if there is none."""
    return np.append(grid, np.inf)[(curves > 0.5 + 1e-12).sum(-1)]


def area_under(grid: np.ndarray, curves: np.ndarray, horizon: float) -> np.ndarray:
    """The area under each step curve from 0 to the horizon."""
    ends = np.minimum(np.append(grid, np.inf), horizon)
    return ends[0] + curves @ np.diff(ends)


def emptied_times(table: RiskTable, censoring: bool = False) -> np.ndarray:
    """The times before the last at which everyone at risk had an event, or else was censored."""
    hazard = table.hazards[-1] if censoring else table.any_hazard
    return table.times[:-1][(hazard[:-1] == 1) & np.isfinite(table.times[1:])]


def warn_if_risk_set_empties(table: RiskTable) -> None:
    """Under truncation, a curve is not identified past a time at which everyone present fails."""
    if (emptied := emptied_times(table)).size:
        warn(
            f"Everyone at risk at time {abs(emptied[0]):g} had the event then, so the data say "
            "nothing about survival across it. Predict with start=, a time at which more subjects "
            "are under observation."
        )


class CurveEstimator(Estimator):
    """A model of survival curves.

    Curves are right-continuous steps at ``times_``, and are 1 before the first of those times. The
    last is the last follow-up, and every estimator's ``tail`` says what lies past it. With ``None``
    a curve that has not reached 0 is NaN there, and an area under it is refused. With ``"flat"``
    there are no more events, so a curve keeps its last value.

    With competing causes, survival means being free of them all.

    A subclass gives ``_fit``, which sets ``times_``, and ``_curves``.

    Attributes:
        causes_: The user's code for each cause, the event of interest first; or 1 for a lone event.
    """

    tail: str | None = None
    times_: np.ndarray
    causes_: np.ndarray = np.array([1])
    _reference_level = False
    _judges_evidence = False  # whether the total weight sets how far its fit follows the data

    def _fit(self, sample: Sample, outcome: Survival) -> None:
        raise NotImplementedError

    def _curves(self, features: Features) -> np.ndarray:
        """Curves at ``times_``, as kind x subject x time. The first kind is survival.

        If causes compete, the last kinds are one minus each one's incidence.
        For ``as_function``, it must also take features whose values are a traced JAX array.
        """
        raise NotImplementedError

    def _curves_after(self, features: Features, start: float) -> np.ndarray:
        """The same for subjects who are event-free at a time."""
        curves = self._curves(features)
        reached = step_values(self.times_, curves, np.array([start]))
        if not (reached[0] > 0).all():
            raise InputError(f"start is {start:g}, which some subjects have no chance of reaching.")
        return 1 - ((reached - curves) / reached[0]).clip(0, 1)

    def _outcome(self, y: Any) -> Survival:
        return read_survival(y)

    def _read(
        self, X: Any, y: Any, sample_weight: Any, cluster: Any
    ) -> tuple[Encoder, Sample, Survival]:
        encoder, features = Encoder.fit(X, reference_level=self._reference_level)
        index = index_of(X)
        outcome = self._outcome(align(y, len(features), index, "y"))
        index = index_of(y) if index is None else index
        weight = read_weights(sample_weight, len(features), index)
        require_events(outcome, weight)
        refuse_leaks(features, outcome)
        seed = seed_of(getattr(self, "random_state", 0))
        numbers = clusters_of(cluster, features.values, outcome, index)
        if cluster is not None and numbers is not None and self._judges_evidence:
            weight = weight * information_share(features.values, outcome, weight, numbers)
        return encoder, Sample.whole(features, weight, index, seed, numbers), outcome

    def fit(self, X: Any, y: Any, sample_weight: Any = None, cluster: Any = None) -> Self:
        """Fit the model.

        Args:
            X: Features, as a DataFrame or a 2-D array.
            y: A censored outcome; see ``surv``.
            sample_weight: Frequency weights: a weight of 2 counts as two subjects, except in
                Efron's ties: see ``CoxNet``.
            cluster: A label for each row, shared by rows that are not independent. Any folds take
                whole clusters. By default they keep copied rows together; ``False`` stops that.
        """
        is_flat(self.tail)  # refused before the work
        encoder, sample, outcome = self._read(X, y, sample_weight, cluster)
        kept = np.flatnonzero(sample.weight > 0)
        self._fit(sample[kept], outcome[kept])
        has_text = any(isinstance(code, str) for code in outcome.causes)
        self.causes_ = np.array(outcome.causes, object if has_text else int)
        self.encoder_ = encoder
        return self

    def _features(self, X: Any) -> tuple[Features, pd.Index]:
        self._require_fitted()
        frame = self.encoder_.select(X)
        return self.encoder_.transform(frame), frame.index

    def _summarise(
        self, X: Any, summary: Callable[[np.ndarray], np.ndarray], start: float | None = None
    ) -> tuple[Any, pd.Index]:
        """A summary of each subject's curves, which are held a chunk of subjects at a time."""
        features, index = self._features(X)
        chunks = row_chunks(len(features), 4 * len(self.times_) + 8 * features.values.shape[1])
        curves = (
            self._curves
            if start is None
            else partial(self._curves_after, start=self._start_at(start))
        )
        parts = [summary(curves(features[rows])[:, :count]) for rows, count in chunks]
        return np.concatenate(parts), index

    def _times(self, times: Any) -> np.ndarray:
        self._require_fitted()
        return self.times_ if times is None else read_times(times)

    def _start_at(self, start: float) -> float:
        return number_in(start, "start", 0, float(self.times_[-1]), "[)")

    def _kind_of(self, cause: Any) -> int:
        """Which kind of curve is one minus a cause's incidence."""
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
        """The marginal counts, if the curves reach 0 wherever Kaplan-Meier's does."""
        return None

    def _tail(self, start: float | None = None, censoring: bool = False) -> Tail:
        """Where the curves of those who are event-free at ``start`` are unknown."""
        self._require_fitted()
        if is_flat(self.tail):
            return Tail()
        last, table = float(self.times_[-1]), self._counts()
        if table is None:
            return Tail(last)
        steps = self.times_[np.searchsorted(self.times_, emptied_times(table, censoring))]
        after = -np.inf if start is None else self._start_at(start)
        return Tail(last, float(steps[steps > after].min(initial=np.inf)))

    def _functions(
        self, X: Any, times: Any, kinds: Sequence[int], start: float | None = None
    ) -> list[pd.DataFrame]:
        """A subjects x times table for each kind of curve. That of censoring is asked for alone."""
        at, censoring = self._times(times), kinds[0] == 1
        rows, tail = 1 if X is None else len(as_frame(X)), self._tail(start, censoring)
        size = (2 + len(kinds)) * rows * len(at)
        check_memory(size, "These curves", "Ask for fewer subjects or times.")

        def at_times(curves: np.ndarray) -> np.ndarray:
            own = step_values(self.times_, curves[list(kinds)], at)
            return tail.applied(own, curves[int(censoring), :, -1:], at).swapaxes(0, 1)

        values, index = self._summarise(X, at_times, start)
        if np.isnan(values).any():
            tail.warn()
        columns = pd.Index(at, name="time")
        tables = [pd.DataFrame(own, index, columns) for own in values.swapaxes(0, 1)]
        for kind, table in zip(kinds, tables, strict=True):
            if len(causes := self.causes_.tolist()) > 1 and kind <= 0:  # scores check this label
                table.attrs["causes"] = [causes[kind]] if kind else causes
        return tables

    def _area(self, curves: np.ndarray, survival: np.ndarray, horizon: float) -> np.ndarray:
        """The area under curves up to a horizon, which is refused if any is unknown before it."""
        tail, last = self._tail(), survival[..., -1]
        if np.isnan(tail.applied(last, last, np.array(horizon))).any():
            raise tail.refusal("horizon", horizon)
        return area_under(self.times_, curves, horizon)

    def _known_medians[T](self, medians: T) -> T:
        """A Series or a DataArray, with NaN where only a gap in follow-up brought a curve down."""
        tail, values = self._tail(), cast(Any, medians)
        if not (unknown := np.isfinite(values) & (values >= tail.gap)).any():
            return medians
        tail.warn()
        return values.where(~unknown)

    def predict_survival_function(
        self, X: Any, times: Any = None, *, start: float | None = None
    ) -> pd.DataFrame:
        """P(T > t | x) as subjects x times, by default at ``times_``.

        With ``start``, it is for subjects who are known to be event-free at that time.
        """
        if times is None and is_asked_by_scorer():
            return step_functions(held_level(self)._functions(X, times, [0], start)[0])
        return self._functions(X, times, [0], start)[0]

    def predict_cumulative_incidence(
        self, X: Any, times: Any = None, cause: Any = None, *, start: float | None = None
    ) -> pd.DataFrame:
        """P(T <= t, cause | x) as subjects x times; for all causes, with columns (cause, time).

        ``cause`` is your own code, one of ``causes_``. ``start`` is as for survival.
        """
        causes = self.causes_.tolist() if cause is None else [cause]
        tables = [1 - t for t in self._functions(X, times, list(map(self._kind_of, causes)), start)]
        if cause is not None:
            return tables[0]
        return pd.concat(tables, axis=1, keys=causes, names=["cause"])

    def predict_cumulative_hazard_function(self, X: Any, times: Any = None) -> pd.DataFrame:
        """Minus the log of the survival curve. It is about 708, not infinite, where that is 0."""
        survival = self.predict_survival_function(X, times)
        return survival.clip(lower=np.finfo(float).tiny).pipe(np.log).abs()

    def predict_median(self, X: Any) -> pd.Series:
        """The first time at which a curve is at most one half; infinite if it is not reached."""
        values, index = self._summarise(X, lambda c: median_of(self.times_, c[0]))
        return self._known_medians(pd.Series(values, index=index, name="median"))

    def predict_restricted_mean(self, X: Any, horizon: float | None = None) -> pd.Series:
        """The mean time lived up to the horizon, by default the last follow-up."""
        end = self._horizon(horizon)
        values, index = self._summarise(X, lambda c: self._area(c[0], c[0], end))
        return pd.Series(values, index=index, name="restricted_mean")

    def predict_time_lost(
        self, X: Any, horizon: float | None = None, cause: Any = None
    ) -> pd.Series:
        """The area under a cause's incidence up to the horizon; by default, the event's own."""
        end = self._horizon(horizon)
        kind = self._predicted_kind() if cause is None else self._kind_of(cause)
        kept, index = self._summarise(X, lambda c: self._area(c[kind], c[0], end))
        return pd.Series(end - kept, index=index, name="time_lost")

    def predict(self, X: Any) -> np.ndarray:
        """A risk score, where higher is riskier: the mean time lost before the last follow-up.

        If causes compete, it is the time lost to the event of interest.
        """
        return held_level(self).predict_time_lost(X).to_numpy(copy=True)

    def _predicted_kind(self) -> int:
        return self._kind_of(self.causes_[0])

    @property
    def encoded_labels_(self) -> tuple[str, ...]:
        """The name of each column that ``encode`` gives, such as ``grade=2``."""
        self._require_fitted()
        return self.encoder_.labelled(None).labels

    def encode(self, X: Any) -> np.ndarray:
        """X as an array: numbers in their own units, factors as indicators, and gaps filled."""
        return self._features(X)[0].values

    def as_function(self, times: Any = None) -> Callable[[Any], jax.Array]:
        """``predict_survival_function`` as a pure JAX function, for ``grad``, ``vmap`` and ``jit``.

        It takes the rows of ``encode`` and gives subjects x times; or one row, and gives its curve.
        It computes in JAX's own precision. Trees are steps, and add nothing to a gradient.
        Any warning of times past the last follow-up comes now, and not when it is called.
        """
        at, fitted = self._times(times), copy.copy(self)  # a later fit must not change it
        position = np.searchsorted(self.times_, at, "right").astype(np.int32)
        width, tail = len(self.encoded_labels_), self._tail()

        @jax.jit
        def survival(x: jax.Array) -> jax.Array:
            if x.ndim not in (1, 2) or x.shape[-1] != width:
                raise InputError(f"x has shape {x.shape}. Give rows of encode(X), {width} wide.")
            # JAX remembers the precision in which it first read an array, so each trace has copies.
            rows, own = jnp.atleast_2d(x).astype(float), copy.deepcopy(fitted)
            with jax.default_matmul_precision("highest"):
                curves = own._curves(own.encoder_.labelled(rows))[0]
            level = jnp.pad(curves, ((0, 0), (1, 0)), constant_values=1)[:, position]
            values = jnp.asarray(tail.applied(level, level, at))
            return values if x.ndim == 2 else values[0]

        jax.eval_shape(survival, np.zeros(width))  # a model that cannot be traced is refused now
        if tail.reaches(at):
            tail.warn()
        return survival

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, cause: Any = None) -> float:
        """Harrell's concordance of ``predict``; if causes compete, of the time lost to one."""
        outcome = for_cause(self._outcome(align(y, len(self.encode(X)), index_of(X), "y")), cause)
        if cause is None and not has_roles(y):
            outcome, risk = outcome.any_cause(), risk_of(self, X)
        else:
            risk = risk_of(self, X, outcome.causes[0])
        weight = read_weights(sample_weight, len(risk), index_of(X))
        return self._concordance(outcome, risk, weight)

    def _concordance(self, outcome: Survival, risk: np.ndarray, weight: np.ndarray) -> float:
        return concordance_of(outcome, risk, weight).estimate
