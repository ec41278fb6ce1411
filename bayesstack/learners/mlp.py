"""``MLP``, the learner that is a feed-forward network, and the solver that trains it.

``Network`` uses the same solver for a user's own network. In stacking, a network's three outputs
are a subject's effect on a constant, a linear and a quadratic shape in time. For real outcomes it
has an output for each target.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, take
from bayesstack.compute.mapping import map_over
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.core.network import NetworkWeights, forward
from bayesstack.core.numbers import log_loss, ratio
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

# These multiply the constant, linear and quadratic shapes in time, so that a feature's effect on
# the higher shapes is learned more slowly.
_TREND_SCALE = 1.0, 0.3, 0.1


def _forward(network: Any, x: Array) -> Array:
    """Return the outputs of our own network, or of a user's, which is callable."""
    return network(x) if callable(network) else forward(network, x)


def _deviation(parameters: tuple[NetworkWeights, Array], x: Array, knots: Any) -> Array:
    """Return the fitted log odds less each knot's marginal log odds, as knot x subject."""
    network, baseline = parameters
    by_subject = knots.trend @ _forward(network, x).T
    return by_subject + (knots.baseline @ baseline)[:, None]


def _fit_pooled(item: Any, x: Array, plan: Plan) -> Any:
    """Train one network and the effect of time together, on the log loss of the stacked rows."""
    spans, knots = item

    def loss(parameters: Any, rows: Array, weight: Array) -> Array:
        batch_spans = take(spans, rows)._replace(weight=weight)
        successes, failures = stacked_counts(batch_spans, knots.exposure)
        logit = knots.offset[:, None] + _deviation(parameters, x[rows], knots)
        total = log_loss(logit, successes, successes + failures).sum()
        return ratio(total, weight.sum())

    return run_plan(loss, (plan.start, jnp.zeros_like(knots.baseline[0])), spans.weight, plan)[0]


def _fit_real(item: Any, x: Array, masks: Array, plan: Plan) -> Any:
    """Train a network for each feature set, on the squared error of one fit's targets."""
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

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes, with an output for each knot."""
        return PooledNetworkPredictor(self.inputs(features.values), (self.parameters, self.knots))


@predictor
class PooledNetworkPredictor:
    """Networks for log odds in time, with some subjects' inputs."""

    x: Array
    fits: Any

    def __call__(self, fit: Array) -> Array:
        parameters, knots = take(self.fits, fit)
        return _deviation(parameters, self.x, knots)[None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RealNetworkFit:
    """A network for each fit and set, with an output for each target."""

    inputs: NetworkInputs
    networks: NetworkWeights
    masks: np.ndarray

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes, for each set and target."""
        return RealNetworkPredictor(self.inputs(features.values), self.networks, self.masks)


@predictor
class RealNetworkPredictor:
    """Networks for real targets, with some subjects' inputs."""

    x: Array
    networks: NetworkWeights
    masks: Array

    def __call__(self, fit: Array) -> Array:
        values = jax.lax.map(
            lambda network_and_mask: _forward(network_and_mask[0], self.x * network_and_mask[1]).T,
            (take(self.networks, fit), self.masks),
        )
        return values.reshape(1, -1, len(self.x))


@dataclass(frozen=True)
class NetworkSolver(Solver):
    """The solver that trains a network for each regression in a batch."""

    training: NetworkSettings
    name: str
    may_fail: ClassVar[bool] = True

    def fit(self, problem: Problem) -> Fit:
        """Train the networks, which share their initial parameters and their mini-batches."""
        sample = problem.sample
        inputs = NetworkInputs.fit(sample.values, sample.weight)
        rng = Stream.NETWORKS.generator(sample.seed)
        x = inputs(sample.values)
        if isinstance(problem, PooledProblem):
            plan = self.training.plan(x, len(_TREND_SCALE), rng, sample.cluster)
            scale = np.array(_TREND_SCALE)
            knots = problem.knots._replace(trend=problem.knots.trend * scale)
            return PooledNetworkFit(
                inputs, map_over(_fit_pooled, (problem.spans, knots), x, plan), knots
            )
        plan = self.training.plan(x, problem.targets.shape[1], rng, sample.cluster)
        masks = take(problem.masks, np.s_[:, inputs.source])
        networks = map_over(_fit_real, (problem.targets, problem.fit_weights), x, masks, plan)
        return RealNetworkFit(inputs, networks, masks)


class MLP(Learner):
    """A feed-forward network, trained by AdamW and stopped early on a validation set.

    The hidden layers have SiLU activations, and a linear path runs beside them from the inputs to
    the outputs. In stacking, effects may change with time.

    Args:
        hidden: The width of each hidden layer.
        learning_rate: AdamW's step size.
        weight_decay: AdamW's weight decay.
        batch_size: The number of subjects in a mini-batch.
        max_steps: The most mini-batches to train on.
        patience: Training stops after this many steps with no gain on the validation set.
        validation_fraction: The share of subjects that is held back as the validation set. With 0,
            training runs for all of ``max_steps``.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> learner = bs.learners.MLP(hidden=(8,), max_steps=50)
        >>> learner.fit(X, y["event"]).predict(X).shape
        (200,)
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
        """Check the settings, and build the object that does the fitting.

        Returns:
            The solver that trains the networks.
        """
        return NetworkSolver(NetworkSettings.read(self), self._label)
