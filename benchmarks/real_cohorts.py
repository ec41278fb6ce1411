"""The share of Kaplan-Meier's integrated Brier score that each model explains, on real cohorts.

The cohorts are those of the SurvSet package (Drysdale 2022): `pip install --no-deps SurvSet`.
"""

import argparse
import warnings

import pandas as pd
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from SurvSet.data import SurvLoader
from workers import add_options, run_missing

import bayesstack as bs

CLINICAL = [
    "GBSG2", "whas500", "veteran", "actg", "flchain", "colon", "rott2", "pbc", "prostate", "cancer",
    "LeukSurv", "grace", "TRACE", "nwtco", "uis", "follic", "ova", "cost", "support2", "Framingham",
]  # fmt: skip
GENES = ["nki70", "chop", "DLBCL", "DBCD", "AML_Bull", "MCLcleaned", "NSBCD", "dataOvarian1"]
MOST_ROWS = 1500  # keeps the peers quick
MODELS = {
    "global": bs.GlobalStacking,
    "local": bs.LocalStacking,
    "ridge_cox": lambda: bs.CoxNetCV(l1_ratio=0),
    "forest": lambda: RandomSurvivalForest(200, min_samples_leaf=5),
    "boosting": GradientBoostingSurvivalAnalysis,
}


def cohort(name):
    table = SurvLoader().load_dataset(name)["df"]
    table = table.sample(MOST_ROWS, random_state=0) if len(table) > MOST_ROWS else table
    # flchain's cause of death is known only for the dead.
    table = table.drop(columns="fac_chapter", errors="ignore")
    return table.filter(regex="^(num|fac)_"), bs.surv(table["time"], table["event"] > 0)


def explained(name, model, seed):
    warnings.simplefilter("ignore")
    models = {"null": bs.KaplanMeier(), model: MODELS[model]()}
    table = bs.compare_models(
        models, *cohort(name), scores="integrated_brier", folds=3, random_state=seed, progress=False
    )
    null, own = table["estimate"]
    return pd.DataFrame([{"cohort": name, "model": model, "share": 1 - own / null}])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", nargs="+", default=CLINICAL + GENES)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--repeats", type=int, default=1, help="three-fold cross-validations")
    add_options(parser)
    args = parser.parse_args()
    names = {
        f"{name}-{model}-{seed}": (name, model, seed)
        for name in args.cohorts
        for model in args.models
        for seed in range(args.repeats)
    }
    run_missing(explained, lambda *key: key, names, args)
    rows = pd.concat(pd.read_csv(args.out / f"{name}.csv") for name in names)
    table = rows.pivot_table("share", "cohort", "model", sort=False)
    genes = table.index.isin(GENES)
    means = {"clinical": table[~genes].mean(), "genes": table[genes].mean(), "all": table.mean()}
    print(pd.concat([table, pd.DataFrame(means).T]).round(3).to_string())
