"""The solver behind ``SuperLearner``, which cross-validates its members and combines them.

Stacking uses this solver when it is given no learner. The module also defines the members of the
default library, and ``weigh``, which short-stacking shares.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from bayesstack.compute.arrays import Array, Tree, is_traced, namespace, take
from bayesstack.compute.control import over_indices
from bayesstack.compute.threads import at_once
from bayesstack.core.folds import InnerFolds
from bayesstack.core.numbers import extremes
from bayesstack.core.pooled import stacked_counts
from bayesstack.errors import InputError, warn
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import PooledProblem, Problem
from bayesstack.learners.batches.solver import Ensemble, Fit, NestedFit, Solver
from bayesstack.learners.ensembles.weights import (
    EqualWeightsPreference,
    RidgePreference,
    log_loss_weights,
    squared_error_weights,
)
from bayesstack.learners.ridge.solver import RidgeSolver
from bayesstack.learners.smooth.screening import AllowedTerms
from bayesstack.learners.smooth.solver import TermSolver, sharing_programs
from bayesstack.learners.trees.boosting import TreeSolver

LINEAR = TermSolver(
    (AllowedTerms(linear=True, lenient=True, scores=True),), "Linear(normal_scores=True)"
)
ADDITIVE = TermSolver((AllowedTerms(linear=True, curves=True),), "Additive()")
INTERACTIONS = TermSolver(
    (AllowedTerms(linear=True, curves=True, products=True),), "Interactions()"
)
SMOOTH: tuple[Solver, ...] = TermSolver((AllowedTerms(),), "Mean()"), LINEAR, ADDITIVE, INTERACTIONS
"""The learners that select smooth terms."""

LIBRARY = *SMOOTH, RidgeSolver(), TreeSolver()
"""The default members of a Super Learner."""


@dataclass(frozen=True)
class SuperLearnerSolver(Solver):
    """The solver that cross-validates its members on inner folds, and mixes them."""

    members: tuple[Solver, ...] = LIBRARY
    folds: InnerFolds = 5
    may_fail: ClassVar[bool] = True

    @property
    def names(self) -> tuple[str, ...]:
        """The members' names. A name that is repeated is followed by its position, such as #2."""
        names = [member.name for member in self.members]
        return tuple(n + f" #{k + 1}" * (n in names[:k]) for k, n in enumerate(names))

    @property
    def name(self) -> str:  # type: ignore[override]
        """The name that tables show, which lists the members."""
        return f"SuperLearner([{', '.join(self.names)}])"

    @property
    def takes_weights(self) -> bool:
        """Whether every member can fit weighted rows."""
        return all(member.takes_weights for member in self.members)

    @property
    def is_jax(self) -> bool:
        """Whether every member takes JAX's arrays."""
        return all(member.is_jax for member in self.members)

    @property
    def may_memorise(self) -> bool:
        """Whether any member could reproduce its training outcomes."""
        return any(member.may_memorise for member in self.members)

    def fit(self, problem: Problem) -> Fit:
        """Mix the members on this solver's own folds, and return the mixture as one candidate."""
        return NestedFit(
            self.mix(problem, Layout.by_inner_fold(problem, self.folds), keep=False)[0]
        )

    def mix(self, problem: Problem, layout: Layout, keep: bool = True) -> tuple[Ensemble, Array]:
        """Cross-validate the members on a layout's folds, and find their weights.

        Returns:
            The ensemble, and its held-out predictions for the first chunk as fit x output x row.
            Those are ``None`` unless ``keep`` is true. Global stacking weighs its blend by them.
        """
        groups = sharing_programs(self.members)
        jobs = [partial(_attempt, solver, problem, layout) for solver in groups.values()]
        # A user's estimator may start threads of its own, or not be safe in one.
        in_turn = any(member.may_fail for member in self.members)
        attempts = [job() for job in jobs] if in_turn else at_once(jobs, problem.sample.values)
        parts, held_out, failures = [], [], {}
        positions: list[int] = []
        for group, attempt in zip(groups, attempts, strict=True):
            if isinstance(attempt, Exception):
                name = self.names[group[0]]
                failures[name] = f"{type(attempt).__name__}: {attempt}"
                warn(f"{name} failed and is left out. {failures[name]}")
            else:
                parts.append(attempt[0])
                held_out.append(attempt[1])
                positions += group
        if not parts:
            raise InputError(f"Every learner of the Super Learner failed: {failures}")
        is_ridge = np.array([isinstance(self.members[k], RidgeSolver) for k in positions])
        columns_per_subject = _columns_per_subject(
            problem.sample.values, problem.sample.weight, problem.fit_weights
        )
        preference = RidgePreference(
            np.tile(is_ridge, (len(columns_per_subject), 1)), columns_per_subject
        )
        weights, losses, mixed = weigh(problem, layout.first(), held_out, preference, keep)
        names = tuple(self.names[k] for k in positions)
        ones = np.ones((len(weights), 1))
        return Ensemble(tuple(parts), names, weights, losses, failures, 0 * ones, ones), mixed


def _attempt(solver: Solver, problem: Problem, layout: Layout) -> tuple[Fit, Array] | Exception:
    """Cross-validate one solver. If it is allowed to fail and does, return the exception."""
    try:
        fit, held_out = solver.cross_validate(problem, layout)
        is_checked = not (isinstance(solver, TermSolver) or is_traced(held_out))
        if is_checked and not np.isfinite(held_out.sum()):
            raise InputError("Its predictions are not finite.")
    except Exception as error:
        if not solver.may_fail:
            raise
        return error
    return fit, held_out


def _columns_per_subject(values: Array, weight: Array, fit_weights: Array) -> Array:
    """Return p / n for each fit: the number of columns that vary, over the total weight."""
    low, high = extremes(values, weight)
    return (low < high).sum() / fit_weights.sum(1).clip(1)


def weigh(
    problem: Problem,
    validation: Layout,
    held_out: list[Array],
    beliefs: RidgePreference | EqualWeightsPreference,
    keep: bool = False,
) -> tuple[Array, Array, Array]:
    """Find every fit's mixing weights from the candidates' held-out predictions.

    Args:
        problem: The regressions, which supply the outcomes and the subjects' weights.
        validation: The subjects that were predicted.
        held_out: Each solver's predictions for them, with the leading axes fit x candidate x
            output.
        beliefs: Each fit's prior on the weights.
        keep: Whether the mixed predictions are wanted.

    Returns:
        The weights and the candidates' losses, both as fit x candidate x output; and the mixed
        held-out predictions, or ``None`` unless ``keep`` is true.
    """
    rows = validation.rows.ravel()
    n_fits = len(problem.fit_weights)
    weights = validation.weights(problem.fit_weights).reshape(n_fits, -1)
    if isinstance(problem, PooledProblem):
        outcomes: Tree = take(problem.spans, np.s_[:, rows])._replace(weight=weights), problem.knots
    else:
        outcomes = problem.targets[..., rows]
    by_fit = held_out, outcomes, weights, beliefs
    return over_indices(_weigh_one, partial(take, by_fit), (n_fits,), keep=keep)


def _weigh_one(item: Tree, keep: bool) -> tuple[Array, Array, Array | None]:
    held_out, outcomes, weight, belief = item
    values = namespace(held_out).concatenate(held_out)
    values = values.reshape(*values.shape[:2], -1)
    if isinstance(outcomes, tuple):
        spans, knots = outcomes
        counts = stacked_counts(spans, knots.exposure)
        weights, losses = log_loss_weights(values, knots.offset, counts, weight, belief)
    else:
        weights, losses = squared_error_weights(values, outcomes, weight, belief)
    return weights, losses, (weights[..., None] * values).sum(0) if keep else None
