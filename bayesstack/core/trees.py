"""Boosted trees of depth three, whose splits are weighed by the evidence for them.

A tree is grown in full. Then each split is scaled by the posterior probability that it, with the
splits below it, is real. So clear structure is taken in large steps, noise is hardly taken at all,
and the number of trees needs no tuning.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, Bool, Float, Int

from bayesstack.compute import runtime
from bayesstack.compute.arrays import Array, namespace, put
from bayesstack.compute.control import over
from bayesstack.core.losses import Index, Loss, Quadratic, noise_of
from bayesstack.core.numbers import ratio

DEPTH = 3
NODES = 2**DEPTH - 1
"""A tree's splits are numbered level by level: those below k are 2k + 1 and 2k + 2."""

_LEVEL, _LEAF = np.arange(DEPTH, dtype=np.int32)[:, None], np.arange(NODES + 1, dtype=np.int32)
_PATHS = 2**_LEVEL - 1 + (_LEAF >> (DEPTH - _LEVEL))  # level x leaf: the split on its way
_TURNS = (_LEAF >> (DEPTH - 1 - _LEVEL)) & 1  # level x leaf: 1 where that way goes right
_PATIENCE = 4  # boosting ends after this many trees running that are probably noise
_LARGEST_EFFECT = 5.0
# A column, and then a cut, that an earlier tree was sure of has fewer rivals, and costs this less.
_FAMILIAR = 1.0


class Trees(NamedTuple):
    """A sum of trees. A split moves its two sides apart, and leaves their mean where it was.

    Attributes:
        column: What each split looks at.
        cut: Subjects with a bin above this go right.
        share: The share of the split's information that went left.
        effect: The left side's value less the right side's.
        size: How many trees are in use.
    """

    column: Int[Array, "*batch tree node"]
    cut: Int[Array, "*batch tree node"]
    share: Float[Array, "*batch tree node"]
    effect: Float[Array, "*batch tree node output"]
    size: Int[Array, "*batch"]


def _leaf_values(share: Array, effect: Array) -> Float[jax.Array, "output leaf"]:
    return jnp.sum((1 - _TURNS - share[_PATHS])[..., None] * effect[_PATHS], 0).T


@jax.jit
def predict_trees(trees: Trees, bins: Int[Array, "column subject"]) -> Index:
    """The sum of the trees."""

    def add(k: Array, total: Array) -> Array:
        column, cut = trees.column[k], trees.cut[k]

        def leaf_below(node: int) -> Array | int:
            if node >= NODES:
                return node - NODES
            right = bins[column[node]] > cut[node]
            return jnp.where(right, leaf_below(2 * node + 2), leaf_below(2 * node + 1))

        values = _leaf_values(trees.share[k], trees.effect[k])
        return total + values.at[:, leaf_below(0)].get(mode="promise_in_bounds")

    zero = jnp.zeros((trees.effect.shape[-1], bins.shape[1]), trees.effect.dtype)
    return lax.fori_loop(0, trees.size, add, zero)


class SplitSearch(NamedTuple):
    """Where splits are sought.

    Attributes:
        bins: Each subject's bin in each column.
        cost: The prior log odds against a split on each column. Infinity masks it.
        roots: The columns that each tree may start from. Varying them finds interactions whose
            features do little alone.
    """

    bins: Int[Array, "column subject"]
    cost: Float[Array, " column"]
    roots: Bool[Array, "tree column"]


class _Splits(NamedTuple):
    column: Array
    cut: Array
    share: Array
    effect: Array
    evidence: Array


def _best_splits(sums: Array, cost: Array, noise: Array, precision: Array) -> _Splits:
    """Each node's best split, from (scores, then information) x node x column x bin."""
    n_nodes, n_columns, n_bins = sums.shape[1:]
    left = sums @ jnp.triu(jnp.ones((n_bins, n_bins), sums.dtype))
    total = left[:, :, :1, -1:]

    def contrast(left: Array, total: Array) -> tuple[Array, Array, Array]:
        share = ratio(left[-1], total[-1]).clip(0, 1)
        return share, left[:-1] - share * total[:-1], left[-1] * (1 - share) + precision

    _, score, information = contrast(left, total)
    gain = (score**2 / noise[:, None, None, None]).mean(0) / (2 * information) - cost
    # Splits that divide the subjects alike differ by rounding alone. The first of them is taken.
    gain = gain.reshape(n_nodes, -1)
    top = gain.max(1, keepdims=True)
    slack = jnp.sqrt(jnp.finfo(gain.dtype).eps) * (jnp.abs(top) + 1) / 16
    place = jnp.arange(n_columns * n_bins, dtype=jnp.int32)
    best = jnp.where(gain >= top - slack, place, place[-1]).min(1)
    chosen = left.reshape(len(left), n_nodes, -1)[:, jnp.arange(n_nodes), best]
    share, score, information = contrast(chosen, total[:, :, 0, 0])
    evidence = top[:, 0] - jnp.log(information / precision) / 2
    return _Splits(best // n_bins, best % n_bins, share, (score / information).T, evidence)


def _summable(parts: Array) -> tuple[Array, Array | float]:
    """Subject x part, as multiples of a unit for each part. On an accelerator they are integers.

    Their sums are then the same in any order, where keeping floats in order is many times slower.
    """
    if not runtime.is_accelerator():
        return parts, 1.0
    bits = jnp.finfo(parts.dtype).bits
    unit = jnp.abs(parts).sum(0) / 2.0 ** (bits - 2)
    return jnp.round(parts / jnp.where(unit > 0, unit, 1)).astype(f"int{bits}"), unit


def _grow(
    bins: Array, cost: Array, root: Array, near: Quadratic, noise: Array, precision: Array
) -> tuple[_Splits, Array]:
    """One whole tree's splits, and each subject's leaf."""
    (n_columns, n_bins), n = cost.shape, bins.shape[1]
    parts, unit = _summable(jnp.concatenate([near.score, near.information[None]]).T)
    width = 2 ** (DEPTH - 1)

    def level(node: jax.Array, depth: jax.Array) -> tuple[jax.Array, _Splits]:
        def histogram(column: Array) -> Array:
            sums = jnp.zeros((width * n_bins, parts.shape[1]), parts.dtype)
            return sums.at[column + node * n_bins].add(parts, mode="promise_in_bounds")

        sums = over(histogram, bins) * unit
        sums = sums.reshape(n_columns, width, n_bins, -1).transpose(3, 1, 0, 2)
        allowed = jnp.where(root[:, None] | (depth > 0), cost, jnp.inf)
        splits = _best_splits(sums, allowed, noise, precision)
        right = bins[splits.column[node], jnp.arange(n)] > splits.cut[node]
        return 2 * node + right, splits

    leaf, by_level = lax.scan(level, jnp.zeros(n, bins.dtype), jnp.arange(DEPTH))
    real = np.flatnonzero(np.arange(width) < 2**_LEVEL)
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[real], by_level), leaf


def _probabilities(evidence: Float[Array, " node"]) -> Float[Array, " node"]:
    """The chance that each split is real. It needs those above it, and gains from those below."""
    levels = jnp.split(evidence, 2 ** np.arange(1, DEPTH) - 1)
    for depth in reversed(range(DEPTH - 1)):
        levels[depth] += jnp.maximum(levels[depth + 1], 0).reshape(-1, 2).sum(1)
    chances = [jax.nn.sigmoid(odds) for odds in levels]
    for depth in range(1, DEPTH):
        chances[depth] *= jnp.repeat(chances[depth - 1], 2)
    return jnp.concatenate(chances)


class _Boosting(NamedTuple):
    trees: Trees
    fitted: Array
    baseline: Array
    doubtful: Array
    familiar: jax.Array


@jax.jit(static_argnames="n_bins")
def fit_trees(
    loss: Loss,
    weight: Float[Array, " subject"],
    search: SplitSearch,
    learning_rate: Float[ArrayLike, ""],
    most: Int[ArrayLike, ""],
    *,
    n_bins: int,
) -> tuple[Trees, Float[Array, " basis"], Index]:
    """Boost up to ``most`` trees, which all outputs share. ``search.roots`` has room for them.

    A split's evidence is its log Bayes factor, with the noise measured from the subjects' scores,
    less its column's cost. The noise falls as the fit improves, so a target that has none is
    followed closely.

    Returns:
        The trees, the loss's baseline, and every subject's index.
    """

    def add(state: _Boosting) -> _Boosting:
        k, near = state.trees.size, loss.near(state.fitted, state.baseline, weight)
        noise = noise_of(loss, near, weight)
        precision = noise.mean() / loss.effect_variance
        familiar = state.familiar + state.familiar.max(1, keepdims=True)
        cost = search.cost[:, None] - _FAMILIAR * familiar
        splits, leaf = _grow(search.bins, cost, search.roots[k], near, noise, precision)
        chance = _probabilities(splits.evidence)
        effect = splits.effect.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT)
        shrinkage = jnp.asarray(learning_rate) * chance[:, None]
        effect = effect * shrinkage
        tree = splits.column, splits.cut, splits.share, effect
        grown = (put(whole, k, part) for whole, part in zip(state.trees, tree, strict=False))
        return _Boosting(
            Trees(*grown, k + 1),  # type: ignore[call-arg]
            state.fitted + _leaf_values(splits.share, effect)[:, leaf],
            near.baseline,
            jnp.where(chance[0] < 0.5, state.doubtful + 1, 0),
            state.familiar.at[splits.column, splits.cut].max(chance**2),
        )

    def unfinished(state: _Boosting) -> Array:
        return (state.trees.size < most) & (state.doubtful < _PATIENCE)

    index, baseline = loss.start()
    shape = len(search.roots), NODES
    whole, zero = jnp.zeros(shape, jnp.int32), jnp.zeros((), jnp.int32)
    effect = jnp.zeros((*shape, len(index)), index.dtype)
    none = Trees(whole, whole, effect[..., 0], effect, zero)
    last = lax.while_loop(
        unfinished,
        add,
        _Boosting(none, index, baseline, zero, jnp.zeros((len(search.cost), n_bins), index.dtype)),
    )
    return last.trees, loss.near(last.fitted, last.baseline, weight).baseline, last.fitted


def without_columns(column: Array, effect: Array, visible: Array) -> Array:
    """The trees' effects, less those of splits on hidden columns and of all below them.

    Any leading axes of ``visible`` lead the result.
    """
    seen = visible[..., column]
    kept = [seen[..., 0]]
    for node in range(1, NODES):
        kept.append(seen[..., node] & kept[(node - 1) // 2])
    return effect * namespace(seen).stack(kept, axis=-1)[..., None]
