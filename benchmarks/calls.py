"""The time of each public call and command, small and large, beside a peer if it has one.

Each row is a new process with no stored programs. It prepares the call's inputs, which may compile
other programs, and then makes the call twice. A command is a whole process each time, and the
second finds the programs that the first stored. With --package, another checkout is timed too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cached_property, partial
from pathlib import Path

import jax
import numpy as np

import bayesstack as bs

TIMES = [0.3, 0.5, 0.9]
FEATURES = 20
SMALL = GBSG = 686


class Inputs:
    """A simulated cohort and what is made from it, each only when a call needs it."""

    def __init__(self, n, folder):
        self.X, self.y = bs.datasets.make_lognormal(n, FEATURES)
        self.folder = folder

    def fitted(self, model):
        """Models that only predict are fitted to at most 5,000 subjects."""
        return model.fit(self.X[:5000], self.y[:5000])

    @cached_property
    def stacking(self):
        return self.fitted(bs.GlobalStacking())

    @cached_property
    def bayesian(self):
        return self.fitted(bs.LocalStacking(bs.learners.Bayesian()))

    @cached_property
    def cox(self):
        return self.fitted(bs.CoxNet(0))

    @cached_property
    def curves(self):
        return self.cox.predict_survival_function(self.X, TIMES)

    @cached_property
    def risk(self):
        return self.X["x1"].to_numpy()

    @cached_property
    def result(self):
        return bs.vim(self.X, self.y, times=TIMES[1:])

    @cached_property
    def outcome(self):
        """The outcome as scikit-survival takes it."""
        return self.y[["event", "time"]].to_records(index=False)

    @cached_property
    def csv(self):
        self.X.join(self.y).to_csv(path := self.folder / "cohort.csv", index=False)
        return path

    @cached_property
    def model_file(self):
        bs.save(self.stacking, path := self.folder / "model.nc")
        return path

    def pure(self, transform):
        """A call of `core.importance` for every feature, which waits for its result."""
        data = self.X.to_numpy(), self.y["time"].to_numpy(), self.y["event"].to_numpy()
        masks = np.ones((FEATURES, FEATURES), bool), ~np.eye(FEATURES, dtype=bool)
        run = transform(lambda key, *data: bs.core.importance(key, *data, *masks, TIMES[1:]))
        return lambda: jax.block_until_ready(run(jax.random.key(0), *data))

    def drawn(self, plot, *arguments):
        """Make a plot and save it."""
        plot(*arguments)
        peer("matplotlib.pyplot.gcf")().savefig(self.folder / "plot.png")

    def command(self, *words):
        out = ["--out", self.folder / "out", "--overwrite"]
        stored = {"JAX_ENABLE_COMPILATION_CACHE": "true", "XDG_CACHE_HOME": str(self.folder)}
        line = list(map(str, [sys.executable, "-P", "-m", "bayesstack", *words, *out]))
        return partial(
            subprocess.run, line, env=os.environ | stored, check=True, capture_output=True
        )


def peer(path):
    """Import a peer's function, by its dotted name, only in the process that times it."""
    module, _, name = path.rpartition(".")
    return getattr(__import__(module, fromlist=[name]), name)


OUTCOME = "--time", "time", "--event", "event"
# Each call has its large size, and a function from the inputs to what is timed.
CALLS = {
    "vim": (20_000, lambda d: partial(bs.vim, d.X, d.y, times=TIMES[1:])),
    "vim on gbsg, Bayesian curves": (GBSG, lambda d: partial(
        bs.vim, *bs.datasets.load_gbsg(), times=[1000, 2000],
        nuisance=bs.GlobalStacking(bs.learners.Bayesian()))),
    "vim, continuous": (20_000, lambda d: partial(
        bs.vim, d.X, d.y["time"].clip(upper=3), measure="r_squared")),
    "core.importance": (2000, lambda d: d.pure(lambda function: function)),
    "core.importance under jit": (2000, lambda d: d.pure(jax.jit)),
    "shapley": (5000, lambda d: partial(bs.shapley, d.X, d.y, times=0.5)),
    "vim_from_predictions": (100_000, lambda d: partial(
        bs.vim_from_predictions, d.y["event"], d.risk, d.X["x2"],
        measure="auc", folds=d.X.index % 5)),
    "permutation_importance": (5000, lambda d: partial(
        bs.permutation_importance, d.stacking, d.X, d.y)),
    "GlobalStacking.fit": (5000, lambda d: partial(bs.GlobalStacking().fit, d.X, d.y)),
    "LocalStacking.fit": (5000, lambda d: partial(bs.LocalStacking().fit, d.X, d.y)),
    "Bayesian fit": (5000, lambda d: partial(
        bs.LocalStacking(bs.learners.Bayesian()).fit, d.X, d.y)),
    "CoxNet.fit": (50_000, lambda d: partial(bs.CoxNet(0).fit, d.X, d.y)),
    "CoxNetCV.fit": (5000, lambda d: partial(bs.CoxNetCV().fit, d.X, d.y)),
    "DeepSurv.fit": (5000, lambda d: partial(bs.DeepSurv().fit, d.X, d.y)),
    "DeepHit.fit": (5000, lambda d: partial(bs.DeepHit().fit, d.X, d.y)),
    "KaplanMeier.fit": (200_000, lambda d: partial(bs.KaplanMeier().fit, None, d.y)),
    "compare_models": (5000, lambda d: partial(
        bs.compare_models, {"cox": bs.CoxNet(0), "stacking": bs.LocalStacking()}, d.X, d.y)),
    "predict": (50_000, lambda d: partial(d.stacking.predict, d.X)),
    "predict_survival_function": (50_000, lambda d: partial(
        d.stacking.predict_survival_function, d.X, TIMES)),
    "predict_median": (50_000, lambda d: partial(d.stacking.predict_median, d.X)),
    "CoxNet.predict_survival_function": (50_000, lambda d: partial(
        d.cox.predict_survival_function, d.X, TIMES)),
    "Bayesian predict_survival_function": (5000, lambda d: partial(
        d.bayesian.predict_survival_function, d.X, TIMES)),
    "sample_survival": (5000, lambda d: partial(d.bayesian.sample_survival, d.X, TIMES)),
    "sample_restricted_mean": (1000, lambda d: partial(
        d.bayesian.sample_restricted_mean, d.X, 0.9)),
    "sample_median": (1000, lambda d: partial(d.bayesian.sample_median, d.X)),
    "sample_times": (1000, lambda d: partial(d.bayesian.sample_times, d.X)),
    "sample_average_survival": (5000, lambda d: partial(
        d.bayesian.sample_average_survival, d.X, TIMES)),
    "effects": (5000, lambda d: d.bayesian.effects),
    "to_arviz": (5000, lambda d: d.bayesian.to_arviz),
    "concordance": (20_000, lambda d: partial(bs.metrics.concordance, d.y, d.risk)),
    "auc": (200_000, lambda d: partial(bs.metrics.auc, d.y, d.risk, TIMES)),
    "brier_score": (200_000, lambda d: partial(bs.metrics.brier_score, d.y, d.curves, TIMES)),
    "logrank": (20_000, lambda d: partial(bs.metrics.logrank, d.y, d.risk > 0)),
    "validate": (200_000, lambda d: partial(bs.metrics.validate, d.y, d.curves, 0.5)),
    "read_cohort": (200_000, lambda d: partial(bs.read_cohort, d.csv, time="time", event="event")),
    "save": (20_000, lambda d: partial(bs.save, d.result, d.folder / "result.nc")),
    "load": (5000, lambda d: partial(bs.load, d.model_file)),
    "result.plot": (20_000, lambda d: partial(d.drawn, d.result.plot)),
    "plots.kaplan_meier": (200_000, lambda d: partial(d.drawn, bs.plots.kaplan_meier, d.y)),
    "plots.credible_bands": (5000, lambda d: partial(
        d.drawn, bs.plots.credible_bands, d.bayesian.sample_survival(d.X[:3]))),
    "plots.predictive_check": (5000, lambda d: partial(
        d.drawn, bs.plots.predictive_check, d.bayesian, d.X, d.y)),
    "report": (20_000, lambda d: partial(d.result.report, d.folder / "report.html")),
    "bayesstack vim": (20_000, lambda d: d.command("vim", d.csv, *OUTCOME, "--times", "0.5,0.9")),
    "bayesstack curves": (5000, lambda d: d.command("curves", d.csv, *OUTCOME)),
    "bayesstack predict": (50_000, lambda d: d.command(
        "predict", d.model_file, d.csv, "--times", "0.5,0.9")),
}  # fmt: skip
PEERS = {
    "CoxNet.fit": lambda d: partial(
        peer("sksurv.linear_model.CoxPHSurvivalAnalysis")().fit, d.X, d.outcome),
    "KaplanMeier.fit": lambda d: partial(
        peer("sksurv.nonparametric.kaplan_meier_estimator"), d.y["event"], d.y["time"]),
    "concordance": lambda d: partial(
        peer("sksurv.metrics.concordance_index_censored"), d.y["event"], d.y["time"], d.risk),
    "auc": lambda d: partial(
        peer("sksurv.metrics.cumulative_dynamic_auc"), d.outcome, d.outcome, d.risk, TIMES),
    "brier_score": lambda d: partial(
        peer("sksurv.metrics.brier_score"), d.outcome, d.outcome, d.curves, TIMES),
    "logrank": lambda d: partial(peer("sksurv.compare.compare_survival"), d.outcome, d.risk > 0),
    "read_cohort": lambda d: partial(peer("pandas.read_csv"), d.csv),
}  # fmt: skip


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def work(name, n):
    """Print the seconds of a first and a second call, and then those of any peer."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(n, Path(folder))
        call = CALLS[name][1](inputs)
        calls = [call, call, *([PEERS[name](inputs)] if name in PEERS else [])]
        print(json.dumps([seconds(call) for call in calls]))


def launch(name, n, package):
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    environment["PYTHONPATH"] = str(package.resolve())
    command = [sys.executable, __file__, "--worker", str(n), name]
    return json.loads(subprocess.check_output(command, env=environment))


def main(names, sizes, package):
    print("| Call | Subjects | First, s | Second, s | Peer, s | Other checkout, s |")
    print("|---|---|---|---|---|---|")
    for name in names or CALLS:
        for n in sorted({{"small": SMALL, "large": CALLS[name][0]}[size] for size in sizes}):
            first, second, *of_peer = launch(name, n, Path(__file__).parents[1])
            other = launch(name, n, package)[:2] if package else []
            beside = (", ".join(f"{t:.3g}" for t in times) for times in (of_peer, other))
            cells = name, f"{n:,}", f"{first:.3g}", f"{second:.3g}", *beside
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CALL", help="; ".join(CALLS))
    parser.add_argument(
        "--sizes", nargs="+", choices=["small", "large"], default=["small", "large"]
    )
    parser.add_argument("--package", type=Path, help="another checkout")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        work(args.names[0], args.worker)
    else:
        main(args.names, args.sizes, args.package)
