"""A NumPyro model as a learner. NumPyro itself is imported only when one is fitted or used."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from bayesstack.bayes.design import Design, Program
from bayesstack.core.pooled import Knots
from bayesstack.data.values import generator, number_in, whole_number
from bayesstack.errors import InputError, choose
from bayesstack.learners.base import Learner
from bayesstack.learners.basis import Basis
from bayesstack.learners.posterior_fit import PosteriorFit, design_of
from bayesstack.learners.problems import PooledProblem, Problem, RealProblem, time_knots
from bayesstack.learners.solver import Solver
from bayesstack.runtime import bucket, pad, stack, take


class Bayesian(Solver, Learner):
    """A NumPyro model of the log odds or, for a real outcome, of the mean.

    Args:
        model: A function from a ``bayes.Design`` to the features' effect. By default
            ``bayes.SmoothModel()``.
        method: ``"laplace"``, ``"nuts"`` or ``"svi"``.
        draws: Draws in each chain: by default 1,000 for NUTS, and 250 independent ones otherwise.
        chains: The number of chains.
        warmup: Adaptation steps of NUTS.
        target_accept: NUTS's target acceptance rate. Raise it if there are divergences.
        baseline_prior: The NumPyro distribution of each coefficient of time, which every model
            gets. By default ``Normal(0, 1.5)``.
    """

    def __init__(
        self,
        model: Callable[[Design], Array] | None = None,
        method: str = "laplace",
        draws: int | None = None,
        chains: int = 4,
        warmup: int = 300,
        target_accept: float = 0.92,
        baseline_prior: Any = None,
    ) -> None:
        self.model = model
        self.method = method
        self.draws = draws
        self.chains = chains
        self.warmup = warmup
        self.target_accept = target_accept
        self.baseline_prior = baseline_prior

    def _fit(
        self, problem: Problem, data: Any, knots: Knots, masks: np.ndarray, outputs: int
    ) -> PosteriorFit:
        from bayesstack.bayes.inference import METHODS, Settings, infer

        if self.model is not None and not callable(self.model):
            raise InputError(f"model is {self.model!r}. Give a function of a bs.bayes.Design.")
        program = Program(self.model, self.baseline_prior)
        choose("method", self.method, METHODS)
        usual = 1000 if self.method == "nuts" else 250
        settings = Settings(
            self.method,
            whole_number(self.chains, "chains"),
            whole_number(usual if self.draws is None else self.draws, "draws", 4),
            whole_number(self.warmup, "warmup", 20),
            number_in(self.target_accept, "target_accept", 0, 1, "()"),
        )
        sample = problem.sample
        basis = Basis.fit(sample.features.values, sample.weight, curves=3)
        size = bucket(len(sample), 32)
        design = design_of(basis, sample.features[np.arange(size).clip(max=len(sample) - 1)])
        data = jax.tree.map(lambda a: pad(a, size, axis=1) if a.ndim > 1 else a, data)
        rng = generator(sample.seed, 4)
        draws, diverging = infer(program, design, (data, knots, masks), settings, rng)
        template = replace(sample.features, values=np.zeros((1, masks.shape[1])))
        rows = problem.rows if isinstance(problem, PooledProblem) else np.zeros(len(masks), int)
        return PosteriorFit(program, basis, template, knots, masks, rows, outputs, draws, diverging)

    def fit_pooled(self, problem: PooledProblem) -> PosteriorFit:
        """See ``Solver``."""
        from bayesstack.bayes.likelihood import pooled_data

        masks = np.ones((len(problem.size), problem.sample.features.values.shape[1]), bool)
        data = pooled_data(problem.spans, problem.knots, problem.rows)
        return self._fit(problem, data, problem.knots, masks, 1)

    def fit_real(self, problem: RealProblem) -> PosteriorFit:
        """See ``Solver``."""
        from bayesstack.bayes.likelihood import RealData

        shape = (len(problem.targets), len(problem.masks), problem.targets.shape[1])
        fit, chosen, target = np.indices(shape).reshape(3, -1)
        data = RealData(problem.targets[fit, target], problem.fit_weights[fit])  # type: ignore[arg-type]
        knots = take(stack([time_knots(np.zeros(1), np.ones(1), 1, dummy=True)]), 0 * fit)
        return self._fit(problem, data, knots, problem.masks[chosen], shape[1] * shape[2])
