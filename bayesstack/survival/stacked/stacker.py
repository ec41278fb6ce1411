"""Fitting stacking to any number of training sets at once."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, bucket, namespace, pad, room
from bayesstack.compute.control import over
from bayesstack.compute.mapping import map_over
from bayesstack.core.risk_table import RiskTable, distinct_times
from bayesstack.core.sample import Sample, Survival
from bayesstack.learners.batches.layout import Layout
from bayesstack.learners.batches.problems import PooledProblem, time_knots
from bayesstack.learners.batches.solver import Solver, solve
from bayesstack.learners.ensembles.super_learner import LINEAR, SuperLearnerSolver
from bayesstack.limits import check_memory
from bayesstack.survival.stacked.blending import (
    HANDOVER,
    ValidationSet,
    supported_share,
    validation_grid,
)
from bayesstack.survival.stacked.regressions import Bins
from bayesstack.survival.stacked.stacked_curves import METHODS, Blend, StackedCurves


@dataclass(frozen=True)
class Stacker:
    """Stacking's validated settings.

    ``seed`` is added to a sample's own. ``fits_censoring`` is false for (start, stop] rows, most of
    which end only because the next one starts.
    """

    solver: Solver = field(default_factory=SuperLearnerSolver)
    method: str = "global"
    bins: Bins = field(default=Bins(0.05))
    dummy: bool = False
    form: str = "product"
    seed: int = 0
    fits_censoring: bool = True

    def problem(
        self, sample: Sample, outcome: Survival, weights: Array
    ) -> tuple[PooledProblem, Array, RiskTable]:
        """Every training set's regressions as one batch, their knots' times, and the counts."""
        xp, length = namespace(outcome, weights), len(distinct_times(outcome.time))
        tables = over(lambda weight: RiskTable.count(outcome, weight, length), xp.asarray(weights))
        method = METHODS[self.method]
        fitted = tables
        if not self.fits_censoring:
            is_cause = np.arange(len(outcome.strata)) < len(outcome.strata) - 1
            fitted = replace(tables, exits=tables.exits * is_cause[:, None])
        found = over(lambda fold: method.regressions(outcome, *fold, self.bins), (weights, fitted))
        spans, _, offset, exposure = jax.tree.map(lambda a: a.reshape(-1, a.shape[-1]), found)
        size = (exposure > 0).sum(1)
        most = room(size.max(), offset.shape[1])
        length = bucket(most, 20)
        check_memory(
            (20 + 6 * len(size)) * length * min(len(outcome), 12_000)
            + self.dummy * (len(size) + 60) * length**2,
            f"Stacking {len(outcome):,} subjects at {most:,} times",
            "Use a coarser bin_size, such as 0.05.",
        )
        offset, exposure = (pad(a[:, :most], length, axis=1) for a in (offset, exposure))
        knots = time_knots(offset, exposure, self.dummy)
        kinds = method.kinds_of_rows(len(outcome.strata))
        rows = np.tile(list(kinds.values())[: found.times.shape[1]], len(weights))
        problem = PooledProblem(sample, spans, knots, size, rows, self.dummy)
        return problem, found.times[..., : max(most, 1)], tables

    def fit(
        self, sample: Sample, outcome: Survival, weights: Array
    ) -> tuple[StackedCurves, PooledProblem]:
        """Fit every training set, each of which is a row of weights."""
        if self.seed:
            sample = replace(sample, seed=sample.seed + self.seed)
        problem, times, tables = self.problem(sample, outcome, weights)
        solver = self.solver
        if (
            self.method == "global"
            and isinstance(solver, SuperLearnerSolver)
            and solver.takes_weights
        ):
            return self._blend(solver, problem, times, outcome, weights, tables), problem
        curves = StackedCurves(self.method, self.form, tables, times, solve(solver, problem))
        if self.method == "global" and curves.posterior is not None:
            return self._with_drawn_hazards(curves, sample, outcome, weights), problem
        if self.method == "global":
            # With no held-out values to judge by, hazards serve only where nobody is followed.
            hazards = Stacker(LINEAR, "local").fit(sample, outcome, weights)[0]
            curves = replace(
                curves, blend=Blend(hazards, np.ones(tables.exits.shape[:2]), HANDOVER)
            )
        return curves, problem

    def _with_drawn_hazards(
        self, curves: StackedCurves, sample: Sample, outcome: Survival, weights: Array
    ) -> StackedCurves:
        hazards = replace(self, method="local", seed=0).fit(sample, outcome, weights)[0]
        halves = np.full(curves.tables.exits.shape[:2], 0.5)
        return replace(curves, blend=Blend(hazards, halves, HANDOVER))

    def _blend(
        self,
        solver: SuperLearnerSolver,
        problem: PooledProblem,
        times: Array,
        outcome: Survival,
        weights: Array,
        tables: RiskTable,
    ) -> StackedCurves:
        """Both kinds of stacking on the same inner folds, which then weigh them."""
        layout, local = Layout.by_inner_fold(problem, solver.folds), replace(self, method="local")
        ensemble, held_out = solver.mix(problem, layout)
        stacked = StackedCurves("global", self.form, tables, times, ensemble)
        if stacked.posterior is not None:  # the only member is Bayesian
            return self._with_drawn_hazards(stacked, problem.sample, outcome, weights)
        hazard_problem, hazard_times, _ = local.problem(problem.sample, outcome, weights)
        hazard_ensemble, hazard_held_out = solver.mix(hazard_problem, layout)
        hazards = StackedCurves("local", self.form, tables, hazard_times, hazard_ensemble)

        folds = len(weights)
        judged = outcome[layout.rows[0].ravel()]
        grids = over(validation_grid, tables)
        validation_weights = layout.first().weights(weights).reshape(folds, -1)
        items = (
            tuple(a.reshape(folds, -1, *a.shape[1:]) for a in (held_out, hazard_held_out)),
            (stacked.readings(grids), hazards.readings(grids)),
            over(
                lambda fold: ValidationSet.count(judged, *fold), (validation_weights, tables, grids)
            ),
        )
        share = map_over(
            supported_share, items, brief=validation_weights.size <= runtime.BRIEF_ROWS
        )
        return replace(stacked, blend=Blend(hazards, share, HANDOVER))
