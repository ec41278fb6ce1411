"""A NumPyro model as functions of arrays: its log density, its predictions, its prior."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro import distributions, handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from bayesstack.bayes.default import SmoothModel
from bayesstack.bayes.design import Design, Program
from bayesstack.bayes.likelihood import (
    RealData,
    monotone_steps,
    pooled_log_likelihood,
    real_log_likelihood,
)
from bayesstack.core.arrays import take
from bayesstack.core.pooled import Knots
from bayesstack.errors import InputError
from bayesstack.programs import UsersCode


def deviation_of(program: Program, design: Design) -> Array:
    """Run a model, and add time's effect: the deviation from the offset, as knot x subject."""
    prior = (
        distributions.Normal(0.0, 1.5) if program.baseline_prior is None else program.baseline_prior
    )
    baseline = numpyro.sample("baseline", prior.expand([design.baseline.shape[1]]))
    model = SmoothModel() if program.model is None else program.model
    effect = jnp.asarray((model if type(model) is SmoothModel else UsersCode(model))(design))
    subjects, knots = len(design.features), len(design.trend)
    if effect.shape not in ((subjects,), (subjects, 1), (subjects, knots)):
        raise InputError(
            f"The model returned shape {effect.shape}. It must return one value a subject, "
            f"({subjects},), or subject x knot, ({subjects}, {knots})."
        )
    return effect.reshape(subjects, -1).T + (design.baseline @ baseline)[:, None]


def _latent(trace: dict[str, Any]) -> dict[str, Any]:
    return {k: s for k, s in trace.items() if s["type"] == "sample" and not s["is_observed"]}


def _recorded(trace: dict[str, Any]) -> dict[str, Array]:
    kept = {k: s for k, s in trace.items() if s["type"] == "deterministic"} | _latent(trace)
    return {name: site["value"] for name, site in kept.items()}


class Density:
    """One regression's posterior, over a flat vector of unconstrained parameters.

    Attributes:
        start: Where to start a search.
        is_scale: Which entries belong to constrained sites, such as standard deviations.
    """

    def __init__(self, program: Program, design: Design, regression: Any) -> None:
        self.data, self.knots, mask = regression
        self.program, self.design = program, design.for_fit(self.knots, mask)
        sites = _latent(handlers.trace(handlers.seed(self._run, 0)).get_trace())
        start, scale = {}, {}
        for name, site in sites.items():
            support = site["fn"].support
            if support.is_discrete:
                raise InputError(f"The model's site {name!r} is discrete. Sum it out instead.")
            shape = biject_to(support).inverse_shape(jnp.shape(site["value"]))
            free = isinstance(getattr(support, "base_constraint", support), type(constraints.real))
            start[name] = jnp.full(shape, 0.0 if free else -1.5)
            scale[name] = np.full(shape, not free)
        self.start, self._unravel = ravel_pytree(start)
        self.is_scale = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(scale)])

    def _run(self) -> Array:
        """Each subject's log-likelihood."""
        deviation = deviation_of(self.program, self.design)
        if isinstance(self.data, RealData):
            noise = numpyro.sample("noise", distributions.LogNormal(-0.5, 1.0))
            return jnp.asarray(real_log_likelihood(deviation, self.data, 1e-3 + noise))
        return jnp.asarray(pooled_log_likelihood(deviation, self.data, self.knots))

    def _evaluate(self, flat: Array) -> tuple[Array, dict[str, Array]]:
        free, jacobians = self._unravel(flat), []

        def constrain(site: dict[str, Any]) -> Array | None:
            if site["type"] != "sample" or site["name"] not in free:
                return None
            transform, raw = biject_to(site["fn"].support), free[site["name"]]
            value = transform(raw)
            jacobians.append(jnp.sum(transform.log_abs_det_jacobian(raw, value)))
            return value

        with handlers.trace() as trace, handlers.substitute(substitute_fn=constrain):
            total = self._run().sum() + sum(jacobians)
        for site in trace.values():
            if site["type"] == "sample":
                scale = 1 if site["scale"] is None else site["scale"]
                total += jnp.sum(scale * site["fn"].log_prob(site["value"]))
        return -total, _recorded(trace)

    def potential(self, flat: Array) -> Array:
        """Minus the log posterior density, up to a constant."""
        return self._evaluate(flat)[0]

    def sites(self, flat: Array) -> dict[str, Array]:
        """The values of the model's sites."""
        return self._evaluate(flat)[1]


@functools.lru_cache(16)
def predictor(program: Program) -> Callable[..., Array]:
    """A function from one draw of one regression to its deviations, as knot x subject."""

    def predict(
        design: Design,
        knots: Knots,
        masks: Array,
        cumulative: Array,
        draws: Any,
        draw: Array,
        fit: Array,
    ) -> Array:
        own, values = take(knots, fit), take(draws, (fit, draw))

        def drawn(site: dict[str, Any]) -> Array | None:
            return values.get(site["name"]) if site["type"] == "sample" else None

        with handlers.substitute(substitute_fn=drawn):
            deviation = deviation_of(program, design.for_fit(own, masks[fit]))
        # The interval likelihood is that of the monotone curve, so the same curve is predicted.
        size = len(own.offset)
        rises = jnp.tri(size, size - 1, -1, deviation.dtype) @ monotone_steps(deviation, own)
        monotone = deviation[0] + rises + (own.offset[0] - own.offset)[:, None]
        return jnp.where(cumulative[fit], monotone, deviation)

    return predict


def draw_prior(item: Any, design: Design, program: Program, count: int) -> dict[str, Array]:
    """Draws of one regression's sites from their priors."""
    seed, knots, mask = item

    def draw(key: Array) -> dict[str, Array]:
        trace = handlers.trace(handlers.seed(deviation_of, key)).get_trace(
            program, design.for_fit(knots, mask)
        )
        return {name: site["value"] for name, site in _latent(trace).items()}

    return jax.vmap(draw)(jax.random.split(jax.random.key(seed), count))
