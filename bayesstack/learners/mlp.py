"""A neural network as a learner."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayesstack.core.curves import ratio
from bayesstack.core.network import Network, forward
from bayesstack.core.pooled import stacked_counts
from bayesstack.data.features import Features
from bayesstack.data.values import generator
from bayesstack.learners.base import Learner
from bayesstack.learners.problems import PooledProblem, Problem, RealProblem
from bayesstack.learners.solver import Solver
from bayesstack.learners.training import (
    NetworkInputs,
    Plan,
    plan_training,
    random_network,
    run_plan,
)
from bayesstack.runtime import map_over, take

# A feature's effect on the higher shapes in time starts out slower to learn.
_TREND_SCALE = 1.0, 0.3, 0.1


def _forward(network: Any, x: Array) -> Array:
    """The outputs of our network, or of a user's, which is callable."""
    return network(x) if callable(network) else forward(network, x)


def _deviation(parameters: tuple[Network, Array], x: Array, knots: Any) -> Array:
    network, baseline = parameters
    by_subject = (knots.trend * jnp.array(_TREND_SCALE)) @ _forward(network, x).T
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
        def loss(network: Network, rows: Array, weight: Array) -> Array:
            error = _forward(network, x[rows] * mask) - targets.T[rows]
            return ratio(weight @ (error**2).mean(1), weight.sum())

        return run_plan(loss, plan.start, weight, plan)[0]

    return jax.lax.map(fit_set, masks)


@dataclass(frozen=True)
class PooledNetworkFit:
    """A network for each fit, whose outputs are a subject's effect on each shape in time."""

    inputs: NetworkInputs
    parameters: tuple[Network, np.ndarray]
    knots: Any

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_pooled_at, self.inputs(features.values), (self.parameters, self.knots))


def _pooled_at(x: Array, fits: Any, fit: Array) -> Array:
    parameters, knots = take(fits, fit)
    return _deviation(parameters, x, knots)[None]


@dataclass(frozen=True)
class RealNetworkFit:
    """A network for each fit and set, with an output for each target."""

    inputs: NetworkInputs
    networks: Network
    masks: np.ndarray

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_real_at, self.inputs(features.values), self.networks, self.masks)


def _real_at(x: Array, networks: Network, masks: Array, fit: Array) -> Array:
    values = jax.lax.map(lambda a: _forward(a[0], x * a[1]).T, (take(networks, fit), masks))
    return values.reshape(1, -1, len(x))


class NetworkLearner(Solver, Learner):
    """Trains a network for each regression. A subclass has ``MLP``'s training settings."""

    def _initial(self, x: np.ndarray, outputs: int, rng: np.random.Generator) -> Any:
        return random_network(self, x, outputs, rng)

    def _prepare(self, problem: Problem, outputs: int) -> tuple[NetworkInputs, np.ndarray, Plan]:
        inputs = NetworkInputs.fit(problem.sample.features.values, problem.sample.weight)
        x = inputs(problem.sample.features.values)
        rng = generator(problem.sample.seed, 3)
        return inputs, x, plan_training(self, x, outputs, rng, type(self)._initial)

    def fit_pooled(self, problem: PooledProblem) -> PooledNetworkFit:
        """See ``Solver``."""
        inputs, x, plan = self._prepare(problem, len(_TREND_SCALE))
        parameters = map_over(_fit_pooled, (problem.spans, problem.knots), x, plan)
        return PooledNetworkFit(inputs, parameters, problem.knots)

    def fit_real(self, problem: RealProblem) -> RealNetworkFit:
        """See ``Solver``."""
        inputs, x, plan = self._prepare(problem, problem.targets.shape[1])
        masks = problem.masks[:, inputs.source]
        networks = map_over(_fit_real, (problem.targets, problem.fit_weights), x, masks, plan)
        return RealNetworkFit(inputs, networks, masks)


class MLP(NetworkLearner):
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
