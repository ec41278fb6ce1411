"""The two kinds of regression that a learner is asked for, each as a batch of fits."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from jax.tree_util import Partial
from scipy import special

from bayesstack.core.pooled import Knots, Rows, Spans
from bayesstack.data.features import Features
from bayesstack.runtime import stack, take


@dataclass(frozen=True)
class Sample:
    """The subjects that a batch of fits shares.

    Attributes:
        features: Their encoded features.
        weight: Their sample weights, whatever the fit.
        subjects: Their positions in the user's data.
        cohort: The number of rows in the user's data.
        index: Those rows' labels, if they have any.
        seed: For anything random.
    """

    features: Features
    weight: np.ndarray
    subjects: np.ndarray
    cohort: int
    index: pd.Index | None
    seed: int
    _computed: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, features: Features, weight: np.ndarray, index: pd.Index | None, seed: int) -> Self:
        """All of the user's rows."""
        return cls(features, weight, np.arange(len(weight)), len(weight), index, seed)

    def once[T](self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """``compute(self, *arguments)``, kept for all the regressions that share these subjects."""
        if (compute, arguments) not in self._computed:
            self._computed[compute, arguments] = compute(self, *arguments)
        return self._computed[compute, arguments]

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: np.ndarray) -> Self:
        kept = {name: getattr(self, name)[rows] for name in ("features", "weight", "subjects")}
        return replace(self, **kept)


@dataclass(frozen=True)
class PooledProblem:
    """Binary regressions pooled over time. Every array but the sample's leads with the fit.

    Attributes:
        sample: Shared by all fits.
        spans: The outcomes and weights, as fit x subject.
        knots: Each fit's time grid, padded to one length.
        size: The number of real knots in each fit.
        rows: Each fit's ``Rows``.
        dummy: Whether time is a factor.
    """

    sample: Sample
    spans: Spans
    knots: Knots
    size: np.ndarray
    rows: np.ndarray
    dummy: bool

    @property
    def fit_weights(self) -> np.ndarray:
        """Fit x subject."""
        return np.asarray(self.spans.weight)

    def reweighted(self, factor: np.ndarray) -> Self:
        """The same fits, with each subject's weight multiplied by a factor."""
        return replace(self, spans=self.spans._replace(weight=self.spans.weight * factor))

    def one(self, fit: int) -> tuple[Spans, Knots]:
        """A single fit's outcomes and grid."""
        return take((self.spans, self.knots), fit)


@dataclass(frozen=True)
class RealProblem:
    """Regressions of real targets on sets of features, for each of several training sets.

    Attributes:
        sample: Shared by all fits.
        targets: Fit x target x subject.
        fit_weights: Fit x subject.
        masks: Set x encoded column: what each set may see.
    """

    sample: Sample
    targets: np.ndarray
    fit_weights: np.ndarray
    masks: np.ndarray

    def reweighted(self, factor: np.ndarray) -> Self:
        """The same fits, with each subject's weight multiplied by a factor."""
        return replace(self, fit_weights=self.fit_weights * factor)

    def standardised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The targets with mean 0 and variance 1 in each fit, and the centres and scales."""
        share = self.fit_weights / np.maximum(self.fit_weights.sum(1, keepdims=True), 1e-300)
        centre = np.einsum("fn,ftn->ft", share, self.targets)
        centred = np.where(share[:, None] > 0, self.targets - centre[..., None], 0)
        scale = np.sqrt(np.einsum("fn,ftn->ft", share, centred**2))
        flat = scale <= 1e-13 * np.abs(centre)
        return centred / np.where(flat, np.inf, scale)[..., None], centre, np.where(flat, 0, scale)


type Problem = PooledProblem | RealProblem


class Fit(Protocol):
    """A batch of fitted regressions, made of arrays."""

    def at(self, features: Features) -> Partial:
        """A traceable function from a fit's number to member x output x subject.

        A pooled fit's outputs are the log odds at each knot, less the offset. A real fit's are
        the predictions for each set and, within it, each target.
        """


def time_knots(offset: np.ndarray, exposure: np.ndarray, length: int, dummy: bool) -> Knots:
    """One fit's grid, padded to a length. The time basis is polynomial in the knots' ranks."""
    size = len(offset)
    rank = (2 * np.arange(size) + 1) / max(size, 1) - 1
    degrees = np.arange(6)
    shapes = special.eval_legendre(degrees, rank[:, None]) * np.sqrt(2 * degrees + 1)
    shapes = np.pad(shapes * (degrees < size), ((0, length - size), (0, 0)))
    baseline = np.eye(length) * (np.arange(length) < size) if dummy else shapes[:, :length]
    padded = (np.pad(values, (0, length - size)) for values in (offset, exposure))
    return Knots(*padded, baseline, shapes[:, :3])  # type: ignore[arg-type,call-arg]


def binary_spans(outcome: np.ndarray, weight: np.ndarray) -> Spans:
    """A plain binary outcome, as one row at the first knot."""
    zero, outcome = np.zeros(len(outcome)), outcome.astype(float)
    return Spans(weight, zero, outcome, zero, 1 - outcome)  # type: ignore[arg-type]


def binary_problem(sample: Sample, outcome: np.ndarray, fit_weights: np.ndarray) -> PooledProblem:
    """Plain logistic regressions, one for each row of weights."""
    means = (fit_weights @ outcome / fit_weights.sum(1)).clip(1e-12, 1 - 1e-12)
    knots = stack([time_knots(special.logit([mean]), np.ones(1), 1, dummy=True) for mean in means])
    spans = stack([binary_spans(outcome, weight) for weight in fit_weights])
    size = np.ones(len(means), int)
    return PooledProblem(sample, spans, knots, size, Rows.INDEPENDENT * size, dummy=True)
