"""Terms of the kept features that might explain a variable: shapes, boxes, links and products."""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, Picked, kept, namespace, put, strongest
from bayesstack.compute.control import over, while_loop
from bayesstack.core.trees import NODES
from bayesstack.importance.covariance.dictionary import Dictionary
from bayesstack.importance.covariance.span import MOST_A_STEP, SHORTLIST

_LEAST_BOX, _LEAST_CUT = 10, 14


class Batch(NamedTuple):
    """Candidates as rows, with zeros as padding, and how many there were before any screening."""

    rows: Array
    rivals: Array


def joined(batches: list[Batch]) -> Batch:
    """Several as one."""
    rows, rivals = zip(*batches, strict=True)
    return Batch(namespace(rows).vstack(rows), sum(rivals))


def shapes(words: Dictionary, columns: Array, strength: Array) -> Batch:
    """The strongest functions of some columns."""
    usable = words.functions_of(columns)
    best = strongest(namespace(strength).where(usable, strength, -np.inf), SHORTLIST)
    return Batch(best.of(words.rows), usable.sum())


def links(fitted: Array) -> Batch:
    """Four bent functions of each standardised fit."""
    xp, squares = namespace(fitted), fitted**2
    waves = xp.cos(2 * fitted) * squares.any(1, keepdims=True)
    rows = xp.vstack([squares, squares * fitted, xp.tanh(fitted), waves])
    return Batch(rows, rows.any(1).sum())


def likely_products(words: Dictionary, trends: Picked, targets: Array) -> Batch:
    """The products of two trends that go most with some standardised targets."""
    xp, rows = namespace(words, trends), words.rows[trends.of(words.trends)]
    strength = over(lambda target: ((rows * target) @ rows.T) ** 2, targets * words.weight).sum(0)
    allowed = xp.triu(trends.real[:, None] & trends.real, 1)
    best = strongest(xp.where(allowed, strength, -np.inf).ravel(), MOST_A_STEP)
    one, other = (Picked(at, best.real).of(rows) for at in xp.divmod(best.positions, len(rows)))
    return Batch(one * other, allowed.sum())


def crossed(words: Dictionary, columns: Array) -> Batch:
    """Every product of two columns' functions. A column of -1 has none."""
    first, second = (kept((words.source == c) & (c >= 0), words.each) for c in columns)
    rows = first.of(words.rows)[:, None] * second.of(words.rows)
    return Batch(rows.reshape(-1, len(words.weight)), first.number * second.number)


def boxes(words: Dictionary, trends: Picked, targets: Array) -> Batch:
    """The nodes of a small regression tree for each standardised target, as centred indicators."""
    xp, weight = namespace(words, targets), words.weight
    values, order = words.rows[trends.of(words.trends)], words.order[trends.positions]
    ranked = xp.take_along_axis(values, order, 1)
    can_cut, least = xp.diff(ranked, append=-np.inf) > 0, (_LEAST_BOX - 0.01) / words.size

    def tree(target: Array) -> Array:
        """Node x subject: who is in each. Those below a node that is not split are empty."""

        def split(state: tuple[Array, Array]) -> tuple[Array, Array]:
            nodes, waiting = state
            node = waiting.argmax()
            own = weight * nodes[node]
            total, mass = own.sum(), own[order].cumsum(1)
            sums = (own * (target - target @ own / total))[order].cumsum(1)
            allowed = can_cut & (mass >= least) & (total - mass >= least)
            gains = total * sums**2 / xp.where(allowed, mass * (total - mass), np.inf)
            column, place = xp.divmod(gains.argmax(), len(weight))
            found = gains[column, place] * words.size > _LEAST_CUT
            below, children = values[column] <= ranked[column, place], 2 * node + np.array([1, 2])
            nodes = put(nodes, children, xp.stack([below, ~below]) & nodes[node] & found)
            return nodes, put(put(waiting, node, False), children, found & (children < NODES))

        first = xp.arange(2 * NODES + 1) == 0
        start = xp.broadcast_to(first[:, None], (len(first), len(weight))), first & target.any()
        return while_loop(lambda state: state[1].any(), split, start)[0][1:]

    sides = over(tree, targets).reshape(-1, len(weight))
    found = kept(sides.any(1))
    rows = found.of(sides).astype(weight.dtype)
    return Batch(rows - (rows @ weight)[:, None], found.number)
