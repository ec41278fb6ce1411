"""The distance of fitted curves from the truth on the Beta designs, beside peers.

The error is 1000 x the mean squared distance at t = 1 ... 99, over 500 new, untruncated subjects.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from workers import add_options, run_missing

import bayesstack as bs
from bayesstack.metrics.predictions import survival_at

TIMES = np.arange(1.0, 100)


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


def errors(n, skew, truncation, seed, folder=None, peers=False):
    cohort = bs.datasets.make_beta(n, skew=skew, truncation=truncation, random_state=seed)
    new = bs.datasets.make_beta(500, skew=skew, random_state=1000 + seed).X
    direction = "retrospective" if truncation == "right" else "prospective"
    models = {
        "global": bs.GlobalStacking(direction=direction),
        "local": bs.LocalStacking(direction=direction),
    }
    y = cohort.y
    peers = peers and n < 1000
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
    error = {name: 1000 * np.mean((values - truth) ** 2) for name, values in curves.items()}
    return pd.DataFrame([{"n": n, "skew": skew, "truncation": truncation or "no", **error}])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=10, help="of 500; half as many of 5,000")
    parser.add_argument("--survml", action="store_true", help="run survML too")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    add_options(parser)
    args = parser.parse_args()
    names = {
        f"{n}-{skew}-{truncation}-{seed}": (
            n,
            skew,
            truncation,
            seed,
            args.survml and args.out,
            not args.alone,
        )
        for n, cohorts in ((500, args.cohorts), (5000, args.cohorts // 2))
        for truncation in (None, "left", "right")
        for skew in ("right", "left")
        for seed in range(cohorts)
    }
    run_missing(errors, lambda *key: key, names, args)
    rows = pd.concat(pd.read_csv(args.out / f"{name}.csv") for name in names)
    print(rows.groupby(["n", "skew", "truncation"], sort=False).mean().round(2).to_string())
