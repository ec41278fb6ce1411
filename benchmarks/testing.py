"""False positives and power of the default test, with Cox's Wald test on the same cohorts.

Each cohort's table is kept in --out, so a run can be stopped, resumed and extended.
"""

import argparse

import cohorts
import numpy as np
import pandas as pd
from scipy import special
from sklearn.ensemble import RandomForestRegressor
from workers import add_options, analyse, run_missing

import bayesstack as bs

DESIGNS = bs.datasets.DESIGNS
SHAPES = {"U shape": ["x3"], "interaction": ["x4"], "faint": [f"x{j}" for j in range(6, 26)]}
PROXIES, PLAIN = ["fold", "wave", "flag", "ratio"], ["x2", "x3", "x4", "x5", "x6"]
COMPUTED = ["product", "ratio", "score", "high"]
REAL = ["GBSG2", "whas500", "veteran", "pbc", "prostate"]


def shuffled(name):
    def draw(n, seed):
        from real_cohorts import cohort  # needs SurvSet

        X, y = cohort(name)
        return X, y.sample(frac=1, random_state=seed).set_axis(y.index)

    return draw


# A way to draw a cohort, its size, the landmarks and the groups.
SETTINGS = {
    "noise": (DESIGNS["noise"].sample, 1000, [0.5], None),
    "weak": (DESIGNS["weak"].sample, 1000, [0.9], ["x6", "x7", "x8"]),
    "null-fold": (cohorts.null_fold, 1000, [0.9], ["x6"]),
    "null-wave": (cohorts.null_wave, 1000, [0.9], ["x6"]),
    "proxies": (cohorts.proxies, 1000, [0.9], PROXIES),
    "proxies-4000": (cohorts.proxies, 4000, [0.9], PROXIES),
    "proxies-linear": (cohorts.proxies, 1000, [0.9], PROXIES),
    "slanted-linear": (cohorts.slanted, 1000, [0.9], ["wave", "bend"]),
    "computed": (cohorts.computed, 1000, [0.9], COMPUTED),
    "fine": (cohorts.fine_shapes, 1000, [0.9], ["x3", "x4"]),
    "dropout": (cohorts.dropout, 1000, [0.9], ["x6"]),
    "staggered": (DESIGNS["staggered"].sample, 1000, [0.3], ["enrolment"]),
    "flag": (DESIGNS["derived_flag"].sample, 1000, [1], ["flag"]),
    "flag-4000": (DESIGNS["derived_flag"].sample, 4000, [1], ["flag"]),
    "bmi": (DESIGNS["derived_bmi"].sample, 1000, [1], ["bmi"]),
    "bmi-4000": (DESIGNS["derived_bmi"].sample, 4000, [1], ["bmi"]),
    "fifty": (cohorts.fifty_nulls, 500, [0.5, 0.9], [f"x{j}" for j in range(3, 53)]),
    "shapes": (cohorts.shapes, 1000, [0.9], SHAPES),
    "small": (DESIGNS["small"].sample, 185, [0.5], None),
    "rare": (DESIGNS["rare"].sample, 1000, [1], None),
    "gbsg": (lambda n, seed: bs.datasets.load_gbsg(), None, [1000], None),
    "weights": (cohorts.plain, 1400, [0.9], PLAIN),
    "two-phase": (cohorts.plain, 1400, [0.9], PLAIN),
    "repeats": (cohorts.plain, 500, [0.9], PLAIN),
    "forest": (cohorts.plain, 500, [0.9], PLAIN),
    "uncensored": (cohorts.plain, 500, None, PLAIN),
} | {f"shuffled-{name}": (shuffled(name), None, None, None) for name in REAL}

# The groups that matter. Any other that is significant is a false positive.
EFFECTS = {"weak": ["x7", "x8"], "shapes": list(SHAPES), "small": ["x1"], "rare": ["x1", "x2"]}
EFFECTS |= {name: ["x2"] for name, setting in SETTINGS.items() if setting[3] is PLAIN}
EFFECTS["fine"] = ["x3", "x4"]
EFFECTS["gbsg"] = list(bs.datasets.load_gbsg()[0])


def job(setting, seed):
    draw, n, times, groups = SETTINGS[setting]
    X, y = draw(n, seed)
    options = {"measure": ["auc", "brier"], "times": times, "groups": groups, "random_state": seed}
    if setting in ("weights", "two-phase"):
        chance = cohorts.chance_of_sampling(X, y)
        sampled = np.random.default_rng([seed, 1]).uniform(size=n) < chance
        if setting == "weights":
            X, y, options["sample_weight"] = X[sampled], y[sampled], 1 / chance[sampled]
        else:  # the chances are left to be estimated
            X.loc[~sampled, ["x2", "x6"]], options["two_phase"] = np.nan, bs.TwoPhase(sampled)
    elif setting == "repeats":
        options["repeats"] = 3
    elif setting.endswith("-linear"):  # an oracle that leaves every curve to the test
        options["oracle"] = bs.learners.Linear()
    elif setting == "forest":
        options["oracle"] = RandomForestRegressor(10, min_samples_leaf=5, max_features=0.5)
    elif setting == "uncensored":  # skewed, with a variance that depends on the useless x6
        noise = np.random.default_rng([seed, 1]).exponential(size=n) - 1
        y = np.abs(X["x1"]) + 0.2 * X["x2"] + noise * np.exp(0.3 * X["x6"])
        options["measure"] = "r_squared"
    return X, y, options


def cox_wald(X, y, groups):
    """Each group's Wald test in the unpenalised Cox model of all the features. No times tie."""
    order = np.argsort(-np.asarray(y["time"]))
    x, event, coef = X.to_numpy()[order], np.asarray(y["event"])[order], np.zeros(X.shape[1])
    for _ in range(8):
        risk = np.exp(x @ coef)
        at_risk = risk.cumsum()
        means = ((risk[:, None] * x).cumsum(0) / at_risk[:, None])[event]
        exposure = risk * (event / at_risk)[::-1].cumsum()[::-1]
        covariance = np.linalg.inv((x.T * exposure) @ x - means.T @ means)
        coef += covariance @ (x[event] - means).sum(0)
    found = {}
    for label in groups:
        k = X.columns.get_indexer(groups[label] if isinstance(groups, dict) else [label])
        statistic = coef[k] @ np.linalg.solve(covariance[np.ix_(k, k)], coef[k])
        found[label] = special.chdtrc(len(k), statistic)
    return found


def tested(setting, seed, fits):
    X, y, options = job(setting, seed)
    table = analyse(X, y, options, fits)
    if setting in ("weak", "shapes"):
        table["cox"] = table["group"].map(cox_wald(X, y, options["groups"]))
    return table.assign(setting=setting, seed=seed)


def summarise(rows):
    """Rates for each group that matters, and for all the others together; the worst measure's."""
    setting = rows["setting"].iloc[0]
    assert ((rows["lower_bound"] > 0) == (rows["p_value"] < 0.05)).all()
    matters = rows["group"].isin(EFFECTS.get(setting, []))
    found = rows.filter(regex="^p_|cox").lt(0.05).assign(guard=rows["test"] == "guard")
    label = rows["group"].where(matters, "useless")
    rates = found.groupby([label, rows["measure"]]).mean().groupby(level=0).max()
    cells = [label, rows["measure"], rows["time"].fillna(0), rows["group"].rename("each")]
    any_error = found.groupby([*cells[:3], rows["seed"]]).any().groupby(level=[0, 1, 2]).mean()
    return rates.filter(["p_value", "cox", "p_overall", "guard"]).assign(
        worst_cell=found["p_value"].groupby(cells).mean().groupby(level=0).max(),
        any_adjusted=any_error["p_adjusted"].groupby(level=0).max(),
        any_overall=any_error["p_overall_adjusted"].groupby(level=0).max(),
        cohorts=rows["seed"].nunique(),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", default=list(SETTINGS), choices=list(SETTINGS))
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    add_options(parser)
    args = parser.parse_args()
    names = {
        f"{setting}-{seed}": (setting, seed, args.fits)
        for setting in args.settings
        for seed in range(args.first_seed, args.first_seed + args.cohorts)
    }
    run_missing(tested, lambda *key: key, names, args)
    rows = pd.concat([pd.read_csv(args.out / f"{name}.csv") for name in names], ignore_index=True)
    table = pd.concat({name: summarise(own) for name, own in rows.groupby("setting", sort=False)})
    print(table.round(3).to_string(na_rep=""))
