"""Terms of the kept features that might explain a variable: shapes, boxes, links and products."""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, Picked, kept, namespace, put, strongest
from bayesstack.compute.control import over, while_loop
from bayesstack.core.trees import NODES
from bayesstack.importance.covariance.dictionary import Dictionary
from bayesstack.importance.covariance.span import MOST_A_STEP, SHORTLIST

_LEAST_BOX, _LEAST_CUT = 10, 14


class CandidateTerms(NamedTuple):
    """Candidates as rows, with zeros as padding, and how many there were before any screening."""

    rows: Array
    candidate_count: Array


def joined(batches: list[CandidateTerms]) -> CandidateTerms:
    """Several as one."""
    rows, candidate_count = zip(*batches, strict=True)
    return CandidateTerms(namespace(rows).vstack(rows), sum(candidate_count))


def shapes(dictionary: Dictionary, columns: Array, strength: Array) -> CandidateTerms:
    """The strongest functions of some columns."""
    usable = dictionary.functions_of(columns)
    best = strongest(namespace(strength).where(usable, strength, -np.inf), SHORTLIST)
    return CandidateTerms(best.gather(dictionary.rows), usable.sum())


def links(fitted: Array) -> CandidateTerms:
    """Four bent functions of each standardised fit."""
    xp, squares = namespace(fitted), fitted**2
    waves = xp.cos(2 * fitted) * squares.any(1, keepdims=True)
    rows = xp.vstack([squares, squares * fitted, xp.tanh(fitted), waves])
    return CandidateTerms(rows, rows.any(1).sum())


def likely_products(dictionary: Dictionary, trends: Picked, targets: Array) -> CandidateTerms:
    """The products of two trends that go most with some standardised targets."""
    xp, rows = namespace(dictionary, trends), dictionary.rows[trends.gather(dictionary.trends)]
    strength = over(
        lambda target: ((rows * target) @ rows.T) ** 2, targets * dictionary.weight
    ).sum(0)
    allowed = xp.triu(trends.real[:, None] & trends.real, 1)
    best = strongest(xp.where(allowed, strength, -np.inf).ravel(), MOST_A_STEP)
    one, other = (Picked(at, best.real).gather(rows) for at in xp.divmod(best.positions, len(rows)))
    return CandidateTerms(one * other, allowed.sum())


def crossed(dictionary: Dictionary, columns: Array) -> CandidateTerms:
    """Every product of two columns' functions. A column of -1 has none."""
    first, second = (kept((dictionary.source == c) & (c >= 0), dictionary.each) for c in columns)
    rows = first.gather(dictionary.rows)[:, None] * second.gather(dictionary.rows)
    return CandidateTerms(rows.reshape(-1, len(dictionary.weight)), first.number * second.number)


def boxes(dictionary: Dictionary, trends: Picked, targets: Array) -> CandidateTerms:
    """The nodes of a small regression tree for each standardised target, as centred indicators."""
    xp, weight = namespace(dictionary, targets), dictionary.weight
    values, order = (
        dictionary.rows[trends.gather(dictionary.trends)],
        dictionary.order[trends.positions],
    )
    ranked = xp.take_along_axis(values, order, 1)
    can_cut, least = xp.diff(ranked, append=-np.inf) > 0, (_LEAST_BOX - 0.01) / dictionary.size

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
            found = gains[column, place] * dictionary.size > _LEAST_CUT
            below, children = values[column] <= ranked[column, place], 2 * node + np.array([1, 2])
            nodes = put(nodes, children, xp.stack([below, ~below]) & nodes[node] & found)
            return nodes, put(put(waiting, node, False), children, found & (children < NODES))

        first = xp.arange(2 * NODES + 1) == 0
        start = xp.broadcast_to(first[:, None], (len(first), len(weight))), first & target.any()
        return while_loop(lambda state: state[1].any(), split, start)[0][1:]

    sides = over(tree, targets).reshape(-1, len(weight))
    found = kept(sides.any(1))
    rows = found.gather(sides).astype(weight.dtype)
    return CandidateTerms(rows - (rows @ weight)[:, None], found.number)
