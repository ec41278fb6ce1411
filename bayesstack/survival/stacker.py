"""Fitting stacking to any number of training sets at once."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from bayesstack.data.outcome import Survival
from bayesstack.data.risk_table import RiskTable
from bayesstack.learners.layout import inner_folds
from bayesstack.learners.mixture import SMOOTH, Mixture
from bayesstack.learners.problems import PooledProblem, Sample, time_knots
from bayesstack.learners.solver import Solver
from bayesstack.limits import check_memory
from bayesstack.runtime import BRIEF_ROWS, bucket, map_over, stack
from bayesstack.survival.blending import Judges, judging_grid, supported_share
from bayesstack.survival.regressions import Bins
from bayesstack.survival.stacked_curves import METHODS, StackedCurves

_TWENTY_BINS = Bins(0.05, None)


@dataclass(frozen=True)
class Stacker:
    """Stacking's validated settings."""

    solver: Solver
    method: str = "global"
    bins: Bins = _TWENTY_BINS
    dummy: bool = False
    form: str = "product"

    def _problem(
        self, sample: Sample, outcome: Survival, weights: np.ndarray, tables: tuple[RiskTable, ...]
    ) -> tuple[PooledProblem, tuple[np.ndarray, ...]]:
        """Every training set's regressions as one batch, and the times of their knots."""
        fits = [
            regression
            for weight, table in zip(weights, tables, strict=True)
            for regression in METHODS[self.method].regressions(outcome, weight, table, self.bins)
        ]
        size = np.array([len(fit.times) for fit in fits])
        length = bucket(size.max(), 20)
        check_memory(
            (20 + 6 * len(fits)) * length * min(len(outcome), 12_000)
            + self.dummy * (len(fits) + 60) * length**2,
            f"Stacking {len(outcome):,} subjects at {size.max():,} times",
            "Use a coarser bin_size, such as 0.05.",
        )
        spans = jax.tree.map(lambda a: a.astype(float), stack([fit.spans for fit in fits]))
        knots = stack([time_knots(fit.offset, fit.exposure, length, self.dummy) for fit in fits])
        rows = np.array([fit.rows for fit in fits], int)
        problem = PooledProblem(sample, spans, knots, size, rows, self.dummy)
        return problem, tuple(fit.times for fit in fits)

    def fit(
        self, sample: Sample, outcome: Survival, weights: np.ndarray
    ) -> tuple[StackedCurves, PooledProblem]:
        """Fit every training set, each of which is a row of weights."""
        tables = tuple(RiskTable.of(outcome, weight) for weight in weights)
        problem, times = self._problem(sample, outcome, weights, tables)
        solver = self.solver
        if self.method == "global" and isinstance(solver, Mixture) and solver.takes_weights:
            return self._blend(solver, problem, times, outcome, weights, tables), problem
        curves = StackedCurves(self.method, self.form, tables, times, solver.solve(problem))
        if self.method == "global" and curves.posterior is None:
            # With no held-out values to judge by, hazards serve only where nobody is followed.
            plain = Stacker(SMOOTH["Linear(normal_scores=True)"], "local")
            hazards = plain.fit(sample, outcome, weights)[0]
            curves = replace(curves, hazards=hazards, share=np.ones((len(tables), 2)))
        return curves, problem

    def _blend(
        self,
        solver: Mixture,
        problem: PooledProblem,
        times: tuple[np.ndarray, ...],
        outcome: Survival,
        weights: np.ndarray,
        tables: tuple[RiskTable, ...],
    ) -> StackedCurves:
        """Both kinds of stacking on the same inner folds, which then weigh them."""
        layout, local = inner_folds(problem, solver.folds), replace(self, method="local")
        ensemble, held_out = solver.mix(problem, layout)
        stacked = StackedCurves("global", self.form, tables, times, ensemble)
        if stacked.posterior is not None:  # the only member is Bayesian, and its draws stand alone
            return stacked
        hazard_problem, hazard_times = local._problem(problem.sample, outcome, weights, tables)
        hazard_ensemble, hazard_held_out = solver.mix(hazard_problem, layout)
        hazards = StackedCurves("local", self.form, tables, hazard_times, hazard_ensemble)

        rows, judging = layout.rows[0].ravel(), layout.first().weights(weights)
        readings, judges = [], []
        for fold, table in enumerate(tables):
            grid = judging_grid(table)
            readings.append((stacked.readings(fold, grid), hazards.readings(fold, grid)))
            judges.append(Judges.of(outcome[rows], judging[fold].ravel(), table, grid))
        by_fold = tuple(
            a.reshape(len(tables), -1, *a.shape[1:]) for a in (held_out, hazard_held_out)
        )
        items = by_fold, stack(readings), stack(judges)
        share = map_over(supported_share, items, brief=len(tables) * len(rows) <= BRIEF_ROWS)
        return replace(stacked, hazards=hazards, share=share)
