"""Tables and warnings by which a reader can check an analysis, above all its follow-up.

``assembly`` and ``vim_from_predictions`` build them after scoring, and the result keeps them as
``diagnostics``. The printout shows ``doubts`` beside the intervals.
"""

import numpy as np
import pandas as pd
from scipy import optimize

from bayesstack.core.risk_table import RiskTable, step_values
from bayesstack.core.sample import Survival
from bayesstack.errors import listing, warn
from bayesstack.importance.cohort import Outcome, outcome_kind
from bayesstack.importance.debiasing import CENSORING, RISK, SURVIVAL
from bayesstack.importance.inputs.arguments import outcome_columns
from bayesstack.text import Report

_TITLES = {
    "sample": "Subjects analysed, and how many the models were trained on",
    "cohort": "The outcome and the first 100 features: median (quartiles) or count (share)",
    "landmarks": "Follow-up at each time. The three estimates should roughly agree",
    "features": "How each feature was read, and how many missing values were filled in",
    "folds": "Folds",
    "learners": "Learner weights and cross-validated losses, averaged over folds",
    "influence": "The largest share of a variance that comes from one subject, or cluster",
    "tests": "The test behind each p-value, and the share of a group's variance that is its own",
}

# Raising any of these three thresholds makes warnings rarer.
# A landmark is in doubt if more than this share of subjects had almost no chance of reaching it.
_LARGE_SHARE = 0.05
# An absence of follow-up counts only where more subjects than this were expected to be followed.
_LEAST_EXPECTED = 5
# A group is in doubt if one subject, or cluster, gives more than this share of its variance.
_MOST_OF_A_VARIANCE = 0.5

_TINY_WEIGHT = 1e-9  # This keeps the isotonic regression's weights positive.


class Diagnostics(Report, dict[str, pd.DataFrame]):
    """A dict of diagnostic tables, which prints each under its title.

    The keys are among sample, cohort, landmarks, features, folds, learners, influence and tests.
    """

    def section(self, name: str) -> list[str | pd.DataFrame]:
        """Return the title and the table that have this name."""
        return [f"{name}: {_TITLES.get(name, '')}", self[name]]

    def _sections(self) -> list[str | pd.DataFrame]:
        return [part for name in self for part in self.section(name)]


def _unfollowed(
    censoring: np.ndarray,
    survival: np.ndarray,
    at_risk: np.ndarray,
    weight: np.ndarray,
    floor: float,
) -> np.ndarray:
    """Mark the subjects who had almost no chance of being followed to a landmark.

    A subject is marked if the fitted censoring curve is below the floor. But a smooth fit blurs the
    edge of follow-up. So subjects are also ranked by that curve, and marked where the isotonic
    regression of those at risk on those expected to be alive is below the floor.
    """
    rank = np.unique(censoring, return_inverse=True)[1]
    followed, alive = (np.bincount(rank, weight * values) for values in (at_risk, survival))
    alive += _TINY_WEIGHT
    chance = optimize.isotonic_regression(followed / alive, weights=alive).x
    # Among a few subjects, it can happen by chance alone that nobody is followed.
    expected = alive[chance < floor].sum() * followed.sum() / alive.sum()
    return (censoring < floor) | (chance[rank] < floor) & (expected > _LEAST_EXPECTED)


def landmark_table(
    outcome: Survival, weight: np.ndarray, times: np.ndarray, held_out: np.ndarray, floor: float
) -> pd.DataFrame:
    """Tabulate the counts, the marginal curves and the adequacy of follow-up at each landmark.

    ``held_out`` is the summaries from ``debiasing``, as summary x landmark x subject.
    """
    used = weight > 0
    share = weight / weight.sum()
    ended = (outcome.time <= times[:, None]) & used
    at_risk = outcome.time >= times[:, None]
    table = RiskTable.count(outcome, weight)
    by_time = zip(held_out[CENSORING], held_out[SURVIVAL], at_risk, strict=True)
    if outcome.entry is None:
        unfollowed = np.array([_unfollowed(*at_landmark, weight, floor) for at_landmark in by_time])
    else:
        at_risk = at_risk & (outcome.entry < times[:, None])
        unfollowed = held_out[CENSORING] < floor
    marginal = step_values(table.times, table.curves, times)
    # The last summary is the fitted survival or, if causes compete, one minus the fitted incidence.
    fitted, debiased = held_out[-1] @ share, held_out[RISK] @ share
    estimates = {
        "survival_kaplan_meier": marginal[0],
        "survival_fitted": fitted,
        "survival_debiased": 1 - debiased,
    }
    if outcome.cause is not None:
        estimates = {
            "competing": (ended & outcome.strata[1]).sum(1),
            "incidence_aalen_johansen": 1 - marginal[2],
            "incidence_fitted": 1 - fitted,
            "incidence_debiased": debiased,
        }
    return pd.DataFrame(
        {
            "time": times,
            "at_risk": (at_risk & used).sum(1),
            "events": (ended & outcome.wanted).sum(1),
            "censored": (ended & ~outcome.event).sum(1),
            **estimates,
            "least_censoring_survival": held_out[CENSORING][:, used].min(1),
            "censoring_floor": floor,
            "floored_share": unfollowed @ share,
            "extrapolated": (unfollowed & used).sum(1),
        }
    )


def warn_of_floor(landmarks: pd.DataFrame, outcome: Survival) -> None:
    """Warn where many subjects had almost no chance of being followed to a landmark."""
    for row in landmarks[landmarks["floored_share"] > _LARGE_SHARE].itertuples():
        if outcome.entry is not None:
            warn(
                f"For {row.floored_share:.0%} of subjects, hardly anyone like them was under "
                f"observation for part of the time up to {row.time:g}, so the result extrapolates "
                "for them from the event model. Choose a later start, or an earlier time."
            )
            continue
        warn(
            f"At time {row.time:g} the censoring curve is below its floor of "
            f"{row.censoring_floor:.2g} for {row.floored_share:.0%} of subjects. Hardly anyone "
            "like them was followed so long, so the result extrapolates for them from the event "
            "model. Choose an earlier time."
        )


def doubts(diagnostics: Diagnostics) -> str:
    """Return sentences on what undermines the intervals, or an empty string if nothing does."""
    text = ""
    if (landmarks := diagnostics.get("landmarks")) is not None:
        times = landmarks["time"][landmarks["floored_share"] > _LARGE_SHARE]
        if len(times):
            text += (
                f" They are in doubt at time {', '.join(map('{:g}'.format, times[:5]))}: many "
                "subjects had almost no chance of being followed, so the result extrapolates."
            )
    if (influence := diagnostics.get("influence")) is not None:
        groups = influence["group"][influence["largest_share"] > _MOST_OF_A_VARIANCE].unique()
        if len(groups):
            text += (
                f" They are in doubt for {listing(groups)}: one subject, or cluster, gives most of "
                "the variance."
            )
    return text


def fold_table(outcome: Outcome, folds: np.ndarray) -> pd.DataFrame:
    """Tabulate each fold's subjects and, unless the outcome is continuous, its events."""
    table = pd.DataFrame({"fold": np.arange(folds.max() + 1), "subjects": np.bincount(folds)})
    if outcome_kind(outcome) != "continuous":
        table["events"] = np.bincount(folds, outcome_columns(outcome)[-1] == 1).astype(int)
    return table


def mean_over_repeats(tables: list[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    """Average the repeats' tables. A count takes its maximum instead, so that it stays whole."""
    if len(tables) == 1:
        return tables[0]
    rows = pd.concat(tables)
    aggregations = {
        name: "mean" if rows[name].dtype.kind == "f" else "max" for name in rows.columns.drop(keys)
    }
    return rows.groupby(keys, sort=False, as_index=False).agg(aggregations)
