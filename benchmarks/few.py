"""Limits and tests with few events or few clusters: how often they are right, or are refused.

    python benchmarks/few.py [auc | scores | cox] [--cohorts 400] [--seed 0]

Coverage and size are among the cohorts that were not refused. The share refused is in brackets.
"""

import argparse
import itertools
import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy import optimize, special

import bayesstack as bs

SUBJECTS = 150


def shown(outcomes):
    """The mean of 0s and 1s, with the share that are NaN, as percentages."""
    outcomes = np.array(outcomes, float)
    given = outcomes[~np.isnan(outcomes)]
    mean = f"{100 * given.mean():.1f}" if len(given) else "-"
    return f"{mean} ({100 * (1 - len(given) / len(outcomes)):.0f})"


def report(title, cells):
    """Print outcomes by (row, column)."""
    table = pd.Series({key: shown(values) for key, values in cells.items()}).unstack(sort=False)
    print(f"\n{title}\n{table.to_string()}", flush=True)


def covers(limits, truth):
    return np.nan if np.isnan(limits[0]) else limits[0] <= truth <= limits[1]


def markers(rng, shape, auc, cases, controls):
    """The cases' markers and then the controls', with a known AUC."""
    if shape == "exponential":  # the cases' are the more skewed
        return np.append(-rng.exponential(1 / auc - 1, cases), -rng.exponential(1, controls))
    if shape == "binary":  # with a specificity of 0.9
        return 1.0 * np.append(rng.random(cases) < 2 * auc - 0.9, rng.random(controls) < 0.1)
    spread = 2 if shape == "wide" else 1
    shift = special.ndtri(auc) * np.hypot(1, spread)
    return np.append(rng.normal(shift, spread, cases), rng.normal(size=controls))


def auc_cohort(rng, design, auc, few):
    """Exactly so many events, or controls, are seen by time 1. About 30% are censored by then."""
    time, event = np.empty(0), np.empty(0, bool)
    while (time[event] <= 1).sum() < SUBJECTS or (time > 1).sum() < SUBJECTS:
        true, censored = rng.exponential([[1.5], [3]], (2, 8 * SUBJECTS))
        time, event = np.minimum(true, censored), true <= censored
    cases, controls = (SUBJECTS // 3, few) if design == "few controls" else (few, SUBJECTS)
    groups = (
        (event & (time <= 1), cases),
        (time > 1, controls),
        (~event & (time <= 1), controls // 2),
    )
    rows = np.concatenate([np.flatnonzero(group)[:count] for group, count in groups])
    marker, options = markers(rng, design, auc, cases, len(rows) - cases), {}
    if design == "weights":
        options["sample_weight"] = rng.lognormal(0, 0.7, len(rows))
    if design == "clusters":  # each subject gives three rows
        options["cluster"] = copies = np.repeat(np.arange(len(rows)), 3)
        rows, marker = rows[copies], marker[copies]
    return bs.surv(time[rows], event[rows]), marker, options


def auc_coverage(rng, cohorts):
    designs = "normal", "wide", "exponential", "binary", "few controls", "weights", "clusters"
    cells = {}
    for design, auc, few in itertools.product(designs, (0.6, 0.75, 0.9), range(1, 11)):
        found = cells[f"{design}, AUC {auc}", few] = []
        for _ in range(cohorts):
            y, marker, options = auc_cohort(rng, design, auc, few)
            try:
                score = bs.metrics.auc(y, marker, 1, is_risk=True, **options)
                found.append(covers(score.interval(), auc))
            except bs.InputError:
                found.append(np.nan)
    report("Coverage of the AUC's 95% limits, by the number of events or controls", cells)


def proportional_cohort(rng, n, effect, rate, censoring=3.0):
    """An outcome, its true risks at time 1, and those of a model with a noisy marker."""
    x, noise = rng.normal(size=(2, n))
    hazard = rate * np.exp(effect * x)
    true, censored = rng.exponential(1 / hazard), rng.exponential(censoring, n).clip(max=2)
    risks = -np.expm1(-np.array([hazard, rate * np.exp(effect * (0.8 * x + 0.6 * noise))]))
    return bs.surv(np.minimum(true, censored), true <= censored), *risks


def validated(y, risk, rival):
    scores = bs.metrics.validate(y, risk, 1, is_risk=True, thresholds=0.1).scores
    gap = scores["auc"] - bs.metrics.auc(y, rival, 1, is_risk=True)
    return scores | {"difference in auc": gap}


def score_coverage(rng, cohorts, n=300):
    nodes, weights = special.roots_hermitenorm(60)

    def excess(log_rate, effect, events):
        return (
            n * np.average(-np.expm1(-np.exp(log_rate + effect * nodes)), weights=weights) - events
        )

    cells = {}
    for effect, events in itertools.product((0.5, 1.5), (3, 10, 15, 30)):
        rate = np.exp(optimize.brentq(excess, -20, 5, (effect, events)))
        truth = validated(*proportional_cohort(rng, 100_000, effect, rate, 1e9))
        for _ in range(cohorts):
            try:
                scores = validated(*proportional_cohort(rng, n, effect, rate))
            except bs.InputError:  # there is no event
                scores = {}
            for name, true in truth.items():
                found = covers(scores[name].limits(), true.estimate) if scores else np.nan
                cells.setdefault((f"{name}, log HR {effect}", events), []).append(found)
    report(f"Coverage of validate's 95% limits, by the events expected in {n} subjects", cells)


@cache
def cluster_labels(count, sizes):
    """240 subjects. The largest of unequal clusters has ten times as many as the smallest."""
    shares = np.geomspace(1, 10 if sizes == "unequal" else 1, count)
    return np.searchsorted(shares.cumsum() / shares.sum(), (np.arange(240) + 0.5) / 240)


def null_features(rng, kind, cluster):
    """Features with no effect, of which the first is tested."""
    count, own = cluster.max() + 1, rng.normal(size=len(cluster))
    site = pd.Categorical(rng.permutation(count)[cluster])
    return pd.DataFrame(
        {
            "subject": {"x": own},
            "subject beside site": {"x": own, "site": site},
            "half of clusters": {"x": site.codes % 2},
            "two clusters": {"x": 1 * (site.codes < 2)},
            "cluster's number": {"x": rng.normal(size=count)[cluster], "z": own},
            "site": {"site": site, "z": own},
        }[kind]
    )


def rejects(test, *arguments):
    try:
        p_value = test(*arguments)
    except bs.InputError:
        return np.nan
    return np.nan if np.isnan(p_value) else p_value < 0.05


def cox_test(X, y, cluster):
    return bs.CoxNet(0).fit(X, y, cluster=cluster).summary()["p_value"].iloc[0]


def logrank_test(X, y, cluster):
    first = X.iloc[:, 0]
    groups = first > first.median() if first.dtype == float else first
    return bs.metrics.logrank(y, groups, cluster=cluster).p_value


def cox_size(rng, cohorts):
    kinds = (
        "subject",
        "subject beside site",
        "half of clusters",
        "two clusters",
        "cluster's number",
        "site",
    )
    cells = {cox_test: {}, logrank_test: {}}
    designs = itertools.product(kinds, ("equal", "unequal"), (0, 0.5), (3, 5, 10, 20))
    for kind, sizes, frailty, count in designs:
        cluster, key = cluster_labels(count, sizes), (f"{kind}, {sizes}, frailty {frailty}", count)
        for _ in range(cohorts):
            true = rng.exponential(np.exp(frailty * rng.normal(size=count))[cluster])
            censored, X = rng.exponential(2, len(cluster)), null_features(rng, kind, cluster)
            y = bs.surv(np.minimum(true, censored), true <= censored)
            for test, found in cells.items():
                found.setdefault(key, []).append(rejects(test, X, y, cluster))
    report("Cox's test: true nulls rejected at 5%, by the number of clusters", cells[cox_test])
    report("The log-rank test, likewise", cells[logrank_test])


if __name__ == "__main__":
    parts = {"auc": auc_coverage, "scores": score_coverage, "cox": cox_size}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument("--cohorts", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    warnings.simplefilter("ignore", bs.AnalysisWarning)
    for name in asked.parts or parts:
        parts[name](np.random.default_rng(asked.seed), asked.cohorts)
