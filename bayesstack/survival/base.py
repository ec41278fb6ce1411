"""The interface that every curve estimator shares."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayesstack.core.chunks import row_chunks
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.core.stacking.risk_table import RiskTable, step_values
from bayesstack.data.clusters import clusters_of, information_share
from bayesstack.data.features import Encoder, as_frame
from bayesstack.data.leaks import refuse_leaks
from bayesstack.data.outcome import has_roles, read_survival, require_events
from bayesstack.data.status import code_of, status_label
from bayesstack.data.values import align, index_of, number_in, read_times, read_weights, seed_of
from bayesstack.errors import InputError, choose, warn
from bayesstack.estimator import Estimator
from bayesstack.limits import check_memory
from bayesstack.metrics.predictions import risk_of
from bayesstack.metrics.ranks import concordance_of
from bayesstack.metrics.subjects import for_cause
from bayesstack.survival.step_functions import is_asked_by_scorer, step_functions


def median_of(grid: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """The first time at which each curve is at most one half; infinity if there is none."""
    return np.append(grid, np.inf)[(curves > 0.5 + 1e-12).sum(-1)]


def area_under(grid: np.ndarray, curves: np.ndarray, horizon: float) -> np.ndarray:
    """The area under each step curve from 0 to the horizon."""
    ends = np.minimum(np.append(grid, np.inf), horizon)
    return ends[0] + curves @ np.diff(ends)


def warn_if_risk_set_empties(table: RiskTable) -> None:
    """Under truncation, a curve is not identified past a time at which everyone present fails."""
    emptied = np.flatnonzero(table.any_hazard[:-1] == 1)
    if emptied.size:
        warn(
            f"Everyone at risk at time {abs(table.times[emptied[0]]):g} had the event then, so "
            "the data say nothing about survival across it, and the curves collapse there. "
            "Predict with start=, a time at which more subjects are under observation."
        )


class CurveEstimator(Estimator):
    """A model of survival curves.

    Curves are right-continuous steps at ``times_``. They are 1 before the first of those times,
    and keep their last value past the last: nothing is extrapolated.

    With competing causes, survival means being free of them all.

    A subclass gives ``_fit``, which sets ``times_``, and ``_curves``.

    Attributes:
        causes_: The user's code for each cause, the event of interest first; or 1 for a lone event.
    """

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
        return encoder, Sample.of(features, weight, index, seed, numbers), outcome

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

    def _function(self, X: Any, times: Any, kind: int, start: float | None = None) -> pd.DataFrame:
        at = self._times(times)
        rows = 1 if X is None else len(as_frame(X))
        check_memory(3 * rows * len(at), "These curves", "Ask for fewer subjects or times.")
        values, index = self._summarise(X, lambda c: step_values(self.times_, c[kind], at), start)
        curves = pd.DataFrame(values, index=index, columns=pd.Index(at, name="time"))
        if len(causes := self.causes_.tolist()) > 1 and kind <= 0:  # the scores check this label
            curves.attrs["causes"] = [causes[kind]] if kind else causes
        return curves

    def predict_survival_function(
        self, X: Any, times: Any = None, *, start: float | None = None
    ) -> pd.DataFrame:
        """P(T > t | x) as subjects x times, by default at ``times_``.

        With ``start``, it is for subjects who are known to be event-free at that time.
        """
        curves = self._function(X, times, 0, start)
        return step_functions(curves) if times is None and is_asked_by_scorer() else curves

    def predict_cumulative_incidence(
        self, X: Any, times: Any = None, cause: Any = None, *, start: float | None = None
    ) -> pd.DataFrame:
        """P(T <= t, cause | x) as subjects x times; for all causes, with columns (cause, time).

        ``cause`` is your own code, one of ``causes_``. ``start`` is as for survival.
        """
        if cause is not None:
            return 1 - self._function(X, times, self._kind_of(cause), start)
        causes = self.causes_.tolist()
        by_cause = {c: self.predict_cumulative_incidence(X, times, c, start=start) for c in causes}
        return pd.concat(by_cause, axis=1, names=["cause"])

    def predict_cumulative_hazard_function(self, X: Any, times: Any = None) -> pd.DataFrame:
        """Minus the log of the survival curve. It is about 708, not infinite, where that is 0."""
        survival = self.predict_survival_function(X, times)
        return survival.clip(lower=np.finfo(float).tiny).pipe(np.log).abs()

    def predict_median(self, X: Any) -> pd.Series:
        """The first time at which a curve is at most one half; infinite if it stays above."""
        values, index = self._summarise(X, lambda c: median_of(self.times_, c[0]))
        return pd.Series(values, index=index, name="median")

    def predict_restricted_mean(self, X: Any, horizon: float | None = None) -> pd.Series:
        """The mean time lived up to the horizon, by default the last follow-up."""
        end = self._horizon(horizon)
        values, index = self._summarise(X, lambda c: area_under(self.times_, c[0], end))
        return pd.Series(values, index=index, name="restricted_mean")

    def predict_time_lost(
        self, X: Any, horizon: float | None = None, cause: Any = None
    ) -> pd.Series:
        """The area under a cause's incidence up to the horizon; by default, the event's own."""
        end = self._horizon(horizon)
        kind = self._predicted_kind() if cause is None else self._kind_of(cause)
        kept, index = self._summarise(X, lambda c: area_under(self.times_, c[kind], end))
        return pd.Series(end - kept, index=index, name="time_lost")

    def predict(self, X: Any) -> np.ndarray:
        """A risk score, where higher is riskier: the mean time lost before the last follow-up.

        If causes compete, it is the time lost to the event of interest.
        """
        return self.predict_time_lost(X).to_numpy(copy=True)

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
        """
        at, fitted = self._times(times), copy.copy(self)  # a later fit must not change it
        position = np.searchsorted(self.times_, at, "right").astype(np.int32)
        width = len(self.encoded_labels_)

        @jax.jit
        def survival(x: jax.Array) -> jax.Array:
            if x.ndim not in (1, 2) or x.shape[-1] != width:
                raise InputError(f"x has shape {x.shape}. Give rows of encode(X), {width} wide.")
            # JAX remembers the precision in which it first read an array, so each trace has copies.
            rows, own = jnp.atleast_2d(x).astype(float), copy.deepcopy(fitted)
            with jax.default_matmul_precision("highest"):
                curves = own._curves(own.encoder_.labelled(rows))[0]
            values = jnp.pad(curves, ((0, 0), (1, 0)), constant_values=1)[:, position]
            return values if x.ndim == 2 else values[0]

        jax.eval_shape(survival, np.zeros(width))  # a model that cannot be traced is refused now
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
