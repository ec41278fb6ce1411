"""Harrell's and Uno's concordance in O(n log n) time, and a permutation test of concordance.

Users call ``concordance`` and ``concordance_null``. The curve estimators' ``score`` calls
``concordance_of``, and ``scorers`` and ``validation`` call ``ranked``. ``probabilities`` uses
``direction_of`` to tell risks from survival.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bayesstack.compute.arrays import running_total
from bayesstack.core.clusters import renumbered
from bayesstack.core.sample import Survival
from bayesstack.data.counts import read_count
from bayesstack.data.values import (
    align,
    finite_numbers,
    generator,
    index_of,
    number_in,
)
from bayesstack.errors import InputError, choose
from bayesstack.hints import Column, OutcomeLike, Seed
from bayesstack.metrics import intervals
from bayesstack.metrics.score import CensoringWeights, Score
from bayesstack.metrics.subjects import Subjects

# Sums that differ by less than this relative amount are taken to differ only by rounding.
_ROUNDING = 1e-12
# ``direction_of`` needs a concordance this many standard errors from one half. A larger number
# leaves more directions undecided.
_CLEAR_MARGIN = 3


def _earlier_mass(
    key: np.ndarray, rank: np.ndarray, mass: np.ndarray, query: np.ndarray, query_rank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, sum the mass of the points whose key is smaller than the query's.

    The first result counts only points of lower rank, with ties as half. The second counts them
    all. The method is a wavelet matrix: each bit of the ranks takes one stable partition and one
    running total.
    """
    order = np.argsort(key, kind="stable")
    rank, mass = rank[order], mass[order]
    start, stop = np.zeros(len(query), int), np.searchsorted(key[order], query)
    everything, lower = running_total(mass)[stop], np.zeros(len(query))
    for bit in reversed(range(int(max(rank.max(), query_rank.max())).bit_length())):
        zero, high = (rank >> bit) & 1 == 0, (query_rank >> bit) & 1 == 1
        zeros, total = np.append(0, np.cumsum(zero)), running_total(mass * zero)
        lower += high * (total[stop] - total[start])
        start, stop = (np.where(high, zeros[-1] + a - zeros[a], zeros[a]) for a in (start, stop))
        rank, mass = (np.concatenate([a[zero], a[~zero]]) for a in (rank, mass))
    total = running_total(mass)
    return lower + (total[stop] - total[start]) / 2, everything


def concordance_of(
    outcome: Survival,
    risk: np.ndarray,
    weight: np.ndarray,
    tau: float = np.inf,
    censoring: CensoringWeights | None = None,
) -> Score:
    """Return the concordance of checked inputs: Uno's with ``censoring``, and otherwise Harrell's.

    A comparable pair is an event and a subject at risk who outlasts it. An event and a subject who
    had a competing cause before it also make a pair, as Wolbers and others (2014) define it.
    """
    times, position = np.unique(outcome.time, return_inverse=True)
    exit_key = 2 * position + ~outcome.wanted  # any other exit at an event's time outlasts it
    rank = np.unique(risk, return_inverse=True)[1]
    inverse = 1.0 if censoring is None else censoring.at_exit
    event_weight = weight * outcome.wanted * (outcome.time <= tau) * inverse
    case = event_weight * inverse
    as_case = np.array(_earlier_mass(-exit_key, rank, weight, -exit_key, rank))
    as_control = np.array(
        _earlier_mass(exit_key, rank.max() - rank, case, exit_key, rank.max() - rank)
    )
    if outcome.entry is not None:
        # Take away the pairs in which the event came at or before the other subject's entry.
        entry_key = 2 * np.searchsorted(times, outcome.entry, "right") - 1
        as_case -= _earlier_mass(-entry_key, rank, weight, -exit_key, rank)
        as_control -= _earlier_mass(exit_key, rank.max() - rank, case, entry_key, rank.max() - rank)
    # Each of these four arrays is 2 x subject: the weight of a subject's concordant pairs, and of
    # all its pairs. The last two are for pairs of an event and an earlier competing event.
    as_case, as_control = case * as_case, weight * as_control
    as_later, as_competing = np.zeros((2, *as_case.shape))
    if (competing := weight * (outcome.event & ~outcome.wanted) * inverse).any():
        flipped = rank.max() - rank
        as_later = event_weight * np.array(_earlier_mass(exit_key, rank, competing, exit_key, rank))
        as_competing = competing * np.array(
            _earlier_mass(-exit_key, flipped, event_weight, -exit_key, flipped)
        )
    concordant, pairs = (as_case + as_later).sum(1)
    if pairs <= _ROUNDING * case.sum() * weight.sum():
        raise InputError(
            "No pair of subjects can be compared: no event, up to tau, has anyone at risk who "
            "outlasts it. Raise tau, or score more subjects."
        )
    estimate = concordant / pairs
    contrast = np.array([1, -estimate]) / pairs
    influence = contrast @ (as_case + as_control + as_later + as_competing)
    if censoring is not None:
        influence += censoring.influence(contrast @ (2 * as_case + as_later + as_competing))
    return Score.from_influence(estimate, influence)


def ranked(subjects: Subjects, risk: np.ndarray, tau: float, uno: bool) -> Score:
    """Return Uno's or Harrell's concordance of checked scores, allowing for clusters."""
    outcome, weight = subjects.outcome, subjects.weight
    if outcome.cause is not None:
        subjects.refuse_episodes("concordance with competing causes")
    censoring = CensoringWeights(outcome, weight) if uno else None
    unclustered = concordance_of(outcome, risk, weight, tau, censoring)
    cases = outcome.wanted & (outcome.time <= tau)
    size = subjects.size_of(cases if censoring is None else cases * censoring.at_exit)
    score = Score.from_influence(
        unclustered.estimate, unclustered.influence, subjects.clusters(), size
    )
    return score.limited(intervals.of_pairs)


def direction_of(subjects: Subjects, values: np.ndarray, tau: float) -> int:
    """Return 1 if higher values are clearly riskier, -1 if lower ones are, and otherwise 0."""
    cases = subjects.outcome.wanted & (subjects.outcome.time <= tau) & (subjects.weight > 0)
    try:
        harrell = ranked(subjects, values, tau, False)
    except InputError:  # no pair can be compared
        return 0
    # With few cases the standard error may be 0 by luck, so its value under no association is used
    # as a floor.
    se = np.fmax(harrell.se, (12 * cases.sum()) ** -0.5)
    return (
        int(np.sign(harrell.estimate - 0.5))
        if abs(harrell.estimate - 0.5) > _CLEAR_MARGIN * se
        else 0
    )


def _read(
    y: Any, risk: Any, tau: float | None, method: str, *design: Any
) -> tuple[Subjects, np.ndarray, float, bool]:
    """Check the arguments of a concordance. ``design`` is the weights, the cause and the clusters.

    Return the subjects, their scores, tau as a number, and whether the method is Uno's.
    """
    uno = choose("method", method, {"uno": True, "harrell": False})
    weight, cause, cluster = design
    subjects = Subjects.read(y, weight, cause, cluster, "Uno's concordance" if uno else None)
    subjects.require_enough()
    scores = finite_numbers(align(risk, len(subjects), index_of(y), "risk", "y"), "risk")
    end = np.inf if tau is None else number_in(tau, "tau", 0, np.inf)
    is_at_a_time = isinstance(getattr(risk, "name", None), float) and np.ptp(scores) <= 1
    if is_at_a_time and direction_of(subjects, scores, end) < 0:
        raise InputError(
            f"risk looks like survival at time {risk.name:g}, but higher must be riskier. Give one "
            "minus it or, to score it as it stands, its .to_numpy()."
        )
    return subjects, scores, end, uno


def concordance(
    y: OutcomeLike,
    risk: Column,
    tau: float | None = None,
    method: Literal["uno", "harrell"] = "uno",
    *,
    sample_weight: Column | None = None,
    cause: Hashable | None = None,
    cluster: Column | None = None,
) -> Score:
    """Estimate the chance that, of two subjects, the one with the higher risk has the event first.

    A subject who had a competing cause never has the event, and so is a control at every time
    (Wolbers and others, 2014).

    Args:
        y: A censored outcome. Only Harrell's method allows for entry times.
        risk: A score for each subject, where higher is riskier. Ties count half.
        tau: Only events at or before this time are counted. By default all are.
        method: ``"uno"`` weights an event at time t by G(t-)^-2, where G is the censoring curve, so
            that the result does not depend on the censoring. ``"harrell"`` has no such weights.
        sample_weight: A sampling weight for each row.
        cause: The cause to score, as its status value. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent.

    Returns:
        A ``Score`` with one estimate.

    Example:
        >>> import bayesstack as bs
        >>> y = bs.surv([1, 2, 3], [1, 1, 0])
        >>> bs.metrics.concordance(y, [3, 1, 2], method="harrell").estimate
        0.6666666666666666
    """
    subjects, scores, end, uno = _read(y, risk, tau, method, sample_weight, cause, cluster)
    name = f"{method.title()}'s concordance"
    return ranked(subjects, scores, end, uno).labelled(name, end, subjects.outcome)


@dataclass(frozen=True)
class NullConcordance:
    """The result of ``concordance_null``.

    Attributes:
        estimate: The concordance of the scores as they were given.
        p_value: The one-sided p-value, which is small if the scores rank better than chance.
        null: The concordance after each random permutation of the scores.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> bs.metrics.concordance_null(y, X["nodes"], permutations=19).null.shape
        (19,)
    """

    estimate: float
    p_value: float
    null: np.ndarray = field(repr=False)


def _blocks(subjects: Subjects) -> list[np.ndarray]:
    """Return the rows that may change places, as cluster x member for each size of cluster."""
    if subjects.cluster is None:
        return [np.arange(len(subjects))[:, None]]
    subjects.refuse_episodes("concordance_null")
    number = renumbered(subjects.cluster)
    order, size = np.argsort(number, stable=True), np.bincount(number)[number]
    blocks = [order[size[order] == k].reshape(-1, k) for k in np.unique(size)]
    if 2 * sum(block.size for block in blocks if len(block) > 1) < len(subjects):
        raise InputError(
            "concordance_null exchanges clusters of equal size, and most rows here are in one that "
            "has no equal. Use the interval of concordance(..., cluster=) instead."
        )
    return blocks


def concordance_null(
    y: OutcomeLike,
    risk: Column,
    tau: float | None = None,
    method: Literal["uno", "harrell"] = "uno",
    *,
    permutations: int = 999,
    random_state: Seed = 0,
    cause: Hashable | None = None,
    cluster: Column | None = None,
) -> NullConcordance:
    """Test whether a risk score ranks subjects better than chance, by permuting it.

    The score must not have been fitted to these subjects. If k of the B permutations have at least
    the observed concordance, the p-value is (1 + k) / (1 + B).

    Args:
        y: A censored outcome, as for ``concordance``.
        risk: A score for each subject, where higher is riskier.
        tau: Only events at or before this time are counted. By default all are.
        method: ``"uno"`` or ``"harrell"``, as for ``concordance``.
        permutations: The number of random permutations.
        random_state: The seed of the permutations.
        cause: The cause to score, as its status value. By default it is the event of interest.
        cluster: A label for each row, shared by rows that are not independent. Whole clusters of
            equal size then exchange their scores.

    Returns:
        The observed concordance, the permuted ones and the p-value.

    Example:
        >>> import bayesstack as bs
        >>> X, y = bs.datasets.load_gbsg()
        >>> test = bs.metrics.concordance_null(y, X["nodes"], permutations=19)
        >>> bool(test.p_value >= 1 / 20)
        True
    """
    subjects, scores, end, uno = _read(y, risk, tau, method, None, cause, cluster)
    rng = generator(random_state)
    count = read_count(permutations, "permutations")
    outcome, weight = subjects.outcome, subjects.weight
    blocks = _blocks(subjects)
    censoring = CensoringWeights(outcome, weight) if uno else None

    def shuffled() -> np.ndarray:
        values = scores.copy()
        for block in blocks:
            order = rng.permutation(len(block))
            shuffled_rows = block[order]
            values[block] = scores[shuffled_rows]
        return values

    def concordance_with(values: np.ndarray) -> float:
        return concordance_of(outcome, values, weight, end, censoring).estimate

    estimate, null = (
        concordance_with(scores),
        np.array([concordance_with(shuffled()) for _ in range(count)]),
    )
    return NullConcordance(
        estimate, float(1 + (null >= estimate - _ROUNDING).sum()) / (count + 1), null
    )
