"""Running a NumPyro model, to find its sites, to predict, and to draw from its prior.

A model gives only the features' effect. This module adds the effect of time, and the sum is the
*log-odds offset*, named ``deviation`` in the code: a subject's log odds at a knot, less the
marginal log odds there. ``density`` calls this module in sampling, and ``learners.posterior_fit``
calls it for all that follows a fit.
"""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import distributions, handlers
from numpyro.distributions.transforms import biject_to

from bayesstack.bayes.default import SmoothModel
from bayesstack.bayes.design import Design, Program, View
from bayesstack.bayes.detail import Detail
from bayesstack.bayes.likelihood import monotone_steps
from bayesstack.bayes.notes import Notes, taking_notes
from bayesstack.compute import runtime
from bayesstack.compute.arrays import take
from bayesstack.compute.predictors import predictor
from bayesstack.compute.programs import UsersCode
from bayesstack.errors import InputError

type Site = dict[str, Any]

# These are the default prior scales of time's polynomials, from the constant upwards. Raising them
# lets the baseline stray further from the marginal curve.
_BY_DEGREE = np.array([0.6, 0.35, 0.25, 0.2, 0.2, 0.2])
# Those priors are Student's t with these degrees of freedom. More make their tails lighter.
_BASELINE_DF = 4
# Where time is a factor, its levels have this prior standard deviation about a quadratic trend.
_LEVEL_SD = 0.5


def _baseline(program: Program, design: Design) -> Array:
    """Sample the coefficients of time. Their default prior keeps curves near the marginal one."""
    knots, size = design.baseline.shape
    if program.baseline_prior is not None:
        return numpyro.sample("baseline", program.baseline_prior.expand([size]))
    if size == knots > 1:  # time is a factor, whose levels scatter about a smooth shape
        shape = numpyro.sample(
            "baseline_trend", distributions.StudentT(_BASELINE_DF, 0.0, _BY_DEGREE[:3])
        )
        return numpyro.sample("baseline", distributions.Normal(design.trend @ shape, _LEVEL_SD))
    return numpyro.sample("baseline", distributions.StudentT(_BASELINE_DF, 0.0, _BY_DEGREE[:size]))


def is_ours(program: Program) -> bool:
    """Return whether the model is ``SmoothModel``, under any priors, and not a user's own."""
    return program.model is None or type(program.model) is SmoothModel


def _with_time(program: Program, design: Design, baseline: Array, detail: Array | float) -> Array:
    """Run the model and add time's effect, given its coefficients. The result is knot x subject."""
    time_effect = (design.baseline @ baseline).astype(design.baseline.dtype)
    model = SmoothModel() if program.model is None else program.model
    if type(model) is SmoothModel:
        # Time's effect joins as one more term, so that one matrix product makes the whole array.
        shapes, terms = model.factors(design, detail)
        return jnp.column_stack([shapes, time_effect]) @ jnp.vstack(
            [terms, jnp.ones_like(terms[0])]
        )
    result = UsersCode(model)(design)
    subjects, knots = len(design.features), len(design.trend)
    shape = None if result is None else jnp.shape(result)
    if shape not in ((subjects,), (subjects, 1), (subjects, knots)):
        raise InputError(
            f"The model returned {'nothing' if shape is None else f'shape {shape}'}. It must "
            f"return one value a subject, ({subjects},), or subject x knot, ({subjects}, {knots})."
        )
    return time_effect[:, None] + jnp.asarray(result).reshape(subjects, -1).T


def deviation_of(program: Program, design: Design) -> Array:
    """Sample time's effect, run the model, and return the log-odds offsets as knot x subject."""
    return _with_time(program, design, _baseline(program, design), 0.0)


def base_of(distribution: Any) -> Any:
    """Strip a distribution of the wrappers that only change its shape."""
    while isinstance(distribution, distributions.ExpandedDistribution | distributions.Independent):
        distribution = distribution.base_dist
    return distribution


def is_latent(site: Site) -> bool:
    """Return whether a site is a parameter to be inferred."""
    return site["type"] == "sample" and not site["is_observed"]


def recorded(trace: dict[str, Site]) -> dict[str, Array]:
    """Return the values of a trace's parameters and deterministic sites."""
    return {
        name: site["value"]
        for name, site in trace.items()
        if is_latent(site) or site["type"] == "deterministic"
    }


def _feasible(site: Site) -> Array | None:
    """Return some value in a parameter's support, and refuse sites that cannot be inferred.

    The value is not sampled, because an improper prior cannot be sampled from.
    """
    name = site.get("name")
    if site["type"] == "param":
        raise InputError(
            f"The model's site {name!r} is a numpyro.param, which a posterior has no place for. "
            "Give it a prior with numpyro.sample, or make it a constant."
        )
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise InputError(f"The model's plate {name!r} is subsampled. Remove its subsample_size.")
    if not is_latent(site) or site["value"] is not None:
        return None
    if site["fn"].support.is_discrete:
        raise InputError(f"The model's site {name!r} is discrete. Sum it out instead.")
    transform = biject_to(site["fn"].support)
    shape = site["fn"].shape(site["kwargs"].get("sample_shape", ()))
    return transform(jnp.zeros(transform.inverse_shape(shape)))


def survey(run: Callable[[], Any]) -> tuple[dict[str, Site], Notes]:
    """Trace a model without computing anything, and return its sites and its notes.

    The sites' values are abstract, so read only shapes and kinds from them.
    """
    sites: dict[str, Site] = {}

    def traced() -> None:
        sites.update(handlers.trace(handlers.substitute(run, substitute_fn=_feasible)).get_trace())

    with taking_notes() as notes, runtime.numerics():
        jax.eval_shape(traced)
    return sites, notes


def survey_model(program: Program, design: Design, view: View) -> tuple[dict[str, Site], Notes]:
    """Return the sites and notes of a model in one regression, as ``survey`` finds them."""
    return survey(lambda: deviation_of(program, design.for_fit(view)))


def _given(values: dict[str, Array]) -> handlers.substitute:
    """Return a handler that fixes a model's parameters at one draw's values.

    Deterministic sites are computed again, since they may depend on the subjects.
    """
    return handlers.substitute(
        substitute_fn=lambda site: values.get(site["name"]) if is_latent(site) else None
    )


@predictor
class DrawPredictor:
    """A model with its posterior draws, and with some subjects' design."""

    program: Program = field(metadata={"static": True})
    design: Design
    views: View
    cumulative: Array
    draws: dict[str, Any]
    detail: Detail | None

    def __call__(self, draw: Array, fit: Array) -> Array:
        """Return one regression's log-odds offsets under one draw, as knot x subject."""
        view = take(self.views, fit)
        values = take(self.draws, (fit, draw))
        fit_design = self.design.for_fit(view)
        waves: Any = 0.0 if self.detail is None else self.detail.at(fit_design, draw, fit)
        with _given(values):
            deviation = _with_time(self.program, fit_design, values["baseline"], waves)

        def monotone() -> Array:
            """Predict the monotone curve, since that is what the interval likelihood fitted."""
            offset = view.knots.offset
            below = jnp.tri(len(offset), len(offset) - 1, -1, deviation.dtype)
            rises = below @ monotone_steps(deviation, view.knots)
            return deviation[0] + rises + (offset[0] - offset)[:, None]

        return jax.lax.cond(self.cumulative[fit], monotone, lambda: deviation)


def draw_prior(item: Any, design: Design, program: Program, count: int) -> dict[str, Array]:
    """Draw one regression's sites from their priors. ``item`` is a seed and its ``View``."""
    seed, view = item
    fit_design = design.for_fit(view)

    def draw(key: Array) -> dict[str, Array]:
        return recorded(
            handlers.trace(handlers.seed(deviation_of, key)).get_trace(program, fit_design)
        )

    # JAX's default generator is avoided, as it takes ten seconds to compile for the default model.
    keys = jax.random.split(jax.random.key(seed, impl="unsafe_rbg"), count)
    return jax.vmap(draw)(keys)


def log_priors(item: Any, design: Design, program: Program) -> dict[str, Array]:
    """Return each site's log prior density under each draw of one regression.

    ``item`` holds the regression's draws and its ``View``.
    """
    draws, view = item
    fit_design = design.for_fit(view)

    def of_draw(values: dict[str, Array]) -> dict[str, Array]:
        with handlers.trace() as trace, _given(values):
            deviation_of(program, fit_design)
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        return {
            name: site["fn"].log_prob(site["value"])
            * (1 if site["scale"] is None else site["scale"])
            for name, site in sites.items()
        }

    return jax.vmap(of_draw)(draws)


def obstacle_to_prior(program: Program, design: Design, view: View) -> str:
    """Explain why running the model would not draw from its prior, or return "" if it would."""
    for name, site in survey_model(program, design, view)[0].items():
        if site["type"] == "sample" and (site["is_observed"] or site["scale"] is not None):
            return f"the model's site {name!r} reweights it"
        if is_latent(site) and isinstance(base_of(site["fn"]), distributions.ImproperUniform):
            return f"the model's site {name!r} has an improper prior"
    return ""
