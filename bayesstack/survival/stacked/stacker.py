"""Fitting global or local stacking to any number of training sets at once.

The stacking estimators call ``Stacker.fit`` with one training set, and ``importance.curves`` with
one for each fold. It lays out the pooled regressions, gives them to the learner as one batch, and
returns ``StackedCurves``.
"""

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

# By default, knots are at quantiles 5% apart, as they are in the stacking estimators.
_DEFAULT_BIN_SIZE = 0.05
# Knots are padded to at least this number, so that fits with the default bins share compiled code.
_SHORTEST_KNOT_AXIS = 20
# The memory check counts at most this many subjects. Raising it refuses large fits sooner.
_MOST_ROWS_COUNTED = 12_000


class _HeldOut(NamedTuple):
    """A Super Learner's inner folds, and its held-out log odds as regression x knot x subject."""

    layout: Layout
    values: Array


@dataclass(frozen=True)
class Stacker:
    """Stacking's validated settings, and the methods that fit under them.

    Attributes:
        solver: The learner that fits the regressions.
        method: ``"global"`` or ``"local"``.
        bins: The rule that places the knots.
        dummy: Whether time has a free effect at each knot, instead of a smooth one.
        form: How hazards become curves: ``"product"`` or ``"exp"``.
        seed: A number that is added to the sample's own seed.
        fits_censoring: Whether censoring is modelled. It is not for (start, stop] rows, most of
            which end only because the next one starts.
    """

    solver: Solver = field(default_factory=SuperLearnerSolver)
    method: str = "global"
    bins: Bins = field(default=Bins(_DEFAULT_BIN_SIZE))
    dummy: bool = False
    form: str = "product"
    seed: int = 0
    fits_censoring: bool = True

    def problem(
        self, sample: Sample, outcome: Survival, weights: Array
    ) -> tuple[PooledProblem, Array, RiskTable]:
        """Lay out every training set's regressions as one batch.

        Returns:
            The batch, its knots' times as fold x regression x knot, and each fold's risk table.
        """
        xp = namespace(outcome, weights)
        length = len(distinct_times(outcome.time))
        tables = over(lambda weight: RiskTable.count(outcome, weight, length), xp.asarray(weights))
        method = METHODS[self.method]
        fitted_tables = tables
        if not self.fits_censoring:
            is_cause = np.arange(len(outcome.strata)) < len(outcome.strata) - 1
            fitted_tables = replace(tables, exits=tables.exits * is_cause[:, None])
        regressions = over(
            lambda fold: method.regressions(outcome, *fold, self.bins), (weights, fitted_tables)
        )
        spans, _, offset, exposure = jax.tree.map(lambda a: a.reshape(-1, a.shape[-1]), regressions)
        knot_counts = (exposure > 0).sum(1)
        most_knots = room(knot_counts.max(), offset.shape[1])
        length = bucket(most_knots, _SHORTEST_KNOT_AXIS)
        # The first argument is a rough count of the numbers that the fit holds at once.
        check_memory(
            (20 + 6 * len(knot_counts)) * length * min(len(outcome), _MOST_ROWS_COUNTED)
            + self.dummy * (len(knot_counts) + 60) * length**2,
            f"Stacking {len(outcome):,} subjects at {most_knots:,} times",
            "Use a coarser bin_size, such as 0.05.",
        )
        offset, exposure = (pad(a[:, :most_knots], length, axis=1) for a in (offset, exposure))
        knots = time_knots(offset, exposure, self.dummy)
        kinds = method.kinds_of_rows(len(outcome.strata))
        rows = np.tile(list(kinds.values())[: regressions.times.shape[1]], len(weights))
        problem = PooledProblem(sample, spans, knots, knot_counts, rows, self.dummy)
        return problem, regressions.times[..., : max(most_knots, 1)], tables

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

        local = replace(self, method="local")
        share_shape = curves.tables.exits.shape[:2]
        if curves.posterior is not None:
            # The two kinds of stacking take the draws in turn.
            hazards, share = local._regress(*data)[0], np.full(share_shape, 0.5)
        elif validation is None:
            # With no validation set, the local hazards serve only where nobody is followed.
            hazards, share = Stacker(LINEAR, "local")._regress(*data)[0], np.ones(share_shape)
        else:
            hazards, local_validation = local._regress(*data, validation.layout)
            assert local_validation is not None
            share = _validated_share(
                (curves, hazards), (validation, local_validation), outcome, weights
            )
        return replace(curves, blend=Blend(hazards, share, HANDOVER))

    def _regress(
        self, sample: Sample, outcome: Survival, weights: Array, layout: Layout | None = None
    ) -> tuple[StackedCurves, _HeldOut | None]:
        """Fit this method's regressions.

        A Super Learner's held-out predictions are returned too if they can weigh a blend. That is
        so for global stacking, and for local hazards that are given its ``layout`` of inner folds.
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
        over(lambda fold: ValidationSet.from_outcomes(held_out_outcome, *fold), by_fold),
    )
    return map_over(supported_share, items, brief=held_out_weights.size <= runtime.BRIEF_ROWS)
