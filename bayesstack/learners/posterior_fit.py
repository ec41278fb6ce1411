"""The posterior draws of a batch of regressions, and what can be computed from them.

The ``Bayesian`` learner returns a ``PosteriorFit``. It predicts posterior means as any ``Fit``
does, and the ``survival`` package also reads its draws for curves, effects and model checks.
NumPyro is imported only when the draws are used.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.bayes.design import Design, Program, View
from bayesstack.bayes.detail import Detail
from bayesstack.bayes.notes import Notes
from bayesstack.compute.arrays import Array, take
from bayesstack.compute.control import mean_over
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.pooled import Knots, Rows
from bayesstack.core.sample import Features
from bayesstack.errors import InputError
from bayesstack.learners.smooth.basis import SQUARE, Basis


def _references(features: Features, used: np.ndarray) -> tuple[tuple, ...]:
    """Return each factor's name with its reference level, which has no column in the design.

    A factor of two levels has a label only for the second, so its reference is "not" that level.
    """
    references = []
    for number, name in enumerate(features.names):
        feature_columns = np.flatnonzero(features.owner == number)
        levels = [j for j in feature_columns if features.labels[j].startswith(f"{name}=")]
        first_level = features.labels[levels[0]].removeprefix(f"{name}=") if levels else None
        if levels and not used[levels[0]]:
            references.append((name, first_level))
        elif len(levels) == 1:
            references.append((name, f"not {first_level}"))
    return tuple(references)


def design_of(basis: Basis, features: Features, used: np.ndarray) -> Design:
    """Build a model's design from the columns in ``used``. Time is added later, for each fit."""
    values = features.values[:, used]
    owners = features.owner[used]
    columns = basis.columns(values)
    # This is the basis column of each transformed feature. A constant feature has none, and keeps
    # 0.
    transformed = np.zeros(values.shape[1], int)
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
    """The posterior draws for a batch of regressions.

    Attributes:
        program: The model, with the prior of the effect of time.
        basis: The transformation of the used columns into the model's design.
        template: One row of features, from which the design's shapes follow.
        used: Which encoded columns are in the design: all but the reference levels.
        knots: Each regression's time grid.
        masks: The columns that each regression may use, as regression x used column.
        leading: The columns that are most associated with each regression's outcome.
        rows: For each regression, a ``Rows`` value that says how a subject's rows are related.
        outputs: How many regressions make one fit.
        draws: The values of each NumPyro site, as regression x chain x draw x ...
        statistics: The sampler's statistics, such as ``diverging``, as regression x chain x draw.
        methods: The name of the method that drew each regression.
        detail: The random waves that are added to the default model's predictions, for effects too
            fine for its terms. See ``bayes.detail``.
        averaged: The most draws that a mean curve averages. A regression's posterior mean averages
            half as many.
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
        """The number of draws in all chains together."""
        return self.shape[0] * self.shape[1]

    @property
    def views(self) -> View:
        """Each regression's time grid, mask of columns and leading columns."""
        return View(self.knots, self.masks, self.leading)

    def thinned(self, most: int) -> np.ndarray:
        """Return the numbers of up to ``most`` draws, spread over the chains.

        They are taken in adjacent pairs, because antithetic draws come in pairs.
        """
        if self.count <= most:
            return np.arange(self.count)
        pairs = np.linspace(0, self.count // 2 - 1, most // 2).astype(int)
        return (2 * pairs[:, None] + [0, 1]).ravel()

    def design(self, features: Features | None = None) -> Design:
        """Return the design of some rows, or by default of the template, before time is added."""
        return design_of(self.basis, self.template if features is None else features, self.used)

    def notes(self, regression: int = 0) -> Notes:
        """Return the notes that the model makes about itself when it is run for one regression."""
        from bayesstack.bayes.model import survey_model

        return survey_model(self.program, self.design(), take(self.views, regression))[1]

    def _flat(self) -> dict[str, np.ndarray]:
        """Return the draws with their chains joined, as regression x draw x ..."""
        return {k: v.reshape(len(v), self.count, *v.shape[3:]) for k, v in self.draws.items()}

    def _by_chain(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Undo ``_flat``, giving regression x chain x draw x ..."""
        return {k: v.reshape(len(v), *self.shape, *v.shape[2:]) for k, v in values.items()}

    def draws_at(self, features: Features) -> Predictor:
        """Return a traceable function from a draw's and a regression's number to its predictions.

        They are knot x subject and, in a pooled regression, are log odds less the knot's offset.
        """
        from bayesstack.bayes.model import DrawPredictor

        design, cumulative = self.design(features), self.rows == Rows.CUMULATIVE
        return DrawPredictor(
            self.program, design, self.views, cumulative, self._flat(), self.detail
        )

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes. Its values are posterior means."""
        return PosteriorMean(
            self.draws_at(features),
            self.thinned(self.averaged // 2),
            np.arange(self.outputs),
        )

    def why_no_prior(self) -> str:
        """Return the reason that the prior cannot be drawn from, or an empty string if it can."""
        from bayesstack.bayes.model import obstacle_to_prior

        return obstacle_to_prior(self.program, self.design(), take(self.views, 0))

    def prior(self) -> "PosteriorFit":
        """Return a copy whose draws are from the prior, and are as many as the posterior's."""
        from bayesstack.bayes.model import draw_prior

        if reason := self.why_no_prior():
            raise InputError(f"There are no draws from the prior, because {reason}.")
        items = np.arange(len(self.masks)), self.views
        draws = map_over(
            draw_prior, items, self.design(), brief=True, program=self.program, count=self.count
        )
        draws = {name: values for name, values in draws.items() if name in self.draws}
        return replace(self, draws=self._by_chain(draws), statistics={}, detail=None)

    def log_prior(self) -> dict[str, np.ndarray]:
        """Return each site's log prior density at the draws, as regression x chain x draw x ..."""
        from bayesstack.bayes.model import log_priors

        items = self._flat(), self.views
        return self._by_chain(map_over(log_priors, items, self.design(), program=self.program))


@predictor
class PosteriorMean:
    """The mean of some draws' predictions."""

    predict: Predictor
    draws: Array
    outputs: Array

    def __call__(self, fit: Array) -> Array:
        def mean(output: Array) -> Array:
            return mean_over(
                lambda draw: self.predict(draw, fit * len(self.outputs) + output), self.draws
            )

        return jnp.concatenate(jax.lax.map(mean, self.outputs))[None]
