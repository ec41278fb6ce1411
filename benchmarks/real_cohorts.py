"""Cross-validated integrated Brier scores on the cohorts that scikit-survival ships."""

import argparse
import warnings

import pandas as pd
from sksurv import datasets
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis

import bayesstack as bs


def cohorts():
    loaders = {
        "gbsg2": datasets.load_gbsg2,
        "whas500": datasets.load_whas500,
        "veterans": datasets.load_veterans_lung_cancer,
        "aids": datasets.load_aids,
        "breast_cancer": datasets.load_breast_cancer,
        "flchain": datasets.load_flchain,
    }
    for name, load in loaders.items():
        X, y = load()
        # flchain's chapter is the cause of death. A sample of 2,000 rows keeps the peers quick.
        X = X.drop(columns="chapter", errors="ignore")
        if name == "flchain":
            X = X.sample(2000, random_state=0)
            y = y[X.index]
        yield name, X, y


def models():
    return {
        "global stacking": bs.GlobalStacking(),
        "local stacking": bs.LocalStacking(),
        "Cox": CoxPHSurvivalAnalysis(alpha=0.1),
        "forest": RandomSurvivalForest(200, min_samples_leaf=5, n_jobs=-1),
        "boosting": GradientBoostingSurvivalAnalysis(),
    }


def scores(chosen, seeds):
    rows = {}
    for name, X, y in cohorts():
        tables = [
            bs.compare_models(chosen, X, y, scores="integrated_brier", random_state=seed)
            for seed in seeds
        ]
        rows[name] = pd.concat(tables).groupby("model", sort=False)["estimate"].mean()
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="five-fold cross-validations")
    warnings.simplefilter("ignore")
    print(scores(models(), range(parser.parse_args().repeats)).round(4).to_string())
