"""Posterior draws of a batch of regressions. NumPyro is imported only when they are used."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.bayes.design import Design, Program, View
from bayesstack.bayes.detail import Detail
from bayesstack.bayes.notes import Notes
from bayesstack.compute.arrays import take
from bayesstack.compute.control import mean_over
from bayesstack.compute.mapping import map_over
from bayesstack.core.pooled import Knots, Rows, Spans
from bayesstack.core.sample import Features
from bayesstack.errors import InputError
from bayesstack.learners.smooth.basis import SQUARE, Basis


def _references(features: Features, used: np.ndarray) -> tuple[tuple, ...]:
    """The level of each factor that has no column. Of two levels, only the second is named."""
    found = []
    for number, name in enumerate(features.names):
        own = np.flatnonzero(features.owner == number)
        levels = [j for j in own if features.labels[j].startswith(f"{name}=")]
        first = features.labels[levels[0]].removeprefix(f"{name}=") if levels else None
        if levels and not used[levels[0]]:
            found.append((name, first))
        elif len(levels) == 1:
            found.append((name, f"not {first}"))
    return tuple(found)


def design_of(basis: Basis, features: Features, used: np.ndarray) -> Design:
    """The subjects' part of a design, from the used columns. Time is added for each fit."""
    values, owners = features.values[:, used], features.owner[used]
    columns = basis.columns(values)
    transformed = np.zeros(values.shape[1], int)  # a constant column has none
    transformed[basis.source[basis.transformed_columns]] = basis.transformed_columns
    linear = columns[transformed].T * (transformed > 0)
    curved = basis.shape >= SQUARE
    return Design(
        features=linear,
        curves=columns[curved].T,
        products=linear[:, :0],
        values=values,
        trend=np.ones((1, 1)),
        baseline=np.ones((1, 1)),
        leading=np.zeros(0, int),
        labels=tuple(features.labels[j] for j in np.flatnonzero(used)),
        owners=tuple(features.names[j] for j in owners),
        curve_columns=tuple(basis.source[curved].tolist()),
        references=_references(features, used),
    )


@dataclass(frozen=True)
class PosteriorFit:
    """Draws for a batch of regressions.

    Attributes:
        program: The model.
        basis: Turns the columns that are used into the model's design.
        template: One row of features, from which the design's shapes follow.
        used: Which encoded columns are in the design: all but the reference levels.
        knots: Each regression's time grid.
        masks: Regression x used column: those that each may see.
        leading: Each regression's leading columns.
        rows: Each regression's ``Rows``.
        outputs: How many regressions make one fit.
        draws: Each site's values, as regression x chain x draw x ...
        statistics: The sampler's, each as regression x chain x draw. One is ``diverging``.
        methods: What drew each regression.
        detail: What the default model's predictions gain.
        averaged: The most draws in a mean curve. A mean regression has half as many.
    """

    program: Program
    basis: Basis
    template: Features
    used: np.ndarray
    knots: Knots
    masks: np.ndarray
    leading: np.ndarray
    rows: np.ndarray
    outputs: int
    draws: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    methods: tuple[str, ...]
    detail: Detail | None
    averaged: int

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return self.draws["baseline"].shape[1:3]

    @property
    def count(self) -> int:
        """The number of draws."""
        return self.shape[0] * self.shape[1]

    @property
    def views(self) -> View:
        """Each regression's."""
        return View(self.knots, self.masks, self.leading)

    def thinned(self, most: int) -> np.ndarray:
        """Draw numbers spread over the chains. They come in pairs, as antithetic draws do."""
        if self.count <= most:
            return np.arange(self.count)
        pairs = np.linspace(0, self.count // 2 - 1, most // 2).astype(int)
        return (2 * pairs[:, None] + [0, 1]).ravel()

    def design(self, features: Features | None = None) -> Design:
        """The design of some rows, before time is added."""
        return design_of(self.basis, self.template if features is None else features, self.used)

    def notes(self, regression: int = 0) -> Notes:
        """What the model says about itself."""
        from bayesstack.bayes.model import survey_model

        return survey_model(self.program, self.design(), take(self.views, regression))[1]

    def _flat(self) -> dict[str, np.ndarray]:
        return {k: v.reshape(len(v), self.count, *v.shape[3:]) for k, v in self.draws.items()}

    def _by_chain(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {k: v.reshape(len(v), *self.shape, *v.shape[2:]) for k, v in values.items()}

    def draws_at(self, features: Features) -> Partial:
        """A traceable function from a draw's and a regression's number to knot x subject."""
        from bayesstack.bayes.model import predictor

        fits = self.views, self.rows == Rows.CUMULATIVE, self._flat(), self.detail
        return Partial(predictor(self.program), self.design(features), *fits)

    def at(self, features: Features) -> Partial:
        """See ``Fit``. The values are posterior means."""
        return Partial(
            _posterior_mean,
            self.draws_at(features),
            self.thinned(self.averaged // 2),
            np.arange(self.outputs),
        )

    def why_no_prior(self) -> str:
        """Why the prior cannot be drawn from, or nothing."""
        from bayesstack.bayes.model import obstacle_to_prior

        return obstacle_to_prior(self.program, self.design(), take(self.views, 0))

    def prior(self) -> "PosteriorFit":
        """As many draws from the prior."""
        from bayesstack.bayes.model import draw_prior

        if reason := self.why_no_prior():
            raise InputError(f"There are no draws from the prior, because {reason}.")
        items = np.arange(len(self.masks)), self.views
        settings = {"program": self.program, "count": self.count}
        draws = map_over(draw_prior, items, self.design(), brief=True, **settings)
        draws = {name: values for name, values in draws.items() if name in self.draws}
        return replace(self, draws=self._by_chain(draws), statistics={}, detail=None)

    def log_prior(self) -> dict[str, np.ndarray]:
        """Each site's log density under the draws, as regression x chain x draw x ..."""
        from bayesstack.bayes.model import log_priors

        items = self._flat(), self.views
        return self._by_chain(map_over(log_priors, items, self.design(), program=self.program))

    def log_likelihood(self, features: Features, spans: Spans, which: np.ndarray) -> np.ndarray:
        """Draw x subject, summed over the regressions in a mask."""
        from bayesstack.bayes.likelihood import pooled_data, subject_log_likelihood

        data = pooled_data(spans, self.knots, self.rows)
        shared = self.draws_at(features), data._replace(power=data.power * which), self.knots
        return map_over(subject_log_likelihood, np.arange(self.count), *shared)


def _posterior_mean(predict: Partial, draws: Array, outputs: Array, fit: Array) -> Array:
    def mean(output: Array) -> Array:
        return mean_over(lambda draw: predict(draw, fit * len(outputs) + output), draws)

    return jnp.concatenate(jax.lax.map(mean, outputs))[None]
