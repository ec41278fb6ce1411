"""The interface between the learners and the code that uses them.

Stacking, the oracles and ``Learner.fit`` call ``solve`` with a ``Solver`` and a ``Problem``. The
solver returns a ``Fit``, and ``solve`` wraps it in an ``Ensemble``, which predicts on the outcome's
own scale. A new kind of learner subclasses ``Solver``; ``learners.custom`` is an example.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, namespace, take
from bayesstack.compute.chunks import by_chunks, by_own_fold
from bayesstack.compute.control import indices, over
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Predictor, call, predictor
from bayesstack.core.sample import Features
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import PooledProblem, Problem

# Predicting one row is taken to need about this many numbers for each fit, and for each encoded
# column. Raising them makes the chunks of rows smaller.
_NUMBERS_A_FIT = 32
_NUMBERS_A_COLUMN = 8


class Fit(Protocol):
    """A batch of fitted regressions, made of arrays."""

    def at(self, features: Features) -> Predictor:
        """Return a traceable function from a fit's number to its predictions for these features.

        The predictions are candidate x output x subject. A pooled fit's outputs are the log odds at
        each knot, less the knot's offset. A real fit's are the predictions for each set and, within
        it, each target. For the members of the default library, the function may also take a mask
        of columns, and the columns outside it then have no effect.
        """


def predict_some(fitted: Fit, features: Features, rows: Array, fits: np.ndarray) -> Array:
    """Return the predictions of the fits that are numbered in ``fits``, for one chunk of rows."""
    brief = len(fits) * len(features) <= runtime.BRIEF_ROWS
    return map_over(call, fits, fitted.at(features[rows]), brief=brief, rows=len(rows))


def predict_all(fitted: Fit, features: Features, count: int, width: int) -> Array:
    """Return the predictions of the first ``count`` fits for every row.

    ``width`` is about how many numbers a row needs, from which ``by_chunks`` sizes the chunks.
    """
    of_chunk = partial(predict_some, fitted, features, fits=np.arange(count))
    return by_chunks(of_chunk, len(features), width, features.values)


@dataclass(frozen=True)
class Candidates:
    """Several solvers' fits of one problem, joined as a single fit with all of their candidates."""

    parts: tuple[Fit, ...]

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes, with the parts' candidates in order."""
        return JoinedCandidates(tuple(part.at(features) for part in self.parts))


@predictor
class JoinedCandidates:
    """Several predictors' candidates, one after another."""

    parts: tuple[Predictor, ...]

    def __call__(self, fit: Array, *visible: Array) -> Array:
        return jnp.concatenate([part(fit, *visible) for part in self.parts])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ensemble:
    """Fitted candidates and the weights that combine them. A single learner has one, of weight 1.

    Attributes:
        parts: The solvers' fits, each of which holds one or more candidates.
        names: A name for each candidate.
        weights: The mixing weights, as fit x candidate x output. A pooled fit has one weight for
            all of its knots.
        losses: The cross-validated losses, in the same shape. They are NaN if nothing was
            cross-validated.
        failures: The error message of each candidate that raised and was left out, by its name.
        centre: The means of real targets, as fit x output, which are added back to predictions.
        scale: Their standard deviations, as fit x output, by which predictions are multiplied.
    """

    parts: tuple[Fit, ...]
    names: tuple[str, ...] = field(metadata={"static": True})
    weights: Array
    losses: Array
    failures: dict[str, str]
    centre: Array
    scale: Array

    @classmethod
    def summed(cls, parts: tuple[Fit, ...], names: tuple[str, ...], fits: int) -> "Ensemble":
        """Make an ensemble in which every candidate has a weight of one."""
        ones = np.ones((fits, len(parts), 1))
        return cls(parts, names, ones, np.nan * ones, {}, 0 * ones[:, 0], ones[:, 0])

    def at(self, features: Features) -> Predictor:
        """Return a traceable function from a fit's number to predictions as output x subject."""
        candidates = Candidates(self.parts).at(features)
        return EnsemblePredictor(candidates, self.weights * self.scale[:, None], self.centre)

    def _width(self, features: Features) -> int:
        """Estimate how many numbers are held in memory to predict one row."""
        return self.centre.size + _NUMBERS_A_COLUMN * features.values.shape[1]

    def predict(self, features: Features) -> Array:
        """Return every fit's predictions, as fit x output x subject."""
        return predict_all(self, features, len(self.weights), self._width(features))

    def predict_by(self, features: Features, fits: Array) -> Array:
        """Return output x subject, with each subject predicted by the fit that ``fits`` names."""
        of_chunk = partial(predict_some, self, features)
        return by_own_fold(
            of_chunk, fits, len(self.weights), self._width(features), features.values
        )


@predictor
class EnsemblePredictor:
    """The weighted sum of some candidates, on the outcome's own scale."""

    candidates: Predictor
    weights: Array
    centre: Array

    def __call__(self, fit: Array, *visible: Array) -> Array:
        return self.centre[fit, :, None] + (
            self.weights[fit, :, :, None] * self.candidates(fit, *visible)
        ).sum(0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NestedFit:
    """An ensemble in the role of a single candidate, which is what a Super Learner's fit is."""

    ensemble: Ensemble

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes, with the mixture as its one candidate."""
        return NestedPredictor(self.ensemble.at(features))


@predictor
class NestedPredictor:
    """An ensemble's prediction, as one candidate of another."""

    predict: Predictor

    def __call__(self, fit: Array) -> Array:
        return self.predict(fit)[None]


class Solver:
    """The base of the classes that fit a batch of regressions.

    A subclass is a frozen dataclass that has a name and defines ``fit``.

    Attributes:
        name: The learner's name, as tables show it.
        may_fail: Whether it runs a user's code or settings. A Super Learner then calls it by
            itself, rather than in a thread, and goes on without it if it raises.
    """

    name: str
    may_fail: ClassVar[bool] = False

    @property
    def takes_weights(self) -> bool:
        """Whether the solver can fit weighted rows, which hazard regressions have."""
        return True

    @property
    def is_jax(self) -> bool:
        """Whether the solver takes JAX's arrays, traced or not, as well as NumPy's."""
        return True

    @property
    def may_memorise(self) -> bool:
        """Whether the solver could reproduce its training outcomes, as a forest does.

        If so, its optimism on the training subjects says little about its error.
        """
        return False

    def fit(self, problem: Problem) -> Fit:
        """Fit either kind of problem. Real targets arrive standardised."""
        raise NotImplementedError

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        """Return the fit to all subjects, and held-out predictions for the layout's first chunk.

        The predictions are fit x candidate x output x inner fold x row. By default the problem is
        fitted again without each fold, and a subclass may have a quicker way.
        """
        full_fit = self.fit(problem)
        sample = problem.sample
        by_fold = layout.without_each_fold(len(sample)), layout.rows[0]

        def held_out(fold: Array) -> Array:
            training, rows = take(by_fold, fold)
            fit = self.fit(problem.reweighted(training))
            features = sample.features[rows]
            n_fits = len(problem.fit_weights)
            return predict_all(
                fit,
                features,
                n_fits,
                _NUMBERS_A_FIT * n_fits + _NUMBERS_A_COLUMN * sample.values.shape[1],
            )

        values = over(held_out, indices(len(by_fold[0]), sample.values), runtime.chunk_numbers())
        return full_fit, namespace(values).moveaxis(values, 0, 3)


def solve(solver: Solver, problem: Problem) -> Ensemble:
    """Fit a problem, and return an ensemble that predicts on the outcomes' own scale.

    Real targets are standardised for the solver, and the ensemble undoes that.
    """

    def ensemble_of(problem: Problem) -> Ensemble:
        if isinstance(fit := solver.fit(problem), NestedFit):
            return fit.ensemble
        return Ensemble.summed((fit,), (solver.name,), len(problem.fit_weights))

    if isinstance(problem, PooledProblem):
        return ensemble_of(problem)
    targets, centre, scale = problem.standardised()
    ensemble = ensemble_of(replace(problem, targets=targets))
    centre, scale = (namespace(a).tile(a, len(problem.masks)) for a in (centre, scale))
    losses = ensemble.losses * scale[:, None] ** 2
    return replace(ensemble, centre=centre, scale=scale, losses=losses)
