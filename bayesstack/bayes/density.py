"""One regression's posterior, as a function of a flat vector in which it is easy to explore."""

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
"""How many fitted values are kept with each draw, to check the sampler by."""

_LOCATION_SCALE = (
    distributions.Cauchy,
    distributions.Laplace,
    distributions.Logistic,
    distributions.Normal,
    distributions.StudentT,
)


class Parameter(NamedTuple):
    """A site to be inferred: the shape of its free numbers, and whether it cannot be negative."""

    name: str
    shape: tuple[int, ...]
    is_positive: bool


class Target(NamedTuple):
    """A model as a sampler needs to know it. It is the key of compiled code.

    Attributes:
        program: The model.
        parameters: In their order in the flat vector.
        kept: The name and shape of each site whose draws are kept.
    """

    program: Program
    parameters: tuple[Parameter, ...]
    kept: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def from_model(cls, program: Program, design: Design, view: View, is_real: bool) -> "Target":
        """Look a model over. A site that has a value for each subject is dropped, or refused."""

        def sites_of(design: Design) -> dict[str, Site]:
            return survey(lambda: _run(program, design.for_fit(view), is_real))[0]

        sites = sites_of(design)
        others = recorded(sites if is_ours(program) else sites_of(design.rows(slice(1, None))))
        shapes = {name: jnp.shape(value) for name, value in recorded(sites).items()}
        kept = {k: v for k, v in shapes.items() if k in others and jnp.shape(others[k]) == v}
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
        """For each entry of the flat vector."""
        return np.concatenate([np.full(math.prod(p.shape), p.is_positive) for p in self.parameters])

    @property
    def width(self) -> int:
        """The length of a draw's record."""
        return PROBES + sum(math.prod(shape) for _, shape in self.kept)

    def unpacked(self, records: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The sites and the probes, from rows that ``Density.evaluate`` gave."""
        return _split(records[..., PROBES:], self.kept), records[..., :PROBES]


def _split(flat: Any, shapes: Any) -> dict[str, Any]:
    ends = np.cumsum([math.prod(shape) for _, shape in shapes])
    return {
        name: flat[..., end - math.prod(shape) : end].reshape(flat.shape[:-1] + shape)
        for (name, shape), end in zip(shapes, ends, strict=True)
    }


def _run(program: Program, design: Design, is_real: bool) -> tuple[Array, Array | None]:
    """The deviation and, for a real outcome, the standard deviation about it."""
    deviation = deviation_of(program, design)
    if is_real:
        return deviation, 1e-3 + numpyro.sample("noise", distributions.LogNormal(-0.5, 1.0))
    return deviation, None


def _is_positive(distribution: Any) -> bool:
    support = distribution.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    bound = getattr(support, "lower_bound", None)
    return bound is not None and not is_traced(bound) and bool((np.asarray(bound) >= 0).all())


def _transform(distribution: Any, error: Array) -> transforms.Transform:
    """From free numbers to a site's values, where coefficients have about this standard error.

    A coefficient is measured in its posterior standard deviation given its prior's scale. So it is
    non-centred where the prior dominates and centred where the data do, and neither has a funnel.
    """
    base = base_of(distribution)
    if type(base) in _LOCATION_SCALE:
        shrinkage = base.scale * jax.lax.rsqrt(base.scale**2 + error**2)
        return transforms.AffineTransform(base.loc, shrinkage)
    if type(base) is distributions.HalfNormal:  # its logarithm has a wall, at which chains diverge
        scaled = transforms.AffineTransform(0.0, 0.5 * base.scale)
        return transforms.ComposeTransform([transforms.SoftplusTransform(), scaled])
    return transforms.biject_to(distribution.support)


def _single(values: Array) -> Array:
    return values.astype(jnp.float32) if jnp.issubdtype(values.dtype, jnp.floating) else values


class Density:
    """One regression's posterior.

    With ``quick``, the default model's sums over knots and columns are in single precision. That
    moves a subject's log-likelihood by about 1e-6.

    Attributes:
        start: Where to start a search.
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
        self._target, self._error = target, (information(data, view.knots) + 1) ** -0.5
        self.start = jnp.asarray(-0.5 * target.is_positive, self._error.dtype)
        self.spread = jnp.where(target.is_positive, jnp.sqrt(self._error), self._error)
        sizes = (view.knots.exposure > 0).sum(), len(design.features)
        self._probed = tuple((np.arange(PROBES) * size // PROBES) for size in sizes)
        inputs = design.for_fit(view), data, view.knots
        if quick and is_ours(target.program):
            inputs = jax.tree.map(_single, inputs)
        self._design, self._data, knots = inputs
        if isinstance(self._data, PooledData):
            self._pooled = total_log_likelihood(self._data, knots)

    def evaluate(self, flat: Array, wanted: Array | bool = True) -> tuple[Array, Array]:
        """The potential, and a record of the probes and the sites' values.

        Unless the potential is wanted, only its gradient is right.
        """
        free = _split(flat, [parameter[:2] for parameter in self._target.parameters])
        jacobians, data = [], self._data

        def constrain(site: Site) -> Array | None:
            if site["type"] != "sample" or site["name"] not in free:
                return None
            transform, raw = _transform(site["fn"], self._error), free[site["name"]]
            value = transform(raw)
            jacobians.append(jnp.sum(transform.log_abs_det_jacobian(raw, value)))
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
        return -density - sum(jacobians), record.astype(flat.dtype)

    def potential(self, flat: Array) -> Array:
        """Minus the log posterior density, up to a constant."""
        return self.evaluate(flat)[0]

    def records(self, rows: Array) -> Array:
        """The record of each row."""
        return jax.lax.map(lambda flat: self.evaluate(flat)[1], rows)
