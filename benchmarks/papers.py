"""Coverage of bands in time and of Shapley shares, and what both cost.

Each cohort's table is kept in --out, so a run can be stopped, resumed and extended.
"""

import argparse
import itertools
import time

import numpy as np
import pandas as pd
from scipy import special
from workers import add_options, run_missing

import bayesstack as bs

TIMES = np.linspace(0.25, 2.5, 16)
COVARIANCE = np.array([[1, 0.7, 0, 0], [0.7, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
SLOPES = np.array([1, 0, 0.5, 0])


def fading_hazard(x, t):
    """The cumulative hazard. x1 acts only until time 0.5, x2 throughout, and x3 never."""
    return 0.5 * np.exp(0.5 * x[1]) * (np.minimum(t, 0.5) * np.exp(x[0]) + np.maximum(t - 0.5, 0))


def fading(seed, n=600):
    rng = np.random.default_rng(seed)
    x, level = rng.standard_normal((3, n)), rng.exponential(size=n)
    early, rate = fading_hazard(x, 0.5), 0.5 * np.exp(0.5 * x[1])
    event = np.where(level < early, 0.5 * level / early, 0.5 + (level - early) / rate)
    censored = rng.exponential(5 * np.exp(0.3 * x[2]))
    y = bs.surv(np.minimum(event, censored), event <= censored)
    return bs.vim(x.T, y, times=TIMES, measure=["auc", "brier"], random_state=seed).table


def auc_of(score, risk):
    risk = risk[np.argsort(score)]
    return risk @ ((1 - risk).cumsum() - (1 - risk) / 2) / (risk.sum() * (1 - risk).sum())


def fading_truth():
    """By measure, time and group, on a lattice of normal quantiles."""
    x = np.meshgrid(*[special.ndtri((np.arange(1000) + 0.5) / 1000)] * 2, indexing="ij")
    found = np.zeros((2, len(TIMES), 3))
    for (k, t), j in itertools.product(enumerate(TIMES), range(2)):
        risk = -np.expm1(-fading_hazard(x, t))
        # The tiny noise orders tied predictions at random.
        small = risk.mean(j, keepdims=True) + 1e-12 * np.random.default_rng(0).random(risk.shape)
        gain = auc_of(risk.ravel(), risk.ravel()) - auc_of(small.ravel(), risk.ravel())
        found[:, k, j] = gain, np.mean((risk - small) ** 2)
    return found.ravel()


def shared(seed, n=600, censored=False):
    """Normal features, of which the second is only a proxy of the first."""
    rng = np.random.default_rng(seed)
    x = rng.multivariate_normal(np.zeros(4), COVARIANCE, n)
    y = x @ SLOPES + rng.standard_normal(n)
    if not censored:
        return bs.shapley(x, y, measure="r_squared", random_state=seed).table
    end = 1 + 0.3 * x[:, 2] + rng.standard_normal(n)
    outcome = bs.surv(np.exp(np.minimum(y, end)), y <= end)
    return bs.shapley(x, outcome, measure="brier", times=1, random_state=seed).table


def shared_truth(censored=False):
    """A set explains a share r of the variance, and arcsin(r) / 2 pi of that of 1{T <= 1}."""

    def value(own):
        moments = (COVARIANCE @ SLOPES)[own]
        explained = moments @ np.linalg.solve(COVARIANCE[np.ix_(own, own)], moments)
        share = explained / (SLOPES @ COVARIANCE @ SLOPES + 1)
        return np.arcsin(share) / (2 * np.pi) if censored else share

    found = np.zeros(4)
    for order in itertools.permutations(range(4)):
        found[list(order)] += np.diff([0, *(value(list(order[:k])) for k in range(1, 5))]) / 24
    return found


def cohort(job, seed):
    return fading(seed) if job == "bands" else shared(seed, censored=job == "shapley-censored")


def coverage(job, tables):
    truth = fading_truth() if job == "bands" else shared_truth(job == "shapley-censored")
    rows = pd.concat([table.assign(truth=truth) for table in tables], keys=range(len(tables)))
    by_cell = [rows["measure"], rows["group"], rows.index.get_level_values(0)]
    found = rows.groupby(["measure", "group"])[["truth", "estimate"]].mean()
    for name in ("ci", "band"):
        inside = rows["truth"].between(rows[f"{name}_low"], rows[f"{name}_high"])
        found[f"all inside {name}"] = inside.groupby(by_cell).all().groupby(level=[0, 1]).mean()
    print(f"\n{job}, {len(tables)} cohorts\n{found.round(3).to_string()}")


def seconds(function, *arguments, **options):
    """The CPU time of a second call."""
    function(*arguments, **options)
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def speed():
    gbsg, wide = bs.datasets.load_gbsg(), tuple(bs.datasets.make_lognormal(600, 30))
    usual = seconds(bs.vim, *gbsg, times=[1000, 2000])
    fifty = seconds(bs.vim, *gbsg, times=np.linspace(300, 2000, 50))
    shapley = seconds(bs.shapley, *gbsg, times=[1000, 2000])
    print(f"gbsg: {usual:.1f} s; fifty times {fifty / usual:.1f}x; Shapley {shapley / usual:.1f}x")
    for sets in (256, 512, 1024):
        print(f"30 features, {sets} sets: {seconds(bs.shapley, *wide, times=0.9, sets=sets):.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="+", choices=["bands", "shapley", "shapley-censored", "speed"]
    )
    parser.add_argument("--cohorts", type=int, default=200)
    add_options(parser)
    args = parser.parse_args()
    for job in args.jobs:
        if job == "speed":
            speed()
            continue
        names = {f"{job}-{seed}": (job, seed) for seed in range(args.cohorts)}
        run_missing(cohort, lambda *key: key, names, args)
        coverage(job, [pd.read_csv(args.out / f"{name}.csv") for name in names])
