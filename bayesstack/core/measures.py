"""Measures of predictiveness, as functions of observation weights.

Each measure takes weights that sum to one, a prediction and what was observed. It returns its
value, or a numerator and a denominator, and higher is better. ``predictiveness`` combines the
folds. Its gradient in the weights gives the influence values, so no measure has variance code of
its own. ``importance.predictiveness`` scores each feature set's predictions with these functions.

The measures for censored outcomes follow Wolock, Gilbert, Simon and Carone (Biometrika 2025), and
those for uncensored ones follow Williamson's R package vimp. In the equations, w are the weights, f
the predictions and y what was observed.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Float

from bayesstack.compute.arrays import Array
from bayesstack.core.curves import just_before

type Vector = Float[Array, " subject"]
type Fraction = tuple[Array, Array]
type MeasureFunction = Callable[[Array, Array, Array], Array | Fraction]

# The deviance keeps risks this far from 0 and 1, so that their logarithms are finite.
_LEAST_RISK = 1e-6


def _dense_ranks(values: Vector) -> Array:
    """Number the distinct values from 0 upward, and return each subject's number.

    XLA sorts integers three times as quickly as floats, so the floats' bits are sorted. Those are
    in the floats' order, except among negative numbers, where they are reversed.
    """
    values = jnp.where(values == 0, 0.0, values)  # Minus zero has bits of its own.
    bits = jax.lax.bitcast_convert_type(values, f"int{jnp.finfo(values.dtype).bits}")
    keys = jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)
    keys, order = jax.lax.sort((keys, jnp.arange(len(keys), dtype=jnp.int32)), is_stable=False)
    ranks = jnp.cumsum(keys != jnp.append(keys[:1], keys[:-1]), dtype=jnp.int32)
    return jnp.zeros_like(ranks).at[order].set(ranks, unique_indices=True)


def _ranked_pairs(prediction: Vector, cases: Array, controls: Array) -> Fraction:
    """Return the weight of the concordant case-control pairs, and that of all such pairs.

    Ties count half. A sort and a cumulative sum take the place of an n x n array.
    """
    rank = _dense_ranks(prediction)
    tied = jnp.zeros_like(controls).at[rank].add(controls)
    below = jnp.cumsum(tied, axis=0) - tied / 2
    return (cases * below[rank]).sum(), (cases.sum(0) * controls.sum(0)).sum()


def auc(weights: Vector, prediction: Vector, observed: Vector) -> Fraction:
    """Compute the chance that a case has a higher prediction than a control.

    The numerator is ``sum(w[i] y[i] w[k] (1 - y[k]) c[i, k])`` over all i and k, where c is 1 if
    ``f[i] > f[k]``, 1/2 if they tie, and otherwise 0. The denominator is the same sum without c.

    Args:
        weights: Observation weights that sum to one.
        prediction: Each subject's risk, or any score that ranks the subjects.
        observed: A binary outcome, or one minus ``debiased_curves`` at a landmark time.

    Returns:
        The numerator and the denominator.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> w, f, y = jnp.array([[0.5, 0.5], [0.25, 0.75], [0.0, 1.0]])
        >>> numerator, denominator = bs.core.auc(w, f, y)
        >>> float(numerator / denominator)
        1.0
    """
    return _ranked_pairs(prediction, weights * observed, weights * (1 - observed))


def brier(weights: Vector, prediction: Vector, observed: Vector) -> Array:
    """Compute the negated Brier score, ``-sum(w (f^2 + y (1 - 2 f)))``.

    For a binary y this is minus the mean squared error. It is linear in y, so a pseudo-outcome may
    take the place of y.

    Args:
        weights: Observation weights that sum to one.
        prediction: Each subject's predicted risk.
        observed: A binary outcome, or one minus ``debiased_curves`` at a landmark time.

    Returns:
        The negated score.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> w, f, y = jnp.array([[0.5, 0.5], [0.25, 0.75], [0.0, 1.0]])
        >>> float(bs.core.brier(w, f, y))
        -0.0625
    """
    return -weights @ (prediction**2 + observed * (1 - 2 * prediction))


def scaled_brier(weights: Vector, prediction: Vector, observed: Vector) -> Fraction:
    """Compute the share of a binary outcome's variance that the predictions explain.

    With p the weighted mean of y, this is ``1 - Brier score / (p (1 - p))``.

    Args:
        weights: Observation weights that sum to one.
        prediction: Each subject's predicted risk.
        observed: A binary outcome, or one minus ``debiased_curves`` at a landmark time.

    Returns:
        The explained variance and the total variance, as a numerator and a denominator.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> w, f, y = jnp.array([[0.5, 0.5], [0.25, 0.75], [0.0, 1.0]])
        >>> [float(part) for part in bs.core.measures.scaled_brier(w, f, y)]
        [0.1875, 0.25]
    """
    mean = weights @ observed
    variance = mean * (1 - mean)
    return variance + brier(weights, prediction, observed), variance


def accuracy(weights: Vector, prediction: Vector, observed: Vector) -> Array:
    """Compute the share classified correctly, calling a case when the risk is above one half.

    Args:
        weights: Observation weights that sum to one.
        prediction: Each subject's predicted risk.
        observed: A binary outcome, or one minus ``debiased_curves`` at a landmark time.

    Returns:
        The weighted mean of y where ``f > 1/2``, and of 1 - y elsewhere.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> w, f, y = jnp.array([[0.5, 0.5], [0.25, 0.75], [0.0, 1.0]])
        >>> float(bs.core.measures.accuracy(w, f, y))
        1.0
    """
    return weights @ jnp.where(prediction > 0.5, observed, 1 - observed)


def survival_time_mse(
    weights: Vector, prediction: Vector, observed: Float[Array, "subject 2"]
) -> Array:
    """Compute the negated mean squared error of the restricted survival time, min(T, t).

    This is ``-sum(w (f^2 - 2 f m1 + m2))``, where m1 is the restricted time and m2 is its square.

    Args:
        weights: Observation weights that sum to one.
        prediction: Each subject's predicted restricted time.
        observed: m1 and m2, or their pseudo-outcomes, as two columns.

    Returns:
        The negated error.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> observed = jnp.array([[3.0, 9.0]])
        >>> float(bs.core.measures.survival_time_mse(jnp.ones(1), jnp.array([1.0]), observed))
        -4.0
    """
    return -weights @ (prediction**2 - 2 * prediction * observed[:, 0] + observed[:, 1])


def c_index(
    weights: Vector, prediction: Vector, observed: Float[Array, "subject time"]
) -> Fraction:
    """Compute the concordance up to the last time of the debiased curves.

    At each time, the cases are those who have the event then, and the controls are all who had not
    had it before, including the cases themselves. The pairs are counted as in ``auc``, and summed
    over the times.

    Args:
        weights: Observation weights that sum to one.
        prediction: A score that is higher for subjects whose event should come earlier.
        observed: The result of ``debiased_curves``, as subject x time.

    Returns:
        The weight of concordant pairs and that of all pairs, as a numerator and a denominator.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> w, f = jnp.array([0.5, 0.5]), jnp.array([0.75, 0.25])
        >>> curves = jnp.array([[0.0, 0.0], [1.0, 0.0]])
        >>> [float(part) for part in bs.core.measures.c_index(w, f, curves)]
        [0.5, 0.75]
    """
    before = just_before(observed)
    return _ranked_pairs(
        prediction, weights[:, None] * (before - observed), weights[:, None] * before
    )


def mse(weights: Vector, prediction: Vector, observed: Vector) -> Array:
    """Compute the negated mean squared error of an uncensored outcome, ``-sum(w (y - f)^2)``.

    Args:
        weights: Observation weights that sum to one.
        prediction: Each subject's predicted outcome.
        observed: Each subject's outcome.

    Returns:
        The negated error.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> w, f, y = jnp.array([[0.5, 0.5], [0.25, 0.75], [0.0, 1.0]])
        >>> float(bs.core.measures.mse(w, f, y))
        -0.0625
    """
    return -weights @ (observed - prediction) ** 2


def r_squared(weights: Vector, prediction: Vector, observed: Vector) -> Fraction:
    """Compute the explained share of an uncensored outcome's variance, ``1 - MSE / var(y)``.

    Args:
        weights: Observation weights that sum to one.
        prediction: Each subject's predicted outcome.
        observed: Each subject's outcome.

    Returns:
        The explained variance and the total variance, as a numerator and a denominator.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> w, f, y = jnp.array([[0.5, 0.5], [0.25, 0.75], [0.0, 1.0]])
        >>> [float(part) for part in bs.core.measures.r_squared(w, f, y)]
        [0.1875, 0.25]
    """
    variance = weights @ (observed - weights @ observed) ** 2
    return variance + mse(weights, prediction, observed), variance


def deviance(weights: Vector, prediction: Vector, observed: Vector) -> Fraction:
    """Compute one minus the cross-entropy of the predictions over that of the outcome's mean.

    The cross-entropy is ``-sum(w (y log(f) + (1 - y) log(1 - f)))``.

    Args:
        weights: Observation weights that sum to one.
        prediction: Each subject's predicted risk.
        observed: A binary outcome.

    Returns:
        The fall in cross-entropy and the mean's cross-entropy, as a numerator and a denominator.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> w, f, y = jnp.array([[0.5, 0.5], [0.25, 0.75], [0.0, 1.0]])
        >>> numerator, denominator = bs.core.measures.deviance(w, f, y)
        >>> round(float(numerator / denominator), 3)  # 1 - log(0.75) / log(0.5)
        0.585
    """

    def entropy(risk: Array) -> Array:
        risk = jnp.clip(risk, _LEAST_RISK, 1 - _LEAST_RISK)
        return -weights @ (observed * jnp.log(risk) + (1 - observed) * jnp.log1p(-risk))

    null = entropy(weights @ observed)
    return null - entropy(prediction), null


def predictiveness(
    measure: MeasureFunction,
    weights: Float[Array, "fold subject"],
    prediction: Float[Array, "fold subject"],
    observed: Float[Array, "fold subject *detail"],
) -> Float[Array, ""]:
    """Evaluate a measure within each fold, and combine the folds.

    Predictiveness is the mean of the folds' numerators over the mean of their denominators. A
    measure that returns a single value has a denominator of 1.

    Args:
        measure: A function of one fold's weights, predictions and observations, such as ``auc``.
        weights: Observation weights of any scale, as fold x subject. Zero weights pad a fold, and a
            fold with only zeros is left out.
        prediction: The held-out predictions, as fold x subject.
        observed: The outcomes or pseudo-outcomes, as fold x subject, with any further axes that the
            measure needs.

    Returns:
        The predictiveness, as a scalar.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> f, y = jnp.array([[0.25, 0.75]]), jnp.array([[0.0, 1.0]])
        >>> float(bs.core.predictiveness(bs.core.brier, jnp.ones((1, 2)), f, y))
        -0.0625
    """
    total = weights.sum(1, keepdims=True)
    used = total > 0
    normalised = jnp.where(used, weights / jnp.where(used, total, 1), 1 / weights.shape[1])
    value = jax.vmap(measure)(normalised, prediction, observed)
    numerator, denominator = value if isinstance(value, tuple) else (value, 1.0)
    return (used[:, 0] * numerator).sum() / (used[:, 0] * denominator).sum()


def influence(
    measure: MeasureFunction,
    weights: Float[Array, "fold subject"],
    prediction: Float[Array, "fold subject"],
    observed: Float[Array, "fold subject *detail"],
) -> tuple[Float[Array, ""], Float[Array, "fold subject"]]:
    """Compute the predictiveness V, and each subject's influence value ``w dV/dw``.

    Args:
        measure: A function of one fold's weights, predictions and observations, such as ``auc``.
        weights: The observation weights w, laid out as for ``predictiveness``.
        prediction: The held-out predictions, as fold x subject.
        observed: The outcomes or pseudo-outcomes, laid out as for ``predictiveness``.

    Returns:
        V, and the influence values as fold x subject. The sum of their squares estimates the
        variance of V.

    Example:
        >>> import bayesstack as bs
        >>> import jax.numpy as jnp
        >>> f, y = jnp.array([[0.1, 0.9, 0.4, 0.4]]), jnp.array([[0.0, 1.0, 1.0, 0.0]])
        >>> value, influences = bs.core.influence(bs.core.auc, jnp.ones((1, 4)), f, y)
        >>> float(value), influences.shape
        (0.875, (1, 4))
    """
    value, gradient = jax.value_and_grad(predictiveness, 1)(measure, weights, prediction, observed)
    return value, weights * gradient
