"""Whether a change to the code has left its results alone, on twenty-four varied jobs.

    python benchmarks/unchanged.py --package OTHER --out before
    python benchmarks/unchanged.py --out after --against before

The jobs cover each measure, study design, mode of inference and learner. Every number that they
give must agree to 1e-8. Results are kept in --out, so use a new folder after each change.
"""

import argparse
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from workers import add_options, run_missing

import bayesstack as bs

TOLERANCE = 1e-8
TIMES = [0.5, 0.9]


def lognormal(n=300, **options):
    return bs.datasets.make_lognormal(n, **options)


def late_entry():
    X, y = lognormal(400)
    entry = np.random.default_rng(0).uniform(0, 0.3, len(X)) * (np.arange(len(X)) % 2)
    seen = entry < y["time"]
    return X[seen], bs.surv(y["time"][seen], y["event"][seen], entry[seen])


def competing():
    X, y = lognormal()
    status = y["event"] * (1 + (np.arange(len(X)) % 3 == 0))
    return X, bs.surv(y["time"], status, event_value=1, competing=2, censored=0)


def derived_columns():
    X, y = lognormal()
    return X.assign(x5=X["x1"] * X["x2"], x6=1.0 * (X["x1"] + X["x3"] > 0)), y


def binary():
    X, y = lognormal()
    return X, 1 * (y["time"] < 0.5)


def importance(cohort, analyse=None, **options):
    """The numbers in a result's table and in its diagnostics."""
    result = (analyse or bs.vim)(*cohort, progress=False, **options)
    return [result.table, *result.diagnostics.values()]


def curves(model, cohort):
    X, y = cohort
    return [model.fit(X, y).predict_survival_function(X[:50], TIMES)]


def with_learner(learner):
    return importance(
        lognormal(), times=TIMES, folds=2, nuisance=bs.LocalStacking(learner), oracle=learner
    )


def least_squares(key, x, y, weight):
    design = jnp.column_stack([jnp.ones(len(x)), x])
    gram = (design.T * weight) @ design + jnp.eye(design.shape[1])
    return jnp.linalg.solve(gram, (design.T * weight) @ y)


def outside_learner():
    from sklearn.linear_model import LinearRegression

    return importance(lognormal(), times=TIMES, nuisance=bs.CoxNet(), oracle=LinearRegression())


def given_predictions():
    X, y = binary()
    large, small = 1 / (1 + np.exp(X[["x1", "x3"]].to_numpy().T))
    folds = np.arange(len(y)) % 4
    return [bs.vim_from_predictions(y, large, small, measure="auc", folds=folds).table]


def bayesian():
    model = bs.LocalStacking(bs.learners.Bayesian(draws=20))
    return importance(lognormal(200), times=TIMES, folds=2, nuisance=model, oracle=linear())


def linear():
    return bs.learners.Linear()


LANDMARK_MEASURES = ["auc", "brier", "r_squared", "accuracy"]
HALF = bs.TwoPhase(np.arange(600) % 2 == 0, np.full(600, 0.5))
JOBS = {
    "gbsg": lambda: importance(bs.datasets.load_gbsg(), times=[1000, 2000]),
    "landmark measures": lambda: importance(lognormal(), times=TIMES, measure=LANDMARK_MEASURES),
    "restricted measures": lambda: importance(
        lognormal(), times=TIMES, measure=["survival_time_mse", "c_index"]
    ),
    "binary": lambda: importance(binary(), measure=["auc", "deviance"]),
    "continuous": lambda: importance(bs.datasets.make_regression(300), measure=["mse", "anova"]),
    "split": lambda: importance(lognormal(), times=TIMES, inference="split", repeats=2),
    "paired": lambda: importance(lognormal(), times=TIMES, inference="paired", baseline=["x1"]),
    "bootstrap": lambda: importance(lognormal(), times=TIMES, bootstrap=50, repeats=2),
    "shapley": lambda: importance(lognormal(), bs.shapley, times=TIMES, groups=["x1", "x2", "x3"]),
    "derived columns": lambda: importance(derived_columns(), times=TIMES),
    "competing causes": lambda: importance(competing(), times=TIMES),
    "late entry": lambda: importance(late_entry(), times=TIMES, start=0.1),
    "clusters and weights": lambda: importance(
        lognormal(), times=TIMES, cluster=np.arange(300) // 3, sample_weight=1 + np.arange(300) % 2
    ),
    "two phases": lambda: importance(lognormal(600), times=TIMES, two_phase=HALF),
    "given predictions": given_predictions,
    "super learner": lambda: with_learner(bs.learners.SuperLearner(folds=2)),
    "trees": lambda: with_learner(bs.learners.BoostedTrees()),
    "network": lambda: with_learner(bs.learners.MLP()),
    "custom": lambda: with_learner(
        bs.learners.Custom(least_squares, lambda slopes, x: slopes[0] + x @ slopes[1:])
    ),
    "outside models": outside_learner,
    "bayesian": bayesian,
    "global stacking": lambda: curves(bs.GlobalStacking(), late_entry()),
    "one learner's stacking": lambda: curves(bs.GlobalStacking(linear()), competing()),
    "20,000 subjects": lambda: importance(lognormal(20_000), times=TIMES),
}


def numbers(job):
    tables = [table.select_dtypes("number").to_numpy(float).ravel() for table in JOBS[job]()]
    return pd.DataFrame({"value": np.concatenate(tables)})


def largest_change(job, before, after):
    old, new = (pd.read_csv(folder / f"{job}.csv")["value"] for folder in (before, after))
    return (old - new).abs().max() if old.isna().equals(new.isna()) else np.inf


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=list(JOBS))
    parser.add_argument("--against", type=Path, help="the results of another run")
    add_options(parser)
    args = parser.parse_args()
    run_missing(numbers, lambda job: (job,), {job: (job,) for job in args.jobs}, args)
    if args.against:
        changes = pd.Series({job: largest_change(job, args.against, args.out) for job in args.jobs})
        print(changes.rename("largest change").to_string())
        sys.exit(int(changes.max() > TOLERANCE))
