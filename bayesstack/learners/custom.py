"""``Custom``, the learner that wraps a user's weighted least-squares regression in JAX.

The user gives two functions, one to fit and one to predict. The solver maps them over every
regression in a batch, and fits binary outcomes by iteratively reweighted least squares.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesstack.compute.arrays import Array, Tree, take
from bayesstack.compute.mapping import each
from bayesstack.compute.predictors import Predictor, predictor
from bayesstack.compute.programs import UsersCode
from bayesstack.core.sample import Features
from bayesstack.core.streams import Stream
from bayesstack.data.counts import read_count
from bayesstack.errors import InputError
from bayesstack.learners.base import Learner
from bayesstack.learners.batches.indices import local_scoring, loss_of, outcomes_of, shifts
from bayesstack.learners.batches.problems import PooledProblem, Problem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.ridge.solver import Scaling, standardised


class _Functions(NamedTuple):
    """The user's two functions: one fits a regression, and the other predicts from it."""

    regress: UsersCode
    apply: UsersCode

    def values(self, parameters: Tree, x: jax.Array) -> jax.Array:
        """Return the user's predictions, after checking that there is one for each row."""
        predictions = jnp.asarray(self.apply(parameters, x), float)
        if predictions.shape != x.shape[:1]:
            raise InputError(
                f"apply gave shape {predictions.shape} for x of shape {x.shape}. It must give one "
                "value for each row."
            )
        return predictions


def _fit_real(item: Tree, x: jax.Array, seed: Array, functions: _Functions, steps: int) -> Tree:
    """Regress each target on one set's columns. The baseline is zero, and ``steps`` is not used."""
    loss, weight, visible = item
    key = jax.random.key(seed)
    parameters = jax.lax.map(lambda y: functions.regress(key, x * visible, y, weight), loss.target)
    return parameters, jnp.zeros(len(loss.target))


def _fit_pooled(item: Tree, x: jax.Array, seed: Array, functions: _Functions, steps: int) -> Tree:
    """Fit a pooled logistic regression on every column, by repeating the user's regression."""
    outcomes, weight, _ = item
    key = jax.random.key(seed)

    def regress(response: Array, information: Array) -> tuple[Tree, Array]:
        parameters = functions.regress(key, x, response, information)
        return parameters, functions.values(parameters, x)

    return local_scoring(regress, loss_of(outcomes), weight, steps)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CustomFit:
    """A user's fitted regressions.

    Attributes:
        scaling: The standardisation of the columns.
        masks: The columns that each set may use, as set x encoded column.
        parameters: The user's parameters, with the leading axes fit x set x target.
        shift: What is added to each output, as fit x output. In stacking it is the effect of time.
        functions: The user's two functions.
    """

    scaling: Scaling
    masks: Array
    parameters: Tree
    shift: Array
    functions: _Functions = field(metadata={"static": True})

    def at(self, features: Features) -> Predictor:
        """Return the predictor that ``Fit.at`` describes, which calls the user's ``apply``."""
        return CustomPredictor(self, self.scaling.design(features.values))


@predictor
class CustomPredictor:
    """A user's fitted regressions, with some subjects' design."""

    fits: CustomFit
    design: Array

    def __call__(self, fit: jax.Array) -> jax.Array:
        x = self.design[: self.fits.masks.shape[1]].T

        def of_set(item: Tree) -> jax.Array:
            return jax.lax.map(
                lambda parameters: self.fits.functions.values(parameters, x * item[1]), item[0]
            )

        values = jax.lax.map(of_set, (take(self.fits.parameters, fit), self.fits.masks))
        return (values.reshape(-1, len(x)) + self.fits.shift[fit, :, None])[None]


@dataclass(frozen=True)
class CustomSolver(Solver):
    """The solver that maps a user's weighted regression over a batch."""

    functions: _Functions
    steps: int
    name: str
    may_fail: ClassVar[bool] = True

    @property
    def may_memorise(self) -> bool:
        """Always true, since nothing is known about how closely the user's regression fits."""
        return True

    def fit(self, problem: Problem) -> Fit:
        """Run the user's regression for each fit and feature set."""
        scaling, design = problem.sample.once(standardised)
        masks = problem.masks
        seed = Stream.NETWORKS.generator(problem.sample.seed).integers(2**31, dtype=np.int32)

        def item_of(fit: Array, feature_set: Array) -> Tree:
            weight = problem.sample.padded(take(problem.fit_weights, fit))
            return outcomes_of(problem, fit), weight, take(masks, feature_set)

        kernel = _fit_pooled if isinstance(problem, PooledProblem) else _fit_real
        shape = len(problem.fit_weights), len(masks)
        x = problem.sample.padded(design[: masks.shape[1]]).T
        parameters, baseline = each(
            kernel, item_of, shape, x, seed, functions=self.functions, steps=self.steps
        )
        shift = shifts(problem, baseline).reshape(shape[0], -1)
        return CustomFit(scaling, masks, parameters, shift, self.functions)


class Custom(Learner):
    """A regression of your own, given as two pure JAX functions.

    It is mapped over folds, feature sets and times, and works in stacking, as an oracle, in a
    ``SuperLearner`` and in ``core.importance``. ``x`` is subject x column, standardised and held
    within four standard deviations. The columns that a feature set lacks are zero. The learner
    holds code, so ``save`` refuses it.

    Args:
        regress: ``regress(key, x, y, weight)`` returns the parameters, a tree of arrays, of a
            weighted least-squares regression of the vector ``y``, whose noise variance is at most
            about ``1 / weight``. Some or all weights may be zero, and those rows must not count.
        apply: ``apply(parameters, x)`` returns a prediction for each row.
        steps: How many times ``regress`` is called for a binary outcome or in stacking, as in
            iteratively reweighted least squares. The effects in stacking are constant in time.

    Example:
        >>> import bayesstack as bs
        >>> def regress(key, x, y, weight):  # a shrunken slope for each column by itself
        ...     return (weight * y) @ x / (weight @ x**2 + 1)
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> learner = bs.learners.Custom(regress, lambda slopes, x: x @ slopes)
        >>> learner.fit(X, y["time"]).predict(X).shape
        (200,)
    """

    def __init__(
        self,
        regress: Callable[[jax.Array, jax.Array, jax.Array, jax.Array], Tree],
        apply: Callable[[Tree, jax.Array], jax.Array],
        steps: int = 8,
    ) -> None:
        self.regress = regress
        self.apply = apply
        self.steps = steps

    def solver(self) -> CustomSolver:
        """Check the settings, and build the object that does the fitting.

        Returns:
            The solver that runs the two functions.
        """
        if not (callable(self.regress) and callable(self.apply)):
            raise InputError(
                "Custom needs two functions: regress(key, x, y, weight) and apply(parameters, x)."
            )
        functions = _Functions(UsersCode(self.regress), UsersCode(self.apply))
        name = f"Custom({getattr(self.regress, '__name__', 'regress')})"
        return CustomSolver(functions, read_count(self.steps, "steps"), name)
