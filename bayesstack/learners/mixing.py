"""Super Learner weights: the mixture of held-out predictions with the least loss."""

import numpy as np
from scipy import optimize, special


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
    held_out: np.ndarray, targets: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One fit's weights and losses as candidate x output, from candidate x output x row."""
    outputs = np.tile(targets, (held_out.shape[1] // len(targets), 1))
    residual = (held_out - outputs).swapaxes(0, 1) * np.sqrt(weight / max(weight.sum(), 1e-300))
    gram = residual @ residual.swapaxes(1, 2)
    return simplex_minimum(gram).T, np.diagonal(gram, axis1=1, axis2=2).T


def log_loss_weights(
    held_out: np.ndarray, offset: np.ndarray, successes: np.ndarray, failures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One fit's weights and losses as candidate x 1, mixing log odds by Newton's method."""
    trials = successes + failures
    used = trials > 0
    logits = (held_out + offset[:, None])[:, used]
    successes, trials = successes[used], trials[used]

    def loss(logit: np.ndarray) -> np.ndarray:
        softplus = np.maximum(logit, 0) + np.log1p(np.exp(-np.abs(logit)))
        return (softplus @ trials - logit @ successes) / max(trials.sum(), 1e-300)

    losses = loss(logits)
    best = losses <= losses.min() + 1e-12
    weights, least = best / best.sum(), losses.min()
    for _ in range(3):
        logit = weights @ logits
        risk = special.expit(logit)
        root = np.sqrt(trials * (risk * (1 - risk) + 1e-9))
        residual = (logits - logit) * root - (successes - trials * risk) / root
        proposal = simplex_minimum(residual @ residual.T)
        value = loss(proposal @ logits)
        if value > least + 1e-12:
            proposal = (weights + proposal) / 2
            value = loss(proposal @ logits)
        if value > least + 1e-12:
            break
        weights, least, moved = proposal, value, np.abs(proposal - weights).max()
        if moved < 0.05:
            break
    return weights[:, None], losses[:, None]
