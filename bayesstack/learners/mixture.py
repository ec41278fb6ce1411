"""The Super Learner's work: cross-validating candidates and combining them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.pooled import stacked_counts
from bayesstack.data.features import Features
from bayesstack.data.folds import balanced_folds, read_folds
from bayesstack.data.values import generator, whole_number
from bayesstack.errors import InputError, warn
from bayesstack.learners.layout import Layout
from bayesstack.learners.mixing import log_loss_weights, squared_error_weights
from bayesstack.learners.problems import Fit, PooledProblem, Problem
from bayesstack.learners.screening import Shape
from bayesstack.learners.solver import Ensemble, Solver, predict_all
from bayesstack.learners.terms import TermSolver, fit_pooled_terms, fit_real_terms, layout_for
from bayesstack.runtime import take

_SHAPES = {
    "Mean()": Shape(),
    "Linear(normal_scores=True)": Shape(linear=True, lenient=True, scores=True),
    "Additive()": Shape(linear=True, curves=True),
    "Interactions()": Shape(linear=True, curves=True, products=True),
}
_LIBRARY = {name: TermSolver(shape, name) for name, shape in _SHAPES.items()}


class Mixture(Solver):
    """Cross-validates its members on inner folds, and mixes them. By default, the usual four."""

    def __init__(self, members: dict[str, Solver] | None = None, folds: Any = 5) -> None:
        self.members, self.folds = members or dict(_LIBRARY), folds

    def __repr__(self) -> str:
        return f"SuperLearner([{', '.join(self.members)}])"

    def _layout(self, problem: Problem) -> Layout:
        # The folds ignore the outcomes, so that a held-out outcome cannot move them.
        n, rng = len(problem.sample), generator(problem.sample.seed, 2)
        if np.ndim(self.folds) == 0:
            count = min(whole_number(self.folds, "folds", 2), n)
            if count < 2:
                raise InputError("A Super Learner needs at least 2 subjects, and there is 1.")
            return layout_for(problem, balanced_folds(np.zeros(n), count, rng))
        sample = problem.sample
        labels = read_folds(self.folds, np.zeros(sample.cohort), sample.index, rng)[sample.subjects]
        return layout_for(problem, np.unique(labels, return_inverse=True)[1])

    def combine(self, problem: Problem) -> Ensemble:
        """Fit and cross-validate the members, and weigh them."""
        members, layout = self.members, self._layout(problem)
        parts, held_out, names, failures = [], [], [], {}
        for group in _groups(members):
            try:
                fit, values = _cross_validate([members[name] for name in group], problem, layout)
            except Exception as error:
                if isinstance(members[group[0]], TermSolver):
                    raise
                failures[group[0]] = f"{type(error).__name__}: {error}"
                warn(f"{group[0]} failed and is left out. {failures[group[0]]}")
                continue
            parts.append(fit)
            held_out.append(values.reshape(*values.shape[:3], -1))
            names += group
        if not parts:
            raise InputError(f"Every learner of the Super Learner failed: {failures}")
        sample = layout.first()
        rows, weight = sample.rows.ravel(), sample.weights(problem.fit_weights)
        results = []
        for k in range(len(weight)):
            values = np.concatenate([part[k] for part in held_out])
            if isinstance(problem, PooledProblem):
                spans, knots = problem.one(k)
                spans = take(spans, rows)._replace(weight=weight[k].ravel())
                counts = stacked_counts(spans, knots.exposure)
                results.append(log_loss_weights(values, knots.offset, *counts))  # type: ignore[arg-type]
            else:
                targets = problem.targets[k][:, rows]
                results.append(squared_error_weights(values, targets, weight[k].ravel()))
        weights, losses = np.stack(results, axis=1)
        one = np.ones((len(weight), 1))
        return Ensemble(tuple(parts), tuple(names), weights, losses, failures, 0 * one, one)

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


def _cross_validate(group: list[Solver], problem: Problem, layout: Layout) -> tuple[Fit, Any]:
    """A fit, and its held-out values as fit x candidate x output x inner fold x row."""
    if shapes := [member.shape for member in group if isinstance(member, TermSolver)]:
        if isinstance(problem, PooledProblem):
            return fit_pooled_terms(shapes, problem, layout)
        return fit_real_terms(shapes, problem, layout)
    by_fold = []
    for fold, rows in enumerate(layout.rows[0]):
        training = np.ones(len(problem.sample))
        training[layout.rows[:, fold][layout.real[:, fold]]] = 0
        fit = group[0].fit_batch(problem.reweighted(training))
        by_fold.append(
            predict_all(fit.at, problem.sample.features[rows], len(problem.fit_weights), 32)
        )
    held_out = np.stack(by_fold, axis=3)
    if not np.isfinite(held_out).all():
        raise InputError("Its predictions are not finite.")
    return group[0].fit_batch(problem), held_out
