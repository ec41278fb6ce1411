"""What a stacking estimator offers once its learner is Bayesian."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jax.tree_util import Partial

from bayesstack.core.chunks import row_chunks
from bayesstack.core.mapping import map_over
from bayesstack.core.pooled import Spans
from bayesstack.core.sample import Features
from bayesstack.core.stacking.risk_table import step_values
from bayesstack.core.stacking.stacked_curves import StackedCurves
from bayesstack.data.values import align, generator, index_of, non_negative, read_labels
from bayesstack.errors import InputError, choose, listing
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.limits import check_memory
from bayesstack.survival.base import CurveEstimator, area_under, median_of

if TYPE_CHECKING:
    from xarray import DataArray, DataTree


_CURVES = {"event": 0, "censoring": 1}


def _one_draw(draw: Any, curves: Partial) -> Any:
    return curves(draw, 0)


class PosteriorCurves(CurveEstimator):
    """Draws of curves. Each method takes ``prior=True`` to draw from the prior instead.

    Prior curves scatter about the marginal curve of the training data.
    """

    curves_: StackedCurves
    reflected_: bool
    training_: tuple[Features, Spans, pd.Index] | None

    def _grid(self) -> np.ndarray:
        """The padded grid on which the fitted curves are read."""
        raise NotImplementedError

    def _on_times(self, curves: np.ndarray) -> np.ndarray:
        """From curves on that grid to curves at ``times_``."""
        raise NotImplementedError

    def _draws(self, prior: bool = False) -> PosteriorFit:
        self._require_fitted()
        draws = self.curves_.posterior
        if not isinstance(draws, PosteriorFit):
            raise InputError(
                "This model has no posterior. Fit it with learner=bs.learners.Bayesian()."
            )
        return draws.prior() if prior else draws

    def _sample(
        self,
        X: Any,
        prior: bool,
        summary: Callable[..., np.ndarray],
        times: Any = None,
        start: float | None = None,
    ) -> "DataArray":
        """A labelled summary of some rows' curves, which come as draw x kind x subject x time."""
        import xarray

        draws = self._draws(prior)
        features, index = self._features(X)
        count, width = int(np.prod(draws.shape)), 1 if times is None else len(times)
        check_memory(
            2 * count * len(index) * width, "These draws", "Ask for fewer subjects or times."
        )
        if start is not None and self.reflected_:
            raise InputError("A retrospective fit's draws take no start.")
        after = -np.inf if start is None else self._start_at(start)
        curves = self.curves_.draws_on(self._grid(), draws, after)
        parts = []
        for rows, real in row_chunks(len(features), 64 * len(self.times_)):
            function = curves(features[rows])
            batches = [
                summary(
                    self._on_times(map_over(_one_draw, numbers, function)[:n, :, :real]),
                    rows[:real],
                )
                for numbers, n in row_chunks(count, 2 * len(rows) * len(self.times_))
            ]
            parts.append(np.concatenate(batches))
        values = np.concatenate(parts, axis=1)
        coords = {
            "chain": np.arange(draws.shape[0]),
            "draw": np.arange(draws.shape[1]),
            "subject": index.to_flat_index().to_numpy(),
        }
        if times is not None:
            coords["time"] = times
        return xarray.DataArray(
            values.reshape(*draws.shape, *values.shape[1:]), coords, list(coords)
        )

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
        kind, at = choose("curve", curve, _CURVES), self._times(times)
        draws = self._sample(
            X, prior, lambda c, _: step_values(self.times_, c[:, kind], at), at, start
        )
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
        kind, at = self._kind_of(self.causes_[0] if cause is None else cause), self._times(times)
        draws = self._sample(
            X, prior, lambda c, _: step_values(self.times_, c[:, kind], at), at, start
        )
        return (1 - draws).rename("incidence")

    def sample_median(self, X: Any, *, prior: bool = False) -> "DataArray":
        """Draws of each subject's median; infinite where the curve stays above one half."""
        return self._sample(X, prior, lambda c, _: median_of(self.times_, c[:, 0])).rename("median")

    def sample_restricted_mean(
        self, X: Any, horizon: float | None = None, *, prior: bool = False
    ) -> "DataArray":
        """Draws of the mean time lived up to the horizon, by default the last follow-up."""
        end = self._horizon(horizon)
        draws = self._sample(X, prior, lambda c, _: area_under(self.times_, c[:, 0], end))
        return draws.rename("restricted_mean")

    def sample_times(
        self,
        X: Any,
        *,
        curve: str = "event",
        after: Any = None,
        prior: bool = False,
        random_state: int = 0,
    ) -> "DataArray":
        """Predictive event or censoring times, one a draw. Infinity means after the last follow-up.

        ``after`` gives a time for each subject that it is known to have outlived.
        """
        kind = choose("curve", curve, _CURVES)
        rng, outlived = generator(random_state, kind), np.full(len(X), -np.inf)
        if after is not None:
            outlived = non_negative(align(after, len(X), index_of(X), "after"), "after")

        def invert(curves: np.ndarray, rows: np.ndarray) -> np.ndarray:
            own, known = curves[:, kind], np.searchsorted(self.times_, outlived[rows], "right")
            reached = np.where(known > 0, own[:, np.arange(len(rows)), known - 1], 1)
            level = reached * rng.uniform(size=reached.shape)
            return np.append(self.times_, np.inf)[
                np.maximum((own > level[..., None]).sum(-1), known)
            ]

        return self._sample(X, prior, invert).rename(f"{curve}_time")

    def sample_average_survival(
        self, X: Any, times: Any = None, *, by: Any = None, prior: bool = False
    ) -> "DataArray":
        """Draws of the average curve of these subjects, or of each group in ``by``.

        The subjects are taken as given: the draws hold no uncertainty about who they are.
        """
        if by is None:
            return self.sample_survival(X, times, prior=prior).mean("subject")
        codes, labels = read_labels(by, "by", len(X), index_of(X))
        draws = self.sample_survival(X, times, prior=prior)
        grouped = draws.assign_coords(group=("subject", np.asarray(labels)[codes])).groupby("group")
        return grouped.mean().transpose("chain", "draw", "group", "time")

    def sample_contrast(self, X: Any, other: Any, times: Any = None) -> "DataArray":
        """Draws of the average curve of ``X`` less that of ``other``, from the same draws."""
        first, second = (self.sample_average_survival(rows, times) for rows in (X, other))
        return (first - second).rename("difference")

    def to_arviz(self) -> "DataTree":
        """The posterior, the sampler's statistics and each subject's log-likelihood, for ArviZ.

        Variables are named ``regression.site``. Log-likelihoods can be compared between models of
        the same kind of stacking and the same bins.
        """
        draws = self._draws()
        assert self.training_ is not None
        from bayesstack.bayes.export import to_datatree

        has_data = np.isfinite(self.curves_.knots[0]).any(1)
        used = {name: k for k, name in enumerate(self.curves_.names) if has_data[k]}
        if not used:
            raise InputError(f"No regression of {listing(self.curves_.names)} had any data.")
        features, spans, subjects = self.training_
        pointwise = draws.log_likelihood(features, spans)
        return to_datatree(draws.draws, draws.diverging, used, draws.design(), pointwise, subjects)
