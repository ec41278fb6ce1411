"""The default Bayesian model."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import HalfNormal, Normal

from bayesstack.bayes.design import MANY_COLUMNS, Design
from bayesstack.bayes.notes import label_axes
from bayesstack.bayes.products import KINDS, membership, plan

_TRENDS = "linear", "quadratic", "cubic"
# Relative prior standard deviations. The curves are a square, and then waves of 2, 3, 1, 4, 5 and
# 6 half-periods, which fall off about as those of a step do.
_BY_CURVE = np.array([0.7, 0.8, 0.7, 0.8, 0.5, 0.45, 0.4])
_BY_TREND = np.array([1.0, 0.5, 0.3])


def _shrunk(name: str, scale: Any) -> Array:
    return numpyro.sample(name, Normal(0.0, scale))


@dataclass(frozen=True, eq=False)
class SmoothModel:
    """Linear effects, and departures from them that shrink to zero unless the data need them.

    The departures are curves, interactions, changes over time and a bend in the link. Each prior
    is a NumPyro distribution, on the scale of log odds per standard deviation. The three scales
    are multiplied by a learned share, so that all departures can vanish together.

    Attributes:
        linear: The prior of each linear effect. By default ``Normal(0, 0.7)`` or, with more than
            25 columns, a normal whose scale is learned.
        curve_scale: The prior of the standard deviation of the curves' coefficients.
        varying_scale: The prior of the standard deviation of the effects' trends in time.
        interaction_scale: Likewise for each kind of product. By default that of ``curve_scale``.
        bend: The prior of the link's bend. At 1 or -1, the link is flat on one side.
    """

    linear: Any = None
    curve_scale: Any = field(default_factory=lambda: HalfNormal(0.2))
    varying_scale: Any = field(default_factory=lambda: HalfNormal(0.2))
    interaction_scale: Any = None
    bend: Any = field(default_factory=lambda: Normal(0.0, 0.3))

    def __call__(self, design: Design) -> Array:
        """The features' effect, as subject x knot."""
        shapes, loadings = self.factors(design)
        return (shapes @ loadings).T

    def factors(self, design: Design, detail: Array | float = 0.0) -> tuple[Array, Array]:
        """The effect as a product of knot x term and term x subject. ``detail`` joins the index."""
        _label(design)
        columns, dtype = len(design.labels), design.features.dtype
        share = jax.nn.sigmoid(numpyro.sample("departure", Normal(-1.5, 2.0)))
        # A column that departs from a line in one way is likely to in the others. These are
        # logarithms of factors whose mean square is one.
        relevance = numpyro.sample("relevance", Normal(0.0, 1.2).expand([columns]))
        relevance -= jnp.log(jnp.exp(2 * relevance).sum() / max(columns, 1) + 1e-30) / 2
        linear = self._linear(relevance)

        scale = share * numpyro.sample("curve_scale", self.curve_scale)
        own = jnp.exp(relevance[np.array(design.curve_columns, int)])
        curve = _shrunk("curve", scale * own * _BY_CURVE[design.curve_places])

        prior = self.curve_scale if self.interaction_scale is None else self.interaction_scale
        scales = share * numpyro.sample("interaction_scale", prior.expand([len(KINDS)]))
        own = jnp.exp(membership(len(design.leading)) @ relevance[design.leading])
        kinds = np.eye(len(KINDS))[plan(len(design.leading))[1]]
        interaction = _shrunk("interaction", kinds @ scales * own)

        scale = share * numpyro.sample("varying_scale", self.varying_scale)
        varying = _shrunk("varying", scale * jnp.exp(relevance)[:, None] * _BY_TREND)
        # Hazard ratios tend to fade together, so the whole index has a trend as well.
        fading = _shrunk("fading", 0.2 * _BY_TREND)
        bend = numpyro.sample("bend", self.bend)
        bend_varying = _shrunk("bend_varying", 0.1 * _BY_TREND)

        # A sampler may give the design in single precision, which is twice as quick.
        terms = jnp.hstack([design.features, design.curves, design.products])
        index = detail + terms @ jnp.concatenate([linear, curve, interaction]).astype(dtype)
        side = jnp.vstack([design.features.T, index, jnp.sqrt(1 + index**2) - 1])
        constant = jnp.append(np.arange(columns + 1) == columns, bend)
        by_trend = jnp.vstack([constant, jnp.vstack([varying, fading, bend_varying]).T])
        cubic = (7 / 27) ** 0.5 * design.trend[:, 1] * (5**0.5 * design.trend[:, 2] - 2)
        return jnp.column_stack([design.trend, cubic]) @ by_trend.astype(dtype), side

    def _linear(self, relevance: Array) -> Array:
        if self.linear is None and len(relevance) > MANY_COLUMNS:
            scale = numpyro.sample("linear_scale", HalfNormal(0.2))
            return _shrunk("linear", scale * jnp.exp(relevance))
        prior = Normal(0.0, 0.7) if self.linear is None else self.linear
        return numpyro.sample("linear", prior.expand(relevance.shape))

    def __deepcopy__(self, memo: Any) -> Self:
        # It is immutable, and a clone that keeps its identity reuses its compiled code.
        return self


def _label(design: Design) -> None:
    labels = design.labels
    for site in ("linear", "relevance"):
        label_axes(site, feature=labels)
    for site in ("fading", "bend_varying"):
        label_axes(site, trend=_TRENDS)
    label_axes("varying", feature=labels, trend=_TRENDS)
    label_axes("interaction_scale", product_kind=KINDS)
    curves = zip(design.curve_columns, design.curve_places, strict=True)
    label_axes("curve", curve_term=[f"{labels[column]} {place + 1}" for column, place in curves])
    if isinstance(design.leading, np.ndarray):  # and so not while it is compiled
        leading = [labels[j] for j in design.leading]
        names = [
            f"{KINDS[kind]} " + ":".join(leading[k] for k in members if k < len(leading))
            for members, kind in zip(*plan(len(leading)), strict=True)
        ]
        label_axes("interaction", product=names)
