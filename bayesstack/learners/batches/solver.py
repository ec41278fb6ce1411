"""What fits a batch of regressions, and the ensemble that comes back."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, Tree, namespace, take
from bayesstack.compute.chunks import by_chunks, by_own_fold
from bayesstack.compute.control import indices, over
from bayesstack.compute.mapping import divided, map_over
from bayesstack.core.sample import Features
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import PooledProblem, Problem


class Fit(Protocol):
    """A batch of fitted regressions, made of arrays."""

    def at(self, features: Features) -> Partial:
        """A traceable function from a fit's number to candidate x output x subject.

        A pooled fit's outputs are the log odds at each knot, less the offset. A real fit's are
        the predictions for each set and, within it, each target. For the members of the default
        library, the function may also take a mask of columns, and the others then have no effect.
        """


def call(item: Tree, function: Partial) -> Tree:
    """For mapping a traceable function over its argument."""
    return function(item)


def chunk_of(features: Features, rows: Array) -> Features:
    """Some rows, divided among the devices if there are several."""
    return replace(features, values=divided(take(features.values, rows)))


def predict_some(fitted: Fit, features: Features, rows: Array, fits: np.ndarray) -> Array:
    """Some fits' values at a chunk of rows."""
    brief = len(fits) * len(rows) <= runtime.BRIEF_ROWS
    return map_over(call, fits, fitted.at(chunk_of(features, rows)), brief=brief)


def predict_all(fitted: Fit, features: Features, count: int, width: int) -> Array:
    """The values of so many fits at every row. ``width`` is as for ``by_chunks``."""
    of_chunk = partial(predict_some, fitted, features, fits=np.arange(count))
    return by_chunks(of_chunk, len(features), width, features.values)


@dataclass(frozen=True)
class Candidates:
    """Several fits of one problem, as one that has all of their candidates."""

    parts: tuple[Fit, ...]

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_side_by_side, tuple(part.at(features) for part in self.parts))


def _side_by_side(parts: tuple[Partial, ...], fit: Array, *visible: Array) -> Array:
    return jnp.concatenate([part(fit, *visible) for part in parts])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ensemble:
    """Fitted candidates and how they are combined. A single learner has one, with weight 1.

    Attributes:
        parts: The fits, each holding one or more candidates.
        names: A name for each candidate.
        weights: Fit x candidate x output; a pooled fit has one weight for all its knots.
        losses: The cross-validated losses, in the same shape; NaN without cross-validation.
        failures: A message for each candidate that raised, and was left out.
        centre: Fit x output, to undo the standardisation of real targets.
        scale: Likewise.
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
        """Candidates that each have a weight of one."""
        one = np.ones((fits, len(parts), 1))
        return cls(parts, names, one, np.nan * one, {}, 0 * one[:, 0], one[:, 0])

    def at(self, features: Features) -> Partial:
        """A traceable function from a fit's number to output x subject."""
        candidates = Candidates(self.parts).at(features)
        return Partial(_mix, candidates, self.weights * self.scale[:, None], self.centre)

    def _width(self, features: Features) -> int:
        return self.centre.size + 8 * features.values.shape[1]

    def predict(self, features: Features) -> Array:
        """Every fit's predictions, as fit x output x subject."""
        return predict_all(self, features, len(self.weights), self._width(features))

    def predict_by(self, features: Features, fits: Array) -> Array:
        """Output x subject, each from the fit that is named for the subject."""
        of_chunk = partial(predict_some, self, features)
        return by_own_fold(
            of_chunk, fits, len(self.weights), self._width(features), features.values
        )


def _mix(candidates: Partial, weights: Array, centre: Array, fit: Array, *visible: Array) -> Array:
    return centre[fit, :, None] + (weights[fit, :, :, None] * candidates(fit, *visible)).sum(0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NestedFit:
    """An ensemble that is itself a candidate."""

    ensemble: Ensemble

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_as_candidate, self.ensemble.at(features))


def _as_candidate(predict: Partial, fit: Array) -> Array:
    return predict(fit)[None]


class Solver:
    """Fits batches of regressions. A subclass is a frozen dataclass with a name, and gives ``fit``.

    Attributes:
        name: The learner's, in tables.
        takes_weights: Whether it can fit weighted rows, as hazard regressions have.
        is_jax: Whether it takes JAX's arrays, traced or not, as well as NumPy's.
        may_fail: Whether it runs a user's code or settings, so that a Super Learner should call it
            by itself, and go on without it if it raises.
        may_memorise: Whether it could reproduce its training outcomes, as a forest does. Its
            optimism then says little of its error.
    """

    name: str
    may_fail: ClassVar[bool] = False

    @property
    def takes_weights(self) -> bool:
        """See above."""
        return True

    @property
    def is_jax(self) -> bool:
        """See above."""
        return True

    @property
    def may_memorise(self) -> bool:
        """See above."""
        return False

    def fit(self, problem: Problem) -> Fit:
        """Fit either kind of problem. Real targets arrive standardised."""
        raise NotImplementedError

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, Array]:
        """A fit, and its held-out values as fit x candidate x output x inner fold x row.

        By default it is fitted again without each fold.
        """
        whole, sample = self.fit(problem), problem.sample
        by_fold = layout.without_each_fold(len(sample)), layout.rows[0]

        def held_out(fold: Array) -> Array:
            training, rows = take(by_fold, fold)
            fit, features = self.fit(problem.reweighted(training)), sample.features[rows]
            count = len(problem.fit_weights)
            return predict_all(fit, features, count, 32 * count + 8 * sample.values.shape[1])

        values = over(held_out, indices(len(by_fold[0]), sample.values), runtime.chunk_numbers())
        return whole, namespace(values).moveaxis(values, 0, 3)


def solve(solver: Solver, problem: Problem) -> Ensemble:
    """Fit a problem on its own scale."""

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
