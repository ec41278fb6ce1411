"""``Bayesian``, the learner that is a NumPyro model, and the solver that samples its posterior.

The solver turns a batch of regressions into designs and data, calls ``bayes.inference.infer``, and
returns the draws as a ``PosteriorFit``. NumPyro is imported only when a model is fitted or used.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import jax
import numpy as np
from jax import Array

from bayesstack.bayes.design import MANY_COLUMNS, Design, Program, View
from bayesstack.bayes.detail import Detail
from bayesstack.bayes.leading import leading_columns
from bayesstack.compute.arrays import bucket, pad
from bayesstack.core.pooled import Knots
from bayesstack.core.streams import Stream
from bayesstack.data.counts import read_count
from bayesstack.data.values import number_in
from bayesstack.errors import InputError, choose
from bayesstack.learners.base import Learner
from bayesstack.learners.batches.problems import PooledProblem, Problem, time_knots
from bayesstack.learners.batches.solver import Solver
from bayesstack.learners.posterior_fit import PosteriorFit, design_of
from bayesstack.learners.smooth.basis import Basis

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

    from bayesstack.bayes.inference import Settings

# A posterior mean curve averages at most this many draws. Raising it lowers the Monte Carlo error
# and slows prediction.
_MOST_AVERAGED = 1000
# Each numeric column has up to this many curved terms, or the smaller number if there are more than
# MANY_COLUMNS. Raising them allows finer shapes, and gives the sampler more parameters.
_CURVES = 7
_FEW_CURVES = 3
# Smaller cohorts are all padded to this many rows, and so share compiled code.
_FEWEST_ROWS = 32
# The default number of draws in each chain: for NUTS, and for the other methods.
_NUTS_DRAWS = 1000
_OTHER_DRAWS = 250


@dataclass(frozen=True)
class PosteriorSolver(Solver):
    """The solver that draws from the posterior of each regression in a batch."""

    program: Program
    settings: "Settings"
    name: str
    may_fail: ClassVar[bool] = True

    @property
    def is_jax(self) -> bool:
        """Always false, because the draws are checked on the host and so cannot be traced."""
        return False

    def fit(self, problem: Problem) -> PosteriorFit:
        """Sample each regression. A real problem has one for each fit, set and target."""
        from bayesstack.bayes.likelihood import RealData, pooled_data

        residual, weight = problem.scores(np.arange(len(problem.sample)))
        if isinstance(problem, PooledProblem):
            masks = problem.masks.repeat(len(problem.size), axis=0)
            pooled = pooled_data(problem.spans, problem.knots, problem.rows)
            return self._infer(problem, pooled, problem.knots, masks, (residual[:, 0], weight))
        shape = (len(problem.targets), len(problem.masks), problem.targets.shape[1])
        fit, feature_set, target = np.indices(shape).reshape(3, -1)
        data = RealData(residual[fit, target], weight[fit])
        knots = time_knots(np.zeros((len(fit), 1)), np.ones((len(fit), 1)), dummy=True)
        return self._infer(problem, data, knots, problem.masks[feature_set], data)

    def _infer(
        self, problem: Problem, data: Any, knots: Knots, masks: np.ndarray, scores: tuple
    ) -> PosteriorFit:
        """Build the design, and sample every regression's posterior.

        ``scores`` holds each regression's residuals and weights. They choose its leading columns,
        whose products the model is given.
        """
        from bayesstack.bayes.inference import infer
        from bayesstack.bayes.model import is_ours

        sample = problem.sample
        program = self.program
        used = ~sample.features.redundant
        curves = _CURVES if used.sum() <= MANY_COLUMNS else _FEW_CURVES
        basis = Basis.fit(sample.values[:, used], sample.weight, curves)
        masks = masks[:, used]
        design = design_of(basis, sample.features, used)
        leading = np.stack(
            [
                leading_columns(design, *regression)
                for regression in zip(*scores, masks, strict=True)
            ]
        )
        size = bucket(len(sample), _FEWEST_ROWS)
        design = design.rows(np.arange(size).clip(max=len(sample) - 1))
        data = jax.tree.map(lambda a: pad(a, size, axis=1) if a.ndim > 1 else a, data)
        views = View(knots, masks, leading)
        rng = Stream.POSTERIORS.generator(sample.seed)
        posterior = infer(program, design, (views, data), self.settings, rng)
        detail = None
        if is_ours(program) and isinstance(problem, PooledProblem):
            detail = Detail.draw(design, leading, posterior.sites, rng)
        return PosteriorFit(
            program=program,
            basis=basis,
            template=replace(sample.features, values=np.zeros((1, len(used)))),
            used=used,
            knots=knots,
            masks=masks,
            leading=leading,
            rows=problem.rows if isinstance(problem, PooledProblem) else np.zeros(len(masks), int),
            outputs=len(masks) // len(problem.fit_weights),
            draws=posterior.sites,
            statistics=posterior.statistics,
            methods=posterior.methods,
            detail=detail,
            averaged=_MOST_AVERAGED,
        )


class Bayesian(Learner):
    """A NumPyro model of the log odds or, for a real outcome, of the mean.

    Its predictions are posterior means. Given to a stacking model, it also gives every curve a
    posterior, from which methods such as ``sample_survival`` draw.

    Args:
        model: A function from a ``bayes.Design`` to the features' effect. By default it is
            ``bayes.SmoothModel()``.
        method: ``"auto"`` runs short Hamiltonian chains, checks them, and if they fail moves on to
            more careful ones and then to NUTS. The others are ``"nuts"``, ``"laplace"`` and
            ``"svi"``.
        draws: The number of draws in each chain: by default 1,000 for ``"nuts"``, and 250
            otherwise.
        chains: The number of chains.
        warmup: The number of adaptation steps of NUTS.
        target_accept: NUTS's target acceptance rate. Raise it if there are divergences.
        baseline_prior: The NumPyro distribution of each coefficient of the effect of time, which is
            added to every model. By default it is Student's t, with scales that fall from 0.6 to
            0.2.

    Example:
        >>> import bayesstack as bs
        >>> import numpy as np
        >>> X, y = bs.datasets.make_lognormal(200)
        >>> bs.learners.Bayesian().fit(X, np.log(y["time"])).predict(X).shape
        (200,)
    """

    def __init__(
        self,
        model: Callable[[Design], Array] | None = None,
        method: Literal["auto", "nuts", "laplace", "svi"] = "auto",
        draws: int | None = None,
        chains: int = 4,
        warmup: int = 300,
        target_accept: float = 0.92,
        baseline_prior: "Distribution | None" = None,
    ) -> None:
        self.model = model
        self.method = method
        self.draws = draws
        self.chains = chains
        self.warmup = warmup
        self.target_accept = target_accept
        self.baseline_prior = baseline_prior

    def solver(self) -> PosteriorSolver:
        """Check the settings, and build the object that does the fitting.

        Returns:
            The solver that samples the model.
        """
        from bayesstack.bayes.inference import METHODS, Settings

        if self.model is not None and not callable(self.model):
            raise InputError(f"model is {self.model!r}. Give a function of a bs.bayes.Design.")
        choose("method", self.method, METHODS)
        default_draws = _NUTS_DRAWS if self.method == "nuts" else _OTHER_DRAWS
        settings = Settings(
            self.method,
            read_count(self.chains, "chains"),
            read_count(default_draws if self.draws is None else self.draws, "draws", 4),
            read_count(self.warmup, "warmup", 20),
            number_in(self.target_accept, "target_accept", 0, 1, "()"),
        )
        return PosteriorSolver(Program(self.model, self.baseline_prior), settings, self._label)
