"""Posterior draws of a batch of regressions. NumPyro is imported only when they are used."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.bayes.design import Design, Program
from bayesstack.core.control import mean_over
from bayesstack.core.fitting.basis import SQUARE, Basis
from bayesstack.core.mapping import map_over
from bayesstack.core.pooled import Knots, Rows, Spans
from bayesstack.core.sample import Features


def design_of(basis: Basis, features: Features) -> Design:
    """The subjects' part of a design. Time is added for each fit."""
    columns = basis.columns(features.values)
    carrier = np.zeros(features.values.shape[1], int)  # a constant column has none
    carrier[basis.source[basis.carriers]] = basis.carriers
    linear = columns[carrier].T * (carrier > 0)
    curved = basis.shape >= SQUARE
    return Design(
        linear,
        columns[curved].T,
        features.values,
        np.ones((1, 1)),
        np.ones((1, 1)),
        features.labels,
        tuple(features.names[j] for j in features.owner),
        tuple(basis.source[curved].tolist()),
    )


@dataclass(frozen=True)
class PosteriorFit:
    """Draws for a batch of regressions.

    Attributes:
        program: The model.
        basis: Turns features into the model's design.
        template: One row of features, from which the design's shapes follow.
        knots: Each regression's time grid.
        masks: Regression x column: the features that each may see.
        rows: Each regression's ``Rows``.
        outputs: How many regressions make one fit.
        draws: Each site's values, as regression x chain x draw x ...
        diverging: Regression x chain x draw.
        averaged: The most draws in a mean curve. A mean regression has half as many.
    """

    program: Program
    basis: Basis
    template: Features
    knots: Knots
    masks: np.ndarray
    rows: np.ndarray
    outputs: int
    draws: dict[str, np.ndarray]
    diverging: np.ndarray
    averaged: int

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return self.diverging.shape[1], self.diverging.shape[2]

    def thinned(self, most: int) -> np.ndarray:
        """Draw numbers spread over the chains. They come in pairs, as antithetic draws do."""
        count = self.shape[0] * self.shape[1]
        if count <= most:
            return np.arange(count)
        return (2 * np.linspace(0, count // 2 - 1, most // 2).astype(int)[:, None] + [0, 1]).ravel()

    def design(self, features: Features | None = None) -> Design:
        """The design of some rows, before time is added."""
        return design_of(self.basis, self.template if features is None else features)

    def draws_at(self, features: Features) -> Partial:
        """A traceable function from a draw's and a regression's number to knot x subject."""
        from bayesstack.bayes.density import predictor

        flat = {
            k: v.reshape(len(v), self.diverging[0].size, *v.shape[3:])
            for k, v in self.draws.items()
        }
        fits = self.knots, self.masks, self.rows == Rows.CUMULATIVE, flat
        return Partial(predictor(self.program), self.design(features), *fits)

    def at(self, features: Features) -> Partial:
        """See ``Fit``. The values are posterior means."""
        return Partial(
            _posterior_mean,
            self.draws_at(features),
            self.thinned(self.averaged // 2),
            np.arange(self.outputs),
        )

    def prior(self) -> "PosteriorFit":
        """As many draws from the prior."""
        from bayesstack.bayes.density import draw_prior

        count = self.diverging[0].size
        items = np.arange(len(self.masks)), self.knots, self.masks
        draws = map_over(draw_prior, items, self.design(), program=self.program, count=count)
        shaped = {k: v.reshape(*self.diverging.shape, *v.shape[2:]) for k, v in draws.items()}
        return replace(self, draws=shaped, diverging=np.zeros_like(self.diverging))

    def log_likelihood(self, features: Features, spans: Spans) -> np.ndarray:
        """Chain x draw x subject, summed over the regressions."""
        from bayesstack.bayes.likelihood import pooled_data, subject_log_likelihood

        data = pooled_data(spans, self.knots, self.rows)
        draws = np.arange(self.diverging[0].size)
        values = map_over(subject_log_likelihood, draws, self.draws_at(features), data, self.knots)
        return values.reshape(*self.shape, -1)


def _posterior_mean(predict: Partial, draws: Array, outputs: Array, fit: Array) -> Array:
    def mean(output: Array) -> Array:
        return mean_over(lambda draw: predict(draw, fit * len(outputs) + output), draws)

    return jnp.concatenate(jax.lax.map(mean, outputs))[None]
