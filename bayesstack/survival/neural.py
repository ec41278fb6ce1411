"""DeepSurv and DeepHit, on the network of ``learners.MLP``."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesstack.compute.arrays import running_total, take
from bayesstack.compute.chunks import row_chunks
from bayesstack.compute.mapping import map_over
from bayesstack.core.cox import cox_loss, risk_sets
from bayesstack.core.curves import ratio
from bayesstack.core.network import NetworkWeights, forward, map_outputs
from bayesstack.core.risk_table import RiskTable, share_of, step_values, thinned_times
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.outcome import has_roles, read_causes
from bayesstack.data.values import generator, number_in
from bayesstack.learners.training import NetworkInputs, NetworkSettings, Plan, run_plan
from bayesstack.survival.base import CurveEstimator
from bayesstack.survival.cox import ProportionalHazards
from bayesstack.survival.cox_path import time_ranks
from bayesstack.survival.stacked.regressions import Bins


def _canonical_order(sample: Sample, outcome: Survival) -> np.ndarray:
    """An order of the rows that depends only on their contents, so that a fit does too."""
    entry = () if outcome.entry is None else (outcome.entry,)
    ending = outcome.columns()[-1], outcome.event, outcome.time
    return np.lexsort((*sample.features.values.T, sample.weight, *entry, *ending))


def _outputs(inputs: NetworkInputs, network: NetworkWeights, features: Features) -> Any:
    if isinstance(features.values, Array):
        return forward(take(network, 0), inputs(features.values))
    chunks = row_chunks(len(features), 256 + 4 * features.values.shape[1])
    return np.concatenate(
        [map_over(forward, network, inputs(features.values[rows]))[0, :n] for rows, n in chunks]
    )


def _train_cox(weight: Array, x: Array, outcome: Any, plan: Plan, efron: bool) -> Any:
    def loss(network: NetworkWeights, rows: Array, weight: Array) -> Array:
        time, event, entry = take(outcome, rows)
        return cox_loss(
            forward(network, x[rows])[:, 0], risk_sets(time, event, weight, entry, efron=efron)
        )

    return run_plan(loss, plan.start, weight, plan)


class DeepSurv(ProportionalHazards):
    """A Cox model whose log hazard ratio is a neural network (Katzman and others, 2018).

    The arguments are those of ``learners.MLP``, with ``ties`` and ``tail`` as in ``CoxNet``.
    Risk sets are formed within each mini-batch. ``steps_`` is the number of steps at which training
    was best.
    """

    def __init__(
        self,
        hidden: tuple[int, ...] = (32, 32),
        learning_rate: float = 0.005,
        weight_decay: float = 0.3,
        batch_size: int = 256,
        max_steps: int = 3000,
        patience: int = 200,
        validation_fraction: float = 0.2,
        ties: str = "breslow",
        random_state: int | None = 0,
        tail: str | None = None,
    ) -> None:
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.ties = ties
        self.random_state = random_state
        self.tail = tail

    def _fit_hazard(self, sample: Sample, outcome: Survival) -> None:
        order = _canonical_order(sample, outcome)
        sample, outcome = sample[order], outcome[order]
        self.inputs_ = NetworkInputs.fit(sample.features.values, sample.weight)
        x = self.inputs_(sample.features.values)
        plan = NetworkSettings.read(self).plan(x, 1, generator(sample.seed), sample.cluster)
        self.network_, steps = map_over(
            _train_cox, sample.weight[None], x, time_ranks(outcome), plan, efron=self._efron
        )
        self.steps_ = int(steps[0])
        self._fit_baseline(sample, outcome)

    def _log_risk(self, features: Features) -> np.ndarray:
        return _outputs(self.inputs_, self.network_, features)[:, 0]


def _shared_shapes(causes: int, bins: int) -> np.ndarray:
    """From outputs to cells. A few outputs move a cause's cells together, and so learn sooner."""
    earliness = 1 - (np.arange(bins) + 0.5) / bins
    shapes = np.stack([0.5 * np.ones(bins), 2 * earliness**2, earliness])
    cells = np.vstack([np.kron(np.eye(causes), shapes), 0.15 * np.eye(causes * bins)])
    return np.pad(cells, ((0, 0), (0, 1)))  # outlasting every bin is the reference


def _train_hit(
    weight: Array, x: Array, subjects: Any, shares: Array, offset: Array, ranking: Array, plan: Plan
) -> Any:
    causes, bins, _ = shares.shape

    def loss(network: NetworkWeights, rows: Array, weight: Array) -> Array:
        cause, interval, position = take(subjects, rows)
        mass = jax.nn.softmax(offset + forward(network, x[rows]) @ _shared_shapes(causes, bins))
        cells = mass[:, :-1].reshape(-1, causes, bins)
        passed = jnp.moveaxis(shares[..., position], 2, 0)
        own = jnp.arange(len(rows)), jnp.maximum(cause, 0)
        survived = mass[:, -1] + (cells * (1 - passed)).sum((1, 2))
        likelihood = jnp.where(cause >= 0, cells[*own, interval], survived)
        total = ratio(-weight @ jnp.log(likelihood + 1e-20), weight.sum())

        # Whoever had an event should be ahead, on that cause at that time, of those who outlast it.
        others = (own[0] + jnp.arange(1, 9)[:, None]) % len(rows)
        lead = ((cells[own] - cells[others, own[1]]) * passed[own]).sum(-1)
        pairs = (cause >= 0) * weight * weight[others] * (position[others] > position)
        return total + ranking * ratio((pairs * jax.nn.softplus(-lead / 0.1)).sum(), pairs.sum())

    return run_plan(loss, plan.start, weight, plan)


class DeepHit(CurveEstimator):
    """A network for the joint distribution of time and cause (Lee and others, 2018).

    It needs no roles if ``event`` is 0 for censoring and 1, 2, ... for the causes; ``predict`` and
    ``score`` are then for an event of any cause. Within a bin, incidence follows the
    Aalen-Johansen estimate's shape.

    Args:
        bin_size: The distance between the quantiles of event time at which time is cut.
        ranking_weight: The weight of the ranking loss beside the likelihood. More of it costs
            calibration.
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    The other arguments are those of ``learners.MLP``.
    """

    has_roles_ = False

    def __init__(
        self,
        hidden: tuple[int, ...] = (32, 32),
        learning_rate: float = 0.003,
        weight_decay: float = 0.3,
        batch_size: int = 256,
        max_steps: int = 3000,
        patience: int = 200,
        validation_fraction: float = 0.2,
        bin_size: float = 0.1,
        ranking_weight: float = 0.1,
        random_state: int | None = 0,
        tail: str | None = None,
    ) -> None:
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.bin_size = bin_size
        self.ranking_weight = ranking_weight
        self.random_state = random_state
        self.tail = tail

    def _outcome(self, y: Any) -> Survival:
        return read_causes(y)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, cluster: Any = None) -> Self:
        """See ``CurveEstimator.fit``."""
        super().fit(X, y, sample_weight, cluster)
        self.has_roles_ = has_roles(y)
        return self

    def _predicted_kind(self) -> int:
        return super()._predicted_kind() if self.has_roles_ else 0

    def _fit(self, sample: Sample, outcome: Survival) -> None:
        order = _canonical_order(sample, outcome)
        sample, outcome = sample[order], outcome[order]
        self.times_ = times = thinned_times(outcome.time, 1024)
        cause = outcome.columns()[-1].astype(int) - 1
        table = RiskTable.count(outcome.any_cause(), sample.weight)
        before = step_values(table.times, table.curves[0], outcome.time, before=True)
        jump = sample.weight * before / table.at_risk[0, table.passed(outcome.time) - 1]
        cell = np.searchsorted(times, outcome.time)
        incidence = np.array(
            [np.bincount(cell, jump * (cause == k), len(times)) for k in range(len(outcome.causes))]
        )
        bins = Bins(number_in(self.bin_size, "bin_size", 1e-3, 1), None)
        counts = np.bincount(cell, sample.weight * outcome.event, len(times))
        ends = np.flatnonzero(bins.ends(counts, times))
        interval = np.searchsorted(ends, np.arange(len(times))).clip(max=len(ends) - 1)
        reached = running_total(incidence[:, None] * (interval == np.arange(len(ends))[:, None]))[
            ..., 1:
        ]
        self.shares_ = share_of(reached, reached[..., -1:])
        marginal = np.append(reached[..., -1], table.curves[0, -1])
        self.offset_ = np.log(np.maximum(marginal, 1e-30))

        self.inputs_ = NetworkInputs.fit(sample.features.values, sample.weight)
        x = self.inputs_(sample.features.values)
        shapes = _shared_shapes(*self.shares_.shape[:2])
        plan = NetworkSettings.read(self).plan(
            x, len(shapes), generator(sample.seed), sample.cluster
        )
        position = np.where(
            outcome.event, cell, (np.searchsorted(times, outcome.time, "right") - 1)
        )
        ranking = number_in(self.ranking_weight, "ranking_weight", 0, np.inf, "[)")
        fixed = (cause, interval[cell], position), self.shares_, self.offset_, ranking
        network, steps = map_over(_train_hit, sample.weight[None], x, *fixed, plan)
        self.network_, self.steps_ = map_outputs(network, shapes), int(steps[0])

    def _curves(self, features: Features) -> np.ndarray:
        """Survival, and then one minus each cause's incidence."""
        logits = self.offset_ + _outputs(self.inputs_, self.network_, features)
        xp = logits.__array_namespace__()
        mass = xp.exp(logits - logits.max(1, keepdims=True))
        cells = (mass / mass.sum(1, keepdims=True))[:, :-1].reshape(
            len(mass), *self.shares_.shape[:2]
        )
        incidence = xp.maximum.accumulate(cells.swapaxes(0, 1) @ self.shares_, axis=2)
        return (1 - xp.concatenate([incidence.sum(0, keepdims=True), incidence])).clip(0, 1)
