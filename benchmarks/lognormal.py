"""Coverage, false positives and power on the papers' log-normal design, and on two hard nulls."""

import argparse
import functools
from pathlib import Path

import pandas as pd
from cohorts import null_fold, null_wave
from workers import add_options, analyse, run_missing

import bayesstack as bs

TRUTH = pd.read_csv(Path(__file__).parents[1] / "tests/data/lognormal_truth.csv")
GROUPS = {"x1": ["x1"], "x2": ["x2"], "x6": ["x6"], "x1+x6": ["x1", "x6"]}
MEASURES = ["auc", "brier", "r_squared", "accuracy"]
KEYS = ["group", "measure", "time"]


def lognormal(p, n, censoring=0.3):
    return lambda seed: bs.datasets.make_lognormal(
        n, p, correlated=True, censoring=censoring, random_state=seed
    )


SETTINGS = {
    "p6-n500": lognormal(6, 500),
    "p6-n1000": lognormal(6, 1000),
    "p25-n1000": lognormal(25, 1000),
    "p6-n1000-censored70": lognormal(6, 1000, 0.7),
    "null-fold": functools.partial(null_fold, 1000),
    "null-wave": functools.partial(null_wave, 1000),
}


def job(setting, inference, seed):
    groups = ["x6"] if setting.startswith("null") else GROUPS
    options = {"measure": MEASURES, "times": [0.5, 0.9], "groups": groups, "inference": inference}
    return *SETTINGS[setting](seed), options | {"random_state": seed}


def summarise(rows):
    truth = TRUTH[TRUTH["design"] == "correlated"][[*KEYS, "importance"]]
    rows = rows.merge(truth, on=KEYS)
    rows = rows.assign(
        covered=rows["importance"].between(rows["ci_low"], rows["ci_high"]),
        rejected=rows["p_value"] < 0.05,
        bias=rows["estimate"] - rows["importance"],
    )
    return rows.groupby(KEYS).agg(
        cohorts=("bias", "size"),
        coverage=("covered", "mean"),
        rejected=("rejected", "mean"),
        bias=("bias", "mean"),
        sd=("bias", "std"),
        se=("se", "mean"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--settings", nargs="+", default=list(SETTINGS), choices=list(SETTINGS))
    parser.add_argument("--inference", nargs="+", default=["guarded", "split"])
    add_options(parser)
    args = parser.parse_args()
    names = {
        f"{setting}-{inference}-{seed}": (setting, inference, seed)
        for setting in args.settings
        for inference in args.inference
        for seed in range(args.first_seed, args.first_seed + args.cohorts)
    }
    run_missing(functools.partial(analyse, fits=args.fits), job, names, args)
    rows = pd.concat({key: pd.read_csv(args.out / f"{name}.csv") for name, key in names.items()})
    for (setting, inference), own in rows.groupby(level=[0, 1], sort=False):
        print(f"\n{setting}, {inference}\n{summarise(own).round(4).to_string()}")
