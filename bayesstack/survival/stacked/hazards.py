"""The default curves of an importance analysis: local stacking, with each model fitted once.

``importance.models`` fits them in the pipeline's first stage, and the oracles reuse their risks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from bayesstack.compute.arrays import Array, namespace, take
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.compute.threads import at_once
from bayesstack.core.curves import curves_from, just_before, product_integral
from bayesstack.core.numbers import ratio
from bayesstack.core.risk_table import RiskTable
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.learners.batches.problems import Problem
from bayesstack.learners.batches.solver import Ensemble
from bayesstack.survival.stacked import local_stacking
from bayesstack.survival.stacked.stacker import Stacker

# A cumulative hazard of this size leaves no survivors. Infinity would give NaN when times zero.
_CERTAIN = 1000.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Hazards:
    """A hazard regression for each stratum and training set. The sets share their intervals.

    Attributes:
        table: The whole sample's risk table.
        knots: The times at which the intervals end, as stratum x knot, padded with infinity.
        ensembles: Each stratum's regressions, one for each fold. The last stratum is censoring.
    """

    table: RiskTable
    knots: Array
    ensembles: tuple[Ensemble, ...]

    @classmethod
    def fit(
        cls,
        sample: Sample,
        outcome: Survival,
        weights: Array,
        for_causes: Callable[[Problem], Ensemble],
        for_censoring: Callable[[Problem], Ensemble],
    ) -> "Hazards":
        """Fit each training set, which is a row of weights that leaves out one of the folds.

        ``for_causes`` solves each cause's regressions, and ``for_censoring`` those of censoring.
        """
        problem, knots, tables = Stacker(method="local").problem(
            sample, outcome, sample.weight[None]
        )
        *causes, censoring = (problem.for_folds(k, weights) for k in range(len(outcome.strata)))
        jobs = [partial(for_causes, cause) for cause in causes]
        ensembles = tuple(at_once([*jobs, partial(for_censoring, censoring)], sample.values))
        return cls(take(tables, 0), knots[0], ensembles)

    def on(self, grid: Array) -> Callable[[Features], Predictor]:
        """Return a function from features to a traceable function from a fold to its curves.

        The curves are kind x subject x time on the grid, as in ``StackedCurves.on``.
        """
        readings = local_stacking.readings(self.table, self.knots, grid)
        return lambda features: HazardCurves(readings, [e.at(features) for e in self.ensembles])

    def risks(self, landmarks: Array, targets: tuple[str, ...]) -> Callable[[Features], Predictor]:
        """Return a function from features to a traceable function that predicts the targets.

        The traceable function takes a fold and a mask of columns, and gives output x subject.
        Columns outside the mask have no effect. The outputs are each target at each landmark.
        ``"mean"`` is the risk of the event, and ``"restricted_mean"`` is the share of the time
        until the landmark that is lost to it.
        """
        xp, table = namespace(self, landmarks), self.table
        # A subject's hazard ratio is constant between knots, so no finer grid is needed.
        grid = xp.sort(xp.append(xp.minimum(self.knots[:-1], landmarks.max()), landmarks))
        events = table.exits[0]
        times = xp.where(xp.isfinite(table.times), table.times, 0)
        mean_time = ratio(table.by_cell(events * times, grid), table.by_cell(events, grid))
        within = grid <= landmarks[:, None]
        # Each target is a weighted sum of the chances of having the event in each cell of the grid.
        cell_weights = {
            "mean": 1.0 * within,
            "restricted_mean": within * (1 - ratio(mean_time, landmarks[:, None])),
        }
        matrix = xp.concatenate([cell_weights[target] for target in targets])
        readings = take(local_stacking.readings(table, self.knots, grid), slice(-1))
        causes = self.ensembles[:-1]
        kind = OneCauseRisks if len(causes) == 1 and targets == ("mean",) else HazardRisks
        return lambda features: kind(readings, matrix, [e.at(features) for e in causes])


@predictor
class HazardCurves:
    """Curves from a hazard regression for each stratum."""

    readings: local_stacking.Readings
    predict: list[Predictor]

    def __call__(self, fold: Array) -> Array:
        """Return one fold's curves, as kind x subject x time."""
        deviations = jnp.stack([of_stratum(fold) for of_stratum in self.predict])
        return curves_from(local_stacking.hazards(deviations, self.readings), "product")


@predictor
class HazardRisks:
    """Risks at the landmarks, from a hazard regression for each cause."""

    readings: local_stacking.Readings
    matrix: Array
    predict: list[Predictor]

    def __call__(self, fold: Array, visible: Array) -> Array:
        """Return one fold's predictions from the visible columns, as output x subject."""
        deviations = jnp.stack([of_cause(fold, visible) for of_cause in self.predict])
        hazards = local_stacking.hazards(deviations, self.readings)
        survival = product_integral(1 - (1 - hazards).prod(0))
        return self.matrix @ (just_before(survival) * hazards[0]).T


@predictor
class OneCauseRisks(HazardRisks):
    """Risks that follow from the cumulative hazard alone, which needs no curve to be made."""

    def __call__(self, fold: Array, visible: Array) -> Array:
        """Return one fold's risks from the visible columns, as landmark x subject."""
        deviations = self.predict[0](fold, visible)[None]
        by_cell = local_stacking.cumulative_hazards(deviations, self.readings).swapaxes(1, 2)[0]
        return -jnp.expm1(-self.matrix @ jnp.minimum(by_cell, _CERTAIN))
