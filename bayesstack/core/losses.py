"""The two losses that a subject's index is fitted to, each with its quadratic approximation.

A learner that gives every subject one number for each output needs nothing else to fit both real
and pooled binary outcomes. What does not depend on the features, a constant or the effect of time,
is the *baseline*, and the loss looks after it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from bayesstack.compute.arrays import Array
from bayesstack.core.gram import solve_positive
from bayesstack.core.numbers import ratio
from bayesstack.core.pooled import Knots, Spans, stacked_counts

type Index = Float[Array, "output subject"]

# A subject's information would otherwise vanish as its risk reaches 0 or 1.
_FARTHEST_LOG_ODDS = 25.0


class Quadratic(NamedTuple):
    """A loss near some index.

    Attributes:
        score: Minus its gradient.
        information: Its curvature, which the outputs share.
        baseline: The baseline after one Newton step.
    """

    score: Index
    information: Float[Array, " subject"]
    baseline: Float[Array, " basis"]


class SquaredError(NamedTuple):
    """Half the squared error of real targets, whose variance is about 1.

    Attributes:
        target: The outcomes.
        least_noise: What the noise variance is taken to be, at least.
    """

    target: Index
    least_noise: Float[Array, ""]

    @property
    def effect_variance(self) -> float:
        """The prior variance of the difference that one split makes."""
        return 0.1

    def start(self) -> tuple[Index, Array]:
        """The index and the baseline with no features."""
        return jnp.zeros_like(self.target), jnp.zeros_like(self.target[:, 0])

    def near(self, index: Index, baseline: Array, weight: Array) -> Quadratic:
        """See ``Quadratic``. The baseline is each output's constant."""
        baseline = ratio((self.target - index) @ weight, weight.sum())
        residual = self.target - index - baseline[:, None]
        return Quadratic(weight * residual, weight, baseline)

    def held_out(self, index: Array, baseline: Array, validation: Array) -> Float[Array, " output"]:
        """The loss of several fits, each on its own judges. All lead with the fit."""
        return (validation[:, None] * (self.target - index - baseline[..., None]) ** 2).sum(
            (0, 2)
        ) / 2


class PooledLogLoss(NamedTuple):
    """The log loss of stacked rows, where the index moves the log odds equally at every knot."""

    successes: Float[Array, "knot subject"]
    trials: Float[Array, "knot subject"]
    knots: Knots

    @classmethod
    def from_spans(cls, spans: Spans, knots: Knots) -> "PooledLogLoss":
        """Count each subject's rows. Weights are given later."""
        unweighted = spans._replace(weight=jnp.ones_like(spans.weight))
        successes, failures = stacked_counts(unweighted, knots.exposure)
        return cls(successes, successes + failures, knots)

    @property
    def least_noise(self) -> float:
        """Rows are never taken to tell more than independent ones would."""
        return 1.0

    @property
    def effect_variance(self) -> float:
        """The prior variance of the difference that one split makes."""
        return 0.5

    def start(self) -> tuple[Index, Array]:
        """The index and the baseline with no features."""
        return jnp.zeros_like(self.trials[:1]), jnp.zeros_like(self.knots.baseline[0])

    def _log_odds(self, baseline: Array) -> Array:
        log_odds = self.knots.offset + baseline @ self.knots.baseline.T
        return log_odds.clip(-_FARTHEST_LOG_ODDS, _FARTHEST_LOG_ODDS)

    def near(self, index: Index, baseline: Array, weight: Array) -> Quadratic:
        """See ``Quadratic``. The baseline holds the coefficients of the time basis."""
        index = index.clip(-_FARTHEST_LOG_ODDS, _FARTHEST_LOG_ODDS)
        by_knot = jnp.exp(self._log_odds(baseline))
        odds = by_knot[:, None] * jnp.exp(index)
        spared = 1 / (1 + odds)
        residual = self.successes - self.trials * odds * spared
        information = self.trials * odds * spared**2
        basis = self.knots.baseline
        curvature = (basis.T * (information @ weight)) @ basis + jnp.eye(len(baseline))
        step = solve_positive(curvature, (basis.T @ (residual @ weight))[:, None])[:, 0]
        step /= jnp.maximum(jnp.abs(step).max(), 1)
        # The score is that after the baseline's step, to first order.
        ones = jnp.ones_like(by_knot)
        score = ones @ residual - (basis @ step) @ information
        return Quadratic(weight * score[None], weight * (ones @ information), baseline + step)

    def held_out(self, index: Array, baseline: Array, validation: Array) -> Float[Array, " output"]:
        """The loss of several fits, each on its own judges. All lead with the fit."""
        own = 1.0 * (validation > 0)
        log_odds = self._log_odds(baseline).T @ own + (own * index[:, 0]).sum(0)
        loss = self.trials * jnp.logaddexp(log_odds, 0) - self.successes * log_odds
        return loss.sum(0, keepdims=True) @ validation.sum(0)


type Loss = SquaredError | PooledLogLoss


def noise_of(loss: Loss, near: Quadratic, weight: Array) -> Float[Array, " output"]:
    """The variance of the subjects' scores over their information: the loss's unit of evidence."""
    noise = ratio(ratio(near.score**2, weight).sum(1), near.information.sum())
    return jnp.maximum(noise, loss.least_noise)
