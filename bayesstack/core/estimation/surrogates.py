"""The smooth part of the default second regression.

A hidden feature often has a curved effect, and the visible ones predict the feature much more
simply than they predict that effect. BMI is nearly linear in height and weight, while its effect is
a U. So the hidden feature that matters most is predicted first. The target is regressed on that
*surrogate*, and what is left on selected terms.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.core.arrays import Array
from bayesstack.core.fitting.basis import RAW, Basis
from bayesstack.core.fitting.mixture import INTERACTIONS
from bayesstack.core.fitting.priors import term_prior
from bayesstack.core.fitting.screening import Budget, Slots, screen
from bayesstack.core.gram import forward_select, solve_positive
from bayesstack.core.numbers import ratio, standardisation
from bayesstack.core.pooled import Terms

_MAIN_EFFECTS, _PRODUCTS = 40, 8  # terms that pass screening
_BENDS = tuple(np.linspace(-2, 2, 9))  # of the surrogate's effect, in standard deviations
_FARTHEST = 4.0  # standard deviations, beyond which a broken line is level
_RIDGE = 1e-4  # a row; it only keeps a bend with no subject beyond it from being singular


class BrokenLine(NamedTuple):
    """For each output, a piecewise linear function of one standardised variable."""

    centre: Array
    scale: Array
    bends: Array
    coefficients: Array

    @classmethod
    def fit(
        cls, values: Array, target: Array, weight: Array, bends: tuple[float, ...], penalty: Any = 0
    ) -> "BrokenLine":
        """Regress each row of the target on its row of values, or all of them on a single row."""
        line = cls(*standardisation(values.T, weight), jnp.array(bends, float), jnp.zeros(()))
        basis = line._basis(values)
        weighted = basis * weight
        gram = weighted @ basis.swapaxes(1, 2) + (penalty + _RIDGE * weight.sum()) * jnp.eye(
            basis.shape[1]
        )
        gram = jnp.broadcast_to(gram, (len(target), *gram.shape[1:]))
        return line._replace(coefficients=solve_positive(gram, weighted @ target[..., None]))

    def _basis(self, values: Array) -> Array:
        z = ((values - self.centre[:, None]) / self.scale[:, None]).clip(-_FARTHEST, _FARTHEST)
        z, bends = z[:, None], self.bends[:, None]
        outward = jnp.maximum(jnp.where(bends < 0, bends - z, z - bends), 0)
        return jnp.concatenate([jnp.ones_like(z), z, outward], 1)

    def __call__(self, values: Array) -> Array:
        """Output x subject."""
        return (self.coefficients * self._basis(values)).sum(1)


def _leading_hidden_feature(
    basis: Basis, columns: Array, visible: Array, target: Array, weight: Array
) -> Array:
    """The hidden feature that goes most with the target, standardised; zeros if there is none."""
    is_hidden = (basis.shape >= RAW) & ~basis.is_seen(visible)
    strength = ((columns @ (target * weight).T) ** 2).sum(1) * is_hidden
    source = basis.source[strength.argmax()]
    feature = columns[(basis.is_carrier & (basis.source == source)).argmax()]
    centre, scale = standardisation(feature[:, None], weight)
    return (feature - centre) / scale * strength.any()


class SmoothFit(NamedTuple):
    """A regression on the visible columns, through a surrogate.

    Attributes:
        terms: Functions of those columns.
        means: Theirs.
        surrogate: Their coefficients for the hidden feature.
        effect: The target as a function of the surrogate.
        coefficients: Output x term, for what is left.
    """

    terms: Terms
    means: Array
    surrogate: Array
    effect: BrokenLine
    coefficients: Array

    @classmethod
    def fit(
        cls, basis: Basis, columns: Array, visible: Array, target: Array, weight: Array
    ) -> "SmoothFit":
        """Regress standardised targets, with terms screened and selected as by ``Interactions``."""
        columns, seen = columns[: len(basis.shape)], basis.only(visible)
        feature = _leading_hidden_feature(basis, columns, visible, target, weight)
        room = _MAIN_EFFECTS + _PRODUCTS
        plan = Budget(_MAIN_EFFECTS, _PRODUCTS, 0), Slots(room, 0, 0, len(basis.carriers) > 1)
        terms = screen(seen, columns, jnp.stack([feature, target.mean(0)]), weight, *plan)
        prior = term_prior(seen, terms, INTERACTIONS.shapes[0], pooled=False)
        design = terms.design(columns)
        means = ratio(design @ weight, weight.sum())
        design -= means[:, None]
        gram = (design * weight) @ design.T

        def select(values: Array) -> Array:
            moment = design @ (weight * values)
            return forward_select(gram, moment, prior, 1.0, weight.sum(), steps=_MAIN_EFFECTS)

        surrogate = select(feature)[None]
        # A surrogate that explains little of its feature can have only a small effect.
        explained = ratio((surrogate @ gram @ surrogate.T).sum(), weight.sum()).clip(1e-6, 1)
        penalty = len(_BENDS) * (1 - explained) / explained
        effect = BrokenLine.fit(surrogate @ design, target, weight, _BENDS, penalty)
        left = target - effect(surrogate @ design)
        return cls(terms, means, surrogate, effect, jax.vmap(select)(left))

    def __call__(self, columns: Array) -> Array:
        """Output x subject, from the basis's columns."""
        design = self.terms.design(columns) - self.means[:, None]
        return self.effect(self.surrogate @ design) + self.coefficients @ design
