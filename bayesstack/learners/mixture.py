"""The Super Learner's work: cross-validating candidates and combining them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.pooled import stacked_counts
from bayesstack.data.features import Features
from bayesstack.errors import InputError, warn
from bayesstack.learners.boosting import TreeSolver
from bayesstack.learners.dense import DenseSolver
from bayesstack.learners.layout import Layout, inner_folds
from bayesstack.learners.mixing import Anchor, log_loss_weights, squared_error_weights
from bayesstack.learners.problems import Fit, PooledProblem, Problem
from bayesstack.learners.screening import Shape
from bayesstack.learners.solver import Ensemble, Solver
from bayesstack.learners.terms import TermSolver, fit_pooled_terms, fit_real_terms
from bayesstack.runtime import at_once, take

_OURS = TermSolver, DenseSolver, TreeSolver
_SHAPES = {
    "Mean()": Shape(),
    "Linear(normal_scores=True)": Shape(linear=True, lenient=True, scores=True),
    "Additive()": Shape(linear=True, curves=True),
    "Interactions()": Shape(linear=True, curves=True, products=True),
}
SMOOTH: dict[str, Solver] = {name: TermSolver(shape, name) for name, shape in _SHAPES.items()}
"""The members of the default library that select smooth terms."""

LIBRARY = SMOOTH | {"Ridge()": DenseSolver(), "BoostedTrees()": TreeSolver()}
"""The default library."""


class Mixture(Solver):
    """Cross-validates its members on inner folds, and mixes them. By default, ``LIBRARY``."""

    def __init__(self, members: dict[str, Solver] | None = None, folds: Any = 5) -> None:
        self.members, self.folds = members or LIBRARY, folds

    def __repr__(self) -> str:
        return f"SuperLearner([{', '.join(self.members)}])"

    @property
    def takes_weights(self) -> bool:
        """Whether every member does."""
        return all(member.takes_weights for member in self.members.values())

    def combine(self, problem: Problem) -> Ensemble:
        """Fit and cross-validate the members, and weigh them."""
        return self.mix(problem, inner_folds(problem, self.folds))[0]

    def mix(self, problem: Problem, layout: Layout) -> tuple[Ensemble, np.ndarray]:
        """The ensemble, and its held-out values for the first chunk as fit x output x row."""
        members, groups = self.members, _groups(self.members)
        jobs = [partial(_attempt, [members[name] for name in g], problem, layout) for g in groups]
        # Others' estimators may have threads of their own, or not be safe in one.
        if all(isinstance(member, _OURS) for member in members.values()):
            attempts = at_once(jobs, problem.sample.features.values.size)
        else:
            attempts = [job() for job in jobs]
        parts, held_out, names, failures = [], [], [], {}
        for group, attempt in zip(groups, attempts, strict=True):
            if isinstance(attempt, Exception):
                failures[group[0]] = f"{type(attempt).__name__}: {attempt}"
                warn(f"{group[0]} failed and is left out. {failures[group[0]]}")
                continue
            fit, values = attempt
            parts.append(fit)
            held_out.append(values.reshape(*values.shape[:3], -1))
            names += group
        if not parts:
            raise InputError(f"Every learner of the Super Learner failed: {failures}")
        sample = layout.first()
        rows, weight = sample.rows.ravel(), sample.weights(problem.fit_weights)
        is_ridge = np.array([isinstance(members[name], DenseSolver) for name in names])
        columns = problem.sample.features.values.shape[1]
        results, mixed = [], []
        for k in range(len(weight)):
            values = np.concatenate([part[k] for part in held_out])
            anchor = Anchor(is_ridge, columns / max(problem.fit_weights[k].sum(), 1))
            if isinstance(problem, PooledProblem):
                spans, knots = problem.one(k)
                spans = take(spans, rows)._replace(weight=weight[k].ravel())
                counts, offset = stacked_counts(spans, knots.exposure), np.asarray(knots.offset)
                results.append(log_loss_weights(values, offset, counts, weight[k].ravel(), anchor))
            else:
                targets = problem.targets[k][:, rows]
                results.append(squared_error_weights(values, targets, weight[k].ravel(), anchor))
            mixed.append((results[-1][0][..., None] * values).sum(0))
        weights, losses = np.stack(results, axis=1)
        one = np.ones((len(weight), 1))
        ensemble = Ensemble(tuple(parts), tuple(names), weights, losses, failures, 0 * one, one)
        return ensemble, np.array(mixed)

    def fit_batch(self, problem: Problem) -> Fit:
        """The whole ensemble as one candidate, for a Super Learner within another."""
        return NestedFit(self.combine(problem))


@dataclass(frozen=True)
class NestedFit:
    """An ensemble that is itself a candidate."""

    ensemble: Ensemble

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_as_candidate, self.ensemble.at(features))


def _as_candidate(predict: Partial, fit: Array) -> Array:
    return predict(fit)[None]


def _groups(members: dict[str, Solver]) -> list[list[str]]:
    """Members that can share a program: those that select terms, with at most one link, last."""
    shapes = {name: m.shape for name, m in members.items() if isinstance(m, TermSolver)}
    sparse = [name for name, shape in shapes.items() if shape.penalty is None]
    shared = [name for name in sparse if not shapes[name].products]
    shared += [name for name in sparse if shapes[name].products][:1]
    return [shared] * bool(shared) + [[name] for name in members if name not in shared]


def _attempt(group: list[Solver], problem: Problem, layout: Layout) -> tuple[Fit, Any] | Exception:
    try:
        return _cross_validate(group, problem, layout)
    except Exception as error:
        if isinstance(group[0], _OURS):
            raise
        return error


def _cross_validate(group: list[Solver], problem: Problem, layout: Layout) -> tuple[Fit, Any]:
    """A fit, and its held-out values as fit x candidate x output x inner fold x row."""
    if shapes := [member.shape for member in group if isinstance(member, TermSolver)]:
        if isinstance(problem, PooledProblem):
            return fit_pooled_terms(shapes, problem, layout)
        return fit_real_terms(shapes, problem, layout)
    fit, held_out = group[0].cross_validate(problem, layout)
    if not np.isfinite(held_out).all():
        raise InputError("Its predictions are not finite.")
    return fit, held_out
