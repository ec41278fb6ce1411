"""A user's own regression, given as two JAX functions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesstack.compute.arrays import Array, Tree, take
from bayesstack.compute.mapping import each
from bayesstack.compute.programs import UsersCode
from bayesstack.core.numbers import ratio
from bayesstack.core.sample import Features
from bayesstack.core.streams import Stream
from bayesstack.data.counts import read_count
from bayesstack.errors import InputError
from bayesstack.learners.base import Learner
from bayesstack.learners.batches.indices import loss_of, outcomes_of, padded, shifts
from bayesstack.learners.batches.problems import PooledProblem, Problem
from bayesstack.learners.batches.solver import Fit, Solver
from bayesstack.learners.ridge import Scaling, standardised


class _Functions(NamedTuple):
    regress: UsersCode
    apply: UsersCode

    def values(self, parameters: Tree, x: jax.Array) -> jax.Array:
        found = jnp.asarray(self.apply(parameters, x), float)
        if found.shape != x.shape[:1]:
            raise InputError(
                f"apply gave shape {found.shape} for x of shape {x.shape}. It must give one "
                "value for each row."
            )
        return found


def _fit_real(item: Tree, x: jax.Array, seed: Array, functions: _Functions, steps: int) -> Tree:
    loss, weight, visible = item
    key = jax.random.key(seed)
    parameters = jax.lax.map(lambda y: functions.regress(key, x * visible, y, weight), loss.target)
    return parameters, jnp.zeros(len(loss.target))


def _fit_pooled(item: Tree, x: jax.Array, seed: Array, functions: _Functions, steps: int) -> Tree:
    """Local scoring: each step regresses the working response of the log loss's Newton step."""
    loss, weight, key = loss_of(item[0]), item[1], jax.random.key(seed)

    def step(state: tuple[Array, Array], _: None) -> Tree:
        near = loss.near(state[0], state[1], weight)
        response = state[0][0] + ratio(near.score[0], near.information)
        parameters = functions.regress(key, x, response, near.information)
        return (functions.values(parameters, x)[None], near.baseline), parameters

    last, by_step = jax.lax.scan(step, loss.start(), length=steps)
    return take(by_step, slice(-1, None)), loss.near(last[0], last[1], weight).baseline


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CustomFit:
    """A user's parameters as fit x set x target, and what is added to each output."""

    scaling: Scaling
    masks: Array
    parameters: Tree
    shift: Array
    functions: _Functions = field(metadata={"static": True})

    def at(self, features: Features) -> Partial:
        """See ``Fit``."""
        return Partial(_custom_at, self, self.scaling.design(features.values))


def _custom_at(fits: CustomFit, design: jax.Array, fit: jax.Array) -> jax.Array:
    x = design[: fits.masks.shape[1]].T

    def of_set(item: Tree) -> jax.Array:
        return jax.lax.map(lambda own: fits.functions.values(own, x * item[1]), item[0])

    values = jax.lax.map(of_set, (take(fits.parameters, fit), fits.masks))
    return (values.reshape(-1, len(x)) + fits.shift[fit, :, None])[None]


@dataclass(frozen=True)
class CustomSolver(Solver):
    """Maps a user's weighted regression over a batch."""

    functions: _Functions
    steps: int
    name: str
    may_fail: ClassVar[bool] = True

    @property
    def may_memorise(self) -> bool:
        """It is the user's, so it may."""
        return True

    def fit(self, problem: Problem) -> Fit:
        """See ``Solver``."""
        (scaling, design), masks = problem.sample.once(standardised), problem.masks
        seed = Stream.NETWORKS.generator(problem.sample.seed).integers(2**31, dtype=np.int32)

        def item_of(fit: Array, chosen: Array) -> Tree:
            weight = padded(take(problem.fit_weights, fit))
            return outcomes_of(problem, fit), weight, take(masks, chosen)

        kernel = _fit_pooled if isinstance(problem, PooledProblem) else _fit_real
        shape, x = (len(problem.fit_weights), len(masks)), padded(design[: masks.shape[1]]).T
        parameters, baseline = each(
            kernel, item_of, shape, x, seed, functions=self.functions, steps=self.steps
        )
        shift = shifts(problem, baseline).reshape(shape[0], -1)
        return CustomFit(scaling, masks, parameters, shift, self.functions)


class Custom(Learner):
    """A regression of your own, as two pure JAX functions. It holds code, so ``save`` refuses it.

    It is mapped over folds, feature sets and times, and works in stacking, as an oracle, in a
    ``SuperLearner`` and in ``core.importance``. ``x`` is subject x column, standardised and held
    within four standard deviations; the columns that a feature set lacks are zero.

    Args:
        regress: ``regress(key, x, y, weight)`` gives the parameters, a tree of arrays, of a
            weighted least squares regression of the vector ``y``, whose noise variance is at most
            about ``1 / weight``. Some or all weights may be zero, and those rows must not count.
        apply: ``apply(parameters, x)`` gives a value for each row.
        steps: Binary outcomes and stacking call ``regress`` so many times, as in iteratively
            reweighted least squares. The effects in stacking are then constant in time.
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
        """See ``Learner``."""
        if not (callable(self.regress) and callable(self.apply)):
            raise InputError(
                "Custom needs two functions: regress(key, x, y, weight) and apply(parameters, x)."
            )
        functions = _Functions(UsersCode(self.regress), UsersCode(self.apply))
        name = f"Custom({getattr(self.regress, '__name__', 'regress')})"
        return CustomSolver(functions, read_count(self.steps, "steps"), name)
