"""Two small regressions that the default second regression, in ``projection``, is built from.

``SmoothFit`` is mixed with trees to predict what a feature set loses, and ``BrokenLine`` then
calibrates the result. Both fit several outputs at once, one for each target and landmark time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array
from bayesstack.core.gram import forward_select, solve_positive
from bayesstack.core.numbers import inner, ratio, standardisation
from bayesstack.core.pooled import Terms
from bayesstack.learners.ensembles.super_learner import INTERACTIONS
from bayesstack.learners.smooth.basis import Basis
from bayesstack.learners.smooth.priors import term_prior
from bayesstack.learners.smooth.screening import Budget, Slots, screen

# This many terms of each kind pass screening. Raising them allows a richer and slower fit.
_MAIN_EFFECTS = 40
_PRODUCTS = 8
# A broken line has its knots at these numbers of standard deviations from the mean.
_BENDS = np.array([-1.0, 0.0, 1.0])[:, None]
_FARTHEST = 4.0  # A broken line is level beyond this many standard deviations.
# This is the ridge penalty for each row. It only keeps a knot with no subject beyond it from making
# the fit singular.
_RIDGE = 1e-4


class BrokenLine(NamedTuple):
    """For each output, a piecewise linear function of one standardised variable."""

    centre: Array
    scale: Array
    coefficients: Array

    @classmethod
    def fit(cls, values: Array, target: Array, weight: Array) -> "BrokenLine":
        """Regress each row of the target on its row of values."""
        line = cls(*standardisation(values.T, weight), jnp.zeros(()))
        basis = line._basis(values)
        weighted = basis * weight
        gram = weighted @ basis.swapaxes(1, 2) + _RIDGE * weight.sum() * jnp.eye(basis.shape[1])
        return line._replace(coefficients=solve_positive(gram, weighted @ target[..., None]))

    def _basis(self, values: Array) -> Array:
        z = ((values - self.centre[:, None]) / self.scale[:, None]).clip(-_FARTHEST, _FARTHEST)
        outward = jnp.maximum(jnp.where(_BENDS < 0, _BENDS - z[:, None], z[:, None] - _BENDS), 0)
        return jnp.concatenate([jnp.stack([jnp.ones_like(z), z], 1), outward], 1)

    def __call__(self, values: Array) -> Array:
        """Evaluate the lines at values that are output x subject."""
        return (self.coefficients * self._basis(values)).sum(1)


class SmoothFit(NamedTuple):
    """A regression on terms of the visible columns, screened and selected as by ``Interactions``.

    Attributes:
        terms: The terms that passed screening.
        means: Each term's weighted mean, at which it is centred.
        coefficients: The coefficients, as output x term.
    """

    terms: Terms
    means: Array
    coefficients: Array

    @classmethod
    def fit(
        cls, basis: Basis, columns: Array, visible: Array, target: Array, weight: Array
    ) -> "SmoothFit":
        """Regress standardised targets, given as output x subject."""
        visible_basis = basis.only(visible)
        room = _MAIN_EFFECTS + _PRODUCTS
        budget_and_slots = (
            Budget(_MAIN_EFFECTS, _PRODUCTS, 0),
            Slots(room, 0, 0, len(basis.transformed_columns) > 1),
        )
        terms = screen(visible_basis, columns, target, weight, *budget_and_slots)
        prior = term_prior(visible_basis, terms, INTERACTIONS.shapes[0], pooled=False)
        design = terms.design(columns)
        means = ratio(design @ weight, weight.sum())
        design -= means[:, None]
        gram = (design * weight) @ design.T

        def select(moment: Array) -> Array:
            return forward_select(gram, moment, prior, 1.0, weight.sum(), steps=_MAIN_EFFECTS)

        return cls(terms, means, jax.vmap(select)(inner(target * weight, design)))

    def __call__(self, columns: Array) -> Array:
        """Return predictions as output x subject, from the basis's columns."""
        return self.coefficients @ (self.terms.design(columns) - self.means[:, None])
