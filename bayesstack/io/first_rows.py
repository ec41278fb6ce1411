"""The outcome of a Bayesian fit that was saved in format version 3.

Such a file kept the rows of its pooled regressions, and not the follow-up times. ``io.records``
builds a ``SavedRows`` from them, which gives ArviZ the log-likelihood of those rows.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesstack.compute.arrays import Array, Tree
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Predictor
from bayesstack.core.pooled import Knots, Spans
from bayesstack.core.sample import Features
from bayesstack.survival.drawn import fit_of
from bayesstack.survival.stacked.stacked_curves import StackedCurves


class SavedRows(Spans):
    """The rows of each regression, which stand in for the training subjects' outcome."""

    def log_likelihood(
        self, curves: StackedCurves, features: Features, censoring: bool
    ) -> np.ndarray:
        """Return the log-likelihood of the events' rows, or of censoring's, as draw x subject."""
        from bayesstack.bayes.likelihood import pooled_data

        fit = fit_of(curves)
        is_wanted = np.array([name.startswith("censoring") == censoring for name in curves.names])
        data = pooled_data(self, fit.knots, fit.rows)
        shared = fit.draws_at(features), data._replace(power=data.power * is_wanted), fit.knots
        return map_over(_under_draw, np.arange(fit.count), *shared)


def _under_draw(draw: Array, predict: Predictor, data: Tree, knots: Knots) -> Array:
    """Return each subject's log-likelihood under one draw, summed over the regressions."""
    from bayesstack.bayes.likelihood import pooled_log_likelihood

    def of_regression(item: Tree) -> Array:
        fit, data, knots = item
        return pooled_log_likelihood(predict(draw, fit), data, knots)

    return lax.map(of_regression, (jnp.arange(len(data.power)), data, knots)).sum(0)
