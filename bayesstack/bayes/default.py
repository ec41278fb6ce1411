"""``SmoothModel``, the NumPyro model that ``learners.Bayesian`` fits unless it is given another.

It gives only the features' effect. ``model`` runs it and adds the effect of time.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Distribution, HalfNormal, Normal

from bayesstack.bayes.design import MANY_COLUMNS, Design
from bayesstack.bayes.notes import label_axes
from bayesstack.bayes.products import KINDS, membership, plan

_TRENDS = "linear", "quadratic", "cubic"

# These are the relative prior standard deviations of a column's curves. The curves are a square,
# and then cosines of 2, 3, 1, 4, 5 and 6 half-periods. The values fall off about as the
# coefficients of a step function do.
_BY_CURVE = np.array([0.7, 0.8, 0.7, 0.8, 0.5, 0.45, 0.4])
# These are the relative prior standard deviations of the linear, quadratic and cubic trends.
_BY_TREND = np.array([1.0, 0.5, 0.3])

# These are the scales of the default priors. Raising one shrinks that part of the model less.
_LINEAR_SD = 0.7  # each linear effect
_LINEAR_SCALE = 0.2  # the learned standard deviation of the linear effects, with many columns
_CURVE_SCALE = 0.2  # the standard deviation of the curves' coefficients
_VARYING_SCALE = 0.2  # the standard deviation of each column's trends in time
_FADING_SD = 0.2  # the whole index's trends in time
_BEND_SD = 0.3  # the bend in the link
_BEND_VARYING_SD = 0.1  # the bend's trends in time

# The share that multiplies the departures' scales has a normal prior on its logit. A higher mean
# lets the model depart further from linearity.
_SHARE_LOGIT_MEAN = -1.5
_SHARE_LOGIT_SD = 2.0
# Raising this prior standard deviation concentrates the departures in fewer columns.
_LOG_RELEVANCE_SD = 1.2


def _shrunk(name: str, scale: Any) -> Array:
    """Sample coefficients from a normal prior that is centred on zero."""
    return numpyro.sample(name, Normal(0.0, scale))


@dataclass(frozen=True, eq=False)
class SmoothModel:
    """Linear effects, and departures from them that shrink to zero unless the data need them.

    The departures are curves, interactions, changes over time and a bend in the link. A subject
    with standardised columns x has an index u, which is a sum of linear terms, curves and products.
    The features' effect on the log odds at time t is::

        u (1 + f(t)) + (sqrt(1 + u^2) - 1) (bend + b(t)) + sum_j x_j g_j(t)

    Here f, b and each g_j are cubic trends in the rank of time.

    Each prior is a NumPyro distribution, on the scale of log odds per standard deviation. The three
    scales are multiplied by a learned share between 0 and 1, so that the departures can vanish
    together, and by a learned relevance of each column.

    Args:
        linear: The prior of each linear effect. By default it is ``Normal(0, 0.7)`` or, with more
            than 25 columns, a normal whose scale is learned.
        curve_scale: The prior of the standard deviation of the curves' coefficients. By default it
            is ``HalfNormal(0.2)``.
        varying_scale: The prior of the standard deviation of the effects' trends in time. By
            default it is ``HalfNormal(0.2)``.
        interaction_scale: The prior of the standard deviation of the coefficients of each kind of
            product. By default it is the same as ``curve_scale``.
        bend: The prior of the link's bend, by default ``Normal(0, 0.3)``. At a bend of 1 or -1, the
            link is flat on one side.

    Example:
        >>> import bayesstack as bs
        >>> from numpyro.distributions import StudentT
        >>> priors = bs.bayes.SmoothModel(linear=StudentT(4, 0.0, 0.5))
        >>> model = bs.LocalStacking(bs.learners.Bayesian(priors))
        >>> float(model.learner.model.linear.scale)
        0.5
    """

    linear: Distribution | None = None
    curve_scale: Distribution = field(default_factory=lambda: HalfNormal(_CURVE_SCALE))
    varying_scale: Distribution = field(default_factory=lambda: HalfNormal(_VARYING_SCALE))
    interaction_scale: Distribution | None = None
    bend: Distribution = field(default_factory=lambda: Normal(0.0, _BEND_SD))

    def __call__(self, design: Design) -> Array:
        """Sample the parameters, and compute the features' effect on the log odds.

        Args:
            design: The inputs of one regression.

        Returns:
            The effect, as subject x knot.
        """
        shapes, loadings = self.factors(design)
        return (shapes @ loadings).T

    def factors(self, design: Design, detail: Array | float = 0.0) -> tuple[Array, Array]:
        """Sample the parameters, and give the features' effect as a product of two matrices.

        Args:
            design: The inputs of one regression.
            detail: What to add to each subject's index. In prediction, it is a random wave that
                allows for detail too fine for the model's terms.

        Returns:
            A knot x term matrix and a term x subject matrix. The terms are the columns, the index
            u, and ``sqrt(1 + u^2) - 1``.
        """
        _label(design)
        columns = len(design.labels)
        dtype = design.features.dtype
        share = jax.nn.sigmoid(
            numpyro.sample("departure", Normal(_SHARE_LOGIT_MEAN, _SHARE_LOGIT_SD))
        )
        # A column that departs from a line in one way is likely to in the others, so one multiplier
        # scales all of its departures. ``relevance`` holds the logarithms of these multipliers,
        # which are normalised to a mean square of one.
        relevance = numpyro.sample("relevance", Normal(0.0, _LOG_RELEVANCE_SD).expand([columns]))
        relevance -= jnp.log(jnp.exp(2 * relevance).sum() / max(columns, 1) + 1e-30) / 2
        linear = self._linear(relevance)

        scale = share * numpyro.sample("curve_scale", self.curve_scale)
        term_relevance = jnp.exp(relevance[np.array(design.curve_columns, int)])
        curve = _shrunk("curve", scale * term_relevance * _BY_CURVE[design.curve_places])

        prior = self.curve_scale if self.interaction_scale is None else self.interaction_scale
        scales = share * numpyro.sample("interaction_scale", prior.expand([len(KINDS)]))
        term_relevance = jnp.exp(membership(len(design.leading)) @ relevance[design.leading])
        kinds = np.eye(len(KINDS))[plan(len(design.leading))[1]]
        interaction = _shrunk("interaction", kinds @ scales * term_relevance)

        scale = share * numpyro.sample("varying_scale", self.varying_scale)
        varying = _shrunk("varying", scale * jnp.exp(relevance)[:, None] * _BY_TREND)
        # Hazard ratios tend to fade together, so the whole index has a trend as well.
        fading = _shrunk("fading", _FADING_SD * _BY_TREND)
        bend = numpyro.sample("bend", self.bend)
        bend_varying = _shrunk("bend_varying", _BEND_VARYING_SD * _BY_TREND)

        # A sampler may give the design in single precision, which is twice as quick.
        terms = jnp.hstack([design.features, design.curves, design.products])
        index = detail + terms @ jnp.concatenate([linear, curve, interaction]).astype(dtype)
        subject_terms = jnp.vstack([design.features.T, index, jnp.sqrt(1 + index**2) - 1])
        # The part that is constant in time is 0 for each column, whose linear effect is in the
        # index already, 1 for the index, and ``bend`` for the bend.
        constant_in_time = jnp.append(np.arange(columns + 1) == columns, bend)
        by_trend = jnp.vstack([constant_in_time, jnp.vstack([varying, fading, bend_varying]).T])
        # The design has Legendre's polynomials up to degree two, and their recurrence gives the
        # next.
        cubic = (7 / 27) ** 0.5 * design.trend[:, 1] * (5**0.5 * design.trend[:, 2] - 2)
        return jnp.column_stack([design.trend, cubic]) @ by_trend.astype(dtype), subject_terms

    def _linear(self, relevance: Array) -> Array:
        """Sample the linear effects. With many columns, the default prior learns their scale."""
        if self.linear is None and len(relevance) > MANY_COLUMNS:
            scale = numpyro.sample("linear_scale", HalfNormal(_LINEAR_SCALE))
            return _shrunk("linear", scale * jnp.exp(relevance))
        prior = Normal(0.0, _LINEAR_SD) if self.linear is None else self.linear
        return numpyro.sample("linear", prior.expand(relevance.shape))

    def __deepcopy__(self, memo: Any) -> Self:
        # The model is immutable. By keeping its identity, a cloned estimator reuses compiled code.
        return self


def _label(design: Design) -> None:
    """Name the axes of the model's sites, for ``to_arviz``."""
    labels = design.labels
    for site in ("linear", "relevance"):
        label_axes(site, feature=labels)
    for site in ("fading", "bend_varying"):
        label_axes(site, trend=_TRENDS)
    label_axes("varying", feature=labels, trend=_TRENDS)
    label_axes("interaction_scale", product_kind=KINDS)
    curves = zip(design.curve_columns, design.curve_places, strict=True)
    label_axes("curve", curve_term=[f"{labels[column]} {place + 1}" for column, place in curves])
    # During compilation the leading columns are traced, so the products cannot be named.
    if isinstance(design.leading, np.ndarray):
        leading = [labels[j] for j in design.leading]
        names = [
            f"{KINDS[kind]} " + ":".join(leading[k] for k in members if k < len(leading))
            for members, kind in zip(*plan(len(leading)), strict=True)
        ]
        label_axes("interaction", product=names)
