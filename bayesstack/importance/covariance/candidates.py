"""The nonlinear terms of the kept features that the residualiser may select.

In each round, ``Residualiser`` asks for batches of candidates: functions of one column, the nodes
of small trees, functions of the fit so far, and products. A *target* is a variable that it is
trying to explain, and a column's *trend* is the standardised column or its normal score.
benchmarks/ablation.py measures what ``boxes``, ``links`` and ``crossed`` buy.
"""

from typing import NamedTuple

import numpy as np

from bayesstack.compute.arrays import Array, Picked, kept, namespace, put, strongest
from bayesstack.compute.control import over, while_loop
from bayesstack.core.trees import NODES
from bayesstack.importance.covariance.dictionary import Dictionary
from bayesstack.importance.covariance.span import MOST_A_STEP, SHORTLIST

# Each side of a tree's split needs this many effective subjects. Raising it rules out small boxes.
_LEAST_BOX = 10
_ROUNDING = 0.01  # This fraction of a subject is forgiven, so that rounding does not decide.
# A node is split only if the share of the target's variance that this explains, times the effective
# number of subjects, exceeds this. Raising it gives fewer boxes.
_LEAST_CUT = 14


class CandidateTerms(NamedTuple):
    """A batch of terms that forward selection may choose from.

    Attributes:
        rows: The terms as candidate x subject, with rows of zeros as padding.
        candidate_count: How many there were before any screening, which sets the threshold for
            selection.
    """

    rows: Array
    candidate_count: Array


def joined(batches: list[CandidateTerms]) -> CandidateTerms:
    """Join several batches into one."""
    rows, candidate_count = zip(*batches, strict=True)
    return CandidateTerms(namespace(rows).vstack(rows), sum(candidate_count))


def shapes(dictionary: Dictionary, columns: Array, strength: Array) -> CandidateTerms:
    """Return the functions of the masked columns that have the greatest ``strength``."""
    usable = dictionary.functions_of(columns)
    best = strongest(namespace(strength).where(usable, strength, -np.inf), SHORTLIST)
    return CandidateTerms(best.gather(dictionary.rows), usable.sum())


def links(fitted: Array) -> CandidateTerms:
    """Return four nonlinear functions of each standardised fit, as a link function might be.

    They are its square, its cube, its hyperbolic tangent and a cosine.
    """
    xp = namespace(fitted)
    squares = fitted**2
    waves = xp.cos(2 * fitted) * squares.any(1, keepdims=True)
    rows = xp.vstack([squares, squares * fitted, xp.tanh(fitted), waves])
    return CandidateTerms(rows, rows.any(1).sum())


def likely_products(dictionary: Dictionary, trends: Picked, targets: Array) -> CandidateTerms:
    """Return the products of two trends that covary most with some standardised targets."""
    xp = namespace(dictionary, trends)
    rows = dictionary.rows[trends.gather(dictionary.trends)]
    strength = over(
        lambda target: ((rows * target) @ rows.T) ** 2, targets * dictionary.weight
    ).sum(0)
    allowed = xp.triu(trends.real[:, None] & trends.real, 1)
    best = strongest(xp.where(allowed, strength, -np.inf).ravel(), MOST_A_STEP)
    first, second = (
        Picked(positions, best.real).gather(rows)
        for positions in xp.divmod(best.positions, len(rows))
    )
    return CandidateTerms(first * second, allowed.sum())


def crossed(dictionary: Dictionary, columns: Array) -> CandidateTerms:
    """Return every product of a function of one column with a function of another.

    A column numbered -1 is padding, and has no functions.
    """
    first, second = (kept((dictionary.source == c) & (c >= 0), dictionary.each) for c in columns)
    rows = first.gather(dictionary.rows)[:, None] * second.gather(dictionary.rows)
    return CandidateTerms(rows.reshape(-1, len(dictionary.weight)), first.number * second.number)


def boxes(dictionary: Dictionary, trends: Picked, targets: Array) -> CandidateTerms:
    """Grow a small regression tree for each standardised target, and return its nodes.

    Each node is a box in the space of the trends, and is returned as a centred indicator.
    """
    xp = namespace(dictionary, targets)
    weight = dictionary.weight
    functions = trends.gather(dictionary.trends)
    order = dictionary.order[trends.positions]
    can_cut = over(
        lambda c: xp.diff(dictionary.rows[c[0]][c[1]], append=-np.inf) > 0, (functions, order)
    )
    least_mass = (_LEAST_BOX - _ROUNDING) / dictionary.size

    def tree(target: Array) -> Array:
        """Return who is in each node but the root, as node x subject.

        The nodes below one that is not split are empty.
        """

        def split(state: tuple[Array, Array]) -> tuple[Array, Array]:
            nodes, waiting = state
            node = waiting.argmax()
            node_weight = weight * nodes[node]
            total = node_weight.sum()
            centred = node_weight * (target - target @ node_weight / total)

            def best_cut(column: tuple[Array, Array]) -> tuple[Array, Array]:
                """Return a column's greatest gain, and the last subject below that cut."""
                ranked, allowed = column
                mass, sums = node_weight[ranked].cumsum(), centred[ranked].cumsum()
                allowed = allowed & (mass >= least_mass) & (total - mass >= least_mass)
                gains = total * sums**2 / xp.where(allowed, mass * (total - mass), np.inf)
                return gains.max(), ranked[gains.argmax()]

            gains, last_below = over(best_cut, (order, can_cut))
            values = dictionary.rows[functions[gains.argmax()]]
            is_split = gains.max() * dictionary.size > _LEAST_CUT
            below = values <= values[last_below[gains.argmax()]]
            children = 2 * node + np.array([1, 2])
            nodes = put(nodes, children, xp.stack([below, ~below]) & nodes[node] & is_split)
            return nodes, put(put(waiting, node, False), children, is_split & (children < NODES))

        is_root = xp.arange(2 * NODES + 1) == 0
        start = (
            xp.broadcast_to(is_root[:, None], (len(is_root), len(weight))),
            is_root & target.any(),
        )
        return while_loop(lambda state: state[1].any(), split, start)[0][1:]

    memberships = over(tree, targets).reshape(-1, len(weight))
    occupied = kept(memberships.any(1))
    rows = occupied.gather(memberships).astype(weight.dtype)
    return CandidateTerms(rows - (rows @ weight)[:, None], occupied.number)
