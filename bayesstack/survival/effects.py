"""Each feature's effect in its own units, for ``PosteriorCurves.effects``.

An effect compares predictions for the same subjects under two settings of one feature. It reads no
coefficient, and so exists for any Bayesian model.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from bayesstack.compute.arrays import take
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Predictor
from bayesstack.core.numbers import weighted_quantiles
from bayesstack.core.pooled import Knots
from bayesstack.core.sample import Survival
from bayesstack.data.features import Encoder
from bayesstack.learners.posterior_fit import PosteriorFit
from bayesstack.survival.drawn import in_batches
from bayesstack.survival.replicates import TrainingData

# The comparisons share about this many rows of predictions. Each side of a comparison averages over
# a number of subjects between the two limits. Raising them is slower, and less noisy.
_ROWS = 4096
_SUBJECTS = (16, 128)
# This many draws are evaluated under one ``vmap``. Raising it takes more memory.
_DRAWS_AT_ONCE = 8


class _Comparison(NamedTuple):
    """Two settings of one feature's encoded columns, which make one row of the table.

    Attributes:
        term: The row's label.
        against: A description of what the term is compared with.
        columns: The numbers of the encoded columns that are set.
        settings: Their values, as 2 x column, with the reference first.
        units: How many of the feature's units the two settings are apart.
    """

    term: str
    against: str
    columns: np.ndarray
    settings: np.ndarray
    units: float


def _comparisons(
    encoder: Encoder, training: TrainingData, names: Sequence[Hashable]
) -> Iterator[_Comparison]:
    """Yield the comparisons of the named features.

    A factor has one for each level after its first, and a number has one between its quartiles, or
    its extremes if those are equal. An indicator of missingness has one of its own.
    """
    values, labels = training.features.values, training.features.labels
    for feature in map(encoder.names.index, names):
        columns = np.flatnonzero((encoder.owner == feature) & ~encoder.is_flag)
        levels, roles = encoder.levels[feature], encoder.role[columns]
        for level in range(1, len(levels)):
            settings = 1.0 * np.equal.outer([0, level], roles)
            yield _Comparison(labels[columns[roles == level][0]], levels[0], columns, settings, 1)
        column = values[:, columns[0]]
        if not levels and np.ptp(column):
            order = np.argsort(column)
            ends = weighted_quantiles(column[order], training.weight[order], np.array([0.25, 0.75]))
            ends = ends if np.ptp(ends) else column[order[[0, -1]]]
            against = f"per unit, from {ends[0]:g} to {ends[1]:g}"
            yield _Comparison(
                labels[columns[0]], against, columns, ends[:, None], float(np.ptp(ends))
            )
        for flag in np.flatnonzero((encoder.owner == feature) & encoder.is_flag):
            filled = 1.0 * (roles == encoder.fill[feature]) if levels else encoder.fill[[feature]]
            settings = np.column_stack([np.tile(filled, (2, 1)), [0, 1]])
            against = "the commonest level" if levels else "the median"
            yield _Comparison(labels[flag], against, np.append(columns, flag), settings, 1)


def _mean_logs(
    draws: Array, predict: Predictor, number: Array, knots: Knots, share: Array, is_hazard: bool
) -> Array:
    """Average the log hazard or log odds over time and subjects, as draw x setting."""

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
    """Tabulate the ratios in regression ``number`` of a fit. See ``PosteriorCurves.effects``."""
    comparisons = list(_comparisons(encoder, training, names))
    log_ratios = np.zeros((1, 0))
    if comparisons:
        count = int(np.clip(_ROWS // (2 * len(comparisons)), *_SUBJECTS))
        members = np.arange(len(training.weight))
        # A hazard ratio is averaged over those who had that exit, as Cox's model weighs subjects.
        if is_hazard and isinstance(training.outcome, Survival):
            members = members[training.outcome.strata[number]]
        chosen = np.random.default_rng(0).permutation(members)[:count]
        rows = np.tile(training.features.values[chosen], (len(comparisons), 2, 1, 1))
        for compared_rows, comparison in zip(rows, comparisons, strict=True):
            compared_rows[..., comparison.columns] = comparison.settings[:, None]
        features = replace(training.features, values=rows.reshape(-1, rows.shape[-1]))
        shared = (
            replace(fit, detail=None).draws_at(features),
            np.array(number),
            take(fit.knots, number),
            training.weight[chosen] / training.weight[chosen].sum(),
        )
        draws = in_batches(np.arange(fit.count), _DRAWS_AT_ONCE)
        means = map_over(_mean_logs, draws, *shared, is_hazard=is_hazard)
        log_ratios = np.diff(means.reshape(draws.size, -1, 2)[: fit.count])[..., 0]
    log_ratios = log_ratios / [comparison.units for comparison in comparisons]
    limits = np.exp(np.quantile(log_ratios, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0))
    columns = ["hazard_ratio" if is_hazard else "odds_ratio", "ci_low", "ci_high"]
    index = pd.Index([comparison.term for comparison in comparisons], name="feature")
    table = pd.DataFrame(limits.T, index, columns)
    return table.assign(against=[comparison.against for comparison in comparisons])
