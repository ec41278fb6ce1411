"""Importance under each posterior draw of the curves, with the oracles held fixed.

The pipeline itself uses the posterior mean of a Bayesian curve model. Afterwards,
``results.assembly`` calls ``importance_draws``, which debiases and scores again under each draw.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, stack, take
from bayesstack.compute.chunks import row_chunks
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.risk_table import MOST_STEPS
from bayesstack.core.sample import Survival
from bayesstack.importance.curves.late_entry import RowsCurves, follow_up
from bayesstack.importance.curves.nuisance import CurveModels, CurvePair, Curves
from bayesstack.importance.debiasing import Grid, observed_by, summarise
from bayesstack.importance.predictiveness.evaluation import values_of
from bayesstack.importance.predictiveness.measures import Measure
from bayesstack.importance.predictiveness.scoring import Scoring
from bayesstack.limits import check_memory
from bayesstack.survival.drawn import draws_at_once, in_batches
from bayesstack.survival.stacked.stacked_curves import StackedCurves

# A posterior is thinned to at most this many draws. More would lower the Monte Carlo error, and
# each costs one pass of debiasing and scoring.
DRAWS = 400
# The check of memory allows this many numbers for each subject and time. Raising it refuses smaller
# cohorts.
_NUMBERS_PER_TIME = 12


def _posteriors(curves: Any) -> list[Any]:
    parts = curves.parts if isinstance(curves, CurvePair) else []
    return [p.posterior if isinstance(p, StackedCurves) else None for p in parts]


def is_bayesian(curves: Any) -> bool:
    """Return whether the model of the event, or that of censoring, has posterior draws."""
    return any(posterior is not None for posterior in _posteriors(curves))


@predictor
class SameInEveryDraw:
    """Curves that have no posterior, beside others that do."""

    curves: Predictor

    def __call__(self, draw: Array, fold: Array) -> Array:
        return self.curves(fold)


@predictor
class ThinnedDraws:
    """Curves under a chosen few of the posterior's draws."""

    curves: Predictor
    numbers: Array

    def __call__(self, draw: Array, fold: Array) -> Array:
        return self.curves(self.numbers[draw % len(self.numbers)], fold)


def _draws_of(part: CurveModels, grid: np.ndarray) -> RowsCurves:
    """Return a model's curves as a function of a draw and a fold.

    A model with no posterior gives the same curves in every draw.
    """
    if isinstance(part, StackedCurves) and (posterior := part.posterior) is not None:
        drawn = part.draws_on(grid, posterior)
        return lambda features: ThinnedDraws(drawn(features), posterior.thinned(DRAWS))
    return lambda features: SameInEveryDraw(part.on(grid)(features))


def _one_draw(
    item: Any,
    by_fold: Any,
    grid: Grid,
    cells: Any,
    predictions: Any,
    measures: tuple[Measure, ...],
) -> Array:
    """Return predictiveness under one draw of the curves, as measure x weighting x time x cell."""
    draw, weights = item

    def observe(fold: Any) -> Any:
        number, curves, follow = fold
        summaries, debiased, _ = summarise(curves(draw, number), follow, grid)
        return {m.target: observed_by(m.target, summaries, debiased, grid.last) for m in measures}

    observed = jax.tree.map(lambda a: a.swapaxes(0, 1), jax.lax.map(observe, by_fold))
    by_weighting = jax.vmap(values_of, (0, None, None, None, None))
    return jnp.stack([
        by_weighting(weights, cells, p, observed[m.target], m.function)
        for m, p in zip(measures, predictions, strict=True)
    ])  # fmt: skip


def _some_draws(batch: Any, *shared: Any, measures: tuple[Measure, ...]) -> Array:
    """Run ``_one_draw`` for a batch of draws, which share their designs and their sorting."""
    one_draw = partial(_one_draw, measures=measures)
    return jax.vmap(lambda item: one_draw(item, *shared))(batch)


def importance_draws(
    curves: Curves,
    scoring: Scoring,
    measures: list[Measure],
    predictions: dict[str, Array],
    rng: np.random.Generator,
    fine: bool,
) -> np.ndarray:
    """Return each group's importance under each posterior draw of the curves.

    The result is weighting x draw x measure x time x group. The first weighting leaves the
    subjects' weights as they are, so only the curves vary. The second multiplies them by
    Dirichlet(1, ..., 1) weights, one for each subject or cluster, which is the Bayesian bootstrap.
    """
    cohort = scoring.cohort
    outcome = cohort.outcome
    grid = scoring.grid
    plan = scoring.plan
    assert isinstance(curves, CurvePair) and isinstance(outcome, Survival) and grid is not None
    steps = len(grid.times) + (0 if fine else MOST_STEPS)
    check_memory(
        _NUMBERS_PER_TIME * plan.rows.size * steps,
        "The posterior of the importance",
        "Use fewer rows.",
    )
    drawn = curves.joined(_draws_of, grid.times, fine)
    curves_by_fold = stack([drawn(cohort.features[rows]) for rows in plan.rows])
    follow = take(follow_up(outcome, cohort.weight, grid.times), plan.rows)
    by_fold = np.arange(len(plan.rows)), curves_by_fold, follow
    judged = [scoring.judged(m, predictions[m.target])[..., plan.rows] for m in measures]
    shared = by_fold, grid, (plan.sets, plan.folds), judged
    count = max(len(p.thinned(DRAWS)) for p in _posteriors(curves) if p is not None)
    at_once = draws_at_once(plan.rows.shape[1] * steps)
    chunks = []
    for draw_numbers, real_count in row_chunks(count, 2 * plan.rows.size):
        # Measures normalise their weights, which makes exponential draws Dirichlet.
        dirichlet = rng.exponential(size=(len(draw_numbers), len(cohort)))
        if cohort.cluster is not None:
            dirichlet = dirichlet[:, cohort.cluster]
        weights = plan.weights(cohort.weight * np.stack([np.ones_like(dirichlet), dirichlet], 1))
        batches = in_batches(np.arange(len(draw_numbers)), at_once)
        items = draw_numbers[batches], weights[batches]
        scores = map_over(_some_draws, items, *shared, measures=tuple(measures))
        chunks.append(np.concatenate(scores)[:real_count])
    values = plan.averaged(np.moveaxis(np.concatenate(chunks), 2, 0))
    return values[..., plan.large] - values[..., plan.small]
