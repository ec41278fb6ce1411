"""The coverage and width of default 90% credible bands, on designs with known curves."""

import argparse
import time
import warnings

import numpy as np

import bayesstack as bs
from bayesstack.datasets import DESIGNS, Design

KINDS = {"global": bs.GlobalStacking, "local": bs.LocalStacking}


def trial(about, benefit):
    """A randomised trial with exponential times, whose treatment lowers the log hazard."""

    def features(n, rng):
        x = {f"x{j + 1}": column for j, column in enumerate(rng.standard_normal((5, n)))}
        return x | {"treated": rng.integers(2, size=n).astype(float)}

    def survival(x, t):
        return np.exp(-t * np.exp(0.5 * x["x1"] - 0.3 * x["x3"] - x["treated"] * benefit(x)))

    return Design(about, features, survival, lambda x, t: np.exp(-0.35 * t + 0 * x["x1"]), 1, {})


def of_design(design, times, treatment=None):
    return lambda n, seed: (*design.sample(n, seed), design.true_survival), times, treatment


def of_maker(make, times, **settings):
    def cohort(n, seed):
        made = make(n, random_state=seed, **settings)
        return *made, made.true_survival

    return cohort, times, None


SPREAD = [0.25, 0.5, 1, 1.5, 2.5]
CASES = {
    "linear": of_maker(bs.datasets.make_lognormal, SPREAD, interactions=False),
    "beta": of_maker(bs.datasets.make_beta, [10, 25, 40, 55, 70]),
    "interaction": of_design(trial("graded", lambda x: 0.4 + 0.8 * x["x2"]), SPREAD, "treated"),
    "crossing": of_design(DESIGNS["crossing"], SPREAD, "surgery"),
    "steps": of_design(DESIGNS["steps"], SPREAD),
    "subgroup": of_design(trial("sharp", lambda x: 1.2 * (x["x2"] > 0)), SPREAD, "treated"),
    "beta_left": of_maker(bs.datasets.make_beta, [30, 45, 60, 75, 90], skew="left"),
    **{name: of_design(DESIGNS[name], SPREAD[:4]) for name in ("bmi", "labs", "patients", "genes")},
    "small": of_design(DESIGNS["small"], SPREAD[:4]),
}
USUAL = list(CASES)[:5]


def held(draws, truth):
    low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return ((low <= truth) & (truth <= high)).mean(), (high - low).mean()


def fitted(X, y, kinds):
    """Each kind's model. Global stacking holds the local fit, which is not made again."""
    models = {kinds[0]: KINDS[kinds[0]](bs.learners.Bayesian(), tail="flat").fit(X, y)}
    if len(kinds) > 1:
        models["local"] = local = bs.LocalStacking()
        vars(local).update(vars(models["global"]), curves_=models["global"].curves_.blend.hazards)
    return models


def scores(model, new, truth, times, treatment):
    """The bands' coverage and width, and the coverage of the treatment's average effects."""
    row = [*held(model.sample_survival(new, times), truth(new, times).to_numpy()), np.nan, np.nan]
    for k, rows in enumerate([new, new[new["x2"] > 0][:32]] if treatment else []):
        arms = [rows.assign(**{treatment: arm}) for arm in (1.0, 0.0)]
        effect = (truth(arms[0], times) - truth(arms[1], times)).mean().to_numpy()
        row[2 + k] = held(model.sample_contrast(*arms, times), effect)[0]
    return row


def one_cohort(case, kinds, n, seed):
    """Kind x score, for 96 new subjects. Contrasts are for them all, and for some with x2 > 0."""
    make, times, treatment = CASES[case]
    (X, y, truth), new = make(n, seed), make(96, 10_000 + seed)[0]
    with warnings.catch_warnings(record=True, action="always") as caught:
        models = fitted(X, y, kinds)
    moved = any("sampler" in str(warning.message) for warning in caught)
    return [[*scores(model, new, truth, times, treatment), moved] for model in models.values()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=USUAL, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--only", choices=KINDS, help="one kind of stacking")
    parser.add_argument("--cohorts", type=int, default=50)
    parser.add_argument("--first", type=int, default=0, help="the first cohort's seed")
    parser.add_argument("--subjects", type=int, default=800)
    options = parser.parse_args()
    kinds = [options.only] if options.only else list(KINDS)
    seeds = range(options.first, options.first + options.cohorts)
    for case in options.cases:
        start = time.process_time()
        found = np.array([one_cohort(case, kinds, options.subjects, seed) for seed in seeds])
        for kind, rows in zip(kinds, found.swapaxes(0, 1), strict=True):
            coverage, width, everyone, subgroup, moved = rows.mean(0)
            error = rows[:, 0].std(ddof=1) / len(rows) ** 0.5
            print(
                f"{case}, {kind}, {len(rows)} cohorts: coverage {coverage:.3f} (se {error:.3f}), "
                f"width {width:.4f}, contrasts {everyone:.3f} and {subgroup:.3f}"
            )
        seconds = time.process_time() - start
        print(f"  the sampler moved on in {moved:.0%}; {seconds:.0f} CPU seconds", flush=True)
