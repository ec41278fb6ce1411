"""Improving a risk score by maximising its smoothed, debiased concordance."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from bayesstack.core.arrays import Array
from bayesstack.core.curves import just_before
from bayesstack.core.numbers import ratio

_BANDWIDTH, _RIDGE, _STEPS = 0.15, 0.01, 50


def pair_weights(
    curves: Float[Array, "subject time"],
    weight: Float[Array, " subject"],
    partner: Int[Array, "pair subject"],
) -> Float[Array, "pair subject"]:
    """What is gained by ranking each subject above its partner rather than below."""
    before = just_before(curves) * weight[:, None]
    drop = before - curves * weight[:, None]
    return lax.map(lambda k: (drop * before[k] - drop[k] * before).sum(1), partner)


def refine_ranking(
    start: Float[Array, " subject"],
    design: Float[Array, "term subject"],
    gain: Float[Array, "pair subject"],
    partner: Int[Array, "pair subject"],
    held_out: Array,
) -> Float[Array, " term"]:
    """Coefficients b for which ``start + b @ design`` ranks better than ``start``, or zeros.

    Normalised gradient steps climb the concordance of the sampled pairs, with the indicator
    smoothed by a sigmoid. Each is followed by soft thresholding, which keeps noise terms at zero.
    The result is kept only if the held-out subjects, who are paired among themselves, confirm a
    gain of two standard errors. ``start`` should have variance 1, or be constant.
    """
    import optax  # slow to import, and needed only here

    training, validation = gain * ~held_out, gain * held_out
    training = ratio(training, jnp.abs(training).sum())

    def loss(coefficients: Array) -> Array:
        score = start + coefficients @ design
        score = score * lax.rsqrt(score.var() + 0.01)
        smooth = jax.nn.sigmoid((score - score[partner]) / _BANDWIDTH)
        return _RIDGE * coefficients @ coefficients - (training * smooth).sum()

    optimiser = optax.chain(
        # Scaling each coordinate, as Adam does, would move noise terms as fast as real ones.
        optax.normalize_by_update_norm(eps=1e-4),
        optax.sgd(optax.cosine_decay_schedule(0.1, _STEPS), momentum=0.5),
    )
    shrinkage = optax.cosine_decay_schedule(0.01, _STEPS)

    def step(k: Array, state: tuple) -> tuple:
        updates, moments = optimiser.update(jax.grad(loss)(state[0]), state[1])
        moved = optax.apply_updates(state[0], updates)
        return jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - shrinkage(k), 0), moments

    zero = jnp.zeros_like(design[:, 0])
    coefficients, _ = lax.fori_loop(0, _STEPS, step, (zero, optimiser.init(zero)))
    score = start + coefficients @ design
    change = validation * (jnp.sign(score - score[partner]) - jnp.sign(start - start[partner]))
    by_subject = change.sum(0).at[partner].add(change)
    spread = jnp.sqrt((held_out * (by_subject - by_subject.sum() / held_out.sum()) ** 2).sum())
    return jnp.where(change.sum() > 2 * spread, coefficients, 0)
