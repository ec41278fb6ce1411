"""The two losses that ridge regression and boosted trees minimise, with quadratic approximations.

The kernels in ``core.dense`` and ``core.trees`` give every subject one number for each output, its
*index*. Given one of these losses, they need nothing else to fit real outcomes or pooled binary
ones. The part of a fit that does not depend on the features, a constant or the effect of time, is
the *baseline*, and the loss itself updates it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from bayesstack.compute.arrays import Array
from bayesstack.core.gram import solve_positive
from bayesstack.core.numbers import log_loss, ratio
from bayesstack.core.pooled import Knots, Spans, stacked_counts

type Index = Float[Array, "output subject"]

# Log odds are clipped here, since a subject's information vanishes as its risk reaches 0 or 1.
_FARTHEST_LOG_ODDS = 25.0


class Quadratic(NamedTuple):
    """The quadratic approximation of a loss around some index.

    Attributes:
        score: Minus the gradient of the loss in each subject's index.
        information: The loss's curvature in each subject's index, which the outputs share.
        baseline: The baseline after one Newton step.
    """

    score: Index
    information: Float[Array, " subject"]
    baseline: Float[Array, " basis"]


class SquaredError(NamedTuple):
    """Half the squared error of real targets, whose variance is about 1.

    Attributes:
        target: The outcomes, as output x subject.
        least_noise: The least value that the noise variance is taken to have.
    """

    target: Index
    least_noise: Float[Array, ""]

    @property
    def effect_variance(self) -> float:
        """The prior variance of the difference that one split of a tree makes to the target."""
        return 0.1

    def start(self) -> tuple[Index, Array]:
        """Return the index and the baseline from which a fit starts, which are both zero."""
        return jnp.zeros_like(self.target), jnp.zeros_like(self.target[:, 0])

    def near(self, index: Index, baseline: Array, weight: Array) -> Quadratic:
        """Approximate the loss around an index. The baseline is each output's constant."""
        baseline = ratio((self.target - index) @ weight, weight.sum())
        residual = self.target - index - baseline[:, None]
        return Quadratic(weight * residual, weight, baseline)

    def held_out(self, index: Array, baseline: Array, validation: Array) -> Float[Array, " output"]:
        """Sum the losses of several fits, each on its own validation set.

        The leading axis of every argument is the fit.
        """
        return (validation[:, None] * (self.target - index - baseline[..., None]) ** 2).sum(
            (0, 2)
        ) / 2


class PooledLogLoss(NamedTuple):
    """The log loss of stacked rows, where the index moves the log odds equally at every knot.

    Attributes:
        successes: Each subject's unweighted count of successes at each knot of the time grid.
        trials: The corresponding count of successes and failures together.
        knots: The time grid.
    """

    successes: Float[Array, "knot subject"]
    trials: Float[Array, "knot subject"]
    knots: Knots

    @classmethod
    def from_spans(cls, spans: Spans, knots: Knots) -> "PooledLogLoss":
        """Count each subject's stacked rows without weights, which each fit supplies later."""
        unweighted = spans._replace(weight=jnp.ones_like(spans.weight))
        successes, failures = stacked_counts(unweighted, knots.exposure)
        return cls(successes, successes + failures, knots)

    @property
    def least_noise(self) -> float:
        """The least dispersion: rows are never taken to tell more than independent ones would."""
        return 1.0

    @property
    def effect_variance(self) -> float:
        """The prior variance of the difference that one split of a tree makes to the log odds."""
        return 0.5

    def start(self) -> tuple[Index, Array]:
        """Return the index and the baseline from which a fit starts, which are both zero."""
        return jnp.zeros_like(self.trials[:1]), jnp.zeros_like(self.knots.baseline[0])

    def _log_odds(self, baseline: Array) -> Array:
        """Return the log odds at each knot for a subject whose index is zero."""
        log_odds = self.knots.offset + baseline @ self.knots.baseline.T
        return log_odds.clip(-_FARTHEST_LOG_ODDS, _FARTHEST_LOG_ODDS)

    def near(self, index: Index, baseline: Array, weight: Array) -> Quadratic:
        """Approximate the loss around an index. The baseline is the time basis's coefficients."""
        index = index.clip(-_FARTHEST_LOG_ODDS, _FARTHEST_LOG_ODDS)
        baseline_odds = jnp.exp(self._log_odds(baseline))
        odds = baseline_odds[:, None] * jnp.exp(index)
        failure_chance = 1 / (1 + odds)
        residual = self.successes - self.trials * odds * failure_chance
        information = self.trials * odds * failure_chance**2
        basis = self.knots.baseline
        curvature = (basis.T * (information @ weight)) @ basis + jnp.eye(len(baseline))
        step = solve_positive(curvature, (basis.T @ (residual @ weight))[:, None])[:, 0]
        step /= jnp.maximum(jnp.abs(step).max(), 1)
        # The score is that after the baseline's step, to first order.
        ones = jnp.ones_like(baseline_odds)
        score = ones @ residual - (basis @ step) @ information
        return Quadratic(weight * score[None], weight * (ones @ information), baseline + step)

    def held_out(self, index: Array, baseline: Array, validation: Array) -> Float[Array, " output"]:
        """Sum the losses of several fits, each on its own validation set.

        The leading axis of every argument is the fit. No subject may be in two validation sets.
        """
        is_held_out = 1.0 * (validation > 0)
        log_odds = self._log_odds(baseline).T @ is_held_out + (is_held_out * index[:, 0]).sum(0)
        loss = log_loss(log_odds, self.successes, self.trials)
        return loss.sum(0, keepdims=True) @ validation.sum(0)


type Loss = SquaredError | PooledLogLoss


def noise_of(loss: Loss, near: Quadratic, weight: Array) -> Float[Array, " output"]:
    """Estimate each output's dispersion: the variance of subjects' scores over their information.

    It is at least ``loss.least_noise``. A change in the loss, divided by it, counts as a change in
    log likelihood.
    """
    noise = ratio(ratio(near.score**2, weight).sum(1), near.information.sum())
    return jnp.maximum(noise, loss.least_noise)
