"""Each feature's effect in its own units, whatever the model."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from bayesstack.compute.arrays import take
from bayesstack.compute.mapping import map_over
from bayesstack.core.numbers import weighted_quantiles
from bayesstack.core.pooled import Knots
from bayesstack.core.sample import Survival
from bayesstack.data.features import Encoder
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.survival.drawn import in_batches
from bayesstack.survival.replicates import TrainingData

_ROWS, _SUBJECTS = 4096, (16, 128)  # in all, and the least and most for each side of a comparison


class _Comparison(NamedTuple):
    """Two settings of some encoded columns, and how many units they are apart."""

    term: str
    against: str
    columns: np.ndarray
    settings: np.ndarray
    units: float


def _comparisons(
    encoder: Encoder, training: TrainingData, names: Sequence[Hashable]
) -> Iterator[_Comparison]:
    values, labels = training.features.values, training.features.labels
    for feature in map(encoder.names.index, names):
        own = np.flatnonzero((encoder.owner == feature) & ~encoder.is_flag)
        levels, roles = encoder.levels[feature], encoder.role[own]
        for level in range(1, len(levels)):
            settings = 1.0 * np.equal.outer([0, level], roles)
            yield _Comparison(labels[own[roles == level][0]], levels[0], own, settings, 1)
        column = values[:, own[0]]
        if not levels and np.ptp(column):
            order = np.argsort(column)
            ends = weighted_quantiles(column[order], training.weight[order], np.array([0.25, 0.75]))
            ends = ends if np.ptp(ends) else column[order[[0, -1]]]
            against = f"per unit, from {ends[0]:g} to {ends[1]:g}"
            yield _Comparison(labels[own[0]], against, own, ends[:, None], float(np.ptp(ends)))
        for flag in np.flatnonzero((encoder.owner == feature) & encoder.is_flag):
            filled = 1.0 * (roles == encoder.fill[feature]) if levels else encoder.fill[[feature]]
            settings = np.column_stack([np.tile(filled, (2, 1)), [0, 1]])
            against = "the commonest level" if levels else "the median"
            yield _Comparison(labels[flag], against, np.append(own, flag), settings, 1)


def _mean_logs(
    draws: Array, predict: Partial, number: Array, knots: Knots, share: Array, is_hazard: bool
) -> Array:
    """The mean over time and subjects of the log hazard or the log odds, in each setting."""

    def of_draw(draw: Array) -> Array:
        logs = knots.offset[:, None] + predict(draw, number)
        if is_hazard:
            logs = jnp.log(jax.nn.softplus(logs))
        real = knots.exposure > 0
        return (real / real.sum() @ logs).reshape(-1, len(share)) @ share

    return jax.vmap(of_draw)(draws)


def effect_table(
    fit: PosteriorFit,
    number: int,
    is_hazard: bool,
    encoder: Encoder,
    training: TrainingData,
    names: Sequence[Hashable],
    level: float,
) -> pd.DataFrame:
    """The ratios in one regression. See ``PosteriorCurves.effects``."""
    comparisons, logs = list(_comparisons(encoder, training, names)), np.zeros((1, 0))
    if comparisons:
        count = int(np.clip(_ROWS // (2 * len(comparisons)), *_SUBJECTS))
        members = np.arange(len(training.weight))
        if is_hazard and isinstance(training.outcome, Survival):  # as Cox's model weighs them
            members = members[training.outcome.strata[number]]
        chosen = np.random.default_rng(0).permutation(members)[:count]
        rows = np.tile(training.features.values[chosen], (len(comparisons), 2, 1, 1))
        for own, comparison in zip(rows, comparisons, strict=True):
            own[..., comparison.columns] = comparison.settings[:, None]
        features = replace(training.features, values=rows.reshape(-1, rows.shape[-1]))
        shared = (
            replace(fit, detail=None).draws_at(features),
            np.array(number),
            take(fit.knots, number),
            training.weight[chosen] / training.weight[chosen].sum(),
        )
        draws = in_batches(np.arange(fit.count), 8)
        means = map_over(_mean_logs, draws, *shared, is_hazard=is_hazard)
        logs = np.diff(means.reshape(draws.size, -1, 2)[: fit.count])[..., 0]
    logs = logs / [comparison.units for comparison in comparisons]
    limits = np.exp(np.quantile(logs, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0))
    columns = ["hazard_ratio" if is_hazard else "odds_ratio", "ci_low", "ci_high"]
    index = pd.Index([comparison.term for comparison in comparisons], name="feature")
    table = pd.DataFrame(limits.T, index, columns)
    return table.assign(against=[comparison.against for comparison in comparisons])
