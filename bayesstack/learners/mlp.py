"""A neural network as a learner."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, take
from bayesstack.compute.mapping import map_over
from bayesstack.core.curves import ratio
from bayesstack.core.network import NetworkWeights, forward
from bayesstack.core.pooled import stacked_counts
from bayesstack.core.sample import Features
from bayesstack.core.streams import Stream
from bayesstack.learners.base import Learner
from bayesstack.learners.batches.problems import PooledProblem, Problem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.training import (
    NetworkInputs,
    NetworkSettings,
    Plan,
    run_plan,
)

# A feature's effect on the higher shapes in time starts out slower to learn.
_TREND_SCALE = 1.0, 0.3, 0.1


def _forward(network: Any, x: Array) -> Array:
    """The outputs of our network, or of a user's, which is callable."""
    return network(x) if callable(network) else forward(network, x)


def _deviation(parameters: tuple[NetworkWeights, Array], x: Array, knots: Any) -> Array:
    network, baseline = parameters
    by_subject = knots.trend @ _forward(network, x).T
    return by_subject + (knots.baseline @ baseline)[:, None]


def _fit_pooled(item: Any, x: Array, plan: Plan) -> Any:
    spans, knots = item

    def loss(parameters: Any, rows: Array, weight: Array) -> Array:
        chosen = take(spans, rows)._replace(weight=weight)
        successes, failures = stacked_counts(chosen, knots.exposure)
        logit = knots.offset[:, None] + _deviation(parameters, x[rows], knots)
        total = ((successes + failures) * jax.nn.softplus(logit) - successes * logit).sum()
        return ratio(total, weight.sum())

    return run_plan(loss, (plan.start, jnp.zeros_like(knots.baseline[0])), spans.weight, plan)[0]


def _fit_real(item: Any, x: Array, masks: Array, plan: Plan) -> Any:
    targets, weight = item

    def fit_set(mask: Array) -> Any:
        def loss(network: NetworkWeights, rows: Array, weight: Array) -> Array:
            error = _forward(network, x[rows] * mask) - targets.T[rows]
            return ratio(weight @ (error**2).mean(1), weight.sum())

        return run_plan(loss, plan.start, weight, plan)[0]

    return jax.lax.map(fit_set, masks)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PooledNetworkFit:
    """A network for each fit, whose outputs are a subject's effect on each shape in time."""

    inputs: NetworkInputs
    parameters: tuple[NetworkWeights, np.ndarray]
    knots: Any

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_pooled_at, self.inputs(features.values), (self.parameters, self.knots))


def _pooled_at(x: Array, fits: Any, fit: Array) -> Array:
    parameters, knots = take(fits, fit)
    return _deviation(parameters, x, knots)[None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RealNetworkFit:
    """A network for each fit and set, with an output for each target."""

    inputs: NetworkInputs
    networks: NetworkWeights
    masks: np.ndarray

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_real_at, self.inputs(features.values), self.networks, self.masks)


def _real_at(x: Array, networks: NetworkWeights, masks: Array, fit: Array) -> Array:
    values = jax.lax.map(lambda a: _forward(a[0], x * a[1]).T, (take(networks, fit), masks))
    return values.reshape(1, -1, len(x))


@dataclass(frozen=True)
class NetworkSolver(Solver):
    """Trains a network for each regression."""

    training: NetworkSettings
    name: str
    may_fail: ClassVar[bool] = True

    def fit(self, problem: Problem) -> Fit:
        """See ``Solver``."""
        sample = problem.sample
        inputs = NetworkInputs.fit(sample.values, sample.weight)
        rng = Stream.NETWORKS.generator(sample.seed)
        x = inputs(sample.values)
        if isinstance(problem, PooledProblem):
            plan, scale = (
                self.training.plan(x, len(_TREND_SCALE), rng, sample.cluster),
                np.array(_TREND_SCALE),
            )
            knots = problem.knots._replace(trend=problem.knots.trend * scale)
            return PooledNetworkFit(
                inputs, map_over(_fit_pooled, (problem.spans, knots), x, plan), knots
            )
        plan = self.training.plan(x, problem.targets.shape[1], rng, sample.cluster)
        masks = take(problem.masks, np.s_[:, inputs.source])
        networks = map_over(_fit_real, (problem.targets, problem.fit_weights), x, masks, plan)
        return RealNetworkFit(inputs, networks, masks)


class MLP(Learner):
    """A feed-forward network, trained by AdamW and stopped on a validation sample.

    Args:
        hidden: The width of each hidden layer.
        learning_rate: AdamW's step size.
        weight_decay: AdamW's decay.
        batch_size: Subjects in a mini-batch.
        max_steps: The most mini-batches to train on.
        patience: Stop after this many steps with no gain on validation.
        validation_fraction: The share of subjects held back to stop on; 0 trains to the end.
    """

    def __init__(
        self,
        hidden: tuple[int, ...] = (32, 32),
        learning_rate: float = 0.005,
        weight_decay: float = 0.3,
        batch_size: int = 128,
        max_steps: int = 3000,
        patience: int = 200,
        validation_fraction: float = 0.2,
    ) -> None:
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_steps = max_steps
        self.patience = patience
        self.validation_fraction = validation_fraction

    def solver(self) -> NetworkSolver:
        """See ``Learner``."""
        return NetworkSolver(NetworkSettings.read(self), self._label)
