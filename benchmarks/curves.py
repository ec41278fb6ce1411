"""The distance of fitted curves from the truth on the Beta designs, beside peers.

The error is 1000 x the mean squared distance at t = 1 ... 99, over 500 new, untruncated subjects.
"""

import argparse
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest

import bayesstack as bs
from bayesstack.metrics.predictions import survival_at

TIMES = np.arange(1.0, 100)
PEERS = ["survML", "forest", "boosting"]


def survml(cohort, new, stem):
    """survML's curves take a minute a cohort, so they are kept in files and found again."""
    train, subjects, curves = (f"{stem}-{part}.csv" for part in ("train", "new", "survml"))
    if not Path(curves).exists():
        pd.concat([cohort.X, cohort.y.astype(float)], axis=1).to_csv(train, index=False)
        new.to_csv(subjects, index=False)
        script = Path(__file__).with_name("survml_curves.R")
        subprocess.run(["Rscript", script, train, subjects, curves], check=True)
    np.testing.assert_allclose(pd.read_csv(train)["time"], cohort.y["time"])
    return pd.read_csv(curves).to_numpy()


def errors(n, skew, truncation, seed, peers, folder):
    cohort = bs.datasets.make_beta(n, skew=skew, truncation=truncation, random_state=seed)
    new = bs.datasets.make_beta(500, skew=skew, random_state=1000 + seed).X
    direction = "retrospective" if truncation == "right" else "prospective"
    models = {
        "global": bs.GlobalStacking(direction=direction),
        "local": bs.LocalStacking(direction=direction),
    }
    y = cohort.y
    if peers and truncation is None:
        y = bs.surv(*y.to_numpy(float).T)
        models["forest"] = RandomSurvivalForest(200, min_samples_leaf=5, random_state=0)
        models["boosting"] = GradientBoostingSurvivalAnalysis(random_state=0)
    curves = {
        name: survival_at(model.fit(cohort.X, y), new, TIMES) for name, model in models.items()
    }
    if peers and folder and truncation != "right":
        curves["survML"] = survml(cohort, new, folder / f"{skew}-{truncation}-{seed}")
    truth = cohort.true_survival(new, TIMES).to_numpy()
    return {name: 1000 * np.mean((values - truth) ** 2) for name, values in curves.items()}


def table(n, cohorts, peers, folder):
    rows = {
        f"{skew} skew, {truncation or 'no'} truncation": pd.DataFrame(
            errors(n, skew, truncation, seed, peers, folder) for seed in range(cohorts)
        ).mean()
        for truncation in (None, "left", "right")
        for skew in ("right", "left")
    }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=10)
    parser.add_argument(
        "--survml", type=Path, metavar="FOLDER", help="run survML, keeping its curves here"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore", bs.AnalysisWarning)
    if args.survml:
        args.survml.mkdir(parents=True, exist_ok=True)
    small = table(500, args.cohorts, True, args.survml)
    small["ratio"] = small["global"] / small.filter(PEERS).min(axis=1)
    print(
        f"n = 500\n{small.round(2).to_string()}\nmean ratio {small['ratio'].mean():.2f}", flush=True
    )
    print(f"n = 5,000\n{table(5000, max(args.cohorts // 2, 1), False, None).round(2).to_string()}")
