"""The neural curve estimators, ``DeepSurv`` and ``DeepHit``, which users fit directly.

Each supplies its own loss to the network and the training loop of ``learners.MLP``.
"""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesstack.compute.arrays import running_total, take
from bayesstack.compute.chunks import row_chunks
from bayesstack.compute.mapping import map_over
from bayesstack.core.cox import cox_loss, risk_sets
from bayesstack.core.network import NetworkWeights, forward, map_outputs
from bayesstack.core.numbers import ratio
from bayesstack.core.risk_table import RiskTable, share_of, step_values, thinned_times
from bayesstack.core.sample import Features, Sample, Survival
from bayesstack.data.outcome import has_roles, read_causes
from bayesstack.data.values import generator, number_in
from bayesstack.hints import Column, OutcomeLike, Seed, Table
from bayesstack.learners.training import NetworkInputs, NetworkSettings, Plan, run_plan
from bayesstack.survival.base import CurveEstimator
from bayesstack.survival.cox import ProportionalHazards
from bayesstack.survival.cox_path import time_ranks
from bayesstack.survival.stacked.regressions import Bins

# These scale three sorts of DeepHit's outputs: one that moves all of a cause's bins alike, one that
# mostly moves its early bins, and one for each single bin. Raising a scale makes training move the
# probabilities faster in that way.
_LEVEL_SCALE = 0.5
_EARLY_SCALE = 2
_CELL_SCALE = 0.15

# The ranking loss pairs each subject with those fewer than this many rows after it in the
# mini-batch. Raising it gives more pairs, at more cost.
_PAIR_DISTANCE_LIMIT = 9
# The ranking loss divides a difference in incidence by this. Raising it makes the loss smoother.
_RANKING_SCALE = 0.1

# DeepHit's curves step at each distinct time or, if there are more, at this many quantiles.
_MOST_TIMES = 1024
# This is the smallest ``bin_size`` that is accepted, which allows 1,000 bins.
_LEAST_BIN_SIZE = 1e-3

# These keep the logs of a subject's likelihood and of a cell's marginal probability finite.
_LEAST_LIKELIHOOD = 1e-20
_LEAST_MASS = 1e-30


def _canonical_order(sample: Sample, outcome: Survival) -> np.ndarray:
    """Order the rows by their contents alone, so that a fit does not depend on the given order."""
    entry = () if outcome.entry is None else (outcome.entry,)
    ending = outcome.columns()[-1], outcome.event, outcome.time
    return np.lexsort((*sample.features.values.T, sample.weight, *entry, *ending))


def _outputs(inputs: NetworkInputs, network: NetworkWeights, features: Features) -> Any:
    """Return the network's outputs as subject x output. NumPy rows are taken a chunk at a time."""
    if isinstance(features.values, Array):
        return forward(take(network, 0), inputs(features.values))
    # The second argument is a rough count of the numbers that one subject needs in memory.
    chunks = row_chunks(len(features), 256 + 4 * features.values.shape[1])
    return np.concatenate(
        [map_over(forward, network, inputs(features.values[rows]))[0, :n] for rows, n in chunks]
    )


def _train_cox(weight: Array, x: Array, outcome: Any, plan: Plan, efron: bool) -> Any:
    """Train a network on the partial likelihood, with risk sets formed in each mini-batch."""

    def loss(network: NetworkWeights, rows: Array, weight: Array) -> Array:
        time, event, entry = take(outcome, rows)
        return cox_loss(
            forward(network, x[rows])[:, 0], risk_sets(time, event, weight, entry, efron=efron)
        )

    return run_plan(loss, plan.start, weight, plan)


class DeepSurv(ProportionalHazards):
    """A Cox model whose log hazard ratio is a neural network (Katzman and others, 2018).

    The hazard is ``h(t | x) = h0(t) exp(f(x))``, where f is the network. It is trained on the
    partial likelihood, with risk sets that are formed within each mini-batch.

    Args:
        hidden: The width of each hidden layer.
        learning_rate: AdamW's step size.
        weight_decay: AdamW's weight decay.
        batch_size: The number of subjects in a mini-batch.
        max_steps: The most mini-batches to train on.
        patience: Training stops after this many steps with no gain on the validation set.
        validation_fraction: The share of subjects in the validation set. 0 trains to the end.
        ties: ``"breslow"`` or ``"efron"``, as in ``CoxNet``.
        random_state: The seed of the training.
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    Attributes:
        steps_: The number of steps at which training was best.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> bs.DeepSurv(hidden=(8,), max_steps=50).fit(X, y).predict(X).shape
        (200,)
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
        random_state: Seed = 0,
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
    """Return the matrix that maps DeepHit's outputs to the logits of its cells.

    A cell is one cause in one bin of time, and the last cell is outlasting every bin. A few outputs
    move all of a cause's cells together, and so learn sooner.
    """
    earliness = 1 - (np.arange(bins) + 0.5) / bins
    shapes = np.stack([_LEVEL_SCALE * np.ones(bins), _EARLY_SCALE * earliness**2, earliness])
    cells = np.vstack([np.kron(np.eye(causes), shapes), _CELL_SCALE * np.eye(causes * bins)])
    return np.pad(cells, ((0, 0), (0, 1)))  # Outlasting every bin is the reference.


def _train_hit(
    weight: Array, x: Array, subjects: Any, shares: Array, offset: Array, ranking: Array, plan: Plan
) -> Any:
    """Train DeepHit's network on the negative log likelihood plus the ranking loss.

    ``subjects`` holds each subject's cause (-1 if censored), bin, and position among ``times_``.
    ``shares`` is cause x bin x time: the share of a cell's probability that has passed by each
    time. ``offset`` is the log of each cell's marginal probability.
    """
    causes, bins, _ = shares.shape

    def loss(network: NetworkWeights, rows: Array, weight: Array) -> Array:
        cause, interval, position = take(subjects, rows)
        mass = jax.nn.softmax(offset + forward(network, x[rows]) @ _shared_shapes(causes, bins))
        cells = mass[:, :-1].reshape(-1, causes, bins)
        passed = jnp.moveaxis(shares[..., position], 2, 0)
        row_and_cause = jnp.arange(len(rows)), jnp.maximum(cause, 0)
        survived = mass[:, -1] + (cells * (1 - passed)).sum((1, 2))
        likelihood = jnp.where(cause >= 0, cells[*row_and_cause, interval], survived)
        likelihood_loss = ratio(-weight @ jnp.log(likelihood + _LEAST_LIKELIHOOD), weight.sum())

        # A subject who had an event should have a higher incidence of that cause, at that time,
        # than the subjects who were followed for longer.
        partners = (row_and_cause[0] + jnp.arange(1, _PAIR_DISTANCE_LIMIT)[:, None]) % len(rows)
        lead = (
            (cells[row_and_cause] - cells[partners, row_and_cause[1]]) * passed[row_and_cause]
        ).sum(-1)
        pair_weight = (cause >= 0) * weight * weight[partners] * (position[partners] > position)
        return likelihood_loss + ranking * ratio(
            (pair_weight * jax.nn.softplus(-lead / _RANKING_SCALE)).sum(), pair_weight.sum()
        )

    return run_plan(loss, plan.start, weight, plan)


class DeepHit(CurveEstimator):
    """A neural network for the joint distribution of time and cause (Lee and others, 2018).

    Time is cut into bins, and a softmax gives the probability of each cause in each bin. Within a
    bin, incidence follows the shape of the Aalen-Johansen estimate.

    The outcome need not name an event of interest and competing causes, if its ``event`` is 0 for
    censoring and 1, 2, ... for the causes. ``predict`` and ``score`` are then for an event of any
    cause.

    Args:
        hidden: The width of each hidden layer.
        learning_rate: AdamW's step size.
        weight_decay: AdamW's weight decay.
        batch_size: The number of subjects in a mini-batch.
        max_steps: The most mini-batches to train on.
        patience: Training stops after this many steps with no gain on the validation set.
        validation_fraction: The share of subjects in the validation set. 0 trains to the end.
        bin_size: The distance between the quantiles of event time at which time is cut.
        ranking_weight: The weight of the ranking loss beside the likelihood. More of it costs
            calibration.
        random_state: The seed of the training.
        tail: What lies past the last follow-up: ``None`` for NaN, or ``"flat"`` for no more events.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> model = bs.DeepHit(hidden=(8,), max_steps=50).fit(X, y)
        >>> model.predict_survival_function(X[:3], times=[0.5, 1]).shape
        (3, 2)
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
        random_state: Seed = 0,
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

    def fit(
        self,
        X: Table | None,
        y: OutcomeLike,
        sample_weight: Column | None = None,
        cluster: Column | Literal[False] | None = None,
    ) -> Self:
        """Train the network.

        Args:
            X: The features, as a DataFrame or a 2-D array.
            y: A censored outcome with no late entry. Its ``event`` may number the causes.
            sample_weight: Frequency weights, as in ``CurveEstimator.fit``.
            cluster: A label for each row, as in ``CurveEstimator.fit``.

        Returns:
            This estimator, fitted.
        """
        super().fit(X, y, sample_weight, cluster)
        self.has_roles_ = has_roles(y)
        return self

    def _predicted_kind(self) -> int:
        return super()._predicted_kind() if self.has_roles_ else 0

    def _fit(self, sample: Sample, outcome: Survival) -> None:
        order = _canonical_order(sample, outcome)
        sample, outcome = sample[order], outcome[order]
        self.times_ = times = thinned_times(outcome.time, _MOST_TIMES)
        cause = outcome.columns()[-1].astype(int) - 1
        # The Aalen-Johansen incidences give each cell its marginal probability and shape in time.
        table = RiskTable.count(outcome.any_cause(), sample.weight)
        survival_before = step_values(table.times, table.curves[0], outcome.time, before=True)
        jump = sample.weight * survival_before / table.at_risk[0, table.passed(outcome.time) - 1]
        time_index = np.searchsorted(times, outcome.time)
        incidence = np.array(
            [
                np.bincount(time_index, jump * (cause == k), len(times))
                for k in range(len(outcome.causes))
            ]
        )
        bins = Bins(number_in(self.bin_size, "bin_size", _LEAST_BIN_SIZE, 1), None)
        counts = np.bincount(time_index, sample.weight * outcome.event, len(times))
        ends = np.flatnonzero(bins.ends(counts, times))
        interval = np.searchsorted(ends, np.arange(len(times))).clip(max=len(ends) - 1)
        reached = running_total(incidence[:, None] * (interval == np.arange(len(ends))[:, None]))[
            ..., 1:
        ]
        self.shares_ = share_of(reached, reached[..., -1:])
        marginal = np.append(reached[..., -1], table.curves[0, -1])
        self.offset_ = np.log(np.maximum(marginal, _LEAST_MASS))

        self.inputs_ = NetworkInputs.fit(sample.features.values, sample.weight)
        x = self.inputs_(sample.features.values)
        shapes = _shared_shapes(*self.shares_.shape[:2])
        plan = NetworkSettings.read(self).plan(
            x, len(shapes), generator(sample.seed), sample.cluster
        )
        position = np.where(
            outcome.event, time_index, (np.searchsorted(times, outcome.time, "right") - 1)
        )
        ranking = number_in(self.ranking_weight, "ranking_weight", 0, np.inf, "[)")
        loss_arguments = (
            (cause, interval[time_index], position),
            self.shares_,
            self.offset_,
            ranking,
        )
        network, steps = map_over(_train_hit, sample.weight[None], x, *loss_arguments, plan)
        self.network_, self.steps_ = map_outputs(network, shapes), int(steps[0])

    def _curves(self, features: Features) -> np.ndarray:
        """Return survival and then one minus each cause's incidence, as kind x subject x time."""
        logits = self.offset_ + _outputs(self.inputs_, self.network_, features)
        xp = logits.__array_namespace__()
        mass = xp.exp(logits - logits.max(1, keepdims=True))
        cells = (mass / mass.sum(1, keepdims=True))[:, :-1].reshape(
            len(mass), *self.shares_.shape[:2]
        )
        incidence = xp.maximum.accumulate(cells.swapaxes(0, 1) @ self.shares_, axis=2)
        return (1 - xp.concatenate([incidence.sum(0, keepdims=True), incidence])).clip(0, 1)
