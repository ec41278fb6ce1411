"""Harrell's and Uno's concordance in O(n log n), and concordance under the null."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesstack.core.arrays import running_total
from bayesstack.core.sample import Survival
from bayesstack.data.values import (
    align,
    finite_numbers,
    generator,
    index_of,
    number_in,
    whole_number,
)
from bayesstack.errors import InputError, choose
from bayesstack.metrics.score import CensoringWeights, Score, read_scored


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
    """Concordance of validated inputs. A pair is an event and a subject at risk who outlasts it."""
    times, position = np.unique(outcome.time, return_inverse=True)
    exit_key = 2 * position + ~outcome.event  # a censoring at an event's time outlasts it
    rank = np.unique(risk, return_inverse=True)[1]
    case = weight * outcome.event * (outcome.time <= tau)
    if censoring is not None:
        case = case * censoring.at_exit**2
    as_case = np.array(_earlier_mass(-exit_key, rank, weight, -exit_key, rank))
    as_control = np.array(
        _earlier_mass(exit_key, rank.max() - rank, case, exit_key, rank.max() - rank)
    )
    if outcome.entry is not None:  # less the pairs where the event came at or before the entry
        entry_key = 2 * np.searchsorted(times, outcome.entry, "right") - 1
        as_case -= _earlier_mass(-entry_key, rank, weight, -exit_key, rank)
        as_control -= _earlier_mass(exit_key, rank.max() - rank, case, entry_key, rank.max() - rank)
    agreeing, pairs = as_case @ case
    if pairs <= 1e-12 * case.sum() * weight.sum():
        raise InputError(
            "No pair of subjects can be compared: no event, up to tau, has anyone at risk who "
            "outlasts it. Raise tau, or score more subjects."
        )
    estimate = agreeing / pairs
    through_case = case * (as_case[0] - estimate * as_case[1]) / pairs
    influence = through_case + weight * (as_control[0] - estimate * as_control[1]) / pairs
    if censoring is not None:
        influence += censoring.influence(2 * through_case)
    return Score.of(estimate, influence)


def _read(y: Any, risk: Any, tau: float | None, method: str, sample_weight: Any) -> tuple[Any, ...]:
    uno = choose("method", method, {"uno": True, "harrell": False})
    outcome, weight = read_scored(y, sample_weight, "Uno's concordance" if uno else None)
    scores = finite_numbers(align(risk, len(outcome), index_of(y), "risk", "y"), "risk")
    end = np.inf if tau is None else number_in(tau, "tau", 0, np.inf)
    return outcome, scores, weight, end, CensoringWeights(outcome, weight) if uno else None


def concordance(
    y: Any, risk: Any, tau: float | None = None, method: str = "uno", *, sample_weight: Any = None
) -> Score:
    """The chance that, of two subjects, the one with the higher risk has the event first.

    Args:
        y: A censored outcome. Harrell's method allows for entry times.
        risk: A score for each subject, where higher is riskier. Ties count half.
        tau: Count only events at or before this time.
        method: ``"uno"`` weights an event by G(time-)^-2, so that the result does not depend on
            the censoring. ``"harrell"`` does not.
        sample_weight: Sampling weights.

    >>> from bayesstack import surv
    >>> concordance(surv([1, 2, 3], [1, 1, 0]), [3, 1, 2], method="harrell").estimate
    0.6666666666666666
    """
    return concordance_of(*_read(y, risk, tau, method, sample_weight))


@dataclass(frozen=True)
class NullConcordance:
    """A concordance, those of the same scores in random orders, and the one-sided p-value."""

    estimate: float
    p_value: float
    null: np.ndarray = field(repr=False)


def concordance_null(
    y: Any,
    risk: Any,
    tau: float | None = None,
    method: str = "uno",
    *,
    permutations: int = 999,
    random_state: int | None = 0,
) -> NullConcordance:
    """Test a risk score against random ones. It must not have been fitted to these subjects."""
    outcome, scores, *rest = _read(y, risk, tau, method, None)
    rng, count = generator(random_state), whole_number(permutations, "permutations")
    estimate = concordance_of(outcome, scores, *rest).estimate
    null = np.array(
        [concordance_of(outcome, rng.permutation(scores), *rest).estimate for _ in range(count)]
    )
    return NullConcordance(
        estimate, float(1 + (null >= estimate - 1e-12).sum()) / (count + 1), null
    )
