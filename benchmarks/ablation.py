"""What each mechanism buys: a trial is run as the package is, and then with one mechanism off.

A mechanism stays only if its trial gets worse without it. Each is switched off by replacing a
constant or a function, in processes of its own. Results are kept in --out, so a run can resume.
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import coverage
import curves
import jax.numpy as jnp
import numpy as np
import pandas as pd
import testing
from workers import add_options, run_missing

import bayesstack as bs
from bayesstack.core.trees import fit_trees
from bayesstack.importance.covariance.candidates import CandidateTerms
from bayesstack.importance.covariance.groups import SHARES
from bayesstack.importance.intervals import unnoticed_share
from bayesstack.importance.oracles import projection
from bayesstack.learners.trees.boosting import TreeSolver


def without_family(name):
    return {"importance.covariance.groups.SHARES": SHARES | {name: 1e-12}}


def without_candidates(name):
    def nothing(*arguments):
        first = arguments[0]
        subjects = first.shape[1] if name == "links" else len(first.weight)
        return CandidateTerms(np.zeros((0, subjects)), np.array(0))

    return {f"importance.covariance.candidates.{name}": nothing}


def squared_error_unit(plan, judge, held_out, target, weight, widths):
    """The unnoticed gain with no simulated marker: as if every measure were a squared error."""
    variance = ((target - held_out[plan.sets[plan.large[0]]]) ** 2) @ weight / weight.sum()
    return (variance[:, None] * unnoticed_share(widths, weight.sum()),) * 2


def equal_shares(item):
    return jnp.full(2, 0.5)


def no_boundary(residualiser, column):
    return np.full_like(column, np.inf)


def nothing_kept(first, features, derived, masks, folds):
    """Each set starts from nothing, so all of the first fit is regressed on its columns."""
    values = FIRST_BY_SET(first, features, None, masks, folds)
    return np.where(masks.all(1)[:, None, None], values, values.mean(-1, keepdims=True))


def no_trees(loss, weight, search, learning_rate, _, n_bins):
    return fit_trees(loss, weight, search, learning_rate, 0, n_bins=n_bins)


def trees_alone(problem):
    return TreeSolver().fit(problem)


def no_prior(self, losses):
    return np.zeros(losses.shape + losses.shape[-1:])


FIRST_BY_SET = projection._first_by_set
BONUSES = {
    "learners.smooth.screening._PLAIN_BONUS": 0,
    "learners.smooth.screening._PARENT_BONUS": 0,
}
COSTS = "LINEAR_DISCOUNT", "PRODUCT_DISCOUNT", "SQUARE_COST", "WAVE_COST", "WIGGLE_COST"
ONE_COST = {f"learners.smooth.priors._{name}": 0 for name in COSTS}
NO_ANCHOR = {"learners.ensembles.weights.RidgePreference.prior": no_prior}


def design_cohort(name, seed, fits):
    name, _, size = name.partition("-")
    n = int(size or coverage.OWN_SIZES.get(name, 1000))
    found = coverage.analysed(*coverage.job(name, n, seed, ["auc", "brier"]), fits)
    return found.assign(design=name, n=n)


def refitted(name, seed, _):
    return design_cohort(name, seed, None)


def limits(rows, folder):
    cells = coverage.summarise(rows, folder)
    lowest = cells["covered"].groupby("design", sort=False).min()
    widths = cells["over_ideal"].mean(), cells["width"][cells["truth"] == 0].mean()
    return pd.concat([lowest, pd.Series(widths, ["width over ideal", "width if useless"])])


def tested_afresh(name, seed, _):
    return testing.tested(name, seed, None)


def gains(rows, _):
    rows = rows[rows["measure"] == "brier"]
    return 1000 * rows["achieved"].groupby(rows["setting"] + ": " + rows["group"]).mean()


def errors_of_gains(rows, folder):
    cells = coverage.summarise(rows, folder).xs("auc", level="measure").droplevel("n")
    return 1000 * (cells["achieved"] - cells["truth"])


def large_oracles(rows, _):
    return 1000 * rows.groupby("design", sort=False)["error"].mean()


def rejections(rows, _):
    rows = rows[rows["measure"] == "brier"]
    return (rows["p_value"] < 0.05).groupby(rows["setting"] + ": " + rows["group"]).mean()


def beta_cohort(name, seed, _):
    n, skew, truncation = name.split("-")
    found = curves.errors(int(n), skew, None if truncation == "none" else truncation, seed)
    return found.assign(case=name, value=found["global"])


def real_cohort(name, seed, _):
    from real_cohorts import explained  # needs SurvSet

    found = explained(name, "global", seed)
    return found.assign(case=name, value=found["share"])


def large_fit(name, seed, _):
    """The CPU seconds of a second fit of trees and ridge, mixed by a Super Learner."""
    X, y = bs.datasets.make_lognormal(int(name), random_state=seed)
    model = bs.learners.SuperLearner([bs.learners.Ridge(), bs.learners.BoostedTrees()])
    model.fit(X, np.log(y["time"]))
    start = time.process_time()
    model.fit(X, np.log(y["time"]))
    return pd.DataFrame([{"case": name, "value": time.process_time() - start}])


def means(rows, _):
    return rows.groupby("case", sort=False)["value"].mean()


class Trial(NamedTuple):
    """``run(case, seed, fits)`` gives a table, and ``summarise(rows, folder)`` some figures.

    ``mechanisms`` maps a name to what switches it off, by paths within ``bayesstack``.
    """

    shows: str
    run: Callable
    cases: list[str]
    cohorts: int
    summarise: Callable
    mechanisms: dict[str, dict]


TRIALS = {
    "limits": Trial(
        "the lowest coverage in each design, and mean widths",
        design_cohort, ["steps", "oblique", "binary", "weak", "small"], 100, limits,
        {
            "nothing missed": {"importance.intervals.MISSED": 0},
            "a third as much unnoticed": {"importance.intervals.UNNOTICED": 4},
            "no simulated marker": {
"importance.predictiveness.scoring.marker_gain": squared_error_unit
},
        },
    ),
    "families": Trial(
        "power", testing.tested, ["shapes", "fine"], 60, rejections,
        {f"no {name}": without_family(name) for name in list(SHARES)[1:]},
    ),
    "residualiser": Trial(
        "false positives",
        testing.tested, ["proxies-linear", "slanted-linear", "computed", "null-fold"],
        30, rejections,
        {
            "trends only": {"importance.covariance.residualiser._ROUNDS": 0},
            **{f"no {kind}": without_candidates(kind) for kind in ("links", "crossed")},
            "no switch to the guard": {
                "importance.covariance.directions._LEAST_OWN": 1e-6,
                "importance.covariance.directions._LEAST_OWN_IF_LINEAR": 1e-6,
            },
        },
    ),
    "second regression": Trial(
        "1000 x the gain in Brier score of useless columns",
        tested_afresh, ["computed", "flag", "proxies"], 12, gains,
        {
            "nothing kept": {"importance.oracles.projection._first_by_set": nothing_kept},
            "no derived columns": {"importance.oracles.projection.find_derived": lambda *_: None},
            "no boxes": without_candidates("boxes"),
            "no boundary": {"importance.oracles.derived._by_boundary": no_boundary},
        },
    ),
    "small oracles": Trial(
        "1000 x the bias of the gain in AUC", refitted, ["steps-4000"], 10, errors_of_gains,
        {"no trees": {"importance.oracles.projection.fit_trees": no_trees}},
    ),
    "first regression": Trial(
        "1000 x the large oracle's squared error",
        refitted, ["oblique", "lognormal", "noise", "small", "sparse"], 12, large_oracles,
        {
            "no waves": {"learners.ensembles.short_stacking.WAVES": False},
            "no prior on the weights": {"learners.ensembles.short_stacking.EVENNESS": 0.0},
            "one cost": ONE_COST,
        },
    ),
    "trees": Trial(
        "1000 x the large oracle's squared error", refitted, ["steps-4000"], 12, large_oracles,
        {"level in time": {"learners.ensembles.short_stacking.trees_in_time": trees_alone}},
    ),
    "curves": Trial(
        "1000 x the squared error of GlobalStacking(), by size, skew and truncation",
        beta_cohort, ["500-right-none", "500-left-left", "5000-left-right"], 6, means,
        {
            "an even blend": {"survival.stacked.stacker.supported_share": equal_shares},
            "no bonuses": BONUSES,
            "one cost": ONE_COST,
            "no anchor": NO_ANCHOR,
        },
    ),
    "real cohorts": Trial(
        "the share of the Brier score that GlobalStacking() explains",
        real_cohort, ["nki70", "veteran", "pbc"], 3, means, {"no anchor": NO_ANCHOR},
    ),
    "validation": Trial(
        "the seconds that a Super Learner takes, by size", large_fit, ["80000", "200000"], 1, means,
        {
            "always refit": {"learners.batches.layout._NO_REFIT": np.inf},
            "always five folds": {"learners.batches.layout._ONE_HELD_OUT": np.inf},
        },
    ),
}  # fmt: skip


@functools.cache
def switch_off(trial, mechanism):
    # A program on disk is found by the source code, which does not show these patches.
    mock.patch("bayesstack.compute.stored.folder", lambda: None).start()
    for path, value in TRIALS[trial].mechanisms.get(mechanism, {}).items():
        mock.patch(f"bayesstack.{path}", value).start()


def run(trial, mechanism, case, seed, fits):
    switch_off(trial, mechanism)
    return TRIALS[trial].run(case, seed, fits)


def figures(name, mechanism, args):
    trial = TRIALS[name]
    names = {
        f"{name}-{mechanism}-{case}-{seed}": (name, mechanism, case, seed, args.fits)
        for case in trial.cases
        for seed in range(trial.cohorts)
    }
    run_missing(run, lambda *key: key, names, args)
    rows = pd.concat([pd.read_csv(args.out / f"{file}.csv") for file in names], ignore_index=True)
    return trial.summarise(rows, args.out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", nargs="+", default=list(TRIALS), choices=list(TRIALS))
    add_options(parser)
    args = parser.parse_args()
    args.fits = args.fits or args.out / "fits"
    for name in args.trials:
        trial = TRIALS[name]
        table = {one: figures(name, one, args) for one in ["as it is", *trial.mechanisms]}
        print(f"\n{name}: {trial.shows}; {trial.cohorts} cohorts")
        print(pd.DataFrame(table).round(3).to_string(), flush=True)
