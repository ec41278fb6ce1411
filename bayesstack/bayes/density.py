"""One regression's log posterior density, as a function of a flat vector of real numbers.

Every sampler in ``samplers`` explores a ``Density``, which joins the model's priors to the
likelihood. Its coordinates are unconstrained, and rescaled to make sampling easy. The *potential*
is minus the log density. What is kept of each draw is a *record*: first the *probes*, which are a
few fitted values, and then the values of the model's sites.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import distributions, handlers
from numpyro.distributions import constraints, transforms
from numpyro.infer.util import log_density

from bayesstack.bayes.design import Design, Program, View
from bayesstack.bayes.likelihood import (
    PooledData,
    RealData,
    information,
    real_log_likelihood,
    total_log_likelihood,
)
from bayesstack.bayes.model import Site, base_of, deviation_of, is_latent, is_ours, recorded, survey
from bayesstack.compute.arrays import is_traced
from bayesstack.errors import InputError

PROBES = 24
"""The number of fitted values kept with each draw. More make the convergence check stricter."""

# A real outcome's residual standard deviation is a floor, which keeps it away from zero, plus a
# log-normal variable. Raising the variable's log mean makes the prior expect more noise.
_LEAST_NOISE = 1e-3
_LOG_NOISE_MEAN = -0.5
# A half-normal site is softplus(x) times this share of its prior's scale, where x is unconstrained.
# Raising it makes a step in x move the site further.
_HALF_NORMAL_UNIT = 0.5
# Positive parameters start at this unconstrained value. Raising it starts them further from zero.
_POSITIVE_START = -0.5

# ``_transform`` rescales the coefficients whose priors are in these location-scale families.
_LOCATION_SCALE = (
    distributions.Cauchy,
    distributions.Laplace,
    distributions.Logistic,
    distributions.Normal,
    distributions.StudentT,
)


class Parameter(NamedTuple):
    """A site that is to be inferred.

    Attributes:
        name: The site's name.
        shape: The shape of its unconstrained values.
        is_positive: Whether its prior rules out negative values.
    """

    name: str
    shape: tuple[int, ...]
    is_positive: bool


class Target(NamedTuple):
    """A model and the layout of its parameters. Compiled samplers are cached under it.

    Attributes:
        program: The model, and the prior of time's effect.
        parameters: The sites to infer, in their order in the flat vector.
        kept: The name and shape of each site whose draws are kept.
    """

    program: Program
    parameters: tuple[Parameter, ...]
    kept: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def from_model(cls, program: Program, design: Design, view: View, is_real: bool) -> "Target":
        """Trace a model to find its sites.

        A site with a value for each subject cannot serve new subjects. It is dropped if it is
        deterministic, and refused if it is a parameter.
        """

        def sites_of(design: Design) -> dict[str, Site]:
            return survey(lambda: _run(program, design.for_fit(view), is_real))[0]

        sites = sites_of(design)
        # A user's model is traced again with one subject fewer, to see which shapes change.
        with_fewer_subjects = recorded(
            sites if is_ours(program) else sites_of(design.rows(slice(1, None)))
        )
        shapes = {name: jnp.shape(value) for name, value in recorded(sites).items()}
        kept = {
            k: v
            for k, v in shapes.items()
            if k in with_fewer_subjects and jnp.shape(with_fewer_subjects[k]) == v
        }
        parameters = []
        for name, site in sites.items():
            if is_latent(site) and name not in kept:
                raise InputError(
                    f"The model's site {name!r} has a value for each subject, so it cannot "
                    "predict for new ones. For a group's effect, use design.indicators."
                )
            if is_latent(site):
                shape = transforms.biject_to(site["fn"].support).inverse_shape(shapes[name])
                parameters.append(Parameter(name, shape, _is_positive(site["fn"])))
        return cls(program, tuple(parameters), tuple(kept.items()))

    @property
    def is_positive(self) -> np.ndarray:
        """Whether each entry of the flat vector belongs to a parameter that cannot be negative."""
        return np.concatenate([np.full(math.prod(p.shape), p.is_positive) for p in self.parameters])

    @property
    def width(self) -> int:
        """The length of a draw's record."""
        return PROBES + sum(math.prod(shape) for _, shape in self.kept)

    def unpacked(self, records: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Split records from ``Density.evaluate`` into the sites' values and the probes."""
        return _split(records[..., PROBES:], self.kept), records[..., :PROBES]


def _split(flat: Any, shapes: Any) -> dict[str, Any]:
    """Cut the last axis into named arrays, given pairs of a name and a shape."""
    ends = np.cumsum([math.prod(shape) for _, shape in shapes])
    return {
        name: flat[..., end - math.prod(shape) : end].reshape(flat.shape[:-1] + shape)
        for (name, shape), end in zip(shapes, ends, strict=True)
    }


def _run(program: Program, design: Design, is_real: bool) -> tuple[Array, Array | None]:
    """Return the model's log-odds offsets, or a real outcome's mean and its residual scale."""
    deviation = deviation_of(program, design)
    if is_real:
        return deviation, _LEAST_NOISE + numpyro.sample(
            "noise", distributions.LogNormal(_LOG_NOISE_MEAN, 1.0)
        )
    return deviation, None


def _is_positive(distribution: Any) -> bool:
    """Return whether a distribution's support has a fixed lower bound of zero or more."""
    support = distribution.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    bound = getattr(support, "lower_bound", None)
    return bound is not None and not is_traced(bound) and bool((np.asarray(bound) >= 0).all())


def _transform(distribution: Any, standard_error: Array) -> transforms.Transform:
    """Return the map from unconstrained numbers to a site's values.

    A coefficient with prior scale s and typical standard error c is sampled in units of s /
    sqrt(s^2 + c^2), which is proportional to its posterior standard deviation given s. It is thus
    non-centred where the prior dominates and centred where the data do, and neither case has a
    funnel.
    """
    base = base_of(distribution)
    if type(base) in _LOCATION_SCALE:
        shrinkage = base.scale * jax.lax.rsqrt(base.scale**2 + standard_error**2)
        return transforms.AffineTransform(base.loc, shrinkage)
    if type(base) is distributions.HalfNormal:
        # On the usual log scale this density falls so steeply that chains diverge.
        scaled = transforms.AffineTransform(0.0, _HALF_NORMAL_UNIT * base.scale)
        return transforms.ComposeTransform([transforms.SoftplusTransform(), scaled])
    return transforms.biject_to(distribution.support)


def _single(values: Array) -> Array:
    """Cast a floating-point array to single precision, and leave any other as it is."""
    return values.astype(jnp.float32) if jnp.issubdtype(values.dtype, jnp.floating) else values


class Density:
    """One regression's posterior density.

    With ``quick``, the default model's sums over knots and columns are in single precision. That
    moves a subject's log-likelihood by about 1e-6.

    Attributes:
        start: The flat vector near which a sampler or an optimiser should start.
        spread: A guess at each entry's posterior standard deviation.
    """

    def __init__(
        self,
        target: Target,
        design: Design,
        view: View,
        data: PooledData | RealData,
        quick: bool = False,
    ) -> None:
        self._target = target
        # This is the typical standard error of a standardised column's coefficient.
        self._error = (information(data, view.knots) + 1) ** -0.5
        self.start = jnp.asarray(_POSITIVE_START * target.is_positive, self._error.dtype)
        self.spread = jnp.where(target.is_positive, jnp.sqrt(self._error), self._error)
        # The probes are pairs of a knot and a subject, evenly spaced along both axes.
        sizes = (view.knots.exposure > 0).sum(), len(design.features)
        self._probed = tuple((np.arange(PROBES) * size // PROBES) for size in sizes)
        inputs = design.for_fit(view), data, view.knots
        if quick and is_ours(target.program):
            inputs = jax.tree.map(_single, inputs)
        self._design, self._data, knots = inputs
        if isinstance(self._data, PooledData):
            self._pooled = total_log_likelihood(self._data, knots)

    def evaluate(self, flat: Array, wanted: Array | bool = True) -> tuple[Array, Array]:
        """Return the potential at a point, and the point's record.

        If ``wanted`` is false, the potential leaves out the value of the pooled likelihood to save
        time, and only its gradient is right.
        """
        unconstrained = _split(flat, [parameter[:2] for parameter in self._target.parameters])
        log_jacobians = []
        data = self._data

        def constrain(site: Site) -> Array | None:
            if site["type"] != "sample" or site["name"] not in unconstrained:
                return None
            transform = _transform(site["fn"], self._error)
            raw = unconstrained[site["name"]]
            value = transform(raw)
            log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(raw, value)))
            return value

        def joint() -> None:
            deviation, noise = _run(self._target.program, self._design, isinstance(data, RealData))
            if isinstance(data, RealData):
                likelihood = real_log_likelihood(deviation, data, noise).sum()
            else:
                likelihood = self._pooled(deviation, wanted)
            numpyro.factor("_likelihood", likelihood)
            numpyro.deterministic("_probes", deviation[self._probed])

        with numpyro.validation_enabled(False):  # each value is in its support already
            model = handlers.substitute(joint, substitute_fn=constrain)
            density, trace = log_density(model, (), {}, {})
        names = "_probes", *dict(self._target.kept)
        record = jnp.concatenate([jnp.ravel(trace[name]["value"]) for name in names])
        return -density - sum(log_jacobians), record.astype(flat.dtype)

    def potential(self, flat: Array) -> Array:
        """Return minus the log posterior density, up to a constant."""
        return self.evaluate(flat)[0]

    def records(self, rows: Array) -> Array:
        """Return the record of each flat vector in ``rows``."""
        return jax.lax.map(lambda flat: self.evaluate(flat)[1], rows)
