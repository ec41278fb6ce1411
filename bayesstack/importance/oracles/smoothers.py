"""The two small regressions that the default second regression is made of, beside its trees."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array
from bayesstack.core.gram import forward_select, solve_positive
from bayesstack.core.numbers import ratio, standardisation
from bayesstack.core.pooled import Terms
from bayesstack.learners.ensembles.super_learner import INTERACTIONS
from bayesstack.learners.smooth.basis import Basis
from bayesstack.learners.smooth.priors import term_prior
from bayesstack.learners.smooth.screening import Budget, Slots, screen

_MAIN_EFFECTS, _PRODUCTS = 40, 8  # terms that pass screening
_BENDS = np.array([-1.0, 0.0, 1.0])[:, None]  # of a broken line, in standard deviations
_FARTHEST = 4.0  # standard deviations, beyond which a broken line is level
_RIDGE = 1e-4  # a row; it only keeps a bend with no subject beyond it from being singular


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
        """Output x subject."""
        return (self.coefficients * self._basis(values)).sum(1)


class SmoothFit(NamedTuple):
    """A regression on terms of the visible columns, screened and selected as by ``Interactions``.

    Attributes:
        terms: Those that passed screening.
        means: Theirs.
        coefficients: Output x term.
    """

    terms: Terms
    means: Array
    coefficients: Array

    @classmethod
    def fit(
        cls, basis: Basis, columns: Array, visible: Array, target: Array, weight: Array
    ) -> "SmoothFit":
        """Regress standardised targets, given as output x subject."""
        seen, room = basis.only(visible), _MAIN_EFFECTS + _PRODUCTS
        plan = (
            Budget(_MAIN_EFFECTS, _PRODUCTS, 0),
            Slots(room, 0, 0, len(basis.transformed_columns) > 1),
        )
        terms = screen(seen, columns, target, weight, *plan)
        prior = term_prior(seen, terms, INTERACTIONS.shapes[0], pooled=False)
        design = terms.design(columns)
        means = ratio(design @ weight, weight.sum())
        design -= means[:, None]
        gram = (design * weight) @ design.T

        def select(moment: Array) -> Array:
            return forward_select(gram, moment, prior, 1.0, weight.sum(), steps=_MAIN_EFFECTS)

        return cls(terms, means, jax.vmap(select)((target * weight) @ design.T))

    def __call__(self, columns: Array) -> Array:
        """Output x subject, from the basis's columns."""
        return self.coefficients @ (self.terms.design(columns) - self.means[:, None])
