"""Time and memory of importance jobs, each in a fresh process with no compilation cache.

Jobs: `gbsg`, beside survML; `forest`, beside randomForestSRC; `similar`, cohorts like one already
analysed; `scale`, 100,000 subjects; `million`; `growth`, with ten times the subjects or groups;
`measures`, all six at 100,000;
`groups`, one group against a hundred; `test`, what the covariance test adds to a call;
`against`, the default call beside that of the checkout in --package.
"""

import argparse
import json
import logging
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
GBSG = HERE.parent / "bayesstack/datasets/gbsg.csv"
RECORDED_SURVML = 1188  # CPU seconds on one core of a 2.8 GHz Xeon
SIX = ["auc", "brier", "r_squared", "accuracy", "survival_time_mse", "c_index"]
PHASES = {
    "jaxpr_trace_duration": "tracing",
    "jaxpr_to_mlir_module_duration": "tracing",
    "backend_compile_duration": "compiling",
}


class Stages(logging.Handler):
    """Divides each stage that bayesstack logs among tracing, compiling and running."""

    def __init__(self):
        super().__init__()
        self.rows, self.spans = {}, []

    def note(self, event, start, end, **_):
        if phase := PHASES.get(event.rsplit("/", 1)[-1]):
            self.spans.append((start, end, phase))

    def covered(self, *phases):
        """The time during which any thread was in one of these phases. Spans nest and overlap."""
        total = reached = 0.0
        for start, end, phase in sorted(self.spans):
            if phase in phases and end > reached:
                total, reached = total + end - max(start, reached), end
        return total

    def emit(self, record):
        compiling, either = self.covered("compiling"), self.covered("compiling", "tracing")
        row = {"tracing": either - compiling, "compiling": compiling}
        self.rows[record.stage] = row | {"running": record.seconds - either}
        self.spans = []


def work(job):
    """Run one job in this process, and print its timings."""
    start = time.perf_counter()
    import bayesstack as bs

    vim, datasets = bs.vim, bs.datasets
    report = {"import": time.perf_counter() - start, "calls": []}
    import jax

    stages = Stages()
    jax.monitoring.register_event_time_span_listener(stages.note)
    logging.getLogger("bayesstack").addHandler(stages)
    logging.getLogger("bayesstack").setLevel("INFO")
    X, y = datasets.make_lognormal(*job["size"]) if "size" in job else datasets.load_gbsg()
    cohorts = [(X, y)] * job.get("calls", 1)
    if job.get("similar"):
        cohorts += [(X[:400], y[:400]), *((X.drop(columns=name), y) for name in X)]
    for cohort in cohorts:
        start = time.perf_counter()
        table = vim(*cohort, progress=False, **job["arguments"]).table
        report["calls"].append(time.perf_counter() - start)
        report.setdefault("stages", dict(stages.rows))
        report["testing"] = sum(stages.rows.get("Scoring covariances", {}).values())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    report["peak_gb"] = peak / (2**30 if sys.platform == "darwin" else 2**20)
    report["first"] = table[table["group"] == table["group"][0]].to_dict("records")
    report["device"] = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    print(json.dumps(report))


def launch(package=None, cache=None, **job):
    environment = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": str(bool(cache))}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    if cache:
        environment["XDG_CACHE_HOME"] = cache
    if package:
        environment["PYTHONPATH"] = str(package.resolve())
    start = time.perf_counter()
    command = [sys.executable, __file__, "--worker", json.dumps(job)]
    report = json.loads(subprocess.check_output(command, env=environment))
    return report | {"process": time.perf_counter() - start}


def show(title, report):
    print(f"\n{title} ({report['device']})")
    print(f"  process {report['process']:.2f} s, import {report['import']:.2f} s, ", end="")
    print(f"peak memory {report['peak_gb']:.2f} GB")
    for name, row in report["stages"].items():
        print(f"  {name:16}" + "".join(f"{k:>11} {v:6.2f}" for k, v in row.items()), flush=True)


def survml_seconds(given):
    if given:
        return given, "as given"
    check = ["Rscript", "-e", "library(survML)"]
    if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
        return RECORDED_SURVML, "recorded on another machine; survML is not installed"
    job = [HERE / "survml_job.R", GBSG, "rfstime", "status", "1000,2000", "default"]
    start = time.perf_counter()
    subprocess.run(["Rscript", *job], check=True, capture_output=True)
    return time.perf_counter() - start, "in this run"


def gbsg(peer):
    arguments = {"times": [1000, 2000], "inference": "split"}
    runs = sorted((launch(arguments=arguments) for _ in range(5)), key=lambda r: r["process"])
    show("gbsg, the median of 5 processes", runs[2])
    cold = runs[2]["process"]
    warm = statistics.median(launch(arguments=arguments, calls=2)["calls"][1] for _ in range(3))
    print(f"  processes took {runs[0]['process']:.2f} to {runs[-1]['process']:.2f} s")
    print(f"  {peer / cold:.0f} times survML; second call {warm:.2f} s, {peer / warm:.0f} times")
    with tempfile.TemporaryDirectory() as cache:
        processes = [launch(cache=cache, arguments=arguments)["process"] for _ in range(4)]
    later = statistics.median(processes[1:])
    print(f"  a later process with the cache takes {later:.2f} s, {peer / later:.0f} times")


def forest(_):
    start = time.perf_counter()
    subprocess.run(["Rscript", HERE / "forest_job.R", GBSG], check=True, capture_output=True)
    peer, ours = time.perf_counter() - start, launch(arguments={})["process"]
    print(f"\nrandomForestSRC takes {peer:.1f} s for gbsg, and the default call {ours:.1f} s")


def similar(_):
    first, fewer_rows, *fewer_columns = launch(similar=True, arguments={})["calls"]
    print(f"\nAfter gbsg's {first:.1f} s, 400 of its rows take {fewer_rows:.2f} s, ", end="")
    print(f"and a column fewer at most {max(fewer_columns):.2f} s")


def scale(peer, n=100_000):
    job = {"size": [n, 20], "arguments": {"times": [0.5, 0.9]}}
    report = launch(**job)
    show(f"{n:,} subjects, 20 features", report)
    for row, truth in zip(report["first"], (0.11434, 0.11282), strict=True):
        print(f"  x1 at {row['time']}: {row['estimate']:.5f}, truth {truth}")
    print(f"  {report['process'] / peer:.2f} of survML's time for gbsg")
    if args.package:
        show(f"The same in {args.package}", launch(args.package, **job))


def million(peer):
    scale(peer, 1_000_000)


def growth(_):
    def seconds(n, groups=None):
        return launch(size=[n, 20], arguments={"times": [0.5, 0.9], "groups": groups})["process"]

    base, two_groups, large = seconds(100_000), seconds(100_000, ["x1", "x2"]), seconds(1_000_000)
    print(f"\nAt 100,000, 20 groups take {base:.0f} s, {base / two_groups:.1f} times 2 groups")
    print(f"  A million subjects take {large:.0f} s, {large / base:.1f} times as long")


def measures(_):
    report = launch(size=[100_000, 20], arguments={"times": [0.5, 0.9], "measure": SIX})
    show("100,000 subjects, 20 features, six measures", report)


def groups(_):
    one, hundred = (
        launch(size=[2000, 100], calls=2, arguments={"times": [0.5, 0.9], "groups": chosen})
        for chosen in (["x1"], None)
    )
    show("2,000 subjects, 100 features, 100 groups", hundred)
    for call, a, b in zip(("first", "second"), one["calls"], hundred["calls"], strict=True):
        print(f"  {call} call: {b:.2f} s against {a:.2f} s for one group, {b / a:.2f} times")


def test(_):
    jobs = {
        "gbsg, the default times": {"arguments": {}},
        "gbsg, 20 times": {"arguments": {"times": list(range(300, 2300, 100))}},
        "2,000 subjects, 100 groups": {"size": [2000, 100], "arguments": {"times": [0.5, 0.9]}},
        "20,000 subjects, 20 groups": {"size": [20_000, 20], "arguments": {"times": [0.5, 0.9]}},
    }
    print("\nThe covariance test in a second call")
    for title, job in jobs.items():
        report = launch(calls=2, **job)
        own, rest = report["testing"], report["calls"][1] - report["testing"]
        print(f"  {title}: {own:.2f} s beside {rest:.2f} s, adding {own / rest:.0%}", flush=True)


def against(_):
    """A short job is run in turn several times, since the machine's speed drifts."""
    jobs = {
        "gbsg": (3, {"calls": 6, "arguments": {"times": [1000, 2000]}}),
        "20,000 x 20": (1, {"calls": 2, "size": [20_000, 20], "arguments": {"times": [0.5, 0.9]}}),
    }
    print(f"\nThe default call in seconds: this checkout, and {args.package}")
    for title, (rounds, job) in jobs.items():
        runs = [launch(package, **job)["calls"] for package in [None, args.package] * rounds]
        both = runs[::2], runs[1::2]
        first = [statistics.median(calls[0] for calls in own) for own in both]
        later = [statistics.median(t for calls in own for t in calls[1:]) for own in both]
        print(f"  {title}: first {first[0]:.1f} and {first[1]:.1f}; ", end="")
        print(f"later {later[0]:.2f} and {later[1]:.2f}, {later[0] / later[1]:.2f}", flush=True)


if __name__ == "__main__":
    functions = gbsg, forest, similar, scale, million, growth, measures, groups, test, against
    jobs = {job.__name__: job for job in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--survml-seconds", type=float, help="its time on this machine, if known")
    parser.add_argument("--package", type=Path, help="another checkout, to time beside this one")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        work(json.loads(args.worker))
    else:
        peer, source = survml_seconds(args.survml_seconds)
        print(f"survML's gbsg job: {peer:.0f} s, {source}")
        for name in args.jobs or jobs:
            jobs[name](peer)
