"""Boosted trees of depth three, whose splits are weighted by the evidence for them.

This is the kernel of the ``BoostedTrees`` learner, and ``learners.trees`` bins the columns for it.
The default oracles also use it, in ``importance.oracles.projection``.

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
"""The number of splits between a tree's root and each leaf."""
NODES = 2**DEPTH - 1
"""The number of splits in a tree. They are numbered by level, with 2k + 1 and 2k + 2 below k."""

_LEVEL = np.arange(DEPTH, dtype=np.int32)[:, None]
_LEAF = np.arange(NODES + 1, dtype=np.int32)
# As level x leaf, these give the split on the way to each leaf, and 1 where that way goes right.
_PATHS = 2**_LEVEL - 1 + (_LEAF >> (DEPTH - _LEVEL))
_TURNS = (_LEAF >> (DEPTH - 1 - _LEVEL)) & 1
# Boosting ends after this many trees in a row whose first split is probably noise.
_PATIENCE = 4
# A split's effect is clipped to this size before it is shrunk, which bounds each Newton step.
_LARGEST_EFFECT = 5.0
# A column that an earlier tree was sure of competes with fewer candidates, so its prior log odds
# gain this much. They gain as much again at the cut that the earlier tree used.
_FAMILIAR = 1.0
# Two splits tie if their gains agree, relatively, to the root of the machine epsilon over this.
# Raising it makes fewer ties.
_TIE_DIVISOR = 16


class Trees(NamedTuple):
    """A sum of trees. A split moves its two sides apart, and leaves their mean where it was.

    Attributes:
        column: The column that each split looks at.
        cut: Subjects with a bin above this go right.
        share: The share of the split's information that went left.
        effect: The left side's value less the right side's.
        size: How many trees are in use. The others are padding.
    """

    column: Int[Array, "*batch tree node"]
    cut: Int[Array, "*batch tree node"]
    share: Float[Array, "*batch tree node"]
    effect: Float[Array, "*batch tree node output"]
    size: Int[Array, "*batch"]


def _leaf_values(share: Array, effect: Array) -> Float[jax.Array, "output leaf"]:
    """Add up the effects of the splits on the way to each leaf of one tree."""
    return jnp.sum((1 - _TURNS - share[_PATHS])[..., None] * effect[_PATHS], 0).T


@jax.jit
def predict_trees(trees: Trees, bins: Int[Array, "column subject"]) -> Index:
    """Sum the trees' values for each subject, as output x subject."""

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
    """The columns in which splits are sought.

    Attributes:
        bins: Each subject's bin in each column.
        cost: The prior log odds against a split on each column. Infinity masks the column.
        roots: The columns that each tree may start from. Varying them finds interactions whose
            features do little alone.
    """

    bins: Int[Array, "column subject"]
    cost: Float[Array, " column"]
    roots: Bool[Array, "tree column"]


class _Splits(NamedTuple):
    """One split for each node, as in ``Trees``. ``evidence`` is its posterior log odds."""

    column: Array
    cut: Array
    share: Array
    effect: Array
    evidence: Array


def _best_splits(sums: Array, cost: Array, noise: Array, precision: Array) -> _Splits:
    """Find each node's best split from histograms.

    ``sums`` is part x node x column x bin. The parts are each output's score, and then the
    information.
    """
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
    best_gain = gain.max(1, keepdims=True)
    slack = jnp.sqrt(jnp.finfo(gain.dtype).eps) * (jnp.abs(best_gain) + 1) / _TIE_DIVISOR
    positions = jnp.arange(n_columns * n_bins, dtype=jnp.int32)
    best = jnp.where(gain >= best_gain - slack, positions, positions[-1]).min(1)
    chosen = left.reshape(len(left), n_nodes, -1)[:, jnp.arange(n_nodes), best]
    share, score, information = contrast(chosen, total[:, :, 0, 0])
    evidence = best_gain[:, 0] - jnp.log(information / precision) / 2
    return _Splits(best // n_bins, best % n_bins, share, (score / information).T, evidence)


def _summable(parts: Array) -> tuple[Array, Array | float]:
    """Express subject x part values as multiples of a unit for each part, and return both.

    On an accelerator the multiples are integers, whose sums are the same in any order. Adding
    floats in a fixed order is many times slower there. On a CPU the values are left as they are.
    """
    if not runtime.is_accelerator():
        return parts, 1.0
    bits = jnp.finfo(parts.dtype).bits
    unit = jnp.abs(parts).sum(0) / 2.0 ** (bits - 2)
    return jnp.round(parts / jnp.where(unit > 0, unit, 1)).astype(f"int{bits}"), unit


def _grow(
    bins: Array, cost: Array, root: Array, quadratic: Quadratic, noise: Array, precision: Array
) -> tuple[_Splits, Array]:
    """Grow one whole tree level by level, and return its splits and each subject's leaf."""
    (n_columns, n_bins), n = cost.shape, bins.shape[1]
    parts, unit = _summable(jnp.concatenate([quadratic.score, quadratic.information[None]]).T)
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
    """Compute the posterior probability that each split is real, from the splits' log odds.

    A split is real only if those above it are, and it gains credit from good splits below it.
    """
    levels = jnp.split(evidence, 2 ** np.arange(1, DEPTH) - 1)
    for depth in reversed(range(DEPTH - 1)):
        levels[depth] += jnp.maximum(levels[depth + 1], 0).reshape(-1, 2).sum(1)
    chances = [jax.nn.sigmoid(odds) for odds in levels]
    for depth in range(1, DEPTH):
        chances[depth] *= jnp.repeat(chances[depth - 1], 2)
    return jnp.concatenate(chances)


class _Boosting(NamedTuple):
    """The state of boosting.

    Attributes:
        trees: The trees so far.
        fitted: Each subject's index, which is the sum of those trees.
        baseline: The loss's baseline.
        doubtful: How many of the latest trees in a row were probably noise.
        familiar: The largest squared probability of any split so far, as column x cut.
    """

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
    """Boost up to ``most`` trees, whose splits all outputs share.

    ``search.roots`` must have a row for each tree. A split's evidence is its log Bayes factor less
    its column's cost, with the noise measured from the subjects' scores. The noise falls as the fit
    improves, so a target that has none is followed closely.

    Returns:
        The trees, the loss's baseline, and every subject's index.
    """

    def add_tree(state: _Boosting) -> _Boosting:
        k = state.trees.size
        quadratic = loss.near(state.fitted, state.baseline, weight)
        noise = noise_of(loss, quadratic, weight)
        precision = noise.mean() / loss.effect_variance
        familiar = state.familiar + state.familiar.max(1, keepdims=True)
        cost = search.cost[:, None] - _FAMILIAR * familiar
        splits, leaf = _grow(search.bins, cost, search.roots[k], quadratic, noise, precision)
        chance = _probabilities(splits.evidence)
        effect = splits.effect.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT)
        shrinkage = jnp.asarray(learning_rate) * chance[:, None]
        effect = effect * shrinkage
        tree = splits.column, splits.cut, splits.share, effect
        grown = (put(field, k, part) for field, part in zip(state.trees, tree, strict=False))
        return _Boosting(
            Trees(*grown, k + 1),  # type: ignore[call-arg]
            state.fitted + _leaf_values(splits.share, effect)[:, leaf],
            quadratic.baseline,
            jnp.where(chance[0] < 0.5, state.doubtful + 1, 0),
            state.familiar.at[splits.column, splits.cut].max(chance**2),
        )

    def unfinished(state: _Boosting) -> Array:
        return (state.trees.size < most) & (state.doubtful < _PATIENCE)

    index, baseline = loss.start()
    shape = len(search.roots), NODES
    no_splits = jnp.zeros(shape, jnp.int32)
    zero = jnp.zeros((), jnp.int32)
    effect = jnp.zeros((*shape, len(index)), index.dtype)
    no_trees = Trees(no_splits, no_splits, effect[..., 0], effect, zero)
    final = lax.while_loop(
        unfinished,
        add_tree,
        _Boosting(
            no_trees, index, baseline, zero, jnp.zeros((len(search.cost), n_bins), index.dtype)
        ),
    )
    return final.trees, loss.near(final.fitted, final.baseline, weight).baseline, final.fitted


def without_columns(column: Array, effect: Array, visible: Array) -> Array:
    """Return the trees' effects, with zeros for splits on hidden columns and all splits below them.

    ``visible`` masks the columns that are not hidden. Any leading axes that it has lead the result.
    """
    seen = visible[..., column]
    kept = [seen[..., 0]]
    for node in range(1, NODES):
        kept.append(seen[..., node] & kept[(node - 1) // 2])
    return effect * namespace(seen).stack(kept, axis=-1)[..., None]
