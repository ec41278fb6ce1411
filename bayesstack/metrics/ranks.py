"""Harrell's and Uno's concordance in O(n log n), and concordance under the null."""

from dataclasses import dataclass, field
from typing import Any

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
from bayesstack.metrics import intervals
from bayesstack.metrics.score import CensoringWeights, Score
from bayesstack.metrics.subjects import Subjects


def _earlier_mass(
    key: np.ndarray, rank: np.ndarray, mass: np.ndarray, query: np.ndarray, query_rank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the mass of points with a smaller key: of lower rank, ties as half; and all.

    This is a wavelet matrix. Each bit of the ranks is one stable partition and one running total.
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
    """Concordance of validated inputs. A pair is an event and a subject at risk who outlasts it.

    Or it is an event and a subject who had a competing cause before, as Wolbers and others (2014)
    define it.
    """
    times, position = np.unique(outcome.time, return_inverse=True)
    exit_key = 2 * position + ~outcome.wanted  # any other exit at an event's time outlasts it
    rank = np.unique(risk, return_inverse=True)[1]
    inverse = 1.0 if censoring is None else censoring.at_exit
    seen = weight * outcome.wanted * (outcome.time <= tau) * inverse
    case = seen * inverse
    as_case = np.array(_earlier_mass(-exit_key, rank, weight, -exit_key, rank))
    as_control = np.array(
        _earlier_mass(exit_key, rank.max() - rank, case, exit_key, rank.max() - rank)
    )
    if outcome.entry is not None:  # less the pairs where the event came at or before the entry
        entry_key = 2 * np.searchsorted(times, outcome.entry, "right") - 1
        as_case -= _earlier_mass(-entry_key, rank, weight, -exit_key, rank)
        as_control -= _earlier_mass(exit_key, rank.max() - rank, case, entry_key, rank.max() - rank)
    # Each subject's agreeing pairs and all of its pairs: followed together, or after another cause.
    as_case, as_control = case * as_case, weight * as_control
    as_later, as_rival = np.zeros((2, *as_case.shape))
    if (rival := weight * (outcome.event & ~outcome.wanted) * inverse).any():
        flipped = rank.max() - rank
        as_later = seen * np.array(_earlier_mass(exit_key, rank, rival, exit_key, rank))
        as_rival = rival * np.array(_earlier_mass(-exit_key, flipped, seen, -exit_key, flipped))
    agreeing, pairs = (as_case + as_later).sum(1)
    if pairs <= 1e-12 * case.sum() * weight.sum():
        raise InputError(
            "No pair of subjects can be compared: no event, up to tau, has anyone at risk who "
            "outlasts it. Raise tau, or score more subjects."
        )
    estimate = agreeing / pairs
    contrast = np.array([1, -estimate]) / pairs
    influence = contrast @ (as_case + as_control + as_later + as_rival)
    if censoring is not None:
        influence += censoring.influence(contrast @ (2 * as_case + as_later + as_rival))
    return Score.from_influence(estimate, influence)


def ranked(subjects: Subjects, risk: np.ndarray, tau: float, uno: bool) -> Score:
    """Uno's or Harrell's concordance of validated scores."""
    outcome, weight = subjects.outcome, subjects.weight
    if outcome.cause is not None:
        subjects.refuse_episodes("concordance with competing causes")
    censoring = CensoringWeights(outcome, weight) if uno else None
    found = concordance_of(outcome, risk, weight, tau, censoring)
    cases = outcome.wanted & (outcome.time <= tau)
    size = subjects.size_of(cases if censoring is None else cases * censoring.at_exit)
    score = Score.from_influence(found.estimate, found.influence, subjects.clusters(), size)
    return score.limited(intervals.of_pairs)


def direction_of(subjects: Subjects, values: np.ndarray, tau: float) -> int:
    """1 if higher values are riskier beyond doubt, -1 if lower ones are, and otherwise 0."""
    cases = subjects.outcome.wanted & (subjects.outcome.time <= tau) & (subjects.weight > 0)
    try:
        found = ranked(subjects, values, tau, False)
    except InputError:  # no pair can be compared
        return 0
    # With few cases the standard error may be 0 by luck, so that under no association counts too.
    se = np.fmax(found.se, (12 * cases.sum()) ** -0.5)
    return int(np.sign(found.estimate - 0.5)) if abs(found.estimate - 0.5) > 3 * se else 0


def _read(
    y: Any, risk: Any, tau: float | None, method: str, *design: Any
) -> tuple[Subjects, np.ndarray, float, bool]:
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
    y: Any,
    risk: Any,
    tau: float | None = None,
    method: str = "uno",
    *,
    sample_weight: Any = None,
    cause: Any = None,
    cluster: Any = None,
) -> Score:
    """The chance that, of two subjects, the one with the higher risk has the event first.

    A subject who had a competing cause never has the event, and so is a control at every time.

    Args:
        y: A censored outcome. Harrell's method allows for entry times.
        risk: A score for each subject, where higher is riskier. Ties count half.
        tau: Count only events at or before this time.
        method: ``"uno"`` weights an event by G(time-)^-2, so that the result does not depend on
            the censoring. ``"harrell"`` does not.
        sample_weight: Sampling weights.
        cause: The cause to score, by your own code. By default, the event of interest.
        cluster: A label for each row, shared by rows that are not independent.

    >>> from bayesstack import surv
    >>> concordance(surv([1, 2, 3], [1, 1, 0]), [3, 1, 2], method="harrell").estimate
    0.6666666666666666
    """
    subjects, scores, end, uno = _read(y, risk, tau, method, sample_weight, cause, cluster)
    name = f"{method.title()}'s concordance"
    return ranked(subjects, scores, end, uno).labelled(name, end, subjects.outcome)


@dataclass(frozen=True)
class NullConcordance:
    """A concordance, those of the same scores in random orders, and the one-sided p-value."""

    estimate: float
    p_value: float
    null: np.ndarray = field(repr=False)


def _blocks(subjects: Subjects) -> list[np.ndarray]:
    """Rows that may change places: for each size of cluster, an array of cluster x member."""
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
    y: Any,
    risk: Any,
    tau: float | None = None,
    method: str = "uno",
    *,
    permutations: int = 999,
    random_state: int | None = 0,
    cause: Any = None,
    cluster: Any = None,
) -> NullConcordance:
    """Test a risk score against random ones. It must not have been fitted to these subjects.

    With ``cluster``, whole clusters of equal size exchange their scores.
    """
    subjects, scores, end, uno = _read(y, risk, tau, method, None, cause, cluster)
    rng, count = generator(random_state), read_count(permutations, "permutations")
    outcome, weight, blocks = subjects.outcome, subjects.weight, _blocks(subjects)
    censoring = CensoringWeights(outcome, weight) if uno else None

    def shuffled() -> np.ndarray:
        values = scores.copy()
        for block in blocks:
            order = rng.permutation(len(block))
            shuffled_rows = block[order]
            values[block] = scores[shuffled_rows]
        return values

    def judged(values: np.ndarray) -> float:
        return concordance_of(outcome, values, weight, end, censoring).estimate

    estimate, null = judged(scores), np.array([judged(shuffled()) for _ in range(count)])
    return NullConcordance(
        estimate, float(1 + (null >= estimate - 1e-12).sum()) / (count + 1), null
    )
