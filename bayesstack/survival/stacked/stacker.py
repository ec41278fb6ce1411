"""Fitting stacking to any number of training sets at once."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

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


class _HeldOut(NamedTuple):
    """A Super Learner's inner folds, and its held-out log odds as regression x knot x subject."""

    layout: Layout
    values: Array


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

    def fit(self, sample: Sample, outcome: Survival, weights: Array) -> StackedCurves:
        """Fit every training set, each of which is a row of weights.

        Global stacking is then blended with local stacking's hazards: see ``blending``.
        """
        if self.seed:
            sample = replace(sample, seed=sample.seed + self.seed)
        data = sample, outcome, weights
        curves, validation = self._regress(*data)
        if self.method == "local":
            return curves

        local, by_stratum = replace(self, method="local"), curves.tables.exits.shape[:2]
        if curves.posterior is not None:  # the two kinds of stacking take the draws in turn
            hazards, share = local._regress(*data)[0], np.full(by_stratum, 0.5)
        elif validation is None:  # with nothing to judge by, hazards serve where nobody is followed
            hazards, share = Stacker(LINEAR, "local")._regress(*data)[0], np.ones(by_stratum)
        else:
            hazards, of_hazards = local._regress(*data, validation.layout)
            assert of_hazards is not None
            share = _validated_share((curves, hazards), (validation, of_hazards), outcome, weights)
        return replace(curves, blend=Blend(hazards, share, HANDOVER))

    def _regress(
        self, sample: Sample, outcome: Survival, weights: Array, layout: Layout | None = None
    ) -> tuple[StackedCurves, _HeldOut | None]:
        """Fit this method's regressions.

        A Super Learner's held-out values are returned too if they can weigh a blend: for global
        stacking, and for the hazards that are given its ``layout`` of inner folds.
        """
        problem, times, tables = self.problem(sample, outcome, weights)
        solver, held_out = self.solver, None
        is_blended = self.method == "global" or layout is not None
        if is_blended and isinstance(solver, SuperLearnerSolver) and solver.takes_weights:
            layout = layout or Layout.by_inner_fold(problem, solver.folds)
            ensemble, values = solver.mix(problem, layout)
            held_out = _HeldOut(layout, values)
        else:
            ensemble = solve(solver, problem)
        return StackedCurves(self.method, self.form, tables, times, ensemble), held_out


def _validated_share(
    curves: tuple[StackedCurves, StackedCurves],
    held_out: tuple[_HeldOut, _HeldOut],
    outcome: Survival,
    weights: Array,
) -> Array:
    """Return the share of global stacking that held-out subjects support, as fold x stratum.

    Each pair has global stacking's part first, and then local stacking's.
    """
    folds, layout, tables = len(weights), held_out[0].layout, curves[0].tables
    held_out_outcome = outcome[layout.rows[0].ravel()]
    held_out_weights = layout.first().weights(weights).reshape(folds, -1)
    grids = over(validation_grid, tables)
    by_fold = held_out_weights, tables, grids
    items = (
        tuple(values.reshape(folds, -1, *values.shape[1:]) for _, values in held_out),
        tuple(part.readings(grids) for part in curves),
        over(lambda fold: ValidationSet.count(held_out_outcome, *fold), by_fold),
    )
    return map_over(supported_share, items, brief=held_out_weights.size <= runtime.BRIEF_ROWS)
