"""Super Learner weights: the mixture of held-out predictions with the least loss."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special


@dataclass(frozen=True)
class Anchor:
    """A prior on the weights that favours ridge regression, until another candidate clearly wins.

    With few events, cross-validation is too noisy to tell six candidates apart, and weight that
    goes to selected terms by luck is lost. That is likeliest with many columns.

    Attributes:
        is_ridge: Which candidates are. With none, there is no prior.
        crowding: The number of columns for each subject.
    """

    is_ridge: np.ndarray
    crowding: float

    def prior(self, losses: np.ndarray) -> np.ndarray:
        """A matrix A, where ``w' A w`` is minus the log prior; from minus log likelihoods."""
        others = ~self.is_ridge & self.is_ridge.any()
        behind = losses[..., ~others].min(-1) - losses.min(-1)
        strength = (4 + 8 * min(2 * self.crowding, 1)) * np.exp(-behind / 8)
        return strength[..., None, None] * np.outer(others, others)


def simplex_minimum(gram: np.ndarray) -> np.ndarray:
    """The weights, non-negative and summing to one, that minimise ``w' gram w``; batched.

    With ``gram = R'R``, they are the non-negative solution of ``[R; 1] v = [0; 1]``, rescaled.
    """
    size = gram.shape[-1]
    scale = np.trace(gram, axis1=-2, axis2=-1)[..., None, None] / size
    # The ridge splits the weight evenly between candidates that predict alike.
    values, vectors = np.linalg.eigh(gram / np.maximum(scale, 1e-300) + 1e-7 * np.eye(size))
    roots = np.sqrt(values.clip(0))[..., None] * vectors.swapaxes(-1, -2)
    target = np.eye(size + 1)[-1]
    flat = [
        optimize.nnls(np.vstack([root, np.ones(size)]), target, maxiter=50 * size)[0]
        for root in roots.reshape(-1, size, size)
    ]
    weights = np.reshape(flat, gram.shape[:-1])
    return weights / weights.sum(-1, keepdims=True)


def squared_error_weights(
    held_out: np.ndarray, targets: np.ndarray, weight: np.ndarray, anchor: Anchor
) -> tuple[np.ndarray, np.ndarray]:
    """One fit's weights and losses as candidate x output, from candidate x output x row."""
    outputs, total = (
        np.tile(targets, (held_out.shape[1] // len(targets), 1)),
        max(weight.sum(), 1e-300),
    )
    residual = (held_out - outputs).swapaxes(0, 1) * np.sqrt(weight / total)
    gram = residual @ residual.swapaxes(1, 2)
    losses = np.diagonal(gram, axis1=1, axis2=2)
    unit = 2 * losses.min(1, keepdims=True) / max(total, 1) + 1e-300  # of log likelihood
    return simplex_minimum(gram + unit[..., None] * anchor.prior(losses / unit)).T, losses.T


def log_loss_weights(
    held_out: np.ndarray,
    offset: np.ndarray,
    counts: tuple[np.ndarray, np.ndarray],
    weight: np.ndarray,
    anchor: Anchor,
) -> tuple[np.ndarray, np.ndarray]:
    """One fit's weights and losses as candidate x 1, mixing log odds by Newton's method.

    ``counts`` are weighted successes and failures, and ``weight`` has the subjects' weights.
    """
    successes, trials = counts[0], counts[0] + counts[1]
    # A subject's rows are dependent, so they carry less evidence than their loss suggests.
    marginal = special.expit(offset)
    scores = successes.sum(0) - marginal @ trials
    information = (marginal * (1 - marginal)) @ trials.sum(1) + 1e-12
    unit = max((scores**2 / np.where(weight > 0, weight, 1)).sum() / information, 1)
    used, total = trials > 0, max(trials.sum(), 1e-300)
    logits = (held_out + offset[:, None])[:, used]
    successes, trials = successes[used], trials[used]

    def loss(logit: np.ndarray) -> np.ndarray:
        softplus = np.maximum(logit, 0) + np.log1p(np.exp(-np.abs(logit)))
        return (softplus @ trials - logit @ successes) / total

    def objective(weights: np.ndarray) -> np.ndarray:
        return loss(weights @ logits) + weights @ prior @ weights / total

    losses = loss(logits)
    prior = unit * anchor.prior(losses * total / unit)
    alone = losses + np.diagonal(prior) / total
    best = alone <= alone.min() + 1e-12
    weights, least = best / best.sum(), alone.min()
    for _ in range(3):
        logit = weights @ logits
        risk = special.expit(logit)
        root = np.sqrt(trials * (risk * (1 - risk) + 1e-9))
        residual = (logits - logit) * root - (successes - trials * risk) / root
        proposal = simplex_minimum(residual @ residual.T + 2 * prior)
        value = objective(proposal)
        if value > least + 1e-12:
            proposal = (weights + proposal) / 2
            value = objective(proposal)
        if value > least + 1e-12:
            break
        weights, least, moved = proposal, value, np.abs(proposal - weights).max()
        if moved < 0.05:
            break
    return weights[:, None], losses[:, None]
