"""What fits a batch of regressions, and the ensemble that comes back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from bayesstack.data.features import Features
from bayesstack.learners.layout import Layout
from bayesstack.learners.problems import (
    Fit,
    PooledProblem,
    Problem,
    RealProblem,
)
from bayesstack.progress import steps
from bayesstack.runtime import BRIEF_ROWS, map_over, row_chunks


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
    names: tuple[str, ...]
    weights: np.ndarray
    losses: np.ndarray
    failures: dict[str, str]
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def single(cls, fit: Fit, name: str, fits: int) -> "Ensemble":
        """One candidate by itself."""
        one = np.ones((fits, 1, 1))
        return cls((fit,), (name,), one, np.nan * one, {}, 0 * one[:, 0], one[:, 0])

    def at(self, features: Features) -> Partial:
        """A traceable function from a fit's number to output x subject."""
        parts = tuple(part.at(features) for part in self.parts)
        return Partial(_mix, parts, self.weights * self.scale[:, None], self.centre)

    def predict(self, features: Features, outputs: int) -> np.ndarray:
        """Every fit's predictions, as fit x output x subject."""
        return predict_all(self.at, features, len(self.weights), outputs)

    def summary(self, fits: Any = slice(None)) -> pd.DataFrame:
        """Each candidate's weight and cross-validated loss, averaged over fits and outputs."""
        table = pd.DataFrame(
            {
                "learner": self.names,
                "weight": self.weights[fits].mean((0, 2)),
                "cv_loss": self.losses[fits].mean((0, 2)),
                "failure": "",
            }
        )
        for name, message in self.failures.items():
            table.loc[len(table)] = [name, 0.0, np.nan, message]
        return table


def _mix(parts: tuple[Partial, ...], weights: Array, centre: Array, fit: Array) -> Array:
    candidates = jnp.concatenate([part(fit) for part in parts])
    return centre[fit, :, None] + (weights[fit, :, :, None] * candidates).sum(0)


def call(item: Any, function: Partial) -> Any:
    """For mapping a traceable function over its argument."""
    return function(item)


def predict_all(
    at: Callable[[Features], Partial], features: Features, fits: int, outputs: int
) -> np.ndarray:
    """Evaluate every fit at every row, a chunk of rows at a time. Rows are the last axis."""
    chunks = row_chunks(len(features), fits * outputs + 8 * features.values.shape[1])
    parts = [
        map_over(call, np.arange(fits), at(features[rows]), brief=fits * len(rows) <= BRIEF_ROWS)[
            ..., :count
        ]
        for rows, count in steps(chunks)
    ]
    return np.concatenate(parts, axis=-1)


class Solver:
    """Fits batches of regressions. A subclass gives ``fit_pooled`` and ``fit_real``.

    Real targets arrive standardised.
    """

    @property
    def takes_weights(self) -> bool:
        """Whether it can fit weighted rows, as hazard regressions have."""
        return True

    def fit_pooled(self, problem: PooledProblem) -> Fit:
        """Fit a batch of pooled binary regressions."""
        raise NotImplementedError

    def fit_real(self, problem: RealProblem) -> Fit:
        """Fit a batch of regressions of real targets."""
        raise NotImplementedError

    def fit_batch(self, problem: Problem) -> Fit:
        """Fit either kind of problem."""
        if isinstance(problem, PooledProblem):
            return self.fit_pooled(problem)
        return self.fit_real(problem)

    def cross_validate(self, problem: Problem, layout: Layout) -> tuple[Fit, np.ndarray]:
        """A fit, and its held-out values as fit x candidate x output x inner fold x row."""
        by_fold, fits = [], len(problem.fit_weights)
        for fold, rows in enumerate(layout.rows[0]):
            training = np.ones(len(problem.sample))
            training[layout.rows[:, fold][layout.real[:, fold]]] = 0
            fit = self.fit_batch(problem.reweighted(training))
            by_fold.append(predict_all(fit.at, problem.sample.features[rows], fits, 32))
        return self.fit_batch(problem), np.stack(by_fold, axis=3)

    def combine(self, problem: Problem) -> Ensemble:
        """The fit, as an ensemble."""
        return Ensemble.single(self.fit_batch(problem), self.label, len(problem.fit_weights))

    def solve(self, problem: Problem) -> Ensemble:
        """Fit a problem on its own scale."""
        if isinstance(problem, PooledProblem):
            return self.combine(problem)
        targets, centre, scale = problem.standardised()
        ensemble = self.combine(replace(problem, targets=targets))
        centre, scale = (np.tile(a, len(problem.masks)) for a in (centre, scale))
        losses = ensemble.losses * scale[:, None] ** 2
        return replace(ensemble, centre=centre, scale=scale, losses=losses)

    @property
    def label(self) -> str:
        """The learner's name in tables."""
        return " ".join(repr(self).split())
